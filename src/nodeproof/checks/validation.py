"""Refuse a bad report inside the check that makes it, so that it costs that check alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from nodeproof.errors import CannotTest
from nodeproof.records.messages import CheckMessage, Message, decode, encode
from nodeproof.support.files import MIB

_MOST_BYTES = 16 * MIB
_MOST_REPORTS = 20_000
_MOST_LEVELS = 32
_LARGEST_NUMBER = 2**64


@dataclass
class Validator:
    """Of one check's reports."""

    _count: int = 0
    _bytes: int = 0

    def admit(self, message: Message, what: str) -> None:
        """Raises CannotTest unless the supervisor could read, judge and save it. `what` names it."""
        try:
            line = encode(message)
            self._charge(len(line))
            decode(line, CheckMessage)
            _check_values([msgspec.json.decode(line)], _MOST_LEVELS)
        except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
            raise CannotTest(f"{what} cannot be saved: {error}") from error

    def _charge(self, size: int) -> None:
        if self._bytes + size > _MOST_BYTES or self._count >= _MOST_REPORTS:
            raise ValueError(f"a check may report {_MOST_REPORTS:,} things, of {_MOST_BYTES // MIB} MiB in all")
        self._count += 1
        self._bytes += size


def _check_values(values: Iterable[Any], levels: int) -> None:
    if not levels:
        raise ValueError("it is nested too deeply")
    for value in values:
        if isinstance(value, dict | list):
            _check_values(value.values() if isinstance(value, dict) else value, levels - 1)
        elif isinstance(value, int) and abs(value) > _LARGEST_NUMBER:
            raise ValueError("a whole number in it is beyond 64 bits")
