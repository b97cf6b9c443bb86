"""The PCI bus as sysfs shows it."""

from dataclasses import dataclass
from pathlib import Path

from nodeproof.probes.sysfs import SYS, entries, read, read_int
from nodeproof.records.inventory import PciGpu, pci_address

_NVIDIA = "0x10de"


@dataclass(frozen=True)
class PciLocation:
    numa: int | None = None
    root_port: str | None = None
    slot_width: int | None = None


def nvidia_gpus(sys: Path = SYS) -> list[PciGpu]:
    return [
        PciGpu(
            pci=pci_address(device.name) or device.name,
            device_id=read(device / "device") or "",
            driver=(device / "driver").resolve().name if (device / "driver").exists() else None,
        )
        for device in entries(sys / "bus/pci/devices")
        if read(device / "vendor") == _NVIDIA and (read(device / "class") or "").startswith("0x03")
    ]


def place_of(address: str, sys: Path = SYS) -> PciLocation:
    device = (sys / "bus/pci/devices" / f"{address}.0").resolve()
    ports = [parent for parent in device.parents if pci_address(parent.name)]
    numa = read_int(device / "numa_node")
    width = read_int(ports[0] / "max_link_width") if ports else None
    return PciLocation(
        numa=numa if numa is not None and numa >= 0 else None,
        root_port=ports[-1].name if ports else None,
        # A hypervisor's emulated port reports 32 lanes or none, which says nothing of the real slot.
        slot_width=width if width and width <= 16 else None,
    )
