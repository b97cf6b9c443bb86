"""The switches of the math libraries behind torch: precision, autotuning and determinism."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from nodeproof.numerics.tolerance import coarsest_named

GPU_PRECISION_VARIABLES = (
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATION_STRATEGY",
)
CPU_PRECISION_VARIABLES = ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
_ONEDNN_MODES = {"tf32": "tf32", "f16": "fp16", "bf16": "bf16", "any": "bf16"}


def precision_overrides(on_gpu: bool) -> dict[str, str]:
    """The variables that are set, of those that change what FP32 computes in."""
    names = GPU_PRECISION_VARIABLES if on_gpu else CPU_PRECISION_VARIABLES
    return {name: os.environ[name] for name in names if name in os.environ}


def permitted_precision(operation: str, on_gpu: bool, overrides: Mapping[str, str]) -> str:
    """The coarsest precision that torch's switches and the overrides ask for in an FP32 "matmul" or "convolution"."""
    is_matmul = operation == "matmul"
    if not on_gpu:
        modes = [_ONEDNN_MODES.get(mode.lower(), "fp32") for mode in overrides.values()]
        return coarsest_named(_cpu_switch(is_matmul), *modes)
    if override := overrides.get("NVIDIA_TF32_OVERRIDE"):
        return "fp32" if override == "0" else "tf32"
    if is_matmul and overrides.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1":
        return "tf32"
    return _gpu_switch(is_matmul)


def _gpu_switch(is_matmul: bool) -> str:
    backends = torch.backends
    if hasattr(backends, "fp32_precision"):  # torch 2.9 and later, in which reading an old switch may raise
        return _new_switch(backends.cuda if is_matmul else backends.cudnn, is_matmul)
    allowed = backends.cuda.matmul.allow_tf32 if is_matmul else backends.cudnn.allow_tf32
    return "tf32" if allowed else "fp32"


def _cpu_switch(is_matmul: bool) -> str:
    if hasattr(torch.backends, "fp32_precision"):
        return _new_switch(torch.backends.mkldnn, is_matmul)
    return "bf16" if is_matmul and torch.get_float32_matmul_precision() == "medium" else "fp32"


def _new_switch(backend: object, is_matmul: bool) -> str:
    value: str = getattr(backend, "matmul" if is_matmul else "conv").fp32_precision
    return value if value in ("tf32", "bf16") else "fp32"


def set_autotune(enabled: bool) -> None:
    """Whether the convolution library times its algorithms for each new shape."""
    torch.backends.cudnn.benchmark = enabled


def convolution_library_version() -> int | None:
    version: int | None = torch.backends.cudnn.version()
    return version


def allow_determinism() -> None:
    """Call before a GPU is opened: older versions of torch refuse deterministic GEMMs without it."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


@contextmanager
def deterministic() -> Iterator[None]:
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    was_autotuning = torch.backends.cudnn.benchmark
    torch.use_deterministic_algorithms(True)
    set_autotune(False)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic)
        set_autotune(was_autotuning)
