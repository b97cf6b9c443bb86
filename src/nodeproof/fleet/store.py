"""The folder of a fleet's run. Everything is written as it arrives, so an interrupted run can be finished."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, assert_never

import msgspec

from nodeproof import __version__
from nodeproof.errors import InputError
from nodeproof.fleet.agent.protocol import EvidenceSaved, ResultReady, RunPiece, RunPlanned, RunRecord
from nodeproof.fleet.links.measure import LinkTest
from nodeproof.judge.node import judge
from nodeproof.records.links import Link, NodeNotes
from nodeproof.records.migrations.links import LinkFormat1, migrate_link
from nodeproof.records.results import Result
from nodeproof.records.run import Run, file_stem, load_run, save_run
from nodeproof.records.versioned import load_versioned, save_versioned
from nodeproof.runner.confirm import with_second_attempt
from nodeproof.runner.options import Options
from nodeproof.support.file_names import safe_file_name
from nodeproof.support.files import unwritable, write_atomically

FLEET_FORMAT = 1
LINK_FORMAT = 2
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
    format: int = LINK_FORMAT
    kind: str = "link"
    link: msgspec.Raw


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan_path = folder / "fleet.json"
        self.runs = folder / "nodes"
        self._links = folder / "links.jsonl"
        self._notes = folder / "notes"
        self._arriving = folder / ".arriving"

    def load_plan(self) -> FleetPlan:
        return load_versioned(self.plan_path, FleetPlan, kind="fleet", newest=FLEET_FORMAT)

    def save_plan(self, plan: FleetPlan) -> None:
        save_versioned(plan, self.plan_path)

    def run_path(self, node: str) -> Path:
        return self.runs / f"{safe_file_name(node)}.json"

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

    def receive(self, node: str, record: RunRecord) -> None:
        match record:
            case EvidenceSaved(name, content):
                write_atomically(self._evidence_path(node, name), content)
            case RunPiece(data):
                _append(self._pieces_path(node), data)
            case RunPlanned(line) | ResultReady(line):
                _append(self._journal_path(node), bytes(line) + b"\n")
            case _:
                assert_never(record)

    def collect(self, node: str) -> Run | None:
        """What has arrived from a node since the last call: its whole run, or else the part of it that finished."""
        whole = self._pieces_path(node)
        journal = self._journal_path(node)
        run: Run | None
        try:
            run = msgspec.json.decode(whole.read_bytes(), type=Run)
        except (OSError, msgspec.DecodeError):
            run = _read_journal(journal)
        whole.unlink(missing_ok=True)
        journal.unlink(missing_ok=True)
        if run is None:
            return None
        observed = [finding for result in run.checks for finding in result.observed]
        for finding in [*run.findings, *observed]:
            if finding.evidence:
                finding.evidence = str(self._evidence_path(node, finding.evidence).absolute())
        return replace(run, node=node)

    def add_link(self, link: Link) -> None:
        saved = _SavedLink(link=msgspec.Raw(msgspec.json.encode(link)))
        _append(self._links, msgspec.json.encode(saved) + b"\n")

    def links(self) -> Iterator[Link]:
        with contextlib.suppress(FileNotFoundError), self._links.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(msgspec.DecodeError, ValueError):  # a damaged line's pair is tested again
                    yield _read_link(line)

    def save_notes(self, notes: Iterable[NodeNotes]) -> None:
        """So that `diagnose` on the folder finds what only the coordinator saw."""
        shutil.rmtree(self._notes, ignore_errors=True)
        for note in notes:
            save_versioned(note, self._notes / f"{safe_file_name(note.node)}.json")

    def _pieces_path(self, node: str) -> Path:
        return self._arriving / f"{safe_file_name(node)}.run"

    def _journal_path(self, node: str) -> Path:
        return self._arriving / f"{safe_file_name(node)}.results"

    def _evidence_path(self, node: str, name: str) -> Path:
        return self.folder / "evidence" / safe_file_name(node) / safe_file_name(Path(name).name)


def _read_link(line: bytes) -> Link:
    saved = msgspec.json.decode(line, type=_SavedLink)
    if saved.format == 1:
        return migrate_link(msgspec.json.decode(saved.link, type=LinkFormat1))
    return msgspec.json.decode(saved.link, type=Link)


def _append(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise unwritable(path, error) from error


def _read_journal(journal: Path) -> Run | None:
    """The plan on the first line, with the results on the others filled in."""
    run = None
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), journal.open("rb") as lines:
        run = msgspec.json.decode(next(lines, b""), type=Run)
        places = {(result.name, result.target): place for place, result in enumerate(run.checks)}
        seen = set()
        for line in lines:
            result = msgspec.json.decode(line, type=Result)
            place = places.get((result.name, result.target))
            if place is None:
                continue
            if place in seen:
                result = with_second_attempt(run.checks[place], result, same_run=True)
            run.checks[place] = result
            seen.add(place)
    return run and judge(replace(run, interrupted=True))
