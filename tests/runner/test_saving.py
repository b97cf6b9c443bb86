"""A run's files replace no others, and its evidence is kept even without a folder."""

from datetime import datetime
from pathlib import Path

import pytest

from nodeproof.records.evidence import Evidence, load_evidence
from nodeproof.records.run import load_run
from nodeproof.runner import supervisor
from nodeproof.runner.execute import EvidenceFiles
from nodeproof.runner.options import Options
from nodeproof.support.state_folder import state_path


@pytest.mark.slow
def test_two_runs_that_begin_in_the_same_instant_get_a_file_each(tmp_path, monkeypatch):
    class Stopped(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2026, 1, 1, tzinfo=tz)

    monkeypatch.setattr(supervisor, "datetime", Stopped)
    runs = [supervisor.run_node(Options(only=["host.infiniband"], seed=seed), tmp_path) for seed in (1, 2)]
    assert [load_run(supervisor.run_path(run, tmp_path)).seed for run in runs] == [1, 2]


@pytest.mark.slow
def test_evidence_goes_to_the_state_folder_where_no_other_is_named():
    run = supervisor.run_node(Options(only=["cpu.gemm"], inject="bit-flip"))
    path = next(Path(finding.evidence) for finding in run.findings if finding.evidence)
    assert (path.parent, load_evidence(path).injected) == (state_path() / "evidence", True)


def test_evidence_takes_the_next_free_number(tmp_path):
    evidence = [Evidence(operation="unit", seed=seed, parameters={}, wrong=[]) for seed in (1, 2)]
    paths = [EvidenceFiles(tmp_path, "n1").save(each) for each in evidence]
    assert [load_evidence(Path(path)).seed for path in paths] == [1, 2]
