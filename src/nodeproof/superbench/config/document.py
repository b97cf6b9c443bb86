"""What SuperBench's configs and rule files share."""

from pathlib import Path
from typing import Any

from nodeproof.errors import InputError
from nodeproof.support.yaml_file import YamlDocument, read_yaml

ROOT = "superbench"  # the key under which all that counts stands


def read_document(path: Path) -> YamlDocument:
    document = read_yaml(path)
    if document.content is None:
        raise InputError("is empty", path)
    if not isinstance(document.content, dict) or not isinstance(document.content.get(ROOT), dict):
        raise InputError(f"has no `{ROOT}:` section", path)
    return document


def as_names(value: object, name: str) -> list[str]:
    """One name or a list of them."""
    if value in (None, ""):
        return []
    items: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{name} must be a name or a list of names")
    return items
