"""What the real commands show while they run, and in a narrow terminal."""

import fcntl
import os
import pty
import struct
import subprocess
import termios

import pytest
from helpers import h100
from helpers.commandline import COMMAND, environment, nodeproof, passing_check

pytestmark = pytest.mark.slow


def test_progress_counts_only_the_checks_that_run(tmp_path):
    done = nodeproof("check", "--only", "gpu.peer-copy, gpu.health,", env=h100.recording(tmp_path))
    assert [line.partition(" in ")[0] for line in done.stderr.splitlines()] == ["[1/1] gpu.health on gpu:0: done"]


def in_a_terminal(columns, *arguments, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 40, columns, 0, 0))
    env = environment(TERM="xterm", COLUMNS=str(columns), **variables)
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=env, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        try:
            while data := os.read(ours, 1 << 16):
                shown += data
        except OSError:  # which is how a terminal ends
            os.close(ours)
    return shown.decode()


def test_a_narrow_terminal_loses_nothing(tmp_path):
    shown = "".join(in_a_terminal(40, "info", **h100.recording(tmp_path)).split())
    assert "GPU-00000000-0000-0000-0000-000000000000" in shown
    shown = in_a_terminal(60, "stack", "nvidia/cuda:12.4.1-runtime-ubuntu22.04", "--driver", "550", "--gpu", "A100")
    assert 50 < max(map(len, shown.splitlines())) <= 60


@pytest.mark.parametrize(
    ("command", "first"), [(["check"], "of 1 checks done"), (["fleet", "--hosts", "localhost"], "0 with trouble")]
)
def test_the_live_view_gives_the_cursor_back_before_the_verdict(tmp_path, command, first):
    shown = in_a_terminal(80, *command, *passing_check(tmp_path))
    assert shown.index("\x1b[?25l") < shown.index(first) < shown.index("\x1b[?25h") < shown.index("PASS")
