"""A diagnosis as Markdown, for a ticket or a wiki."""

import re

from nodeproof.records.diagnosis import Assessment
from nodeproof.report.summary import needing_action, origin, rehearsal_notice, tally, worst_first
from nodeproof.support.text import counted, printable

# All that can open markup, and what makes a bare address, mention or issue number a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def markdown_text(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(str(text)))


def markdown_table(headings: list[str], rows: list[list[object]]) -> list[str]:
    lines = [headings, ["---"] * len(headings), *([markdown_text(cell) for cell in row] for row in rows)]
    return ["", *(f"| {' | '.join(cells)} |" for cells in lines)]


def render(assessment: Assessment) -> bytes:
    diagnosis = assessment.diagnosis
    lines = [f"# nodeproof: {diagnosis.verdict.upper()}", "", f"{tally(diagnosis.nodes)}."]
    if notice := rehearsal_notice(diagnosis):
        lines += ["", f"**{notice}**"]
    if diagnosis.findings:
        lines += ["", "## The fleet"]
        lines += markdown_table(["Finding", "Action"], [[each.message, each.action] for each in diagnosis.findings])
    actions: list[list[object]] = [
        [node.node, node.verdict + ("" if origin(node) == "measured" else f" ({origin(node)})"), f.message, f.action]
        for node in worst_first(diagnosis.nodes)
        for f in needing_action(node.findings)
    ]
    if actions:
        lines += ["", "## What to do", *markdown_table(["Node", "Verdict", "Finding", "Action"], actions)]
    groups: list[list[object]] = [[name, counted(count, "node")] for name, count in diagnosis.groups.items()]
    lines += ["", "## Hardware", *markdown_table(["Group", "Size"], groups)]
    return "\n".join([*lines, ""]).encode()
