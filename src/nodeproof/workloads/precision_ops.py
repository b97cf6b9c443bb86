"""The operations that the numerics checks verify: small, and shaped so that the usual kernels take them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


@dataclass(frozen=True)
class Op:
    name: str
    function: Callable[..., Tensor]
    shapes: tuple[tuple[int, ...], ...]
    terms: int  # the longest sum, forward or backward
    # Times the error model's tolerance. The model describes one sum, and libraries chain several or transform them.
    # A fault, or TF32 in place of FP32, is still far beyond it.
    slack: float = 4
    repeats: bool = True  # False where a library may add in another order each time


def _attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    # Not cuDNN's, which is compiled at run time.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return functional.scaled_dot_product_attention(query, key, value)


def _reductions(x: Tensor) -> Tensor:
    return torch.cat([x.sum(0), x.sum(1), x.mean(1) * 16, x.amax(1)])


def convolution_as_matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b by a 1 x 1 convolution: `a` holds the filters, and the rows of `b` are the channels of an image."""
    return functional.conv2d(b.view(1, len(b), 16, -1), a[:, :, None, None]).reshape(len(a), -1)


MATMUL = Op("matmul", torch.matmul, ((256, 256), (256, 256)), 256)
CONVOLUTION = Op(
    "convolution",
    lambda image, filters: functional.conv2d(image, filters, padding=1),
    ((2, 32, 16, 16), (32, 32, 3, 3)),
    512,
    slack=16,  # Winograd's method loses about a digit
    repeats=False,
)
ATTENTION = Op("attention", _attention, ((1, 2, 128, 64),) * 3, 128, slack=8, repeats=False)
OPS = (
    MATMUL,
    CONVOLUTION,
    ATTENTION,
    Op("softmax", lambda x: x.softmax(-1), ((64, 512),), 512),
    Op(
        "layer norm",
        lambda x, gain, bias: functional.layer_norm(x, (512,), gain, bias),
        ((64, 512), (512,), (512,)),
        512,
    ),
    Op("reductions", _reductions, ((256, 256),), 256),
)


def forward_and_backward(op: Op, inputs: list[Tensor], upstream: Tensor) -> list[Tensor]:
    """The result, then the gradient of each input."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    result = op.function(*leaves)
    # A scalar loss, because handing autograd a gradient makes it import SymPy, which takes half a second.
    loss = (result * upstream).sum()
    return [result.detach(), *torch.autograd.grad(loss, leaves)]
