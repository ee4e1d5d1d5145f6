"""Parsers for the value types of layout keys.

Each parser takes a value as TOML or an override gives it, and the key to name in a `LayoutError`.
"""

from collections.abc import Collection
from numbers import Real
from typing import Any

from tdtui.errors import suggest_choices
from tdtui.world.moves import MOVE_NAMES, STAY
from tdtui.world.parse_errors import (
    KeyPath,
    LayoutError,
    create_value_error,
    format_key,
    format_value,
)

_MOVES_WITHOUT_STAY = MOVE_NAMES[:STAY]


def is_number_in_range(value: Any, minimum: float, maximum: float) -> bool:
    """Return whether `value` is a number, not a bool, from `minimum` to `maximum` inclusive."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and bool(minimum <= value <= maximum)


def is_integer_in_range(value: Any, minimum: int, maximum: int) -> bool:
    """Return whether `value` is a whole number, such as 2 or 2.0, from `minimum` to `maximum`."""
    return is_number_in_range(value, minimum, maximum) and value == int(value)


def is_tile_character(value: object) -> bool:
    """Return whether `value` is a string of one visible character."""
    return isinstance(value, str) and len(value) == 1 and value.isprintable() and value != " "


def parse_table(value: object, key: KeyPath) -> dict[str, Any]:
    """Return `value`, which must be a table."""
    if not isinstance(value, dict):
        raise create_value_error(key, "a table", value)
    return value


def parse_string(value: object, key: KeyPath) -> str:
    """Return `value`, which must be a string."""
    if not isinstance(value, str):
        raise create_value_error(key, "text in quotes", value)
    return value


def parse_boolean(value: object, key: KeyPath) -> bool:
    """Return `value`, which must be true or false."""
    if not isinstance(value, bool):
        raise create_value_error(key, "true or false", value)
    return value


def parse_probability(value: Any, key: KeyPath) -> float:
    """Return `value`, which must be a number from 0 to 1, as a float."""
    if not is_number_in_range(value, 0, 1):
        raise create_value_error(key, "a number from 0 to 1", value)
    return float(value)


def parse_tile_character(value: object, key: KeyPath) -> str:
    """Return `value`, which must be the character of a tile."""
    if not is_tile_character(value):
        raise create_value_error(key, "one character of the map, in quotes", value)
    return str(value)


def parse_move(value: object, key: KeyPath, allowed: Collection[str] = _MOVES_WITHOUT_STAY) -> str:
    """Return the normalized move name in `value`, which must be one of `allowed`."""
    name = parse_string(value, key).strip().lower().replace("_", "-")
    if name not in allowed:
        hint = suggest_choices(name, allowed)
        raise LayoutError(f"{format_key(key)} has no move {format_value(value)}. {hint}", key=key)
    return name


def parse_moves(
    value: object, key: KeyPath, allowed: Collection[str] = _MOVES_WITHOUT_STAY
) -> tuple[str, ...]:
    """Return the distinct move names in `value`, which is one name or a list of names."""
    items = value if isinstance(value, list | tuple) else [value]
    names = tuple(parse_move(item, key, allowed) for item in items)
    for index, name in enumerate(names):
        if name in names[:index]:
            message = f"{format_key(key)} lists {name!r} twice, and each move is allowed only once"
            raise LayoutError(message, key=key)
    return names
