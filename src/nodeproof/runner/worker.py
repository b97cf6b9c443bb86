"""The jobs that run in child processes: a check, the survey of the GPUs, and the telemetry sampler."""

import traceback

import msgspec

from nodeproof.checks.context import Context, Emit
from nodeproof.checks.injection import PROCESS_FAULTS, break_process, injector_for
from nodeproof.errors import CannotTest, NotApplicable
from nodeproof.runner.execute import Assignment
from nodeproof.suite.registry import all_checks

all_checks()  # found once in the fork server, not again in every child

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
        saboteur=injector_for(assignment.injection, assignment.seed, on_gpu=bool(assignment.gpus)),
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
