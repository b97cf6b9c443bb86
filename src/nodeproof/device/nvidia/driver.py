"""Load and launch kernels, and start copies, through the CUDA driver."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_uint, c_uint64, c_void_p
from functools import cache

import torch

from nodeproof.device.clock import Operation
from nodeproof.device.nvidia.nvrtc import cached_module

LIBRARY = "libcuda.so.1"
_MAX_DYNAMIC_SHARED_SIZE = 8  # CUfunction_attribute
_MAX_SHARED_MEMORY_OPTIN = 97  # CUdevice_attribute


@cache
def _driver() -> ctypes.CDLL:
    driver = ctypes.CDLL(LIBRARY)
    driver.cuLaunchKernel.argtypes = [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p]
    return driver


def succeed(status: int) -> None:
    """Raise an error in the driver's own words, by which a fault of the hardware is known."""
    if status:
        message = c_char_p()
        _driver().cuGetErrorString(status, byref(message))
        raise RuntimeError(f"CUDA error: {(message.value or b'unknown').decode()}")


@cache
def _load_module(module: str, ordinal: int) -> c_void_p:
    major, minor = torch.cuda.get_device_capability(ordinal)
    handle = c_void_p()
    succeed(_driver().cuModuleLoadData(byref(handle), cached_module(module, 10 * major + minor)))
    return handle


def load_function(module: str, name: str, shared_bytes: int = 0) -> c_void_p:
    """A kernel on the current GPU, which may take so much shared memory."""
    function = c_void_p()
    loaded = _load_module(module, torch.cuda.current_device())
    succeed(_driver().cuModuleGetFunction(byref(function), loaded, name.encode()))
    if shared_bytes:
        succeed(_driver().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE, shared_bytes))
    return function


def max_shared_bytes() -> int:
    device = c_int()
    size = c_int()
    succeed(_driver().cuCtxGetDevice(byref(device)))
    succeed(_driver().cuDeviceGetAttribute(byref(size), _MAX_SHARED_MEMORY_OPTIN, device))
    return size.value


def prepare_launch(
    function: c_void_p, words: Sequence[int], blocks: int, threads: int, shared_bytes: int, *, keep_alive: object
) -> Operation:
    """On the current stream. `keep_alive` holds the tensors whose addresses are among the words."""
    launch = _driver().cuLaunchKernel
    values = [c_uint64(word) for word in words]
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    stream = torch.cuda.current_stream().cuda_stream

    def run(_keep_alive: object = (values, keep_alive)) -> None:
        succeed(launch(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, pointers, None))

    return run


def prepare_copy(target: int, source: int, size: int, stream: int) -> Operation:
    """Between two addresses, on the host or on any GPU."""
    copy = _driver().cuMemcpyAsync
    arguments = [c_uint64(word) for word in (target, source, size, stream)]

    def run() -> None:
        if status := copy(*arguments):
            succeed(status)

    return run
