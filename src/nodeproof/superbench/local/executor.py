"""`sb exec`: a config's benchmarks in this process, one after another."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from nodeproof.errors import InputError
from nodeproof.processes.pool import Job, Pool
from nodeproof.superbench.benchmarks import Item, items_of, stands_for_all
from nodeproof.superbench.benchmarks.context import GROUP_VARIABLE, BenchmarkContext, HostGroup
from nodeproof.superbench.benchmarks.node import NodeChecks
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.superbench.config.load import Config, Monitor
from nodeproof.superbench.local.preview import announce_obstacles
from nodeproof.superbench.local.results import Record, encode_records, now, set_aside
from nodeproof.superbench.local.search_paths import own_search_paths
from nodeproof.superbench.log import bench_log, log, log_to
from nodeproof.support.files import write_atomically

_RANK_VARIABLES = ("PROC_RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")


def execute(config: Config, folder: Path, cancel: threading.Event, *, raw_writes: bool) -> bool:
    """Whether every benchmark succeeded."""
    rank, group = _own_rank(), _own_group(cancel)
    log_to(folder / "sb-exec.log")
    log_to(folder / "sb-bench.log", bench_log)
    announce_obstacles(config, with_modes=False)
    succeeded = True
    with own_search_paths(), Pool() as pool:
        node = NodeChecks(pool, cancel)
        for entry in config.enabled:
            items, place = items_of(entry), folder / "benchmarks" / entry.name
            ranks = range(rank, rank + (group.ranks if stands_for_all(items) else 1))
            records: dict[Path, list[Record]] = {place / f"rank{number}": [] for number in ranks}
            for path in records:
                set_aside(path)
            if any(item.benchmark and item.values and item.benchmark.needs_gpu for item in items):
                pool.warm_up(needs_torch=True)  # beside the survey
            with _monitored(node, config.monitor, place / "rank0", wanted=rank == 0):
                for item in items:
                    started, bin_dir = now(), getattr(item.values, "bin_dir", None)
                    _run(
                        item,
                        session := BenchmarkContext(
                            item.label, node, group, rank, bin_dir=bin_dir, raw_writes=raw_writes
                        ),
                    )
                    node.keep_to(None)
                    if cancel.is_set() and not folder.exists():  # `run` has gone, and has cleared up behind it
                        return False
                    succeeded &= not session.code
                    for position, (path, kept) in enumerate(records.items()):
                        kept.append(_record(item, session, position, started, path))
                        write_atomically(path / "results.json", encode_records(kept))
    log.info(f"Results are in {folder / 'benchmarks'}")
    return succeeded


def _own_rank() -> int:
    name = next((name for name in _RANK_VARIABLES if os.environ.get(name)), None)
    if name and not os.environ[name].isdecimal():
        raise InputError(f"{name} must be a rank's number, not {os.environ[name]!r}")
    return int(os.environ[name]) if name else 0


def _own_group(cancel: threading.Event) -> HostGroup:
    """Under `run`, standard input is a lifeline: it closes when the time is up, or when the launcher is gone."""
    if GROUP_VARIABLE not in os.environ:
        return HostGroup()
    threading.Thread(target=lambda: (os.read(sys.stdin.fileno(), 1), cancel.set()), daemon=True).start()  # type: ignore[func-returns-value]
    return msgspec.json.decode(Path(os.environ[GROUP_VARIABLE]).read_bytes(), type=HostGroup)


@contextmanager
def _monitored(node: NodeChecks, monitor: Monitor, folder: Path, *, wanted: bool) -> Iterator[None]:
    if not (wanted and monitor.enable and node.found.inventory.gpus):
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    argument = (str(folder.absolute() / "monitor.jsonl"), monitor.sample_duration, monitor.sample_interval)
    job = Job(function="nodeproof.superbench.local.monitor:sample", argument=argument, deadline=None, on_message=print)
    child = node.pool.start(job)
    try:
        yield
    finally:
        node.pool.poll(0)
        if child.ending is not None:
            log.warning(f"the monitor stopped early: {child.log.strip().rpartition(chr(10))[2] or child.reason}")
        node.pool.stop(child)
        node.pool.wait([child])


def _run(item: Item, session: BenchmarkContext) -> None:
    benchmark, values = item.benchmark, item.values
    try:
        if item.obstacle or not (benchmark and benchmark.run and values):
            raise item.obstacle or AssertionError(item)
        bench_log.info(f"{item.label}: starting")
        if benchmark.needs_gpu and session.gpus and session.simulated:
            session.note("SIMULATED: the GPUs come from a recording, and their work ran on the CPU at small sizes")
        session.keep_to(getattr(values, "numa", None))
        for _ in range(values.run_count):
            session.stop_if_cancelled()
            benchmark.run(session, values)
            if session.code:
                break
    except Failure as failure:
        if failure.code != session.code or failure.code != ReturnCode.TIMEOUT:
            session.fail(failure.code, str(failure))
    except InputError as error:
        session.fail(ReturnCode.BAD_ARGUMENT, str(error))
    except Exception as error:
        for line in traceback.format_exc().splitlines():
            bench_log.debug(line)
        session.fail(ReturnCode.EXCEPTION, f"{type(error).__name__}: {error}")
    if benchmark and benchmark.caveat and session.reductions:
        session.note(f"not comparable with SuperBench's figures: {benchmark.caveat}")
    if not session.code:
        bench_log.info(f"{item.label}: done, with {len(session.reductions)} metric(s)")


def _record(item: Item, session: BenchmarkContext, position: int, started: str, folder: Path) -> Record:
    result = {**session.results[None], **session.results[position]}
    raw: dict[str, object] = {f"raw_output_{number}": [text] for number, text in enumerate(session.outputs)}
    raw = raw | {metric: [[value] for value in values] for metric, values in result.items()} if not position else {}
    if raw and getattr(item.values, "log_raw_data", False):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "rawdata.log").open("a") as file:
            file.writelines(f"metric:{name}\nrawdata:{values}\n\n" for name, values in raw.items())
        raw = {}
    return Record(
        name=item.label,
        type=item.benchmark.type if item.benchmark else "micro",
        run_count=getattr(item.values, "run_count", 1),
        return_code=int(session.code),
        start_time=started,
        raw_data=raw,
        result=result,
        reduce_op={metric: session.reductions[metric] for metric in result},
        notes=session.notes,
    )
