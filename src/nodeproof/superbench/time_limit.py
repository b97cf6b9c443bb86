"""A limit on the work that a user's pattern or query may cause. Some take centuries over one short name."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from nodeproof.errors import InputError

_SECONDS = 3.0  # of this process's own computing, so that a busy machine refuses nothing


@contextmanager
def time_limit(what: str) -> Iterator[None]:
    """For the main thread. `re` has no time-out of its own, but it does heed signals."""

    def refuse(*_: object) -> None:
        raise InputError(f"{what} takes too long. Simplify it: a repeat inside a repeat is the usual cause")

    earlier = signal.signal(signal.SIGVTALRM, refuse)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
