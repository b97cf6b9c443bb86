"""Compile our kernels with NVRTC, and launch them. With device.py, this is the seam to the GPU's vendor.

NVRTC and the driver are called through ctypes. The official bindings serve one major version of CUDA each, while
the NVRTC that is sure to suit this driver is whichever came with the user's torch.
"""

import contextlib
import ctypes
import hashlib
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from importlib.resources import files
from pathlib import Path

import torch

from nodeproof.errors import CannotTest, InputError
from nodeproof.support.files import write_atomically

Launch = Callable[[], None]

_MAX_DYNAMIC_SHARED_SIZE = 8  # CUfunction_attribute
_MAX_SHARED_MEMORY_OPTIN = 97  # CUdevice_attribute


@cache
def library(name: str) -> ctypes.CDLL:
    """A CUDA library of the version that torch was built with."""
    file = f"lib{name}.so.{(torch.version.cuda or '').partition('.')[0]}"
    shipped = (str(path) for folder in sys.path for path in Path(folder).glob(f"nvidia/*/lib/{file}"))
    with contextlib.suppress(OSError):
        return ctypes.CDLL(file)  # torch has usually loaded it already
    for path in shipped:
        return ctypes.CDLL(path)
    raise CannotTest(f"{file}, which comes with every CUDA build of torch, was not found", "torch-unusable")


@cache
def _driver() -> ctypes.CDLL:
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuLaunchKernel.argtypes = [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p]
    return driver


def _succeed(status: int) -> None:
    if status:
        message = c_char_p()
        _driver().cuGetErrorString(status, byref(message))
        raise RuntimeError(f"CUDA error: {(message.value or b'unknown').decode()}")


def _source(module: str) -> bytes:
    """Of kernels/NAME.cu. The module "a+b" is two such files, one after the other."""
    return b"".join(
        files("nodeproof.device").joinpath("kernels", f"{name}.cu").read_bytes() for name in module.split("+")
    )


def compile_module(module: str, architecture: int) -> bytes:
    """Machine code for one architecture, such as 90. A driver loads that even if it is older than NVRTC."""
    nvrtc, program, size = library("nvrtc"), c_void_p(), c_size_t()
    nvrtc.nvrtcCreateProgram(byref(program), _source(module), f"{module}.cu".encode(), 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, 1, (c_char_p * 1)(f"--gpu-architecture=sm_{architecture}".encode())):
            nvrtc.nvrtcGetProgramLogSize(program, byref(size))
            nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value + 1))
            raise CannotTest(f"NVRTC cannot compile {module}.cu for sm_{architecture}: {log.value.decode().strip()}")
        nvrtc.nvrtcGetCUBINSize(program, byref(size))
        nvrtc.nvrtcGetCUBIN(program, code := ctypes.create_string_buffer(size.value))
        return code.raw
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def cached_module(module: str, architecture: int) -> bytes:
    """A cache entry starts with its own hash, since damaged code would look like a faulty GPU."""
    key = hashlib.sha256(_source(module) + f"{architecture} {torch.version.cuda}".encode()).hexdigest()[:24]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path.home can raise)
    path = Path(home) / "nodeproof" / f"{module}-{key}.cubin"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == hashlib.sha256(entry[32:]).digest():
            return entry[32:]
    code = compile_module(module, architecture)
    with contextlib.suppress(InputError):  # a read-only home only costs time
        write_atomically(path, hashlib.sha256(code).digest() + code)
    return code


@cache
def _loaded(module: str, ordinal: int) -> c_void_p:
    major, minor = torch.cuda.get_device_capability(ordinal)
    handle = c_void_p()
    _succeed(_driver().cuModuleLoadData(byref(handle), cached_module(module, 10 * major + minor)))
    return handle


def max_shared_bytes() -> int:
    """The most shared memory that one block may take on the current device."""
    device, size = c_int(), c_int()
    _succeed(_driver().cuCtxGetDevice(byref(device)))
    _succeed(_driver().cuDeviceGetAttribute(byref(size), _MAX_SHARED_MEMORY_OPTIN, device))
    return size.value


def kernel(
    module: str, name: str, *arguments: torch.Tensor | int, blocks: int, threads: int, shared_bytes: int = 0
) -> Launch:
    """A launch on the current device and stream, prepared once. Every parameter of our kernels is 8 bytes wide."""
    function, launch = c_void_p(), _driver().cuLaunchKernel
    _succeed(
        _driver().cuModuleGetFunction(byref(function), _loaded(module, torch.cuda.current_device()), name.encode())
    )
    if shared_bytes:
        _succeed(_driver().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE, shared_bytes))
    values = [c_uint64(value if isinstance(value, int) else value.data_ptr()) for value in arguments]
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    stream = torch.cuda.current_stream().cuda_stream

    def run(_keep_alive: object = (values, arguments)) -> None:
        _succeed(launch(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, pointers, None))

    return run
