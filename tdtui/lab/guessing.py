"""The guessing game: finding the next update, and checking the user's guess at its result."""

from collections.abc import Generator
from decimal import Decimal

from tdtui.agent.step_record import Update
from tdtui.lab.timeline import Timeline

DISPLAY_TOLERANCE = 1e-4  # relative; the operands are shown with five significant digits


def find_next_update(timeline: Timeline) -> Generator[float | None, None, Update]:
    """Move to just before the next step that updates a value, and return that update."""
    while (update := timeline.step()).main_backup is None:
        yield None
    assert isinstance(update, Update)
    yield from timeline.seek(update.step_number - 1)
    return update


def is_direction_correct(update: Update, direction: int) -> bool:
    """Return whether the value changes in `direction`, which is 1, 0 or -1.

    A change that is too small to display also matches 0.
    """
    backup = update.main_backup
    assert backup
    change = backup.new - backup.old
    if direction == 0:
        return abs(change) <= DISPLAY_TOLERANCE * abs(backup.old)
    return direction * change > 0


def is_number_correct(update: Update, raw_text: str) -> bool:
    """Return whether `raw_text` is the new value, to as many digits as it has.

    The digits must be enough to distinguish the new value from the old one. Raise ValueError if
    `raw_text` is not a number.
    """
    backup = update.main_backup
    assert backup
    try:
        guess = Decimal(raw_text.strip().replace("−", "-").replace(",", "."))
        last_digit_unit = float(Decimal(1).scaleb(int(guess.as_tuple().exponent)))
    except ArithmeticError as error:  # the base of decimal's errors
        raise ValueError(f"a guess must be a number, not {raw_text!r}") from error
    rounding_tolerance = min(last_digit_unit / 2, abs(backup.new - backup.old) / 10)
    display_tolerance = DISPLAY_TOLERANCE * max(abs(backup.old), abs(backup.new))
    return abs(float(guess) - backup.new) <= rounding_tolerance + display_tolerance
