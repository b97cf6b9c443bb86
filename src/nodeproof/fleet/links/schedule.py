"""Which nodes test with which. No node appears twice in a round, so a round's tests run side by side."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from nodeproof.judge.links import LinkSummary
from nodeproof.records.links import Link, Pair

Node = TypeVar("Node")
QUICK_ROUNDS = 3
_SMALL_FLEET = 4  # every pair fits into three rounds


def every_pair(nodes: Sequence[Node]) -> Iterator[list[tuple[Node, Node]]]:
    """Each pair once: n - 1 rounds for an even number of nodes, and n for an odd one, where one rests each time."""
    seats = list(range(len(nodes) + len(nodes) % 2))
    for _ in range(len(seats) - 1 if len(nodes) > 1 else 0):
        facing = (sorted((seats[place], seats[-1 - place])) for place in range(len(seats) // 2))
        yield [(nodes[first], nodes[second]) for first, second in facing if second < len(nodes)]
        seats[1:] = [seats[-1], *seats[1:-1]]


def quick_scan(nodes: Sequence[str], links: Sequence[Link], lost: Iterable[str] = ()) -> Iterator[list[Pair]]:
    """At most three rounds. Before asking for the next, add the last one's results to `links`, and `lost` nodes."""
    if len(nodes) <= _SMALL_FLEET:
        yield from every_pair(nodes)
        return
    yield list(zip(nodes[::2], nodes[1::2], strict=False))
    for _ in range(QUICK_ROUNDS - 1):
        gone = set(lost)
        if pairs := _follow_up([node for node in nodes if node not in gone], LinkSummary(links)):
            yield pairs


def full_scan(nodes: Sequence[str], links: Sequence[Link], lost: Iterable[str] = ()) -> Iterator[list[Pair]]:
    """Every pair, and then a second test of each bad pair that no bad node explains."""
    yield from every_pair(nodes)
    waiting = LinkSummary(links).unconfirmed()
    while waiting:
        yield (pairs := _disjoint(waiting))
        waiting = sorted(set(waiting) - set(pairs))


def _follow_up(nodes: Sequence[str], standing: LinkSummary) -> list[Pair]:
    """Give each node that has no good link yet a new partner that has one, the more spotless the better."""
    pairs = _disjoint(standing.unconfirmed())
    busy = {node for pair in pairs for node in pair}
    free = [node for node in nodes if node not in busy]
    suspects = [node for node in free if not standing.good[node]]
    # Where good nodes are too few, suspects try each other: two innocent ones clear themselves.
    partners = dict.fromkeys(
        [*sorted((n for n in free if standing.good[n]), key=lambda n: len(standing.bad[n])), *suspects]
    )
    for suspect in suspects:
        if suspect in partners:
            del partners[suspect]
            if (partner := next((n for n in partners if n not in standing.bad[suspect]), None)) is not None:
                del partners[partner]
                pairs.append((partner, suspect))
    return pairs


def _disjoint(pairs: Iterable[Pair]) -> list[Pair]:
    chosen, busy = [], set[str]()
    for pair in pairs:
        if busy.isdisjoint(pair):
            chosen.append(pair)
            busy.update(pair)
    return chosen
