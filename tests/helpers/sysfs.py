"""Trees like the kernel's /sys."""


def lay_out(root, **files):
    root.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / name.rstrip("_")).write_text(f"{text}\n")


def add_pci_device(sys, address, ids, class_code):
    """`ids` as `lspci -nn` prints them."""
    vendor, device = ids.split(":")
    folder = sys / "bus/pci/devices" / address
    lay_out(folder, vendor=f"0x{vendor}", device=f"0x{device}", class_=f"0x{class_code}")
    return folder
