"""Parses a layout, either a bare map or TOML, into validated rows, tiles, rules and settings."""

import math
import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from tdtui.agent.settings import Settings
from tdtui.errors import InputError
from tdtui.text import to_single_line
from tdtui.world.legend import (
    FROZEN_LAKE_CHARACTERS,
    NO_START_MESSAGE,
    NUMBER_PATTERN,
    STANDARD_LEGEND,
    STANDARD_LEGEND_TEXT,
    Legend,
    TileLookup,
    TileTables,
    build_legend,
    classify_terminals,
    has_reward_numbers,
    is_placeholder,
    list_tile_warnings,
    look_up_tiles,
    normalize_tile_name,
    parse_tile_tables,
    validate_map_tiles,
)
from tdtui.world.map_parser import Grid, parse_grid
from tdtui.world.model import (
    Cell,
    GridRules,
    Rows,
    Source,
    compute_default_max_steps,
    replace_cell,
)
from tdtui.world.overrides import format_tile_key, merge_tables, nest_overrides, split_dotted_key
from tdtui.world.parse_errors import (
    KeyPath,
    LayoutError,
    create_value_error,
    format_error,
    format_key,
)
from tdtui.world.rewards import describe_reward
from tdtui.world.schema import (
    AGENT_KEYS,
    LAYOUT_KEYS,
    MAP_KEY,
    PLACEHOLDER,
    POLICY_KEY,
    POSITION_CHARACTERS,
    POSITION_PLACEHOLDER,
    apply_agent_table,
    parse_changes,
    parse_grid_rules,
    parse_positions,
    validate_table,
)
from tdtui.world.table_csv import TABLE_HEADER
from tdtui.world.tile import Tile
from tdtui.world.toml_document import find_key_offset, format_toml_value, parse_toml
from tdtui.world.values import parse_string

FROZEN_LAKE_TOML = """\
step_reward = 0
slip = 0.6666666666666666

[tiles.F]
like = "."
name = "ice"

[tiles.H]
ends = true

[tiles.G]
reward = 1

[agent]
gamma = 0.99
"""
_FROZEN_LAKE_NOTE = (
    "Read as a FrozenLake map, with Gymnasium's rules: steps pay 0, the goal +1, holes end at 0, "
    "slip 2/3, γ 0.99. For other rules, define its letters, as in --tiles 'F=. H=C'."
)
_FORMATS_ADVICE = (
    "A layout is a map with a character for each cell, such as S..G, or a transition table with "
    f"the header {TABLE_HEADER}. In Python, tdtui.load(P) takes a dict like Gymnasium's P."
)
_TOML_LINE = re.compile(
    rf"^[ \t]*(({'|'.join(LAYOUT_KEYS)}) *="  # an assignment to a top-level key
    r"|\[agent\]|\[tiles\.)",  # or a table header
    re.MULTILINE,
)


class IncompleteLayoutError(InputError):
    """The layout in `source` has unknown tiles or no start, and is otherwise valid."""

    source: Source


@dataclass(frozen=True)
class Layout:
    """The parsed content of a layout, with its overrides applied."""

    title: str
    description: str
    answer: str
    maps: dict[int, Rows]  # by the step at which each takes effect, ascending from 0
    policy: Rows | None  # a map of arrows
    tiles: dict[str, Tile]  # the tiles that any of the maps uses
    rules: GridRules
    notes: tuple[str, ...]
    settings: Settings
    legend: dict[str, Tile]  # also includes the tiles that no map uses
    is_frozen_lake: bool  # whether it is a bare map that gets FrozenLake's rules
    positions: dict[str, Cell]  # the values of the `start` and `goal` keys
    grids: dict[KeyPath, Grid]  # as they are written: the maps in order, and then any policy
    lookup: TileLookup

    @property
    def rows(self) -> Rows:
        """The first map."""
        return self.maps[0]

    @property
    def missing_kinds(self) -> list[str]:
        """Those of "start" and "goal" for which the first map has no tile."""
        kinds = {self.tiles[character].kind for character in set("".join(self.rows))}
        return [kind for kind in POSITION_CHARACTERS if kind not in kinds]


def parse_layout(
    source: Source, *, trim_spaces: bool = False, allow_incomplete: bool = False
) -> Layout:
    """Parse `source`, or raise InputError with the position of its first error.

    With `trim_spaces`, spaces that may or may not be floor are dropped instead of rejected.
    Unknown tiles or a missing start raise IncompleteLayoutError, unless `allow_incomplete` is set.
    """
    try:
        layout = _parse_source(source, trim_spaces)
        if not allow_incomplete:
            _check_complete(source, layout)
            for key, rows in zip(layout.grids, layout.maps.values(), strict=False):
                validate_map_tiles(rows, layout.legend, key)
    except LayoutError as error:
        if not source.is_toml and error.key in ((), MAP_KEY):
            error.advice = f"{error.advice}\n{_FORMATS_ADVICE}".lstrip()
        raise InputError(format_source_error(error, source)) from None
    return layout


def format_source_error(error: LayoutError, source: Source) -> str:
    """Return the message of `error` with its position in the file, or the override at fault."""
    if error.key:
        for dotted_key in source.overrides:
            override_key = split_dotted_key(dotted_key)
            common_length = min(len(override_key), len(error.key))
            if override_key[:common_length] == error.key[:common_length]:
                return format_error(error, f"{source.label}, --set {to_single_line(dotted_key)}")
    offset = error.offset
    if source.is_toml and error.key:
        offset = find_key_offset(source.text, error.key, offset)
    elif not source.is_toml and offset is not None and _TOML_LINE.search(source.text):
        error.advice = (
            "This is read as a bare map. A layout with keys needs a name ending in .toml."
        )
    return format_error(error, source.label, source.text, offset)


def _parse_source(source: Source, trim_spaces: bool) -> Layout:
    base_document = parse_toml(source.text) if source.is_toml else {"map": source.text}
    overrides = nest_overrides(source.overrides)
    document = validate_table(merge_tables(base_document, overrides), (), LAYOUT_KEYS)
    # A misplaced key is reported before a missing one, because `map` may be below a [table].
    tables = parse_tile_tables(document.get("tiles", {}))
    validate_table(document.get("agent", {}), ("agent",), AGENT_KEYS)
    if "transitions" in document:
        raise LayoutError("transitions cannot be combined with a map", key=("transitions",))
    if "map" not in document:
        raise LayoutError(
            'the layout has no map. Add its rows between map = """ and """, '
            'or a transition table between transitions = """ and """.'
        )

    changes = parse_changes(document.get("changes", []))
    grids = _parse_maps(document["map"], changes.values(), tables, trim_spaces)
    first_grid = grids[MAP_KEY]
    cell_counts = Counter(
        chain.from_iterable(row.cells for grid in grids.values() for row in grid.rows)
    )

    is_frozen_lake = not source.is_toml and _is_frozen_lake_map(cell_counts, tables)
    if is_frozen_lake:
        base_document = tomllib.loads(FROZEN_LAKE_TOML) | base_document
        document = merge_tables(base_document, overrides)
        # An H that is `like` another tile must not inherit `ends` from FrozenLake's hole.
        hole_table = tables.get("H", {})
        tables = dict(document["tiles"])
        if "like" in hole_table:
            tables["H"] = hole_table

    positions = parse_positions(document, first_grid.shape)
    lookup = look_up_tiles(
        cell_counts,
        tables,
        floor_character="F" if is_frozen_lake else ".",
        rows=[row.cells for row in first_grid.rows],
        start=positions.get("start"),
    )
    legend = build_legend({name: table for name, table in lookup.tables.items() if len(name) == 1})
    maps = {
        step: _build_rows(grid, lookup, positions, legend)
        for step, grid in zip([0, *changes], grids.values(), strict=True)
    }
    rules = parse_grid_rules(document, column_count=first_grid.shape[1])
    used_characters = set("".join(chain.from_iterable(maps.values())))
    used_tiles = {name: tile for name, tile in legend.items() if name in used_characters}
    tiles = classify_terminals(used_tiles, rules.step_reward)

    policy = None
    if "policy" in document:
        # The policy is parsed as a map whose tiles are the arrows and the maps' own characters.
        symbols = dict.fromkeys([*used_characters, *"^>v<+"], STANDARD_LEGEND["."])
        grid = _parse_grid_at(POLICY_KEY, document["policy"], symbols, trim_spaces, first_grid)
        grids[POLICY_KEY] = grid
        policy = tuple("".join(cell[0] for cell in row.cells) for row in grid.rows)

    settings = parse_settings(base_document, overrides, math.prod(first_grid.shape))
    title = parse_single_line(document, "title", default=first_grid.title)
    return Layout(
        title=title or source.name,
        description=parse_single_line(document, "description", default=""),
        answer=parse_single_line(document, "answer", default=""),
        maps=maps,
        policy=policy,
        tiles=tiles,
        rules=rules,
        notes=(*first_grid.notes, *_list_tile_notes(lookup, tiles, rules, is_frozen_lake)),
        settings=settings,
        legend=legend,
        is_frozen_lake=is_frozen_lake,
        positions=positions,
        grids=grids,
        lookup=lookup,
    )


def _parse_maps(
    first_map: object, later_maps: Collection[object], tables: TileTables, trim_spaces: bool
) -> dict[KeyPath, Grid]:
    defined_tables = {name: table for name, table in tables.items() if not is_placeholder(table)}
    legend = build_legend(defined_tables)
    grids = {MAP_KEY: _parse_grid_at(MAP_KEY, first_map, legend, trim_spaces)}
    for number, value in enumerate(later_maps, 1):
        key = ("changes", str(number), "map")
        grids[key] = _parse_grid_at(key, value, legend, trim_spaces, grids[MAP_KEY])
    return grids


def _parse_grid_at(
    key: KeyPath, value: Any, legend: Legend, trim_spaces: bool, first_grid: Grid | None = None
) -> Grid:
    """Parse the map `value` at `key`. It must have the shape of `first_grid`, if that is given."""
    is_row_list = isinstance(value, list | tuple) and all(isinstance(row, str) for row in value)
    if not (isinstance(value, str) or is_row_list):
        raise create_value_error(key, "a string, or a list with a string for each row", value)
    try:
        grid = parse_grid(value, legend, trim_spaces)
    except LayoutError as error:
        error.key = key
        raise
    if first_grid is not None and grid.shape != first_grid.shape:
        raise LayoutError(
            f"the size of {format_key(key)} is {grid.shape[0]}x{grid.shape[1]}, "
            f"and must be {first_grid.shape[0]}x{first_grid.shape[1]} like the map",
            key=key,
        )
    return grid


def _is_frozen_lake_map(cells: Collection[str], tables: TileTables) -> bool:
    """Return whether `cells` are only S, F, H and G, with an F or an H that has no `like`."""
    letters = {cell.upper() for cell in cells} - {" ", "S", "G"}
    redefined_letters = {name.upper() for name, table in tables.items() if "like" in table}
    return letters <= set(FROZEN_LAKE_CHARACTERS) and not letters <= redefined_letters


def _build_rows(
    grid: Grid, lookup: TileLookup, positions: Mapping[str, Cell], legend: Legend
) -> Rows:
    """Return one character for each cell of `grid`, with a start and a goal at `positions`."""
    rows = tuple("".join(map(lookup.characters.__getitem__, row.cells)) for row in grid.rows)
    for kind, (row, column) in positions.items():
        character = POSITION_CHARACTERS[kind]
        used_characters = set("".join(rows))
        if character in used_characters or any(legend[c].kind == kind for c in used_characters):
            message = f"the map has a {kind} of its own, so it takes no {kind} key"
            raise LayoutError(message, key=(kind,))
        covered_kind = legend[rows[row][column]].kind
        if covered_kind in ("wall", "start", "goal"):
            raise LayoutError(
                f"{kind} is on a {covered_kind}. "
                "It is [row, column], counted from 0 at the top left.",
                key=(kind,),
            )
        rows = replace_cell(rows, (row, column), character)
    return rows


def parse_settings(
    base_document: Mapping[str, Any], overrides: Mapping[str, Any], cell_count: int
) -> Settings:
    """Return the defaults for `cell_count` cells, changed by each document's `[agent]` table."""
    settings = Settings(max_steps=compute_default_max_steps(cell_count))
    # The tables are applied one after the other, because a setting can disable an earlier one.
    settings = apply_agent_table(settings, base_document.get("agent", {}))
    return apply_agent_table(settings, overrides.get("agent", {}))


def parse_single_line(document: Mapping[str, Any], name: str, default: str) -> str:
    """Return the string at the key `name` of `document`, or `default`, as one line."""
    return " ".join(parse_string(document.get(name, default), (name,)).split())


def _list_tile_notes(
    lookup: TileLookup, tiles: Legend, rules: GridRules, is_frozen_lake: bool
) -> list[str]:
    notes = [*lookup.notes, *_describe_ignored_rewards(lookup, tiles, rules)]
    if rules.wind_noise and not any(rules.wind):
        notes.append("wind_noise changes nothing: no column has wind.")
    # A tile counts as used even if a `start` or `goal` key covers its only cell.
    used_names = {*tiles, *lookup.characters.values()}
    if is_frozen_lake:
        notes.append(_FROZEN_LAKE_NOTE)
        used_names.update("FHG")  # the user did not write these tables
    unused_names = [name for name in lookup.tables if name not in used_names]
    return notes + list_tile_warnings(tiles, unused_names)


def _describe_ignored_rewards(lookup: TileLookup, tiles: Legend, rules: GridRules) -> list[str]:
    """Return a note if numbers in the map look like rewards, but their tiles have other rewards."""
    if not has_reward_numbers(lookup.characters):
        return []
    actual_rewards = {}
    for cell, character in lookup.characters.items():
        tile = tiles.get(character)
        if tile is None or tile.kind in ("wall", "start") or not NUMBER_PATTERN.fullmatch(cell):
            continue
        table = lookup.tables.get(character, {})
        reward = tile.reward or rules.step_reward
        has_explicit_reward = "reward" in table and character not in STANDARD_LEGEND
        if reward != (float(cell),) and not has_explicit_reward and not is_placeholder(table):
            actual_rewards[normalize_tile_name(cell)] = reward
    if not actual_rewards:
        return []
    descriptions = []
    options = []
    for name, reward in actual_rewards.items():
        descriptions.append(f"{name} pays {describe_reward(reward)}")
        options += ["--set", f"{format_tile_key(name, 'reward')}={name}"]
    return [
        f"Numbers that are defined as tiles are not rewards: {', '.join(descriptions)}. "
        f"To keep them as rewards, add {shlex.join(options)}"
    ]


# Incomplete layouts


def _check_complete(source: Source, layout: Layout) -> None:
    """Raise IncompleteLayoutError if `layout` has unknown tiles or no start.

    The message lists everything that is missing, and ends in one command to fill in.
    """
    if not layout.lookup.unknown and "start" not in layout.missing_kinds:
        return
    message, *questions = _describe_unknown_tiles(layout.lookup.unknown) or [NO_START_MESSAGE]
    key, offset, unknown_counts = _find_unknown_cells(layout)
    advice = "\n".join([*questions, *_list_completion_advice(source, layout, unknown_counts)])
    layout_error = LayoutError(message, key=key, offset=offset, advice=advice)
    error = IncompleteLayoutError(format_source_error(layout_error, source))
    error.source = source
    raise error


def _describe_unknown_tiles(unknown: Mapping[str, str]) -> list[str]:
    """Return a line that lists the unknown tiles, and a question for each ambiguous tile."""
    names = [repr(name) for name, question in unknown.items() if not question]
    questions = [question for question in unknown.values() if question]
    if len(names) > 1:
        return [f"{', '.join(names[:-1])} and {names[-1]} are not known tiles", *questions]
    if names:
        return [f"{names[0]} is not a known tile", *questions]
    return questions


def _find_unknown_cells(layout: Layout) -> tuple[KeyPath, int | None, Counter[str]]:
    """Return the key and offset of the first unknown cell, and each unknown tile's count."""
    first_key = MAP_KEY
    first_offset = None
    counts = Counter[str]()
    for key, grid in layout.grids.items():
        for row in grid.rows:
            for name, offset in zip(map(normalize_tile_name, row.cells), row.offsets, strict=True):
                if name in layout.lookup.unknown:
                    counts[name] += 1
                    if first_offset is None:
                        first_key = key
                        first_offset = offset
    return first_key, first_offset, counts


def _list_completion_advice(
    source: Source, layout: Layout, unknown_counts: Counter[str]
) -> list[str]:
    unknown = layout.lookup.unknown
    lines = []
    has_known_tile = any(
        normalize_tile_name(cell) not in unknown for cell in layout.lookup.characters
    )
    if not (has_known_tile or source.is_toml):
        lines.append(_FORMATS_ADVICE)
    if unknown.keys() & set("FHfh"):
        lines.append("F and H have FrozenLake's rules only in a bare map of nothing but S F H G.")
    if any(len(name) > 1 and NUMBER_PATTERN.fullmatch(name) for name in unknown):
        lines.append("Numbers that you leave out become exits, once there is a floor and a start.")
    if unknown:
        lines.append(f"Replace each ? with {STANDARD_LEGEND_TEXT}.")

    position_keys = []
    if "start" in layout.missing_kinds:
        # An unknown character that occurs once may be the start, and then no position is needed.
        if any(count == 1 and len(name) == 1 for name, count in unknown_counts.items()):
            lines.append("If no tile is the start, add --set 'start=[ROW,COLUMN]'.")
        else:
            position_keys = layout.missing_kinds
            kinds = " and the ".join(position_keys)
            lines.append(f"Place the {kinds} by [row,column], counted from 0.")

    command = _format_completion_options(source.overrides, unknown, position_keys)
    if source.path:
        path = source.label
        if path.startswith("-"):  # it would be parsed as an option
            path = f"./{path}"
        path = shlex.quote(path)
        lines.append(f"Every command takes these options, and `tdtui {path}` asks instead.")
        command = f"tdtui check {path} {command}"
    return [*lines, f"  {command}"]


def _format_completion_options(
    overrides: Mapping[str, Any], unknown_names: Collection[str], position_keys: Collection[str]
) -> str:
    """Return `overrides` as shell-quoted options, with a placeholder for each missing value.

    A placeholder that the user leaves in the command produces the same error again.
    """
    likes = {}
    arguments = []
    for dotted_key, value in overrides.items():
        match split_dotted_key(dotted_key):
            case ("tiles", name, "like"):
                likes[name] = value
            case _ if dotted_key not in position_keys:
                arguments += ["--set", f"{dotted_key}={format_toml_value(value)}"]
    likes |= dict.fromkeys(unknown_names, PLACEHOLDER)
    if likes:
        arguments += ["--tiles", " ".join(f"{name}={like}" for name, like in likes.items())]
    for name in position_keys:
        arguments += ["--set", f"{name}={POSITION_PLACEHOLDER}"]
    return shlex.join(arguments)
