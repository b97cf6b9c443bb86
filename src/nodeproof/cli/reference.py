"""Write the manual's generated pages: python -m nodeproof.cli.reference docs/reference"""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from nodeproof.catalog.findings import findings_by_topic
from nodeproof.cli.app import build_app
from nodeproof.cli.listing import reference_page
from nodeproof.suite.registry import all_checks
from nodeproof.superbench.benchmarks.listing import superbench_page


def commands_page() -> str:
    blocks = [
        "# Commands",
        "Generated from `--help`, which also gives the defaults. `nodeproof sb --help` has SuperBench's commands.",
    ]
    explained: set[str] = set()
    for name, command in _commands_under(typer.main.get_command(build_app())):
        summary, _, _ = inspect.cleandoc(command.help).partition("\n\n")
        blocks += [f"## {name}", summary]
        if command.params:
            blocks.append(_parameter_list(command.params, explained))
    return _page(blocks)


def checks_page() -> str:
    return reference_page(list(all_checks().values()))


def findings_page() -> str:
    blocks = [
        "# Finding codes",
        "Generated from [findings.toml](../../src/nodeproof/catalog/findings.toml). "
        "Each finding carries its own severity, evidence and action.",
    ]
    for topic, meanings in findings_by_topic().items():
        blocks += [f"## {topic}", "\n".join(f"- `{code}`: {meaning}" for code, meaning in meanings.items())]
    return _page(blocks)


PAGES: dict[str, Callable[[], str]] = {
    "commands.md": commands_page,
    "checks.md": checks_page,
    "findings.md": findings_page,
    "superbench.md": superbench_page,
}


def write_pages(folder: Path) -> None:
    """Write the generated pages into FOLDER."""
    for name, page in PAGES.items():
        (folder / name).write_text(page(), encoding="utf-8")


def _commands_under(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in sorted(group.commands.items()):
        if isinstance(command, TyperGroup) and command.commands:
            yield from _commands_under(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _parameter_list(parameters: list[Any], explained: set[str]) -> str:
    """Those that are in `explained` share the last line. The others are added to it."""
    lines = []
    repeated = []
    for parameter in parameters:
        line = f"- {_usage(parameter)}: {parameter.help}"
        if line in explained:
            repeated.append(_usage(parameter))
        else:
            lines.append(line)
        explained.add(line)
    if repeated:
        lines.append(f"- As above: {', '.join(repeated)}.")
    return "\n".join(lines)


def _usage(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`"
    flag = parameter.opts[0]
    return f"`{flag} {parameter.metavar}`" if parameter.metavar else f"`{flag}`"


def _page(blocks: list[str]) -> str:
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    typer.run(write_pages)
