"""Lay out a chart as terminal text: a title and legend, the plot area, and labelled axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from rich.style import Style
from rich.text import Text

from tdtui.agent.types import Floats
from tdtui.render.chart import (
    Chart,
    Series,
    collect_x_values,
    compute_y_range,
    format_tick,
    generate_tick_intervals,
    is_log_spaced,
    smooth_series,
)
from tdtui.render.plot_canvas import Canvas, YAxis
from tdtui.text import expand_symbols, to_ascii, to_single_line

UNICODE_MARKERS = "●■▲◆×○□△◇★"
ASCII_MARKERS = "ox+*#%=@&$"
MAX_SERIES = len(UNICODE_MARKERS)
MIN_WIDTH = 24
MIN_HEIGHT = 5
MIN_HEIGHT_FOR_TICK_ROW = 12  # a lower plot has its x tick labels inside the axis line
SMOOTHING_COLUMNS = 7
LEGEND_GAP = "   "


@dataclass(frozen=True)
class _XAxis:
    """Maps x to the range from 0 to 1. On a log axis, `start` and `end` are logarithms."""

    start: float
    end: float
    is_logarithmic: bool

    @classmethod
    def from_values(cls, x: Floats, *, is_sweep: bool) -> Self:
        if not is_sweep:
            return cls(min(x[0], 0), x[-1], is_logarithmic=False)
        if is_log_spaced(x):
            log_x = np.log(x)
            return cls(log_x[0], log_x[-1], is_logarithmic=True)
        return cls(x[0], x[-1], is_logarithmic=False)

    def normalize(self, x: Floats) -> Floats:
        positions = np.log(x) if self.is_logarithmic else x
        return (positions - self.start) / (self.end - self.start or 1)

    def choose_round_ticks(self, width: int) -> Floats:
        """Return multiples of a round integer, whose labels fit in `width` columns."""
        columns_per_tick = len(format_tick(round(self.end))) + 6
        min_interval = max(1, (self.end - self.start) * columns_per_tick / width)
        interval = next(filter(float.is_integer, generate_tick_intervals(min_interval)))
        # The last point may be the center of a bucket, just short of a round number.
        last_multiple = self.end * 1.002 // interval
        return interval * np.arange(math.ceil(self.start / interval), last_multiple + 1)


def render_plot(
    chart: Chart,
    width: int,
    height: int,
    *,
    ascii_only: bool = False,
    axis_style: str | Style = "dim",
    background: str | None = None,
) -> list[Text]:
    """Return exactly `height` lines of `width` cells, which show up to `MAX_SERIES` series.

    Unless the chart is a sweep, curves are smoothed over a few columns, and far outliers at their
    start are clipped, which the title reports. Confidence bands are tinted if the `background`
    color is given, and dotted otherwise.
    """
    if not chart.series or width < MIN_WIDTH or height < MIN_HEIGHT:
        return [Text(" " * width) for _ in range(height)]
    lines = _PlotLayout(chart, width, height, ascii_only, axis_style, background).render_lines()
    for line in lines:
        line.truncate(width, overflow="crop", pad=True)
    return lines


class _PlotLayout:
    """Divides the space of one plot among its heading, its canvas and its axes."""

    def __init__(
        self,
        chart: Chart,
        width: int,
        height: int,
        ascii_only: bool,
        axis_style: str | Style,
        background: str | None,
    ) -> None:
        self._chart = chart
        self._width = width
        self._height = height
        self._ascii_only = ascii_only
        self._axis_style = axis_style
        self._background = background
        self._markers = ASCII_MARKERS if ascii_only else UNICODE_MARKERS
        self._x_axis_rows = 2 if height >= MIN_HEIGHT_FOR_TICK_ROW else 1
        self._series = chart.series[:MAX_SERIES]
        if not chart.is_sweep:
            window_count = width // SMOOTHING_COLUMNS
            self._series = [smooth_series(series, window_count) for series in self._series]
        self._x_values = collect_x_values(self._series)
        self._x_axis = _XAxis.from_values(self._x_values, is_sweep=chart.is_sweep)

    def render_lines(self) -> list[Text]:
        heading, y_axis = self._fit_heading_and_y_axis()
        x_label = self._sanitize_label(self._chart.x_label)[: self._width // 3]
        y_labels = y_axis.format_labels()
        label_width = min(max(map(len, [*y_labels, x_label])), self._width // 2)

        canvas = self._draw_canvas(self._width - label_width - 2, y_axis)
        rows = canvas.render_rows()
        self._mark_map_changes(canvas, rows)
        body = []
        for label, row in zip(y_labels, rows, strict=True):
            axis_glyph = "┤" if label else "│"
            prefix = self._convert_glyphs(f"{label:>{label_width}} {axis_glyph}")
            body.append(Text.assemble((prefix, self._axis_style), row))

        x_axis_lines = _format_x_axis(
            x_label.rjust(label_width), self._locate_ticks(canvas), canvas.width, self._x_axis_rows
        )
        footer = [Text(self._convert_glyphs(line), self._axis_style) for line in x_axis_lines]
        return [*heading, *body, *footer]

    def _sanitize_label(self, text: str) -> str:
        text = to_single_line(text)
        return to_ascii(expand_symbols(text)) if self._ascii_only else text

    def _convert_glyphs(self, text: str) -> str:
        return to_ascii(text) if self._ascii_only else text

    def _fit_heading_and_y_axis(self) -> tuple[list[Text], YAxis]:
        # The title reports what the y axis clips, and the axis gets the rows that the heading
        # leaves. So the two are computed alternately, starting from a heading of one row.
        low, high = compute_y_range(self._series, clip_outliers=not self._chart.is_sweep)
        available_rows = self._height - self._x_axis_rows
        y_axis = YAxis.from_range(low, high, available_rows - 1)
        for _ in range(2):
            heading = self._render_heading(y_axis)
            y_axis = YAxis.from_range(low, high, available_rows - len(heading))
        return heading, y_axis

    def _render_heading(self, y_axis: YAxis) -> list[Text]:
        chart = self._chart
        title = chart.y_label + _describe_clipping(self._series, y_axis)
        if chart.map_change_steps:
            title += "  ┆new map"
        legend_entries = [
            Text(f"{marker} {self._sanitize_label(series.label)}", series.style)
            for marker, series in zip(self._markers, self._series, strict=False)
        ]
        return _arrange_heading(
            Text(self._sanitize_label(title), self._axis_style),
            legend_entries,
            series_count=len(chart.series),
            width=self._width,
            max_rows=max(1, self._height // 4),
        )

    def _draw_canvas(self, width: int, y_axis: YAxis) -> Canvas:
        canvas = Canvas(width, y_axis, self._ascii_only, self._background)
        for marker, series in zip(self._markers, self._series, strict=False):
            canvas.add_series(
                replace(series, x=self._x_axis.normalize(series.x)),
                marker,
                mark_every_point=self._chart.is_sweep or len(series.x) == 1,
            )
        return canvas

    def _mark_map_changes(self, canvas: Canvas, rows: list[Text]) -> None:
        """Draw a dashed line through the empty cells of `rows` at each map change."""
        dash = self._convert_glyphs("┆")
        positions = self._x_axis.normalize(np.array(self._chart.map_change_steps))
        for column in canvas.to_columns(positions):
            for row in rows:
                if row.plain[column] == " ":
                    row.plain = f"{row.plain[:column]}{dash}{row.plain[column + 1 :]}"

    def _locate_ticks(self, canvas: Canvas) -> dict[int, str]:
        """Return the labels of the x ticks by column."""
        ticks = self._x_values
        if not self._chart.is_sweep:
            ticks = self._x_axis.choose_round_ticks(canvas.width)
        columns = canvas.to_columns(self._x_axis.normalize(ticks))
        return dict(zip(columns, map(format_tick, ticks), strict=True))


def _describe_clipping(series: Sequence[Series], y_axis: YAxis) -> str:
    """Return a note with the extreme values of `series` that lie outside `y_axis`, or ""."""
    y = np.concatenate([line.y[np.isfinite(line.y)] for line in series])
    row_offsets = y_axis.to_row_offsets(y)
    extremes = []
    if (row_offsets > y_axis.row_count).any():
        extremes.append(f"↓ to {_format_three_digits(y.min())}")
    if (row_offsets < 0).any():
        extremes.append(f"↑ to {_format_three_digits(y.max())}")
    return f" (runs off {', '.join(extremes)})" if extremes else ""


def _format_three_digits(value: float) -> str:
    return format_tick(float(f"{value:.3g}"))


def _arrange_heading(
    title: Text, legend_entries: list[Text], *, series_count: int, width: int, max_rows: int
) -> list[Text]:
    """Return the title with the legend on its right, or above it if they do not fit on one row.

    The last legend entries are replaced by their count until the heading fits in `max_rows`.
    """
    for entry_count in range(len(legend_entries), -1, -1):
        entries = legend_entries[:entry_count]
        if entry_count < series_count:
            entries.append(Text(f"+{series_count - entry_count} more", title.style))
        legend = Text(LEGEND_GAP).join(entries)
        padding = width - title.cell_len - legend.cell_len
        if padding >= len(LEGEND_GAP):
            return [Text.assemble(title, " " * padding, legend)]
        rows = [*_wrap_legend(entries, width), title]
        if len(rows) <= max_rows:
            return rows
    return [title]


def _wrap_legend(entries: list[Text], width: int) -> list[Text]:
    rows = [entries[0]]
    for entry in entries[1:]:
        if rows[-1].cell_len + len(LEGEND_GAP) + entry.cell_len <= width:
            rows[-1] = Text(LEGEND_GAP).join([rows[-1], entry])
        else:
            rows.append(entry)
    return rows


def _format_x_axis(label: str, ticks: dict[int, str], width: int, row_count: int) -> list[str]:
    """Return the axis line and its tick labels, in 1 or 2 rows. Overlapping ticks are omitted."""
    is_inline = row_count == 1
    axis_cells = ["─"] * width
    label_cells = axis_cells if is_inline else [" "] * width
    padding = " " if is_inline else ""
    first_free_column = 0
    for column, tick_label in ticks.items():
        text = padding + tick_label
        if column < width - 1:
            text += padding
        left = min(max(column - len(text) // 2, 0), width - len(text))
        if left >= first_free_column:
            axis_cells[column] = "┬"
            label_cells[left : left + len(text)] = text
            first_free_column = left + len(text) + 2
    if is_inline:
        return [f"{label} └{''.join(axis_cells)}"]
    return [f"{' ' * len(label)} └{''.join(axis_cells)}", f"{label}  {''.join(label_cells)}"]
