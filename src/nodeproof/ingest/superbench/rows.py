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


def rows_of(summary: Summary, layout: Rows[Column]) -> list[Row]:
    columns, values = _fold_runs(summary)
    _restore_ranks(columns, values)
    positions = layout.positions(columns)
    # A lone node may have lost benchmarks that others ran, so its file does not define a suite.
    suite = ",".join(sorted({column.check for column in columns})) if len(summary.nodes) > 1 else ""
    gpu_counts = _count_gpus(columns, values)
    power_limits = {column.gpu or 0: index for index, column in enumerate(columns) if column.metric == POWER_LIMIT}
    system_infos = _system_info_files(summary.path)
    rows = []
    for name, line, gpus, row in zip(summary.nodes, summary.lines, gpu_counts, values, strict=True):
        node = Node(name=name, source=f"{summary.path}, line {line}", gpus=gpus, suite=suite)
        if watts := {gpu: f"{row[index]:g} W" for gpu, index in power_limits.items() if row[index] > 0}:
            node.configuration["power limit"] = by_gpu(watts)
        if name in system_infos:
            _add_system_info(node, system_infos[name])
        rows.append(Row(node, positions, row))
    return rows


def _fold_runs(summary: Summary) -> tuple[list[Column], Floats]:
    """One column for the runs of each metric."""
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
            values[:, position] = _one_of_runs(column, raw[:, indices])
    return list(sources), values


def _one_of_runs(column: Column, runs: Floats) -> Floats:
    """For each node: the median of a speed or a reading, and the worst of a proof or a count."""
    ordered = np.sort(runs, axis=1)  # NaN sorts last
    if column.role == "proof":
        return ordered[:, 0]
    highest = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1) - 1, 0)
    chosen = highest // 2 if column.role in ("speed", "other") else highest
    values: Floats = ordered[np.arange(len(ordered)), chosen]
    return values


def _is_of_a_gpu(column: Column) -> bool:
    """An adapter's number is in the same field."""
    return column.gpu is not None and column.area != "adapter"


def _restore_ranks(columns: list[Column], values: Floats) -> None:
    """SuperBench numbers only the ranks that gave a result, so those after a failed one are published too low."""
    families: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for index, column in enumerate(columns):
        if _is_of_a_gpu(column):
            families[column.check, column.metric][column.gpu or 0] = index
    for (check, metric), ranks in families.items():
        codes = families.get((check, "return_code"), {})
        if metric == "return_code" or len(codes) < 2 or codes.keys() != ranks.keys():
            continue
        indices = np.array([ranks[rank] for rank in sorted(ranks)])
        failed = values[:, [codes[rank] for rank in sorted(codes)]] > 0
        for row in np.flatnonzero(failed.any(axis=1)):
            published = values[row, indices]
            survivors = indices[~failed[row]]
            was_renumbered = np.array_equal(~np.isnan(published), np.arange(len(indices)) < len(survivors))
            if was_renumbered:
                values[row, indices] = np.nan
                values[row, survivors] = published[: len(survivors)]


def _count_gpus(columns: list[Column], values: Floats) -> list[int]:
    """For each node, the GPUs of which it has any result."""
    columns_of: dict[int | None, list[int]] = defaultdict(list)
    for index, column in enumerate(columns):
        if _is_of_a_gpu(column):
            columns_of[column.gpu].append(index)
    present = ~np.isnan(values)
    counts = np.zeros(len(values), int)
    for indices in columns_of.values():
        counts += present[:, indices].any(axis=1)
    return list(counts.tolist())


def _system_info_files(summary: Path) -> dict[str, Path]:
    nodes = summary.parent / "nodes"
    return {folder.name: folder / "sys_info.json" for folder in nodes.iterdir()} if nodes.is_dir() else {}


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
