"""Runs the job of `sb deploy`, which still takes bytes and emits a kind with any content."""

from typing import Any

import msgspec

from nodeproof.fleet.agent.protocol import JobRequest
from nodeproof.processes.jobs import find_function
from nodeproof.records.messages import Emit, Message


class Untyped(Message):
    kind: str
    content: Any


def call(request: JobRequest, emit: Emit[Untyped]) -> None:
    function = find_function(request.function)
    function(msgspec.json.encode(request.argument), lambda kind, content: emit(Untyped(kind, content)))
