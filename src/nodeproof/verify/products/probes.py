"""Operands of our own in the shape of a job's product. The library gives them the same kernel."""

import math
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from nodeproof.records.calls import Layout, OperatorCall
from nodeproof.verify.products.layouts import allocate, bits, rolled_copy, stored
from nodeproof.verify.products.operators import OPERATORS, OperatorFamily
from nodeproof.verify.products.product import Product

# ordinary:   normal numbers.
# one-term:   each sum has one term, so that no order of summing can change a bit of it.
# zero:       each term is zero.
# cancelling: each sum is zero but for its rounding, so that any other order changes the result.
ProbeKind = Literal["ordinary", "one-term", "zero", "cancelling"]
# How many octaves the factors of a cancelling sum span, and the size that becomes 1. Two must fit FP8, and one float16.
_SIZES_OF_TWO_FACTORS = (7, 2**4)
_SIZES_OF_ONE_FACTOR = (24, 2**12)


def probe_of(call: OperatorCall, kind: ProbeKind, device: torch.device, seed: int) -> Product:
    """It draws nothing from torch's own generators."""
    family = OPERATORS[call.operator].family
    generator = torch.Generator(device).manual_seed(seed)
    operands = {}
    for name, layout in call.tensors:
        if name == "out":
            continue
        if kind == "one-term" and name in family.summed:
            layout = _without_broadcast(layout)
        operands[name] = allocate(layout, device)
        target = stored(operands[name])
        values = torch.randn(target.shape, generator=generator, device=device, dtype=_working_type(target))
        if name in family.scales:
            values.fill_(1)
        elif name in family.summed and kind == "one-term":
            values = _factor_of_one_term(values, call, name, seed)
        elif name in family.summed:
            values = _factor(values, family, name, kind, seed)
        elif name in family.added and kind != "ordinary":
            values.zero_()
        if not target.is_floating_point():
            values = values.mul(30).clamp(-127, 127)
        bits(target).copy_(bits(values.to(target.dtype)))
    product = Product.from_call(call, operands)
    if kind == "one-term":  # a kernel may scale either the factor or the term
        return replace(product, settings={name: value for name, value in product.settings.items() if name != "alpha"})
    return product


def with_half_of_its_input(convolution: Product, seed: int) -> Product:
    """The other half, drawn at random, is zero."""
    image = rolled_copy(convolution.operands["input"], {})
    generator = torch.Generator(image.device).manual_seed(seed)
    image.mul_(torch.randint(2, image.shape, generator=generator, device=image.device, dtype=torch.uint8))
    return replace(convolution, operands={**convolution.operands, "input": image})


def _factor(values: Tensor, family: OperatorFamily, name: str, kind: ProbeKind, seed: int) -> Tensor:
    dimension = family.summed[name]
    is_first = name == next(iter(family.summed))
    generator = torch.Generator(values.device).manual_seed(seed)  # both factors must draw the same order of terms
    values = values.movedim(dimension, -1)
    terms = values.shape[-1]
    if kind == "zero" and is_first:
        values = torch.zeros_like(values)
    elif kind == "cancelling":
        # Terms of many sizes, since those of a narrow type would otherwise add up exactly.
        octaves, middle = _SIZES_OF_ONE_FACTOR if len(family.summed) == 1 else _SIZES_OF_TWO_FACTORS
        sizes = 1 << torch.randint(octaves, (terms,), generator=generator, device=values.device)
        half = (values * sizes / middle)[..., : terms // 2]
        odd_one = torch.zeros_like(values[..., : terms % 2])
        values = torch.cat([half, -half if is_first else half, odd_one], dim=-1)
        values = values[..., torch.randperm(terms, generator=generator, device=values.device)]
    return values.movedim(-1, dimension)


def _factor_of_one_term(values: Tensor, call: OperatorCall, name: str, seed: int) -> Tensor:
    family = OPERATORS[call.operator].family
    generator = torch.Generator(values.device).manual_seed(seed)
    if family.name == "convolution":
        return _convolved_factor(values, call, name, generator)
    if name != next(iter(family.summed)):
        return values
    terms = values.movedim(family.summed[name], -1)
    if dict(call.settings).get("is_causal") and seed % 2:
        terms[..., 1:] = 0  # most keys are hidden from the early queries, but never the first
        return values
    return _one_of_each_row(terms, generator).movedim(-1, family.summed[name])


def _convolved_factor(values: Tensor, call: OperatorCall, name: str, generator: torch.Generator) -> Tensor:
    """Each pixel keeps one channel of each group, and the filter keeps taps that never meet in one sum."""
    settings: dict[str, Any] = dict(call.settings)
    if name == "input":
        groups = values.unflatten(1, (settings["groups"], -1)).movedim(2, -1)
        return _one_of_each_row(groups, generator).movedim(-1, 2).flatten(1, 2)
    spreads = settings["transposed"] and set(settings["dilation"]) == {1}
    for dimension in range(2, values.dim()):
        taps = values.shape[dimension]
        kept = min(*settings["stride"], taps) if spreads else 1
        first = int(torch.randint(taps - kept + 1, (), generator=generator, device=values.device))
        values.narrow(dimension, 0, first).zero_()
        values.narrow(dimension, first + kept, taps - first - kept).zero_()
    return values


def _one_of_each_row(values: Tensor, generator: torch.Generator) -> Tensor:
    terms = values.shape[-1]
    kept = torch.randint(terms, (*values.shape[:-1], 1), generator=generator, device=values.device)
    return values * (torch.arange(terms, device=values.device) == kept)


def _working_type(target: Tensor) -> torch.dtype:
    return torch.float64 if target.dtype == torch.float64 else torch.float32


def _without_broadcast(layout: Layout) -> Layout:
    if 0 not in layout.strides:
        return layout
    strides = tuple(math.prod(layout.shape[dimension + 1 :]) for dimension in range(len(layout.shape)))
    return replace(layout, strides=strides)
