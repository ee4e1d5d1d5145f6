"""Errors in a layout, and their formatting with a line, a column and a caret."""

import re
import reprlib
import unicodedata

from tdtui.errors import InputError
from tdtui.text import escape_control_characters

# For example ("tiles", "G", "reward"). Array indices count from 1, as in ("changes", "1", "map").
KeyPath = tuple[str, ...]

_CONTEXT_LENGTH = 32  # characters shown on each side of the caret
_MAX_INTEGER_BITS = 1000  # `repr` raises ValueError for very long integers


class LayoutError(InputError):
    """An error at a position in a layout.

    `key` is the key at fault. `offset` is a character offset into that key's string, or into the
    whole text if there is no key. `advice` is printed below the message.
    """

    def __init__(
        self, message: str, *, key: KeyPath = (), offset: int | None = None, advice: str = ""
    ) -> None:
        super().__init__(message)
        self.key = key
        self.offset = offset
        self.advice = advice


def format_key(key: KeyPath) -> str:
    """Return `key` in dotted form, such as `tiles.G.reward`."""
    return ".".join(key)


def format_value(value: object) -> str:
    """Return a short, TOML-like representation of `value` for an error message."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        return "a number of hundreds of digits"
    if isinstance(value, dict):
        return "a table"
    return reprlib.repr(value)


def create_value_error(key: KeyPath, expected: str, value: object) -> LayoutError:
    """Return the error "`key` must be `expected`, not `value`"."""
    return LayoutError(f"{format_key(key)} must be {expected}, not {format_value(value)}", key=key)


def format_error(error: LayoutError, label: str, text: str = "", offset: int | None = None) -> str:
    """Return the message and the advice of `error`, prefixed with the file's `label`.

    With an `offset` into `text`, the result also has the line, the column and an excerpt.
    """
    if offset is None:
        lines = [f"{label}: {error}"]
    else:
        *lines_above, before = re.split(r"\r\n|\r|\n", text[:offset])
        after = re.split(r"[\r\n]", text[offset : offset + _CONTEXT_LENGTH + 1])[0]
        position = f"line {len(lines_above) + 1}, column {len(before) + 1}"
        lines = [f"{label}, {position}: {error}", *_format_excerpt(before, after)]
    return escape_control_characters("\n".join([*lines, error.advice]).rstrip())


def _format_excerpt(before: str, after: str) -> list[str]:
    """Return the line `before + after`, and a line with a caret below the start of `after`."""
    if len(before) > _CONTEXT_LENGTH:
        before = "..." + before[-_CONTEXT_LENGTH:]
    if len(after) > _CONTEXT_LENGTH:
        after = after[:_CONTEXT_LENGTH] + "..."
    before = _escape_excerpt(before)
    after = _escape_excerpt(after)
    caret_column = sum(map(_get_display_width, before))
    return [f"  {before}{after}", f"  {' ' * caret_column}^"]


def _escape_excerpt(text: str) -> str:
    return escape_control_characters(re.sub(r"\s", " ", text))


def _get_display_width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    is_wide = unicodedata.east_asian_width(character) in ("W", "F")
    return 2 if is_wide else 1
