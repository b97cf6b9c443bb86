"""uv.lock, and locks of the same shape."""

from dataclasses import dataclass, replace
from itertools import pairwise

from nodeproof.stack.model import Origin, Package, Stack
from nodeproof.stack.read.requirement import installed_package
from nodeproof.stack.read.source import StackInput
from nodeproof.stack.read.toml_tables import TomlTable, as_list, is_toml, marker_holds, parse_toml, table_at
from nodeproof.stack.versions import cuda_in


@dataclass(frozen=True)
class _LockedBuild:
    package: Package
    description: str  # its version and its index, either of which may name the variant


def is_lock(source: StackInput) -> bool:
    return is_toml(source) and not {"package", "packages"}.isdisjoint(parse_toml(source))


def read_lock(source: StackInput, stack: Stack) -> None:
    document = parse_toml(source)
    builds_by_name: dict[str, list[_LockedBuild]] = {}
    for entry in as_list(document.get("package") or document.get("packages")):
        if build := _locked_build(table_at(entry), source, stack):
            builds_by_name.setdefault(build.package.name, []).append(build)
    for builds in builds_by_name.values():
        stack.require(_choose(builds, source.choices.extras, stack))


def _locked_build(entry: TomlTable, source: StackInput, stack: Stack) -> _LockedBuild | None:
    name = str(entry.get("name"))
    version = str(entry.get("version"))
    package = installed_package(name, version, Origin(""))
    if package is None or not _is_for_linux(entry, stack):
        return None
    origin = Origin(str(source.path), _line_number(source, name, version), f"{name} {version}")
    return _LockedBuild(replace(package, origin=origin), f"{version} {entry.get('source')}")


def _is_for_linux(entry: TomlTable, stack: Stack) -> bool:
    wheels = [str(wheel) for wheel in as_list(entry.get("wheels"))]
    if wheels and not any("linux" in wheel or "none-any" in wheel for wheel in wheels):
        return False
    markers = as_list(entry.get("resolution-markers") or entry.get("marker"))
    return not markers or any(marker_holds(marker, stack) for marker in markers)


def _line_number(source: StackInput, name: str, version: str) -> int | None:
    for line, following in pairwise(source.lines):
        if line.raw.lower().startswith(f'name = "{name}"') and version in following.raw.lower():
            return line.number
    return None


def _choose(builds: list[_LockedBuild], extras: tuple[str, ...], stack: Stack) -> Package:
    """The build that --extra names, or else the one for the newest CUDA."""
    named = [build for build in builds if any(extra.lower() in build.description for extra in extras)]
    candidates = named or builds
    best = max(
        candidates,
        key=lambda build: (cuda_in(build.description) or (), "cpu" not in build.description, build.package.version),
    )
    package = best.package
    if len(candidates) > 1 and not package.name.startswith("nvidia-cu"):
        note = f"Of the lock's builds of {package.name}, {package.version} is used. Give --extra for another."
        stack.assumptions.append(note)
    return package
