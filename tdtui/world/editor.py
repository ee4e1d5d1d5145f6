"""The layout editor behind the paint screen: edits, undo, brushes and saving."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from tdtui.errors import InputError
from tdtui.files import encode_text, write_atomically
from tdtui.world.builder import ANY_MOVE_SYMBOL, POLICY_DIRECTIONS, build_world
from tdtui.world.layout import Layout, parse_layout
from tdtui.world.legend import Legend, TileTables, build_legend, validate_map_tiles
from tdtui.world.loader import create_file_source, is_builtin_path, is_toml_path, read_layout_file
from tdtui.world.map_lines import check_cell_count
from tdtui.world.model import Rows, Source, World, replace_cell
from tdtui.world.parse_errors import LayoutError
from tdtui.world.schema import MAX_CHANGE_STEP, MAX_CHANGES
from tdtui.world.tile import Tile
from tdtui.world.writer import Drawing, Origins, convert_source, generate_candidate_sources

# Brushes that are offered in addition to the layout's own tiles, by their preferred character.
_PRESET_TABLES: TileTables = {
    "~": {"name": "ice", "slip": 0.5},
    "^": {"name": "conveyor", "push": "up"},
    ">": {"name": "conveyor", "push": "right"},
    "v": {"name": "conveyor", "push": "down"},
    "<": {"name": "conveyor", "push": "left"},
    "A": {"name": "one-way", "exits": ["up"]},
    "}": {"name": "one-way", "exits": ["right"]},
    "V": {"name": "one-way", "exits": ["down"]},
    "{": {"name": "one-way", "exits": ["left"]},
    "$": {"name": "coin", "once": True, "reward": 5},
    "!": {"name": "key", "once": True},
    "D": {"name": "door", "needs": "!"},
}
_FALLBACK_CHARACTERS = "%&*+=@:/_BEITUYZ"  # none of them is a key binding of the paint screen


class LayoutEditor:
    """Edits the maps of a world. An invalid edit raises InputError and changes nothing.

    Each map is identified by the step at which it takes effect, which is 0 for the first.
    """

    def __init__(self, world: World) -> None:
        layout = parse_layout(world.source)
        self._original_source = world.source
        self._original_layout = layout
        height, width = world.shape
        drawing = Drawing(
            maps=layout.maps,
            policy=layout.policy or (),
            row_origins=tuple(range(height)),
            column_origins=tuple(range(width)),
        )
        self._history = [drawing]
        self._saved_drawing = drawing
        self._saved_source = world.source

        preset_tables = _select_preset_tables(layout.legend)
        preset_legend = build_legend(preset_tables)
        self._tables = layout.lookup.tables | preset_tables
        self._legend = layout.legend | {
            character: tile
            for character, tile in preset_legend.items()
            if character in preset_tables
        }
        self._floor_character = _find_floor_character(layout)
        self.tiles = self._legend | layout.tiles  # every tile that can be painted, by character
        self.brushes = tuple(self.tiles)

    @property
    def _drawing(self) -> Drawing:
        return self._history[-1]

    @property
    def maps(self) -> dict[int, Rows]:
        """The current maps, by the step at which each takes effect."""
        return self._drawing.maps

    @property
    def rows(self) -> Rows:
        """The current first map."""
        return self.maps[0]

    @property
    def is_modified(self) -> bool:
        """Whether there are unsaved changes."""
        wind = self._original_layout.rules.wind
        return (
            self._drawing.maps != self._saved_drawing.maps
            or self._drawing.policy != self._saved_drawing.policy
            or self._drawing.remap_wind(wind) != self._saved_drawing.remap_wind(wind)
        )

    def apply_edit(self, name: str, *arguments: Any) -> None:
        """Apply the edit that saved labs store as `name`, which is a key of `EDITS`."""
        if name not in EDITS:
            raise InputError(f"an edit must be one of {', '.join(EDITS)}, not {name!r}")
        EDITS[name](self, *arguments)

    def place_tile(self, row: int, column: int, character: str, step: int = 0) -> None:
        """Put the tile `character` at `row` and `column` of the map that takes effect at `step`."""
        if character not in self.brushes:
            raise InputError(f"the tiles here are {' '.join(self.brushes)}, not {character!r}")
        _check_index("row", row, len(self.rows))
        _check_index("column", column, len(self.rows[0]))
        if self.maps[step][row][column] == character:
            return
        maps = self.maps | {step: replace_cell(self.maps[step], (row, column), character)}
        policy = self._drawing.policy
        if policy and policy[row][column] not in POLICY_DIRECTIONS:
            policy = replace_cell(policy, (row, column), ANY_MOVE_SYMBOL)  # the agent may act here
        self._history.append(self._drawing._replace(maps=maps, policy=policy))

    def insert_row(self, index: int) -> None:
        """Insert a row of floor before row `index` in every map."""
        _check_index("row", index, len(self.rows) + 1)
        self._resize(
            lambda rows, fill: (*rows[:index], fill * len(rows[0]), *rows[index:]),
            row_origins=_insert_origin(self._drawing.row_origins, index),
        )

    def delete_row(self, index: int) -> None:
        """Delete row `index` from every map."""
        _check_index("row", index, len(self.rows))
        self._resize(
            lambda rows, _: rows[:index] + rows[index + 1 :],
            row_origins=_delete_origin(self._drawing.row_origins, index),
        )

    def insert_column(self, index: int) -> None:
        """Insert a column of floor without wind before column `index` in every map."""
        _check_index("column", index, len(self.rows[0]) + 1)
        self._resize(
            lambda rows, fill: tuple(row[:index] + fill + row[index:] for row in rows),
            column_origins=_insert_origin(self._drawing.column_origins, index),
        )

    def delete_column(self, index: int) -> None:
        """Delete column `index` from every map."""
        _check_index("column", index, len(self.rows[0]))
        self._resize(
            lambda rows, _: tuple(row[:index] + row[index + 1 :] for row in rows),
            column_origins=_delete_origin(self._drawing.column_origins, index),
        )

    def add_change(self, step: int) -> None:
        """Add a map that takes effect at `step`, as a copy of the map in effect there."""
        if not 0 < step <= MAX_CHANGE_STEP or step in self.maps:
            raise InputError(
                f"a change needs a step above 0 at which no other map begins, not {step:,}"
            )
        if len(self.maps) > MAX_CHANGES:
            raise InputError(f"a layout takes up to {MAX_CHANGES} changes")
        previous_step = max(start_step for start_step in self.maps if start_step < step)
        maps = self.maps | {step: self.maps[previous_step]}
        self._history.append(self._drawing._replace(maps=dict(sorted(maps.items()))))

    def undo(self) -> bool:
        """Revert the last edit, and return whether there was one."""
        if len(self._history) == 1:
            return False
        self._history.pop()
        return True

    def build_world(self) -> World:
        """Return the edited world. If a bare map cannot represent it, it is TOML with no path."""
        source = self._build_source()
        path = self._saved_source.path
        has_become_toml = source.is_toml and not self._saved_source.is_toml
        if path is None or has_become_toml:
            return build_world(replace(source, path=None))
        return build_world(_convert_for_path(source, path))

    def has_file_changed(self) -> bool:
        """Return whether the file differs from the text that was loaded or last saved."""
        path = self._saved_source.path
        try:
            return path is not None and read_layout_file(path) != self._saved_source.text
        except InputError:
            return True

    def save(self, path: str | Path) -> None:
        """Write the edited layout to `path`, which becomes the editor's file."""
        path = Path(path).absolute()
        if is_builtin_path(path):
            raise InputError(f"{path.stem} is built in. Save a copy in another directory.")
        source = _convert_for_path(self._build_source(), path)
        build_world(source)  # raises before writing a layout that would not load
        original_bytes = b""  # they determine the encoding
        with suppress(OSError):
            if path == self._saved_source.path and not self.has_file_changed():
                original_bytes = path.read_bytes()
        with write_atomically(path) as file:
            file.write(encode_text(source.text, original_bytes))
        self._saved_drawing = self._drawing
        self._saved_source = source

    def _resize(self, transform: Callable[[Rows, str], Rows], **origins: Origins) -> None:
        """Apply `transform(rows, fill_character)` to every map and to the policy."""
        maps = {step: transform(rows, self._floor_character) for step, rows in self.maps.items()}
        cell_count = sum(map(len, maps[0]))
        if cell_count == 0:
            raise InputError("a map keeps at least one row and one column")
        check_cell_count(cell_count)
        policy = self._drawing.policy
        if policy:
            policy = transform(policy, ANY_MOVE_SYMBOL)
        self._history.append(self._drawing._replace(maps=maps, policy=policy, **origins))

    def _build_source(self) -> Source:
        """Return the original source with the edits, in the closest style that can hold them."""
        original = self._original_source
        if self._drawing == self._history[0] and "map" not in original.overrides:
            return original
        self._validate_maps()
        used_characters = set(_concatenate_maps(self.maps))
        tables = {name: table for name, table in self._tables.items() if name in used_characters}
        for source in generate_candidate_sources(
            original, self._original_layout, self._drawing, tables, self._floor_character
        ):
            with suppress(InputError):
                if self._is_drawing_equal_to(parse_layout(source)):
                    return source
        raise InputError("this map cannot be written so that it reads back the same")

    def _validate_maps(self) -> None:
        """Raise InputError for an invalid map, without line numbers of a text never displayed."""
        for step, rows in self.maps.items():
            try:
                validate_map_tiles(rows, self._legend)
            except LayoutError as error:
                prefix = f"from step {step:,}, " if step else ""
                raise InputError(f"{prefix}{error}") from None

    def _is_drawing_equal_to(self, layout: Layout) -> bool:
        """Compare tiles instead of characters, because a number may now have another letter."""
        drawn_cells = _concatenate_maps(self.maps)
        parsed_cells = _concatenate_maps(layout.maps)
        return (
            list(layout.maps) == list(self.maps)
            and (layout.policy or ()) == self._drawing.policy
            and len(layout.rows) == len(self.rows)
            and replace(layout.rules, wind=()) == replace(self._original_layout.rules, wind=())
            and len(parsed_cells) == len(drawn_cells)
            and all(
                replace(self._legend[drawn], character=parsed) == layout.legend[parsed]
                for drawn, parsed in set(zip(drawn_cells, parsed_cells, strict=True))
            )
        )


# Saved labs store these names and the positional arguments under "painting". Do not change them.
EDITS: dict[str, Callable[..., object]] = {
    "place": LayoutEditor.place_tile,
    "insert_row": LayoutEditor.insert_row,
    "delete_row": LayoutEditor.delete_row,
    "insert_column": LayoutEditor.insert_column,
    "delete_column": LayoutEditor.delete_column,
    "add_change": LayoutEditor.add_change,
    "undo": LayoutEditor.undo,
}


def _check_index(name: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise InputError(f"{name} must be from 0 to {count - 1}, not {index}")


def _insert_origin(origins: Origins, index: int) -> Origins:
    return (*origins[:index], None, *origins[index:])


def _delete_origin(origins: Origins, index: int) -> Origins:
    return origins[:index] + origins[index + 1 :]


def _concatenate_maps(maps: dict[int, Rows]) -> str:
    return "".join(chain.from_iterable(maps.values()))


def _convert_for_path(source: Source, path: Path) -> Source:
    """Return `source` as the file `path`, in the format that its suffix implies."""
    source = convert_source(source, to_toml=is_toml_path(path))
    return create_file_source(path, source.text, source.overrides)


def _find_floor_character(layout: Layout) -> str:
    for character, tile in layout.tiles.items():
        if tile.kind == "floor":
            return character
    return "F" if layout.is_frozen_lake else "."


def _select_preset_tables(legend: Legend) -> TileTables:
    """Return the preset tables whose role no tile in `legend` has, under unused characters."""
    reserved = {*legend, *map(str.swapcase, legend)}
    fallbacks = (character for character in _FALLBACK_CHARACTERS if character not in reserved)
    characters_by_role = {
        role: character for character, tile in legend.items() for role in _list_roles(tile, legend)
    }
    preset_legend = build_legend(_PRESET_TABLES)
    tables = {}
    for preferred, table in _PRESET_TABLES.items():
        (role,) = _list_roles(preset_legend[preferred], preset_legend)
        if role in characters_by_role or (role == "door" and "key" not in characters_by_role):
            continue
        character = next(fallbacks, None) if preferred in reserved else preferred
        if character is None:
            continue
        characters_by_role[role] = character
        if role == "door":
            table = table | {"needs": characters_by_role["key"]}
        tables[character] = table
    return tables


def _list_roles(tile: Tile, legend: Legend) -> list[str]:
    """Return the roles of the presets that `tile` makes redundant, such as "ice" or "push up"."""
    roles = []
    if tile.slip or tile.name == "ice":
        roles.append("ice")
    if tile.push:
        roles.append(f"push {tile.push}")
    if tile.exits:
        roles.append(f"exits {tile.exits}")
    if tile.once:
        opens_door = any(tile.character in other.requirements.values() for other in legend.values())
        roles.append("key" if opens_door or not tile.reward else "coin")
    if tile.requirements:
        roles.append("door")
    return roles
