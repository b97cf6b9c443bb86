"""What the supervisor tells the child that runs a check, and how it takes in the answers."""

from dataclasses import dataclass
from typing import Any

import msgspec

from nodeproof.checks.injection import Injection
from nodeproof.judge.observations import finding_of
from nodeproof.records.health import Snapshot
from nodeproof.records.inventory import Gpu, Inventory
from nodeproof.records.results import Measurement, Observation, Result


@dataclass(kw_only=True)
class Assignment:
    check: str
    settings: dict[str, Any]
    gpus: list[Gpu]
    inventory: Inventory
    before: Snapshot
    seed: int
    origin: float  # the monotonic clock, which all processes share, when the run began
    simulated: bool
    injection: Injection | None


def take_in(result: Result, kind: str, content: Any) -> None:
    """Add one of the child's messages to its result. Steps and evidence are the caller's to handle."""
    if kind == "measurement":
        result.measurements.append(msgspec.convert(content, Measurement))
    elif kind == "fact":
        result.facts.update(content)
    elif kind == "observation":
        result.observed.append(finding_of(msgspec.convert(content, Observation)))
    elif kind == "outcome":
        result.status, result.detail, result.cause = content["status"], content["detail"], content.get("cause")
