"""Read options from a YAML file. Every error names its line."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import msgspec

from nodeproof.checks.injection import Injection
from nodeproof.checks.spec import LEVELS
from nodeproof.errors import InputError, unknown_name
from nodeproof.records.limits import Limits
from nodeproof.runner.options import Options, deadline_of, matching, parse_duration
from nodeproof.suite.registry import find_check
from nodeproof.support.yaml_file import (
    parse_yaml,
    plain_message,
)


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
