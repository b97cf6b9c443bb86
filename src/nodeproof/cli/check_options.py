"""The flags that choose and set up checks, which several commands share."""

import atexit
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, TypeVar, get_args

import typer

from nodeproof.checks.injection import Injection
from nodeproof.checks.spec import LEVELS
from nodeproof.errors import InputError, unknown_name
from nodeproof.runner.config import load_options
from nodeproof.runner.options import Options, parse_duration, validate
from nodeproof.support.files import has_room

Choice = TypeVar("Choice", bound=str)
_INJECTIONS: tuple[Injection, ...] = get_args(Injection)

LevelFlag = Annotated[
    str | None,
    typer.Option("--level", metavar="LEVEL", help="quick (30 s, the default), standard (5 minutes) or soak."),
]
DurationFlag = Annotated[
    str | None,
    typer.Option("--duration", metavar="TIME", help="How long to soak, such as 30m or 12h. Implies --level soak."),
]
OnlyFlag = Annotated[
    list[str] | None, typer.Option("--only", metavar="NAME,...", help="Run just these checks or families.")
]
SkipFlag = Annotated[list[str] | None, typer.Option("--skip", metavar="NAME,...", help="Leave these out.")]
ConfigFlag = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Settings and limits in YAML. Flags override it.")
]
OutFlag = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Where to save. Default: ~/.local/state/nodeproof/runs.")
]
InjectFlag = Annotated[
    str | None, typer.Option("--inject", metavar="KIND", help=f"Inject a fault on purpose: {', '.join(_INJECTIONS)}.")
]
StrictFlag = Annotated[bool, typer.Option("--strict", help="What could not be read makes the run incomplete.")]
SeedFlag = Annotated[int | None, typer.Option("--seed", metavar="N", help="Repeat an earlier run's inputs.")]
DeviceFlag = Annotated[
    str | None, typer.Option("--device", metavar="NAME", help="cpu, or gpu:N as nvidia-smi numbers them.")
]
BaselineFlag = Annotated[
    Path | None,
    typer.Option("--baseline", metavar="FILE", help="Also judge by the limits that `nodeproof baseline` learnt."),
]


def options_from_flags(
    *,
    config: Path | None,
    level: str | None,
    duration: str | None,
    only: list[str] | None,
    skip: list[str] | None,
    inject: str | None,
    strict: bool,
    seed: int | None,
) -> Options:
    options = load_options(config) if config else Options()
    if level is not None:
        options.level = choose("level", level, LEVELS)
        options.duration = options.duration if options.level == "soak" else None
    if duration is not None:
        options.duration = parse_duration(duration)
    if options.duration is not None and level is None and options.level == "quick":
        options.level = "soak"
    if inject is not None:
        options.inject = choose("fault", inject, _INJECTIONS)
    options.only = _names(only) if only else options.only
    options.skip += _names(skip or [])
    options.strict |= strict
    options.seed = options.seed if seed is None else seed
    validate(options)
    return options


def _names(lists: list[str]) -> list[str]:
    """A comma too many is forgiven. An empty list is not, as an unset variable would then choose every check."""
    return [name for names in lists for name in names.replace(",", " ").split() or [names]]


def choose(kind: str, given: str, choices: tuple[Choice, ...]) -> Choice:
    for choice in choices:
        if choice == given.lower():
            return choice
    raise InputError(unknown_name(kind, given, choices))


def default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (Path.home can raise)
    folder = Path(state) / "nodeproof" / "runs"
    # A batch job or a container often has no home to write to, and still deserves its verdict.
    if has_room(folder):
        return folder
    with suppress(OSError):
        temporary = Path(tempfile.mkdtemp(prefix="nodeproof-"))
        atexit.register(_remove_if_empty, temporary)
        if has_room(temporary):
            return temporary / "runs"
    raise InputError("neither the home folder nor a temporary one can be written. Name one with --out")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def cancelled_by_signals() -> Iterator[threading.Event]:
    """Ctrl-C, a scheduler's SIGTERM or a lost terminal asks the work to end, rather than cutting it off."""
    cancel = threading.Event()
    wanted = [number for number in (signal.SIGHUP,) if signal.getsignal(number) != signal.SIG_IGN]  # respect nohup
    earlier = {
        number: signal.signal(number, lambda *_: cancel.set()) for number in (signal.SIGINT, signal.SIGTERM, *wanted)
    }
    try:
        yield cancel
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
