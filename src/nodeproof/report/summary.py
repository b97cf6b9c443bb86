"""What every report of a fleet says, whatever its format."""

from collections import Counter
from collections.abc import Iterator

from nodeproof.records.comparison import Comparison
from nodeproof.records.diagnosis import Diagnosis, NodeDiagnosis
from nodeproof.records.results import Finding, Verdict
from nodeproof.support.text import counted

VERDICTS: tuple[Verdict, ...] = ("fail", "incomplete", "warn", "pass")
_WORDS = {"fail": "failed", "incomplete": "incomplete", "warn": "passed with warnings", "pass": "passed"}
FINDING_COLUMNS = ("node", "verdict", "severity", "code", "gpu", "check", "message", "action", "group", "data")


def tally(nodes: list[NodeDiagnosis]) -> str:
    counts = Counter(node.verdict for node in nodes)
    listed = ", ".join(f"{counts[verdict]:,} {_WORDS[verdict]}" for verdict in VERDICTS if counts[verdict])
    return f"{counted(len(nodes), 'node')}: {listed or 'none judged'}"


def origin(subject: NodeDiagnosis | Diagnosis | Comparison) -> str:
    """Whether the results are real. Every format shows this wherever it is not "measured"."""
    labels = ["injected"] * subject.injected + ["simulated"] * subject.simulated
    return " and ".join(labels) or "measured"


def rehearsal_notice(diagnosis: Diagnosis | Comparison) -> str:
    count = sum(node.injected or node.simulated for node in diagnosis.nodes)
    what = f"The results of {counted(count, 'node')} are {origin(diagnosis)}, and say nothing about real hardware."
    return what if count else ""


def worst_first(nodes: list[NodeDiagnosis]) -> list[NodeDiagnosis]:
    return sorted(nodes, key=lambda node: (VERDICTS.index(node.verdict), node.node))


def needing_action(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity != "info" or finding.untested]


def finding_rows(diagnosis: Diagnosis) -> Iterator[tuple[str | int | None, ...]]:
    """A row for each finding, and one for each node that has none. The fleet's own findings have no node."""
    for each in diagnosis.findings:
        fields = (each.severity, each.code, each.gpu, each.check, each.message, each.action)
        yield None, diagnosis.verdict, *fields, None, origin(diagnosis)
    for node in worst_first(diagnosis.nodes):
        details: list[tuple[str | int | None, ...]] = [
            (f.severity, f.code, f.gpu, f.check, f.message, f.action) for f in node.findings
        ]
        for fields_or_none in details or [(None,) * 6]:
            yield node.node, node.verdict, *fields_or_none, node.group, origin(node)
