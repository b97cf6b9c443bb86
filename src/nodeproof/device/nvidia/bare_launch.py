"""Single launches of an empty kernel, with as little of Python in the timed span as can be had.

One launch takes microseconds, so each call to the driver has its arguments converted beforehand and keeps the
interpreter's lock. Every launch's status is still read, and so is that of the wait for it.
"""

import ctypes
import time
from ctypes import byref, c_float, c_uint, c_void_p
from functools import partial

import torch

from nodeproof.device.nvidia import cuda


class _Configuration(ctypes.Structure):
    _fields_ = (("shape", c_uint * 6), ("shared", c_uint), ("stream", c_void_p), ("more", c_void_p), ("count", c_uint))


class BareLaunch:
    def __init__(self) -> None:
        driver = self._driver = ctypes.PyDLL("libcuda.so.1")
        module, function, self._start, self._end = (c_void_p() for _ in range(4))
        major, minor = torch.cuda.get_device_capability()
        status = (
            driver.cuModuleLoadData(byref(module), cuda.cached_module("transfers", 10 * major + minor))
            or driver.cuModuleGetFunction(byref(function), module, b"nothing")
            or driver.cuEventCreate(byref(self._start), 0)
            or driver.cuEventCreate(byref(self._end), 0)
        )
        if status:
            raise RuntimeError(f"CUDA error {status} while loading a kernel")
        one_thread = byref(_Configuration(shape=(c_uint * 6)(*[1] * 6)))
        self._launch = partial(driver.cuLaunchKernelEx, one_thread, _converted(function), None, None)

    def by_events(self, count: int) -> float:
        """Seconds between an event before each launch and one after it, summed."""
        driver, start, end, launch = self._driver, _converted(self._start), _converted(self._end), self._launch
        record, wait, elapsed = driver.cuEventRecord, driver.cuEventSynchronize, driver.cuEventElapsedTime
        milliseconds, total = c_float(), 0.0
        for _ in range(count):
            record(start, None)
            launched = launch()
            record(end, None)
            if status := launched or wait(end) or elapsed(byref(milliseconds), start, end):
                raise RuntimeError(f"CUDA error {status} while timing a kernel")
            total += milliseconds.value
        return total / 1000

    def by_wall_clock(self, count: int) -> float:
        launch, wait = self._launch, self._driver.cuCtxSynchronize
        start = time.perf_counter()
        for _ in range(count):
            if status := launch() or wait():
                raise RuntimeError(f"CUDA error {status} while timing a kernel")
        return time.perf_counter() - start


def _converted(handle: c_void_p) -> object:
    return c_void_p.from_param(handle.value)
