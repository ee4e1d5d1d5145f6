"""Compute the numbers, shades and greedy actions of the visible rows of a table, for each view."""

from dataclasses import dataclass

import numpy as np
from rich.style import Style

from tdtui.agent.policy import compute_greedy_mask
from tdtui.agent.types import Booleans, Floats, Integers
from tdtui.render.cell import NO_SHADE
from tdtui.render.palette import Palette
from tdtui.render.scene import WorldScene
from tdtui.render.shading import compute_scale, compute_shade_indices
from tdtui.world.model import Environment


@dataclass(frozen=True, eq=False)
class TableShading:
    """What one view shows in the visible rows. A column is an action, or else the state's value."""

    title: str  # names the quantity in `values`
    values: Floats  # [row, column]
    has_value: Booleans  # [row, column]: False for an unavailable action and a terminal state
    shades: tuple[Style, ...]
    shade_indices: Integers  # [row, column], an index into `shades`, or NO_SHADE
    scale_min: float  # the values of the first and the last shade, or NaN if there are none
    scale_max: float
    is_available: Booleans  # [row, action]; all False in a terminal state
    is_greedy: Booleans  # [row, action]; all False in a state about which nothing is known
    is_suboptimal: Booleans  # [row, action]: in the view "optimal", the agent's wrong choices


@np.errstate(all="ignore")
def compute_table_shading(
    scene: WorldScene[Environment], states: Integers, *, by_action: bool, palette: Palette
) -> TableShading:
    """Compute the view of `scene` for `states`, with a column for each action or one.

    `by_action` requires a scene of Q.
    """
    mdp = scene.world.model
    is_active = mdp.active[states, None]
    is_available = is_active.repeat(mdp.actions, axis=1)
    if mdp.available is not None:
        is_available &= mdp.available[states]

    is_state_values = scene.policy is not None
    has_entry = is_active if is_state_values else is_available
    learned = scene.q[states]
    visits = has_entry if scene.visits is None else scene.visits[states] * has_entry
    preferences = learned if scene.policy is None else scene.policy[states]
    is_greedy = compute_greedy_mask(np.where(is_available, preferences, -np.inf)) & is_available
    is_known = visits.any(axis=1, keepdims=True) | is_state_values
    if scene.preset_states is not None:
        is_known |= np.isin(states, scene.preset_states)[:, None]
    is_greedy &= is_known
    is_suboptimal = np.zeros_like(is_greedy)

    shades = palette.value_shades
    solution = scene.solution
    if scene.view == "visits":
        title = "visits"
        values = (visits if by_action else visits.sum(axis=1, keepdims=True)).astype(float)
        is_known = values > 0
    elif solution and scene.view == "error":
        title = "|V − exact|" if is_state_values else "|Q − exact|"
        values = abs(
            learned - (solution.v[states, None] if is_state_values else solution.q[states])
        )
        if not by_action:
            total = values.sum(axis=1, keepdims=True, where=has_entry)
            values = total / has_entry.sum(axis=1, keepdims=True)
        shades = palette.error_shades
        is_known = is_active
    elif solution and scene.view == "optimal":
        title = "exact Q" if by_action else "exact V"
        values = solution.q[states] if by_action else solution.v[states, None]
        is_suboptimal = is_greedy & ~solution.best[states]
        is_greedy = solution.best[states] & is_available
        is_known = is_active
    elif by_action or is_state_values:
        title = "Q" if by_action else "V"
        values = learned
    else:
        title = "max Q"
        values = learned.max(axis=1, keepdims=True)

    has_value = is_available if by_action else is_active
    is_shaded = has_value & is_known
    scale_min, scale_max = compute_scale(scene.view, values[is_shaded])
    shade_indices = compute_shade_indices(scene.view, values, scale_min, scale_max, len(shades))
    return TableShading(
        title=title,
        values=values,
        has_value=has_value,
        shades=shades,
        shade_indices=np.where(is_shaded, shade_indices, NO_SHADE),
        scale_min=scale_min,
        scale_max=scale_max,
        is_available=is_available,
        is_greedy=is_greedy,
        is_suboptimal=is_suboptimal,
    )
