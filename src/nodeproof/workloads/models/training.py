"""A training step on one fixed batch, which any working model soon learns by heart."""

import math
import statistics
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nodeproof.device.clock import Operation
from nodeproof.errors import CannotTest
from nodeproof.workloads.models.networks import ModelSpec, build_network, count_parameters, draw_inputs
from nodeproof.workloads.models.settings import TrainSettings
from nodeproof.workloads.models.workload import Feed, Workload

SGD_RATE = 1e-3
ADAM_RATE = 1e-5
_FALL = 0.01  # the loss must fall by this share
_EXTRA_STEPS = 200  # in which it may still do so
_STEADY_BATCH = 8


class Training(Workload):
    def __init__(self, spec: ModelSpec, settings: TrainSettings) -> None:
        self.spec = spec
        device = spec.device.torch
        weights = _weight_type(spec, settings)
        self.network = build_network(spec, weights)
        self.feed = Feed(spec, settings, self.network, draw_inputs(spec, spec.batch_size, weights))
        # Three labels in four are the same, so the loss falls from the first steps on, whatever the model.
        count = spec.batch_size * (settings.sequence_length if spec.labels_each_token else 1)
        self.labels = (torch.arange(count, device=device) % 4 == 3).long()
        self.optimizer = _optimizer(_optimizer_name(spec, settings), self.network, weights, fused=spec.device.is_gpu)
        mixed = weights != spec.dtype
        self.autocast = torch.autocast(device.type, spec.dtype if mixed else None, enabled=mixed)
        self.scaler = torch.GradScaler(device.type, 1024, enabled=spec.precision == "fp16" and settings.mixed)
        self.unscaled_fp16 = weights == torch.float16
        self.output = torch.zeros(1, device=device)
        self.losses: list[float] = []
        self.facts = {"parameters": count_parameters(self.network), "optimizer": _optimizer_name(spec, settings)}

    def prepare(self) -> None:
        self.feed.renew()

    def step(self) -> None:
        self.learn(self.feed())

    def learn(self, inputs: Tensor) -> None:
        self.optimizer.zero_grad()
        with self.autocast:
            logits = self.network(inputs)
        # Smoothing keeps the loss from reaching zero, where the gradients would be zeros that cost no power.
        loss = nn.functional.cross_entropy(logits.float(), self.labels, label_smoothing=0.1)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.output.copy_(loss.detach())

    def fault(self) -> str | None:
        loss = self.output.item()
        self.losses.append(loss)
        if math.isfinite(loss):
            self.facts |= {"first_loss": round(self.losses[0], 5), "last_loss": round(loss, 5)}
            return None
        self._rule_out_fp16("overflowed")
        return f"gave a loss of {loss} in step {len(self.losses)} of training {self.spec.label}"

    def final_fault(self, step: Operation) -> str | None:
        last_step = len(self.losses) + _EXTRA_STEPS
        while len(self.losses) < 4 or statistics.median(self.losses[-3:]) > (1 - _FALL) * self.losses[0]:
            if len(self.losses) >= last_step:
                self._rule_out_fp16("did not fall")
                # With few samples, batch norm can keep a healthy loss jumping about. A still one is a fault.
                if self.spec.batch_size < _STEADY_BATCH and len(set(self.losses)) > 1:
                    raise CannotTest(f"the loss did not fall, as it may not with a batch below {_STEADY_BATCH}")
                course = f"from {self.losses[0]:.4g} to {self.losses[-1]:.4g} in {len(self.losses)} steps"
                return f"did not learn: the loss of {self.spec.label} on one fixed batch went {course}"
            step()
            if fault := self.fault():
                return fault
        return None

    def agreed(self, stop: bool) -> bool:
        """Ranks that stopped at different steps would wait for each other for ever."""
        if not isinstance(self.network, nn.parallel.DistributedDataParallel):
            return stop
        votes = torch.tensor([float(stop)], device=self.output.device)
        dist.all_reduce(votes)
        return bool(votes.item())

    def written(self) -> Tensor:
        return list(self.network.parameters())[-1].detach()

    def state(self) -> Iterable[Tensor]:
        return [self.output, *self.network.state_dict().values()]

    def _rule_out_fp16(self, what: str) -> None:
        if self.unscaled_fp16:
            raise CannotTest(f"the loss {what}, as it can on a healthy GPU with fp16 weights. Set `mixed: true`")


def bytes_per_parameter(spec: ModelSpec, settings: TrainSettings) -> int:
    """The weight, its gradient and the optimiser's moments."""
    return _weight_type(spec, settings).itemsize * (3 if _optimizer_name(spec, settings) == "sgd" else 4)


def _weight_type(spec: ModelSpec, settings: TrainSettings) -> torch.dtype:
    return torch.float32 if settings.mixed and spec.dtype.itemsize == 2 else spec.dtype


def _optimizer_name(spec: ModelSpec, settings: TrainSettings) -> str:
    if settings.optimizer != "auto":
        return settings.optimizer
    return "adamw" if spec.model.library == "transformers" else "sgd"


def _optimizer(name: str, network: nn.Module, weights: torch.dtype, *, fused: bool) -> torch.optim.Optimizer:
    """Fused kernels on the CPU mishandle 16-bit and channels-last weights in some versions of torch."""
    parameters = list(network.parameters())
    if name != "sgd":
        epsilon = 1e-4 if weights == torch.float16 else 1e-8  # the usual one is zero in fp16
        kind = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
        return kind(parameters, ADAM_RATE, eps=epsilon, fused=fused)
    optimizer = torch.optim.SGD(parameters, SGD_RATE, momentum=0.9, weight_decay=1e-4, fused=fused)
    for parameter in parameters:  # the fused kernel would leave these unset if the scaler skipped the first step
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
