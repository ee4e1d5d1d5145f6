"""Format numbers in a limited number of characters."""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SCALE_BY_SUFFIX = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_MAX_SHARED_DECIMALS = 4
_NEAR_ZERO = "~0"


class NumberFormat(NamedTuple):
    """A format that a set of numbers share, so that they are easy to compare.

    Call an instance with a number to format it in at most `width` characters.
    """

    width: int
    decimals: int = 0
    suffix: str = ""  # a key of _SCALE_BY_SUFFIX
    omits_leading_zero: bool = False  # whether 0.25 is written .25

    @classmethod
    def from_values(
        cls, values: NDArray[np.float64], width: int, digits: int = 3
    ) -> "NumberFormat":
        """Return a format in which all `values` fit `width`, with up to `digits` of the largest."""
        finite_values = values[np.isfinite(values)]
        if not finite_values.any():
            return cls(width)
        extremes = float(finite_values.min()), float(finite_values.max())
        magnitude = max(map(abs, extremes))
        are_integers = (finite_values == finite_values.round()).all()
        for suffix, scale in _SCALE_BY_SUFFIX.items():
            if are_integers and not suffix:
                max_decimals = 0
            else:
                decimals_for_all_digits = digits - 1 - math.floor(math.log10(magnitude / scale))
                max_decimals = max(0, min(decimals_for_all_digits, _MAX_SHARED_DECIMALS))
            for decimals, omit_zero in product(range(max_decimals, -1, -1), (False, True)):
                candidate = cls(width, decimals, suffix, omit_zero and decimals < 3)
                fits = all(len(candidate._format_unchecked(value)) <= width for value in extremes)
                if fits and (magnitude >= scale or not suffix):
                    return candidate
        return cls(width)

    @np.errstate(all="ignore")
    def round_values(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Round `values` to the digits that this format shows."""
        scale = _SCALE_BY_SUFFIX[self.suffix]
        rounded = values.round(self.decimals - round(math.log10(scale)))
        if not self.suffix:
            return rounded
        return np.where(abs(values) < scale, values.round(), rounded)

    def __call__(self, value: float) -> str:
        text = self._format_unchecked(value)
        if len(text) > self.width or not math.isfinite(value):
            return format_number(value, self.width)
        if self.suffix and not self.decimals and abs(value) < _SCALE_BY_SUFFIX[self.suffix]:
            return format_number(value, self.width)  # it would be rounded to 0k or 1k
        return text

    def _format_unchecked(self, value: float) -> str:
        """Format `value`, even if the result is longer than `width`."""
        text = f"{value / _SCALE_BY_SUFFIX[self.suffix]:z.{self.decimals}f}{self.suffix}"
        if self.omits_leading_zero:
            if text == "-1.0":
                return "-1"
            if text.lstrip("-").startswith("0."):
                return text.replace("0.", ".", 1)
        return text


@lru_cache(maxsize=4096)
def format_number(value: float, width: int = 7, digits: int = 4) -> str:
    """Format `value` in at most `width` characters, to at most `digits` significant digits.

    A value that fits in no notation becomes "~0" if it is small, and "<<" or ">>" if it is large.
    """
    if math.isnan(value):
        return "?"
    if value == math.inf:
        return "inf"
    if value == -math.inf:
        return "-inf" if width > 3 else "<<"
    if value == 0:
        return "0"
    exponent = math.floor(math.log10(abs(value)))
    if text := _format_fixed_point(value, exponent, width, digits):
        return text
    if exponent < 0:
        return _format_small_number(value, width)
    return _format_large_number(value, width)


def _format_fixed_point(value: float, exponent: int, width: int, digits: int) -> str | None:
    """Return `value` with as many decimals as fit, or None if another notation is needed."""
    max_decimals = max(0, min(digits - 1 - exponent, width))
    for decimals in range(max_decimals, -1, -1):
        text = f"{value:.{decimals}f}"
        if decimals:
            text = text.rstrip("0").rstrip(".")
        if len(text) > width and abs(value) < 1 and width < 6:
            text = text.replace("0.", ".", 1)
        if len(text) > width or float(text) == 0:
            continue
        # From a width of 6, scientific notation shows two significant digits where this shows one.
        has_too_few_digits = width >= 6 and decimals + exponent < 1
        if not has_too_few_digits or float(text) == value:
            return text
    return None


def _format_small_number(value: float, width: int) -> str:
    for decimals in (2, 1, 0):
        text = f"{value:.{decimals}e}".replace("e-0", "e-")
        if len(text) <= width:
            return text
    return _NEAR_ZERO


def _format_large_number(value: float, width: int) -> str:
    for suffix, scale in _SCALE_BY_SUFFIX.items():
        if suffix and abs(value) < 999.5 * scale and width > 2:
            mantissa = format_number(value / scale, width - 1, 3)
            if mantissa[-1].isdigit() and mantissa != _NEAR_ZERO:
                return mantissa + suffix
    text = f"{value:.0e}".replace("e+", "e")
    if len(text) <= width:
        return text
    return "<<" if value < 0 else ">>"
