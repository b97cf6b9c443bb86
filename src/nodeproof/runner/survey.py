"""Find out what the node has, and in what state, before any check runs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from nodeproof.probes.host import describe_host
from nodeproof.probes.nvidia.nvml import Recording, load_recording, replay_path
from nodeproof.processes.pool import Child, Job, Pool
from nodeproof.records.health import GpuHealth, InfinibandPort, Snapshot
from nodeproof.records.inventory import SURVEY_INTERRUPTED, Gpu, Inventory

SURVEY_DEADLINE = 20.0
_NO_DRIVER = {9, 12}  # NVML's codes for a driver that is not loaded, and for no library at all


@dataclass
class Survey:
    inventory: Inventory
    health: Snapshot = field(default_factory=Snapshot)
    recording: Recording = field(default_factory=Recording)


def survey_node() -> Inventory:
    with Pool() as pool:
        return survey(pool).inventory


def survey(pool: Pool, cancelled: Callable[[], bool] = lambda: False, deadline: float = SURVEY_DEADLINE) -> Survey:
    """Each GPU is asked in a process of its own, so that one which hangs NVML does not hide the others."""
    if (path := replay_path()) is not None:
        load_recording(path)  # a bad file is the user's error, to be reported here and not as a broken driver
    pool.warm_up(needs_torch=False)
    found = Survey(describe_host())
    inventory = found.inventory

    def receive(kind: str, content: Any) -> None:
        if kind == "driver" and "error" in content:
            # With no driver and no card on the bus, this is simply a machine without a GPU.
            if inventory.pci_gpus or content["code"] not in _NO_DRIVER:
                inventory.nvml_error = content["error"]
        elif kind == "driver":
            inventory.driver, inventory.driver_cuda = content["version"], content["cuda"]
            inventory.gpus = [Gpu(index=index) for index in range(content["count"])]
        elif kind == "gpu":
            inventory.gpus[content["index"]] = msgspec.convert(content, Gpu)
        elif kind == "health":
            found.health.gpus.append(msgspec.convert(content, GpuHealth))
        elif kind == "kernel-log":
            found.health.kernel_log_end = content
        elif kind == "ports":
            found.health.ports = msgspec.convert(content, list[InfinibandPort])
        else:
            found.recording.answers.update(content)

    def start(function: str, argument: object = None) -> Child:
        name = f"nodeproof.runner.survey_jobs:{function}"
        return pool.start(Job(function=name, argument=argument, deadline=deadline, on_message=receive))

    driver, host = start("survey_driver"), start("survey_host")
    pool.wait([driver], cancelled)
    inventory.nvml_error = inventory.nvml_error or _failure(driver)
    children = [start("survey_gpu", gpu.index) for gpu in inventory.gpus]
    pool.wait([*children, host], cancelled)
    for gpu, child in zip(inventory.gpus, children, strict=True):
        gpu.error = gpu.error or _failure(child)
    found.health.gpus.sort(key=lambda health: health.gpu)
    if "CUDA_VISIBLE_DEVICES" in inventory.environment:
        restrict(inventory.gpus, inventory.environment["CUDA_VISIBLE_DEVICES"])
    return found


def restrict(gpus: list[Gpu], visible_devices: str) -> None:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: indices or UUID prefixes, up to the first entry that is neither."""
    chosen: dict[int, list[str]] = {}
    for entry in (entry.strip() for entry in visible_devices.split(",")):
        for gpu in gpus:
            named = re.match(r"(GPU|MIG)-.", entry) is not None
            whole = entry == str(gpu.index) or (named and (gpu.uuid or "").startswith(entry))
            slices = [uuid for uuid in gpu.slices if whole or (named and uuid.startswith(entry))]
            if whole or slices:
                chosen.setdefault(gpu.index, []).extend(slices)
                break
        else:
            break
    for gpu in gpus:
        gpu.visible, gpu.slices = gpu.index in chosen, chosen.get(gpu.index, [])


def _failure(child: Child) -> str | None:
    if child.ending == "finished":
        return None
    if child.ending == "timed-out":
        return f"NVML gave no answer within {child.job.deadline:g} s"
    if child.ending == "crashed":
        return f"the NVML query failed: {child.log.splitlines()[-1] if child.log else child.reason}"
    return SURVEY_INTERRUPTED
