"""Copies: mem-bw, gpu-copy-bw and nvbandwidth. Their metrics name a GPU by its place among the visible ones."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nodeproof.device.shapes import Copy, Route
from nodeproof.superbench.benchmarks.facts import UNREACHABLE_ROUTES
from nodeproof.superbench.benchmarks.gpu import loops
from nodeproof.superbench.benchmarks.spec import Benchmark, Parameter, Values, count, several
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.support.files import MIB

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.context import BenchmarkContext

_BANDWIDTH_TEST_BYTES = 32_000_000
_SHMOO_BYTES = (MIB, 4 * MIB, 16 * MIB, 32 * MIB, 64 * MIB)
_ALL_TO_ALL = "gpu_all_to_gpu_all_write_by_sm_bw"  # reported for one GPU
_MEM_BW_ROUTES = {
    "htod": Route("h2d_bw", "dma", (Copy(None, 0, 0),)),
    "dtoh": Route("d2h_bw", "dma", (Copy(0, None, 0),)),
    "dtod": Route("d2d_bw", "dma", (Copy(0, 0, 0),)),
}
_BY_ENGINE = (
    *(f"{way}{both}_memcpy" for way in ("host_to_device", "device_to_host") for both in ("", "_bidirectional")),
    *(f"device_to_device{both}_memcpy_{access}" for both in ("", "_bidirectional") for access in ("read", "write")),
    *(f"{way}{both}_memcpy" for way in ("all_to_host", "host_to_all") for both in ("", "_bidirectional")),
    *(f"{way}_{access}" for way in ("all_to_one", "one_to_all") for access in ("write", "read")),
)
_CASES = (
    *(f"{case}_{engine}" for engine in ("ce", "sm") for case in _BY_ENGINE),
    *("host_device_latency_sm", "device_to_device_latency_sm", "device_local_copy"),
)


def _measured(context: "BenchmarkContext", routes: list[Route], **settings: Any) -> dict[str, float]:
    """The verified figure of each route, by its name."""
    if not routes:
        return {}
    gpus = context.gpus

    def index(place: int | None) -> Any:
        return None if place is None else gpus[place].index

    def by_index(copy: Copy) -> Copy:
        return Copy(index(copy.source), index(copy.target), index(copy.by), copy.counted)

    indexed = [replace(route, copies=tuple(map(by_index, route.copies))) for route in routes]
    ends = {end for route in routes for copy in route.copies for end in (copy.source, copy.target)}
    used = [gpu for place, gpu in enumerate(gpus) if place in ends]
    figures: dict[str, float] = {}
    for result in context.check("gpu.copy-routes", {"routes": indexed, **settings}, used):
        if UNREACHABLE_ROUTES.of(result):
            context.note("routes between GPUs without peer access are left out")
        figures |= {str(each.part): each.value for each in result.measurements if each.verified}
    return figures


def _reversed(copy: Copy, counted: bool = True) -> Copy:
    """The other way. Between two GPUs, the other one does the work."""
    other = copy.target if copy.by == copy.source else copy.source
    return Copy(copy.target, copy.source, copy.by if other is None else other, counted)


def _mem_bw(context: "BenchmarkContext", values: Values) -> None:
    routes = [_MEM_BW_ROUTES[kind] for kind in dict.fromkeys(values.mem_type)]
    sizes = _SHMOO_BYTES if values.shmoo_mode else [_BANDWIDTH_TEST_BYTES]
    best: dict[str, float] = {}
    for size in sizes:
        rates = _measured(context, routes, bytes=size, calls=100, samples=1, pinned=values.memory == "pinned")
        best |= {name: max(rate, best.get(name, 0)) for name, rate in rates.items()}
    for name, rate in best.items():
        context.report(name, 2 * rate if name == "d2d_bw" else rate)  # bandwidthTest counts the read and the write
    context.cancel.wait(values.sleep)


def _gpu_copy(context: "BenchmarkContext", values: Values) -> None:
    gpus = range(len(context.gpus))
    settings = {"bytes": values.size, "warm_up": values.num_warm_up, "calls": values.num_loops, "samples": 1}
    rates: dict[str, float] = {}
    for node in context.inventory.numa:
        rates |= _measured(context, list(_host_routes(values, gpus, node.index)), numa=node.index, **settings)
    rates |= _measured(context, [*_pair_routes(values, gpus), *_fan_routes(values, gpus)], **settings)
    for name, rate in rates.items():
        context.report(name, rate / len(gpus) if name == _ALL_TO_ALL else rate)


def _route(values: Values, ends: tuple[str, str], ending: str, engine: Any, copy: Copy) -> Route:
    """One copy of gpu-copy-bw, or with `bidirectional` that and its reverse."""
    if values.bidirectional:
        return Route("_and_".join(ends) + ending, engine, (copy, _reversed(copy)))
    return Route("_to_".join(ends) + ending, engine, (copy,))


def _host_routes(values: Values, gpus: range, numa: int) -> Iterator[Route]:
    for gpu, engine in itertools.product(gpus, dict.fromkeys(values.copy_type)):
        ending = f"_by_{engine}_under_numa{numa}_bw"
        if "htod" in values.mem_type:
            yield _route(values, ("cpu", f"gpu{gpu}"), ending, engine, Copy(None, gpu, gpu))
        if "dtoh" in values.mem_type:
            yield _route(values, (f"gpu{gpu}", "cpu"), ending, engine, Copy(gpu, None, gpu))


def _pair_routes(values: Values, gpus: range) -> Iterator[Route]:
    if "dtod" not in values.mem_type:
        return
    for source, target, engine in itertools.product(gpus, gpus, dict.fromkeys(values.copy_type)):
        if values.bidirectional and source > target:
            continue
        ends = (f"gpu{source}", f"gpu{target}")
        workers = {"": source} if source == target else {"_write": source, "_read": target}
        for access, worker in workers.items():
            yield _route(values, ends, f"{access}_by_{engine}_bw", engine, Copy(source, target, worker))


def _fan_routes(values: Values, gpus: range) -> Iterator[Route]:
    """Many copies at once, each written by a kernel on its source."""
    pairs = [Copy(source, target, source) for source, target in itertools.permutations(gpus, 2)]
    if not pairs or "sm" not in values.copy_type:
        return
    if "one_to_all" in values.mem_type:
        for gpu in gpus:
            yield Route(f"gpu{gpu}_to_gpu_all_write_by_sm_bw", "sm", tuple(c for c in pairs if c.source == gpu))
    if "all_to_one" in values.mem_type:
        for gpu in gpus:
            yield Route(f"gpu_all_to_gpu{gpu}_write_by_sm_bw", "sm", tuple(c for c in pairs if c.target == gpu))
    if "all_to_all" in values.mem_type:
        yield Route(_ALL_TO_ALL, "sm", tuple(pairs))


def _cells(case: str, gpus: range) -> Iterator[tuple[str, list[Copy]]]:
    """The cells of one of nvbandwidth's matrices, each with the copies that run at once for it."""
    for gpu in gpus:
        others = [other for other in gpus if other != gpu]
        if "host" in case:
            yield f"cpu0_gpu{gpu}", _host_copies(case, gpu, others)
        elif case == "device_local_copy":
            yield f"gpu0_gpu{gpu}", [Copy(gpu, gpu, gpu)]
        elif case.startswith("device_to_device"):
            for other in others:
                copy = _peer_copy(case, gpu, other)
                yield f"gpu{gpu}_gpu{other}", [copy, _reversed(copy)] if "bidirectional" in case else [copy]
        elif others and case.startswith("one_to_all"):
            yield f"gpu0_gpu{gpu}", [_peer_copy(case, gpu, other) for other in others]
        elif others:
            yield f"gpu0_gpu{gpu}", [_peer_copy(case, other, gpu) for other in others]


def _host_copies(case: str, measured: int, others: list[int]) -> list[Copy]:
    """Only the first is counted. The rest are the load beside it."""
    busy = [measured, *others] if "all" in case else [measured]
    copies = []
    for gpu in busy:
        source, target = (None, gpu) if case.startswith("host") else (gpu, None)
        copy = Copy(source, target, gpu, counted=gpu == measured)
        copies.append(copy)
        if "bidirectional" in case:
            copies.append(_reversed(copy, counted=False))
    return copies


def _peer_copy(case: str, worker: int, peer: int) -> Copy:
    reads = "read" in case or "latency" in case
    return Copy(peer, worker, worker) if reads else Copy(worker, peer, worker)


def _engine(case: str) -> Any:
    if "latency" in case:
        return "chase"
    return "sm" if case.endswith("_sm") else "dma"


def _nvbandwidth(context: "BenchmarkContext", values: Values) -> None:
    usable_nodes = [] if values.disable_affinity else [node.index for node in context.inventory.numa]
    by_numa = defaultdict[int | None, list[Route]](list)
    sum_names: dict[str, str] = {}  # for each route, the metric that adds up its matrix
    for case in dict.fromkeys(values.test_cases or _CASES):
        kind = "lat" if "latency" in case else "bw"
        for cell, copies in _cells(case, range(len(context.gpus))):
            route = Route(f"{case}_{cell}_{kind}", _engine(case), tuple(copies))
            numa = context.gpus[copies[0].by].numa
            by_numa[numa if numa in usable_nodes else None].append(route)
            sum_names[route.name] = f"{case}_sum_{kind}"
    if not sum_names:
        raise Failure(ReturnCode.NO_DEVICE, "the chosen cases need two GPUs")
    settings = {"bytes": values.buffer_size * MIB, "samples": values.num_loops, "mean": values.use_mean}
    totals = defaultdict[str, float](float)
    for numa, routes in by_numa.items():
        for name, value in _measured(context, routes, numa=numa, **settings).items():
            context.report(name, value)
            totals[sum_names[name]] += value
    for name, total in totals.items():
        context.report(name, round(total, 4))


ALL = (
    Benchmark(
        name="mem-bw",
        run=_mem_bw,
        how="`gpu.copy-routes`: 100 copies of 32 MB by the copy engines",
        own=(
            several("mem_type", ("htod", "dtoh", "dtod"), "Directions."),
            Parameter("memory", "pinned", "The host's memory.", ("pinned", "unpinned", "pageable")),
            Parameter("shmoo_mode", False, "Report the best of several sizes up to 64 MiB."),
            Parameter("sleep", 0, "Idle seconds afterwards."),
        ),
        needs_gpu=True,
    ),
    Benchmark(
        name="gpu-copy-bw",
        run=_gpu_copy,
        how="`gpu.copy-routes` from each NUMA node and between all GPUs",
        own=(
            several("mem_type", ("htod", "dtoh", "dtod", "one_to_all", "all_to_one", "all_to_all"), "Directions."),
            several("copy_type", ("sm", "dma"), "By a kernel, or by the copy engines."),
            *loops(256 * MIB),
            Parameter("bidirectional", False, "Copy both ways at once, and report the sum."),
            Parameter("all_to_all_num_thread_blocks_per_rank", 0),
            Parameter("all_to_all_thread_block_size", 0),
        ),
        needs_gpu=True,
    ),
    Benchmark(
        name="nvbandwidth",
        run=_nvbandwidth,
        how="`gpu.copy-routes` on nvbandwidth's cases within a node; latencies are in ns, as nvbandwidth prints them",
        own=(
            count("buffer_size", 64, "MiB in a copy."),
            several("test_cases", _CASES, "By default all.", ()),
            count("num_loops", 3, "Samples."),
            Parameter("skip_verification", False),
            Parameter("disable_affinity", False, "Do not keep the host's buffers on each GPU's NUMA node."),
            Parameter("use_mean", False, "Report the samples' mean, not their median."),
        ),
        needs_gpu=True,
    ),
)
