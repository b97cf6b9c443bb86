"""List the cubin and PTX targets in a binary, in one pass and without unpacking any GPU code.

nvcc embeds one container for each source file; a container has one entry for each target. Containers are found by their
headers rather than through ELF's section table: that table comes last, and a library inside a wheel cannot be rewound
without inflating it again. Static archives and bare fatbins then need no code of their own.
"""

import re
import struct
from collections import Counter
from dataclasses import dataclass, field
from typing import IO

from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.model import Containers
from nodeproof.stack.targets import Target
from nodeproof.support.files import MIB

ELF_MAGIC = b"\x7fELF"
FATBIN_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
MAX_ENTRIES = 500_000

_CONTAINER = struct.Struct("<8xQHH")  # the size of its entries, then the start of the first of them
_ENTRY = struct.Struct("<HHIQ8xHHI8xQ8xQ")
_ELF = struct.Struct("<4xBB2xB9xHI16xQI6xHH2x")
_ENTRY_VERSIONS = (0x0101, 0x0100)
_PTX, _CUBIN = 1, 2
_COMPRESSED = 0x1000 | 0x2000 | 0x8000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_EM_CUDA = 190
_CHUNK = 4 * MIB
_SMALL_CUBIN = 64 * 1024  # only these are looked into
_EMPTY_CUBIN = 1900  # a cubin with a kernel in it is larger than this
_RUNTIME = b"libcudart.so."
_OVERLAP = 32  # longer than anything that is searched for


class DamagedBinary(Exception):
    """The bytes contradict themselves."""


@dataclass
class Scan:
    containers: Containers = field(default_factory=Counter)
    compiler: Dotted | None = None  # the toolkit that built a cubin
    runtime: Dotted | None = None  # the CUDA runtime that it links to
    entries: int = 0


class _Window:
    """A stream that can be looked into and skipped, forwards only."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.stream, self.left = stream, size
        self.data, self.at = b"", 0

    def fill(self, count: int) -> None:
        if len(self.data) - self.at < min(count, self.left):
            self.data, self.at = self.data[self.at :] + self.stream.read(max(count, _CHUNK)), 0
            if len(self.data) < min(count, self.left):
                raise DamagedBinary("it is shorter than its stated size")

    def peek(self, count: int) -> bytes:
        self.fill(count)
        return self.data[self.at : self.at + count]

    def skip(self, count: int) -> None:
        self.left -= count
        self.at += count
        if self.at > len(self.data):
            self.stream.seek(self.at - len(self.data), 1)
            self.data, self.at = b"", 0


def scan_binary(stream: IO[bytes], size: int) -> Scan:
    window, scan = _Window(stream, size), Scan()
    head = window.peek(_ELF.size)
    if head.startswith(ELF_MAGIC) and _check_elf(head, size) == _EM_CUDA:
        return _scan_cubin(window.peek(_SMALL_CUBIN))
    if head.startswith(FATBIN_MAGIC[:4]):
        _read_container(window, scan)
    while window.left >= _CONTAINER.size:
        window.fill(2 * _OVERLAP)
        found = window.data.find(FATBIN_MAGIC, window.at)
        _note_runtime(window.data, window.at, len(window.data) if found < 0 else found, scan)
        if found < 0:
            window.skip(max(len(window.data) - window.at - _OVERLAP, 1))
            continue
        window.skip(found - window.at)
        # Code that handles fatbins holds the magic number too, but no entry after it.
        if window.left >= _CONTAINER.size and _CONTAINER.unpack(window.peek(_CONTAINER.size))[2] in _ENTRY_VERSIONS:
            _read_container(window, scan)
        else:
            _count(scan)
            window.skip(len(FATBIN_MAGIC))
    return scan


def _count(scan: Scan) -> None:
    scan.entries += 1
    if scan.entries > MAX_ENTRIES:
        raise DamagedBinary(f"it has more than the limit of {MAX_ENTRIES:,} fatbin entries")


def _check_elf(head: bytes, size: int) -> int:
    """Refuse an ELF file that has lost its end, and give its machine type."""
    if len(head) < _ELF.size:
        raise DamagedBinary("it is cut short inside its ELF header")
    bits, order, _, machine, _, sections_at, _, section_size, sections = _ELF.unpack(head)
    if (bits, order) != (2, 1):
        raise DamagedBinary("it is not a 64-bit little-endian ELF file")
    if (end := sections_at + section_size * sections) > size:
        raise DamagedBinary(f"it is cut short: its header describes {end:,} bytes, and there are {size:,}")
    return int(machine)


def _note_runtime(data: bytes, start: int, end: int, scan: Scan) -> None:
    if scan.runtime is None and (found := data.find(_RUNTIME, start, end)) >= 0:
        match = re.match(rb"(\d\d?(?:\.\d)?)\0", data[found + len(_RUNTIME) : found + _OVERLAP])
        scan.runtime = Dotted(match[1].decode()).short if match else None


def _read_container(window: _Window, scan: Scan) -> None:
    _count(scan)
    left = _CONTAINER.unpack(window.peek(_CONTAINER.size))[0] if window.left >= _CONTAINER.size else window.left
    if left > window.left - 16:
        raise DamagedBinary(f"it is cut short: a fatbin container claims {left:,} bytes, and {window.left:,} are left")
    window.skip(16)
    targets, has_kernels = set(), []
    while left:
        _count(scan)
        if left < _ENTRY.size:
            raise DamagedBinary("a fatbin container ends inside the header of an entry")
        kind, _, header, payload, minor, major, number, flags, unpacked = _ENTRY.unpack(window.peek(_ENTRY.size))
        if header < 48 or header + payload > left or (kind in (_PTX, _CUBIN) and not 10 <= number < 1000):
            raise DamagedBinary("a fatbin entry has an impossible size or target")
        window.skip(header)
        suffix = next((suffix for flag, suffix in _SUFFIXES.items() if flags & flag), "")
        if kind == _PTX:
            targets.add(Target(True, number, suffix, Dotted.of(major, minor)))
        elif kind == _CUBIN:
            targets.add(Target(False, number, suffix))
            if flags & _COMPRESSED:
                has_kernels.append(not 0 < unpacked < _EMPTY_CUBIN)
            elif payload <= _SMALL_CUBIN:
                cubin = window.peek(payload)
                has_kernels.append(b".text." in cubin)
                scan.compiler = scan.compiler or _compiler_of(cubin)
            else:
                has_kernels.append(True)
                scan.compiler = scan.compiler or _compiler_of(window.peek(_SMALL_CUBIN))
        window.skip(payload)
        left -= header + payload
    # Linking with nvcc adds a container without kernels, for a target that nobody asked for.
    if targets and (any(has_kernels) or not has_kernels):
        scan.containers[frozenset(targets)] += 1


def _compiler_of(cubin: bytes) -> Dotted | None:
    if match := re.search(rb"Cuda compilation tools, release (\d\d?\.\d\d?)", cubin):
        return Dotted(match[1].decode())
    if cubin.startswith(ELF_MAGIC) and len(cubin) >= _ELF.size:
        version = _ELF.unpack_from(cubin)[4]  # before CUDA 13, ELF's version field is the toolkit's: 118 for 11.8
        return Dotted.of(*divmod(version, 10)) if 50 <= version < 130 else None
    return None


def _scan_cubin(cubin: bytes) -> Scan:
    _, _, abi, _, _, _, flags, _, _ = _ELF.unpack_from(cubin)
    number = (flags >> 8 if abi >= 8 else flags) & 0xFF
    if number < 10:
        raise DamagedBinary("the cubin names no target")
    named = re.search(rb"-arch sm_\d+([af])", cubin)
    suffix = named[1].decode() if named else "a" if abi < 8 and flags & 0x800 else ""
    return Scan(Counter([frozenset([Target(False, number, suffix)])]), _compiler_of(cubin))
