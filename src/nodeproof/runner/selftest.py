"""The self-test and the replay, each in a supervised child on one device."""

import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from nodeproof.checks.context import Emit
from nodeproof.checks.injection import FaultInjector
from nodeproof.errors import CannotTest, InputError
from nodeproof.judge.selftest import judge_replay, judge_selftest
from nodeproof.probes.nvidia.nvml import replay_path
from nodeproof.processes.pool import Job, Pool
from nodeproof.records.evidence import Evidence
from nodeproof.records.inventory import Gpu
from nodeproof.records.selftest import FaultTally, Replay, SelfTest
from nodeproof.runner.survey import Survey, survey

if TYPE_CHECKING:
    from nodeproof.device.device import Device

_DEADLINE = 180.0


@dataclass
class _Order:
    on_gpu: bool = False
    seed: int = 0
    evidence: Evidence | None = None
    seconds: float = 0.0


def run_selftest(device: str | None, seed: int, cancelled: Callable[[], bool] = lambda: False) -> SelfTest:
    """`device` is "cpu", "gpu:N", or None for the first GPU if there is one."""
    outcome, tallies, start = SelfTest(seed=seed), dict[str, FaultTally](), time.monotonic()

    def receive(content: dict[str, Any]) -> None:
        if content["kind"] is None:
            outcome.clean_trials += 1
            outcome.false_alarms += content["alarm"]
            return
        tally = tallies.setdefault(content["kind"], FaultTally(kind=content["kind"]))
        tally.injected += 1
        tally.caught += content["alarm"]
        tally.located += content["alarm"] and content["located"]

    _, outcome.device, outcome.detail = _run("selftest_job", _Order(seed=seed), device, None, receive, cancelled)
    outcome.faults, outcome.seconds = list(tallies.values()), round(time.monotonic() - start, 1)
    return judge_selftest(outcome)


def run_replay(
    evidence: Evidence,
    device: str | None,
    seconds: float,
    cancelled: Callable[[], bool] = lambda: False,
) -> Replay:
    """With no `device`, it runs where the fault was seen if that is here, and else on the first GPU or the CPU."""
    answer: dict[str, Any] = {}
    order = _Order(evidence=evidence, seconds=seconds)
    if device is None and evidence.gpu is None:
        device = "cpu"
    gpu, name, failure = _run("replay_job", order, device, evidence.device_uuid, answer.update, cancelled)
    core = evidence.wrong[0].position.get("core")
    same_host = (
        evidence.gpu is None and evidence.node == socket.gethostname() and core in (None, *os.sched_getaffinity(0))
    )
    outcome = Replay(
        device=name,
        same_device=gpu.uuid == evidence.device_uuid if gpu else same_host,
        injected=evidence.injected,
        runs=answer.get("runs", 0),
    )
    return judge_replay(outcome, evidence, msgspec.convert(answer.get("found"), Evidence | None), failure)


def _run(
    function: str,
    order: _Order,
    device: str | None,
    preferred_uuid: str | None,
    receive: Callable[[dict[str, Any]], None],
    cancelled: Callable[[], bool],
) -> tuple[Gpu | None, str, str]:
    """Gives the GPU if it was one, the device's name, and why the job did not finish, or ""."""
    failures = []
    with Pool() as pool:
        pool.warm_up(needs_torch=True)
        found = survey(pool, cancelled)
        if cancelled():  # the survey may have missed the device
            return None, device or "no device", "it was interrupted"
        gpu = _choose(found, device, preferred_uuid)
        name = f"GPU {gpu.index} ({gpu.name})" if gpu else f"the CPU ({found.inventory.cpu})"
        if gpu and (health := found.health.gpu(gpu.index)) and health.busy:
            return gpu, name, "another job is running on it"
        order.on_gpu = gpu is not None
        child = pool.start(
            Job(
                function=f"{__name__}:{function}",
                argument=order,
                deadline=_DEADLINE + order.seconds,
                needs_torch=True,
                environment={"CUDA_VISIBLE_DEVICES": gpu.cuda_name if gpu else ""},
                on_message=lambda kind, content: failures.append(content) if kind == "cannot" else receive(content),
            )
        )
        pool.wait([child], cancelled)
    if child.ending in (None, "stopped"):
        failures.append("it was interrupted")
    elif child.ending != "finished":
        failures.append(f"its process {child.ending}: {child.log.splitlines()[-1] if child.log else child.reason}")
    return gpu, name, failures[0].rstrip(": ") if failures else ""


def _choose(found: Survey, device: str | None, preferred_uuid: str | None) -> Gpu | None:
    usable = {f"gpu:{gpu.index}": gpu for gpu in found.inventory.gpus if gpu.visible and not gpu.error}
    if replay_path() is not None:  # a recording computes nothing
        usable.clear()
    if device is None:
        return next((gpu for gpu in usable.values() if gpu.uuid == preferred_uuid), next(iter(usable.values()), None))
    wanted = device.strip().lower().replace("cuda", "gpu")
    wanted = f"gpu:{wanted}" if wanted.isdigit() else next(iter(usable), wanted) if wanted == "gpu" else wanted
    if wanted != "cpu" and wanted not in usable:
        raise InputError(f"this node has no device {device!r}. Choose from: {', '.join(['cpu', *usable])}")
    return usable.get(wanted)


def _in_child(argument: bytes, emit: Emit, work: Callable[[_Order, "Device"], None]) -> None:
    import torch

    from nodeproof.device.device import Device, open_cuda
    from nodeproof.verify.matmul import ignore_overrides

    order = msgspec.json.decode(argument, type=_Order)
    ignore_overrides()
    torch.set_num_threads(1)  # the work is small, and a replay on one core must stay there
    try:
        work(order, open_cuda(0) if order.on_gpu else Device.cpu())
    except CannotTest as reason:
        emit("cannot", str(reason))


def selftest_job(argument: bytes, emit: Emit) -> None:
    from nodeproof.workloads.selftest.trials import trials

    def work(order: _Order, device: "Device") -> None:
        for trial in trials(device, order.seed):
            emit("trial", trial)

    _in_child(argument, emit, work)


def replay_job(argument: bytes, emit: Emit) -> None:
    from nodeproof.verify.replay import replay

    def work(order: _Order, device: "Device") -> None:
        assert order.evidence is not None
        runs, found = replay(order.evidence, device, order.seconds, FaultInjector())
        emit("replay", {"runs": runs, "found": found})

    _in_child(argument, emit, work)
