"""monitor.jsonl: samples of the host and its GPUs beside a benchmark, and their summary."""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import psutil

from nodeproof.probes.backend import open_backend, poll
from nodeproof.probes.driver import Backend
from nodeproof.records.messages import Emit, StepStarted
from nodeproof.support import writing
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


@dataclass(frozen=True)
class MonitorRequest:
    path: str
    duration: float  # seconds over which the host's rates are taken
    interval: float  # seconds from one sample to the next


def monitor(request: MonitorRequest, emit: Emit[StepStarted]) -> None:
    """A job that appends to the file until it is stopped."""
    backend = open_backend()
    emit(StepStarted("the monitor has started"))
    for _, sample in poll(lambda: _sample(backend, request.duration), request.interval):
        writing.append(Path(request.path), f"{json.dumps(sample)}\n".encode())


def _sample(backend: Backend, duration: float) -> dict[str, Any]:
    rates = _host_rates(duration)
    sample: dict[str, Any] = {"time": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}", **rates}
    for index in range(backend.driver_state().gpu_count):
        readings = _read_gpu(backend, index)
        sample |= {f"{name}:{index}": value for name, value in readings.items() if value is not None}
    return sample


def _host_rates(duration: float) -> dict[str, float]:
    before = _host_totals()
    start = time.monotonic()
    time.sleep(duration)
    after = _host_totals()
    seconds = time.monotonic() - start
    return {name: round((after[name] - before[name]) / seconds, 3) for name in after if name in before}


def _host_totals() -> dict[str, float]:
    """Counters whose rates are percent of one core, and MiB/s."""
    cpu = psutil.cpu_times()
    totals = {"cpu_usage": 100 * (cpu.user + cpu.nice + cpu.system + cpu.irq + cpu.softirq)}
    for interface, traffic in psutil.net_io_counters(pernic=True).items():
        totals[f"{interface}_receive_bw"] = traffic.bytes_recv / MIB
        totals[f"{interface}_transmit_bw"] = traffic.bytes_sent / MIB
    return totals


def _read_gpu(backend: Backend, index: int) -> dict[str, float | None]:
    gpu = backend.describe_gpu(index)
    health = backend.read_health(index)
    counters = {name: getattr(health, member) for name, member in _COUNTERS.items()}
    return {
        "gpu_usage": health.utilization,
        "gpu_temperature": health.temperature_c,
        "gpu_power": backend.read_power(index),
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
    for sample in sorted(samples, key=lambda sample: str(sample.get("time"))):
        for name, value in sample.items():
            if not isinstance(value, int | float):
                continue
            kind = name.partition(":")[0]
            key = f"monitor/{name}"
            if kind in _EXTREMES:
                summary[key] = _EXTREMES[kind](value, summary.get(key, value))
            elif kind in _COUNTERS:
                summary[key] = int(value)
    return dict(sorted(summary.items()))
