"""Find the CUDA libraries that came with torch."""

import contextlib
import ctypes
import sys
from functools import cache
from pathlib import Path

import torch

from nodeproof.errors import CannotTest


@cache
def library(name: str) -> ctypes.CDLL:
    """A CUDA library of the version that torch was built with."""
    major = (torch.version.cuda or "").partition(".")[0]
    file = f"lib{name}.so.{major}"
    with contextlib.suppress(OSError):
        return ctypes.CDLL(file)  # torch has usually loaded it already
    shipped = (path for folder in sys.path for path in Path(folder).glob(f"nvidia/*/lib/{file}"))
    path = next(shipped, None)
    if path is None:
        raise CannotTest(f"{file}, which comes with every CUDA build of torch, was not found", "torch-unusable")
    return ctypes.CDLL(str(path))
