"""Values as bytes, for other ranks and for checkpoints. Unlike a pickle, they cannot run code when they are read."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import msgspec


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=_path_as_text)


def decode(data: bytes | str, kind: Any) -> Any:
    """Raises msgspec.DecodeError."""
    return msgspec.json.decode(data, type=kind, dec_hook=_text_as_path)


def _path_as_text(path: Path) -> str:
    return quote(os.fsencode(path))  # a name need not be UTF-8


def _text_as_path(_: type, text: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(text)))
