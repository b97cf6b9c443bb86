"""Ansible's INI inventories. A plain host file, as MPI or a scheduler writes it, is one without sections."""

import re
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.groups import Groups, Variables
from nodeproof.fleet.hosts.patterns import add_hosts
from nodeproof.fleet.hosts.variables import split_words, unquoted, variable
from nodeproof.support.yaml_file import at

_MAX_LINE = 64 * 1024
_SECTION = re.compile(r"\[([^\]:\s]+)(?::(\w+))?\]\s*(?:[#;].*)?")


def read_ini(text: str, path: Path, hosts: dict[str, Variables], groups: Groups) -> None:
    """Add what the file says to `hosts` and `groups`."""
    group = "ungrouped"
    kind = "hosts"
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if not line or line[0] in "#;":
            continue
        with at(path, number):
            if len(line) > _MAX_LINE:
                raise InputError(f"the line is longer than the limit of {_MAX_LINE:,} characters")
            if section := _SECTION.fullmatch(line):
                group = section[1]
                kind = section[2] or "hosts"
                if kind not in ("hosts", "vars", "children"):
                    raise InputError(f"a section ends in :vars or :children, not :{kind}")
            elif kind == "vars":
                groups.variables[group] |= _group_variable(line, group)
            elif kind == "children":
                groups.parents[line.split()[0]].append(group)
            else:
                for name in _add_line(line, hosts):
                    groups.of_host[name].append(group)


def _group_variable(line: str, group: str) -> Variables:
    name, equals, value = map(str.strip, line.partition("="))
    if not equals:
        raise InputError(f"expected NAME=VALUE under [{group}:vars]")
    return variable(name, unquoted(name, value))


def _add_line(line: str, hosts: dict[str, Variables]) -> list[str]:
    variables = Variables()
    other_words = []
    for word in split_words(line):
        if "=" in word:
            variables |= variable(*word.split("=", 1))
        else:
            other_words.append(word)
    names = [name for pattern in _patterns(other_words, line) for name in add_hosts(pattern, hosts)]
    for name in names:
        hosts[name] |= variables
    return names


def _patterns(words: list[str], line: str) -> list[str]:
    """Those of a line's words that name hosts."""
    if not words:
        raise InputError("sets a variable outside a section such as [all:vars]")
    if all(word.endswith(",") for word in words[:-1]):
        return words
    if words[1].isdigit():  # a count of slots, as schedulers write it
        return words[:1]
    stray = "a word" if "pass" in line.lower() else repr(words[1][:80])  # it may be half of a password
    raise InputError(f"has {stray} after the host. Put one host on each line, or use commas")
