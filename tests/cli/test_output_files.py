"""The files that commands write."""

import json
import os
import shutil

import pytest
from helpers import h100
from helpers.commandline import nodeproof, passing_check
from helpers.fleet_runs import make_run, save_runs

from nodeproof.report.formats import FORMATS

pytestmark = pytest.mark.slow
EVERY_FORMAT = [flag for each in FORMATS.values() for flag in ("--out", f"report{each.endings[0]}")]


def test_a_dash_never_becomes_a_file(tmp_path):
    assert nodeproof("baseline", h100.RUN, "--out", "-", cwd=tmp_path).returncode == 2
    assert list(tmp_path.iterdir()) == []


def test_a_report_s_default_name_suits_its_format(tmp_path):
    assert nodeproof("report", h100.RUN, "--format", "CSV", cwd=tmp_path).returncode == 0
    assert [(path.name, path.read_text()[:5]) for path in tmp_path.iterdir()] == [("report.csv", "node,")]


@pytest.mark.parametrize("command", ["report runs --out", "baseline runs --out", "info --record"])
@pytest.mark.parametrize("name", ["runs/a.json", "hosts.txt"])
def test_no_command_replaces_a_run_or_a_file_of_the_user_s(tmp_path, command, name):
    (tmp_path / "runs").mkdir()
    shutil.copy(h100.RUN, tmp_path / "runs/a.json")
    (tmp_path / "hosts.txt").write_text("n1\n")
    before = (tmp_path / name).read_bytes()
    assert nodeproof(*command.split(), name, cwd=tmp_path).returncode == 2
    assert (tmp_path / name).read_bytes() == before


def test_a_baseline_is_never_replaced(tmp_path):
    assert [nodeproof("baseline", h100.RUN, cwd=tmp_path).returncode for _ in range(2)] == [0, 2]
    assert nodeproof("report", h100.RUN, "--out", "nodeproof-baseline.json", cwd=tmp_path).returncode == 2


def test_a_report_replaces_its_own_in_every_format_and_a_full_disk_hides_no_fault(tmp_path):
    runs = [make_run(f"n{number}", speed={("gpu.gemm", 1): 0.5} if number else {}) for number in range(2)]
    save_runs(tmp_path, runs)
    assert [nodeproof("report", ".", *EVERY_FORMAT, cwd=tmp_path).stderr for _ in range(2)] == ["", ""]
    full = nodeproof("report", tmp_path, "--format", "csv", "--out", "/dev/full", "--json")
    assert (full.returncode, json.loads(full.stdout)["verdict"]) == (1, "fail")
    assert nodeproof("report", h100.RUN, "--format", "csv", "--out", "/dev/full").returncode == 2
    assert [nodeproof("report", runs, "--out", "/proc/a.html").returncode for runs in (tmp_path, h100.RUN)] == [1, 2]


def test_names_that_are_no_unicode_spoil_no_output(tmp_path):
    folder = tmp_path / os.fsdecode(b"r\xe9s")
    assert nodeproof("check", *passing_check(tmp_path), "--out", folder).returncode == 0
    (folder / "a.json").write_text(json.dumps({**json.loads(h100.RUN.read_text()), "node": "a\ud800"}))
    (folder / "empty.json").touch()
    done = nodeproof("report", folder, *EVERY_FORMAT, "--json", cwd=folder)
    assert (done.returncode, done.stderr) == (3, "")
    assert "a\\ud800" in [node["node"] for node in json.loads(done.stdout)["nodes"]]


def test_triage_names_the_command_for_a_saved_run():
    done = nodeproof("triage", h100.RUN)
    assert (done.returncode, "nodeproof diagnose" in done.stderr) == (2, True)
