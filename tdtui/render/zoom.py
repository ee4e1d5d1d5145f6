"""Zoom levels: the size of a grid cell on screen, and how much detail it shows."""

from typing import Literal, NamedTuple, get_args

from tdtui.world.model import World

ZoomLevel = Literal["numbers", "arrows", "value", "arrow", "character"]
ZOOM_LEVELS: tuple[ZoomLevel, ...] = get_args(ZoomLevel)  # from most to least detailed
ZOOM_LEVEL_DESCRIPTIONS: dict[ZoomLevel, str] = {
    "numbers": "every Q of a cell",
    "arrows": "an arrow for each move, sized by its value",
    "value": "each cell's value and greedy move",
    "arrow": "one arrow a cell",
    "character": "one character a cell",
}


class Size(NamedTuple):
    """A size in terminal columns and rows."""

    width: int
    height: int


class Zoom(NamedTuple):
    """A zoom level, and the size of one grid cell in terminal columns and rows."""

    level: ZoomLevel
    width: int
    height: int

    @property
    def is_staggered(self) -> bool:
        """Whether values fill their cells' width, and so alternate above and below the arrows."""
        return self == _STAGGERED_ZOOM


_STAGGERED_ZOOM = Zoom("value", 3, 3)  # only for a map of one row
_MIN_CELL_SIZES: dict[ZoomLevel, Size] = {
    "numbers": Size(16, 3),
    "arrows": Size(8, 3),
    "value": Size(4, 2),
    "arrow": Size(2, 1),
}
# The levels that are chosen automatically, in order of preference, and the cell size each needs.
_AUTOMATIC_LEVELS: dict[ZoomLevel, Size] = {
    "arrows": Size(13, 6),
    "value": _MIN_CELL_SIZES["value"],
    "arrow": _MIN_CELL_SIZES["arrow"],
}


def measure_margins(world: World) -> Size:
    """Return the width of the row labels, and the height of the column labels and wind labels."""
    last_row = world.shape[0] - 1
    return Size(len(str(last_row)) + 1, 2 if any(world.rules.wind) else 1)


def measure_grid(world: World, zoom: Zoom) -> Size:
    """Return the size of all of `world` at `zoom`, including its labels."""
    row_count, column_count = world.shape
    margins = measure_margins(world)
    return Size(margins.width + column_count * zoom.width, margins.height + row_count * zoom.height)


def compute_max_cell_size(shape: tuple[int, int], width: int, height: int) -> Size:
    """Return the largest roughly square cell with which `shape` (rows, columns) fits the area."""
    row_count, column_count = shape
    max_width = width // column_count
    max_height = height // row_count
    # A terminal character is about twice as high as it is wide.
    return Size(min(max_width, max_height * 9 // 4 + 3), min(max_height, max(1, max_width // 2)))


def choose_zoom(world: World, width: int, height: int, level: ZoomLevel | None = None) -> Zoom:
    """Return the zoom at which `world` fills `width` by `height`.

    If `level` is None, the level is chosen by the cell size. A given `level` that does not fit gets
    its minimum cell size.
    """
    margins = measure_margins(world)
    cell_size = compute_max_cell_size(world.shape, width - margins.width, height - margins.height)
    is_narrow_row = world.shape[0] == 1 and cell_size.width == _STAGGERED_ZOOM.width
    fits_staggered = is_narrow_row and height - margins.height >= _STAGGERED_ZOOM.height
    if fits_staggered and level in (None, _STAGGERED_ZOOM.level):
        return _STAGGERED_ZOOM
    if level is None:
        level = _choose_level(cell_size)
    if level == "character":
        return Zoom(level, 1, 1)
    minimum = _MIN_CELL_SIZES[level]
    return Zoom(level, max(cell_size.width, minimum.width), max(cell_size.height, minimum.height))


def _choose_level(cell_size: Size) -> ZoomLevel:
    for level, required in _AUTOMATIC_LEVELS.items():
        if cell_size.width >= required.width and cell_size.height >= required.height:
            return level
    return "character"
