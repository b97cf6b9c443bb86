"""The commands that print: version, benchmark list, benchmark list-parameters and node info."""

import json
import re
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from nodeproof.errors import InputError
from nodeproof.superbench import COMPATIBLE_VERSION
from nodeproof.superbench.command_line.paths import output_folder
from nodeproof.superbench.time_limit import time_limit
from nodeproof.support import writing

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.spec import Benchmark

_SYSTEM_INFO = writing.Kind("description of a node")


def version(flags: Namespace) -> None:
    _show(COMPATIBLE_VERSION, flags)


def benchmarks(flags: Namespace) -> None:
    _show([benchmark.name for benchmark in _matching(flags.name)], flags)


def parameters(flags: Namespace) -> None:
    from nodeproof.superbench.benchmarks.listing import describe

    print(*map(describe, _matching(flags.name)), sep="\n\n")


def node_info(flags: Namespace) -> None:
    from nodeproof.superbench.node_info import system_info

    info = system_info()
    writing.replace_own(output_folder(flags) / "sys_info.json", json.dumps(info).encode(), _SYSTEM_INFO)
    _show(info, flags)


def _show(value: Any, flags: Namespace) -> None:
    from nodeproof.superbench.printing import formatted

    with time_limit("--query"):
        text = formatted(value, flags.output, flags.query)
    print(text, end="")


def _matching(pattern: str) -> list["Benchmark"]:
    from nodeproof.superbench.benchmarks import BENCHMARKS

    try:
        with time_limit("--name"):
            found = [BENCHMARKS[name] for name in sorted(BENCHMARKS) if re.match(pattern, name)]
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"--name {pattern!r} is no regular expression: {error}") from error
    if not found:
        raise InputError(f"no benchmark's name starts with {pattern!r}")
    return found
