"""Are the accelerators that a node has all there, and can they be tested?"""

from collections import defaultdict
from collections.abc import Iterator

from nodeproof.catalog.gpus import find_model
from nodeproof.judge.rules.driver_faults import fault_finding, is_fault
from nodeproof.judge.rules.nvlink import FULL_BOARD
from nodeproof.records.inventory import SURVEY_TIMED_OUT, Gpu, Inventory, PciGpu, Vendor
from nodeproof.records.results import Finding

_AFTER_A_HANG = "Look for an Xid in the kernel log. If it hangs again, reboot the node."
_PERSISTENCE = "the driver starts a GPU anew for each process, which is slow: run `sudo nvidia-smi -pm 1`"
_AFTER_SILENCE = f"If persistence mode is off, {_PERSISTENCE}. {_AFTER_A_HANG}"

GPU_DRIVERS = ("nvidia", "amdgpu")
_INSTALL_AMDGPU = (
    "Install AMD's driver (the package amdgpu-dkms), and run `sudo modprobe amdgpu`. "
    "If it is installed, look for amdgpu in the kernel log, and in the blacklists of /etc/modprobe.d and /proc/cmdline."
)
_OPEN_KFD = "Join the groups render and video, or give the container `--device /dev/kfd --device /dev/dri`."
_SMALL_BOARD = 4  # GPUs
_VENDOR_TOOLS: dict[Vendor, str] = {
    "amd": "AMD's tools (amd-smi, ROCm Validation Suite)",
    "intel": "Intel's tools (xpu-smi, or hl_qual for Gaudi)",
}


def count_findings(inventory: Inventory, required: int) -> Iterator[Finding]:
    given = [gpu for gpu in inventory.gpus if not gpu.withheld]
    shown = len(given) or len(_untestable_cards(inventory))  # another card never stands in for a lost one
    if shown < required:
        message = f"The node shows {shown} GPUs, where {required} are required."
        yield Finding("gpu-missing", "fail", message, "Look for Xid 79 in the kernel log, and reboot.")


def presence_findings(inventory: Inventory, required: int = 0) -> Iterator[Finding]:
    """For a node whose GPUs were to be tested."""
    untestable = _untestable_cards(inventory)
    yield from _untestable_findings(untestable)
    on_bus = _testable_cards(inventory)
    if inventory.gpus:
        yield from _unlisted_findings(inventory)
    elif on_bus or not untestable:
        yield _driver_finding(inventory)
    if not required:
        yield from _board_findings(inventory)
    yield from _hidden_findings(inventory.gpus)
    siblings_answer = any(gpu.error is None for gpu in inventory.gpus)
    for gpu in inventory.gpus:
        if gpu.visible:
            yield from _gpu_findings(gpu, siblings_answer)


def advice_on_a_hang(gpus: list[Gpu]) -> str:
    """After a wait for these GPUs ran out."""
    if any(gpu.persistence is False for gpu in gpus):
        return f"Persistence mode is off, so {_PERSISTENCE}, and check again. {_AFTER_A_HANG}"
    if any(gpu.error and gpu.persistence is None for gpu in gpus):
        return _AFTER_SILENCE
    return _AFTER_A_HANG


def unlisted_cards(inventory: Inventory) -> list[PciGpu]:
    """The cards that the kernel's driver has taken, and that its library does not describe."""
    listed = {gpu.pci for gpu in inventory.gpus}
    return [card for card in _testable_cards(inventory) if card.driver in GPU_DRIVERS and card.pci not in listed]


def unstarted_count(inventory: Inventory) -> int:
    """How many cards this process may use that the driver leaves out, as it does those that it could not start."""
    taken = sum(card.driver in GPU_DRIVERS for card in _testable_cards(inventory))
    listed = len(inventory.gpus)
    if inventory.gpu_devices is not None:
        return max(0, min(taken, inventory.gpu_devices) - listed)
    # The run does not say what it was permitted. A container's share is seldom more than half of its host.
    return max(0, taken - listed) if 2 * listed > taken else 0


def _testable_cards(inventory: Inventory) -> list[PciGpu]:
    return [card for card in inventory.pci_gpus if card.vendor == inventory.gpu_vendor]


def _untestable_cards(inventory: Inventory) -> list[PciGpu]:
    return [card for card in inventory.pci_gpus if card.vendor != inventory.gpu_vendor]


def _untestable_findings(cards: list[PciGpu]) -> Iterator[Finding]:
    by_model = defaultdict[str, list[PciGpu]](list)
    for card in cards:
        by_model[card.model].append(card)
    for model, alike in by_model.items():
        addresses = list(dict.fromkeys(card.pci for card in alike))  # a card may have several functions
        scope = "nodeproof tests the GPUs of either NVIDIA or AMD, whichever the node has more of"
        message = f"The {model} at {', '.join(addresses)} was not tested: {scope}."
        tools = _VENDOR_TOOLS.get(alike[0].vendor, "its vendor's tools")
        action = f"Test it with {tools}. `nodeproof check --only host,cpu` gives a verdict on the host alone."
        yield Finding.not_tested("unsupported-accelerator", message, action, count=len(addresses))


def _driver_finding(inventory: Inventory) -> Finding:
    if inventory.driver_fault and is_fault(inventory.driver_fault):
        return fault_finding(inventory.driver_fault, None)
    on_bus = _testable_cards(inventory)
    vendor = inventory.gpu_vendor.upper()
    sign = f"The PCI bus shows {len(on_bus)} {vendor} GPUs" if on_bus else f"An {vendor} driver is installed"
    message = f"{sign}, but no GPU can be used: {inventory.nvml_error or 'the driver lists none'}."
    action = "Make `nvidia-smi` work: install or reload the driver, or give the container its GPUs."
    if (inventory.nvml_error or "").startswith(SURVEY_TIMED_OUT):
        action = _AFTER_SILENCE
    elif inventory.gpu_vendor == "amd":
        is_shut_out = any(card.driver == "amdgpu" for card in on_bus) and not inventory.gpu_devices
        action = _OPEN_KFD if is_shut_out or inventory.driver_fault == "no-permission" else _INSTALL_AMDGPU
    return Finding.not_tested("driver-unusable", message, action)


def _unlisted_findings(inventory: Inventory) -> Iterator[Finding]:
    on_bus = _testable_cards(inventory)
    listed = len(inventory.gpus)
    if len(on_bus) <= listed:
        return
    if unbound := [card.pci for card in on_bus if card.driver is None]:
        message = f"No driver has taken the GPU at {', '.join(unbound)}."
        yield Finding.not_tested("gpu-without-driver", message, "Read the kernel log, and reboot.")
    elif unstarted := unstarted_count(inventory):
        addresses = ", ".join(card.pci for card in unlisted_cards(inventory))
        message = (
            f"The driver lists {listed} GPUs, where nothing keeps this process from {listed + unstarted}. "
            f"It leaves out {addresses}, as it does a GPU that it could not start."
        )
        action = "Look for RmInitAdapter in the kernel log, and reboot."
        yield Finding.not_tested("gpu-not-started", message, action, count=unstarted)
    else:  # as in every container that was given some of its host's GPUs
        vendor = inventory.gpu_vendor.upper()
        message = f"The PCI bus shows {len(on_bus)} {vendor} GPUs, and this process has been given {listed}."
        yield Finding("gpus-hidden", "info", message, "If it should have more, set `limits: gpus`.")


def _board_findings(inventory: Inventory) -> Iterator[Finding]:
    """A GPU that is dead at boot is not even on the bus, so only the board's size shows that it is missing."""
    modules = [gpu for gpu in inventory.gpus if _is_on_a_board(gpu)]
    if not modules:
        return
    others = {gpu.pci for gpu in inventory.gpus if not gpu.error and not _is_on_a_board(gpu)}
    listed = {gpu.pci for gpu in modules}
    cards = [card for card in _testable_cards(inventory) if card.pci not in others]
    kinds = {card.device_id for card in cards if card.pci in listed}
    on_bus = sum(card.device_id in kinds for card in cards)
    present = max(on_bus, len(inventory.gpus) - len(others))
    # Without a sight of the bus, three may well be a container's share.
    if present == FULL_BOARD - 1 or present == on_bus == _SMALL_BOARD - 1:
        message = f"The node has {present} x {modules[0].name}, which comes on boards of {present + 1}."
        action = "Look for the missing GPU with lspci and the BMC. If the number is meant, set `limits: gpus`."
        yield Finding("board-incomplete", "warn", message, action)


def _is_on_a_board(gpu: Gpu) -> bool:
    model = find_model(gpu.name)
    return bool((model and (model.nvlinks or model.gpus_on_a_card > 1)) or (gpu.nvlink and gpu.nvlink.switched))


def _hidden_findings(gpus: list[Gpu]) -> Iterator[Finding]:
    withheld = [str(gpu.index) for gpu in gpus if gpu.withheld]
    hidden = [str(gpu.index) for gpu in gpus if not gpu.visible and not gpu.withheld]
    reasons = []
    if withheld:
        message = f"This process is not permitted to use GPU {', '.join(withheld)}, so it was not tested."
        reasons.append((message, "To test it, ask the scheduler for it, or get access to its /dev/nvidia file."))
    if hidden:
        message = f"CUDA_VISIBLE_DEVICES hides GPU {', '.join(hidden)} from torch, so it was not tested there."
        reasons.append((message, "Unset the variable to test every GPU."))
    for message, action in reasons:
        if any(gpu.visible for gpu in gpus):  # choosing some GPUs is how a scheduler hands them out
            yield Finding("gpus-hidden", "info", message, action)
        else:
            yield Finding.not_tested("gpus-hidden", message, action)


def _gpu_findings(gpu: Gpu, siblings_answer: bool) -> Iterator[Finding]:
    fault = "lost" if gpu.lost else gpu.fault
    if fault and is_fault(fault):
        yield fault_finding(fault, gpu.index)
    elif fault == "unknown" and siblings_answer:
        message = f'GPU {gpu.index} answers only "{gpu.error}", while other GPUs work: it has hung or left the bus.'
        action = "Look for an Xid in the kernel log, and reboot the host. Contact the vendor if it recurs."
        yield Finding("gpu-lost", "fail", message, action, gpu=gpu.index)
    elif gpu.error:
        message = f"GPU {gpu.index} was not tested: {gpu.error}."
        action = advice_on_a_hang([gpu]) if gpu.error.startswith(SURVEY_TIMED_OUT) else _AFTER_A_HANG
        yield Finding.not_tested("gpu-unreadable", message, action, gpu=gpu.index)


def slice_findings(gpu: Gpu) -> Iterator[Finding]:
    """For a GPU that was to do work."""
    if len(gpu.slices) > 1 and not gpu.error:
        message = f"GPU {gpu.index} has {len(gpu.slices)} MIG slices, of which only the first was tested."
        action = "Name one slice at a time in CUDA_VISIBLE_DEVICES."
        yield Finding.not_tested("slices-untested", message, action, gpu=gpu.index)
