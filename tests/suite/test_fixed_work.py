"""The checks behind SuperBench's names, with the CPU in the GPUs' place: honest runs pass, and faults are caught."""

import json
import os

import msgspec
import pytest
import torch
from helpers.commandline import nodeproof
from helpers.h100 import recording
from helpers.heard import Heard

from nodeproof.checks.context import Context
from nodeproof.checks.injection import injector_for
from nodeproof.errors import CannotTest
from nodeproof.probes.host import describe_host
from nodeproof.records.inventory import Gpu
from nodeproof.suite.registry import find_check

FEW = {"warm_up": 1, "samples": 2, "calls": 4}
PEERS = [{"source": 0, "target": 1, "by": 1}, {"source": 1, "target": 0, "by": 0}]
SETTINGS = [
    ("gpu.gemm-shapes", {"products": [{"m": 33, "n": 5, "k": 7, "batch": 2}], **FEW}),
    ("gpu.gemm-shapes", {"products": [{"type": "fp8-e4m3", "constant": True}], **FEW}),
    *(("gpu.convolution", {"convolutions": [{"direction": way}], **FEW}) for way in ("forward", "data", "filter")),
    ("gpu.stream", {"bytes": 4096}),
    ("gpu.launch-events", {"launches": 10}),
    ("gpu.copy-routes", {"bytes": 4096}),
    ("gpu.copy-routes", {"routes": [{"name": "both", "engine": "sm", "copies": PEERS}]}),
    ("gpu.copy-routes", {"routes": [{"name": "chase", "engine": "chase", "copies": PEERS[:1]}]}),
    *(("host.stream", {"kernels": [name], "mebibytes": 1, "samples": 2}) for name in ("triad", "read", "update")),
]


def run(name, settings, inject=None):
    check, heard, threads, cpus = find_check(name), Heard(), torch.get_num_threads(), os.sched_getaffinity(0)
    gpus = [Gpu(index=index) for index in range({"host": 0, "gpu": 1, "node": 2}[check.scope])]
    injector = injector_for(inject, 1)
    context = Context(check=check, emit=heard, gpus=gpus, inventory=describe_host(), simulated=True, saboteur=injector)
    torch.set_num_threads(1)
    try:
        check.run(context, msgspec.convert(settings, check.settings))
    finally:
        torch.set_num_threads(threads)
        os.sched_setaffinity(0, cpus)
    return heard


@pytest.mark.parametrize("inject", [None, "slow", "bit-flip", "no-op"])
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
@pytest.mark.slow
def test_only_a_wrong_answer_fails(name, settings, inject):
    heard, honest = run(name, settings, inject), inject in (None, "slow")
    assert {measurement.verified for measurement in heard.measurements} == {honest}
    assert {finding.severity for finding in heard.findings} == (set() if honest else {"fail"})


def test_a_case_that_cannot_run_is_untested_and_the_others_go_on():
    routes = [
        {"name": name, "engine": "dma", "copies": [{"source": None, "target": gpu, "by": gpu}]}
        for name, gpu in (("absent", 5), ("there", 0))
    ]
    heard = run("gpu.copy-routes", {"routes": routes})
    assert [finding.untested for finding in heard.findings] == [True] and heard.measurements[0].part == "there"


@pytest.mark.slow
def test_they_are_ordinary_checks(tmp_path):
    names = sorted({name for name, _ in SETTINGS})
    (tmp_path / "c.json").write_text(json.dumps({"checks": {"host.stream": {"mebibytes": 1}}}))
    flags = ["--only", ",".join(names), "--config", tmp_path / "c.json", "--json"]
    run = json.loads(nodeproof("check", *flags, env=recording(tmp_path)).stdout)
    assert sorted((result["name"], result["status"]) for result in run["checks"]) == [(n, "passed") for n in names]


@pytest.mark.parametrize("name", ["gpu.convolution", "gpu.gemm-shapes", "gpu.copy-routes"])
def test_a_gpu_that_cannot_be_opened_ends_the_check_and_is_not_blamed_on_a_case(name):
    check = find_check(name)
    gpus = [Gpu(index=index) for index in range(torch.cuda.device_count() + 1)]  # one more than there are
    with pytest.raises(CannotTest):
        check.run(Context(check=check, emit=Heard(), gpus=gpus), check.settings())
