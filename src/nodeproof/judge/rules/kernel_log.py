"""Tell the kernel log's old events from its live ones. `kernel_events.py` says what each one means."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from nodeproof.catalog.xids import FELL_OFF_THE_BUS, RECOVERY_ACTION_CHANGED
from nodeproof.judge.rules.health import health_after
from nodeproof.judge.rules.kernel_events import classify
from nodeproof.records.facts import KERNEL_EVENTS
from nodeproof.records.health import GpuHealth
from nodeproof.records.kernel_log import KernelEvent
from nodeproof.records.results import COMPLETED, Finding, Result, by_urgency
from nodeproof.records.run import Run

_MINUTE = 60
_HOUR = 3600
_DAY = 86400
_RECENT_SECONDS = _DAY


@dataclass(frozen=True, kw_only=True)
class NodeNow:
    """The present state of the node that wrote a log, which can show that it has got over an event."""

    gpus: Mapping[str, int] = field(default_factory=dict)  # index by PCI address, of those given to this process
    well: frozenset[int] = frozenset()
    all_readable: bool = True  # no GPU was left without an address because it would not answer
    fabric_registered: bool = False


def judge_live_log(run: Run) -> list[Finding]:
    findings = []
    logged: list[KernelEvent] = []
    for result in run.checks:
        if events := KERNEL_EVENTS.of(result):
            logged += events
            findings += [replace(finding, check=result.name) for finding in event_findings(events, _node_now(run))]
    if announced := _announced_events(run, logged):
        findings += event_findings(announced, _node_now(run))
    return findings


def _announced_events(run: Run, logged: list[KernelEvent]) -> list[KernelEvent]:
    """The Xids that the driver announced during the run, unless the log, which tells more, has them."""
    known = {(event.pci, event.code) for event in logged if event.during_run}
    return [
        KernelEvent(kind="xid", code=code, pci=gpu.pci, during_run=True)
        for gpu in run.inventory.gpus
        for code in run.telemetry_of(gpu.index).xids or ()
        # Only the log's text says which action the driver then asks for. The reading of health has it too.
        if (gpu.pci, code) not in known and code != RECOVERY_ACTION_CHANGED
    ]


def _node_now(run: Run) -> NodeNow:
    gpus = run.inventory.gpus
    return NodeNow(
        gpus={gpu.pci: gpu.index for gpu in gpus if gpu.pci},
        well=frozenset(gpu.index for gpu in gpus if _is_well(run, gpu.index)),
        all_readable=not any(gpu.error for gpu in gpus),
        fabric_registered=any(health.fabric_registration == "completed" for health in run.before.gpus),
    )


def _is_well(run: Run, index: int) -> bool:
    health = health_after(run, index) or run.before.gpu(index)
    if health is None or needs_repair(health):
        return False
    return not any(_went_wrong(result) for result in run.checks if result.gpu == index)


def _went_wrong(result: Result) -> bool:
    if result.status == "not-applicable" or result.cause in ("gpu-busy", "interrupted"):
        return False
    return result.status not in COMPLETED or any(finding.severity == "fail" for finding in result.observed)


def needs_repair(health: GpuHealth) -> bool:
    """Whether the GPU still bears the marks of a fault, which a reset would clear."""
    asks_for_recovery = health.recovery not in (None, "none")
    memory_at_fault = health.remap_pending or health.remap_failed or health.retirement_pending
    # A contained error leaves this counter set too, but only ever warns.
    return bool(health.lost or asks_for_recovery or memory_at_fault or health.ecc_uncorrected)


def event_findings(events: list[KernelEvent], node: NodeNow | None = None) -> list[Finding]:
    """Without `node`, as for a saved log, only the log itself can show that an event is past."""
    findings = []
    for event in events:
        finding = classify(event, events)
        quote = f' The log says: "{event.text.rstrip(".")}".' if event.text else ""
        finding = replace(
            finding,
            message=f"{finding.message}.{_when(event)}{quote}",
            gpu=node.gpus.get(event.pci or "") if node else None,
            pci=event.pci,
            count=event.count,
        )
        reason = _why_past(event, node)
        if reason and finding.severity != "info":
            finding = _as_past(finding, event, reason)
        findings.append(finding)
    return by_urgency(findings)


def _why_past(event: KernelEvent, node: NodeNow | None) -> str | None:
    if event.restarted_since:
        return "the node or its driver has restarted since"
    if node is None or event.during_run:
        return None
    if event.kind == "xid":
        return _why_xid_is_past(event, node)
    if event.kind == "sxid":
        all_well = node.well.issuperset(node.gpus.values())
        return "the fabric is up and every GPU is well now" if node.fabric_registered and all_well else None
    return None if _is_recent(event) else "it has not recurred for a day"


def _why_xid_is_past(event: KernelEvent, node: NodeNow) -> str | None:
    index = node.gpus.get(event.pci or "")
    if index is not None:
        return "the GPU is well now" if index in node.well else None
    # A container sees the whole host's log. But the driver lists no lost GPU either, and that takes a reboot to mend.
    if node.gpus and node.all_readable and event.code != FELL_OFF_THE_BUS:
        return "it concerns a GPU that this process has not been given"
    return None


def _as_past(finding: Finding, event: KernelEvent, reason: str) -> Finding:
    return replace(
        finding,
        severity="warn" if _is_recent(event) else "info",
        message=f"{finding.message} It is past: {reason}.",
        action="Nothing now. Contact the vendor if it recurs." if finding.severity == "fail" else finding.action,
    )


def _is_recent(event: KernelEvent) -> bool:
    return event.age is None or event.age < _RECENT_SECONDS


def _when(event: KernelEvent) -> str:
    """A sentence on how often and how long ago, after a space, or nothing."""
    repeated = event.count > 1
    logged = f"Logged {event.count:,} times" if repeated else "Logged"
    if event.during_run:
        return f" {logged} during this run."
    if event.age is None or event.age < _MINUTE:
        return f" {logged}." if repeated else ""
    age = _rounded_age(event.age)
    return f" {logged}, the latest {age} old." if repeated else f" It is {age} old."


def _rounded_age(seconds: float) -> str:
    for unit, size in (("days", _DAY), ("hours", _HOUR), ("minutes", _MINUTE)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
