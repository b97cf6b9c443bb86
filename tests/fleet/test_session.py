"""The coordinator's side of an agent, against shell scripts that play the node."""

import asyncio
import shlex

import pytest

from nodeproof import __version__
from nodeproof.fleet.agent.protocol import (
    Alive,
    Done,
    EndpointRequest,
    EvidenceSaved,
    Hello,
    PythonFound,
    SearchFailed,
    lines_of,
)
from nodeproof.fleet.agent.session import NodeLost, Session
from nodeproof.fleet.launchers.base import MAX_LINE, LocalProcess
from nodeproof.records.messages import StepStarted, encode


def say(message):
    return f"printf %s {shlex.quote(encode(message).decode())}"


def ask(script, progress_timeout=60):
    """The replies to one request."""

    async def converse():
        replies = []
        session = Session("n0", await LocalProcess.start(["sh", "-c", script]), timeout=60)
        try:
            await session.greet()
            await session.ask(EndpointRequest(), EvidenceSaved, replies.append, progress_timeout)
        finally:
            await session.close(0)
        return replies

    return asyncio.run(converse())


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("echo 'Traceback (most recent call last), from a login script' >&2", "node-unreachable"),
        (f"{say(PythonFound('/usr/bin/python3', 'none'))}; {say(SearchFailed())}", "node-not-installed"),
        (
            f"{say(PythonFound('/usr/bin/python3', __version__))}; echo No module named msgspec >&2",
            "node-not-installed",
        ),
        (f"{say(Hello('9.9'))}; read request", "node-not-installed"),
        ("echo nodeproof-agent 0.1.0; read request", "node-not-installed"),
        (f"echo Welcome; {say(Hello())}; read request", "node-lost"),
        (f"{say(Hello())}; read request; {say(StepStarted('unasked'))}; {say(Done())}; read more", "node-error"),
        (f"{say(Hello())}; read request; echo noise; {say(Done())}; read more", "node-error"),
    ],
    ids=["no-answer", "no-nodeproof", "no-dependency", "newer", "older", "gone", "unknown-message", "no-message"],
)
def test_how_a_node_is_lost(script, code):
    with pytest.raises(NodeLost) as lost:
        ask(script)
    assert lost.value.code == code


def test_an_agent_that_lives_but_gets_nowhere_is_hung():
    with pytest.raises(NodeLost, match="made no progress"):
        ask(f"{say(Hello())}; for _ in $(seq 600); do {say(Alive())}; sleep 0.1; done", progress_timeout=0.3)


def test_bytes_beyond_the_longest_line_arrive_whole(tmp_path):
    message = EvidenceSaved("large", bytes(range(256)) * (MAX_LINE // 128))
    lines = list(lines_of(message))
    lines.insert(1, encode(Alive()))
    (tmp_path / "lines").write_bytes(b"".join(lines))
    script = f"{say(Hello())}; read request; cat {tmp_path}/lines; {say(Done())}; cat >/dev/null"
    assert ask(script) == [message]


def test_a_secret_in_a_nodes_error_output_is_hidden():
    with pytest.raises(NodeLost, match=r"index\.example") as lost:
        ask("echo 'ERROR: cannot fetch https://ops:s3cret@index.example/simple' >&2")
    assert "s3cret" not in str(lost.value)
