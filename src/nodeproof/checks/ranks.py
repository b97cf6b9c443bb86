"""Fork one process for each rank, and end them all as soon as one fails.

The ranks stay in the check's process group, so whatever ends the check ends them. The process that forks them must
not have touched CUDA.
"""

import multiprocessing
import signal
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from typing import Annotated, Any, cast

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.errors import CannotTest

_CPU_RANKS = 2
RANK_FAILED = "rank-failed"
RankCount = Annotated[int, Meta(ge=0, le=64, description="On each node; 0: one for each GPU, or 2 with no GPU")]


@dataclass(frozen=True, kw_only=True)
class Rendezvous:
    """Where the ranks of a group find each other. Within one node they use a file, and nothing listens."""

    nodes: int = 1
    node: int = 0  # this node's position
    address: str = ""  # of the first node
    port: int = 0
    listener: int | None = None  # on the first node: a descriptor that is bound to that address and port
    token: str = ""
    interface: str = "lo"  # for Gloo


@dataclass(frozen=True, kw_only=True)
class Rank:
    number: int
    local: int
    total: int
    rendezvous: Rendezvous
    file: str


def run_ranks(context: Context, count: int, rendezvous: Rendezvous, work: Callable[[Context, Rank], None]) -> None:
    """`work` reports through its context, and may emit "wrong" with the words for an output that is."""
    if count > len(context.gpus) > 0:
        raise CannotTest(f"{count} ranks need as many GPUs, and {len(context.gpus)} can be used")
    count = count or len(context.gpus) or _CPU_RANKS
    context.step(f"starting {count * rendezvous.nodes} ranks")
    forking, processes, wrong = multiprocessing.get_context("fork"), {}, dict[int, str]()
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as folder:
        try:
            for local in range(count):
                number, total = rendezvous.node * count + local, rendezvous.nodes * count
                rank = Rank(number=number, local=local, total=total, rendezvous=rendezvous, file=f"{folder}/store")
                reader, writer = forking.Pipe(duplex=False)
                process = forking.Process(target=_become_rank, args=(context, rank, writer, work))
                process.start()
                writer.close()
                processes[reader] = (local, process)
            _relay(context, dict(processes), wrong)
        finally:
            for _, process in processes.values():
                process.kill()
            _report_wrong(context, wrong)


def _become_rank(context: Context, rank: Rank, writer: Connection, work: Callable[[Context, Rank], None]) -> None:
    try:
        work(replace(context, emit=lambda kind, content: writer.send((kind, content))), rank)
        writer.send(("done", None))
    except CannotTest as error:
        writer.send(("error", (str(error), error.cause)))
    except Exception as error:
        traceback.print_exc()
        lines = str(error).strip().splitlines() or [""]
        # NCCL's first line says only that it failed; its last says why.
        reason = lines[0] if len(lines) == 1 or "NCCL" not in lines[0] else f"{lines[0]} {lines[-1]}"
        cause = "cuda-hardware-error" if "uncorrectable" in reason else RANK_FAILED
        writer.send(("error", (f"{type(error).__name__}: {reason[:400]}", cause)))
    signal.pause()  # a rank that left now could cut off a peer that is still reading from it


def _relay(context: Context, running: dict[Connection, tuple[int, Any]], wrong: dict[int, str]) -> None:
    while running:
        errors = []
        for reader in cast(list[Connection], wait(list(running))):
            local, process = running[reader]
            name = f"the rank on GPU {context.gpus[local].index}" if context.gpus else f"rank {local}"
            try:
                kind, content = reader.recv()
            except EOFError:
                process.join(3)
                code = process.exitcode or 0
                how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                raise CannotTest(f"{name} {how}", RANK_FAILED) from None
            if kind == "done":
                del running[reader]
            elif kind == "error":
                errors.append(CannotTest(f"{name} failed: {content[0]}", content[1]))
            elif kind == "wrong":
                wrong.setdefault(local, content)
            else:
                context.emit(kind, content)
        if errors:  # only now: a death among these messages is the cause, and its peers' errors the effect
            raise errors[0]


def _report_wrong(context: Context, wrong: dict[int, str]) -> None:
    """A bad value spreads to every rank, so a GPU is named only if it alone holds one."""
    if wrong:
        local, what = min(wrong.items())
        gpu = context.gpus[local].index if context.gpus and len(wrong) == 1 else None
        where = "" if len(wrong) == 1 else f" on {len(wrong)} ranks"
        context.wrong_answer(f"got a wrong result{where} from {what}", code="collective-corrupted", gpu=gpu)
