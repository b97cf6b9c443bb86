"""monitor.jsonl: samples of the host and its GPUs beside a benchmark, and their summary."""

import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from nodeproof.probes.nvidia import gpu as gpu_probe
from nodeproof.probes.nvidia.nvml import Nvml, open_nvml
from nodeproof.support.files import MIB

_EXTREMES: dict[str, Callable[[float, float], float]] = {
    "gpu_temperature": max,
    "gpu_power": max,
    "gpu_power_limit": min,
}
_COUNTERS = {
    "gpu_corrected_ecc": "ecc_corrected",
    "gpu_uncorrected_ecc": "ecc_uncorrected",
    "gpu_remap_correctable_error": "remapped_corrected",
    "gpu_remap_uncorrectable_error": "remapped_uncorrected",
    "gpu_remap_pending": "remap_pending",
    "gpu_remap_failure": "remap_failed",
}


def sample(argument: bytes, emit: object) -> None:
    """A job that appends to the file until it is stopped."""
    path, duration, interval = msgspec.json.decode(argument, type=tuple[str, float, float])
    nvml = open_nvml()
    while True:
        before, start = _totals(), time.monotonic()
        time.sleep(duration)
        after, seconds = _totals(), time.monotonic() - start
        line: dict[str, Any] = {"time": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"}
        line |= {name: round((after[name] - before[name]) / seconds, 3) for name in after if name in before}
        for index in range(nvml.ask("DeviceGetCount")):
            line |= {f"{name}:{index}": value for name, value in _read_gpu(nvml, index).items() if value is not None}
        with Path(path).open("a") as file:
            file.write(json.dumps(line) + "\n")
        time.sleep(max(start + interval - time.monotonic(), 0))


def _totals() -> dict[str, float]:
    """Counters whose rates are percent of one core, and MiB/s."""
    user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    totals = {"cpu_usage": 100 * (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")}
    for line in Path("/proc/net/dev").read_text().splitlines()[2:]:
        name, _, counts = line.strip().rpartition(":")
        totals[f"{name}_receive_bw"], totals[f"{name}_transmit_bw"] = (int(counts.split()[n]) / MIB for n in (0, 8))
    return totals


def _read_gpu(nvml: Nvml, index: int) -> dict[str, float | None]:
    gpu, health = gpu_probe.describe_gpu(nvml, index), gpu_probe.read_health(nvml, index)
    counters = {name: getattr(health, member) for name, member in _COUNTERS.items()}
    return {
        "gpu_usage": health.utilization,
        "gpu_temperature": health.temperature_c,
        "gpu_power": gpu_probe.read_power(nvml, index),
        "gpu_power_limit": gpu.power_limit_w,
        "gpu_mem_used": health.memory_used_bytes,
        "gpu_mem_total": gpu.memory_bytes,
        **{name: int(count) for name, count in counters.items() if count is not None},
    }


def summarise_samples(lines: Iterable[str]) -> dict[str, float]:
    """Over the samples of all benchmarks: the extremes, and the last counts."""
    samples = []
    for line in lines:
        with suppress(msgspec.DecodeError):  # the sampler may have been stopped in mid-line
            samples.append(msgspec.json.decode(line, type=dict[str, int | float | str | None]))
    summary: dict[str, float] = {}
    for each in sorted(samples, key=lambda each: str(each.get("time"))):
        for name, value in each.items():
            kind, key = name.partition(":")[0], f"monitor/{name}"
            if isinstance(value, int | float) and (kind in _EXTREMES or kind in _COUNTERS):
                summary[key] = _EXTREMES[kind](value, summary.get(key, value)) if kind in _EXTREMES else int(value)
    return dict(sorted(summary.items()))
