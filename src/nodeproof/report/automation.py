"""A diagnosis for other programs: JUnit XML, Prometheus text, and a list of nodes for a scheduler."""

import re
from collections import Counter
from urllib.parse import quote
from xml.etree import ElementTree

from nodeproof.records.diagnosis import Assessment
from nodeproof.records.results import Finding, verdict_of
from nodeproof.report.summary import VERDICTS, needing_action, origin, worst_first
from nodeproof.support.text import printable

_HOST_NAME = re.compile(r"\w[\w.:-]*")


def render_junit(assessment: Assessment) -> bytes:
    """A test case for each node. Incomplete is an error: a CI server would count a skip as a pass."""
    diagnosis = assessment.diagnosis
    cases = [(node.node, node.group, origin(node), node.findings) for node in diagnosis.nodes]
    cases += [("the fleet", "", origin(diagnosis), diagnosis.findings)] if diagnosis.findings else []
    verdicts = Counter(verdict_of(findings) for *_, findings in cases)
    counts = {"tests": str(len(cases)), "failures": str(verdicts["fail"]), "errors": str(verdicts["incomplete"])}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="nodeproof", skipped="0")
    for name, group, data, findings in cases:
        label = printable(name) + ("" if data == "measured" else f" ({data})")
        case = ElementTree.SubElement(suite, "testcase", name=label, classname=printable(group) or "nodeproof")
        tag = {"fail": "failure", "incomplete": "error"}.get(verdict_of(findings))
        if tag:
            first = needing_action(findings)[0]
            element = ElementTree.SubElement(case, tag, message=printable(first.message), type=printable(first.code))
            element.text = _lines(findings)
        elif findings:
            ElementTree.SubElement(case, "system-out").text = _lines(findings)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _lines(findings: list[Finding]) -> str:
    return "\n".join(printable(f"{each.severity}: {each.message} {each.action}".strip()) for each in findings)


def render_prometheus(assessment: Assessment) -> bytes:
    diagnosis, lines = assessment.diagnosis, []

    def gauge(name: str, meaning: str, samples: list[tuple[dict[str, str], int]]) -> None:
        lines.extend([f"# HELP nodeproof_{name} {meaning}", f"# TYPE nodeproof_{name} gauge"])
        for labels, value in samples:
            listed = ",".join(f'{label}="{_quoted(text)}"' for label, text in labels.items())
            lines.append(f"nodeproof_{name}{{{listed}}} {value}")

    data, counts = origin(diagnosis), Counter(node.verdict for node in diagnosis.nodes)
    fleet = [({"verdict": verdict, "data": data}, int(verdict == diagnosis.verdict)) for verdict in VERDICTS]
    gauge("fleet_verdict", "1 for the verdict on the whole fleet.", fleet)
    gauge("nodes", "Nodes with each verdict.", [({"verdict": v, "data": data}, counts[v]) for v in VERDICTS])
    fit = [
        ({"node": node.node, "data": origin(node)}, int(node.verdict in ("pass", "warn"))) for node in diagnosis.nodes
    ]
    gauge("node_fit", "1 if the node passed, with or without warnings.", fit)
    found = Counter(
        (node.node, each.code, each.severity, "" if each.gpu is None else str(each.gpu), origin(node))
        for node in diagnosis.nodes
        for each in node.findings
    )
    names = ("node", "code", "severity", "gpu", "data")
    gauge("findings", "Findings on a node.", [(dict(zip(names, key, strict=True)), n) for key, n in found.items()])
    return "\n".join([*lines, ""]).encode()


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return "".join(c if c.isprintable() else "\\" + ascii(c)[1:-1] for c in escaped)


def render_bad_nodes(assessment: Assessment) -> bytes:
    """Failed and incomplete nodes, one a line. What must drain nothing is a comment of one word."""
    diagnosis = assessment.diagnosis
    lines = [] if origin(diagnosis) == "measured" else [f"#{origin(diagnosis)} results"]
    for node in worst_first(diagnosis.nodes):
        if node.verdict not in ("fail", "incomplete"):
            continue
        if origin(node) != "measured":
            lines.append(f"#{origin(node)}:{quote(node.node)}")
        else:  # a scheduler would take a comma, a space or a bracket to mean other nodes
            lines.append(node.node if _HOST_NAME.fullmatch(node.node) else f"#no host name:{quote(node.node)}")
    lines += ["#some input was lost"] * any(finding.code == "lost-input" for finding in diagnosis.findings)
    return "".join(f"{line.replace(' ', '-')}\n" for line in lines).encode()
