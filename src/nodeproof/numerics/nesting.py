"""Walk two nestings of dicts, lists and tuples side by side."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_NUMBERS = (int, float, complex, np.generic)


def pairs(actual: Any, expected: Any, place: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each two values to compare, with their place, such as `['grads'][0]`. Unlike structures raise AssertionError."""
    __tracebackhide__ = True
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        _require_same_keys(actual, expected, place)
        for key in expected:
            yield from pairs(actual[key], expected[key], f"{place}[{key!r}]")
    elif _is_sequence(actual) and _is_sequence(expected) and not (_is_vector(actual) and _is_vector(expected)):
        if len(actual) != len(expected):
            raise _unlike(place, f"actual has {len(actual)} items, expected has {len(expected)}")
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            yield from pairs(got, wanted, f"{place}[{index}]")
    elif _is_container(actual) or _is_container(expected) or (actual is None) != (expected is None):
        raise _unlike(place, f"actual is a {type(actual).__name__}, expected is a {type(expected).__name__}")
    elif actual is not None or not place:  # None may stand beside results, but is no result
        yield place, actual, expected


def _require_same_keys(actual: Mapping[Any, Any], expected: Mapping[Any, Any], place: str) -> None:
    __tracebackhide__ = True
    missing = [f"actual lacks {key!r}" for key in expected if key not in actual]
    extra = [f"expected lacks {key!r}" for key in actual if key not in expected]
    if missing or extra:
        raise _unlike(place, ", ".join(missing + extra))


def _unlike(place: str, how: str) -> AssertionError:
    where = f" at {place}" if place else ""
    return AssertionError(f"The structures differ{where}: {how}.")


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _is_container(value: Any) -> bool:
    """Whether it holds more than an array could."""
    return isinstance(value, Mapping) or (_is_sequence(value) and _shape(value) is None)


def _is_vector(value: Any) -> bool:
    """Whether it is an array written as lists. A tuple or a mix of types, such as a loss and a count, is not."""
    return _shape(value) is not None and len(_types(value)) <= 1 and not _has_tuple(value)


def _has_tuple(value: Any) -> bool:
    return isinstance(value, tuple) or (_is_sequence(value) and any(map(_has_tuple, value)))


def _shape(value: Any) -> tuple[int, ...] | None:
    """Of a number, or of nested lists of numbers. None if they are ragged or hold anything else."""
    if not _is_sequence(value):
        return () if isinstance(value, _NUMBERS) else None
    shapes = {_shape(item) for item in value} or {()}
    inner = shapes.pop()
    return None if shapes or inner is None else (len(value), *inner)


def _types(value: Any) -> set[type]:
    return set[type]().union(*map(_types, value)) if _is_sequence(value) else {type(value)}
