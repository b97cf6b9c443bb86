"""GEMMs through cuBLAS, and the constants that it shares with cuBLASLt. Both libraries store by columns."""

from ctypes import byref, c_double, c_float, c_int, c_int64, c_uint16, c_void_p
from functools import cache
from typing import Any

import torch
from torch import Tensor

from nodeproof.device.clock import Operation
from nodeproof.device.gemm_types import E4M3, E5M2, GEMM_TYPES
from nodeproof.device.nvidia.libraries import library
from nodeproof.device.shapes import Gemm
from nodeproof.errors import CannotTest

# cudaDataType
DATA_TYPES = {
    torch.float32: 0,
    torch.float64: 1,
    torch.float16: 2,
    torch.int8: 3,
    torch.complex64: 4,
    torch.int32: 10,
    torch.bfloat16: 14,
    E4M3: 28,
    E5M2: 29,
}
# cublasComputeType_t, which sets the accumulate type. Every type that is not listed accumulates in FP32.
_COMPUTE_FP32 = 68
_COMPUTE_TYPES = {"fp16-sums": 64, "fp64": 70, "int8": 72, "int8-narrow": 72, "tf32": 77}
_DEFAULT_MATH = 0
_TF32_MATH = 3
_ANY_ALGORITHM = -1
_UNAVAILABLE = (7, 8, 15)  # statuses: an invalid value, a feature that this architecture lacks, not supported
_FP16_ONE = 0x3C00


def prepare_gemm(gemm: Gemm, a: Tensor, b: Tensor, output: Tensor) -> Operation:
    batched = gemm.batch > 0
    # These two types have functions of their own. The Ex functions take the types as arguments.
    typed = gemm.library == "cublas" and output.dtype in (torch.float32, torch.complex64)
    function = getattr(library("cublas"), _function_name(output.dtype, batched, typed))

    def matrix(tensor: Tensor) -> list[Any]:
        described: list[Any] = [c_void_p(tensor.data_ptr())]
        if not typed:
            described.append(DATA_TYPES[tensor.dtype])
        described.append(tensor.shape[2])  # the leading dimension
        if batched:
            described.append(c_int64(tensor[0].numel()))
        return described

    handle = own_handle("cublas", "cublasCreate_v2")
    math_mode = _TF32_MATH if gemm.type in ("tf32", "complex64") else _DEFAULT_MATH
    succeed(library("cublas").cublasSetMathMode(handle, math_mode))
    arguments = [handle, int(gemm.transpose_a), int(gemm.transpose_b), gemm.m, gemm.n, gemm.k]
    arguments += [scalar(1, gemm), *matrix(a), *matrix(b), scalar(0, gemm), *matrix(output)]
    if batched:
        arguments.append(gemm.batch)
    if not typed:
        arguments += [compute_type(gemm), _ANY_ALGORITHM]
    fixed = tuple(arguments)
    return lambda: succeed(function(*fixed))


def _function_name(dtype: torch.dtype, batched: bool, typed: bool) -> str:
    if not typed:
        return "cublasGemmStridedBatchedEx" if batched else "cublasGemmEx"
    if dtype == torch.float32:
        return "cublasSgemmStridedBatched" if batched else "cublasSgemm_v2"
    return "cublasCgemm3mStridedBatched" if batched else "cublasCgemm_v2"


def gemm_to_fp32(a: Tensor, b: Tensor, out: Tensor) -> None:
    """a @ b on torch's own handle and stream, with `a` stored by rows and `b` by columns."""
    rows, k = a.shape
    columns = b.shape[1]
    input_type = DATA_TYPES[a.dtype]
    transposed = 1
    plain = 0
    # cuBLAS stores by columns, so it is asked for the transposed product.
    status = library("cublas").cublasGemmEx(
        *(c_void_p(torch.cuda.current_blas_handle()), transposed, plain, columns, rows, k, byref(c_float(1))),
        *(c_void_p(b.data_ptr()), input_type, k, c_void_p(a.data_ptr()), input_type, k, byref(c_float(0))),
        *(c_void_p(out.data_ptr()), DATA_TYPES[torch.float32], columns, _COMPUTE_FP32, _ANY_ALGORITHM),
    )
    if status:
        raise RuntimeError(f"cublasGemmEx failed with status {status}")


@cache
def own_handle(library_name: str, create: str) -> c_void_p:
    """On the default stream. It is not torch's, so that its settings never reach torch's GEMMs."""
    handle = c_void_p()
    succeed(getattr(library(library_name), create)(byref(handle)))
    return handle


def compute_type(gemm: Gemm) -> int:
    return _COMPUTE_TYPES.get(gemm.type, _COMPUTE_FP32)


def scalar(value: int, gemm: Gemm) -> Any:
    """A pointer to 0 or 1, as alpha or beta."""
    forms: dict[torch.dtype, Any] = {
        torch.float16: c_uint16(_FP16_ONE * value),
        torch.float64: c_double(value),
        torch.int32: c_int(value),
    }
    real_or_complex = (c_float * 2)(value, 0)
    return byref(forms.get(GEMM_TYPES[gemm.type].scalar, real_or_complex))


def succeed(status: int) -> None:
    if status in _UNAVAILABLE:
        raise CannotTest(f"cuBLAS does not offer it on this GPU (status {status})")
    if status:
        raise RuntimeError(f"cuBLAS failed with status {status}")
