"""How often does each set of tolerances reject a correct product, and accept a wrong one? Prints the docs' table.

    python benchmarks/tolerances.py                  # 10,000 cases; TF32 is emulated by rounding the inputs
    python benchmarks/tolerances.py --device cuda    # 240 larger cases, with the GPU's own TF32 on and off
    python benchmarks/tolerances.py --uneven         # 10,000 cases of scaled, sparse, gated and cut inputs, on the CPU

Exits with status 1 if nodeproof misjudges a case.
"""

import argparse
import math
import sys
from collections import Counter, defaultdict
from functools import partial
from itertools import product as combinations

import numpy as np
import tolerance_cases
import torch

from nodeproof.numerics.compare import compare
from nodeproof.testing import assert_close, measure_precision, tf32
from nodeproof.workloads.precision_ops import convolution_as_matmul

DTYPES = {"fp64": torch.float64, "fp32": torch.float32, "tf32": torch.float32}
DTYPES |= {"fp16": torch.float16, "bf16": torch.bfloat16, "fp8": torch.bfloat16}
STEP_LOWER = {"fp64": "fp32", "fp32": "tf32", "fp16": "bf16"}
LOWER_UP_TO = 16_384
# rtol and atol from MXNet's test_utils.py. It judges TF32 as FP16, and has no entry for the other types.
MXNET = {"fp64": (1e-5, 1e-20), "fp32": (1e-4, 1e-3), "tf32": (1e-2, 1e-1), "fp16": (1e-2, 1e-1)}
KINDS = ("Correct, but rejected", "A step lower, but accepted", "Largest element zeroed, but accepted")
JUDGES = ("nodeproof", "torch", "MXNet")


def product(a, b, precision):
    """a @ b from FP64 inputs, computed in `precision`."""
    if precision == "fp8":  # FP8 inputs, an FP32 sum and a bf16 result
        a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn)
    a, b = a.to(DTYPES[precision]), b.to(DTYPES[precision])
    if a.is_cuda:
        with tf32(precision == "tf32"):
            return a @ b
    if precision == "tf32":
        a, b = (((each.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) for each in (a, b))
    return a @ b


def scales(precision, terms):
    """The scales at which the inputs and the result stay within the type's range."""
    return {"fp16": (1e-3, 65_504 / 8 / math.sqrt(terms)), "fp8": (1, 64)}.get(precision, (1e-6, 1e6))


def passes(assertion, *arguments, **options):
    try:
        assertion(*arguments, **options)
    except AssertionError:
        return False
    return True


def verdicts(actual, exact, precision, terms):
    rounded = exact.to(actual.dtype)  # the others want both sides in one type
    accepted = {"nodeproof": passes(assert_close, actual, exact, precision, terms)}
    accepted["torch"] = passes(torch.testing.assert_close, actual, rounded)
    if precision in MXNET:
        accepted["MXNet"] = torch.allclose(actual.double(), rounded.double(), *MXNET[precision])
    return accepted


def results(seed, device):
    """One seeded case: its precision, length and reference, and a result of each kind."""
    random = np.random.default_rng(seed)
    precision = list(DTYPES)[seed % len(DTYPES)]
    terms = round(2 ** random.uniform(4, 16)) if seed % 5 else int(random.choice([16, LOWER_UP_TO, 65_536]))
    side = 16
    if device.type == "cuda":  # shapes that the tensor cores take
        side, terms = 128, terms // 16 * 16
    generator = torch.Generator(device).manual_seed(seed)
    a, b = torch.randn(2, side, terms, generator=generator, device=device).double()
    a, b = a * math.exp(random.uniform(*np.log(scales(precision, terms)))), b.T / 1.1  # every FP64 digit in use
    exact = (a.flip(1) @ b.flip(0)).cpu()  # in another order, or FP64 would be compared with itself
    correct = product(a, b, precision).cpu()
    zeroed = correct.clone()
    zeroed.view(-1)[exact.abs().argmax()] = 0
    found = {KINDS[0]: correct, KINDS[2]: zeroed}
    if precision in STEP_LOWER and terms <= LOWER_UP_TO:
        found[KINDS[1]] = product(a, b, STEP_LOWER[precision]).to(correct.dtype).cpu()
    return precision, terms, exact, found


def tally(cases, device):
    """By kind and precision: every case's worst error over our tolerance, and each judge's mistakes."""
    ratios, mistakes = defaultdict(list), defaultdict(Counter)
    for seed in range(cases):
        precision, terms, exact, found = results(seed, device)
        for kind, actual in found.items():
            ratios[kind, precision].append(compare(actual, exact, precision, terms).worst)
            for judge, accepted in verdicts(actual, exact, precision, terms).items():
                mistakes[kind, precision][judge] += accepted != (kind == KINDS[0])
    return ratios, mistakes


def disagreements(matmul, seeds):
    """How many of its products fail at the precision that is measured for it."""
    precision = measure_precision(matmul)
    failed = 0
    for seed in range(seeds):
        torch.manual_seed(seed)
        terms = 4 ** (seed % 6)
        a, b = torch.randn(64, terms), torch.randn(terms, 64)
        failed += not passes(assert_close, matmul(a, b), a.double() @ b.double(), precision, terms)
    return failed


def report_uneven(cases):
    """Print the mistakes on results whose elements are not all alike, and give their number."""
    kinds = {f"Correct, but rejected: {case.__name__}": (case, True) for case in tolerance_cases.CORRECT}
    for part in tolerance_cases.PARTS:
        kinds[f"Wrong small {part}, but accepted"] = (partial(tolerance_cases.spoilt, part), False)
    precisions = list(tolerance_cases.BITS)
    seeds = max(cases // len(kinds) // len(precisions), 1)
    print(f"\n| Mistakes in {seeds:,} cases | {' | '.join(precisions)} |\n|---|{'--:|' * len(precisions)}")
    total = 0
    for kind, (case, correct) in kinds.items():
        mistakes = Counter()
        for precision, seed in combinations(precisions, range(seeds)):
            torch.manual_seed(seed)
            actual, expected, terms = case(precision)
            mistakes[precision] += passes(assert_close, actual, expected, precision, terms) != correct
        print(f"| {kind} | {' | '.join(str(mistakes[each]) for each in precisions)} |")
        total += mistakes.total()
    shapes = [*combinations(range(7, 23), [1], (False, True)), *combinations((7, 10), (2, 3), (False, True))]
    failed = sum(disagreements(tolerance_cases.split_product(*shape), 12) for shape in shapes)
    print(f"\n{failed} of {12 * len(shapes)} narrowed and split products fail at the precision measured for them")
    return total + failed


def confirm_switch(device):
    right = True
    for enabled, wanted in ((False, "fp32"), (True, "tf32")):
        with tf32(enabled):
            measured = [measure_precision(each, device) for each in (torch.matmul, convolution_as_matmul)]
        print(f"tf32({enabled}): matmul computes in {measured[0]}, convolution in {measured[1]}")
        right &= measured == [wanted, wanted]
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--cases", type=int)
    parser.add_argument("--uneven", action="store_true")
    options = parser.parse_args()
    on_gpu = options.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    torch.set_num_threads(1)
    print(f"{torch.cuda.get_device_name(options.device) if on_gpu else 'CPU'}, torch {torch.__version__}")
    if options.uneven:
        return 1 if report_uneven(options.cases or 10_000) else 0
    right = not on_gpu or confirm_switch(options.device)
    ratios, mistakes = tally(options.cases or (240 if on_gpu else 10_000), options.device)

    print(f"\n| Mistake | Type | Cases | {' | '.join(JUDGES)} | Closest call |\n|---|---|{'--:|' * 5}")
    for key in [(kind, precision) for kind in KINDS for precision in DTYPES if (kind, precision) in ratios]:
        counts = [f"{mistakes[key][judge]:,}" if judge in mistakes[key] else "no default" for judge in JUDGES]
        closest = max(ratios[key]) if key[0] == KINDS[0] else min(ratios[key])
        print(f"| {' | '.join(key)} | {len(ratios[key]):,} | {' | '.join(counts)} | {closest:.3g} |")
    return 0 if right and not any(counts["nodeproof"] for counts in mistakes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
