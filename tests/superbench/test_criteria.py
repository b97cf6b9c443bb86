"""A rule's lambda is interpreted as Python would, and never executed."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.superbench.analysis.criteria import Criteria

NUMBERS = st.recursive(
    st.sampled_from(["x", "0", "1", "0.05", "2.5"]),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "<", ">=", "==", "and", "or"]), inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
        st.builds("({}({}))".format, st.sampled_from(["abs", "bool", "-", "not "]), inner),
        st.builds("({} if {} else {})".format, inner, inner, inner),
    ),
    max_leaves=8,
)


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.builds("lambda x: {} < {} <= {}".format, NUMBERS, NUMBERS, NUMBERS))
def test_criteria_mean_what_python_means(text):
    values = [-2.0, -0.05, 0.0, 0.05, 1.0, 2.5, math.inf]
    assert np.broadcast_to(Criteria(text)(np.array(values)), 7).tolist() == list(map(eval(text), values))


def test_criteria_pasted_with_a_no_break_space():
    assert Criteria("lambda\xa0x:x>1")(np.array([1.0, 2.0])).tolist() == [False, True]


def test_huge_powers_cost_nothing_and_text_is_no_number():
    assert Criteria("lambda x:x<9**9**9**9")(np.zeros(1)).all()
    with pytest.raises(InputError):
        Criteria('lambda x:"a"*9999999999>x')
