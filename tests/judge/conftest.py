import pytest
from helpers.fleet_runs import write_summary

from nodeproof.judge.fleet.diagnose import diagnose
from nodeproof.judge.saved import load_fleet


@pytest.fixture
def judged(tmp_path):
    """The diagnosis of SuperBench records."""
    return lambda records: diagnose(load_fleet([write_summary(tmp_path / "summary.jsonl", records)])).diagnosis
