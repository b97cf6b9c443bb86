"""Our checks as SuperBench's benchmarks run them: return codes, and evidence."""

import threading
from dataclasses import replace

import pytest

from nodeproof.records.evidence import load_evidence
from nodeproof.records.results import Finding, Measurement, Result
from nodeproof.runner.execute import EvidenceFiles, open_pool
from nodeproof.runner.plan import plan
from nodeproof.superbench.benchmarks import node as node_module
from nodeproof.superbench.benchmarks.context import BenchmarkContext, HostGroup
from nodeproof.superbench.benchmarks.node import NodeChecks

LAYERS = {"warm_up": 0, "steps": 3, "batch_size": 4, "input_size": 8, "hidden_size": 12, "layers": 2}
SHARDS = {"rows": 7, "depth": 9, "columns": 5, "steps": 2}  # odd, so that no row is made of 8-byte words
OVERLAP = {"rows": 3, "depth": 5, "columns": 7, "message": 9, "ratio": 2, "rounds": 3, "steps": 2}
LSTM = {"models": ["lstm"], "precisions": ["fp32"], "layers": 1, "hidden_size": 16, "sequence_length": 4, "steps": 3}


@pytest.fixture(scope="module")
def node():
    with open_pool() as pool:
        yield NodeChecks(pool, threading.Event())


@pytest.fixture
def context(node):
    return BenchmarkContext("test", node, HostGroup(), 0, bin_dir=None, raw_writes=False)


def inject(monkeypatch, fault):
    monkeypatch.setattr(node_module, "plan", lambda options, *rest: plan(replace(options, inject=fault), *rest))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "fault"),
    [
        ("net.layers", LAYERS | {"precision": "bfloat16"}, None),
        ("net.layers", LAYERS | {"computation": "addmm", "communication": "all_gather", "activation": "tanh"}, None),
        ("net.layers", LAYERS | {"computation": "mul", "communication": "all_to_all", "activation": "sigmoid"}, None),
        ("net.layers", LAYERS | {"computation": "mlp", "activation": "none", "precision": "float16"}, None),
        ("net.layers", LAYERS, "bit-flip"),
        *(("net.shards", SHARDS, fault) for fault in (None, "bit-flip")),
        ("net.shards", SHARDS | {"joins": ["all_gather"]}, "no-op"),
        *(("net.overlap", OVERLAP, fault) for fault in (None, "bit-flip", "no-op")),
        ("model.data-parallel", LSTM, None),
        ("model.data-parallel", LSTM, "no-op"),
    ],
)
def test_two_ranks_and_the_return_code_of_a_wrong_answer(context, monkeypatch, name, settings, fault):
    inject(monkeypatch, fault)
    result = context.together(name, settings, 2, on_cpu=True)
    assert (context.code, result.facts["ranks"]) == (3 if fault else 0, 2), context.notes
    assert {measurement.verified for measurement in result.measurements} == {not fault}


@pytest.mark.slow
def test_a_wrong_answer_leaves_evidence_that_its_note_names(node, context, monkeypatch, tmp_path):
    inject(monkeypatch, "bit-flip")
    monkeypatch.setattr(node, "evidence_files", EvidenceFiles(tmp_path, "n7"))
    context.check("cpu.gemm", {}, [])
    assert context.code == 3
    assert "evidence-1.json" in context.notes[0]
    assert load_evidence(tmp_path / "evidence-1.json").check == "cpu.gemm"


@pytest.mark.parametrize(("lenient", "some_ran", "code"), [(True, True, 0), (True, False, 34), (False, True, 34)])
def test_only_a_default_list_may_lose_some_cases(node, context, monkeypatch, lenient, some_ran, code):
    lost = Finding.not_tested("case-not-run", "One route could not be run.", "")
    result = Result(name="gpu.copy-routes", target="host", status="passed", observed=[lost])
    if some_ran:
        result.measurements.append(Measurement(metric="copy", value=1, unit="GB/s", better="higher", verified=True))
    monkeypatch.setattr(node, "run", lambda *_: [result])
    context.check("gpu.copy-routes", {}, [], lenient=lenient)
    assert context.code == code
    assert lost.message in context.notes[0]
