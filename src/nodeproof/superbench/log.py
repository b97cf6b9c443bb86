"""Progress and warnings, on standard error and in the log files that SuperBench's users look for."""

import logging
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.superbench.hiding import hidden
from nodeproof.support import writing
from nodeproof.support.text import printable

log = logging.getLogger("nodeproof.sb")
bench_log = log.getChild("bench")  # what the benchmarks themselves say


class _Lines(logging.Formatter):
    def __init__(self, *, stamped: bool) -> None:
        super().__init__()
        self._stamped = stamped

    def format(self, record: logging.LogRecord) -> str:
        stamp = f"[{self.formatTime(record)}] " if self._stamped else ""
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return stamp + level + printable(hidden(record.getMessage()))


class _LogFile(logging.Handler):
    """logging's own file handler answers a full disk with a traceback for each record."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._broken = False
        writing.append(path, b"")

    def emit(self, record: logging.LogRecord) -> None:
        if self._broken:
            return
        try:
            writing.append(self._path, f"{self.format(record)}\n".encode())
        except InputError as error:
            self._broken = True
            log.warning(str(error))


def open_log(*, quiet: bool, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(stamped=False))
    handler.setLevel(logging.ERROR if quiet else logging.DEBUG if verbose else logging.INFO)
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.DEBUG)


def log_to(path: Path, logger: logging.Logger = log) -> None:
    handler = _LogFile(path)
    handler.setFormatter(_Lines(stamped=True))
    logger.addHandler(handler)
