"""A file is written under a hidden name and then given its own, so that no reader or crash meets half of it."""

import fcntl
import functools
import os
import re
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from nodeproof.support.files import unwritable

_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_ABANDONED_SECONDS = 3600  # some shared file systems do not show one node's locks to another


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Turn the system's error into one that names the file."""
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from error


def opened(path: Path, flags: int, private: bool) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600 if private else 0o666)


@dataclass(frozen=True)
class Partial:
    file: IO[bytes]
    path: Path
    target: Path
    private: bool

    def finish(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def publish_new(self) -> None:
        """Raises FileExistsError, even if the other file appeared in the same instant."""
        try:
            os.link(self.path, self.target)
        except FileExistsError:
            raise
        except OSError:  # a file system without hard links
            os.close(opened(self.target, os.O_EXCL, self.private))
            self.path.replace(self.target)

    def publish_over(self) -> None:
        with suppress(OSError):  # the user's choice of mode stays
            earlier = self.target.lstat()
            if earlier.st_uid == os.geteuid() and not self.private:
                os.fchmod(self.file.fileno(), stat.S_IMODE(earlier.st_mode))
        self.path.replace(self.target)


@contextmanager
def partial_for(target: Path, private: bool = False) -> Iterator[Partial]:
    target.parent.mkdir(parents=True, exist_ok=True)
    _sweep_once(target.parent)
    path = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with os.fdopen(opened(path, os.O_EXCL, private), "wb") as file:
            with suppress(OSError):  # tells a sweep that the writer lives
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield Partial(file, path, target, private)
    finally:
        path.unlink(missing_ok=True)


def sweep(folder: Path, older_than: float | None = None) -> None:
    """Delete the partial files that killed writers left."""
    with suppress(OSError):
        for path in folder.glob(".*.partial"):
            with suppress(OSError):
                if _NAME.fullmatch(path.name) and _is_abandoned(path, older_than):
                    path.unlink()


@functools.lru_cache(maxsize=64)
def _sweep_once(folder: Path) -> None:
    sweep(folder, _ABANDONED_SECONDS)


def _is_abandoned(path: Path, older_than: float | None) -> bool:
    found = path.lstat()
    if not stat.S_ISREG(found.st_mode) or (older_than and time.time() - found.st_mtime < older_than):
        return False
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True
