"""STREAM's kernels on the host, with one pinned thread a core and the memory on chosen NUMA nodes."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import FOLLOWS_SUPERBENCH, Check, Metric, Stage
from nodeproof.checks.timer import sample
from nodeproof.errors import CannotTest
from nodeproof.probes.host import available_memory
from nodeproof.support.files import MIB

Kernel = Literal["copy", "scale", "add", "triad", "read", "update"]
_ARRAYS: dict[Kernel, int] = {"copy": 2, "scale": 2, "add": 3, "triad": 3, "read": 1, "update": 2}  # read or written


@dataclass(frozen=True)
class Settings:
    kernels: Annotated[tuple[Kernel, ...], Meta(description="Also read and update")] = ("copy", "scale", "add", "triad")
    cores: Annotated[tuple[int, ...], Meta(description="One thread on each; by default all that may be used")] = ()
    memory: Annotated[tuple[int, ...], Meta(description="NUMA nodes for the arrays; by default each thread's own")] = ()
    mebibytes: Annotated[int, Meta(ge=1, description="Size of each of three arrays, memory permitting")] = 256
    samples: Annotated[int, Meta(ge=1, description="Timed passes, each verified")] = 9
    latency: Annotated[bool, Meta(description="Also time dependent loads from the first core")] = False


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.workloads.host_stream import Share

    torch.set_num_threads(1)
    allowed, nodes = os.sched_getaffinity(0), {node.index: node.cpus for node in context.inventory.numa}
    cores = list(settings.cores or sorted(allowed))
    if not allowed.issuperset(cores) or not nodes.keys() >= set(settings.memory):
        raise CannotTest("this process may not use all of the chosen cores and NUMA nodes")
    size = min(settings.mebibytes * MIB, available_memory() // 8)
    homes = [nodes[settings.memory[n % len(settings.memory)]] if settings.memory else [c] for n, c in enumerate(cores)]
    context.fact("threads", len(cores))
    with ThreadPoolExecutor(len(cores)) as pool:  # torch lets go of the interpreter's lock while it computes
        shares = list(
            pool.map(lambda core, home: Share(core, home, size // 8 // len(cores), context.seed), cores, homes)
        )

        def measure(kernel: Kernel) -> None:
            context.step(kernel)
            passes = [context.saboteur.wrap(share.operation(kernel), share.written) for share in shares]
            timing = sample(
                lambda: list(pool.map(lambda one_pass: one_pass(), passes)),
                lambda: all(list(pool.map(lambda share: share.is_right(kernel), shares))),
                prepare=lambda: list(pool.map(lambda share: share.prepare(kernel), shares)),
                seconds=0,
                calls=1,
                min_samples=settings.samples,
            )
            if not timing.verified:
                context.wrong_answer(f"gave a wrong answer in a {kernel} over its memory", code="memory-error")
            moved = _ARRAYS[kernel] * sum(share.bytes for share in shares)
            context.measure_rate(kernel, moved / 1e9, timing)
            context.fact(kernel, {"bytes": moved, "seconds": timing.seconds})

        for kernel in settings.kernels:
            measure(kernel)
    if settings.latency:
        _chase(context, cores[0], homes[0], size, settings.memory[0] if settings.memory else 0)


def _chase(context: Context, core: int, home: list[int], size: int, numa: int) -> None:
    import numpy as np

    from nodeproof.suite.host.memory import measure_latency

    os.sched_setaffinity(0, home)
    memory = np.ones(size // 8, np.int64)
    os.sched_setaffinity(0, {core})
    measure_latency(context, numa, memory, 0.2)


CHECK = Check(
    name="host.stream",
    summary="STREAM's kernels in the host's memory, from chosen cores to chosen NUMA nodes",
    run=run,
    settings=Settings,
    metrics=(
        *(Metric(name, "GB/s", area="host", role="speed") for name in _ARRAYS),
        Metric("latency", "ns", "lower", area="host", role="latency"),
    ),
    scope="host",
    stage=Stage.LOAD,
    order=70,
    level=None,
    why_by_name=FOLLOWS_SUPERBENCH,
)
