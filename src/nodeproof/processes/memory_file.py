"""A file with no name, which needs no folder that can be written."""

import ctypes
import os
import tempfile

# conda-forge's Python lacks os.memfd_create, and glibc lacks the function before 2.27, so the kernel is asked directly.
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "ppc64le": 360}
_CLOSE_ON_EXEC = 1


def open_memory_file() -> int:
    """Its descriptor."""
    if number := _MEMFD_CREATE.get(os.uname().machine):
        descriptor: int = ctypes.CDLL(None).syscall(ctypes.c_long(number), b"nodeproof", ctypes.c_long(_CLOSE_ON_EXEC))
        if descriptor >= 0:
            return descriptor
    with tempfile.TemporaryFile() as file:  # another processor, or a sandbox that refuses the call
        return os.dup(file.fileno())
