"""A narrow result hides another order of summing in all but a few last bits. Those are no fault.

The kernels are simulated: each treats its second half of heads or rows in another, equally right way.
"""

import itertools
import random
from dataclasses import replace

import pytest
import torch
from helpers.faulty_unit import faulty_convolution, flip, replaced

from nodeproof.verify.products import confirm
from nodeproof.verify.products.confirm import WrongProduct, examine
from nodeproof.verify.products.layouts import bits
from nodeproof.verify.products.operators import OPERATORS
from nodeproof.verify.products.probes import probe_of
from nodeproof.verify.products.product import Product
from nodeproof.verify.products.quirks import has_atomic_sums
from nodeproof.verify.products.twin import twin_of

ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
NARROW = [torch.float16, torch.bfloat16]


def _sum_of_products(left, right, *, backwards):
    """In float32, term by term, so that no library has a say in the order."""
    terms = (left.float().unsqueeze(-1) * right.float().unsqueeze(-3)).unbind(-2)
    return sum(reversed(terms) if backwards else terms)


def _attention(other_order=None, spoil=lambda result, query: None):
    def half(query, key, value, order):
        scores = _sum_of_products(query, key.mT, backwards=order == "scores") / 4
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        summed = _sum_of_products(weights.to(query.dtype), value, backwards=order == "values")
        return (summed / weights.sum(-1, keepdim=True)).to(query.dtype)

    def kernel(query, key, value, *_, **__):
        heads = zip(query.chunk(2, 1), key.chunk(2, 1), value.chunk(2, 1), (None, other_order), strict=True)
        result = torch.cat([half(*operands) for operands in heads], 1)
        spoil(result, query)
        return result, query.new_empty(0)

    return replaced(ATTENTION, kernel)


def _addmm(other_order=None, spoil=lambda result, left: None):
    def half(added, left, right, alpha, order):
        summed = _sum_of_products(left, right, backwards=order == "terms")
        scale = torch.tensor(alpha, dtype=torch.float32)
        fused = (scale.double() * summed.double() + added).float()
        return (fused if order == "scaling" else scale * summed + added).to(left.dtype)

    def kernel(added, left, right, *, beta=1, alpha=1):
        rows = zip(left.chunk(2), (None, other_order), strict=True)
        result = torch.cat([half(added, part, right, alpha, order) for part, order in rows])
        spoil(result, left)
        return result

    return replaced("addmm", kernel)


def _attending(dtype, size=1):
    operands = {name: torch.randn(1, 2, 16, 16, dtype=dtype) for name in ("query", "key", "value")}
    operands["query"] *= size
    return Product.of(OPERATORS[ATTENTION], operands)


def _adding(dtype, terms, alpha=1, size=1):
    left, right = size * torch.randn(32, terms, dtype=dtype), torch.randn(terms, 32, dtype=dtype)
    arguments = {"self": torch.randn(32, dtype=dtype), "mat1": left, "mat2": right, "alpha": alpha}
    return Product.of(OPERATORS["addmm"], arguments)


def _first_difference(draw):
    """What is made of the first operands whose result changes when they are moved."""
    torch.manual_seed(0)
    chance = random.Random(0)
    for _ in range(5000):
        product = draw()
        twin = twin_of(product, product.run(), product.draw_shifts(chance), product.fingerprint())
        if twin.unequal.item():
            return examine(twin, chance)
    return "never differed"


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("order", ["values", "scores"])
def test_attention_that_sums_in_another_order(dtype, order):
    with _attention(order):
        assert _first_difference(lambda: _attending(dtype)) == "ordered"


@pytest.mark.parametrize(("order", "terms", "alpha"), [("terms", 3, 1), ("terms", 32, 1), ("scaling", 32, 0.3)])
def test_a_product_that_rounds_in_another_way(order, terms, alpha):
    with _addmm(order):
        assert _first_difference(lambda: _adding(torch.float16, terms, alpha)) == "ordered"


@pytest.mark.parametrize("dtype", NARROW)
def test_a_stuck_last_bit_is_still_a_fault(dtype):
    with _attention(spoil=lambda result, query: flip(result, (0, 1, 2, 3))):
        assert isinstance(_first_difference(lambda: _attending(dtype)), WrongProduct)
    with _addmm(spoil=lambda result, left: flip(result, (2, 3))):
        assert isinstance(_first_difference(lambda: _adding(dtype, 3, 0.3)), WrongProduct)


def _convolving(dtype, batch, groups, transposed):
    operands = {"input": torch.randn(batch, 8, 66, dtype=dtype), "weight": torch.randn(8, 8 // groups, 3, dtype=dtype)}
    settings = {"stride": [1], "padding": [0], "dilation": [1], "transposed": transposed, "output_padding": [0]}
    return Product.of(OPERATORS["convolution"], {**operands, **settings, "bias": None, "groups": groups})


CONVOLUTIONS = [(2, 1, False), (1, 8, False), (1, 2, False), (1, 1, True), (1, 2, True)]


@pytest.mark.parametrize(("dtype", "bit"), [(torch.float16, 0), (torch.bfloat16, 4), (torch.float32, 12)])
@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_a_bit_that_is_stuck_at_0_in_a_channel_of_any_convolution_is_a_fault(dtype, bit, kind):
    with faulty_convolution(lambda result: bits(result)[0, 1].bitwise_and_(~(1 << bit))):
        assert isinstance(_first_difference(lambda: _convolving(dtype, *kind)), WrongProduct)


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_a_convolution_that_is_moved_gives_the_same_sums(kind):
    product = _convolving(torch.float64, *kind)
    shifts = product.draw_shifts(random.Random(0))
    assert product.channel_axis in shifts
    torch.testing.assert_close(product.run_moved(shifts), product.run())


def test_a_causal_probe_reaches_the_first_query_of_many_keys():
    operands = {"query": torch.ones(1, 2, 4, 8), "key": torch.ones(1, 2, 999, 8), "value": torch.ones(1, 2, 999, 8)}
    call = Product.of(OPERATORS[ATTENTION], {**operands, "is_causal": True}).call
    assert any(probe_of(call, "one-term", torch.device("cpu"), seed).run().all() for seed in range(2))


def test_a_nan_that_reaches_the_neighbouring_group_is_no_fault():
    def leak(result):
        pairs = result.view(1, 4, 2, -1)
        pairs += 0 * pairs.flip(2)

    def draw():
        product = _convolving(torch.float32, 1, 8, False)
        product.operands["input"][0, 2, 5] = torch.nan
        return product

    with faulty_convolution(leak):
        assert _first_difference(draw) == "equal"


def test_an_infinity_excuses_no_wrong_element_that_it_does_not_reach():
    def spoil(result, operand):
        if operand.isinf().any():
            result[0, 1, 2] = 1e4

    def with_infinity(product, name):
        product.operands[name].view(-1)[-1] = torch.inf
        return product

    def kernel(*arguments):
        result = torch.ops.aten._convolution(*arguments, False, False, True, True)
        spoil(result, arguments[0])
        return result

    with replaced("convolution", kernel):
        outcome = _first_difference(lambda: with_infinity(_convolving(torch.float32, 2, 1, False), "input"))
    assert isinstance(outcome, WrongProduct)
    with _attention(spoil=spoil):
        assert isinstance(_first_difference(lambda: with_infinity(_attending(torch.float32), "query")), WrongProduct)


@pytest.mark.parametrize(("dtype", "factor"), [(torch.bfloat16, 1.02), (torch.float32, 1 + 2**-20)])
@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_a_channel_that_is_always_a_little_high_is_a_fault(dtype, factor, kind):
    with faulty_convolution(lambda result: result[:, 1].mul_(factor)):
        assert isinstance(_first_difference(lambda: _convolving(dtype, *kind)), WrongProduct)


@pytest.mark.parametrize("seed", range(20))
def test_each_sum_of_a_convolutions_probe_has_one_term_at_most(seed):
    choose = random.Random(seed).choice
    groups, taps = choose([1, 2, 8]), choose([1, 2, 3, 5])
    operands = {"input": torch.ones(2, 8, 12, 12), "weight": torch.ones(8, 8 // groups, taps, taps), "bias": None}
    settings = {"stride": [choose([1, 2, 3]), 2], "dilation": [choose([1, 2])], "transposed": choose([True, False])}
    arguments = {**operands, **settings, "padding": [0], "output_padding": [0], "groups": groups}
    probe = probe_of(Product.of(OPERATORS["convolution"], arguments).call, "one-term", torch.device("cpu"), seed)
    terms = replace(probe, operands={name: tensor.ne(0).float() for name, tensor in probe.operands.items()}).run()
    assert terms.max() == 1


@pytest.mark.parametrize(("factor", "is_a_fault"), [(1, False), (1.05, True)])
def test_a_convolution_by_fouriers_transform_may_round_single_terms_by_their_place(factor, is_a_fault):
    def kernel(signal, weight, *_):
        def channels(weight, size):
            spectrum = torch.einsum("bif,oif->bof", torch.fft.rfft(signal, size), torch.fft.rfft(weight, size).conj())
            return torch.fft.irfft(spectrum, size)[..., :64]

        result = torch.cat([channels(weight[:4], 72), channels(weight[4:], 128)], 1)
        result[:, 1] *= factor
        return result

    with replaced("convolution", kernel):
        outcome = _first_difference(lambda: _convolving(torch.float32, 2, 1, False))
    assert isinstance(outcome, WrongProduct) if is_a_fault else outcome == "ordered"


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
def test_a_head_whose_scores_are_always_a_little_high_is_a_fault(dtype):
    def kernel(query, key, value, *_, **__):
        scores = query.float() @ key.float().mT / 4
        scores[:, 1] *= 1.016
        return (scores.softmax(-1) @ value.float()).to(query.dtype), query.new_empty(0)

    with replaced(ATTENTION, kernel):
        assert isinstance(_first_difference(lambda: _attending(dtype)), WrongProduct)


@pytest.mark.parametrize(("is_atomic", "bit", "is_a_fault"), [(True, 0, False), (True, 22, True), (False, 0, True)])
def test_only_atomic_sums_may_change_a_last_bit_once(monkeypatch, is_atomic, bit, is_a_fault):
    if is_atomic:
        monkeypatch.setattr(confirm, "has_atomic_sums", lambda product: True)
    strikes = iter([True])
    with faulty_convolution(lambda result: next(strikes, False) and flip(result, (0, 1, 2), bit)):
        outcome = _first_difference(lambda: _convolving(torch.float32, 1, 8, True))
    assert isinstance(outcome, WrongProduct) if is_a_fault else outcome == "varied-once"


def test_atomic_sums_that_vary_again_are_unrepeatable(monkeypatch):
    monkeypatch.setattr(confirm, "has_atomic_sums", lambda product: True)
    calls = itertools.count()
    with faulty_convolution(lambda result: next(calls) in (0, 250) and flip(result, (0, 1, 2))):
        assert _first_difference(lambda: _convolving(torch.float32, 1, 8, True)) == "unrepeatable"


@pytest.mark.parametrize(("device", "transposed"), [("meta", True), ("meta", False), ("cpu", True)])
def test_a_convolution_has_atomic_sums_only_if_it_is_transposed_and_not_on_a_cpu(device, transposed):
    with torch.device(device):
        product = _convolving(torch.float32, 1, 8, transposed)
    assert has_atomic_sums(product) == (transposed and device != "cpu")


@pytest.mark.parametrize(("kernel", "queries"), [("cudnn", 1), ("cudnn", 2), ("flash", 1), ("efficient", 1)])
def test_attention_has_atomic_sums_only_in_cudnn_and_for_one_query(kernel, queries):
    product = Product.of(OPERATORS[f"_scaled_dot_product_{kernel}_attention"], {"query": torch.ones(1, 2, queries, 8)})
    assert has_atomic_sums(product) == ((kernel, queries) == ("cudnn", 1))


def test_scores_that_overflow_in_one_order_only_are_no_fault():
    query = torch.tensor([3e38, 3e38, -3e38, 0, 0]).expand(1, 2, 4, 5).contiguous()
    operands = {"query": query, "key": torch.ones(1, 2, 1, 5), "value": torch.randn(1, 2, 1, 5)}
    with _attention("scores"):
        assert _first_difference(lambda: Product.of(OPERATORS[ATTENTION], operands)) == "equal"


@pytest.mark.parametrize("dtype", NARROW)
def test_a_fault_that_only_the_jobs_own_data_shows_is_still_a_fault(dtype):
    def only_if_large(place, bit):
        return lambda result, operand: operand.abs().max() > 100 and flip(result, place, bit)

    with _attention(spoil=only_if_large((0, 1, 2, 3), 6)):
        assert isinstance(_first_difference(lambda: _attending(dtype, size=100)), WrongProduct)
    with _addmm(spoil=only_if_large((2, 3), 0)):
        assert isinstance(_first_difference(lambda: _adding(dtype, 32, size=100)), WrongProduct)
