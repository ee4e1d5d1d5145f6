"""Interval arithmetic, and the interval that a rounded number in a log stands for.

An array of intervals has a first axis of length 3, indexed by `LOW`, `VALUE` and `HIGH`: the lower
bound, the point estimate and the upper bound.
"""

import numpy as np

from tdtui.agent.types import Floats, Integers

LOW, VALUE, HIGH = range(3)

FLOAT32_ERROR = 1e-6  # relative: the rounding of a dozen float32 operations
FLOAT32_UNDERFLOW = 1e-37
FLOAT32_DIGITS = 7

_DECADES = np.arange(-38, 309)  # a number in decade d lies between 10^d and 10^(d+1)
_IS_SCIENTIFIC = _DECADES < -4  # NumPy prints numbers below 1e-4 with an exponent


class Precision:
    """The decimals and significant digits of a column, inferred from all of its numbers.

    No single number shows them: -0.5 may be exact or stand for -0.54. A log is rounded either to a
    number of decimals or to a number of digits, so the coarser of the two bounds holds for both.
    With `is_exact`, the numbers are known not to be rounded.
    """

    def __init__(self, numbers: Floats, *, is_exact: bool = False) -> None:
        self._is_exact = is_exact
        self._digits_by_decade = _count_significant_digits(numbers)
        self.significant_digits = int(self._digits_by_decade.max())
        is_populated = self._digits_by_decade > 0
        decimals_by_decade = np.where(is_populated, self._digits_by_decade - 1 - _DECADES, 0)
        max_decimals = int(decimals_by_decade.max(initial=0))

        has_few_digits = self.significant_digits < FLOAT32_DIGITS
        self.is_rounded = has_few_digits and not is_exact  # as far as the numbers show
        self.is_integral = has_few_digits and max_decimals == 0

        self._decimals = max_decimals
        if self.significant_digits < 2:
            # A column of 0, -1 and -2 is more likely a table of integers than a rounded log.
            self._decimals = max(max_decimals, 1)

        # NumPy gives a small number's mantissa as many decimals as it gives the other numbers.
        mantissa_decimals = int(self._digits_by_decade[_IS_SCIENTIFIC].max()) - 1
        positional_decimals = int(decimals_by_decade[~_IS_SCIENTIFIC].max())
        has_numpy_format = 0 < mantissa_decimals <= positional_decimals
        self._positional_decimals = positional_decimals if has_numpy_format else self._decimals

    def compute_rounding_errors(self, min_digits: int) -> Floats:
        """Return the largest rounding error in each decade, for `to_intervals`.

        The log is assumed to have at least `min_digits` significant digits.
        """
        if self._is_exact:
            return np.zeros(len(_DECADES))
        digits = np.full(len(_DECADES), max(self.significant_digits, min_digits))
        # Spreadsheets save small numbers with fewer digits than the rest, as in 1.23E-05.
        small_number_digits = np.minimum(digits, np.maximum(self._digits_by_decade, 3))
        digits = np.where(_DECADES < -3, small_number_digits, digits)
        decimals = np.where(_IS_SCIENTIFIC, self._decimals, self._positional_decimals)
        return np.asarray(0.5 * np.maximum(10.0**-decimals, 10.0 ** (_DECADES + 1 - digits)))


def _count_significant_digits(numbers: Floats) -> Integers:
    """Return the most digits that `numbers` need in each decade, or 0 where there are none."""
    magnitudes = np.unique(np.abs(numbers))
    magnitudes = magnitudes[(magnitudes > FLOAT32_UNDERFLOW) & np.isfinite(magnitudes)]
    decade_indices = _get_decade_indices(magnitudes)
    digits_by_decade = np.zeros(len(_DECADES), np.int64)
    digits_by_decade[decade_indices] = 1
    for digits in range(1, FLOAT32_DIGITS):
        scaled = magnitudes * (10.0 ** (digits - 1 - _DECADES))[decade_indices]
        # The tolerance reads -0.10000000149, which is how a rounded float32 prints, as -0.1.
        needs_more_digits = np.abs(scaled - np.rint(scaled)) > 2e-7 * scaled
        digits_by_decade[decade_indices[needs_more_digits]] = digits + 1
    return digits_by_decade


def _get_decade_indices(magnitudes: Floats) -> Integers:
    """Return the index into `_DECADES` of each magnitude. NaN and 0 get the lowest decade."""
    clipped = np.fmin(np.fmax(magnitudes, FLOAT32_UNDERFLOW), 1e308)
    return np.asarray((np.log10(clipped) + (1e-7 - _DECADES[0])).astype(np.int64))


def to_intervals(numbers: Floats, rounding_errors: Floats) -> Floats:
    """Return the intervals that the logged `numbers` stand for, shape (3, *numbers.shape).

    `rounding_errors` comes from `Precision.compute_rounding_errors`.
    """
    magnitudes = np.abs(numbers)
    rounding_error = rounding_errors[_get_decade_indices(magnitudes)]
    error = rounding_error + FLOAT32_ERROR * magnitudes + FLOAT32_UNDERFLOW
    return np.stack([numbers - error, numbers, numbers + error])


def to_exact_intervals(numbers: Floats) -> Floats:
    """Return `numbers` as intervals of width 0, shape (3, *numbers.shape)."""
    return np.stack([numbers, numbers, numbers])


def compute_width(intervals: Floats) -> Floats:
    """Return the distance between the bounds of each interval."""
    return np.asarray(intervals[HIGH] - intervals[LOW])


def sum_widths(first: Floats, second: Floats) -> Floats:
    """Return the combined width of two intervals: the range of offsets at which they overlap."""
    return np.asarray(first[HIGH] - first[LOW] + second[HIGH] - second[LOW])


def compute_gap(first: Floats, second: Floats) -> Floats:
    """Return the distance between two intervals, which is at most 0 where they overlap."""
    return np.asarray(np.maximum(first[LOW] - second[HIGH], second[LOW] - first[HIGH]))


def interpolate_intervals(start: Floats, end: Floats, weight: Floats | float) -> Floats:
    """Return (1 - weight)⋅start + weight⋅end, for the intervals `start` and `end`.

    `weight` is a number, a number for each row, or intervals of shape (3, rows).
    """
    if np.ndim(weight) < 2:
        return np.asarray((1 - weight) * start + weight * end)
    at_low, at_value, at_high = (
        interpolate_intervals(start, end, bound) for bound in np.asarray(weight)
    )
    low = np.minimum(at_low[LOW], at_high[LOW])
    high = np.maximum(at_low[HIGH], at_high[HIGH])
    return np.stack([low, at_value[VALUE], high])
