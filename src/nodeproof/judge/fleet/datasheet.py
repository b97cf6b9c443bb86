"""Hold nodes to their GPU's data sheet, which is how a fleet that is slow throughout is noticed."""

from collections.abc import Iterator

import msgspec
import numpy as np

from nodeproof.catalog.gpus import GpuModel, find_model, gpu_models
from nodeproof.catalog.references import find_reference
from nodeproof.errors import InputError, unknown_name
from nodeproof.judge.datasheet import Expectation, from_datasheet
from nodeproof.judge.fleet.blocks import Block
from nodeproof.judge.fleet.groups import NodeGroup
from nodeproof.judge.fleet.robust import median
from nodeproof.judge.fleet.symptoms import HeldTo, Symptom, symptoms_of
from nodeproof.records.limits import Limits
from nodeproof.records.results import Finding
from nodeproof.records.table import Column, FleetTable, Floats, Indices, Marks
from nodeproof.support.text import quantity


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


def expectations_of(table: FleetTable, group: NodeGroup, block: Block) -> list[Expectation | None]:
    """What the catalogue expects of the group's GPU in each of a block's columns."""
    first = table.nodes[group.rows[0]]
    model = None if first.simulated else model_named(first.gpu_model)
    return [_expectation(table.columns[index], model) for index in block.columns]


def _expectation(column: Column, model: GpuModel | None) -> Expectation | None:
    reference = find_reference(column.reference)
    if model is None or reference is None:
        return None
    return from_datasheet(model, reference, msgspec.json.decode(column.settings or "{}"), Limits())


def figures_of(expectations: list[Expectation | None], field: str = "value") -> Floats:
    """One field of each. NaN where there is none."""
    return np.array([getattr(expectation, field, None) or np.nan for expectation in expectations], np.float32)


def against_datasheet(
    table: FleetTable, rows: Indices, block: Block, expectations: list[Expectation | None], unjudged: Marks
) -> Iterator[Symptom]:
    """The symptoms among `unjudged`, the results that no run's own judgement has held to the catalogue."""
    if not any(expectations) or not unjudged.any():
        return
    values = table.values[np.ix_(rows, block.columns)]
    slowdowns = np.log(figures_of(expectations)) - block.speeds(table, rows)
    may_fail = ~np.isnan(figures_of(expectations, "fail_limit"))
    limits = np.where(may_fail, figures_of(expectations, "fail_limit"), figures_of(expectations, "warn_limit"))
    short = unjudged & (values < limits) & ~np.isnan(slowdowns)

    held_to = [HeldTo(each.basis, each.name) if each else None for each in expectations]
    for source in dict.fromkeys(filter(None, held_to)):
        of_source = short & np.array([each == source for each in held_to])
        yield from symptoms_of(table, rows, block, slowdowns, of_source & may_fail, source)
        yield from symptoms_of(table, rows, block, slowdowns, of_source & ~may_fail, source, False)


def slow_group(
    table: FleetTable, group: NodeGroup, block: Block, expectations: list[Expectation | None]
) -> Iterator[Finding]:
    """A note for the fleet, if the group's median falls short in half or more of the block's bounded columns."""
    if len(group.rows) < 2 or not any(expectations):
        return
    usual = block.values(median(block.speeds(table, group.reference_rows), 0))
    shortfalls = 1 - usual / figures_of(expectations)
    slow = np.flatnonzero(usual < figures_of(expectations, "warn_limit"))
    if not len(slow) or 2 * len(slow) < np.count_nonzero(~np.isnan(shortfalls)):
        return
    position = slow[shortfalls[slow].argmax()]
    column = table.columns[block.columns[position]]
    expectation = expectations[position]
    assert expectation is not None
    message = (
        f"The whole group ({group.name}) is slow: its median {column.family} is {shortfalls[position]:.0%} "
        f"below {expectation.name} ({quantity(expectation.value, column.unit)})."
    )
    action = "Look for one cause: a power cap, the cooling, the driver or the image."
    yield Finding("slow-fleet", "warn", message, action, check=block.check)
