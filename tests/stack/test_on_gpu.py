"""Predictions from real binaries, against what the real driver does with them."""

import ctypes
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeproof.stack.answer import answer
from nodeproof.stack.local import local_torch
from nodeproof.stack.machines import Machine, parse_driver, parse_gpu
from nodeproof.stack.read.detect import read_stack

pytestmark = pytest.mark.gpu

SOURCE = """
extern "C" __global__ void store(int *p) { *p = 42; }
extern "C" int launch() {
    int *p, value = 0;
    if (int error = cudaMalloc(&p, 4)) return error;
    store<<<1, 1>>>(p);
    if (int error = cudaGetLastError()) return error;
    if (int error = cudaMemcpy(&value, p, 4, cudaMemcpyDeviceToHost)) return error;
    return value == 42 ? 0 : -1;
}
"""
LIBRARIES = ["sm_80", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100f", "compute_75", "compute_90", "compute_90a"]
LIBRARIES += ["compute_100", "sm_80+compute_80", "sm_80+sm_120"]
CAUSES = {0: "none", 209: "no-kernel-image", 222: "ptx-too-new"}


def this_machine():
    query = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader", "--id=0"]
    driver, name = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split(",")
    return Machine(parse_driver(driver), parse_gpu(name))


def build(folder):
    """Libraries for each target, and two fatbins whose PTX claims a version that no driver knows yet."""
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    (folder / "kernel.cu").write_text(SOURCE)

    def compile_for(name, targets, *options):
        for target in targets.split("+"):
            options += (f"-gencode=arch={target.replace('sm_', 'compute_')},code={target}",)
        subprocess.run([nvcc, *options, "kernel.cu", "-o", name], cwd=folder, check=True)
        return folder / name

    with ThreadPoolExecutor(len(LIBRARIES) + 2) as pool:
        files = [pool.submit(compile_for, f"{name}.so", name, "-shared", "-Xcompiler=-fPIC") for name in LIBRARIES]
        plain = ("-fatbin", "--compress-mode=none")
        fatbins = [
            pool.submit(compile_for, f"{n}+newer-ptx.fatbin", n, *plain) for n in ("compute_90", "sm_90+compute_90")
        ]
    for path in (future.result() for future in fatbins):
        data = path.read_bytes()
        major, minor = map(int, re.search(rb"\.version (\d)\.(\d)", data).groups())
        entry = re.search(rb"\x01\x00\x01\x01.{20}" + bytes([minor, 0, major, 0]), data, re.DOTALL)
        data = data[: entry.end() - 4] + bytes([4, 0, 9, 0]) + data[entry.end() :]
        path.write_bytes(re.sub(rb"\.version \d\.\d", b".version 9.4", data))
    return [future.result() for future in [*files, *fatbins]]


def outcome(path):
    if path.suffix == ".so":
        return ctypes.CDLL(str(path)).launch()
    cuda = ctypes.CDLL("libcuda.so.1")
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    return (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuModuleLoadData(ctypes.byref(module), path.read_bytes())
        or cuda.cuModuleGetFunction(ctypes.byref(function), module, b"store")
    )


def test_predictions_match_the_driver(tmp_path, capsys):
    machine = this_machine()
    rows = [(path.name, answer(read_stack(str(path)), machine).cause, outcome(path)) for path in build(tmp_path)]
    with capsys.disabled():
        print(f"\n{machine}\n{'binary':<36}{'predicted':<18}driver")
        for name, predicted, code in rows:
            print(f"{name:<36}{predicted:<18}{CAUSES.get(code, 'other')} ({code})")
    assert [row for row in rows if CAUSES.get(row[2]) != row[1]] == []
    assert {row[1] for row in rows} >= {"none", "no-kernel-image"}


@pytest.mark.parametrize("scan", [False, True])
def test_the_torch_that_works_here_is_said_to_run(scan):
    import torch

    assert torch.ones(1, device="cuda").sum().item() == 1
    found = answer(local_torch(torch.__version__, scan=scan), this_machine())
    assert found.verdict == "runs", found
