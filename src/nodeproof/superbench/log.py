"""Progress and warnings, on standard error and in the log files that SuperBench's users look for."""

import logging
from pathlib import Path

from nodeproof.support.files import unwritable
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
        return stamp + level + printable(record.getMessage())


def open_log(*, quiet: bool, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(stamped=False))
    handler.setLevel(logging.ERROR if quiet else logging.DEBUG if verbose else logging.INFO)
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.DEBUG)


def log_to(path: Path, logger: logging.Logger = log) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(path, encoding="utf-8")
    except OSError as error:
        raise unwritable(path, error) from error
    handler.setFormatter(_Lines(stamped=True))
    logger.addHandler(handler)
