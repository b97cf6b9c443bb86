"""Bandwidth and latency of the host's memory, on each NUMA node."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.checks.timer import sample
from nodeproof.errors import CannotTest
from nodeproof.probes.host import available_memory, usable_cpus
from nodeproof.support.files import MIB

_MAX_THREADS = 16
_WORDS_IN_A_LINE = 8
_HOPS = 50_000


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=3600, description="Time for all nodes together")] = 0.6
    mebibytes: Annotated[int, Meta(ge=1, le=65536, description="Size of each of two arrays; beyond any cache")] = 256


def run(context: Context, settings: Settings) -> None:
    words = min(settings.mebibytes * MIB, available_memory() // 8) // 8
    seconds, cpus = settings.seconds / len(context.inventory.numa), usable_cpus()
    for node in context.inventory.numa:
        context.step(f"NUMA node {node.index}")
        os.sched_setaffinity(0, node.cpus)  # new threads inherit it, and new pages come from the node that touches them
        source = _bandwidth(context, node.index, words, min(_MAX_THREADS, len(node.cpus), cpus), 2 * seconds / 3)
        measure_latency(context, node.index, source, seconds / 3)


def _bandwidth(context: Context, numa: int, words: int, threads: int, seconds: float) -> NDArray[np.int64]:
    source, target = np.empty(words, np.int64), np.empty(words, np.int64)
    parts = [slice(words * thread // threads, words * (thread + 1) // threads) for thread in range(threads)]

    def fill(part: slice) -> None:
        for first in range(part.start, part.stop, MIB):
            piece = source[first : min(first + MIB, part.stop)]
            np.multiply(np.arange(first + 1, first + 1 + len(piece)), 0x5851F42D4C957F2D, out=piece)

    with ThreadPoolExecutor(threads) as pool:  # NumPy lets go of the interpreter's lock while it copies
        list(pool.map(fill, parts))
        timing = sample(
            context.saboteur.wrap(
                lambda: list(pool.map(lambda part: np.copyto(target[part], source[part]), parts)), lambda: target
            ),
            lambda: all(list(pool.map(lambda part: np.array_equal(target[part], source[part]), parts))),
            prepare=lambda: list(pool.map(lambda part: target[part].fill(0), parts)),
            seconds=seconds,
            calls=1,
            min_samples=4,
        )
    if not timing.verified:
        word = int((target != source).argmax())
        found, wanted = int(target[word]) % 2**64, int(source[word]) % 2**64
        place = f"NUMA node {numa}'s memory: address {target.ctypes.data + 8 * word:#x}"
        what = f"corrupted a copy in {place} holds {found:#018x} in place of {wanted:#018x}"
        context.wrong_answer(what, code="memory-error")
    context.measure_rate("copy", 2 * source.nbytes / 1e9, timing, numa=numa)
    return source


def measure_latency(context: Context, numa: int, memory: NDArray[np.int64], seconds: float) -> None:
    """Chase pointers through every cache line, in an order that no prefetcher can guess."""
    lines = 1 << (len(memory) // _WORDS_IN_A_LINE).bit_length() - 1

    def successor(line: NDArray[np.int64]) -> NDArray[np.int64]:
        return ((line * 1664525 + 1013904223) & (lines - 1)) * _WORDS_IN_A_LINE  # a generator of full period

    memory[: lines * _WORDS_IN_A_LINE : _WORDS_IN_A_LINE] = successor(np.arange(lines))
    path = np.zeros(_HOPS + 1, np.int64)

    def prepare() -> None:
        path[0], path[1:] = path[-1], 1

    def chase() -> None:
        # Each result is the next index, so NumPy's own loop makes the dependent loads, with no Python between them.
        np.take(memory, path[:-1], out=path[1:], mode="clip")

    def followed() -> bool:
        return bool((path[1:] == successor(path[:-1] // _WORDS_IN_A_LINE)).all())

    tiny = np.zeros(3, np.int64)
    if np.take(np.arange(1, 4), tiny[:-1], out=tiny[1:], mode="clip")[-1] != 2:
        raise CannotTest(f"NumPy {np.__version__} cannot chase pointers")
    timing = sample(
        context.saboteur.wrap(chase, lambda: path[1:]),
        followed,
        prepare=prepare,
        seconds=seconds,
        calls=1,
        min_samples=4,
    )
    if not timing.verified:
        context.wrong_answer(f"read a wrong pointer from NUMA node {numa}'s memory", code="memory-error")
    context.measure_timed("latency", [1e9 * seconds / _HOPS for seconds in timing.seconds], timing, numa=numa)


CHECK = Check(
    name="host.memory",
    summary="Copy bandwidth and load latency of the host's memory, on each NUMA node",
    run=run,
    settings=Settings,
    metrics=(
        Metric("copy", "GB/s", area="host", role="speed"),
        Metric("latency", "ns", "lower", area="host", role="latency"),
    ),
    scope="host",
    stage=Stage.LOAD,
    order=10,
    needs_torch=False,
    presets={"standard": {"seconds": 10, "mebibytes": 1024}},
)
