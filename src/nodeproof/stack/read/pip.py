"""pip's formats: requirements and `pip freeze`, `pip list`, and the arguments of `pip install`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.model import Incompatibility, Origin, Package, Stack
from nodeproof.stack.read.source import Line, join_continued, load_lines, strip_comment
from nodeproof.stack.resolve.builds import matters
from nodeproof.stack.versions import parse_version

MAX_INCLUDES = 100
_DEFAULT_PYTHON = Dotted("3.12")
_LONGEST_REQUIREMENT = 2000
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[=\s]*(.*)", re.IGNORECASE)
_INDEX = ("-i", "--index-url", "--default-index")
_EXTRA_INDEX = ("--extra-index-url", "-f", "--find-links", "--index")
_INCLUDE = ("-r", "--requirement", "--requirements", "-c", "--constraint", "--constraints")
_TAKES_VALUE = {*_INDEX, *_EXTRA_INDEX, *_INCLUDE, "-e", "--editable", "-t", "--target", "--prefix", "--root", "-p"}
_TAKES_VALUE |= {"--python", "--trusted-host", "--timeout", "--default-timeout", "--retries", "--cache-dir", "--proxy"}
_TAKES_VALUE |= {"--no-binary", "--only-binary", "--torch-backend", "--index-strategy", "--config-settings", "--src"}
# What comes along when a terminal is copied.
TERMINAL_NOISE = re.compile(
    r"(warning|deprecation|note|error):|\[notice\]|using python |.{0,200}[$%>] ?(pip|conda|python|uv)"
)
_PLAIN = re.compile(r"([a-z0-9][a-z0-9._-]*)(==[0-9][\w.+~-]*)?")
_WHEEL = re.compile(r"(?:^|/)([a-z0-9_.]+)-([0-9][a-z0-9_.+!]*)-[^/]*\.whl\b")


def applies(marker: Marker | None, stack: Stack) -> bool:
    """Evaluate a marker, which is in lower case like all our input, for Linux on x86-64."""
    if marker is None:
        return True
    python = stack.python or _DEFAULT_PYTHON
    note = f"Markers are read for Python {python}; give --python for another."
    if stack.python is None and "python_" in str(marker) and note not in stack.assumptions:
        stack.assumptions.append(note)
    names = {"os_name": "posix", "sys_platform": "linux", "platform_system": "linux", "platform_machine": "x86_64"}
    names |= {"implementation_name": "cpython", "platform_python_implementation": "cpython", "extra": ""}
    names |= {"python_version": str(python.short), "python_full_version": str(Dotted.of(*(*python, 0, 0)[:3]))}
    try:
        return marker.evaluate(names)
    except (ValueError, KeyError):
        return True


def parse_requirement(text: str, origin: Origin, stack: Stack) -> Package | None:
    """One requirement in lower case, if it matters here. Raises InvalidRequirement."""
    text = re.split(r"\s--?[a-z]", text, maxsplit=1)[0].strip()  # such as --hash
    if len(text) > _LONGEST_REQUIREMENT or text.count("(") > 50:
        raise InvalidRequirement("it is too long")
    if (plain := _PLAIN.fullmatch(text)) and not matters(canonicalize_name(plain[1])):
        return None  # most lines, which need no parser
    located = re.match(r"([a-z0-9+]+://|\.{0,2}/|\.$|\.\[|[a-z]:\\)|[^@;\s]+\.(whl|zip|tar\.gz)\b", text)
    wheel = _WHEEL.search(unquote(text).split(";")[0].replace(" ", "/"))
    if located:
        egg = re.search(r"#egg=([\w.-]+)", text)
        if not wheel and not egg:
            return None
        text = f"{(wheel or egg or located)[1]} @ file:///" + "".join(f" ;{m}" for m in text.split(";")[1:2])
    requirement = Requirement(text)
    name = canonicalize_name(requirement.name)
    if not matters(name) or not applies(requirement.marker, stack):
        return None
    exact = [limit.version for limit in requirement.specifier if limit.operator in ("==", "===")]
    version = parse_version(wheel[2] if wheel and requirement.url else exact[0] if exact else "")
    if requirement.url and version is None and name in ("torch", "jaxlib", "tensorflow"):
        message = f"{name} comes from a source tree or a local file, so its version and build are not known."
        stack.problems.append(Incompatibility("other", message, origin, certain=False))
        return None
    extras = frozenset(extra.replace("_", "-") for extra in requirement.extras)
    # Wheels from PyTorch's older pages carry their variant in the folder, not in the name.
    index = unquote(text if requirement.url else "") if wheel else ""
    return Package(name=name, origin=origin, version=version, allowed=requirement.specifier, extras=extras, index=index)


@dataclass
class InstallRequest:
    """Everything that one run of pip is asked for. Its index options apply to all of it, wherever they stand."""

    stack: Stack
    find: Callable[[str, Line], Path | None] = lambda name, line: line.path.parent / name
    packages: list[Package] = field(default_factory=list)
    constraints: list[Package] = field(default_factory=list)
    index: str = ""
    extra_indexes: list[str] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    includes: int = 0

    def add_lines(self, lines: list[Line], within: tuple[Path, ...] = (), *, constraints: bool = False) -> None:
        for line in join_continued(lines):
            text = strip_comment(line.raw)
            if option := _OPTION.fullmatch(text):
                self._add_option(option[1].lower(), option[2].strip("'\" "), line, within)
            elif text and not TERMINAL_NOISE.match(line.text):
                try:
                    self._add(line.text, line, constraints)
                except InvalidRequirement as error:
                    cause = str(error).splitlines()[0]
                    raise line.error(f"{line.origin.text[:60]!r} is not a requirement: {cause}") from error

    def add_arguments(self, words: list[str], line: Line) -> None:
        remaining = iter(words)
        for word in remaining:
            if option := _OPTION.fullmatch(word):
                name = option[1].lower()
                self._add_option(name, option[2] or (next(remaining, "") if name in _TAKES_VALUE else ""), line, ())
                continue
            try:
                self._add(word.lower(), line, constraints=False)
            except InvalidRequirement:
                # Such as a version that a command or an unset variable supplies.
                if (name := re.match(r"[\w.-]+", word)) and matters(canonicalize_name(name.group())):
                    message = f"The version of {name.group()} cannot be read from {word!r}."
                    self.stack.problems.append(Incompatibility("other", message, line.origin, certain=False))

    def _add(self, text: str, line: Line, constraints: bool) -> None:
        if package := parse_requirement(text, line.origin, self.stack):
            (self.constraints if constraints else self.packages).append(package)

    def _add_option(self, name: str, value: str, line: Line, within: tuple[Path, ...]) -> None:
        if name in _INDEX:
            self.index = value.lower()
        elif name in _EXTRA_INDEX:
            self.extra_indexes.append(value.lower())
        elif name == "--torch-backend":
            self.extra_indexes.append(f"/{value.lower()}")
        elif name in _INCLUDE:
            self._include(value, line, within, constraints=name.lstrip("-").startswith("c"))
        else:
            self.flags.add(name)

    def _include(self, name: str, line: Line, within: tuple[Path, ...], *, constraints: bool) -> None:
        path = None if "://" in name else self.find(name, line) if not within else line.path.parent / name
        if path is None:
            self.stack.unread += ((name, line.origin),)
            return
        if not path.is_file():
            raise line.error(f"includes {name}, which is not a file")
        chain = (*within, line.path.resolve())
        if path.resolve() in chain:
            raise line.error(f"includes {name}, which leads back here: the includes form a cycle")
        self.includes += 1
        if self.includes > MAX_INCLUDES:
            raise line.error(f"there are more than the limit of {MAX_INCLUDES} includes")
        self.add_lines(load_lines(path), chain, constraints=constraints)

    def wanted(self) -> list[Package]:
        merged = Stack(form="")
        names = {package.name for package in self.packages}
        names |= {"torch"} if any(name.startswith("torch") for name in names) else set()
        for package in [*self.packages, *(limit for limit in self.constraints if limit.name in names)]:
            places = {"index": package.index or self.index, "extra_indexes": tuple(self.extra_indexes)}
            merged.require(replace(package, **places))  # type: ignore[arg-type]
        return list(merged.packages.values())


def read_requirements(lines: list[Line], stack: Stack) -> None:
    request = InstallRequest(stack)
    request.add_lines(lines)
    # Only `pip freeze` lists the libraries that torch depends on, and it has no options.
    frozen = all("==" in line.text or " @ " in line.text or line.text.startswith("-e") for line in lines if line.text)
    frozen &= any(package.name.startswith("nvidia-cu") for package in request.packages)
    for package in request.wanted():
        stack.require(replace(package, installed=frozen))


def installed_package(name: str, version: str, origin: Origin) -> Package | None:
    name = canonicalize_name(name)
    parsed = parse_version(version) if matters(name) else None
    return Package(name=name, origin=origin, version=parsed, installed=True) if parsed else None


def read_pip_list(lines: list[Line], stack: Stack) -> None:
    for line in lines:
        if (row := re.match(r"(\S+)\s+\(?([^\s()]+)", line.text)) and (
            package := installed_package(row[1], row[2], line.origin)
        ):
            stack.require(package)
