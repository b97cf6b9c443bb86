"""What healthy libraries do to some products, and probes seldom or never show."""

import torch
from torch import Tensor

from nodeproof.verify.products.product import Product

_CUDNN_ATTENTION = "_scaled_dot_product_cudnn_attention"


def has_atomic_sums(product: Product) -> bool:
    """cuDNN adds a transposed convolution's overlaps, and one query's keys, in an order that changes between runs."""
    if product.operator.name == _CUDNN_ATTENTION:
        return product.operands["query"].shape[-2] == 1
    return bool(product.settings.get("transposed")) and product.device.type != "cpu"


def out_of_range(product: Product, one: Tensor, other: Tensor) -> Tensor:
    """The elements of two results that an infinity or a NaN may reach in one place, and not in another."""
    family, operands = product.operator.family.name, product.operands
    if family == "attention":
        query, key = operands["query"], operands["key"]
        largest_query = query.abs().amax(dim=-1, keepdim=True).double()
        largest_key = key.abs().amax(dim=(-3, -2, -1), keepdim=True).double()
        return ~(largest_query * largest_key * query.shape[-1] <= torch.finfo(torch.float32).max)
    if family == "convolution" and not all(bool(tensor.isfinite().all()) for tensor in operands.values()):
        return ~(one.isfinite() & other.isfinite())  # a kernel may join several groups, with zeros between them
    return torch.zeros_like(one, dtype=torch.bool)


def rounds_outside_the_probe(product: Product) -> bool:
    """Sums that cancel reach no scaling, no score of attention, and no grouped or transposed convolution."""
    is_scaled = any(product.settings.get(name, 1) not in (0, 1) for name in ("alpha", "beta"))
    return is_scaled or product.operator.family.name == "attention" or product.channel_axis != "channel"
