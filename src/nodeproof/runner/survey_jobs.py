"""The jobs that read the hardware's state in child processes, since a driver can hang."""

import time

import msgspec

from nodeproof.checks.context import Emit
from nodeproof.probes import infiniband, kmsg
from nodeproof.probes.nvidia import gpu as gpu_probe
from nodeproof.probes.nvidia.nvml import NvmlError, open_nvml

_SAMPLE_SECONDS = 0.05


def survey_driver(_: bytes, emit: Emit) -> None:
    try:
        nvml = open_nvml()
        count = nvml.ask("DeviceGetCount")
    except NvmlError as error:
        emit("driver", {"error": str(error), "code": error.code})
        return
    cuda = nvml.optional("SystemGetCudaDriverVersion")
    version = nvml.optional("SystemGetDriverVersion")
    emit("driver", {"count": count, "version": version, "cuda": cuda and f"{cuda // 1000}.{cuda % 1000 // 10}"})
    emit("answers", nvml.recording.answers)


def survey_gpu(argument: bytes, emit: Emit) -> None:
    index, nvml = int(argument), open_nvml()
    emit("gpu", gpu_probe.describe_gpu(nvml, index))
    emit("health", gpu_probe.read_settled_health(nvml, index))
    gpu_probe.read_telemetry(nvml, index)  # so that a recording holds these queries too
    emit("answers", nvml.recording.answers)


def survey_host(_: bytes, emit: Emit) -> None:
    emit("kernel-log", kmsg.newest_stamp())
    emit("ports", infiniband.read_ports())


def sample_telemetry(argument: bytes, emit: Emit) -> None:
    """Read one GPU until stopped. Readings thin out after the first minute, so that a day's soak stays small."""
    index, origin = msgspec.json.decode(argument, type=tuple[int, float])
    nvml = open_nvml()
    due, events_seen = 0.0, 0
    while True:
        now = time.monotonic() - origin
        reading = gpu_probe.read_telemetry(nvml, index)
        events = int(reading["clock_events"] or 0)
        if now >= due or events & ~events_seen:  # a reason's first appearance is always kept
            emit("reading", {"time": round(now, 3), **reading})
            due, events_seen = now + max(0.0, (now - 60) / 1000), events_seen | events
        time.sleep(max(0.005, now + _SAMPLE_SECONDS - (time.monotonic() - origin)))
