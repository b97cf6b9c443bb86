"""Standard streams whose failure neither ends the work nor passes for a fault of the node."""

import os
import select
import sys
from typing import Any


class SafeWriter:
    """Drops what cannot be written. Typer and Rich would exit with status 1, which tells a scheduler to drain."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.error: OSError | None = None  # the first

    def write(self, data: bytes) -> int:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.descriptor, rest) :]
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                select.select([], [self.descriptor], [])
            except BrokenPipeError:  # a reader that left, such as `head`, is no error
                break
            except OSError as error:
                self.error = self.error or error
                break
        return len(data)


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
