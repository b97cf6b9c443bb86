"""Where results are saved when --out names no folder."""

import atexit
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.support.files import has_room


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
