"""The checks and limits with their settings, from the registry: for the terminal, JSON and the reference page."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table

from nodeproof.checks.spec import Check
from nodeproof.records.limits import Limits
from nodeproof.report.terminal.console import print_table


@dataclass
class SettingDescription:
    name: str
    default: object
    help: str


def settings_in(owner: type) -> list[SettingDescription]:
    (_,), schemas = msgspec.json.schema_components([owner])
    properties, defaults = schemas[owner.__name__]["properties"], msgspec.to_builtins(owner())
    return [
        SettingDescription(name, default, properties[name].get("description", "")) for name, default in defaults.items()
    ]


def listing(checks: list[Check[Any]]) -> dict[str, Any]:
    entries = [
        {
            "name": check.name,
            "summary": check.summary,
            "scope": check.scope,
            "level": check.level,
            "metrics": [asdict(metric) for metric in check.metrics],
            "settings": settings_in(check.settings),
            "presets": check.presets,
        }
        for check in checks
    ]
    return {"checks": entries, "limits": settings_in(Limits)}


def _metrics(check: Check[Any]) -> str:
    by_unit: dict[str, list[str]] = {}
    for metric in check.metrics:
        by_unit.setdefault(metric.unit, []).append(metric.name)
    return "; ".join(f"{', '.join(names)} ({unit})" for unit, names in by_unit.items())


def _level(check: Check[Any]) -> str:
    return {"quick": "", None: " Runs only when named."}.get(check.level, f" From the level {check.level} on.")


def print_listing(console: Console, checks: list[Check[Any]]) -> None:
    sections = [(check.name, f"{check.summary}.{_level(check)}", _metrics(check), check.settings) for check in checks]
    sections.append(("limits", "By these a run is judged.", "", Limits))
    for name, summary, metrics, owner in sections:
        console.print(name, style="bold", end="  ")
        console.print(summary, soft_wrap=True)
        table = Table.grid(padding=(0, 2))
        if metrics:
            table.add_row("", "metrics", metrics)
        for setting in settings_in(owner):
            table.add_row("", setting.name, f"{json.dumps(setting.default)}  {setting.help}")
        print_table(console, table)


def reference_page(checks: list[Check[Any]]) -> str:
    def table(owner: type, standard: dict[str, Any]) -> list[str]:
        longer = {name: f" (standard: `{json.dumps(value)}`)" for name, value in standard.items()}
        rows = [
            f"| `{s.name}` | `{json.dumps(s.default)}`{longer.get(s.name, '')} | {s.help} |" for s in settings_in(owner)
        ]
        return ["| Setting | Default | Meaning |", "|---|---|---|", *rows, ""] if rows else []

    lines = [
        "# Checks and limits",
        "",
        "Made by `nodeproof list --markdown`. Every check also takes `deadline`, in seconds.",
        "",
    ]
    for check in checks:
        lines += [f"## {check.name}", "", f"{check.summary}.{_level(check)}", ""]
        lines += [f"Metrics: {_metrics(check)}.", ""] if check.metrics else []
        lines += table(check.settings, dict(check.presets.get("standard", {})))
    return "\n".join([*lines, "## limits", "", *table(Limits, {})])
