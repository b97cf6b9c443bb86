"""Run one exact product through every algorithm that the library has for it."""

import itertools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from random import Random

import torch

from nodeproof.checks.injection import FaultInjector
from nodeproof.checks.outputs import bits_of, poison
from nodeproof.device.device import Device
from nodeproof.device.sm_holder import open_sm_holder
from nodeproof.errors import CannotTest
from nodeproof.numerics.exact import Factors
from nodeproof.records.algorithms import Algorithm, AlgorithmCounts, Layout
from nodeproof.records.evidence import Evidence
from nodeproof.verify.algorithm_gemm import AlgorithmGemm
from nodeproof.verify.sm_search import hold_seconds

_HOLDS = 8


@dataclass
class Sweep:
    """The algorithms of one precision, layout and kind of accumulation."""

    factors: Factors
    base: Algorithm
    counts: AlgorithmCounts  # of its precision
    waiting: deque[Algorithm] | None = None  # None until the library has been asked
    further: list[Algorithm] = field(default_factory=list)  # options that wait until every tile has run
    library_bug: Algorithm | None = None  # the first


def bases_of(format_name: str, layouts: tuple[Layout, ...]) -> list[Algorithm]:
    """The library's 8-bit products have one layout."""
    if format_name == "fp8":
        return [Algorithm(id=0), Algorithm(id=0, fast_accumulate=True)]
    if format_name == "int8":
        return [Algorithm(id=0)]
    return [Algorithm(id=0, layout=layout) for layout in dict.fromkeys(layouts)]


def run_sweeps(
    sweeps: list[Sweep], device: Device, injector: FaultInjector, seconds: float, announce: Callable[[Sweep], None]
) -> Iterator[Evidence]:
    """Each tile of each ID runs once, in every sweep, before any runs with further options."""
    until = time.monotonic() + seconds
    yield from _share_time(sweeps, device, injector, until, announce)
    for sweep in sweeps:
        tiles = sweep.waiting or ()
        sweep.counts.tiles_not_reached += len(tiles)
        sweep.waiting = deque([*tiles, *sweep.further])
    yield from _share_time([sweep for sweep in sweeps if sweep.waiting], device, injector, until, announce)


def _share_time(
    sweeps: list[Sweep], device: Device, injector: FaultInjector, until: float, announce: Callable[[Sweep], None]
) -> Iterator[Evidence]:
    """Those that need more get what the others left. A precision ends at its first fault."""
    queue = deque(sweeps)
    while queue:
        share = (until - time.monotonic()) / len(queue)
        sweep = queue.popleft()
        has_had_a_turn = sweep.waiting is not None
        if sweep.counts.wrong or (share <= 0 and has_had_a_turn):
            continue
        announce(sweep)
        if evidence := _take_turn(sweep, device, injector, time.monotonic() + share):
            yield evidence
        elif sweep.waiting:
            queue.append(sweep)


def _take_turn(sweep: Sweep, device: Device, injector: FaultInjector, until: float) -> Evidence | None:
    gemm = AlgorithmGemm(sweep.factors, device, injector, sweep.base)
    counts = sweep.counts
    if sweep.waiting is None:
        offer = gemm.library.offer()
        tiles, sweep.further = tiles_and_options(offer.algorithms, Random(sweep.factors.seed))
        sweep.waiting = deque(tiles)
        counts.refused += offer.refused
        counts.not_reached += len(offer.algorithms)
    while sweep.waiting:
        counts.not_reached -= 1
        if evidence := _try(sweep, gemm, sweep.waiting.popleft(), device):
            return evidence
        if counts.right and time.monotonic() > until:  # a slow host must not leave a precision untested
            break
    return None


def tiles_and_options(algorithms: list[Algorithm], random: Random) -> tuple[list[Algorithm], list[Algorithm]]:
    """One for each tile of each ID, and the rest. In both, IDs take turns, and so do the tiles of each."""
    by_id: dict[int, dict[tuple[int, int], list[Algorithm]]] = defaultdict(lambda: defaultdict(list))
    for algorithm in random.sample(algorithms, len(algorithms)):
        by_id[algorithm.id][algorithm.tile, algorithm.stages].append(algorithm)
    firsts = _in_turns([options[0] for options in tiles.values()] for tiles in by_id.values())
    further = _in_turns(_in_turns(options[1:] for options in tiles.values()) for tiles in by_id.values())
    return firsts, further


def _in_turns(lists: Iterable[list[Algorithm]]) -> list[Algorithm]:
    return [algorithm for turn in itertools.zip_longest(*lists) for algorithm in turn if algorithm is not None]


def _try(sweep: Sweep, gemm: AlgorithmGemm, algorithm: Algorithm, device: Device) -> Evidence | None:
    counts = sweep.counts
    try:
        if not gemm.is_exact(algorithm):
            counts.inexact += 1
            return None
        gemm.choose(algorithm)
        gemm.multiply()
    except CannotTest:  # the library's own check does not promise that it will run
        counts.refused += 1
        poison(gemm.output)
        return None
    gemm.verify()
    evidence = gemm.evidence()
    if evidence is None:
        counts.right += 1
    elif _is_library_bug(gemm, device):
        counts.library_bugs += 1
        sweep.library_bug = sweep.library_bug or algorithm
    else:
        counts.wrong += 1
        return evidence
    return None


def _is_library_bug(gemm: AlgorithmGemm, device: Device) -> bool:
    """Whether the chosen algorithm is wrong in the same bits on any SMs, while the library's own choice is right.

    A faulty SM's errors move or vanish when SMs are held, and a faulty memory cell spoils both products.
    """
    try:
        holder = open_sm_holder(device)
    except CannotTest:
        return False
    if holder is None:
        return False
    start = time.monotonic()
    gemm.multiply()
    first = bits_of(gemm.output).clone()
    gemm.verify()
    if not gemm.went_wrong():
        return False
    seconds = hold_seconds(time.monotonic() - start)
    holds = 0
    for number in range(_HOLDS):
        holds += holder.run_without(holder.sms[number::_HOLDS], gemm.multiply, seconds)
        is_same = torch.equal(bits_of(gemm.output), first)
        poison(gemm.output)
        if not is_same:
            return False
    gemm.choose(None)
    gemm.run()
    return not gemm.went_wrong() and holds >= _HOLDS // 2
