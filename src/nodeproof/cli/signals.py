"""Signals that ask a command to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def cancelled_by_signals() -> Iterator[threading.Event]:
    """Ctrl-C, a scheduler's SIGTERM or a lost terminal asks the work to end, rather than cutting it off."""
    cancel = threading.Event()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # respect nohup
        numbers.append(signal.SIGHUP)
    earlier_handlers = {number: signal.signal(number, lambda *_: cancel.set()) for number in numbers}
    try:
        yield cancel
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
