"""Every algorithm that cuBLASLt offers, since a fault may lie in a kernel that its heuristic never picks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, get_args

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.errors import NotApplicable
from nodeproof.numerics.exact import draw_factors
from nodeproof.numerics.formats import FormatName
from nodeproof.records.algorithms import AlgorithmCounts, Layout
from nodeproof.suite.gpu.burn import SmSeconds
from nodeproof.support.text import counted
from nodeproof.verify.describe import describe, describe_algorithm

if TYPE_CHECKING:
    from nodeproof.workloads.burn_algorithms import Sweep

_PRECISIONS: tuple[FormatName, ...] = get_args(FormatName)
_LAYOUTS: tuple[Layout, ...] = get_args(Layout)


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[
        float, Meta(gt=0, le=86400, description="Time for all precisions; it ends sooner if all ran")
    ] = 90
    size: Annotated[int, Meta(ge=64, le=16384, multiple_of=32, description="Side of the product")] = 3072
    precisions: Annotated[tuple[FormatName, ...], Meta(min_length=1, description="Those to run")] = _PRECISIONS
    layouts: Annotated[tuple[Layout, ...], Meta(min_length=1, description="Of inputs of 16 bits or more")] = _LAYOUTS
    sm_seconds: SmSeconds = 30


def run(context: Context, settings: Settings) -> None:
    from nodeproof.verify.algorithm_gemm import problem_for_any_algorithm
    from nodeproof.verify.matmul import fitting_size, ignore_overrides
    from nodeproof.workloads.burn_algorithms import Sweep, bases_of, run_sweeps
    from nodeproof.workloads.burn_sms import SmReport

    def announce(sweep: Sweep) -> None:
        context.step(f"{sweep.factors.problem.format}, {sweep.base.layout}")

    ignore_overrides()
    device = context.device
    if not device.traits.lists_algorithms:
        raise NotApplicable("it runs cuBLASLt's algorithms, and this GPU has no cuBLASLt")
    formats = [entry for entry in device.formats if entry.name in settings.precisions]
    if not formats:
        raise NotApplicable("the GPU has none of the chosen precisions")
    counts = {entry.name: AlgorithmCounts() for entry in formats}
    sweeps = []
    for entry in formats:
        problem = problem_for_any_algorithm(entry.name, fitting_size(device, entry, settings.size))
        factors = draw_factors(problem, context.seed)
        sweeps += [Sweep(factors, base, counts[entry.name]) for base in bases_of(entry.name, settings.layouts)]

    sms = SmReport(context, settings.sm_seconds)
    for evidence in run_sweeps(sweeps, device, context.saboteur, settings.seconds, announce):
        context.wrong_answer(describe(evidence), evidence)
        sms.narrow(evidence)
    sms.finish()
    _report_counts(context, counts, settings.seconds)
    _report_library_bugs(context, sweeps, counts)


def _report_counts(context: Context, counts: dict[FormatName, AlgorithmCounts], seconds: float) -> None:
    context.fact("algorithms", counts)
    for name, count in counts.items():
        if count.right or count.wrong:
            context.measure("algorithms", [count.right + count.wrong], part=name, verified=not count.wrong)
        else:
            message = f"GPU {context.gpu_index} ran none of cuBLASLt's algorithms for {name} exactly."
            context.observe("not-run", "case-not-run", message, "Leave it out of `precisions`.")
    if left := sum(count.not_reached for count in counts.values() if not count.wrong):
        ran = sum(count.right for count in counts.values())
        tiles = sum(count.tiles_not_reached for count in counts.values() if not count.wrong)
        reach = f"{counted(tiles, 'tile')} did not run at all." if tiles else "Every tile of every kind ran."
        message = (
            f"In {seconds:g} s GPU {context.gpu_index} ran {ran:,} of cuBLASLt's algorithms, and {left:,} were left. "
            f"{reach}"
        )
        context.observe("note", "algorithms-cut", message, "Give it more `seconds`. Another seed takes other ones.")


def _report_library_bugs(context: Context, sweeps: "list[Sweep]", counts: dict[FormatName, AlgorithmCounts]) -> None:
    bugs = {sweep.factors.problem.format: sweep.library_bug for sweep in sweeps if sweep.library_bug}
    for name, algorithm in bugs.items():
        count = counts[name].library_bugs
        message = (
            f"On GPU {context.gpu_index}, {describe_algorithm(algorithm)} gives the same wrong {name} product on any "
            f"SMs, and the library's own choice is right. That points to the library. {count:,} such were left out."
        )
        context.observe("note", "library-bug", message, "Do not tune a job to use it.", count=count)


CHECK = Check(
    name="gpu.algorithms",
    summary="An exact product through every algorithm that cuBLASLt offers for each precision",
    run=run,
    settings=Settings,
    metrics=(Metric("algorithms", "run", area="kernels", role="reading"),),
    scope="gpu",
    stage=Stage.LOAD,
    order=30,
    level="standard",
    shares_process=True,
    kernels=("checksums",),
)
