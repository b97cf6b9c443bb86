"""What healthy libraries do to some products, and probes seldom or never show."""

import torch

from nodeproof.verify.products.product import Product

_CUDNN_ATTENTION = "_scaled_dot_product_cudnn_attention"


def has_atomic_sums(product: Product) -> bool:
    """cuDNN adds a transposed convolution's overlaps, and one query's keys, in an order that changes between runs."""
    if product.operator.name == _CUDNN_ATTENTION:
        return product.operands["query"].shape[-2] == 1
    return bool(product.settings.get("transposed")) and product.device.type != "cpu"


def is_out_of_range(product: Product) -> bool:
    """Where the NaNs then fall depends on the place."""
    family, operands = product.operator.family.name, product.operands
    if family == "convolution":  # a kernel may join several groups, with zeros between them
        return not all(bool(tensor.isfinite().all()) for tensor in operands.values())
    if family != "attention":
        return False
    query, key = operands["query"], operands["key"]
    largest_score = float(query.abs().max()) * float(key.abs().max()) * query.shape[-1]
    return not largest_score <= torch.finfo(torch.float32).max


def rounds_outside_the_probe(product: Product) -> bool:
    """Sums that cancel reach no scaling, no score of attention, and no grouped or transposed convolution."""
    is_scaled = any(product.settings.get(name, 1) not in (0, 1) for name in ("alpha", "beta"))
    return is_scaled or product.operator.family.name == "attention" or product.channel_axis != "channel"
