"""What every report of a fleet says, whatever its format."""

from collections import Counter
from collections.abc import Iterator

from nodeproof.records.comparison import Comparison
from nodeproof.records.diagnosis import Diagnosis, NodeDiagnosis
from nodeproof.records.results import Finding, Verdict
from nodeproof.support.text import counted

VERDICTS: tuple[Verdict, ...] = ("fail", "incomplete", "warn", "pass")
_WORDS = {"fail": "failed", "incomplete": "incomplete", "warn": "passed with warnings", "pass": "passed"}
_FINDING_FIELDS = ("severity", "code", "gpu", "check", "message", "action")
FINDING_COLUMNS = ("node", "verdict", *_FINDING_FIELDS, "group", "data")


def tally(nodes: list[NodeDiagnosis]) -> str:
    counts = Counter(node.verdict for node in nodes)
    listed = ", ".join(f"{counts[verdict]:,} {_WORDS[verdict]}" for verdict in VERDICTS if counts[verdict])
    return f"{counted(len(nodes), 'node')}: {listed or 'none judged'}"


def origin(subject: NodeDiagnosis | Diagnosis | Comparison) -> str:
    """Whether the results are real. Every format shows this wherever they are not."""
    if subject.injected:
        return "injected and simulated" if subject.simulated else "injected"
    return "simulated" if subject.simulated else "measured"


def is_real(subject: NodeDiagnosis | Diagnosis | Comparison) -> bool:
    return not (subject.injected or subject.simulated)


def labelled(text: str, subject: NodeDiagnosis | Diagnosis, gap: str = " ") -> str:
    """With the origin after it, where the results are not real."""
    return text if is_real(subject) else f"{text}{gap}({origin(subject)})"


def origin_notice(diagnosis: Diagnosis | Comparison) -> str:
    count = sum(not is_real(node) for node in diagnosis.nodes)
    if not count:
        return ""
    return f"The results of {counted(count, 'node')} are {origin(diagnosis)}, and say nothing about real hardware."


def worst_first(nodes: list[NodeDiagnosis]) -> list[NodeDiagnosis]:
    return sorted(nodes, key=lambda node: (VERDICTS.index(node.verdict), node.node))


def needing_action(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity != "info" or finding.untested]


def finding_rows(diagnosis: Diagnosis) -> Iterator[tuple[str | int | None, ...]]:
    """A row for each finding, and one for each node that has none. The fleet's own findings have no node."""
    for finding in diagnosis.findings:
        yield None, diagnosis.verdict, *_finding_cells(finding), None, origin(diagnosis)
    for node in worst_first(diagnosis.nodes):
        for finding in node.findings:
            yield node.node, node.verdict, *_finding_cells(finding), node.group, origin(node)
        if not node.findings:
            yield node.node, node.verdict, *[None] * len(_FINDING_FIELDS), node.group, origin(node)


def _finding_cells(finding: Finding) -> list[str | int | None]:
    return [getattr(finding, field) for field in _FINDING_FIELDS]
