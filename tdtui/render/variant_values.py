"""The learned values of each variant of a comparison, by state, in a world that has no map."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from tdtui.agent.policy import compute_greedy_mask
from tdtui.render.chart import Chart, Series
from tdtui.render.comparison import SERIES_COLORS, format_variant_name
from tdtui.render.value_table import TableValues
from tdtui.render.variant_grids import compute_lookahead_values
from tdtui.world.model import Environment

if TYPE_CHECKING:
    from tdtui.analysis.compare import Result

MAX_MARKED_STATES = 20  # with more, a line has no marker and tick for each state


def build_result_values(world: Environment, result: "Result") -> TableValues:
    """Return the values of a typical seed of `result` in `world`, and their greedy actions."""
    if result.v is not None:
        action_values = compute_lookahead_values(world.model, result.v, result.settings.gamma)
        return TableValues(result.v, compute_greedy_mask(action_values))
    assert result.q is not None
    return TableValues(result.q.max(axis=1), compute_greedy_mask(result.q), result.q)


def build_value_chart(world: Environment, results: Sequence["Result"]) -> Chart:
    """Return a line of V for each of `results`, over the nonterminal states of `world`."""
    states = np.flatnonzero(world.model.active)
    state_numbers = np.arange(1.0, len(states) + 1)
    series = []
    for result, color in zip(results, cycle(SERIES_COLORS)):
        values = build_result_values(world, result).v[states]
        name = format_variant_name(result)
        series.append(Series(name, state_numbers, values, np.zeros(len(states)), color))
    return Chart(
        series, x_label="nth state", y_label="V", is_sweep=len(states) <= MAX_MARKED_STATES
    )
