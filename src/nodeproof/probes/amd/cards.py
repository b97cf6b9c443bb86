"""KFD's nodes as cards: a partitioned card has several, and a processor's own graphics is none."""

from dataclasses import dataclass

from nodeproof.catalog.accelerators import find_accelerator
from nodeproof.catalog.gpus import GpuModel, find_model
from nodeproof.probes.amd.answers import KfdNode

_DISPLAY_CLASS = 0x030000
_MI250_UNITS = {104: "AMD Instinct MI250", 110: "AMD Instinct MI250X"}  # the two share their PCI ids
_VIRTUAL_FUNCTIONS = (0x74B5, 0x74B6, 0x74B9, 0x74BD, 0x75B0, 0x75B3)
_MI300A = 0x74A0
_MI300_GFX = 90400


@dataclass
class AmdCard:
    name: str  # by its PCI id. amdsmi spells one model in several ways
    nodes: list[KfdNode]
    ordinals: dict[int, int]  # ROCm's number for each node that this process may open
    uuid: str | None = None

    @property
    def pci(self) -> str:
        return self.nodes[0].pci

    @property
    def model(self) -> GpuModel | None:
        return find_model(self.name)

    @property
    def is_partitioned(self) -> bool:
        """A container may see a single partition."""
        node = self.nodes[0]
        is_a_part = self.model is not None and 2 * _units(node) <= self.model.sms
        return len(self.nodes) > 1 or (node.partition_mode in ("DPX", "TPX", "QPX", "CPX")) or is_a_part

    @property
    def units(self) -> int:
        return sum(map(_units, self.nodes))

    @property
    def is_instinct(self) -> bool:
        return self.name.startswith("AMD Instinct")

    @property
    def has_residencies(self) -> bool:
        """From the MI300 on, only these counters tell of throttling. An old ROCm does not pass them on."""
        return self.is_instinct and self.nodes[0].gfx_target_version >= _MI300_GFX

    @property
    def is_virtual_function(self) -> bool:
        """As clouds hand out whole cards."""
        return self.nodes[0].device_id in _VIRTUAL_FUNCTIONS

    @property
    def shares_host_memory(self) -> bool:
        return self.nodes[0].device_id == _MI300A


def cards_of(nodes: list[KfdNode]) -> list[AmdCard]:
    """In the order in which ROCm, and so torch and Slurm, number them."""
    permitted = [node.node for node in nodes if node.permitted]
    cards: dict[str, AmdCard] = {}
    for node in nodes:
        if name := _name_of(node):
            card = cards.setdefault(node.pci, AmdCard(name, [], {}))
            card.nodes.append(node)
            if node.permitted:
                card.ordinals[node.node] = permitted.index(node.node)
    identifiers = [card.nodes[0].unique_id for card in cards.values()]
    for card, identifier in zip(cards.values(), identifiers, strict=True):
        if identifier and identifiers.count(identifier) == 1:
            card.uuid = f"GPU-{identifier:016x}"
    return list(cards.values())


def _name_of(node: KfdNode) -> str | None:
    kind = find_accelerator(node.vendor_id, node.device_id, _DISPLAY_CLASS)
    if kind is None:
        return None
    return _MI250_UNITS.get(_units(node), kind.name) if "MI250" in kind.name else kind.name


def _units(node: KfdNode) -> int:
    return node.simd_count // (node.simd_per_cu or 1)
