"""Print the values of a world that has no map, as a table with a row for each state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from tdtui.agent.types import Booleans, Floats
from tdtui.render.numbers import format_number
from tdtui.text import to_single_line
from tdtui.world.model import Environment

MAX_PRINTED_STATES = 1000
MAX_LABEL_WIDTH = 24
MAX_ACTION_COLUMNS = 12
VALUE_WIDTH = 8
UNAVAILABLE_SYMBOL = "·"
_COLUMN_GAP = "  "
_MAX_LISTED_ACTIONS = 4


class TableValues(NamedTuple):
    """The exact or learned values of a world, and the policy to show with them."""

    v: Floats  # by state
    greedy: Booleans  # [state, action]; a state with no such action shows none
    q: Floats | None = None  # [state, action]
    policy_heading: str = "greedy"


def render_value_table(world: Environment, values: TableValues, width: int) -> list[Text]:
    """Return the lines of a table of `values`, each at most `width` cells wide.

    The table has a column of Q for each action if that fits, and otherwise one column of V. The
    last column names the greedy actions.
    """
    mdp = world.model
    states = range(min(mdp.states, MAX_PRINTED_STATES))
    starts = set(mdp.starts.tolist())
    labels = [Text("state", "dim")]
    labels += [format_label(world.state_names[s], "bold" if s in starts else "") for s in states]
    policy = [Text(values.policy_heading, "dim")]
    policy += [_render_greedy_actions(world, values.greedy, state) for state in states]

    heading = "V by state"
    value_columns = [[Text("V", "dim"), *(_render_value(world, values.v, s) for s in states)]]
    if values.q is not None and mdp.actions <= MAX_ACTION_COLUMNS:
        q_columns = [
            _render_action_column(world, values.q, values.greedy, action, states)
            for action in range(mdp.actions)
        ]
        widths = [_measure_column(column) for column in (labels, *q_columns)]
        policy_width = min(_measure_column(policy), MAX_LABEL_WIDTH)
        if sum(widths) + len(widths) * len(_COLUMN_GAP) + policy_width <= width:
            heading = "Q by state and action"
            value_columns = q_columns
            if mdp.available is not None:
                heading += f" ({UNAVAILABLE_SYMBOL} is unavailable)"

    lines = [Text(heading, "bold"), *_join_columns(labels, value_columns, policy)]
    if len(states) < mdp.states:
        lines.append(Text(f"These are the first of {mdp.states:,} states; --json has all.", "dim"))
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    return lines


def format_label(label: str, style: str = "") -> Text:
    """Return a user's `label` in `style`: on one line, escaped, and of a limited width."""
    text = Text(to_single_line(label), style)
    text.truncate(MAX_LABEL_WIDTH, overflow="ellipsis")
    return text


def _render_value(world: Environment, values: Floats, state: int, style: str = "") -> Text:
    if not world.model.active[state]:
        return Text()
    return Text(format_number(float(values[state]), VALUE_WIDTH), style)


def _render_action_column(
    world: Environment, q: Floats, greedy: Booleans, action: int, states: range
) -> list[Text]:
    available = world.model.available
    column = [format_label(world.model.action_names[action], "dim")]
    for state in states:
        if available is not None and not available[state, action]:
            column.append(Text(UNAVAILABLE_SYMBOL, "dim"))
        else:
            style = "bold" if greedy[state, action] else ""
            column.append(_render_value(world, q[:, action], state, style))
    return column


def _render_greedy_actions(world: Environment, greedy: Booleans, state: int) -> Text:
    if not world.model.active[state]:
        return Text("(terminal)", "dim")
    actions = np.flatnonzero(greedy[state])
    names = [format_label(world.model.action_names[a]) for a in actions[:_MAX_LISTED_ACTIONS]]
    text = Text(", ").join(names)
    if len(actions) > _MAX_LISTED_ACTIONS:
        text.append(f" and {len(actions) - _MAX_LISTED_ACTIONS} more")
    return text


def _measure_column(cells: Sequence[Text]) -> int:
    return max(cell_len(cell.plain) for cell in cells)


def _join_columns(
    labels: list[Text], value_columns: list[list[Text]], policy: list[Text]
) -> list[Text]:
    """Pad the cells in place, labels to the left and values to the right, and return the rows."""
    label_width = _measure_column(labels)
    for label in labels:
        label.align("left", label_width)
    for column in value_columns:
        column_width = _measure_column(column)
        for cell in column:
            cell.align("right", column_width)
    rows = zip(labels, *value_columns, policy, strict=True)
    return [Text(_COLUMN_GAP).join(cells) for cells in rows]
