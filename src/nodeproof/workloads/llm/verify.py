"""Evidence that the ranks train correctly. Every rank must call each function, and all get the same faults."""

from collections import Counter
from itertools import groupby

import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule

from nodeproof.checks.injection import FaultInjector
from nodeproof.device.device import Device
from nodeproof.workloads.llm.checksum import checksum
from nodeproof.workloads.llm.data import synthetic
from nodeproof.workloads.llm.figures import Fault
from nodeproof.workloads.llm.layout import RankLayout
from nodeproof.workloads.llm.parallel import Parallel, local
from nodeproof.workloads.llm.shape import Precision, probe_shape
from nodeproof.workloads.llm.trainer import DecoderTrainer
from nodeproof.workloads.recipe import Hyperparameters

# For the error of any one weight's gradient, relative to its norm. fp32 leaves room for TF32.
TOLERANCES: dict[Precision, float] = {"fp32": 0.02, "fp16": 0.05, "bf16": 0.1, "fp8": 0.5}
_UPDATE_TOLERANCE = 0.02  # rounding to bf16 makes at most 0.008
_RECIPE = Hyperparameters(learning_rate=1, steps=1)  # so that an update dwarfs the rounding of its weight


def gradient_faults(parallel: Parallel, precision: Precision) -> list[Fault]:
    """A small model's gradients against plain torch's on the CPU: on each device alone, and then sharded over all.

    Each device also makes one update. Weights and data are fixed, so the error of healthy devices is always the same.
    """
    shape = probe_shape(parallel.layout.tensor)
    batches = torch.from_numpy(synthetic(shape, seed=0)(parallel.data_rank))[None, None]
    reference = DecoderTrainer(shape, "fp32", Parallel(Device.cpu(), RankLayout()), _RECIPE, seed=0)
    reference.find_gradients(batches)
    states = reference.optimiser.states
    weights = {name: state.weight.to(parallel.device.torch) for name, state in states.items()}
    expected = {name: state.gradient.to(parallel.device.torch) for name, state in states.items()}

    def with_gradients(division: Parallel) -> DecoderTrainer:
        trainer = DecoderTrainer(shape, precision, division, _RECIPE, seed=0)
        for name, state in trainer.optimiser.states.items():
            state.weight.copy_(division.part_of(weights[name], state.parameter))
        trainer.find_gradients(batches.to(parallel.device.torch))
        return trainer

    alone = with_gradients(Parallel(parallel.device, RankLayout()))
    errors, update_errors = parallel.gather(_worst_error(alone, expected), _update_error(alone))
    faults = [
        Fault(f"computed a gradient of the decoder in {precision} that is {error:.0%} off the CPU's", [rank])
        for rank, error in enumerate(errors)
        if error > TOLERANCES[precision]
    ]
    faults = faults or [
        Fault(f"updated the decoder's weights in {precision} wrongly, by {error:.0%} of the update", [rank])
        for rank, error in enumerate(update_errors)
        if error > _UPDATE_TOLERANCE
    ]
    if faults or parallel.layout.ranks == 1:
        return faults
    for gradient in expected.values():
        parallel.all_reduce_sum(gradient)
        gradient /= parallel.layout.ranks
    if (error := _worst_error(with_gradients(parallel), expected)) > TOLERANCES[precision]:
        what = f"computed a sharded gradient of the decoder in {precision} that is {error:.0%} off the unsharded one"
        return [Fault(what, list(range(parallel.layout.ranks)), "collective-corrupted")]
    return []


def _worst_error(trainer: DecoderTrainer, expected: dict[str, Tensor]) -> float:
    """Over all the ranks that share the trainer's model, since one rank's part may be too small to judge."""
    squares = []
    for name, state in trainer.optimiser.states.items():
        right = trainer.parallel.part_of(expected[name], state.parameter)
        found = state.gradient.float() / trainer.loss_scale
        squares.append(torch.stack([(found - right).square().sum(), right.square().sum()]))
    table = torch.stack(squares)
    trainer.parallel.all_reduce_sum(table)
    return float((table[:, 0] / table[:, 1]).sqrt().nan_to_num(1e6, 1e6).max())


def _update_error(trainer: DecoderTrainer) -> float:
    """Nothing else would show it, since no other rank need hold a copy of a shard. AdamW's first step is a sign."""
    states = trainer.optimiser.states.values()
    before = [state.master.to("cpu", copy=True) for state in states]
    gradients = [state.gradient.to("cpu", torch.float32, copy=True) for state in states]
    trainer.optimiser.step(gradient_factor=torch.ones((), device=trainer.parallel.device.torch))
    errors = []
    for state, weight, gradient in zip(states, before, gradients, strict=True):
        decay = _RECIPE.weight_decay * weight if state.is_matrix else 0
        update = gradient / (gradient.abs() + _RECIPE.epsilon) + decay
        found = weight - state.weight.to("cpu", torch.float32)
        errors.append((found - update).norm() / update.norm())
    return float(torch.stack(errors).nan_to_num(1e6, 1e6).max())


def replica_faults(trainer: DecoderTrainer) -> list[Fault]:
    """Every copy of a weight must have the same bits: those of replicas, and those that FSDP gathers on each rank."""
    sums = {1: 0, 2: 0}  # of the gains, and of the matrices
    for number, part in enumerate(trainer.model.parts):
        if isinstance(part, FSDPModule):
            part.unshard()
        for name, parameter in part.named_parameters():
            sums[parameter.dim()] += checksum(local(parameter.detach()), f"{number}.{name}")
        if isinstance(part, FSDPModule):
            part.reshard()
    layout = trainer.parallel.layout
    gains, matrices = trainer.parallel.gather(*sums.values())
    odd = _odd_ones(dict(enumerate(gains)))
    for first in range(layout.tensor):
        odd |= _odd_ones({rank: matrices[rank] for rank in range(first, layout.ranks, layout.tensor)})
    return [Fault("held other weights than the rest after training", sorted(odd), "replicas-differ")] if odd else []


def _odd_ones(values: dict[int, float]) -> set[int]:
    """The ranks that differ from the majority, or all if there is none."""
    usual, count = Counter(values.values()).most_common(1)[0]
    return {rank for rank, value in values.items() if value != usual or 2 * count <= len(values)}


def final_faults(trainer: DecoderTrainer, precision: Precision, batch: Tensor, injector: FaultInjector) -> list[Fault]:
    """A device may have gone wrong since the first step, as it grew hot."""
    return _repeat_faults(trainer, batch, injector) or gradient_faults(trainer.parallel, precision)


def _repeat_faults(trainer: DecoderTrainer, batch: Tensor, injector: FaultInjector) -> list[Fault]:
    """A healthy device repeats a forward pass bit for bit, up to a sum among tensor ranks, whose order may vary."""
    layers, layout = trainer.model.layers, trainer.parallel.layout
    outputs: list[Tensor] = []
    if layout.tensor == 1:
        hook = layers[-1].register_forward_hook(lambda _, __, terms: outputs.append(terms[0]))
    else:
        hook = layers[0].get_submodule("attended").register_forward_hook(lambda _, __, own: outputs.append(own))

    @torch.no_grad()
    def forward() -> None:
        trainer.model(batch)

    operation = injector.wrap(forward, lambda: outputs[-1])
    operation()
    operation()
    hook.remove()
    (repeated,) = trainer.parallel.gather(len(outputs) >= 2 and torch.equal(outputs[0], outputs[-1]))
    unsteady = [rank for rank, same in enumerate(repeated) if not same]
    what = "gave different bits in two forward passes of the decoder"
    # Tensor ranks exchange tokens, so one of them can spoil all their results.
    groups = groupby(unsteady, lambda rank: rank // layout.tensor)
    return [Fault(what, list(ranks), "not-repeatable") for _, ranks in groups]
