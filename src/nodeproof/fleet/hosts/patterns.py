"""Host patterns, such as `gpu[001-128]` and `admin@login:2222`."""

import itertools
import math
import re
from collections.abc import Iterator

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.groups import Variables
from nodeproof.fleet.hosts.variables import variable

MAX_HOSTS = 100_000
_MAX_NAME = 255
_IPV6 = re.compile(r"\[((?:[0-9a-fA-F]*:){2,}[0-9a-fA-F.]*)\](?::(\d{1,5}))?")
_WITH_PORT = re.compile(r"((?:[^:\[]|\[[^\]]*\])+):(\d+)")
_RANGE = re.compile(r"([0-9]{1,12}|[a-zA-Z])(?:[-:]([0-9]{1,12}|[a-zA-Z])(?::([0-9]{1,6}))?)?")
_BETWEEN_COMMAS = re.compile(r"(?:\[[^\]]*\]|[^,])+")  # a comma in brackets belongs to a range


def add_hosts(word: str, found: dict[str, Variables]) -> list[str]:
    """Add the hosts of a word's patterns to `found`, with the user and port that it gives them. Returns their names."""
    names = []
    for entry in _BETWEEN_COMMAS.findall(word):
        for name, variables in _hosts_of(entry):
            found.setdefault(name, {}).update(variables)
            names.append(name)
        if max(len(found), len(names)) > MAX_HOSTS:
            raise InputError(f"there are more than the limit of {MAX_HOSTS:,} hosts")
    return names


def _hosts_of(entry: str) -> Iterator[tuple[str, Variables]]:
    if not entry.isprintable() or "\ufffd" in entry:
        raise InputError(f"{entry[:80]!r} holds a character that no host name has")
    user, _, pattern = entry.rpartition("@")
    if not pattern:
        raise InputError(f"{entry!r} names no host")
    variables = {"ansible_user": user} if user else {}
    addresses, port = _addresses_and_port(pattern)
    for address in addresses:
        if port:  # two ports of one address are two hosts, as behind a cloud's port forwarding
            yield f"{address}:{port}", {**variables, "ansible_host": address, **variable("ansible_port", port)}
        else:
            yield address, variables


def _addresses_and_port(pattern: str) -> tuple[list[str], str | None]:
    ipv6 = _IPV6.fullmatch(pattern)
    if ipv6 and not _RANGE.fullmatch(ipv6[1]):
        return [ipv6[1]], ipv6[2]
    if with_port := _WITH_PORT.fullmatch(pattern):
        return expand(with_port[1]), with_port[2]
    return expand(pattern), None


def expand(pattern: str) -> list[str]:
    """Ranges as Slurm and pdsh write them, `gpu[001-128,130]`, or as Ansible does, `10.0.0.[100:103]`."""
    pieces = re.split(r"\[([^\[\]]*)\]", pattern)  # every second one was in brackets
    if any("[" in piece or "]" in piece for piece in pieces[::2]):
        raise InputError(f"the brackets in {pattern[:80]!r} do not match")
    choices: list[list[str]] = []
    for index, piece in enumerate(pieces):
        choices.append(list(itertools.islice(_range(piece), MAX_HOSTS + 1)) if index % 2 else [piece])
        if math.prod(map(len, choices)) > MAX_HOSTS or index > _MAX_NAME:
            raise InputError(f"{pattern[:80]} stands for more than the limit of {MAX_HOSTS:,} hosts")
    if sum(len(choice[-1]) for choice in choices) > _MAX_NAME:
        raise InputError(f"{pattern[:40]}... is longer than the limit of {_MAX_NAME} characters")
    return ["".join(parts) for parts in itertools.product(*choices)]


def _range(text: str) -> Iterator[str]:
    """The numbers or letters that the inside of a pair of brackets stands for."""
    malformed = InputError(f"[{text[:80]}] is no range. Write it as [001-128] or [1,3,5-8]")
    for item in text.split(","):
        match = _RANGE.fullmatch(item.strip())
        if match is None:
            raise malformed
        first = match[1]
        last = match[2] or first
        step = int(match[3] or 1)
        if not step or first.isdigit() != last.isdigit() or first.islower() != last.islower():
            raise malformed
        low, high = map(int if first.isdigit() else ord, (first, last))
        if low > high:
            raise InputError(f"the range [{item}] runs backwards")
        for number in range(low, high + 1, step):
            yield str(number).zfill(len(first)) if first.isdigit() else chr(number)
