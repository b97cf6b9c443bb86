"""What a command leaves behind when a signal ends it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
from helpers.commandline import COMMAND, FIXTURES, environment
from helpers.plugins import install_plugin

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


@contextmanager
def running(command, variables=None, **streams):
    heeding = ["env", "--default-signal=HUP,INT", *command]  # the tests themselves may run under nohup
    with subprocess.Popen(heeding, env=environment(**variables or {}), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    yield writer
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", ["triage", "stack"])
def test_a_command_that_waits_for_its_input_is_incomplete(tmp_path, command, number):
    os.mkfifo(pipe := tmp_path / "input")
    with pipe.open("r+b", buffering=0) as held, running([*COMMAND, command, "-"], stdin=held) as process:
        held.write(b"#" * 200_000)  # which returns once the command is reading
        process.send_signal(number)
        assert process.wait(60) == 3


@pytest.mark.parametrize("command", [["check"], ["fleet", "--hosts", "localhost"]], ids=lambda words: words[0])
def test_stalled_readers_keep_no_command_from_saving_and_ending(tmp_path, full_pipe, command):
    body = f"context.wrong_answer('lost a write'); open('{tmp_path}/began', 'w')"
    variables = install_plugin(tmp_path, "x", body=body)
    words = [*COMMAND, *command, "--only", "site.x", "--out", tmp_path / "out"]
    stderr = full_pipe if command == ["check"] else subprocess.DEVNULL  # a fleet speaks there before it begins
    with running(words, variables, stdout=full_pipe, stderr=stderr) as process:
        wait_until(lambda: (tmp_path / "began").exists())
        if command != ["check"]:
            wait_until(lambda: list(tmp_path.glob("out/nodes/*.json")))
        process.terminate()
        assert process.wait(60) == 1
    assert "fail" in {json.loads(path.read_text()).get("verdict") for path in tmp_path.glob("out/*.json")}


@pytest.mark.parametrize(("case", "status"), [("02-fell-off-the-bus", 1), ("05-quiet", 3)])
def test_an_answer_that_nobody_read_keeps_its_fault_and_is_no_pass(full_pipe, case, status):
    script = """if True:
        import select, signal
        from nodeproof.cli.main import main
        wait = select.select
        def signal_and_wait(readers, writers, *more):
            if writers == [1]:
                signal.raise_signal(signal.SIGTERM)
                select.select = wait
            return wait(readers, writers, *more)
        select.select = signal_and_wait
        main()"""
    log = FIXTURES / "node/kernel-log" / case / "kernel.log"
    with running([sys.executable, "-c", script, "triage", log], stdout=full_pipe) as process:
        assert process.wait(60) == status


@pytest.mark.parametrize(("seconds", "fault", "status"), [(0.1, False, 3), (0.1, True, 1), (1e6, False, 3)])
def test_a_deadline_or_a_second_signal_ends_work_that_is_deaf(seconds, fault, status):
    script = f"""if True:
        import os, time
        from nodeproof.cli import app, main, signals
        def deaf(**_):
            with signals.cancelled_by_signals():
                if {fault}:
                    main.FAULT_SEEN.set()
                while True:
                    os.kill(os.getpid(), 15)
                    time.sleep(1e6 if {seconds} < 1 else 0.3)
        app.build_app = lambda command: deaf
        main._PATIENCE[""] = main.Patience({seconds})
        main.main()"""
    with running([sys.executable, "-c", script]) as process:
        assert process.wait(60) == status
