"""Values that must not be shown or saved. Whatever leaves this process as text goes through `hidden`."""

import json
import re

_SHORTEST = 5  # a shorter one, such as a count, is no secret and would be found everywhere
_stand_ins: dict[str, str] = {}


def hide(value: str, stand_in: str) -> None:
    """From now on, also where a message has quoted it or split it into words."""
    forms = {value, repr(value)[1:-1], json.dumps(value)[1:-1], *value.split()}
    for form in forms:
        if len(form) >= _SHORTEST and form not in stand_in:
            _stand_ins[form] = stand_in


def hidden(text: str) -> str:
    """Hide first and shorten afterwards: half a secret is not recognised."""
    if not _stand_ins:
        return text
    replacements = _stand_ins | {stand_in: stand_in for stand_in in _stand_ins.values()}  # text may come here twice
    longest_first = sorted(replacements, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda found: replacements[found[0]], text)
