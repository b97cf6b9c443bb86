"""This boot's kernel log."""

import contextlib
import os
import subprocess
from collections.abc import Iterator

from nodeproof.ingest.log_time import stamp_of


def kernel_messages() -> Iterator[str]:
    """The kernel's ring buffer. Raises OSError without the privilege to read it."""
    descriptor = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    try:
        while True:
            with contextlib.suppress(BrokenPipeError):  # that record was overwritten as we read; the next follows
                if not (record := os.read(descriptor, 16384)):
                    return
                yield record.decode(errors="replace").partition("\n")[0]
    except BlockingIOError:
        return
    finally:
        os.close(descriptor)


def live_lines() -> list[str]:
    """This boot's log from the kernel, or else from the journal, which its group may read. Empty if neither is."""
    with contextlib.suppress(OSError):
        if lines := list(kernel_messages()):
            return lines
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["journalctl", "--dmesg", "--quiet", "--no-pager", "--output=short-monotonic", "--lines=100000"]
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=10, check=True
        ).stdout.splitlines()
    return []


def newest_stamp() -> float | None:
    """Where the log ends now. Its clock drifts from every other, so this is what tells old events from new ones."""
    with contextlib.suppress(OSError):
        for line in reversed(list(kernel_messages())):
            if stamp := stamp_of(line):
                return stamp.seconds
    return None
