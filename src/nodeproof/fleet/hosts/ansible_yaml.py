"""Ansible's YAML and JSON: inventories, and files of variables.

Values are kept as they were typed, so that the host 010 or the password 1e3 is not read as a number. No error quotes
the file, which may hold passwords.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NoReturn

import yaml

from nodeproof.errors import InputError, unknown_name

_MAX_DEPTH = 64
_MAX_ENTRIES = 1_000_000  # with aliases expanded
_SECTIONS = ("hosts", "vars", "children")
_START = re.compile(r"""(---|%YAML|\{|- |("[^"]*"|'[^']*'|[\w.-]+):(\s|$))""")
_ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Entry = tuple[str, int, yaml.Node | None]  # a key, its line and its value
Setting = tuple[str, str, int]  # a variable's name, its value and its line


@dataclass
class Statement:
    """That `group` has the hosts or the child `name`, or else that it has `settings`."""

    kind: Literal["hosts", "vars", "children"]
    group: str
    line: int
    name: str = ""
    settings: list[Setting] = field(default_factory=list)


def is_yaml(text: str) -> bool:
    """By the first line that counts, since Ansible also reads YAML from a file with no extension."""
    lines = (line for line in map(str.strip, text.split("\n")) if line and line[0] not in "#;")
    return bool(_START.match(next(lines, "")))


class YamlFile:
    def __init__(self, text: str, path: Path) -> None:
        self._path, self._count = path, 0
        if text.lstrip().startswith("{"):  # JSON may hold what YAML may not: tabs, and a character as two escapes
            text = _ESCAPES.sub(lambda at: json.loads(f'"{at[1]}"') if at[1] else at[0], text.replace("\t", " "))
        try:
            depth = 0
            for event in yaml.parse(text, _Loader):  # the parser is iterative; what follows it is not
                depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
                self._limit(depth)
            self._root: yaml.Node | None = yaml.compose(text, _Loader)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            cause = "is not valid YAML or JSON. Indent evenly with spaces, and quote a value that starts with a symbol"
            raise InputError(cause, path, mark.line + 1 if mark else None) from None

    def settings(self) -> list[Setting]:
        """Of a file under group_vars or host_vars."""
        return self._settings(self._root)

    def statements(self) -> Iterator[Statement]:
        """Of an inventory, or of what `ansible-inventory --list` printed."""
        last = []
        for group, line, node in self._entries(self._root):
            if group == "plugin" and isinstance(node, yaml.ScalarNode):
                self._refuse("sets up a plugin. Save its hosts with `ansible-inventory -i FILE --list`", node)
            if group != "_meta":
                yield from self._group(group, node, line, 0)
                continue
            for hosts in (value for key, _, value in self._entries(node) if key == "hostvars"):
                last += [
                    Statement("hosts", "all", n, host, self._settings(own)) for host, n, own in self._entries(hosts)
                ]
        yield from last

    def _group(self, group: str, node: yaml.Node | None, line: int, depth: int) -> Iterator[Statement]:
        self._limit(depth)
        sections = [("hosts", line, node)] if isinstance(node, yaml.SequenceNode) else self._entries(node)
        for section, place, content in sections:
            if section == "vars":
                yield Statement("vars", group, place, settings=self._settings(content))
            elif section == "hosts":
                for host, number, own in self._members(content):
                    yield Statement("hosts", group, number, host, self._settings(own))
            elif section == "children":
                for child, number, inner in self._members(content):
                    yield Statement("children", group, number, child)
                    yield from self._group(child, inner, number, depth + 1)
            else:
                raise InputError(
                    f"the group {group} has an {unknown_name('key', section, _SECTIONS)}", self._path, place
                )

    def _members(self, node: yaml.Node | None) -> list[_Entry]:
        """A map of names, a list of them, or just one."""
        if node is None or _is_empty(node) or isinstance(node, yaml.MappingNode):
            return self._entries(node)
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        self._limit(0, len(items))
        return [(self._name(item), item.start_mark.line + 1, None) for item in items]

    def _settings(self, node: yaml.Node | None) -> list[Setting]:
        found = []
        for name, line, value in self._entries(node):
            if not name.lower().startswith("ansible_") or not isinstance(value, yaml.ScalarNode):
                continue
            if value.tag.startswith("!") and value.tag not in ("!vault", "!unsafe"):
                self._refuse(f"the value of {name} starts with !, so it needs quotes", value)
            found.append((name, "" if _is_empty(value) else value.value, line))
        return found

    def _entries(self, node: yaml.Node | None, depth: int = 0) -> list[_Entry]:
        if _is_empty(node):
            return []
        if not isinstance(node, yaml.MappingNode):
            self._refuse("expected lines of the form `name:` or `name: value`", node)
        self._limit(depth, len(node.value) + 1)
        merged: dict[str, _Entry] = {}
        own: dict[str, _Entry] = {}
        for key, value in node.value:
            if key.tag.endswith(":merge"):
                for source in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    merged |= {entry[0]: entry for entry in self._entries(source, depth + 1)}
                continue
            # YAML would let a second `hosts:` replace the first, and those hosts would go untested.
            if (name := self._name(key)) in own and not (_is_empty(value) and _is_empty(own[name][2])):
                self._refuse(f"{name[:80]} is already set on line {own[name][1]}", key)
            own[name] = (name, key.start_mark.line + 1, value)
        return list((merged | own).values())

    def _name(self, node: yaml.Node | None) -> str:
        if not isinstance(node, yaml.ScalarNode):
            self._refuse("expected a name. Put one that starts with [ in quotes", node)
        return str(node.value).strip()

    def _limit(self, depth: int, entries: int = 0) -> None:
        self._count += entries
        if depth > _MAX_DEPTH or self._count > _MAX_ENTRIES:
            raise InputError(f"holds more than the limit of {_MAX_DEPTH} levels or {_MAX_ENTRIES:,} values", self._path)

    def _refuse(self, cause: str, node: yaml.Node | None) -> NoReturn:
        raise InputError(cause, self._path, node.start_mark.line + 1 if node else None)


def _is_empty(node: yaml.Node | None) -> bool:
    return node is None or node.tag.endswith(":null")
