"""A config or rule file, with the line of each key for the sake of errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nodeproof.errors import InputError
from nodeproof.support.yaml_file import parse_yaml


@dataclass
class Document:
    path: Path
    content: dict[str, Any]
    lines: dict[tuple[str, ...], int]

    @contextmanager
    def at(self, *key: str, subject: str = "") -> Iterator[None]:
        """Give errors the line of `key` under `superbench`, or of its nearest parent if it came from an anchor."""
        try:
            yield
        except InputError as error:
            if error.path is not None:
                raise
            parents = (("superbench", *key[:size]) for size in range(len(key), -1, -1))
            line = next((self.lines[parent] for parent in parents if parent in self.lines), None)
            raise InputError(f"{subject}: {error.cause}" if subject else error.cause, self.path, line) from error


def read_document(path: Path) -> Document:
    content, lines = parse_yaml(path)
    if not isinstance(content, dict) or not isinstance(content.get("superbench"), dict):
        raise InputError("is empty" if content is None else "has no `superbench:` section", path)
    return Document(path, content, lines)


def mapping(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{name} must hold lines of the form `name: value`")
    return {str(key): item for key, item in (value or {}).items()}


def names(value: object, name: str) -> list[str]:
    """One name or a list of them."""
    items: list[Any] = value if isinstance(value, list) else [] if value in (None, "") else [value]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{name} must be a name or a list of names")
    return items
