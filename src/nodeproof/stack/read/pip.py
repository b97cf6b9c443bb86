"""pip's formats: requirements and `pip freeze`, `pip list`, and the arguments of `pip install`."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from nodeproof.stack.model import Package, Stack
from nodeproof.stack.read.requirement import installed_package, parse_requirement
from nodeproof.stack.read.source import TERMINAL_NOISE, Line, StackInput, join_continued, load_lines, strip_comment
from nodeproof.stack.resolve.builds import matters

MAX_INCLUDES = 100
# Finds the file that a line names. None: it is not at hand.
FileFinder = Callable[[str, Line], Path | None]
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[=\s]*(.*)", re.IGNORECASE)
_INDEX = ("-i", "--index-url", "--default-index")
_EXTRA_INDEX = ("--extra-index-url", "-f", "--find-links", "--index")
_REQUIREMENTS = ("-r", "--requirement", "--requirements")
_CONSTRAINTS = ("-c", "--constraint", "--constraints")
_TAKES_VALUE = {
    *_INDEX, *_EXTRA_INDEX, *_REQUIREMENTS, *_CONSTRAINTS,
    "-e", "--editable", "-t", "--target", "--prefix", "--root", "-p", "--python", "--src", "--cache-dir",
    "--trusted-host", "--timeout", "--default-timeout", "--retries", "--proxy",
    "--no-binary", "--only-binary", "--torch-backend", "--index-strategy", "--config-settings",
}  # fmt: skip
_REQUIREMENT_LINE = r"--?[a-z]|[\w.-]+(\[[^]]*\])?\s*($|[<>=!~;@(])|\S*/\S*$"


@dataclass
class InstallRequest:
    """Everything that one run of pip is asked for. Its index options apply to all of it, wherever they stand."""

    stack: Stack
    find: FileFinder = lambda name, line: line.path.parent / name
    packages: list[Package] = field(default_factory=list)
    constraints: list[Package] = field(default_factory=list)
    index: str = ""
    extra_indexes: list[str] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    includes: int = 0

    def add_lines(self, lines: list[Line], within: tuple[Path, ...] = (), *, constraints: bool = False) -> None:
        """`within` are the files whose includes led here."""
        for line in join_continued(lines):
            text = strip_comment(line.raw)
            if option := _OPTION.fullmatch(text):
                self._add_option(option[1].lower(), option[2].strip("'\" "), line, within)
            elif text and not TERMINAL_NOISE.match(line.text):
                try:
                    self._add(line.text, line, constraints=constraints)
                except InvalidRequirement as error:
                    cause = str(error).splitlines()[0]
                    raise line.error(f"{line.origin.text[:60]!r} is not a requirement: {cause}") from error

    def add_arguments(self, words: list[str], line: Line) -> None:
        remaining = iter(words)
        for word in remaining:
            if option := _OPTION.fullmatch(word):
                name = option[1].lower()
                value = option[2]
                if not value and name in _TAKES_VALUE:
                    value = next(remaining, "")
                self._add_option(name, value, line.narrowed_to(option[1], value), within=())
                continue
            place = line.narrowed_to(word)
            try:
                self._add(word.lower(), place, constraints=False)
            except InvalidRequirement:
                # Such as a version that a command or an unset variable supplies.
                if (name := re.match(r"[\w.-]+", word)) and matters(canonicalize_name(name.group())):
                    message = f"The version of {name.group()} cannot be read from {place.origin.text!r}."
                    self.stack.doubt(message, place.origin)

    def _add(self, text: str, line: Line, *, constraints: bool) -> None:
        if package := parse_requirement(text, line.origin, self.stack):
            demands = self.constraints if constraints else self.packages
            demands.append(package)

    def _add_option(self, name: str, value: str, line: Line, within: tuple[Path, ...]) -> None:
        if name in _INDEX:
            self.index = value.lower()
        elif name in _EXTRA_INDEX:
            self.extra_indexes.append(value.lower())
        elif name == "--torch-backend":
            self.extra_indexes.append(f"/{value.lower()}")
        elif name in _REQUIREMENTS + _CONSTRAINTS:
            self._include(value, line, within, constraints=name in _CONSTRAINTS)
        else:
            self.flags.add(name)

    def _include(self, name: str, line: Line, within: tuple[Path, ...], *, constraints: bool) -> None:
        path = self._locate(name, line, within)
        if path is None:
            self.stack.unread += ((name, line.origin),)
            return
        if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
            raise line.error(f"includes {name}, which is not a file")
        chain = (*within, line.path.resolve())
        if path.resolve() in chain:
            raise line.error(f"includes {name}, which leads back here: the includes form a cycle")
        self.includes += 1
        if self.includes > MAX_INCLUDES:
            raise line.error(f"there are more than the limit of {MAX_INCLUDES} includes")
        self.add_lines(load_lines(path), chain, constraints=constraints)

    def _locate(self, name: str, line: Line, within: tuple[Path, ...]) -> Path | None:
        if "://" in name:
            return None
        return line.path.parent / name if within else self.find(name, line)

    def wanted(self) -> list[Package]:
        """One demand for each package, with its constraints and indexes."""
        names = {package.name for package in self.packages}
        if any(name.startswith("torch") for name in names):  # torchvision and its kind install torch
            names.add("torch")
        constraints = [constraint for constraint in self.constraints if constraint.name in names]
        merged = Stack()
        for package in self.packages + constraints:
            merged.require(replace(package, index=package.index or self.index, extra_indexes=tuple(self.extra_indexes)))
        return list(merged.packages.values())


def is_requirements(source: StackInput) -> bool:
    """A file of nothing but comments is one, too."""
    return not source.statements or source.most_lines(_REQUIREMENT_LINE)


def read_requirements(source: StackInput, stack: Stack) -> None:
    request = InstallRequest(stack)
    request.add_lines(source.lines)
    # Only `pip freeze` lists the libraries that torch depends on, and it has no options.
    lists_libraries = any(package.name.startswith("nvidia-cu") for package in request.packages)
    frozen = lists_libraries and all(_is_pinned(line.text) for line in source.lines if line.text)
    for package in request.wanted():
        stack.require(replace(package, installed=frozen))


def _is_pinned(text: str) -> bool:
    return "==" in text or " @ " in text or text.startswith("-e")


def is_pip_list(source: StackInput) -> bool:
    if source.any_line(r"package\s+version"):
        return True
    has_conda_s_header = "packages in environment" in source.header
    return source.most_lines(r"[\w.-]+\s+\(?\d\S*$") and not has_conda_s_header


def read_pip_list(source: StackInput, stack: Stack) -> None:
    for line in source.lines:
        row = re.match(r"(?P<name>\S+)\s+\(?(?P<version>[^\s()]+)", line.text)
        if row and (package := installed_package(row["name"], row["version"], line.origin)):
            stack.require(package)
