"""The burn's algorithms and its search for an SM: real products on the CPU, on simulated SMs."""

import itertools
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
from helpers import sms
from helpers.check_bodies import run_check
from helpers.sms import SimulatedSms, faulty

from nodeproof.checks.injection import BitFlip, FaultInjector, NoOp
from nodeproof.device.algorithms import _CpuAlgorithms
from nodeproof.device.device import Device
from nodeproof.errors import CannotTest
from nodeproof.numerics.formats import FORMATS
from nodeproof.records.algorithms import Algorithm, AlgorithmCounts, Offer
from nodeproof.records.evidence import load_evidence
from nodeproof.records.versioned import save_versioned
from nodeproof.verify.algorithm_gemm import problem_for_any_algorithm
from nodeproof.verify.replay import replay
from nodeproof.workloads import burn_algorithms
from nodeproof.workloads.burn_algorithms import tiles_and_options


def sweep(injector=None, **changes):
    settings = {"precisions": ("bf16",), "layouts": ("TN",), "seconds": 600, "sm_seconds": 60} | changes
    return run_check("gpu.algorithms", injector or FaultInjector(), **settings)


def damage_split(monkeypatch, parts, damage):
    """Make the algorithm that splits its sums so many ways do something else to its output."""
    honest = _CpuAlgorithms.prepare

    def prepare(self, algorithm):
        operation = honest(self, algorithm)
        return (lambda: damage(operation, self.output)) if algorithm.split_k == parts else operation

    monkeypatch.setattr(_CpuAlgorithms, "prepare", prepare)


def off_by_one(operation, output):
    operation()
    output[0, 3, 5] += 1


def test_every_algorithm_runs_in_every_precision_and_layout():
    heard = run_check("gpu.algorithms", FaultInjector(), seconds=600)
    ran = {measurement.part: measurement.value for measurement in heard.measurements}
    assert ran == {"fp64": 9, "fp32": 9, "tf32": 9, "bf16": 9, "fp16": 9, "fp8": 6, "int8": 3}
    assert heard.facts["algorithms"]["fp8"] == AlgorithmCounts(right=6)
    assert heard.findings == []


@pytest.mark.parametrize("name", FORMATS)
def test_the_inputs_are_safe_for_sums_that_are_never_widened(name):
    problem = problem_for_any_algorithm(name, 3072)
    largest_sum = problem.depth * problem.left_range * problem.right_range
    assert 0 < largest_sum < 2 ** {"fp64": 53, "fp8": 13}.get(name, 24)


@pytest.mark.parametrize("layout", ["TN", "NN", "NT"])
def test_a_wrong_answer_names_its_algorithm_and_replays_with_it(monkeypatch, tmp_path, layout):
    damage_split(monkeypatch, 2, off_by_one)
    heard = sweep(layouts=(layout,))
    (finding,) = heard.findings
    assert finding.wrong_answer
    assert f"with cuBLASLt's algorithm 0 ({layout}, split-K 2): row 3, column 5" in finding.message
    counts = heard.facts["algorithms"]["bf16"]
    assert (counts.wrong, counts.right + counts.not_reached) == (1, 2)

    save_versioned(heard.evidence[0], tmp_path / "evidence.json")
    evidence = load_evidence(tmp_path / "evidence.json")
    assert evidence.algorithm == Algorithm(id=0, layout=layout, split_k=2)
    assert replay(evidence, Device.cpu(), 0, FaultInjector())[1].wrong == evidence.wrong
    assert replay(replace(evidence, algorithm=None), Device.cpu(), 0, FaultInjector())[1] is None


def test_evidence_whose_algorithm_would_round_is_not_replayed():
    (evidence,) = sweep(BitFlip(), precisions=("fp8",)).evidence
    rounding = replace(evidence, parameters=evidence.parameters | {"depth": 4096, "left_range": 7, "right_range": 7})
    with pytest.raises(CannotTest, match="would round"):
        replay(rounding, Device.cpu(), 0, FaultInjector())


@pytest.mark.parametrize("narrow", [(53, 11), (4, 53)])
def test_an_algorithm_with_a_narrow_type_is_left_out(monkeypatch, narrow):
    damage_split(monkeypatch, 4, off_by_one)
    monkeypatch.setattr(_CpuAlgorithms, "precision", lambda _, algorithm: narrow if algorithm.split_k == 4 else (8, 24))
    heard = sweep()
    assert (heard.findings, heard.facts["algorithms"]["bf16"]) == ([], AlgorithmCounts(right=2, inexact=1))


def test_an_algorithm_that_is_refused_at_its_launch_is_counted(monkeypatch):
    def refuse(operation, output):
        raise CannotTest("not supported")

    damage_split(monkeypatch, 2, refuse)
    heard = sweep()
    assert (heard.findings, heard.facts["algorithms"]["bf16"]) == ([], AlgorithmCounts(right=2, refused=1))


def test_a_precision_in_which_none_ran_is_no_pass(monkeypatch):
    monkeypatch.setattr(_CpuAlgorithms, "offer", lambda _: Offer([], refused=3))
    heard = sweep()
    assert [(finding.code, finding.untested) for finding in heard.findings] == [("case-not-run", True)]
    assert heard.facts["algorithms"]["bf16"] == AlgorithmCounts(refused=3)


def test_a_list_that_the_time_cut_says_so():
    heard = sweep(seconds=1e-9)
    assert [(finding.code, finding.severity) for finding in heard.findings] == [("algorithms-cut", "info")]
    assert heard.facts["algorithms"]["bf16"] == AlgorithmCounts(right=1, not_reached=2)


def test_ids_take_turns_and_each_tile_comes_once_before_its_further_options():
    large = [Algorithm(id=66, tile=tile, cluster=cluster) for tile in range(20) for cluster in range(50)]
    small = [Algorithm(id=21, tile=tile, split_k=parts) for tile in range(5) for parts in (1, 3)]
    tiles, further = tiles_and_options(large + small, Random(1))
    assert len(tiles) == len({(algorithm.id, algorithm.tile) for algorithm in tiles}) == 25
    assert len(tiles + further) == len(set(tiles + further)) == 1010
    assert set(small) <= set(tiles[:10] + further[:10])


@pytest.mark.parametrize(("seconds", "words"), [(16, "Every tile of every kind ran."), (6, "4 tiles did not run")])
def test_options_take_no_time_from_the_tiles_of_another_precision(monkeypatch, seconds, words):
    """Simulated: each algorithm takes a second."""
    many_options = [Algorithm(id=0, cluster=cluster) for cluster in range(20)]
    many_tiles = [Algorithm(id=0, tile=tile) for tile in range(10)]
    offers = iter([many_options, many_tiles])
    ran = []
    monkeypatch.setattr(_CpuAlgorithms, "offer", lambda _: Offer(next(offers), refused=0))
    damage_split(monkeypatch, 1, lambda operation, output: ran.append(operation()))
    monkeypatch.setattr(burn_algorithms, "time", SimpleNamespace(monotonic=lambda: len(ran)))
    (finding,) = sweep(precisions=("bf16", "fp16"), seconds=seconds).findings
    assert words in finding.message


def test_the_same_wrong_bits_on_any_sms_are_the_library_s(monkeypatch):
    sms.use(monkeypatch, SimulatedSms(lambda working: False))
    damage_split(monkeypatch, 2, off_by_one)
    heard = sweep()
    assert [(finding.code, finding.severity) for finding in heard.findings] == [("library-bug", "info")]
    assert heard.facts["algorithms"]["bf16"] == AlgorithmCounts(right=2, library_bugs=1)


def test_the_library_is_not_blamed_when_its_own_choice_is_wrong_too(monkeypatch):
    sms.use(monkeypatch, SimulatedSms(lambda working: False))
    heard = sweep(NoOp())
    assert heard.codes == ["wrong-answer", "sm-not-found"]
    assert "whichever SM is kept idle" in heard.findings[1].message


def test_an_sm_that_only_one_algorithm_exposes_is_found(monkeypatch):
    gpu = sms.use(monkeypatch, SimulatedSms(faulty(57)))
    damage_split(monkeypatch, 4, lambda operation, output: gpu.wrap(operation, lambda: output)())
    heard = sweep()
    assert [(finding.code, finding.sm) for finding in heard.findings] == [("wrong-answer", None), ("faulty-sm", 57)]
    assert (heard.evidence[1].sm, heard.evidence[1].algorithm.split_k) == (57, 4)


def test_the_burn_names_the_sm_once(monkeypatch):
    heard = run_check("gpu.burn", sms.use(monkeypatch, SimulatedSms(faulty(57))), sm_seconds=60)
    (finding,) = [finding for finding in heard.findings if finding.code != "wrong-answer"]
    assert (finding.code, finding.severity, finding.gpu, finding.sm) == ("faulty-sm", "fail", 0, 57)
    assert finding.message.startswith("GPU 0 computes wrongly on SM 57: the fp64 product went wrong 20 times")


def test_the_burn_names_no_single_sm_of_a_cluster(monkeypatch):
    heard = run_check("gpu.burn", sms.use(monkeypatch, SimulatedSms(faulty(57), cluster=2)), sm_seconds=60)
    (finding,) = [finding for finding in heard.findings if finding.code == "faulty-sm"]
    assert finding.sm is None and "one of SMs 56, 57" in finding.message


def test_a_fault_of_rounding_alone_is_narrowed_though_the_first_answer_has_it(monkeypatch):
    class OfFullMantissas(SimulatedSms):
        def wrap(self, operation, output=None):
            def spoilt():
                operation()
                values = output().double()
                if values.abs().max() < 100 and (values.frac() != 0).all():
                    SimulatedSms.wrap(self, lambda: None, output)()

            return spoilt

    turns = itertools.count()
    gpu = OfFullMantissas(lambda working: 57 in working and next(turns) % 3 != 2)
    heard = run_check("gpu.burn", sms.use(monkeypatch, gpu), sm_seconds=60)
    assert {evidence.operation for evidence in heard.evidence} == {"repeated-gemm"}
    assert [finding.sm for finding in heard.findings if finding.code == "faulty-sm"] == [57]


def test_a_wrong_answer_that_does_not_recur_still_fails_and_names_no_sm(monkeypatch):
    runs = itertools.count()
    heard = run_check("gpu.burn", sms.use(monkeypatch, SimulatedSms(lambda working: next(runs) == 0)), sm_seconds=0.2)
    assert [(found.code, found.severity, found.sm) for found in heard.findings] == [
        ("wrong-answer", "fail", None),
        ("sm-not-found", "info", None),
    ]
    assert "it did not recur" in heard.findings[1].message
