"""Hold one run to a baseline, by the same limits as a fleet is held to it."""

from dataclasses import replace

from nodeproof.ingest.runs import column_of, settings_text, table_of
from nodeproof.judge.datasheet import Expectation
from nodeproof.judge.fleet.blocks import blocks_of
from nodeproof.judge.fleet.bounds import baseline_gaps, bounds_for
from nodeproof.judge.fleet.causes import findings_for
from nodeproof.judge.fleet.configuration import differences
from nodeproof.judge.fleet.groups import group_nodes
from nodeproof.judge.fleet.joining import missing_gpus, with_slowness
from nodeproof.judge.fleet.symptoms import BASELINE, Symptom, out_of_bounds, symptoms_of
from nodeproof.records.baseline import Baseline
from nodeproof.records.results import Finding, Measurement, Result
from nodeproof.records.run import Run


class RunBaseline:
    """The part of a baseline that suits one run."""

    def __init__(self, run: Run, baseline: Baseline) -> None:
        self._table = table_of([run])
        self._blocks = blocks_of(self._table.columns)
        (self._group,) = group_nodes(self._table, self._blocks)
        self._bounds = bounds_for(baseline, self._table, self._group)

    def expectation(self, result: Result, measurement: Measurement) -> Expectation | None:
        column = column_of(result, measurement, settings_text(result))
        bound = self._bounds.of(column) if self._bounds else None
        if bound is None:
            return None
        here = bound.places.get(column.place, bound.expected)
        limit = bound.joint_limit or bound.limit  # the nearer of the two
        return Expectation(here, "baseline", "the baseline", warn_limit=limit and limit * here / bound.expected)

    def findings(self, known: list[Finding]) -> list[Finding]:
        """What it adds to the run's `known` findings. Checks that the run left out are not asked for."""
        node = self._table.nodes[0]
        node.findings = known
        symptoms = self._symptoms()
        slow = findings_for(symptoms, node)
        added = [finding for finding in with_slowness(known, slow, symptoms) if finding not in known]
        if self._blocks:
            gaps = baseline_gaps(self._bounds, self._table, self._group, only_checks_run=True)
            added += [finding for _, finding in gaps]
        if self._bounds is not None:
            usual = self._bounds.group
            if self._blocks and 0 < node.gpus < usual.gpus:
                added.append(missing_gpus(node, usual.gpus, []))
            # Settings that differ already show as results that the baseline has no limits for.
            facts = {name: value for name, value in usual.configuration.items() if not name.endswith(" settings")}
            added += [replace(finding, severity="info") for finding in differences(node, facts, "the baseline")]
        return [replace(finding, basis="baseline") for finding in added]

    def _symptoms(self) -> list[Symptom]:
        symptoms: list[Symptom] = []
        if self._bounds is None:
            return symptoms
        for block in self._blocks:
            centre, limits = self._bounds.reference(self._table.columns, block)
            slowdowns = centre - block.speeds(self._table, self._group.rows)
            slow = out_of_bounds(slowdowns, limits, block)
            symptoms += symptoms_of(self._table, self._group.rows, block, slowdowns, slow, BASELINE)
        return symptoms
