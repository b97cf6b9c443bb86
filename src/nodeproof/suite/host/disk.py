"""Sequential and random transfers to a scratch file, past the page cache, with every byte read back."""

import contextlib
import errno
import fcntl
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric, Stage
from nodeproof.checks.timer import Timing
from nodeproof.device.clock import wall_clock
from nodeproof.errors import CannotTest, NotApplicable
from nodeproof.numerics.patterns import Pattern
from nodeproof.probes.host import file_system_of
from nodeproof.support.files import MIB

_PAGE = 4096
_LARGE = 4 * MIB
_IN_MEMORY = ("tmpfs", "ramfs")


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=3600, description="The most time to spend writing")] = 0.8
    mebibytes: Annotated[int, Meta(ge=4, le=1 << 20, description="The most to write")] = 256
    path: Annotated[str, Meta(description="A folder on the disk to test; by default the temporary folder")] = ""


def run(context: Context, settings: Settings) -> None:
    folder = _choose_folder(settings.path)
    context.fact("path", str(folder))
    try:
        blocks = min(settings.mebibytes * MIB, shutil.disk_usage(folder).free // 2) // _LARGE
        if not blocks:
            raise CannotTest(f"{folder} is full")
        # The file has no name, so it goes when this process does, however that ends.
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            _ScratchFile(context, file.fileno(), folder).test(blocks, settings.seconds)
    except OSError as error:
        if error.errno != errno.EIO:
            raise CannotTest(f"no scratch file can be used in {folder}: {error.strerror}") from error
        context.observe(
            "fault",
            "disk-error",
            f"The disk under {folder} gave an I/O error.",
            "Read the kernel log, and replace the disk.",
        )


def _choose_folder(given: str) -> Path:
    if given:
        return Path(given).expanduser()
    folders = ["/var/tmp", "."]
    with contextlib.suppress(FileNotFoundError):  # no temporary folder can be written
        folders.insert(0, tempfile.gettempdir())
    for folder in folders:
        if os.access(folder, os.W_OK) and file_system_of(Path(folder)) not in _IN_MEMORY:
            return Path(folder).absolute()
    raise NotApplicable("no writable folder is on a disk; name one in the setting `path`")


class _ScratchFile:
    def __init__(self, context: Context, descriptor: int, folder: Path) -> None:
        self.context, self.descriptor, self.folder = context, descriptor, folder
        self.buffer = np.frombuffer(mmap.mmap(-1, _LARGE), np.uint64)  # aligned, as direct transfers require
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_DIRECT)
            self.direct = True
        except OSError:
            self.direct = False
        context.fact("direct", self.direct)

    def test(self, blocks: int, seconds: float) -> None:
        """A word's content follows from its offset, so a block that lands in the wrong place is seen too."""
        first, second = Pattern("random", seed=self.context.seed), Pattern("random", True, self.context.seed)
        offsets = range(0, blocks * _LARGE, _LARGE)
        written = self._write_and_read(("write", "read"), offsets, _LARGE, first, 2 * seconds / 3, _LARGE / 1e9)
        pages = np.random.default_rng(self.context.seed).choice(
            count := written * _LARGE // _PAGE, min(count, 1 << 16), replace=False
        )
        self._write_and_read(("random_write", "random_read"), (pages * _PAGE).tolist(), _PAGE, second, seconds / 3, 1)

    def _write_and_read(
        self, metrics: tuple[str, str], offsets: Sequence[int], size: int, pattern: Pattern, seconds: float, work: float
    ) -> int:
        data, offset = self.buffer[: size // 8], 0

        def transfer(call: Callable[[int, list[memoryview], int], int]) -> None:
            call(self.descriptor, [data.data], offset)
            if not self.direct and call is os.pwritev:  # without direct transfers, flush and evict in their place
                os.fdatasync(self.descriptor)
                os.posix_fadvise(self.descriptor, offset, size, os.POSIX_FADV_DONTNEED)

        write = self.context.saboteur.wrap(lambda: transfer(os.pwritev))
        read = self.context.saboteur.wrap(lambda: transfer(os.preadv), lambda: data)
        self.context.step(metrics[0])
        writes = Timing()
        for offset in offsets:
            data[:] = pattern.words(offset // 8, len(data))
            writes.seconds.append(wall_clock(write, 1))
            if time.monotonic() - writes.start > seconds:
                break
        os.fdatasync(self.descriptor)
        writes.end = time.monotonic()
        self.context.step(metrics[1])
        reads = Timing()
        for offset in offsets[: len(writes.seconds)]:
            data.fill(0)
            reads.seconds.append(wall_clock(read, 1))
            if len(wrong := np.flatnonzero(data != pattern.words(offset // 8, len(data)))):
                reads.verified = writes.verified = False
                byte = offset + 8 * wrong[0]
                message = f"The disk under {self.folder} returned other data than was written, at byte {byte}."
                self.context.observe(
                    "fault", "disk-corrupted", message, "Keep data off this disk, and check it and the host's memory."
                )
                break
        reads.end = time.monotonic()
        for metric, timing in zip(metrics, (writes, reads), strict=True):
            self.context.measure_rate(metric, work, timing)
        return len(writes.seconds)


CHECK = Check(
    name="host.disk",
    summary="Sequential 4 MiB and random 4 KiB transfers, one at a time, to a scratch file past the page cache",
    run=run,
    settings=Settings,
    metrics=(
        Metric("write", "GB/s", area="disk", role="speed"),
        Metric("read", "GB/s", area="disk", role="speed"),
        Metric("random_write", "IOPS", area="disk", role="speed"),
        Metric("random_read", "IOPS", area="disk", role="speed"),
    ),
    scope="host",
    stage=Stage.LOAD,
    order=20,
    needs_torch=False,
    own_scratch=False,  # it names the folder that it tests, and leaves no file
    presets={"standard": {"seconds": 10, "mebibytes": 4096}},
)
