"""The columns in which a world without a map is drawn, and which of them fit a width."""

from typing import NamedTuple

from rich.cells import cell_len

from tdtui.render.zoom import ZoomLevel
from tdtui.world.labels import get_labels
from tdtui.world.model import Environment

HEADER_HEIGHT = 1
GUTTER_WIDTH = 2  # before a state's label: the agent or the start, and a space
MARKER_WIDTH = 1  # before a number: the greedy marker. After a label: the rule's memory.
MIN_CELL_WIDTH = 5
MIN_LEGIBLE_CELL_WIDTH = 6  # holds a marker and a number such as -12.5
PREFERRED_CELL_WIDTH = 9
MAX_CELL_WIDTH = 16
_MARGIN_WIDTH = 2
_MIN_LABEL_WIDTH = 3
_MIN_POLICY_WIDTH = 16
_MAX_POLICY_WIDTH = 28


class TableColumns(NamedTuple):
    """The widths of a table's columns, in terminal columns."""

    level: ZoomLevel  # "numbers" has a column for each action, and "value" has one for V
    label_width: int
    cell_width: int
    cell_count: int  # the columns of values that are visible at once
    policy_width: int  # of the column that names the greedy actions, or 0

    @property
    def heading_width(self) -> int:
        """The width of everything to the left of a row's values."""
        return GUTTER_WIDTH + self.label_width + MARKER_WIDTH

    @property
    def width(self) -> int:
        """The width of a whole row."""
        return self.heading_width + self.cell_count * self.cell_width + self.policy_width


def fit_table_columns(world: Environment, width: int, level: ZoomLevel | None) -> TableColumns:
    """Return the columns of `world` in `width`.

    Unless `level` is "numbers" or "value", there is a column for each action only if all fit.
    """
    labels = get_labels(world)
    label_width = max(_MIN_LABEL_WIDTH, min(labels.state_width, width // 3))
    free_width = width - GUTTER_WIDTH - label_width - MARKER_WIDTH
    action_count = world.model.actions
    name_width = max(map(cell_len, labels.actions))
    preferred_width = min(MAX_CELL_WIDTH, max(PREFERRED_CELL_WIDTH, name_width + 2))

    cell_width = min(preferred_width, free_width // action_count)
    if level != "value" and cell_width >= MIN_CELL_WIDTH:
        return TableColumns("numbers", label_width, cell_width, action_count, 0)
    if level == "numbers":
        cell_width = max(MIN_CELL_WIDTH, min(preferred_width, free_width))
        return TableColumns(level, label_width, cell_width, max(1, free_width // cell_width), 0)

    cell_width = max(MIN_CELL_WIDTH, min(PREFERRED_CELL_WIDTH, free_width // 2))
    preferred_policy_width = min(_MAX_POLICY_WIDTH, _MIN_POLICY_WIDTH + 2 * name_width)
    policy_width = max(0, min(preferred_policy_width, free_width - cell_width - _MARGIN_WIDTH))
    return TableColumns("value", label_width, cell_width, 1, policy_width)
