"""Ansible's INI inventories. A plain host file, as MPI or a scheduler writes it, is one without sections."""

import re
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.groups import Groups, Variables
from nodeproof.fleet.hosts.patterns import Patterns
from nodeproof.fleet.hosts.strays import Strays
from nodeproof.fleet.hosts.variables import split_words, unquoted, variable
from nodeproof.support.yaml_file import at

_MAX_LINE = 64 * 1024
_SECTION = re.compile(r"""\[([^\]:\s,'"]+)(?::(\w+))?\][ \t]*(?:[#;].*)?""")
_ANSIBLE_ONLY = re.compile(rf"^[ \t]*{_SECTION.pattern}$|^[^#;\n]*\sansible_\w+=", re.MULTILINE | re.IGNORECASE)
_INCLUDE = re.compile(r"#include\s+\S+\s*([#;].*)?")  # pdsh's
_GRID_ENGINE_LINE = re.compile(r"\S+ [0-9]+ \S+@\S+( \S+)?")  # host, slots, queue and processors
_MPI_NAMES = {"user": "ansible_user", "username": "ansible_user", "port": "ansible_port"}
_MPI_COUNTS = ("slots", "max_slots", "max-slots", "ncpus")


def read_ini(text: str, path: Path, hosts: dict[str, Variables], groups: Groups, strays: Strays) -> None:
    """Add what the file says to `hosts`, `groups` and `strays`."""
    patterns = Patterns(text, hosts, is_inventory=_ANSIBLE_ONLY.search(text) is not None)
    group = "ungrouped"
    kind = "hosts"
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if _INCLUDE.fullmatch(line) and not patterns.is_inventory:
            raise InputError("pdsh would read more hosts from that file. Join the files into one", path, number)
        if not line or line[0] in "#;":
            continue
        with at(path, number):
            if len(line) > _MAX_LINE:
                raise InputError(f"the line is longer than the limit of {_MAX_LINE:,} characters")
            if section := _SECTION.fullmatch(line):
                group, kind = _group_and_kind(section)
                groups.defined.add(group)
                strays.add_section(group, path, number)
            elif kind == "vars":
                groups.variables[group] |= _group_variable(line, group, path, number)
            elif kind == "children":
                child = _child(line, group)
                groups.parents[child].append(group)
                groups.mentions.setdefault(child, (path, number))
            else:
                for name in _add_line(line, patterns, path, number):
                    groups.of_host[name].append(group)


def without_counts(words: list[str]) -> list[str]:
    """LSF follows each host with its slots: `gpu-a 8 gpu-b 8`."""
    is_paired = len(words) % 2 == 0 and all(word.isdigit() for word in words[1::2])
    return words[::2] if is_paired else words


def _group_and_kind(section: re.Match[str]) -> tuple[str, str]:
    kind = section[2] or "hosts"
    if kind not in ("hosts", "vars", "children"):
        raise InputError(f"a section ends in :vars or :children, not :{kind}")
    return section[1], kind


def _group_variable(line: str, group: str, path: Path, number: int) -> Variables:
    name, equals, value = map(str.strip, line.partition("="))
    if not equals or len(name.split()) != 1:
        raise InputError(f"expected NAME=VALUE under [{group}:vars]. A host belongs under [{group}]")
    return variable(name, unquoted(name, value), path, number)


def _child(line: str, group: str) -> str:
    words = split_words(line)
    if len(words) != 1:
        raise InputError(f"expected one group's name under [{group}:children]. A host belongs under [{group}]")
    return words[0]


def _add_line(line: str, patterns: Patterns, path: Path, number: int) -> list[str]:
    words = split_words(line if patterns.is_inventory else re.sub(r"\s*=\s*", "=", line))
    host_words = _host_words([word for word in words if "=" not in word], line)
    variables = Variables()
    for name, _, value in (word.partition("=") for word in words if "=" in word):
        usual_name = name if patterns.is_inventory else _MPI_NAMES.get(name, name)
        setting = variable(usual_name, value, path, number)
        if setting.keys() & variables.keys() or _may_hide_a_host(name, value):
            raise InputError("has a word with = that may hide a host. Put one host on each line, before its settings")
        variables |= setting
    return [name for word in host_words for name in patterns.add(word, variables)]


def _may_hide_a_host(name: str, value: str) -> bool:
    """As in `a slots=8,b`, or in the rank file's `rank 0=a`."""
    if name in _MPI_COUNTS:
        return not re.fullmatch(r"[0-9]+|\*|auto", value)
    return not re.fullmatch(r"[A-Za-z_][\w.-]*", name)


def _host_words(words: list[str], line: str) -> list[str]:
    if not words:
        raise InputError("sets a variable outside a section such as [all:vars]")
    if all(word.endswith(",") for word in words[:-1]):
        return words
    if _GRID_ENGINE_LINE.fullmatch(" ".join(words)):
        return words[:1]
    if (hosts := without_counts(words)) != words:
        return hosts
    stray = "a word" if "pass" in line.lower() else repr(words[1][:80])  # it may be half of a password
    raise InputError(f"has {stray} after the host. Put one host on each line, or use commas")
