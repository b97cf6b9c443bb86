"""The size, precision and batch that suit a device."""

from nodeproof.catalog.gpus import find_model
from nodeproof.device.device import Device
from nodeproof.errors import InputError
from nodeproof.support.files import GIB
from nodeproof.workloads.bert.shape import PACK_SEQUENCES, PACK_TOKENS, Precision, Shape, Size

_BATCHES = (96, 64, 48, 32, 16, 8, 4)  # 96 is what each GPU took in NVIDIA's MLPerf run on H100s
_CPU_BATCH = 8


def _has(device: Device, precision: Precision) -> bool:
    return device.is_gpu and device.supports(precision)


def default_size(device: Device) -> Size:
    if not device.is_gpu:
        return "tiny"
    return "large" if _has(device, "bf16") and device.memory().total >= 14 * GIB else "base"


def choose_precision(device: Device, shape: Shape, wanted: Precision | None, *, benchmark: bool = True) -> Precision:
    """Unless the user has chosen, a benchmark takes the fastest. Weights that matter are not trusted to FP8."""
    narrow: tuple[Precision, ...] = ("fp8", "bf16")
    possible: list[Precision] = [*(name for name in narrow if shape.fusable and _has(device, name)), "fp32"]
    if wanted is not None and wanted not in possible:
        where = f"on the {device.name}" if shape.fusable else "in a model of these sizes"
        raise InputError(f"BERT cannot train in {wanted} {where}. Choose from: {', '.join(possible)}")
    return wanted or next(name for name in possible if benchmark or name != "fp8")


def default_batch(device: Device, shape: Shape, precision: Precision) -> int:
    """By the GPU's whole memory rather than what is free, so that like GPUs do like work."""
    if not device.is_gpu:
        return _CPU_BATCH
    # Bytes kept for the backward pass: for each hidden unit of a layer, and for the scores of the masked tokens.
    token = shape.layers * shape.hidden * (80 if precision == "fp32" else 36) + 3 * shape.vocabulary
    room = 0.7 * device.memory().total - 18 * shape.parameters
    return next((batch for batch in _BATCHES if batch // PACK_SEQUENCES * PACK_TOKENS * token <= room), _BATCHES[-1])


def share_of_peak(device: Device, tflops: float, precision: Precision) -> float | None:
    model = find_model(device.name)
    return round(tflops / model.peak[precision], 4) if model and precision in model.peak else None
