"""Every name that release 0.1.0 documented is still taken."""

import json
import re

import pytest
from helpers.commandline import ROOT
from helpers.release import RELEASE
from typer.testing import CliRunner

from nodeproof.cli.app import build_app
from nodeproof.runner.config import load_options

FLAGS = json.loads((RELEASE / "flags.json").read_text())
CHECKS = json.loads((RELEASE / "checks.json").read_text())
LIMITS = json.loads((RELEASE / "limits.json").read_text())


def output_of(*words):
    ended = CliRunner().invoke(build_app(words[0]), words)
    assert ended.exit_code == 0, ended.output
    return ended.stdout


@pytest.fixture(scope="module")
def listing():
    return json.loads(output_of("list", "--json"))


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    shown = re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", output_of(*command.split(), "--help"))
    assert set(FLAGS[command]) <= set(shown)


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_keeps_its_metrics_and_their_units(listing, name):
    check = next(check for check in listing["checks"] if check["name"] == name)
    units = {metric["name"]: metric["unit"] for metric in check["metrics"]}
    assert CHECKS[name]["metrics"].items() <= units.items()


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_takes_its_settings_with_their_old_defaults(tmp_path, name):
    settings = CHECKS[name]["settings"] | {"deadline": 60}
    (tmp_path / "settings.yaml").write_text(json.dumps({"checks": {name: settings}}))
    assert load_options(tmp_path / "settings.yaml").checks[name] == settings


def test_the_settings_file_takes_every_key_and_limit(tmp_path):
    keys = {"level": "soak", "duration": "12h", "only": ["gpu"], "skip": ["gpu.mem*"], "strict": True, "seed": 7}
    (tmp_path / "settings.yaml").write_text(json.dumps(keys | {"inject": "bit-flip", "limits": LIMITS}))
    options = load_options(tmp_path / "settings.yaml")
    assert {key: getattr(options, key) for key in keys} == keys | {"duration": 12 * 3600}
    assert {name: getattr(options.limits, name) for name in LIMITS} == LIMITS


@pytest.mark.parametrize("path", sorted((RELEASE / "settings").iterdir()), ids=lambda path: path.stem)
def test_a_documented_settings_file_loads(path):
    assert load_options(path).checks


def test_the_documented_finding_codes_are_still_given():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    codes = (RELEASE / "finding-codes.txt").read_text().split()
    assert [code for code in codes if f'"{code}"' not in source] == []
