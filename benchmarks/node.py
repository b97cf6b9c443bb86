"""`nodeproof check` beside plain torch, in one run, on the first GPU.

Usage: python benchmarks/node.py [--runs 5] [--out DIR]. Run it first on a fresh machine to see the cold start.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial


def check(folder):
    start = time.monotonic()
    command = [sys.executable, "-m", "nodeproof", "check", "--json", "--out", folder]
    run = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    figures = {(c["name"], m["metric"]): m["value"] for c in run["checks"] if c["gpu"] == 0 for m in c["measurements"]}
    return time.monotonic() - start, run["verdict"], figures


def burst(device, operation, work, calls=4, samples=7):
    """Timed as the checks time: the median of batches after a rest."""
    rates = []
    for _ in range(samples + 1):
        time.sleep(0.02)
        rates.append(calls * work / device.clock(operation, calls))
    return statistics.median(rates[1:])


def best_gemm(device, name):
    """The best plain call over every layout and output type, on the check's own inputs."""
    import torch

    from nodeproof.numerics.exact import draw_factors
    from nodeproof.suite.gpu.gemm import square_problem
    from nodeproof.testing import tf32
    from nodeproof.verify.matmul import dense
    from nodeproof.verify.repeated_gemm import rounded

    problem = square_problem(name, 8192)
    factors = rounded(draw_factors(problem, 1))
    a, b = dense(factors.left, problem, device), dense(factors.right, problem, device).t()
    if name == "fp8":
        one = torch.ones((), device=device.torch)
        scaled = partial(torch._scaled_mm, a, b, one, one)
        calls = [
            partial(scaled, out_dtype=out, use_fast_accum=fast)
            for out in (torch.bfloat16, torch.float32)
            for fast in (True, False)
        ]
    elif name == "int8":
        calls = [partial(torch._int_mm, a, right) for right in (b, b.contiguous())]
    else:
        calls = [
            partial(torch.mm, left, right) for left in (a, a.t().contiguous().t()) for right in (b, b.contiguous())
        ]
    with tf32(name == "tf32"):
        return max(burst(device, call, problem.tera_operations, samples=3 if name == "fp32" else 7) for call in calls)


def baselines():
    import torch

    from nodeproof.device.device import open_gpu

    device = open_gpu(0)
    found = {("gpu.gemm", entry.name): ("best torch call", best_gemm(device, entry.name)) for entry in device.formats}

    source = torch.rand(2**30, device=device.torch)
    target = torch.empty_like(source)
    copy = burst(device, lambda: target.copy_(source), 2 * source.nbytes / 1e9)
    found |= {("gpu.memory-bandwidth", name): ("Tensor.copy_, 4 GiB", copy) for name in ("copy", "triad")}

    a, b = (torch.randn(8192, 8192, dtype=torch.bfloat16, device=device.torch) for _ in range(2))
    device.clock(lambda: torch.mm(a, b), 600)  # let the power controller settle
    found["gpu.burn", "bf16"] = (
        "unverified torch.mm, sustained",
        2000 * 2e-12 * 8192**3 / device.clock(lambda: torch.mm(a, b), 2000),
    )
    return found


def host_copies():
    """The check's body and a plain pinned copy take turns, since a host's other guests change the rate over time."""
    import torch

    from nodeproof.checks.context import Context
    from nodeproof.records.inventory import Gpu
    from nodeproof.records.messages import Measured
    from nodeproof.suite.gpu.host_copy import CHECK

    messages = []
    plain = {"h2d": [], "d2h": []}
    context = Context(check=CHECK, emit=messages.append, gpus=[Gpu(index=0)])
    on_device, pinned = torch.rand(2**26, device="cuda"), torch.rand(2**26).pin_memory()
    for _ in range(5):
        CHECK.run(context, CHECK.settings())
        for name, (out, data) in {"h2d": (on_device, pinned), "d2h": (pinned, on_device)}.items():
            plain[name].append(burst(context.device, partial(out.copy_, data, non_blocking=True), pinned.nbytes / 1e9))
    ours = [message.measurement for message in messages if isinstance(message, Measured)]
    return {name: ([m.value for m in ours if m.metric == name], statistics.median(plain[name])) for name in plain}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--out", help="keep the runs there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = [check(arguments.out or scratch) for _ in range(arguments.runs)]
    print("Runs:", ", ".join(f"{verdict} in {seconds:.1f} s" for seconds, verdict, _ in runs), end="\n\n")
    reference, copies = baselines(), host_copies()
    print("| Check | Metric | Median | Range | Baseline | Its figure | Ratio |\n|---|---|--:|--:|---|--:|--:|")
    for key in runs[0][2]:
        values = [figures[key] for *_, figures in runs if key in figures]
        if key[0] == "gpu.host-copy":
            values, figure = copies[key[1]]
            reference[key] = ("pinned torch copy, 256 MiB", figure)
        if key[0] not in ("gpu.health", "gpu.numerics") and (median := statistics.median(values)):
            name, figure = reference.get(key, ("", 0))
            beside = f"{name} | {figure:.4g} | {median / figure:.3f}" if figure else " | |"
            print(f"| {key[0]} | {key[1]} | {median:.4g} | {(max(values) - min(values)) / median:.1%} | {beside} |")


if __name__ == "__main__":
    main()
