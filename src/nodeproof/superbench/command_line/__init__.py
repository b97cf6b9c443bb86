"""SuperBench's commands and flags. Each command imports what it needs, so the `result` commands start quickly."""

import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager

from nodeproof.errors import InputError
from nodeproof.superbench.command_line.parser import build_parser
from nodeproof.superbench.hiding import hidden
from nodeproof.superbench.log import log, open_log

Cancelling = Callable[[], AbstractContextManager[threading.Event]]
_GLOBAL_DEFAULTS = {"verbose": False, "debug": False, "only_show_errors": False, "output": "json", "query": None}


def main(words: list[str], cancelling: Cancelling) -> int:
    flags, unknown = build_parser().parse_known_args(words, Namespace(**_GLOBAL_DEFAULTS))
    if unknown:  # only the flags are named: the word after a misspelt one may be a password
        named = [word.partition("=")[0] for word in unknown if word.startswith("--")]
        raise InputError(f"sb: unknown flag {named[0]}" if named else f"sb: {len(unknown)} unexpected argument(s)")
    open_log(quiet=flags.only_show_errors, verbose=flags.verbose or flags.debug)
    flags.cancelling = cancelling
    if "docker_image" in flags:
        if bool(flags.docker_username) != bool(flags.docker_password):
            raise InputError("give both --docker-username and --docker-password, or neither")
        if flags.docker_image or flags.docker_username or flags.no_container:
            log.info("No container is needed, so the Docker flags have no effect.")
    try:
        return int(flags.act(flags) or 0)
    except InputError as error:
        raise InputError(hidden(str(error))) from None
