"""The LAMB optimiser as MLPerf's reference defines it, in plain torch and on our own kernels."""

from itertools import pairwise

import torch
from torch import Tensor

from nodeproof.device.device import Device
from nodeproof.device.launch import kernel
from nodeproof.device.memory import upload_without_waiting
from nodeproof.workloads.bert.recipe import Recipe
from nodeproof.workloads.bert.weights import CHUNK, Weights


class Lamb:
    def __init__(self, weights: Weights, recipe: Recipe, fused: bool) -> None:
        self._weights = weights
        self._recipe = recipe
        self._device = Device(weights.values.device)
        self._fused = fused
        self.means = torch.zeros_like(weights.values)
        self.squares = torch.zeros_like(weights.values)
        self.steps = 0
        self._first_chunks = torch.tensor(weights.matrix_bounds, device=weights.values.device) // CHUNK

    def step(self) -> Tensor:
        """Update the weights. Gives the gradient's norm before it was clipped to 1."""
        rate = self._recipe.rate_at(self.steps)
        self.steps += 1
        corrections = [1 / (1 - beta**self.steps) for beta in self._recipe.betas]
        # In two stages, since the CPU sums a long vector's squares with too few digits.
        norm: Tensor = self._weights.gradients.view(-1, CHUNK).norm(dim=1).norm()
        if self._fused:
            self._fused_step(rate, corrections, norm)
        else:
            self._plain_step(rate, corrections, norm)
        return norm

    def _plain_step(self, rate: float, corrections: list[float], norm: Tensor) -> None:
        weights = self._weights
        recipe = self._recipe
        for start, end in pairwise([*weights.matrix_bounds, len(weights.values)]):
            values = weights.values[start:end]
            gradient = weights.gradients[start:end] / norm.clamp(min=1)
            mean = self.means[start:end].lerp_(gradient, 1 - recipe.betas[0])
            square = self.squares[start:end].lerp_(gradient.square_(), 1 - recipe.betas[1])
            update = (mean * corrections[0]).div_((square * corrections[1]).sqrt_().add_(recipe.epsilon))
            if start < weights.matrix_bounds[-1]:
                update.add_(values, alpha=recipe.weight_decay)
                size = values.square().sum().sqrt()
                stride = update.square().sum().sqrt()
                update *= torch.where((size > 0) & (stride > 0), size / stride, 1)
            values.sub_(update, alpha=rate)

    def _fused_step(self, rate: float, corrections: list[float], norm: Tensor) -> None:
        weights = self._weights
        recipe = self._recipe
        values = weights.values
        numbers = [rate, *recipe.betas, *corrections, recipe.epsilon, recipe.weight_decay]
        state = (self.means, self.squares, upload_without_waiting(self._device, torch.tensor(numbers)))
        chunks = len(values) // CHUNK
        matrix_chunks = weights.matrix_bounds[-1] // CHUNK
        sums = values.new_empty(chunks, 2)
        ratios = values.new_empty(chunks)
        kernel("bert_lamb", "moments", values, weights.gradients, *state, norm, sums, blocks=chunks, threads=256)()
        matrices = len(self._first_chunks) - 1
        kernel("bert_lamb", "trust", sums, self._first_chunks, ratios, blocks=matrices, threads=256)()
        kernel("bert_lamb", "descend", values, *state, ratios, matrix_chunks, blocks=chunks, threads=256)()
