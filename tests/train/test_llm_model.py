"""The decoder against transformers and torch's AdamW, and sharded against unsharded."""

import time
from dataclasses import replace

import pytest
import torch
from helpers import llm_parts as parts
from helpers.llm_parts import MICRO

from nodeproof.checks.injection import FaultInjector
from nodeproof.device.nvidia.nvrtc import compile_module
from nodeproof.testing import assert_close
from nodeproof.workloads.llm import verify
from nodeproof.workloads.llm.parallel import Parallel
from nodeproof.workloads.llm.plan import Plan
from nodeproof.workloads.llm.shape import KERNELS, SIZES
from nodeproof.workloads.llm.timing import gather_timings

pytestmark = pytest.mark.slow
LAYOUTS = [
    {"shards": 4, "batch": 1, "accumulation": 2, "keep_gathered": True},
    {"shards": 2, "tensor": 2, "batch": 2, "accumulation": 2, "recompute": True},
    {"replicas": 2, "shards": 2, "accumulation": 2, "keep_gathered": True},
    {"replicas": 2, "tensor": 2, "batch": 4},
]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_loss_and_gradients_agree_with_transformers(precision):
    trainer = parts.trainer_of(replace(MICRO, hidden=64, sequence=40), precision, batch=2)
    parts.assert_like_llama(trainer, "tf32" if precision == "fp16" else precision)


def test_the_sizes_are_llamas():
    assert [SIZES[size].parameters for size in ("1b", "8b", "70b")] == [1_104_218_112, 8_030_261_248, 70_553_706_496]
    assert sum(weight.numel() for weight in parts.trainer_of(MICRO).model.parameters()) == MICRO.parameters
    assert 65_600 * SIZES["1b"].token_operations / 1e12 == pytest.approx(436, rel=0.005)


def test_steps_equal_torchs_adamw_with_clipping():
    ours, theirs = parts.trainer_of(MICRO), parts.trainer_of(MICRO)
    weights = list(theirs.model.parameters())
    groups = [
        {"params": [each for each in weights if each.dim() == dim], "weight_decay": dim // 2 / 10} for dim in (1, 2)
    ]
    optimiser = torch.optim.AdamW(groups, betas=parts.RECIPE.betas)
    for number, step in enumerate(parts.train(ours, 3)):
        theirs.find_gradients(parts.batches_of(theirs, number))
        assert 1 < step.gradient_norm == pytest.approx(float(torch.nn.utils.clip_grad_norm_(weights, 1)), rel=1e-4)
        for group in optimiser.param_groups:
            group["lr"] = parts.RECIPE.rate_at(number)
        optimiser.step()
        optimiser.zero_grad()
    for name, weight in parts.weights_of(theirs).items():
        assert parts.error(parts.weights_of(ours)[name], weight) < 1e-5, name


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_narrow_weights_follow_the_wide_ones_through_many_passes(precision):
    narrow, wide = (parts.trainer_of(MICRO, name, accumulation=6) for name in (precision, "fp32"))
    for name, state in wide.optimiser.states.items():
        state.weight.copy_(narrow.optimiser.states[name].weight)
    for ours, theirs in zip(parts.train(narrow, 2), parts.train(wide, 2), strict=True):
        assert (ours.loss, ours.gradient_norm) == pytest.approx((theirs.loss, theirs.gradient_norm), rel=0.01)


@pytest.fixture(scope="module")
def four_ranks():
    """All that needs a process group, since starting one is dear."""

    def compared(layout):
        whole, sharded = parts.trainer_of(MICRO, batch=8), parts.trainer_of(MICRO, **layout)
        for trainer in (whole, sharded):
            trainer.find_gradients(parts.batches_of(trainer))
        for name, state in sharded.optimiser.states.items():
            expected = sharded.parallel.part_of(whole.optimiser.states[name].gradient, state.parameter)
            assert_close(state.gradient, expected, terms=8 * MICRO.sequence * MICRO.hidden)
        for trainer in (whole, sharded):
            trainer.optimiser.drop_gradients()
        steps = [[(step.loss, step.gradient_norm) for step in parts.train(trainer, 2)] for trainer in (whole, sharded)]
        return sharded, (*steps, verify.replica_faults(sharded))

    def work(rank):
        trainers, comparisons = zip(*map(compared, LAYOUTS), strict=True)
        found = {"comparisons": comparisons}
        for name, trainer, weight in (("gain", trainers[3], "head.gain"), ("matrix", trainers[2], "layers.0.down")):
            if rank == 3:
                trainer.optimiser.states[weight].weight.view(torch.int32).view(-1)[5] ^= 1
            found[name] = verify.replica_faults(trainer)

        trainer = trainers[0]
        rotate = trainer.operations.rotate
        trainer.operations.rotate = lambda x: time.sleep(0.3 * (rank == 2)) or rotate(x)
        steps = parts.train(trainer, 1)
        plan = Plan(size=None, shape=MICRO, precision="fp32", layout=trainer.parallel.layout)
        found["timings"] = gather_timings(plan, trainer.parallel, steps, [steps[0].seconds])

        trainer = trainers[1]
        batch = torch.zeros(2, MICRO.sequence + 1, dtype=torch.long)
        found["healthy"] = verify.final_faults(trainer, "fp32", batch, FaultInjector())
        attend = trainer.operations.attend
        trainer.operations.attend = lambda *x: attend(*x) * (1 + 1e-3 * (rank == 3) * torch.rand(()))
        found["unsteady"] = verify.final_faults(trainer, "fp32", batch, FaultInjector())

        honest = Parallel.sum_and_scatter_tokens
        Parallel.sum_and_scatter_tokens = lambda own, x: honest(own, 2 * x if own.rank == 1 else x)
        found["bad sum"] = verify.gradient_faults(trainers[1].parallel, "fp32")
        return found

    return parts.on_ranks(4, work)


@pytest.mark.parametrize("number", range(len(LAYOUTS)))
def test_a_sharded_run_agrees_with_an_unsharded_one_and_its_replicas_stay_equal(four_ranks, number):
    for found in four_ranks:
        whole, sharded, faults = found["comparisons"][number]
        assert_close(torch.tensor(sharded), torch.tensor(whole), terms=8 * MICRO.sequence * MICRO.hidden)
        assert faults == []


def test_one_flipped_bit_in_a_replica_is_found_and_placed_where_there_is_a_majority(four_ranks):
    for found in four_ranks:
        assert [(fault.code, fault.suspects) for fault in found["gain"]] == [("replicas-differ", [3])]
        assert [fault.suspects for fault in found["matrix"]] == [[0, 1, 2, 3]]


def test_a_slow_rank_is_named_and_the_others_wait_for_it(four_ranks):
    timings = four_ranks[0]["timings"]
    assert timings.slowest_rank == 2
    assert timings.computing_seconds[2] >= 1 and timings.waiting_seconds[0] > timings.waiting_seconds[2]


def test_a_rank_that_stalls_before_each_step_is_the_slowest(four_ranks):
    timings = replace(four_ranks[0]["timings"], computing_seconds=[1.01, 1, 1], waiting_seconds=[0.6, 0.1, 0.6])
    assert (timings.slowest_rank, timings.slowest_excess) == (1, pytest.approx(0.5))


def test_a_tensor_rank_that_does_not_repeat_is_named(four_ranks):
    assert [(fault.code, fault.suspects) for fault in four_ranks[0]["unsteady"]] == [("not-repeatable", [3])]


def test_a_wrong_sum_between_sound_ranks_is_told_from_a_wrong_rank(four_ranks):
    assert four_ranks[0]["healthy"] == []
    assert [fault.code for fault in four_ranks[0]["bad sum"]] == ["collective-corrupted"]


@pytest.mark.parametrize(("prefix", "architecture"), [("", 80), ("", 89), ("", 100), ("half+", 90)])
def test_kernels_compile(prefix, architecture):
    assert compile_module(prefix + KERNELS, architecture).startswith(b"\x7fELF")
