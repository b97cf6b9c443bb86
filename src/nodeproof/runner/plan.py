"""Turn options and an inventory into tasks, and say which of them may run side by side."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from nodeproof.checks.injection import PROCESS_FAULTS, Injection
from nodeproof.checks.spec import Check
from nodeproof.errors import InputError
from nodeproof.judge.observations import finding_of
from nodeproof.records.facts import INJECTED
from nodeproof.records.health import Snapshot
from nodeproof.records.inventory import Gpu, Inventory
from nodeproof.records.results import Observation, Result, Status, target_name
from nodeproof.runner.options import Options, deadline_of, selected_checks, settings_of
from nodeproof.support.extras import install_command, missing


@dataclass(kw_only=True, eq=False)
class Task:
    check: Check[Any]
    result: Result  # it says "not run" until the task has ended
    deadline: float
    gpus: list[Gpu] = field(default_factory=list)
    holds: frozenset[str] = frozenset()  # resources that no other task may use meanwhile
    shares: frozenset[str] = frozenset()  # resources that no other task may hold meanwhile
    injection: Injection | None = None
    runnable: bool = True
    step: str = ""
    evidence: str | None = None  # a saved file that waits for its finding

    def conflicts_with(self, other: "Task") -> bool:
        return bool(self.holds & (other.holds | other.shares) or self.shares & other.holds)

    def rule_out(self, status: Status, detail: str, cause: str | None = None) -> None:
        self.runnable = False
        self.result.status, self.result.detail, self.result.cause = status, detail, cause


def plan(options: Options, inventory: Inventory, before: Snapshot) -> list[Task]:
    """Every selected check gets a task on each of its targets, even where it cannot run: no check goes unrecorded."""
    visible = [gpu for gpu in inventory.gpus if gpu.visible]
    tasks = []
    for check in selected_checks(options):
        groups = (
            [[gpu] for gpu in visible] or [[]] if check.scope == "gpu" else [visible if check.scope == "node" else []]
        )
        named = check.name in {pattern.strip().lower() for pattern in options.only}
        on_cpu = check.cpu_fallback and named and not (inventory.gpus or inventory.pci_gpus or inventory.nvml_error)
        for gpus in groups:
            task = _task(check, gpus, options)
            if check.scope != "host" and not on_cpu:
                _rule_out_gpus(task, inventory, before, named)
            tasks.append(task)
        _rule_out_libraries([task for task in tasks if task.check is check and task.runnable], named)
    if options.inject is not None:
        _aim(options.inject, tasks)
    return tasks


def _task(check: Check[Any], gpus: list[Gpu], options: Options) -> Task:
    gpu = gpus[0] if gpus and check.scope == "gpu" else None
    result = Result(
        name=check.name,
        target=target_name(gpu.index if gpu else None),
        status="error",
        detail="the run ended before this check did",
        cause="interrupted",
        areas=list(dict.fromkeys(metric.area for metric in check.metrics)),
        gpu=gpu.index if gpu else None,
        gpu_uuid=gpu.uuid if gpu else None,
        settings=settings_of(check, options),
    )
    holds = {f"gpu:{gpu.index}" for gpu in gpus} or (set() if check.passive else {"host"})
    if check.uses_host_link:
        # Where a hypervisor hides the topology, every GPU has the same None, so all take turns.
        holds |= {name for gpu in gpus for name in (f"pcie:{gpu.pcie_root}", f"numa:{gpu.numa}")}
    shares = {"host"} if gpus and (check.uses_host or check.uses_host_link) else set()
    deadline = deadline_of(check, options)
    if check.deadline and "deadline" not in options.checks.get(check.name, {}):
        deadline = check.deadline(msgspec.convert(result.settings, check.settings))
    return Task(
        check=check, result=result, deadline=deadline, gpus=gpus, holds=frozenset(holds), shares=frozenset(shares)
    )


def _rule_out_gpus(task: Task, inventory: Inventory, before: Snapshot, named: bool) -> None:
    # A check that can do with no GPU when it is named can also do with one.
    needed = 1 if task.check.scope == "gpu" or (named and task.check.cpu_fallback) else task.check.min_gpus
    if len(task.gpus) < needed:
        if not task.gpus and (inventory.gpus or inventory.pci_gpus or inventory.nvml_error):
            task.rule_out("error", "no GPU can be used", "no-usable-gpu")
        else:
            task.rule_out("not-applicable", f"needs {needed} GPUs" if task.gpus else "no GPU")
        return
    obstacles = {gpu.index: _obstacle(gpu, task.check, before) for gpu in task.gpus}
    task.gpus = [gpu for gpu in task.gpus if obstacles[gpu.index] is None]
    if len(task.gpus) < needed or (obstacles and not task.gpus):
        task.rule_out("error", *next(obstacle for obstacle in obstacles.values() if obstacle))
    elif task.check.scope == "node" and any(gpu.mig for gpu in task.gpus):
        task.rule_out("not-applicable", "MIG slices cannot reach each other")


def _rule_out_libraries(tasks: list[Task], named: bool) -> None:
    """A check that was asked for by name is incomplete without its libraries. One that a level brought is left out."""
    if not tasks or (check := tasks[0].check).libraries is None:
        return
    if not (absent := missing(check.libraries(msgspec.convert(tasks[0].result.settings, check.settings)))):
        return
    detail = f"it needs {' and '.join(absent)}"
    for task in tasks:
        task.rule_out("error" if named else "not-applicable", detail, "missing-library")
    message = f"{check.name} was not run: {detail}."
    action = f"Run: {install_command(*absent.values())}"
    if named:
        seen = Observation("not-run", "missing-library", message, action, check=check.name)
    else:
        seen = Observation("note", "not-seen", message, action, check=check.name)
    tasks[0].result.observed.append(finding_of(seen))


def _obstacle(gpu: Gpu, check: Check[Any], before: Snapshot) -> tuple[str, str] | None:
    health = before.gpu(gpu.index)
    if gpu.error is not None:
        return gpu.error, "gpu-unreadable"
    if check.passive:
        return None
    if gpu.mig and not gpu.slices:
        return "MIG is on, and no slice is available", "mig-without-slices"
    # Our load would slow that job down, our memory test could starve it, and our figures would mean nothing.
    return ("another job is running on it", "gpu-busy") if health and health.busy else None


def _aim(injection: Injection, tasks: list[Task]) -> None:
    """Inject into the first GPU, or into the host where there is none, and leave the other targets honest."""
    candidates = [task for task in tasks if task.runnable and not task.check.passive]
    if injection in PROCESS_FAULTS:
        candidates = candidates or [task for task in tasks if task.runnable]
    if not candidates:
        raise InputError(f"none of the selected checks can take the fault {injection} on this machine")
    first = next((task for task in candidates if task.gpus), candidates[0])
    same_target = [task for task in candidates if task.result.target == first.result.target]
    for task in [first] if injection in PROCESS_FAULTS else same_target:
        task.injection = injection
        task.result.facts[INJECTED.name] = injection
