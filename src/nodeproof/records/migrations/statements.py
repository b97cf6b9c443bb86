"""Turn what a saved run only states into the records that today's rules read."""

from typing import Any

from nodeproof.records.facts import KERNEL_LOG_UNREAD
from nodeproof.records.migrations.metrics import objects_in


def mark_unread_kernel_log(run: dict[str, Any]) -> None:
    for result in objects_in(run, "checks"):
        was_unread = any(finding.get("code") == "not-seen" for finding in objects_in(result, "observed"))
        if result.get("name") == "host.kernel-log" and was_unread and isinstance(result.setdefault("facts", {}), dict):
            result["facts"][KERNEL_LOG_UNREAD.name] = True


def mark_stated_incomplete(run: dict[str, Any]) -> None:
    """A run that is yet to be judged also has this verdict, so only its file can show that it was stated."""
    has_a_reason = any(finding.get("untested") for finding in objects_in(run, "findings"))
    if run.get("verdict") == "incomplete" and not has_a_reason:
        run["stated_incomplete"] = True
