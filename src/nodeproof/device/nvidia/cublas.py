"""Matrix products straight from cuBLAS and cuBLASLt. torch offers neither batches in 8 bits nor a choice of kernel.

Both libraries store by columns, so a tensor of shape (batch, n, m) holds each m by n product.
"""

import ctypes
import math
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from nodeproof.device.clock import Operation
from nodeproof.device.device import Device
from nodeproof.device.nvidia import cuda
from nodeproof.errors import CannotTest

if TYPE_CHECKING:
    from nodeproof.device.shapes import Gemm

_E4M3, _E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
# The types of the left input, the right input and the output; then the cublasComputeType_t and the scalars' type.
_TYPES: dict[str, tuple[torch.dtype, torch.dtype, torch.dtype, int, torch.dtype]] = {
    "fp64": (torch.float64, torch.float64, torch.float64, 70, torch.float64),
    "fp32": (torch.float32, torch.float32, torch.float32, 68, torch.float32),
    "tf32": (torch.float32, torch.float32, torch.float32, 77, torch.float32),
    "fp16": (torch.float16, torch.float16, torch.float16, 68, torch.float32),
    "fp16-sums": (torch.float16, torch.float16, torch.float16, 64, torch.float16),
    "bf16": (torch.bfloat16, torch.bfloat16, torch.bfloat16, 68, torch.float32),
    "fp8-e4m3": (_E4M3, _E4M3, torch.float16, 68, torch.float32),
    "fp8-e5m2": (_E5M2, _E4M3, torch.float16, 68, torch.float32),
    "int8": (torch.int8, torch.int8, torch.int32, 72, torch.int32),
    "int8-narrow": (torch.int8, torch.int8, torch.int8, 72, torch.float32),
    "complex64": (torch.complex64, torch.complex64, torch.complex64, 68, torch.complex64),
}
_CODES = {
    torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.int8: 3, torch.complex64: 4, torch.int32: 10,
    torch.bfloat16: 14, _E4M3: 28, _E5M2: 29,
}  # fmt: skip
_TRANSPOSE_A, _TRANSPOSE_B, _FAST_SUMS = 3, 4, 25  # of a product
_BATCH_COUNT, _BATCH_STRIDE = 5, 6  # of a layout
_WORKSPACE_LIMIT, _IMPLEMENTATIONS, _TENSOR_CORES = 1, 12, 0xFE  # of a preference
_TF32_MATH, _NOT_SUPPORTED = 3, 15
_CANDIDATES, _TUNING_CALLS = 8, 20
_FP8_SUMS_STALL = 2.0**13  # fast accumulation may drop what is added to a sum beyond this
_ELEMENTS_AT_ONCE = 1 << 24
_FP64_TILE = 128


class _Heuristic(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("rest", c_int * 6))


class Matrices:
    """Rows repeat with two coprime periods, so the CPU knows every element from one small product."""

    def __init__(self, product: "Gemm", device: Device, seed: int) -> None:
        self.product, self.device, self.batch = product, device, max(product.batch, 1)
        left_type, right_type, self.output_type, *_ = _TYPES[product.type]
        wide = torch.complex128 if left_type.is_complex else torch.float64
        generator = torch.Generator().manual_seed(seed)

        def rows(period: int, constant: int) -> Tensor:
            if product.constant:
                return torch.full((1, product.k), constant, dtype=wide)
            real, imaginary = torch.randint(-1, 2, (2, period, product.k), generator=generator).double()
            return torch.complex(real, imaginary) if wide.is_complex else real

        def spread(table: Tensor, count: int) -> Tensor:
            narrow = table.to(torch.complex64 if wide.is_complex else torch.float16).to(device.torch)
            return narrow[torch.arange(count, device=device.torch) % len(table)]

        left, right = rows(61, 1), rows(67, 2)
        self._table = right @ left.T
        a = spread(left, product.m).expand(self.batch, -1, -1)
        b = spread(right, self.batch * product.n).view(self.batch, product.n, product.k)
        self.a = (a if product.transpose_a else a.mT).contiguous().to(left_type)
        self.b = (b.mT if product.transpose_b else b).contiguous().to(right_type)

    def is_right(self, output: Tensor) -> bool:
        table, product, rows = self._table, self.product, output.view(-1, self.product.m)
        if product.type.startswith("fp8") and float(table[0, 0]) > _FP8_SUMS_STALL:
            table = rows[:1, :1].cpu().double().clamp(_FP8_SUMS_STALL, float(table[0, 0]))
        table = (table.clamp(-128, 127) if output.dtype == torch.int8 else table).to(output.dtype).to(output.device)
        table = table[:, torch.arange(product.m, device=output.device) % table.shape[1]]
        # Whole numbers add exactly, but a kernel that splits the sum may round each part to a 16-bit output.
        slack = 4 * torch.finfo(output.dtype).eps if output.element_size() == 2 else 0.0
        numbers = torch.arange(len(rows), device=output.device) % len(table)
        height = 1 + _ELEMENTS_AT_ONCE // product.m
        return all(
            torch.allclose(found, table[wanted], rtol=slack, atol=slack * math.sqrt(product.k))
            if slack
            else torch.equal(found, table[wanted])
            for found, wanted in zip(rows.split(height), numbers.split(height), strict=True)
        )

    def multiplier(self, output: Tensor, *, tune: bool) -> Operation:
        if not self.device.is_cuda:
            wide = torch.complex128 if output.is_complex() else torch.float64
            a, b = self.a.to(wide), self.b.to(wide)
            a, b = a.mT if self.product.transpose_a else a, b.mT if self.product.transpose_b else b
            return lambda: output.copy_((b @ a).clamp(-128, 127) if output.dtype == torch.int8 else b @ a)
        if self.product.type == "fp64" and not self.product.tensor_cores:
            return self._own_fp64(output)
        return self._light(output, tune) if self.product.library == "cublaslt" else self._classic(output)

    def _own_fp64(self, output: Tensor) -> Operation:
        product = self.product
        a = self.a if product.transpose_a else self.a.mT.contiguous()
        b = self.b.mT.contiguous() if product.transpose_b else self.b
        tiles = self.batch * math.ceil(product.m / _FP64_TILE) * math.ceil(product.n / _FP64_TILE)
        sides = product.m, product.n, product.k
        return cuda.kernel("fp64_product", "fp64_product", output, a, b, *sides, blocks=tiles, threads=256)

    def _classic(self, output: Tensor) -> Operation:
        product, blas, batched = self.product, cuda.library("cublas"), self.product.batch > 0
        *_, compute, scalar = _TYPES[product.type]
        name = {torch.float32: "Sgemm", torch.complex64: "Cgemm3m" if batched else "Cgemm"}.get(output.dtype)
        typed = product.library == "cublas" and name is not None
        if typed:
            function = getattr(blas, f"cublas{name}{'StridedBatched' if batched else '_v2'}")
        else:
            function = blas.cublasGemmStridedBatchedEx if batched else blas.cublasGemmEx

        def matrix(tensor: Tensor) -> list[Any]:
            stride = [c_int64(tensor[0].numel())] * batched
            return [c_void_p(tensor.data_ptr()), *[_CODES[tensor.dtype]] * (not typed), tensor.shape[2], *stride]

        handle = _handle("cublas", "cublasCreate_v2")
        _succeed(blas.cublasSetMathMode(handle, _TF32_MATH * (product.type in ("tf32", "complex64"))))
        arguments = (
            *(handle, int(product.transpose_a), int(product.transpose_b), product.m, product.n, product.k),
            *(_scalar(1, scalar), *matrix(self.a), *matrix(self.b), _scalar(0, scalar), *matrix(output)),
            *[self.batch] * batched,
            *[compute, -1] * (not typed),
        )
        return lambda: _succeed(function(*arguments))

    def _light(self, output: Tensor, tune: bool) -> Operation:
        product, lt, handle = self.product, cuda.library("cublasLt"), _handle("cublasLt", "cublasLtCreate")
        *_, compute, scalar = _TYPES[product.type]

        def described(kind: str, attributes: dict[int, Any], *arguments: Any) -> c_void_p:
            _succeed(getattr(lt, f"cublasLt{kind}Create")(byref(made := c_void_p()), *arguments))
            for number, value in attributes.items():
                size = c_size_t(ctypes.sizeof(value))
                _succeed(getattr(lt, f"cublasLt{kind}SetAttribute")(made, number, byref(value), size))
            return made

        def matrix(tensor: Tensor) -> tuple[c_void_p, c_void_p]:
            _, columns, rows = tensor.shape
            batch = {_BATCH_COUNT: c_int(self.batch), _BATCH_STRIDE: c_int64(rows * columns)}
            shape = c_uint64(rows), c_uint64(columns), c_int64(rows)
            return c_void_p(tensor.data_ptr()), described("MatrixLayout", batch, _CODES[tensor.dtype], *shape)

        attributes: dict[int, Any] = {
            _TRANSPOSE_A: c_int(product.transpose_a),
            _TRANSPOSE_B: c_int(product.transpose_b),
        }
        if product.type.startswith("fp8"):
            attributes[_FAST_SUMS] = ctypes.c_int8(1)
        operation = described("MatmulDesc", attributes, compute, _CODES[scalar])
        wishes = {_WORKSPACE_LIMIT: c_uint64(2 * product.m * product.n)}
        if not product.tensor_cores:
            wishes[_IMPLEMENTATIONS] = c_uint64(~_TENSOR_CORES)
        a, b, c = matrix(self.a), matrix(self.b), matrix(output)
        found, count = (_Heuristic * _CANDIDATES)(), c_int()
        asked = (handle, operation, a[1], b[1], c[1], c[1], described("MatmulPreference", wishes))
        _succeed(lt.cublasLtMatmulAlgoGetHeuristic(*asked, _CANDIDATES if tune else 1, found, byref(count)))
        if not count.value:
            raise CannotTest("cuBLASLt has no kernel for it on this GPU")
        workspace = self.device.empty(max(256, *(each.workspace for each in found[: count.value])), dtype=torch.uint8)
        fixed = (handle, operation, _scalar(1, scalar), *a, *b, _scalar(0, scalar), *c, *c)

        def multiply(choice: _Heuristic) -> None:
            scratch = c_void_p(workspace.data_ptr()), c_size_t(choice.workspace)
            _succeed(lt.cublasLtMatmul(*fixed, byref(choice), *scratch, None))

        candidates = [partial(multiply, choice) for choice in found[: count.value]]
        if not tune:
            return candidates[0]
        return min(candidates, key=lambda call: min(self.device.clock(call, _TUNING_CALLS) for _ in range(2)))


@cache
def _handle(library: str, create: str) -> c_void_p:
    """Our own, on the default stream, so that its settings never reach torch's."""
    _succeed(getattr(cuda.library(library), create)(byref(handle := c_void_p())))
    return handle


def _scalar(value: int, dtype: torch.dtype) -> Any:
    forms: dict[torch.dtype, Any] = {
        torch.float16: ctypes.c_uint16(0x3C00 * value),
        torch.float64: c_double(value),
        torch.int32: c_int(value),
    }
    return byref(forms.get(dtype, (c_float * 2)(value, 0)))


def _succeed(status: int) -> None:
    if status in (7, 8, _NOT_SUPPORTED):  # an invalid value, or a feature that this architecture lacks
        raise CannotTest(f"cuBLAS does not offer it on this GPU (status {status})")
    if status:
        raise RuntimeError(f"cuBLAS failed with status {status}")
