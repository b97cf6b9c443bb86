"""pyproject.toml, with uv's and Poetry's tables."""

import re
from dataclasses import replace
from typing import Any

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from nodeproof.catalog.dotted import Dotted
from nodeproof.errors import InputError, unknown_name
from nodeproof.stack.model import Origin, Package, Stack
from nodeproof.stack.quoting import quote
from nodeproof.stack.read.poetry import poetry_requirements
from nodeproof.stack.read.requirement import parse_requirement
from nodeproof.stack.read.source import Line, StackInput
from nodeproof.stack.read.toml_tables import TomlTable, as_list, marker_holds, parse_toml, table_at
from nodeproof.stack.versions import cuda_in


def read_project(source: StackInput, stack: Stack) -> None:
    document = parse_toml(source)
    project = table_at(document, "project")
    stack.python = stack.python or _pinned_python(project)
    required = [*as_list(project.get("dependencies")), *poetry_requirements(document)]
    packages = _packages(required, source.lines, stack)

    groups = table_at(document, "dependency-groups") | table_at(project, "optional-dependencies")
    optional = {name: _packages(as_list(texts), _from_key(name, source.lines), stack) for name, texts in groups.items()}
    extras = _named_extras(source, optional) or _likely_extras(optional, stack, has_required=bool(packages))
    for extra in extras:
        packages += optional[extra]
    for package in packages:
        stack.require(_with_indexes(package, document, extras, stack))


def _pinned_python(project: TomlTable) -> Dotted | None:
    match = re.fullmatch(r"(?:==|~=)\s*(3\.\d+)\.(?:\*|\d+)", str(project.get("requires-python")))
    return Dotted(match[1]) if match else None


def _from_key(name: str, lines: list[Line]) -> list[Line]:
    """The lines from that key on, so that a requirement is traced to its own group."""
    for start, line in enumerate(lines):
        if re.match(rf"{re.escape(name)}\s*=", line.text):
            return lines[start:]
    return lines


def _origin(lines: list[Line], *needles: str) -> Origin:
    for needle in needles:
        for line in lines:
            if needle in line.raw.lower():
                return line.origin
    return Origin(str(lines[0].path))


def _packages(texts: list[Any], lines: list[Line], stack: Stack) -> list[Package]:
    packages = []
    for text in texts:
        if not isinstance(text, str):
            continue
        try:
            package = parse_requirement(text, Origin(""), stack)
        except InvalidRequirement as error:
            cause = f"{quote(text)[:60]!r} is not a requirement"
            raise InputError(cause, lines[0].path, _origin(lines, text).line) from error
        if package:
            packages.append(replace(package, origin=_origin(lines, f'"{text}"', f"'{text}'", f"{package.name} =")))
    return packages


def _named_extras(source: StackInput, optional: dict[str, list[Package]]) -> list[str]:
    extras = [extra.lower() for extra in source.choices.extras]
    for extra in extras:
        if extra not in optional:
            raise InputError(unknown_name("extra", extra, optional), source.path)
    return extras


def _likely_extras(optional: dict[str, list[Package]], stack: Stack, *, has_required: bool) -> list[str]:
    """The first that is named for a GPU. Failing that, any will do where there is nothing else to judge."""
    offered = [name for name, packages in optional.items() if packages]
    likely = [name for name in offered if cuda_in(name) or re.search(r"gpu|cuda", name)]
    if not likely and not has_required:
        likely = [name for name in offered if name != "cpu"]
    if likely:
        stack.assumptions.append(f"The extra {likely[0]!r} is installed. Give --extra for another.")
    return likely[:1]


def _with_indexes(package: Package, document: TomlTable, extras: list[str], stack: Stack) -> Package:
    """Where the package comes from: its own wheel or index, or else the indexes that serve every package."""
    for source in _sources_of(package.name, document):
        if not _source_applies(source, extras, stack):
            continue
        url = source.get("url")
        if isinstance(url, str) and url.endswith(".whl"):
            return parse_requirement(url, package.origin, stack) or package
        if name := source.get("index") or source.get("source"):
            for index in _indexes(document):
                if index.get("name") == name:
                    return replace(package, index=str(index.get("url", "")))
    return replace(package, extra_indexes=_shared_indexes(document))


def _sources_of(name: str, document: TomlTable) -> list[TomlTable]:
    from_uv = {str(canonicalize_name(key)): value for key, value in table_at(document, "tool", "uv", "sources").items()}
    from_poetry = table_at(document, "tool", "poetry", "dependencies")
    return [table_at(source) for source in as_list(from_uv.get(name) or from_poetry.get(name))]


def _source_applies(source: TomlTable, extras: list[str], stack: Stack) -> bool:
    marker = source.get("marker") or source.get("markers")
    group = source.get("extra") or source.get("group")
    return marker_holds(marker, stack) and (group is None or group in extras)


def _indexes(document: TomlTable) -> list[TomlTable]:
    from_uv = as_list(table_at(document, "tool", "uv").get("index"))
    from_poetry = as_list(table_at(document, "tool", "poetry").get("source"))
    return [index for index in from_uv + from_poetry if isinstance(index, dict)]


def _shared_indexes(document: TomlTable) -> tuple[str, ...]:
    urls = []
    for index in _indexes(document):
        if not index.get("explicit") and index.get("priority") != "explicit":
            urls.append(index.get("url"))
    for key in ("index-url", "extra-index-url", "find-links"):
        urls += as_list(table_at(document, "tool", "uv").get(key))
    return tuple(map(str, urls))
