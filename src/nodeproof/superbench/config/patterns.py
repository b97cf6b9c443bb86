"""Traffic patterns: rounds that run one after another, each of groups that run together. Hosts are positions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.links.schedule import every_pair
from nodeproof.superbench.config.load import TrafficPattern
from nodeproof.support.files import MIB, read_text

Rounds = list[list[tuple[int, ...]]]
_FILE_LIMIT = 256 * MIB


def rounds_of(pattern: TrafficPattern, hosts: Sequence[str], adapters: dict[str, list[str]]) -> Rounds:
    """`adapters` holds each host's GUIDs, for a topo-aware pattern with no `ibstat` file."""
    count = len(hosts)
    if pattern.type == "pair-wise":
        return pair_wise(count)
    if pattern.type == "topo-aware":
        guids = read_ibstat(Path(pattern.ibstat)) if pattern.ibstat else adapters
        return topo_aware(hosts, guids, Path(pattern.ibnetdiscover or ""), pattern.min_dist, pattern.max_dist)
    size = (pattern.batch or count) if pattern.type == "k-batch" else count
    groups = [tuple(range(first, first + size)) for first in range(0, count - size + 1, size)]
    return [groups] if groups else []


def pair_wise(count: int) -> Rounds:
    """The fleet's rounds, in SuperBench's order: its circle turns the other way, and its pairs face from the left."""
    fleet_rounds = list(every_pair(range(count)))
    moving_seats = count + count % 2 - 1  # host 0 keeps its seat, and an odd count leaves one empty
    rounds: Rounds = []
    for turn in range(len(fleet_rounds)):
        seat = {0: 0} | {host: (host - 1 - turn) % moving_seats + 1 for host in range(1, count)}
        rounds.append([tuple(sorted(pair, key=seat.__getitem__)) for pair in fleet_rounds[-turn]])
    return rounds


def read_ibstat(path: Path) -> dict[str, list[str]]:
    guids: dict[str, list[str]] = {}
    current: list[str] = []
    for words in map(str.split, read_text(path, _FILE_LIMIT, strict=True).splitlines()):
        if len(words) == 2 and words[0] == "VM_hostname":
            current = guids.setdefault(words[1], [])
        elif words and re.fullmatch(r"(0x)?[0-9a-fA-F]{1,16}", words[-1]):
            current.append(words[-1])
    if not guids:
        raise InputError("holds no line `VM_hostname NAME`", path)
    return guids


def topo_aware(hosts: Sequence[str], guids: dict[str, list[str]], fabric: Path, least: int, most: int) -> Rounds:
    """For each number of hops, one round of disjoint pairs that lie so far apart."""
    links = _read_fabric(fabric)
    ends = []
    for host in hosts:
        numbers = [int(guid, 16) for guid in guids.get(host, [])]
        known = [number for number in numbers if number in links]
        if not known:
            raise InputError(f"holds no adapter of the host {host}", fabric)
        ends.append(known[0])
    by_hops = defaultdict[int, list[tuple[int, ...]]](list)
    busy = set[tuple[int, int]]()  # a number of hops, and a host that has a partner in that round
    for first, end in enumerate(ends):
        distances = _hops_from(end, links, most)
        for second in range(first + 1, len(ends)):
            hops = distances.get(ends[second], -1)
            taken = {(hops, first), (hops, second)}
            if hops >= least and busy.isdisjoint(taken):
                busy |= taken
                by_hops[hops].append((first, second))
    return [by_hops[hops] for hops in sorted(by_hops)]


def _read_fabric(path: Path) -> dict[int, set[int]]:
    """The neighbours of each switch and adapter in ibnetdiscover's output, by GUID."""
    links = defaultdict[int, set[int]](set)
    current = None
    for line in read_text(path, _FILE_LIMIT, strict=True).splitlines():
        if named := re.match(r'\s*(?:(Switch|Ca)\s|\[\d+\])[^"#]*"[SH]-([0-9a-fA-F]{1,16})"', line):
            guid = int(named[2], 16)
            if named[1]:
                current = guid
            elif current is not None:
                links[current].add(guid)
                links[guid].add(current)
    if not links:
        raise InputError("is not the output of ibnetdiscover", path)
    return links


def _hops_from(start: int, links: dict[int, set[int]], most: int) -> dict[int, int]:
    distances = {start: 0}
    frontier = {start}
    hops = 0
    while frontier and hops < most:
        hops += 1
        frontier = {far for near in frontier for far in links[near] if far not in distances}
        distances |= dict.fromkeys(frontier, hops)
    return distances


def as_text(rounds: Rounds, hosts: Sequence[str]) -> list[str]:
    return [";".join(",".join(hosts[position] for position in group) for group in groups) for groups in rounds]
