"""Set up the input pipeline's trial, and put its outcome into words."""

import random
import tempfile
from functools import partial
from pathlib import Path

from nodeproof.checks.context import Context
from nodeproof.numerics.tf32 import tf32
from nodeproof.support.text import counted, printable
from nodeproof.workloads.loading.images import find_corrupt, find_images, generate, require_a_sound_one
from nodeproof.workloads.loading.loaders import ImageSource
from nodeproof.workloads.loading.measure import LoaderTrial, WrongResult, workers_that_fit
from nodeproof.workloads.loading.settings import PipelineSettings
from nodeproof.workloads.loading.stall import PipelineRates, advice
from nodeproof.workloads.models.bench import fit
from nodeproof.workloads.models.settings import TrainSettings
from nodeproof.workloads.models.setup import cpus_per_gpu, gpus_sharing_host, model_specs, prepare
from nodeproof.workloads.models.training import Training

_USUAL_BATCH = 128
_USUAL_WORKERS = 16
_NAMED = 5  # corrupt files in the finding
_LISTED = 1000  # and in the saved run


def check_pipeline(context: Context, settings: PipelineSettings) -> None:
    # Most CPUs only emulate 16 bits, and would take minutes.
    precision = settings.precision if context.gpus and not context.simulated else "fp32"
    shape = TrainSettings(
        (settings.model,), (precision,), batch_size=settings.batch_size, image_size=settings.image_size
    )
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as scratch:
        context.step("finding the images")
        if settings.folder:
            files = find_images(Path(settings.folder).expanduser())
        else:
            files = generate(Path(scratch), min(cpus_per_gpu(context), _USUAL_WORKERS))
        random.Random(f"{context.seed} {context.gpu_index}").shuffle(files)  # GPUs must not warm each other's cache
        prepare(context, shape)
        (spec,) = model_specs(context, shape, context.device, _USUAL_BATCH)
        build = partial(Training, settings=shape)
        with tf32(spec.precision == "tf32"):
            fit(context, spec, spec.label, build, lambda sized: _measure(context, settings, files, build(sized)))


def _measure(context: Context, settings: PipelineSettings, files: list[str], training: Training) -> None:
    cpus = cpus_per_gpu(context)
    start = context.now()
    if not (workers := _choose_workers(context, settings, training, cpus)):
        return
    source = ImageSource(files, training.spec.batch_size, settings.image_size, workers, context.device)
    context.fact("pipeline", {"images": len(files), "batch_size": source.batch_size, "workers": workers, "cpus": cpus})
    try:
        rates = LoaderTrial(context, settings, source, training).rates()
    except WrongResult as wrong:
        context.wrong_answer(str(wrong))
        return
    span = {"start": round(start, 3), "end": round(context.now(), 3)}
    if settings.folder:
        _report_corrupt(context, settings, source)
    # These two only place the blame. They are too brief to compare nodes by.
    context.fact("stages", {"storage": round(rates.storage), "copy": round(rates.copy)})
    for name in ("loader", "cached", "together", "stall"):
        context.measure(name, [getattr(rates, name)], verified=True, **span)
    context.measure("workers_needed", [rates.workers_needed(workers, cpus)], verified=True, **span)
    _report_stall(context, settings, rates, workers, cpus)


def _choose_workers(context: Context, settings: PipelineSettings, training: Training, cpus: int) -> int:
    wanted = settings.workers or min(max(cpus - 1, 1), _USUAL_WORKERS)  # one CPU is the training process's
    if settings.loader == "dali":
        return wanted
    fitting = workers_that_fit(4 * training.feed.inputs.numel(), gpus_sharing_host(context))
    if fitting >= wanted:
        return wanted
    allowed = 0 if settings.workers else max(fitting, 0)
    outcome = f"used {allowed}" if allowed else "was not run"
    message = f"data.pipeline {outcome}: /dev/shm or the host's memory has no room for the batches of {wanted} workers."
    action = "Enlarge /dev/shm (docker run --shm-size=16g), or lower `workers` or `batch_size`."
    context.observe("not-run" if settings.is_users_own and not allowed else "note", "not-seen", message, action)
    return allowed


def _report_corrupt(context: Context, settings: PipelineSettings, source: ImageSource) -> None:
    context.step("looking for corrupt files")
    checked, found = find_corrupt(source.files, source.workers, settings.scan_seconds)
    corrupt = source.corrupt | found
    checked = len({*source.files[:checked], *source.corrupt})
    named = sorted((printable(path), printable(why)) for path, why in corrupt.items())
    context.fact("corrupt", {"count": len(named), "checked": checked, "files": dict(named[:_LISTED])})
    require_a_sound_one(checked, corrupt)
    if named:
        listed = "; ".join(f"{path} ({why})" for path, why in named[:_NAMED])
        if len(named) > _NAMED:
            listed += "; ..."
        message = f"Corrupt images: {len(named):,} of the {checked:,} that were checked: {listed}."
        action = "Replace or remove them. The saved run lists them under `corrupt`."
        context.observe("note", "corrupt-images", message, action, count=len(named))


def _report_stall(context: Context, settings: PipelineSettings, rates: PipelineRates, workers: int, cpus: int) -> None:
    context.fact("limit", rates.limit)
    if rates.limit == "none":
        return
    who = "The model" if context.gpu_index is None else f"GPU {context.gpu_index}"
    feeders = counted(workers, f"{settings.loader} worker")
    message = (
        f"{who} waits for images {rates.stall:.0%} of the time, and {rates.limit} is the limit: {settings.model} takes "
        f"{rates.cached:,.0f} images/s from a cached batch, but {rates.together:,.0f} from {feeders}."
    )
    action = advice(rates, workers, cpus, settings.loader)
    if not settings.is_users_own:  # the terminal shows no action for a mere remark
        message += f" {action}"
    context.observe("note", "input-stall", message, action, asked_for=settings.is_users_own)
