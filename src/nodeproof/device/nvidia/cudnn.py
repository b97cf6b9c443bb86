"""Convolutions through cuDNN's own interface."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from functools import cache

import torch
from torch import Tensor

from nodeproof.device.clock import Operation
from nodeproof.device.shapes import Convolution, Role
from nodeproof.errors import CannotTest

_PASS_NAMES = {"forward": "Forward", "data": "BackwardData", "filter": "BackwardFilter"}
_DATA_TYPES = {torch.float32: 0, torch.float16: 2}
_CROSS_CORRELATION = 1
_NCHW = 0
_LEAST_WORKSPACE = 256


def prepare_convolution(case: Convolution, first: Tensor, second: Tensor, output: Tensor) -> Operation:
    """It copies the inputs to the output's GPU, in the output's type."""
    cudnn, handle = _library()
    name = _PASS_NAMES[case.direction]
    a_layout, b_layout, c_layout = (_describe_tensor(case, role, output.dtype) for role in case.roles)
    convolution = _describe_convolution(case)
    problem = (handle, a_layout, b_layout, convolution, c_layout)

    algorithm = case.algorithm
    if algorithm is None:
        fastest = (c_int * 16)()  # room for one result, which starts with its algorithm
        _succeed(getattr(cudnn, f"cudnnFindConvolution{name}Algorithm")(*problem, 1, byref(c_int()), fastest))
        algorithm = fastest[0]
    size = c_size_t()
    _succeed(getattr(cudnn, f"cudnnGetConvolution{name}WorkspaceSize")(*problem, algorithm, byref(size)))

    tensors = [tensor.to(output.device, output.dtype) for tensor in (first, second)]
    tensors += [torch.empty(max(size.value, _LEAST_WORKSPACE), dtype=torch.uint8, device=output.device), output]
    a, b, workspace, c = (c_void_p(tensor.data_ptr()) for tensor in tensors)
    alpha = byref(c_float(1))
    beta = byref(c_float(0))
    function = getattr(cudnn, f"cudnnConvolution{name}")
    arguments = (handle, alpha, a_layout, a, b_layout, b, convolution, algorithm, workspace, size, beta, c_layout, c)

    def convolve(_keep_alive: object = tensors) -> None:
        _succeed(function(*arguments))

    return convolve


def _describe_tensor(case: Convolution, role: Role, dtype: torch.dtype) -> c_void_p:
    cudnn, _ = _library()
    descriptor = c_void_p()
    if role == "filters":
        _succeed(cudnn.cudnnCreateFilterDescriptor(byref(descriptor)))
        _succeed(cudnn.cudnnSetFilter4dDescriptor(descriptor, _DATA_TYPES[dtype], _NCHW, *case.shape_of(role)))
    else:
        _succeed(cudnn.cudnnCreateTensorDescriptor(byref(descriptor)))
        _succeed(cudnn.cudnnSetTensor4dDescriptor(descriptor, _NCHW, _DATA_TYPES[dtype], *case.shape_of(role)))
    return descriptor


def _describe_convolution(case: Convolution) -> c_void_p:
    cudnn, _ = _library()
    descriptor = c_void_p()
    accumulate_type = _DATA_TYPES[torch.float16 if case.half_sums else torch.float32]
    geometry = (*case.padding, *case.stride, *case.dilation)
    _succeed(cudnn.cudnnCreateConvolutionDescriptor(byref(descriptor)))
    _succeed(cudnn.cudnnSetConvolution2dDescriptor(descriptor, *geometry, _CROSS_CORRELATION, accumulate_type))
    _succeed(cudnn.cudnnSetConvolutionMathType(descriptor, int(case.tensor_cores)))
    return descriptor


@cache
def _library() -> tuple[ctypes.CDLL, c_void_p]:
    """The cuDNN that torch has loaded, and a handle on the default stream."""
    try:
        cudnn = ctypes.CDLL(f"libcudnn.so.{(torch.backends.cudnn.version() or 0) // 10000}")
    except OSError as error:
        raise CannotTest(f"cuDNN 9 or later was not found: {error}") from error
    handle = c_void_p()
    _succeed(cudnn.cudnnCreate(byref(handle)))
    return cudnn, handle


def _succeed(status: int) -> None:
    if status // 1000 in (2, 3):  # a bad parameter, or not supported
        raise CannotTest(f"cuDNN does not offer it on this GPU (status {status})")
    if status:
        raise RuntimeError(f"cuDNN failed with status {status}")
