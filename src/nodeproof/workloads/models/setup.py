"""Set a process up for the model checks, and list what their settings ask for."""

from collections.abc import Iterator
from importlib import import_module

import torch

from nodeproof.checks.context import Context
from nodeproof.device.device import Device
from nodeproof.device.switches import allow_determinism, set_autotune
from nodeproof.errors import CannotTest
from nodeproof.probes.host import usable_cpus
from nodeproof.verify.matmul import ignore_overrides
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.settings import ModelSettings, TorchSettings
from nodeproof.workloads.models.table import MODELS

_CPU_BATCH = 4
_OLDER_PRECISIONS = {"bf16": "fp16", "tf32": "fp32"}


def gpus_sharing_host(context: Context) -> int:
    """How many copies of this check share the host: every GPU's runs at the same time."""
    return max(1, sum(gpu.visible for gpu in context.inventory.gpus))


def cpus_per_gpu(context: Context) -> int:
    return max(1, usable_cpus() // gpus_sharing_host(context))


def prepare(context: Context, settings: ModelSettings) -> None:
    ignore_overrides()
    torch.set_num_threads(min(torch.get_num_threads(), cpus_per_gpu(context)))
    if isinstance(settings, TorchSettings):
        set_autotune(settings.autotune)
        if settings.deterministic:
            allow_determinism()
    for library in settings.libraries():
        context.step(f"importing {library}")
        try:
            import_module(library)
        except (ImportError, OSError, RuntimeError, AttributeError) as error:
            raise CannotTest(f"{library} does not load with torch {torch.__version__}: {first_line(error)}") from error


def model_specs(context: Context, settings: ModelSettings, device: Device, usual_batch: int = 0) -> Iterator[ModelSpec]:
    """A GPU from before bf16 runs in fp16 in its place, and one from before TF32 in fp32."""
    target = context.device
    precisions = [name if target.supports(name) else _OLDER_PRECISIONS.get(name, name) for name in settings.precisions]
    for name in dict.fromkeys(settings.models):
        usual = (usual_batch or MODELS[name].batch_size) if target.is_gpu else _CPU_BATCH
        for precision in dict.fromkeys(precisions):
            yield ModelSpec(name, precision, settings.batch_size or usual, settings, device)


def first_line(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0].partition("\x1b")[0]  # the exporter goes on in colours
    return line[:300].rstrip(". ") or type(error).__name__
