import gzip
import json
from functools import partial

import pytest
from helpers.bert_parts import invoke

from nodeproof.errors import InputError
from nodeproof.ingest.mlperf import read_log
from nodeproof.report.mlperf_scores import REQUIRED_RUNS


def record(key, value=None, seconds=0, **metadata):
    return ":::MLLOG " + json.dumps({"time_ms": 1000 * seconds, "key": key, "value": value, "metadata": metadata})


def log_text(seconds=600, ranks=4, status="success", platform="1xBox", benchmark="bert", start=0):
    note = partial(record, seconds=start)
    lines = ["Beginning trial 1", *[note("init_start")] * ranks, note("submission_benchmark", benchmark)]
    lines += [
        note("submission_org", "Org"),
        note("submission_platform", platform),
        note("run_start", seconds=start + 30),
    ]
    lines += [note("loss", float("nan")), note("eval_accuracy", 0.7201), note("train_samples", 2_400_000)]
    return "\n".join([*lines, note("run_stop", seconds=start + 30 + seconds, status=status), ""])


def write_runs(folder, times, name="result_{}.txt", **options):
    """In the order in which they ran. None did not reach the target."""
    folder.mkdir(exist_ok=True)
    paths = [folder / name.format(run) for run in range(len(times))]
    for run, (path, seconds) in enumerate(zip(paths, times, strict=True)):
        path.write_text(log_text(seconds or 1, status="success" if seconds else "aborted", start=run, **options))
    return paths


def scored(*paths):
    return [score["seconds"] for score in report(*paths)["scores"]]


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
        status = "aborted" if run == 9 else "success"
        (tmp_path / f"result_{run}.txt").write_text(log_text(seconds, status=status, start=run))
    (score,) = report(tmp_path)["scores"]
    assert [score[key] for key in ("organisation", "platform", "runs", "seconds")] == ["Org", "1xBox", 10, 630]
    (tmp_path / "result_0.txt").write_text(log_text(status="aborted"))
    assert report(tmp_path)["scores"] == []


def test_each_folder_is_a_result_of_its_own(tmp_path):
    write_runs(tmp_path / "a", [1118] * 10)
    write_runs(tmp_path / "a", [1118] * 10, name="launcher_{}.log")
    write_runs(tmp_path / "b", [348] * 10)
    assert scored(tmp_path / "a", tmp_path / "b") == [1118, 348]
    assert scored(*write_runs(tmp_path / "c", [1] * 5), *write_runs(tmp_path / "d", [1] * 5)) == []


def test_gathered_logs_of_two_systems_are_not_mixed(tmp_path):
    write_runs(tmp_path, [100] * 10, name="a{}.log", platform="a")
    write_runs(tmp_path, [200] * 10, name="b{}.log", platform="b")
    assert scored(tmp_path) == [100, 200]


@pytest.mark.parametrize("difference", ["platform", "gpus", "batch"])
def test_submitted_logs_of_two_systems_are_not_mixed(tmp_path, difference):
    options = {"platform": {"platform": "b"}, "gpus": {"ranks": 8}, "batch": {}}[difference]
    ours = write_runs(tmp_path, [100] * 5)
    theirs = write_runs(tmp_path, [200] * 5, name="result_1{}.txt", **options)
    for path in [*ours, *theirs]:
        batch = 768 if difference == "batch" and path in theirs else 448
        path.write_text(record("global_batch_size", batch, seconds=9) + "\n" + path.read_text())
    assert scored(tmp_path) == []


def test_a_run_that_lost_a_line_or_died_early_stays_in_its_result(tmp_path):
    paths = write_runs(tmp_path, [100] * 10, ranks=64)
    paths[0].write_text(record("submission_benchmark", "bert"))
    paths[1].write_text(log_text(100, ranks=63, start=1))
    assert scored(tmp_path) == [100]


@pytest.mark.parametrize(("runs", "expected"), [(5, []), (10, [10])])
def test_a_copy_is_no_further_run(tmp_path, runs, expected):
    for path in write_runs(tmp_path, [100] * runs):
        path.with_suffix(".txt.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.with_stem(f"{path.stem}_copy").write_bytes(path.read_bytes())
    assert [score["runs"] for score in report(tmp_path)["scores"]] == expected


@pytest.mark.parametrize(
    ("benchmark", "times", "expected"),
    [
        ("bert", [100] * 9, []),
        ("bert", [900, 900, *[100] * 10], [100]),  # the windows score 200, 100 and 100
        ("bert", [*[100] * 9, 900, 900, 900], [200]),
        ("bert", [None, None, *[100] * 10], [100]),
        ("bert", [*[100] * 5, None, None, *[100] * 5], []),
        ("resnet", [1, 20, 30, 40, None], [30]),
        ("gpt3", [1, 20, 300], [20]),
        ("unet3d", [*[1] * 4, *[50] * 32, *[None] * 4], [50]),
        ("unet3d", [50] * 39, []),
        ("unheard_of", [50] * 10, []),
    ],
)
def test_the_benchmark_sets_the_window_of_runs(tmp_path, benchmark, times, expected):
    write_runs(tmp_path, times, benchmark=benchmark)
    assert scored(tmp_path) == expected


def test_a_score_is_scaled(tmp_path):
    paths = write_runs(tmp_path, [600] * 10)
    (tmp_path / "scaling.json").write_text('{"scaling_factor": 1.05}')
    assert scored(*paths) == scored(tmp_path) == [630]
    assert "scaled by 1.05" in invoke("report", *paths).stdout
    (tmp_path / "scaling.json").write_text('{"scaling_factor": 0}')
    with pytest.raises(InputError, match=r"scaling\.json: does not give"):
        report(*paths)


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", ["bert", "ssd", "unet3d"])
def test_scores_equal_mlperfs_own(tmp_path, benchmark):
    from mlperf_logging.benchmark_meta import get_result_file_counts
    from mlperf_logging.result_summarizer.result_summarizer import _compute_olympic_average

    counts = get_result_file_counts("training")
    assert all(counts[name] == runs for name, runs in REQUIRED_RUNS.items() if name in counts)
    times = [100 + run * run for run in range(counts[benchmark] - 1)]
    write_runs(tmp_path, [*times, None], benchmark=benchmark)
    theirs = _compute_olympic_average(times, 1, 4 if benchmark == "unet3d" else 1)
    assert scored(tmp_path) == [pytest.approx(theirs, abs=1e-3)]


@pytest.mark.parametrize(("epoch_num", "sequences"), [(3_000_000, 3_000_000), (1, None)])
def test_a_budget_of_samples_is_not_what_was_trained_on(tmp_path, epoch_num, sequences):
    lines = [record("submission_benchmark", "bert"), record("run_start"), record("train_samples", 4_000_000)]
    lines += [record("eval_accuracy", 0.7204, epoch_num=epoch_num), record("run_stop", seconds=9, status="success")]
    (path := tmp_path / "a.log").write_text("\n".join(lines))
    assert read_log(path).sequences == sequences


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
