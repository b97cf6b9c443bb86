"""Hold nodes to their GPU's data sheet, which is how a fleet that is slow throughout is noticed."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from nodeproof.catalog.gpus import GpuModel, find_model, gpu_models
from nodeproof.errors import InputError, unknown_name
from nodeproof.judge.expectations import SPEED_CHECKS, has_standard_settings
from nodeproof.judge.fleet.blocks import Block
from nodeproof.judge.fleet.causes import figure
from nodeproof.judge.fleet.groups import NodeGroup
from nodeproof.judge.fleet.robust import as_loss, as_share, median
from nodeproof.judge.fleet.symptoms import HeldTo, Symptom, symptoms_of
from nodeproof.records.limits import Limits
from nodeproof.records.results import Finding, Result
from nodeproof.records.table import Column, FleetTable, Floats, Marks


def model_named(name: str) -> GpuModel | None:
    """By the catalogue's name or by NVML's."""
    return next((model for model in gpu_models() if model.name.lower() == name.lower()), None) or find_model(name)


def name_gpus(table: FleetTable, name: str) -> None:
    """Give a model to the nodes whose results name none."""
    model = model_named(name)
    if model is None:
        raise InputError(unknown_name("GPU model", name, (model.name for model in gpu_models())))
    for node in table.nodes:
        node.gpu_model = node.gpu_model or model.name


def _mark(column: Column, model: GpuModel) -> tuple[float, bool]:
    """The figure that a column is held to, and whether that is a typical one and not a floor."""
    if column.check in SPEED_CHECKS:
        settings = msgspec.json.decode(column.settings or "{}")
        numbers = {name: value for name, value in settings.items() if isinstance(value, int | float)}
        if not has_standard_settings(Result(name=column.check, target="", status="passed", settings=numbers)):
            return math.nan, False
    typical = dict(column.typical).get(model.name) or model.typical.get(column.check, {}).get(column.metric)
    if typical:
        return typical, True
    if column.rated in model.peak and column.rated not in model.unconfirmed:
        return model.floor * model.peak[column.rated] * column.rated_scale, False
    return math.nan, False


def _marks(table: FleetTable, group: NodeGroup, block: Block) -> tuple[str, Floats, Marks]:
    first = table.nodes[group.rows[0]]
    model = None if first.simulated else model_named(first.gpu_model)
    marks = [_mark(table.columns[index], model) if model else (math.nan, False) for index in block.columns]
    figures, typical = zip(*marks, strict=True)
    return model.name if model else "", np.array(figures, np.float32), np.array(typical)


def typical_speeds(table: FleetTable, group: NodeGroup, block: Block) -> Floats:
    _, figures, typical = _marks(table, group, block)
    return np.where(typical, np.log(figures), np.float32(np.nan))


def against_datasheet(
    table: FleetTable, group: NodeGroup, block: Block, speeds: Floats, notes: list[Finding]
) -> Iterator[Symptom]:
    """Symptoms of the nodes that `nodeproof check` has not judged. A slow group adds to `notes`."""
    model, figures, typical = _marks(table, group, block)
    if np.isnan(figures).all():
        return
    losses = np.log(figures, dtype=np.float32) - speeds
    allowed = np.where(typical, as_loss(Limits().slow_fail), 0.0)
    marks = (losses > allowed) & np.array([not table.nodes[row].judged for row in group.rows])[:, None]
    # A floor is set for our own checks, so under another program's workload a miss only warns.
    yield from symptoms_of(table, group.rows, block, losses, marks & typical, HeldTo("typical", f"a healthy {model}"))
    yield from symptoms_of(
        table, group.rows, block, losses, marks & ~typical, HeldTo("floor", f"the floor of a {model}"), False
    )

    usual = median(losses[np.isin(group.rows, group.reference_rows)], 0)
    slow = np.flatnonzero(usual > np.where(typical, as_loss(Limits().slow_warn), 0.0))
    if len(group.rows) > 1 and 2 * len(slow) >= np.count_nonzero(~np.isnan(usual)) > 0:
        position = slow[usual[slow].argmax()]
        column = table.columns[block.columns[position]]
        message = (
            f"The whole group ({group.name}) is slow: its median {column.family} is "
            f"{as_share(float(usual[position])):.0%} below the {figure(figures[position], column.unit)} "
            f"expected of the {model}."
        )
        action = "Look for one cause: a power cap, the cooling, the driver or the image."
        notes.append(Finding(code="slow-fleet", severity="warn", message=message, action=action, check=block.check))
