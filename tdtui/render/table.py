"""Render a world without a map as a table, with a row for each state.

Only the visible rows are read, so the cost of a frame is independent of the number of states.
"""

from bisect import insort
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from tdtui.agent.types import Booleans
from tdtui.render.cell import NO_SHADE, STATE_VALUE, CellMarks
from tdtui.render.grid import Viewport, scroll_axis
from tdtui.render.labels import format_state, get_labels, pad_label, shorten_label
from tdtui.render.numbers import NumberFormat, format_number
from tdtui.render.palette import Palette
from tdtui.render.scene import WorldScene
from tdtui.render.shading import render_disagreement_legend, render_scale
from tdtui.render.table_columns import (
    HEADER_HEIGHT,
    MARKER_WIDTH,
    PREFERRED_CELL_WIDTH,
    TableColumns,
    fit_table_columns,
)
from tdtui.render.table_shading import TableShading, compute_table_shading
from tdtui.render.text import Line, fit_line, measure_line
from tdtui.render.value_table import UNAVAILABLE_SYMBOL
from tdtui.world.model import Environment

GREEDY_MARKER = "►"
PINNED_HEIGHT = 2  # a row, and the line that separates it from the others
_SIGNIFICANT_DIGITS = 4
_NO_MARKS = CellMarks()


class TableSelection(NamedTuple):
    """The entry under the cursor, or the action that the user is about to drive."""

    state: int
    action: int | None  # None selects only the row


def fit_table_viewport(
    world: Environment,
    columns: TableColumns,
    height: int,
    focus: tuple[int, int],
    previous: Viewport | None = None,
) -> Viewport:
    """Return the states and the columns of `world` that fit `height` below the header.

    They include `focus`, which is a state and an action. See `scroll_viewport` for `previous`.
    """
    state, action = focus
    previous_rows, previous_columns = previous or (None, None)
    column_count = world.model.actions if columns.level == "numbers" else 1
    return Viewport(
        scroll_axis(world.model.states, height - HEADER_HEIGHT, state, previous_rows),
        scroll_axis(column_count, columns.cell_count, action, previous_columns),
    )


class TableFrame:
    """The part of `scene` in `viewport`, laid out in `columns`, with `selection` highlighted.

    `pinned_state` is outside `viewport`, and takes PINNED_HEIGHT lines above or below it.
    """

    def __init__(
        self,
        scene: WorldScene[Environment],
        columns: TableColumns,
        viewport: Viewport,
        palette: Palette,
        selection: TableSelection | None = None,
        pinned_state: int | None = None,
    ) -> None:
        self._scene = scene
        self._labels = get_labels(scene.world)
        self._columns = columns
        self._viewport = viewport
        self._palette = palette
        self._selection = selection
        self._states = list(viewport.rows)
        if pinned_state is not None:
            insort(self._states, pinned_state)
        self._has_action_columns = columns.level == "numbers"
        self._shading: TableShading = compute_table_shading(
            scene, np.array(self._states), by_action=self._has_action_columns, palette=palette
        )
        number_width = min(columns.cell_width, PREFERRED_CELL_WIDTH - 1) - MARKER_WIDTH
        self._number_format = NumberFormat.from_values(
            self._shading.values[self._shading.has_value], number_width, _SIGNIFICANT_DIGITS
        )

    def render_lines(self, policy_heading: str = "greedy") -> list[Line]:
        """Render the header and the rows, as lines of equal width."""
        lines = [self._render_header(policy_heading)]
        for row, state in enumerate(self._states):
            if row and state > self._states[row - 1] + 1:
                lines.append([Segment("┄" * self._columns.width, self._palette.faint)])
            lines.append(self._render_row(row, state))
        return [fit_line(line, self._columns.width) for line in lines]

    def render_legend(self) -> list[Line]:
        """Render the scale and the meaning of the table's own symbols, as parts to be wrapped."""
        shading = self._shading
        palette = self._palette
        parts = render_scale(
            shading.title, shading.scale_min, shading.scale_max, shading.shades, palette
        )
        if shading.is_suboptimal.any():
            parts.append(render_disagreement_legend(palette))
        if self._has_action_columns and shading.is_greedy.any():
            meaning = " best" if self._scene.view == "optimal" else " greedy"
            parts.append([Segment(GREEDY_MARKER, palette.greedy), Segment(meaning, palette.muted)])
        if self._has_action_columns and self._scene.world.model.available is not None:
            parts.append([Segment(f"{UNAVAILABLE_SYMBOL} unavailable", palette.muted)])
        return parts

    def _render_header(self, policy_heading: str) -> Line:
        palette = self._palette
        columns = self._columns
        line = [Segment("state".ljust(columns.heading_width), palette.muted)]
        if not self._has_action_columns:
            title = "error" if self._scene.view == "error" else self._shading.title
            heading = f"{title:>{columns.cell_width}}  {policy_heading}"
            return [*line, Segment(heading, palette.muted)]
        for action in self._viewport.columns:
            name = shorten_label(self._labels.actions[action], columns.cell_width - 1)
            is_selected = self._selection is not None and self._selection.action == action
            line += [
                Segment(" " * (columns.cell_width - cell_len(name))),
                Segment(name, palette.selected if is_selected else palette.label),
            ]
        return line

    def _render_row(self, row: int, state: int) -> Line:
        marks = self._scene.marks.get(state, _NO_MARKS)
        line = self._render_heading(state, marks)
        if not self._scene.world.model.active[state]:
            return [*line, Segment("terminal".rjust(self._columns.cell_width), self._palette.dim)]
        if not self._has_action_columns:
            return line + self._render_state_value(row, state, marks)
        for action in self._viewport.columns:
            line += self._render_action_value(row, state, action, marks)
        return line

    def _render_heading(self, state: int, marks: CellMarks) -> Line:
        """Render the agent or the start, the label of `state`, and the rule's memory of it."""
        palette = self._palette
        world = self._scene.world
        if marks.has_agent:
            symbol = Segment("@", palette.agent)
        else:
            symbol = Segment("S" if state in self._labels.start_states else " ", palette.dim)
        label = pad_label(format_state(world, state), self._columns.label_width)
        is_selected = self._selection is not None and self._selection.state == state
        return [
            symbol,
            Segment(" "),
            Segment(label, palette.selected if is_selected else None),
            Segment(marks.memory_symbol or " ", palette.memory),
        ]

    def _render_action_value(self, row: int, state: int, action: int, marks: CellMarks) -> Line:
        palette = self._palette
        shading = self._shading
        if not shading.is_available[row, action]:
            return [Segment(UNAVAILABLE_SYMBOL.rjust(self._columns.cell_width), palette.dim)]
        marker = ""
        style = self._get_shade(row, action)
        if shading.is_suboptimal[row, action]:
            marker = "✗"
            style = palette.suboptimal + palette.bad
        elif shading.is_greedy[row, action]:
            marker = GREEDY_MARKER
            style += palette.greedy
        if self._selection == (state, action):
            style = palette.selected
        return self._render_cell(
            marker + self._format_value(shading.values[row, action]),
            style,
            is_updated=marks.updated_action == action,
            is_read=action in marks.read_actions,
        )

    def _render_state_value(self, row: int, state: int, marks: CellMarks) -> Line:
        """Render V, or the highest Q, and the greedy actions. Other marked actions follow them."""
        palette = self._palette
        shading = self._shading
        values = self._scene.q[state]

        def is_displayed(action: int | None) -> bool:
            return action == STATE_VALUE or (action is not None and values[action] == values.max())

        is_updated = is_displayed(marks.updated_action)
        is_read = any(map(is_displayed, marks.read_actions))
        text = self._format_value(shading.values[row, 0])
        cell = self._render_cell(
            text, self._get_shade(row, 0), is_updated=is_updated, is_read=is_read
        )

        notes: Line = []
        if marks.updated_action is not None and not is_updated:
            notes += self._render_action_note(state, marks.updated_action, palette.updated)
        if marks.read_actions and not is_read:
            notes += self._render_action_note(state, marks.read_actions[0], palette.read)
        width = self._columns.policy_width - 2
        if shading.is_suboptimal[row].any():
            wrong_actions = self._format_actions(row, shading.is_suboptimal[row], width // 2 - 2)
            notes += [Segment(" "), Segment(f"✗ {wrong_actions}", palette.suboptimal + palette.bad)]
        greedy_actions = self._format_actions(
            row, shading.is_greedy[row], width - measure_line(notes)
        )
        return [*cell, Segment(f"  {greedy_actions}", palette.greedy), *notes]

    def _render_action_note(self, state: int, action: int, style: Style) -> Line:
        name = shorten_label(self._labels.actions[action], self._columns.policy_width // 3)
        value = format_number(self._scene.q.item(state, action), 6, 3)
        return [Segment(" "), Segment(f"{name}: {value}", style)]

    def _render_cell(self, text: str, style: Style, *, is_updated: bool, is_read: bool) -> Line:
        """Right-align `text`. An entry that its own target read starts in the style for reading."""
        palette = self._palette
        text = text.rjust(self._columns.cell_width)
        if is_updated and is_read:
            split_index = max(MARKER_WIDTH, len(text) - len(text.lstrip()) - 1)
            return [
                Segment(text[:split_index], palette.read),
                Segment(text[split_index:], palette.updated),
            ]
        if is_updated:
            return [Segment(text, palette.updated)]
        return [Segment(text, palette.read if is_read else style)]

    def _get_shade(self, row: int, column: int) -> Style:
        index = self._shading.shade_indices.item(row, column)
        if index == NO_SHADE:
            return self._palette.unvisited + self._palette.muted
        return self._shading.shades[int(index)]

    def _format_value(self, value: float) -> str:
        """Format `value` like the other values, unless that would give only zeros."""
        text = self._number_format(float(value))
        return (
            text if text.strip("0.") else format_number(float(value), self._number_format.width, 2)
        )

    def _format_actions(self, row: int, mask: Booleans, width: int) -> str:
        """List the actions in `mask` within `width`, or return "any" if they are all of several."""
        actions = np.flatnonzero(mask)
        if len(actions) == self._shading.is_available[row].sum() > 2:
            return "any"
        return format_label_list([self._labels.actions[a] for a in actions], width)


def format_label_list(labels: Sequence[str], width: int) -> str:
    """Join as many of `labels` as fit `width`, and count the others, as in "1, 12 +3"."""
    if not labels:
        return ""
    for count in range(min(len(labels), width // 2), 1, -1):
        suffix = f" +{len(labels) - count}" if count < len(labels) else ""
        text = ", ".join(labels[:count]) + suffix
        if cell_len(text) <= width:
            return text
    if len(labels) == 1:
        return shorten_label(labels[0], max(1, width))
    text = f"{labels[0]} +{len(labels) - 1}"
    return text if cell_len(text) <= width else f"{len(labels)} tie"


def render_table_preview(
    scene: WorldScene[Environment], width: int, height: int, palette: Palette
) -> list[Line]:
    """Render as much of `scene` as fits `width` by `height`, around its first start state."""
    world = scene.world
    columns = fit_table_columns(world, width, None if scene.policy is None else "value")
    viewport = fit_table_viewport(world, columns, height, (int(world.model.starts[0]), 0))
    return TableFrame(scene, columns, viewport, palette).render_lines()
