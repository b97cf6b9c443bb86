"""Poetry's table of dependencies, turned into the standard spelling."""

import re
from collections.abc import Iterator

from nodeproof.stack.read.toml_tables import TomlTable, as_list, table_at

_CARET_OR_TILDE = re.compile(r"(?P<operator>[~^])(?P<major>\d{1,9})(?:\.(?P<minor>\d{1,9}))?[\w.+]*")


def poetry_requirements(document: TomlTable) -> Iterator[str]:
    for name, entries in table_at(document, "tool", "poetry", "dependencies").items():
        if name != "python":
            for entry in as_list(entries):
                yield _requirement(name, entry if isinstance(entry, dict) else {"version": entry})


def _requirement(name: str, details: TomlTable) -> str:
    extras = ",".join(map(str, as_list(details.get("extras"))))
    text = f"{name}[{extras}]"
    if "url" in details:
        text += f" @ {details['url']} "
    else:
        text += _specifier(str(details.get("version", "*")).replace(" ", ""))
    if details.get("markers"):
        text += f"; {details['markers']}"
    elif "platform" in details:
        text += f"; sys_platform == '{details['platform']}'"
    return text


def _specifier(constraint: str) -> str:
    if match := _CARET_OR_TILDE.fullmatch(constraint):
        lowest = constraint[1:].split("+")[0]
        keeps_minor = match["minor"] is not None and (match["operator"] == "~" or match["major"] == "0")
        if keeps_minor:
            return f">={lowest},<{match['major']}.{int(match['minor']) + 1}"
        return f">={lowest},<{int(match['major']) + 1}"
    if constraint == "*" or "|" in constraint or "^" in constraint:  # the standard cannot say these
        return ""
    return f"=={constraint}" if constraint[:1].isdigit() else constraint
