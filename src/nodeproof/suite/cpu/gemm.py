"""Matrix products on the CPU. Their speed does not depend on the data, so they get inputs with an exact answer."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.checks.timer import sample
from nodeproof.numerics.exact import GemmProblem, draw_factors
from nodeproof.numerics.formats import FORMATS, safe_ranges
from nodeproof.probes.host import usable_cpus
from nodeproof.verify.describe import describe

_MAX_THREADS = 32  # more would need larger matrices than a quick check has time for


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=3600, description="Time for both precisions together")] = 0.8
    size: Annotated[int, Meta(ge=32, le=8192, multiple_of=16, description="Side of the square matrices")] = 1024


def run(context: Context, settings: Settings) -> None:
    import torch

    from nodeproof.verify.exact_product import ExactProduct

    # Each GPU's burn needs a core meanwhile, and one displaced thread would hold all the others up.
    threads = max(1, min(_MAX_THREADS, usable_cpus() - 2 * len(context.inventory.gpus)))
    torch.set_num_threads(threads)
    context.fact("threads", threads)

    def measure(name: str) -> None:
        context.step(name)
        format, size = FORMATS[name], settings.size
        left, right = safe_ranges(format, size)
        problem = GemmProblem(
            format=format.name, rows=size, columns=size, depth=size, left_range=left, right_range=right
        )
        product = ExactProduct(draw_factors(problem, context.seed), context.device, context.saboteur)

        def verify() -> bool:
            product.verify()
            if evidence := product.evidence():
                context.wrong_answer(describe(evidence), evidence)
            return evidence is None

        timing = sample(product.multiply, verify, seconds=settings.seconds / 2, calls=1, min_samples=4)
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
