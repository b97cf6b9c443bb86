"""Standard streams that are closed, full or left by their reader."""

import os
import subprocess
import sys

import pytest
from helpers.commandline import COMMAND, FIXTURES, environment, passing_check

pytestmark = pytest.mark.slow

FAULT = ("triage", FIXTURES / "node/kernel-log/02-fell-off-the-bus/kernel.log")


def status_with(arguments, redirections="", **streams):
    command = ["sh", "-c", f'exec "$@" {redirections}', "sh", *COMMAND, *map(str, arguments)]
    done = subprocess.run(command, env=environment(), text=True, **{"stderr": subprocess.PIPE, **streams})
    assert "Traceback" not in (done.stderr or "")
    return done.returncode, done.stderr


def test_a_reader_that_leaves_changes_no_exit_status(tmp_path):
    healthy = ("check", *passing_check(tmp_path))
    reader, writer = os.pipe()
    os.close(reader)
    commands = [healthy, (*healthy, "--json"), ("list",), ("sb", "version"), FAULT, ("triage", "absent")]
    assert [status_with(words, stdout=writer, stderr=writer)[0] for words in commands] == [0, 0, 0, 0, 1, 2]
    os.close(writer)


def test_streams_that_a_daemon_closed_change_no_exit_status(tmp_path):
    healthy = ("check", *passing_check(tmp_path))
    assert status_with(healthy, "<&- >&- 2>&-")[0] == 0
    status, errors = status_with(("triage", "-"), "<&-")
    assert (status, errors.startswith("nodeproof: standard input: is empty")) == (2, True)


def test_output_that_was_lost_is_no_pass_and_hides_no_fault(tmp_path):
    healthy = ("check", *passing_check(tmp_path))
    status, errors = status_with(healthy, "> /dev/full")
    assert status == 2
    assert "standard output cannot be written: No space left on device" in errors
    assert status_with(FAULT, "> /dev/full")[0] == 1


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_pipe_that_does_not_block_loses_nothing(unbuffered):
    script = "from nodeproof.cli.streams import guard_streams; guard_streams(); print('x' * 1_000_000)"
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with subprocess.Popen([sys.executable, "-c", script], env=environment(PYTHONUNBUFFERED=unbuffered), stdout=writer):
        os.close(writer)
        with os.fdopen(reader) as pipe:
            assert len(pipe.read()) == 1_000_001
