"""`--config-override` and `${a.b}` interpolation, as OmegaConf applies them."""

import os
import re
from typing import Any

import yaml

from nodeproof.errors import InputError

MAX_DEPTH = 32
MAX_SIZE = 1 << 20  # characters and values, once everything is filled in
_REFERENCE = re.compile(r"(\\?)\$\{([^{}]*)\}")
_Key = tuple[str, ...]


def unshared(value: Any, depth: int = 0) -> Any:
    """A copy in which an anchor's users each have their own values, so that an override changes only one of them."""
    if depth > MAX_DEPTH:
        raise InputError(f"is nested deeper than the limit of {MAX_DEPTH}")
    if isinstance(value, dict):
        return {str(key): unshared(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [unshared(item, depth + 1) for item in value]
    return value if isinstance(value, bool | int | float | None) else str(value)


def override(content: dict[str, Any], assignment: str) -> None:
    key, equals, text = assignment.partition("=")
    if not equals or key == "superbench" or _split(key)[0] not in (*content, "version"):
        raise InputError(f"the override {key!r} must have the form superbench.dotted.key=value")
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
            raise InputError(f"the override {key} may not use aliases")
        value = unshared(yaml.safe_load(text))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"the value of the override {key} is not valid YAML") from error
    if len(parts := _split(key)) > MAX_DEPTH:
        raise InputError(f"an override is nested deeper than the limit of {MAX_DEPTH}")
    place: Any = content
    for position, part in enumerate(parts, start=1):
        if isinstance(place, list) and not (part.isdecimal() and int(part) < len(place)):
            raise InputError(f"the override {key} needs a position below {len(place)} in place of {part!r}")
        slot: Any = int(part) if isinstance(place, list) else part
        earlier = place[slot] if isinstance(place, list) else place.get(slot)
        if (position < len(parts) or isinstance(value, dict)) and _is_reference(earlier):
            # The override reaches into what is referred to, and leaves the rest of that in place.
            place[slot] = earlier = escaped(Interpolation(content).filled(earlier, tuple(parts[:position])))
        if position == len(parts):
            place[slot] = _merged(earlier, value)
        elif not isinstance(earlier, dict | list):
            place[slot] = {}
        place = place[slot]


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("$") and bool(_REFERENCE.fullmatch(value))


def _split(key: str) -> list[str]:
    return re.sub(r"\[([^\]]*)\]", r".\1", key).split(".")


def _merged(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    return later


class Interpolation:
    def __init__(self, content: dict[str, Any]) -> None:
        self._content, self._size = content, 0

    def filled(self, value: Any, key: _Key, depth: int = 0) -> Any:
        """`value`, which stands at `key`, with its references replaced."""
        self._size += len(value) if isinstance(value, str) else 1
        if depth > MAX_DEPTH or self._size > MAX_SIZE:
            raise InputError(f"the references at {'.'.join(key)} form a circle, or expand beyond the limit")
        if isinstance(value, dict):
            return {name: self.filled(item, (*key, name), depth + 1) for name, item in value.items()}
        if isinstance(value, list):
            return [self.filled(item, (*key, str(index)), depth + 1) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        if _is_reference(value):
            return self._look_up(value[2:-1].strip(), key, depth)
        return _REFERENCE.sub(lambda at: at[0][1:] if at[1] else str(self._look_up(at[2].strip(), key, depth)), value)

    def _look_up(self, reference: str, key: _Key, depth: int) -> Any:
        if reference.startswith("oc.env:"):
            name, comma, default = reference.removeprefix("oc.env:").partition(",")
            if name.strip() not in os.environ and not comma:
                raise InputError(f"${{{reference}}} names a variable that is not set")
            return os.environ.get(name.strip(), default.strip().strip("'\""))
        dots = len(reference) - len(reference.lstrip("."))
        target = (*(key[:-dots] if dots else ()), *_split(reference[dots:]))
        place: Any = self._content
        try:
            for position, part in enumerate(target):
                if _is_reference(place):
                    place = escaped(self.filled(place, target[:position], depth + 1))
                place = place[int(part)] if isinstance(place, list) else place[part]
        except (LookupError, ValueError, TypeError):
            raise InputError(
                f"${{{reference}}} names no key. For the shell's variable, write \\${{{reference}}}"
            ) from None
        return self.filled(place, target, depth + 1)


def escaped(value: Any) -> Any:
    """A filled-in config that gives itself when it is read again."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return _REFERENCE.sub(lambda at: f"\\{at[0]}", value) if isinstance(value, str) else value
