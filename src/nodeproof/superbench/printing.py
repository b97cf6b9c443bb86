"""`--query` and `--output`: a value in the forms that scripts around `sb` parse."""

import json
from typing import Any

import yaml

from nodeproof.errors import InputError


def formatted(value: Any, form: str, query: str | None) -> str:
    if query:
        import jmespath

        try:
            value = jmespath.search(query, value)
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"--query is not valid: {str(error).splitlines()[0].rstrip(':')}") from error
    if form.startswith("json"):
        return json.dumps(value, indent=2) + "\n"
    if form.startswith("yaml"):
        return yaml.safe_dump(value)
    # A query may have chosen the order of the columns.
    rows = [_row(item, ordered=bool(query)) for item in (value if isinstance(value, list) else [value])]
    lines = _table(rows) if form == "table" else ["\t".join(map(_field, row.values())) for row in rows]
    return "" if form == "none" else "".join(f"{line}\n" for line in lines)


def _row(item: Any, *, ordered: bool) -> dict[str, Any]:
    if isinstance(item, dict):
        return {name[:1].upper() + name[1:]: item[name] for name in (item if ordered else sorted(item))}
    return {f"Column{n}": each for n, each in enumerate(item, 1)} if isinstance(item, list) else {"Result": item}


def _field(value: Any) -> str:
    return "" if isinstance(value, dict) else str(len(value) if isinstance(value, list) else value)


def _table(rows: list[dict[str, Any]]) -> list[str]:
    plain = [
        {name: str(value) for name, value in row.items() if not isinstance(value, dict | list | None)} for row in rows
    ]
    names = list(dict.fromkeys(name for row in plain for name in row))
    if not names and any(isinstance(value, dict | list) for row in rows for value in row.values()):
        raise InputError("a table cannot show nested values. Choose plain ones with --query")
    widths = [max(len(name) + 2, *(len(row.get(name, "")) for row in plain)) for name in names]
    cells = [names, ["-" * width for width in widths], *([row.get(name, "") for name in names] for row in plain)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells if names]
