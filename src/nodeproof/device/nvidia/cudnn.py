"""One convolution with a named algorithm, through cuDNN's own interface. torch chooses algorithms by itself."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import grad

from nodeproof.device.clock import Operation
from nodeproof.device.device import Device
from nodeproof.errors import CannotTest

if TYPE_CHECKING:
    from nodeproof.device.shapes import Convolution

# cuDNN's name for each pass, and its two inputs and output among images x, filters w and features y.
_PASSES = {"forward": ("Forward", "xwy"), "data": ("BackwardData", "wyx"), "filter": ("BackwardFilter", "xyw")}
_CODES = {torch.float32: 0, torch.float16: 2}
_CROSS_CORRELATION = 1
_TOLERANCE = 0.05  # of the answer's root mean square: Winograd's and Fourier's methods round in 16 bits or TF32


class ConvolutionTensors:
    def __init__(self, case: "Convolution", device: Device, seed: int) -> None:
        self.case, self.device = case, device
        self.dtype = torch.float16 if case.half else torch.float32
        self.shapes = {"x": case.images, "w": case.filters, "y": case.features}
        generator, roles = torch.Generator().manual_seed(seed), _PASSES[case.direction][1]
        self._inputs = [torch.randint(-1, 2, self.shapes[role], generator=generator).float() for role in roles[:2]]
        self.output_shape = self.shapes[roles[2]]

    def _on_cpu(self) -> Tensor:
        case, (first, second) = self.case, self._inputs
        geometry: dict[str, Any] = {"stride": case.stride, "padding": case.padding, "dilation": case.dilation}
        if case.direction == "forward":
            return torch.nn.functional.conv2d(first, second, **geometry)
        if case.direction == "data":
            return torch.as_tensor(grad.conv2d_input(case.images, first, second, **geometry))
        return torch.as_tensor(grad.conv2d_weight(first, case.filters, second, **geometry))

    def is_right(self, output: Tensor) -> bool:
        expected = self._on_cpu()
        slack = _TOLERANCE * float(expected.square().mean().sqrt())
        return torch.allclose(output.float().cpu(), expected, rtol=0, atol=slack)

    def convolver(self, output: Tensor) -> Operation:
        if not self.device.is_cuda:
            return lambda: output.copy_(self._on_cpu())
        case, (cudnn, handle), (name, roles) = self.case, _library(), _PASSES[self.case.direction]
        first, second, last = (self._describe(role) for role in roles)
        _succeed(cudnn.cudnnCreateConvolutionDescriptor(byref(convolution := c_void_p())))
        geometry = (*case.padding, *case.stride, *case.dilation, _CROSS_CORRELATION, 2 * case.half_sums)
        _succeed(cudnn.cudnnSetConvolution2dDescriptor(convolution, *geometry))
        _succeed(cudnn.cudnnSetConvolutionMathType(convolution, int(case.tensor_cores)))
        problem, algorithm = (handle, first, second, convolution, last), case.algorithm
        if algorithm is None:
            fastest = (c_int * 16)()  # room for one result, which starts with its algorithm
            _succeed(getattr(cudnn, f"cudnnFindConvolution{name}Algorithm")(*problem, 1, byref(c_int()), fastest))
            algorithm = fastest[0]
        _succeed(
            getattr(cudnn, f"cudnnGetConvolution{name}WorkspaceSize")(*problem, algorithm, byref(size := c_size_t()))
        )
        tensors = [tensor.to(self.device.torch, self.dtype) for tensor in self._inputs]
        tensors += [self.device.empty(max(size.value, 256), dtype=torch.uint8), output]
        a, b, workspace, c = (c_void_p(tensor.data_ptr()) for tensor in tensors)
        one, zero, function = byref(c_float(1)), byref(c_float(0)), getattr(cudnn, f"cudnnConvolution{name}")
        arguments = (handle, one, first, a, second, b, convolution, algorithm, workspace, size, zero, last, c)

        def convolve(_keep_alive: object = tensors) -> None:
            _succeed(function(*arguments))

        return convolve

    def _describe(self, role: str) -> c_void_p:
        cudnn, made, code, planar = _library()[0], c_void_p(), _CODES[self.dtype], 0
        if role == "w":
            _succeed(cudnn.cudnnCreateFilterDescriptor(byref(made)))
            _succeed(cudnn.cudnnSetFilter4dDescriptor(made, code, planar, *self.shapes[role]))
        else:
            _succeed(cudnn.cudnnCreateTensorDescriptor(byref(made)))
            _succeed(cudnn.cudnnSetTensor4dDescriptor(made, planar, code, *self.shapes[role]))
        return made


@cache
def _library() -> tuple[ctypes.CDLL, c_void_p]:
    """The cuDNN that torch has loaded, and a handle on the default stream."""
    try:
        cudnn = ctypes.CDLL(f"libcudnn.so.{(torch.backends.cudnn.version() or 0) // 10000}")
    except OSError as error:
        raise CannotTest(f"cuDNN 9 or later was not found: {error}") from error
    _succeed(cudnn.cudnnCreate(byref(handle := c_void_p())))
    return cudnn, handle


def _succeed(status: int) -> None:
    if status // 1000 in (2, 3):  # a bad parameter, or not supported
        raise CannotTest(f"cuDNN does not offer it on this GPU (status {status})")
    if status:
        raise RuntimeError(f"cuDNN failed with status {status}")
