"""Hold a group of nodes to a saved baseline."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nodeproof.judge.fleet.blocks import Block
from nodeproof.judge.fleet.groups import NodeGroup
from nodeproof.judge.fleet.limits import OutlierLimits
from nodeproof.judge.fleet.robust import median
from nodeproof.records.baseline import Baseline, BaselineGroup, Bound
from nodeproof.records.table import Column, FleetTable, Floats


class Bounds:
    """One group of a baseline, looked up by column."""

    def __init__(self, group: BaselineGroup) -> None:
        self.group = group
        self._bounds = {(bound.check, bound.metric, bound.size, bound.settings): bound for bound in group.metrics}

    def of(self, column: Column) -> Bound | None:
        return self._bounds.get((column.check, column.metric, column.size, column.settings))

    def reference(self, columns: list[Column], block: Block) -> tuple[Floats, OutlierLimits]:
        """The healthy speed and the limits of a block's columns. NaN where the baseline has none."""
        figures = np.full((4, len(block.columns)), np.nan)
        for position, index in enumerate(block.columns):
            if bound := self.of(columns[index]):
                here = bound.places.get(columns[index].place, bound.expected)
                figures[:, position] = here, bound.expected, bound.limit or np.nan, bound.joint_limit or np.nan
        here, expected, *limits = (np.log(figures) * block.signs).astype(np.float32)
        lone, joint = (np.nan_to_num(expected - limit, nan=np.inf) for limit in limits)
        return here, OutlierLimits(lone, joint)

    def missing(self, table: FleetTable, group: NodeGroup, only_checks_run: bool) -> Iterator[tuple[int, list[Column]]]:
        """The required metrics of which a node has no result that was taken with the baseline's settings."""
        columns = defaultdict(list)
        for index, column in enumerate(table.columns):
            columns[id(self.of(column))].append(index)
        lacking = defaultdict(list)
        for bound in self.group.metrics:
            if bound.required:
                has = np.isfinite(table.values[np.ix_(group.rows, np.array(columns[id(bound)], np.intp))]).any(axis=1)
                column = Column(check=bound.check, metric=bound.metric, size=bound.size)
                for row in group.rows[~has].tolist():
                    if not only_checks_run or bound.check in table.nodes[row].statuses:
                        lacking[row].append(column)
        return iter(lacking.items())


def bounds_for(baseline: Baseline, table: FleetTable, group: NodeGroup) -> Bounds | None:
    """The baseline's group for this hardware. Where names leave a choice, the one whose speeds are nearest."""
    hardware = table.nodes[group.rows[0]].hardware
    fitting = [
        Bounds(each) for each in baseline.groups if each.hardware == hardware or not (each.hardware and hardware)
    ]
    usual = median(table.values[group.rows[:: len(group.rows) // 200 + 1]], 0)

    def distance(bounds: Bounds) -> float:
        pairs = zip(usual.tolist(), map(bounds.of, table.columns), strict=True)
        ratios = [value / bound.expected for value, bound in pairs if bound and value > 0]
        return float(np.abs(np.log(ratios)).mean()) + (bounds.group.gpus != group.gpus) if ratios else np.inf

    nearest = min(fitting, key=distance, default=None)
    return nearest if nearest and distance(nearest) < np.inf else None
