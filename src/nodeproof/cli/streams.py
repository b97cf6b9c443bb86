"""Standard streams whose failure neither ends the work nor passes for a fault of the node."""

import io
import os
import select
import sys
from typing import Any


class Outlet(io.FileIO):
    """Drops what cannot be written. Typer and Rich would exit with status 1, which tells a scheduler to drain."""

    error: OSError | None = None  # a reader that left, such as `head`, is no error

    def write(self, data: Any, /) -> int:
        try:
            while (count := super().write(data)) is None:  # whoever shares the pipe has made it non-blocking
                select.select([], [self], [])
        except OSError as error:
            self.error = self.error or (None if isinstance(error, BrokenPipeError) else error)
            return memoryview(data).nbytes
        return count


def guard_streams() -> Outlet:
    """Replace this process's standard streams. Gives the outlet of standard output."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # a daemon closed it, so the next file or socket would take its number
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    output, errors = (Outlet(descriptor, "w", closefd=False) for descriptor in (1, 2))
    sys.stdout, sys.stderr = _text(output, sys.stdout), _text(errors, sys.stderr)
    return output


def _text(outlet: Outlet, earlier: Any) -> io.TextIOWrapper:
    return io.TextIOWrapper(
        io.BufferedWriter(outlet),
        encoding=earlier and earlier.encoding,
        errors="backslashreplace",  # under an ASCII locale, a name with an accent must not end the run
        line_buffering=bool(earlier and (earlier.line_buffering or earlier.write_through)),
    )
