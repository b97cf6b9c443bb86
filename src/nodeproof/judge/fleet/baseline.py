"""Learn a baseline from a fleet, and judge one run against it."""

from dataclasses import replace

import numpy as np

from nodeproof.errors import InputError
from nodeproof.ingest.runs import table_of
from nodeproof.judge.fleet.blocks import Block, blocks_of
from nodeproof.judge.fleet.bounds import bounds_for
from nodeproof.judge.fleet.configuration import differences, usual_configuration
from nodeproof.judge.fleet.diagnose import Review, diagnose
from nodeproof.judge.fleet.groups import group_nodes
from nodeproof.judge.fleet.limits import learn, usual_tail
from nodeproof.judge.fleet.robust import median
from nodeproof.records.baseline import Baseline, BaselineGroup, Bound
from nodeproof.records.results import Finding
from nodeproof.records.run import Run
from nodeproof.records.table import FleetTable, Indices

_OWN_FIGURE = 0.01  # a part that differs from its siblings by this much on every node gets a figure of its own


def learn_baseline(table: FleetTable) -> tuple[Baseline, dict[str, str]]:
    """The limits of each group's healthy nodes, and why each other node was left out."""
    assessment = diagnose(table)
    left_out: dict[str, str] = {}
    for node in assessment.diagnosis.nodes:
        if node.injected or node.simulated or node.verdict in ("fail", "incomplete"):
            left_out[node.node] = "injected" if node.injected else "simulated" if node.simulated else node.verdict
    # A result that every node lacks leaves them all incomplete, and does not spoil the results that they have.
    if len(left_out) == len(table.nodes):
        left_out = {name: why for name, why in left_out.items() if why != "incomplete"}
    usable = np.array([node.name not in left_out for node in table.nodes])
    blocks, groups = blocks_of(table.columns), []
    for number, name in enumerate(assessment.diagnosis.groups):
        rows = np.flatnonzero(usable & (assessment.group_of == number))
        tail = usual_tail(table, rows, blocks)
        if metrics := [bound for block in blocks for bound in _bounds(table, rows, block, tail)]:
            nodes = [table.nodes[row] for row in rows]
            group = BaselineGroup(
                name=name,
                hardware=nodes[0].hardware,
                gpus=max(node.gpus for node in nodes),
                nodes=len(nodes),
                configuration=usual_configuration(nodes)[0],
                metrics=metrics,
            )
            groups.append(group)
    if not groups:
        raise InputError("there is no speed to learn from: failed, injected and simulated runs never teach a baseline")
    return Baseline(groups=groups), left_out


def _bounds(table: FleetTable, rows: Indices, block: Block, tail: float) -> list[Bound]:
    speeds = block.speeds(table, rows)
    speeds = speeds[~np.isnan(speeds).all(axis=1)]
    if not len(speeds):
        return []
    centre, limits, _ = learn(speeds, block, tail)
    bounds = []
    for family in block.families:
        level = float(median(centre[None, family], 1)[0])
        if np.isnan(level):
            continue
        column, sign = table.columns[block.columns[family[0]]], float(block.signs[family[0]])
        own = family[np.abs(centre[family] - level) > _OWN_FIGURE]
        bound = Bound(
            check=column.check,
            metric=column.metric,
            size=column.size,
            unit=column.unit,
            better=column.better,
            expected=_value(level, sign) or 1.0,
            limit=_value(level - limits.single[family].max(), sign),
            joint_limit=_value(level - limits.joint[family].max(), sign),
            places={table.columns[block.columns[i]].place: _value(centre[i], sign) or 1.0 for i in own},
            settings=column.settings,
            required=not column.optional and int((~np.isnan(speeds[:, family])).any(axis=1).sum()) > 0.9 * len(rows),
        )
        bounds.append(bound)
    return bounds


def _value(speed: float, sign: float) -> float | None:
    return float(f"{np.exp(float(speed) * sign):.5g}") if abs(speed) < 69 else None


def judge_against(run: Run, baseline: Baseline) -> list[Finding]:
    """What a baseline adds to the run's own findings. Checks that the run left out are not asked for."""
    table = table_of([run])
    blocks = blocks_of(table.columns)
    (group,) = group_nodes(table, blocks)
    bounds = bounds_for(baseline, table, group)
    review = Review(table, group, blocks, bounds)
    for block in blocks:
        review.measure(block)
    review.symptoms[0] = [symptom for symptom in review.symptoms[0] if symptom.held_to.basis == "baseline"]
    if blocks:
        review.require_baseline(only_checks_run=True)
    added = [finding for finding in review.findings(0) if finding not in table.nodes[0].findings]
    if bounds:
        # Settings that differ already show as results that the baseline has no limits for.
        usual = {name: value for name, value in bounds.group.configuration.items() if not name.endswith(" settings")}
        added += [replace(each, severity="info") for each in differences(table.nodes[0], usual, "the baseline")]
    return added
