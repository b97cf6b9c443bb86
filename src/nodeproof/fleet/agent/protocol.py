"""What the coordinator and an agent say to each other: one message on each line, as a word and its content.

The agent says `hello`, and then `alive` at intervals, which the coordinator echoes. It takes one request at a time,
sends what that produces, and ends with `done`. `stop` cuts a request short. The end of its input ends the agent.
"""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from nodeproof.records.inventory import Gpu
from nodeproof.runner.options import Options

HELLO = "nodeproof-agent"
PIECE = 1 << 15  # a run travels in pieces, so that the coordinator never holds many whole ones


@dataclass(kw_only=True)
class CheckRequest:
    node: str
    options: Options


@dataclass(kw_only=True)
class JobRequest:
    function: str  # "module:name" of a function(argument: bytes, emit), run in a fresh process
    argument: Any = None
    deadline: float
    needs_torch: bool = False
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class EndpointRequest:
    interface: str | None = None  # a name, or a network such as 10.1.0.0/16
    hint: str | None = None  # an address that the launcher knows


@dataclass(kw_only=True)
class Endpoint:
    """What a node brings to a test of its links."""

    address: str
    interface: str
    machine: str  # equal for nodes that share a loopback interface
    gpus: list[Gpu] = field(default_factory=list)
    simulated: bool = False
    obstacle: str = ""  # why it cannot run collectives now
    rdma_ports: list[str] = field(default_factory=list)  # the active ones, as adapter/port
    perftest: bool = False


@dataclass(kw_only=True)
class Done:
    error: str = ""
    timed_out: bool = False


def message(kind: str, content: object = None) -> bytes:
    """Bytes go as they are, and must hold no line end."""
    return b"%b %b\n" % (kind.encode(), content if isinstance(content, bytes) else msgspec.json.encode(content))


def split(line: bytes) -> tuple[str, bytes]:
    kind, _, content = line.rstrip(b"\r\n").partition(b" ")
    return kind.decode(errors="replace"), content
