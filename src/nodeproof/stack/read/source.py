"""A text input as numbered lines, and the options that choose among what it offers."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from nodeproof.catalog.dotted import Dotted
from nodeproof.errors import InputError
from nodeproof.stack.model import Origin
from nodeproof.support.files import MIB, read_text

TEXT_LIMIT = 16 * MIB
LINE_LIMIT = 100_000
_SHOWN = 200
_GUTTER = 5  # this many lines that count up from 1 are a page's line numbers


@dataclass(frozen=True, kw_only=True)
class Choices:
    python: Dotted | None = None
    extras: tuple[str, ...] = ()
    build_args: dict[str, str] = field(default_factory=dict)
    stage: str | None = None


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    raw: str

    @property
    def text(self) -> str:
        """In lower case, without its comment and margins."""
        return strip_comment(self.raw).lower()

    @property
    def origin(self) -> Origin:
        shown = re.sub(r"(?<=://)[^/@\s]+@", "***@", self.raw.strip()[: 10 * _SHOWN])  # a token in an index's address
        return Origin(str(self.path), self.number, shown if len(shown) <= _SHOWN else f"{shown[:_SHOWN]}...")

    def error(self, cause: str) -> InputError:
        return InputError(cause, self.path, self.number)


def strip_comment(text: str) -> str:
    return re.split(r"(?:^|\s)#", text, maxsplit=1)[0].strip()


def load_lines(path: Path) -> list[Line]:
    return split_lines(path, read_text(path, TEXT_LIMIT))


def split_lines(path: Path, text: str) -> list[Line]:
    if "\0" in text:
        raise InputError("is neither text nor a wheel, library or object file", path)
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)  # a terminal's colours
    rows = text.replace("\xa0", " ").replace("\ufeff", "").split("\n")
    if len(rows) > LINE_LIMIT:
        raise InputError(f"has more than the limit of {LINE_LIMIT:,} lines", path)
    lines = [Line(path, number, row) for number, row in enumerate(rows, start=1) if row.strip()]
    return _without_line_numbers([line for line in lines if not line.raw.lstrip().startswith(("```", "// "))])


def _without_line_numbers(lines: list[Line]) -> list[Line]:
    """Undo a copy from a web page: its numbers come in one block after the page's text, or before each line."""
    words = [line.raw.strip() for line in lines]
    if "1" in words:
        start = end = words.index("1")
        while end < len(words) and words[end] == str(end - start + 1):
            end += 1
        if end - start >= min(_GUTTER, max(len(words) - end, 2)):
            return lines[end:]
    numbered = [re.match(r"\s*\d+(?:[\t |:]|$)", line.raw) for line in lines]
    if len(lines) > 1 and all(numbered):
        rest = [Line(line.path, line.number, line.raw[m.end() :]) for line, m in zip(lines, numbered, strict=True) if m]
        return [line for line in rest if line.raw.strip()]
    return lines


def join_continued(lines: list[Line], mark: str = "\\") -> list[Line]:
    """Join each line that ends in `mark` to the next, passing over comments between them."""
    joined: list[Line] = []
    pending: list[Line] = []
    for line in lines:
        if line.raw.lstrip().startswith("#"):
            continue
        pending.append(line)
        if not strip_comment(line.raw).endswith(mark) or line is lines[-1]:
            parts = [strip_comment(part.raw).removesuffix(mark) for part in pending[:-1]]
            joined.append(Line(line.path, pending[0].number, " ".join([*parts, line.raw.strip().removesuffix(mark)])))
            pending = []
    if pending:
        parts = [strip_comment(part.raw).removesuffix(mark) for part in pending]
        joined.append(Line(pending[0].path, pending[0].number, " ".join(parts)))
    return joined
