"""`${oc.env:NAME}`, which may stand for a secret. Files keep the reference, and the value stays in memory."""

import json
import os
import re
from typing import Any

from nodeproof.superbench.hiding import hide
from nodeproof.support.secrets import names_a_secret

HANDOVER_VARIABLE = "NODEPROOF_SB_ENVIRONMENT"
EnvironmentValues = dict[str, str | None]  # by the text of each reference

_REFERENCE = re.compile(r"\$\{\s*oc\.env\s*:")
_MARK = "$\ue000{"  # OmegaConf and the escaping of a saved config both pass over it
DEFERRED = re.compile(re.escape(_MARK) + r"[^{}]*\}")


def is_environment_reference(reference: str) -> bool:
    return bool(_REFERENCE.match(reference))


def deferred(reference: str) -> str:
    return reference.replace("${", _MARK)


def restored(text: str) -> str:
    return text.replace(_MARK, "${")


def without_plain_secrets(content: Any, values: EnvironmentValues, section: str = "") -> Any:
    """A secret that `env` spells out, as after `-C superbench.env.TOKEN=$TOKEN`, becomes a reference in `values`."""
    if isinstance(content, list):
        return [without_plain_secrets(item, values) for item in content]
    if not isinstance(content, dict):
        return content
    if section == "env":
        return {name: _as_reference(name, value, values) for name, value in content.items()}
    return {name: without_plain_secrets(item, values, name) for name, item in content.items()}


def _as_reference(name: str, value: Any, values: EnvironmentValues) -> Any:
    is_plain = isinstance(value, str) and value and not value.startswith("$") and not DEFERRED.search(value)
    if not (is_plain and name.isidentifier() and names_a_secret(name)):
        return value
    reference = f"${{oc.env:{name}}}"
    values.setdefault(reference, value)
    hide(value, reference)
    return deferred(reference)


def hide_values(values: EnvironmentValues) -> None:
    for reference, value in values.items():
        hide(value or "", reference)


def handover(values: EnvironmentValues) -> dict[str, str]:
    """For a rank's environment: its references mean the variables where `run` was typed, not the node's."""
    return {HANDOVER_VARIABLE: json.dumps(values)}


def take_handover() -> EnvironmentValues:
    """The benchmarks' own programs do not inherit it."""
    values: EnvironmentValues = json.loads(os.environ.pop(HANDOVER_VARIABLE, "{}"))
    hide_values(values)
    return values
