"""The records that nodes have sent of their unfinished runs: on disk, or in memory once the disk is full."""

from contextlib import suppress
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.support.writing import OwnFile, append


class Arriving:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: dict[str, bytearray] = {}

    def add(self, name: str, data: bytes) -> None:
        if name not in self._held:
            path = self.folder / name
            size = path.stat().st_size if path.exists() else 0
            with suppress(InputError):
                append(path, data)
                return
            self._held[name] = bytearray(self._read(name)[:size])
        self._held[name] += data

    def take(self, name: str) -> bytes:
        """All that was added under this name, which is then forgotten."""
        data = bytes(self._held.pop(name)) if name in self._held else self._read(name)
        with suppress(InputError):
            OwnFile.resumed(self.folder / name).delete()
        return data

    def _read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError:
            return b""
