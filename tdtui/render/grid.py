"""Render a world as a grid of labeled cells that show a value table and its policy."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.segment import Segment
from rich.text import Text

from tdtui.agent.types import Floats, Integers
from tdtui.analysis.greedy_path import GreedyPath
from tdtui.render.cell import (
    ARROW_BEST,
    NAMED_TILE_KINDS,
    NO_ARROW,
    CellContent,
    CellMarks,
    LabelSpan,
    compute_number_width,
    render_cell,
)
from tdtui.render.cell_canvas import RenderedCell, get_cell_center, has_cell_gap
from tdtui.render.numbers import NumberFormat, format_number
from tdtui.render.palette import Palette, get_stdout_palette
from tdtui.render.path_marks import build_path_marks
from tdtui.render.scene import WorldScene
from tdtui.render.shading import Shading, compute_shading, render_legend
from tdtui.render.summary import describe_layer
from tdtui.render.text import Line, apply_base_style, to_rich_text, wrap_parts
from tdtui.render.zoom import Zoom, choose_zoom, measure_margins
from tdtui.world.model import World

MAX_PRINTED_LAYERS = 4
_MAX_PRINTED_HEIGHT = 64  # terminal rows for each layer
_PREFERRED_PRINTED_HEIGHT = 22  # a larger zoom is used only if the grid stays within this

_MAX_CACHED_CELLS = 5000
_ARROW_SIZE_BITS = 3  # a cell's arrow sizes are packed into one number, with this many bits each
_ARROW_SIZE_MASK = (1 << _ARROW_SIZE_BITS) - 1
_NO_MARKS = CellMarks()
_SINGLE_CELL_SPAN = LabelSpan()

# (tile index, label span, *a row of `_build_cell_features`). It is a plain tuple, because one is
# built for each cell of each changed row.
_CellKey = tuple[Any, ...]


Scene = WorldScene[World]


class Viewport(NamedTuple):
    """The rows and columns of a map or a table that are visible."""

    rows: range
    columns: range

    def get_states(self, world: World, layer: int) -> Integers:
        """Return the state in `layer` of each visible cell, in row-major order."""
        row_starts = world.get_state(0, 0, layer) + np.array(self.rows) * world.shape[1]
        return np.ravel(np.add.outer(row_starts, self.columns))

    @property
    def center(self) -> tuple[int, int]:
        """The row and the column in the middle."""
        return self.rows[len(self.rows) // 2], self.columns[len(self.columns) // 2]

    def format_scroll_arrows(self, shape: tuple[int, int]) -> str:
        """Return an arrow for each side on which cells of `shape` extend beyond the viewport."""
        row_count, column_count = shape
        is_clipped_by_arrow = {
            "↑": self.rows.start > 0,
            "↓": self.rows.stop < row_count,
            "←": self.columns.start > 0,
            "→": self.columns.stop < column_count,
        }
        return " ".join(arrow for arrow, is_clipped in is_clipped_by_arrow.items() if is_clipped)


def fit_viewport(
    world: World,
    zoom: Zoom,
    width: int,
    height: int,
    focus: tuple[int, int],
    previous: Viewport | None = None,
) -> Viewport:
    """Return the viewport of `world` that fits `width` by `height` together with its labels.

    See `scroll_viewport` for `focus` and `previous`.
    """
    margins = measure_margins(world)
    return scroll_viewport(
        world.shape, zoom, width - margins.width, height - margins.height, focus, previous
    )


def scroll_viewport(
    shape: tuple[int, int],
    zoom: Zoom,
    width: int,
    height: int,
    focus: tuple[int, int],
    previous: Viewport | None,
) -> Viewport:
    """Return as many cells of a map of `shape` as fit `width` by `height`, including `focus`.

    `focus` is a (row, column). Scrolling resends the whole grid to the terminal, so the position of
    `previous` is kept until `focus` reaches its edge.
    """
    row_count, column_count = shape
    focus_row, focus_column = focus
    previous_rows, previous_columns = previous or (None, None)
    return Viewport(
        scroll_axis(row_count, height // zoom.height, focus_row, previous_rows),
        scroll_axis(column_count, width // zoom.width, focus_column, previous_columns),
    )


def scroll_axis(cell_count: int, capacity: int, focus: int, previous: range | None) -> range:
    """Return `capacity` of `cell_count` indices, including `focus`, and near `previous`."""
    length = max(1, min(cell_count, capacity))
    margin = 1 if length > 4 else 0
    if previous is not None and margin <= focus - previous.start < length - margin:
        start = previous.start
    else:
        start = focus - length // 2
    start = max(0, min(start, cell_count - length))
    return range(start, start + length)


class _Frame(NamedTuple):
    """What all cells share in one call of `GridRenderer.render_scene`."""

    scene: Scene
    zoom: Zoom
    shading: Shading
    number_format: NumberFormat


class _FrameValues(NamedTuple):
    """What a frame shows of the value table, which may have changed since."""

    frame: _Frame
    viewport: Viewport
    features: Floats

    def can_show(self, scene: Scene, zoom: Zoom, viewport: Viewport) -> bool:
        """Return whether these values are of the same cells and view as `scene` in `viewport`."""
        old = self.frame.scene
        is_same_table = old.world is scene.world and old.q is scene.q
        old_display = (old.view, old.layer, self.frame.zoom, self.viewport)
        return is_same_table and old_display == (scene.view, scene.layer, zoom, viewport)


class GridRenderer:
    """Renders scenes, and caches cells and rows between frames, since few of them change."""

    def __init__(self, palette: Palette) -> None:
        self.palette = palette
        self._cache_context: object = None  # the inputs that the cache keys do not include
        self._cell_cache: dict[_CellKey, RenderedCell] = {}  # only cells without marks
        self._row_cache: dict[tuple[object, ...], list[Line]] = {}  # only the last frame's rows
        self._last_values: _FrameValues | None = None

    def render_scene(
        self, scene: Scene, zoom: Zoom, viewport: Viewport, *, keep_values: bool = False
    ) -> tuple[list[Line], Shading]:
        """Render the cells of `scene` in `viewport`, with their row, column and wind labels.

        Return lines of equal width, and the shading, from which `render_legend` makes a legend.
        With `keep_values`, only the marks are updated if the last frame showed the same cells.
        """
        world = scene.world
        values = self._last_values
        if not (keep_values and values and values.can_show(scene, zoom, viewport)):
            values = self._last_values = self._compute_values(scene, zoom, viewport)
        frame = values.frame._replace(scene=replace(values.frame.scene, marks=scene.marks))

        lines = [_render_column_labels(world, zoom, viewport, self.palette)]
        lines += self._render_rows(frame, viewport, values.features)
        if any(world.rules.wind):
            lines.append(_render_wind_labels(world, zoom, viewport, self.palette))
        return lines, frame.shading

    def _compute_values(self, scene: Scene, zoom: Zoom, viewport: Viewport) -> _FrameValues:
        states = viewport.get_states(scene.world, scene.layer)
        is_active = scene.world.model.active[states]
        frame = _build_frame(scene, zoom, states, is_active, self.palette)
        self._invalidate_stale_caches(frame)
        return _FrameValues(frame, viewport, _build_cell_features(frame, states, is_active))

    def _invalidate_stale_caches(self, frame: _Frame) -> None:
        world = frame.scene.world
        context = (
            world.layers.tiles,
            world.rules.directions,
            measure_margins(world),
            frame.zoom,
            frame.shading.view,
            frame.number_format,
        )
        if context != self._cache_context or len(self._cell_cache) > _MAX_CACHED_CELLS:
            self._cache_context = context
            self._cell_cache = {}
            self._row_cache = {}

    def _render_rows(self, frame: _Frame, viewport: Viewport, features: Floats) -> list[Line]:
        """Render the visible rows of the map, and reuse those that match the last frame."""
        scene = frame.scene
        columns = slice(viewport.columns.start, viewport.columns.stop)
        layer_tile_indices = scene.world.layers.tile_indices[scene.layer]
        marks_by_row = _collect_visible_marks(scene, viewport)
        features_by_row = features.reshape(len(viewport.rows), len(viewport.columns), -1)
        previous_rows = self._row_cache
        self._row_cache = {}
        lines: list[Line] = []
        for row, row_features in zip(viewport.rows, features_by_row, strict=True):
            tile_indices = layer_tile_indices[row, columns]
            marks = marks_by_row[row]
            key = row, tile_indices.tobytes(), row_features.tobytes(), tuple(marks.items())
            row_lines = previous_rows.get(key)
            if row_lines is None:
                cells = self._render_row_cells(frame, tile_indices.tolist(), row_features, marks)
                row_lines = _join_row_cells(row, cells, scene.world, frame.zoom, self.palette)
            self._row_cache[key] = row_lines
            lines += row_lines
        return lines

    def _render_row_cells(
        self,
        frame: _Frame,
        tile_indices: list[int],
        features: Floats,
        marks_by_index: dict[int, CellMarks],
    ) -> list[RenderedCell]:
        label_spans = _iter_label_spans(tile_indices, frame.scene.world, frame.zoom)
        keys = list(zip(tile_indices, label_spans, *features.T.tolist(), strict=True))
        cells = [self._cell_cache.get(key) or self._render_cell(frame, key) for key in keys]
        for index, marks in marks_by_index.items():
            cells[index] = self._render_cell(frame, keys[index], marks)
        return cells

    def _render_cell(
        self, frame: _Frame, key: _CellKey, marks: CellMarks = _NO_MARKS
    ) -> RenderedCell:
        content = _build_cell_content(frame, key, marks)
        cell = render_cell(content, frame.zoom, self.palette, frame.shading.shades)
        if marks is _NO_MARKS:
            self._cell_cache[key] = cell
        return cell


def _build_frame(
    scene: Scene, zoom: Zoom, states: Integers, is_active: NDArray[np.bool_], palette: Palette
) -> _Frame:
    """Compute the shading of the visible `states`, and a number format that fits their values."""
    world = scene.world
    # An exit's value is only its reward, which may be far outside the range of the other values.
    is_exit_by_tile = np.array([tile.ends for tile in world.layers.tiles])
    is_exit = is_exit_by_tile[world.layers.tile_indices.take(states)]
    shading = compute_shading(
        scene.view,
        states,
        q=scene.q,
        policy=scene.policy,
        visits=scene.known_entries,
        solution=scene.solution,
        is_active=is_active,
        is_off_scale=is_exit,
        palette=palette,
    )
    shows_action_values = zoom.level == "numbers" and shading.action_values.size > 0
    values = shading.action_values if shows_action_values else shading.cell_values
    number_width = compute_number_width(zoom, world.rules.directions)
    number_format = NumberFormat.from_values(values[shading.has_value & ~is_exit], number_width)
    return _Frame(scene, zoom, shading, number_format)


def _build_cell_features(frame: _Frame, states: Integers, is_active: NDArray[np.bool_]) -> Floats:
    """Return one row for each cell, with only the numbers that affect it at the frame's zoom.

    Values are rounded as displayed, so that an invisible change still hits the caches.
    `_build_cell_content` unpacks the columns.
    """
    shading = frame.shading
    level = frame.zoom.level
    arrow_sizes = shading.arrow_sizes
    if level != "arrows":
        arrow_sizes = np.where(arrow_sizes == ARROW_BEST, ARROW_BEST, NO_ARROW)
    cell_count, action_count = arrow_sizes.shape
    packed_arrow_sizes = arrow_sizes @ (1 << _ARROW_SIZE_BITS * np.arange(action_count))
    if level in ("numbers", "arrows", "value"):
        cell_values = frame.number_format.round_values(shading.cell_values)
    else:
        cell_values = np.zeros(cell_count)
    is_value_below = (states % 2 == 1) & frame.zoom.is_staggered
    columns = [is_active, is_value_below, shading.shade_indices, packed_arrow_sizes]
    columns += [shading.has_value, cell_values]
    if level == "numbers":
        columns.append(frame.number_format.round_values(shading.action_values))
    return np.column_stack(columns)


def _build_cell_content(frame: _Frame, key: _CellKey, marks: CellMarks) -> CellContent:
    tile_index, label_span, is_active, is_value_below, shade, packed_sizes, *numbers = key
    has_value, value, *action_values = numbers
    world = frame.scene.world
    number_format = frame.number_format
    tile = world.layers.tiles[tile_index]
    directions = world.rules.directions
    arrow_sizes = tuple(
        (int(packed_sizes) >> (_ARROW_SIZE_BITS * action)) & _ARROW_SIZE_MASK
        for action in range(world.model.actions)
    )
    value_text = ""
    action_value_texts: tuple[str, ...] = ()
    # An unvisited cell shows its initial values while a target reads them.
    if has_value or (marks.read_actions and frame.scene.view == "value"):
        if tile.ends:  # the shared format was not fitted to exits
            value_text = format_number(value, number_format.width, 3)
        else:
            value_text = number_format(value)
        action_value_texts = tuple([number_format(action_value) for action_value in action_values])
    return CellContent(
        tile=tile,
        is_active=bool(is_active),
        directions=directions,
        shade=int(shade),
        arrow_sizes=arrow_sizes,
        value_text=value_text,
        action_value_texts=action_value_texts,
        marks=marks,
        shows_shade_digit=frame.shading.shows_shade_digits,
        label_span=label_span,
        is_value_below=bool(is_value_below),
    )


def _iter_label_spans(tile_indices: list[int], world: World, zoom: Zoom) -> Iterator[LabelSpan]:
    """Yield the span of each cell in a row. Adjacent equal tiles with no gap share one label."""
    for tile_index, run in groupby(tile_indices):
        tile = world.layers.tiles[tile_index]
        cell_count = len(list(run))
        shows_name = tile.kind in NAMED_TILE_KINDS and cell_count * zoom.width >= len(tile.name)
        if shows_name and not has_cell_gap(zoom):
            yield from (LabelSpan(index, cell_count) for index in range(cell_count))
        else:
            yield from repeat(_SINGLE_CELL_SPAN, cell_count)


def _collect_visible_marks(scene: Scene, viewport: Viewport) -> dict[int, dict[int, CellMarks]]:
    """Merge the scene's marks with its path, indexed by [map row][column within `viewport`]."""
    world = scene.world
    marks_by_state: dict[int, CellMarks] = {}
    if scene.path:
        marks_by_state = build_path_marks(
            world, scene.path, scene.layer, viewport.rows, viewport.columns
        )
    for state, marks in scene.marks.items():
        path_marks = marks_by_state.get(state, _NO_MARKS)
        marks_by_state[state] = marks._replace(
            path_mask=path_marks.path_mask,
            path_action=path_marks.path_action,
            jump_mask=path_marks.jump_mask,
        )
    marks_by_row: dict[int, dict[int, CellMarks]] = defaultdict(dict)
    for state, marks in marks_by_state.items():
        row, column = world.cell(state)
        if column in viewport.columns and world.get_layer(state) == scene.layer:
            marks_by_row[row][column - viewport.columns.start] = marks
    return marks_by_row


def _join_row_cells(
    row: int, cells: list[RenderedCell], world: World, zoom: Zoom, palette: Palette
) -> list[Line]:
    """Join the `cells` of a map row into terminal lines, with the number `row` on the left."""
    label_width = measure_margins(world).width - 1
    _, label_y = get_cell_center(zoom)
    if zoom.level == "value":
        label_y -= 1  # level with the values, which are above the center
    lines = []
    for y, cell_rows in enumerate(zip(*cells, strict=True)):
        label = str(row) if y == label_y else ""
        label_segment = Segment(f"{label:>{label_width}} ", palette.dim)
        lines.append([label_segment, *chain.from_iterable(cell_rows)])
    return lines


def _render_column_labels(world: World, zoom: Zoom, viewport: Viewport, palette: Palette) -> Line:
    digit_count = len(str(viewport.columns[-1]))
    stride = next(stride for stride in (1, 2, 5, 10) if stride * zoom.width > digit_count)
    labels = {column: str(column) for column in viewport.columns if column % stride == 0}
    return apply_base_style(palette.dim, _align_column_labels(labels, world, zoom, viewport))


def _render_wind_labels(world: World, zoom: Zoom, viewport: Viewport, palette: Palette) -> Line:
    labels = {}
    if viewport.columns.start == 0 and zoom.width > 3:
        labels[0] = "wind"  # replaced below if that column has wind
    for column in viewport.columns:
        if strength := world.rules.wind[column]:
            arrow = "↑" if strength > 0 else "↓"
            labels[column] = f"{arrow}{abs(strength)}"[: zoom.width]
    return apply_base_style(palette.curve, _align_column_labels(labels, world, zoom, viewport))


def _align_column_labels(
    labels: dict[int, str], world: World, zoom: Zoom, viewport: Viewport
) -> Line:
    """Return a line with each of `labels`, keyed by ascending column, centered on its column."""
    left_margin = measure_margins(world).width
    line_width = left_margin + len(viewport.columns) * zoom.width
    center_x, _ = get_cell_center(zoom)
    text = ""
    for column, label in labels.items():
        cell_x = left_margin + (column - viewport.columns.start) * zoom.width
        label_x = cell_x + max(0, center_x - len(label) // 2)
        if label_x + len(label) <= line_width:
            text = text.ljust(label_x) + label
    return [Segment(text.ljust(line_width))]


def render_grid_preview(scene: Scene, width: int, height: int, palette: Palette) -> list[Line]:
    """Render as much of `scene` as fits `width` by `height`, around its first start cell."""
    world = scene.world
    zoom = choose_zoom(world, width, height)
    viewport = fit_viewport(world, zoom, width, height, world.cell(world.model.starts[0]))
    lines, _ = GridRenderer(palette).render_scene(scene, zoom, viewport)
    return lines


def render_printable_grid(scene: Scene, width: int) -> Text:
    """Render `scene` for standard output: a grid and a legend for each layer of its path."""
    palette = get_stdout_palette()
    world = scene.world
    has_layers = len(world.layers) > 1
    zoom = choose_zoom(world, width, _PREFERRED_PRINTED_HEIGHT // (2 if has_layers else 1))
    if zoom.level == "character":  # a taller grid may allow wider cells
        zoom = choose_zoom(world, width, len(world.rows) + 2)
    start_cell = world.cell(world.model.starts[0])
    viewport = fit_viewport(world, zoom, width, _MAX_PRINTED_HEIGHT, start_cell)

    layers = list_path_layers(world, scene.path)
    lines: list[Line] = []
    for layer in layers[:MAX_PRINTED_LAYERS]:
        if lines:
            lines.append([])
        if has_layers:
            lines.append([Segment(describe_layer(world, layer), palette.label)])
        layer_scene = replace(scene, layer=layer)
        grid_lines, shading = GridRenderer(palette).render_scene(layer_scene, zoom, viewport)
        legend_parts = _render_printed_legend(scene, shading, viewport, palette)
        lines += grid_lines + wrap_parts(legend_parts, width, Segment("  "))
    omitted_count = len(layers) - MAX_PRINTED_LAYERS
    if omitted_count > 0:
        lines.append([Segment(f"The path goes on through {omitted_count} more.", palette.muted)])
    return to_rich_text(lines)


def _render_printed_legend(
    scene: Scene, shading: Shading, viewport: Viewport, palette: Palette
) -> list[Line]:
    parts = render_legend(shading, palette)
    if scene.path:
        parts.append([Segment("━━", palette.path), Segment(" greedy path", palette.muted)])
    row_count, column_count = scene.world.shape
    if (len(viewport.rows), len(viewport.columns)) != (row_count, column_count):
        parts.append([Segment(f"part of {row_count}×{column_count} cells", palette.muted)])
    return parts


def list_path_layers(world: World, path: GreedyPath | None) -> list[int]:
    """Return layer 0, and then the other layers that `path` visits, in order of first visit."""
    states = path.states if path else ()
    return list(dict.fromkeys([0, *map(world.get_layer, states)]))
