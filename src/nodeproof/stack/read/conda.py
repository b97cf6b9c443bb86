"""Conda's formats: environment.yml, `conda list` and its exported and explicit forms.

environment.yml is read line by line, not as YAML, so that it survives the loss of its indentation.
"""

import re
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.model import Origin, Package, Stack
from nodeproof.stack.read.pip import InstallRequest, installed_package
from nodeproof.stack.read.source import Line, strip_comment
from nodeproof.stack.resolve.builds import matters
from nodeproof.stack.versions import parse_version

_SPEC = re.compile(r"(?:(\S+)::)?([a-z0-9_][\w.-]*+)\s*((?:[<>=!~]*+\s*+[\d*][\w.*+]*+[,|]?)*)(?:[=\s]+(\S+))?")
_ALIASES = {"pytorch": "torch", "pytorch-gpu": "torch", "pytorch-cpu": "torch", "tensorflow-base": "tensorflow"}
PACKAGE_FILE = re.compile(r"(?:(.*)/[^/]+/)?([^/]+)-([^-/]+)-([^-/]+?)\.(?:tar\.bz2|conda|json)(?:#.*)?")
EXPORTED = re.compile(r"[\w.-]+=[^=\s]+(=\S+)?")


def add_spec(text: str, origin: Origin, channels: tuple[str, ...], stack: Stack, *, installed: bool = False) -> None:
    """Add a match specification such as pytorch::pytorch=1.10.0=py3.9_cuda11.3_cudnn8.2.0_0."""
    match = _SPEC.fullmatch(text) if len(text) < 300 else None
    if match is None:
        return
    channel, spelled, limits, build = match[1], match[2], match[3].replace(" ", ""), match[4] or ""
    if rest := re.fullmatch(r"(==?[^=<>,]+)=(.+)", limits):  # a build string that begins with a digit or a star
        limits, build = rest[1], rest[2]
    name = _ALIASES.get(spelled, spelled.replace("_", "-"))
    if name == "python" and stack.python is None and limits[:1] != ">" and (python := Dotted.find(limits)):
        stack.python = python if len(python) > 1 else None
    if not matters(name):
        return
    if build.startswith("pypi"):
        if package := installed_package(name, limits.lstrip("="), origin):
            stack.packages[name] = package
        return
    number = limits.lstrip("=").rstrip(".*")
    version = parse_version(number) if re.fullmatch(r"=*[\d.]+[\w.+]*", limits) else None
    if version and len(version.release) < 3 and not (installed or limits.startswith("==")):
        version = None  # "=1.8" is any 1.8
    try:
        allowed = SpecifierSet("" if version or not number else limits if limits[0] in "<>!~" else f"=={number}.*")
    except InvalidSpecifier:
        allowed = SpecifierSet()
    package = Package(
        name=name,
        origin=origin,
        version=version,
        allowed=allowed,
        conda=True,
        build=build or ("cpu" if spelled == "pytorch-cpu" else ""),
        channels=(channel,) if channel else channels,
        installed=installed,
    )
    earlier = stack.packages.get(name)
    if not (earlier and earlier.conda and earlier.build and spelled != name and spelled != "pytorch"):
        stack.require(package)


def read_environment(lines: list[Line], stack: Stack) -> None:
    section, pip_indent, nested = "", None, False
    channels: list[str] = []
    specs: list[tuple[str, Origin]] = []
    pip_lines: list[Line] = []
    for line in lines:
        text, indent = strip_comment(line.raw), len(line.raw) - len(line.raw.lstrip())
        key = re.fullmatch(r"(-\s*)?[\"']?(\w+)[\"']?\s*:(?!:)\s*(.*)", text)
        if key and not key[1]:
            section, pip_indent, items = key[2].lower(), None, _flow_items(key[3])
        elif key and key[2].lower() == "pip":
            pip_indent, items = indent, _flow_items(key[3])
        else:
            items = [text[1:].strip()] if text.startswith("-") else _flow_items(text)
        for item in (item.strip("'\"") if item[:1] in "'\"" else item for item in items):
            nested = nested or (pip_indent is not None and not key and indent > pip_indent)
            # With the indentation lost, only conda's own spelling shows that the pip section has ended.
            flat = pip_indent == 0 and not nested and "::" not in item and not EXPORTED.fullmatch(item)
            in_pip = pip_indent is not None and (key or indent > pip_indent or flat)
            if section == "channels":
                channels.append(item.lower().rstrip("/").removeprefix("https://").split("/", "://" in item)[-1])
            elif section == "dependencies" and in_pip:
                pip_lines.append(Line(line.path, line.number, item))
            elif section == "dependencies":
                specs.append((item.lower(), line.origin))
    for spec, origin in specs:
        add_spec(spec, origin, tuple(channels), stack)
    request = InstallRequest(stack)
    request.add_lines(pip_lines)
    # An export lists what was installed; conda's own packages then carry build strings.
    exported = bool(specs) and all(spec.count("=") == 2 and "==" not in spec for spec, _ in specs)
    for package in request.wanted():
        stack.require(replace(package, installed=exported))


def _flow_items(text: str) -> list[str]:
    items = re.findall(r"\"[^\"]*\"|'[^']*'|[^,\s][^,]*", text.strip().removeprefix("[").removesuffix("]"))
    return [item.strip() for item in items]


def read_listing(lines: list[Line], stack: Stack) -> None:
    """The table of `conda list`, or one name=version=build or one package file a line."""
    for line in lines:
        columns = line.text.split()
        if len(columns) == 1 and (file := PACKAGE_FILE.fullmatch(columns[0][-1000:])):
            add_package_file(file, line.origin, stack)
        elif len(columns) >= 3 and "=" not in columns[0]:
            add_spec("=".join(columns[:3]), line.origin, tuple(columns[3:4]), stack, installed=True)
        elif columns:
            add_spec(line.text, line.origin, (), stack, installed=line.text.count("=") == 2 and "==" not in line.text)


def add_package_file(file: re.Match[str], origin: Origin, stack: Stack) -> None:
    channels = (file[1].rsplit("/", 1)[-1],) if file[1] else ()
    add_spec(f"{file[2]}={file[3]}={file[4]}", origin, channels, stack, installed=True)
