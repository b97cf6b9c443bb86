"""Which PCI devices are GPUs or other accelerators."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import msgspec

from nodeproof.records.inventory import Vendor


@dataclass(frozen=True, kw_only=True)
class AcceleratorKind:
    name: str
    vendor: Vendor = "other"
    vendor_id: int | None = None
    classes: tuple[str, ...] = ("",)
    devices: tuple[int | tuple[int, int], ...] = ((0, 0xFFFF),)
    ignored: bool = False

    def fits(self, vendor_id: int, device_id: int, class_code: int) -> bool:
        if self.vendor_id not in (None, vendor_id) or not f"{class_code:06x}".startswith(self.classes):
            return False
        ranges = [(entry, entry) if isinstance(entry, int) else entry for entry in self.devices]
        return any(first <= device_id <= last for first, last in ranges)


@cache
def _kinds() -> list[AcceleratorKind]:
    text = files(__package__).joinpath("accelerators.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[AcceleratorKind]])["accelerator"]


def find_accelerator(vendor_id: int, device_id: int, class_code: int) -> AcceleratorKind | None:
    for kind in _kinds():
        if kind.fits(vendor_id, device_id, class_code):
            return None if kind.ignored else kind
    return None
