"""The keys of a layout, and the validation of those outside `[tiles]` and the maps."""

from collections.abc import Collection, Mapping
from typing import Any

from tdtui.agent.settings import SETTINGS, Settings, get_setting
from tdtui.errors import InputError, suggest_choices
from tdtui.world.model import Cell, GridRules
from tdtui.world.moves import MOVE_NAMES
from tdtui.world.parse_errors import (
    KeyPath,
    LayoutError,
    create_value_error,
    format_key,
    format_value,
)
from tdtui.world.rewards import parse_reward
from tdtui.world.tile import TILE_KEYS
from tdtui.world.values import (
    is_integer_in_range,
    is_number_in_range,
    parse_moves,
    parse_probability,
    parse_table,
)

LAYOUT_KEYS = (
    "title",
    "description",
    "answer",
    "map",
    "transitions",
    "start",
    "goal",
    "step_reward",
    "bump_reward",
    "slip",
    "wind",
    "wind_noise",
    "moves",
    "policy",
    "tiles",
    "changes",
    "agent",
)
TABLE_KEYS = ("title", "description", "answer", "transitions", "start", "agent")
CHANGE_KEYS = ("step", "map")
AGENT_KEYS = (*SETTINGS, "lambda_")
POSITION_CHARACTERS = {"start": "S", "goal": "G"}  # the tile that each position key adds to a map

MAP_KEY: KeyPath = ("map",)
POLICY_KEY: KeyPath = ("policy",)

PLACEHOLDER = "?"  # stands for a value that the user has yet to fill in
POSITION_PLACEHOLDER = f"[{PLACEHOLDER},{PLACEHOLDER}]"

MAX_WIND = 1_000_000
MAX_CHANGES = 100
MAX_CHANGE_STEP = 10**18


def validate_table(value: object, key: KeyPath, allowed: Collection[str]) -> dict[str, Any]:
    """Return `value`, the table at `key`, or raise LayoutError if it has a key not in `allowed`."""
    table = parse_table(value, key)
    for name in table:
        if name not in allowed:
            location = f" in [{format_key(key)}]" if key else ""
            is_top_level_table = not key and isinstance(table[name], dict)
            hint = _suggest_key(name, ("tiles", "agent") if is_top_level_table else allowed)
            message = f"there is no key {format_value(name)}{location}. {hint}"
            raise LayoutError(message, key=(*key, name))
    return table


def _suggest_key(name: str, candidates: Collection[str]) -> str:
    """Return a hint with the table in which `name` belongs, or the closest of `candidates`."""
    if name in LAYOUT_KEYS:
        return "It belongs at the top of the file, above the first [table]."
    if name in SETTINGS:
        return f"It belongs in the [agent] table: agent.{name}."
    if name in TILE_KEYS:
        return f"It belongs in a tile's table, as in tiles.G.{name}."
    return suggest_choices(name[:100], candidates)


def parse_grid_rules(document: Mapping[str, Any], column_count: int) -> GridRules:
    """Return the rules in the top-level keys of `document`, with defaults for missing keys."""
    step_reward = parse_reward(document.get("step_reward", -1), ("step_reward",))
    bump_reward = step_reward
    if "bump_reward" in document:
        bump_reward = parse_reward(document["bump_reward"], ("bump_reward",))
    slip = parse_probability(document.get("slip", 0), ("slip",))
    moves = _parse_move_set(document.get("moves", 4))
    wind = (0,) * column_count
    if "wind" in document:
        wind = _parse_wind(document["wind"], column_count)
    wind_noise = parse_probability(document.get("wind_noise", 0), ("wind_noise",))
    return GridRules(step_reward, bump_reward, slip, wind, moves, wind_noise)


def _parse_move_set(value: Any) -> int | tuple[str, ...]:
    if isinstance(value, list | tuple) and value:
        return parse_moves(value, ("moves",), MOVE_NAMES)
    if is_number_in_range(value, 4, 8) and value in (4, 8):
        return int(value)
    raise create_value_error(("moves",), '4 or 8, or a list such as ["left", "right"]', value)


def _parse_wind(value: Any, column_count: int) -> tuple[int, ...]:
    key = ("wind",)
    if not isinstance(value, list | tuple):
        expected = "a list with a number for each column, such as [0, 1, 0]"
        raise create_value_error(key, expected, value)
    if len(value) != column_count:
        raise LayoutError(
            "wind needs a number for each column: "
            f"the map has {column_count}, the list {len(value)}",
            key=key,
        )
    for strength in value:
        if not is_integer_in_range(strength, -MAX_WIND, MAX_WIND):
            raise create_value_error(key, f"whole numbers of cells, up to {MAX_WIND:,}", strength)
    return tuple(map(int, value))


def parse_changes(value: object) -> dict[int, Any]:
    """Return the unparsed `map` of each `[[changes]]` table in `value`, keyed by its `step`."""
    if not isinstance(value, list | tuple):
        expected = "tables that are headed [[changes]], in double brackets"
        raise create_value_error(("changes",), expected, value)
    if len(value) > MAX_CHANGES:
        message = f"a layout takes up to {MAX_CHANGES} changes, not {len(value):,}"
        raise LayoutError(message, key=("changes",))
    maps: dict[int, Any] = {}
    previous_step = 0
    for number, entry in enumerate(value, 1):
        key = ("changes", str(number))
        change = validate_table(entry, key, CHANGE_KEYS)
        for name in CHANGE_KEYS:
            if name not in change:
                raise LayoutError(f"change {number} has no {name}", key=key)
        if not is_integer_in_range(change["step"], previous_step + 1, MAX_CHANGE_STEP):
            expected = f"a whole number above {previous_step:,}"
            raise create_value_error((*key, "step"), expected, change["step"])
        previous_step = int(change["step"])
        maps[previous_step] = change["map"]
    return maps


def parse_positions(document: Mapping[str, Any], shape: tuple[int, int]) -> dict[str, Cell]:
    """Return the cells that the `start` and `goal` keys give, in a map of this `shape`."""
    last_row = shape[0] - 1
    last_column = shape[1] - 1
    positions = {}
    for name in POSITION_CHARACTERS:
        value = document.get(name, POSITION_PLACEHOLDER)
        if value == POSITION_PLACEHOLDER:
            continue
        if not (
            isinstance(value, list | tuple)
            and len(value) == 2
            and is_integer_in_range(value[0], 0, last_row)
            and is_integer_in_range(value[1], 0, last_column)
        ):
            expected = f"[row, column], from [0, 0] to [{last_row}, {last_column}]"
            raise create_value_error((name,), expected, value)
        positions[name] = int(value[0]), int(value[1])
    return positions


def apply_agent_table(settings: Settings, value: object) -> Settings:
    """Return `settings` with the changes in `value`, which is an `[agent]` table."""
    table = validate_table(value, ("agent",), AGENT_KEYS)
    for name, setting_value in table.items():
        try:
            get_setting(name).validate(setting_value)
        except InputError as error:
            raise LayoutError(str(error), key=("agent", name)) from None
    return settings.with_changes(table)
