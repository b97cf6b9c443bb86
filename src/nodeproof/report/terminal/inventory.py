"""A node's inventory, for people."""

from rich.console import Console
from rich.table import Table

from nodeproof.catalog.gpus import find_model
from nodeproof.records.health import InfinibandPort
from nodeproof.records.inventory import Gpu, Inventory
from nodeproof.report.terminal.console import print_table
from nodeproof.support.text import printable


def print_inventory(console: Console, inventory: Inventory, ports: list[InfinibandPort]) -> None:
    rows = [
        ("host", f"{inventory.hostname}, {inventory.os}, kernel {inventory.kernel}"),
        ("cpu", f"{inventory.cpu}, {inventory.cpus} usable CPUs, NUMA nodes: {len(inventory.numa)}"),
        ("memory", _gibibytes(inventory.memory_bytes)),
        ("software", f"Python {inventory.python}, torch {inventory.torch or 'absent'}"),
        (
            "driver",
            f"{inventory.driver}, for CUDA up to {inventory.driver_cuda}"
            if inventory.driver
            else inventory.nvml_error or "none",
        ),
        *((f"gpu {gpu.index}", _describe(gpu)) for gpu in inventory.gpus),
        *(
            ("on the bus", f"{card.pci}, driver {card.driver or 'none'}")
            for card in inventory.pci_gpus
            if all(card.pci != gpu.pci for gpu in inventory.gpus)
        ),
        *((port.name, f"{port.link_layer}, {port.state}, {port.rate_gbps or 0:g} Gb/s") for port in ports),
        *inventory.environment.items(),
    ]
    table = Table.grid(padding=(0, 2))
    for name, text in rows:
        table.add_row(printable(name), printable(text))
    print_table(console, table)


def _describe(gpu: Gpu) -> str:
    if gpu.error:
        return gpu.error
    model = find_model(gpu.name)
    parts = [
        gpu.name,
        _gibibytes(gpu.memory_bytes),
        gpu.power_limit_w and f"{gpu.power_limit_w:.0f} W",
        gpu.pcie_max_generation and f"PCIe Gen{gpu.pcie_max_generation} x{gpu.pcie_max_width} at {gpu.pci}",
        gpu.numa is not None and f"NUMA node {gpu.numa}",
        gpu.ecc_enabled is not None and f"ECC {'on' if gpu.ecc_enabled else 'off'}",
        gpu.mig and f"MIG slices: {len(gpu.slices)}",
        f"data sheet {model.name}" if model else "no data sheet",
        gpu.vbios and f"VBIOS {gpu.vbios}",
        gpu.uuid,
        not gpu.visible and "hidden by CUDA_VISIBLE_DEVICES",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _gibibytes(size: int | None) -> str:
    return "memory unknown" if size is None else f"{size / 2**30:.1f} GiB"
