"""The generated pages are current, and `nodeproof list` says what they say."""

import json

import pytest
from helpers.commandline import ROOT
from typer.testing import CliRunner

from nodeproof.cli import reference
from nodeproof.cli.app import build_app
from nodeproof.suite.registry import all_checks
from nodeproof.superbench.benchmarks import BENCHMARKS

PAGES = ROOT / "docs" / "reference"


def listed(*flags):
    return CliRunner().invoke(build_app("list"), ["list", *flags], catch_exceptions=False).stdout


def test_the_committed_pages_are_what_the_generator_writes(tmp_path):
    reference.write_pages(tmp_path)
    for name in reference.PAGES:
        written = (tmp_path / name).read_text()
        assert (PAGES / name).read_text() == written, "run: python -m nodeproof.cli.reference docs/reference"


def test_list_prints_the_page_of_checks():
    assert listed("--markdown") == reference.checks_page()


def test_folding_loses_no_superbench_benchmark():
    page = reference.superbench_page()
    assert [name for name in BENCHMARKS if f"`{name}`" not in page] == []


def test_the_json_listing_gives_each_metrics_area_and_role():
    checks = {check["name"]: check for check in json.loads(listed("--json"))["checks"]}
    metric = checks["gpu.gemm"]["metrics"][0]
    assert (metric["area"], metric["role"]) == ("compute", "speed")


@pytest.mark.parametrize("flags", [[], ["--json"], ["--markdown"]])
def test_every_listing_has_the_limits_and_why_a_check_runs_only_by_name(flags):
    text = listed(*flags)
    assert "slow_fail" in text
    assert all_checks()["model.inference"].why_by_name in text
