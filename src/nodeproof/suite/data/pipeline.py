"""Is the GPU starved of images, by which stage, and how many workers would feed it?"""

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric
from nodeproof.workloads.loading.settings import PipelineSettings


def run(context: Context, settings: PipelineSettings) -> None:
    from nodeproof.workloads.loading.pipeline import check_pipeline

    check_pipeline(context, settings)


CHECK = Check(
    name="data.pipeline",
    summary="The image loader alone, the model on a cached batch, and both together: is the GPU starved?",
    run=run,
    settings=PipelineSettings,
    metrics=(
        Metric("loader", "images/s", area="host", role="speed"),
        Metric("cached", "images/s", area="workload", role="speed"),
        Metric("together", "images/s", area="host", role="speed"),  # where it is not `cached`, the loader holds it
        Metric("stall", "share", "lower", area="workload", role="share"),
        Metric("workers_needed", "workers", "lower", area="workload", role="reading"),
    ),
    scope="gpu",
    cpu_fallback=True,
    libraries=PipelineSettings.libraries,
    deadline=lambda settings: 300 + 2 * (settings.seconds + settings.scan_seconds),
    order=90,
    level="standard",
    uses_host=True,
)
