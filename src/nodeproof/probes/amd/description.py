"""What a GPU is: from the kernel's tree, and with amdsmi also its board and its settings."""

from nodeproof.catalog.links import PCIE_GENERATIONS
from nodeproof.probes import pci
from nodeproof.probes.amd.answers import AsicInfo, Board, PcieLimits, PowerCaps, Vbios
from nodeproof.probes.amd.cards import AmdCard
from nodeproof.probes.amd.health import ecc_blocks
from nodeproof.probes.amd.links import describe_xgmi
from nodeproof.probes.amd.queries import Queries
from nodeproof.records.inventory import LANES_IN_A_COMPUTE_UNIT, Gpu

_MEMORY_BLOCK = 0x1  # UMC
_SET_CLOCKS = ("LOW", "MANUAL", "DETERMINISM", "STABLE_STD", "STABLE_MIN_SCLK")  # performance levels


def describe_gpu(queries: Queries, index: int, card: AmdCard, cards: list[AmdCard]) -> Gpu:
    node = card.nodes[0]
    gpu = Gpu(index=index, name=card.name, vendor="amd", uuid=card.uuid, pci=card.pci)
    if not card.ordinals:
        gpu.error, gpu.fault = "this process may not open its file in /dev/dri", "no-permission"
        return gpu
    gpu.device_id = f"{node.device_id:#06x}"
    gpu.capability = _gfx_name(node.gfx_target_version)
    gpu.max_sm_clock_mhz = node.max_clock_mhz or None
    gpu.coherent = card.shares_host_memory
    gpu.mig = card.is_partitioned
    if gpu.mig:
        gpu.slices = [str(ordinal) for ordinal in card.ordinals.values()]
    else:
        gpu.ordinal = card.ordinals[node.node]
        gpu.memory_bytes = None if card.shares_host_memory else node.memory_bytes or None
        gpu.cores = card.units * LANES_IN_A_COMPUTE_UNIT or None
        gpu.nvlink = describe_xgmi(queries, card, cards)

    # The port above the GPU is the card's own bridge, whose width says nothing of the slot's.
    place = pci.place_of(card.pci)
    gpu.slot, gpu.pcie_root, gpu.numa = place.slot, place.root_port, place.numa
    queries.take_errors()
    _add_board(queries, card, gpu)
    _add_settings(queries, card, gpu)
    gpu.unreadable = queries.take_errors()
    return gpu


def _gfx_name(version: int) -> str | None:
    """90010 is gfx90a."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _add_board(queries: Queries, card: AmdCard, gpu: Gpu) -> None:
    chip: AsicInfo = queries.optional("get_gpu_asic_info", card.pci) or AsicInfo()
    board: Board = queries.optional("get_gpu_board_info", card.pci) or Board()
    vbios: Vbios = queries.optional("get_gpu_vbios_info", card.pci) or Vbios()
    if not card.is_instinct and chip.market_name:
        gpu.name = chip.market_name
    gpu.module_id = chip.oam_id
    gpu.serial = board.product_serial or None
    gpu.part_number = board.model_number or None
    gpu.vbios = vbios.part_number or None


def _add_settings(queries: Queries, card: AmdCard, gpu: Gpu) -> None:
    caps: PowerCaps = queries.optional("get_power_cap_info", card.pci, subject="power limit") or PowerCaps()
    gpu.power_limit_w = _watts(caps.power_cap)
    gpu.default_power_limit_w = _watts(caps.default_power_cap)
    if blocks := ecc_blocks(queries, card):
        gpu.ecc_enabled = bool(blocks & _MEMORY_BLOCK)
    level: str = queries.optional("get_gpu_perf_level", card.pci) or ""
    gpu.automatic_clocks = level.removeprefix("AMDSMI_DEV_PERF_LEVEL_") not in _SET_CLOCKS

    pcie = queries.optional("get_pcie_info", card.pci)
    limits: PcieLimits = pcie.pcie_static if pcie else PcieLimits()
    gpu.own_pcie_generation = PCIE_GENERATIONS.get(limits.max_pcie_speed or 0)
    gpu.pcie_max_width = limits.max_pcie_width or None
    if card.is_instinct:  # the slot's generation is not told, and a desktop's is often older than its card
        gpu.pcie_max_generation = gpu.own_pcie_generation


def _watts(microwatts: int | None) -> float | None:
    """The second GPU of an MI250 has no limit of its own, and answers 0."""
    return round((microwatts or 0) / 1e6, 1) or None
