"""One rank's training steps and evaluation."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nodeproof.device.device import Device
from nodeproof.workloads.bert import model
from nodeproof.workloads.bert.examples import Example
from nodeproof.workloads.bert.fused import FusedEncoder
from nodeproof.workloads.bert.lamb import Lamb, upload
from nodeproof.workloads.bert.packing import IGNORED, Slots, lay_out
from nodeproof.workloads.bert.recipe import Recipe
from nodeproof.workloads.bert.shape import Precision, Shape
from nodeproof.workloads.bert.weights import Weights

# FP8 scales come from earlier passes, and a gradient's scale is right only once those that feed it are.
_REHEARSALS = 3


class Step(NamedTuple):
    """Totals over all ranks."""

    masked: float
    sequences: float
    tokens: float
    squared_lengths: float
    halts: float  # ranks that asked to stop
    loss: float
    gradient_norm: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.gradient_norm)

    def operations(self, shape: Shape) -> float:
        return shape.operations(self.masked, self.sequences, self.tokens, self.squared_lengths)


class Trainer:
    """`tokens` is the size of a micro-batch. `all_reduce_sum` sums a tensor over the ranks, in place."""

    def __init__(
        self,
        weights: Weights,
        recipe: Recipe,
        precision: Precision,
        tokens: int,
        *,
        graph: bool = True,
        all_reduce_sum: Callable[[Tensor], object] = lambda _: None,
    ) -> None:
        self.weights, self._recipe, self._add_up = weights, recipe, all_reduce_sum
        self._device = Device(weights.values.device)
        self._encoder = None if precision == "fp32" else FusedEncoder(weights, fp8=precision == "fp8")
        self.optimiser = Lamb(weights, recipe, fused=self._encoder is not None)
        self._wants_graph = graph and self._encoder is not None
        self._graph: torch.cuda.CUDAGraph | None = None
        # A graph replays on fixed addresses, so its inputs and outputs live here.
        self._slots = Slots(tokens)
        self._input = weights.values.new_empty(0, dtype=torch.int64)
        self._totals = weights.values.new_zeros(len(Step._fields))
        self._loss, self._gradient_norm = self._totals[-2:-1], self._totals[-1:]

    def step(self, micro_batches: Sequence[Sequence[Example]], halt: bool = False) -> Callable[[], Step]:
        """Queue a whole step. The function that it gives waits for the result, so the host can work meanwhile."""
        self.find_gradients(micro_batches, halt)
        self._gradient_norm.copy_(self.optimiser.step())
        totals, wait = self._totals.to("cpu", non_blocking=True, copy=True), self._device.mark()

        def result() -> Step:
            wait()
            return Step(*totals.tolist())

        return result

    def find_gradients(self, micro_batches: Sequence[Sequence[Example]], halt: bool = False) -> Tensor:
        """Leave the gradient of the global batch's mean loss in the weights' buffer, and give that loss."""
        examples = [example for batch in micro_batches for example in batch]
        lengths = [len(example.tokens) for example in examples]
        masked = sum(len(example.masked) for example in examples)
        totals = [masked, len(lengths), sum(lengths), sum(length * length for length in lengths), halt, 0.0, 0.0]
        self._totals.copy_(upload(torch.tensor(totals), self._device.torch))
        self._add_up(self._totals)
        self._make_room(micro_batches)
        self.weights.gradients.zero_()
        self._loss.zero_()
        for batch in micro_batches:
            self._input.copy_(self._upload(batch, self._slots))
            if self._graph is None:
                self._accumulate()
            else:
                self._graph.replay()
        self._add_up(self.weights.gradients)
        self._add_up(self._loss)
        return self._loss

    def accuracy(self, batches: Iterable[Sequence[Example]]) -> tuple[float, int]:
        """The share of masked tokens that are predicted right, and the number of sequences, over all ranks."""
        counts, slots = self._input.new_zeros(3), self._slots
        for examples in batches:
            slots = slots.holding(examples)
            batch = model.Batch(*self._upload(examples, slots).split(slots.parts))
            with torch.no_grad():
                x = model.embed(self.weights, batch, 0.0)
                if self._encoder is None:
                    encoded = model.encode(self.weights, x, batch, 0.0)
                else:
                    encoded = self._encoder(x.bfloat16(), batch, 0.0)[0]
                with self._autocast():
                    guesses = model.word_scores(self.weights, encoded, batch).argmax(1)
            tallies = (guesses == batch.labels, batch.labels != IGNORED, batch.random_next != IGNORED)
            counts += torch.stack([tally.sum() for tally in tallies])
        self._add_up(counts)
        right, masked, sequences = counts.tolist()
        return right / max(masked, 1), sequences

    def _upload(self, examples: Sequence[Example], slots: Slots) -> Tensor:
        return upload(torch.from_numpy(lay_out(examples, slots)), self._device.torch)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device.torch.type, torch.bfloat16, self._encoder is not None, cache_enabled=False)

    def _make_room(self, micro_batches: Sequence[Sequence[Example]]) -> None:
        slots = self._slots
        for batch in micro_batches:
            slots = slots.holding(batch)
        if slots == self._slots:
            return
        self._device.synchronize()
        self._graph = None
        self._slots, self._input = slots, self._upload(micro_batches[0], slots)
        if self._encoder is None:
            return
        torch.cuda.empty_cache()
        for _ in range(_REHEARSALS):
            self._accumulate()
        if self._wants_graph:
            self._graph = torch.cuda.CUDAGraph()
            # NCCL's watchdog thread calls CUDA too, which would spoil a capture in the default mode.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._accumulate()

    def _accumulate(self) -> None:
        """Add the gradient and the loss of the micro-batch that has been uploaded."""
        weights, dropout = self.weights, self._recipe.dropout
        batch = model.Batch(*self._input.split(self._slots.parts))
        x = model.embed(weights, batch, dropout)
        if self._encoder is None:
            self._score(model.encode(weights, x, batch, dropout), batch)
        else:
            x = x.bfloat16()
            encoded, backward = self._encoder(x.detach(), batch, dropout)
            leaf = encoded.detach().requires_grad_()
            self._score(leaf, batch)
            assert leaf.grad is not None
            x.backward(backward(leaf.grad))

    def _score(self, encoded: Tensor, batch: model.Batch) -> None:
        with self._autocast():
            loss = (model.summed_losses(self.weights, encoded, batch) / self._totals[:2].clamp(min=1)).sum()
        loss.backward()
        self._loss.add_(loss.detach())
