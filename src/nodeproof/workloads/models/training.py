"""A training step on one fixed batch, which any working model soon learns by heart."""

import math
import statistics
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from nodeproof.device.clock import Operation
from nodeproof.errors import CannotTest
from nodeproof.workloads.models.networks import ModelSpec, build_network, count_parameters, draw_inputs
from nodeproof.workloads.models.settings import TrainSettings
from nodeproof.workloads.models.workload import Feed, Workload

SGD_RATE, ADAM_RATE = 1e-3, 1e-5
_FALL = 0.01  # of the first loss
_STEADY_BATCH = 8
_PATIENCE = 200  # further steps in which it may still do so


class Training(Workload):
    def __init__(self, job: ModelSpec, settings: TrainSettings) -> None:
        self.job, device, weights = job, job.device.torch, _weight_type(job, settings)
        self.network = build_network(job, weights)
        self.feed = Feed(job, settings, self.network, draw_inputs(job, job.batch_size, weights))
        # Three labels in four are the same, so the loss falls from the first steps on, whatever the model.
        count = job.batch_size * (settings.sequence_length if job.labels_each_token else 1)
        self.labels = (torch.arange(count, device=device) % 4 == 3).long()
        self.optimizer = _optimizer(_optimizer_name(job, settings), self.network, weights)
        self.autocast = torch.autocast(device.type, job.dtype if weights != job.dtype else None, weights != job.dtype)
        self.scaler = torch.GradScaler(device.type, 1024, enabled=job.precision == "fp16" and settings.mixed)
        self.unscaled_fp16 = weights == torch.float16
        self.output, self.losses = torch.zeros(1, device=device), list[float]()
        self.facts = {"parameters": count_parameters(self.network), "optimizer": _optimizer_name(job, settings)}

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
        self.losses.append(loss := self.output.item())
        if math.isfinite(loss):
            self.facts |= {"first_loss": round(self.losses[0], 5), "last_loss": round(loss, 5)}
            return None
        self._rule_out_fp16("overflowed")
        return f"gave a loss of {loss} in step {len(self.losses)} of training {self.job.label}"

    def final_fault(self, step: Operation) -> str | None:
        patience = len(self.losses) + _PATIENCE
        while len(self.losses) < 4 or statistics.median(self.losses[-3:]) > (1 - _FALL) * self.losses[0]:
            if len(self.losses) >= patience:
                self._rule_out_fp16("did not fall")
                # With few samples, batch norm can keep a healthy loss jumping about. A still one is a fault.
                if self.job.batch_size < _STEADY_BATCH and len(set(self.losses)) > 1:
                    raise CannotTest(f"the loss did not fall, as it may not with a batch below {_STEADY_BATCH}")
                course = f"from {self.losses[0]:.4g} to {self.losses[-1]:.4g} in {len(self.losses)} steps"
                return f"did not learn: the loss of {self.job.label} on one fixed batch went {course}"
            step()
            if fault := self.fault():
                return fault
        return None

    def written(self) -> Tensor:
        return list(self.network.parameters())[-1].detach()

    def state(self) -> Iterable[Tensor]:
        return [self.output, *self.network.state_dict().values()]

    def _rule_out_fp16(self, what: str) -> None:
        if self.unscaled_fp16:
            raise CannotTest(f"the loss {what}, as it can on a healthy GPU with fp16 weights. Set `mixed: true`")


def bytes_per_parameter(job: ModelSpec, settings: TrainSettings) -> int:
    """The weight, its gradient and the optimiser's moments."""
    return _weight_type(job, settings).itemsize * (3 if _optimizer_name(job, settings) == "sgd" else 4)


def _weight_type(job: ModelSpec, settings: TrainSettings) -> torch.dtype:
    return torch.float32 if settings.mixed and job.dtype.itemsize == 2 else job.dtype


def _optimizer_name(job: ModelSpec, settings: TrainSettings) -> str:
    if settings.optimizer != "auto":
        return settings.optimizer
    return "adamw" if job.model.library == "transformers" else "sgd"


def _optimizer(name: str, network: nn.Module, weights: torch.dtype) -> torch.optim.Optimizer:
    # Fused kernels on the CPU mishandle 16-bit and channels-last weights in some versions of torch.
    parameters = list(network.parameters())
    fused = parameters[0].is_cuda
    if name != "sgd":
        epsilon = 1e-4 if weights == torch.float16 else 1e-8  # the usual one is zero in fp16
        kind = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
        return kind(parameters, ADAM_RATE, eps=epsilon, fused=fused)
    optimizer = torch.optim.SGD(parameters, SGD_RATE, momentum=0.9, weight_decay=1e-4, fused=fused)
    for parameter in parameters:  # the fused kernel would leave these unset if the scaler skipped the first step
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer
