"""However a command ends, its exit status keeps its meaning."""

import os
import signal
import subprocess

import pytest
from helpers.commandline import COMMAND, environment, first_on_path, nodeproof

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "ImportError"])
def test_trouble_in_the_first_imports_is_incomplete(tmp_path, error):
    (tmp_path / "typer.py").write_text(f"raise {error}")
    done = nodeproof("list", env=first_on_path(tmp_path))
    assert (done.returncode, "Traceback" in done.stderr) == (3, error == "ImportError")


def test_ctrl_c_while_input_is_read_is_incomplete(tmp_path):
    os.mkfifo(log := tmp_path / "log")
    with subprocess.Popen([*COMMAND, "triage", log], env=environment(), stderr=subprocess.PIPE, text=True) as process:
        with log.open("w"):  # which returns once the command has opened it too
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("nodeproof: interrupted\n", 3)


def test_help_is_whole():
    done = nodeproof("-h")
    assert (done.returncode, "..." in done.stdout.partition("Commands:")[2]) == (0, False)
    assert "--only" in nodeproof("check", "-h").stdout


def test_a_signal_within_generated_code_is_incomplete_too(tmp_path):
    (tmp_path / "typer.py").write_text("import signal; exec('signal.raise_signal(signal.SIGTERM)')")
    done = nodeproof("list", env=first_on_path(tmp_path))
    assert (done.returncode, done.stderr) == (3, "nodeproof: interrupted\n")
