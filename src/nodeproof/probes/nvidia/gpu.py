"""For callers that have not moved to `probes.backend` yet. It goes when the last has."""

import time
from dataclasses import asdict

from nodeproof.probes.nvidia import telemetry
from nodeproof.probes.nvidia.description import describe_gpu
from nodeproof.probes.nvidia.health import read_health
from nodeproof.probes.nvidia.nvml import Nvml
from nodeproof.probes.nvidia.telemetry import read_power
from nodeproof.records.health import GpuHealth

__all__ = ["describe_gpu", "read_health", "read_power", "read_settled_health", "read_telemetry"]


def read_settled_health(nvml: Nvml, index: int, patience: float = 2.0) -> GpuHealth:
    """Health once the GPU is idle. Utilisation is an average, so it lingers after a job has ended."""
    give_up = time.monotonic() + patience
    while (health := read_health(nvml, index)).busy and time.monotonic() < give_up:
        time.sleep(0.25)
    return health


def read_telemetry(nvml: Nvml, index: int) -> dict[str, float | None]:
    return asdict(telemetry.read_telemetry(nvml, index))
