"""Plot the values and the policy of a world that has no map. This module imports Matplotlib."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from tdtui.render.chart import Series
from tdtui.render.figures import DPI, RC_PARAMS, encode_figure
from tdtui.render.value_table import TableValues, format_label
from tdtui.world.model import Environment

MAX_TICKS = 12
MAX_UNROTATED_CHARACTERS = 70  # in all the tick labels of the state axis
MAX_VECTOR_STATES = 2000  # with more, an SVG file holds the points as an image


def render_table_figure(
    world: Environment,
    values: TableValues,
    title: str,
    file_format: str,
    *,
    value_label: str = "V",
    series: Sequence[Series] = (),
) -> bytes:
    """Return an image of `values.v` above the greedy actions, by state.

    `file_format` is "png" or "svg", and `value_label` names the quantity in `values.v`. Any
    `series` are drawn in place of `values.v`, and have a point for each nonterminal state.
    """
    states = np.flatnonzero(world.model.active)
    greedy_positions, greedy_actions = values.greedy[states].nonzero()
    is_rasterized = len(states) > MAX_VECTOR_STATES
    with rc_context(RC_PARAMS):
        figure = Figure(figsize=(8, 6), dpi=DPI, layout="constrained")
        value_axes = figure.add_subplot(2, 1, 1, ylabel=value_label)
        wrapped_title = "\n".join(textwrap.fill(line, 80) for line in title.split("\n"))
        value_axes.set_title(wrapped_title, loc="left", fontsize="medium")
        if series:
            for line in series:
                value_axes.plot(
                    line.y, ".-", color=str(line.style), label=line.label, rasterized=is_rasterized
                )
            figure.legend(handles=value_axes.lines, loc="outside right center", frameon=False)
        else:
            value_axes.plot(values.v[states], "o", markersize=4, rasterized=is_rasterized)
        value_axes.tick_params(labelbottom=False)
        policy_axes = figure.add_subplot(
            2, 1, 2, sharex=value_axes, xlabel="state", ylabel=f"{values.policy_heading} action"
        )
        policy_axes.plot(
            greedy_positions, greedy_actions, "sC1", markersize=4, rasterized=is_rasterized
        )
        policy_axes.set_ylim(-0.5, world.model.actions - 0.5)
        _set_ticks(policy_axes.yaxis, world.model.action_names)
        state_ticks = _set_ticks(policy_axes.xaxis, [world.state_names[state] for state in states])
        if sum(map(len, state_ticks)) > MAX_UNROTATED_CHARACTERS:
            policy_axes.tick_params("x", labelrotation=90)
        for axes in (value_axes, policy_axes):
            axes.grid(alpha=0.25)
        return encode_figure(figure, file_format)


def _set_ticks(axis: Axis, labels: Sequence[str]) -> list[str]:
    """Label `axis` with evenly spaced `labels`, and return the texts that it shows."""
    positions = range(0, len(labels), math.ceil(len(labels) / MAX_TICKS))
    texts = [format_label(labels[position]).plain for position in positions]
    axis.set_ticks(positions, texts)
    return texts
