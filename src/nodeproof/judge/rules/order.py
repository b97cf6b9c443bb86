"""Is this the node that was ordered?"""

from collections import defaultdict
from collections.abc import Iterator

from nodeproof.catalog.gpu_names import form_of, largest_gb, read_name, variants
from nodeproof.catalog.gpus import GpuModel, find_model
from nodeproof.catalog.orders import OTHER_MODEL_WORDS
from nodeproof.records.inventory import LANES_IN_A_COMPUTE_UNIT, SURVEY_INTERRUPTED, Gpu, Inventory
from nodeproof.records.order import CardName, Order
from nodeproof.records.results import Finding
from nodeproof.records.run import Run
from nodeproof.support.files import GIB

# Makers count in GB or in GiB, and ECC takes a sixteenth of some cards' memory.
_LEAST_BYTES_IN_GB = 0.97e9
OTHER_CARDS = "was ordered, but"  # how a finding tells of the wrong cards, as opposed to too few
_TAKE_IT_UP = "Take it up with whoever supplied the node, or correct `--expect`."


def judge_order(run: Run) -> Iterator[Finding]:
    order, inventory = run.order, run.inventory
    if order is None or inventory.nvml_error == SURVEY_INTERRUPTED:
        return
    if not inventory.gpus:
        yield _no_gpu_finding(order, inventory)
        return

    gpus = inventory.gpus
    needed = _needed(order, gpus)
    faults = {gpu.index: fault for gpu in gpus if (fault := _fault(order.name, gpu))}
    fitting = [gpu for gpu in gpus if gpu.index not in faults]
    if len(gpus) < needed:
        message = f"The node shows {_count(len(gpus))}, where {order.text!r} was ordered."
        action = f"Look for Xid 79 in the kernel log, and at what the job or pod was given. {_TAKE_IT_UP}"
        yield Finding("not-as-ordered", "fail", message, action)
    if len(fitting) < needed:  # otherwise the rest are extras, such as a card for the display
        yield from _fault_findings(order, faults)
        return

    doubts = {gpu.index: doubt for gpu in fitting if (doubt := _doubt(order, gpu))}
    if len(fitting) - len(doubts) < needed:
        for doubt, indices in _grouped(doubts).items():
            message = f"Whether {order.text!r} was delivered cannot be told for {_named(indices)}: {doubt}."
            yield Finding.not_tested("order-unconfirmed", message, "Compare `nvidia-smi -q` with the order.")
    yield from _variant_findings(order, fitting)


def _needed(order: Order, gpus: list[Gpu]) -> int:
    if order.count is None:
        return len(gpus)
    return len(gpus) if order.or_half and 2 * len(gpus) == order.count else order.count


def _no_gpu_finding(order: Order, inventory: Inventory) -> Finding:
    on_bus = len(inventory.pci_gpus)
    if on_bus >= (order.count or 1):
        message = f"Whether {order.text!r} was delivered cannot be told, as no driver names the node's GPUs."
        return Finding.not_tested("order-unconfirmed", message, "Install or reload the driver.")
    message = f"The node shows {_count(on_bus)}, where {order.text!r} was ordered."
    return Finding("not-as-ordered", "fail", message, _TAKE_IT_UP)


def _name_of(gpu: Gpu) -> CardName:
    """The catalogue knows the form, which the driver's name often leaves out."""
    model = find_model(gpu.name)
    return read_name(model.name if model else gpu.name)


def _is_undescribed(gpu: Gpu) -> bool:
    return gpu.name == "unknown"


def _fault(wanted: CardName, gpu: Gpu) -> str | None:
    """How it certainly differs from the order."""
    if _is_undescribed(gpu):
        return None
    has = _name_of(gpu)
    if gpu.mig:
        return f"{gpu.name} in MIG slices, not a whole card"
    ordered_by_its_name = has.model == wanted.model and not variants(wanted.model)
    if gpu.virtual and not ordered_by_its_name:
        return f"{gpu.name} as a vGPU, not a whole card"
    if wanted.model and has.model != wanted.model and not _is_odd_spelling(wanted, gpu):
        return f"{gpu.name}, another model"
    model = find_model(gpu.name)
    if wanted.form and has.form and has.form != wanted.form:
        return f"{model.name if model else gpu.name}, another form of that model"
    least_gb = wanted.memory_gb or (model.memory_gb if model else 0)
    if gpu.memory_bytes is not None and gpu.memory_bytes < least_gb * _LEAST_BYTES_IN_GB:
        return f"{gpu.name} with {gpu.memory_bytes / GIB:.0f} GiB, less than {least_gb:g} GB"
    units = (gpu.cores or 0) // LANES_IN_A_COMPUTE_UNIT
    if gpu.vendor == "amd" and model and 0 < units < model.sms:
        return f"{gpu.name} with {units} of its {model.sms} compute units"
    return None


def _is_odd_spelling(wanted: CardName, gpu: Gpu) -> bool:
    """Some makers' boards carry a part number in their name, as the A100-PG509-200 does."""
    words = set(_name_of(gpu).model)
    extra = words - set(wanted.model)
    return find_model(gpu.name) is None and words > set(wanted.model) and extra.isdisjoint(OTHER_MODEL_WORDS)


def _doubt(order: Order, gpu: Gpu) -> str | None:
    """Why a GPU that shows no difference is still no proof."""
    wanted, has = order.name, _name_of(gpu)
    if not gpu.visible:
        return "hidden from this process" if order.count else None
    if _is_undescribed(gpu):
        return "the driver gave no name"
    if (wanted.model and has.model != wanted.model) or (wanted.form and not has.form):
        return f"the name {gpu.name} is not in the catalogue"
    if wanted.memory_gb and gpu.memory_bytes is None:
        return "the driver gave no size of memory"
    return None


def _fault_findings(order: Order, faults: dict[int, str]) -> Iterator[Finding]:
    for fault, indices in _grouped(faults).items():
        message = f"{order.text!r} {OTHER_CARDS} {_named(indices)} {'is' if len(indices) == 1 else 'are'} {fault}."
        yield Finding("not-as-ordered", "fail", message, _TAKE_IT_UP, gpu=indices[0] if len(indices) == 1 else None)


def _variant_findings(order: Order, gpus: list[Gpu]) -> Iterator[Finding]:
    """An order for "H100" is met by every H100. But whoever wrote that most likely means the strongest."""
    meant = _variants_meant(order.name)
    delivered = {model.name: model for gpu in gpus if (model := find_model(gpu.name))}
    if len(meant) < 2 or not delivered:
        return
    is_lesser = min(map(_strength, delivered.values())) < max(map(_strength, meant))
    candidates = " or ".join(model.name for model in meant)
    message = f"{order.text!r} may mean {candidates}. The node has {' and '.join(delivered)}"
    message += ", which is not the strongest of them." if is_lesser else "."
    yield Finding("order-ambiguous", "warn" if is_lesser else "info", message, "Name one of them in `--expect`.")


def _variants_meant(wanted: CardName) -> list[GpuModel]:
    """Those of its form, with the size of memory nearest to the one that it names."""
    models = [model for model in variants(wanted.model) if wanted.form in (None, form_of(model))]
    if wanted.memory_gb is None:
        return models
    stated = wanted.memory_gb
    distances = [min(abs(size - stated) for size in (model.memory_gb, largest_gb(model))) for model in models]
    return [model for model, distance in zip(models, distances, strict=True) if distance == min(distances)]


def _strength(model: GpuModel) -> tuple[bool, int, float]:
    return form_of(model) == "sxm", model.memory_gb, model.power_w


def _grouped(reasons: dict[int, str]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, reason in reasons.items():
        indices[reason].append(index)
    return indices


def _named(indices: list[int]) -> str:
    return f"GPU{'s' * (len(indices) > 1)} {', '.join(map(str, indices))}"


def _count(gpus: int) -> str:
    return f"{gpus or 'no'} GPU{'s' * (gpus > 1)}"
