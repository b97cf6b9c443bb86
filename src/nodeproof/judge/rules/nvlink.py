"""A GPU's NVLinks, the errors that they count, and its place in the fabric."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodeproof.catalog.gpus import find_model
from nodeproof.records.health import GpuHealth, rise
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Finding, Severity

_MAX_CRC_ERRORS = 100  # DCGM's limit

_RESET_ALL = "Reset all the GPUs or reboot, and check the fabric manager. Contact the vendor if they stay down."
_RESTART_MANAGER = "Restart nvidia-fabricmanager and read its log. Its version must be the driver's."


class OtherGpu(NamedTuple):
    """Another GPU of the same node, with its first reading."""

    gpu: Gpu
    health: GpuHealth | None


def nvlink_findings(gpu: Gpu, before: GpuHealth, after: GpuHealth, others: Sequence[OtherGpu]) -> Iterator[Finding]:
    siblings = [other for other in others if other.gpu.name == gpu.name and not other.gpu.mig]
    yield from _link_findings(gpu, before, after, siblings)
    yield from _error_findings(before, after)
    yield from _fabric_findings(after, alone=gpu.mig or not others)


def _link_findings(gpu: Gpu, before: GpuHealth, after: GpuHealth, siblings: list[OtherGpu]) -> Iterator[Finding]:
    most_up = max((health.nvlinks_up or 0 for _, health in siblings if health), default=0)
    up = after.nvlinks_up
    if up is None and most_up:  # with every link down, some drivers answer that the GPU has none
        up = 0
    lost = -rise(before.nvlinks_up, up)
    if lost > 0:
        yield Finding("nvlink-down", "fail", f"GPU {gpu.index} lost {lost} NVLinks during this run.", _RESET_ALL)
    elif siblings and up is not None:
        yield from _missing_link_findings(gpu, up, most_up)


def _missing_link_findings(gpu: Gpu, up: int, most_up_on_a_sibling: int) -> Iterator[Finding]:
    model = find_model(gpu.name)
    if model is None or up >= (model.nvlinks or 0) or gpu.mig or gpu.virtual:
        return
    state = f"GPU {gpu.index} has {up} of its {model.nvlinks} NVLinks up"
    if up < most_up_on_a_sibling:
        yield Finding("nvlink-down", "fail", f"{state}, where a sibling has {most_up_on_a_sibling}.", _RESET_ALL)
    elif up == 0:
        yield Finding("nvlink-down", "fail", f"{state}, and so have its siblings.", _RESET_ALL)
    else:  # some boards, and virtual machines with a part of one, wire fewer links
        action = "Check that the platform is built that way."
        yield Finding("nvlink-partial", "warn", f"{state}, and no sibling has more.", action)


def _error_findings(before: GpuHealth, after: GpuHealth) -> Iterator[Finding]:
    def new(counter: str) -> int:
        return rise(before.nvlink_errors.get(counter), after.nvlink_errors.get(counter))

    if new("recovery") > 0:
        message = f"GPU {after.gpu} had to retrain an NVLink {new('recovery')} times during this run."
        yield Finding("nvlink-errors", "fail", message, "Reset the GPU, and contact the vendor if it recurs.")
    elif new("replay") > 0 or new("crc") >= _MAX_CRC_ERRORS:
        message = f"GPU {after.gpu} had {new('replay')} NVLink replays and {new('crc')} CRC errors during this run."
        yield Finding("nvlink-errors", "warn", message, "Watch the link.")


def _fabric_findings(health: GpuHealth, *, alone: bool) -> Iterator[Finding]:
    """A GPU with no peers needs no fabric. If CUDA cannot start without one, its checks say so."""
    severity: Severity = "fail"
    if health.fabric_registration in ("not-started", "in-progress"):
        fault = "has not finished registering with the NVLink fabric"
    elif health.fabric_registration != "completed":
        return
    elif health.fabric_error:
        fault = f"failed to register with the NVLink fabric ({health.fabric_error})"
    elif health.fabric_condition == "unhealthy":
        fault = "reports its NVLink fabric as unhealthy"
    elif health.fabric_condition == "limited":
        fault = "reports its NVLink fabric as limited"
        severity = "warn"
    else:
        return
    yield Finding("fabric", "info" if alone else severity, f"GPU {health.gpu} {fault}.", _RESTART_MANAGER)
