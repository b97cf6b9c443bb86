"""How far each node's slowest part is from the speed that it should have, check by check."""

import numpy as np

from nodeproof.judge.fleet.blocks import blocks_of
from nodeproof.judge.fleet.limits import by_part
from nodeproof.records.diagnosis import Assessment
from nodeproof.records.table import Floats

_MOST_LOST = 0.9999
_MOST_GAINED = 10.0  # as a logarithm


def changes_by_check(assessment: Assessment) -> dict[str, Floats]:
    """For each row, a share of the speed: below zero it was lost. NaN where there is nothing to compare with."""
    table = assessment.table
    rows = np.arange(len(table.nodes))
    slowdowns: dict[str, Floats] = {}
    for block in blocks_of(table.columns):
        with np.errstate(all="ignore"):
            wanted = np.log(assessment.compared_with(rows, block.columns)) * block.signs
        worst = np.fmax.reduce(by_part(wanted - block.speeds(table, rows), block), axis=1)
        known = slowdowns.get(block.check)
        if known is None or np.isnan(known).all():
            slowdowns[block.check] = worst
        elif block.rule.steady:  # noise in small messages would hide what the large ones of the same check show
            slowdowns[block.check] = np.fmax(known, worst)
    for row, node in zip(rows, assessment.diagnosis.nodes, strict=False):
        for outlier in node.outliers:
            lost = -np.log1p(-min(outlier.slower, _MOST_LOST))
            slowdowns[outlier.check][row] = np.fmax(slowdowns[outlier.check][row], lost)
    return {check: np.expm1(np.minimum(-slowdown, _MOST_GAINED)) for check, slowdown in slowdowns.items()}
