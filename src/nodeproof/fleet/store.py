"""The folder of a fleet's run. Everything is written as it arrives, so an interrupted run can be finished."""

import contextlib
import hashlib
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import msgspec

from nodeproof import __version__
from nodeproof.errors import InputError
from nodeproof.fleet.links.measure import LinkTest
from nodeproof.judge.node import judge
from nodeproof.records.links import LINKS, Link
from nodeproof.records.results import Finding, Result, verdict_of
from nodeproof.records.run import Run, file_stem, load_run, save_run
from nodeproof.records.versioned import load_versioned, save_versioned
from nodeproof.runner.options import Options
from nodeproof.support.files import unwritable, write_atomically

FLEET_FORMAT = 1
Scan = Literal["quick", "full", "none"]


@dataclass(kw_only=True)
class FleetPlan:
    format: int = FLEET_FORMAT
    kind: str = "fleet"
    version: str = __version__
    nodes: list[str]
    options: Options = field(default_factory=Options)
    scan: Scan = "quick"
    link_tests: list[LinkTest] = field(default_factory=list)  # none: those that suit the nodes
    interface: str | None = None


@dataclass(kw_only=True)
class _SavedLink:
    format: int = FLEET_FORMAT
    kind: str = "link"
    link: Link


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan_path, self.runs = folder / "fleet.json", folder / "nodes"
        self._links, self._notes, self._arriving = folder / "links.jsonl", folder / "notes", folder / ".arriving"

    def load_plan(self) -> FleetPlan:
        return load_versioned(self.plan_path, FleetPlan, kind="fleet", newest=FLEET_FORMAT)

    def save_plan(self, plan: FleetPlan) -> None:
        save_versioned(plan, self.plan_path)

    def run_path(self, node: str) -> Path:
        return self.runs / f"{_file_name(node)}.json"

    def load(self, node: str) -> Run | None:
        return load_run(path) if (path := self.run_path(node)).exists() else None

    def save(self, run: Run) -> None:
        save_run(run, self.run_path(run.node))

    def keep(self, run: Run) -> Run:
        """Save a node's new run. A fault in the one that it replaces stays on record, since faults come and go."""
        with contextlib.suppress(InputError):
            if (earlier := self.load(run.node)) and earlier.verdict == "fail":
                save_run(earlier, self.runs / f"{file_stem(earlier)}.earlier.json")
        self.save(run)
        return run

    def salvage(self, nodes: Iterable[str]) -> None:
        """Keep the results of the nodes that were cut short."""
        for node in nodes:
            if (run := self.collect(node)) and not self.is_finished(node):
                self.keep(run)

    def is_finished(self, node: str) -> bool:
        try:
            return (run := self.load(node)) is not None and not run.interrupted
        except InputError:
            return False

    def receive(self, node: str, kind: str, content: bytes) -> None:
        """Keep one of an agent's messages about a check."""
        if kind == "evidence":
            name, evidence = msgspec.json.decode(content, type=tuple[str, msgspec.Raw])
            write_atomically(self._evidence_path(node, name), bytes(evidence) + b"\n")
        elif kind == "piece":
            _append(self._arrivals(node)[0], content)
        elif kind in ("planned", "result"):
            _append(self._arrivals(node)[1], content + b"\n")

    def collect(self, node: str) -> Run | None:
        """What has arrived from a node since the last call: its whole run, or else the part of it that finished."""
        whole, journal = self._arrivals(node)
        run: Run | None
        try:
            run = msgspec.json.decode(whole.read_bytes(), type=Run)
        except (OSError, msgspec.DecodeError):
            run = _replay(journal)
        whole.unlink(missing_ok=True)
        journal.unlink(missing_ok=True)
        if run is None:
            return None
        for finding in [*run.findings, *(finding for result in run.checks for finding in result.observed)]:
            if finding.evidence:
                finding.evidence = str(self._evidence_path(node, finding.evidence).absolute())
        return replace(run, node=node)

    def add_link(self, link: Link) -> None:
        _append(self._links, msgspec.json.encode(_SavedLink(link=link)) + b"\n")

    def links(self) -> Iterator[Link]:
        with contextlib.suppress(FileNotFoundError), self._links.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(msgspec.DecodeError):  # a line that a crash cut short is tested again
                    yield msgspec.json.decode(line, type=_SavedLink).link

    def save_notes(self, findings: dict[str, list[Finding]]) -> None:
        """What only the coordinator saw, as a later run of each node, so that `diagnose` on the folder finds it too."""
        shutil.rmtree(self._notes, ignore_errors=True)
        for node, found in findings.items():
            run = self.load(node) or Run(node=node, checks=[])
            verdict = verdict_of(found)
            later = (
                run.started and (datetime.fromisoformat(run.started) + timedelta(seconds=run.seconds + 1)).isoformat()
            )
            result = Result(name=LINKS, target="host", status="failed" if verdict == "fail" else "error")
            note = replace(run, checks=[result], findings=found, verdict=verdict, telemetry=[], started=later)
            save_run(note, self._notes / f"{_file_name(node)}.json")

    def _arrivals(self, node: str) -> tuple[Path, Path]:
        return self._arriving / f"{_file_name(node)}.run", self._arriving / f"{_file_name(node)}.results"

    def _evidence_path(self, node: str, name: str) -> Path:
        return self.folder / "evidence" / _file_name(node) / _file_name(Path(name).name)


def _file_name(name: str) -> str:
    """Safe in any folder, and different for different names."""
    safe = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip(".-")[:150]
    return name if safe == name else f"{safe}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _append(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise unwritable(path, error) from error


def _replay(journal: Path) -> Run | None:
    """The plan on the first line, with the results on the others filled in."""
    run = None
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), journal.open("rb") as lines:
        run = msgspec.json.decode(next(lines, b""), type=Run)
        places = {(result.name, result.target): place for place, result in enumerate(run.checks)}
        for line in lines:
            result = msgspec.json.decode(line, type=Result)
            if (place := places.pop((result.name, result.target), None)) is not None:  # a second is a repeat
                run.checks[place] = result
    return run and judge(replace(run, interrupted=True))
