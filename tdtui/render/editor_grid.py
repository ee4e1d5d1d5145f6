"""Render the map in the editor, which need not be a valid world yet."""

from collections.abc import Mapping, Sequence
from itertools import chain

from rich.cells import set_cell_size
from rich.segment import Segment

from tdtui.render.cell import CellContent, CellMarks, render_cell
from tdtui.render.cell_canvas import RenderedCell
from tdtui.render.grid import Viewport, scroll_viewport
from tdtui.render.palette import Palette
from tdtui.render.text import Line
from tdtui.render.zoom import Size, Zoom, compute_max_cell_size
from tdtui.world.tile import Tile

_MIN_CELL_SIZE = Size(2, 1)
_MAX_CELL_SIZE = Size(7, 3)  # a cell shows only its tile, so a larger one would add nothing
_ACTIVE_TILE_KINDS = ("floor", "start", "other")


def render_editor_grid(
    rows: Sequence[str],
    tiles: Mapping[str, Tile],
    cursor: tuple[int, int],
    show_cursor: bool,
    width: int,
    height: int,
    palette: Palette,
    previous_viewport: Viewport | None,
    labels: Mapping[str, Segment],
) -> tuple[list[Line], Viewport]:
    """Render the map `rows` centered in `width` by `height`, and return its lines and viewport.

    `tiles` and `labels` are keyed by map character, and a label is shown instead of the tile. The
    viewport scrolls from `previous_viewport` to include `cursor`, which is a (row, column).
    """
    shape = len(rows), len(rows[0])
    zoom = _choose_editor_zoom(shape, width, height)
    viewport = scroll_viewport(shape, zoom, width, height, cursor, previous_viewport)

    def render_character(character: str, marks: CellMarks) -> RenderedCell:
        if label := labels.get(character):
            return _render_label_cell(label, zoom)
        tile = tiles[character]
        content = CellContent(tile, tile.kind in _ACTIVE_TILE_KINDS, shade=0, marks=marks)
        return render_cell(content, zoom, palette, palette.value_shades)

    unmarked_cells = {character: render_character(character, CellMarks()) for character in tiles}
    cursor_row, cursor_column = cursor
    indent = Segment(" " * max(0, (width - zoom.width * len(viewport.columns)) // 2))
    top_padding = (height - zoom.height * len(viewport.rows)) // 2
    lines: list[Line] = [[] for _ in range(top_padding)]
    for row in viewport.rows:
        cells = [unmarked_cells[rows[row][column]] for column in viewport.columns]
        if show_cursor and row == cursor_row:
            cursor_cell = render_character(rows[row][cursor_column], CellMarks(has_cursor=True))
            cells[cursor_column - viewport.columns.start] = cursor_cell
        for cell_rows in zip(*cells, strict=True):
            lines.append([indent, *chain.from_iterable(cell_rows)])
    return lines, viewport


def _choose_editor_zoom(shape: tuple[int, int], width: int, height: int) -> Zoom:
    cell_size = compute_max_cell_size(shape, width, height)
    return Zoom(
        "arrow",
        min(max(_MIN_CELL_SIZE.width, cell_size.width), _MAX_CELL_SIZE.width),
        min(max(_MIN_CELL_SIZE.height, cell_size.height), _MAX_CELL_SIZE.height),
    )


def _render_label_cell(label: Segment, zoom: Zoom) -> RenderedCell:
    texts = [""] * zoom.height
    texts[(zoom.height - 1) // 2] = label.text
    return tuple(
        (Segment(set_cell_size(text.center(zoom.width), zoom.width), label.style),)
        for text in texts
    )
