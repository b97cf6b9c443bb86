"""Jobs on several nodes that meet each other."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Generic

from nodeproof.fleet.agent.session import Session
from nodeproof.processes.jobs import Job
from nodeproof.records.messages import JobEnded, Listening, Message, Reply


async def run_together(
    sessions: Sequence[Session],
    job_for: Callable[[int, int], Job[Any, Reply]],
    on_message: Callable[[int, Reply | JobEnded], None],
) -> None:
    """Run one job on each node: the first, and the rest once that is Listening. Trouble on one node stops them all.

    `job_for` takes a position and the first node's port. `on_message` takes a position, and that node's messages, of
    which JobEnded is the last. A job that was never started sends none.
    """
    group = _JobGroup(sessions, job_for, on_message)
    outcomes = await asyncio.gather(*map(group.run_member, range(len(sessions))), return_exceptions=True)
    raise_first(outcomes)


def raise_first(outcomes: Sequence[object]) -> None:
    """Of what `asyncio.gather` gave, once it has waited for all."""
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    if errors:
        raise errors[0]


class _JobGroup(Generic[Reply]):
    def __init__(
        self,
        sessions: Sequence[Session],
        job_for: Callable[[int, int], Job[Any, Reply]],
        on_message: Callable[[int, Reply | JobEnded], None],
    ) -> None:
        self._sessions = sessions
        self._job_for = job_for
        self._on_message = on_message
        self._port = 0
        self._first_has_spoken = asyncio.Event()  # it listens, or never will
        self._stopped = False

    async def run_member(self, position: int) -> None:
        def receive(message: Reply | JobEnded) -> None:
            self._on_message(position, message)
            self._follow(message)

        if position:
            await self._first_has_spoken.wait()
            if self._stopped or not self._port:
                return
        try:
            receive(await self._sessions[position].run(self._job_for(position, self._port), receive))
        except Exception:
            self._stop_all()
            raise
        finally:
            self._first_has_spoken.set()

    def _follow(self, message: Message) -> None:
        if isinstance(message, Listening) and not self._first_has_spoken.is_set():
            self._port = message.port
            self._first_has_spoken.set()
        if message.ends_group:
            self._stop_all()

    def _stop_all(self) -> None:
        self._stopped = True
        for session in self._sessions:
            session.stop()
