"""The base class of the grid and the table: the marks of a run, and the caption below them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rich.segment import Segment

from tdtui.agent.settings import get_setting
from tdtui.agent.sweeps import CONVERGENCE_THRESHOLD
from tdtui.agent.types import Integers
from tdtui.lab.value_edits import find_preset_states
from tdtui.render.cell import STATE_VALUE, CellMarks
from tdtui.render.learning_curve import render_recent_episodes
from tdtui.render.numbers import format_number
from tdtui.render.presenter import Presenter
from tdtui.render.scene import WorldScene, WorldT
from tdtui.render.shading import View
from tdtui.render.summary import describe_rms_scope
from tdtui.render.text import Line, join_parts, measure_line, wrap_parts
from tdtui.render.zoom import ZoomLevel
from tdtui.ui.view_state import RunView, get_agent_state
from tdtui.ui.widgets.base import LinesWidget

ROUNDING_ERROR_THRESHOLD = 1e-12  # a smaller error is floating-point rounding, and is shown as 0
_CAPTION_GAP = Segment("  ")
_NO_MARKS = CellMarks()


class Drawing(NamedTuple):
    """The lines of a grid or a table, and its parts of the caption."""

    lines: list[Line]
    view: View
    scroll_indicator: list[Line]
    legend: list[Line]
    layer_label: Sequence[Line] = ()


def fit_drawing_height(
    presenter: Presenter, width: int, height: int, zoom_level: ZoomLevel | None
) -> int:
    """Return the rows above the caption in a `WorldView` of `width` by `height`.

    If the user selected a `zoom_level`, the caption shrinks to one row where that avoids scrolling.
    """
    drawing_height = height - _count_caption_rows(presenter, width, height)
    if zoom_level:
        size = presenter.measure_extent(width, drawing_height, zoom_level).size
        if size.width <= width and drawing_height < size.height < height:
            return size.height
    return drawing_height


def _count_caption_rows(presenter: Presenter, width: int, height: int) -> int:
    if height < 8:
        return 1
    if width >= 60 or height < 14:
        return 2
    return 3 if presenter.has_map else 4  # a table scrolls by single rows, so it can spare one


class WorldView(LinesWidget[RunView]):
    """Shows the values of a run above a caption. A subclass draws them as a grid or a table."""

    keeps_values = False  # whether the next frame may update only the marks, and not the values

    def draw_world(self, run: RunView, width: int, height: int) -> Drawing:
        """Return the part of the world of `run` that fits `width` by `height`."""
        raise NotImplementedError

    def draw_policy_summary(self, run: RunView, width: int) -> list[Line]:
        """Return the caption's parts on the greedy policy that need no exact values."""
        return []

    def draw_greedy_summary(self, run: RunView, optimal_value: float) -> list[Line]:
        """Return the caption's parts that compare the greedy policy with `optimal_value`."""
        raise NotImplementedError

    def draw_lines(self, run: RunView, width: int, height: int) -> list[Line]:
        drawing_height = fit_drawing_height(run.presenter, width, height, run.view_state.zoom_level)
        drawing = self.draw_world(run, width, drawing_height)

        caption_width = width - 1  # after a margin of one column
        metrics = [*drawing.layer_label, *self._draw_metrics(run, caption_width)]
        legend = self._draw_legend(run, drawing, caption_width)
        caption_lines = [
            *wrap_parts(metrics, caption_width, _CAPTION_GAP),
            *wrap_parts(legend, caption_width, _CAPTION_GAP),
        ]
        lines = drawing.lines[:drawing_height]
        return _arrange_lines(lines, caption_lines, width, drawing_height)[:height]

    def build_scene(
        self, run: RunView, world: WorldT, visible_states: Integers
    ) -> tuple[WorldScene[WorldT], list[Line]]:
        """Return the scene of `run` in its `world`, and the legend of the rule's memory marks."""
        marks, legend = self._build_memory_marks(run, visible_states)
        _add_backup_marks(marks, run)
        _add_position_marks(marks, run)
        scene = _build_scene(run, world, marks)
        if not legend:
            return scene, []
        return scene, [[Segment(self.palette.transliterate(legend), self.palette.memory)]]

    def _build_memory_marks(
        self, run: RunView, visible_states: Integers
    ) -> tuple[dict[int, CellMarks], str]:
        """Return marks by state for the rule's traces, model or queue, and their legend text."""
        timeline = run.timeline
        learner = timeline.learner
        backups = run.update.backups if run.update else ()
        memory_marks = learner.rule.build_memory_marks(learner.tables.memory, backups)
        marks: dict[int, CellMarks] = {}
        for symbol, states in memory_marks.groups:
            cell_marks = CellMarks(memory_symbol=self.palette.transliterate(symbol))
            if len(states) < len(visible_states):
                marks |= dict.fromkeys(states, cell_marks)
            else:  # in a large world, most of them are out of view
                marks |= dict.fromkeys(np.intersect1d(states, visible_states), cell_marks)
        legend = memory_marks.legend if marks else ""
        return marks, legend

    # The caption. Each method returns parts, which are wrapped into lines but never split.

    def _draw_metrics(self, run: RunView, width: int) -> list[Line]:
        report = run.report
        rule = run.timeline.settings.rule
        if run.view_state.view == "error" and report.errors:
            path_error, overall_error = report.errors
            if not run.presenter.has_map:  # a table shows no path
                path_error = math.nan
            return [self._draw_errors(path_error, overall_error)]

        if rule.evaluates_fixed_policy:
            objective = str(report.objective).replace("Q*", "the optimal policy")
            metrics = [self.draw_metric(f"V of {objective}")]
        else:
            metrics = self.draw_policy_summary(run, width)
        optimal = report.optimal
        if not optimal:
            return metrics

        rms_error = report.rms_error
        if rms_error is not None and math.isfinite(rms_error):
            if rms_error < CONVERGENCE_THRESHOLD:
                rms_error = 0
            scope = describe_rms_scope(optimal.solution, rule)
            metrics.append(self.draw_metric("RMS error ", rms_error, scope))
        return metrics + self.draw_greedy_summary(run, optimal.solution.start_value)

    def _draw_errors(self, path_error: float, overall_error: float) -> Line:
        parts = [
            self.draw_metric(0.0 if error < ROUNDING_ERROR_THRESHOLD else error, scope)
            for error, scope in ((path_error, " on path"), (overall_error, " overall"))
            if math.isfinite(error)
        ]
        separator = Segment(", ", self.palette.muted)
        return [*self.draw_metric("mean error: "), *join_parts(parts, separator)]

    def draw_metric(self, *parts: str | float) -> Line:
        """Return a line in which strings are muted labels, and numbers are formatted."""
        line = []
        for part in parts:
            if isinstance(part, str):
                line.append(Segment(part, self.palette.muted))
            else:
                line.append(Segment(format_number(part, 5, 3)))
        return line

    def draw_scroll_indicator(self, arrows: str, size: str) -> list[Line]:
        """Return a part with `arrows` and the world's `size`, or none if there are no arrows."""
        if not arrows:
            return []
        palette = self.palette
        return [[Segment(arrows, palette.key), Segment(f" more of {size}", palette.muted)]]

    def _draw_legend(self, run: RunView, drawing: Drawing, width: int) -> list[Line]:
        """Return the legend; or, for runs side by side, the summary of recent episodes."""
        timeline = run.timeline
        if run.is_side_by_side and timeline.curve.episode_count:
            summary = render_recent_episodes(
                timeline.curve, timeline.world, timeline.settings, width, self.palette
            )
            return summary + drawing.scroll_indicator
        marks_legend = self._draw_marks_legend(run) if drawing.view == "value" else []
        return drawing.scroll_indicator + marks_legend + drawing.legend

    def _draw_marks_legend(self, run: RunView) -> list[Line]:
        palette = self.palette
        settings = run.timeline.settings
        legend = []
        if settings.rule.is_sample_based:
            legend.append([Segment("@", palette.agent), Segment(" agent", palette.muted)])
        if run.backup:
            legend.append([Segment(f"new {settings.rule.table_symbol}", palette.updated)])
        if run.backup and not settings.rule.is_user_defined:
            read_entry = [Segment("used in target", palette.read)]
            if settings.uses_setting("in_place") and not settings.get_value(
                get_setting("in_place")
            ):
                read_entry.append(Segment(" (old V)", palette.muted))
            legend.append(read_entry)
        return legend


def _add_backup_marks(marks: dict[int, CellMarks], run: RunView) -> None:
    """Mark the entry that the selected backup changed, and the entries that its target read."""
    backup = run.backup
    if not run.update or not backup or run.view_state.view != "value":
        return
    learns_state_values = run.timeline.learner.rule.learns_state_values
    updated_action = STATE_VALUE if learns_state_values else backup.action
    marks[backup.state] = marks.get(backup.state, _NO_MARKS)._replace(updated_action=updated_action)
    for state, actions in run.update.get_entries_read(backup).items():
        read_actions = (STATE_VALUE,) if learns_state_values else actions
        marks[state] = marks.get(state, _NO_MARKS)._replace(read_actions=read_actions)


def _add_position_marks(marks: dict[int, CellMarks], run: RunView) -> None:
    """Mark the agent and the cursor."""
    if run.timeline.learner.rule.is_sample_based:
        state = get_agent_state(run.timeline)
        marks[state] = marks.get(state, _NO_MARKS)._replace(has_agent=True)
    if run.view_state.cursor:
        state = run.view_state.get_inspected_state(run.timeline)
        marks[state] = marks.get(state, _NO_MARKS)._replace(has_cursor=True)


def _build_scene(run: RunView, world: WorldT, marks: dict[int, CellMarks]) -> WorldScene[WorldT]:
    learner = run.timeline.learner
    exact = run.report.exact
    view = run.view_state.view
    if not exact and view != "visits":  # the error and optimal views need the exact values
        view = "value"
    if learner.rule.evaluates_fixed_policy:
        path = None
    elif exact and view == "optimal":
        path = exact.path
    else:
        path = run.report.path
    return WorldScene(
        world=world,
        q=learner.q,
        visits=learner.visits,
        preset_states=find_preset_states(run.timeline),
        path=path,
        view=view,
        solution=exact.solution if exact else None,
        marks=marks,
        layer=run.view_state.get_displayed_layer(run.timeline),
        policy=learner.action_preferences if learner.rule.learns_state_values else None,
    )


def _arrange_lines(
    grid_lines: list[Line], caption_lines: list[Line], width: int, grid_height: int
) -> list[Line]:
    """Center the grid horizontally, with a third of the free rows above it, over the caption."""
    free_row_count = grid_height - len(grid_lines)
    lines: list[Line] = [[] for _ in range(free_row_count // 3)]
    if grid_lines:
        indent = Segment(" " * max(0, (width - measure_line(grid_lines[0])) // 2))
        lines += [[indent, *line] for line in grid_lines]
    if free_row_count > 0:
        lines.append([])
    lines += [[Segment(" "), *line] for line in caption_lines]
    return lines
