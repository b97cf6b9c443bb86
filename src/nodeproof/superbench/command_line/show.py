"""The commands that print: version, benchmark list, benchmark list-parameters and node info."""

import json
import re
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from nodeproof.errors import InputError
from nodeproof.superbench import COMPATIBLE_VERSION
from nodeproof.support.files import write_atomically

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.spec import Benchmark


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
    write_atomically(flags.output_dir / "sys_info.json", json.dumps(info).encode())
    _show(info, flags)


def _show(value: Any, flags: Namespace) -> None:
    from nodeproof.superbench.printing import formatted

    print(formatted(value, flags.output, flags.query), end="")


def _matching(pattern: str) -> list["Benchmark"]:
    from nodeproof.superbench.benchmarks import BENCHMARKS

    try:
        found = [BENCHMARKS[name] for name in sorted(BENCHMARKS) if re.match(pattern, name)]
    except re.error as error:
        raise InputError(f"--name {pattern!r} is no regular expression: {error}") from error
    if not found:
        raise InputError(f"no benchmark's name starts with {pattern!r}")
    return found
