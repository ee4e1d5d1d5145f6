"""A character canvas for one grid cell, which can draw its part of the greedy path."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from tdtui.render.zoom import Size, Zoom
from tdtui.world.moves import MOVE_OFFSETS, STAY

RenderedCell = tuple[tuple[Segment, ...], ...]  # the segments of each terminal row

# In a direction mask, bit i stands for the direction MOVE_OFFSETS[i].
_UP, _RIGHT, _DOWN, _LEFT = (1 << direction for direction in range(4))
JUMP_ENDPOINT = 1 << STAY  # an extra bit of the mask: a jump starts or lands in this cell

_LINE_GLYPHS = "┃━┃━╱╲╱╲"  # by direction
_JOINT_GLYPHS = {
    _UP | _RIGHT: "┗",
    _RIGHT | _DOWN: "┏",
    _DOWN | _LEFT: "┓",
    _LEFT | _UP: "┛",
    _UP | _DOWN: "┃",
    _LEFT | _RIGHT: "━",
}
_TO_THIN_GLYPHS = str.maketrans("┃━┗┏┓┛", "┆┄╰╭╮╯")

_GAP = Size(2, 1)
_NO_GAP = Size(0, 0)


def has_cell_gap(zoom: Zoom) -> bool:
    """Return whether cells at `zoom` are large enough to leave a gap between them."""
    return zoom.height > 4


def get_cell_gap(zoom: Zoom) -> Size:
    """Return the number of blank columns to the right of a cell, and of blank rows below it."""
    return _GAP if has_cell_gap(zoom) else _NO_GAP


def get_cell_center(zoom: Zoom) -> tuple[int, int]:
    """Return the (x, y) within a cell at which its arrow is drawn and the path turns."""
    gap = get_cell_gap(zoom)
    return (zoom.width - gap.width - 1) // 2, (zoom.height - gap.height) // 2


class CellCanvas:
    """The styled characters of one cell. `width` and `height` exclude the gap between cells."""

    def __init__(self, zoom: Zoom, background: Style) -> None:
        gap = get_cell_gap(zoom)
        self.zoom = zoom
        self.width = zoom.width - gap.width
        self.height = zoom.height - gap.height
        self.center_x, self.center_y = get_cell_center(zoom)
        content_row = [background] * self.width + [Style()] * gap.width
        gap_row = [Style()] * zoom.width
        self._backgrounds = [content_row] * self.height + [gap_row] * gap.height
        self._rows = [[(" ", style) for style in row] for row in self._backgrounds]

    def draw_text(self, x: int, y: int, text: str, style: Style | None = None) -> None:
        """Draw `text` from (x, y), clipped to the cell and its gap. Wide characters become "?"."""
        for column, character in enumerate(text, x):
            if 0 <= column < self.zoom.width and 0 <= y < self.zoom.height:
                glyph = character if cell_len(character) == 1 else "?"
                self._rows[y][column] = glyph, self._backgrounds[y][column] + style

    def draw_centered(self, y: int, text: str, style: Style | None = None) -> int:
        """Draw `text` centered in row `y`, and return the column after it."""
        x = max(0, self.center_x - len(text) // 2)
        self.draw_text(x, y, text, style)
        return x + len(text)

    def draw_at_center(self, text: str, style: Style | None = None) -> None:
        """Draw `text` centered both horizontally and vertically."""
        self.draw_centered(self.center_y, text, style)

    def is_blank(self, x: int, y: int, length: int = 1) -> bool:
        """Return whether the `length` characters from (x, y) are all spaces."""
        return all(character == " " for character, _ in self._rows[y][x : x + length])

    def find_blank(self, positions: Iterable[tuple[int, int]]) -> tuple[int, int] | None:
        """Return the first (x, y) of `positions` that is inside the cell and blank, or None."""
        for x, y in positions:
            if 0 <= x < self.width and 0 <= y < self.height and self.is_blank(x, y):
                return x, y
        return None

    def highlight_center(self, style: Style) -> None:
        """Apply `style` to the character at the center, without replacing the character."""
        character, _ = self._rows[self.center_y][self.center_x]
        self.draw_text(self.center_x, self.center_y, character, style)

    def highlight_all(self, style: Style) -> None:
        """Layer `style` over every character."""
        self._rows = [[(glyph, base + style) for glyph, base in row] for row in self._rows]

    def draw_borders(self, style: Style) -> None:
        """Draw lines in the gap, for cells that have no background to show where they end."""
        for y in range(self.height):
            self.draw_text(self.zoom.width - 1, y, "│", style)
        self.draw_text(0, self.height, "─" * (self.zoom.width - 1) + "┼", style)

    def draw_path(self, direction_mask: int, style: Style) -> None:
        """Draw a line from the center to the edge in each direction of `direction_mask`."""
        if not direction_mask:
            return
        width, height = self.zoom.width, self.zoom.height
        for direction, (dy, dx) in enumerate(MOVE_OFFSETS[:STAY]):
            if not direction_mask & (1 << direction):
                continue
            for step in range(1, max(width, height)):
                if dy:  # a diagonal follows the cell's aspect ratio
                    x = max(0, min(width - 1, self.center_x + dx * (step * width // height)))
                else:
                    x = self.center_x + dx * step
                self.draw_text(x, self.center_y + dy * step, _LINE_GLYPHS[direction], style)
        self.draw_at_center(_JOINT_GLYPHS.get(direction_mask, "•"), style)

    def draw_jump(self, direction_mask: int, style: Style) -> None:
        """Draw the dashed line of a jump. It turns at the right edge, to stay clear of the path."""
        edge_x = self.width - 1
        if direction_mask & _LEFT:
            start_x = 0
        elif direction_mask & JUMP_ENDPOINT:
            start_x = self.center_x + 1
        else:
            start_x = edge_x
        end_x = self.zoom.width if direction_mask & _RIGHT else edge_x
        self.draw_text(start_x, self.center_y, "┄" * (end_x - start_x), style)

        start_y = 0 if direction_mask & _UP else self.center_y
        end_y = self.zoom.height if direction_mask & _DOWN else self.center_y + 1
        for y in range(start_y, end_y):
            self.draw_text(edge_x, y, "┆", style)

        joint_mask = direction_mask & (_UP | _RIGHT | _DOWN | _LEFT)
        if direction_mask & JUMP_ENDPOINT:
            joint_mask |= _LEFT  # towards the center
        joint = _JOINT_GLYPHS.get(joint_mask, "━").translate(_TO_THIN_GLYPHS)
        self.draw_text(edge_x, self.center_y, joint, style)

    def to_segments(self) -> RenderedCell:
        """Return the rows of the canvas, with one segment for each run of equal style."""
        return tuple(
            tuple(
                Segment("".join(character for character, _ in run), style)
                for style, run in groupby(row, key=itemgetter(1))
            )
            for row in self._rows
        )
