"""Fold a node's symptoms into one finding for each cause."""

from collections import Counter, defaultdict
from dataclasses import replace

from nodeproof.judge.fleet.areas import RULES
from nodeproof.judge.fleet.blocks import Part
from nodeproof.judge.fleet.robust import as_share
from nodeproof.judge.fleet.symptoms import Symptom
from nodeproof.records.diagnosis import Outlier
from nodeproof.records.metrics import Area
from nodeproof.records.results import Finding
from nodeproof.records.table import Node

# These use every part at once, so any slow part explains them.
_CONSEQUENCES: tuple[Area, ...] = ("collective", "workload", "small-message")
_OF_ONE_GPU: tuple[Area, ...] = ("compute", "memory", "host-link", "peer-link", "kernels", "launch", *_CONSEQUENCES)
_MAX_OUTLIERS = 24


def figure(value: float, unit: str = "") -> str:
    text = f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{text} {unit}".strip()


def findings_for(symptoms: list[Symptom], node: Node) -> list[Finding]:
    causes: dict[tuple[str, Part], list[Symptom]] = defaultdict(list)
    for symptom, part in zip(symptoms, _blame_links(symptoms), strict=True):
        on_gpu = part.gpu is not None and symptom.area in _OF_ONE_GPU
        kind = "gpu" if on_gpu else "all" if symptom.area in _CONSEQUENCES else symptom.area
        causes[kind, Part(part.gpu, part.peer) if on_gpu else part].append(symptom)
    _merge_whole_node(causes, node)
    explaining = [key for key in causes if key[0] in ("gpu", "adapter") and any(s.certain for s in causes[key])]
    if explaining:
        worst = max(explaining, key=lambda key: _lead(causes[key]).loss)
        for key in [key for key in causes if key[0] == "all"]:
            causes[worst] += causes.pop(key)
    findings = [_finding(kind, part, found) for (kind, part), found in causes.items()]
    return [_excused(each) if node.shared and each.gpu in (None, *node.shared) else each for each in findings]


def _excused(finding: Finding) -> Finding:
    message = f"Another job was on the node, so its speed cannot be judged. {finding.message}"
    action = "Check again when the node is free."
    return replace(finding, code="gpu-busy", severity="warn", untested=True, message=message, action=action)


def outliers_for(symptoms: list[Symptom]) -> list[Outlier]:
    return [
        Outlier(
            check=symptom.column.check,
            metric=symptom.column.label,
            value=float(f"{symptom.value:.6g}"),
            expected=float(f"{symptom.expected:.6g}"),
            unit=symptom.column.unit,
            slower=round(as_share(symptom.loss), 4),
            count=symptom.count,
        )
        for symptom in sorted(symptoms, key=lambda symptom: -symptom.loss)[:_MAX_OUTLIERS]
    ]


def _blame_links(symptoms: list[Symptom]) -> list[Part]:
    """The part behind each symptom: slow links that meet at a GPU, or that end at a slow one, are that GPU's."""
    links = {symptom.part for symptom in symptoms if symptom.part.peer is not None}
    slow = {s.part.gpu for s in symptoms if s.part.peer is None and s.area in _OF_ONE_GPU}
    blamed: dict[Part, Part] = {}
    while links:
        ends = Counter(end for link in sorted(links) for end in (link.gpu, link.peer))
        gpu = max(ends, key=lambda end: (ends[end] > 1 or end in slow, end in slow, ends[end]))
        if ends[gpu] < 2 and gpu not in slow:
            break
        blamed |= {link: Part(gpu) for link in links if gpu in (link.gpu, link.peer)}
        links -= blamed.keys()
    return [blamed.get(symptom.part, symptom.part) for symptom in symptoms]


def _merge_whole_node(causes: dict[tuple[str, Part], list[Symptom]], node: Node) -> None:
    """The same trouble on most of the GPUs has one cause, in what they share."""
    alike = defaultdict(list)
    for key, found in causes.items():
        if key[1] != Part():
            alike[key[0], _lead(found).area].append(key)
    for (kind, _), keys in alike.items():
        touched = {end for key in keys for s in causes[key] for end in (s.part.gpu, s.part.peer)} - {None}
        if len(keys) > 8 or (len(keys) >= max(2, node.gpus // 2) and len(touched) >= 0.75 * node.gpus > 0):
            for key in keys:
                causes[kind, Part()] += causes.pop(key)
    if ("gpu", Part()) in causes:
        shared = {symptom.area for symptom in causes["gpu", Part()]}
        for key in [key for key in causes if key[0] == "gpu" and key[1] != Part()]:
            if _lead(causes[key]).area in shared:
                causes["gpu", Part()] += causes.pop(key)


def _lead(symptoms: list[Symptom]) -> Symptom:
    """The symptom that best names the cause: the largest, where a slow chip outranks what it drags down."""
    weights = {"compute": 2.0, "memory": 1.5, "kernels": 0.3, "launch": 0.2, "small-message": 0.2}
    return max(symptoms, key=lambda s: (s.certain, s.area not in _CONSEQUENCES, s.loss * weights.get(s.area, 1.0)))


def _finding(kind: str, part: Part, symptoms: list[Symptom]) -> Finding:
    lead = _lead(symptoms)
    rule, column = RULES[lead.area], lead.column
    what, action = rule.what, rule.action
    if part.peer is not None:
        subject, what = f"The link between GPU {part.gpu} and GPU {part.peer}", "is slow"
    elif kind == "adapter":
        named = part.name or part.gpu
        subject = "The node's InfiniBand" if named is None else f"InfiniBand adapter {named}"
    elif part.gpu is not None:
        subject = f"GPU {part.gpu}"
    elif kind == "gpu":
        subject = "The node, on most or all of its GPUs,"
        action = "Drain the node. Check what its GPUs share: power, cooling, PCIe or NVLink switches, BIOS and driver."
    else:
        subject = "The node"
    name = column.family if column.place == subject else column.label
    message = (
        f"{subject} {what}: {name} is {figure(lead.value, column.unit)}, {as_share(lead.loss):.0%} slower than "
        f"{lead.held_to.name} ({figure(lead.expected, column.unit)})."
    )
    count = sum(symptom.count for symptom in symptoms)
    if count > 1:
        checks = list(dict.fromkeys(symptom.column.check for symptom in [lead, *symptoms]))
        listed = ", ".join(checks[:4]) + (f" and {len(checks) - 4} more" if len(checks) > 4 else "")
        message += f" {count:,} results show it, in {listed}."
    return Finding(
        code=rule.code,
        severity="fail" if lead.certain else "warn",
        gpu=part.gpu,
        message=message,
        action=action,
        check=column.check,
        count=count,
        basis=lead.held_to.basis,
    )
