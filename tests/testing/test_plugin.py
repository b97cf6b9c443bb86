import os
import random
import re
import shlex
import subprocess
import sys
import tomllib

import pytest
from helpers.commandline import ROOT, environment

pytestmark = pytest.mark.slow

PLUGIN = "nodeproof.testing.plugin"
DRAWS = """
import random, numpy, pytest
AT_IMPORT = random.random()

@pytest.fixture(scope="module")
def wide():
    return random.random()

@pytest.fixture
def narrow():
    return random.random()

def test_first(wide):
    random.random()

@pytest.mark.parametrize("word", ["a b", "it's"])
def test_second(wide, narrow, word):
    pytest.fail(f"drew <{AT_IMPORT} {wide} {narrow} {random.random()} {numpy.random.rand()}>", pytrace=False)
"""
CRASH = """
import os, random, pathlib
def test_crash():
    pathlib.Path("drawn").write_text(str(random.random()))
    os._exit(9)
"""


@pytest.fixture
def project(tmp_path):
    def run(source, *arguments):
        (tmp_path / "test_it.py").write_text(source)
        return again(shlex.join([sys.executable, "-m", "pytest", "-p", PLUGIN, "-q", *arguments]))

    def again(command):
        env = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        done = subprocess.run(shlex.split(command), cwd=tmp_path, env=env, capture_output=True, text=True, timeout=200)
        return done.returncode, done.stdout + done.stderr

    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --strict-markers\n")
    run.again = again
    return run


XDIST = ("-p", "xdist.plugin", "-n", "2")


def draws(output):
    return re.findall(r"^drew <(.*)>", output, re.MULTILINE)


def commands(output):
    return [line for line in output.splitlines() if " -m pytest " in line]


def test_it_is_inert_until_switched_on(project, tmp_path):
    source = """
import random, sys, pytest
random.seed(5)
@pytest.mark.nodeproof_seed(1)
def test_it():
    assert random.random() == random.Random(5).random()
    assert not {"numpy", "torch"} & set(sys.modules)
"""
    status, output = project(source)
    assert status == 0, output
    assert "nodeproof" not in output
    assert not list(tmp_path.rglob("seeds.log"))


@pytest.mark.parametrize("workers", [(), XDIST], ids=["alone", "xdist"])
def test_the_printed_command_repeats_a_failure(project, workers):
    _, output = project(DRAWS, "--nodeproof-seed=random", *workers)
    assert len(set(draws(output))) == len(commands(output)) == 2
    repeated = [draw for command in commands(output) for draw in draws(project.again(command)[1])]
    assert sorted(repeated) == sorted(draws(output))


def test_runs_differ_unless_the_run_seed_is_given(project, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\nnodeproof_seed = random\n")
    first, second = project(DRAWS)[1], project(DRAWS)[1]
    assert draws(first) != draws(second)
    assert draws(project(DRAWS, re.search(r"--nodeproof-run-seed=\d+", first)[0])[1]) == draws(first)
    assert not commands(project(DRAWS, "--nodeproof-seed=off")[1])


def test_a_mark_beats_the_flag_and_a_late_torch_is_seeded(project):
    source = """
import random, sys, numpy, pytest
def check(seed):
    import torch
    assert random.random() == random.Random(seed).random()
    assert numpy.random.rand() == numpy.random.RandomState(seed).rand()
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(seed))
def test_flag(nodeproof_seed):
    assert "torch" not in sys.modules and nodeproof_seed == 7
    check(7)
@pytest.mark.nodeproof_seed(0)
def test_mark(nodeproof_seed):
    assert nodeproof_seed == 0
    check(0)
"""
    status, output = project(source, "--nodeproof-seed=7")
    assert status == 0, output


def drawn_by(command):
    return str(random.Random(int(re.search(r"--nodeproof-seed=(\d+)", command)[1])).random())


def test_the_seed_survives_a_crash(project, tmp_path):
    status, output = project(CRASH, "--nodeproof-seed=random")
    log = tmp_path / ".pytest_cache/d/nodeproof/seeds.log"
    assert status == 9
    assert os.fspath(log) in output
    assert drawn_by(log.read_text()) == (tmp_path / "drawn").read_text()


def test_a_crashed_worker_gets_its_command(project, tmp_path):
    _, output = project(CRASH, "--nodeproof-seed=random", "--nodeproof-seed-log=mine", *XDIST)
    assert commands(output) == (tmp_path / "mine").read_text().splitlines()
    assert drawn_by(commands(output)[0]) == (tmp_path / "drawn").read_text()


@pytest.mark.parametrize("workers", [(), XDIST], ids=["alone", "xdist"])
def test_repeats_measure_flakiness(project, workers):
    source = """
import random, pytest
@pytest.mark.parametrize("odds", [0.5])
def test_coin(odds):
    assert random.random() < odds
def test_steady():
    pass
"""
    _, output = project(source, "--nodeproof-repeat=40", "--nodeproof-run-seed=1", *workers)
    failed = int(re.search(r"test_it.py::test_coin\[0.5\]: (\d+) of 40 failed", output)[1])
    assert 10 < failed == len(commands(output)) < 30
    assert "1 of 2 tests never failed" in output
    assert "1 failed in" in project.again(commands(output)[0])[1]


@pytest.mark.parametrize(
    "argument",
    ["--nodeproof-seed=soon", "--nodeproof-seed=4294967296", "--nodeproof-repeat=0", "--nodeproof-seed-log=no/such"],
)
def test_bad_usage_is_named(project, argument):
    status, output = project("def test_it(): pass", "--nodeproof-seed=1", argument)
    assert status == pytest.ExitCode.USAGE_ERROR
    assert argument.split("=")[0] in output
    assert "Traceback" not in output


def test_a_bad_mark_fails_only_its_test(project):
    source = "import pytest\n@pytest.mark.nodeproof_seed('x')\ndef test_bad(): pass\ndef test_good(): pass"
    _, output = project(source, "--nodeproof-seed=1")
    assert "the mark nodeproof_seed takes a whole number" in output
    assert "1 passed, 1 error" in output


def test_the_entry_point_is_named_as_its_module():
    """Otherwise `-p`, which an uninstalled checkout needs, would register an installed plug-in twice."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["pytest11"] == {PLUGIN: PLUGIN}
