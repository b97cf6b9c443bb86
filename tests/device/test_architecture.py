import pytest

from nodeproof.device.nvidia.architecture import traits_of

VOLTA = {"fp64", "fp32", "fp16"}
AMPERE = VOLTA | {"tf32", "bf16", "int8"}


@pytest.mark.parametrize(
    ("capability", "formats", "fast_fp64", "known_tensor_layout"),
    [
        ((6, 1), {"fp64", "fp32"}, False, False),
        ((7, 0), VOLTA, True, False),
        ((7, 5), VOLTA, False, True),
        ((8, 0), AMPERE, True, True),
        ((8, 6), AMPERE, False, True),
        ((8, 9), AMPERE | {"fp8"}, False, True),
        ((9, 0), AMPERE | {"fp8"}, True, True),
        ((12, 0), AMPERE | {"fp8"}, False, True),
    ],
)
def test_what_each_generation_can_do(capability, formats, fast_fp64, known_tensor_layout):
    traits = traits_of(capability)
    assert set(traits.formats) == formats
    assert (traits.fast_fp64, traits.known_tensor_layout) == (fast_fp64, known_tensor_layout)
