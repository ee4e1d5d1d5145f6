"""The table of one run, for a world that has no map."""

import numpy as np

from tdtui.render.grid import Viewport
from tdtui.render.summary import render_greedy_summary
from tdtui.render.table import PINNED_HEIGHT, TableFrame, TableSelection, fit_table_viewport
from tdtui.render.table_columns import TableColumns, fit_table_columns
from tdtui.render.text import Line
from tdtui.text import pluralize
from tdtui.ui.view_state import RunView, get_agent_state
from tdtui.ui.widgets.world_view import Drawing, WorldView

MIN_HEIGHT_FOR_PINNED_ROW = 6


class TableView(WorldView):
    """Shows the visible rows of the table, scrolled to follow the cursor or the agent."""

    _table_viewport: Viewport | None = None  # of the previous frame

    def draw_world(self, run: RunView, width: int, height: int) -> Drawing:
        world = run.report.world
        rule = run.timeline.settings.rule
        level = "value" if rule.learns_state_values else run.view_state.zoom_level
        columns = fit_table_columns(world, width, level)
        selection = _find_selection(run)
        viewport, pinned_state = self._update_viewport(run, columns, height, selection)

        visible_states = np.arange(viewport.rows.start, viewport.rows.stop)
        scene, memory_legend = self.build_scene(run, world, visible_states)
        frame = TableFrame(scene, columns, viewport, self.palette, selection, pinned_state)
        if rule.evaluates_fixed_policy:
            policy_heading = "policy"
        else:
            policy_heading = "best" if scene.view == "optimal" else "greedy"

        column_count = world.model.actions if columns.level == "numbers" else 1
        arrows = viewport.format_scroll_arrows((world.model.states, column_count))
        return Drawing(
            lines=frame.render_lines(policy_heading),
            view=scene.view,
            scroll_indicator=self.draw_scroll_indicator(
                arrows, pluralize(world.model.states, "state")
            ),
            legend=[*memory_legend, *frame.render_legend()],
        )

    def _update_viewport(
        self, run: RunView, columns: TableColumns, height: int, selection: TableSelection | None
    ) -> tuple[Viewport, int | None]:
        """Return the viewport, and the updated state if that needs a row outside it.

        A step may lead to any row, so the agent and the value that it changed can be far apart.
        """
        world = run.report.world
        previous = self._table_viewport
        if selection:
            focus = (selection.state, selection.action or 0)
        elif previous and run.is_running_fast:  # stay put
            focus = previous.center
        else:
            action = run.backup.action if run.backup else 0
            focus = (get_agent_state(run.timeline), action)
        viewport = fit_table_viewport(world, columns, height, focus, previous)

        pinned_state = None
        follows_updates = not run.view_state.cursor and not run.is_running_fast
        can_pin = follows_updates and height >= MIN_HEIGHT_FOR_PINNED_ROW
        if can_pin and run.backup and run.backup.state not in viewport.rows:
            viewport = fit_table_viewport(world, columns, height - PINNED_HEIGHT, focus, viewport)
            if run.backup.state not in viewport.rows:
                pinned_state = run.backup.state
        self._table_viewport = viewport
        return viewport, pinned_state

    def draw_greedy_summary(self, run: RunView, optimal_value: float) -> list[Line]:
        if run.report.greedy and run.timeline.steps:
            return render_greedy_summary(run.report.greedy, optimal_value, self.palette)
        if run.report.rms_error is not None:  # the RMS error takes its place
            return []
        return [self.draw_metric("optimal value ", optimal_value)]


def _find_selection(run: RunView) -> TableSelection | None:
    """Return the action that the user is about to drive, or else the entry under the cursor."""
    view_state = run.view_state
    timeline = run.timeline
    if view_state.is_driving and timeline.settings.rule.is_sample_based:
        return TableSelection(*view_state.get_driving_cell(timeline))
    if view_state.cursor:
        cell = view_state.get_inspected_cell(timeline)
        return TableSelection(
            view_state.get_inspected_state(timeline), run.presenter.get_action(cell)
        )
    return None
