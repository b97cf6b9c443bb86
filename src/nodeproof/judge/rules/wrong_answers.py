"""Which faults are wrong answers."""

from dataclasses import replace

from nodeproof.records.results import Finding
from nodeproof.records.run import Run

_CODES = (
    "wrong-answer",
    "memory-error",
    "copy-corrupted",
    "collective-corrupted",
    "disk-corrupted",
    "gpus-disagree",
    "not-repeatable",
)
# A check sees these too, but they repeat until their cause is mended, which a clean run then shows.
_MENDABLE = ("precision-lost", "disk-error", "cuda-hardware-error", "slow-link", "dead-link")


def mark_wrong_answers(run: Run, findings: list[Finding]) -> list[Finding]:
    """A plug-in may give its own code, so any other fault that a check saw is one."""
    seen = {finding.code for result in run.checks for finding in result.observed if finding.severity == "fail"}
    codes = {*_CODES, *seen} - {*_MENDABLE}
    return [
        replace(finding, wrong_answer=True) if finding.severity == "fail" and finding.code in codes else finding
        for finding in findings
    ]
