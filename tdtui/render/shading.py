"""Compute the shade, numbers and arrow sizes of grid cells for each view, and their legend."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from rich.segment import Segment
from rich.style import Style

from tdtui.agent.policy import compute_greedy_mask
from tdtui.agent.types import Floats, Integers
from tdtui.analysis.exact import Solution
from tdtui.render.cell import (
    ARROW_BEST,
    ARROW_FAIR,
    ARROW_NEAR_BEST,
    ARROW_POOR,
    NO_ARROW,
    NO_SHADE,
    SUBOPTIMAL_SHADE,
)
from tdtui.render.numbers import format_number
from tdtui.render.palette import Palette
from tdtui.render.text import Line

View = Literal["value", "error", "visits", "optimal"]
VIEWS: tuple[View, ...] = get_args(View)

# Upper bounds on an action's gap to the best value, relative to the mean nonzero gap in its cell.
_NEAR_BEST_RELATIVE_GAP = 0.3
_FAIR_RELATIVE_GAP = 1.15


@dataclass(frozen=True, eq=False)
class Shading:
    """What one view shows in each visible cell."""

    view: View
    shades: tuple[Style, ...]
    shade_indices: NDArray[Any]  # [cell], an index into `shades`, NO_SHADE or SUBOPTIMAL_SHADE
    arrow_sizes: NDArray[Any]  # [cell, action]
    has_value: NDArray[np.bool_]  # [cell], whether its numbers are shown
    cell_values: Floats  # [cell]
    action_values: Floats  # [cell, action], with no columns if the table is V
    scale_min: float  # the cell values of the first and the last shade, or NaN if there are none
    scale_max: float
    shows_shade_digits: bool  # whether a cell too small for its value shows its shade as a digit


@np.errstate(all="ignore")
def compute_shading(
    view: View,
    states: Integers,
    *,
    q: Floats,
    policy: Floats | None,
    visits: Integers | None,
    solution: Solution | None,
    is_active: NDArray[np.bool_],
    is_off_scale: NDArray[np.bool_],
    palette: Palette,
) -> Shading:
    """Compute `view` for the cells that show `states`.

    `q`, `policy`, `visits` and `solution` are as in `Scene`, and are indexed by state. `is_active`
    and `is_off_scale` are parallel to `states`. An off-scale cell does not affect the scale.
    """
    learned = _select_action_major(q, states)
    visit_counts = np.ones_like(learned) if visits is None else _select_action_major(visits, states)
    if policy is None or view == "visits":
        is_visited = visit_counts.any(axis=0) & is_active
    else:
        is_visited = is_active
    preferences = (q if policy is None else policy)[states]
    arrow_values = np.ascontiguousarray(preferences.T)

    shades = palette.value_shades
    has_value = is_visited
    if view == "visits":
        action_values = visit_counts.astype(float)
        cell_values = visit_counts.sum(axis=0).astype(float)
    elif solution and view == "error":
        exact_values = solution.q[states].T if policy is None else solution.v[states]
        action_values = abs(learned - exact_values)
        cell_values = action_values.mean(axis=0)
        shades = palette.error_shades
        has_value = is_active
    elif solution and view == "optimal":
        action_values = _select_action_major(solution.q, states)
        cell_values = solution.v[states]
        arrow_values = action_values if policy is None else solution.best[states].T.astype(float)
        has_value = is_active
    else:
        action_values = learned
        cell_values = learned.max(axis=0)

    scale_min, scale_max = compute_scale(view, cell_values[has_value & ~is_off_scale])
    shade_indices = compute_shade_indices(view, cell_values, scale_min, scale_max, len(shades))
    shade_indices[~has_value] = NO_SHADE
    if solution and view == "optimal":
        is_suboptimal = (compute_greedy_mask(preferences) & ~solution.best[states]).any(axis=1)
        shade_indices[is_suboptimal & is_visited] = SUBOPTIMAL_SHADE

    has_arrows = has_value if view == "optimal" else is_visited
    arrow_sizes = np.where(has_arrows, _compute_arrow_sizes(arrow_values), NO_ARROW)
    if policy is not None:  # V has no action values to show, or to rank the other actions by
        action_values = action_values[:0]
        arrow_sizes = np.where(arrow_sizes == ARROW_BEST, ARROW_BEST, NO_ARROW)
    return Shading(
        view=view,
        shades=shades,
        shade_indices=shade_indices,
        arrow_sizes=arrow_sizes.T,
        has_value=has_value,
        cell_values=cell_values,
        action_values=action_values.T,
        scale_min=scale_min,
        scale_max=scale_max,
        shows_shade_digits=not palette.has_backgrounds and view in ("error", "visits"),
    )


def _select_action_major(table: NDArray[Any], states: Integers) -> NDArray[Any]:
    """Return `table[states]` as [action, cell]: NumPy is slow to reduce along a short last axis."""
    return np.ascontiguousarray(table[states].T)


def compute_scale(view: View, cell_values: Floats) -> tuple[float, float]:
    """Return the values of the first and the last shade."""
    finite_values = cell_values[np.isfinite(cell_values)]
    if finite_values.size:
        scale_min, scale_max = finite_values.min(), finite_values.max()
    else:
        scale_min = scale_max = np.nan
    return 0.0 if view == "error" else scale_min, scale_max


def compute_shade_indices(
    view: View, cell_values: Floats, scale_min: float, scale_max: float, shade_count: int
) -> NDArray[Any]:
    """Map `cell_values` to shades, logarithmically for visits and linearly for other views."""
    if view == "visits":
        fractions = np.log(cell_values / scale_min) / np.log(scale_max / scale_min)
    else:
        fractions = (cell_values - scale_min) / (scale_max - scale_min)
    positions: Floats = np.nan_to_num(fractions, nan=0.5) * shade_count
    return np.clip(positions, 0, shade_count - 1).astype(int)


def _compute_arrow_sizes(values: Floats) -> NDArray[Any]:
    """Size the arrows by how far `values`, indexed [action, cell], are below the cell's best."""
    best_values = np.fmax.reduce(values, axis=0)
    gaps = np.where(values == best_values, 0, best_values - values)
    relative_gaps = gaps * np.count_nonzero(gaps, axis=0) / gaps.sum(axis=0)
    sizes = np.where(relative_gaps < _FAIR_RELATIVE_GAP, ARROW_FAIR, ARROW_POOR)
    sizes = np.where(relative_gaps < _NEAR_BEST_RELATIVE_GAP, ARROW_NEAR_BEST, sizes)
    return np.where(gaps == 0, ARROW_BEST, sizes)


def render_legend(shading: Shading, palette: Palette) -> list[Line]:
    """Render the scale of `shading` and the meaning of its marks, as parts to be wrapped."""
    is_state_values = not shading.action_values.size
    titles = {
        "value": "V" if is_state_values else "max Q",
        "error": "|V − exact|" if is_state_values else "mean |Q − exact|",
        "visits": "visits",
        "optimal": "exact V",
    }
    parts = render_scale(
        titles[shading.view], shading.scale_min, shading.scale_max, shading.shades, palette
    )
    if shading.view == "optimal" and (
        not is_state_values or (shading.shade_indices == SUBOPTIMAL_SHADE).any()
    ):
        parts.append(render_disagreement_legend(palette))
    return parts


def render_scale(
    title: str, scale_min: float, scale_max: float, shades: tuple[Style, ...], palette: Palette
) -> list[Line]:
    """Render `shades` between their extreme values as one part, or none if those are equal."""
    if not scale_min < scale_max:
        return []
    if palette.has_backgrounds:
        ramp = [Segment(" ", shade) for shade in shades]
    else:
        ramp = [Segment("to", palette.muted)]
    minimum = Segment(f" {format_number(scale_min, 6, 3)} ")
    maximum = Segment(f" {format_number(scale_max, 6, 3)}")
    return [[Segment(title, palette.muted), minimum, *ramp, maximum]]


def render_disagreement_legend(palette: Palette) -> Line:
    """Render the mark of a greedy action that is not optimal, and its meaning."""
    cross = Segment("✗", palette.suboptimal + palette.bad)
    return [cross, Segment(" agent disagrees", palette.muted)]
