"""The files that commands write."""

import pytest
from helpers import h100
from helpers.commandline import nodeproof

pytestmark = pytest.mark.slow


def test_a_dash_never_becomes_a_file(tmp_path):
    assert nodeproof("baseline", h100.RUN, "--out", "-", cwd=tmp_path).returncode == 2
    assert list(tmp_path.iterdir()) == []


def test_a_report_s_default_name_suits_its_format(tmp_path):
    assert nodeproof("report", h100.RUN, "--format", "CSV", cwd=tmp_path).returncode == 0
    assert [(path.name, path.read_text()[:5]) for path in tmp_path.iterdir()] == [("report.csv", "node,")]
