"""The processes of a data-parallel run: this one alone, one that torchrun started, or several that we fork."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from nodeproof.device.device import Device, open_cuda
from nodeproof.errors import CannotTest, InputError

T = TypeVar("T")
# Within it, a signal sets the event instead of ending the process.
Interruptible = Callable[[], AbstractContextManager[threading.Event]]
_PATIENCE = timedelta(minutes=30)  # the others wait while the first rank prepares text


@dataclass(frozen=True)
class Team:
    device: Device
    rank: int = 0
    size: int = 1

    def all_reduce_sum(self, tensor: Tensor) -> None:
        if dist.is_initialized():
            dist.all_reduce(tensor)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if dist.is_initialized():
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, make: Callable[[], T]) -> T:
        return cast(T, self.gather(make() if self.rank == 0 else None)[0])


def run_team(work: Callable[[Team], T], ranks: int | None, interruptible: Interruptible) -> T | None:
    """The first rank's result. Under torchrun, the other ranks give None."""
    gpus = torch.cuda.device_count()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        rank, size, local = (_variable(name) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        if ranks not in (None, size):
            raise InputError(f"torchrun started {size} ranks, so leave out --ranks")
        if local >= gpus > 0:
            raise InputError(f"torchrun started more ranks on this node than its {gpus} GPUs")
        with _joined(rank, size, local if gpus else None, None) as team:
            result = work(team)
        return result if rank == 0 else None
    if (size := ranks or gpus or 1) > gpus > 0:
        raise InputError(f"{size} ranks need as many GPUs, and there are {gpus}")
    if size == 1:
        return work(Team(_open(0 if gpus else None)))
    return _fork(work, size, gpus > 0, interruptible)


def _variable(name: str) -> int:
    if not (text := os.environ.get(name, "")).isdecimal():
        raise InputError(f"RANK and WORLD_SIZE are set as under torchrun, but {name} is not a number")
    return int(text)


def _open(ordinal: int | None) -> Device:
    if ordinal is None:
        return Device.cpu()
    device = open_cuda(ordinal)
    torch.cuda.set_device(ordinal)
    return device


@contextmanager
def _joined(rank: int, size: int, ordinal: int | None, file: str | None) -> Iterator[Team]:
    device = _open(ordinal)
    try:
        dist.init_process_group(
            "nccl" if device.is_cuda else "gloo",
            init_method=f"file://{file}" if file else "env://",
            rank=rank,
            world_size=size,
            timeout=_PATIENCE,
            device_id=device.torch if device.is_cuda else None,
        )
    except ValueError as error:  # such as a missing MASTER_ADDR
        raise InputError(str(error)) from error
    yield Team(device, rank, size)
    dist.destroy_process_group()  # not after an error, when it could wait for ever


def _fork(work: Callable[[Team], T], size: int, on_gpus: bool, interruptible: Interruptible) -> T:
    """CUDA has not been touched yet, so forking is safe, and saves each rank the import of torch."""

    def become_rank(rank: int, file: str, writer: Connection) -> None:
        threading.Thread(target=_end_with_parent, args=(Path(file).parent,), daemon=True).start()
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        torch.set_num_threads(max(1, torch.get_num_threads() // size))
        try:
            with _joined(rank, size, rank if on_gpus else None, file) as team:
                result = work(team)
            writer.send(result)
            return
        except (InputError, CannotTest) as error:
            writer.send(error)
        except KeyboardInterrupt:
            writer.send(CannotTest("it was interrupted"))
        except Exception as error:
            traceback.print_exc()
            writer.send(CannotTest(f"rank {rank} failed: {error}"))
        signal.pause()  # leaving would make the others fail too, and bury the cause

    forking, running, results = multiprocessing.get_context("fork"), dict[Any, tuple[int, Any]](), dict[int, T]()
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as folder:
        try:
            for rank in range(size):
                reader, writer = forking.Pipe(duplex=False)
                process = forking.Process(target=become_rank, args=(rank, f"{folder}/store", writer))
                process.start()
                writer.close()
                running[reader] = (rank, process)
            with interruptible() as cancel:
                while waiting := [reader for reader, (rank, _) in running.items() if rank not in results]:
                    results |= {running[ready][0]: _receive(ready, *running[ready]) for ready in wait(waiting, 0.2)}
                    if cancel.is_set():
                        cancel.clear()
                        next(iter(running.values()))[1].terminate()  # the first rank tells the others
        finally:
            for _, process in running.values():
                process.kill()
                process.join(10)
    return results[0]


def _end_with_parent(folder: Path) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(folder, ignore_errors=True)  # the parent was killed before it could
        os._exit(3)


def _receive(reader: Any, rank: int, process: Any) -> Any:
    try:
        message = reader.recv()
    except EOFError:
        process.join(3)
        code = process.exitcode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        raise CannotTest(f"rank {rank} {how}") from None
    if isinstance(message, Exception):
        raise message
    return message
