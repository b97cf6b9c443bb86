"""`train llm` as a user runs it, with a model smaller than tiny."""

import errno
import itertools
import json
import os
import pickle
import shutil
import signal
import socket
import this
from datetime import UTC, datetime
from pathlib import Path

import pytest
import torch
from helpers.bert_parts import invoke
from helpers.commandline import ROOT
from helpers.llm_parts import MICRO, train_llm
from torch.distributed.checkpoint import filesystem

from nodeproof.checks.ranks import Rendezvous, fork_ranks
from nodeproof.errors import InputError
from nodeproof.probes.host import describe_host
from nodeproof.records.run import load_run, save_run
from nodeproof.runner import survey
from nodeproof.train.llm import run, saved
from nodeproof.workloads.llm import shape
from nodeproof.workloads.llm.adamw import AdamW
from nodeproof.workloads.llm.plain import PlainOperations
from nodeproof.workloads.recipe import Hyperparameters

pytestmark = pytest.mark.slow
STORED = ROOT / "tests" / "fixtures" / "train-llm-1"


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    monkeypatch.setitem(shape.SIZES, "tiny", MICRO)
    monkeypatch.setattr(survey, "survey_node", describe_host)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir() if "checkpoint" in path.name)


def losses_in(result):
    events = [json.loads(line.partition(" ")[2]) for line in Path(result["log"]).read_text().splitlines()]
    return [event["value"] for event in events if event["key"] == "train_loss"]


def test_a_benchmark_learns_saves_no_weights_and_leaves_an_ordinary_record(tmp_path):
    result = train_llm("--steps", 8, "--out", tmp_path)
    assert result["last_loss"] < result["first_loss"] - 0.05 and len(losses_in(result)) == 8
    assert result["tokens_per_second"] > 0 and result["step_ms"]["fastest"] <= result["step_ms"]["slowest"]
    assert (result["verdict"], result["checkpoint"], result["waiting_share"]) == ("pass", None, None)
    record = load_run(result["record"])
    (check,) = record.checks
    assert (record.verdict, check.name) == ("pass", "model.llm")
    assert {each.metric for each in check.measurements if each.verified} == {"throughput", "step_time", "compute"}


def test_diagnose_and_compare_judge_the_folders(tmp_path):
    before, after = tmp_path / "before", tmp_path / "after"
    record = Path(train_llm("--steps", 4, "--save-every", 4, "--out", before)["record"])
    diagnosis = json.loads(invoke("diagnose", before, "--json").stdout)
    assert (diagnosis["verdict"], diagnosis["findings"]) == ("pass", [])
    slower = load_run(record)
    slower.started = datetime.now(UTC).isoformat()
    for each in slower.checks[0].measurements:
        each.value, each.spread = each.value / 3, 0
    save_run(slower, after / record.name)
    ended = invoke("compare", before, after)
    assert ended.exit_code == 1 and "-66.7%  model.llm" in ended.stdout


def test_the_loss_falls_on_real_text(tmp_path):
    (text := tmp_path / "zen.txt").write_text("".join(this.d.get(letter, letter) for letter in this.s))
    result = train_llm("--text", text, "--steps", 12, "--out", tmp_path / "out")
    assert result["last_loss"] < result["first_loss"] - 0.5
    assert names_in(tmp_path / "out") == ["checkpoint-12"] and result["saves"][0]["bytes"] == 12 * MICRO.parameters
    text.write_text("Another text, which is long enough.")
    assert "was saved with the data" in train_llm("--resume", "--steps", 13, "--out", tmp_path / "out", status=2)


def test_a_sharded_run_resumes_in_another_layout_as_if_unbroken(tmp_path):
    common = ("--steps", 5, "--save-every", 2)
    sharded = train_llm(*common, "--ranks", 6, "--tensor", 2, "--batch", 2, "--out", tmp_path)
    assert 0 < sharded["waiting_share"] < 1 and sharded["slowest_rank"]["rank"] in range(6)
    assert names_in(tmp_path) == ["checkpoint-4", "checkpoint-5"]
    assert "another run's checkpoints" in train_llm(*common, "--out", tmp_path, status=2)
    assert "has done 5 steps" in train_llm("--resume", "--ranks", 1, "--out", tmp_path, status=2)
    resumed = train_llm("--resume", "--steps", 7, "--ranks", 1, "--accumulation", 2, "--out", tmp_path)
    assert (resumed["layout"]["batch"], resumed["load"]["gigabytes_per_second"] > 0) == (3, True)
    unbroken = train_llm("--steps", 7, "--batch", 6, "--out", tmp_path / "unbroken")
    assert losses_in(sharded) + losses_in(resumed) == pytest.approx(losses_in(unbroken), rel=1e-5)


def on_two_nodes(tmp_path, *flags):
    """With torchrun's variables. Each node has a working folder of its own, and gives its status and its output."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def node(rank):
        os.environ.update(RANK=str(rank.number), WORLD_SIZE="2", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
        (tmp_path / str(rank.number)).mkdir(exist_ok=True)
        os.chdir(tmp_path / str(rank.number))
        ended = invoke("train", "llm", "--json", *flags)
        return ended.exit_code, ended.stdout

    with fork_ranks(node, ["first", "second"], Rendezvous()) as nodes:
        while not nodes.finished:
            nodes.poll()
    return nodes.results


def test_under_torchrun_each_node_leaves_a_record_and_only_the_first_speaks(tmp_path):
    (status, output), second = (
        each for _, each in sorted(on_two_nodes(tmp_path, "--steps", 2, "--out", "out").items())
    )
    assert (status, json.loads(output)["layout"]["replicas"], second) == (0, 2, (0, ""))
    assert [load_run(path).verdict for path in tmp_path.glob("*/out/*.json")] == ["pass", "pass"]
    with pytest.raises(InputError, match="is not shared with 1 of the 2 ranks"):
        on_two_nodes(tmp_path, "--save-every", 1, "--out", "out")


def test_a_kill_during_a_save_loses_no_earlier_checkpoint(tmp_path, monkeypatch):
    train_llm("--steps", 1, "--save-every", 1, "--out", tmp_path)
    write, written = filesystem._write_item, []

    def die_midway(*arguments, **options):
        written.append(write(*arguments, **options))
        return written[-1] if len(written) < 9 else os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        monkeypatch.setattr(filesystem, "_write_item", die_midway)
        try:
            train_llm("--resume", "--steps", 2, "--out", tmp_path)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert [name[:12] for name in names_in(tmp_path)] == [".nodeproof-p", "checkpoint-1"]
    assert train_llm("--resume", "--steps", 2, "--out", tmp_path)["steps"] == 2
    assert names_in(tmp_path) == ["checkpoint-1", "checkpoint-2"]


def test_a_full_disk_and_a_users_file_lose_nothing(tmp_path, monkeypatch):
    train_llm("--steps", 1, "--save-every", 1, "--batch", 2, "--accumulation", 2, "--out", tmp_path)
    (tmp_path / "checkpoint-1" / "notes").write_text("mine")
    assert train_llm("--resume", "--steps", 4, "--out", tmp_path)["layout"]["accumulation"] == 2

    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(filesystem, "_write_item", refuse)
    assert "No space left" in train_llm("--resume", "--steps", 5, "--out", tmp_path, status=2)
    assert names_in(tmp_path) == ["checkpoint-1", "checkpoint-3", "checkpoint-4"]


def test_a_signal_saves_and_is_incomplete(tmp_path, monkeypatch):
    monkeypatch.setattr(run._LlmRun, "_count", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    result = train_llm("--steps", 100, "--save-every", 50, "--out", tmp_path, status=3)
    assert result["steps"] < 10 and names_in(tmp_path) == [f"checkpoint-{result['steps']}"]
    assert load_run(result["record"]).verdict == "incomplete"


def test_diverged_weights_are_not_saved_and_do_not_condemn_the_node(tmp_path):
    result = train_llm("--steps", 3, "--learning-rate", 1e4, "--save-every", 3, "--out", tmp_path, status=1)
    assert "--learning-rate" in result["message"] and names_in(tmp_path) == []
    assert load_run(result["record"]).verdict == "incomplete"


def test_a_wrong_gradient_fails_the_run_and_its_record(tmp_path, monkeypatch):
    honest, factors = PlainOperations.swiglu, iter([1, 1, 1.2, 1.2])
    monkeypatch.setattr(PlainOperations, "swiglu", lambda own, x: next(factors) * honest(own, x))
    result = train_llm("--out", tmp_path, status=1)
    assert result["message"].startswith("Rank 0 computed a gradient") and result["steps"] == 0
    assert [finding.code for finding in load_run(result["record"]).findings] == ["wrong-answer"]
    assert [finding["code"] for finding in result["findings"]] == ["wrong-answer"]


def test_a_device_that_goes_wrong_after_the_first_steps_fails_and_saves_nothing(tmp_path, monkeypatch):
    honest = PlainOperations.swiglu

    def unsteady(own, x):
        return honest(own, x) * (1 + 1e-3 * torch.rand(()) if own.shape == MICRO else 1)

    monkeypatch.setattr(PlainOperations, "swiglu", unsteady)
    result = train_llm("--steps", 2, "--save-every", 2, "--out", tmp_path, status=1)
    assert ([each["code"] for each in result["findings"]], names_in(tmp_path)) == (["not-repeatable"], [])


def test_an_optimiser_that_stops_working_fails_the_run(tmp_path, monkeypatch):
    honest, calls = AdamW.step, itertools.count()
    monkeypatch.setattr(AdamW, "step", lambda own, **factor: next(calls) > 0 or honest(own, **factor))
    result = train_llm("--steps", 2, "--out", tmp_path, status=1)
    assert result["message"].startswith("Rank 0 updated the decoder's weights in fp32 wrongly")


@pytest.mark.parametrize(
    ("is_frozen", "flags", "status"), [(False, (), 0), (True, (), 1), (True, ("--learning-rate", 1e-9), 0)]
)
def test_the_loss_must_fall_on_the_default_data_and_schedule(tmp_path, monkeypatch, is_frozen, flags, status):
    if is_frozen:  # but for the small model's single step
        monkeypatch.setattr(Hyperparameters, "rate_at", lambda own, step: float(own.steps == 1))
    result = train_llm("--steps", 20, *flags, "--out", tmp_path, status=status)
    assert ("the loss went from" in (result["message"] or "")) == (status == 1)


def test_ranks_files_that_changed_places_are_refused(tmp_path):
    train_llm("--steps", 1, "--save-every", 1, "--ranks", 2, "--batch", 1, "--out", tmp_path)
    first, second = sorted(tmp_path.glob("checkpoint-1/*.distcp"))
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    refusal = train_llm("--resume", "--steps", 2, "--ranks", 1, "--out", tmp_path, status=2)
    assert "not those that were saved" in refusal


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A checkpoint of format 1."""
    checkpoint = shutil.copytree(STORED, tmp_path / "out") / "checkpoint-2"
    monkeypatch.setitem(shape.SIZES, "tiny", saved.read_state(checkpoint).identity.model)
    return checkpoint


def test_a_stored_checkpoint_resumes(stored):
    result = train_llm("--resume", "--steps", 3, "--out", stored.parent)
    assert load_run(result["record"]).checks[0].measurements == []  # its one step is no speed
    assert result["first_loss"] == pytest.approx(5.542343, rel=1e-5)


class _Code:
    def __reduce__(self):
        return (os.getpid, ())


def _flip_a_weight(content):
    one = torch.tensor(1.0).numpy().tobytes()[2:]  # the upper half of a gain
    return content.replace(one, bytes([one[0] ^ 1, one[1]]), 1)


def _flip_two_signs(content):
    one = torch.tensor(1.0).numpy().tobytes()[2:]
    return content.replace(one, bytes([one[0], one[1] ^ 0x80]), 2)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("__0_0.distcp", _flip_two_signs, "not those that were saved"),
        ("state.json", lambda content: content.replace(b'2,"checksum', b'0,"checksum'), "is damaged"),
        ("__0_0.distcp", _flip_a_weight, "not those that were saved"),
        ("__0_0.distcp", lambda content: content[:5000], "is damaged"),
        (".metadata", lambda _: pickle.dumps(_Code()), "its index names posix.getpid"),
        ("state.json", lambda content: content[:50], "is damaged"),
        ("state.json", lambda _: b'{"format": 2}', "Upgrade nodeproof"),
    ],
)
def test_a_damaged_checkpoint_is_refused(stored, name, change, words):
    (stored / name).write_bytes(change((stored / name).read_bytes()))
    assert words in train_llm("--resume", "--steps", 3, "--out", stored.parent, status=2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--size 70b", "70,553,706,496 parameters x 16 bytes / 1 = 1,051.3 GiB"),
        ("--size 7b", "unknown size"),
        ("--precision fp8", "cannot train in fp8 on the CPU"),
        ("--tensor 2", "must divide the 1 rank"),
        ("--learning-rate nan", "positive number"),
        ("--resume", "holds no checkpoint"),
        ("--text /absent", "/absent"),
        ("--text {short}", "holds 3 bytes, and one sequence needs 17"),
    ],
)
def test_bad_input(tmp_path, flags, words):
    (short := tmp_path / "short").write_text("Hi\n")
    assert words in train_llm(*flags.format(short=short).split(), "--out", tmp_path / "out", status=2)
