"""Put the same work on every SM, and find the one whose answer differs."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from nodeproof.checks.injection import FaultInjector
from nodeproof.checks.outputs import hexadecimal
from nodeproof.device.device import Device
from nodeproof.device.launch import kernel, max_shared_bytes
from nodeproof.numerics.units import KNOWN_UNITS, LANES, VOTED_UNITS, known_digests
from nodeproof.records.evidence import MAX_WRONG_VALUES, Evidence, WrongValue

STEPS = 64
_REPEATS = 32
_STAND_IN_SMS = 4
_STAND_IN_SHARED_ROWS = 12
_answers = lru_cache(maxsize=32)(known_digests)


@dataclass
class UnitRound:
    nanoseconds: dict[int, int]  # by SM, for each that took part
    wrong_sms: list[int]
    evidence: Evidence | None


class UnitTest:
    def __init__(self, device: Device, injector: FaultInjector, module: str = "units") -> None:
        self._device = device
        self._injector = injector
        self._module = module
        self.units = list(KNOWN_UNITS)
        if device.is_gpu:
            self.sms = device.multiprocessors
            self._shared_rows = max_shared_bytes() // (4 * LANES)
            self.units += VOTED_UNITS
        else:
            self.sms = _STAND_IN_SMS
            self._shared_rows = _STAND_IN_SHARED_ROWS
        if not device.traits.known_tensor_layout:  # the SMs still vote on their tensor cores' answers
            self.units.remove("tensor")
        self.digests = device.empty(self.sms, LANES, dtype=torch.int32)
        self.places = device.empty(self.sms, 2, dtype=torch.int64)  # each block's SM and time

    def run(self, unit: str, seed: int) -> UnitRound:
        steps = self._shared_rows if unit == "shared_memory" else STEPS
        self.digests.zero_()
        self.places.fill_(-1)
        self._injector.wrap(lambda: self._launch(unit, seed, steps), lambda: self.digests)()
        # The CPU works out its answer while the GPU does.
        expected = None if unit in VOTED_UNITS else _answers(unit, seed, steps, _REPEATS)
        found = self.digests.cpu().numpy().view(np.uint32)
        places = self.places.tolist()
        if expected is None:  # a value that most SMs hold is in the middle once they are sorted
            expected = np.sort(found, axis=0)[len(found) // 2]
        blocks, lanes = np.nonzero(found != expected)
        wrong = [
            WrongValue(
                position={"sm": places[block][0], "lane": int(lane)},
                expected_bits=hexadecimal(int(expected[lane]), 4),
                actual_bits=hexadecimal(int(found[block, lane]), 4),
            )
            for block, lane in zip(blocks[:MAX_WRONG_VALUES], lanes, strict=False)
        ]
        evidence = Evidence(operation="unit", seed=seed, parameters={"unit": unit}, wrong=wrong, count=len(blocks))
        times = {sm: nanoseconds for sm, nanoseconds in places if sm >= 0}
        wrong_sms = sorted({places[block][0] for block in blocks.tolist()})
        return UnitRound(times, wrong_sms, evidence if wrong else None)

    def _launch(self, unit: str, seed: int, steps: int) -> None:
        if self._device.is_gpu:
            arguments = (seed, 0, steps, _REPEATS, self._shared_rows, self.digests.zero_(), self.places)
            shared_bytes = self._shared_rows * 4 * LANES
            kernel(
                self._module, f"unit_{unit}", *arguments, blocks=self.sms, threads=LANES, shared_bytes=shared_bytes
            )()
        else:  # the CPU plays a few identical SMs
            self.digests[:] = torch.from_numpy(known_digests(unit, seed, steps, _REPEATS).view(np.int32))
            self.places[:] = torch.tensor([[sm, 1] for sm in range(self.sms)])
