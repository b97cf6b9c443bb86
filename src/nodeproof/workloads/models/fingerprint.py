"""A digest of a few steps, which every healthy GPU of one model gives alike with the same libraries."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version

import torch
from torch import Tensor, nn

from nodeproof.checks.injection import FaultInjector
from nodeproof.device.switches import convolution_library_version, deterministic
from nodeproof.workloads.models.networks import ModelSpec
from nodeproof.workloads.models.workload import Workload, stepper

_STEPS = 3
_WITHOUT_EFFECT = ("models", "precisions", "seconds", "steps", "warmup_steps", "batch_size", "autotune")


def name_of(spec: ModelSpec) -> str:
    """Two fingerprints compare only under the same name, so it covers all that may rightly change one."""
    settings = {key: value for key, value in asdict(spec.settings).items() if key not in _WITHOUT_EFFECT}
    software = [torch.__version__, convolution_library_version(), version(spec.model.library or "torch")]
    return f"{spec.label} batch {spec.batch_size} {hashlib.sha256(repr([settings, software]).encode()).hexdigest()[:8]}"


def take_fingerprint(build: Callable[[], Workload], injector: FaultInjector) -> str:
    digest = hashlib.sha256()
    with deterministic():
        workload = build()
        step = stepper(workload, injector)
        with _pooling_as_gemms():
            for _ in range(_STEPS):
                step()
                digest.update(_bytes(workload.output))
    for tensor in workload.state():
        digest.update(_bytes(tensor))
    return digest.hexdigest()[:16]


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().reshape(-1).cpu().view(torch.uint8).numpy().data


@contextmanager
def _pooling_as_gemms() -> Iterator[None]:
    """VGG's and AlexNet's adaptive pooling has no deterministic gradient on a GPU, but a matrix product has."""

    def pool(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
        if not isinstance(module, nn.AdaptiveAvgPool2d) or (side := output.shape[-1]) == 1:
            return None
        (images,) = inputs
        shares = nn.functional.adaptive_avg_pool1d(torch.eye(images.shape[-1]), side).to(images)
        return shares.T @ images @ shares

    with nn.modules.module.register_module_forward_hook(pool):  # type: ignore[arg-type]
        yield
