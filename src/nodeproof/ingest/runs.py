"""Saved runs as rows of a fleet table."""

import math
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from nodeproof.records.health import Telemetry
from nodeproof.records.inventory import Inventory
from nodeproof.records.metrics import LARGE_MESSAGE, Area, Direction
from nodeproof.records.results import UNFINISHED, Finding, Status
from nodeproof.records.run import Run
from nodeproof.records.table import Column, FleetTable, Floats, Node, Rows, Trace

TRACE_POINTS = 48
_AREAS: dict[str, Area] = {
    "gpu.gemm": "compute",
    "gpu.burn": "compute",
    "gpu.memory-bandwidth": "memory",
    "gpu.memory-test": "memory",
    "gpu.host-copy": "host-link",
    "gpu.peer-copy": "peer-link",
    "gpu.launch": "launch",
    "host.disk": "disk",
    "host.infiniband": "adapter",
    "net.collectives": "collective",
}
_AREAS_BY_PREFIX: dict[str, Area] = {"gpu": "kernels", "cpu": "host", "host": "host", "net": "network"}
_TIMES = ("s", "ms", "us", "µs", "ns")
_TAIL_TIME = re.compile(r"(\b|_)p9\d")  # a high percentile is set by a few samples
_WORST_FIRST: tuple[Status, ...] = ("failed", *UNFINISHED, "warned", "passed", "not-applicable")


@dataclass(slots=True)
class Row:
    node: Node
    positions: NDArray[np.int32]
    values: Floats


def build_table(rows: Sequence[Row], columns: list[Column]) -> FleetTable:
    values = np.full((len(rows), len(columns)), np.nan, np.float32)
    for target, row in zip(values, rows, strict=True):
        target[row.positions] = row.values
    return FleetTable(nodes=[row.node for row in rows], columns=columns, values=values)


def table_of(runs: Iterable[Run]) -> FleetTable:
    """One row for each run, as it is."""
    layout: Rows[Column] = Rows()
    rows = [row_of(run, layout, traces=True) for run in runs]
    return build_table(rows, list(layout.index))


def row_of(run: Run, layout: Rows[Column], *, traces: bool = False) -> Row:
    node = _describe(run)
    columns, values = [], []
    for result in run.checks:
        settings = msgspec.json.encode(result.settings, order="sorted").decode() if result.settings else ""
        if settings:
            node.configuration[f"{result.name} settings"] = settings
        known = node.statuses.get(result.name, result.status)
        node.statuses[result.name] = min(known, result.status, key=_WORST_FIRST.index)
        for m in result.measurements:
            gpu = result.gpu if m.gpu is None else m.gpu
            column = _column(result.name, m.metric, m.unit, m.better, gpu, m.peer, m.numa, m.size, m.part, settings)
            columns.append(column)
            values.append(m.value if m.verified or column.role != "speed" or result.status != "failed" else math.nan)
            node.judged |= m.expected is not None
            if not math.isfinite(m.value):
                node.findings.append(_gap("missing-results", f"{column.label} is not a number.", result.name, gpu))
    node.findings += _unstated(run)
    if traces:
        node.traces = [trace for series in run.telemetry if (trace := _trace(run, series))]
    with np.errstate(over="ignore"):
        return Row(node, layout.positions(columns), np.array(values, np.float32))


@lru_cache(maxsize=1 << 16)
def _column(
    check: str,
    metric: str,
    unit: str,
    better: Direction,
    gpu: int | None,
    peer: int | None,
    numa: int | None,
    size: int | None,
    part: str | None,
    settings: str,
) -> Column:
    area = _AREAS.get(check) or _AREAS_BY_PREFIX.get(check.partition(".")[0], "workload")
    if area == "collective" and (size < LARGE_MESSAGE if size is not None else unit in _TIMES):
        area = "small-message"
    elif unit in _TIMES and area in ("host-link", "peer-link"):
        area = "launch"
    if part is not None and area not in ("adapter", "network", "disk"):
        metric, part = f"{metric} {part}", None  # a functional unit is another measurement, not a sibling
    # Shares, watts and counts are for the node's own judge: more power is not more speed.
    is_speed = (unit.endswith("/s") or unit in (*_TIMES, "IOPS")) and not _TAIL_TIME.search(metric)
    return Column(
        check=check,
        metric=metric,
        role="speed" if is_speed else "other",
        area=area,
        unit=unit,
        better=better,
        gpu=gpu,
        peer=peer,
        numa=numa,
        size=size,
        part=part,
        settings=settings,
        optional=area == "network",
        rated=metric if check == "gpu.gemm" else None,
    )


def _describe(run: Run) -> Node:
    inventory = run.inventory
    names = [gpu.name + (" MIG" if gpu.mig else " vGPU" if gpu.virtual else "") for gpu in inventory.gpus]
    named = [name for name in names if name != "unknown"]
    return Node(
        name=run.node,
        started=run.started,
        gpu_model=max(sorted(set(named)), key=named.count, default=""),
        cpu_model=inventory.cpu,
        gpus=len(names) or len({result.gpu for result in run.checks} - {None}),
        configuration=_configuration(inventory),
        identity={f"GPU {gpu.index}": card for gpu in inventory.gpus if (card := gpu.uuid or gpu.serial)},
        findings=list(run.findings),
        shared=frozenset(health.gpu for health in run.before.gpus if health.has_tenant),
        fingerprints=_fingerprints(run),
        injected=run.injected,
        simulated=run.simulated,
    )


def _fingerprints(run: Run) -> dict[tuple[str, str], dict[int, str]]:
    found: dict[tuple[str, str], dict[int, str]] = {}
    for result in run.checks:
        digests, gpu = result.facts.get("fingerprints"), run.inventory.gpu(result.gpu)
        if isinstance(digests, dict) and gpu and not gpu.mig and not gpu.virtual:
            for work, digest in digests.items():
                seed = result.facts.get("fingerprint_seed", run.seed)
                setting = f"{work} {seed} {run.version} {gpu.memory_bytes} {result.settings}"
                found.setdefault((result.name, sys.intern(setting)), {})[gpu.index] = sys.intern(str(digest))
    return found


def _configuration(inventory: Inventory) -> dict[str, str]:
    gpus = inventory.gpus
    facts = {
        "driver": inventory.driver,
        "kernel": inventory.kernel,
        "operating system": inventory.os,
        "torch": inventory.torch,
        "usable CPUs": inventory.cpus,
        "NUMA nodes": len(inventory.numa),
        # To two digits: firmware reserves a little more on one node than on the next.
        "host memory": inventory.memory_bytes and f"{float(f'{inventory.memory_bytes / 2**30:.2g}'):g} GiB",
        "InfiniBand adapters": str(len(inventory.infiniband)),
        "GPU model": by_gpu({gpu.index: gpu.name for gpu in gpus if gpu.name != "unknown"}),
        "VBIOS": by_gpu({gpu.index: gpu.vbios for gpu in gpus if gpu.vbios}),
        "power limit": by_gpu({gpu.index: f"{gpu.power_limit_w:g} W" for gpu in gpus if gpu.power_limit_w}),
        "ECC": by_gpu({gpu.index: "on" if gpu.ecc_enabled else "off" for gpu in gpus if gpu.ecc_enabled is not None}),
        "PCIe link": by_gpu(
            {gpu.index: f"Gen{gpu.pcie_max_generation} x{gpu.pcie_max_width}" for gpu in gpus if gpu.pcie_max_width}
        ),
    }
    variables = [f"{name}={value}" for name, value in sorted(inventory.environment.items()) if "VISIBLE" not in name]
    facts["environment"] = " ".join(variables) or "unset"
    return {name: str(value) for name, value in facts.items() if value}


def by_gpu(values: dict[int, str]) -> str:
    """The value that most GPUs have, followed by the exceptions."""
    found = list(values.values())
    usual = max(sorted(set(found)), key=found.count, default="")
    odd = ", ".join(f"GPU {gpu}: {value}" for gpu, value in values.items() if value != usual)
    return f"{usual} ({odd})" if odd else usual


def _gap(code: str, message: str, check: str | None = None, gpu: int | None = None) -> Finding:
    action = "Run `nodeproof check` on the node again."
    return Finding(code=code, severity="warn", gpu=gpu, message=message, action=action, check=check, untested=True)


def _unstated(run: Run) -> list[Finding]:
    """What the results show and the run's findings leave out, as in a file that another program wrote."""
    found = []
    failed = any(finding.severity == "fail" for finding in run.findings)
    explained = failed or any(finding.untested for finding in run.findings)
    for result in run.checks:
        if result.status == "failed" and not failed:
            gap = _gap("check-failed", f"{result.name} failed on {result.target}.", result.name, result.gpu)
            found += result.observed or [replace(gap, severity="fail", untested=False)]
        elif result.status in UNFINISHED and not explained:
            message = f"{result.name} did not finish on {result.target}: {result.detail or result.status}."
            found.append(_gap("unfinished", message, result.name, result.gpu))
    if not explained and (run.interrupted or not run.checks):
        found.append(_gap("unfinished", "The run was interrupted." if run.checks else "The run holds no results."))
    if run.strict and run.verdict == "incomplete" and not explained and not found:
        found.append(_gap("unfinished", "The run was strict, and some signals could not be read."))
    return found


def _trace(run: Run, series: Telemetry) -> Trace | None:
    columns = (series.time, series.power_w, series.sm_clock_mhz, series.temperature_c)
    if len(series.time) < 2 or len({len(column) for column in columns}) > 1:
        return None
    readings, check = np.array(columns, np.float32), ""
    for burn in run.results("gpu.burn"):
        during = (readings[0] >= burn.start) & (readings[0] <= burn.start + burn.seconds)
        if burn.gpu == series.gpu and during.sum() > 1:
            readings, check = readings[:, during], burn.name
    count = readings.shape[1]
    # From each span, the reading with the lowest clock: thinning must not hide a dip.
    spans = np.array_split(np.arange(count), min(count, TRACE_POINTS))
    clocks = np.nan_to_num(readings[2], nan=np.inf).tolist()
    return Trace(gpu=series.gpu, check=check, readings=readings[:, [min(s, key=clocks.__getitem__) for s in spans]])
