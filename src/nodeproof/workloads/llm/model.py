"""A Llama-style decoder: RMSNorm, rotary embeddings, grouped-query attention and SwiGLU, with no biases."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from nodeproof.workloads.llm.parallel import Parallel, local
from nodeproof.workloads.llm.plain import PlainOperations

_DEVIATION = 0.02


class _Initialiser:
    """Draws each matrix whole, so that a seed gives the same model in every layout."""

    def __init__(self, parallel: Parallel, dtype: torch.dtype, seed: int) -> None:
        self._parallel = parallel
        self._dtype = dtype
        self._generator = torch.Generator(parallel.device.torch).manual_seed(seed)

    def matrix(self, rows: int, columns: int, split: int, deviation: float = _DEVIATION) -> nn.Parameter:
        whole = self._parallel.device.empty(rows, columns, dtype=self._dtype)
        return self._parallel.parameter(whole.normal_(0, deviation, generator=self._generator), split)

    def gain(self, size: int) -> nn.Parameter:
        return self._parallel.parameter(self._parallel.device.empty(size, dtype=self._dtype).fill_(1), None)


class _Part(nn.Module):
    """What FSDP gathers at once."""

    def __init__(self, operations: PlainOperations, parallel: Parallel) -> None:
        super().__init__()
        self._operations = operations
        self._parallel = parallel


class Embedding(_Part):
    def __init__(self, operations: PlainOperations, parallel: Parallel, draw: _Initialiser) -> None:
        super().__init__(operations, parallel)
        self.weight = draw.matrix(operations.shape.vocabulary, operations.shape.hidden, split=0)

    def forward(self, tokens: Tensor) -> Tensor:
        parallel = self._parallel
        table = parallel.computing(local(self.weight))
        if parallel.layout.tensor == 1:
            return parallel.waiting(functional.embedding(tokens, table))
        rows = tokens - parallel.tensor_rank * len(table)
        nearest = rows.clamp(0, len(table) - 1)
        own = functional.embedding(nearest, table) * (nearest == rows)[:, None]
        return parallel.waiting(parallel.sum_and_scatter_tokens(own))


class Layer(_Part):
    """It takes and gives the residual stream as two terms, since adding them is free within the next norm."""

    def __init__(self, operations: PlainOperations, parallel: Parallel, draw: _Initialiser, number: int) -> None:
        super().__init__(operations, parallel)
        shape = operations.shape
        self._number = number
        residual_deviation = _DEVIATION / (2 * shape.layers) ** 0.5  # as in GPT-2
        self.attention_gain = draw.gain(shape.hidden)
        self.qkv = draw.matrix(shape.qkv, shape.hidden, split=0)
        self.output = draw.matrix(shape.hidden, shape.hidden, split=1, deviation=residual_deviation)
        self.feed_forward_gain = draw.gain(shape.hidden)
        self.gate_up = draw.matrix(2 * shape.feed_forward, shape.hidden, split=0)
        self.down = draw.matrix(shape.hidden, shape.feed_forward, split=1, deviation=residual_deviation)
        self.attended = nn.Identity()  # a hook on it sees this rank's own work, before the tensor ranks sum theirs

    def forward(self, branch: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        parallel = self._parallel
        branch = parallel.computing(branch)
        if parallel.layout.recompute:
            branch, residual = checkpoint(self._run, branch, residual, use_reentrant=False, preserve_rng_state=False)
        else:
            branch, residual = self._run(branch, residual)
        return parallel.waiting(branch), residual

    def _run(self, branch: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        operations = self._operations
        parallel = self._parallel
        x, residual = operations.add_norm(branch, residual, parallel.gain(self.attention_gain))
        x = operations.linear(f"{self._number} qkv", parallel.gather_tokens(x), local(self.qkv))
        x = operations.attend(*operations.rotate(x))
        x = operations.linear(f"{self._number} output", x, local(self.output))
        branch = parallel.sum_and_scatter_tokens(self.attended(x))

        x, residual = operations.add_norm(branch, residual, parallel.gain(self.feed_forward_gain))
        x = operations.feed_forward(f"{self._number}", parallel.gather_tokens(x), local(self.gate_up), local(self.down))
        return parallel.sum_and_scatter_tokens(x), residual


class Head(_Part):
    def __init__(self, operations: PlainOperations, parallel: Parallel, draw: _Initialiser) -> None:
        super().__init__(operations, parallel)
        self.gain = draw.gain(operations.shape.hidden)
        self.weight = draw.matrix(operations.shape.vocabulary, operations.shape.hidden, split=0)

    def forward(self, branch: Tensor, residual: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy. Each tensor rank scores its own part of the vocabulary."""
        parallel = self._parallel
        x, _ = self._operations.add_norm(parallel.computing(branch), residual, parallel.gain(self.gain))
        logits = functional.linear(parallel.gather_tokens(x), local(self.weight))
        scores = self._operations.score(logits, labels - parallel.tensor_rank * logits.shape[1])
        log_sums, picked = parallel.stack(scores).unbind(-1)
        return parallel.waiting((log_sums.logsumexp(0) - picked.sum(0)).mean())


class Decoder(nn.Module):
    """Each part is sharded as soon as it is made, so the whole model never has to fit on one device."""

    def __init__(self, operations: PlainOperations, parallel: Parallel, dtype: torch.dtype, seed: int) -> None:
        super().__init__()
        draw = _Initialiser(parallel, dtype, seed)
        self.embedding = Embedding(operations, parallel, draw)
        parallel.shard(self.embedding)
        self.layers = nn.ModuleList()
        for number in range(operations.shape.layers):
            self.layers.append(Layer(operations, parallel, draw, number))
            parallel.shard(self.layers[-1])
        self.head = Head(operations, parallel, draw)
        parallel.shard(self.head, keep_gathered=True)  # the backward pass begins with it
        parallel.shard(self)
        for parameter in self.parameters():
            parallel.copy_first_replica(local(parameter.detach()))

    @property
    def parts(self) -> list[nn.Module]:
        return [self.embedding, *self.layers, self.head]

    def forward(self, sequences: Tensor) -> Tensor:
        """The loss. Each sequence has one token more than the model's length, which is only a label."""
        branch = self.embedding(sequences[:, :-1].flatten())
        residual = torch.zeros_like(branch)
        for layer in self.layers:
            branch, residual = layer(branch, residual)
        loss: Tensor = self.head(branch, residual, sequences[:, 1:].flatten())
        return loss
