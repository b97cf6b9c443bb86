"""Tell application faults from hardware faults, and old events from live ones."""

import re
from collections.abc import Callable
from dataclasses import replace

import msgspec

from nodeproof.catalog.xids import find_xid
from nodeproof.judge.rules.health import health_after
from nodeproof.records.kernel_log import EventKind, KernelEvent
from nodeproof.records.results import COMPLETED, Finding, Severity, by_urgency
from nodeproof.records.run import Run

_RECENT_SECONDS = 86400
_MANY_PROGRAMS = 3
_FELL_OFF_THE_BUS, _RECOVERY_ACTION = 79, 154
_FLAGGED = (94, *range(144, 151))  # the line itself says whether these need a reset
_OTHERS: dict[EventKind, tuple[str, str]] = {
    "nic-power": ("A network adapter's slot offers too little power", "Move it to a slot that offers more."),
    "nic-temperature": ("A network adapter's module overheated", "Check the airflow and the transceiver."),
    "driver-init": ("The driver could not initialise a GPU", "Reboot, and contact the vendor if the GPU stays away."),
    "machine-check": (
        "A processor or its memory logged a hardware error",
        "Read the details with rasdaemon or the BMC.",
    ),
}


def judge_events(
    events: list[KernelEvent], recovered: Callable[[KernelEvent], str | None] = lambda _: None
) -> list[Finding]:
    """`recovered` gives evidence, beyond the log's own, that a device has got over an event."""
    findings = []
    for event in events:
        finding = _classify(event, events)
        reason = "the node or its driver has restarted since" if event.restarted_since else None
        reason = reason or (None if event.during_run else recovered(event))
        message = f'{finding.message}.{_when(event)} The log says: "{event.text.rstrip(".")}".'
        finding = replace(finding, message=message, pci=event.pci, count=event.count, check="host.kernel-log")
        if reason and finding.severity != "info":
            recent = event.age is None or event.age < _RECENT_SECONDS
            action = "Nothing now. Contact the vendor if it recurs." if finding.severity == "fail" else finding.action
            finding = replace(
                finding,
                severity="warn" if recent else "info",
                message=f"{finding.message} It is past: {reason}.",
                action=action,
            )
        findings.append(finding)
    return by_urgency(findings)


def judge_live_log(run: Run) -> list[Finding]:
    events = [
        event
        for result in run.results("host.kernel-log")
        for event in msgspec.convert(result.facts.get("events", []), list[KernelEvent])
    ]
    numbers = {gpu.pci: gpu.index for gpu in run.inventory.gpus if gpu.pci}
    findings = judge_events(events, lambda event: _recovered(run, event, numbers))
    return [replace(finding, gpu=numbers.get(finding.pci or "")) for finding in findings]


def _recovered(run: Run, event: KernelEvent, numbers: dict[str, int]) -> str | None:
    if event.kind != "xid":
        fabric_is_fine = any(health.fabric_state == 3 for health in run.before.gpus) and all(
            _is_well(run, index) for index in numbers.values()
        )
        if event.kind == "sxid":
            return "the fabric is up and every GPU is well now" if fabric_is_fine else None
        return "it has not recurred for a day" if (event.age or 0) > _RECENT_SECONDS else None
    if (index := numbers.get(event.pci or "")) is not None:
        return "the GPU is well now" if _is_well(run, index) else None
    # A container sees the whole host's log. But a lost GPU is missing from NVML too, and takes a reboot to mend.
    if numbers and event.code != _FELL_OFF_THE_BUS and not any(gpu.error for gpu in run.inventory.gpus):
        return "it concerns a GPU that this process has not been given"
    return None


def _is_well(run: Run, index: int) -> bool:
    health = health_after(run, index) or run.before.gpu(index)
    if health is None or health.lost or health.recovery_action or health.remap_pending or health.remap_failed:
        return False
    results = [result for result in run.checks if result.gpu == index and result.status != "not-applicable"]
    passed = all(
        r.status in COMPLETED and not any(f.severity == "fail" for f in r.observed)
        for r in results
        if r.cause not in ("gpu-busy", "interrupted")
    )
    # A reset clears this counter. A contained error leaves it set, and only ever warns.
    return passed and not health.ecc_uncorrected and not health.retirement_pending


def _classify(event: KernelEvent, events: list[KernelEvent]) -> Finding:
    if event.kind == "sxid":
        what = f"NVSwitch {event.pci} reported SXid {event.code}"
        if event.fatal:
            return Finding(
                code="sxid",
                severity="fail",
                xid=event.code,
                message=f"{what}, a fatal error",
                action="Drain the node, then reset all its GPUs and switches, or reboot it.",
            )
        return Finding(
            code="sxid",
            severity="warn",
            xid=event.code,
            message=f"{what}, which is not fatal",
            action="Inspect the link if it recurs.",
        )
    if event.kind != "xid":
        message, action = _OTHERS[event.kind]
        return Finding(
            code=event.kind, severity="warn", message=message + (f" ({event.pci})" if event.pci else ""), action=action
        )
    xid = find_xid(event.code)
    severity: Severity = xid.severity
    meaning, action = xid.meaning, xid.action
    if event.code in _FLAGGED and event.fatal:
        severity, action = "fail", "Drain the node and reset the GPU. Contact the vendor if it recurs."
    elif event.code == _RECOVERY_ACTION and (
        wanted := re.search(r"to 0x([0-9a-f]+) \(([^)]*)\)", event.text, re.IGNORECASE)
    ):
        severity, action = (
            ("fail", f"Carry out the driver's request: {wanted[2]}.") if int(wanted[1], 16) else ("info", "")
        )
        meaning = meaning if action else "the driver no longer asks for a recovery action"
    elif (
        event.code in (13, 31)
        and len(event.processes) >= _MANY_PROGRAMS
        and not any(other.code == event.code and other.pci != event.pci for other in events)
    ):
        severity, action = "warn", "Different programs fault on this GPU alone: run `nodeproof check --level standard`."
    elif xid.blame == "driver" and event.count > 1:
        severity = "warn"
    elif (
        xid.blame == "follower"
        and find_xid(event.caused_by).severity == "fail"
        and all(other.code != event.caused_by for other in events)
    ):
        severity, action = "warn", f"Find the Xid {event.caused_by} behind it, which this log no longer holds."
    blame = {"application": "; the hardware is not to blame"}.get(xid.blame, "") if severity == "info" else ""
    return Finding(
        code=f"xid-{xid.blame}",
        severity=severity,
        xid=event.code,
        message=f"GPU {event.pci} reported Xid {event.code}: {meaning}{blame}",
        action=action,
    )


def _when(event: KernelEvent) -> str:
    times = f"Logged {event.count:,} times" if event.count > 1 else ""
    if event.during_run:
        return f" {times or 'Logged'} during this run."
    if event.age is None or event.age < 60:
        return f" {times}." if times else ""
    unit, size = next(
        pair for pair in (("days", 86400), ("hours", 3600), ("minutes", 60), ("s", 1)) if event.age >= 2 * pair[1]
    )
    return f" {times}{', the latest' if times else 'It is'} {event.age / size:.0f} {unit} old."
