"""The private folder in which results are saved when --out names none."""

import atexit
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.support.files import has_room

PRIVATE_FOLDER = 0o700


def state_path() -> Path:
    """Where the state folder belongs. It may not exist."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (Path.home can raise)
    return Path(state) / "nodeproof"


def make_state_folder() -> Path:
    """Runs hold serial numbers and the kernel's log, so it is closed to others, even if it was open. Raises OSError."""
    folder = state_path()
    if folder.parts[0] == "~":
        raise FileNotFoundError("this user has no home folder")
    folder.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
    found = folder.stat()
    if found.st_uid == os.geteuid() and stat.S_IMODE(found.st_mode) != PRIVATE_FOLDER:
        with suppress(OSError):  # some file systems have no modes
            folder.chmod(PRIVATE_FOLDER)
    return folder


def default_folder(name: str = "runs") -> Path:
    """The folder of this name within the state folder."""
    with suppress(OSError):
        if has_room(folder := make_state_folder() / name):
            return folder
    return spare_folder(name)


def spare_folder(name: str = "runs") -> Path:
    """A temporary one. A batch job or a container often has no home to write to, and still deserves its verdict."""
    with suppress(OSError):
        temporary = Path(tempfile.mkdtemp(prefix="nodeproof-"))
        atexit.register(_remove_if_empty, temporary)
        if has_room(temporary):
            return temporary / name
    raise InputError("neither the home folder nor a temporary one can be written. Name one with --out")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
