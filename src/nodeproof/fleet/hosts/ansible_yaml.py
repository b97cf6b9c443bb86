"""Ansible's YAML and JSON: inventories, and files of variables.

Values are kept as they were typed, so that the host 010 or the password 1e3 is not read as a number. No error quotes
the file, which may hold passwords.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

import yaml

from nodeproof.errors import InputError, unknown_name
from nodeproof.fleet.hosts.strays import Stray, Strays
from nodeproof.fleet.hosts.templates import VAULT
from nodeproof.support.yaml_file import YamlLimits, line_of, parse_yaml_nodes

_LIMITS = YamlLimits(depth=64, values=2_000_000)
_SECTIONS = ("hosts", "vars", "children")
_JSON_TAGS = {"__ansible_unsafe": "!unsafe", "__ansible_vault": "!vault"}
_START = re.compile(r"""(---|%YAML|\{|- |("[^"]*"|'[^']*'|[\w.-]+):(\s|$))""")
_ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")


class Setting(NamedTuple):
    name: str
    value: str | None  # None for a list or a map
    line: int
    is_literal: bool = False  # braces in it make no template


class _Pair(NamedTuple):
    key: str
    line: int
    value: yaml.Node | None


@dataclass
class Statement:
    """That `group` exists, that it has the hosts or the child `name`, or that it has `settings`."""

    kind: Literal["group", "hosts", "vars", "children"]
    group: str
    line: int
    name: str = ""
    settings: list[Setting] = field(default_factory=list)


def is_yaml(text: str) -> bool:
    """By the first line that counts, since Ansible also reads YAML from a file with no extension."""
    lines = (line for line in map(str.strip, text.split("\n")) if line and line[0] not in "#;")
    return bool(_START.match(next(lines, "")))


class AnsibleYaml:
    def __init__(self, text: str, path: Path, strays: Strays | None = None) -> None:
        self._path = path
        self._strays = strays or Strays()
        self._is_json = text.lstrip().startswith("{")
        if self._is_json:
            text = _json_as_yaml(text)
        self._root = parse_yaml_nodes(text, path, _LIMITS)

    def settings(self) -> list[Setting]:
        """Of a file under group_vars or host_vars."""
        return self._settings(self._root)

    def statements(self) -> Iterator[Statement]:
        """Of an inventory, or of what `ansible-inventory --list` printed."""
        listed = []  # last, so that the groups give the order of the hosts
        for group, line, node in self._pairs(self._root):
            if group == "plugin" and isinstance(node, yaml.ScalarNode):
                self._refuse("sets up a plugin. Save its hosts with `ansible-inventory -i FILE --list`", node)
            if group == "_meta":
                listed = list(self._listed_hosts(node))
            else:
                yield from self._group(group, node, line)
        yield from listed

    def _listed_hosts(self, meta: yaml.Node | None) -> Iterator[Statement]:
        sections = {pair.key: pair.value for pair in self._pairs(meta)}
        for host, line, variables in self._pairs(sections.get("hostvars")):
            yield Statement("hosts", "all", line, host, self._settings(variables))

    def _group(self, group: str, node: yaml.Node | None, line: int) -> Iterator[Statement]:
        yield Statement("group", group, line)
        if _is_empty(node):
            self._suspect(_Pair(group, line, node), "an empty group")
        else:
            self._strays.explained.add(group)
        sections = [_Pair("hosts", line, node)] if isinstance(node, yaml.SequenceNode) else self._pairs(node)
        for section in sections:
            if section.key == "vars":
                self._suspect_variables(section.value, group)
                yield Statement("vars", group, section.line, settings=self._settings(section.value))
            elif section.key == "hosts":
                for host in self._members(section.value):
                    self._refuse_indented_host(host)
                    self._suspect_variables(host.value, host.key)
                    yield Statement("hosts", group, host.line, host.key, self._settings(host.value))
            elif section.key == "children":
                for child in self._members(section.value):
                    yield Statement("children", group, child.line, child.key)
                    yield from self._group(child.key, child.value, child.line)
            else:
                cause = f"the group {group} has an {unknown_name('key', section.key, _SECTIONS)}"
                raise InputError(cause, self._path, section.line)

    def _refuse_indented_host(self, host: _Pair) -> None:
        """A host that is indented too far would pass for a variable of the one above it."""
        for name, line, value in self._pairs(host.value):
            is_bare_name = _is_empty(value) and not name.isidentifier()
            keys = [str(key.value) for key, _ in value.value] if isinstance(value, yaml.MappingNode) else []
            has_connection = "_" not in name and any(key.startswith("ansible_") for key in keys)
            if is_bare_name or has_connection or "ansible_host" in keys:
                cause = f"{name[:80]} looks like a host, but is indented as a variable of {host.key[:80]}"
                raise InputError(cause, self._path, line)

    def _suspect_variables(self, node: yaml.Node | None, owner: str) -> None:
        """A host holds nothing, or a map."""
        for variable in self._pairs(node):
            if _is_empty(variable.value) or isinstance(variable.value, yaml.MappingNode):
                self._suspect(variable, f"a variable of {owner[:80]}")
                self._suspect_section(variable, owner)
            else:
                self._strays.explained.add(variable.key)

    def _suspect_section(self, variable: _Pair, owner: str) -> None:
        """A whole `hosts:` or `children:`, or a group, may be indented too far."""
        if not isinstance(variable.value, yaml.MappingNode):
            return
        for key, value in variable.value.value:
            inner = _Pair(str(key.value), line_of(key), value)
            if variable.key == "hosts" and _is_empty(value):
                self._suspect(inner, f"a variable of {owner[:80]}")
            else:
                self._suspect_section(inner, owner)

    def _suspect(self, pair: _Pair, read_as: str) -> None:
        if not self._is_json:  # where indentation means nothing
            is_blank = pair.value is None or pair.value.value == ""
            self._strays.found.append(Stray(pair.key, read_as, self._path, pair.line, is_blank))

    def _members(self, node: yaml.Node | None) -> list[_Pair]:
        """A map of names, a list of them, or just one."""
        if node is None or _is_empty(node) or isinstance(node, yaml.MappingNode):
            return self._pairs(node)
        return [_Pair(self._name(_unwrapped(item)), line_of(item), None) for item in _as_list(node)]

    def _settings(self, node: yaml.Node | None) -> list[Setting]:
        found = []
        for name, line, value in self._pairs(node):
            if not isinstance(value, yaml.ScalarNode):
                found.append(Setting(name, None, line))
                continue
            has_unknown_tag = value.tag.startswith("!") and value.tag not in ("!vault", "!unsafe")
            if has_unknown_tag and name.lower().startswith("ansible_"):
                self._refuse(f"the value of {name} starts with !, so it needs quotes", value)
            text = VAULT if value.tag == "!vault" else value.value
            found.append(Setting(name, "" if _is_empty(value) else text, line, is_literal=value.tag == "!unsafe"))
        return found

    def _pairs(self, node: yaml.Node | None) -> list[_Pair]:
        """Of a mapping, with what `<<` merges into it."""
        if node is None or _is_empty(node):
            return []
        if not isinstance(node, yaml.MappingNode):
            self._refuse("expected lines of the form `name:` or `name: value`", node)
        merged: dict[str, _Pair] = {}
        own: dict[str, _Pair] = {}
        for key, value in node.value:
            if key.tag.endswith(":merge"):
                for source in reversed(_as_list(value)):
                    merged |= {pair.key: pair for pair in self._pairs(source)}
                continue
            name = self._name(key)
            # YAML would let a second `hosts:` replace the first, and those hosts would go untested.
            if name in own and not (_is_empty(value) and _is_empty(own[name].value)):
                self._refuse(f"{name[:80]} is already set on line {own[name].line}", key)
            own[name] = _Pair(name, line_of(key), _unwrapped(value))
        return list((merged | own).values())

    def _name(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            self._refuse("expected a name. Put one that starts with [ in quotes", node)
        return str(node.value).strip()

    def _refuse(self, cause: str, node: yaml.Node) -> NoReturn:
        raise InputError(cause, self._path, line_of(node))


def _json_as_yaml(text: str) -> str:
    """JSON may hold what YAML may not: tabs, and a character as two escapes."""
    return _ESCAPES.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text.replace("\t", " "))


def _unwrapped(node: yaml.Node) -> yaml.Node:
    """JSON has no tags, so Ansible writes `!unsafe text` as {"__ansible_unsafe": "text"}."""
    if not isinstance(node, yaml.MappingNode) or len(node.value) != 1:
        return node
    ((key, value),) = node.value
    tag = _JSON_TAGS.get(str(key.value))
    if tag is None or not isinstance(value, yaml.ScalarNode):
        return node
    return yaml.ScalarNode(tag, value.value, value.start_mark, value.end_mark)


def _as_list(node: yaml.Node) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else [node]


def _is_empty(node: yaml.Node | None) -> bool:
    return node is None or node.tag.endswith(":null")
