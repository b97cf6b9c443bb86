"""Put our words in place of the NVML codes and query names that earlier releases saved."""

from dataclasses import fields
from typing import Any

import msgspec

from nodeproof.records.facts import HEALTH_AFTER
from nodeproof.records.migrations.metrics import objects_in
from nodeproof.records.nvml_codes import HealthCodes, subject_of

_CODE_FIELDS = frozenset(field.name for field in fields(HealthCodes))


def translate_health(run: dict[str, Any]) -> None:
    """Raises msgspec.ValidationError for a code that is no number: to drop it could hide a fault."""
    readings = objects_in(_object_at(run, "before"), "gpus")
    for result in objects_in(run, "checks"):
        if result.get("name") == "gpu.health":
            readings.append(_object_at(_object_at(result, "facts"), HEALTH_AFTER.name))
    for reading in readings:
        _translate(reading)


def _translate(reading: dict[str, Any]) -> None:
    codes = {name: reading.pop(name) for name in _CODE_FIELDS & reading.keys()}
    if codes:
        reading.update(msgspec.convert(codes, HealthCodes, strict=False).in_words())
    if unreadable := _object_at(reading, "unreadable"):
        reading["unreadable"] = {subject_of(query): error for query, error in unreadable.items()}


def _object_at(parent: dict[str, Any], key: str) -> dict[str, Any]:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}
