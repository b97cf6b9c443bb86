"""The files at the top of `sb run`'s output folder. An earlier run's are set aside, and nobody else's are touched."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodeproof.superbench.local.results import set_aside
from nodeproof.superbench.log import log, log_to
from nodeproof.support import writing

CONFIG_FILE = "sb.config.yaml"
HOSTS_FILE = "hostfile"
PATTERN_FILE = "mpi_pattern.txt"
SUMMARY_FILE = "results-summary.jsonl"
_COPIES = (CONFIG_FILE, HOSTS_FILE)  # of inputs, which may themselves lie under these names
_KIND = writing.Kind("file of `sb run`")


class RunFolder:
    def __init__(self, path: Path, inputs: list[Path]) -> None:
        self.path = path
        self._inputs = inputs

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Another's file under one of our names stops the run before anything is moved."""
        names = [name for name in (*_COPIES, PATTERN_FILE, SUMMARY_FILE) if not self._holds_input(name)]
        with writing.locked(self.path):
            for name in names:
                writing.check_replaceable(self.path / name, _KIND, self._inputs)
            for name in names:
                set_aside(self.path / name)
            log_to(self.path / "sb-run.log")
            yield

    def write(self, name: str, text: str) -> None:
        if self._holds_input(name):
            log.info(f"{self.path / name} is one of the inputs, and stays as it is.")
        else:
            writing.replace_own(self.path / name, text.encode(), _KIND)

    def _holds_input(self, name: str) -> bool:
        path = self.path / name
        if name not in _COPIES or not os.access(path, os.F_OK):
            return False
        return any(each.exists() and path.samefile(each) for each in self._inputs)
