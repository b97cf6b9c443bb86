"""A fleet's diagnosis or comparison in the terminal."""

from rich.console import Console

from nodeproof.records.comparison import Comparison
from nodeproof.records.diagnosis import Diagnosis, NodeDiagnosis
from nodeproof.records.results import Finding
from nodeproof.report.summary import needing_action, origin, rehearsal_notice, tally, worst_first
from nodeproof.report.terminal.console import open_console, print_findings, print_verdict
from nodeproof.support.text import counted, printable

SHOWN = 40
_SHOWN_NAMES = 6


def show_headline(judged: Diagnosis | Comparison) -> Console:
    console = open_console()
    print_verdict(console, judged.verdict, tally(judged.nodes))
    if notice := rehearsal_notice(judged):
        console.print(notice, style="bold", soft_wrap=True)
    return console


def show_diagnosis(diagnosis: Diagnosis, everything: bool = False) -> None:
    console = show_headline(diagnosis)
    groups = [f"{counted(count, 'node')}: {name}" for name, count in diagnosis.groups.items()]
    _print_list(console, None, groups, everything)
    _print_notes(console, diagnosis.findings)
    _print_nodes(console, diagnosis.nodes, everything)


def show_comparison(comparison: Comparison, everything: bool = False) -> None:
    console = show_headline(comparison)
    if comparison.verdict == "pass":
        console.print("Nothing got worse beyond noise.")
    changes = []
    for change in comparison.changes:
        where = ", ".join(change.nodes) if len(change.nodes) <= 3 else counted(len(change.nodes), "node")
        changes.append(f"{change.what}: {change.old or 'none'} -> {change.new or 'none'} ({where})")
    _print_list(console, "What changed", changes or ["nothing that the results record"], everything)
    shifts = [f"{shift.faster:+6.1%}  {shift.check} ({shift.area})" for shift in comparison.shifts]
    _print_list(console, "Median speed", shifts, everything)
    _print_notes(console, comparison.findings)
    _print_nodes(console, comparison.nodes, everything)


def _print_list(console: Console, title: str | None, lines: list[str], everything: bool) -> None:
    if title and lines:
        console.print(f"\n{title}", style="bold")
    if not everything and len(lines) > SHOWN:
        lines = [*lines[:SHOWN], f"and {len(lines) - SHOWN:,} more. Add --all to list them."]
    for line in lines:
        console.print(f"  {printable(line)}", soft_wrap=True)


def _print_notes(console: Console, findings: list[Finding]) -> None:
    if findings:
        console.print("\nThe fleet", style="bold")
        print_findings(console, findings)


def _print_nodes(console: Console, nodes: list[NodeDiagnosis], everything: bool) -> None:
    """The nodes that need action. Those with the very same findings share an entry."""
    alike: dict[tuple[str, ...], list[NodeDiagnosis]] = {}
    for node in worst_first(nodes):
        if node.verdict != "pass":
            messages = (each.message for each in needing_action(node.findings))
            alike.setdefault((node.verdict, origin(node), *messages), []).append(node)
    entries = list(alike.values())
    for same in entries if everything else entries[:SHOWN]:
        shown = same if everything else same[:_SHOWN_NAMES]
        names = ", ".join(node.node for node in shown)
        names += f" and {len(same) - len(shown):,} more" if len(shown) < len(same) else ""
        console.print()
        print_verdict(
            console, same[0].verdict, names + ("" if origin(same[0]) == "measured" else f"  ({origin(same[0])})")
        )
        print_findings(console, needing_action(same[0].findings))
    if not everything and len(entries) > SHOWN:
        rest = counted(sum(map(len, entries[SHOWN:])), "more node")
        console.print(f"\n{rest} to act on. Add --all to list them, or use `nodeproof report`.", soft_wrap=True)
