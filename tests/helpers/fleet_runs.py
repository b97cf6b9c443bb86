"""Made-up saved runs and SuperBench summaries, small enough to read in a test."""

import json
import math
import random

from helpers.h100 import measurement
from nodeproof.records.health import Telemetry, TelemetryReading
from nodeproof.records.inventory import Gpu, Inventory
from nodeproof.records.results import Result
from nodeproof.records.run import Run, file_stem, save_run
from nodeproof.suite.registry import find_check

H100 = "NVIDIA H100 80GB HBM3"
SPEEDS = {
    "gpu.gemm": ("TFLOP/s", {"fp32": 51.1, "tf32": 405, "bf16": 772, "fp16": 739}),
    "gpu.memory-bandwidth": ("GB/s", {"copy": 3020, "triad": 3090}),
    "gpu.host-copy": ("GB/s", {"h2d": 52, "d2h": 53}),
    "gpu.launch": ("us", {"queued": 2.5, "round_trip": 9}),
    "gpu.burn": ("TFLOP/s", {"bf16": 680}),
}


def make_run(node, *, speed=None, day=1, gpus=8, model=H100, driver="580.82", only=None, settings=None, **fields):
    """`speed` maps a check, or a check and a GPU, to its share of the healthy speed. Noise is 0.3%."""
    noise, speed, checks = random.Random(f"{node} {day}"), speed or {}, []
    for name, (unit, metrics) in SPEEDS.items():
        for gpu in range(gpus) if only is None or name in only else ():
            share, better = speed.get((name, gpu), speed.get(name, 1)), "lower" if unit == "us" else "higher"
            factor = 1 / share if better == "lower" else share
            measurements = [measurement(name, m, v * factor * noise.gauss(1, 0.003)) for m, v in metrics.items()]
            result = Result(name=name, target=f"gpu:{gpu}", gpu=gpu, status="passed", measurements=measurements)
            result.start, result.seconds, result.settings = 2, 10, (settings or {}).get(name, {})
            result.areas = list(dict.fromkeys(metric.area for metric in find_check(name).metrics))
            checks.append(result)
    cards = [Gpu(index=gpu, name=model, uuid=f"GPU-{node}-{gpu}", power_limit_w=700) for gpu in range(gpus)]
    return Run(
        node=node,
        verdict="pass",
        checks=checks,
        started=f"2026-03-{day:02d}T10:00:00+00:00",
        inventory=Inventory(hostname=node, cpu="Xeon 8480C", driver=driver, gpus=cards),
        telemetry=[_telemetry(gpu, speed.get(("gpu.burn", gpu), 1), noise) for gpu in range(gpus)],
        **fields,
    )


def _telemetry(gpu, share, noise):
    series = Telemetry(gpu=gpu)
    for tick in range(60):
        warm = 1 - math.exp(-tick / 15)
        reading = {
            "clock_events": 0,
            "power_w": round(695 * (1 - (1 - share) * warm) + noise.gauss(0, 3)),
            "sm_clock_mhz": round(1980 - warm * (1980 - 1400 * share) + noise.gauss(0, 10)),
            "temperature_c": round(35 + gpu + warm * 30 / share**2),
        }
        series.add(tick / 4, TelemetryReading(**reading))
    return series


def save_runs(folder, runs):
    for run in runs:
        save_run(run, folder / f"{file_stem(run)}.json")
    return folder


def summary_record(node, scale=1.0, **changes):
    """One node of a SuperBench summary. `scale` multiplies its compute speeds."""
    noise, record = random.Random(node), {"node": node}
    for gpu in range(8):
        for metric, value in {"fp32_flops": 18350, "tf32_tc_flops": 128e3, "bf16_tc_flops": 266e3}.items():
            record[f"gemm-flops/{metric}:{gpu}"] = round(value * scale * noise.gauss(1, 0.004), 1)
        for metric, value in {
            "mem-bw/h2d_bw": 25.9,
            "mem-bw/d2d_bw": 1120,
            "ib-loopback/ib_write_bw_8388608": 23.7,
        }.items():
            record[f"{metric}:{gpu}"] = round(value * noise.gauss(1, 0.004), 3)
        record |= {f"gemm-flops/return_code:{gpu}": 0, f"monitor/gpu_uncorrected_ecc:{gpu}": 0}
        record[f"monitor/gpu_temperature:{gpu}"] = noise.randint(58, 66)
    return record | changes


def write_summary(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def troubles(judged):
    """The nodes that did not pass, each with its verdict and the code and GPU of what it must act on."""
    return {
        node.node: (node.verdict, [(each.code, each.gpu) for each in node.findings if each.severity != "info"])
        for node in judged.nodes
        if node.verdict != "pass"
    }
