"""Render charts and grids as PNG or SVG. This module imports Matplotlib, which is optional."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator

from tdtui.agent.policy import compute_greedy_mask
from tdtui.agent.types import Floats, Integers
from tdtui.analysis.table_metrics import compute_state_errors
from tdtui.render.chart import Chart, collect_x_values, compute_y_range, format_tick, is_log_spaced
from tdtui.render.grid import MAX_PRINTED_LAYERS, Scene, list_path_layers
from tdtui.render.numbers import NumberFormat, format_number
from tdtui.render.summary import describe_layer
from tdtui.world.model import World
from tdtui.world.moves import MOVE_OFFSETS

DPI = 150
MARKERS = "os^DXvP*hp"
MAX_LEGEND_ENTRIES = 20
MAX_LOG_TICKS = 10
MAX_GRIDS_PER_ROW = 3
COLORBAR_INCHES = 1.0
MAX_ANNOTATED_SIDE = 24  # a grid with more rows or columns has only colors

_TILE_COLORS = {"wall": "#6b6b7b", "goal": "#a8dba8", "pit": "#f2b3b3", "cliff": "#f2b3b3"}
_COLORMAP_NAMES = {"value": "Blues", "visits": "YlGnBu", "error": "Oranges"}  # by view
_OTHER_TILE_COLOR = "#e3d7f2"
_NO_VALUE_COLOR = "#fafafa"
_BORDER_COLOR = "#888888"
_GRID_LINE_COLOR = "#cccccc"
_ARROW_COLOR = "#b3481a"
RC_PARAMS: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a world's name may contain dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",
}


def render_chart_figure(chart: Chart, title: str, file_format: str) -> bytes:
    """Return an image file of `chart`. `file_format` is "png" or "svg"."""
    with rc_context(RC_PARAMS):
        figure = Figure(figsize=(8, 4.5), dpi=DPI, layout="constrained")
        axes = figure.add_subplot(xlabel=chart.x_label, ylabel=chart.y_label)
        axes.set_title(textwrap.fill(title, 80), loc="left", fontsize="medium")
        axes.grid(axis="y", alpha=0.25)
        _draw_series(axes, chart)
        for step in chart.map_change_steps:
            axes.axvline(step, color="grey", linestyle=":", linewidth=1)
            axes.annotate(
                " new map", (step, 0.95), xycoords=("data", "axes fraction"), color="grey"
            )
        _set_axis_scales(axes, chart)
        legend_lines = axes.lines[: min(len(chart.series), MAX_LEGEND_ENTRIES)]
        figure.legend(handles=legend_lines, loc="outside right center", frameon=False)
        return encode_figure(figure, file_format)


def _draw_series(axes: Axes, chart: Chart) -> None:
    for series, marker in zip(chart.series, cycle(MARKERS)):
        color = str(series.style)
        lower = series.y - series.margin
        upper = series.y + series.margin
        axes.fill_between(series.x, lower, upper, color=color, alpha=0.2, linewidth=0)
        axes.plot(
            series.x,
            series.y,
            color=color,
            label=series.label,
            marker=marker,
            markevery=1 if chart.is_sweep else max(1, len(series.x) // 10),
            markersize=5,
            linewidth=1.3,
        )


def _set_axis_scales(axes: Axes, chart: Chart) -> None:
    x = collect_x_values(chart.series)
    if chart.is_sweep and is_log_spaced(x):
        ticks = x[:: math.ceil(len(x) / MAX_LOG_TICKS)]
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(ticks, map(format_tick, ticks))
    low, high = compute_y_range(chart.series, clip_outliers=not chart.is_sweep)
    padding = (high - low) / 25
    axes.set_ylim(low - padding, high + padding)
    if any(((series.y < low) | (series.y > high)).any() for series in chart.series):
        axes.set_ylabel(f"{chart.y_label} (the start is clipped)")


def render_layers_figure(scene: Scene, title: str, file_format: str) -> bytes:
    """Return an image file of the layers that the path of `scene` visits, with one color scale."""
    world = scene.world
    panels = []
    for layer in list_path_layers(world, scene.path)[:MAX_PRINTED_LAYERS]:
        caption = describe_layer(world, layer) if len(world.layers) > 1 else ""
        panels.append((caption, replace(scene, layer=layer)))
    return render_grids_figure(panels, title, file_format, shares_scale=True)


def render_grids_figure(
    scenes: Sequence[tuple[str, Scene]], title: str, file_format: str, *, shares_scale: bool = False
) -> bytes:
    """Return an image file of `scenes`, each under its name. `file_format` is "png" or "svg".

    With `shares_scale`, the scenes have one color scale, which a color bar shows.
    """
    subplot_columns = min(len(scenes), MAX_GRIDS_PER_ROW)
    subplot_rows = math.ceil(len(scenes) / subplot_columns)
    _, first_scene = scenes[0]
    row_count, column_count = first_scene.world.shape
    # These sizes are in inches, and each heading takes 0.4.
    grid_width = min(9 / subplot_columns, max(4.0, 0.6 * column_count))
    grid_height = min(grid_width * row_count / column_count, 8)
    width = grid_width * subplot_columns
    height = (grid_height + 0.4) * subplot_rows + 0.4
    shared_scale = None
    if shares_scale:
        shared_scale = _build_color_scale([scene for _, scene in scenes])
        width += COLORBAR_INCHES
    title_lines = [
        line for part in title.split("\n") for line in textwrap.wrap(part, int(11 * width))
    ]
    height += 0.2 * (len(title_lines) - 1)
    with rc_context(RC_PARAMS):
        layout = ConstrainedLayoutEngine(wspace=0.06)
        figure = Figure(figsize=(width, height), dpi=DPI, layout=layout)
        figure.suptitle("\n".join(title_lines), fontsize="medium")
        for subplot_number, (name, scene) in enumerate(scenes, 1):
            axes = figure.add_subplot(subplot_rows, subplot_columns, subplot_number)
            axes.set_title(name, fontsize="medium")
            _draw_scene(axes, scene, shared_scale or _build_color_scale([scene]), grid_width)
        if shared_scale:
            _draw_colorbar(figure, shared_scale, first_scene.view)
        return encode_figure(figure, file_format)


def _list_layer_states(scene: Scene) -> Integers:
    row_count, column_count = scene.world.shape
    return scene.world.get_state(0, 0, scene.layer) + np.arange(row_count * column_count)


def _compute_cell_values(scene: Scene) -> Floats:
    """Return the number that the view of `scene` has in each cell, or NaN if it has none."""
    states = _list_layer_states(scene)
    has_value = scene.world.model.active[states]
    if scene.view == "error":
        assert scene.solution
        exact = scene.solution.q if scene.policy is None else scene.solution.v[:, None]
        values = compute_state_errors(scene.q[states], exact[states])
    elif scene.view == "visits":
        assert scene.visits is not None
        values = scene.visits[states].sum(axis=1)
        has_value &= values > 0
    else:
        values = scene.q[states].max(axis=1)
        if scene.visits is not None and scene.policy is None:
            has_value &= scene.visits[states].any(axis=1)
    return np.where(has_value & np.isfinite(values), values, np.nan)


def _build_color_scale(scenes: Sequence[Scene]) -> ScalarMappable:
    """Return the colors for the cell values of `scenes`. Visits have a logarithmic scale."""
    view = scenes[0].view
    values = np.concatenate([_compute_cell_values(scene) for scene in scenes])
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (1, 1)
    if view == "error":
        low = 0
    if high == low:
        high = low + max(1, abs(low))
    norm = LogNorm(low, high) if view == "visits" else Normalize(low, high)
    # Black text must stay readable on the darkest shade, if the cells have any text.
    darkest = 0.5 if max(scenes[0].world.shape) <= MAX_ANNOTATED_SIDE else 1.0
    shades = colormaps[_COLORMAP_NAMES[view]](np.linspace(0.1, darkest, 256))
    return ScalarMappable(norm, ListedColormap(shades))


def _draw_colorbar(figure: Figure, scale: ScalarMappable, label: str) -> None:
    # The default labels of a logarithmic scale are math text, which is disabled.
    colorbar = figure.colorbar(scale, ax=figure.axes, label=label, shrink=0.8, format="{x:,.7g}")
    if isinstance(scale.norm, LogNorm):
        colorbar.locator = LogLocator(subs=(1, 3))
        colorbar.minorticks_off()


def _draw_scene(axes: Axes, scene: Scene, scale: ScalarMappable, width_inches: float) -> None:
    """Draw the map of `scene` with its numbers and greedy actions. The arrays are by cell."""
    world = scene.world
    row_count, column_count = world.shape
    states = _list_layer_states(scene)
    values = _compute_cell_values(scene)
    has_value = ~np.isnan(values)

    colors = _compute_tile_colors(world, states)
    if has_value.any():
        colors[has_value] = scale.to_rgba(values[has_value])
    axes.imshow(colors.reshape(row_count, column_count, 4))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=_BORDER_COLOR)
    if max(row_count, column_count) > MAX_ANNOTATED_SIDE:
        return

    row_edges = np.arange(row_count + 1) - 0.5
    column_edges = np.arange(column_count + 1) - 0.5
    axes.hlines(row_edges, -0.5, column_count - 0.5, _GRID_LINE_COLOR, linewidth=0.6)
    axes.vlines(column_edges, -0.5, row_count - 0.5, _GRID_LINE_COLOR, linewidth=0.6)
    font_size = min(11.0, 15 * width_inches / column_count)
    number_format = NumberFormat.from_values(values[has_value], 5)
    preferences = scene.q if scene.policy is None else scene.policy
    is_greedy = compute_greedy_mask(preferences[states])
    for cell, state in enumerate(states.tolist()):
        y, x = world.cell(state)
        if has_value[cell]:
            # Visit counts differ too much in size to share a suffix.
            value = values[cell]
            text = format_number(value, 4) if scene.view == "visits" else number_format(value)
            axes.text(x, y, text, ha="center", va="center", size=font_size)
        _draw_tile_character(axes, world, state, font_size)
        if has_value[cell] and not is_greedy[cell].all():
            for action in np.flatnonzero(is_greedy[cell]):
                _draw_arrow(axes, x, y, MOVE_OFFSETS[world.rules.directions[action]], font_size)


def _compute_tile_colors(world: World, states: Integers) -> Floats:
    """Return the RGBA color that each of `states` has if it shows no number."""
    tile_colors = [
        to_rgba(_TILE_COLORS.get(tile.kind, _OTHER_TILE_COLOR)) for tile in world.layers.tiles
    ]
    colors: Floats = world.layers.expand_to_states(tile_colors)[states]
    colors[world.model.active[states]] = to_rgba(_NO_VALUE_COLOR)
    return colors


def _draw_tile_character(axes: Axes, world: World, state: int, font_size: float) -> None:
    """Label a special tile: in the corner if the cell can have a value, or else in the center."""
    tile = world.get_tile(state)
    if tile.kind == "floor" or (tile.kind == "wall" and not tile.needs):
        return
    y, x = world.cell(state)
    if tile.kind != "wall" and world.model.active[state]:
        axes.text(x - 0.45, y - 0.45, tile.character, va="top", size=font_size, weight="bold")
    else:
        axes.text(x, y, tile.character, ha="center", va="center", size=font_size, weight="bold")


def _draw_arrow(axes: Axes, x: int, y: int, move: tuple[int, int], font_size: float) -> None:
    """Draw a triangle at the edge of a cell in the direction of `move`, or a dot for staying."""
    dy, dx = move
    marker: Any = "."
    position = (float(x), y + 0.22)
    if dx or dy:
        marker = (3, 0, np.degrees(np.arctan2(-dx, -dy)))  # sides, polygon style, rotation
        position = (x + 0.4 * dx, y + 0.36 * dy)
    axes.plot(*position, marker=marker, markersize=0.7 * font_size, color=_ARROW_COLOR)


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Return the image file of `figure`. `file_format` is "png" or "svg"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format)
    return buffer.getvalue()
