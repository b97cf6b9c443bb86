"""Tell an input's form from its content, and hand it to the reader of that form."""

import json
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from nodeproof.catalog.dotted import Dotted
from nodeproof.errors import InputError
from nodeproof.stack.model import GpuCode, Origin, Stack
from nodeproof.stack.read import conda, layers, pip
from nodeproof.stack.read.dockerfile import read_dockerfile
from nodeproof.stack.read.images import is_reference, start_from
from nodeproof.stack.read.projects import read_project
from nodeproof.stack.read.shell import INSTALL_COMMAND, run_script
from nodeproof.stack.read.source import Choices, Line, join_continued, load_lines
from nodeproof.stack.targets import Target

_ZIP_MAGIC = b"PK\x03\x04"
_LIBRARY_MAGICS = (b"\x7fELF", b"\x50\xed\x55\xba", b"!<arch>\n")  # ELF, a bare fatbin, a static archive
_FORMS = "requirements, a conda environment, a project or lock file, a Dockerfile, an image's details, or a binary"
_REQUIREMENT = re.compile(r"--?[a-z]|[\w.-]+(\[[^]]*\])?\s*($|[<>=!~;@(])|\S*/\S*$")
_TOML_TABLE = re.compile(r"\[\[?(project|tool\.|build-system|packages?\]|dependency-groups)")


def read_stack(name: str, choices: Choices | None = None) -> Stack:
    """Read a file, a folder, "-" for standard input, or the image of this name."""
    choices, path = choices or Choices(), Path(name)
    stack = Stack(form="", python=choices.python)
    try:
        exists, is_folder, magic = path.exists(), path.is_dir(), b""
        if path.is_file():  # a pipe can be read only once, and is taken as text
            with path.open("rb") as file:
                magic = file.read(8)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from error
    if not exists and is_reference(reference := name.lower().removeprefix("docker://")):
        stack.form = "image"
        start_from(reference, Origin(name), stack)
    elif is_folder or magic.startswith((_ZIP_MAGIC, *_LIBRARY_MAGICS)):
        from nodeproof.stack.read import binaries, installed  # a text input should not wait for these

        if is_folder:
            stack.form, read = "installed environment", installed.read_folder
        elif magic.startswith(_ZIP_MAGIC):
            stack.form, read = "wheel", binaries.read_wheel
        else:
            stack.form, read = "binary", binaries.read_library
        read(path, stack)
    elif lines := load_lines(path):
        return read_text_stack(lines, choices)
    else:
        raise InputError("is empty, so it names no GPU software", path)
    return stack


def read_text_stack(lines: list[Line], choices: Choices) -> Stack:
    texts = [text for line in lines if (text := line.text) and not pip.TERMINAL_NOISE.match(text)]
    comments = " ".join(line.raw.lower() for line in lines[:20] if line.raw.lstrip().startswith("#"))
    stack = Stack(form="requirements file", python=choices.python)

    def some(pattern: str | re.Pattern[str]) -> bool:
        compiled = re.compile(pattern)
        return any(compiled.match(text) for text in texts)

    def most(pattern: str | re.Pattern[str]) -> bool:
        compiled = re.compile(pattern)
        return 2 * sum(compiled.match(text) is not None for text in texts) > len(texts)

    if not texts:
        return stack
    if re.match(r"\{|\[\s*($|[{\"\]])", texts[0]):
        _read_json(lines, stack)
    elif some(_TOML_TABLE):
        stack.form = "project file"
        read_project(_parse_toml(lines), lines, choices, stack)
    elif some(r"from\s+(--\S+\s+)*\S+(\s+as\s+\S+)?\s*\\?$"):
        return read_dockerfile(lines, choices)
    elif some(r"[\"']?dependencies[\"']?\s*:"):
        stack.form = "conda environment"
        conda.read_environment(lines, stack)
    elif some(r"\.version\s+\d") and some(r"\.target\s"):
        stack.form = "PTX file"
        _read_ptx(lines, stack)
    elif layers.count_layers(lines) > min(1, len(texts) - 1):
        stack.form = "list of image layers"
        layers.read_layers(lines, stack)
    elif some(INSTALL_COMMAND):
        stack.form = "install command"
        for line in join_continued(lines):
            run_script(line.raw.lstrip("!$% "), line, stack, {}, _beside)
    elif some(r"package\s+version") or (most(r"[\w.-]+\s+\(?\d\S*$") and "packages in environment" not in comments):
        stack.form = "pip list"
        pip.read_pip_list(lines, stack)
    elif (
        some("@explicit")
        or most(r"[\w.-]+\s+\d\S*\s+\w\S*(\s+\S+)?$|[\w.-]+=[^=\s]+=|\S+\.(conda|tar\.bz2)\b")
        or ("conda create" in comments or "packages in environment" in comments)
    ):
        stack.form = "conda list"
        conda.read_listing(lines, stack)
    elif len(texts) == 1 and is_reference(reference := re.sub(r"^docker (pull |://)", "", texts[0])):
        stack.form = "image"
        start_from(reference, next(line.origin for line in lines if line.text), stack)
    elif most(_REQUIREMENT):
        pip.read_requirements(lines, stack)
    else:
        raise InputError(f"names no GPU software in a form that nodeproof reads: {_FORMS}", lines[0].path)
    return stack


def _beside(name: str, line: Line) -> Path | None:
    path = line.path.parent / name
    return path if len(name) < 250 and path.is_file() else None


def _document(lines: list[Line], *, comments: bool = True) -> str:
    """The text again, with every line at its own number."""
    rows = {line.number: line.raw for line in lines if comments or line.text}
    return "\n".join(rows.get(number, "") for number in range(1, lines[-1].number + 1))


def _lowered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower(): _lowered(item) for key, item in value.items()}
    return list(map(_lowered, value)) if isinstance(value, list) else value.lower() if isinstance(value, str) else value


def _parse_toml(lines: list[Line]) -> dict[str, Any]:
    text = _document(lines)
    try:
        try:
            document = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            document = tomllib.loads(text.lower())  # TRUE and FALSE
        return dict(_lowered(document))
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid TOML: {error}", lines[0].path) from error


def _read_json(lines: list[Line], stack: Stack) -> None:
    kept = [line for line in lines if not pip.TERMINAL_NOISE.match(line.text) or line.text[:1] in '["{']
    try:
        document = json.loads(_document(kept, comments=False).lower())
    except json.JSONDecodeError as error:
        raise InputError(f"is not valid JSON: {error.msg}", lines[0].path, error.lineno) from error
    except (ValueError, RecursionError) as error:
        raise InputError("is JSON that is nested too deeply or has too long a number", lines[0].path) from error
    entries = document if isinstance(document, list) else [document]
    if entries and all(isinstance(entry, str) and "=" in entry for entry in entries):  # --format '{{json .Config.Env}}'
        entries = [{"env": entries}]
    entries = [entry for entry in entries if isinstance(entry, dict)]
    if entries and ("config" in entries[0] or "env" in entries[0]):
        stack.form = "image"
        layers.read_inspect(entries[0], lines, stack)
        if len(entries) > 1:
            stack.assumptions.append(f"Only the first of the {len(entries)} images is judged.")
    elif all("name" in entry and "version" in entry for entry in entries):
        stack.form = "package list"
        for entry in entries:
            spec = f"{entry['name']}={entry['version']}={entry.get('build_string', 'pypi')}"
            origin = Origin(str(lines[0].path), None, f"{entry['name']} {entry['version']}")
            conda.add_spec(spec, origin, (str(entry.get("channel", "")),), stack, installed=True)
    else:
        raise InputError(
            "is JSON, but not from `docker inspect`, `pip list` or `conda list`: it names no GPU software",
            lines[0].path,
        )


def _read_ptx(lines: list[Line], stack: Stack) -> None:
    text = "\n".join(line.text for line in lines[:100])
    version = re.search(r"^\.version\s+(\d{1,2}\.\d{1,2})", text, re.MULTILINE)
    target = re.search(r"^\.target\s+sm_([1-9]\d{1,2})([af]?)", text, re.MULTILINE)
    if version is None or target is None:
        raise InputError("is PTX without a .version and a .target", lines[0].path)
    containers = Counter([frozenset([Target(True, int(target[1]), target[2], Dotted(version[1]))])])
    origin = next(line.origin for line in lines if line.text.startswith(".target"))
    stack.code.append(GpuCode(name=lines[0].path.name, origin=origin, containers=containers))
