"""`${oc.env:NAME}`, which may stand for a secret. Files keep the reference, and the value stays in memory."""

import json
import os
import re
from functools import reduce
from typing import Any

from nodeproof.superbench.hiding import hide

HANDOVER_VARIABLE = "NODEPROOF_SB_ENVIRONMENT"
EnvironmentValues = dict[str, Any]  # by the text of each reference

_REFERENCE = re.compile(r"\$\{\s*oc\.env\s*:")
_MARK = "$\ue000{"  # OmegaConf and the escaping of a saved config both pass over it
# What stands between a pair of braces, in which eight more pairs may be nested.
BRACED = reduce(lambda inner, _: rf"(?:[^{{}}]|\{{{inner}\}})*+", range(8), r"[^{}]*+")
DEFERRED = re.compile(rf"({re.escape(_MARK)}{BRACED}\}})")
_KEYWORDS = ("null", "true", "false", "inf", "nan")
_SPECIAL = re.compile(r"(?<!\\)(\\*)('|\$\{|\Z)")  # in OmegaConf's quoted text


def is_environment_reference(reference: str) -> bool:
    return bool(_REFERENCE.match(reference))


def deferred(reference: str) -> str:
    return reference.replace("${", _MARK)


def restored(text: str) -> str:
    return text.replace(_MARK, "${")


def deferred_call(resolver: str, *arguments: Any) -> str:
    """A reference whose arguments are resolved, but for those that wait themselves."""
    return f"{_MARK}{resolver}:{','.join(map(_argument, arguments))}}}"


def _argument(value: Any) -> str:
    if value is None or isinstance(value, bool | int | float):
        return json.dumps(value)
    text = str(value)
    if DEFERRED.fullmatch(text) or (text.isidentifier() and text.isascii() and text.lower() not in _KEYWORDS):
        return text
    parts = DEFERRED.split(text)
    parts[::2] = [_SPECIAL.sub(_escape, part) for part in parts[::2]]
    return f"'{''.join(parts)}'"


def _escape(found: re.Match[str]) -> str:
    backslashes, special = found.groups()
    return 2 * backslashes + (special and "\\" + special)


def hide_values(values: EnvironmentValues) -> None:
    for reference, value in values.items():
        if not isinstance(value, bool | None):
            hide(str(value), reference)


def handover(values: EnvironmentValues) -> dict[str, str]:
    """For a rank's environment: its references mean the variables where `run` was typed, not the node's."""
    return {HANDOVER_VARIABLE: json.dumps(values)}


def take_handover() -> EnvironmentValues:
    """The benchmarks' own programs do not inherit it."""
    values: EnvironmentValues = json.loads(os.environ.pop(HANDOVER_VARIABLE, "{}"))
    hide_values(values)
    return values
