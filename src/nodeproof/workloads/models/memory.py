"""Keep a model within the memory that there is, and tell how much it took."""

import gc
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import torch

from nodeproof.device.device import Device
from nodeproof.device.memory import limit_allocator, peak_allocated, release_cache, reset_peak_allocated
from nodeproof.probes.host import available_memory
from nodeproof.support.files import GIB
from nodeproof.workloads.models.networks import ModelSpec, build_network, count_parameters

# How torch, cuBLAS, cuDNN, oneDNN and ONNX Runtime say it.
_EXHAUSTED = re.compile(
    "out of memory|allocate memory|bad_alloc|ALLOC(ATION)?_FAILED|could not (create|execute) a primitive$",
    re.IGNORECASE,
)
_SHARE_FOR_WEIGHTS = 0.7


@contextmanager
def capped(device: Device, gibibytes: float) -> Iterator[int]:
    """Gives the bytes that may be used. Past them an allocation raises, where the kernel would kill the process."""
    if device.is_gpu:
        free, total = device.memory()
        limit_allocator(device, min(gibibytes * GIB / total or 1.0, 1.0))
        yield int(min(gibibytes * GIB or free, free))
        return
    room = int(min(gibibytes * GIB or available_memory(), 0.75 * available_memory()))
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limits = [limit for limit in (soft, _status("VmData") + room) if limit != resource.RLIM_INFINITY]
    resource.setrlimit(resource.RLIMIT_DATA, (min(limits), hard))
    try:
        yield room
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def is_exhaustion(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_EXHAUSTED.search(str(error)))


def release(device: Device) -> None:
    """Give back what the last model held."""
    gc.collect()
    release_cache(device)


def reset_peak(device: Device) -> None:
    if device.is_gpu:
        reset_peak_allocated(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def peak_gibibytes(device: Device) -> float:
    """Of tensors on a GPU, or of the whole process on the CPU."""
    return (peak_allocated(device) if device.is_gpu else _status("VmHWM")) / GIB


def oversized(spec: ModelSpec, bytes_per_parameter: int, room: int) -> tuple[int, int] | None:
    """If the weights alone do not fit: the bytes that they need, and a number of layers that would leave room."""
    if spec.model.family == "vision":
        return None
    one, two = (bytes_per_parameter * _parameters(spec, layers) for layers in (1, 2))
    needed = one + (two - one) * (spec.model.layers - 1)
    if needed <= room:
        return None
    layers = 1 + int((_SHARE_FOR_WEIGHTS * room - one) // (two - one))
    return needed, max(0, layers)


def _parameters(spec: ModelSpec, layers: int) -> int:
    outline = replace(spec, settings=replace(spec.settings, layers=layers), device=Device(torch.device("meta")))
    return count_parameters(build_network(outline, torch.float32))


def _status(name: str) -> int:
    found = re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 if found else 0
