"""Standard streams whose failure neither ends the work nor passes for a fault of the node."""

import os
import select
import sys
from typing import Any

from nodeproof.cli.signals import protect_results, was_signalled

_PATIENCE = 0.5  # seconds for a reader that has stalled, once a signal has asked for the end


class SafeWriter:
    """Drops what cannot be written. Typer and Rich would exit with status 1, which tells a scheduler to drain."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.error: OSError | None = None  # the first
        self.abandoned = False  # its reader had stalled when a signal came

    def write(self, data: bytes) -> int:
        if self.descriptor == 1 and data:  # a command prints there once it has its answer
            protect_results()
        rest = memoryview(data)
        while rest and self._wait_for_room():
            try:
                rest = rest[os.write(self.descriptor, rest[: select.PIPE_BUF]) :]  # more could block
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking, and filled it again
                continue
            except BrokenPipeError:  # a reader that left, such as `head`, is no error
                break
            except OSError as error:
                self.error = self.error or error
                break
        return len(data)

    def _wait_for_room(self) -> bool:
        while not self.abandoned:
            is_last_chance = was_signalled()
            if select.select([], [self.descriptor], [], _PATIENCE)[1]:
                return True
            self.abandoned = is_last_chance
        return False


def guard_streams() -> SafeWriter:
    """Guard this process's standard streams. Gives the writer of standard output."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # a daemon closed it, so the next file or socket would take its number
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)
    _guard(sys.stderr)
    return _guard(sys.stdout)


def _guard(stream: Any) -> SafeWriter:
    stream.reconfigure(errors="backslashreplace")  # under an ASCII locale, a name with an accent must not end the run
    writer = SafeWriter(stream.fileno())
    # Text, bytes and the flush at exit all end in the file's write. Under `python -u`, the buffer is that file.
    file = getattr(stream.buffer, "raw", stream.buffer)
    file.write = writer.write
    return writer
