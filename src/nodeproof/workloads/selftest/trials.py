"""Prove the detectors: damage real outputs behind their backs, and count what they catch and locate."""

import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from random import Random

from nodeproof.checks.injection import FaultInjector
from nodeproof.device.device import Device
from nodeproof.device.nvidia import cuda
from nodeproof.numerics.exact import GemmProblem, draw_factors
from nodeproof.numerics.formats import FP8_CHAIN
from nodeproof.numerics.patterns import pattern_round
from nodeproof.numerics.units import LANES
from nodeproof.records.evidence import Evidence
from nodeproof.records.limits import Limits
from nodeproof.support.files import MIB
from nodeproof.verify.cores import KNOWN_ANSWERS, check_unit, pinned_to
from nodeproof.verify.exact_product import ExactProduct, fp8_chain
from nodeproof.verify.memory import MemoryTest
from nodeproof.verify.repeated_product import RepeatedProduct
from nodeproof.verify.units import UnitTest
from nodeproof.workloads.burn import sustained_problem, varied_problem
from nodeproof.workloads.selftest import faults as sabotage
from nodeproof.workloads.selftest.faults import Damage, Planted

_SIZE = 2048
_EACH = 12  # of a kind, for each product
_FAULTY_UNITS = "faulty_sm+units"


@dataclass(frozen=True)
class Trial:
    kind: str | None  # None: nothing was injected, so an alarm is a false one
    alarm: bool
    located: bool = False


def trials(device: Device, seed: int) -> Iterator[Trial]:
    random = Random(seed)
    chain = fp8_chain(device, _SIZE) if device.is_cuda and any(f.name == "fp8" for f in device.formats) else FP8_CHAIN
    for entry in device.formats:
        problem = varied_problem(device, entry, _SIZE, chain, random)
        yield from _exact_trials(device, problem, random)
        if entry.name != "int8":
            yield from _rounding_trials(device, replace(problem, left_range=0, right_range=0, scaled=False), random)
    yield from _exact_trials(device, sustained_problem(device, 8192), random)  # the burn's own, at its full size
    yield from _memory_trials(device, random)
    yield from _sm_trials(device, random) if device.is_cuda else _core_trials(random)


def _trial(
    kind: str,
    planted: Planted,
    damage: Damage,
    detect: Callable[[], Evidence | None],
    index_of: Callable[[dict[str, int]], int],
) -> Iterator[Trial]:
    """One run with the fault, and then one without it."""
    planted.damage, planted.changed = damage, set()
    evidence = detect()
    if not planted.changed:
        raise RuntimeError(f"the fault {kind} changed nothing")
    named = {index_of(wrong.position) for wrong in evidence.wrong} if evidence else set()
    yield Trial(kind, evidence is not None, bool(named) and named <= planted.changed)
    planted.damage = None
    yield Trial(None, detect() is not None)


def _flat_index(problem: GemmProblem) -> Callable[[dict[str, int]], int]:
    return lambda position: position["row"] * problem.columns + position["column"] if "column" in position else -1


def _exact_trials(device: Device, problem: GemmProblem, random: Random) -> Iterator[Trial]:
    planted = Planted(random)

    def detector(problem: GemmProblem, runs: int = 1) -> Callable[[], Evidence | None]:
        product = ExactProduct(draw_factors(problem, random.getrandbits(32)), device, planted)

        def detect() -> Evidence | None:
            for _ in range(runs):
                product.run()
            return product.evidence()

        return detect

    # Unscaled, the misplaced and cancelling values are still whole numbers, so only the checksums can expose them.
    scaled, plain = detector(problem), detector(replace(problem, scaled=False))
    repeated = detector(replace(problem, scaled=False), runs=3)
    faults = [("bit-flip", scaled, sabotage.flip_bit(bit)) for bit in range(64 if problem.format == "fp64" else 32)]
    for _ in range(_EACH):
        faults += [("stuck-bit", scaled, sabotage.stuck_bit), ("zeroed-tile", scaled, sabotage.zeroed_tile)]
        faults += [("stale-output", scaled, sabotage.stale_tile), ("swapped-elements", plain, sabotage.swapped)]
        faults += [("cancelling-errors", plain, sabotage.cancelling)]
        faults += [("repeated-error", repeated, sabotage.always_the_same(random.getrandbits(32)))]
        faults += [("nan", scaled, sabotage.not_a_number)] if problem.format != "int8" else []
    for kind, detect, damage in faults:
        yield from _trial(kind, planted, damage, detect, _flat_index(problem))


def _rounding_trials(device: Device, problem: GemmProblem, random: Random) -> Iterator[Trial]:
    planted = Planted(random)
    product = RepeatedProduct(draw_factors(problem, random.getrandbits(32)), device, planted)

    def detect() -> Evidence | None:
        product.run()
        return product.evidence()

    def once(damage: Damage) -> Damage:  # a run is a batch of products, and only one of them goes wrong
        return lambda output, earlier, chance: None if planted.changed else damage(output, earlier, chance)

    for bit in range(64 if problem.format == "fp64" else 32):
        yield from _trial("bit-flip-full-mantissa", planted, once(sabotage.flip_bit(bit)), detect, _flat_index(problem))


def _memory_trials(device: Device, random: Random) -> Iterator[Trial]:
    planted = Planted(random)
    test = MemoryTest(device, min(256 * MIB, device.memory()[0] // 8) if device.is_cuda else MIB, planted)

    def detect() -> Evidence | None:
        return next(filter(None, map(test.run, pattern_round(random.getrandbits(32)))), None)

    for bit in range(64):
        for value in (False, True):
            damage = sabotage.stuck_cell(random.randrange(test.bytes // 8), bit, value)
            yield from _trial("bad-memory-word", planted, damage, detect, lambda position: position["offset"] // 8)


def _sm_trials(device: Device, random: Random) -> Iterator[Trial]:
    """Here the fault is inside the kernel: a build of it in which one SM, known by its %smid, goes wrong."""
    test = UnitTest(device, FaultInjector(), module=_FAULTY_UNITS)
    seed = random.getrandbits(32)

    def plant(sm: int, bits: int) -> None:
        cuda.kernel(_FAULTY_UNITS, "plant", sm, random.randrange(LANES), bits, blocks=1, threads=1)()

    sms = sorted(test.run("integer", seed).nanoseconds)
    for number, sm in enumerate(sms):
        unit = test.units[number % len(test.units)]
        plant(sm, 1 << random.randrange(32))
        outcome = test.run(unit, seed)
        yield Trial("bad-sm", outcome.evidence is not None, outcome.wrong_sms == [sm])
        plant(-1, 0)
        yield Trial(None, test.run(unit, seed).evidence is not None)
    for sm in random.sample(sms, min(_EACH, len(sms))):
        for planted in (sm, -1):
            plant(planted, 0)
            times = test.run("integer", seed).nanoseconds
            slowest = max(times, key=times.__getitem__)
            alarm = times[slowest] >= Limits().slow_sm * statistics.median(times.values())
            yield Trial("slow-sm" if planted == sm else None, alarm, slowest == sm)


def _core_trials(random: Random) -> Iterator[Trial]:
    planted, cores = Planted(random), sorted(os.sched_getaffinity(0))
    for unit in list(KNOWN_ANSWERS) * _EACH:
        faulty, alarms = random.choice(cores), []
        for core in {faulty, random.choice(cores)}:
            with pinned_to(core):
                planted.damage = sabotage.flip_any_word if core == faulty else None
                if evidence := check_unit(unit, core, planted):
                    alarms.append(evidence.wrong[0].position["core"])
        yield Trial("bad-core", bool(alarms), alarms == [faulty])
        planted.damage = None
        yield Trial(None, check_unit(unit, faulty, planted) is not None)
