"""The figures that SuperBench reports and that our checks save as facts, beside their measurements."""

from dataclasses import dataclass

from nodeproof.records.facts import Fact, Value
from nodeproof.records.results import Result
from nodeproof.superbench.codes import Failure, ReturnCode


@dataclass
class ModelTimes:
    step_ms: dict[str, float]  # under "mean", "p50" and so on


@dataclass
class EngineTimes:
    times_ms: dict[str, float]  # as trtexec gives them


@dataclass
class StreamPasses:
    bytes: int  # that one pass moves
    seconds: list[float]


# The first two are by a measurement's `part`.
MODEL_TIMES = Fact[dict[str, ModelTimes]]("workloads", dict[str, ModelTimes])
ENGINE_TIMES = Fact[dict[str, EngineTimes]]("workloads", dict[str, EngineTimes])
STEP_MILLISECONDS = Fact[list[float]]("step_ms", list[float])
UNREACHABLE_ROUTES = Fact[list[str]]("unreachable", list[str])


def stream_passes(kernel: str) -> Fact[StreamPasses]:
    return Fact[StreamPasses](kernel, StreamPasses)


def required(fact: Fact[Value], result: Result) -> Value:
    """For a result that has measured. Without the fact its figures would be missing under return code 0."""
    value = fact.of(result)
    if value is None:
        raise Failure(ReturnCode.PARSING, f"{result.name} did not save its {fact.name}")
    return value
