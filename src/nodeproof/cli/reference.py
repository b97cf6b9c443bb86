"""Write the manual's generated pages: python -m nodeproof.cli.reference docs/reference"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from nodeproof.catalog.findings import findings_by_topic
from nodeproof.cli.app import build_app
from nodeproof.cli.listing import reference_page
from nodeproof.suite.registry import all_checks
from nodeproof.superbench.benchmarks import BENCHMARKS
from nodeproof.superbench.benchmarks.spec import Benchmark
from nodeproof.superbench.codes import ReturnCode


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


def superbench_page() -> str:
    """Benchmarks of which the same is said share an entry."""
    runnable = defaultdict[str, list[str]](list)
    unavailable = defaultdict[str, list[str]](list)
    for name, benchmark in sorted(BENCHMARKS.items()):
        if benchmark.run is None:
            unavailable[benchmark.how].append(name)
        else:
            runnable[_what_runs(benchmark)].append(name)
    return _page(
        [
            "# SuperBench's benchmarks",
            f"Generated from the table of all {len(BENCHMARKS)} names.",
            "## What runs",
            _folded_list(runnable),
            f"## Unavailable: return code {ReturnCode.UNSUPPORTED}",
            _folded_list(unavailable),
        ]
    )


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


def _what_runs(benchmark: Benchmark) -> str:
    sentences = [f"{benchmark.how}."]
    if benchmark.programs:
        sentences.append("You install the program.")
    if benchmark.caveat:
        sentences.append(f"**Not comparable:** {benchmark.caveat}.")
    return " ".join(sentences)


def _folded_list(names_by_text: dict[str, list[str]]) -> str:
    entries = []
    for text, names in names_by_text.items():
        quoted = ", ".join(f"`{name}`" for name in names)
        entries.append(f"- {quoted}: {text}")
    return "\n".join(entries)


def _page(blocks: list[str]) -> str:
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    typer.run(write_pages)
