"""The jobs that run in child processes: a check, the survey of the GPUs, and the telemetry sampler."""

import time
import traceback

import msgspec

from nodeproof.checks.context import Context, Emit
from nodeproof.checks.faults import PROCESS_FAULTS, break_process, saboteur_for
from nodeproof.checks.registry import all_checks
from nodeproof.checks.spec import CannotTest, NotApplicable
from nodeproof.probes import gpu as gpu_probe
from nodeproof.probes import infiniband, kernel_log
from nodeproof.probes.nvml import NvmlError, open_nvml
from nodeproof.runner.assignment import Assignment

all_checks()  # found once in the fork server, not again in every child

_SAMPLE_SECONDS = 0.05
# What CUDA's errors say when the hardware, not the program, is at fault.
_HARDWARE_ERRORS = ("uncorrectable ecc", "uncorrectable nvlink")


def run_check(argument: bytes, emit: Emit) -> None:
    run_assignment(msgspec.json.decode(argument, type=Assignment), emit)


def run_assignment(assignment: Assignment, emit: Emit, *extra: object) -> None:
    """`extra` goes to the check after its settings."""
    check = all_checks()[assignment.check]
    context = Context(
        check=check,
        emit=emit,
        gpus=assignment.gpus,
        inventory=assignment.inventory,
        before=assignment.before,
        seed=assignment.seed,
        origin=assignment.origin,
        simulated=assignment.simulated,
        saboteur=saboteur_for(assignment.injection, assignment.seed, on_gpu=bool(assignment.gpus)),
    )
    try:
        if assignment.injection is not None and assignment.injection in PROCESS_FAULTS:
            context.step(f"an injected {assignment.injection}")
            break_process(assignment.injection, on_gpu=bool(assignment.gpus) and not assignment.simulated)
        check.run(context, msgspec.convert(assignment.settings, check.settings), *extra)
    except NotApplicable as reason:
        emit("outcome", {"status": "not-applicable", "detail": str(reason)})
    except CannotTest as reason:
        emit("outcome", {"status": "error", "detail": str(reason), "cause": reason.cause})
    except Exception as error:
        traceback.print_exc()
        detail = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        cause = "cuda-hardware-error" if any(text in detail.lower() for text in _HARDWARE_ERRORS) else None
        if isinstance(error, ImportError | OSError) and check.needs_torch and _torch_is_broken():
            cause = "torch-unusable"
        if isinstance(error, FileNotFoundError) and "No usable temporary directory" in detail:
            detail = "no temporary folder can be written. Name one in TMPDIR"
        emit("outcome", {"status": "error", "detail": detail, "cause": cause})


def _torch_is_broken() -> bool:
    try:
        import torch  # noqa: F401
    except Exception:
        return True
    return False


def survey_driver(_: bytes, emit: Emit) -> None:
    try:
        nvml = open_nvml()
        count = nvml.ask("DeviceGetCount")
    except NvmlError as error:
        emit("driver", {"error": str(error), "code": error.code})
        return
    cuda = nvml.optional("SystemGetCudaDriverVersion")
    version = nvml.optional("SystemGetDriverVersion")
    emit("driver", {"count": count, "version": version, "cuda": cuda and f"{cuda // 1000}.{cuda % 1000 // 10}"})
    emit("answers", nvml.recording.answers)


def survey_gpu(argument: bytes, emit: Emit) -> None:
    index, nvml = int(argument), open_nvml()
    emit("gpu", gpu_probe.describe_gpu(nvml, index))
    emit("health", gpu_probe.read_settled_health(nvml, index))
    gpu_probe.read_telemetry(nvml, index)  # so that a recording holds these queries too
    emit("answers", nvml.recording.answers)


def survey_host(_: bytes, emit: Emit) -> None:
    emit("kernel-log", kernel_log.newest_stamp())
    emit("ports", infiniband.read_ports())


def sample_telemetry(argument: bytes, emit: Emit) -> None:
    """Read one GPU until stopped. Readings thin out after the first minute, so that a day's soak stays small."""
    index, origin = msgspec.json.decode(argument, type=tuple[int, float])
    nvml = open_nvml()
    due, events_seen = 0.0, 0
    while True:
        now = time.monotonic() - origin
        reading = gpu_probe.read_telemetry(nvml, index)
        events = int(reading["clock_events"] or 0)
        if now >= due or events & ~events_seen:  # a reason's first appearance is always kept
            emit("reading", {"time": round(now, 3), **reading})
            due, events_seen = now + max(0.0, (now - 60) / 1000), events_seen | events
        time.sleep(max(0.005, now + _SAMPLE_SECONDS - (time.monotonic() - origin)))
