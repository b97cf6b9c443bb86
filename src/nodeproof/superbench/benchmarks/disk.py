"""disk-benchmark, through fio. Nothing that holds data is written to unasked."""

import errno
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nodeproof.superbench.benchmarks.spec import Benchmark, Parameter, Values, count
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.support.files import GIB

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.context import BenchmarkContext

_TESTS = {
    "seq_read": "read", "seq_write": "write", "seq_readwrite": "rw",
    "rand_read": "randread", "rand_write": "randwrite", "rand_readwrite": "randrw",
}  # fmt: skip
_BLOCK = {"seq": 128 * 1024, "rand": 4096}
_FIXED = {"ioengine": "libaio", "direct": 1, "thread": 1, "randrepeat": 1, "norandommap": 1, "lat_percentiles": 1}
FioOptions = dict[str, object]


def _jobs(values: Values) -> list[FioOptions]:
    jobs: list[FioOptions] = []
    if values.enable_seq_precond:
        jobs.append({"name": "seq_precond", "rw": "write", "bs": _BLOCK["seq"], "iodepth": 64, "loops": 2})
    if values.rand_precond_time:
        timed = {"time_based": 1, "runtime": values.rand_precond_time}
        jobs.append(
            {"name": "rand_precond", "rw": "randwrite", "bs": _BLOCK["rand"], "iodepth": 64, "numjobs": 4, **timed}
        )
    for name, access in _TESTS.items():
        chosen = {key: getattr(values, f"{name}_{key}") for key in ("runtime", "ramp_time", "iodepth", "numjobs")}
        if chosen["runtime"]:
            mix = {"rwmixread": 80} if name.endswith("readwrite") else {}
            jobs.append(
                {"name": name, "rw": access, "bs": _BLOCK[name.partition("_")[0]], "time_based": 1, **chosen, **mix}
            )
    return jobs


def _writes(job: FioOptions) -> bool:
    return job["rw"] not in ("read", "randread")


def _validate(values: Values) -> None:
    if len(names := [Path(path).name for path in values.block_devices]) > len(set(names)):
        raise ValueError("two of block_devices end in the same name, so their metrics could not be told apart")


@contextmanager
def _target(path: Path, *, writes: bool, permitted: bool, size: int) -> Iterator[FioOptions]:
    """fio's options for a device, a file or a folder. Write tests on the last two get a scratch file."""
    try:
        mode = path.stat().st_mode
    except OSError as error:
        raise Failure(ReturnCode.BAD_ARGUMENT, f"{path}: {error.strerror}") from error
    if stat.S_ISBLK(mode) and writes:
        if not permitted:
            raise Failure(
                ReturnCode.BAD_ARGUMENT,
                f"write tests destroy the data on {path}. To allow that, pass --allow-raw-writes",
            )
        with _claimed(path):
            yield {"filename": path, "allow_mounted_write": 0}
    elif stat.S_ISBLK(mode) or (stat.S_ISREG(mode) and not writes):
        yield {"filename": path, "readonly": None}
    elif stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        folder = path
        if stat.S_ISREG(mode):
            folder = path.parent
            size = path.stat().st_size
        if 2 * size > shutil.disk_usage(folder).free:
            raise Failure(
                ReturnCode.EXECUTION,
                f"a scratch file of {size:,} bytes would take over half of what is free in {folder}",
            )
        with tempfile.TemporaryDirectory(prefix=".nodeproof-", dir=folder) as scratch:
            yield {"filename": Path(scratch, "scratch"), "size": size}
    else:
        raise Failure(ReturnCode.BAD_ARGUMENT, f"{path} is no block device, file or folder")


@contextmanager
def _claimed(path: Path) -> Iterator[None]:
    """The kernel refuses O_EXCL if the device or a partition of it is mounted, swap, or in LVM or a RAID array.

    While we hold it, nobody can mount it either.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_EXCL)
    except OSError as error:
        why = "is mounted or otherwise in use" if error.errno == errno.EBUSY else f"cannot be opened ({error.strerror})"
        raise Failure(ReturnCode.BAD_ARGUMENT, f"{path} {why}, so nothing is written to it") from error
    try:
        yield
    finally:
        os.close(descriptor)


def read_fio(output: str) -> dict[str, float]:
    """One job's figures, by the ends of their metrics' names."""
    try:
        report = json.JSONDecoder().raw_decode(output, output.index("{"))[0]  # fio's notes may come before and after
        job = report["jobs"][0]
        if job.get("error") == errno.EILSEQ:
            raise Failure(ReturnCode.BAD_RESULT, "fio read back other data than it had written")
        if job.get("error"):
            raise Failure(ReturnCode.EXECUTION, f"fio met an error: {os.strerror(job['error'])}")
        figures = {"bs": float((report.get("global options", {}) | job["job options"])["bs"])}
        for way in ("read", "write"):
            figures[f"{way}_iops"] = float(job[way]["iops"])
            if percentiles := job[way]["lat_ns"].get("percentile"):
                figures |= {f"{way}_lat_ns_{rank}": float(percentiles[f"{rank:f}"]) for rank in (95.0, 99.0, 99.9)}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Failure(ReturnCode.PARSING, f"fio's output cannot be read: {error!r}") from error
    return figures


def _verifying(method: str, target: FioOptions, job: FioOptions) -> FioOptions:
    """Two writes to one block would fail on a healthy disk. So each thread gets a part, and a map of its blocks."""
    options: FioOptions = {"verify": method, "norandommap": 0}
    if job.get("time_based"):  # on a large disk the time would be up before fio began to read back
        options["verify_backlog"] = 1024
    threads = int(str(job.get("numjobs", 1)))
    if threads > 1:
        size = int(str(target.get("size") or _device_size(Path(str(target["filename"])))))
        part = size // threads // _BLOCK["seq"] * _BLOCK["seq"]
        if not part:
            raise Failure(ReturnCode.BAD_ARGUMENT, f"{size:,} bytes are too few for {threads} threads that verify")
        options |= {"size": part, "offset_increment": part}
    return options


def _device_size(path: Path) -> int:
    with path.open("rb") as device:
        return device.seek(0, os.SEEK_END)


def _run_fio(context: "BenchmarkContext", command: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as folder:  # for fio's state files
        result = context.attempt(command, folder)
    if result.failure and '"jobs"' not in result.stdout:
        raise Failure(ReturnCode.EXECUTION, result.failure)
    figures = read_fio(result.stdout)  # its report names an error better than its last lines do
    if result.failure:
        raise Failure(ReturnCode.EXECUTION, result.failure)
    return figures


def _arguments(target: FioOptions, job: FioOptions, verify: str | None) -> list[str]:
    options = {"output-format": "json", **_FIXED, "group_reporting": 1, **target, **job}
    if verify and _writes(job):
        options |= _verifying(verify, target, job)
    options["filename"] = str(options["filename"]).replace(":", r"\:")  # a colon separates fio's files
    return [f"--{key}" if value is None else f"--{key}={value}" for key, value in options.items()]


def _disk(context: "BenchmarkContext", values: Values) -> None:
    fio = context.find("fio")
    jobs = _jobs(values)
    if not values.block_devices or not jobs:
        raise Failure(ReturnCode.BAD_ARGUMENT, "nothing was tested: it needs block_devices, and a test with a runtime")
    writes = any(map(_writes, jobs))
    for device in values.block_devices:
        path = Path(device).absolute()
        try:
            with _target(path, writes=writes, permitted=context.raw_writes, size=values.file_size) as target:
                for job in jobs:
                    for name, value in _run_fio(context, [fio, *_arguments(target, job, values.verify)]).items():
                        context.report(f"{path.name}_{job['name']}_{name}", value)
        except Failure as failure:
            if failure.code == ReturnCode.TIMEOUT:
                raise
            context.fail(failure.code, str(failure))


ALL = (
    Benchmark(
        name="disk-benchmark",
        run=_disk,
        how="`fio` with SuperBench's options, on a device, a file or a folder",
        own=(
            Parameter("block_devices", (), "Devices, files or folders. A file or a folder never loses its content."),
            Parameter(
                "file_size", GIB, "Bytes of the scratch file in a folder. Not in SuperBench.", least=_BLOCK["seq"]
            ),
            Parameter("enable_seq_precond", False, "First write the whole target twice."),
            Parameter("rand_precond_time", 0, "Seconds of random writes first."),
            Parameter(
                "verify", None, "fio's method of verifying what is written, such as crc32c. It slows the writes."
            ),
            *(
                parameter
                for name in _TESTS
                for parameter in (
                    Parameter(f"{name}_ramp_time", 10, "Untimed seconds."),
                    Parameter(f"{name}_runtime", 0 if "write" in name else 60, "Timed seconds; 0 leaves the test out."),
                    count(f"{name}_iodepth", 64, "Requests in flight for each thread."),
                    count(f"{name}_numjobs", 1 if name.startswith("seq") else 4, "Threads."),
                )
            ),
        ),
        validate=_validate,
        programs=("fio",),
    ),
)
