"""This node's checks, run on request. The fork server imports torch once, however many benchmarks follow.

SuperBench only measures, so nothing here judges speed. A wrong answer is still a failure.
"""

import itertools
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec

from nodeproof.checks.ranks import Rendezvous
from nodeproof.probes.recording import replay_path
from nodeproof.processes.pool import Pool
from nodeproof.records.inventory import Gpu, Inventory
from nodeproof.records.results import Finding, Result
from nodeproof.runner.execute import EvidenceFiles, Execution
from nodeproof.runner.options import Options
from nodeproof.runner.plan import plan
from nodeproof.runner.survey import Survey, survey
from nodeproof.runner.worker import Circumstances
from nodeproof.superbench.log import bench_log


class NodeChecks:
    def __init__(self, pool: Pool, cancel: threading.Event) -> None:
        self.pool = pool
        self.cancel = cancel
        self.simulated = replay_path() is not None
        self.rendezvous_numbers = itertools.count()
        self.evidence_files: EvidenceFiles | None = None  # where the wrong answers of the next checks go
        self._all_cpus = os.sched_getaffinity(0)

    def keep_to(self, cpus: list[int] | None) -> None:
        """Bind the programs and checks that start from now on. None lifts that."""
        os.sched_setaffinity(0, cpus or self._all_cpus)

    @cached_property
    def found(self) -> Survey:
        return survey(self.pool, self.cancel.is_set)

    def run(
        self,
        check: str,
        settings: dict[str, Any],
        gpus: list[Gpu],
        rendezvous: Rendezvous | None,
        on_fault: Callable[[Finding], None],
    ) -> list[Result]:
        """One result for each of `gpus`, or one in all. With no GPUs, the check runs on the CPU.

        `on_fault` hears of each fault while the check still runs, and may hear of one again.
        """
        circumstances = Circumstances(
            seed=int(rendezvous.token[:7], 16) if rendezvous else secrets.randbits(32),  # a group needs the same data
            inventory=self._inventory_with(gpus),
            before=self.found.health,
            simulated=self.simulated,
            cpus=os.sched_getaffinity(0),
            rendezvous=rendezvous,
        )
        options = Options(only=[check], checks={check: msgspec.to_builtins(settings)})
        tasks = plan(options, circumstances.inventory, circumstances.before)
        children = {}
        for task in (task for task in tasks if task.pending):
            task.deadline = None  # the config's `timeout` is the only limit
            execution = Execution(task, self.evidence_files, on_step=lambda step: bench_log.debug(f"{check}: {step}"))
            children[execution] = self.pool.start(execution.job(circumstances), execution.receive)
        while any(child.ended is None for child in children.values()) and not self.cancel.is_set():
            self.pool.poll()
            for finding in (finding for task in tasks for finding in task.observed):
                if finding.severity == "fail":
                    on_fault(finding)
        for execution, child in children.items():
            ended = self.pool.stop(child)
            execution.finish(ended)
            for line in ended.log.splitlines():
                bench_log.debug(line)
        return [task.result for task in tasks]

    def _inventory_with(self, gpus: list[Gpu]) -> Inventory:
        inventory = self.found.inventory
        if not gpus:
            return replace(inventory, gpus=[], pci_gpus=[], nvml_error=None)
        chosen = {gpu.index for gpu in gpus}
        return replace(inventory, gpus=[replace(gpu, visible=gpu.index in chosen) for gpu in inventory.gpus])
