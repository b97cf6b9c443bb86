"""Are the accelerators that a node has all there, and can they be tested?"""

from collections import defaultdict
from collections.abc import Iterator

from nodeproof.records.inventory import Gpu, Inventory, PciGpu, Vendor
from nodeproof.records.results import Finding

AFTER_A_HANG = "Look for an Xid in the kernel log. If it hangs again, reboot the node."

_TESTED_VENDOR: Vendor = "nvidia"
_VENDOR_TOOLS: dict[Vendor, str] = {
    "amd": "AMD's tools (amd-smi, ROCm Validation Suite)",
    "intel": "Intel's tools (xpu-smi, or hl_qual for Gaudi)",
}


def count_findings(inventory: Inventory, required: int) -> Iterator[Finding]:
    shown = len(inventory.gpus) or len(_untestable_cards(inventory))  # another card never stands in for a lost one
    if shown < required:
        message = f"The node shows {shown} GPUs, where {required} are required."
        yield Finding("gpu-missing", "fail", message, "Look for Xid 79 in the kernel log, and reboot.")


def presence_findings(inventory: Inventory) -> Iterator[Finding]:
    """For a node whose GPUs were to be tested."""
    untestable = _untestable_cards(inventory)
    yield from _untestable_findings(untestable)
    on_bus = [card for card in inventory.pci_gpus if card.vendor == _TESTED_VENDOR]
    if inventory.gpus:
        yield from _unlisted_findings(on_bus, len(inventory.gpus))
    elif on_bus or not untestable:
        yield _driver_finding(on_bus, inventory.nvml_error)
    yield from _hidden_findings(inventory.gpus)
    for gpu in inventory.gpus:
        if gpu.visible:
            yield from _gpu_findings(gpu)


def _untestable_cards(inventory: Inventory) -> list[PciGpu]:
    return [card for card in inventory.pci_gpus if card.vendor != _TESTED_VENDOR]


def _untestable_findings(cards: list[PciGpu]) -> Iterator[Finding]:
    by_model = defaultdict[str, list[PciGpu]](list)
    for card in cards:
        by_model[card.model].append(card)
    for model, alike in by_model.items():
        addresses = list(dict.fromkeys(card.pci for card in alike))  # a card may have several functions
        message = f"The {model} at {', '.join(addresses)} was not tested: nodeproof tests only NVIDIA GPUs."
        tools = _VENDOR_TOOLS.get(alike[0].vendor, "its vendor's tools")
        action = f"Test it with {tools}. `nodeproof check --only host,cpu` gives a verdict on the host alone."
        yield Finding.not_tested("unsupported-accelerator", message, action, count=len(addresses))


def _driver_finding(on_bus: list[PciGpu], error: str | None) -> Finding:
    sign = f"The PCI bus shows {len(on_bus)} NVIDIA GPUs" if on_bus else "An NVIDIA driver is installed"
    message = f"{sign}, but no GPU can be used: {error or 'the driver lists none'}."
    action = "Make `nvidia-smi` work: install or reload the driver, or give the container its GPUs."
    return Finding.not_tested("driver-unusable", message, action)


def _unlisted_findings(on_bus: list[PciGpu], listed: int) -> Iterator[Finding]:
    if len(on_bus) <= listed:
        return
    unbound = [card.pci for card in on_bus if card.driver is None]
    if unbound:
        message = f"No driver has taken the GPU at {', '.join(unbound)}."
        yield Finding.not_tested("gpu-without-driver", message, "Read the kernel log, and reboot.")
    else:  # as in every container that was given some of its host's GPUs
        message = f"The PCI bus shows {len(on_bus)} NVIDIA GPUs, and this process has been given {listed}."
        yield Finding("gpus-hidden", "info", message, "If it should have more, set `limits: gpus`.")


def _hidden_findings(gpus: list[Gpu]) -> Iterator[Finding]:
    hidden = [str(gpu.index) for gpu in gpus if not gpu.visible]
    if not hidden:
        return
    message = f"CUDA_VISIBLE_DEVICES hides GPU {', '.join(hidden)} from torch, so it was not tested there."
    action = "Unset the variable to test every GPU."
    if len(hidden) < len(gpus):  # choosing some GPUs is how a scheduler hands them out
        yield Finding("gpus-hidden", "info", message, action)
    else:
        yield Finding.not_tested("gpus-hidden", message, action)


def _gpu_findings(gpu: Gpu) -> Iterator[Finding]:
    if gpu.lost:
        message = f"GPU {gpu.index} has fallen off the bus or needs a reset: {gpu.error}."
        action = "Reboot the host, and contact the vendor if it recurs."
        yield Finding("gpu-lost", "fail", message, action, gpu=gpu.index)
    elif gpu.error:
        message = f"GPU {gpu.index} was not tested: {gpu.error}."
        yield Finding.not_tested("gpu-unreadable", message, AFTER_A_HANG, gpu=gpu.index)
    elif len(gpu.slices) > 1:
        message = f"GPU {gpu.index} has {len(gpu.slices)} MIG slices, of which only the first was tested."
        action = "Name one slice at a time in CUDA_VISIBLE_DEVICES."
        yield Finding.not_tested("slices-untested", message, action, gpu=gpu.index)
