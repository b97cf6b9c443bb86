"""Run each model in each precision: find a batch that fits, take its fingerprint, time it and report."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import torch

from nodeproof.checks.context import Context
from nodeproof.device.device import Device
from nodeproof.device.vendor import is_device_error
from nodeproof.errors import CannotTest
from nodeproof.numerics.tf32 import tf32
from nodeproof.probes.host import available_memory, usable_cpus
from nodeproof.records.facts import FINGERPRINTS
from nodeproof.support.files import GIB
from nodeproof.verify.matmul import ignore_overrides
from nodeproof.workloads.models import fingerprint, memory
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.settings import LoopSettings, ModelSettings, TorchSettings
from nodeproof.workloads.models.table import MODELS
from nodeproof.workloads.models.workload import Workload, report_times, stepper, time_steps

_CPU_BATCH = 4


def sharers(context: Context) -> int:
    """How many copies of this check share the host: every GPU's runs at the same time."""
    return max(1, sum(gpu.visible for gpu in context.inventory.gpus))


def cpus_per_gpu(context: Context) -> int:
    return max(1, usable_cpus() // sharers(context))


def prepare(context: Context, settings: ModelSettings) -> None:
    ignore_overrides()
    torch.set_num_threads(min(torch.get_num_threads(), cpus_per_gpu(context)))
    if isinstance(settings, TorchSettings):
        torch.backends.cudnn.benchmark = settings.autotune
        if settings.deterministic:
            fingerprint.prepare_cublas()
    for library in settings.libraries():
        context.step(f"importing {library}")
        try:
            import_module(library)
        except (ImportError, OSError, RuntimeError, AttributeError) as error:
            raise CannotTest(f"{library} does not load with torch {torch.__version__}: {first_line(error)}") from error


def jobs(context: Context, settings: ModelSettings, device: Device, usual_batch: int = 0) -> Iterator[ModelSpec]:
    """A GPU from before bf16 runs in fp16 in its place, and one from before TF32 in fp32."""
    older = context.device.is_cuda and (context.device.capability or (0, 0)) < (8, 0)
    stand_ins = {"bf16": "fp16", "tf32": "fp32"} if older else {}
    for name in dict.fromkeys(settings.models):
        usual = (usual_batch or MODELS[name].batch_size) if context.device.is_cuda else _CPU_BATCH
        for precision in dict.fromkeys(stand_ins.get(wanted, wanted) for wanted in settings.precisions):
            yield ModelSpec(name, precision, settings.batch_size or usual, settings, device)


def first_line(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0].partition("\x1b")[0]  # the exporter goes on in colours
    return line[:300].rstrip(". ") or type(error).__name__


def not_run(context: Context, code: str, label: str, what: str, action: str) -> None:
    where = "the CPU" if context.gpu_index is None else f"GPU {context.gpu_index}"
    context.observe("not-run", code, f"{context.check.name}: {label} on {where} {what}.", action)


@contextmanager
def contained(context: Context, label: str) -> Iterator[None]:
    """Turn one model's error into a finding, so that the next still runs. An error of the device ends the check."""
    try:
        yield
    except Exception as error:
        if is_device_error(error):
            raise
        traceback.print_exc()
        what = f"was not tested: {first_line(error)}"
        not_run(context, "model-not-run", label, what, "Change the model's settings, or leave it out.")


def fit(
    context: Context,
    job: ModelSpec,
    part: str,
    build: Callable[[ModelSpec], Workload],
    use: Callable[[ModelSpec], None],
) -> None:
    """Call `use` at the largest batch size that fits, found by halving.

    The user's own batch size is never swapped for another: smaller ones are then only tried, so as to name one.
    """
    for size in (job.batch_size >> shift for shift in range(job.batch_size.bit_length())):
        try:
            if job.settings.batch_size in (0, size):
                use(replace(job, batch_size=size))
            else:
                _try_steps(build(replace(job, batch_size=size)))
                action = f"Set `batch_size: {size}`, which was tried and fits."
                not_run(context, "does-not-fit", part, f"does not fit at batch size {job.batch_size}", action)
            return
        except Exception as error:
            if not memory.is_exhaustion(error):
                raise
        memory.release(job.device)  # out here, where the error no longer holds the tensors
    action = "Choose a smaller model, smaller inputs or fewer `layers`."
    not_run(context, "does-not-fit", part, "does not fit, even at batch size 1", action)


def _try_steps(workload: Workload) -> None:
    for _ in range(2):  # the optimiser's state is only there in the second
        workload.step()


@dataclass
class Suite:
    context: Context
    settings: LoopSettings
    _facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    _fingerprints: dict[str, str] = field(default_factory=dict)

    def run(
        self, job: ModelSpec, build: Callable[[ModelSpec], Workload], bytes_per_parameter: int, part: str = ""
    ) -> None:
        part = part or job.label
        self.context.step(part)
        memory.release(job.device)
        with (
            contained(self.context, part),
            tf32(job.precision == "tf32"),
            # Another runtime may map much of the host's memory for a GPU, so only torch is capped.
            memory.capped(job.device, self.settings.memory_gib)
            if isinstance(self.settings, TorchSettings)
            else nullcontext(available_memory()) as room,
        ):
            if self._weights_fit(job, bytes_per_parameter, room):
                fit(self.context, job, part, build, lambda sized: self._measure(sized, build, part))

    def _weights_fit(self, job: ModelSpec, bytes_per_parameter: int, room: int) -> bool:
        if not (found := memory.oversized(job, bytes_per_parameter, room)):
            return True
        needed, layers = found
        what = f"does not fit at any batch size: it needs {needed / GIB:,.1f} GiB before the first sample, "
        action = f"Set `layers: {layers}`, or choose a smaller model." if layers else "Choose a smaller model."
        not_run(self.context, "does-not-fit", job.label, f"{what}and there are {room / GIB:.1f}", action)
        return False

    def _measure(self, job: ModelSpec, build: Callable[[ModelSpec], Workload], part: str) -> None:
        context, settings, in_torch = self.context, self.settings, isinstance(self.settings, TorchSettings)
        digests = []
        for _ in range(2 if isinstance(settings, TorchSettings) and settings.deterministic else 0):
            context.step(f"{part}, fingerprint")
            digests.append(fingerprint.take_fingerprint(lambda: build(job), context.saboteur))
            memory.release(job.device)
        context.step(f"{part}, batch size {job.batch_size}")
        workload = build(job)
        step = stepper(workload, context.saboteur)
        timed = time_steps(workload, step, warmup=settings.warmup_steps, seconds=settings.seconds, steps=settings.steps)
        if timed.fault:
            context.wrong_answer(timed.fault, gpu=None if workload.on_host else context.gpu_index)
        elif len(set(digests)) > 1:
            timed.timing.verified = False
            context.wrong_answer(f"gave different bits in two deterministic runs of {part}", code="not-repeatable")
        elif digests:
            self._fingerprints[fingerprint.name_of(job)] = digests[0]
            context.fact(FINGERPRINTS, self._fingerprints)
        times = report_times(context, part, timed.timing, job.batch_size)
        if in_torch:
            context.measure_timed("memory", [memory.peak_gibibytes(job.device)], timed.timing, part=part)
        self._facts[part] = {"batch_size": job.batch_size, "stopped": timed.stopped, **times, **workload.facts}
        context.fact("workloads", self._facts)
