"""Wheels, libraries and object files: the GPU code that is really in them."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nodeproof.catalog.cuda import cuda_for_ptx, cuda_tables
from nodeproof.errors import InputError
from nodeproof.stack.fatbin import DamagedBinary, Scan, scan_binary
from nodeproof.stack.model import GpuCode, Incompatibility, Origin, Package, Stack
from nodeproof.stack.read.pip import installed_package
from nodeproof.stack.versions import parse_version
from nodeproof.support.files import GIB, MIB

SIZE_LIMIT = 8 * GIB  # of a binary, or of a wheel's binaries once unpacked
RATIO_LIMIT = 100  # real libraries shrink to a half or a fifth
_BINARY_NAME = re.compile(r"\.(so(\.[\w.]+)?|a|o|cubin|fatbin)$")
_MAIN_SHARE = 0.75
_THREADS = 4  # inflating is most of the work, and zlib does it outside the interpreter's lock


@contextmanager
def _refusing(path: Path, part: str = "") -> Iterator[None]:
    try:
        yield
    except (DamagedBinary, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise InputError(f"{part} is damaged or incomplete: {error}".strip(), path) from error
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from error


def _check_size(size: int, path: Path) -> None:
    if size > SIZE_LIMIT:
        raise InputError(f"holds {size / GIB:,.1f} GiB of code, more than the limit of {SIZE_LIMIT // GIB} GiB", path)


def scan_file(path: Path) -> Scan:
    with _refusing(path), path.open("rb") as stream:
        size = path.stat().st_size
        _check_size(size, path)
        return scan_binary(stream, size)


def code_of(by_library: dict[str, Scan], name: str, origin: Origin, package: str = "") -> GpuCode | None:
    libraries = {library: scan.containers for library, scan in by_library.items() if scan.containers}
    scans = [by_library[library] for library in libraries]
    if not scans:
        return None
    containers = sum((scan.containers for scan in scans), Counter())
    targets = {target for targets in containers for target in targets}
    # With no compiler's mark, the code is at least as new as its runtime, its PTX and its targets.
    hints = [scan.compiler or scan.runtime for scan in scans]
    if not any(scan.compiler for scan in scans):
        hints += [cuda_for_ptx(target.isa) for target in targets if target.isa]
    if not any(hints):
        numbers = {target.capability for target in targets}
        hints = [row.first_cuda for row in cuda_tables().architectures if row.capability in numbers]
    cuda = max(filter(None, hints), default=None)
    # Where one library is nearly all of the code it decides: torch runs on a T4, though its MAGMA library does not.
    main = max(libraries.values(), key=Counter.total)
    containers = main if main.total() >= _MAIN_SHARE * containers.total() else containers
    return GpuCode(name=name, origin=origin, containers=containers, libraries=libraries, cuda=cuda, package=package)


def read_library(path: Path, stack: Stack) -> None:
    _add(code_of({path.name: scan_file(path)}, path.name, Origin(str(path))), path, stack)


def _add(code: GpuCode | None, path: Path, stack: Stack) -> None:
    if code:
        stack.code.append(code)
    elif not stack.packages:
        message = f"{path.name} holds no CUDA code, neither cubins nor PTX, and names no GPU software."
        stack.problems.append(Incompatibility("other", message, Origin(str(path)), certain=False))


def read_wheel(path: Path, stack: Stack) -> None:
    with _refusing(path), zipfile.ZipFile(path) as wheel:
        members = [member for member in wheel.infolist() if _BINARY_NAME.search(member.filename)]
        size = sum(member.file_size for member in members)
        _check_size(size, path)
        if size > max(RATIO_LIMIT * path.stat().st_size, 64 * MIB):
            raise InputError(f"unpacks to more than the limit of {RATIO_LIMIT} times its size", path)
        if any(member.flag_bits & 1 for member in wheel.infolist()):
            raise InputError("is encrypted", path)

        def scan_member(member: zipfile.ZipInfo) -> Scan:
            with _refusing(path, member.filename), wheel.open(member) as stream:
                return scan_binary(stream, member.file_size)

        with ThreadPoolExecutor(_THREADS) as pool:
            members.sort(key=lambda member: -member.file_size)
            scans = dict(zip((member.filename for member in members), pool.map(scan_member, members), strict=True))
        origin = Origin(str(path))
        folders = (re.fullmatch(r"([^/-]+)-([^/]+)\.dist-info/METADATA", name) for name in wheel.namelist())
        name, version = next((folder.groups() for folder in folders if folder), (path.name, ""))
        package = installed_package(name, version, origin)
        if package and package.name == "torch" and "torch/version.py" in wheel.namelist():
            with wheel.open("torch/version.py") as stream:
                package = with_torch_version(package, stream.read(MIB).decode(errors="replace"))
    # torchvision and its kind are judged by their own code; a table of torch's says nothing about them.
    if package and package.name not in ("torchvision", "torchaudio"):
        stack.require(package)
    code = code_of(scans, f"{name} {version}".strip(), origin, package.name if package else "")
    if code is None and package and package.version and package.name == "torch":
        stack.packages["torch"] = replace(package, version=parse_version(f"{package.version.public}+cpu"), build="")
    elif code is None and package and package.name == "torchvision":
        stack.problems.append(Incompatibility("cpu-only-build", f"{name} {version} holds no CUDA code.", origin))
    else:
        _add(code, path, stack)


def with_torch_version(package: Package, source: str) -> Package:
    """torch/version.py names the build even where the distribution's version does not. It is matched, not run."""
    version = re.search(r"^__version__ = ['\"]([^'\"]+)", source, re.MULTILINE)
    cuda = re.search(r"^cuda\b[^=\n]*= (?:['\"](\d+\.\d+)|None)", source, re.MULTILINE)
    parsed = (parse_version(version[1]) if version else None) or package.version
    if cuda and parsed and not cuda[1] and not parsed.local:
        parsed = parse_version(f"{parsed}+cpu")
    if package.conda:
        return package
    return replace(package, version=parsed, build=f"cuda{cuda[1]}" if cuda and cuda[1] else "")
