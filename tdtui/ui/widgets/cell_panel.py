"""The cell panel: one cell's learned and exact values, visit counts and value history."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment

from tdtui.agent.types import Floats
from tdtui.analysis.exact.objective import get_exact_table
from tdtui.render.cell import ARROW_BEST, ARROWS
from tdtui.render.grid import scroll_axis
from tdtui.render.numbers import format_number
from tdtui.render.table import GREEDY_MARKER
from tdtui.render.text import Line, fit_block, join_blocks, wrap_text
from tdtui.text import escape_control_characters
from tdtui.ui.view_state import RunView
from tdtui.ui.widgets.base import LinesWidget
from tdtui.world.labels import format_state, get_labels, list_available_actions, pad_label
from tdtui.world.moves import THIN_ARROWS
from tdtui.world.tile import Tile

_HISTORY_BARS = "▁▂▃▄▅▆"  # less than full height, so that adjacent rows stay distinct
MAX_UNSPLIT_ACTIONS = 4  # a table with no more rows than this is never split into two
MIN_FULL_TABLE_WIDTH = 32  # a narrower table omits the action names
MIN_WIDE_TABLE_WIDTH = 45  # from here, values get one more digit
MIN_HISTORY_WIDTH = 7
MIN_NAME_WIDTH = 5


class ColumnWidths(NamedTuple):
    """The widths of the table's columns. `name` and `history` are 0 if they do not fit."""

    name: int
    value: int  # of the learned value, and also of the exact value
    visits: int
    history: int

    @property
    def history_bar_count(self) -> int:
        return self.history - 2  # a space and the exact value's bar follow


class CellPanel(LinesWidget[RunView]):
    """Shows a table with one row for each action of the inspected state, or one row for V."""

    def set_data(self, run: RunView) -> None:
        world = run.timeline.world
        state = run.view_state.get_inspected_state(run.timeline)
        title = f"{run.presenter.state_noun.capitalize()} {format_state(world, state)}"
        has_many_actions = run.timeline.learner.q.shape[1] > MAX_UNSPLIT_ACTIONS
        self.set_class(has_many_actions and not run.presenter.directions, "-tall")
        if run.report.exact:
            table_symbol = run.timeline.settings.rule.table_symbol
            objective = str(run.report.objective).replace("Q*", f"{table_symbol}*")
            title += f" · exact: {objective}"
        self.set_title(title)
        super().set_data(run)

    def draw_lines(self, run: RunView, width: int, height: int) -> list[Line]:
        world = run.timeline.world
        state = run.view_state.get_inspected_state(run.timeline)
        if not world.model.active[state]:
            return self._draw_inactive_state(run.presenter.get_tile(state), width)
        action_count = run.timeline.learner.q.shape[1]
        if action_count > 1 and not run.presenter.directions:
            return self._draw_scrolled_table(run, state, width, height)
        if action_count < height or action_count <= MAX_UNSPLIT_ACTIONS:
            return self._draw_table(run, state, range(action_count), width)

        half_count = math.ceil(action_count / 2)
        half_width = width // 2
        tables = [
            self._draw_table(run, state, actions, half_width)
            for actions in (range(half_count), range(half_count, action_count))
        ]
        return join_blocks(*(fit_block(table, half_width, half_count + 1) for table in tables))

    def _draw_scrolled_table(self, run: RunView, state: int, width: int, height: int) -> list[Line]:
        """Return the available actions that fit, around the cursor's or else the greedy one."""
        actions = list_available_actions(run.timeline.world.model, state)
        if len(actions) < height:
            return self._draw_table(run, state, actions, width)
        focus_action = _get_cursor_action(run)
        if focus_action is None:
            values = run.timeline.learner.q[state]
            focus_action = max(actions, key=values.item)
        # The header and the last line take two rows.
        visible = scroll_axis(len(actions), height - 2, actions.index(focus_action), None)
        position = f"{visible.start + 1} to {visible.stop} of {len(actions)} actions"
        return [
            *self._draw_table(run, state, actions[visible.start : visible.stop], width),
            [Segment("← →", self.palette.key), Segment(f" {position}", self.palette.muted)],
        ]

    def _draw_inactive_state(self, tile: Tile | None, width: int) -> list[Line]:
        text = tile.name.capitalize() if tile else "A terminal state"
        if tile and tile.description:
            text += f": {tile.description}"
        text += ". No action is taken here."
        return wrap_text(escape_control_characters(text), width, self.palette.muted)

    def _draw_table(
        self, run: RunView, state: int, actions: Sequence[int], width: int
    ) -> list[Line]:
        timeline = run.timeline
        learner = timeline.learner
        rule = timeline.settings.rule
        names = ("",) if rule.learns_state_values else get_labels(timeline.world).actions
        widths = _compute_column_widths(
            width,
            max(cell_len(names[action]) for action in actions),
            has_arrows=bool(run.presenter.directions),
        )
        exact_values = None
        if exact := run.report.exact:
            exact_values = get_exact_table(exact.solution, timeline.settings)[state].tolist()
        history = None
        if widths.history:
            bar_count = widths.history_bar_count
            history = timeline.value_history.get_state_history(learner, state, bar_count)

        lines = [self._draw_header(rule.table_symbol, widths)]
        for action in actions:
            exact_value = exact_values[action] if exact_values else None
            visit_count = learner.visits[state, action].item()
            visits_text = format_number(visit_count, widths.visits - 1, 6)
            line = [
                *self._draw_learned_value(run, state, action, names[action], widths),
                self._draw_exact_value(run, state, action, exact_value, widths),
                Segment(visits_text.rjust(widths.visits), self.palette.muted),
            ]
            if history is not None and visit_count:
                line += self._draw_history(history[:, action], exact_value, widths)
            lines.append(line)
        return lines

    def _draw_header(self, table_symbol: str, widths: ColumnWidths) -> Line:
        header = table_symbol.rjust(1 + widths.name + widths.value) + "exact".rjust(widths.value)
        header += ("visits" if widths.name else "n").rjust(widths.visits)
        if widths.history:
            header += " " + "history".center(widths.history)
        return [Segment(header, self.palette.muted)]

    def _draw_learned_value(
        self, run: RunView, state: int, action: int, name: str, widths: ColumnWidths
    ) -> Line:
        """Return the action's arrow, name and value, highlighted if the action is greedy."""
        timeline = run.timeline
        values = timeline.learner.q[state].tolist()
        arrow = " "
        style = None
        if not timeline.settings.rule.learns_state_values:
            directions = run.presenter.directions
            greedy_arrow = GREEDY_MARKER
            if directions:
                arrow = THIN_ARROWS[directions[action]]
                greedy_arrow = ARROWS[ARROW_BEST][directions[action]]
            lowest_value = min((value for value in values if value != -math.inf), default=math.inf)
            has_preference = timeline.learner.visits[state].any() or lowest_value < max(values)
            if values[action] == max(values) and has_preference:
                arrow = greedy_arrow
                style = self.palette.greedy
                if self.palette.ascii_only and directions:
                    name += "*"
        label = f" {name}".ljust(widths.name)[: widths.name]
        label_style = style
        if widths.name and not run.presenter.directions:
            label = f" {pad_label(name, widths.name - 1)}"
            if name and action == _get_cursor_action(run):
                label_style = self.palette.selected
        return [
            Segment(arrow + label, label_style),
            Segment(format_number(values[action], widths.value - 1).rjust(widths.value), style),
        ]

    def _draw_exact_value(
        self, run: RunView, state: int, action: int, exact_value: float | None, widths: ColumnWidths
    ) -> Segment:
        """Return the exact value, highlighted if the action is optimal."""
        exact = run.report.exact
        if exact is None or exact_value is None:
            return Segment(run.exact_placeholder.rjust(widths.value), self.palette.muted)
        rule = run.timeline.settings.rule
        is_highlighted = rule.learns_state_values or exact.solution.best[state, action]
        style = self.palette.label if is_highlighted else self.palette.muted
        return Segment(format_number(exact_value, widths.value - 1).rjust(widths.value), style)

    def _draw_history(
        self, history: Floats, exact_value: float | None, widths: ColumnWidths
    ) -> Line:
        """Return bars for a value over time, and then a bar for `exact_value` on the same scale."""
        bars = _format_bars([*history.tolist(), math.nan if exact_value is None else exact_value])
        return [
            Segment(" " + bars[:-1].rjust(widths.history_bar_count), self.palette.curve),
            Segment(f" {bars[-1]}", self.palette.greedy),
        ]


def _get_cursor_action(run: RunView) -> int | None:
    """Return the action under the cursor, or None if there is no cursor or it selects a state."""
    if not run.view_state.cursor:
        return None
    return run.presenter.get_action(run.view_state.get_inspected_cell(run.timeline))


def _compute_column_widths(
    table_width: int, max_name_length: int, *, has_arrows: bool
) -> ColumnWidths:
    """Return the widths in `table_width`. Only if `has_arrows` can the names be omitted."""
    if table_width < MIN_FULL_TABLE_WIDTH and has_arrows:
        name_width = 0
        value_width = max(3, (table_width - 6) // 2)
        visits_width = 4
    else:
        value_width = 8 if table_width >= MIN_WIDE_TABLE_WIDTH else 7
        visits_width = 7
        free_width = table_width - 2 * value_width - visits_width - 1
        name_width = min(1 + max_name_length, max(MIN_NAME_WIDTH, free_width))
    # The arrow and the gap before the history take one column each.
    history_width = table_width - name_width - 2 * value_width - visits_width - 2
    if history_width < MIN_HISTORY_WIDTH:
        history_width = 0
    return ColumnWidths(name_width, value_width, visits_width, history_width)


def _format_bars(values: list[float]) -> str:
    """Return one bar character for each value, or a space if the value is not finite."""
    finite_values = [value for value in values if math.isfinite(value)]
    minimum = min(finite_values)
    value_range = (max(finite_values) - minimum) or 1
    top_level = len(_HISTORY_BARS) - 1
    return "".join(
        _HISTORY_BARS[round(top_level * ((value - minimum) / value_range))]
        if math.isfinite(value)
        else " "
        for value in values
    )
