"""Numbers are formatted within a width, and stay close to their values."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tdtui.render.numbers import NumberFormat, format_number


@pytest.mark.parametrize(
    ("values", "width", "expected"),
    [([-1083, -486.2], 4, ["-1k", "-486"]), ([-0.99, -0.52, 0.92], 3, ["-1", "-.5", ".9"])],
)
def test_number_format_keeps_digits_of_values_narrower_than_widest(values, width, expected):
    number_format = NumberFormat.from_values(np.array(values), width)
    rounded_values = number_format.round_values(np.array(values)).tolist()
    assert [number_format(value) for value in rounded_values] == expected


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.floats(-1e300, 1e300), st.integers(3, 9))
def test_format_number_fits_width_and_approximates_value(value, width):
    text = format_number(value, width)
    assert len(text) <= width
    if re.fullmatch(r"-?[\d.]+(e-?\d+)?", text):
        assert float(text) == pytest.approx(value, rel=1)
        assert (float(text) > 0) == (value > 0)
