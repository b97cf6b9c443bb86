"""`nodeproof sb exec` beside plain programs that do SuperBench's work in its way, taking turns on the first GPU.

Usage: python benchmarks/sb_gpu.py [--rounds 3]. The peers in C++ need nvcc.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch
import torch.distributed as dist

SIDE, LAUNCHES, STEPS = 8192, 100_000, 30
TYPES = ("bf16", "fp16", "fp8e4m3")
IN_TORCH = {"enable": True, "frameworks": ["pytorch"], "parameters": {"num_warmup": 3, "num_steps": STEPS}}
ENTRIES = {
    "kernel-launch": {"enable": True, "parameters": {"num_steps": LAUNCHES, "interval": 0}},
    "cublaslt-gemm": {"enable": True, "parameters": {"in_types": TYPES, "shapes": f"{SIDE},{SIDE},{SIDE}"}},
    **dict.fromkeys(["matmul", "sharding-matmul", "computation-communication-overlap"], IN_TORCH),
}


def ours(folder):
    (config := folder / "config.json").write_text(json.dumps({"superbench": {"benchmarks": ENTRIES}}))
    command = ["sb", "exec", "-c", config, "--output-dir", folder, "--only-show-errors"]
    subprocess.run([sys.executable, "-m", "nodeproof", *command], check=True)
    records = (json.loads(path.read_text())[0] for path in folder.glob("benchmarks/*/rank0/results.json"))
    return {f"{record['name']}/{name}": values[0] for record in records for name, values in record["result"].items()}


def build(program):
    """Linked to the cuBLASLt that torch uses, as ours is."""
    cuda = next(path for entry in sys.path for path in Path(entry).glob("nvidia/*/lib/libcublasLt.so.*"))
    linking = [f"-I{cuda.parents[1]}/include", f"-L{cuda.parent}", f"-l:{cuda.name}", f"-Xlinker=-rpath={cuda.parent}"]
    source = Path(__file__).with_name("sb_peer.cu")
    subprocess.run(["nvcc", "-O2", "-arch=native", source, "-o", program, *linking], check=True)


def compiled_peers(program):
    def run(*words):
        return [float(word) for word in subprocess.check_output([program, *map(str, words)]).split()]

    figures = dict(zip(("kernel-launch/event_time", "kernel-launch/wall_time"), run("launch", LAUNCHES), strict=True))
    return figures | {f"cublaslt-gemm/{t}_0_{SIDE}_{SIDE}_{SIDE}_flops": run("gemm", t, SIDE)[0] for t in TYPES}


def milliseconds(step):
    for count in (3, STEPS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            step()
    return 1000 * (time.perf_counter() - start) / STEPS


def torch_peers():
    """With one rank, so this compares the method and the kernels, and no link."""
    left, right = torch.ones(12288, 12288, device="cuda"), torch.ones(12288, 16000, device="cuda")
    shards, message = [left @ right], torch.randn(5000, 1400, device="cuda")
    stages, weights = list(torch.randn(30, 640, 1024, device="cuda")), torch.randn(1024, 1880, device="cuda")

    def sharded(join):
        product = left @ right
        torch.cuda.synchronize()
        join(product)
        torch.cuda.synchronize()

    def overlapped(kernel, others):
        pairs = list(zip(stages, others, strict=True))
        for _ in range(100):
            dist.all_reduce(message, async_op=True)
            for stage, other in pairs:
                kernel(stage, other)

    steps = {
        "matmul/nosharding_time": lambda: sharded(id),
        "sharding-matmul/allreduce_time": lambda: sharded(dist.all_reduce),
        "sharding-matmul/allgather_time": lambda: sharded(
            lambda own: (dist.all_gather(shards, own), torch.cat(shards))
        ),
        "computation-communication-overlap/mul_time": lambda: overlapped(torch.Tensor.mul, stages),
        "computation-communication-overlap/matmul_time": lambda: overlapped(torch.Tensor.matmul, [weights] * 30),
    }
    return {name: milliseconds(step) for name, step in steps.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--torch-peers", metavar="STORE", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.torch_peers:  # in a process of its own, since nodeproof leaves alone a GPU that is in use
        torch.set_float32_matmul_precision("high")
        dist.init_process_group("nccl", store=dist.FileStore(arguments.torch_peers, 1), rank=0, world_size=1)
        print(json.dumps(torch_peers()))
        dist.destroy_process_group()
        return
    pairs = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        build(program := Path(name, "peer"))
        for turn in range(arguments.rounds):
            output = subprocess.check_output([sys.executable, __file__, "--torch-peers", f"{name}/store{turn}"])
            peers, own = compiled_peers(program) | json.loads(output.splitlines()[-1]), ours(Path(name))
            for metric, value in peers.items():
                pairs[metric].append((value, own[metric]))
    print(f"{'':48}{'peer':>10}{'ours':>10}  difference, and in each round")
    for metric, rounds in pairs.items():
        peer, own = (statistics.median(side) for side in zip(*rounds, strict=True))
        each = " ".join(f"{b / a - 1:+.1%}" for a, b in rounds)
        print(f"{metric:48}{peer:10.4g}{own:10.4g}  {own / peer - 1:+.1%}  ({each})")


if __name__ == "__main__":
    main()
