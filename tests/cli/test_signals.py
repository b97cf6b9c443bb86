"""What a command leaves behind when a signal ends it."""

import signal
import subprocess
import time

import pytest
from helpers.commandline import COMMAND, environment

pytestmark = pytest.mark.slow


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_check_leaves_no_temporary_folder(tmp_path, number):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    (tmp_path / "c.yaml").write_text("checks: {net.collectives: {seconds: 600}}")
    command = [*COMMAND, "check", "--only", "net.collectives", "--config", tmp_path / "c.yaml"]
    with subprocess.Popen(command, env=environment(TMPDIR=str(scratch)), stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: list(scratch.glob("nodeproof-*/nodeproof-*")))
        finally:
            process.send_signal(number)
    wait_until(lambda: not list(scratch.glob("nodeproof-*")))
