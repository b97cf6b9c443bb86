"""The host's processors and memory: cpu-stream, cpu-memory-bw-latency and cpu-hpl."""

import itertools
import os
import re
import statistics
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nodeproof.superbench.benchmarks.facts import required, stream_passes
from nodeproof.superbench.benchmarks.gpu import ALWAYS_CHECKED
from nodeproof.superbench.benchmarks.spec import Benchmark, Parameter, Values, count, several
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.support.files import MIB, read_text

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.context import BenchmarkContext

_CORES = tuple(socket + core for socket in (0, 44, 88, 132) for core in (0, 8, 16, 24, 32, 38))
_STREAM_ELEMENTS = {"other": 120_000_000, "neo2": 120_000_000, "zen3": 400_000_000, "zen4": 800_000_000}
# Intel's mlc counts the read that comes before a write to a new cache line. Each mix: our kernel, and that factor.
_MIXES = {
    "all_reads": ("read", 1),
    "3_1_reads-writes": ("add", 4 / 3),
    "2_1_reads-writes": ("scale", 3 / 2),
    "1_1_reads-writes": ("update", 1),
    "stream-triad_like": ("triad", 1),
}


def _stream(context: "BenchmarkContext", values: Values) -> None:
    allowed = os.sched_getaffinity(0)
    cores = [core for core in dict.fromkeys(values.cores) if core in allowed]
    if len(cores) < len(set(values.cores)):
        if values.cores != _CORES:
            raise Failure(ReturnCode.BAD_ARGUMENT, f"this process may not use core {min(set(values.cores) - allowed)}")
        cores = cores or sorted(allowed)
        context.note(f"some default cores cannot be used, so it runs on those numbered {', '.join(map(str, cores))}")
    size = values.array_size or _STREAM_ELEMENTS[values.cpu_arch]
    settings = {"cores": cores, "memory": values.numa_mem_nodes, "mebibytes": max(8 * size // MIB, 1)}
    (result,) = context.check("host.stream", settings, [])
    for kernel in [each.metric for each in result.measurements if each.verified]:
        passes = required(stream_passes(kernel), result)
        context.report(f"{kernel}_throughput", round(passes.bytes / 1e6 / min(passes.seconds), 1))  # the best pass
        context.report(f"{kernel}_time_avg", round(statistics.fmean(passes.seconds), 6))
        context.report(f"{kernel}_time_min", round(min(passes.seconds), 6))
        context.report(f"{kernel}_time_max", round(max(passes.seconds), 6))
    context.report("threads", len(cores))


def _memory(context: "BenchmarkContext", values: Values) -> None:
    if "bandwidth_matrix" in values.tests or "latency_matrix" in values.tests:
        _memory_matrices(context, values)
    if "max_bandwidth" in values.tests:
        kernels = [kernel for kernel, _ in _MIXES.values()]
        figures = _measured(context, values, sorted(os.sched_getaffinity(0)), kernels=kernels)
        for mix, (kernel, factor) in _MIXES.items():
            if kernel in figures:
                context.report(f"mem_max_bandwidth_{mix}_bw", 1000 * factor * figures[kernel])


def _memory_matrices(context: "BenchmarkContext", values: Values) -> None:
    kernels = ["read"] if "bandwidth_matrix" in values.tests else []
    latency = "latency_matrix" in values.tests
    for near, far in itertools.product(context.inventory.numa, repeat=2):
        figures = _measured(context, values, near.cpus, memory=[far.index], kernels=kernels, latency=latency)
        if "read" in figures:
            context.report(f"mem_bandwidth_matrix_numa_{near.index}_{far.index}_bw", 1000 * figures["read"])
        if "latency" in figures:
            context.report(f"mem_latency_matrix_numa_{near.index}_{far.index}_lat", figures["latency"])


def _measured(context: "BenchmarkContext", values: Values, cores: list[int], **settings: Any) -> dict[str, float]:
    size = max(values.size * len(cores) // 4 // MIB, values.size // MIB, 1)  # far beyond those cores' caches
    (result,) = context.check("host.stream", {"cores": cores, "mebibytes": size, **settings}, [])
    return {each.metric: each.value for each in result.measurements if each.verified}


def read_hpl(output: str) -> dict[str, float]:
    rows = re.findall(r"^W[RC]\w+(?:\s+\d+){4}\s+(\d[\d.]*)\s+(\d[\d.]*(?:e[-+]?\d+)?)\s*$", output, re.MULTILINE)
    tallies = [re.search(rf"(\d+) tests completed and {outcome} residual", output) for outcome in ("passed", "failed")]
    if not rows or None in tallies:
        raise Failure(ReturnCode.PARSING, "HPL printed no result")
    passed, failed = (int(tally[1]) for tally in tallies if tally)
    return {"tests_pass": int(passed > 0 and not failed), "time": float(rows[0][0]), "throughput": float(rows[0][1])}


def _hpl(context: "BenchmarkContext", values: Values) -> None:
    script = Path(context.find("hpl_run.sh"))
    settings = read_text(script.with_name("template_hpl.dat"), MIB)
    placeholders = {"problemSize": values.problemSize, "blockCount": values.blocks, "blockSize": values.blockSize}
    for name, value in placeholders.items():
        settings = settings.replace(name, str(value))
    with tempfile.TemporaryDirectory(prefix="nodeproof-") as folder:
        Path(folder, "HPL.dat").write_text(settings)
        output = context.program([str(script), f"xhpl_z{values.cpu_arch[-1]}", str(values.coreCount)], folder)
    figures = read_hpl(output)
    for name, value in figures.items():
        context.report(name, value)
    if not figures["tests_pass"]:
        raise Failure(ReturnCode.BAD_RESULT, "HPL's answer failed its residual check")


ALL = (
    Benchmark(
        name="cpu-stream",
        run=_stream,
        how="`host.stream`",
        caveat="the kernels are torch's, without the streaming stores of a tuned build",
        own=(
            Parameter("cpu_arch", "other", "Sets the size of the arrays.", tuple(_STREAM_ELEMENTS)),
            Parameter("cores", _CORES, "One thread on each."),
            Parameter("numa_mem_nodes", (), "NUMA nodes for the arrays.", kind=int),
            Parameter("array_size", 0, "Doubles in an array, in place of cpu_arch's. Not in SuperBench."),
        ),
    ),
    Benchmark(
        name="cpu-memory-bw-latency",
        run=_memory,
        how="`host.stream` between every pair of NUMA nodes that have CPUs",
        caveat="the kernels are torch's and NumPy's on ordinary pages, not those of Intel's mlc",
        own=(
            several(
                "tests", ("bandwidth_matrix", "latency_matrix", "max_bandwidth"), "Each is run.", ("bandwidth_matrix",)
            ),
            Parameter("size", 256 * MIB, "Bytes in an array, for every four cores.", least=1),
            Parameter("num_warm_up", 20),
            Parameter("num_loops", 100),
            ALWAYS_CHECKED,
        ),
    ),
    Benchmark(
        name="cpu-hpl",
        run=_hpl,
        how="`hpl_run.sh`, with the template_hpl.dat beside it",
        own=(
            Parameter("cpu_arch", "zen4", "Chooses the build of xhpl.", ("zen3", "zen4")),
            count("blockSize", 384, "HPL's NB."),
            count("coreCount", 88, "Cores for each process."),
            count("blocks", 1, "The number of block sizes."),
            count("problemSize", 384000, "HPL's N."),
        ),
        programs=("hpl_run.sh",),
    ),
)
