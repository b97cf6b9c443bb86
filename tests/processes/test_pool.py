"""Jobs in real child processes."""

import os
from pathlib import Path

import pytest
from helpers import jobs

from nodeproof.processes.jobs import Job
from nodeproof.processes.pool import Pool

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def children_find_the_jobs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(jobs.__file__).parents[1]), prepend=os.pathsep)


def run(function, argument=None, deadline=60):
    messages = []
    with Pool() as pool:
        ended = pool.run(Job(function=function, argument=argument, deadline=deadline), messages.append, lambda: False)
    return ended.ending, messages


def test_bytes_travel_both_ways():
    data = bytes(range(256)) * 1000
    assert run(jobs.echo, data) == ("finished", [jobs.Echoed(data)])


def test_a_message_that_the_job_did_not_declare_is_an_error():
    assert run(jobs.send_an_undeclared_message) == ("crashed", [])


def test_an_argument_of_the_wrong_type_is_an_error():
    assert run(jobs.echo, 7) == ("crashed", [])


def test_an_exit_with_status_0_in_mid_work_is_a_crash():
    assert run(jobs.exit_in_mid_work) == ("crashed", [])


@pytest.mark.parametrize("ending", ["crash", "stop", "leave"])
def test_a_job_s_temporary_files_end_with_it(tmp_path, monkeypatch, ending):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    made = []
    with Pool() as pool:
        job = Job(function=jobs.litter, argument=ending, deadline=None, own_scratch=True)
        child = pool.start(job, lambda step: made.append(Path(step.text)))
        pool.wait([child], lambda: bool(made) and ending != "crash")
        if ending == "stop":
            assert pool.stop(child).ending == "stopped"
    assert made[0].is_relative_to(tmp_path)
    assert list(tmp_path.iterdir()) == []
