"""Sort the exceptions that end a check, a rank or a self-test."""

from nodeproof.device.vendor import is_hardware_error
from nodeproof.errors import CannotTest, NotApplicable
from nodeproof.records.messages import Aborted

# Causes, which are finding codes too.
HARDWARE_ERROR = "cuda-hardware-error"
RANK_FAILED = "rank-failed"

_DETAIL_CHARACTERS = 400


def aborted_by(error: Exception) -> Aborted:
    if isinstance(error, NotApplicable):
        return Aborted("not-applicable", str(error))
    if isinstance(error, CannotTest):
        return Aborted("error", str(error), error.cause)
    return Aborted("error", describe_error(error), HARDWARE_ERROR if is_hardware_error(error) else None)


def describe_error(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    reason = lines[0]
    # A collective's first line says only that it failed. Its last says why.
    if len(lines) > 1 and type(error).__module__.startswith("torch.distributed"):
        reason += f" {lines[-1]}"
    return f"{type(error).__name__}: {reason[:_DETAIL_CHARACTERS]}"
