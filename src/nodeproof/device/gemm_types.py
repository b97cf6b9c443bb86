"""The tensor types behind each type of GEMM in shapes.py."""

from typing import NamedTuple

import torch


class GemmTypes(NamedTuple):
    a: torch.dtype
    b: torch.dtype
    output: torch.dtype
    scalar: torch.dtype  # of alpha and beta


E4M3 = torch.float8_e4m3fn
E5M2 = torch.float8_e5m2
GEMM_TYPES = {
    "fp64": GemmTypes(torch.float64, torch.float64, torch.float64, torch.float64),
    "fp32": GemmTypes(torch.float32, torch.float32, torch.float32, torch.float32),
    "tf32": GemmTypes(torch.float32, torch.float32, torch.float32, torch.float32),
    "fp16": GemmTypes(torch.float16, torch.float16, torch.float16, torch.float32),
    "fp16-sums": GemmTypes(torch.float16, torch.float16, torch.float16, torch.float16),
    "bf16": GemmTypes(torch.bfloat16, torch.bfloat16, torch.bfloat16, torch.float32),
    "fp8-e4m3": GemmTypes(E4M3, E4M3, torch.float16, torch.float32),
    "fp8-e5m2": GemmTypes(E5M2, E4M3, torch.float16, torch.float32),
    "int8": GemmTypes(torch.int8, torch.int8, torch.int32, torch.int32),
    "int8-narrow": GemmTypes(torch.int8, torch.int8, torch.int8, torch.float32),
    "complex64": GemmTypes(torch.complex64, torch.complex64, torch.complex64, torch.complex64),
}
