"""Writing layouts: new texts, conversion between the two formats, and edits that keep the style."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tdtui.errors import InputError
from tdtui.world.layout import FROZEN_LAKE_TOML, Layout, parse_layout
from tdtui.world.legend import TileTables
from tdtui.world.map_parser import Grid
from tdtui.world.model import Rows, Source
from tdtui.world.overrides import merge_tables, nest_overrides, nest_value, split_dotted_key
from tdtui.world.parse_errors import KeyPath
from tdtui.world.rewards import REWARD_TABLE_KEYS
from tdtui.world.schema import MAP_KEY, PLACEHOLDER, POLICY_KEY, POSITION_CHARACTERS
from tdtui.world.toml_document import (
    format_multiline_string,
    format_toml_value,
    get_nested_value,
    normalize_toml,
    parse_toml,
    restore_code_fences,
)

# For each row or column, its index in the original layout, or None if it was inserted.
Origins = tuple[int | None, ...]
Span = tuple[int, int]  # start and end offsets in a text

_LINE_ENDING = re.compile(r"\r\n?|\n")


class Drawing(NamedTuple):
    """The maps and the policy of a layout after some edits."""

    maps: dict[int, Rows]  # by the step at which each takes effect, ascending from 0
    policy: Rows  # empty if there is none
    row_origins: Origins
    column_origins: Origins

    def remap_wind(self, wind: Sequence[int]) -> list[int]:
        """Return the wind of each current column, given the `wind` of the original columns."""
        wind_by_origin: dict[int | None, int] = dict(enumerate(wind))
        return [wind_by_origin.get(origin, 0) for origin in self.column_origins]


class _MapText(NamedTuple):
    """The new value of a map key. `row_origins` allow a list of rows to be updated row by row."""

    text: str
    row_origins: Origins


def format_bare_map(rows: Sequence[str]) -> str:
    """Return `rows` as the text of a bare map."""
    return "".join(f"{row}\n" for row in rows)


def format_toml_layout(title: str, rows: Sequence[str], rules: str = "") -> str:
    """Return a TOML layout with `title` and the map `rows`, followed by the TOML text `rules`."""
    map_string = format_multiline_string(format_bare_map(rows))
    return f"title = {format_toml_value(title)}\nmap = {map_string}\n{rules}"


def suggest_toml_filename(source: Source) -> str:
    """Return a file name for saving `source` as TOML, next to its own file if it has one."""
    if source.path and not source.is_builtin:
        return f"{Path(source.label).with_suffix('')}.toml"
    return f"{source.name}.toml"


# Conversion between bare maps and TOML


def convert_source(source: Source, *, to_toml: bool) -> Source:
    """Return `source` as TOML or as a bare map. Raise InputError if that would change the world."""
    if to_toml == source.is_toml:
        return source
    layout = parse_layout(source, allow_incomplete=True)
    if to_toml:
        return _convert_to_toml(source, layout)
    bare_source = replace(source, text=format_bare_map(layout.rows), is_toml=False)
    with suppress(InputError):
        if _has_same_behavior(parse_layout(bare_source), layout):
            return bare_source
    raise InputError(
        f"{source.name} has rules or settings that a bare map cannot hold. "
        "Give the file a name that ends in .toml."
    )


def _has_same_behavior(bare_layout: Layout, layout: Layout) -> bool:
    """Return whether `bare_layout`, made from the first map of `layout`, equals it otherwise."""
    return (
        bare_layout.tiles == layout.tiles
        and bare_layout.rules == layout.rules
        and bare_layout.settings == layout.settings
        and list(bare_layout.maps.items())[1:] == list(layout.maps.items())[1:]
        and bare_layout.policy == layout.policy
    )


def _convert_to_toml(source: Source, layout: Layout) -> Source:
    """Return a bare map as TOML, with one character for each cell and a table for each tile."""
    rules = FROZEN_LAKE_TOML if layout.is_frozen_lake else ""
    text = format_toml_layout(layout.title, layout.rows, rules)
    text = update_toml_keys(text, _create_tile_updates(layout.lookup.tables))
    written_keys = ("map", "tiles", *layout.positions)
    remaining_overrides = {
        dotted_key: value
        for dotted_key, value in source.overrides.items()
        if split_dotted_key(dotted_key)[0] not in written_keys
    }
    return replace(source, text=text, is_toml=True, overrides=remaining_overrides)


def _create_tile_updates(tables: TileTables) -> dict[KeyPath, Any]:
    return {("tiles", character): table for character, table in tables.items()}


def inline_overrides(source: Source) -> str:
    """Return `source` as TOML with its overrides written in, and `like = "?"` for unknown tiles."""
    source = convert_source(source, to_toml=True)
    document = merge_tables(parse_toml(source.text), nest_overrides(source.overrides))
    values = {}
    for dotted_key, value in source.overrides.items():
        key = split_dotted_key(dotted_key)
        if any(key[-1] in reward_keys for reward_keys in REWARD_TABLE_KEYS):
            # The whole table is written, because the file may have a reward of another form.
            values[key[:-1]] = get_nested_value(document, key[:-1])
        else:
            values[key] = value
    for name in parse_layout(source, allow_incomplete=True).lookup.unknown:
        values["tiles", name, "like"] = PLACEHOLDER
    return update_toml_keys(source.text, values)


# Editing TOML text


def update_toml_keys(text: str, values: Mapping[KeyPath, Any]) -> str:
    """Return the TOML `text` with `values` set and the rest preserved. None removes a key."""
    if not values:
        return text
    match = _LINE_ENDING.search(text)
    line_ending = match[0] if match else "\n"
    document = parse_toml(text)
    edited_text = normalize_toml(text).replace("\r\n", "\n").removesuffix("\n") + "\n"
    for key, value in values.items():
        plain_value = value.text if isinstance(value, _MapText) else value
        if get_nested_value(document, key) == plain_value:
            continue
        if key[0] == "changes" and len(key) == 2:
            edited_text = _insert_change(edited_text, int(key[1]) - 1, value)
        else:
            edited_text = _set_key(edited_text, key, value)
    return restore_code_fences(edited_text, text).replace("\n", line_ending)


def _insert_change(text: str, index: int, change: Mapping[str, Any]) -> str:
    """Return `text` with `change` inserted at `index` among its `[[changes]]` tables."""
    import tomlkit  # deferred, because it is slow to import and only writing needs it

    document = tomlkit.parse(text)
    table = {"step": change["step"], "map": tomlkit.value(format_multiline_string(change["map"]))}
    if "changes" not in document:
        return f"{text}\n{tomlkit.dumps({'changes': [table]})}"
    get_nested_value(document, ("changes",)).insert(index, table)
    return tomlkit.dumps(document)


def _set_key(text: str, key: KeyPath, value: Any) -> str:
    import tomlkit  # deferred, because it is slow to import and only writing needs it

    document = tomlkit.parse(text)
    # Tables that do not exist yet become part of the value.
    while (table := get_nested_value(document, key[:-1])) is None:
        value = {key[-1]: value}
        key = key[:-1]
    old_value = get_nested_value(document, key)
    is_new_table = old_value is None and isinstance(value, dict)
    if is_new_table and not isinstance(table, tomlkit.items.InlineTable):
        # Among dotted keys, tomlkit would insert the header above keys that then fall under it.
        return f"{text}\n{tomlkit.dumps(nest_value(key, value))}"

    if value is None:
        del table[key[-1]]
    elif isinstance(value, _MapText) and isinstance(old_value, list):
        _update_row_list(old_value, value)
    elif isinstance(value, _MapText):
        old_quote = old_value.as_string()[0]
        table[key[-1]] = tomlkit.value(format_multiline_string(value.text, old_quote))
    else:
        table[key[-1]] = value
    return tomlkit.dumps(document)


def _update_row_list(rows: list[str], new_map: _MapText) -> None:
    """Edit `rows` in place one at a time, so that each TOML comment stays with its row."""
    for index in reversed(range(len(rows))):
        if index not in new_map.row_origins:
            del rows[index]
    new_rows = new_map.text.splitlines()
    for index, (row, origin) in enumerate(zip(new_rows, new_map.row_origins, strict=False)):
        if origin is None:
            rows.insert(index, row)
        elif rows[index] != row:
            rows[index] = row


# Writing a drawing in the style of the original layout


def generate_candidate_sources(
    source: Source, layout: Layout, drawing: Drawing, tables: TileTables, floor_character: str
) -> Iterator[Source]:
    """Yield versions of `source` that contain `drawing`, from the original style to the plainest.

    A style cannot represent every map (spaces for floor may be ambiguous), so the caller takes the
    first candidate that parses back to `drawing`. `layout` is the parsed `source`, and `tables`
    define the nonstandard tiles in `drawing`. The last candidate is always TOML.
    """
    spellings = _find_spellings(layout)
    new_tables = {name: table for name, table in tables.items() if name not in layout.legend}
    for candidate_spellings in (spellings, {}, None):
        writer = _DrawingWriter(layout, drawing, floor_character, candidate_spellings)
        yield writer.rewrite_source(source, new_tables)

    if not source.is_toml:
        source = _convert_to_toml(source, layout)
    # A letter that was assigned to a number or a space needs a table once it is in the text.
    assigned_letter_tables = {
        character: table
        for character, table in tables.items()
        if spellings.get(character, character).lower() != character.lower()
    }
    writer = _DrawingWriter(layout, drawing, floor_character, spellings=None)
    yield writer.rewrite_source(source, new_tables | assigned_letter_tables)


def _find_spellings(layout: Layout) -> dict[str, str]:
    """Return the cell that the layout's text uses for each character of the world's rows."""
    spellings = {character: cell for cell, character in sorted(layout.lookup.characters.items())}
    if spellings.get("S") == "s":  # a lowercase map gets new tiles in lowercase too
        for character in layout.legend:
            if character.lower() not in layout.legend:
                spellings.setdefault(character, character.lower())
    return spellings


class _DrawingWriter:
    """Writes a drawing into the source of `layout`, in one style.

    `spellings` gives the cell to write for each character. If it is empty, the characters
    are written as they are, between the original separators. If it is None, the rows are plain.
    """

    def __init__(
        self,
        layout: Layout,
        drawing: Drawing,
        floor_character: str,
        spellings: Mapping[str, str] | None,
    ) -> None:
        self._layout = layout
        self._drawing = drawing
        self._floor_character = floor_character
        self._spellings = spellings

    def rewrite_source(self, source: Source, new_tables: TileTables) -> Source:
        """Return `source` with the drawing. Overrides stay out of the text, except for maps."""
        document = parse_toml(source.text) if source.is_toml else {}
        overrides = {
            key: value for key, value in source.overrides.items() if key not in ("map", "changes")
        }
        values: dict[KeyPath, Any] = {}

        maps = self._drawing.maps
        for kind in self._layout.positions:
            if kind not in document and kind not in overrides:
                continue
            character = POSITION_CHARACTERS[kind]
            position, maps = _extract_position(maps, character, self._floor_character)
            if overrides.pop(kind, None) is None:
                values[(kind,)] = position
            elif position is not None:
                overrides[kind] = position

        if "wind" in overrides:
            overrides["wind"] = self._drawing.remap_wind(overrides["wind"])
        if isinstance(document.get("wind"), list):
            values[("wind",)] = self._drawing.remap_wind(document["wind"])
        if "policy" in overrides:
            overrides["policy"] = list(self._drawing.policy)
        elif self._drawing.policy:
            values[POLICY_KEY] = self._format_map(POLICY_KEY, self._drawing.policy)

        if source.is_toml:
            values |= self._format_map_keys(maps, "changes" in source.overrides)
            text = update_toml_keys(source.text, values | _create_tile_updates(new_tables))
        else:
            text = self._format_map(MAP_KEY, maps[0]).text
            if "\r\n" in source.text and "\r" not in text:
                text = text.replace("\n", "\r\n")
        return replace(source, text=text, overrides=overrides)

    def _format_map_keys(
        self, maps: dict[int, Rows], are_changes_overridden: bool
    ) -> dict[KeyPath, Any]:
        """Return the updates that write `maps` into the `map` key and the `[[changes]]` tables."""
        values: dict[KeyPath, Any] = {}
        existing_keys = dict(zip(self._layout.maps, self._layout.grids, strict=False))
        if are_changes_overridden:  # the file's own changes are replaced
            values[("changes",)] = None
            existing_keys = {0: MAP_KEY}
        for step, key in existing_keys.items():
            values[key] = self._format_map(key, maps[step])
        for number, (step, rows) in enumerate(maps.items()):
            if step not in existing_keys:
                values["changes", str(number)] = {"step": step, "map": format_bare_map(rows)}
        return values

    def _format_map(self, key: KeyPath, rows: Rows) -> _MapText:
        grid = self._layout.grids[key]
        if self._spellings is None:
            text = format_bare_map(rows)
            if grid.title:
                text = f"# {grid.title}\n{text}"
        elif self._spellings and key != POLICY_KEY:
            characters = self._layout.lookup.characters
            text = self._format_like_original(grid, rows, characters, self._spellings)
        else:
            text = self._format_like_original(grid, rows, characters={}, spellings={})
        return _MapText(text, self._drawing.row_origins)

    def _format_like_original(
        self, grid: Grid, rows: Rows, characters: Mapping[str, str], spellings: Mapping[str, str]
    ) -> str:
        """Return `rows` between the quotes, separators and line endings of the original `grid`.

        `characters` maps the original cells to characters, so that unchanged cells keep their text.
        """
        lines = []
        for row, row_origin in zip(rows, self._drawing.row_origins, strict=True):
            original = grid.rows[row_origin or 0]  # an inserted row is styled like the first
            cells = []
            for character, origin in zip(row, self._drawing.column_origins, strict=True):
                if origin is not None and characters.get(original.cells[origin]) == character:
                    cells.append(original.cells[origin])
                else:
                    cells.append(spellings.get(character, character))
            cell_spans = [
                (offset, offset + len(cell))
                for offset, cell in zip(original.offsets, original.cells, strict=True)
            ]
            lines.append(_join_like_original(cells, grid.text, cell_spans, default_separator=""))

        row_spans = [(row.offsets[0], row.end_offset) for row in grid.rows]
        prefix = grid.text[: grid.rows[0].offsets[0]]
        body = _join_like_original(lines, grid.text, row_spans, default_separator="\n")
        suffix = grid.text[grid.rows[-1].end_offset :]
        return prefix + body + suffix


def _extract_position(
    maps: dict[int, Rows], character: str, floor_character: str
) -> tuple[list[int] | None, dict[int, Rows]]:
    """Return the [row, column] of `character`, and `maps` with floor in its place.

    Return None and the unchanged `maps` unless every map has it exactly once, in the same cell.
    """
    flat_maps = ["".join(rows) for rows in maps.values()]
    index = flat_maps[0].find(character)
    if any(cells.count(character) != 1 or cells[index] != character for cells in flat_maps):
        return None, maps
    cleared_maps = {
        step: tuple(row.replace(character, floor_character) for row in rows)
        for step, rows in maps.items()
    }
    column_count = len(maps[0][0])
    return list(divmod(index, column_count)), cleared_maps


def _join_like_original(
    parts: list[str], text: str, spans: list[Span], default_separator: str
) -> str:
    """Join `parts` with the separators that `text` has between `spans`.

    If their number differs, the shortest separator is repeated or dropped.
    """
    separators = [text[end:next_start] for (_, end), (next_start, _) in pairwise(spans)]
    shortest = min(separators, key=len, default=default_separator)
    while len(separators) >= len(parts):
        separators.remove(min(separators, key=len))
    separators += [shortest] * (len(parts) - 1 - len(separators))
    pairs = zip(parts, [*separators, ""], strict=True)
    return "".join(part + separator for part, separator in pairs)
