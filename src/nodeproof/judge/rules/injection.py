"""A run with a fault that was injected on purpose says so, and says whether the fault was noticed."""

from collections.abc import Iterator

from nodeproof.records.facts import INJECTED
from nodeproof.records.results import Finding, verdict_of
from nodeproof.records.run import Run


def judge_injection(run: Run, findings: list[Finding]) -> Iterator[Finding]:
    if not run.injected:
        return
    targets = [result for result in run.checks if INJECTED.of(result)]
    where = f" into {', '.join(result.name for result in targets)} on {targets[0].target}" if targets else ""
    message = f"The fault {run.injection} was injected on purpose{where}. This run says nothing about the hardware."
    yield Finding("injected", "info", message)
    if verdict_of(findings) == "pass":
        message = "The injected fault went unnoticed. Slowness shows only against a data sheet, siblings or a baseline."
        action = "Pass --baseline, or set your own marks under `limits: required`."
        yield Finding("injection-unnoticed", "warn", message, action)
