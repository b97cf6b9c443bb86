"""The tables that perftest prints."""

import re
from dataclasses import dataclass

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


def parse_perftest(output: str) -> list[PerftestRow]:
    """One row for each size, from a bandwidth or a latency test. Where both ends printed a size, the first counts."""
    rows: dict[int, PerftestRow] = {}
    headings: list[tuple[str, str]] = []
    for words in (line[:1000].split() for line in output.splitlines()):
        if words[:2] == ["#bytes", "#iterations"]:
            headings = _COLUMN.findall(" ".join(words[2:]))
        elif headings and len(words) >= 2 + len(headings) and all(map(_NUMBER.fullmatch, words[: 2 + len(headings)])):
            columns = {name: (float(word), unit) for (name, unit), word in zip(headings, words[2:], strict=False)}
            size, iterations = (int(float(word)) for word in words[:2])
            rows.setdefault(size, PerftestRow(size, iterations, columns))
    return list(rows.values())
