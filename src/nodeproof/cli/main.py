"""The entry point. However a command ends, its exit status keeps its meaning."""

import sys

from nodeproof.cli.streams import guard_streams
from nodeproof.errors import InputError
from nodeproof.support.text import printable

_BAD_INPUT = 2
_INCOMPLETE = 3
_TYPER_INTERRUPTED = 130


def main() -> None:
    output = guard_streams()
    status = _run()
    sys.stdout.flush()
    if output.error is not None:
        _say(f"standard output cannot be written: {output.error.strerror}")
        status = status or _BAD_INPUT  # a fault still counts
    sys.exit(status)


def _run() -> int | str | None:
    try:
        from nodeproof.cli.app import build_app  # here, since Ctrl-C or a missing dependency can end an import

        command = sys.argv[1] if len(sys.argv) > 1 else None
        app = build_app(command)
        app(prog_name="nodeproof")
    except (SystemExit, KeyboardInterrupt) as ending:
        if isinstance(ending, SystemExit) and ending.code != _TYPER_INTERRUPTED:
            return ending.code
        _say("interrupted")
        return _INCOMPLETE
    except InputError as error:
        _say(str(error))
        return _BAD_INPUT
    except Exception:
        # Python's own status for a crash is 1, which would tell a scheduler that the node is faulty.
        sys.excepthook(*sys.exc_info())
        return _INCOMPLETE
    return 0


def _say(message: str) -> None:
    print(f"nodeproof: {printable(message)}", file=sys.stderr)
