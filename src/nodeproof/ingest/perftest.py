"""The tables that perftest prints."""

import re
from dataclasses import dataclass
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.support.files import MIB, read_text

_HEADING_LINE = re.compile(r"^[ \t]*#bytes[ \t]+#iterations\b", re.MULTILINE)
_LINE_REACH = 1000
_FILE_LIMIT = 16 * MIB
_COLUMN = re.compile(r"\s*([^\[\]]+?)\s*\[([^\]]+)\]")
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?")
# perftest's MB is 2**20 bytes, as its later versions say outright.
_BYTES = {"MB/sec": 2**20, "MiB/sec": 2**20, "Gb/sec": 1e9 / 8}


@dataclass(frozen=True)
class PerftestRow:
    size: int  # bytes in a message
    iterations: int
    columns: dict[str, tuple[float, str]]  # by heading, such as "BW average" or "t_avg": the value as printed, its unit

    @property
    def gigabytes_per_second(self) -> float | None:
        value, unit = self.columns.get("BW average", (0.0, ""))
        return value * _BYTES[unit] / 1e9 if unit in _BYTES else None


@dataclass(frozen=True)
class PerftestTable:
    rows: list[PerftestRow]


def has_table(output: str) -> bool:
    return _HEADING_LINE.search(output) is not None


def read_table(path: Path) -> PerftestTable:
    rows = parse_perftest(read_text(path, _FILE_LIMIT))
    if not rows:
        raise InputError("holds no table of perftest's", path)
    return PerftestTable(rows)


def parse_perftest(output: str) -> list[PerftestRow]:
    """One row for each size, from a bandwidth or a latency test. Where both ends printed a size, the first counts."""
    rows: dict[int, PerftestRow] = {}
    headings: list[tuple[str, str]] = []
    for line in output.splitlines():
        words = line[:_LINE_REACH].split()
        if has_table(line):
            headings = _COLUMN.findall(" ".join(words[2:]))
        elif headings and (row := _row(words, headings)):
            rows.setdefault(row.size, row)
    return list(rows.values())


def _row(words: list[str], headings: list[tuple[str, str]]) -> PerftestRow | None:
    width = 2 + len(headings)
    if len(words) < width or not all(map(_NUMBER.fullmatch, words[:width])):
        return None
    size, iterations, *values = map(float, words[:width])
    columns = {name: (value, unit) for (name, unit), value in zip(headings, values, strict=True)}
    return PerftestRow(int(size), int(iterations), columns)
