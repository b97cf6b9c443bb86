"""Training examples: their masking, and a synthetic source of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodeproof.workloads.bert.shape import MAX_LENGTH

Integers = NDArray[np.integer[Any]]
MAX_MASKED = 76
BLOCK = 32


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Integers
    segments: Integers
    masked: Integers  # positions
    labels: Integers  # the tokens that stood there
    random_next: int


# Gives a block of up to BLOCK examples for every number from 0 up, and always the same one for the same number.
Source = Callable[[int], list[Example]]


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    size: int
    start: int  # [CLS]
    separator: int  # [SEP]
    mask: int  # [MASK]


def masked_example(
    first: Integers, second: Integers, random_next: bool, vocabulary: Vocabulary, random: np.random.Generator
) -> Example:
    """Join two segments and choose 15% of the tokens: 80% of those are hidden, 10% replaced and 10% left."""
    tokens = np.concatenate([[vocabulary.start], first, [vocabulary.separator], second, [vocabulary.separator]])
    words = len(first) + len(second)
    count = min(MAX_MASKED, words, max(1, round(0.15 * len(tokens))))
    chosen = np.sort(random.permutation(words)[:count])
    masked = chosen + 1 + (chosen >= len(first))
    labels = tokens[masked]
    fate = random.random(count)
    replaced = np.where(fate < 0.9, labels, random.integers(vocabulary.size, size=count))
    tokens[masked] = np.where(fate < 0.8, vocabulary.mask, replaced)
    segments = (np.arange(len(tokens)) >= len(first) + 2).astype(np.int8)
    return Example(tokens.astype(np.int32), segments, masked.astype(np.int16), labels.astype(np.int32), random_next)


def synthetic(vocabulary_size: int, seed: int) -> Source:
    """Sequences with MLPerf's mean length of 254. Their words follow Zipf's law and a topic, so there is something
    to learn."""
    vocabulary = Vocabulary(size=vocabulary_size, start=1, separator=2, mask=3)
    reserved = 4
    topics = 16

    def example(random: np.random.Generator) -> Example:
        # Attention costs the square of the length, so the spread matters too: many sequences are full.
        length = MAX_LENGTH if random.random() < 0.235 else 8 + int((MAX_LENGTH - 8) * random.beta(1.3, 2.6))
        words = ((vocabulary_size - reserved) ** random.random(length - 3)).astype(np.int32) - 1
        split, topic, other = random.integers((1, 0, 1), (length - 3, topics, topics))
        random_next = bool(random.random() < 0.5)
        shift = np.where(np.arange(length - 3) < split, topic, (topic + other * random_next) % topics)
        words = reserved + np.where(words < 8, words, words + 64 * shift) % (vocabulary_size - reserved)
        return masked_example(words[:split], words[split:], random_next, vocabulary, random)

    def block(number: int) -> list[Example]:
        random = np.random.default_rng([seed, number])
        return [example(random) for _ in range(BLOCK)]

    return block
