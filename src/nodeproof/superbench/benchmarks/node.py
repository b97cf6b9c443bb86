"""This node's checks, run on request. The fork server imports torch once, however many benchmarks follow.

SuperBench only measures, so nothing here judges speed. A wrong answer is still a failure.
"""

import itertools
import os
import secrets
import threading
import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import msgspec

from nodeproof.checks.context import Emit
from nodeproof.checks.ranks import Rendezvous
from nodeproof.fleet.links.tcp import listen_on
from nodeproof.probes.nvidia.nvml import replay_path
from nodeproof.processes.pool import Job, Pool
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Result
from nodeproof.runner.execute import Assignment, take_in
from nodeproof.runner.options import Options
from nodeproof.runner.plan import Task, plan
from nodeproof.runner.survey import Survey, survey
from nodeproof.superbench.log import bench_log


@dataclass
class _Share:
    assignment: Assignment
    rendezvous: Rendezvous | None
    cpus: set[int]


class NodeChecks:
    def __init__(self, pool: Pool, cancel: threading.Event) -> None:
        self.pool, self.cancel, self.simulated = pool, cancel, replay_path() is not None
        self.rendezvous_numbers, self._all_cpus = itertools.count(), os.sched_getaffinity(0)

    def keep_to(self, cpus: list[int] | None) -> None:
        """Bind the programs and checks that start from now on. None lifts that."""
        os.sched_setaffinity(0, cpus or self._all_cpus)

    @cached_property
    def found(self) -> Survey:
        return survey(self.pool, self.cancel.is_set)

    def run(
        self, check: str, settings: dict[str, Any], gpus: list[Gpu], rendezvous: Rendezvous | None = None
    ) -> list[Result]:
        """One result for each of `gpus`, or one in all. With no GPUs, the check runs on the CPU."""
        inventory, chosen = self.found.inventory, {gpu.index for gpu in gpus}
        if gpus:
            inventory = replace(inventory, gpus=[replace(gpu, visible=gpu.index in chosen) for gpu in inventory.gpus])
        else:
            inventory = replace(inventory, gpus=[], pci_gpus=[], nvml_error=None)
        options = Options(only=[check], checks={check: msgspec.to_builtins(settings)})
        tasks = plan(options, inventory, self.found.health)
        seed = (
            int(rendezvous.token[:7], 16) if rendezvous else secrets.randbits(32)
        )  # a group's nodes need the same data

        def job(task: Task) -> Job:
            assignment = Assignment(
                check=check,
                settings=task.result.settings,
                gpus=task.gpus,
                inventory=inventory,
                before=self.found.health,
                seed=seed,
                origin=time.monotonic(),
                simulated=self.simulated,
                injection=None,
            )
            task.result.status, task.result.detail, task.result.cause = "passed", "", None
            return Job(
                function=f"{__name__}:take_part",
                argument=_Share(assignment, rendezvous, os.sched_getaffinity(0)),
                deadline=None,  # the config's `timeout` is the only limit
                needs_torch=True,
                own_scratch=True,
                environment={"CUDA_VISIBLE_DEVICES": ",".join(gpu.cuda_name for gpu in task.gpus)},
                on_message=partial(_receive, task.result),
            )

        children = {task: self.pool.start(job(task)) for task in tasks if task.runnable}
        self.pool.wait(list(children.values()), self.cancel.is_set)
        for task, child in children.items():
            self.pool.stop(child)
            self.pool.wait([child])
            if child.ending != "finished":
                task.result.status, task.result.detail = "crashed", f"its process {child.reason or child.ending}"
            for line in child.log.splitlines():
                bench_log.debug(line)
        return [task.result for task in tasks]


def _receive(result: Result, kind: str, content: Any) -> None:
    if kind == "step":
        bench_log.debug(f"{result.name}: {content}")
    take_in(result, kind, content)


def take_part(argument: bytes, emit: Emit) -> None:
    """The job of a check, whose ranks may join those of other nodes."""
    from nodeproof.runner.worker import run_assignment

    share = msgspec.json.decode(argument, type=_Share)
    os.sched_setaffinity(0, share.cpus)
    if (rendezvous := share.rendezvous) is None:
        run_assignment(share.assignment, emit)
    elif rendezvous.node:
        run_assignment(share.assignment, emit, rendezvous)
    else:
        with listen_on(rendezvous.address, rendezvous.port) as listener:
            run_assignment(share.assignment, emit, replace(rendezvous, listener=listener.fileno()))
