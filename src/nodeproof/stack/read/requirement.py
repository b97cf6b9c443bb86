"""One requirement of a Python package, wherever it stands."""

import re
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.model import Origin, Package, Stack
from nodeproof.stack.resolve.builds import matters
from nodeproof.stack.versions import parse_version

LONGEST_REQUIREMENT = 2000
_MOST_BRACKETS = 50  # the parser recurses into each
_DEFAULT_PYTHON = Dotted("3.12")
_PLAIN = re.compile(r"([a-z0-9][a-z0-9._-]*)(==[0-9][\w.+~-]*)?")
_PATH_OR_URL = re.compile(r"([a-z0-9+]+://|\.{0,2}/|\.$|\.\[|[a-z]:\\)|[^@;\s]+\.(whl|zip|tar\.gz)\b")
_WHEEL = re.compile(r"(?:^|/)(?P<name>[a-z0-9_.]+)-(?P<version>[0-9][a-z0-9_.+!]*)-[^/]*\.whl\b")
_EGG = re.compile(r"#egg=(?P<name>[\w.-]+)")
_FRAMEWORKS = ("torch", "jaxlib", "tensorflow")
# In lower case, like the markers that are compared with it.
_PLATFORM = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "linux",
    "platform_machine": "x86_64",
    "implementation_name": "cpython",
    "platform_python_implementation": "cpython",
    "extra": "",
}


def applies(marker: Marker | None, stack: Stack) -> bool:
    """Evaluate a marker for Linux on x86-64."""
    if marker is None:
        return True
    python = stack.python or _DEFAULT_PYTHON
    note = f"Markers are read for Python {python}; give --python for another."
    if stack.python is None and "python_" in str(marker) and note not in stack.assumptions:
        stack.assumptions.append(note)
    full_version = Dotted.of(*(*python, 0, 0)[:3])
    versions = {"python_version": str(python.short), "python_full_version": str(full_version)}
    try:
        return marker.evaluate(_PLATFORM | versions)
    except (ValueError, KeyError):
        return True


def parse_requirement(text: str, origin: Origin, stack: Stack) -> Package | None:
    """One requirement in lower case, if it matters here. Raises InvalidRequirement."""
    text = re.split(r"\s--?[a-z]", text, maxsplit=1)[0].strip()  # such as --hash
    if len(text) > LONGEST_REQUIREMENT or text.count("(") > _MOST_BRACKETS:
        raise InvalidRequirement("it is too long")
    if (plain := _PLAIN.fullmatch(text)) and not matters(canonicalize_name(plain[1])):
        return None  # most lines, which need no parser
    wheel = _WHEEL.search(unquote(text).split(";")[0].replace(" ", "/"))
    if _PATH_OR_URL.match(text):
        named = wheel or _EGG.search(text)
        if named is None:
            return None
        text = _direct_reference(named["name"], text)
    requirement = Requirement(text)
    if not matters(canonicalize_name(requirement.name)) or not applies(requirement.marker, stack):
        return None
    if requirement.url and wheel:
        # Wheels from PyTorch's older pages carry their variant in the folder, not in the name.
        return _package(requirement, parse_version(wheel["version"]), unquote(text), origin, stack)
    return _package(requirement, _pinned_version(requirement), "", origin, stack)


def _direct_reference(name: str, location: str) -> str:
    """Spell a bare path or URL as the parser wants it, and keep its marker."""
    _, *markers = location.split(";")
    return f"{name} @ file:/// ;{markers[0]}" if markers else f"{name} @ file:///"


def _pinned_version(requirement: Requirement) -> Version | None:
    exact = [limit.version for limit in requirement.specifier if limit.operator in ("==", "===")]
    return parse_version(exact[0]) if exact else None


def _package(
    requirement: Requirement, version: Version | None, index: str, origin: Origin, stack: Stack
) -> Package | None:
    name = canonicalize_name(requirement.name)
    if requirement.url and version is None and name in _FRAMEWORKS:
        stack.doubt(f"{name} comes from a source tree or a local file, so its version and build are not known.", origin)
        return None
    extras = frozenset(extra.replace("_", "-") for extra in requirement.extras)
    return Package(name=name, origin=origin, version=version, allowed=requirement.specifier, extras=extras, index=index)


def installed_package(name: str, version: str, origin: Origin) -> Package | None:
    """An entry of a listing, if it matters here."""
    name = canonicalize_name(name)
    parsed = parse_version(version) if matters(name) else None
    return Package(name=name, origin=origin, version=parsed, installed=True) if parsed else None
