import gzip
import json

import pytest
from helpers.bert_parts import invoke

from nodeproof.errors import InputError
from nodeproof.ingest.mlperf import read_log


def record(key, value=None, seconds=0, **metadata):
    return ":::MLLOG " + json.dumps({"time_ms": 1000 * seconds, "key": key, "value": value, "metadata": metadata})


def log_text(seconds=600, ranks=4, status="success", platform="1xBox"):
    lines = ["Beginning trial 1", *[record("init_start")] * ranks, record("submission_benchmark", "bert")]
    lines += [record("submission_org", "Org"), record("submission_platform", platform), record("run_start", seconds=30)]
    lines += [record("loss", float("nan")), record("eval_accuracy", 0.7201), record("train_samples", 2_400_000)]
    return "\n".join([*lines, record("run_stop", seconds=30 + seconds, status=status), ""])


def report(*arguments):
    return json.loads(invoke("report", *arguments, "--json").stdout)


def test_published_logs(shared):
    logs = report(shared / "data" / "mlperf")["logs"]
    figures = [(log["gpus"], log["time_to_train_seconds"], log["sequences_per_second_per_gpu"]) for log in logs]
    assert figures == [(64, 175.732, 280.2), (8, 1117.909, 285.1), (8, 347.703, 970.0)]


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace(":::", " 0: :::").encode(),  # as srun labels it
        lambda text: text.replace("}\n:::", "}:::", 2).encode(),  # ranks that write at once
    ],
)
def test_a_log_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "result_0.txt").write_bytes(saved(log_text()))
    assert invoke("report", path).stdout.split()[-6:] == ["4", "success", "10.00", "min", "0.7201", "1000.0"]


def test_what_a_log_does_not_say_is_not_guessed(tmp_path):
    (path := tmp_path / "a.log").write_text(log_text(ranks=1))
    assert (read_log(path).gpus, read_log(path).sequences_per_second_per_gpu) == (None, None)
    path.write_text(':::SYSJSON {"number_of_nodes": "2", "accelerators_per_node": 8}\n' + log_text(ranks=1))
    assert read_log(path).sequences_per_second_per_gpu == 250
    path.write_text(log_text().rpartition(":::MLLOG")[0])
    assert (read_log(path).status, read_log(path).time_to_train_seconds) == ("unfinished", None)


def test_ten_runs_give_a_score_unless_two_failed(tmp_path):
    for run, seconds in enumerate([100, *[600] * 4, *[660] * 4, 50]):
        (tmp_path / f"result_{run}.txt").write_text(log_text(seconds, status="aborted" if run == 9 else "success"))
    assert report(tmp_path)["scores"] == [{"organisation": "Org", "platform": "1xBox", "runs": 10, "seconds": 630}]
    (tmp_path / "result_0.txt").write_text(log_text(status="aborted"))
    assert report(tmp_path)["scores"] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (log_text()[:-20], "line 13: the MLPerf record is damaged or cut short"),
        (log_text() * 2, "line 22: a second run starts here"),
        (log_text(seconds=-5), "has no run_start before its run_stop"),
        (":::MLLOG " + "[" * 100_000, "line 1: the MLPerf record is damaged"),
    ],
    ids=range(4),
)
def test_a_bad_log_is_named(tmp_path, text, cause):
    (path := tmp_path / "a.log").write_text(text)
    with pytest.raises(InputError, match=rf"a\.log.* {cause}"):
        report(path)


def test_written_reports_keep_a_logs_text_as_text(tmp_path):
    (path := tmp_path / "a.log").write_text(log_text(platform="=1|<b>\x1b"))
    written = {"r.html": "=1|&lt;b&gt;\\x1b", "r.md": r"=1\|\<b\>", "r.csv": "'=1|<b>\\x1b", "r.json": "1000.0"}
    result = invoke("report", path, *(f"--out={tmp_path / name}" for name in written))
    assert "\x1b" not in result.stdout
    assert all(words in (tmp_path / name).read_text() for name, words in written.items())
    with pytest.raises(InputError, match="can be one of: html, markdown, csv, json"):
        invoke("report", path, "--out", tmp_path / "r.xlsx")
    with pytest.raises(InputError, match=r"r\.json: is not an MLPerf log"):
        invoke("report", path, tmp_path / "r.json")
