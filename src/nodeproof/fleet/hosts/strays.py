"""Hosts in the wrong place of an inventory, where Ansible takes them for variables or groups and says nothing."""

import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from nodeproof.errors import InputError
from nodeproof.support.text import printable

_ADDRESS_OR_RANGE = re.compile(r"([0-9]{1,3}\.){3}[1-9][0-9]{0,2}|.*\[\w+:\w+(:\w+)?\].*")
_MAX_NAMED = 5


class Stray(NamedTuple):
    name: str
    read_as: str  # such as "a group"
    path: Path
    line: int
    is_blank: bool  # nothing follows its colon


class Strays:
    """Collects the names that may be hosts, since only the whole inventory can tell."""

    def __init__(self) -> None:
        self.found: list[Stray] = []
        self.explained = {"all", "ungrouped"}  # the groups that have a body, and the variables that have a value

    def add_section(self, group: str, path: Path, line: int) -> None:
        """Of an INI file. Its brackets say that it is a group, unless they hold an address."""
        if _ADDRESS_OR_RANGE.fullmatch(group):
            self.found.append(Stray(group, "a group. Take its brackets off", path, line, is_blank=False))
        else:
            self.explained.add(group)

    def check(self, hosts: Collection[str], addresses: Collection[str]) -> None:
        """Refuse one that is named as the hosts are. Any other blank one is valid, so it is only pointed out."""
        strays = [stray for stray in self.found if stray.name not in hosts and stray.name not in addresses]
        if not strays:
            return
        host_shapes = set(map(_shape, hosts)) - set(map(_shape, self.explained))
        forms = set(map(_with_widths, hosts))  # gpu01 may well describe its gpu0 in a map
        for name, read_as, path, line, is_blank in strays:
            is_alike = _shape(name) in host_shapes and (is_blank or "." in name or _with_widths(name) in forms)
            if is_alike or _ADDRESS_OR_RANGE.fullmatch(name):
                raise InputError(f"{name[:80]} looks like a host, but is read as {read_as}", path, line)
        doubtful = {stray.name: stray for stray in strays if self._is_doubtful(stray)}
        for name, read_as, path, line, _ in list(doubtful.values())[:_MAX_NAMED]:
            doubt = f"{path}, line {line}: {name[:80]} is read as {read_as}. If it is a host, move it under `hosts:`"
            print(f"nodeproof: {printable(doubt)}", file=sys.stderr)

    def _is_doubtful(self, stray: Stray) -> bool:
        return stray.is_blank and "_" not in stray.name and stray.name not in self.explained


def _with_widths(name: str) -> str:
    return re.sub(r"[0-9]|(?<=-)[a-z]$", "0", name)


def _shape(name: str) -> str:
    """What the names of one fleet share: gpu1 with gpu20, gpu-a with gpu-b, and alpha.lab with beta.lab."""
    _, dot, domain = name.partition(".")
    return re.sub(r"[0-9]+|(?<=-)[a-z]$", "0", dot + domain or name)
