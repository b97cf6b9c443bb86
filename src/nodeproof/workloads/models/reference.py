"""Run a network by another route than the one that is timed: in a wider type, and rounded on purpose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nodeproof.numerics.tf32 import tf32


def exact_and_rough(
    network: nn.Module, inputs: Tensor, dtype: torch.dtype, bits: int, routes: Sequence[Tensor] = ()
) -> tuple[Tensor, Tensor]:
    """The output in `dtype`, and again with every layer's output rounded to `bits`. The network is left as it was.

    `routes` are the experts that each layer of a mixture must choose.
    """
    wide = inputs.to(dtype) if inputs.is_floating_point() else inputs

    def forward() -> Tensor:
        with _Widened(network, dtype), _Routed(routes):
            output: Tensor = network(wide)
        return output.float()

    with tf32(False), _plain_experts(network), ExitStack() as hooks:
        exact = forward()
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(lambda _, __, output: _rounded(output, bits)))
        return exact, forward()


def routes_of(network: nn.Module, inputs: Tensor) -> list[Tensor]:
    """The experts that each layer of a mixture chooses. One rounding can send a token to another."""
    with _Routed(()) as routing:
        network(inputs)
    chosen: list[Tensor] = routing.chosen
    return chosen


class _Widened(TorchFunctionMode):
    """Widens each weight as it is used, since a large model has no room for a wide copy of them all."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        self._weights = {
            id(each) for each in chain(network.parameters(), network.buffers()) if each.is_floating_point()
        }
        self._dtype = dtype

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*self._widen(args), **{name: self._widen(value) for name, value in (kwargs or {}).items()})

    def _widen(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._widen, value))
        return value.to(self._dtype) if id(value) in self._weights else value


class _Routed(TorchFunctionMode):
    """Notes what each `topk` chooses, or makes it choose as given."""

    def __init__(self, given: Sequence[Tensor]) -> None:
        self._given = iter(given)
        self.chosen: list[Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in (torch.topk, Tensor.topk):
            return result
        indices = next(self._given, result.indices)
        self.chosen.append(indices)
        return type(result)((args[0].gather(-1, indices), indices))


@contextmanager
def _plain_experts(network: nn.Module) -> Iterator[None]:
    """transformers 5 multiplies by all experts in one kernel, which takes no FP64."""
    with ExitStack() as undo:
        for module in network.modules():
            config = getattr(module, "config", None)
            if (kernel := getattr(config, "_experts_implementation", None)) not in (None, "eager"):
                undo.callback(setattr, config, "_experts_implementation", kernel)
                setattr(config, "_experts_implementation", "eager")  # noqa: B010
        yield


def _rounded(output: object, bits: int) -> object:
    if not isinstance(output, Tensor) or not output.is_floating_point():
        return output
    step = 1 << (23 - bits)
    return ((output.float().view(torch.int32) + step // 2) & -step).view(torch.float32).to(output.dtype)
