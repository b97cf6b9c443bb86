"""kernel-launch, gpu-burn and gpu-stream."""

from typing import TYPE_CHECKING

from nodeproof.catalog.gpus import find_model
from nodeproof.superbench.benchmarks.products import steps
from nodeproof.superbench.benchmarks.spec import Benchmark, Parameter, Values, count
from nodeproof.support.files import GIB

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.context import BenchmarkContext

ALWAYS_CHECKED = Parameter("check_data", False, "Accepted: the data is always checked.")


def loops(size: int) -> tuple[Parameter, ...]:
    return (
        Parameter("size", size, "Bytes in a buffer.", least=16),
        Parameter("num_warm_up", 20, "Untimed passes."),
        count("num_loops", 100, "Timed passes."),
        ALWAYS_CHECKED,
    )


def _kernel_launch(context: "BenchmarkContext", values: Values) -> None:
    settings = {"launches": values.num_steps, "warm_up": values.num_warmup, "rest": values.interval / 1000}
    for measurement in context.measure("gpu.launch-events", None, **settings):
        context.report("event_time" if measurement.metric == "events" else "wall_time", measurement.value / 1000)


def _burn(context: "BenchmarkContext", values: Values) -> None:
    results = context.check("gpu.burn", {"seconds": values.time}, context.gpus)
    context.report("time", values.time)
    for position, result in enumerate(results):
        wrong = any(finding.severity == "fail" for finding in result.observed)
        context.report(f"gpu_{position}_pass", int(result.status == "passed" and not wrong))
    context.report("abort", int(any(result.status != "passed" for result in results)))


def _stream(context: "BenchmarkContext", values: Values) -> None:
    settings = {"bytes": values.size // 16 * 16, "warm_up": values.num_warm_up, "calls": values.num_loops}
    results = context.check("gpu.stream", settings | {"threads": [128, 256, 512, 1024]}, context.gpus)
    for position, (gpu, result) in enumerate(zip(context.gpus, results, strict=True)):
        if (model := find_model(gpu.name)) is None:
            context.note(f"the ratios are left out: there is no data sheet for the {gpu.name}")
        for measurement in result.measurements:
            if not measurement.verified:
                continue
            threads = str(measurement.part).split()[0]
            name = f"STREAM_{measurement.metric.upper()}_double_gpu_{position}_buffer_{values.size}_block_{threads}"
            context.report(f"{name}_bw", measurement.value)
            if model is not None:
                context.report(f"{name}_ratio", round(100 * measurement.value / model.peak["memory"], 2))


ALL = (
    Benchmark(
        name="kernel-launch",
        run=_kernel_launch,
        how="`gpu.launch-events`: one empty kernel at a time",
        own=(*steps(100, 2_000_000), Parameter("interval", 2000, "Milliseconds between the two figures.")),
        needs_gpu=True,
    ),
    Benchmark(
        name="gpu-burn",
        run=_burn,
        how="`gpu.burn` on every GPU at once, in every precision, against exact answers",
        own=(count("time", 10, "Seconds of load."), Parameter("doubles", False), Parameter("tensor_core", False)),
        needs_gpu=True,
    ),
    Benchmark(
        name="gpu-stream",
        run=_stream,
        how="`gpu.stream` on every GPU; a ratio is of the data sheet's bandwidth",
        own=loops(4 * GIB),
        needs_gpu=True,
    ),
)
