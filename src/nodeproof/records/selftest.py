"""The outcomes of the self-test and of a replay."""

from dataclasses import dataclass, field
from typing import Literal

from nodeproof.records.evidence import WrongValue
from nodeproof.records.results import Verdict


@dataclass(kw_only=True, slots=True)
class FaultTally:
    kind: str
    injected: int = 0
    caught: int = 0
    located: int = 0  # every place that the detector named had really been damaged


@dataclass(kw_only=True, slots=True)
class SelfTest:
    verdict: Verdict = "incomplete"
    false_alarms: int = 0
    faults: list[FaultTally] = field(default_factory=list)
    clean_trials: int = 0
    injected: bool = True
    device: str = ""
    seed: int = 0
    seconds: float = 0.0
    detail: str = ""  # why it is incomplete


@dataclass(kw_only=True, slots=True)
class Replay:
    verdict: Verdict = "incomplete"
    # Where the fault lives, as far as this replay shows.
    follows: Literal["hardware", "software", "both-devices", "unknown"] = "unknown"
    message: str = ""
    reproduced: bool = False
    same_device: bool = False
    injected: bool = False  # the evidence came from a fault that was injected on purpose
    device: str = ""
    runs: int = 0
    wrong: list[WrongValue] = field(default_factory=list)
