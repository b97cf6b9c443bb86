"""The fatbin reader, on real compiler output and on damaged files."""

import contextlib
import io
import shutil
import struct
import subprocess
import zipfile

import pytest
from helpers.stacks import fatbin, judge_file, library, outcome
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.stack.fatbin import FATBIN_MAGIC, DamagedBinary, scan_binary
from nodeproof.stack.read.detect import read_stack
from nodeproof.stack.targets import spell

repeatable = settings(max_examples=200, deadline=None, derandomize=True, database=None)
H100 = "580.95.05 H100"
targets = st.from_regex(r"sm_[5-9][0-9][af]?|compute_1[0-2][0-3][af]?@[7-9]\.[0-8]", fullmatch=True)


def scan(data):
    return scan_binary(io.BytesIO(data), len(data))


def wheel(path, name, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in {f"{name}.dist-info/METADATA": "", **files}.items():
            archive.writestr(member, content)
    return path


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-c -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_80,code=compute_80", "sm_90a compute_80"),
        ("-fatbin -Xfatbin=-compress-all -gencode=arch=compute_100f,code=sm_100f", "sm_100f"),
        ("-cubin -arch=sm_90a", "sm_90a"),
        ("-ptx -arch=sm_86", "compute_86"),
    ],
)
def test_real_compiler_output(options, expected, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int *p) { *p = 42; }")
    subprocess.run(["nvcc", *options.split(), "k.cu", "-o", "out"], cwd=tmp_path, check=True)
    (code,) = read_stack(str(tmp_path / "out")).code
    assert [spell(targets) for targets in code.containers] == [expected]


@pytest.mark.parametrize(
    ("containers", "where", "expected"),
    [
        ([fatbin("sm_80", "sm_90")], H100, "runs"),
        ([fatbin("sm_80")], H100, "no-kernel-image"),
        ([fatbin("sm_80", "compute_80@8.4")], H100, "runs"),
        ([fatbin("sm_80", "compute_80@8.4")], "535.54.03 H100", "ptx-too-new"),
        ([fatbin("sm_80", "compute_80@7.1")], "450.80.02 A100", "runs"),
        ([fatbin("compute_70@7.1")], "450.80.02 A100", "ptx-too-new"),
        ([fatbin("sm_80", "compute_80@9.0")], "570.26 A100", "driver-too-old"),
        ([fatbin("sm_90a", "compute_90a@8.7")], "570.26 B200", "no-kernel-image"),
        ([fatbin("sm_100f")], "580.95.05 B300", "runs"),
        ([fatbin("sm_75", kernels=False), fatbin("sm_90")], H100, "runs"),
        ([fatbin("sm_75", kernels=False), fatbin("sm_90")], "580.95.05 T4", "no-kernel-image"),
        ([fatbin("sm_80")] * 20 + [fatbin("sm_80", "sm_90")], H100, "no-kernel-image"),
        ([fatbin("sm_80"), fatbin("sm_90")], H100, "unknown"),
        ([fatbin("sm_75"), fatbin("sm_80"), fatbin("sm_100")] * 9 + [fatbin("sm_90")], H100, "unknown"),
        ([fatbin("sm_80", "sm_90")] * 2 + [fatbin("sm_90a")] * 5, "580.95.05 A100", "runs"),
        ([fatbin("sm_80"), b"libcudart.so.12\0"], "470.57.02 A100", "driver-too-old"),
        ([FATBIN_MAGIC + bytes(40)], H100, "unknown"),
    ],
)
def test_verdict_from_containers(containers, where, expected, tmp_path):
    (tmp_path / "lib.so").write_bytes(library(*containers))
    assert outcome(judge_file(tmp_path / "lib.so", where)) == expected


def test_a_wheel_outranks_the_tables(tmp_path):
    files = {"torch/version.py": "__version__ = '2.6.0'\ncuda = '12.8'", "torch/lib/a.so": library(fatbin("sm_120"))}
    path = wheel(tmp_path / "any-name", "torch-2.6.0", files)
    assert [outcome(judge_file(path, f"570.26 {gpu}")) for gpu in ("RTX 5090", "H100")] == ["runs", "no-kernel-image"]
    assert judge_file(wheel(path, "torch-2.99.0", {"a.so": library(fatbin("sm_90"))}), H100).verdict == "runs"


def test_a_wheel_s_main_library_decides(tmp_path):
    main, side = library(*[fatbin("sm_75", "sm_80")] * 7), library(fatbin("sm_80"))
    found = judge_file(wheel(tmp_path / "a.whl", "a-1", {"main.so": main, "side.so": side}), "580.95.05 T4")
    assert found.verdict == "runs" and any("side.so has nothing" in reason for reason in found.reasons)
    equals = {"one.so": library(fatbin("sm_75")), "other.so": side}
    assert judge_file(wheel(tmp_path / "a.whl", "a-1", equals), "580.95.05 T4").verdict == "unknown"


def test_a_wheel_without_gpu_code(tmp_path):
    found = judge_file(wheel(tmp_path / "a.whl", "torch-2.6.0+cpu", {"a.so": library()}), H100)
    assert found.cause == "cpu-only-build" and "torch==2.6.0+cu" in found.fix
    assert judge_file(wheel(tmp_path / "a.whl", "torch-2.6.0", {"a.so": library()}), H100).cause == "cpu-only-build"
    assert "holds no CUDA code" in judge_file(wheel(tmp_path / "b.whl", "six-1.0", {}), H100).message


@pytest.mark.slow
def test_damaged_and_oversized_binaries_are_refused(tmp_path):
    whole, path = library(fatbin("sm_90")), tmp_path / "input"
    huge = whole.replace(FATBIN_MAGIC + struct.pack("<Q", 80), FATBIN_MAGIC + struct.pack("<Q", 1 << 60))
    zipped = wheel(path, "a-1", {"a.so": whole}).read_bytes()
    for data in (whole[:20], whole[:-1], huge, fatbin("sm_90")[:-8], fatbin("sm_90")[:6], zipped[:-30]):
        path.write_bytes(data)
        with pytest.raises(InputError, match="damaged or incomplete"):
            read_stack(str(path))
    with pytest.raises(InputError, match=r"a\.so is damaged"):
        read_stack(str(wheel(path, "a-1", {"a.so": whole[:-1]})))
    with pytest.raises(InputError, match="100 times its size"):
        read_stack(str(wheel(path, "a-1", {"a.so": bytes(65 << 20)})))
    with path.open("wb") as sparse:
        sparse.write(whole)
        sparse.truncate(9 << 30)
    with pytest.raises(InputError, match="limit of 8 GiB"):
        read_stack(str(path))


@pytest.mark.parametrize("before", range(0, 100, 7))
def test_a_container_across_two_reads(before):
    assert scan(library(bytes((4 << 20) - 64 - before), fatbin("sm_90"), fatbin("sm_90"))).containers.total() == 2


@pytest.mark.slow
@repeatable
@given(st.lists(st.tuples(st.lists(targets, min_size=1, max_size=4), st.integers(0, 40)), max_size=5))
def test_every_target_is_found(containers):
    found = scan(library(*(fatbin(*entries) + bytes(gap) for entries, gap in containers))).containers
    expected = [sorted({entry.split("@")[0] for entry in entries}) for entries, _ in containers]
    assert sorted(sorted(spell(targets).split()) for targets in found.elements()) == sorted(expected)


@pytest.mark.slow
@repeatable
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=6), st.integers(0, 400))
def test_damage_gives_a_result_or_a_refusal(changes, length):
    data = bytearray(library(fatbin("sm_90", "compute_90@8.4"), fatbin("sm_80")))
    for at, value in changes:
        data[at] = value
    with contextlib.suppress(DamagedBinary):
        assert scan(bytes(data[:length])).containers.total() <= 2
