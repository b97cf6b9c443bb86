"""Ctrl-C, a scheduler's SIGTERM or a lost terminal asks a command to end. A second signal or a deadline makes it."""

import atexit
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_ECHO_SECONDS = 0.5  # `timeout`, torchrun and a closing terminal each deliver one signal twice


@dataclass(frozen=True)
class Patience:
    """From a signal to the forced end."""

    seconds: float = 8.0
    seconds_after_another: float = 1.0  # for a save that is under way


class _Interrupted(KeyboardInterrupt):
    """Once a plain KeyboardInterrupt has crossed an `exec`, as in a dataclass's making, Python exits with 130."""


@dataclass
class _State:
    """Plain flags, since a signal's handler must take no lock."""

    signalled: bool = False
    has_results: bool = False  # which an interruption would throw away


_state = _State()


def was_signalled() -> bool:
    return _state.signalled


def protect_results() -> None:
    """From now on a signal interrupts nothing. It leaves the command until the deadline to save and report."""
    _state.has_results = True


@contextmanager
def cancelled_by_signals() -> Iterator[threading.Event]:
    """A signal sets the event, for the work to end by itself. Its results are then protected."""
    cancel = threading.Event()
    if _state.signalled:
        cancel.set()

    def ask_to_end(*_: object) -> None:
        if not cancel.is_set():
            cancel.set()

    earlier_handlers = {number: signal.signal(number, ask_to_end) for number in _ending_signals()}
    try:
        yield cancel
    finally:
        protect_results()
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def end_on_signals(patience: Patience, force_end: Callable[[], object]) -> None:
    """For the rest of this process, a signal raises KeyboardInterrupt, and `force_end` follows in time."""
    numbers = _ending_signals()
    for number in numbers:
        signal.signal(number, _interrupt)
        atexit.register(signal.signal, number, signal.SIG_IGN)  # by default it would replace the status with its own
    # Python runs a handler only between two steps of the main thread. This pipe is written even while that is stuck.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    threading.Thread(target=_watch, args=(reader, numbers, patience, force_end), daemon=True).start()


def _ending_signals() -> list[int]:
    numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # respect nohup
        numbers.append(signal.SIGHUP)
    return numbers


def _interrupt(*_: object) -> None:
    _state.signalled = True
    if not _state.has_results:
        protect_results()  # the tidying up that follows is not interrupted again
        raise _Interrupted


def _watch(pipe: int, numbers: list[int], patience: Patience, force_end: Callable[[], object]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # they must wake the main thread
    while os.read(pipe, 1)[0] not in numbers:
        pass
    _state.signalled = True
    first = time.monotonic()
    deadline = first + patience.seconds
    while select.select([pipe], [], [], max(0.0, deadline - time.monotonic()))[0]:
        if os.read(pipe, 1)[0] in numbers and time.monotonic() - first > _ECHO_SECONDS:
            deadline = min(deadline, time.monotonic() + patience.seconds_after_another)
    force_end()
