"""The child processes of the self-test and the replay. They import torch only once they run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nodeproof.checks.injection import FaultInjector
from nodeproof.records.evidence import Evidence
from nodeproof.records.messages import Aborted, Emit, Message
from nodeproof.runner.worker import errors_reported

if TYPE_CHECKING:
    from nodeproof.device.device import Device


@dataclass(frozen=True)
class SelfTestRequest:
    seed: int
    on_gpu: bool


class TrialEnded(Message):
    kind: str | None  # of the injected fault; None for a clean trial
    alarm: bool
    located: bool


@dataclass(frozen=True)
class ReplayRequest:
    evidence: Evidence
    seconds: float
    on_gpu: bool


class ReplayEnded(Message):
    runs: int
    found: Evidence | None


def selftest_job(request: SelfTestRequest, emit: Emit[TrialEnded | Aborted]) -> None:
    with errors_reported(emit):
        from nodeproof.workloads.selftest.trials import trials

        for trial in trials(_open_device(request.on_gpu), request.seed):
            emit(TrialEnded(trial.kind, trial.alarm, trial.located))


def replay_job(request: ReplayRequest, emit: Emit[ReplayEnded | Aborted]) -> None:
    with errors_reported(emit):
        from nodeproof.verify.replay import replay

        runs, found = replay(request.evidence, _open_device(request.on_gpu), request.seconds, FaultInjector())
        emit(ReplayEnded(runs, found))


def _open_device(on_gpu: bool) -> "Device":
    import torch

    from nodeproof.device.device import Device, open_gpu
    from nodeproof.verify.matmul import ignore_overrides

    ignore_overrides()
    torch.set_num_threads(1)  # the work is small, and a replay on one core must stay there
    return open_gpu(0) if on_gpu else Device.cpu()
