"""The pane that shows one run, and the choice of where its panels go."""

from typing import NamedTuple

from rich.segment import Segment
from textual.app import ComposeResult
from textual.containers import Container
from textual.geometry import Size

from tdtui.render.presenter import Presenter
from tdtui.render.text import Line
from tdtui.render.zoom import ZoomLevel
from tdtui.ui.view_state import RunView, describe_position
from tdtui.ui.widgets.base import LinesWidget
from tdtui.ui.widgets.cell_panel import CellPanel
from tdtui.ui.widgets.grid import GridView
from tdtui.ui.widgets.returns_panel import ReturnsPanel
from tdtui.ui.widgets.table import TableView
from tdtui.ui.widgets.update_panel import UpdatePanel
from tdtui.ui.widgets.world_view import WorldView, fit_drawing_height
from tdtui.world.model import Cell

# Panels beside the grid
MIN_PANEL_WIDTH = 38
MIN_PREFERRED_PANEL_WIDTH = 44
MAX_PANEL_WIDTH = 60
MIN_GRID_SIZE = Size(20, 8)

# Panels below the grid
SHORT_PANEL_HEIGHT = 10
TALL_PANEL_HEIGHT = 14
MIN_PANE_HEIGHT_FOR_SHORT_PANELS = 15
MIN_PANE_HEIGHT_FOR_TALL_PANELS = 30
MIN_PANEL_COLUMN_HEIGHT = 19  # from here, they are arranged in a column instead of a row
MAX_PANEL_COLUMN_HEIGHT = 26
SIDE_BY_SIDE_RESERVED_ROWS = 5  # for the heading and the grid's caption

MIN_HEIGHT_FOR_TWO_PANELS = 18
MIN_HEIGHT_FOR_THREE_PANELS = 26
MIN_WIDTH_FOR_PANELS_BESIDE_CODE = 130
MIN_PADDED_PANEL_WIDTH = 40


class PaneLayout(NamedTuple):
    """How a pane is divided between the grid and the panels."""

    is_stacked: bool  # the panels are below the grid, and not beside it
    panel_extent: int  # their height if stacked, and otherwise their width; 0 hides them
    zoom_level: ZoomLevel  # of the grid in the remaining area

    @property
    def has_panel_row(self) -> bool:
        """Whether the panels are arranged in a row, and not in a column."""
        return self.is_stacked and self.panel_extent < MIN_PANEL_COLUMN_HEIGHT


class _LayoutScore(NamedTuple):
    """The criteria for a layout, most important first. Greater is better."""

    has_panels: bool
    fits_whole_grid: bool
    detail: tuple[int, ...]
    has_wide_panels: bool
    visible_grid_area: int


def choose_pane_layout(
    presenter: Presenter, pane_size: Size, zoom_level: ZoomLevel | None, *, is_side_by_side: bool
) -> PaneLayout:
    """Return the layout that shows the world in the most detail, or the most of it if it scrolls.

    `zoom_level` is the level that the user selected, or None for whichever fits.
    """
    width, height = pane_size
    panel_height = _choose_panel_height(presenter, pane_size, zoom_level, is_side_by_side)
    candidates = [_score_layout(presenter, pane_size, zoom_level, panel_height, is_stacked=True)]
    fits_beside = width >= MIN_PANEL_WIDTH + MIN_GRID_SIZE.width and height >= MIN_GRID_SIZE.height
    if fits_beside and not is_side_by_side:
        preferred_width = max(MIN_PREFERRED_PANEL_WIDTH, min(MAX_PANEL_WIDTH, width * 2 // 5))
        candidates += [
            _score_layout(presenter, pane_size, zoom_level, panel_width, is_stacked=False)
            for panel_width in (preferred_width, MIN_PANEL_WIDTH)
        ]
    _, layout = max(candidates)
    return layout


def _choose_panel_height(
    presenter: Presenter, pane_size: Size, zoom_level: ZoomLevel | None, is_side_by_side: bool
) -> int:
    width, height = pane_size
    if is_side_by_side:  # the returns go under the update, if the grid leaves enough rows
        _, grid_height = presenter.measure_extent(width, height, zoom_level).size
        available_height = height - grid_height - SIDE_BY_SIDE_RESERVED_ROWS
        if available_height >= MIN_PANEL_COLUMN_HEIGHT:
            return min(available_height, MAX_PANEL_COLUMN_HEIGHT)
    if height >= MIN_PANE_HEIGHT_FOR_TALL_PANELS:
        return TALL_PANEL_HEIGHT
    if height >= MIN_PANE_HEIGHT_FOR_SHORT_PANELS:
        return SHORT_PANEL_HEIGHT
    return 0


def _score_layout(
    presenter: Presenter,
    pane_size: Size,
    zoom_level: ZoomLevel | None,
    panel_extent: int,
    *,
    is_stacked: bool,
) -> tuple[_LayoutScore, PaneLayout]:
    width, height = pane_size
    if is_stacked:
        height -= panel_extent
    else:
        width -= panel_extent
    height = fit_drawing_height(presenter, width, height, zoom_level)
    extent = presenter.measure_extent(width, height, zoom_level)
    grid_width, grid_height = extent.size
    score = _LayoutScore(
        has_panels=panel_extent != 0,
        fits_whole_grid=grid_width <= width and grid_height <= height and not extent.is_summary,
        detail=extent.detail,
        has_wide_panels=is_stacked or panel_extent > MIN_PANEL_WIDTH,
        visible_grid_area=min(width, grid_width) * min(height, grid_height),
    )
    return score, PaneLayout(is_stacked, panel_extent, extent.level)


class RunHeading(LinesWidget[tuple[str, str]]):
    """Shows a rule's label and its run's position, above each of two runs side by side."""

    def draw_lines(self, data: tuple[str, str], width: int, height: int) -> list[Line]:
        rule_label, position = data
        label = Segment(self.palette.transliterate(rule_label), self.palette.title)
        return [[label, Segment(f"  {position}", self.palette.muted)]]


class RunPane(Container):
    """Shows one run's grid or table, and as many of its panels as fit."""

    def __init__(self) -> None:
        super().__init__()
        self._run_heading = RunHeading()
        self._grid_view = GridView()
        self._table_view = TableView()
        self._update_panel = UpdatePanel()
        self._cell_panel = CellPanel()
        self._returns_panel = ReturnsPanel()
        self._panels = (self._update_panel, self._cell_panel, self._returns_panel)
        self._panel_container = Container(*self._panels, id="panels")
        self._cursor_cell: Cell | None = None  # of the previous frame

    def compose(self) -> ComposeResult:
        yield self._run_heading
        yield self._grid_view
        yield self._table_view
        yield self._panel_container

    def set_run(self, run: RunView, layout: PaneLayout, pane_size: Size) -> None:
        """Show `run` in `layout`. `pane_size` is the size that the pane is about to have."""
        rule = run.timeline.settings.rule
        shows_code = rule.is_user_defined and not run.view_state.is_cell_panel_visible
        self._update_panel.set_class(shows_code, "-code")
        capacity = _count_panel_slots(layout, pane_size, shows_code=shows_code)
        visible_panels = self._select_panels(capacity, run.view_state.is_cell_panel_visible)
        self._apply_pane_layout(layout, pane_size, len(visible_panels))

        # During fast play nearly everything changes between frames. A frame that answers a cursor
        # key leaves that to the next animation frame, so that it is quick to draw and to send.
        is_cursor_frame = run.is_running_fast and run.view_state.cursor != self._cursor_cell
        self._cursor_cell = run.view_state.cursor
        world_view = self._show_world_view(run.presenter)
        world_view.keeps_values = is_cursor_frame
        for panel in self._panels:
            can_wait = is_cursor_frame and panel.display and panel is not self._cell_panel
            panel.display = panel in visible_panels and layout.panel_extent > 0
            if panel.display and not can_wait:
                panel.set_data(run)

        self._run_heading.display = run.is_side_by_side
        if run.is_side_by_side:
            self._run_heading.set_data((rule.label, describe_position(run.timeline)))
        world_view.set_data(run)

    def _show_world_view(self, presenter: Presenter) -> WorldView:
        """Show the grid or the table, whichever `presenter` needs, and return it."""
        self._grid_view.display = presenter.has_map
        self._table_view.display = not presenter.has_map
        return self._grid_view if presenter.has_map else self._table_view

    def _select_panels(self, capacity: int, include_cell_panel: bool) -> list[LinesWidget[RunView]]:
        """Return the panels to show. The cell panel displaces the returns, and then the update."""
        if capacity <= 1:
            return [self._cell_panel if include_cell_panel else self._update_panel]
        if include_cell_panel:
            return list(self._panels[:capacity])
        return [self._update_panel, self._returns_panel]

    def _apply_pane_layout(self, layout: PaneLayout, pane_size: Size, panel_count: int) -> None:
        """Set the sizes and the classes that lab.tcss uses to arrange the widgets."""
        container = self._panel_container
        if layout.is_stacked:
            container.styles.width = "100%"
            container.styles.height = layout.panel_extent
            panel_width = pane_size.width
        else:
            container.styles.width = layout.panel_extent
            container.styles.height = "100%"
            panel_width = layout.panel_extent
        if layout.has_panel_row:
            panel_width //= panel_count
        self.set_class(layout.is_stacked, "-stacked")
        container.set_class(not layout.has_panel_row, "-column")
        container.set_class(panel_width >= MIN_PADDED_PANEL_WIDTH, "-padded")


def _count_panel_slots(layout: PaneLayout, pane_size: Size, *, shows_code: bool) -> int:
    """Return how many panels fit. A listing of the user's code needs more width."""
    if layout.has_panel_row:
        if shows_code and pane_size.width < MIN_WIDTH_FOR_PANELS_BESIDE_CODE:
            return 1
        return pane_size.width // MIN_PANEL_WIDTH
    height = layout.panel_extent if layout.is_stacked else pane_size.height
    if height >= MIN_HEIGHT_FOR_THREE_PANELS:
        return 3
    if height >= MIN_HEIGHT_FOR_TWO_PANELS:
        return 2
    return 1
