"""From a check's messages to its result."""

import pytest
from helpers.commandline import FIXTURES

from nodeproof.errors import CannotTest, NotApplicable
from nodeproof.records.evidence import load_evidence
from nodeproof.records.messages import Aborted, JobEnded, Observed
from nodeproof.records.results import Observation
from nodeproof.runner.execute import EvidenceFiles, Execution
from nodeproof.runner.task import Task
from nodeproof.runner.worker import errors_reported
from nodeproof.suite.registry import find_check

HARDWARE = Aborted("error", "uncorrectable ECC error", "cuda-hardware-error")


@pytest.fixture
def task():
    return Task(check=find_check("cpu.gemm"), settings={}, deadline=5)


def test_a_pending_task_is_saved_as_interrupted(task):
    assert task.pending
    assert (task.result.status, task.result.cause) == ("error", "interrupted")


@pytest.mark.parametrize(
    ("aborted", "ending", "status", "cause"),
    [
        (None, "finished", "passed", None),
        (None, "crashed", "crashed", None),
        (None, "timed-out", "timed-out", None),
        (None, "stopped", "error", "interrupted"),
        (Aborted("not-applicable", "no disk"), "finished", "not-applicable", None),
        (Aborted("not-applicable", "no disk"), "crashed", "crashed", None),
        (HARDWARE, "finished", "error", "cuda-hardware-error"),
        (HARDWARE, "crashed", "error", "cuda-hardware-error"),
        (HARDWARE, "stopped", "error", "cuda-hardware-error"),
    ],
)
def test_the_status_follows_from_what_was_said_and_how_the_process_ended(task, aborted, ending, status, cause):
    execution = Execution(task)
    if aborted:
        execution.receive(aborted)
    result = execution.finish(JobEnded(ending))
    assert (result.status, result.cause, task.pending) == (status, cause, False)


def test_evidence_stays_with_its_own_finding_through_a_crash(task, tmp_path):
    evidence = load_evidence(FIXTURES / "node" / "evidence-format-1-exact-gemm.json")
    execution = Execution(task, EvidenceFiles(tmp_path, "n7"))
    execution.receive(Observed(Observation("fault", "wrong-answer", "Wrong."), evidence))
    execution.receive(Observed(Observation("note", "not-seen", "Hidden.")))
    wrong, note = execution.finish(JobEnded("crashed")).observed
    assert (wrong.evidence, note.evidence) == (str(tmp_path / "evidence-1.json"), None)
    assert load_evidence(tmp_path / "evidence-1.json").node == "n7"


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [
        (NotApplicable("no disk"), "not-applicable", None),
        (CannotTest("in use", "gpu-busy"), "error", "gpu-busy"),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered\nmore"), "error", "cuda-hardware-error"),
        (ZeroDivisionError(), "error", None),
    ],
)
def test_errors_are_sorted_by_cause(error, status, cause):
    messages = []
    with errors_reported(messages.append):
        raise error
    assert [(message.status, message.cause) for message in messages] == [(status, cause)]


def test_a_result_holds_no_secret_of_the_settings_or_the_log(task):
    task.settings = {"api_token": "s3cr3t"}
    execution = Execution(task)
    execution.receive(Aborted("error", "s3cr3t was refused"))
    result = execution.finish(JobEnded("finished", log="s3cr3t at https://me:hunter2@host"))
    assert (result.settings, result.detail) == ({"api_token": "***"}, "*** was refused")
    assert result.log == "*** at https://***@host"
    assert task.settings == {"api_token": "s3cr3t"}  # the check itself needs it
