"""Matrix products on the CPU. Their speed does not depend on the data, so they get inputs with an exact answer."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.checks.timer import AfterSeconds, sample
from nodeproof.numerics.exact import draw_factors, exact_square_problem
from nodeproof.numerics.formats import FormatName
from nodeproof.probes.host import usable_cpus
from nodeproof.verify.describe import describe

_MAX_THREADS = 32  # more would need larger matrices than a quick check has time for


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=3600, description="Time for both precisions together")] = 0.8
    size: Annotated[int, Meta(ge=32, le=8192, multiple_of=16, description="Side of the square matrices")] = 1024


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.verify.exact_gemm import ExactGemm

    # Each GPU's burn needs a core meanwhile, and one displaced thread would hold all the others up.
    threads = max(1, min(_MAX_THREADS, usable_cpus() - 2 * len(context.inventory.gpus)))
    torch.set_num_threads(threads)
    context.fact("threads", threads)

    def measure(name: FormatName) -> None:
        context.step(name)
        problem = exact_square_problem(name, settings.size)
        gemm = ExactGemm(draw_factors(problem, context.seed), context.device, context.saboteur)

        def verify() -> bool:
            gemm.verify()
            if evidence := gemm.evidence():
                context.wrong_answer(describe(evidence), evidence)
            return evidence is None

        timing = sample(gemm.multiply, verify, stop=AfterSeconds(settings.seconds / 2, min_samples=4), calls=1)
        context.measure_rate(name, 1000 * problem.tera_operations, timing)

    measure("fp64")
    measure("fp32")


CHECK = Check(
    name="cpu.gemm",
    summary="Matrix products on the CPU, verified exactly",
    run=run,
    settings=Settings,
    metrics=(
        Metric("fp64", "GFLOP/s", area="host", role="speed"),
        Metric("fp32", "GFLOP/s", area="host", role="speed"),
    ),
    scope="host",
    stage=Stage.LOAD,
    order=30,
    presets={"standard": {"seconds": 10, "size": 2048}},
)
