"""A secret that a config spells out, as after `-C superbench.env.TOKEN=$TOKEN`, is saved as a reference."""

import re
from itertools import count
from typing import Any

from nodeproof.superbench.config.environment import DEFERRED, EnvironmentValues, deferred, hide_values, restored
from nodeproof.superbench.hiding import hide
from nodeproof.support.secrets import HIDDEN, hide_in_text, names_a_secret

_SHORTEST_SETTING = 5  # outside `env`, a shorter value is a count, such as num_key_value_heads
_SHELL_VARIABLE = re.compile(r"""["']?\$(?:[A-Za-z_]\w*|\{\w+\}|\(.*)["']?""")


def without_plain_secrets(content: Any, values: EnvironmentValues, name: str = "", section: str = "") -> Any:
    """`values` gains what the new references stand for. `name` is the key of `content`, and `section` its parent's."""
    if isinstance(content, dict):
        return {key: without_plain_secrets(item, values, key, name) for key, item in content.items()}
    if isinstance(content, list):
        return [without_plain_secrets(item, values, name, section) for item in content]
    if _is_named_secret(content, name, section):
        return _as_reference(name, content, values)
    if not isinstance(content, str):
        return content
    parts = DEFERRED.split(content)
    parts[::2] = [_without_inner_secrets(part, name, values) for part in parts[::2]]
    parts[1::2] = [_without_secret_default(part, name, values) for part in parts[1::2]]
    return "".join(parts)


def _is_named_secret(value: Any, name: str, section: str) -> bool:
    text = str(value)
    if value in (None, "", 0, 1) or _SHELL_VARIABLE.match(text) or DEFERRED.search(text):
        return False
    return names_a_secret(name) and (section == "env" or len(text) >= _SHORTEST_SETTING)


def _without_inner_secrets(text: str, name: str, values: EnvironmentValues) -> str:
    """Only the secret goes, so that the rest of a command or a URL can still be read."""
    if (shown := hide_in_text(text)) == text:
        return text
    first, *others = shown.split(HIDDEN)
    saved = first
    rest = text.removeprefix(first)
    for position, harmless in enumerate(others, start=1):
        end = len(rest) - len(harmless) if position == len(others) else rest.find(harmless, 1)
        secret = rest[:end]
        if end < 1 or not rest.startswith(harmless, end) or saved.endswith("\\"):  # that would escape the reference
            return _as_reference(f"{name}_SECRET".upper(), text, values)
        is_plain = not _SHELL_VARIABLE.fullmatch(secret)
        saved += _as_reference(f"{name}_SECRET".upper(), secret, values) if is_plain else secret
        saved += harmless
        rest = rest[end + len(harmless) :]
    return saved


def _without_secret_default(reference: str, name: str, values: EnvironmentValues) -> str:
    text = restored(reference)
    has_plain_default = re.search(r",\s*(?!\s|\$\{|null\}|''|\"\")", text)
    if hide_in_text(text) != text or (has_plain_default and (names_a_secret(name) or _reads_a_secret(text))):
        return _as_reference(f"{name}_SECRET".upper(), values.get(text), values)
    return reference


def _reads_a_secret(reference: str) -> bool:
    return any(map(names_a_secret, re.findall(r"oc\.env\s*:\s*(\w+)", reference)))


def _as_reference(name: str, value: Any, values: EnvironmentValues) -> str:
    variable = re.sub(r"\W", "_", name, flags=re.ASCII)
    references = (
        f"${{oc.env:{variable}_{number}}}" if number > 1 else f"${{oc.env:{variable}}}" for number in count(1)
    )
    reference = next(each for each in references if values.setdefault(each, value) == value)
    hide_values({reference: value})
    if isinstance(value, str):
        hide(value.strip("\"'").rpartition(":")[2], reference)  # as the shell unquotes it, and without a user's name
    return deferred(reference)
