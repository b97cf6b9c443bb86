"""The processes of a data-parallel run: this one alone, one that torchrun started, or several that we fork."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from nodeproof.checks.failures import HARDWARE_ERROR, describe_error
from nodeproof.checks.process_group import init_process_group, open_store
from nodeproof.checks.ranks import Rank, Rendezvous, fork_ranks
from nodeproof.device.device import Device, gpu_count, open_gpu
from nodeproof.device.vendor import is_hardware_error
from nodeproof.errors import CannotTest, InputError

T = TypeVar("T")
# Within it, a signal sets the event instead of ending the process.
Interruptible = Callable[[], AbstractContextManager[threading.Event]]
_TIMEOUT = timedelta(minutes=30)  # the others wait while the first rank prepares text
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class DataParallelGroup:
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


def run_data_parallel(
    work: Callable[[DataParallelGroup], T], ranks: int | None, interruptible: Interruptible
) -> T | None:
    """The first rank's result. Under torchrun, the other ranks give None."""
    gpus = gpu_count()
    try:
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return _run_under_torchrun(work, ranks, gpus)
        size = ranks or gpus or 1
        if size > gpus > 0:
            raise InputError(f"{size} ranks need as many GPUs, and there are {gpus}")
        if size == 1:
            return work(DataParallelGroup(_open_device(0, gpus)))
        return _run_forked(work, size, gpus, interruptible)
    except RuntimeError as error:
        if is_hardware_error(error):
            raise CannotTest(describe_error(error), HARDWARE_ERROR) from error
        raise


def _run_under_torchrun(work: Callable[[DataParallelGroup], T], ranks: int | None, gpus: int) -> T | None:
    rank = _torchrun_variable("RANK")
    size = _torchrun_variable("WORLD_SIZE")
    local = _torchrun_variable("LOCAL_RANK")
    if ranks not in (None, size):
        raise InputError(f"torchrun started {size} ranks, so leave out --ranks")
    if local >= gpus > 0:
        raise InputError(f"torchrun started more ranks on this node than its {gpus} GPUs")
    device = _open_device(local, gpus)
    try:
        init_process_group(device, rank, size, None, _TIMEOUT)
    except ValueError as error:  # such as a missing MASTER_ADDR
        raise InputError(str(error)) from error
    result = _work_and_leave(work, DataParallelGroup(device, rank, size))
    return result if rank == 0 else None


def _run_forked(work: Callable[[DataParallelGroup], T], size: int, gpus: int, interruptible: Interruptible) -> T:
    def run_rank(rank: Rank) -> T:
        torch.set_num_threads(max(1, torch.get_num_threads() // size))
        device = _open_device(rank.local, gpus)
        init_process_group(device, rank.number, size, open_store(rank, device), _TIMEOUT)
        return _work_and_leave(work, DataParallelGroup(device, rank.number, size))

    names = [f"rank {number}" for number in range(size)]
    with fork_ranks(run_rank, names, Rendezvous()) as ranks, interruptible() as cancel:
        while not ranks.finished:
            ranks.poll(_POLL_SECONDS)
            if cancel.is_set():
                cancel.clear()
                ranks.terminate_first()  # it tells the others
    return cast(T, ranks.results[0])


def _work_and_leave(work: Callable[[DataParallelGroup], T], group: DataParallelGroup) -> T:
    result = work(group)
    dist.destroy_process_group()  # not after an error, when it could wait for ever
    return result


def _torchrun_variable(name: str) -> int:
    text = os.environ.get(name, "")
    if not text.isdecimal():
        raise InputError(f"RANK and WORLD_SIZE are set as under torchrun, but {name} is not a number")
    return int(text)


def _open_device(local_rank: int, gpus: int) -> Device:
    return open_gpu(local_rank, make_current=True) if gpus else Device.cpu()
