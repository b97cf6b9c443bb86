"""The one way to read YAML: within limits, and with errors that name their line."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from nodeproof.errors import InputError
from nodeproof.support.files import MIB, NOT_UTF8, read_text
from nodeproof.support.text import without_fences

_FILE_LIMIT = MIB // 4
_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # PyYAML may be built without libyaml
_ADVICE = "is not valid YAML or JSON. Indent evenly with spaces, and quote a value that starts with a symbol"
Key = tuple[str, ...]  # the names and list positions that lead to a value


@dataclass(frozen=True)
class YamlLimits:
    """Both count an alias as all that it stands for."""

    depth: int = 16
    values: int = 20_000


DEFAULT_LIMITS = YamlLimits()


@dataclass(frozen=True)
class YamlDocument:
    path: Path | None
    content: Any
    lines: dict[Key, int]

    def at(self, *key: str, subject: str = "") -> AbstractContextManager[None]:
        """Place errors at `key`, or at its nearest parent that the file spells out."""
        while key and key not in self.lines:
            key = key[:-1]
        return at(self.path, self.lines.get(key), subject)


@contextmanager
def at(path: Path | None, line: int | None, subject: str = "") -> Iterator[None]:
    """Give this place to errors that have none yet."""
    prefix = f"{subject}: " if subject else ""
    try:
        yield
    except InputError as error:
        if error.path is not None:
            raise
        raise InputError(prefix + error.cause, path, line) from error
    except msgspec.ValidationError as error:
        raise InputError(prefix + plain_message(error), path, line) from error


def plain_message(error: msgspec.ValidationError) -> str:
    """msgspec's message, with the name of the setting first."""
    what, _, where = str(error).partition(" - at `$.")
    what = what.replace("`", "")
    return f"{where.rstrip('`')}: {what[0].lower()}{what[1:]}" if where else what


def as_mapping(value: object, name: str) -> dict[str, Any]:
    """The entries of a section, which may be empty."""
    if not isinstance(value, dict | None):
        raise InputError(f"{name} must hold lines of the form `name: value`")
    return {str(key): item for key, item in (value or {}).items()}


def read_yaml(path: Path) -> YamlDocument:
    text = without_fences(read_text(path, _FILE_LIMIT))
    document = parse_yaml(text, path)
    # An undecodable byte does no harm in a comment, but would change a value unseen.
    for token in yaml.scan(text, yaml.SafeLoader):
        if isinstance(token, yaml.ScalarToken) and "\N{REPLACEMENT CHARACTER}" in token.value:
            raise InputError(NOT_UTF8, path, token.start_mark.line + 1)
    return document


def parse_yaml(text: str, path: Path | None = None, limits: YamlLimits = DEFAULT_LIMITS) -> YamlDocument:
    try:
        root = _compose(text, path, limits, yaml.SafeLoader)  # its messages say more than libyaml's
        if root is None:
            return YamlDocument(path, None, {})
        lines: dict[Key, int] = {}
        _find_lines(root, (), lines, path)
        return YamlDocument(path, yaml.SafeLoader("").construct_document(root), lines)
    except yaml.MarkedYAMLError as error:
        raise InputError(f"is not valid YAML: {error.problem}{_hints(error, text)}", path, _line(error)) from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}", path) from error
    except (LookupError, AttributeError) as error:  # as PyYAML answers `!!bool maybe`
        raise InputError("is not valid YAML: a value does not suit its tag", path) from error


def parse_yaml_nodes(text: str, path: Path, limits: YamlLimits) -> yaml.Node | None:
    """The syntax tree, in which values stay as they were typed. No error quotes the text, which may hold passwords."""
    try:
        return _compose(text, path, limits, _FAST_LOADER)
    except yaml.YAMLError as error:
        raise InputError(_ADVICE, path, _line(error)) from None


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _compose(text: str, path: Path | None, limits: YamlLimits, loader: Any) -> yaml.Node | None:
    depth = 0
    for event in yaml.parse(text, loader):  # the parser is iterative; the composer is not
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > limits.depth:
            raise InputError(f"is nested deeper than the limit of {limits.depth}", path)
    root: yaml.Node | None = yaml.compose(text, loader)
    if root is not None and not _fits(root, limits):
        limit = f"{limits.values:,} values or {limits.depth} levels"
        raise InputError(f"holds more than the limit of {limit} once its aliases are expanded", path)
    return root


def _fits(root: yaml.Node, limits: YamlLimits) -> bool:
    """Level by level, with the number of times that each node occurs there, so that no alias is really expanded."""
    level = {root: 1}
    values = 0
    for _ in range(limits.depth + 1):
        values += sum(level.values())
        below: dict[yaml.Node, int] = {}
        for node, occurrences in level.items():
            for child in _children(node):
                below[child] = below.get(child, 0) + occurrences
        level = below
    return not level and values <= limits.values


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _find_lines(node: yaml.Node, key: Key, lines: dict[Key, int], path: Path | None) -> None:
    if isinstance(node, yaml.SequenceNode):
        for position, item in enumerate(node.value):
            _find_lines(item, (*key, str(position)), lines, path)
    elif isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            inner = (*key, name.value if isinstance(name, yaml.ScalarNode) else "?")
            if inner in lines:  # YAML would let the second silently replace the first
                raise InputError(f"{inner[-1]} is already set on line {lines[inner]}", path, line_of(name))
            lines[inner] = line_of(name)
            _find_lines(value, inner, lines, path)


def _line(error: yaml.YAMLError) -> int | None:
    if not isinstance(error, yaml.MarkedYAMLError):
        return None
    mark = error.problem_mark or error.context_mark
    return mark.line + 1 if mark else None


def _hints(error: yaml.MarkedYAMLError, text: str) -> str:
    """Name the two faults that cannot be seen in an editor."""
    hints = ""
    if "'\\t'" in str(error.problem):
        hints += ". Indent with spaces"
    if "\xa0" in text:
        line = text.count("\n", 0, text.index("\xa0")) + 1
        hints += f". Line {line} has a no-break space, which YAML does not take for a space"
    return hints
