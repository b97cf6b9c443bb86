"""The figures of timed steps and the faults that were seen, and both as a check's result. This imports no torch."""

import statistics
from dataclasses import dataclass
from typing import NamedTuple

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Metric
from nodeproof.device.vendor import has_known_arithmetic
from nodeproof.records.facts import Fact
from nodeproof.records.training import SUSPECTED
from nodeproof.support.text import first_few

METRICS = (
    Metric("throughput", "tokens/s", area="workload", role="speed"),  # of all ranks together
    Metric("compute", "TFLOP/s", area="workload", role="speed"),  # of each GPU, while it is not waiting
    Metric("utilisation", "share", area="workload"),
    Metric("waiting", "share", "lower", area="workload"),
    Metric("step_time", "ms", "lower", area="workload", role="reading"),
)


@dataclass(frozen=True, kw_only=True)
class Timings:
    work: str
    tokens: int  # in a step
    rank_operations: float  # each rank's share of a step
    peak: float | None  # of a rank's device, in TFLOP/s
    step_seconds: list[float]
    tells_gpus_apart: bool  # not with few steps, or with so little work that the GPUs wait for the host
    # By rank, the median of its steps.
    computing_seconds: list[float]
    waiting_seconds: list[float]
    # The most on any rank, in bytes: between steps, and at the peak of one.
    memory: int = 0
    peak_memory: int = 0

    @property
    def waiting_share(self) -> float:
        return sum(self.waiting_seconds) / (sum(self.waiting_seconds) + sum(self.computing_seconds))

    @property
    def slowest_rank(self) -> int:
        """All take equally long over a step, since the others wait for this one."""
        return self.waiting_seconds.index(min(self.waiting_seconds))

    @property
    def slowest_excess(self) -> float:
        """How much longer it works than the median rank. A stall before a step shows only as the others' wait."""
        held_up = statistics.median_high(self.waiting_seconds) - min(self.waiting_seconds)
        return held_up / statistics.median_low(self.computing_seconds)

    def tflops(self, seconds: float) -> float:
        return self.rank_operations / seconds / 1e12


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    layout: str
    slowest_rank: int
    mean_step_ms: float
    tflops: float
    memory: int
    peak_memory: int


SUMMARY = Fact[TrainingSummary]("training", TrainingSummary)


class Fault(NamedTuple):
    what: str  # it continues a sentence that begins with a GPU's name
    suspects: list[int]  # ranks
    code: str = "wrong-answer"

    @property
    def is_certain(self) -> bool:
        """It rests on no tolerance, and on no library's repeating itself, so it is a fault on any vendor's GPU."""
        return self.code == "collective-corrupted"

    def __str__(self) -> str:
        ranks = first_few([str(rank) for rank in self.suspects])
        return f"{'Rank' if len(self.suspects) == 1 else 'One of the ranks'} {ranks} {self.what}."


def report_faults(context: Context, faults: list[Fault], own: dict[int, int | None]) -> None:
    """`own` holds this node's ranks, each with its GPU."""
    for fault in faults:
        is_suspected = bool(own.keys() & fault.suspects)
        is_proven = fault.is_certain or has_known_arithmetic(context.gpus)
        if is_suspected and is_proven and not own.keys() >= set(fault.suspects):  # the others may well be sound
            action = "Train on halves of these nodes, to find the one at fault."
            context.observe("not-run", SUSPECTED, f"{fault} They are on several nodes.", action)
        elif is_suspected:
            gpu = own[fault.suspects[0]] if len(fault.suspects) == 1 else None
            among = "" if len(fault.suspects) == 1 else f", on one or more of {len(fault.suspects)} ranks"
            report = context.wrong_answer if fault.is_certain else context.unexpected_answer
            report(fault.what + among, code=fault.code, gpu=gpu)
        else:
            context.observe(
                "not-run", "rank-failed", f"Training was stopped by another node. {fault}", "Mend that node."
            )


def report_timings(context: Context, timings: Timings, own: dict[int, int | None], **span: float) -> None:
    """Of steps that were verified. Ranks whose GPUs cannot be told apart are reported as their slowest."""
    steps = timings.step_seconds
    if not timings.tells_gpus_apart:
        own = dict.fromkeys(own)

    def measure(metric: str, values: list[float], gpu: int | None = None) -> None:
        context.measure(metric, values, verified=True, part=timings.work, gpu=gpu, **span)

    measure("throughput", [timings.tokens / seconds for seconds in steps])
    measure("step_time", [1000 * seconds for seconds in steps])
    if peak := timings.peak:
        measure("utilisation", [timings.tflops(seconds) / peak for seconds in steps])
    if len(timings.waiting_seconds) > 1:
        measure("waiting", [timings.waiting_share])
    for gpu in dict.fromkeys(own.values()):
        slowest = max(timings.computing_seconds[rank] for rank in own if own[rank] == gpu)
        measure("compute", [timings.tflops(slowest)], gpu)
