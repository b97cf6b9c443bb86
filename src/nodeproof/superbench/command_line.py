"""SuperBench's commands and flags. Each command imports what it needs, so the `result` commands start quickly."""

import argparse
import json
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from nodeproof.errors import InputError
from nodeproof.superbench import COMPATIBLE_VERSION
from nodeproof.superbench.log import log, log_to, open_log

Cancelling = Callable[[], AbstractContextManager[threading.Event]]
Flags = argparse.Namespace
_OUTPUTS = ("json", "jsonc", "yaml", "yamlc", "table", "tsv", "none")
_GLOBAL_DEFAULTS = {"verbose": False, "debug": False, "only_show_errors": False, "output": "json", "query": None}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the user's own words where those may be a password."""
        message = re.sub(r"^(ambiguous option: [^=]*)=.* could match", r"\1 could match", message, flags=re.DOTALL)
        message = re.sub(r"^argument COMMAND: .* \(choose from", "unknown command (choose from", message)
        raise InputError(f"{self.prog.removeprefix('nodeproof ')}: {message}. See --help")


def main(words: list[str], cancelling: Cancelling) -> int:
    flags, unknown = _parser().parse_known_args(words, Flags(**_GLOBAL_DEFAULTS))
    if unknown:  # only the flags are named: the word after a misspelt one may be a password
        named = [word.partition("=")[0] for word in unknown if word.startswith("--")]
        raise InputError(f"sb: unknown flag {named[0]}" if named else f"sb: {len(unknown)} unexpected argument(s)")
    open_log(quiet=flags.only_show_errors, verbose=flags.verbose or flags.debug)
    flags.cancelling = cancelling
    if "output_dir" in flags:
        flags.output_dir = Path(flags.output_dir or f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S}").expanduser()
    if "docker_image" in flags:
        if bool(flags.docker_username) != bool(flags.docker_password):
            raise InputError("give both --docker-username and --docker-password, or neither")
        if flags.docker_image or flags.docker_username or flags.no_container:
            log.info("No container is needed, so the Docker flags have no effect.")
    return int(flags.act(flags) or 0)


def _parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="nodeproof sb", description=f"The command line of SuperBench {COMPATIBLE_VERSION}.", allow_abbrev=False
    )
    root.add_argument("--version", action="version", version=COMPATIBLE_VERSION)

    def commands_of(parser: argparse.ArgumentParser) -> Any:
        _global_flags(parser)
        parser.set_defaults(act=lambda flags: parser.print_help())
        return parser.add_subparsers(metavar="COMMAND")

    top = commands_of(root)

    def group(name: str, summary: str) -> Any:
        return commands_of(top.add_parser(name, help=summary, allow_abbrev=False))

    def command(
        parent: Any, name: str, act: Callable[[Flags], int | None], summary: str, *, folder: bool = True
    ) -> Any:
        parser = parent.add_parser(name, help=summary, description=summary)
        parser.set_defaults(act=act)
        _global_flags(parser)
        if folder:
            parser.add_argument("--output-dir", help="By default outputs/DATE_TIME.")
        return parser.add_argument

    command(
        top,
        "version",
        lambda flags: _show(COMPATIBLE_VERSION, flags),
        "The SuperBench version that is followed.",
        folder=False,
    )
    add = command(top, "deploy", _deploy, "Install nodeproof and the models' libraries on the hosts, without root.")
    _host_flags(add, "--no-image-pull")
    add = command(top, "run", _run, "Run a config's benchmarks on the hosts.")
    _host_flags(add, "--no-docker")
    _config_flags(add)
    add("--get-info", "-g", action="store_true", help="Also save each node's sys_info.json.")
    _config_flags(command(top, "exec", _exec, "Run a config's benchmarks in one process here, ignoring their modes."))

    benchmark = group("benchmark", "List benchmarks and their parameters.")
    for name, act in (("list", _list), ("list-parameters", _list_parameters)):
        add = command(benchmark, name, act, f"List benchmarks{name[4:].replace('-', ' with their ')}.", folder=False)
        add("--name", "-n", default="", help="A regular expression for the start of the name.")
    command(group("node", "Describe this node."), "info", _node_info, "Print and save sys_info.json.")

    result = group("result", "Judge and summarise results.")
    add = command(result, "diagnosis", _diagnosis, "Find the nodes that violate rules.")
    _result_flags(add, ("excel", "json", "jsonl", "md", "html"))
    add("--baseline-file", "-b", type=Path, help="A JSON map from metrics to their baselines.")
    add("--output-all", action="store_true", help="Write every node, with the raw values of all metrics.")
    _result_flags(command(result, "summary", _summary, "Give statistics of metrics."), ("md", "html", "excel"))
    add = command(result, "generate-baseline", _generate_baseline, "Make a baseline from a fleet's results.")
    _result_flags(add, ())
    add("--summary-rule-file", "-sr", type=Path, required=True, help="Rules that choose and pool the metrics.")
    add("--diagnosis-rule-file", "-dr", type=Path, help="Leave out the samples that violate these rules.")
    add("--baseline-file", "-b", type=Path, help="Entries to keep as they are.")
    return root


def _global_flags(parser: argparse.ArgumentParser) -> None:
    """They may stand before the command or after it, so no parser sets a default."""
    add = parser.add_argument_group("global flags", argument_default=argparse.SUPPRESS).add_argument
    add("--verbose", action="store_true", help="Show more.")
    add("--debug", action="store_true", help="The same as --verbose.")
    add("--only-show-errors", action="store_true", help="Show no warnings or progress.")
    add("--output", "-o", choices=_OUTPUTS, type=str.lower, help="The form of printed values; by default json.")
    add("--query", help="A JMESPath query on printed values.")


def _host_flags(add: Any, container_flag: str) -> None:
    add("--host-file", "-f", type=Path, help="An Ansible inventory: INI, YAML, JSON or a folder.")
    add("--host-list", "-l", help="Host names with commas between. localhost needs no SSH.")
    add("--host-username", help="The user on the hosts.")
    add("--host-password", help="That user's password, or the key's passphrase.")
    add("--private-key", type=Path, help="The SSH key.")
    unused = "Accepted; no container is needed."
    for names in (["--docker-image", "-i"], ["--docker-username"], ["--docker-password"]):
        add(*names, help=unused)
    add(container_flag, dest="no_container", action="store_true", help=unused)


def _config_flags(add: Any) -> None:
    add("--config-file", "-c", type=Path, help="By default a general config for NVIDIA GPUs.")
    add("--config-override", "-C", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="Merged last.")
    add("--dry-run", action="store_true", help="Show what each entry will run, or why it cannot.")
    add("--allow-raw-writes", action="store_true", help="Let disk-benchmark destroy the data on unmounted devices.")


def _result_flags(add: Any, formats: tuple[str, ...]) -> None:
    add("--data-file", "-d", type=Path, required=True, help="A results-summary.jsonl.")
    if formats:
        add("--rule-file", "-r", type=Path, required=True, help="The rules, in YAML.")
        add("--output-file-format", choices=formats, default=formats[0], help=f"By default {formats[0]}.")
    add("--decimal-place-value", type=int, choices=range(31), default=2, metavar="N", help="Rounding; by default 2.")
    add("--strict", action="store_true", help="Exit with status 1 on any warning.")


def _show(value: Any, flags: Flags) -> None:
    from nodeproof.superbench.printing import formatted

    print(formatted(value, flags.output, flags.query), end="")


def _matching(pattern: str) -> list[Any]:
    from nodeproof.superbench.benchmarks import BENCHMARKS

    try:
        found = [BENCHMARKS[name] for name in sorted(BENCHMARKS) if re.match(pattern, name)]
    except re.error as error:
        raise InputError(f"--name {pattern!r} is no regular expression: {error}") from error
    if not found:
        raise InputError(f"no benchmark's name starts with {pattern!r}")
    return found


def _list(flags: Flags) -> None:
    _show([benchmark.name for benchmark in _matching(flags.name)], flags)


def _list_parameters(flags: Flags) -> None:
    from nodeproof.superbench.benchmarks.listing import describe

    print(*map(describe, _matching(flags.name)), sep="\n\n")


def _node_info(flags: Flags) -> None:
    from nodeproof.superbench.node_info import system_info
    from nodeproof.support.files import write_atomically

    info = system_info()
    write_atomically(flags.output_dir / "sys_info.json", json.dumps(info).encode())
    _show(info, flags)


def _exec(flags: Flags) -> int:
    from nodeproof.superbench.config.load import load_config
    from nodeproof.superbench.local.executor import execute
    from nodeproof.superbench.local.preview import preview

    config = load_config(flags.config_file, flags.config_override)
    if flags.dry_run:
        print(preview(config, None, here=True))
        return 0
    with flags.cancelling() as cancel:
        return int(not execute(config, flags.output_dir, cancel, raw_writes=flags.allow_raw_writes))


def _run(flags: Flags) -> int:
    from nodeproof.superbench.config.load import load_config
    from nodeproof.superbench.local.preview import preview
    from nodeproof.superbench.remote.coordinator import run
    from nodeproof.superbench.remote.hosts import until_cancelled

    config = load_config(flags.config_file, flags.config_override)
    launcher = _launcher(flags, "localhost" if flags.dry_run else None)
    if flags.dry_run:
        print(preview(config, launcher.nodes, here=all(host.local for host in launcher.hosts.values())))
        return 0
    with flags.cancelling() as cancel:
        work = run(config, launcher, flags.output_dir, info=flags.get_info, raw_writes=flags.allow_raw_writes)
        return int(not until_cancelled(work, cancel))


def _deploy(flags: Flags) -> int:
    from nodeproof.superbench.remote.deploy import deploy
    from nodeproof.superbench.remote.hosts import until_cancelled

    launcher = _launcher(flags)
    log_to(flags.output_dir / "sb-run.log")
    with flags.cancelling() as cancel:
        return int(not until_cancelled(deploy(launcher), cancel))


def _launcher(flags: Flags, default: str | None = None) -> Any:
    from nodeproof.superbench.remote.hosts import launcher_for

    listed = flags.host_list or default
    return launcher_for(flags.host_file, listed, flags.host_username, flags.host_password, flags.private_key)


def _diagnosis(flags: Flags) -> int:
    from nodeproof.superbench.analysis.data import Results, read_baseline
    from nodeproof.superbench.analysis.diagnosis import diagnose
    from nodeproof.superbench.analysis.diagnosis_files import write_diagnosis
    from nodeproof.superbench.analysis.rules import read_diagnosis_rules

    rules, baseline = read_diagnosis_rules(flags.rule_file), read_baseline(flags.baseline_file)
    found = diagnose(results := Results(flags.data_file), rules, baseline)
    path = write_diagnosis(
        found, flags.output_dir, flags.output_file_format, everything=flags.output_all, places=flags.decimal_place_value
    )
    return results.conclude(f"{len(found.rejections):,} of {len(results.nodes):,} nodes rejected: {path}", flags.strict)


def _summary(flags: Flags) -> int:
    from nodeproof.superbench.analysis.data import Results
    from nodeproof.superbench.analysis.rules import read_summary_rules
    from nodeproof.superbench.analysis.summary import summarise, write_summary

    rules = read_summary_rules(flags.rule_file)
    summary = summarise(results := Results(flags.data_file), rules, flags.decimal_place_value)
    path = write_summary(summary, results, flags.output_dir, flags.output_file_format)
    return results.conclude(f"Summary of {len(results.nodes):,} nodes: {path}", flags.strict)


def _generate_baseline(flags: Flags) -> int:
    from nodeproof.superbench.analysis.baseline import generate_baseline, write_baseline
    from nodeproof.superbench.analysis.data import Results, read_baseline
    from nodeproof.superbench.analysis.rules import read_diagnosis_rules, read_summary_rules

    pooling, kept = read_summary_rules(flags.summary_rule_file), read_baseline(flags.baseline_file)
    limits = read_diagnosis_rules(flags.diagnosis_rule_file) if flags.diagnosis_rule_file else None
    entries = generate_baseline(results := Results(flags.data_file), pooling, limits, kept, flags.decimal_place_value)
    if not entries:
        why = f" ({results.warnings[0]})" if results.warnings else ""
        raise InputError(f"the rules select no usable metric, so there is no baseline to write{why}")
    path = write_baseline(entries, flags.output_dir)
    return results.conclude(f"Baseline of {len(entries):,} metrics: {path}", flags.strict)
