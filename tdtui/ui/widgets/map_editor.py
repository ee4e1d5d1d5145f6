"""Widgets for editing a map that need not be a valid world yet."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from rich.segment import Segment

from tdtui.render.editor_grid import render_editor_grid
from tdtui.render.grid import Viewport
from tdtui.render.text import Line, wrap_parts
from tdtui.text import to_single_line
from tdtui.ui.widgets.base import LinesWidget
from tdtui.world.model import Cell
from tdtui.world.tile import Tile

MAX_SELECTOR_ROWS = 3


class MapData(NamedTuple):
    """The content of a `MapView`. The mappings are keyed by the characters in `rows`."""

    rows: Sequence[str]
    tiles: Mapping[str, Tile]
    cursor: Cell  # the view scrolls to include it
    unknown_names: Mapping[str, str] = {}  # labels for the characters that have no tile yet
    highlighted_character: str = ""  # a key of `unknown_names`
    is_cursor_visible: bool = True


class MapView(LinesWidget[MapData]):
    """Shows a map's tiles, without values."""

    _map_viewport: Viewport | None = None  # of the previous frame

    def draw_lines(self, map_data: MapData, width: int, height: int) -> list[Line]:
        palette = self.palette
        labels = {}
        for character, name in map_data.unknown_names.items():
            is_highlighted = character == map_data.highlighted_character
            labels[character] = Segment(name, palette.selected if is_highlighted else palette.label)
        lines, self._map_viewport = render_editor_grid(
            map_data.rows,
            map_data.tiles,
            map_data.cursor,
            map_data.is_cursor_visible,
            width,
            height,
            palette,
            self._map_viewport,
            labels,
        )
        return lines


class TileChoices(NamedTuple):
    """The content of a `TileSelector`."""

    tiles: Mapping[str, Tile]  # by character
    selected_character: str


class TileSelector(LinesWidget[TileChoices]):
    """Lists tiles by character and name. Consecutive tiles of the same name share one label."""

    def draw_lines(self, choices: TileChoices, width: int, height: int) -> list[Line]:
        palette = self.palette
        selected = choices.selected_character
        parts = []
        for name, group in groupby(choices.tiles, lambda character: choices.tiles[character].name):
            characters = list(group)
            part = [
                Segment(f" {character}", palette.selected if character == selected else palette.key)
                for character in characters
            ]
            name_style = palette.selected if characters == [selected] else None
            parts.append([*part, Segment(f" {to_single_line(name)} ", name_style)])
        return wrap_parts(parts, width, Segment(""))[:MAX_SELECTOR_ROWS]
