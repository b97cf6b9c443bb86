"""`--query` and `--output`: a value in the forms that scripts around `sb` parse."""

import json
from typing import Any

import yaml
from tabulate import tabulate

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
    if form == "none":
        return ""
    items = value if isinstance(value, list) else [value]
    rows = [_row(item, ordered=bool(query)) for item in items]  # a query may have chosen the order of the columns
    if form == "table":
        return _table(rows)
    return "".join("\t".join(map(_field, row.values())) + "\n" for row in rows)


def _row(item: Any, *, ordered: bool) -> dict[str, Any]:
    if isinstance(item, dict):
        names = item if ordered else sorted(item)
        return {name[:1].upper() + name[1:]: item[name] for name in names}
    if isinstance(item, list):
        return {f"Column{number}": each for number, each in enumerate(item, 1)}
    return {"Result": item}


def _field(value: Any) -> str:
    if isinstance(value, dict):
        return ""
    return str(len(value) if isinstance(value, list) else value)


def _table(rows: list[dict[str, Any]]) -> str:
    plain = [
        {name: str(value) for name, value in row.items() if not isinstance(value, dict | list | None)} for row in rows
    ]
    if any(plain):
        return tabulate(plain, headers="keys", disable_numparse=True) + "\n"
    if any(isinstance(value, dict | list) for row in rows for value in row.values()):
        raise InputError("a table cannot show nested values. Choose plain ones with --query")
    return ""
