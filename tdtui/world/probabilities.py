"""Probabilities as people write them: decimals that may be rounded, fractions and percentages."""

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from tdtui.csv_reader import parse_number
from tdtui.world.parse_errors import KeyPath, LayoutError, create_value_error, format_key

SUM_TOLERANCE = 1e-6  # allows for probabilities that were computed in single precision
EXACT_SUM_TOLERANCE = 1e-12  # a sum this close to 1 is not rescaled
_MIN_ROUNDED_DECIMALS = 2  # 0.3 is taken as exact, or 0.5 + 0.3 + 0.1 would pass for 1


class Probability(NamedTuple):
    """A probability, and the largest error that rounding to its digits can have caused."""

    value: float
    rounding_error: float


def parse_fraction(text: str) -> float:
    """Return the number in `text`, which may be a fraction such as 1/3, or raise ValueError."""
    numerator, slash, denominator = text.partition("/")
    if not slash:
        return parse_number(text)
    divisor = parse_number(denominator)
    if divisor == 0:
        raise ValueError("a division by 0")
    return parse_number(numerator) / divisor


@lru_cache(maxsize=4096)
def parse_probability_text(text: str) -> Probability:
    """Return the probability in `text`, such as 0.25, 1/4 or 25%, or raise ValueError."""
    number_text = text.strip().removesuffix("%")
    percent_decimals = 2 if text.strip().endswith("%") else 0
    number = parse_fraction(number_text)
    value = number / 10**percent_decimals
    if not 0 <= value <= 1 + SUM_TOLERANCE:
        raise ValueError("not from 0 to 1")
    # Trailing zeros do not count: a spreadsheet pads an exact 0.5 to 0.50.
    decimals = percent_decimals - int(Decimal(repr(number)).normalize().as_tuple().exponent)
    if "/" in text or value == 0 or decimals < _MIN_ROUNDED_DECIMALS:
        return Probability(value, 0.0)
    return Probability(value, 0.5 * 10.0**-decimals)


def parse_distribution(values: Sequence[object], key: KeyPath) -> list[float]:
    """Return the probabilities `values` at `key` of a layout, rescaled if they were rounded."""
    probabilities = []
    for value in values:
        try:
            probabilities.append(parse_probability_text(str(value)))
        except ValueError:
            expected = 'probabilities from 0 to 1, such as 0.25 or "1/3"'
            raise create_value_error(key, expected, value) from None
    total = math.fsum(probability.value for probability in probabilities)
    rounding_error = sum(probability.rounding_error for probability in probabilities)
    if total == 0 or abs(total - 1) > rounding_error + SUM_TOLERANCE:
        raise LayoutError(f"{format_key(key)} must sum to 1, not {total:.10g}", key=key)
    if abs(total - 1) <= EXACT_SUM_TOLERANCE:
        total = 1
    return [probability.value / total for probability in probabilities]
