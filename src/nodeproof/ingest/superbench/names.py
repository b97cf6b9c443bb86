"""What each of SuperBench's metric names means."""

import re
from dataclasses import replace
from functools import lru_cache

from nodeproof.records.metrics import LARGE_MESSAGE, Area, Direction
from nodeproof.records.table import Column, Role

POWER_LIMIT = "gpu_power_limit"

# Benchmark: its area, the unit of its rates and the unit of its times.
_BENCHMARKS: dict[str, tuple[Area, str, str]] = {
    "gemm-flops": ("compute", "GFLOP/s", ""),
    "cublaslt-gemm": ("compute", "TFLOP/s", ""),
    "hipblaslt-gemm": ("compute", "TFLOP/s", ""),
    "matmul": ("compute", "", "ms"),
    "gpu-burn": ("compute", "", "s"),
    "cublas-function": ("kernels", "", "us"),
    "cudnn-function": ("kernels", "", "us"),
    "ort-inference": ("kernels", "", "ms"),
    "tensorrt-inference": ("kernels", "", "ms"),
    "kernel-launch": ("launch", "", "ms"),
    "mem-bw": ("host-link", "GB/s", ""),
    "gpu-copy-bw": ("peer-link", "GB/s", ""),
    "nvbandwidth": ("peer-link", "GB/s", "us"),
    "gpu-stream": ("memory", "GB/s", ""),
    "ib-loopback": ("adapter", "GB/s", "us"),
    "nccl-bw": ("collective", "GB/s", "us"),
    "rccl-bw": ("collective", "GB/s", "us"),
    "ib-traffic": ("network", "GB/s", "us"),
    "tcp-connectivity": ("network", "", "ms"),
    "gpcnet-network-test": ("network", "MiB/s", "us"),
    "gpcnet-network-load-test": ("network", "", ""),
    "disk-benchmark": ("disk", "IOPS", "ns"),
    "cpu-memory-bw-latency": ("host", "MB/s", "ns"),
    "cpu-stream": ("host", "MB/s", "s"),
    "cpu-hpl": ("host", "GFLOP/s", "s"),
}
_ROLES: list[tuple[str, Role]] = [
    (r"(^|/)return_code$", "return-code"),
    (r"uncorrect(ed|able)_ecc|remap_(failure|uncorrect)|^abort$", "errors"),
    (r"correct(ed|able)_ecc|remap_correct", "corrected"),
    (r"failed_count$", "lost-contact"),
    (r"_pass$|_correctness$", "proof"),
    (r"temperature", "temperature"),
    (r"deterministic|_ratio$|_error$|_(9\d|99\.9)(\.0)?$|_time_m(in|ax)$|_sum_(bw|lat)$|^time$", "other"),
]
_RATE = re.compile(r"(bw|flops|iops|throughput|fps|bandwidth)(_|$)")
_TIME = re.compile(r"(^|_)(times?|lat|latency)(_|$)")
_RATED = {"fp64_tc": "fp64", "fp32": "fp32", "tf32_tc": "tf32", "fp16_tc": "fp16", "bf16_tc": "bf16", "int8_tc": "int8"}
# The mean of 1,939 A100 nodes, from microsoft/superbench-results, and one H100 that we measured with SuperBench.
_A100, _H100 = ("A100 SXM 40 GB", "A100 SXM 80 GB"), ("H100 SXM", "H200 SXM")
_TYPICAL = {
    "gemm-flops/fp64_flops": (_A100, 9031),
    "gemm-flops/fp32_flops": (_A100, 18353),
    "gemm-flops/fp64_tc_flops": (_A100, 18947),
    "gemm-flops/tf32_tc_flops": (_A100, 128225),
    "gemm-flops/fp16_tc_flops": (_A100, 280435),
    "gemm-flops/bf16_tc_flops": (_A100, 265901),
    "gemm-flops/int8_tc_iops": (_A100, 473073),
    "cublaslt-gemm/bf16_0_8192_8192_8192_flops": (_H100, 788),
    "cublaslt-gemm/fp16_0_8192_8192_8192_flops": (_H100, 753),
    "cublaslt-gemm/fp8e4m3_0_8192_8192_8192_flops": (_H100, 1743),
}


@lru_cache(maxsize=1 << 16)
def column_for(key: str) -> Column:
    """Keys are ENTRY[/RUN]/METRIC[:RANK]. The runs of one metric get the same column."""
    entry, _, metric = key.partition("/")
    metric = re.sub(r"(^|/)\d{1,6}/", r"\1", metric)
    ranked = re.fullmatch(r"(.*?):(\d{1,4})(:\d{1,4})?", metric)
    metric, rank = (ranked[1], int(ranked[2])) if ranked else (metric, None)
    benchmark = entry.partition(":")[0].removeprefix("pytorch-")
    area, rate_unit, time_unit = _BENCHMARKS.get(benchmark, ("workload", "", "ms" if "model" in benchmark else ""))

    role = next((role for pattern, role in _ROLES if re.search(pattern, metric)), None)
    is_time = bool(_TIME.search(metric)) and not metric.endswith(("_bw", "_throughput"))
    if role is None:
        role = "speed" if benchmark != "monitor" and (is_time or _RATE.search(metric)) else "other"
    better: Direction = "lower" if is_time or role not in ("speed", "proof", "other") else "higher"
    unit = (time_unit if is_time else rate_unit) if role == "speed" else "°C" if role == "temperature" else ""
    column = Column(check=entry, metric=metric, role=role, area=area, unit=unit, better=better, gpu=rank)
    if rank is not None and area in ("host", "disk", "network"):
        column = replace(column, gpu=None, part=f"rank {rank}")
    if role == "return-code":
        return column
    if benchmark == "monitor":
        return replace(column, optional=role == "other")
    models, typical = _TYPICAL.get(f"{benchmark}/{metric}", ((), 0))
    column = replace(column, typical=tuple((model, float(typical)) for model in models))
    if benchmark == "gemm-flops":
        unit = "GOP/s" if metric.endswith("iops") else unit
        return replace(column, unit=unit, rated=_RATED.get(metric.rpartition("_")[0]), rated_scale=1000.0)
    return _locate(column, benchmark)


def _locate(column: Column, benchmark: str) -> Column:
    """Move the GPUs, hosts and sizes that a name holds into fields."""
    metric, area = column.metric, column.area
    if area == "network":
        if pair := re.fullmatch(r"(.*?)(?:_\d+_\d+)?:(.+)", metric):
            return replace(column, metric=pair[1], part=pair[2], optional=True)
        if host := re.fullmatch(r"(.+)_((?:successed|failed)_count|success_rate|time_\w+)", metric):
            return replace(column, metric=host[2], part=host[1], optional=True)
        return replace(column, optional=True)
    if area == "collective":
        if grouped := re.fullmatch(r"([a-z]+)_(\d+_\d+):(\d{1,15})_(\w+)", metric):
            # Only the first node of each group of a traffic pattern reports the group's result.
            metric, part = f"{grouped[1]}_{grouped[3]}_{grouped[4]}", f"group {grouped[2]}"
            role = column.role if int(grouped[3]) >= LARGE_MESSAGE else "other"
            return replace(column, metric=metric, role=role, area="network", part=part, optional=True)
        size = re.search(r"_(\d{1,15})_", metric)
        return replace(column, area="small-message") if size and int(size[1]) < LARGE_MESSAGE else column
    if area == "adapter":
        if adapter := re.search(r"_ib(\d{1,4})_", metric):
            column = replace(column, metric=metric.replace(adapter[0], "_"), gpu=int(adapter[1]))
        size = re.search(r"_(\d{1,15})(_|$)", metric)
        return replace(column, area="small-message") if size and int(size[1]) < 65536 else column
    if benchmark == "mem-bw":
        return replace(column, area="memory") if re.match("d2d|dtod", metric, re.IGNORECASE) else column
    if benchmark not in ("gpu-copy-bw", "nvbandwidth", "gpu-stream", "gpu-burn"):
        return column

    gpus = [int(index) for index in re.findall(r"gpu_?(\d{1,4})", metric)]
    numa = re.search(r"(?:numa|cpu)(\d{1,4})", metric)
    if area == "peer-link":
        local = len(gpus) == 2 and gpus[0] == gpus[1]
        area = "host-link" if "cpu" in metric else "memory" if local else "peer-link" if gpus else "collective"
        area = "launch" if column.better == "lower" else area
    return replace(
        column,
        metric=re.sub(r"(gpu_?|numa|cpu)\d+", r"\1N", metric) + (" local" if area == "memory" != column.area else ""),
        area=area,
        gpu=gpus[0] if gpus else column.gpu,
        peer=gpus[1] if len(gpus) > 1 and gpus[1] != gpus[0] else None,
        numa=int(numa[1]) if numa else None,
    )
