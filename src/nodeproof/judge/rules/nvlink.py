"""Are a GPU's NVLinks up, and its links to a Grace processor (C2C)?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nodeproof.catalog.gpus import find_model
from nodeproof.records.health import GpuHealth, rise
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Finding
from nodeproof.support.text import counted

FULL_BOARD = 8  # GPUs

_RESET_ALL = "Reset all the GPUs or reboot, and check the fabric manager. Contact the vendor if they stay down."
_RESEAT = "Switch the node off, and check that every NVLink bridge is there and firmly seated."


class OtherGpu(NamedTuple):
    """Another GPU of the same node, with its first reading."""

    gpu: Gpu
    health: GpuHealth | None


@dataclass(frozen=True)
class _Wiring:
    """What a GPU's model and its node say of the links that it should have."""

    links: int
    certain: bool  # the catalogue gives the number. NVML's own may be higher: an H100 NVL wires 12 of its 18
    soldered: bool  # they are part of the board, and no optional bridge
    on_fabric: bool


def link_findings(gpu: Gpu, before: GpuHealth, after: GpuHealth, others: Sequence[OtherGpu]) -> Iterator[Finding]:
    alike = [other for other in others if other.gpu.name == gpu.name]
    yield from _c2c_findings(gpu, alike)
    if "NVLink state" in after.unreadable:  # a link that would not answer is a gap, and may well be up
        return
    lost = -rise(before.nvlinks_up, after.nvlinks_up or 0)
    if lost > 0:
        message = f"GPU {gpu.index} lost {counted(lost, 'NVLink')} during this run."
        yield Finding("nvlink-down", "fail", message, _RESET_ALL)
        return
    if gpu.virtual or _mig_cuts_links(gpu) or (gpu.mig and after.nvlinks_up is None):
        return
    wiring = _wiring(gpu, after, alike)
    if gpu.vendor == "amd" and after.nvlinks_up != 0 and (finding := _xgmi_finding(gpu, after, alike)):
        yield finding
    elif not after.nvlinks_up:  # with every link down, some drivers answer that the GPU has none
        siblings = [other for other in alike if not _mig_cuts_links(other.gpu)]
        yield from _unlinked_findings(gpu, after, wiring, siblings)
    elif after.nvlinks_up < wiring.links:
        yield _partial_finding(gpu, after.nvlinks_up, wiring, alike)


def _xgmi_finding(gpu: Gpu, health: GpuHealth, alike: list[OtherGpu]) -> Finding | None:
    """The kernel and amdsmi each give an account of the links. Either may set one GPU apart from all its siblings."""
    model = find_model(gpu.name)
    if model is None or gpu.mig or gpu.error or len(alike) < 2:
        return None
    # An MI250's GPU is joined to only some others, so a container may show none of its peers.
    has_its_peers = model.nvlinks or (model.gpus_on_a_card > 1 and len(alike) + 1 >= FULL_BOARD)
    if has_its_peers and gpu.nvlink is None and all(other.gpu.nvlink for other in alike):
        message = f"The driver started GPU {gpu.index} with no NVLink to its siblings, which are joined to each other."
        return Finding("nvlink-down", "fail", message, _RESET_ALL)
    is_whole = model.nvlinks and health.nvlinks_up == model.nvlinks
    if is_whole and health.nvlinks is None and all(other.health and other.health.nvlinks for other in alike):
        message = f"GPU {gpu.index} does not show the state of its NVLinks, as its siblings do. All may be down."
        return Finding.not_tested("not-seen", message, "Compare the GPUs in `amd-smi xgmi`.")
    return None


def _mig_cuts_links(gpu: Gpu) -> bool:
    """AMD's partitions keep their card's links."""
    return gpu.mig and gpu.vendor == "nvidia"


def _wiring(gpu: Gpu, health: GpuHealth, alike: list[OtherGpu]) -> _Wiring:
    readings = [health, *(other.health for other in alike if other.health)]
    shown = max(reading.nvlinks or reading.nvlinks_up or 0 for reading in readings)
    on_fabric = any(reading.fabric_registration == "completed" for reading in readings)
    switched = any(each.nvlink and each.nvlink.switched for each in [gpu, *(other.gpu for other in alike)])
    model = find_model(gpu.name)
    listed = (model.nvlinks or model.bridge_links) if model else None
    if model is None or listed is None:
        return _Wiring(shown, certain=False, soldered=on_fabric or switched, on_fabric=on_fabric)
    if model.sources.get("board") == "recalled":  # never ask for more than the GPU itself shows
        listed = min(listed, shown or listed)
    return _Wiring(listed, certain=True, soldered=bool(model.nvlinks) or on_fabric or switched, on_fabric=on_fabric)


def _unlinked_findings(gpu: Gpu, health: GpuHealth, wiring: _Wiring, siblings: list[OtherGpu]) -> Iterator[Finding]:
    state = f"GPU {gpu.index} has 0 of its {wiring.links} NVLinks up"
    linked = [other for other in siblings if _links_up(other)]
    if linked:
        has_partner = any(other.gpu.nvlink and gpu.pci in other.gpu.nvlink.peers for other in linked)
        left_over = len(linked) == len(siblings) > 1 and len(linked) % 2 == 1  # bridges join cards in pairs
        message = f"{state}, where a sibling has {max(map(_links_up, linked))}."
        if wiring.soldered or has_partner or left_over:
            yield Finding("nvlink-down", "fail", message, _RESET_ALL if wiring.soldered else _RESEAT)
        else:
            yield Finding("nvlink-partial", "info", message, "If it has a bridge, reseat that.")
    elif health.nvlinks_up is None:
        if siblings and wiring.on_fabric:  # it could not have registered without any
            message = f"GPU {gpu.index} does not show the state of its NVLinks."
            yield Finding("not-seen", "info", message, "Check that `nvidia-smi nvlink -s` works.")
    elif siblings and wiring.soldered:
        yield Finding("nvlink-down", "fail", f"{state}, and so have its siblings.", _RESET_ALL)
    elif wiring.soldered:
        yield Finding("nvlink-partial", "info", f"{state}, which is usual for a GPU that a virtual machine has alone.")


def _partial_finding(gpu: Gpu, up: int, wiring: _Wiring, alike: list[OtherGpu]) -> Finding:
    state = f"GPU {gpu.index} has {up} of its {wiring.links} NVLinks up"
    action = _RESET_ALL if wiring.soldered else _RESEAT
    switched = wiring.on_fabric or (gpu.nvlink is not None and gpu.nvlink.switched)
    if not switched and any(_mig_cuts_links(other.gpu) for other in alike):
        return Finding("nvlink-partial", "info", f"{state}. MIG switches off the links that lead to its GPUs.")
    most_up = max(map(_links_up, alike), default=0)
    if up < most_up:
        return Finding("nvlink-down", "fail", f"{state}, where a sibling has {most_up}.", action)
    whole_board = wiring.soldered and len(alike) + 1 >= FULL_BOARD
    bridged = wiring.certain and not wiring.soldered
    if wiring.on_fabric or whole_board or bridged:
        return Finding("nvlink-down", "fail", f"{state}.", action)
    # A virtual machine with a part of a board gets only the links within that part, and a new model may wire fewer.
    message = f"{state}, and no sibling has more."
    return Finding("nvlink-partial", "warn", message, "Check that the platform is built that way.")


def _links_up(other: OtherGpu) -> int:
    return (other.health.nvlinks_up or 0) if other.health else 0


def _c2c_findings(gpu: Gpu, alike: list[OtherGpu]) -> Iterator[Finding]:
    if gpu.c2c is None or gpu.c2c.up is None or gpu.c2c.up >= gpu.c2c.links:
        return
    state = f"GPU {gpu.index} has {gpu.c2c.up} of its {gpu.c2c.links} C2C links to the processor up"
    most_up = max((other.gpu.c2c.up or 0 for other in alike if other.gpu.c2c), default=0)
    action = "Power-cycle the node, and contact the vendor if they stay down."
    if gpu.c2c.up < most_up:
        yield Finding("c2c-down", "fail", f"{state}, where a sibling has {most_up}.", action)
    else:
        yield Finding("c2c-down", "warn", f"{state}.", action)
