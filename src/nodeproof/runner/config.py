"""Read options from a YAML file. Every error names its line."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import msgspec
import yaml

from nodeproof.checks.faults import Injection
from nodeproof.checks.registry import find_check
from nodeproof.checks.spec import LEVELS
from nodeproof.errors import InputError, unknown_name
from nodeproof.files import MIB, read_text
from nodeproof.records.limits import Limits
from nodeproof.runner.options import Options, deadline_of, matching, parse_duration, plain_message

_SIZE_LIMIT = MIB // 4
_DEPTH_LIMIT = 16
_NODE_LIMIT = 20_000  # with aliases expanded
_Key = tuple[str, ...]


def load_options(path: Path) -> Options:
    document, lines = parse_yaml(path)

    @contextmanager
    def at(*key: str) -> Iterator[None]:
        line = next((lines[key[:size]] for size in range(len(key), 0, -1) if key[:size] in lines), None)
        try:
            yield
        except InputError as error:
            raise InputError(error.cause, path, line) from error
        except msgspec.ValidationError as error:
            raise InputError(plain_message(error), path, line) from error

    def entries(mapping: object, *key: str) -> Iterable[tuple[str, Any]]:
        with at(*key):
            if not isinstance(mapping, dict | None):
                raise InputError(f"{'.'.join(key) or 'the file'} must hold lines of the form `name: value`")
        return [(str(name), value) for name, value in (mapping or {}).items()]

    options = Options()
    for key, value in entries(document):
        if key == "limits":
            for name, limit in entries(value, key):
                with at(key, name):
                    _set(options.limits, name, limit, "limit")
        elif key == "checks":
            for name, settings in entries(value, key):
                with at(key, name):
                    check = find_check(name)
                for setting, chosen in entries(settings, key, name):
                    options.checks.setdefault(name, {})[setting] = chosen
                    with at(key, name, setting):
                        deadline_of(check, options)
        elif value is not None:
            with at(key):
                _set_option(options, key, value)
    for name, marks in options.limits.required.items():
        for metric in marks:
            with at("limits", "required", name, metric):
                if metric not in (known := [declared.name for declared in find_check(name).metrics]):
                    raise InputError(f"{name}: {unknown_name('metric', metric, known)}")
    return options


def _set_option(options: Options, key: str, value: object) -> None:
    if key in ("only", "skip") and isinstance(value, str):
        value = value.split(",")
    elif key == "duration":
        value = parse_duration(str(value))
    elif key in ("level", "inject") and isinstance(value, str):
        value = value.strip().lower()
        if value not in (choices := LEVELS if key == "level" else get_args(Injection)):
            raise InputError(unknown_name("level" if key == "level" else "fault", value, choices))
    _set(options, key, value, "key")
    for pattern in options.only + options.skip:
        matching(pattern)


def _set(target: Options | Limits, name: str, value: object, kind: str) -> None:
    if name not in (known := [member.name for member in dataclasses.fields(target)]):
        raise InputError(unknown_name(kind, name, known))
    setattr(target, name, getattr(msgspec.convert({name: value}, type(target), strict=False), name))


def parse_yaml(path: Path) -> tuple[object, dict[_Key, int]]:
    text = read_text(path, _SIZE_LIMIT)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):  # the parser is iterative; what follows it is not
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEPTH_LIMIT:
                raise InputError(f"is nested deeper than the limit of {_DEPTH_LIMIT}", path)
        lines = _lines_of_keys(yaml.compose(text, yaml.SafeLoader), path)
        return yaml.safe_load(text), lines
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = ". Indent with spaces" if "'\\t'" in str(error.problem) else ""
        if (place := text.find("\xa0")) >= 0:
            line = text.count("\n", 0, place) + 1
            hint += f". Line {line} has a no-break space, which YAML does not take for a space"
        raise InputError(f"is not valid YAML: {error.problem}{hint}", path, mark.line + 1 if mark else None) from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}", path) from error


def _lines_of_keys(root: yaml.Node | None, path: Path) -> dict[_Key, int]:
    lines: dict[_Key, int] = {}
    waiting: list[tuple[_Key, yaml.Node | None]] = [((), root)]
    for _ in range(_NODE_LIMIT):
        if not waiting:
            return lines
        key, node = waiting.pop()
        if len(key) > _DEPTH_LIMIT:
            break
        if isinstance(node, yaml.SequenceNode):
            waiting.extend(((*key, str(index)), item) for index, item in enumerate(node.value))
        elif isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                inner = (*key, name.value if isinstance(name, yaml.ScalarNode) else "?")
                if inner in lines:  # YAML would let the second silently replace the first
                    raise InputError(
                        f"{inner[-1]} is already set on line {lines[inner]}", path, name.start_mark.line + 1
                    )
                lines[inner] = name.start_mark.line + 1
                waiting.append((inner, value))
    raise InputError(
        f"holds more than {_NODE_LIMIT} values or {_DEPTH_LIMIT} levels once its aliases are expanded", path
    )
