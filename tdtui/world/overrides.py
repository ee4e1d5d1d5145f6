"""Overrides: values for a layout's keys that are given outside its file, as with `--set`."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from tdtui.errors import InputError
from tdtui.world.legend import STANDARD_LEGEND
from tdtui.world.parse_errors import KeyPath, format_value
from tdtui.world.rewards import REWARD_TABLE_KEYS
from tdtui.world.schema import PLACEHOLDER
from tdtui.world.tile import TILE_KEYS

# The start of a key such as `tiles.G.reward`. The tile may itself be a dot or an equals sign.
_TILE_PREFIX = re.compile(
    r"""tiles\.(?P<quote>["']?)"""
    r"""(?P<tile>.|[-+.\de]+(?=["']))"""  # any one character, or a number in quotes
    r"(?P=quote)"
    r"(?=[.=\s]|$)"  # the end of this part of the key
)
_ASSIGNMENT = re.compile(
    rf"\s*(?P<key>(?:{_TILE_PREFIX.pattern}|[^=])[^=]*)=(?P<value>.*)", re.DOTALL
)
_FLOAT_WITH_BARE_POINT = re.compile(r"[-+]?(\.\d{1,20}|\d{1,20}\.)")  # TOML rejects .5 and 5.

# A value such as 12 or true stays a string for these keys.
_VERBATIM_KEYS = {
    "title",
    "description",
    "answer",
    *(name for name, tile_key in TILE_KEYS.items() if tile_key.is_verbatim),
}


def validate_overrides(overrides: object) -> Mapping[str, Any]:
    """Return `overrides`, an argument of the Python interface that is a mapping or None."""
    if not isinstance(overrides, Mapping | None):
        raise InputError(f'overrides must be like {{"slip": 0.2}}, not {overrides!r}')
    return overrides or {}


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Return values by dotted key from `KEY=VALUE` strings. A value is TOML or a bare string."""
    overrides = {}
    for assignment in assignments:
        match = _ASSIGNMENT.fullmatch(assignment)
        if not match:
            raise InputError(
                f"--set takes KEY=VALUE, such as slip=0.2, not {format_value(assignment)}"
            )
        dotted_key = match["key"].strip()
        text = match["value"].strip()
        value = _parse_value(text)
        if split_dotted_key(dotted_key)[-1] in _VERBATIM_KEYS and not isinstance(value, str):
            value = text
        overrides[dotted_key] = value
    return overrides


def _parse_value(text: str) -> Any:
    if text.lower() in ("true", "false"):  # Gymnasium's documentation writes True and False
        return text.lower() == "true"
    with suppress(ValueError, TypeError, RecursionError):
        (value,) = tomllib.loads(f"value = {text}").values()
        json.dumps(value, allow_nan=False)  # raises for dates, NaN and infinity, which no key takes
        return value
    return float(text) if _FLOAT_WITH_BARE_POINT.fullmatch(text) else text


def parse_tile_overrides(text: str) -> dict[str, Any]:
    """Return the `like` overrides for the value of `--tiles`, such as `w=# a=S space=pit`."""
    characters = {PLACEHOLDER: PLACEHOLDER}
    for character, tile in STANDARD_LEGEND.items():
        characters[character] = characters[tile.name] = character
    overrides = {}
    for pair in text.split():
        name, _, like = pair.rpartition("=")
        if not name or like not in characters:
            raise InputError(
                "--tiles takes pairs such as 'w=# a=S', each ending in one of "
                f"{' '.join(STANDARD_LEGEND)}, not {format_value(pair)}"
            )
        overrides[format_tile_key(name, "like")] = characters[like]
    return overrides


def format_tile_key(name: str, key: str) -> str:
    """Return the dotted key for `key` of the tile `name`, such as `tiles.G.reward`."""
    return f'tiles."{name}".{key}' if "." in name else f"tiles.{name}.{key}"


def split_dotted_key(dotted_key: str) -> KeyPath:
    """Return the parts of `dotted_key`. A tile name is one part, even if it contains a dot."""
    if match := _TILE_PREFIX.match(dotted_key):
        return ("tiles", match["tile"], *dotted_key[match.end() :].split(".")[1:])
    return tuple(dotted_key.split("."))


def nest_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides`, which have dotted keys, as the nested tables of a TOML document."""
    document: dict[str, Any] = {}
    for dotted_key, value in overrides.items():
        document = merge_tables(document, nest_value(split_dotted_key(dotted_key), value))
    return document


def nest_value(key: KeyPath, value: Any) -> Any:
    """Return nested tables that contain only `value`, at `key`."""
    for name in reversed(key):
        value = {name: value}
    return value


def merge_tables(base: Any, changes: Any) -> Any:
    """Return `base` updated recursively with `changes`.

    Values other than tables are replaced, and so is a reward's table by one of the other form.
    """
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if base.keys() in REWARD_TABLE_KEYS and base.keys().isdisjoint(changes):
        return changes
    return base | {name: merge_tables(base.get(name), value) for name, value in changes.items()}
