"""The self-test, and the replay of evidence."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from helpers import h100
from helpers.commandline import FIXTURES, nodeproof

from nodeproof.checks.injection import BitFlip, FaultInjector
from nodeproof.device.device import Device
from nodeproof.errors import InputError
from nodeproof.judge.selftest import judge_replay, judge_selftest
from nodeproof.numerics.exact import draw_factors
from nodeproof.records.evidence import load_evidence
from nodeproof.records.selftest import FaultTally, Replay, SelfTest
from nodeproof.verify.replay import replay
from nodeproof.verify.replay_parameters import parameters_of
from nodeproof.workloads.selftest import trials

EVIDENCE = sorted((FIXTURES / "node").glob("evidence-format-1-*.json"))
EXACT = FIXTURES / "node" / "evidence-format-1-exact-gemm.json"


@pytest.mark.slow
def test_the_selftest_on_a_cpu():
    done = nodeproof("selftest", "--device", "cpu", "--json")
    outcome = json.loads(done.stdout)
    assert (done.returncode, outcome["verdict"], outcome["false_alarms"]) == (0, "pass", 0), outcome
    assert sum(fault["injected"] for fault in outcome["faults"]) >= 1000
    assert all(fault["injected"] == fault["caught"] == fault["located"] for fault in outcome["faults"])
    assert len(outcome["faults"]) == 11


@pytest.mark.slow
def test_the_selftest_exposes_a_checksum_without_weights(monkeypatch):
    def unweighted(problem, seed):
        return replace(draw_factors(problem, seed), weights=np.ones(problem.columns, np.int64))

    monkeypatch.setattr(trials, "draw_factors", unweighted)
    missed = next(trial for trial in trials.trials(Device.cpu(), 1) if trial.kind and not trial.alarm)
    assert missed.kind in ("cancelling-errors", "swapped-elements")


@pytest.mark.parametrize(
    ("caught", "located", "changes", "verdict"),
    [
        (100, 95, {}, "pass"),
        (99, 99, {}, "fail"),
        (100, 94, {}, "fail"),
        (100, 100, {"false_alarms": 1}, "fail"),
        (100, 100, {"detail": "crashed"}, "incomplete"),
    ],
)
def test_the_selftest_s_verdict(caught, located, changes, verdict):
    tally = FaultTally(kind="nan", injected=100, caught=caught, located=located)
    assert judge_selftest(SelfTest(faults=[tally], **changes)).verdict == verdict


@pytest.mark.parametrize("path", EVIDENCE, ids=lambda path: path.stem)
def test_stored_evidence_opens_whole_and_replays(path):
    evidence = load_evidence(path)
    assert json.loads(path.read_text()).items() <= msgspec.to_builtins(evidence).items()
    assert replay(evidence, Device.cpu(), 0, FaultInjector()) == (1, None)
    _, found = replay(evidence, Device.cpu(), 0, BitFlip())
    assert (found.operation, found.seed) == (evidence.operation, evidence.seed)


def test_a_stored_seed_still_gives_the_stored_answer():
    evidence = load_evidence(EXACT)
    place, row = evidence.wrong[0].position, draw_factors(parameters_of(evidence), evidence.seed).exact_row
    found = row(place["row"])
    assert found.view(f"u{found.itemsize}")[place["column"]] == int(evidence.wrong[0].expected_bits, 16)


@pytest.mark.parametrize(
    ("same_device", "again", "verdict", "follows"),
    [
        (True, "alike", "fail", "hardware"),
        (True, None, "warn", "unknown"),
        (False, None, "pass", "hardware"),
        (False, "alike", "fail", "software"),
        (False, "otherwise", "fail", "both-devices"),
    ],
)
def test_where_the_fault_lives(same_device, again, verdict, follows):
    original = load_evidence(EXACT)
    other = replace(original, wrong=[replace(original.wrong[0], actual_bits="0x0")])
    outcome = judge_replay(
        Replay(same_device=same_device), original, {"alike": original, "otherwise": other}.get(again)
    )
    assert (outcome.verdict, outcome.follows) == (verdict, follows)


@pytest.mark.slow
def test_a_wrong_answer_leaves_evidence_that_the_command_replays(tmp_path):
    arguments = ("--only", "gpu.units", "--inject", "bit-flip", "--out", tmp_path / "out", "--json")
    finding = json.loads(nodeproof("check", *arguments, env=h100.recording(tmp_path)).stdout)["findings"][0]
    assert "computes wrongly on SM" in finding["message"]
    done = nodeproof("replay", finding["evidence"], "--device", "cpu", "--seconds", 0, "--json")
    assert (done.returncode, json.loads(done.stdout)["injected"]) == (0, True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rows": 2**20}, "parameters are not valid"),
        ({"format": "__import__('os')"}, "parameters are not valid"),
        ({"left_range": 2**40}, "do not suit"),
        ({"wide": False}, "do not suit"),
    ],
)
def test_evidence_that_we_could_not_have_made_is_refused(changes, cause):
    evidence = load_evidence(EXACT)
    with pytest.raises(InputError, match=cause):
        parameters_of(replace(evidence, parameters=evidence.parameters | changes))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x80\x04cos\nsystem\n.", "not UTF-8"),
        (b'{"kind": "evidence", "format": 99}', "Upgrade nodeproof"),
        (b'{"a": ' + b"[" * 100_000, "not a valid nodeproof evidence file"),
        (b" " * (2**20 + 1), "limit of 1 MiB"),
        (h100.RUN.read_bytes(), "is not a nodeproof evidence file"),
    ],
    ids=["pickle", "newer", "deep", "large", "run"],
)
def test_other_files_are_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_evidence(tmp_path / "file")
