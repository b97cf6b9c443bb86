"""Pack sequences end to end, so that every batch has the same number of tokens and almost no padding."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nodeproof.workloads.bert.examples import Example, Integers, Source
from nodeproof.workloads.bert.shape import MAX_LENGTH, PACK_TOKENS, round_up

IGNORED = -100  # the label of an unused slot
_WINDOW = 192  # waiting examples, among which the end of a pack is chosen


@dataclass
class Place:
    """How far a lane has read."""

    blocks: int = 0
    waiting: list[tuple[int, int]] = field(default_factory=list)  # a block's number, and an index in that block

    def copy(self) -> "Place":
        return Place(self.blocks, self.waiting.copy())


class Lane:
    """Supplies one pack of every step, from its own share of the blocks.

    A step has as many lanes as packs, however they are dealt to ranks and micro-batches. So the data of a step
    depends on the global batch alone, and each rank reads only what it trains on.
    """

    def __init__(self, source: Source, index: int, lanes: int, place: Place | None = None) -> None:
        self._source = source
        self._index = index
        self._lanes = lanes
        self.place = place or Place()
        blocks = {number: source(number) for number in {number for number, _ in self.place.waiting}}
        self._waiting = [blocks[number][index] for number, index in self.place.waiting]

    def pack(self) -> list[Example]:
        """The oldest examples while any would fit, and then those that fill the rest best."""
        pack = []
        room = PACK_TOKENS
        while room:
            self._refill()
            choice = 0
            if room < MAX_LENGTH:
                fitting = [length if (length := len(example.tokens)) <= room else 0 for example in self._waiting]
                if not (best := max(fitting)):
                    break
                choice = fitting.index(best)
            del self.place.waiting[choice]
            pack.append(self._waiting.pop(choice))
            room -= len(pack[-1].tokens)
        return pack

    def _refill(self) -> None:
        while len(self._waiting) < _WINDOW:
            number = self.place.blocks * self._lanes + self._index
            block = self._source(number)
            self._waiting += block
            self.place.waiting += [(number, index) for index in range(len(block))]
            self.place.blocks += 1


def batches_of(examples: Iterable[Example], tokens: int) -> Iterator[list[Example]]:
    """Every example once and in order, for evaluation."""
    batch: list[Example] = []
    room = tokens
    for example in examples:
        if len(example.tokens) > room:
            yield batch
            batch = []
            room = tokens
        batch.append(example)
        room -= len(example.tokens)
    if batch:
        yield batch


@dataclass(frozen=True)
class Slots:
    """The fixed sizes of a batch."""

    tokens: int
    sequences: int = 0
    masked: int = 0

    def holding(self, examples: Sequence[Example]) -> "Slots":
        """These slots if the examples fit, or else larger ones with room to spare, since new sizes are costly."""
        sequences = len(_lengths(examples, self.tokens))
        masked = sum(len(example.masked) for example in examples)
        if sequences <= self.sequences and masked <= self.masked:
            return self
        sequences = max(self.sequences, round_up(sequences + 2.5 * sequences**0.5, 8))
        masked = max(self.masked, round_up(1.02 * masked, 8))
        return Slots(self.tokens, sequences, round_up(masked + sequences, 128) - sequences)

    @property
    def parts(self) -> list[int]:
        """The sizes of the fields of a Batch."""
        return [*[self.tokens] * 3, self.masked + self.sequences, self.masked, self.sequences, self.sequences + 1]


def _lengths(examples: Sequence[Example], tokens: int) -> list[int]:
    """Spare tokens form sequences of their own. No loss reads them, so they add nothing to any gradient."""
    lengths = [len(example.tokens) for example in examples]
    whole, rest = divmod(tokens - sum(lengths), MAX_LENGTH)
    lengths += [MAX_LENGTH] * whole
    if rest:
        lengths.append(rest)
    return lengths


def lay_out(examples: Sequence[Example], slots: Slots) -> Integers:
    """The fields of a Batch in one array, for one copy to the device."""
    whole = np.zeros(sum(slots.parts), np.int64)
    tokens, segments, positions, picked, labels, random_next, starts = np.split(whole, np.cumsum(slots.parts[:-1]))
    lengths = _lengths(examples, slots.tokens)
    starts[1:] = slots.tokens
    starts[1 : len(lengths) + 1] = np.cumsum(lengths)
    positions[:] = np.arange(slots.tokens) - np.repeat(starts[: len(lengths)], lengths)
    picked[:] = np.arange(len(picked)) % slots.tokens
    labels[:] = random_next[:] = IGNORED
    used = 0
    for index, example in enumerate(examples):
        start, end = starts[index], starts[index + 1]
        more = used + len(example.masked)
        tokens[start:end] = example.tokens
        segments[start:end] = example.segments
        picked[used:more] = start + example.masked
        labels[used:more] = example.labels
        picked[slots.masked + index] = start
        random_next[index] = example.random_next
        used = more
    return whole
