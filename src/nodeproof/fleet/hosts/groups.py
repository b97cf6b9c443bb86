"""The groups of an Ansible inventory, and the order in which their variables apply."""

import graphlib
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from nodeproof.errors import InputError

Variables = dict[str, str]


class Groups:
    def __init__(self) -> None:
        self.of_host = defaultdict[str, list[str]](list)
        self.parents = defaultdict[str, list[str]](list)
        self.variables = defaultdict[str, Variables](dict)
        self.defined = {"all", "ungrouped"}
        self.mentions: dict[str, tuple[Path, int]] = {}  # where each child was first named under [GROUP:children]

    def refuse_undefined(self) -> None:
        """As Ansible does. Such a child is often a host in the wrong section."""
        for child, place in self.mentions.items():
            if child not in self.defined:
                raise InputError(f"{child[:80]} is no group. A host does not belong under :children", *place)

    def precedence(self, groups: tuple[str, ...]) -> list[str]:
        """These groups and their ancestors, weakest first: by depth, then by priority, then by name."""
        found = {"all", *groups}
        waiting = list(groups)
        while waiting:
            new = set(self.parents.get(waiting.pop(), ())) - found
            waiting += new
            found |= new

        def strength(group: str) -> tuple[int, int, str]:
            priority = int(self.variables.get(group, {}).get("ansible_group_priority") or 1)
            return self._depths.get(group, 1), priority, group

        return sorted(found, key=strength)

    @cached_property
    def _depths(self) -> dict[str, int]:
        depths = {"all": 0}
        try:
            for group in graphlib.TopologicalSorter(self.parents).static_order():
                above = [depths[parent] for parent in self.parents.get(group, ())]
                depths.setdefault(group, 1 + max(above, default=0))
        except graphlib.CycleError as error:
            raise InputError(f"the group {error.args[1][0]} is among its own children") from None
        return depths
