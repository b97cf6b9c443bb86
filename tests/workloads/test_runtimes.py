"""ONNX Runtime for real. TensorRT needs a GPU, so a script that runs ONNX Runtime stands in for trtexec."""

import math
import sys

import pytest
from helpers.commandline import FIXTURES
from helpers.model_checks import TINY_TEXT, run_check

from nodeproof.errors import CannotTest
from nodeproof.records.inventory import Gpu
from nodeproof.workloads.models.trtexec import read_output, read_times

LOGS = FIXTURES / "workloads"
STAND_IN = """#!{python}
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
flags = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
assert flags["--iterations"] == "9" and "{flag}" in flags
session = onnxruntime.InferenceSession(flags["--onnx"], providers=["CPUExecutionProvider"])
name, path = flags["--loadInputs"].split(":")
(output,) = session.run(None, {{name: numpy.fromfile(path, "f4").reshape(session.get_inputs()[0].shape)}})
with open(flags["--exportOutput"], "w") as file:
    json.dump([{{"name": "output", "dimensions": "4x100", "values": ({scale} * output).ravel().tolist()}}], file)
print(open({log!r}).read())
"""


@pytest.mark.parametrize(("model", "precision"), [("resnet18", "fp16"), ("bert-base", "fp32"), ("gpt2-small", "int8")])
@pytest.mark.slow
def test_onnx_runtime_agrees_with_torch(model, precision):
    heard = run_check("model.onnx", models=[model], precisions=[precision], image_size=64, steps=3, **TINY_TEXT)
    facts = heard.facts["workloads"][f"{model}/{precision}/CPU"]
    assert heard.findings == []
    assert facts["reference"] == "torch on the CPU in fp32" and 0 < facts["error"] < facts["tolerance"] < 0.2
    assert heard.value("throughput") > 0


@pytest.mark.slow
def test_a_runtime_that_does_nothing_fails_and_one_without_a_gpu_provider_says_so():
    gpus = [Gpu(index=0, name="H100")]
    heard = run_check("model.onnx", inject="no-op", gpus=gpus, models=["lstm"], steps=3, **TINY_TEXT)
    assert heard.codes == ["no-gpu-provider", "wrong-answer"]
    assert "The host" in heard.findings[1].message and heard.findings[1].gpu is None


@pytest.mark.parametrize("provider", ["CUDA", "AzureExecutionProvider"])
@pytest.mark.slow
def test_a_provider_that_is_absent_or_remote_is_refused(provider):
    with pytest.raises(CannotTest, match=r"unknown provider.*CPU"):
        run_check("model.onnx", providers=[provider])


@pytest.mark.parametrize(
    ("precision", "flag", "scale", "codes", "verified"),
    [
        ("fp16", "--fp16", 1, [], True),
        ("fp32", "--noTF32", 1.01, ["wrong-answer"], False),
        ("int8", "--int8", 0, [], False),
    ],
)
@pytest.mark.slow
def test_trtexecs_output_is_compared_with_torchs(tmp_path, precision, flag, scale, codes, verified):
    program = tmp_path / "trtexec"
    program.write_text(STAND_IN.format(python=sys.executable, flag=flag, scale=scale, log=str(LOGS / "trtexec-10.log")))
    program.chmod(0o755)
    heard = run_check(
        "model.tensorrt", models=["lstm"], precisions=[precision], steps=9, trtexec=str(program), **TINY_TEXT
    )
    assert heard.codes == codes
    assert (heard.value("gpu_time"), heard.value("throughput")) == (1.25, 3200)
    assert {m.verified for m in heard.measurements} == {verified}


def test_a_missing_trtexec_is_named(tmp_path):
    with pytest.raises(CannotTest, match="was not found"):
        run_check("model.tensorrt", trtexec=str(tmp_path / "trtexec"))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["trtexec-7.log", "trtexec-10.log"])
def test_both_of_trtexecs_layouts_are_read(name, line_end):
    times = read_times((LOGS / name).read_text().replace("\n", line_end))
    assert [times[f"gpu_time{end}"] for end in ("", "_mean", "_p99")] == [1.25, 1.26, 1.4]
    assert [times[f"host_time{end}"] for end in ("", "_mean", "_p99")] == [1.7, 1.72, 1.9]
    assert times.get("end_to_end_time_p99") == (2.8 if name == "trtexec-7.log" else None)


@pytest.mark.parametrize(("number", "gpu", "host", "whole"), [(1, 0.5, 0.6, 1.0), (2, 1.5, 2.0, None)])
def test_captured_logs(shared, number, gpu, host, whole):
    times = read_times((shared / f"data/superbench/tool-output/tensorrt_inference.{number}.log").read_text())
    for end in ("", "_mean", "_p99"):
        assert [times.get(f"{clock}_time{end}") for clock in ("gpu", "host", "end_to_end")] == [gpu, host, whole]


def test_a_failed_build_gives_its_first_error():
    log = "[03/04/2025-10:00:00] [E] [TRT] Error Code 2: no tactic\n[E] Set up failed\n&&&& FAILED TensorRT.trtexec"
    with pytest.raises(CannotTest, match="trtexec failed: Error Code 2: no tactic"):
        read_times(log)


@pytest.mark.parametrize("name", ["trtexec-7.log", "trtexec-10.log"])
def test_a_log_cut_short_gives_right_times_or_none(name):
    log = (LOGS / name).read_text()
    whole = read_times(log)
    for cut in range(len(log)):
        try:
            times = read_times(log[:cut])
        except CannotTest as error:
            assert "no times" in str(error)
        else:
            assert times.items() <= whole.items()


def test_exported_output_may_hold_what_json_cannot(tmp_path):
    path = tmp_path / "output.json"
    path.write_text('[\n  { "name" : "output"\n  , "dimensions" : "1x3"\n  , "values" : [ 1e-05, -nan, inf ]\n  }\n]\n')
    first, *rest = read_output(path)
    assert first == 1e-5 and [math.isnan(value) for value in rest] == [True, True]
    path.write_text('[ { "name" : "output", "values" : [ 1')
    with pytest.raises(CannotTest, match="cannot be read"):
        read_output(path)
