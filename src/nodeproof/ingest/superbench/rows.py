"""A SuperBench summary as rows of a fleet table."""

from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np

from nodeproof.errors import InputError
from nodeproof.ingest.nodes import by_gpu
from nodeproof.ingest.runs import Row
from nodeproof.ingest.superbench.names import POWER_LIMIT, column_for
from nodeproof.ingest.superbench.summary import Summary
from nodeproof.records.table import Column, Floats, Node, Rows
from nodeproof.support.files import MIB, read_text


def rows_of(summary: Summary, path: Path, layout: Rows[Column]) -> list[Row]:
    columns, values = _fold_runs(summary)
    _restore_ranks(columns, values)
    positions = layout.positions(columns)
    suite = ",".join(sorted({column.check for column in columns})) if len(summary.nodes) > 1 else ""
    gpus = _count_gpus(columns, values)
    limits = {c.gpu or 0: index for index, c in enumerate(columns) if c.metric == POWER_LIMIT}
    details = path.parent / "nodes"
    described = {folder.name: folder / "sys_info.json" for folder in details.iterdir()} if details.is_dir() else {}
    rows = []
    for name, line, count, row in zip(summary.nodes, summary.lines, gpus, values, strict=True):
        node = Node(name=name, source=f"{path}, line {line}", gpus=count, suite=suite)
        if watts := {gpu: f"{row[index]:g} W" for gpu, index in limits.items() if row[index] > 0}:
            node.configuration["power limit"] = by_gpu(watts)
        if name in described:
            _add_system_info(node, described[name])
        rows.append(Row(node, positions, row))
    return rows


def _fold_runs(summary: Summary) -> tuple[list[Column], Floats]:
    """One column for the runs of a metric: their median speed, or their worst count."""
    sources: dict[Column, list[int]] = defaultdict(list)
    for index, key in enumerate(summary.metrics):
        if "/" in key:
            sources[column_for(key)].append(index)
    with np.errstate(over="ignore"):
        raw = summary.values.astype(np.float32)
    if len(sources) == len(summary.metrics):
        return list(sources), raw
    values = raw[:, [indices[0] for indices in sources.values()]]
    for position, (column, indices) in enumerate(sources.items()):
        if len(indices) > 1:
            runs = np.sort(raw[:, indices], axis=1)
            last = np.maximum(np.count_nonzero(~np.isnan(runs), axis=1) - 1, 0)
            pick = last // 2 if column.role in ("speed", "other") else last * (column.role != "proof")
            values[:, position] = runs[np.arange(len(runs)), pick]
    return list(sources), values


def _restore_ranks(columns: list[Column], values: Floats) -> None:
    """SuperBench numbers only the ranks that gave a result, so those after a failed one are published too low."""
    families: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for index, column in enumerate(columns):
        if column.gpu is not None and column.area != "adapter":
            families[column.check, column.metric][column.gpu] = index
    for (check, metric), ranks in families.items():
        codes = families.get((check, "return_code"), {})
        if metric == "return_code" or len(codes) < 2 or codes.keys() != ranks.keys():
            continue
        order = np.array([ranks[rank] for rank in sorted(ranks)])
        failed = values[:, [codes[rank] for rank in sorted(codes)]] > 0
        for row in np.flatnonzero(failed.any(axis=1)):
            published, kept = values[row, order], np.count_nonzero(~failed[row])
            if np.isnan(published[kept:]).all() and not np.isnan(published[:kept]).any():
                values[row, order] = np.nan
                values[row, order[~failed[row]]] = published[:kept]


def _count_gpus(columns: list[Column], values: Floats) -> list[int]:
    by_index: dict[int, list[int]] = defaultdict(list)
    for index, column in enumerate(columns):
        if column.gpu is not None and column.area != "adapter":
            by_index[column.gpu].append(index)
    present, counts = ~np.isnan(values), np.zeros(len(values), int)
    for indices in by_index.values():
        counts += present[:, indices].any(axis=1)
    return list(counts.tolist())


def _add_system_info(node: Node, path: Path) -> None:
    """What `sb run --get-info` saved. Without root it saves an empty object, so every part is optional."""
    try:
        info = msgspec.json.decode(read_text(path, 64 * MIB))
        nvidia = info["Accelerator"]["nvidia_info"]
        gpus = nvidia["gpu"] if isinstance(nvidia["gpu"], list) else [nvidia["gpu"]]
        facts = {
            "driver": nvidia.get("driver_version"),
            "VBIOS": by_gpu({index: str(gpu.get("vbios_version", "")) for index, gpu in enumerate(gpus)}),
            "operating system": info.get("System", {}).get("os"),
            "OFED": info.get("Network", {}).get("ofed_version"),
        }
        node.gpu_model = str(gpus[0]["product_name"])
    except (InputError, msgspec.DecodeError, RecursionError, LookupError, TypeError, AttributeError):
        return
    node.configuration |= {name: str(value) for name, value in facts.items() if value}
