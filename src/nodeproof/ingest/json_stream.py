"""The JSON objects of a file, one at a time, whether it holds lines, an array or one indented object."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import msgspec

from nodeproof.errors import InputError
from nodeproof.support.files import GIB, MIB, open_text

MAX_RECORD = 64 * MIB
MAX_FILE = 8 * GIB  # unpacked
MAX_DEPTH = 32
MAX_BLANK = 16 * MIB  # of white space in one file
MAX_DAMAGED = 1000  # lines in one file
_CHUNK = 4 * MIB
_BETWEEN = re.compile(r"[\s,\[\]\ufeff`]*")
_NODE = re.compile(r'"node"\s*:\s*"([^"\\]{1,255})"')
_TOO_DEEP = f"the JSON is nested deeper than the limit of {MAX_DEPTH} levels"
_TOO_LONG = f"the record is longer than the limit of {MAX_RECORD // MIB} MiB"


@dataclass(slots=True)
class Damage:
    """Input that could not be used."""

    path: Path
    line: int | None
    cause: str
    node: str | None = None  # where what is left names one

    def __str__(self) -> str:
        return str(self.error())

    def error(self) -> InputError:
        return InputError(self.cause, self.path, self.line)


Document = tuple[int, dict[str, Any]]  # with the line on which it starts


def documents(path: Path) -> Iterator[Document | Damage]:
    """Raises InputError beyond the limits, and for a file of which nothing can be read."""
    line = damaged = 0
    try:
        with open_text(path) as file:
            for item in _Reader(file, path).read():
                if isinstance(item, Damage):
                    damaged += 1
                    if damaged > MAX_DAMAGED:
                        raise InputError(f"more than {MAX_DAMAGED:,} lines are not JSON objects", path)
                else:
                    line = item[0]
                yield item
    except InputError as error:
        if not line or error.__cause__ is None or isinstance(error.__cause__, RecursionError):
            raise
        yield Damage(path, None, f"after line {line}, {error.cause}")


def refuse_deep(value: object, path: Path, line: int) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise InputError(_TOO_DEEP, path, line)


class _Reader:
    def __init__(self, file: IO[str], path: Path) -> None:
        self.file, self.path = file, path
        self.line, self.size, self.blank = 1, 0, 0

    def read(self) -> Iterator[Document | Damage]:
        try:
            while (head := self._count(self.file.readline(_CHUNK))) and _is_filler(head):
                self._skip(head)
            if head.lstrip().startswith("[") or head.strip() == "{":
                yield from self._stream(head)
            else:
                whole = head.endswith("\n") or len(head) < _CHUNK
                yield from self._lines(head if whole else head + self._count(self.file.readline(MAX_RECORD)))
        except RecursionError as error:
            raise InputError(_TOO_DEEP, self.path, self.line) from error

    def _count(self, text: str) -> str:
        self.size += len(text)
        if self.size > MAX_FILE:
            raise InputError(f"unpacks to more than the limit of {MAX_FILE // GIB} GiB", self.path)
        return text

    def _skip(self, blank: str) -> None:
        self.line += blank.count("\n")
        self.blank += max(len(blank), 16)
        if self.blank > MAX_BLANK:
            raise InputError(f"has more blank space than the limit of {MAX_BLANK // MIB} MiB", self.path)

    def _lines(self, text: str) -> Iterator[Document | Damage]:
        while text:
            if len(text) > MAX_RECORD:
                raise InputError(_TOO_LONG, self.path, self.line)
            if _is_filler(text):
                self._skip(text)
            else:
                yield from self._decode(text)
                self.line += 1
            text = self._count(self.file.readline(MAX_RECORD + 1))

    def _decode(self, text: str) -> Iterator[Document | Damage]:
        try:
            yield self._object(msgspec.json.decode(text))
            return
        except msgspec.DecodeError:
            pass
        # The standard library also reads NaN and Infinity, and files that were joined with no line end between.
        position = len(text) - len(text.lstrip(" \t\ufeff"))
        while position < len(text):
            try:
                value, position = json.JSONDecoder().raw_decode(text, position)
            except ValueError as error:
                yield self._damage(text[position:], error)
                return
            yield self._object(value)
            position = _after_gap(text, position)

    def _stream(self, text: str) -> Iterator[Document | Damage]:
        decoder, position, depth = json.JSONDecoder(), 0, 0
        while True:
            start = _after_gap(text, position)
            gap = text[position:start]
            self._skip(gap)
            depth += gap.count("[") - gap.count("]")
            if depth > MAX_DEPTH:
                raise InputError(_TOO_DEEP, self.path, self.line)
            try:
                value, position = decoder.raw_decode(text, start)
            except ValueError as error:
                text, position = text[start:], 0
                # A record that only lacks its end fails within its last token.
                if len(text) - (getattr(error, "pos", 0) - start) < MIB:
                    if len(text) > MAX_RECORD:
                        raise InputError(_TOO_LONG, self.path, self.line) from None
                    if more := self._count(self.file.read(max(_CHUNK, len(text)))):
                        text += more
                        continue
                if not text:
                    if depth > 0:
                        yield Damage(self.path, self.line, "the array is cut short")
                    return
                yield self._damage(text.partition("}")[0], error)
                following = re.search(r"(?<=[\n,])[ \t]*\{", text)
                if following is None:
                    return
                position = following.start()
                self.line += text.count("\n", 0, position)
                continue
            yield self._object(value)
            self.line += text.count("\n", start, position)

    def _object(self, value: object) -> Document | Damage:
        return (self.line, value) if isinstance(value, dict) else Damage(self.path, self.line, "is not a JSON object")

    def _damage(self, text: str, error: ValueError) -> Damage:
        named = _NODE.search(text)
        reason = getattr(error, "msg", "a number is too long").removesuffix(" at").removesuffix(" starting")
        return Damage(self.path, self.line, f"is cut short or is not JSON ({reason})", named[1] if named else None)


def _is_filler(line: str) -> bool:
    """Blank, a comment, or the fence around text that was pasted from a ticket."""
    return line.isspace() or line.startswith(("#", "//", "```"))


def _after_gap(text: str, position: int) -> int:
    gap = _BETWEEN.match(text, position)
    return gap.end() if gap else position
