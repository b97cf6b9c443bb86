"""Messages between processes: their framing, and those that a running check or any job sends.

A message is one line of JSON, whose "type" is its class's name. A reader states which types it expects, so any other
is an error. Messages that only two modules exchange are defined beside them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar

import msgspec

from nodeproof.records.evidence import Evidence
from nodeproof.records.results import Measurement, Observation
from nodeproof.support.json_text import encode_json


class Message(msgspec.Struct, tag=True):
    @property
    def ends_group(self) -> bool:
        """Whether jobs on other nodes would now wait for the sender in vain."""
        return False


Reply = TypeVar("Reply", bound=Message)
Emit = Callable[[Reply], None]


def encode(message: Message) -> bytes:
    return encode_json(message) + b"\n"


def decode(line: bytes, expected: Any) -> Any:
    """`expected` is a type of message, or a union of them. Raises msgspec.DecodeError for anything else."""
    return _decoder(expected).decode(line)


@cache
def _decoder(expected: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(expected)


class StepStarted(Message):
    text: str


class Measured(Message):
    measurement: Measurement


class FactRecorded(Message):
    name: str
    value: Any


class Observed(Message):
    observation: Observation
    evidence: Evidence | None = None


class Aborted(Message):
    """The work gave up before its end."""

    status: Literal["not-applicable", "error"]
    detail: str
    cause: str | None = None

    @property
    def ends_group(self) -> bool:
        return True


class Listening(Message):
    """The first node of a group is ready for the others."""

    port: int


CheckMessage = StepStarted | Measured | FactRecorded | Observed | Aborted | Listening

Ending = Literal["finished", "crashed", "timed-out", "stopped"]


class JobEnded(Message):
    """How a job's process ended, as its supervisor saw it."""

    ending: Ending
    began: bool = True  # false if its process never started
    reason: str = ""  # how it crashed; it continues "its process"
    log: str = ""  # the end of what it printed

    @property
    def ends_group(self) -> bool:
        return self.ending in ("crashed", "timed-out")

    @property
    def explanation(self) -> str:
        """Why it did not finish, in one line."""
        if self.ending == "timed-out":
            return "it did not finish in time"
        if self.ending == "stopped":
            return "it was stopped"
        return self.log.splitlines()[-1] if self.log else f"its process {self.reason}"
