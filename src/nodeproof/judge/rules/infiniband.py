"""InfiniBand and RoCE ports: their state, their rate, and the errors that they count."""

from collections.abc import Iterator

import msgspec

from nodeproof.records.health import InfinibandPort
from nodeproof.records.results import Finding, Severity
from nodeproof.records.run import Run

_CABLE = "Reseat or replace its cable and transceiver."
_RETRAINING = ("link_downed", "link_error_recovery")


def judge_ports(run: Run) -> list[Finding]:
    return [
        Finding(code=code, severity=severity, message=message, action=action, check=result.name)
        for result in run.results("host.infiniband")
        if "ports" in result.facts or result.status == "not-applicable"
        for code, severity, message, action in _remarks(
            run, msgspec.convert(result.facts.get("ports", []), list[InfinibandPort])
        )
    ]


def _remarks(run: Run, ports: list[InfinibandPort]) -> Iterator[tuple[str, Severity, str, str]]:
    active, earlier = [port for port in ports if port.state == "ACTIVE"], {port.name: port for port in run.before.ports}
    if len(active) < run.limits.infiniband_ports:
        yield (
            "ib-ports-missing",
            "fail",
            f"{len(active)} InfiniBand ports are active, where {run.limits.infiniband_ports} are required.",
            _CABLE,
        )
    for port in ports:
        before = earlier.get(port.name, port)
        rises = {name: count - before.counters.get(name, count) for name, count in port.counters.items()}
        if before.state == "ACTIVE" and port.state != "ACTIVE":
            yield "ib-port-down", "fail", f"Port {port.name} went down during this run.", _CABLE
        elif counted := ", ".join(f"{name} +{rise}" for name, rise in rises.items() if rise > 0):
            severity: Severity = "fail" if any(rises.get(name, 0) > 0 for name in _RETRAINING) else "warn"
            yield "ib-errors", severity, f"Port {port.name} counted errors during this run: {counted}.", _CABLE
        if port.state in ("INIT", "ARMED"):
            yield (
                "ib-port-inactive",
                "warn",
                f"Port {port.name} has a link but is in the state {port.state}.",
                "Check the subnet manager.",
            )
    for port in active:
        yield from _rate_remarks(run, port, active)
    # Unused ports are legitimately down, so only a stated number, or the fleet, can make this a fault.
    if down := [port.name for port in ports if port.state == "DOWN" and earlier.get(port.name, port).state == "DOWN"]:
        none_up = not active and any(port.link_layer == "InfiniBand" for port in ports)
        message = f"{len(down)} of {len(ports)} InfiniBand ports are down: {', '.join(down)}."
        yield (
            "ib-ports-down",
            "warn" if none_up else "info",
            message,
            "If they should be up, set `limits: infiniband_ports`.",
        )


def _rate_remarks(
    run: Run, port: InfinibandPort, active: list[InfinibandPort]
) -> Iterator[tuple[str, Severity, str, str]]:
    if port.rate_gbps is None:
        return
    best = max(
        other.rate_gbps or 0 for other in active if (other.model, other.link_layer) == (port.model, port.link_layer)
    )
    if port.link_layer == "InfiniBand" and port.lanes == 1:
        yield "ib-slow", "fail", f"Port {port.name} runs on one lane, at {port.rate_gbps:g} Gb/s.", _CABLE
    elif port.rate_gbps < run.limits.infiniband_gbps:
        yield (
            "ib-slow",
            "fail",
            f"Port {port.name} runs at {port.rate_gbps:g} Gb/s, where {run.limits.infiniband_gbps:g} are required.",
            _CABLE,
        )
    elif port.rate_gbps < best:  # a storage network may be slower by design
        yield (
            "ib-slow",
            "warn",
            f"Port {port.name} runs at {port.rate_gbps:g} Gb/s, where a like adapter has {best:g}.",
            _CABLE,
        )
