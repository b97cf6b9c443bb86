"""Inputs for a convolution, and the test of its output against the CPU's."""

import torch
from torch import Tensor

from nodeproof.device.clock import Operation
from nodeproof.device.convolution import convolve_with_torch, prepare_convolution
from nodeproof.device.device import Device
from nodeproof.device.shapes import Convolution

_TOLERANCE = 0.05  # of the answer's root mean square: Winograd's and Fourier's methods round in 16 bits or TF32


class ConvolutionOperands:
    def __init__(self, case: Convolution, device: Device, seed: int) -> None:
        self._case = case
        self._device = device
        generator = torch.Generator().manual_seed(seed)
        first, second, output = map(case.shape_of, case.roles)
        self._first = torch.randint(-1, 2, first, generator=generator).float()
        self._second = torch.randint(-1, 2, second, generator=generator).float()
        self.output_shape = output
        self.output_type = torch.float16 if case.half else torch.float32

    def convolver(self, output: Tensor) -> Operation:
        return prepare_convolution(self._device, self._case, self._first, self._second, output)

    def is_right(self, output: Tensor) -> bool:
        expected = convolve_with_torch(self._case, self._first, self._second)
        slack = _TOLERANCE * float(expected.square().mean().sqrt())
        return torch.allclose(output.float().cpu(), expected, rtol=0, atol=slack)
