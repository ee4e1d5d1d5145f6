"""Rasterize the series of a terminal plot: lines, confidence bands and markers.

Each character cell is divided into 2 × 2 pixels, which the quadrant block characters show.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Self

import numpy as np
from numpy.typing import NDArray
from rich.color import Color, blend_rgb
from rich.style import Style
from rich.text import Text

from tdtui.agent.types import Floats, Integers
from tdtui.render.chart import Series, format_tick, generate_tick_intervals

# Braille patterns would have more pixels, but many terminal fonts lack them.
QUADRANT_GLYPHS = " ▘▝▀▖▌▞▛▗▚▐▜▄▙▟█"  # indexed by the sum of `PIXEL_BITS`
PIXEL_BITS = np.array([[1, 2], [4, 8]])
PIXELS_PER_ROW, PIXELS_PER_COLUMN = PIXEL_BITS.shape
MARKER_SPACING = 16  # columns
BAND_OPACITY = 0.18
MIN_DOTTED_COVERAGE = 0.6  # a cell gets a dot if the band covers more of it than this
DOTTED_BAND_STYLE = Style(dim=True, bold=False)

_Cell = tuple[int, int]  # row, column


@dataclass(frozen=True)
class YAxis:
    """A y axis whose row centers are multiples of `row_height`, so that ticks align with rows."""

    top_level: int  # the center of the top row, as a multiple of `row_height`
    row_count: int
    row_height: float  # in units of y
    rows_per_tick: int

    @classmethod
    def from_range(cls, low: float, high: float, row_count: int) -> Self:
        """Return the axis of highest resolution that has round ticks and spans `low` to `high`."""
        candidates = []
        for rows_per_tick in _list_tick_spacings(row_count):
            for interval in generate_tick_intervals((high - low) / row_count * rows_per_tick):
                row_height = interval / rows_per_tick
                low_level = math.floor(low / row_height + 0.5)
                high_level = math.ceil(high / row_height - 0.5)
                unused_rows = row_count - 1 - (high_level - low_level)
                if unused_rows < 0:
                    continue
                top_level = high_level + unused_rows // 2
                if low >= 0:  # non-negative data gets no rows below 0
                    top_level = max(top_level, row_count - 1)
                candidates.append(cls(top_level, row_count, row_height, rows_per_tick))
                break
        return min(candidates, key=lambda axis: axis.row_height)

    def to_row_offsets(self, y: Floats) -> Floats:
        """Return the distance of each `y` below the top edge, in rows."""
        return self.top_level + 0.5 - y / self.row_height

    def format_labels(self) -> list[str]:
        """Return the label of each row from the top, which is "" if the row has no tick."""
        return [
            format_tick(level * self.row_height) if level % self.rows_per_tick == 0 else ""
            for level in range(self.top_level, self.top_level - self.row_count, -1)
        ]


def _list_tick_spacings(row_count: int) -> tuple[int, ...]:
    """Return the numbers of rows between ticks that suit an axis of `row_count` rows."""
    if row_count < 4:
        return (1,)
    if row_count < 8:
        return (2,)
    if row_count < 12:
        return (2, 3)
    return (3, 4)


@dataclass(frozen=True, eq=False)
class _Layer:
    """One rasterized series."""

    style: Style
    marker: str
    line_bits: Integers  # [row, column]: an index into `QUADRANT_GLYPHS`
    band_coverage: Floats  # [row, column]: the fraction of the cell inside the band
    row_offsets: Floats  # by column: the line's distance below the top edge
    marker_cells: list[_Cell] | None  # None lets the canvas choose them


class Canvas:
    """The plot area, `width` columns wide. Bands are tinted if `background` is a color."""

    def __init__(self, width: int, y_axis: YAxis, ascii_only: bool, background: str | None) -> None:
        self.width = width
        self._y_axis = y_axis
        self._ascii_only = ascii_only
        self._background = background
        self._layers: list[_Layer] = []

    def to_columns(self, x: Floats) -> list[int]:
        """Return the column of each `x`, which ranges from 0 to 1."""
        return [int(pixel) // PIXELS_PER_COLUMN for pixel in self._to_pixel_columns(x)]

    @np.errstate(all="ignore")
    def add_series(self, series: Series, marker: str, *, mark_every_point: bool) -> None:
        """Rasterize `series`, whose x ranges from 0 to 1."""
        y_axis = self._y_axis
        y = self._resample_to_pixels(series.x, series.y)
        margins = self._resample_to_pixels(series.x, series.margin)
        pixel_offsets = PIXELS_PER_ROW * y_axis.to_row_offsets(y)
        pixel_rows = np.arange(PIXELS_PER_ROW * y_axis.row_count)[:, None]
        is_on_line = _rasterize_line(pixel_offsets, pixel_rows)
        pixel_margins = PIXELS_PER_ROW * margins / y_axis.row_height
        is_in_band = abs(pixel_rows + 0.5 - pixel_offsets) <= pixel_margins
        layer = _Layer(
            style=Style.parse(str(series.style)),
            marker=marker,
            line_bits=(_group_by_cell(is_on_line) * PIXEL_BITS[:, None, :]).sum(axis=(1, 3)),
            band_coverage=_group_by_cell(is_in_band).mean(axis=(1, 3)),
            row_offsets=pixel_offsets.reshape(-1, PIXELS_PER_COLUMN).mean(axis=1) / PIXELS_PER_ROW,
            marker_cells=self._locate_points(series) if mark_every_point else None,
        )
        self._layers.append(layer)

    def render_rows(self) -> list[Text]:
        """Return the rows of the plot area, from the top."""
        shape = (self._y_axis.row_count, self.width)
        glyphs = np.full(shape, " ")
        styles = np.full(shape, Style(), object)
        backgrounds = np.full(shape, None, object)
        has_line = np.array([layer.line_bits != 0 for layer in self._layers])
        self._draw_bands(glyphs, styles, backgrounds)
        self._draw_lines(glyphs, styles, has_line)
        self._draw_markers(glyphs, styles, has_line.sum(axis=0))

        rows = []
        for cells in np.stack([glyphs, styles, backgrounds], axis=-1).tolist():
            row = Text()
            for (style, background), span in groupby(cells, key=lambda cell: cell[1:]):
                row.append("".join(glyph for glyph, *_ in span), style + Style(bgcolor=background))
            rows.append(row)
        return rows

    def _to_pixel_columns(self, x: Floats) -> Integers:
        return np.array(np.rint(np.minimum(x, 1) * (PIXELS_PER_COLUMN * self.width - 1)), np.int64)

    def _resample_to_pixels(self, x: Floats, values: Floats) -> Floats:
        """Return for each pixel column the mean of its `values`, or else an interpolated value."""
        pixel_columns, groups = np.unique(self._to_pixel_columns(x), return_inverse=True)
        sums = np.bincount(groups, np.where(np.isfinite(values), values, np.nan))
        means = sums / np.bincount(groups)
        all_pixel_columns = np.arange(PIXELS_PER_COLUMN * self.width)
        return np.interp(all_pixel_columns, pixel_columns, means, left=np.nan, right=np.nan)

    def _locate_points(self, series: Series) -> list[_Cell]:
        points = zip(self._y_axis.to_row_offsets(series.y), self.to_columns(series.x), strict=True)
        row_count = self._y_axis.row_count
        return sorted({(int(row), column) for row, column in points if 0 <= row < row_count})

    def _draw_bands(
        self,
        glyphs: NDArray[np.str_],
        styles: NDArray[np.object_],
        backgrounds: NDArray[np.object_],
    ) -> None:
        for layer in self._layers:
            if self._background and layer.style.color:
                for cell in zip(*np.nonzero(layer.band_coverage), strict=True):
                    opacity = BAND_OPACITY * layer.band_coverage[cell]
                    background = backgrounds[cell] or self._background
                    backgrounds[cell] = _blend_colors(background, layer.style.color, opacity)
            else:
                is_dotted = layer.band_coverage > MIN_DOTTED_COVERAGE
                glyphs[is_dotted] = "." if self._ascii_only else "·"
                styles[is_dotted] = layer.style + DOTTED_BAND_STYLE

    def _draw_lines(
        self, glyphs: NDArray[np.str_], styles: NDArray[np.object_], has_line: NDArray[np.bool_]
    ) -> None:
        """Draw the lines, and arrows where they are clipped. `has_line` is [layer, row, column].

        Lines that share cells alternate every two columns, so that none hides another.
        """
        line_counts = has_line.sum(axis=0)
        ranks = has_line.cumsum(axis=0) - 1  # among the layers that have a line in the cell
        visible_rank = np.arange(self.width) // 2 % np.maximum(line_counts, 1)
        combined_bits = np.bitwise_or.reduce([layer.line_bits for layer in self._layers])
        up_arrow, down_arrow = "^v" if self._ascii_only else "↑↓"
        for index, layer in enumerate(self._layers):
            is_visible = has_line[index] & (ranks[index] == visible_rank)
            styles[is_visible] = layer.style
            if self._ascii_only:
                glyphs[is_visible] = layer.marker
            else:
                glyphs[is_visible] = [QUADRANT_GLYPHS[bits] for bits in combined_bits[is_visible]]
            is_above = layer.row_offsets < 0
            is_below = layer.row_offsets > self._y_axis.row_count
            for row, arrow, is_clipped in ((0, up_arrow, is_above), (-1, down_arrow, is_below)):
                has_arrow = is_clipped & (line_counts[row] == 0)
                glyphs[row, has_arrow] = arrow
                styles[row, has_arrow] = layer.style

    def _draw_markers(
        self, glyphs: NDArray[np.str_], styles: NDArray[np.object_], line_counts: Integers
    ) -> None:
        occupied_cells = set()
        for index, layer in enumerate(self._layers):
            cells = layer.marker_cells
            if cells is None:
                cells = self._choose_marker_cells(index, line_counts)
            for row, column in cells:
                direction = 1 if column < self.width // 2 else -1
                while (row, column) in occupied_cells:  # move inwards, next to the other markers
                    column += direction
                occupied_cells.add((row, column))
                if 0 <= column < self.width:
                    glyphs[row, column] = layer.marker
                    styles[row, column] = layer.style

    def _choose_marker_cells(self, layer_index: int, line_counts: Integers) -> list[_Cell]:
        """Return regularly spaced cells, preferring those that the line crosses alone and centered.

        Each period of columns is divided into one window for each layer.
        """
        row_offsets = self._layers[layer_index].row_offsets
        period = max(MARKER_SPACING, 4 * len(self._layers))
        window_width = period // len(self._layers)

        def compute_cost(cell: _Cell) -> float:
            _, column = cell
            return float(line_counts[cell] + abs(row_offsets[column] % 1 - 0.5))

        marker_cells = []
        for left in range(self.width - (layer_index + 1) * window_width, -window_width, -period):
            candidates = [
                (int(row_offsets[column]), column)
                for column in range(max(left, 0), left + window_width)
                if 0 <= row_offsets[column] < self._y_axis.row_count
            ]
            if candidates:
                marker_cells.append(min(candidates, key=compute_cost))
        return marker_cells


def _rasterize_line(pixel_offsets: Floats, pixel_rows: Integers) -> NDArray[np.bool_]:
    """Return the mask, shaped [pixel row, pixel column], of the line through `pixel_offsets`."""
    # Each pixel column extends halfway to its neighbors, so that a steep line has no gaps.
    padded = np.pad(pixel_offsets, 1, mode="edge")
    left_edges = (padded[:-2] + pixel_offsets) / 2
    right_edges = (padded[2:] + pixel_offsets) / 2
    tops = np.fmin(np.fmin(left_edges, right_edges), pixel_offsets)
    bottoms = np.fmax(np.fmax(left_edges, right_edges), pixel_offsets)
    centers = pixel_rows + 0.5
    return np.asarray(
        (pixel_rows == np.floor(pixel_offsets)) | ((tops < centers) & (centers <= bottoms))
    )


def _group_by_cell(pixels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Reshape a pixel mask to [row, pixel row in the cell, column, pixel column in the cell]."""
    return pixels.reshape(len(pixels) // PIXELS_PER_ROW, PIXELS_PER_ROW, -1, PIXELS_PER_COLUMN)


@lru_cache(maxsize=4096)
def _blend_colors(background: str, color: Color, opacity: float) -> str:
    return blend_rgb(Color.parse(background).get_truecolor(), color.get_truecolor(), opacity).hex
