"""The JSON that `docker inspect`, `pip list` and `conda list` print."""

import json
import re
from dataclasses import replace
from typing import Any

from nodeproof.errors import InputError
from nodeproof.stack.model import Origin, Stack
from nodeproof.stack.read.conda_specs import add_spec
from nodeproof.stack.read.image_variables import ImageVariables, describe_image
from nodeproof.stack.read.images import start_from
from nodeproof.stack.read.source import TERMINAL_NOISE, Line, StackInput, as_document


def is_json(source: StackInput) -> bool:
    """A bracket that begins a word, as in [project], is TOML's."""
    return bool(source.statements) and re.match(r"\{|\[\s*($|[{\"\]])", source.statements[0]) is not None


def _is_json_line(line: Line) -> bool:
    text = line.text
    return bool(text) and (text[0] in '["{' or not TERMINAL_NOISE.match(text))


def _entries(source: StackInput) -> list[dict[str, Any]]:
    """The objects of the document, in lower case."""
    text = as_document(list(filter(_is_json_line, source.lines)))
    try:
        document = json.loads(text.lower())
    except json.JSONDecodeError as error:
        raise InputError(f"is not valid JSON: {error.msg}", source.path, error.lineno) from error
    except (ValueError, RecursionError) as error:
        raise InputError("is JSON that is nested too deeply or has too long a number", source.path) from error
    entries = document if isinstance(document, list) else [document]
    if entries and all(isinstance(entry, str) and "=" in entry for entry in entries):  # --format '{{json .Config.Env}}'
        return [{"env": entries}]
    return [entry for entry in entries if isinstance(entry, dict)]


def _describes_image(entries: list[dict[str, Any]]) -> bool:
    return bool(entries) and ("config" in entries[0] or "env" in entries[0])


def is_inspect(source: StackInput) -> bool:
    return is_json(source) and _describes_image(_entries(source))


def read_inspect(source: StackInput, stack: Stack) -> None:
    entries = _entries(source)
    if not _describes_image(entries):
        raise InputError("is JSON, but not from `docker inspect`", source.path)
    details = entries[0]
    config = details["config"] if isinstance(details.get("config"), dict) else details
    name = _image_name(details, config)
    origin = Origin(str(source.path), None, name)
    # The name tells which framework is inside, and the variables tell the rest better than the name does.
    by_name = Stack()
    start_from(name, origin, by_name)
    stack.packages.update(by_name.packages)
    describe_image(_variables(config, source.lines), name, origin, stack)
    assert stack.image is not None and by_name.image is not None
    if stack.image.cuda is None and (by_name.packages or by_name.image.cuda):
        stack.image = by_name.image
    if len(entries) > 1:
        stack.assumptions.append(f"Only the first of the {len(entries)} images is judged.")


def _image_name(details: dict[str, Any], config: dict[str, Any]) -> str:
    tags = details.get("repotags")
    if isinstance(tags, list) and tags:
        return str(tags[0])
    return str(config.get("image") or "this image")


def _variables(config: dict[str, Any], lines: list[Line]) -> ImageVariables:
    assignments = config.get("env")
    if not isinstance(assignments, list):
        return {}
    variables: ImageVariables = {}
    for assignment in assignments:
        name, _, value = str(assignment).partition("=")
        if re.search(r"cud|nvidia|torch", name):
            line = next((line for line in lines if f'"{name}=' in line.raw.lower()), lines[0])
            variables[name] = (value, replace(line, raw=f"{name.upper()}={value}").origin)
    return variables


def read_package_list(source: StackInput, stack: Stack) -> None:
    entries = _entries(source)
    if not all("name" in entry and "version" in entry for entry in entries):
        cause = "is JSON, but not from `docker inspect`, `pip list` or `conda list`: it names no GPU software"
        raise InputError(cause, source.path)
    for entry in entries:
        spec = f"{entry['name']}={entry['version']}={entry.get('build_string', 'pypi')}"
        origin = Origin(str(source.path), None, f"{entry['name']} {entry['version']}")
        add_spec(spec, origin, (str(entry.get("channel", "")),), stack, installed=True)
