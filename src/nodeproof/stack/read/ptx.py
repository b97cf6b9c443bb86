"""A PTX file, as `nvcc -ptx` writes it."""

import re
from collections import Counter

from nodeproof.catalog.dotted import Dotted
from nodeproof.errors import InputError
from nodeproof.stack.model import GpuCode, Stack
from nodeproof.stack.read.source import StackInput
from nodeproof.stack.targets import Target


def is_ptx(source: StackInput) -> bool:
    return source.any_line(r"\.version\s+\d") and source.any_line(r"\.target\s")


def read_ptx(source: StackInput, stack: Stack) -> None:
    head = "\n".join(line.text for line in source.lines[:100])
    version = re.search(r"^\.version\s+(\d{1,2}\.\d{1,2})", head, re.MULTILINE)
    named = re.search(r"^\.target\s+sm_([1-9]\d{1,2})([af]?)", head, re.MULTILINE)
    if version is None or named is None:
        raise InputError("is PTX without a .version and a .target", source.path)
    target = Target(ptx=True, number=int(named[1]), suffix=named[2], isa=Dotted(version[1]))
    origin = next(line.origin for line in source.lines if line.text.startswith(".target"))
    stack.code.append(GpuCode(name=source.path.name, origin=origin, containers=Counter([frozenset([target])])))
