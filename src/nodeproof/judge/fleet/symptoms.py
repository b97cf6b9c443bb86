"""Find the parts whose results are out of bounds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nodeproof.judge.fleet.blocks import Block, Part
from nodeproof.judge.fleet.limits import FEW_NODES, OutlierLimits
from nodeproof.records.metrics import Area, Basis
from nodeproof.records.table import Column, FleetTable, Floats, Indices, Marks

_COINCIDING_SHARE = 0.05
_SPIKY_SHARE = 0.25  # more nodes than can be faulty


@dataclass(frozen=True, slots=True)
class HeldTo:
    """What a result is compared with."""

    basis: Basis
    name: str  # completes "N% slower than ..."


BASELINE = HeldTo("baseline", "the baseline")
PEERS = HeldTo("peers", "its peers")
SIBLINGS = HeldTo("siblings", "its siblings")


@dataclass(slots=True)
class Symptom:
    """One part that is slow in one block, shown by its worst result."""

    row: int
    area: Area
    part: Part
    column: Column
    value: float
    expected: float
    loss: float
    count: int  # of the part's results that are out of bounds
    held_to: HeldTo
    certain: bool = True  # false where the yardstick is too rough to fail a node


def out_of_bounds(losses: Floats, limits: OutlierLimits, block: Block) -> Marks:
    lone, near = losses > limits.single, losses > limits.joint
    marks = np.zeros_like(lone)
    suspects = np.flatnonzero((lone | near).any(axis=1))
    if not len(suspects):
        return marks
    present, lone, near = ~np.isnan(losses[suspects]), lone[suspects], near[suspects]
    joint, single, strays = np.zeros_like(lone), np.zeros_like(lone), np.zeros(len(suspects), bool)
    for positions in block.parts.values():
        results, far = present[:, positions].sum(axis=1), lone[:, positions].sum(axis=1)
        most = (2 * near[:, positions].sum(axis=1) > results) & (results > 1)
        most |= (far == results) & (far > 0)
        joint[:, positions] = (near | lone)[:, positions] & most[:, None] if most.any() else False
        single[:, positions] = lone[:, positions] & (far >= _witnesses(block, len(positions)))[:, None]
        strays |= (far > 0) & ~most
    # Where many nodes each have some stray result among hundreds, strays are the benchmark's habit.
    habit = len(losses) >= FEW_NODES and strays.sum() > _SPIKY_SHARE * len(losses)
    habit = habit and lone.sum(axis=0).max() < _SPIKY_SHARE * strays.sum()
    if block.rule.witnesses > 1 and strays.sum() > max(2, _COINCIDING_SHARE * len(losses)):
        for positions in block.parts.values():  # where spikes are this common, two will meet by chance
            if len(positions) == 2:
                joint[:, positions] = single[:, positions] = False
    marks[suspects] = joint if habit and (losses.shape[1] >= 100 or not block.rule.steady) else joint | single
    return marks


def _witnesses(block: Block, results: int) -> int:
    return block.rule.witnesses if block.rule.steady else max(block.rule.witnesses, results // 4)


def symptoms_of(
    table: FleetTable, rows: Indices, block: Block, losses: Floats, marks: Marks, held_to: HeldTo, certain: bool = True
) -> Iterator[Symptom]:
    if not marks.any():
        return
    for part, positions in block.parts.items():
        marked = marks[:, positions]
        slow = np.flatnonzero(marked.any(axis=1))
        if not len(slow):
            continue
        worst = positions[np.where(marked[slow], losses[np.ix_(slow, positions)], -np.inf).argmax(axis=1)]
        loss, columns = losses[slow, worst].astype(float), block.columns[worst]
        values = table.values[rows[slow], columns].astype(float)
        expected = values * np.exp(loss * block.signs[worst])
        figures = (rows[slow], columns, values, expected, loss, marked[slow].sum(axis=1))
        for row, index, value, usual, lost, count in zip(*(each.tolist() for each in figures), strict=True):
            yield Symptom(row, block.area, part, table.columns[index], value, usual, lost, count, held_to, certain)
