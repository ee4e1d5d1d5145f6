"""The meaning of a map's cells: the standard tiles, a layout's own tiles, and unknown cells.

A cell is the text in the map: a character, a space or a number. Its tile name is its key under
`[tiles]`. A legend maps tile names to tiles.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from string import ascii_letters
from typing import Any, NamedTuple

from tdtui.world.model import Cell
from tdtui.world.parse_errors import KeyPath, LayoutError, format_key, format_value
from tdtui.world.rewards import Reward, compute_mean_reward
from tdtui.world.schema import MAP_KEY, PLACEHOLDER, validate_table
from tdtui.world.tile import DEFAULT_NAME, TILE_KEYS, Tile, TileKind
from tdtui.world.values import is_tile_character, parse_table

Legend = Mapping[str, Tile]
TileTables = dict[str, Any]  # the tables under [tiles], by tile name

STANDARD_LEGEND = {
    tile.character: tile
    for tile in (
        Tile(".", "floor", "floor"),
        Tile("#", "wall", "wall"),
        Tile("S", "start", "start"),
        Tile("G", "goal", "goal", ends=True),
        Tile("P", "pit", "pit", reward=(-100.0,), ends=True),
        Tile("C", "cliff", "cliff", reward=(-100.0,), jump="S"),
    )
}
STANDARD_LEGEND_TEXT = ", ".join(
    f"{tile.character} {tile.name}" for tile in STANDARD_LEGEND.values()
)
FROZEN_LAKE_CHARACTERS = "FH"
SPACE_NAME = "space"  # the tile name of a space
MAX_UNKNOWN_TILES = 40
NO_START_MESSAGE = "the map has no start. Put an S where episodes begin."

# The digit counts are bounded, so that every match converts to a finite float.
NUMBER_PATTERN = re.compile(
    r"[-+]?"  # sign
    r"(?:(?:0|[1-9][0-9]{0,19})(?:\.[0-9]{0,20})?"  # integer without leading zeros, and fraction
    r"|\.[0-9]{1,20})"  # or a fraction alone
    r"(?:[eE][-+]?[0-9]{1,2})?"  # exponent
)

_C_QUESTION = "Is C the floor? The map has no floor so far, and in tdtui C is a cliff."
_P_QUESTION = "Is the lone P the start? The map has no start, and in tdtui P is a pit."


class TileLookup(NamedTuple):
    """The result of matching the cells of a layout's maps to tiles."""

    characters: dict[str, str]  # for each cell as written, its character in the world's rows
    tables: TileTables  # by those characters. An unknown tile has like = "?".
    unknown: dict[str, str]  # by tile name: the question about an ambiguous standard tile, or ""
    notes: list[str]


@lru_cache(maxsize=256)
def normalize_tile_name(cell: str) -> str:
    """Return the key of `cell` under `[tiles]`. All spellings of a number have the same key."""
    if cell == " ":
        return SPACE_NAME
    if NUMBER_PATTERN.fullmatch(cell):
        return f"{float(cell) + 0:.15g}"  # adding 0 turns -0.0 into 0.0
    return cell


def is_placeholder(table: Mapping[str, Any]) -> bool:
    """Return whether a tile's `table` has `like = "?"`, which leaves the tile undefined."""
    return bool(table.get("like") == PLACEHOLDER)


def create_exit_table(number: str) -> dict[str, Any]:
    """Return the table of a terminal tile that gives the reward `number` when it is left."""
    return {"name": "exit", "reward": float(number), "ends": True, "when": "leave"}


def has_reward_numbers(cells: Iterable[str]) -> bool:
    """Return whether a number in `cells` has a sign or several digits. Single digits are codes."""
    numbers = filter(NUMBER_PATTERN.fullmatch, cells)
    return any(cell[0] == "+" or len(normalize_tile_name(cell)) > 1 for cell in numbers)


# Building tiles from their tables


def parse_tile_tables(value: object) -> TileTables:
    """Validate the names and keys in `value`, the `[tiles]` table, and normalize its names."""
    tables = {}
    for name, table in parse_table(value, ("tiles",)).items():
        key = ("tiles", name)
        if not (is_tile_character(name) or name == SPACE_NAME or NUMBER_PATTERN.fullmatch(name)):
            expected = f"one visible character, as in [tiles.G], a number or {SPACE_NAME}"
            raise LayoutError(f"a tile is {expected}, not {format_value(name)}", key=key)
        tables[normalize_tile_name(name)] = validate_table(table, key, TILE_KEYS)
    return tables


def build_legend(tables: Mapping[str, Any]) -> dict[str, Tile]:
    """Return the standard tiles, the tiles that `tables` define, and the targets of their jumps."""
    legend = STANDARD_LEGEND | {name: _build_tile(name, table) for name, table in tables.items()}
    for tile in list(legend.values()):
        if tile.jump and tile.jump not in legend:
            legend[tile.jump] = Tile(tile.jump, "other", "landing")
    return legend


def _build_tile(character: str, table: Mapping[str, Any]) -> Tile:
    if is_placeholder(table):
        return Tile(character, "other", "unknown")
    key = ("tiles", character)
    base = _get_base_tile(character, table)
    if base.kind == "wall":
        _check_wall_keys(table, key)

    attributes = {
        name: tile_key.parse(table[name], (*key, name))
        for name, tile_key in TILE_KEYS.items()
        if name in table and tile_key.is_attribute
    }
    if attributes.get("ends", base.ends):
        attributes.setdefault("jump", None)  # `ends` cancels an inherited jump
    tile = replace(base, **attributes)
    if tile.ends and tile.jump:
        raise LayoutError(
            f"tile {character} cannot both end the episode and jump",
            key=(*key, "jump"),
            advice="Give it ends = false, or take the jump out.",
        )
    if tile.requirements and base.kind == "start":
        needs_key = (*key, min(tile.requirements))
        raise LayoutError(f"{format_key(needs_key)} is not allowed on a start tile", key=needs_key)

    kind = _derive_kind(tile, base, attributes)
    if kind is None:
        return tile
    default_name = DEFAULT_NAME if kind == "other" else kind
    return replace(tile, kind=kind, name=attributes.get("name", default_name))


def _get_base_tile(character: str, table: Mapping[str, Any]) -> Tile:
    """Return the tile that provides the values of the keys that `table` omits."""
    if "like" in table:
        like = TILE_KEYS["like"].parse(table["like"], ("tiles", character, "like"))
        return replace(STANDARD_LEGEND[like], character=character)
    return STANDARD_LEGEND.get(character, Tile(character, "other"))


def _check_wall_keys(table: Mapping[str, Any], key: KeyPath) -> None:
    if extra_names := table.keys() - {"like", "name"}:
        extra_key = (*key, min(extra_names))
        raise LayoutError(
            f"{format_key(extra_key)} is not allowed on a wall, which takes only like and name",
            key=extra_key,
            advice="bump_reward sets the cost of walking into one.",
        )


def _derive_kind(tile: Tile, base: Tile, key_names: Iterable[str]) -> TileKind | None:
    """Return the kind that the keys `key_names` give `tile`, or None if they imply no new kind."""
    if base.kind != "start" and (tile.ends, tile.jump) != (base.ends, base.jump):
        if base.kind == "cliff" and tile.ends:
            return "pit"
        # `classify_terminals` decides later whether a terminal tile is a goal or a pit.
        return "jump" if tile.jump else "other"
    if base.kind == "floor":
        # The grid draws no symbol for floor, so a special floor tile needs another kind.
        has_marking_key = any(TILE_KEYS[name].marks_floor for name in key_names)
        if tile.once or tile.requirements or (has_marking_key and tile.character != "."):
            return "other"
    return None


def classify_terminals(tiles: Legend, step_reward: Reward) -> dict[str, Tile]:
    """Return `tiles` with each user-defined terminal tile classified as a goal or a pit.

    It is a goal if its mean reward is positive, or if no step or other terminal has a higher one.
    FrozenLake's hole, H, is a goal only in the first case.
    """
    mean_rewards = {
        character: compute_mean_reward(tile.reward or step_reward)
        for character, tile in tiles.items()
        if tile.ends
    }
    best_reward = max([compute_mean_reward(step_reward), *mean_rewards.values()])
    classified = dict(tiles)
    for character, reward in mean_rewards.items():
        tile = tiles[character]
        if tile.kind != "other":
            continue
        is_hole = character == "H"
        is_goal = reward > 0 or (not is_hole and reward >= best_reward)
        kind: TileKind = "goal" if is_goal else "pit"
        name = tile.name
        if name == DEFAULT_NAME:
            name = "hole" if is_hole and not is_goal else kind
        classified[character] = replace(tile, kind=kind, name=name, is_kind_inferred=not is_hole)
    return classified


def validate_map_tiles(rows: Iterable[str], legend: Legend, map_key: KeyPath = ()) -> None:
    """Raise LayoutError if `rows` have no start, or lack a tile that `jump` or `needs` names."""
    tiles = {character: legend[character] for character in sorted(set("".join(rows)))}
    if not any(tile.kind == "start" for tile in tiles.values()):
        raise LayoutError(NO_START_MESSAGE, key=map_key)
    for character, tile in tiles.items():
        if tile.jump:
            key = ("tiles", character, "jump")
            if tile.jump != "S" and tile.jump not in tiles:
                message = f"tile {character} jumps to {tile.jump!r}, and the map has none"
                raise LayoutError(message, key=key)
            if legend[tile.jump].kind == "wall" or legend[tile.jump].requirements:
                raise LayoutError(f"tile {character} jumps into a wall, {tile.jump!r}", key=key)
        for key_name, needed in tile.requirements.items():
            if not (needed in tiles and tiles[needed].once):
                cause = "which has no once = true" if needed in tiles else "and the map has none"
                message = f"tile {character} needs {needed!r}, {cause}"
                raise LayoutError(message, key=("tiles", character, key_name))


def list_tile_warnings(tiles: Legend, unused_names: Iterable[str]) -> list[str]:
    """Return a note for each tile definition that is valid but probably a mistake."""
    notes = [f"[tiles.{name}] changes nothing: the map has no {name}." for name in unused_names]
    for character, tile in tiles.items():
        if tile.when == "leave" and not (tile.ends or tile.jump or tile.once):
            notes.append(
                f"Tile {character} is never left: "
                'with when = "leave", only ends or jump moves the agent on.'
            )
    jump_targets = {tile.jump for tile in tiles.values()}
    for character, tile in tiles.items():
        has_movement_keys = any(value is not None for value in (tile.slip, tile.exits, tile.push))
        prevents_moves = tile.ends or tile.jump or tile.once or tile.when == "leave"
        is_entry_point = tile.kind == "start" or character in jump_targets
        if has_movement_keys and prevents_moves and not is_entry_point:
            notes.append(
                f"The slip, exits and push of tile {character} change nothing: "
                "no move is made from it."
            )
    return notes


# Matching cells to tiles


def look_up_tiles(
    cell_counts: Counter[str],
    tables: TileTables,
    floor_character: str,
    rows: Sequence[Sequence[str]],
    start: Cell | None,
) -> TileLookup:
    """Find the tile of each cell in `cell_counts`, which counts the cells as they are written.

    `tables` are the layout's `[tiles]`, and a space stands for `floor_character`. `rows` are the
    cells of the first map, and `start` is the value of the `start` key, if there is one.
    """
    legend = build_legend(tables)
    names, notes = _resolve_names(cell_counts, tables, legend, floor_character)
    kinds = {legend[name].kind for name in names.values() if name in legend}
    has_start = start is not None or "start" in kinds
    has_floor = "floor" in kinds
    placeholders = {name for name, table in tables.items() if is_placeholder(table)}
    unknown = {name: "" for name in names.values() if name not in legend or name in placeholders}

    exits = []
    if has_start and has_reward_numbers(cell_counts):
        exits = sorted(filter(NUMBER_PATTERN.fullmatch, unknown.keys() - placeholders), key=float)
    if exits and not has_floor and len(unknown) == len(exits):
        # Without a floor, an exit that no start touches is unreachable: a number must be the floor.
        named_rows = [[names[cell] for cell in row] for row in rows]
        if not _are_exits_next_to_start(named_rows, exits, legend, start):
            exits = []
    for name in exits:
        del unknown[name]

    # Other programs use P for the player and C for a plain cell.
    for cell, name in names.items():
        if name in tables and name not in placeholders:
            continue
        if name == "P" and cell_counts[cell] == 1 and not has_start:
            unknown[cell] = _P_QUESTION
            names[cell] = cell
        elif name == "C" and not has_floor and unknown:
            unknown[cell] = _C_QUESTION
            names[cell] = cell
        elif name == "C" and not has_floor:
            notes.append(f"{_C_QUESTION} If so, add --tiles '{cell}=.'")
    if len(unknown) > MAX_UNKNOWN_TILES:
        raise LayoutError(
            f"this does not look like a map: it has {len(unknown):,} unknown kinds of cell"
        )

    tables = tables | {name: create_exit_table(name) for name in exits}
    tables |= {name: {"like": PLACEHOLDER} for name in unknown}
    characters = _assign_characters([*exits, *names.values()], tables, legend)
    if exits:
        rewards = ", ".join(f"{characters[number]} pays {number}" for number in exits)
        notes.append(
            f"The numbers are exits that pay on leaving, as in Berkeley's gridworld: {rewards}."
        )
    return TileLookup(
        characters={cell: characters[name] for cell, name in names.items()},
        tables={
            characters.get(name, name): table
            for name, table in tables.items()
            if len(name) == 1 or characters.get(name) not in STANDARD_LEGEND
        },
        unknown=unknown,
        notes=notes,
    )


def _resolve_names(
    cells: Collection[str], tables: TileTables, legend: Legend, floor_character: str
) -> tuple[dict[str, str], list[str]]:
    """Return the tile name of each cell, with case and spaces resolved, and notes about that."""
    names = {cell: normalize_tile_name(cell) for cell in cells}
    used_characters = {name for name in names.values() if len(name) == 1}
    aliases = _find_lowercase_aliases(used_characters, legend)
    _reject_ambiguous_case(used_characters, aliases, legend, tables)
    notes = _describe_case_folding(aliases, names.values())
    if " " in cells and SPACE_NAME not in legend:
        aliases[SPACE_NAME] = floor_character
        notes.append("The spaces in the map are read as floor.")
    return {cell: aliases.get(name, name) for cell, name in names.items()}, notes


def _find_lowercase_aliases(used_characters: Collection[str], legend: Legend) -> dict[str, str]:
    """Return the uppercase tile for each lowercase letter that `legend` does not define itself."""
    aliases = {}
    for character in used_characters:
        uppercase = character.upper()
        if character in legend or uppercase not in legend:
            continue
        is_standard = uppercase in STANDARD_LEGEND or uppercase in FROZEN_LAKE_CHARACTERS
        if is_standard or uppercase not in used_characters:
            aliases[character] = uppercase
    return aliases


def _reject_ambiguous_case(
    used_characters: Collection[str], aliases: Collection[str], legend: Legend, tables: TileTables
) -> None:
    """Raise LayoutError if a lowercase tile in `legend` may be meant as the uppercase one."""
    is_lowercase_map = "s" in aliases and not any(map(str.isupper, used_characters))
    for lowercase in legend:
        uppercase = lowercase.upper()
        if uppercase == lowercase or uppercase not in legend:
            continue
        key = ("tiles", lowercase) if lowercase in tables else MAP_KEY
        uses_only_uppercase = uppercase in used_characters and lowercase not in used_characters
        if uses_only_uppercase and lowercase in tables and uppercase not in tables:
            message = f"the map has no {lowercase!r}. Did you mean [tiles.{uppercase}]?"
            raise LayoutError(message, key=key)
        uses_only_lowercase = lowercase in used_characters and uppercase not in used_characters
        # A table with only these keys could be an adjustment of the uppercase tile.
        may_adjust_uppercase = tables.get(lowercase, {}).keys() <= {"reward", "when", "name"}
        if uses_only_lowercase and may_adjust_uppercase and (is_lowercase_map or lowercase in "sg"):
            raise LayoutError(
                f"the map reads two ways: {lowercase!r} may be {uppercase}, or a tile of its own",
                key=key,
                advice=(
                    f"Write {uppercase} wherever you mean it, and pick another letter for your own."
                ),
            )


def _describe_case_folding(aliases: Mapping[str, str], names: Iterable[str]) -> list[str]:
    """Return a note for each lowercase standard tile, if the map has nonstandard characters too."""
    standard_names = {*STANDARD_LEGEND, *FROZEN_LAKE_CHARACTERS}
    if all(name.upper() in standard_names or len(name) > 1 or name.isdigit() for name in names):
        return []
    return [
        f"{lowercase!r} is read as {uppercase}, a {STANDARD_LEGEND[uppercase].name}. "
        f"If it is another tile, define it, as in --tiles '{lowercase}=.'"
        for lowercase, uppercase in sorted(aliases.items())
        if uppercase in STANDARD_LEGEND
    ]


def _are_exits_next_to_start(
    named_rows: Sequence[Sequence[str]], exits: Collection[str], legend: Legend, start: Cell | None
) -> bool:
    """Return whether each cell with a name in `exits` is at most one move from a start."""
    start_names = {name for name, tile in legend.items() if tile.kind == "start"}
    names = {(y, x): name for y, row in enumerate(named_rows) for x, name in enumerate(row)}
    starts = [cell for cell, name in names.items() if name in start_names or cell == start]
    offsets = (0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)
    neighbors = {(y + dy, x + dx) for y, x in starts for dy, dx in offsets}
    return all(cell in neighbors for cell, name in names.items() if name in exits)


def _assign_characters(names: list[str], tables: TileTables, legend: Legend) -> dict[str, str]:
    """Return one character for each tile name, because a world has one character for each cell.

    A number or a space that is only `like` a standard tile gets that tile's character, and any
    other gets an unused letter.
    """
    reserved = {*names, *legend, *FROZEN_LAKE_CHARACTERS}
    free_letters = [
        letter for letter in ascii_letters if reserved.isdisjoint({letter, letter.swapcase()})
    ]
    long_names = [name for name in dict.fromkeys(names) if len(name) > 1]
    if len(long_names) > len(free_letters):
        raise LayoutError(
            f"the map has {len(long_names):,} different numbers, and {len(free_letters)} would fit"
        )
    alias_tables = [{"like": character} for character in STANDARD_LEGEND if character not in tables]
    characters = {name: name for name in names}
    for name in long_names:
        if tables[name] in alias_tables:
            characters[name] = tables[name]["like"]
        else:
            characters[name] = free_letters.pop(0)
    return characters
