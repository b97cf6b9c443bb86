from typing import get_args

import pytest
import torch

from nodeproof.device.device import Device
from nodeproof.device.shapes import Gemm, Type
from nodeproof.verify.library_gemm import GemmOperands


@pytest.mark.parametrize("type", get_args(Type))
@pytest.mark.parametrize("transposed", [False, True])
def test_every_element_of_a_product_is_held_to_the_cpus_answer(type, transposed):
    gemm = Gemm(type=type, m=70, n=72, k=48, batch=2, transpose_a=transposed, transpose_b=transposed)
    operands = GemmOperands(gemm, Device.cpu(), seed=3)
    output = torch.empty(2, 72, 70, dtype=operands.output_type)
    operands.multiplier(output, tune=False)()
    assert operands.is_right(output)
    output[1, 71, 69] += 2
    assert not operands.is_right(output)


def test_fast_fp8_sums_may_stall_but_not_disagree():
    operands = GemmOperands(Gemm(type="fp8-e4m3", m=4, n=4, k=16384, constant=True), Device.cpu(), seed=0)
    outputs = [torch.full((1, 4, 4), value, dtype=torch.float16) for value in (32768, 16384, 0, 40000, 32768)]
    outputs[-1][0, 1, 1] = 16384
    assert list(map(operands.is_right, outputs)) == [True, True, False, False, False]
