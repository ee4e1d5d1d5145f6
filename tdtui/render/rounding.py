"""Round the numbers of a backup so that its arithmetic is correct exactly as printed.

Numbers that are rounded independently can miss their sum in the last digit. So this module searches
for a precision at which they add up, and failing that rounds some of them in the other direction.
"""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from tdtui.agent.backup import Backup

_EXACT_CONTEXT = Context(prec=700)  # enough digits for any two floats
_MAX_DIGITS = 6  # significant digits of the largest number
_FIXED_POINT_EXPONENTS = range(-3, 6)  # other magnitudes use scientific notation

_Number = TypeVar("_Number", float, Decimal)


class _BackupValues(NamedTuple, Generic[_Number]):
    reward: _Number
    next_value: _Number
    target: _Number
    old: _Number
    delta: _Number
    new: _Number


class FormattedBackup(NamedTuple):
    """The numbers of a backup as text."""

    reward: str
    discount: str
    next_value: str
    target: str
    old: str
    delta: str
    alpha: str
    new: str
    is_consistent: bool  # whether the arithmetic is correct as printed


def iter_formatted_backups(backup: Backup) -> Iterator[FormattedBackup]:
    """Yield the numbers of `backup` in several formats, best first.

    The last two formats are short approximations, so the iterator is never empty.
    """
    target = backup.target
    values = _BackupValues(
        reward=target.reward,
        next_value=0.0 if target.terminated else target.next_value,
        target=target.value,
        old=backup.old,
        delta=backup.delta,
        new=backup.new,
    )
    if all(map(math.isfinite, values)):
        yield from _iter_consistent_formats(backup, values)
    for digits in (3, 1):
        yield FormattedBackup(
            reward=f"{values.reward:.{digits}g}",
            discount=f"{target.discount:.{digits + 1}g}",
            next_value=f"{values.next_value:.{digits}g}",
            target=f"{values.target:.{digits}g}",
            old=f"{values.old:.{digits}g}",
            delta=f"{values.delta:.{digits}g}",
            alpha=f"{backup.alpha:.{digits + 1}g}",
            new=f"{values.new:.{digits}g}",
            is_consistent=False,
        )


def _iter_consistent_formats(
    backup: Backup, values: _BackupValues[float]
) -> Iterator[FormattedBackup]:
    exact = _BackupValues(*(Decimal(f"{value:.14g}") for value in values))
    leading_exponent = max(map(abs, exact)).adjusted()
    is_fixed_point = leading_exponent in _FIXED_POINT_EXPONENTS
    printed_exponent = 0 if is_fixed_point else leading_exponent
    for rounded, last_exponent in _iter_roundings(exact, leading_exponent, is_fixed_point):
        if formatted := _format_if_consistent(backup, rounded, last_exponent, printed_exponent):
            yield formatted


def _iter_roundings(
    exact: _BackupValues[Decimal], leading_exponent: int, is_fixed_point: bool
) -> Iterator[tuple[_BackupValues[Decimal], int]]:
    """Yield roundings of `exact`, best first, each with the power of ten of its last digit."""

    def rank_rounding(candidate: tuple[_BackupValues[Decimal], int]) -> tuple[bool, ...]:
        """Prefer a lossless rounding, then one that shows the change, δ and the reward."""
        rounded, _ = candidate
        hides_reward = bool(exact.reward) and not rounded.reward
        return rounded != exact, rounded.old == rounded.new, not rounded.delta, hides_reward

    preferred_precisions = range(3 if leading_exponent >= 0 else 2, _MAX_DIGITS)
    for precisions in (preferred_precisions, [2]):  # digits after the leading one
        nearest_roundings = []
        for precision in precisions:
            last_exponent = leading_exponent - precision
            if is_fixed_point:
                last_exponent = min(last_exponent, 0)  # every integer digit is printed anyway
            nearest = _BackupValues(*(_round_decimal(value, last_exponent) for value in exact))
            nearest_roundings.append((nearest, last_exponent))
        nearest_roundings.sort(key=rank_rounding)
        yield from nearest_roundings
        for _, last_exponent in nearest_roundings:
            for rounded in _iter_directed_roundings(exact, last_exponent):
                yield rounded, last_exponent


def _iter_directed_roundings(
    exact: _BackupValues[Decimal], last_exponent: int
) -> Iterator[_BackupValues[Decimal]]:
    """Yield every combination of rounding each value up or down."""
    modes = ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING
    # Reversed so that the inputs vary first, and `new` keeps its nearest rounding the longest.
    choices = [
        dict.fromkeys(_round_decimal(value, last_exponent, mode) for mode in modes)
        for value in reversed(exact)
    ]
    for combination in product(*choices):
        yield _BackupValues(*reversed(combination))


def _round_decimal(value: Decimal, last_exponent: int, mode: str = ROUND_HALF_EVEN) -> Decimal:
    return value.quantize(Decimal(1).scaleb(last_exponent), mode, _EXACT_CONTEXT)


def _format_if_consistent(
    backup: Backup, rounded: _BackupValues[Decimal], last_exponent: int, printed_exponent: int
) -> FormattedBackup | None:
    """Format `rounded`, or return None if the equation of the target, δ or the new value fails."""
    if rounded.target - rounded.old != rounded.delta:
        return None
    discount = _format_factor(
        backup.target.discount, rounded.reward, rounded.next_value, rounded.target, last_exponent
    )
    alpha = _format_factor(backup.alpha, rounded.old, rounded.delta, rounded.new, last_exponent)
    if discount is None or alpha is None:
        return None
    return FormattedBackup(
        reward=_format_decimal(rounded.reward.normalize(), printed_exponent),
        discount=discount,
        next_value=_format_decimal(rounded.next_value, printed_exponent),
        target=_format_decimal(rounded.target, printed_exponent),
        old=_format_decimal(rounded.old, printed_exponent),
        delta=_format_decimal(rounded.delta, printed_exponent),
        alpha=alpha,
        new=_format_decimal(rounded.new, printed_exponent),
        is_consistent=True,
    )


def _format_decimal(value: Decimal, printed_exponent: int) -> str:
    if not value:
        return "0"
    if printed_exponent:
        return f"{value.scaleb(-printed_exponent):f}e{printed_exponent}"
    return f"{value:f}"


def _format_factor(
    factor: float, addend: Decimal, operand: Decimal, result: Decimal, last_exponent: int
) -> str | None:
    """Format `factor` so that `addend + factor × operand` rounds to `result`, or return None."""
    full_text = f"{factor:.6g}"
    if float(full_text) == factor:  # show a setting as the user typed it
        candidates = [full_text]
    else:
        candidates = [f"{factor:.{digits}g}" for digits in (3, 4, 5)]
    tolerance = Decimal(5).scaleb(last_exponent - 1)
    for text in candidates:
        if abs(addend + Decimal(text) * operand - result) <= tolerance:
            return text
    return None
