"""JSON files that say what they are and which version of their format they follow."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from nodeproof.errors import InputError
from nodeproof.support.files import MIB, read_text
from nodeproof.support.json_text import encode_json
from nodeproof.support.writing import create

Record = TypeVar("Record")


@dataclass
class _Header:
    format: int | None = None
    kind: str | None = None


def encode_versioned(record: object) -> bytes:
    return encode_json(record) + b"\n"


def save_versioned(record: object, path: Path) -> None:
    """As a new file."""
    create(path, encode_versioned(record))


def load_versioned(path: Path, record: type[Record], *, kind: str, newest: int, limit: int = 256 * MIB) -> Record:
    """Read a file as plain data: loading it runs no code."""
    text = read_text(path, limit, strict=True)
    if not text.strip():
        raise InputError(f"is empty, not a nodeproof {kind} file", path)
    try:
        header = msgspec.json.decode(text, type=_Header, strict=False)
        if header.kind != kind or header.format is None:
            raise InputError(f"is not a nodeproof {kind} file", path)
        if not 1 <= header.format <= newest:
            raise InputError(f"has format {header.format}; this nodeproof reads 1 to {newest}. Upgrade nodeproof", path)
        return msgspec.json.decode(text, type=record, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"is not a valid nodeproof {kind} file: {error}", path) from error
