"""The four STREAM kernels on doubles in device memory, at several block sizes."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric
from nodeproof.device.clock import Operation
from nodeproof.errors import CannotTest
from nodeproof.support.files import GIB, MIB

_ARRAYS = {"copy": 2, "scale": 2, "add": 3, "triad": 3}  # read or written


@dataclass(frozen=True)
class Settings:
    bytes: Annotated[int, Meta(ge=16, multiple_of=16, description="Size of each array")] = GIB
    threads: Annotated[
        tuple[Annotated[int, Meta(ge=32, le=1024)], ...], Meta(min_length=1, description="Block sizes")
    ] = (256,)
    warm_up: Annotated[int, Meta(ge=0, description="Untimed calls")] = 5
    calls: Annotated[int, Meta(ge=1, description="Timed calls")] = 20


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.checks.fixed_work import PaddedOutput, time_calls
    from nodeproof.device.launch import kernel

    device = context.device
    count = (settings.bytes if device.is_gpu else min(settings.bytes, MIB)) // 8
    if 4.5 * 8 * count > device.memory().free:
        raise CannotTest(f"four arrays of {settings.bytes:,} bytes do not fit in its memory")
    torch.manual_seed(context.seed)
    b, c = (device.empty(count, dtype=torch.float64).random_(-(2**48), 2**48) for _ in range(2))  # so all is exact
    output = PaddedOutput(context, count, dtype=torch.float64)

    def answer(name: str, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if name == "copy":
            return x
        if name == "scale":
            return 3 * x
        return torch.add(x, y, alpha=1 if name == "add" else 3)

    def is_right(name: str, found: torch.Tensor) -> bool:
        parts = zip(*(tensor.chunk(8) for tensor in (found, b, c)), strict=True)
        return all(torch.equal(part, answer(name, x, y)) for part, x, y in parts)

    def operation(name: str, threads: int) -> Operation:
        if not device.is_gpu:
            return lambda: output.tensor.copy_(answer(name, b, c))
        blocks = -(-count // 2 // threads)
        return kernel("transfers", name, output.tensor, b, c, count // 2, blocks=blocks, threads=threads)

    for name, arrays in _ARRAYS.items():
        for threads in settings.threads:
            what = f"{name} with {threads} threads"
            context.step(what)
            counts = {"warm_up": settings.warm_up, "samples": 1, "calls": settings.calls}
            timing = time_calls(context, what, operation(name, threads), output, partial(is_right, name), **counts)
            context.measure_rate(name, arrays * b.nbytes / 1e9, timing, part=f"{threads} threads")


CHECK = Check(
    name="gpu.stream",
    summary="STREAM's copy, scale, add and triad on doubles in device memory, at chosen block sizes",
    run=run,
    settings=Settings,
    metrics=tuple(Metric(name, "GB/s", area="memory", role="speed") for name in _ARRAYS),
    scope="gpu",
    order=72,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
)
