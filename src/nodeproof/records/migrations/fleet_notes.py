"""The first release saved what only a fleet's coordinator saw of a node as a later run with one empty result."""

from typing import Any

from nodeproof.records.migrations.metrics import objects_in


def observe_fleet_notes(run: dict[str, Any]) -> None:
    """Make its findings that result's observations, so that it is not judged as a check that did no work."""
    results = objects_in(run, "checks")
    if len(results) == 1 and results[0].get("name") == "net.links" and not results[0].get("observed"):
        results[0]["observed"] = objects_in(run, "findings")
        if results[0].get("status") == "error":
            results[0]["status"] = "warned"
