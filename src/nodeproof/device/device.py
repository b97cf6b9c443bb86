"""A GPU, or the CPU in its place, behind one small interface."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch import device as TorchDevice
from torch import dtype as DType

from nodeproof.device.clock import Operation, wall_clock
from nodeproof.device.vendor import is_hardware_error
from nodeproof.errors import CannotTest
from nodeproof.numerics.formats import FORMATS, Format
from nodeproof.support.files import MIB

_LEAD_IN_CYCLES = 400_000
_STAND_IN_MEMORY = 64 * MIB  # what the CPU offers when it plays a GPU


@dataclass(frozen=True)
class Device:
    torch: TorchDevice

    @staticmethod
    def cpu() -> "Device":
        return Device(TorchDevice("cpu"))

    @property
    def is_gpu(self) -> bool:
        return self.torch.type == "cuda"

    @property
    def is_cuda(self) -> bool:
        return self.is_gpu

    @property
    def collective_backend(self) -> str:
        """The name under which torch.distributed reduces this device's tensors."""
        return "nccl" if self.is_gpu else "gloo"

    def make_current(self) -> None:
        """Send here the work that names no device."""
        if self.is_gpu:
            torch.cuda.set_device(self.torch)

    @property
    def capability(self) -> tuple[int, int] | None:
        return torch.cuda.get_device_capability(self.torch) if self.is_cuda else None

    @property
    def formats(self) -> list[Format]:
        """Those that it multiplies. The CPU stores every format, and widens the narrow ones to multiply them."""
        return [entry for entry in FORMATS.values() if (self.capability or entry.capability) >= entry.capability]

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        return torch.cuda.mem_get_info(self.torch) if self.is_cuda else (_STAND_IN_MEMORY, _STAND_IN_MEMORY)

    def empty(self, *shape: int, dtype: DType) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.torch)

    def upload(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.torch)

    def synchronize(self) -> None:
        if self.is_cuda:
            torch.cuda.synchronize(self.torch)

    def mark(self) -> Callable[[], None]:
        """A function that waits for the work queued so far."""
        if not self.is_cuda:
            return lambda: None
        event = torch.cuda.Event(blocking=True)  # asleep, so that the host's own checks keep their cores
        event.record()
        return event.synchronize

    def clock(self, operation: Operation, calls: int) -> float:
        """A timer.Clock that counts the device's own time."""
        if not self.is_cuda:
            return wall_clock(operation, calls)
        with torch.cuda.device(self.torch):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            torch.cuda._sleep(_LEAD_IN_CYCLES)  # holds the stream, so that the host's launch delay is not counted
            start.record()
            for _ in range(calls):
                operation()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1000


def gpu_count() -> int:
    """How many GPUs torch can see. Asking opens none, so the process may still fork."""
    return torch.cuda.device_count()


def open_gpu(ordinal: int, *, make_current: bool = False) -> Device:
    """Prove that torch can run a kernel there, or say why it cannot.

    A rank passes `make_current`, so that it never touches the first GPU, which is another rank's.
    """
    if torch.version.cuda is None:
        raise CannotTest(f"torch {torch.__version__} is a build without CUDA", "torch-unusable")
    device = TorchDevice("cuda", ordinal)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            if make_current:
                Device(device).make_current()
            torch.ones(1, device=device).item()
        except (RuntimeError, AssertionError) as error:
            reason = str(error).strip().partition("\n")[0]
            if is_hardware_error(reason):
                raise
            cause = "gpu-busy" if "busy or unavailable" in reason or "out of memory" in reason else "torch-unusable"
            raise CannotTest(f"torch {torch.__version__} cannot use it: {reason}", cause) from error
    return Device(device)


open_cuda = open_gpu
