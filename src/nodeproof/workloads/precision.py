"""The body of gpu.numerics and cpu.numerics: what FP32 means here, and whether common operations are right."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from nodeproof.checks.context import Context
from nodeproof.numerics.compare import compare, hint
from nodeproof.numerics.effective import NotAProduct, measure_precision
from nodeproof.numerics.tf32 import tf32
from nodeproof.numerics.tolerance import coarsest, precision_named
from nodeproof.workloads.precision_ops import (
    ATTENTION,
    CONVOLUTION,
    MATMUL,
    OPS,
    Op,
    convolution_as_matmul,
    forward_and_backward,
)

CUDA_VARIABLES = (
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATION_STRATEGY",
)
CPU_VARIABLES = ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
ONEDNN_MODES = {"tf32": "tf32", "f16": "fp16", "bf16": "bf16", "any": "bf16"}
PRODUCTS = {MATMUL.name: MATMUL.function, CONVOLUTION.name: convolution_as_matmul}
RUNS = 3


@dataclass
class PrecisionResult:
    """Each dictionary has an entry for the forward pass and one for the backward pass."""

    error: dict[str, float] = field(default_factory=dict)  # the worst, over the tolerance
    repeats: dict[str, bool] = field(default_factory=dict)
    fault: str | None = None


def run(context: Context) -> None:
    on_cuda = context.device.is_cuda
    variables = {
        name: os.environ[name] for name in (CUDA_VARIABLES if on_cuda else CPU_VARIABLES) if name in os.environ
    }
    cases = [(op, torch.float32) for op in OPS]
    if context.check.scope == "gpu":  # and the type that training runs in
        before_ampere = (context.device.capability or (8, 0)) < (8, 0)
        cases += [(op, torch.float16 if before_ampere else torch.bfloat16) for op in (MATMUL, ATTENTION)]

    seconds: dict[str, float] = {}
    outcomes: dict[str, PrecisionResult] = {}

    @contextmanager
    def step(name: str) -> Iterator[None]:
        context.step(name)
        start = time.perf_counter()
        yield
        seconds[name] = round(time.perf_counter() - start, 3)

    with _one_thread():
        by_default, without_tf32 = {}, {}
        for name in PRODUCTS:
            with step(f"precision of {name}"):
                by_default[name], without_tf32[name] = _check_precision(context, name, variables)
        for op, dtype in cases:
            stored = precision_named(dtype).name
            with step(name := f"{stored} {op.name}"), tf32(False):
                # Attention may be made of matmuls. A loss of precision that was found above is not reported again.
                product = MATMUL.name if op is ATTENTION else op.name
                granted = permitted(product, on_cuda, variables) if product in PRODUCTS else stored
                precision = _coarsest(stored, granted, without_tf32.get(product) or stored)
                outcomes[name] = _verify(context, op, dtype, precision)

    if wrong := [name for name, each in outcomes.items() if each.fault]:
        others = f"; it also failed {', '.join(wrong[1:])}" if wrong[1:] else ""
        context.wrong_answer(f"computed {wrong[0]} {outcomes[wrong[0]].fault}{others}")
    errors = {f"{name} {way}": error for name, each in outcomes.items() for way, error in each.error.items()}
    repeats = {f"{name} {way}": same for name, each in outcomes.items() for way, same in each.repeats.items()}
    context.fact("precision", by_default)
    context.fact("precision_with_tf32_off", without_tf32)
    context.fact("overrides", variables)
    context.fact("error_over_tolerance", {name: float(f"{min(error, 1e30):.3g}") for name, error in errors.items()})
    context.fact("repeats_bit_for_bit", repeats)
    context.fact("seconds", seconds)
    context.measure("correct", [1 - len(wrong) / len(outcomes)], verified=not wrong)
    _inform(context, by_default, variables, [name for name, same in repeats.items() if not same])


def permitted(product: str, on_cuda: bool, variables: Mapping[str, str]) -> str:
    """The coarsest precision that torch's switches and the environment now ask for in an FP32 product."""
    switch = _switch(product, on_cuda)
    if not on_cuda:
        return _coarsest(switch, *(ONEDNN_MODES.get(mode.lower(), "fp32") for mode in variables.values()))
    if nvidia := variables.get("NVIDIA_TF32_OVERRIDE"):
        return "fp32" if nvidia == "0" else "tf32"
    forced = product == MATMUL.name and variables.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
    return "tf32" if forced else switch


def _switch(product: str, on_cuda: bool) -> str:
    backends, is_matmul = torch.backends, product == MATMUL.name
    if hasattr(backends, "fp32_precision"):  # then the old switches may raise
        backend = (backends.cuda if is_matmul else backends.cudnn) if on_cuda else backends.mkldnn
        value: str = getattr(backend, "matmul" if is_matmul else "conv").fp32_precision
        return value if value in ("tf32", "bf16") else "fp32"
    if on_cuda:
        return "tf32" if (backends.cuda.matmul if is_matmul else backends.cudnn).allow_tf32 else "fp32"
    return "bf16" if is_matmul and torch.get_float32_matmul_precision() == "medium" else "fp32"


def _coarsest(*names: str) -> str:
    return coarsest(*map(precision_named, names)).name


def _check_precision(context: Context, product: str, variables: Mapping[str, str]) -> tuple[str | None, str | None]:
    """What an FP32 product computes in as torch starts, and with TF32 switched off. None where it was plain wrong."""

    def measure() -> tuple[str, str]:
        return measure_precision(PRODUCTS[product], context.device.torch), permitted(
            product, context.device.is_cuda, variables
        )

    try:
        by_default = measure()
        with tf32(False):
            without_tf32 = measure()
    except NotAProduct as error:
        context.wrong_answer(f"computed an FP32 {product} wrongly: {error}")
        return None, None
    for measured, asked in (by_default, without_tf32):
        if _coarsest(measured, asked) != asked:
            context.observe(
                "fault",
                "precision-lost",
                f"{_part(context)} computes FP32 {product} in {measured.upper()} where {asked.upper()} was asked for.",
                "Look for a preloaded or replaced math library, or a start-up script that changes torch.",
            )
            break
    return by_default[0], without_tf32[0]


def _verify(context: Context, op: Op, dtype: torch.dtype, precision: str) -> PrecisionResult:
    """Run `op` several times on the device, against FP64 on the CPU from the same inputs."""
    generator = torch.Generator().manual_seed(context.seed)
    inputs = [torch.randn(shape, generator=generator).to(dtype) for shape in op.shapes]
    wide = [each.double() for each in inputs]
    upstream = torch.randn(op.function(*wide).shape, generator=generator).to(dtype)
    expected = forward_and_backward(op, wide, upstream.double())
    inputs, upstream = [each.to(context.device.torch) for each in inputs], upstream.to(context.device.torch)

    sizes = [each.numel() for each in expected]
    output = torch.empty(sum(sizes), dtype=dtype)

    def compute() -> None:
        for place, result in zip(output.split(sizes), forward_and_backward(op, inputs, upstream), strict=True):
            place.copy_(result.reshape(-1))

    operation = context.saboteur.wrap(compute, lambda: output)
    runs = []
    for _ in range(RUNS):
        output.fill_(torch.nan)  # so that doing nothing fails
        operation()
        runs.append(output.clone().split(sizes))

    outcome = PrecisionResult()
    for index, reference in enumerate(expected):
        way = "backward" if index else "forward"
        distinct = {run[index].view(torch.uint8).numpy().tobytes(): run[index] for run in runs}.values()
        comparisons = [compare(each.view(reference.shape), reference, precision, op.terms) for each in distinct]
        worst = max(comparisons, key=lambda each: each.worst)
        error = worst.worst / op.slack
        outcome.error[way] = max(error, outcome.error.get(way, 0))
        outcome.repeats[way] = len(distinct) == 1 and outcome.repeats.get(way, True)
        if error > 1 and not outcome.fault:
            cause = (hint(worst) or "").partition(";")[0]  # what follows is advice for a test's author
            outcome.fault = f"wrongly: the {way} error is {error:.3g} times the tolerance" + (cause and f" ({cause})")
    if op.repeats and not all(outcome.repeats.values()) and not outcome.fault:
        outcome.fault = f"differently in {RUNS} runs on the same inputs, where it must repeat bit for bit"
    return outcome


def _inform(
    context: Context, precision: Mapping[str, str | None], variables: Mapping[str, str], varied: list[str]
) -> None:
    if variables or any(measured not in ("fp32", None) for measured in precision.values()):
        modes = " and ".join(f"{name} in {measured.upper()}" for name, measured in precision.items() if measured)
        settings = ", ".join(f"{name}={value}" for name, value in variables.items()) or "torch's defaults"
        context.observe(
            "note", "fp32-precision", f"{_part(context)} computes FP32 {modes or 'wrongly'}, with {settings}."
        )
    if varied:
        context.observe("note", "not-repeatable", f"{_part(context)} does not repeat bit for bit: {', '.join(varied)}.")


def _part(context: Context) -> str:
    return "The CPU" if context.gpu_index is None else f"GPU {context.gpu_index}"


@contextmanager
def _one_thread() -> Iterator[None]:
    """The work is too small to share out, every GPU has a process like this, and one thread adds in one order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        torch.set_num_threads(threads)
