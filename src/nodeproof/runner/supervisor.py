"""Carry out a plan on this node. The supervisor measures nothing, and never loads CUDA or NVML."""

import itertools
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from nodeproof.checks.spec import Stage
from nodeproof.errors import InputError
from nodeproof.judge.node import is_slow, judge, with_findings
from nodeproof.probes.nvidia.nvml import replay_path
from nodeproof.processes.pool import Child, Job, Pool
from nodeproof.records.baseline import Baseline
from nodeproof.records.evidence import Evidence
from nodeproof.records.health import Telemetry
from nodeproof.records.results import COMPLETED, Finding, Measurement, Result
from nodeproof.records.run import Run, file_stem, save_run
from nodeproof.records.versioned import save_versioned
from nodeproof.runner.execute import Assignment, take_in
from nodeproof.runner.options import Options, selected_checks, validate
from nodeproof.runner.plan import Task, plan
from nodeproof.runner.survey import survey

_MAX_EVIDENCE_FILES = 32


@dataclass
class Observer:
    """Hears of a run as it goes."""

    planned: Callable[[Run], None] = lambda run: None
    progress: Callable[[Result, str], None] = lambda result, step: None
    finished: Callable[[Result], None] = lambda result: None


def run_path(run: Run, folder: Path) -> Path:
    return folder / f"{file_stem(run)}.json"


def run_node(
    options: Options | None = None,
    folder: Path | None = None,
    *,
    observer: Observer | None = None,
    cancel: threading.Event | None = None,
    node: str | None = None,
    baseline: Baseline | None = None,
) -> Run:
    """Check this node and judge it. With a `folder`, the run is saved there after every check.

    Setting `cancel` ends the run early, with the results so far. `node` replaces the host name.
    """
    options, cancel = options or Options(), cancel or threading.Event()
    validate(options)
    origin, started = time.monotonic(), datetime.now(UTC).isoformat(timespec="milliseconds")
    with Pool() as pool:
        if any(check.needs_torch for check in selected_checks(options)):
            pool.warm_up(needs_torch=True)
        found = survey(pool, cancel.is_set)
        tasks = plan(options, found.inventory, found.health)
        run = Run(
            node=node or found.inventory.hostname,
            checks=[task.result for task in tasks],
            injected=options.inject is not None,
            injection=options.inject,
            simulated=replay_path() is not None,
            strict=options.strict,
            level=options.level,
            seed=secrets.randbits(32) if options.seed is None else options.seed,
            started=started,
            limits=options.limits,
            inventory=found.inventory,
            before=found.health,
        )
        supervisor = _Supervisor(pool, run, origin, folder, observer or Observer(), cancel, baseline)
        supervisor.carry_out(tasks)
    return supervisor.save()


@dataclass
class _Supervisor:
    pool: Pool
    run: Run
    origin: float
    folder: Path | None
    observer: Observer
    cancel: threading.Event
    baseline: Baseline | None
    evidence_files: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))

    def carry_out(self, tasks: list[Task]) -> None:
        self.save(must=True)  # a folder that cannot be written is reported before any work is done
        self.observer.planned(self.run)
        for task in tasks:
            if not task.runnable:
                self.observer.finished(task.result)
        for index in sorted({gpu.index for task in tasks if task.runnable for gpu in task.gpus}):
            self._start_sampler(index)
        for stage in Stage:
            staged = [task for task in tasks if task.runnable and task.check.stage == stage]
            self._run_tasks(staged)
            # A burn is its own confirmation, and too long to repeat.
            self._confirm_slow([task for task in staged if not task.check.soaks and not task.check.passive])
        self.run.interrupted = self.cancel.is_set()

    def save(self, *, must: bool = False) -> Run:
        """Once the work has begun, a disk that fills up costs the file, not the verdict."""
        self.run.seconds = round(time.monotonic() - self.origin, 2)
        judged = judge(self.run, self.baseline)
        try:
            if self.folder is not None:
                save_run(judged, run_path(judged, self.folder))
        except InputError as error:
            if must:
                raise
            lost = Finding(code="not-saved", severity="warn", message=f"{error}.", action="Choose a folder with --out.")
            return with_findings(judged, [*judged.findings, lost])
        return judged

    def _start_sampler(self, index: int) -> None:
        series = Telemetry(gpu=index)
        self.run.telemetry.append(series)
        function, argument = "nodeproof.runner.survey_jobs:sample_telemetry", (index, self.origin)
        self.pool.start(
            Job(function=function, argument=argument, deadline=None, on_message=lambda _, r: series.append(r))
        )

    def _run_tasks(self, tasks: list[Task]) -> None:
        """Start each task as soon as its resources are free, so that a GPU waiting its turn gets on with other work."""
        waiting, running = list(tasks), dict[Task, Child]()
        while (waiting or running) and not self.cancel.is_set():
            # Turns at the host's links are the scarcest resource, so they are handed out first.
            for task in sorted(waiting, key=lambda task: not task.check.uses_host_link):
                if not any(task.conflicts_with(other) for other in running):
                    waiting.remove(task)
                    running[task] = self._start(task)
            self.pool.poll()
            ended = [task for task, child in running.items() if child.ending is not None]
            for task in ended:
                self._finish(task, running.pop(task))
            if ended:
                self.save()

    def _confirm_slow(self, tasks: list[Task]) -> None:
        """Blame a GPU for slowness only if a second, fresh process finds the same."""
        judged = judge(self.run, self.baseline)
        suspects = [task for task in tasks if is_slow(judged, task.result)]
        repeats = [
            replace(task, result=replace(task.result, measurements=[], observed=[], facts=dict(task.result.facts)))
            for task in suspects
        ]
        for repeat in repeats:
            repeat.result.attempts, repeat.result.status, repeat.result.cause = 2, "error", "interrupted"
        self._run_tasks(repeats)
        for first, second in zip(suspects, repeats, strict=True):
            if second.result.status in COMPLETED:
                first.result.measurements = better_of(first.result.measurements, second.result.measurements)
                first.result.attempts = 2
            first.result.observed += [finding for finding in second.result.observed if finding.severity == "fail"]

    def _start(self, task: Task) -> Child:
        assignment = Assignment(
            check=task.check.name,
            settings=task.result.settings,
            gpus=task.gpus,
            inventory=self.run.inventory,
            before=self.run.before,
            seed=self.run.seed,
            origin=self.origin,
            simulated=self.run.simulated,
            injection=task.injection,
        )
        self.observer.progress(task.result, "starting")
        return self.pool.start(
            Job(
                function="nodeproof.runner.worker:run_check",
                argument=assignment,
                deadline=task.deadline,
                needs_torch=task.check.needs_torch,
                environment={"CUDA_VISIBLE_DEVICES": ",".join(gpu.cuda_name for gpu in task.gpus)},
                own_scratch=task.check.own_scratch,
                on_message=lambda kind, content: self._receive(task, kind, content),
            )
        )

    def _receive(self, task: Task, kind: str, content: Any) -> None:
        if kind == "step":
            task.step = content
            self.observer.progress(task.result, content)
        elif kind == "evidence":
            task.evidence = self._save_evidence(msgspec.convert(content, Evidence))
        elif kind == "observation":  # evidence comes just before the finding that it belongs to
            take_in(task.result, kind, content)
            task.result.observed[-1].evidence = task.evidence
            task.evidence = None
        else:
            take_in(task.result, kind, content)

    def _save_evidence(self, evidence: Evidence) -> str | None:
        if self.folder is None or (number := next(self.evidence_files)) > _MAX_EVIDENCE_FILES:
            return None
        path = self.folder / f"{file_stem(self.run)}-evidence-{number}.json"
        try:
            save_versioned(replace(evidence, node=self.run.node), path)
        except InputError:  # the finding still holds the place and the bits
            return None
        return str(path.absolute())

    def _finish(self, task: Task, child: Child) -> None:
        result, step = task.result, f" while at: {task.step}" if task.step else ""
        result.start = round(child.started - self.origin, 3)
        result.seconds = round(time.monotonic() - child.started, 3)
        if child.ending == "timed-out":
            detail = f"it did not finish within {task.deadline:g} s{step}" if child.pid else "importing torch hung"
            result.status, result.detail, result.cause = "timed-out", detail, None
        elif child.ending == "crashed":
            result.status, result.detail, result.cause = "crashed", f"its process {child.reason}{step}", None
        elif result.cause == "interrupted":  # it ran to its end, and named no other outcome
            result.status, result.detail, result.cause = "passed", "", None
        if result.status not in COMPLETED:
            result.log = child.log
        self.observer.finished(result)


def better_of(first: list[Measurement], second: list[Measurement]) -> list[Measurement]:
    """Noise only ever slows a device down, so the better of two attempts is nearer the truth."""
    again = {measurement.key: measurement for measurement in second if measurement.verified}
    return [
        other if (other := again.get(one.key)) and (other.value > one.value) == (one.better == "higher") else one
        for one in first
    ]
