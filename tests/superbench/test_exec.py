"""`sb exec`: SuperBench's metric names from our checks, on recorded GPUs, and from real or stand-in programs."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from helpers.commandline import nodeproof
from helpers.fleet_lab import require
from helpers.h100 import recording

from nodeproof.superbench.benchmarks.disk import read_fio
from nodeproof.superbench.benchmarks.fabric import read_gpcnet
from nodeproof.superbench.benchmarks.host import read_hpl
from nodeproof.superbench.codes import Failure

TORCH = {"frameworks": ["pytorch"]}
ONCE = {"num_warmup": 1, "num_steps": 1}
LSTM = {
    "hidden_size": 16,
    "num_layers": 1,
    "input_size": 4,
    "seq_len": 4,
    "batch_size": 4,
    "num_steps": 3,
    "num_warmup": 1,
}
QUICK_FIO = {
    f"{way}_{key}": value
    for way in ("seq_read", "rand_read", "rand_readwrite")
    for key, value in (("ramp_time", 0), ("runtime", 0))
}


def program(name, script):
    (path := Path("bin", name)).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.slow
def test_every_benchmark_of_our_own_gives_superbenchs_names(execute, tmp_path, monkeypatch):
    monkeypatch.setenv(*recording(tmp_path, gpus=2).popitem())
    core = min(os.sched_getaffinity(0))
    entries = {
        "kernel-launch": {"parameters": {"num_steps": 9, "interval": 0, "run_count": 2}},
        "cublaslt-gemm:b": {"parameters": {"shapes": ["16:32,8,8"], "batch": 2, "in_types": "bf16 fp8e5m2", **ONCE}},
        "gemm-flops": {"parameters": {"num_warmup": 0}},
        "cublas-function": {"parameters": {"num_in_step": 1, **ONCE}},
        "cudnn-function": {"parameters": {"num_in_step": 1, **ONCE}},
        "matmul": {**TORCH, "parameters": ONCE},
        "gpu-burn": {"parameters": {"time": 1}},
        "gpu-stream": {"parameters": {"size": 1024, "num_loops": 1}},
        "mem-bw": {},
        "gpu-copy-bw": {"parameters": {"size": 64, "num_loops": 1}},
        "gpu-copy-bw:both": {"parameters": {"size": 64, "mem_type": "dtod", "copy_type": "dma", "bidirectional": True}},
        "nvbandwidth": {"parameters": {"num_loops": 1}},
        "nccl-bw": {"parameters": {"ngpus": 2, "maxbytes": 16, "operation": "allreduce"}},
        "sharding-matmul": {**TORCH, "parameters": {"m": 16, "n": 16, "k": 16, **ONCE}},
        "computation-communication-overlap": {**TORCH, "parameters": {"m": 4, "n": 4, "k": 4, "p": 4, "q": 4, **ONCE}},
        "dist-inference": {**TORCH, "parameters": {"input_size": 8, "hidden_size": 8, **ONCE}},
        "cpu-stream": {"parameters": {"cores": [core], "array_size": 1000}},
        "cpu-memory-bw-latency": {"parameters": {"size": 1, "tests": "bandwidth_matrix latency_matrix max_bandwidth"}},
        "lstm_models": {
            **TORCH,
            "models": ["lstm"],
            "parameters": {**LSTM, "precision": "float32 fp8_hybrid", "model_action": "train inference"},
        },
    }
    ended = execute(entries, monitor={"enable": True, "sample_duration": 0.05})
    assert ended.status == 0, ended.errors
    convolution = (
        "name_cudnnconvolutionforward_algo_1_arraylength_2_convtype_0_dilationa_[1_1]_filterdims_[1024_256_1_1]_"
        "filterstridea_[1_1]_inputdims_[32_256_14_14]_inputstride_[50176_196_14_1]_inputtype_0_mode_1_"
        "outputdims_[32_1024_14_14]_outputstride_[200704_196_14_1]_pada_[0_0]_tensorop_false_time"
    )
    expected = {  # how many metrics, and some of them
        "kernel-launch": (2, "event_time wall_time"),
        "cublaslt-gemm:b": (4, "bf16_2_16_8_8_flops fp8e5m2_2_32_8_8_flops"),
        "gemm-flops": (8, "fp64_flops fp16_flops tf32_tc_flops int8_tc_iops"),
        "cublas-function": (19, "name_cublascgemm_k_32_m_896_n_1792_transa_1_transb_0_time"),
        "cudnn-function": (18, convolution),
        "matmul": (1, "nosharding_time"),
        "gpu-burn": (4, "time gpu_0_pass gpu_1_pass"),
        "gpu-stream": (64, "STREAM_TRIAD_double_gpu_1_buffer_1024_block_512_bw"),
        "mem-bw": (3, "h2d_bw d2h_bw d2d_bw"),
        "gpu-copy-bw": (
            None,
            "gpu1_to_cpu_by_sm_under_numa0_bw gpu0_to_gpu1_read_by_dma_bw gpu_all_to_gpu_all_write_by_sm_bw",
        ),
        "gpu-copy-bw:both": (4, "gpu0_and_gpu0_by_dma_bw gpu0_and_gpu1_write_by_dma_bw"),
        "nvbandwidth": (105, "host_to_device_memcpy_ce_cpu0_gpu1_bw device_to_device_latency_sm_sum_lat"),
        "nccl-bw": (6, "allreduce_8_time allreduce_16_busbw"),
        "sharding-matmul": (2, "allreduce_time allgather_time"),
        "computation-communication-overlap": (2, "mul_time matmul_time"),
        "dist-inference": (6, "step_times step_times_99.9"),
        "cpu-stream": (17, "threads triad_throughput copy_time_avg"),
        "cpu-memory-bw-latency": (None, "mem_latency_matrix_numa_0_0_lat mem_max_bandwidth_3_1_reads-writes_bw"),
        "lstm_models/pytorch-lstm": (14, "fp32_train_step_time fp32_train_throughput fp32_inference_step_time_99.9"),
    }
    for name, (count, metrics) in expected.items():
        figures = ended.figures[name]
        assert figures.pop("return_code") == 0 and len(figures) == (count or len(figures)), name
        assert all(figures[metric] > 0 for metric in metrics.split()), name
    launch = ended.records["kernel-launch"]
    assert len(launch["result"]["wall_time"]) == 2 and "SIMULATED" in launch["notes"][0]
    assert ended.records["dist-inference"]["reduce_op"]["step_times"] == "max"
    assert "gemm-flops: not comparable" in ended.errors and "fp8_hybrid is left out" in ended.errors
    sample = json.loads(Path("out/benchmarks/gpu-burn/rank0/monitor.jsonl").read_text().splitlines()[0])
    assert sample["gpu_power_limit:1"] == 700 and {"time", "cpu_usage", "lo_receive_bw"} <= set(sample)


@pytest.mark.slow
def test_nothing_fails_in_silence(execute, tmp_path, monkeypatch):
    monkeypatch.setenv(*recording(tmp_path).popitem())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    codes = {"mem-bw": 35, "rccl-bw": 34, "cpu-hpl": 31, "nccl-lat": 1, "ib-traffic": 36}
    ended = execute({name: {} for name in codes})
    assert ended.status == 3 and {name: figures["return_code"] for name, figures in ended.figures.items()} == codes
    assert ended.errors.index("Did you mean nccl-bw?") < ended.errors.index("mem-bw: starting")
    assert "CUDA_VISIBLE_DEVICES=3 names no GPU" in ended.records["mem-bw"]["notes"][0]
    execute({"rccl-bw": {}})
    assert sorted(path.name for path in Path("out/benchmarks/rccl-bw").iterdir()) == ["rank0", "rank0.bak1"]


@pytest.mark.slow
def test_tcp_connectivity(execute):
    Path("hosts").write_text("127.0.0.1\n127.0.0.2\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        ended = execute(
            {"tcp-connectivity": {"parameters": {"hostfile": "hosts", "port": server.getsockname()[1], "count": 3}}}
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):  # sshd would count each connection that it saw against us
            server.accept()
    figures = ended.figures["tcp-connectivity"]
    assert (figures["127.0.0.1_success_rate"], figures["127.0.0.2_failed_count"]) == (100, 3)
    assert figures["127.0.0.1_time_max"] > 0 and "3 of 3 connections to 127.0.0.2 failed" in ended.errors


@pytest.mark.slow
def test_fio_reads_a_file_and_never_writes_to_it(execute):
    require("fio")
    (file := Path("a:b")).write_bytes(content := os.urandom(1 << 20))
    reads, writes = (
        {"block_devices": ["a:b"], **QUICK_FIO, f"{way}_runtime": 1} for way in ("seq_read", "rand_readwrite")
    )
    ended = execute({"disk-benchmark": {"parameters": reads}, "disk-benchmark:w": {"parameters": writes}})
    assert ended.status == 0, ended.errors
    read, mixed = ended.figures["disk-benchmark"], ended.figures["disk-benchmark:w"]
    assert read["a:b_seq_read_bs"] == 131072 and read["a:b_seq_read_read_iops"] > 0 == read["a:b_seq_read_write_iops"]
    assert mixed["a:b_rand_readwrite_write_iops"] > 0 < mixed["a:b_rand_readwrite_read_lat_ns_99.9"]
    assert file.read_bytes() == content and not list(Path().glob(".nodeproof*"))


@pytest.mark.slow
def test_a_healthy_disk_passes_verification_by_several_threads(execute):
    require("fio")
    parameters = {"block_devices": ["."], "file_size": 4 << 20, "verify": "crc32c", **QUICK_FIO}
    parameters |= {"rand_readwrite_runtime": 1, "rand_write_runtime": 1, "rand_write_ramp_time": 0}
    ended = execute({"disk-benchmark": {"parameters": parameters | {"rand_precond_time": 1}}})
    assert ended.status == 0, ended.errors


@pytest.mark.slow
def test_a_disk_that_was_not_tested_or_lost_data_does_not_pass(execute):
    program("fio", """echo '{"jobs": [{"error": 84}]}'; exit 1""")
    ended = execute({"disk-benchmark": {"parameters": {"bin_dir": "bin"}}})
    assert (ended.status, ended.figures["disk-benchmark"]) == (3, {"return_code": 1})
    ended = execute({"disk-benchmark": {"parameters": {"bin_dir": "bin", "block_devices": "bin/fio"}}})
    assert (ended.status, ended.figures["disk-benchmark"]) == (1, {"return_code": 3})


@pytest.mark.slow
def test_a_full_disk_gives_no_traceback_and_hides_no_fault(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program("hpl_run.sh", f"cd {Path.cwd()}/out; touch benchmarks; ln -sf /dev/full sb-bench.log; exit 1")
    Path("bin/template_hpl.dat").touch()
    path = config({"cpu-hpl": {"parameters": {"bin_dir": str(tmp_path / "bin")}}})
    ended = nodeproof("sb", "exec", "-c", path, "--output-dir", tmp_path / "out")
    assert ended.returncode == 1 and ended.stderr.count("No space") == 1 and "Traceback" not in ended.stderr


@pytest.fixture
def device(tmp_path):
    """A block device on a file of our own, with a file system."""
    require("fio", "losetup", "mkfs.ext2")
    (image := tmp_path / "image").write_bytes(bytes(4 << 20))
    made = subprocess.run(["losetup", "--find", "--show", image], capture_output=True, text=True)
    if made.returncode:
        pytest.skip("needs the right to make a loop device")
    try:
        subprocess.run(["mkfs.ext2", "-q", made.stdout.strip()], check=True)
        yield Path(made.stdout.strip())
    finally:
        subprocess.run(["losetup", "--detach", made.stdout.strip()], check=True)


@pytest.mark.slow
def test_a_raw_write_needs_the_flag_and_refuses_a_mounted_device(execute, device):
    entry = {
        "disk-benchmark": {"parameters": {"block_devices": [str(device)], **QUICK_FIO, "rand_readwrite_runtime": 1}}
    }
    before = device.read_bytes()
    ended = execute(entry)
    assert ended.status == 3 and "pass --allow-raw-writes" in ended.errors
    Path("mount").mkdir()
    holder = ["unshare", "--mount", "sh", "-c", 'mount -o ro "$0" mount && echo mounted && cat', device]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as mounted:
        assert mounted.stdout.readline() == b"mounted\n"
        ended = execute(entry, "--allow-raw-writes")
    assert ended.status == 3 and "is mounted or otherwise in use" in ended.errors and device.read_bytes() == before
    assert execute(entry, "--allow-raw-writes").status == 0 and device.read_bytes() != before


@pytest.mark.slow
def test_ib_loopback_with_a_stand_in_for_perftest(execute, monkeypatch):
    table = "#bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]\n8388608 20000 24056.74 23056.72 0.003"
    program("ib_write_bw", f'case "$*" in *--ib-dev=mlx5_9*127.0.0.1) echo "{table}";; *) sleep 9;; esac')
    monkeypatch.setenv("IB_DEVICES", "mlx5_9")
    ended = execute({"ib-loopback": {"parameters": {"bin_dir": "bin", "log_raw_data": True}}})
    assert ended.figures["ib-loopback"] == {"return_code": 0, "ib_write_bw_8388608:0": 23.05672}
    assert "24056.74" in Path("out/benchmarks/ib-loopback/rank0/rawdata.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("passed", "code"), [(1, 0), (0, 3)])
def test_hpl_with_a_stand_in(execute, passed, code):
    tallies = f"{passed} tests completed and passed residual checks\n{1 - passed} tests completed and failed residual"
    program("hpl_run.sh", f'echo "WR00C2R4 $(cat HPL.dat) 1 2 $2.5 8.1e+03"; echo "{tallies}"')
    Path("bin/template_hpl.dat").write_text("problemSize blockSize")
    figures = execute({"cpu-hpl": {"parameters": {"bin_dir": "bin", "coreCount": 4}}}).figures["cpu-hpl"]
    assert figures == {"return_code": code, "tests_pass": passed, "time": 4.5, "throughput": 8100}


def test_captured_output(shared):
    logs = {path.stem: path.read_text() for path in (shared / "data/superbench/tool-output").glob("*.log")}
    assert read_hpl(logs["hpl_results"]) == {"tests_pass": 1, "time": 4645.37, "throughput": 8126.1}
    assert len(test := read_gpcnet(logs["gpcnet_network_test"], load=False)) == 16 and test["rr_get_lat_99%"] == 10000
    assert (
        len(load := read_gpcnet(logs["gpcnet_network_load"], load=True)) == 6 and load["multiple_allreduce_x_avg"] == 0
    )
    assert read_fio(logs["disk_performance"])["bs"] == 4096


@pytest.mark.parametrize("read", [read_fio, read_hpl, lambda text: read_gpcnet(text, load=True)])
@pytest.mark.parametrize("text", ["", "ERROR: this application must be run on at least 2 nodes", '{"jobs": [{}'])
def test_output_without_a_result_is_a_failure(read, text):
    with pytest.raises(Failure):
        read(text)
