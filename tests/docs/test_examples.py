"""The manual's Python examples run as they are printed."""

import json
import re

import pytest
from helpers import h100
from helpers.commandline import ROOT, nodeproof
from helpers.release import install_check

pytestmark = pytest.mark.slow


def example_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / "guide" / page).read_text(), re.DOTALL)[1]


def test_the_own_check_is_verified_and_saves_what_its_metric_declares(tmp_path):
    variables = install_check(tmp_path, example_in("own-checks.md")) | h100.recording(tmp_path)
    run = json.loads(nodeproof("check", "--only", "site.fill", "--json", env=variables).stdout)
    (measurement,) = run["checks"][0]["measurements"]
    assert (run["verdict"], measurement["area"], measurement["role"]) == ("pass", "memory", "speed")


def test_the_numerics_example(capsys):
    exec(example_in("numerics.md"), {})
    assert capsys.readouterr().out == "fp32\n"
