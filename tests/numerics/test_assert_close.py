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
        (fp16_sum, "fp16"),
        (lambda a, b: (a @ b).bfloat16(), "bf16"),
        (torch.autocast("cpu", torch.bfloat16)(lambda a, b: a @ b), "bf16"),
    ],
)
def test_measure_precision(matmul, precision):
    state = torch.get_rng_state()
    assert measure_precision(matmul) == precision
    assert torch.equal(state, torch.get_rng_state())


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
