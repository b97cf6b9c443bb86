"""What every command owes its surroundings: streams that fail, signals, odd output files and temporary folders."""

import fcntl
import json
import os
import pty
import resource
import signal
import stat
import struct
import subprocess
import termios
import threading
import time
from pathlib import Path

import pytest
from helpers import h100
from helpers.commandline import COMMAND, FIXTURES, environment, nodeproof

from nodeproof.errors import InputError
from nodeproof.processes.pool import Job, Pool
from nodeproof.records.limits import Limits
from nodeproof.runner.options import Options
from nodeproof.runner.selftest import run_selftest
from nodeproof.runner.supervisor import run_node
from nodeproof.support.files import write_atomically

CHECK = ("check", "--only", "host.kernel-log")
FAULT = ("triage", FIXTURES / "node/kernel-log/02-fell-off-the-bus/kernel.log")
QUIET_LOG = FIXTURES / "node/kernel-log/05-quiet/kernel.log"


@pytest.fixture
def healthy(tmp_path):
    """Flags under which a check passes on any machine."""
    (tmp_path / "c.yaml").write_text(json.dumps({"checks": {"host.kernel-log": {"path": str(QUIET_LOG)}}}))
    return (*CHECK, "--config", tmp_path / "c.yaml")


def status_with(arguments, redirections="", **streams):
    command = ["sh", "-c", f'exec "$@" {redirections}', "sh", *COMMAND, *map(str, arguments)]
    done = subprocess.run(command, env=environment(), text=True, **{"stderr": subprocess.PIPE, **streams})
    assert "Traceback" not in (done.stderr or "")
    return done.returncode, done.stderr


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def test_a_reader_that_leaves_changes_no_exit_status(healthy):
    reader, writer = os.pipe()
    os.close(reader)
    commands = [healthy, (*healthy, "--json"), ("list",), ("sb", "version"), FAULT, ("triage", "absent")]
    assert [status_with(words, stdout=writer, stderr=writer)[0] for words in commands] == [0, 0, 0, 0, 1, 2]
    os.close(writer)


def test_streams_that_a_daemon_closed_change_no_exit_status(healthy):
    assert status_with(healthy, "<&- >&- 2>&-")[0] == 0
    status, errors = status_with(("triage", "-"), "<&-")
    assert (status, errors.startswith("nodeproof: standard input: is empty")) == (2, True)


def test_output_that_was_lost_is_no_pass_and_hides_no_fault(healthy):
    status, errors = status_with(healthy, "> /dev/full")
    assert status == 2
    assert "standard output cannot be written: No space left on device" in errors
    assert status_with(FAULT, "> /dev/full")[0] == 1


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "ImportError"])
def test_trouble_in_the_first_imports_is_incomplete(tmp_path, error):
    (tmp_path / "typer.py").write_text(f"raise {error}")
    done = nodeproof("list", env={"PYTHONPATH": os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])})
    assert (done.returncode, "Traceback" in done.stderr) == (3, error == "ImportError")


def test_ctrl_c_while_input_is_read_is_incomplete(tmp_path):
    os.mkfifo(log := tmp_path / "log")
    with subprocess.Popen([*COMMAND, "triage", log], env=environment(), stderr=subprocess.PIPE, text=True) as process:
        with log.open("w"):  # which returns once the command has opened it too
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("nodeproof: interrupted\n", 3)


def test_an_interrupted_survey_misses_no_gpu_and_blames_no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv(*h100.recording(tmp_path).popitem())
    (cancel := threading.Event()).set()
    run = run_node(Options(only=["gpu.health"], limits=Limits(gpus=1)), cancel=cancel)
    assert (run.verdict, [finding.code for finding in run.findings]) == ("incomplete", ["interrupted"])
    outcome = run_selftest("gpu:0", 0, cancel.is_set)
    assert (outcome.verdict, outcome.detail) == ("incomplete", "it was interrupted")


def test_a_recorded_gpu_is_not_offered_to_the_self_test(tmp_path):
    done = nodeproof("selftest", "--device", "gpu:0", env=h100.recording(tmp_path))
    assert (done.returncode, done.stderr) == (2, "nodeproof: this node has no device 'gpu:0'. Choose from: cpu\n")


LITTER = """
import os, tempfile, time

def job(argument, emit):
    emit("folder", tempfile.mkdtemp())
    os.abort() if argument == b'"crash"' else time.sleep(600)
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty temporary folder, and the job `litter:job`, which puts something there and never tidies up."""
    (tmp_path / "litter.py").write_text(LITTER)
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


@pytest.mark.parametrize("ending", ["crash", "stop", "leave"])
def test_a_job_s_temporary_files_end_with_it(scratch, ending):
    made = []
    with Pool() as pool:
        hear = lambda _, folder: made.append(Path(folder))  # noqa: E731
        child = pool.start(
            Job(function="litter:job", argument=ending, deadline=None, on_message=hear, own_scratch=True)
        )
        pool.wait([child], lambda: bool(made) and ending != "crash")
        if ending == "stop":
            pool.stop(child)
            pool.wait([child])
    assert made[0].is_relative_to(scratch)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_check_leaves_no_temporary_folder(scratch, tmp_path, number):
    (tmp_path / "c.yaml").write_text("checks: {net.collectives: {seconds: 600}}")
    command = [*COMMAND, "check", "--only", "net.collectives", "--config", tmp_path / "c.yaml"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: list(scratch.glob("nodeproof-*/nodeproof-*")))
        finally:
            process.send_signal(number)
    wait_until(lambda: not list(scratch.glob("nodeproof-*")))


def test_a_refused_command_leaves_no_folder_in_place_of_the_home(scratch, tmp_path):
    (tmp_path / "state").touch()
    done = nodeproof(*CHECK, "--inject", "no-op", env={"XDG_STATE_HOME": str(tmp_path / "state")})
    assert (done.returncode, list(scratch.iterdir())) == (2, [])


def test_with_every_disk_full_there_is_still_a_verdict(healthy):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))

    done = nodeproof(*healthy, "--json", env={"PYTHONDONTWRITEBYTECODE": "1"}, preexec_fn=little_room)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "pass")
    assert "this run is not saved" in done.stderr


def test_a_fleet_s_node_with_no_temporary_folder_is_still_checked(healthy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import tempfile; tempfile.tempdir = __file__")
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])}
    done = nodeproof("fleet", "--hosts", "localhost", *healthy[1:], "--out", tmp_path / "out", "--json", env=paths)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "pass")


def test_checks_with_no_temporary_folder_go_elsewhere_or_say_so(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import tempfile; tempfile._candidate_tempdir_list = list")
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])}
    done = nodeproof("check", "--only", "host.disk,net.collectives", "--out", tmp_path, "--json", env=paths)
    results = {result["name"]: result for result in json.loads(done.stdout)["checks"]}
    assert results["host.disk"]["status"] in ("passed", "not-applicable")
    assert "Name one in TMPDIR" in results["net.collectives"]["detail"]


def test_a_no_break_space_in_a_config_is_named(tmp_path):
    (path := tmp_path / "c.yaml").write_text("level: quick\nonly:\xa0host\nseed: 1\n")
    done = nodeproof("check", "--config", path)
    assert done.returncode == 2 and "Line 2 has a no-break space" in done.stderr


def test_a_disk_is_never_taken_for_an_output_file(tmp_path):
    try:
        os.mknod(disk := tmp_path / "disk", stat.S_IFBLK | 0o600, os.makedev(4095, 0))  # no driver has this number
    except PermissionError:
        pytest.skip("making a device node needs root")
    with pytest.raises(InputError, match="is a disk"):
        write_atomically(disk, b"report")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(pipe, b"new")
    assert (os.read(reader, 9), pipe.is_fifo()) == (b"new", True)
    os.close(reader)


def test_a_descriptor_keeps_what_was_written_to_it(tmp_path):
    with (tmp_path / "log").open("ab", buffering=0) as file:
        file.write(b"old ")
        write_atomically(Path(f"/dev/fd/{file.fileno()}"), b"new")
    assert (tmp_path / "log").read_text() == "old new"


def test_a_replaced_file_keeps_its_link_and_its_mode(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    write_atomically(link, b"new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o600)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a link away")
def test_another_user_s_link_is_not_followed(tmp_path):
    (real := tmp_path / "real").write_text("old")
    (link := tmp_path / "link").symlink_to(real)
    os.lchown(link, 65534, 65534)
    write_atomically(link, b"new")
    assert (real.read_text(), link.read_text()) == ("old", "new")


@pytest.mark.parametrize("name", ["file/run.json", "file/deeper/run.json"])
def test_a_file_in_place_of_a_folder_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot be written: .*/file is no folder$"):
        write_atomically(tmp_path / name, b"")


def test_a_dash_never_becomes_a_file(tmp_path):
    assert nodeproof("baseline", h100.RUN, "--out", "-", cwd=tmp_path).returncode == 2
    assert list(tmp_path.iterdir()) == []


def test_a_report_s_default_name_suits_its_format(tmp_path):
    assert nodeproof("report", h100.RUN, "--format", "CSV", cwd=tmp_path).returncode == 0
    assert [(path.name, path.read_text()[:5]) for path in tmp_path.iterdir()] == [("report.csv", "node,")]


def test_progress_counts_only_the_checks_that_run(tmp_path):
    done = nodeproof("check", "--only", "gpu.peer-copy, gpu.health,", env=h100.recording(tmp_path))
    assert [line.partition(" in ")[0] for line in done.stderr.splitlines()] == ["[1/1] gpu.health on gpu:0: done"]


def test_help_is_whole():
    done = nodeproof("-h")
    assert (done.returncode, "..." in done.stdout.partition("Commands:")[2]) == (0, False)
    assert "--only" in nodeproof("check", "-h").stdout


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
def test_the_live_view_gives_the_cursor_back_before_the_verdict(healthy, command, first):
    shown = in_a_terminal(80, *command, *healthy[1:])
    assert shown.index("\x1b[?25l") < shown.index(first) < shown.index("\x1b[?25h") < shown.index("PASS")
