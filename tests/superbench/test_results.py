"""The `result` commands. The expected files of the cases are what SuperBench 0.12.0 wrote."""

import gzip
import json
import math
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import yaml
from helpers.commandline import FIXTURES, nodeproof

from nodeproof.superbench import time_limit
from nodeproof.superbench.analysis import workbook

CASES = FIXTURES / "superbench" / "cases"
GENERATE = ("result", "generate-baseline", "-d", "raw.jsonl", "-sr", "rules.yaml", "--output-dir", "o")
NODES = [
    {"node": "a", "b/bw:0": 100.0, "b/bw:1": 101.0, "b/return_code": 0},
    {"node": "b", "b/bw:0": 50.5, "b/bw:1": 99.0, "b/return_code": 0},
    {"node": "c", "b/bw:0": 102.0, "b/bw:1": 98.0, "b/return_code": 1},
]


def rule(function="value", criteria="lambda x:x<60", metrics="b/bw", **more):
    return {"function": function, "criteria": criteria, "categories": "C", "metrics": metrics, **more}


def write(rules, nodes=NODES, name="rules.yaml"):
    Path("raw.jsonl").write_text("".join(json.dumps(node) + "\n" for node in nodes))
    Path(name).write_text(yaml.safe_dump({"superbench": {"rules": rules}}, sort_keys=False))


@pytest.fixture
def diagnose(sb):
    def run(rules, nodes=NODES, *flags, baseline=None, format="json"):
        write(rules, nodes)
        Path("b.json").write_text(json.dumps(baseline or {}))
        words = f"result diagnosis -d raw.jsonl -r rules.yaml -b b.json --output-dir o --output-file-format {format}"
        ended = sb(*words.split(), *flags)
        if format == "json" and ended.status != 2:
            ended.rows = {row["index"]: row for row in json.loads(Path("o/diagnosis_summary.json").read_text())}
        return ended

    return run


def replay(sb, case, folder):
    shutil.copytree(case, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    assert sb(*(case / "cmd").read_text().split()).status == 0
    (written,), (expected,) = (folder / "out").iterdir(), case.glob("expected.*")
    assert written.read_text() == expected.read_text()
    shutil.rmtree(folder / "out")


@pytest.mark.parametrize("case", sorted(CASES.iterdir()), ids=lambda case: case.name)
def test_the_output_is_superbenchs_to_the_byte(sb, case, tmp_path):
    replay(sb, case, tmp_path)


def test_the_shared_cases_too(sb, shared, tmp_path):
    for case in (shared / "cases" / "superbench").iterdir():
        replay(sb, case, tmp_path)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=2).encode(),
        lambda text: "\n".join(
            json.dumps({key: str(value) for key, value in json.loads(line).items()}) for line in text.splitlines()
        ).encode(),
    ],
)
def test_a_file_gives_the_same_however_it_was_saved(sb, save):
    case = CASES / "01-variance-directions"
    Path("raw.jsonl").write_bytes(save((case / "raw.jsonl").read_text()))
    for name in ("rules.yaml", "baseline.json"):
        Path(name).write_bytes((case / name).read_text().replace("\n", "\r\n").encode("utf-16"))
    assert sb(*(case / "cmd").read_text().split()).status == 0
    assert Path("out/diagnosis_summary.json").read_text() == (case / "expected.json").read_text()


def test_a_lost_line_is_named_and_the_rest_judged_but_never_with_success(sb):
    write({"r": rule()})
    Path("raw.jsonl").write_text(Path("raw.jsonl").read_text()[:-20])
    ended = sb("result", "diagnosis", "-d", "raw.jsonl", "-r", "rules.yaml", "--output-file-format", "md")
    assert ended.status == 3 and "raw.jsonl, line 3" in ended.errors and "1 of 2 nodes rejected" in ended.errors


@pytest.mark.parametrize(
    ("nodes", "metrics", "warning", "status"),
    [
        ([*NODES, {"node": "d"}], "b/bw", "d has no results at all", 3),
        ([*NODES, NODES[0] | {"node": "d", "b/bw:1": math.nan}], "b/bw", "d is accepted with no finite value", 3),
        ([*NODES, NODES[0]], "b/bw", "line 4: a is already on line 1", 0),
        (NODES, ["b/bw", ".*/bw"], "the pattern .*/bw selects no metric", 3),
        (NODES, ["b/bw", "b/retrun_code"], "Did you mean b/return_code?", 3),
    ],
)
def test_what_superbench_passes_in_silence_is_named(diagnose, nodes, metrics, warning, status):
    ended = diagnose({"r": rule(metrics=metrics)}, nodes)
    assert (ended.status, list(ended.rows)) == (status, ["b"]) and warning in ended.errors


def test_strict_fails_on_a_rejected_node(diagnose):
    assert diagnose({"r": rule()}).status == 0
    assert diagnose({"r": rule()}, NODES, "--strict").status == 1
    assert diagnose({"r": rule()}, NODES[:1], "--strict").status == 0


@pytest.mark.parametrize("function", ["value", "variance", "failure_check"])
@pytest.mark.parametrize("metrics", ["b/wb", []])
def test_a_rule_that_selects_nothing_is_bad_input_and_the_file_is_still_written(diagnose, function, metrics):
    assert diagnose({"r": rule(), "idle": rule(function, metrics=metrics)}).status == 2
    assert Path("o/diagnosis_summary.json").exists()


@pytest.mark.parametrize(
    ("others", "status"),
    [
        ({}, 2),
        ({"m": rule("multi_rules", "lambda l:l['r']>0", store=True)}, 2),
        ({"m": rule("multi_rules", "lambda l:1>2")}, 2),
        ({"other": rule(criteria="lambda x:x<0")}, 3),
        ({"other": rule(criteria="lambda x:x>0")}, 0),
        ({"m": rule("multi_rules", "lambda l:sum(l.values())>9")}, 0),
        ({"m": rule("multi_rules", "lambda l:l['r']>9", store=True), "n": rule("multi_rules", "lambda l:l['m']>0")}, 0),
    ],
)
def test_a_stored_rule_that_nothing_reads_passes_no_node(diagnose, others, status):
    assert diagnose({"r": rule(criteria="lambda x:x>0", store=True), **others}).status == status
    assert Path("o/diagnosis_summary.json").exists()


def test_a_summary_or_a_baseline_of_nothing_is_no_success(sb):
    of = {"statistics": "mean", "categories": "B"}
    summarise = ("result", "summary", "-d", "raw.jsonl", "-r", "rules.yaml")
    write({"r": of | {"metrics": "b/wb"}})
    assert sb(*summarise).status == 2
    write({"r": of | {"metrics": "b/bw"}}, [*NODES, {"node": "d"}])
    assert sb(*summarise).status == 3 and len(list(Path("outputs").iterdir())) == 2
    write({"r": of | {"metrics": "b/bw"}, "idle": of | {"metrics": "b/wb"}}, NODES[:2])
    assert sb(*GENERATE).status == 2


def test_a_baseline_from_failed_benchmarks_is_incomplete_and_none_is_replaced(sb):
    nodes = [{"node": str(bw), "b/bw": bw, "b/return_code": int(bw < 100)} for bw in (100, -1, 0)]
    write({"r": {"statistics": "mean", "categories": "B", "metrics": "b/bw"}}, nodes)
    assert sb(*GENERATE).status == 3
    write({"r": rule("variance", "lambda x:x<-0.05")}, nodes, name="limits.yaml")
    assert sb(*GENERATE, "-dr", "limits.yaml").status == 2
    assert json.loads(Path("o/baseline.json").read_text()) == {"b/bw": 33}
    Path("o/baseline.json").unlink()
    assert sb(*GENERATE, "-dr", "limits.yaml").status == 0


def test_a_report_replaces_only_our_own(diagnose):
    assert [diagnose({"r": rule()}).status for _ in range(2)] == [0, 0]
    Path("o/diagnosis_summary.json").write_text("mine")
    assert diagnose({"r": rule()}).status == 2 and Path("o/diagnosis_summary.json").read_text() == "mine"


def test_a_pattern_cannot_hang_a_command(sb, diagnose, monkeypatch):
    monkeypatch.setattr(time_limit, "_SECONDS", 0.03)
    nodes = [{"node": "a", "b/cpu_and_gpu0_by_dma_under_numa0_bw": 20}]
    endless = r"b/(\w+_?)+_lat"
    outcomes = [diagnose({"r": rule(metrics=endless)}, nodes), sb("benchmark", "list", "-n", "((.*)*)*!")]
    write({"r": {"statistics": "mean", "categories": "B", "metrics": "b/", "aggregate": endless}}, nodes)
    outcomes.append(sb(*GENERATE))
    assert all(ended.status == 2 and "takes too long" in ended.errors for ended in outcomes)


def test_a_workbook_refuses_more_rows_than_it_holds(diagnose, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", len(NODES))
    assert diagnose({"r": rule()}, format="excel").status == 2 and not Path("o/diagnosis_summary.xlsx").exists()
    assert diagnose({"r": rule()}, NODES[1:], format="excel").status == 0


@pytest.mark.parametrize(
    ("doubtful", "warning"),
    [
        (rule(stroe=True, note="ours"), "the key stroe is ignored. Did you mean store?"),
        (rule(metrics=[]), "`metrics` is empty"),
    ],
)
def test_a_slip_in_a_rule_is_named(diagnose, doubtful, warning):
    ended = diagnose({"r": doubtful}, NODES, "--strict")
    assert ended.status == 1 and f"rule r: {warning}" in ended.errors and ended.errors.count("warning:") == 1


def test_a_node_that_passes_by_dividing_zero_by_zero_is_named(diagnose):
    ratio = 'min(l["v"].values())/max(l["v"].values())<0.95'
    stored, dead = {"store": True, "categories": "V", "metrics": "b/bw"}, {"node": "d", "b/bw:0": 0, "b/bw:1": 0}
    ended = diagnose({"v": stored, "m": rule("multi_rules", f"lambda l:{ratio}")}, [*NODES, dead])
    assert (ended.status, list(ended.rows)) == (3, ["b"]) and "d passes the rule m only because" in ended.errors
    guarded = rule("multi_rules", f'lambda l:max(l["v"].values())>0 and {ratio}')
    assert diagnose({"v": stored, "m": guarded}, [*NODES, dead]).status == 0


def test_stored_counts_missing_values_and_the_order_of_rows(diagnose):
    rules = {
        "slow": rule("variance", "lambda x:x<-0.015", store=True, categories="Hidden"),
        "both": {"function": "multi_rules", "criteria": 'lambda l:l["slow"]>=1', "categories": "Slow"},
        "ran": rule("failure_check", "lambda x:x>0", "b/return_code", categories="Ran"),
    }
    nodes = [*NODES, {"node": "d", "b/bw:0": 100.0}]
    rows = diagnose(rules, nodes, baseline={"b/bw": "100"}).rows
    assert {node: row["diagnosis/category"] for node, row in rows.items()} == {
        "b": "Slow",
        "c": "Ran,Slow",
        "d": "FailedTest",
    }
    assert list(rows) == ["b", "c", "d"]
    assert rows["d"]["diagnosis/issue_details"] == "b/bw:1_miss,b/return_code_miss"
    assert (rows["b"]["b/bw:0"], rows["d"]["b/bw:1"]) == (-0.495, "N/A")


def test_a_bare_comparison_of_stored_values_rejects(diagnose):
    criteria = 'lambda l:min(l["v"].values())/max(l["v"].values())<0.95'
    stored = {"store": True, "categories": "V", "metrics": "b/bw"}
    assert list(diagnose({"v": stored, "m": rule("multi_rules", criteria)}).rows) == ["b"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (rule(criteria='lambda x:open("made","w") is None'), "may not hold"),
        (rule(criteria="lambda x:x.__class__>0"), "`x.__class__`"),
        (rule(criteria="lambda x:[y for y in x]"), "may not hold"),
        (rule(criteria="lambda x,y:x>y"), "one argument"),
        (rule(criteria="lambda x:x+1"), "true or false"),
        (rule(criteria="lambda x:" + "-" * 500 + "x>0"), "deep"),
        (rule(criteria="x>0"), "lambda"),
        (rule("varience"), "Did you mean variance?"),
        (rule("variance"), "b/bw:0 has no number in the baseline"),
        (rule("multi_rules", 'lambda l:l["later"]>0'), "'later'"),
        (rule(metrics="b/bw("), "no regular expression"),
        (rule(categories=["a", "b"]), "a single name"),
    ],
)
def test_a_bad_rule_is_refused_by_name(diagnose, bad, message):
    ended = diagnose({"mine": bad})
    assert ended.status == 2 and "rules.yaml, line 3: rule mine: " in ended.errors and message in ended.errors
    assert not Path("o").exists() and not Path("made").exists()


def test_markdown_is_superbenchs_table(diagnose):
    diagnose(
        {"r": rule("variance", "lambda x:x<-0.05"), "c": rule(metrics="b/return_code", criteria="lambda x:x>1")},
        baseline={"b/bw": 99.5},
        format="md",
    )
    assert Path("o/diagnosis_summary.md").read_text().splitlines() == [
        "| index | Category | Defective Details | b/bw:0 | b/bw:1 | b/return_code |",
        "| --- | --- | --- | --- | --- | --- |",
        "| b | C | b/bw:0(B/L: 99.5000 VAL: 50.5000 VAR: -49.25% Rule:lambda x:x<-0.05) | -49.25% | -0.5% | 0 |",
    ]


@pytest.mark.parametrize(("format", "text"), [("json", "[]"), ("jsonl", ""), ("md", ""), ("html", "")])
def test_no_rejects(diagnose, format, text):
    assert diagnose({"r": rule(criteria="lambda x:x<0")}, format=format).status == 0
    assert Path(f"o/diagnosis_summary.{format}").read_text() == text


def test_user_text_stays_text(diagnose):
    name = "=1+1|<b>[a](b)\x07"
    arguments = {"r": rule("variance", "lambda x:x<-0.05")}, [NODES[1] | {"node": name}, {"node": "d", "b/bw:1": 99}]
    for format in ("md", "html", "excel"):
        assert "\x07" not in diagnose(*arguments, baseline={"b/bw": 100}, format=format).errors
    assert r"| =1+1\|&lt;b>[a]\(b)\x07 |" in Path("o/diagnosis_summary.md").read_text()
    assert r"<td>=1+1|&lt;b&gt;[a](b)\x07</td>" in Path("o/diagnosis_summary.html").read_text()
    raw, rejected = book = openpyxl.load_workbook("o/diagnosis_summary.xlsx")
    assert book.sheetnames == ["Raw Data", "Not Accept"]
    assert list(raw.values)[1:] == [(name.replace("\x07", r"\x07"), 50.5, 99, 0), ("d", None, 99, None)]
    assert raw["A2"].data_type == rejected["A2"].data_type == "s"
    assert (rejected["D2"].value, rejected["D2"].number_format) == (-0.495, "0.00%")
    assert rejected["D2"].font.b and not rejected["E2"].font.b


def test_summaries(sb):
    pooled = {"statistics": ["p90", "std"], "categories": "<B>", "metrics": "b/bw", "aggregate": True}
    write({"r": pooled})
    for format in ("excel", "html"):
        assert (
            sb(
                *f"result summary -d raw.jsonl -r rules.yaml --output-dir o --output-file-format {format}".split()
            ).status
            == 0
        )
    values = [node[key] for node in NODES for key in ("b/bw:0", "b/bw:1")]
    assert list(openpyxl.load_workbook("o/results-summary.xlsx")["Summary"].values) == [
        ("<B>", "b/bw", "p90", round(np.percentile(values, 90), 2)),
        ("<B>", "b/bw", "std", round(np.std(values, ddof=1), 2)),
    ]
    assert Path("o/results-summary.html").read_text().startswith("<h2>&lt;B&gt;</h2>\n<table>")
    for bad in ("p0", "p100", "p99.9", "median"):
        write({"r": pooled | {"statistics": bad}})
        assert sb("result", "summary", "-d", "raw.jsonl", "-r", "rules.yaml").status == 2


def test_a_mean_baseline_keeps_given_entries_and_its_own_forms(sb):
    nodes = [node | {"b/tiny": 5e-5, "b/deterministic_loss": 1 / 3, "b/kept": 7.0} for node in NODES]
    write({"r": {"statistics": "mean", "categories": "B", "metrics": "b/"}}, nodes)
    Path("old.json").write_text('{"b/kept": 1.234, "other/x": 5}')
    assert sb(*GENERATE, "-b", "old.json").status == 3  # c failed
    assert Path("o/baseline.json").read_text().split()[2:-1:2] == (
        ["84.17,", "99.33,", f"{1 / 3},", "1.234,", f"{1 / 3},", "5e-05,", "5"]
    )


def test_a_regex_pools_a_baseline_under_the_full_names(sb):
    write({"r": {"statistics": "mean", "categories": "B", "metrics": "b/bw", "aggregate": r"bw:(\d+)"}})
    write({"r": rule("variance", "lambda x:x<-0.05")}, name="limits.yaml")
    assert sb(*GENERATE, "-dr", "limits.yaml").status == 3  # c failed
    assert Path("o/baseline.json").read_text() == '{\n  "b/bw:0": 100.00,\n  "b/bw:1": 100.00\n}'


def test_diagnosis_rules_see_only_the_pooled_names(sb):
    write({"r": {"statistics": "mean", "categories": "B", "metrics": "b/bw", "aggregate": True}})
    write({"r": rule(metrics="b/return_code")}, name="limits.yaml")
    ended = sb(*GENERATE, "-dr", "limits.yaml")
    assert ended.status == 2 and "that the summary rules choose" in ended.errors and "mean" not in ended.errors


@pytest.mark.slow
def test_the_real_command_line(tmp_path):
    assert nodeproof("sb", "version").stdout == '"0.12.0"\n'
    (tmp_path / "empty").touch()
    ended = nodeproof(
        "sb", "result", "summary", "-d", tmp_path / "empty", "-r", CASES / "10-summary-statistics/rules.yaml"
    )
    assert (ended.returncode, ended.stderr) == (2, f"nodeproof: {tmp_path / 'empty'}: is empty\n")
