"""All of a model's fp32 weights in one buffer, and their gradients in another."""

import math

import torch
from torch import Tensor

from nodeproof.workloads.bert.shape import WORDS, Shape, round_up

CHUNK = 4096  # what one block of the optimiser's kernels takes


class Weights:
    """Matrices come first, each in whole chunks. Then come the vectors, which LAMB treats differently."""

    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.shape = shape
        # Tensor cores want the vocabulary in multiples of 64. The extra rows are zero, and stay so.
        self._sizes = shape.tensors() | {WORDS: (round_up(shape.vocabulary, 64), shape.hidden)}
        self._offsets: dict[str, int] = {}
        self.matrix_bounds = [0]
        end = 0
        for name, size in sorted(self._sizes.items(), key=lambda item: -len(item[1])):
            self._offsets[name] = end
            end += round_up(math.prod(size), CHUNK if len(size) == 2 else 8)
            if len(size) == 2:
                self.matrix_bounds.append(end)
        self.values = torch.zeros(round_up(end, CHUNK), device=device)
        self.gradients = torch.zeros_like(self.values)
        self._leaves = {name: self.view(self.values, name).detach().requires_grad_() for name in self._sizes}
        for name, leaf in self._leaves.items():
            leaf.grad = self.view(self.gradients, name)

    def __getitem__(self, name: str) -> Tensor:
        """A tensor whose gradient autograd adds to the shared buffer."""
        return self._leaves[name]

    def view(self, buffer: Tensor, name: str, stacked: int = 1) -> Tensor:
        """A tensor's part of any such buffer. With `stacked`, the like tensors that follow are further rows."""
        rows, *rest = self._sizes[name]
        start = self._offsets[name]
        return buffer[start : start + stacked * rows * math.prod(rest)].view(stacked * rows, *rest)

    def named(self, buffer: Tensor) -> dict[str, Tensor]:
        """Views of a buffer, with the names and sizes that transformers uses."""
        return {name: self.view(buffer, name)[: size[0]] for name, size in self.shape.tensors().items()}

    def randomise(self, seed: int) -> None:
        generator = torch.Generator(self.values.device).manual_seed(seed)
        for name, tensor in self.named(self.values).items():
            if tensor.dim() == 2:
                tensor.normal_(std=0.02, generator=generator)
            else:
                tensor.fill_(name.endswith("LayerNorm.weight"))
