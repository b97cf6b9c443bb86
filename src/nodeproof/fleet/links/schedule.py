"""Which nodes test with which. No node appears twice in a round, so a round's tests run side by side."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from nodeproof.judge.links import LinkSummary
from nodeproof.records.links import Link, Pair

Name = TypeVar("Name")
QUICK_ROUNDS = 3
_SMALL_FLEET = 4  # every pair fits into three rounds


def every_pair(nodes: Sequence[Name]) -> Iterator[list[tuple[Name, Name]]]:
    """Each pair once: n - 1 rounds for an even number of nodes, and n for an odd one, where one rests each time."""
    if len(nodes) < 2:
        return
    seats = list(range(len(nodes) + len(nodes) % 2))
    for _ in range(len(seats) - 1):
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
        pairs = _disjoint(waiting)
        yield pairs
        waiting = sorted(set(waiting) - set(pairs))


def _follow_up(nodes: Sequence[str], summary: LinkSummary) -> list[Pair]:
    """Give each node that has no good link yet a new partner that has one, the more spotless the better."""
    pairs = _disjoint(summary.unconfirmed())
    busy = {node for pair in pairs for node in pair}
    free = [node for node in nodes if node not in busy]
    suspects = [node for node in free if not summary.good[node]]
    sound = sorted((node for node in free if summary.good[node]), key=lambda node: len(summary.bad[node]))
    return pairs + _match(suspects, sound, summary)


def _match(suspects: list[str], sound: list[str], summary: LinkSummary) -> list[Pair]:
    """Where sound nodes are too few, suspects try each other: two innocent ones clear themselves."""
    unmatched = dict.fromkeys([*sound, *suspects])  # an ordered set
    pairs = []
    for suspect in suspects:
        if suspect not in unmatched:
            continue
        del unmatched[suspect]
        partner = next((node for node in unmatched if node not in summary.bad[suspect]), None)
        if partner is not None:
            del unmatched[partner]
            pairs.append((partner, suspect))
    return pairs


def _disjoint(pairs: Iterable[Pair]) -> list[Pair]:
    chosen = []
    busy: set[str] = set()
    for pair in pairs:
        if busy.isdisjoint(pair):
            chosen.append(pair)
            busy.update(pair)
    return chosen
