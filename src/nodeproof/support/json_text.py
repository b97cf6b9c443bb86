"""JSON that every reader takes, whatever the names in it.

Python holds the bytes of a name that is not UTF-8 as lone surrogates, which no UTF-8 text may have.
"""

from typing import Any

import msgspec


def encode_json(document: object) -> bytes:
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:
        return msgspec.json.encode(without_surrogates(msgspec.to_builtins(document, builtin_types=[msgspec.Raw])))


def without_surrogates(value: Any) -> Any:
    """Plain data with each of them spelt out, as the terminal shows it."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_surrogates(item) for item in value]
    return value
