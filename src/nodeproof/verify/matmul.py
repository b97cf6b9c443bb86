"""Build a problem's inputs on a device, and multiply them in each format through torch."""

import os
from collections.abc import Callable
from ctypes import byref, c_float, c_void_p
from functools import cache

import numpy as np
import torch
from torch import Tensor

from nodeproof.device.device import Device
from nodeproof.device.nvidia import cuda
from nodeproof.numerics.exact import Factors, GemmProblem, Operand
from nodeproof.numerics.formats import FORMATS, Format
from nodeproof.numerics.tf32 import tf32

Multiply = Callable[[Tensor], object]  # writes the product to its argument


def ignore_overrides() -> None:
    """Call before CUDA starts. A hardware test must choose its own precision; gpu.numerics reports these variables."""
    for name in ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "CUDA_LAUNCH_BLOCKING"):
        os.environ.pop(name, None)


def fitting_size(device: Device, format: Format, wanted: int) -> int:
    """The side of a square product that fits the device's memory, and takes milliseconds, not seconds."""
    if not device.is_cuda:
        return min(wanted, 128)
    if format.name == "fp64" and device.capability not in ((6, 0), (7, 0), (8, 0), (9, 0), (10, 0)):
        wanted = min(wanted, 2048)  # these chips run FP64 at a 32nd of their FP32 rate, or less
    if format.name == "fp32" and (device.capability or (0, 0)) < (8, 0):
        wanted = min(wanted, 4096)
    while 128 * wanted**2 > device.memory()[1] and wanted > 1024:
        wanted = wanted // 32 * 16
    return wanted


def output_type(problem: GemmProblem) -> torch.dtype:
    format = FORMATS[problem.format]
    narrow = {"bf16": "bfloat16", "fp16": "float16", "fp8": "bfloat16"}.get(format.name, format.accumulator)
    dtype: torch.dtype = getattr(torch, format.accumulator if problem.wide else narrow)
    return dtype


def dense(operand: Operand, problem: GemmProblem, device: Device) -> Tensor:
    storage = getattr(torch, FORMATS[problem.format].storage)
    # These types hold every input exactly, and torch has no arithmetic in FP8.
    working = torch.float16 if problem.format == "fp8" else storage
    values = torch.from_numpy(operand.values).to(working).to(device.torch)
    matrix = values.unfold(0, operand.depth, 1).index_select(0, device.upload(operand.offsets))
    if problem.scaled and problem.format != "int8":
        for exponents in (operand.row_exponents[:, None], operand.term_exponents[None, :]):
            matrix *= torch.from_numpy(np.ldexp(1.0, exponents)).to(working).to(device.torch)
    return matrix.to(storage)


def multiplier(factors: Factors, device: Device) -> Multiply:
    left, right = (dense(operand, factors.problem, device) for operand in (factors.left, factors.right))
    if factors.problem.format == "fp32":  # without tensor cores, the opposite layout is 4% faster
        return multiplier_of(left.t().contiguous().t(), right.t().contiguous(), factors.problem, device)
    if factors.problem.format == "tf32":  # and here this one, by 2%
        return multiplier_of(left, right.t().contiguous(), factors.problem, device)
    return multiplier_of(left, right.t(), factors.problem, device)


def multiplier_of(a: Tensor, b: Tensor, problem: GemmProblem, device: Device) -> Multiply:
    """The 8- and 16-bit formats need `a` stored by rows and `b` by columns."""
    if not device.is_cuda:
        wide = torch.float64 if problem.format in ("fp64", "int8") else torch.float32
        a, b = a.to(wide), b.to(wide)
        return lambda out: torch.mm(a, b, out=out) if out.dtype == wide else out.copy_(a @ b)
    if problem.format == "int8":
        return lambda out: torch._int_mm(a, b, out=out)
    if problem.format == "fp8":
        one = torch.ones((), device=device.torch)
        # Fast accumulation is what training uses for speed; it never widens the running sum, so it is not exact.
        fast = not problem.wide
        return lambda out: torch._scaled_mm(a, b, one, one, out_dtype=out.dtype, use_fast_accum=fast, out=out)
    if problem.format in ("bf16", "fp16") and problem.wide:
        if _torch_widens():
            return lambda out: torch.mm(a, b, out_dtype=torch.float32, out=out)
        return lambda out: widening_gemm(a, b, out)

    def multiply(out: Tensor) -> None:
        with tf32(problem.format == "tf32"):
            torch.mm(a, b, out=out)

    return multiply if a.dtype == torch.float32 else lambda out: torch.mm(a, b, out=out)


@cache
def _torch_widens() -> bool:
    return "dtype_out" in torch.ops.aten.mm.overloads()


def widening_gemm(a: Tensor, b: Tensor, out: Tensor) -> None:
    """16-bit inputs with an FP32 output, straight from cuBLAS: torch offers this only from 2.8 on."""
    inputs = {torch.float16: 2, torch.bfloat16: 14}[a.dtype]  # cudaDataType, in which FP32 is 0
    (rows, depth), columns = a.shape, b.shape[1]
    transposed, plain, compute_fp32, any_algorithm = 1, 0, 68, -1
    # cuBLAS stores by columns, so it is asked for the transposed product.
    status = cuda.library("cublas").cublasGemmEx(
        *(c_void_p(torch.cuda.current_blas_handle()), transposed, plain, columns, rows, depth, byref(c_float(1))),
        *(c_void_p(b.data_ptr()), inputs, depth, c_void_p(a.data_ptr()), inputs, depth, byref(c_float(0))),
        *(c_void_p(out.data_ptr()), 0, columns, compute_fp32, any_algorithm),
    )
    if status:
        raise RuntimeError(f"cublasGemmEx failed with status {status}")
