"""Variables whose values name other variables, as in `-J {{ login }}@{{ gateway }}`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from nodeproof.errors import InputError

_REFERENCE = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}")
_MAX_REFERENCES = 100
VAULT = "$ANSIBLE_VAULT"


class Template(str):
    """A value that can be filled in only for a host. It remembers where it was written."""

    path: Path | None
    line: int | None

    def __new__(cls, text: str, path: Path | None, line: int | None) -> Self:
        template = super().__new__(cls, text)
        template.path = path
        template.line = line
        return template


def is_template(value: str) -> bool:
    return "{{" in value or "{%" in value or value.startswith(VAULT)


def filled_in(name: str, variables: Mapping[str, str]) -> str:
    """Only plain names are looked up: Ansible's filters and lookups can run programs."""
    value = variables[name]
    for _ in range(_MAX_REFERENCES):
        reference = _REFERENCE.search(value)
        if reference is None:
            break
        if reference[1] not in variables:
            raise InputError(f"{name} holds a template, and nothing here sets {reference[1]}. Write its value out")
        value = value[: reference.start()] + variables[reference[1]] + value[reference.end() :]
    if is_template(value) or VAULT in value:
        raise InputError(f"{name} holds a vault, or a template of more than plain names. Write its value out")
    return value
