import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers.commandline import ROOT, environment
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.numerics.compare import compare
from nodeproof.testing import assert_close, measure_precision, tf32

pytestmark = pytest.mark.nodeproof_seed(1)
NAN, INF = math.nan, math.inf


def as_tf32(x, truncate=False):
    return ((x.float().view(torch.int32) + (0 if truncate else 0x1000)) & ~0x1FFF).view(torch.float32)


def factors(terms, side=32):
    return torch.randn(side, terms, dtype=torch.float64), torch.randn(terms, side, dtype=torch.float64)


def refusal(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        assert_close(*arguments, **options)
    return str(caught.value)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 65_536), st.floats(-12, 12), st.sampled_from([0, 3]), st.integers(0, 2**32))
@pytest.mark.slow
def test_fp32_passes_in_the_worst_order_of_addition(terms, exponent, mean, seed):
    values = (np.random.default_rng(seed).standard_normal((16, terms)) + mean) * 10**exponent
    assert_close(np.cumsum(values.astype(np.float32), axis=1)[:, -1], values.sum(axis=1), terms=terms)


@pytest.mark.parametrize("terms", [1, 2, 16, 16_384])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_tf32_is_not_fp32(terms, scale):
    a, b = factors(terms)
    a *= scale
    assert_close(a.float() @ b.float(), a @ b, terms=terms)
    for truncate in (False, True):
        lower = as_tf32(a, truncate) @ as_tf32(b, truncate)
        assert "this error is what TF32 gives" in refusal(lower, a @ b, terms=terms)
        assert_close(lower, a @ b, "tf32", terms)


@pytest.mark.parametrize(
    ("claimed", "real", "name"),
    [
        (torch.float64, torch.float32, "FP32"),
        (torch.float16, torch.bfloat16, "BF16"),
        (torch.bfloat16, torch.float8_e4m3fn, "FP8"),
    ],
)
def test_the_hint_names_the_lower_precision(claimed, real, name):
    a, b = factors(4096)
    actual = (a.to(real).double() @ b.to(real).double()).to(claimed)
    assert f"what {name} gives" in refusal(actual, a @ b, terms=4096)
    assert_close(actual, a @ b, real, 4096)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16, torch.complex64])
@pytest.mark.parametrize("terms", [1, 10**9])
@pytest.mark.parametrize("size", [1, 100])
def test_rounding_passes_and_a_lost_element_never_does(dtype, terms, size):
    expected = torch.randn(size, dtype=torch.complex128 if dtype.is_complex else torch.float64) + 3
    assert_close(expected.to(dtype), expected, terms=terms)
    lost = torch.where(expected.abs() == expected.abs().max(), 0, expected)
    assert refusal(lost.to(dtype), expected, terms=terms).startswith(f"1 of {size} ")


@pytest.mark.parametrize("terms", [16, 1024])
@pytest.mark.slow
def test_a_large_result_keeps_its_margin_on_both_sides(terms):
    a, b = factors(terms, side=512)
    assert compare(as_tf32(a) @ as_tf32(b), a @ b, "tf32", terms).worst < 0.7
    assert compare((a.bfloat16().float() @ b.bfloat16().float()).half(), a @ b, "fp16", terms).worst > 2


def test_rows_and_columns_of_unlike_scale():
    a, b = factors(64, side=256)
    a[3] *= 1e4
    b[:, 5] *= 1e3
    assert_close(a.bfloat16() @ b.bfloat16(), a @ b, terms=64)


@pytest.mark.parametrize("terms", [1, 64])
@pytest.mark.parametrize("fill", [-1e9, torch.finfo(torch.float32).min, -INF])
def test_a_mask_does_not_loosen_the_rest(terms, fill):
    masked = torch.ones(32, 32).triu(1).bool()
    scores = torch.randn(32, 32)
    assert "528 of 1,024" in refusal(
        (scores + 0.01).masked_fill(masked, fill), scores.masked_fill(masked, fill), terms=terms
    )


@pytest.mark.parametrize("spoil", [torch.zeros_like, torch.neg, lambda x: x.roll(1, -1)])
@pytest.mark.parametrize("small", [1e-3, 1e-9])
@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
@pytest.mark.parametrize("part", [np.s_[1, 3], np.s_[1, :, 3], np.s_[1], np.s_[1, 5:13, 9:17]])
def test_a_small_part_that_is_wholly_wrong_fails(part, precision, small, spoil):
    a, b = factors(4096)
    weights = torch.ones(3, 32, 32)
    weights[part] = small
    narrow = {"fp32": torch.Tensor.float, "tf32": as_tf32, "bf16": as_bf16}[precision]
    actual, expected = narrow(a) @ narrow(b) * weights, a @ b * weights
    assert_close(actual, expected, precision, 4096)
    actual[part] = spoil(actual[part])
    refusal(actual, expected, precision, 4096)


def test_the_small_row_is_named_and_scale_excuses_noise_but_not_zeros():
    a, b = factors(4096)
    a[7] *= 1e-3
    actual = a.bfloat16() @ b.bfloat16()
    actual[7] = 0
    assert "within [7:8, 0:32], are small but wholly wrong" in refusal(actual, a @ b, terms=4096)
    assert "within [7:8, 0:32]" in refusal(actual, a @ b, terms=4096, scale=64)
    actual[7] = torch.randn(32) * 0.2
    assert "as scale" in refusal(actual, a @ b, terms=4096)
    assert_close(actual, a @ b, terms=4096, scale=64)
    assert_close(torch.zeros(32, 32).bfloat16(), a @ b * 1e-3, terms=4096, scale=64)  # a residual


@pytest.mark.parametrize(("small", "factor"), [(1e-2, 0), (1e-6, 0), (1e-6, -1)])
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_a_short_row_that_is_wholly_wrong_fails(classes, precision, small, factor):
    a, b = factors(1024)
    a[5] *= small
    b = b[:, :classes]
    narrow = as_tf32 if precision == "tf32" else torch.Tensor.bfloat16
    actual = narrow(a) @ narrow(b)
    assert_close(actual, a @ b, precision, 1024)
    actual[5] *= factor
    refusal(actual, a @ b, precision, 1024)
    refusal(actual.T, (a @ b).T, precision, 1024)


def test_a_short_row_may_cancel_to_zero_through_a_shared_factor():
    x, y = torch.randn(2, 32, 1, dtype=torch.float64)
    x[5], y[5] = 1, 1.001
    signs = torch.tensor([1.0, -1.0])
    assert_close((x.bfloat16() - y.bfloat16()) * signs.bfloat16(), (x - y) * signs, terms=2)


@pytest.mark.parametrize("fill", [0.5, 0.01, torch.tensor([0.6, -0.6] * 16)])
def test_padding_must_stay_zero(fill):
    a, b = (each.bfloat16() for each in factors(1024))
    a[5] = 0
    actual, expected = a @ b, a.double() @ b.double()
    assert_close(actual, expected, terms=1024)
    actual[5] = torch.randn(32) * 0.05  # as a row that cancels would leave
    assert_close(actual, expected, terms=1024)
    actual[5] = fill
    refusal(actual, expected, terms=1024)


def test_a_reference_cannot_vouch_for_a_row_as_small_as_its_own_rounding():
    half = torch.randn(2048, 32)
    a, b = torch.randn(32, 4096), torch.cat([half, -half])
    a[5] = 1
    in_order = np.cumsum((a[:, :, None] * b).numpy(), axis=1)[:, -1]
    right = (a.double() @ b.double()).float()
    assert np.abs(in_order[5]).mean() > 3e-7 * right.abs().mean()  # where zero is right
    assert_close(right, in_order, terms=4096)


@pytest.mark.parametrize("terms", [1, 4096])
@pytest.mark.parametrize("scale", [None, 64])
def test_no_type_is_so_coarse_that_a_halved_result_passes(terms, scale):
    a, b = factors(4096)
    narrow_a, narrow_b = (each.to(torch.float8_e5m2).float() for each in (a, b))
    assert_close(narrow_a @ narrow_b, a @ b, "fp8_e5m2", terms, scale=scale)
    refusal((a @ b / 2).float(), a @ b, "fp8_e5m2", terms, scale=scale)


def test_whole_rows_and_columns_may_cancel():
    a, b = factors(256, side=512)
    same = a[:1].expand(16, -1)  # each column is one sum, and some of so many come out near zero
    assert_close(same.bfloat16() @ b.bfloat16(), same @ b, terms=256)
    a[5] = 1
    b -= b.mean(0)
    assert_close(a[:16].bfloat16() @ b.bfloat16(), a[:16] @ b, terms=256)


@pytest.mark.parametrize("ends", [(-10, 10), (-6, 6), (-100, 100), (-10, 0), (-8, -2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "function", [torch.nn.GELU(), torch.nn.GELU("tanh"), torch.nn.SiLU(), torch.nn.Softplus(), torch.special.ndtr]
)
def test_the_tail_of_a_function_may_cancel(function, dtype, ends):
    x = torch.linspace(*ends, 1000).to(dtype)
    actual = function(x.float()).to(dtype)
    assert_close(actual, function(x.double()))
    refusal(actual * 1.1, function(x.double()))


def test_a_tail_does_not_excuse_another_function():
    x = torch.linspace(-10, 10, 1000)
    expected = torch.nn.functional.gelu(x.double())
    refusal(torch.nn.functional.gelu(x, approximate="tanh"), expected)
    refusal(torch.nn.functional.gelu(x) * (x > -4), expected)


@pytest.mark.parametrize("seed", [117, 159, 246, 269])
def test_a_large_gate_may_meet_a_sum_that_cancelled(seed):
    torch.manual_seed(seed)
    state, weights = torch.randn(1, 2048, 16), torch.randn(16)
    gate = torch.nn.functional.silu(torch.randn(1, 2048))
    actual = ((state.bfloat16().float() @ weights) * gate).bfloat16()
    assert_close(actual, (state.double() @ weights.double()) * gate, terms=16)
    refusal(actual * 1.1, (state.double() @ weights.double()) * gate, terms=16)


@pytest.mark.parametrize("terms", [1, 2, 4, 64])
@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_inputs_and_results_may_be_cut_short(draw, terms):
    a, b = draw(256, terms), draw(terms, 256)
    exact = a.double() @ b.double()
    assert compare(as_tf32(a, True) @ as_tf32(b, True), exact, "tf32", terms).worst < 0.8
    assert_close(as_bf16(as_bf16(a) @ as_bf16(b)).bfloat16(), exact, terms=terms)


@pytest.mark.parametrize(("dtype", "size"), [(torch.float16, 1e-4), (torch.float32, 1e-37)])
def test_subnormals_may_be_flushed(dtype, size):
    expected = torch.randn(1000, dtype=torch.float64) * size
    actual = (expected * (expected.abs() >= torch.finfo(dtype).tiny)).to(dtype)
    assert_close(actual, expected)
    refusal(actual * 0, expected)


def test_nestings_are_compared_leaf_by_leaf():
    x = torch.randn(3)
    nested = {"out": (x, [x.numpy(), 2.5]), "cache": None, "ragged": [[1.0], [1.0, 2.0]]}
    assert_close(nested, {**nested, "out": [x.double(), (x, 2.5)]})
    assert refusal(nested, {**nested, "out": (x, [x + 1, 2.5])}).startswith("At ['out'][1][0]: 3 of 3 elements")
    assert refusal([x, x], [x, x[:2]]).startswith("At [1]: The shapes differ")
    assert refusal((x * 1e9, x), (x * 1e9, x + 0.1), terms=64).startswith("At [1]")  # each has its own scale


def test_each_number_of_a_tuple_has_its_own_scale():
    assert refusal((5000.0, 0.91), (5000.0, 0.85), "tf32").startswith("At [1]")
    assert refusal([(5000.0, 0.91)], [[5000.0, 0.85]], "tf32").startswith("At [0][1]")
    assert_close((1.0, 2.0), torch.tensor([1.0, 2.0]))


def test_integers_beside_floats_stay_exact():
    assert "an exact match" in refusal((0.5, torch.tensor([1000])), (0.5, torch.tensor([1001])), "bf16")
    assert "an exact match" in refusal((0.5, 2**62 + 1), (0.5, 2**62))


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        ({"a": 1}, {"b": 1}, "actual lacks 'b', expected lacks 'a'"),
        ({"a": (np.ones(1),)}, {"a": (np.ones(1),) * 2}, "at ['a']: actual has 1 items, expected has 2"),
        ({0: 1}, [1], "actual is a dict, expected is a list"),
        ([np.ones(2)] * 2, np.ones((2, 2)), "actual is a list, expected is a ndarray"),
        ([None], [np.ones(1)], "at [0]: actual is a NoneType"),
    ],
)
def test_unlike_structures_fail(actual, expected, words):
    assert words in refusal(actual, expected)


def test_an_outlier_does_not_loosen_an_elementwise_result():
    assert "at (1,)" in refusal(np.float32([1e12, 1.01]), np.float32([1e12, 1]))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_ends_of_fp64(scale):
    expected = np.random.randn(8, 8) * scale
    assert_close(expected * (1 + 2**-52), expected, terms=8)
    assert "FP32" in refusal(expected * (1 + 1e-7), expected, terms=8)


def test_underflow_in_the_result_passes():
    expected = torch.randn(100, dtype=torch.float64) * 1e-7
    assert_close(expected.half(), expected)


def test_scale_stands_in_where_everything_cancelled():
    assert "pass scale or atol" in refusal(np.float32([1e-7]), [0.0])
    assert_close(np.float32([1e-7]), [0.0], scale=1)


@pytest.mark.slow
def test_a_long_sum_is_suggested():
    values = np.random.randn(256, 16_384)
    assert "pass its length as terms" in refusal(np.cumsum(values.astype(np.float32), axis=1)[:, -1], values.sum(1))


def test_integers_are_exact_beyond_fp64():
    assert_close(torch.tensor([2**62 + 1]), np.array([2**62 + 1]))
    assert "an exact match" in refusal(torch.tensor([2**62 + 1]), torch.tensor([2**62]))
    assert "error 255" in refusal(np.uint8([0]), np.uint8([255]), atol=1)
    assert_close(np.uint8([3]), np.uint8([4]), atol=1)
    assert "actual True, expected False" in refusal(True, False)


def test_nan_and_infinity():
    assert_close([INF, -INF, 1.0], [INF, -INF, 1.0])
    assert_close([NAN, 1.0], [NAN, 1.0], equal_nan=True)
    assert "equal_nan=True" in refusal([NAN], [NAN])
    assert "one side alone is NaN" in refusal([NAN], [1.0], equal_nan=True)
    for actual, expected in [(INF, -INF), (1e308, INF), (INF, 1e308), (complex(INF, 1), complex(INF, 2))]:
        assert "overflow" in refusal(actual, expected, rtol=1e9)
    assert "at (1,)" in refusal([INF, 1.1], [INF, 1.0])


def test_explicit_tolerances_and_tables():
    actual, expected = torch.tensor([1.001]), torch.tensor([1.0])
    assert_close(actual, expected, rtol=2e-3)
    assert "rtol=0, atol=0.0001" in refusal(actual, expected, atol=1e-4)
    for key in ("fp32", "float32", torch.float32, np.float32, np.dtype("f4")):
        assert_close(actual, expected, rtol={key: 2e-3, "fp16": 0})
    assert "fp32 with terms=1" in refusal(actual, expected, rtol={"fp16": 1})
    assert "normal for tf32" in refusal(actual, expected, "tf32", rtol={"tf32": 1e-5, "fp32": 1})


def test_the_report():
    expected = np.ones((10, 100), np.float32)
    actual = expected.copy()
    actual[2, :7] += np.arange(1, 8)
    lines = refusal(actual, expected, atol=0.5).splitlines()
    assert lines[0] == "7 of 1,000 elements (0.7%) are out of tolerance for rtol=0, atol=0.5. The worst:"
    assert lines[1] == "  at (2, 6): actual 8.0, expected 1.0, error 7 = 14 x tolerance"
    assert lines[6:] == ["Hint: a few elements are far out while the rest agree, which rounding does not explain."]


def test_shapes_must_match():
    assert "actual is (3, 1), expected is (3,)" in refusal(torch.ones(3, 1), np.ones(3))


def test_every_form_of_tensor():
    x = torch.randn(3, 3, dtype=torch.complex64)
    assert_close(x.conj(), x.numpy().conj())
    assert_close(x.real.clone().requires_grad_().T, x.real.T.to_sparse())
    assert_close(torch.empty(0, 3), np.empty((0, 3)))
    assert_close(torch.tensor(0.1), 0.1)
    assert "at ()" in refusal(torch.tensor(0.1), 0.2, terms=5)


@pytest.mark.parametrize(
    "options", [{"precision": "fp33"}, {"terms": 0}, {"terms": 1.5}, {"rtol": -1}, {"atol": NAN}, {"rtol": {"x": 1}}]
)
def test_bad_arguments_are_no_mismatch(options):
    with pytest.raises(ValueError, match=r"precision|terms|tol"):
        assert_close(1.0, 1.0, **options)


def test_only_numbers():
    with pytest.raises(TypeError, match="only numbers"):
        assert_close(None, None)


def as_bf16(x):
    """By truncation."""
    return (x.float().view(torch.int32) & ~0xFFFF).view(torch.float32)


def in_three(a, b, narrow):
    a_high, b_high = narrow(a), narrow(b)
    return a_high @ narrow(b - b_high) + narrow(a - a_high) @ b_high + a_high @ b_high


def bf16_x3(a, b):
    return in_three(a, b, lambda x: x.bfloat16().float())


def tf32_x3(a, b):
    return in_three(a, b, as_tf32)


def fp16_sum(a, b):
    return sum(a[:, [k]].half() * b[[k]].half() for k in range(len(b)))


@pytest.mark.parametrize(
    ("matmul", "precision"),
    [
        (torch.matmul, "fp32"),
        (lambda a, b: a.numpy() @ b.numpy(), "fp32"),
        (lambda a, b: a.double() @ b.double(), "fp64"),
        (lambda a, b: (a.double() @ b.double()).float(), "fp64"),
        (lambda a, b: as_tf32(a) @ as_tf32(b), "tf32"),
        (lambda a, b: as_tf32(a, True) @ as_tf32(b, True), "tf32"),
        (lambda a, b: a.half().float() @ b.half().float(), "fp16"),
        (lambda a, b: a.clamp_(-65_504, 65_504).half().float() @ b.half().float(), "fp16"),
        (lambda a, b: (a @ b).half(), "fp16"),
        (fp16_sum, "bf16"),  # it has lost three bits by the end
        (bf16_x3, "tf32"),
        (tf32_x3, "fp32"),
        (lambda a, b: as_bf16(as_bf16(a) @ as_bf16(b)), "bf16"),
        (lambda a, b: (a @ b).bfloat16().float(), "bf16"),
        (lambda a, b: (a @ b).bfloat16(), "bf16"),
        (torch.autocast("cpu", torch.bfloat16)(lambda a, b: a @ b), "bf16"),
    ],
)
def test_measure_precision(matmul, precision):
    state = torch.get_rng_state()
    assert measure_precision(matmul) == precision
    assert torch.equal(state, torch.get_rng_state())
    for terms in (1, 16, 256):
        a, b = (each.float() for each in factors(terms))
        assert_close(matmul(a.clone(), b), a.double() @ b.double(), precision, terms)


@pytest.mark.parametrize(("dtype", "name"), [(torch.float64, "fp64"), (torch.half, "fp16"), (torch.bfloat16, "bf16")])
def test_measure_precision_of_other_inputs(dtype, name):
    assert measure_precision(torch.matmul, dtype=dtype) == name


@pytest.mark.parametrize("wrong", [torch.mul, lambda a, b: a[0], lambda a, b: a * NAN, lambda a, b: a * 0])
def test_a_wrong_product_has_no_precision(wrong):
    with pytest.raises(ValueError, match="product"):
        measure_precision(wrong)


@pytest.mark.slow
def test_numpy_users_never_load_torch():
    script = "import sys; from nodeproof.testing import *; assert_close(1.0, 1.0); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], env=environment()).returncode == 0


@pytest.mark.slow
def test_a_sample_of_the_table():
    command = [sys.executable, ROOT / "benchmarks/tolerances.py", "--cases", "120"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| Correct, but rejected | fp32 | 20 | 0 |" in done.stdout


@pytest.mark.slow
def test_a_sample_of_the_uneven_cases():
    command = [sys.executable, ROOT / "benchmarks/tolerances.py", "--uneven", "--cases", "300"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("terms", [256, 65_536])
@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
def test_terms_of_one_sign_on_a_gpu(precision, terms):
    """Where the truncation in tensor cores adds up."""
    a, b = torch.rand(2, 2048, terms, device="cuda") / 4
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision, torch.float32)
    with tf32(precision == "tf32"):
        actual = a.to(dtype) @ b.T.to(dtype)
    assert_close(actual[:128], a[:128].double() @ b.T.double(), precision, terms)
