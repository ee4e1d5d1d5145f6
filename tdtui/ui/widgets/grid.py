"""The grid of one run, for a world that has a map."""

from rich.segment import Segment

from tdtui.render.grid import GridRenderer, Viewport, fit_viewport
from tdtui.render.shading import render_legend
from tdtui.render.summary import (
    describe_layer,
    render_greedy_summary,
    render_path_summary,
)
from tdtui.render.text import Line, wrap_parts
from tdtui.render.zoom import Zoom, choose_zoom
from tdtui.ui.view_state import RunView, get_agent_layer, get_agent_state
from tdtui.ui.widgets.world_view import Drawing, WorldView
from tdtui.world.builder import require_grid
from tdtui.world.model import World


class GridView(WorldView):
    """Shows the visible part of the map, scrolled to follow the cursor or the agent."""

    _grid_renderer: GridRenderer | None = None
    _grid_viewport: Viewport | None = None  # of the previous frame

    def draw_world(self, run: RunView, width: int, height: int) -> Drawing:
        world = require_grid(run.report.world)
        zoom = choose_zoom(world, width, height, run.view_state.zoom_level)
        viewport = self._update_viewport(run, world, zoom, width, height)
        visible_states = viewport.get_states(
            world, run.view_state.get_displayed_layer(run.timeline)
        )
        scene, legend = self.build_scene(run, world, visible_states)
        lines, shading = self._get_grid_renderer().render_scene(
            scene, zoom, viewport, keep_values=self.keeps_values
        )

        legend += render_legend(shading, self.palette)
        if shading.shows_shade_digits and zoom.level in ("arrow", "character"):
            legend.append([Segment("shown as 0 to 9", self.palette.muted)])
        arrows = viewport.format_scroll_arrows(world.shape)
        scroll_indicator = self.draw_scroll_indicator(arrows, run.presenter.describe_size())
        return Drawing(
            lines, shading.view, scroll_indicator, legend, self._draw_layer_label(run, world)
        )

    def _update_viewport(
        self, run: RunView, world: World, zoom: Zoom, width: int, height: int
    ) -> Viewport:
        previous = self._grid_viewport
        if run.view_state.cursor:
            focus_cell = run.view_state.cursor
        elif previous and run.is_running_fast:  # stay put
            focus_cell = previous.center
        else:
            focus_cell = world.cell(get_agent_state(run.timeline))
        self._grid_viewport = fit_viewport(world, zoom, width, height, focus_cell, previous)
        return self._grid_viewport

    def _get_grid_renderer(self) -> GridRenderer:
        """Return the same renderer for as long as the palette is unchanged: it caches cells."""
        palette = self.palette
        if self._grid_renderer is None or self._grid_renderer.palette is not palette:
            self._grid_renderer = GridRenderer(palette)
        return self._grid_renderer

    def _draw_layer_label(self, run: RunView, world: World) -> list[Line]:
        if len(world.layers) == 1:
            return []
        layer = run.view_state.get_displayed_layer(run.timeline)
        description = describe_layer(world, layer)
        if layer == get_agent_layer(run.timeline):
            return [[Segment(description, self.palette.label)]]
        return [[Segment(f"if {description}", self.palette.warning)]]

    def draw_policy_summary(self, run: RunView, width: int) -> list[Line]:
        report = run.report
        optimal_path = report.optimal.path if report.optimal else None
        parts = render_path_summary(report.path, optimal_path, report.world, self.palette)
        return wrap_parts(parts, width, Segment(" "))

    def draw_greedy_summary(self, run: RunView, optimal_value: float) -> list[Line]:
        # In a stochastic world, the length of a path says little about the policy's return.
        if run.report.greedy and run.timeline.steps and not run.is_side_by_side:
            return render_greedy_summary(run.report.greedy, optimal_value, self.palette)
        return []
