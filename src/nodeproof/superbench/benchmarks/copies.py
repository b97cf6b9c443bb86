"""Copies: mem-bw, gpu-copy-bw and nvbandwidth. Their metrics name a GPU by its place among the visible ones."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nodeproof.device.shapes import Copy, Route
from nodeproof.superbench.benchmarks.gpu import loops
from nodeproof.superbench.benchmarks.spec import Benchmark, Parameter, Values, count, several
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.support.files import MIB

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.context import BenchmarkContext

_BANDWIDTH_TEST_BYTES = 32_000_000
_SHMOO_BYTES = (MIB, 4 * MIB, 16 * MIB, 32 * MIB, 64 * MIB)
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


def _measured(session: "BenchmarkContext", routes: list[Route], **settings: Any) -> dict[str, float]:
    def index(place: int | None) -> Any:
        return None if place is None else session.gpus[place].index

    used = sorted({end for route in routes for c in route.copies for end in (c.source, c.target) if end is not None})
    real = [
        replace(
            route, copies=tuple(Copy(index(c.source), index(c.target), index(c.by), c.counted) for c in route.copies)
        )
        for route in routes
    ]
    gpus = [session.gpus[place] for place in used]
    results = session.check("gpu.copy-routes", {"routes": real, **settings}, gpus) if real else []
    if any(result.facts.get("unreachable") for result in results):
        session.note("routes between GPUs without peer access are left out")
    return {str(found.part): found.value for result in results for found in result.measurements if found.verified}


def _reversed(copy: Copy, counted: bool = True) -> Copy:
    """The other way. Between two GPUs, the other one does the work."""
    other = copy.target if copy.by == copy.source else copy.source
    return Copy(copy.target, copy.source, copy.by if other is None else other, counted)


def _mem_bw(session: "BenchmarkContext", values: Values) -> None:
    ways = {"htod": ("h2d_bw", None, 0), "dtoh": ("d2h_bw", 0, None), "dtod": ("d2d_bw", 0, 0)}
    routes = [
        Route(name, "dma", (Copy(a, b, 0),)) for name, a, b in map(ways.__getitem__, dict.fromkeys(values.mem_type))
    ]
    best: dict[str, float] = {}
    for size in _SHMOO_BYTES if values.shmoo_mode else [_BANDWIDTH_TEST_BYTES]:
        found = _measured(session, routes, bytes=size, calls=100, samples=1, pinned=values.memory == "pinned")
        best |= {name: max(rate, best.get(name, 0)) for name, rate in found.items()}
    for name, rate in best.items():
        session.report(name, 2 * rate if name == "d2d_bw" else rate)  # bandwidthTest counts the read and the write
    session.cancel.wait(values.sleep)


def _gpu_copy(session: "BenchmarkContext", values: Values) -> None:
    gpus, link = range(len(session.gpus)), "and" if values.bidirectional else "to"
    settings = {"bytes": values.size, "warm_up": values.num_warm_up, "calls": values.num_loops, "samples": 1}
    engines = list(dict.fromkeys(values.copy_type))

    def route(name: str, engine: Any, copy: Copy) -> Route:
        return Route(name, engine, (copy, _reversed(copy)) if values.bidirectional else (copy,))

    rates: dict[str, float] = {}
    for numa in (node.index for node in session.inventory.numa):
        routes = [
            route(f"{name}_by_{engine}_under_numa{numa}_bw", engine, copy)
            for gpu, engine in itertools.product(gpus, engines)
            for kind, name, copy in (
                ("htod", f"cpu_{link}_gpu{gpu}", Copy(None, gpu, gpu)),
                ("dtoh", f"gpu{gpu}_{link}_cpu", Copy(gpu, None, gpu)),
            )
            if kind in values.mem_type
        ]
        rates |= _measured(session, routes, numa=numa, **settings)
    routes = [
        route(f"gpu{a}_{link}_gpu{b}{access}_by_{engine}_bw", engine, Copy(a, b, by))
        for a, b, engine in itertools.product(gpus, gpus, engines)
        if "dtod" in values.mem_type and (a <= b or not values.bidirectional)
        for access, by in ([("", a)] if a == b else [("_write", a), ("_read", b)])
    ]
    pairs = [Copy(a, b, a) for a, b in itertools.permutations(gpus, 2)]
    fans = {
        "one_to_all": {f"gpu{g}_to_gpu_all": [c for c in pairs if c.source == g] for g in gpus},
        "all_to_one": {f"gpu_all_to_gpu{g}": [c for c in pairs if c.target == g] for g in gpus},
        "all_to_all": {"gpu_all_to_gpu_all": pairs},
    }
    for kind in (kind for kind in fans if kind in values.mem_type and "sm" in engines and pairs):
        routes += [Route(f"{name}_write_by_sm_bw", "sm", tuple(copies)) for name, copies in fans[kind].items()]
    for name, rate in (rates | _measured(session, routes, **settings)).items():
        session.report(name, rate / len(gpus) if name.startswith("gpu_all_to_gpu_all") else rate)


def _routes_of(case: str, gpus: range) -> Iterator[tuple[str, list[Copy]]]:
    """The cells of one of nvbandwidth's matrices."""
    both, reads = "bidirectional" in case, "read" in case or "latency" in case

    def between(worker: int, peer: int) -> Copy:
        return Copy(peer, worker, worker) if reads else Copy(worker, peer, worker)

    def with_host(gpu: int, counted: bool = True) -> list[Copy]:
        copy = Copy(None, gpu, gpu, counted) if case.startswith("host") else Copy(gpu, None, gpu, counted)
        return [copy, _reversed(copy, False)] if both else [copy]

    for gpu in gpus:
        others = [other for other in gpus if other != gpu]
        if "host" in case:
            beside = [copy for other in others for copy in with_host(other, False)] if "all" in case else []
            yield f"cpu0_gpu{gpu}", with_host(gpu) + beside
        elif case == "device_local_copy":
            yield f"gpu0_gpu{gpu}", [Copy(gpu, gpu, gpu)]
        elif case.startswith("device_to_device"):
            for other in others:
                copy = between(gpu, other)
                yield f"gpu{gpu}_gpu{other}", [copy, _reversed(copy)] if both else [copy]
        elif others:
            yield f"gpu0_gpu{gpu}", [between(gpu, o) if case.startswith("one") else between(o, gpu) for o in others]


def _nvbandwidth(session: "BenchmarkContext", values: Values) -> None:
    by_numa, sums = defaultdict[int | None, list[Route]](list), dict[str, str]()
    nodes = {node.index for node in session.inventory.numa} if not values.disable_affinity else set()
    for case in dict.fromkeys(values.test_cases or _CASES):
        engine: Any = "chase" if "latency" in case else "sm" if case.endswith("_sm") else "dma"
        kind = "lat" if engine == "chase" else "bw"
        for cell, copies in _routes_of(case, range(len(session.gpus))):
            numa = session.gpus[copies[0].by].numa
            by_numa[numa if numa in nodes else None].append(Route(f"{case}_{cell}_{kind}", engine, tuple(copies)))
            sums[f"{case}_{cell}_{kind}"] = f"{case}_sum_{kind}"
    if not sums:
        raise Failure(ReturnCode.NO_DEVICE, "the chosen cases need two GPUs")
    settings = {"bytes": values.buffer_size * MIB, "samples": values.num_loops, "mean": values.use_mean}
    totals = defaultdict[str, float](float)
    for numa, routes in by_numa.items():
        for name, value in _measured(session, routes, numa=numa, **settings).items():
            session.report(name, value)
            totals[sums[name]] += value
    for name, total in totals.items():
        session.report(name, round(total, 4))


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
