"""The arithmetic behind the known answers, against Python's own integers and fractions."""

import random
import struct
import zlib
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.device.device import Device
from nodeproof.numerics.correlate import MAX_LENGTH, correlate
from nodeproof.numerics.exact import GemmProblem, draw_factors
from nodeproof.numerics.formats import ACCUMULATOR_BITS, FORMATS, FP8_CHAIN, product_budget, safe_ranges
from nodeproof.numerics.patterns import Pattern, pattern_round
from nodeproof.verify.cores import KNOWN_ANSWERS
from nodeproof.verify.matmul import dense
from nodeproof.workloads.burn import varied_problem

quick = settings(max_examples=60, derandomize=True, deadline=None)
INT64 = st.integers(-(2**63), 2**63 - 1)
WORD = 2**32 - 1


@quick
@given(st.lists(INT64, min_size=1, max_size=40), st.lists(INT64, max_size=40))
@pytest.mark.slow
def test_correlation_is_exact_modulo_2_to_the_64(kernel, more):
    signal = more + kernel[::-1]
    expected = [sum(a * b for a, b in zip(signal[t:], kernel, strict=False)) % 2**64 for t in range(len(more) + 1)]
    assert correlate(np.array(signal), np.array(kernel)).view(np.uint64).tolist() == expected


@pytest.mark.slow
def test_correlation_is_exact_for_the_longest_and_largest_input():
    value = sum(4095 << 13 * place for place in range(4))
    found = correlate(np.full(MAX_LENGTH, value), np.full(MAX_LENGTH // 2, value))
    assert set(found.view(np.uint64).tolist()) == {value * value * MAX_LENGTH // 2 % 2**64}


def truncating_sum(terms, bits):
    """As a tensor core adds: aligned to the largest exponent, with whatever lies beyond `bits` bits dropped."""
    total = 0
    for term in terms:
        for _ in range(2):
            lost = max(0, max(abs(total), abs(term)).bit_length() - bits)
            total, term = (total >> lost << lost) + (term >> lost << lost), 0
    return total


@quick
@given(st.sampled_from(list(FORMATS.values())), st.integers(32, 2000), st.floats(0, 1))
def test_the_worst_case_of_a_safe_range_is_never_rounded(entry, depth, balance):
    left, right = safe_ranges(entry, depth, balance)
    assert 1 <= min(left, right) <= max(left, right) < 2**entry.integer_bits
    terms = [left * right] * (depth - 1) + [1]
    chain, bits = (FP8_CHAIN, 13) if entry.name == "fp8" else (1, 64)
    partial = [truncating_sum(terms[first : first + chain], bits) for first in range(0, depth, chain)]
    assert truncating_sum(partial, ACCUMULATOR_BITS[entry.accumulator]) == sum(terms)


@pytest.mark.parametrize("name", ["fp32", "bf16"])
def test_twice_the_safe_range_would_be_rounded(name):
    terms = [2 * product_budget(FORMATS[name], 8192)] * 8191 + [1]
    assert float(np.cumsum(np.array(terms, np.float32))[-1]) != sum(terms)


def test_without_the_library_s_promise_fp8_stays_within_its_narrow_sum():
    assert safe_ranges(FORMATS["fp8"], 2047, fp8_chain=1 << 30) == (2, 2)
    with pytest.raises(ValueError, match="sure to be exact"):
        safe_ranges(FORMATS["fp8"], 8192, fp8_chain=1 << 30)


@quick
@given(st.sampled_from(list(FORMATS.values())), st.integers(0, WORD))
@pytest.mark.slow
def test_each_format_stores_its_inputs_exactly_and_the_checksums_are_the_product_s(entry, seed):
    problem = varied_problem(Device.cpu(), entry, 64, FP8_CHAIN, random.Random(seed))
    factors, whole = draw_factors(problem, seed), []
    for operand in (factors.left, factors.right):
        whole.append(np.array([operand.row(row) for row in range(len(operand.offsets))]))
        stored = dense(operand, problem, Device.cpu())
        if entry.name == "tf32":
            stored = (stored.view(torch.int32) & -(2**13)).view(torch.float32)
        values = stored.double().numpy()
        assert (
            values == np.ldexp(whole[-1].astype(float), operand.row_exponents[:, None] + operand.term_exponents)
        ).all()
        assert entry.name == "int8" or np.abs(values[values != 0]).min() >= torch.finfo(stored.dtype).smallest_normal
    product = whole[0].astype(object) @ whole[1].astype(object).T
    assert [total % 2**64 for total in product @ factors.weights.astype(object)] == factors.checksums.view(
        np.uint64
    ).tolist()


def test_weights_are_odd_and_distinct_at_the_largest_size():
    weights = draw_factors(
        GemmProblem(format="bf16", rows=32, columns=32768, depth=32, left_range=1, right_range=1), 7
    ).weights
    assert (len(set(weights.tolist())), (weights % 2).min(), weights.max() < 2**31) == (32768, 1, True)


def test_patterns_give_every_bit_both_values_and_every_word_its_own():
    words = [pattern.words(2**33, 4096) for pattern in pattern_round(5)]
    assert set((words[0] ^ words[1]).tolist()) == set((words[2] ^ words[3]).tolist()) == {2**64 - 1}
    assert [len(set(each.tolist())) for each in words] == [4096] * 4
    assert Pattern("random", seed=1).words(0, 1)[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output from seed 0


def mix(x):
    x = (x ^ x >> 16) * 0x7FEB352D & WORD
    x = (x ^ x >> 15) * 0x846CA68B & WORD
    return x ^ x >> 16


def rotate(x, count):
    return (x << count | x >> 32 - count) & WORD


def fold(digest, *words):
    for word in words:
        digest = (rotate(digest, 5) * 0x9E3779B1 + word) & WORD
    return digest


def float_step(x, code, number_from):
    def rounded(value):
        return struct.unpack(code, struct.pack(code, value))[0]

    a, b = number_from(x), number_from(mix(x))
    product = rounded(a * b)
    results = (product, rounded(product + a), float(Fraction(a) * Fraction(b) - Fraction(product)))
    return fold(x, *(word for value in results for (word,) in struct.iter_unpack(">I", struct.pack(code, value))))


def any_float(x):
    return struct.unpack(">f", struct.pack(">I", (x & 0x87FFFFFF) + (120 << 23)))[0]


def any_double(x):
    return struct.unpack(">d", struct.pack(">II", (x & 0x80FFFFFF) + (1016 << 20), mix(x + 1 & WORD)))[0]


STEPS = {
    "integer": lambda x: fold(x * mix(x) >> 32, rotate(x, mix(x) & 31), min(x, mix(x)), x // (mix(x) >> 20 | 1)),
    "fp32": lambda x: float_step(x, ">f", any_float),
    "fp64": lambda x: float_step(x, ">d", any_double),
}


@pytest.mark.parametrize("unit", KNOWN_ANSWERS)
@pytest.mark.slow
def test_the_cores_known_answers_follow_from_plain_arithmetic(unit):
    lanes = [sum(mix(STEPS[unit](mix(step * 1024 + lane))) for step in range(16)) & WORD for lane in range(1024)]
    assert zlib.crc32(struct.pack("<1024I", *lanes)) == KNOWN_ANSWERS[unit]
