"""The commands and their flags. Each command's function is the parsed flags' `act`."""

import argparse
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from nodeproof.errors import InputError
from nodeproof.superbench import COMPATIBLE_VERSION
from nodeproof.superbench.command_line import result, run, show

AddFlag = Callable[..., Any]  # a parser's add_argument
_OUTPUTS = ("json", "jsonc", "yaml", "yamlc", "table", "tsv", "none")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the user's own words where those may be a password."""
        message = re.sub(r"^(ambiguous option: [^=]*)=.* could match", r"\1 could match", message, flags=re.DOTALL)
        message = re.sub(r"^argument COMMAND: .* \(choose from", "unknown command (choose from", message)
        raise InputError(f"{self.prog.removeprefix('nodeproof ')}: {message}. See --help")


class _CommandGroup:
    """The commands under one word. Alone, that word lists them."""

    def __init__(self, parser: ArgumentParser) -> None:
        _global_flags(parser)
        parser.set_defaults(act=lambda flags: parser.print_help())
        self._commands = parser.add_subparsers(metavar="COMMAND")

    def group(self, name: str, summary: str) -> "_CommandGroup":
        return _CommandGroup(self._commands.add_parser(name, help=summary, allow_abbrev=False))

    def command(
        self, name: str, act: Callable[[Namespace], int | None], summary: str, *, writes: bool = True
    ) -> AddFlag:
        parser = self._commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(act=act)
        _global_flags(parser)
        if writes:
            parser.add_argument("--output-dir", help="By default outputs/DATE_TIME.")
        return parser.add_argument


def build_parser() -> ArgumentParser:
    description = f"The command line of SuperBench {COMPATIBLE_VERSION}."
    parser = _Parser(prog="nodeproof sb", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=COMPATIBLE_VERSION)
    top = _CommandGroup(parser)
    top.command("version", show.version, "The SuperBench version that is followed.", writes=False)
    _run_commands(top)
    _benchmark_commands(top.group("benchmark", "List benchmarks and their parameters."))
    top.group("node", "Describe this node.").command("info", show.node_info, "Print and save sys_info.json.")
    _result_commands(top.group("result", "Judge and summarise results."))
    return parser


def _run_commands(top: _CommandGroup) -> None:
    add = top.command(
        "deploy", run.deploy_to_hosts, "Install nodeproof and the models' libraries on the hosts, without root."
    )
    _host_flags(add, "--no-image-pull")

    add = top.command("run", run.on_hosts, "Run a config's benchmarks on the hosts.")
    _host_flags(add, "--no-docker")
    _config_flags(add)
    add("--get-info", "-g", action="store_true", help="Also save each node's sys_info.json.")

    add = top.command("exec", run.here, "Run a config's benchmarks in one process here, ignoring their modes.")
    _config_flags(add)


def _benchmark_commands(group: _CommandGroup) -> None:
    for name, act, summary in (
        ("list", show.benchmarks, "List benchmarks."),
        ("list-parameters", show.parameters, "List benchmarks with their parameters."),
    ):
        add = group.command(name, act, summary, writes=False)
        add("--name", "-n", default="", help="A regular expression for the start of the name.")


def _result_commands(group: _CommandGroup) -> None:
    add = group.command("diagnosis", result.diagnosis, "Find the nodes that violate rules.")
    _result_flags(add, ("excel", "json", "jsonl", "md", "html"))
    add("--baseline-file", "-b", type=Path, help="A JSON map from metrics to their baselines.")
    add("--output-all", action="store_true", help="Write every node, with the raw values of all metrics.")

    add = group.command("summary", result.summary, "Give statistics of metrics.")
    _result_flags(add, ("md", "html", "excel"))

    add = group.command("generate-baseline", result.baseline, "Make a baseline from a fleet's results.")
    _result_flags(add, ())
    add("--summary-rule-file", "-sr", type=Path, required=True, help="Rules that choose and pool the metrics.")
    add("--diagnosis-rule-file", "-dr", type=Path, help="Leave out the samples that violate these rules.")
    add("--baseline-file", "-b", type=Path, help="Entries to keep as they are.")


def _global_flags(parser: ArgumentParser) -> None:
    """They may stand before the command or after it, so no parser sets a default."""
    add = parser.add_argument_group("global flags", argument_default=argparse.SUPPRESS).add_argument
    add("--verbose", action="store_true", help="Show more.")
    add("--debug", action="store_true", help="The same as --verbose.")
    add("--only-show-errors", action="store_true", help="Show no warnings or progress.")
    add("--output", "-o", choices=_OUTPUTS, type=str.lower, help="The form of printed values; by default json.")
    add("--query", help="A JMESPath query on printed values.")


def _host_flags(add: AddFlag, container_flag: str) -> None:
    add("--host-file", "-f", type=Path, help="An Ansible inventory: INI, YAML, JSON or a folder.")
    add("--host-list", "-l", help="Host names with commas between. localhost needs no SSH.")
    add("--host-username", help="The user on the hosts.")
    add("--host-password", help="That user's password, or the key's passphrase.")
    add("--private-key", type=Path, help="The SSH key.")
    unused = "Accepted; no container is needed."
    for names in (["--docker-image", "-i"], ["--docker-username"], ["--docker-password"]):
        add(*names, help=unused)
    add(container_flag, dest="no_container", action="store_true", help=unused)


def _config_flags(add: AddFlag) -> None:
    add("--config-file", "-c", type=Path, help="By default a general config for NVIDIA GPUs.")
    add("--config-override", "-C", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="Merged last.")
    add("--dry-run", action="store_true", help="Show what each entry will run, or why it cannot.")
    add("--allow-raw-writes", action="store_true", help="Let disk-benchmark destroy the data on unmounted devices.")


def _result_flags(add: AddFlag, formats: tuple[str, ...]) -> None:
    add("--data-file", "-d", type=Path, required=True, help="A results-summary.jsonl.")
    if formats:
        add("--rule-file", "-r", type=Path, required=True, help="The rules, in YAML.")
        add("--output-file-format", choices=formats, default=formats[0], help=f"By default {formats[0]}.")
    add("--decimal-place-value", type=int, choices=range(31), default=2, metavar="N", help="Rounding; by default 2.")
    add("--strict", action="store_true", help="Exit with status 1 on a rejected node, or any warning.")
