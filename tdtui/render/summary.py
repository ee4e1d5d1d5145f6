"""Short descriptions of a run, shared by the lab and `tdtui train`."""

from collections import Counter

import numpy as np
from rich.segment import Segment

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.rule import Rule
from tdtui.agent.setting_spec import Setting
from tdtui.agent.settings import Settings, get_setting
from tdtui.analysis.exact import Solution
from tdtui.analysis.greedy.evaluation import GreedyStatistics
from tdtui.analysis.greedy_path import GreedyPath
from tdtui.render.numbers import format_number
from tdtui.render.palette import Palette
from tdtui.render.text import Line
from tdtui.text import format_cell, pluralize, to_single_line
from tdtui.world.model import Environment, World


def describe_path(path: GreedyPath, world: Environment) -> str:
    """Describe how `path` ends, as in "13 moves" for a goal, or "loops at (2,3)"."""
    length = pluralize(path.move_count, "move")
    if path.outcome == "goal":
        return length
    if not path.move_count:
        return "none yet"
    if not isinstance(world, World):  # there are no cells to name
        ending = {"undecided": "unlearned", "loop": "loops"}.get(path.outcome, "ends")
        return f"{ending} after {length}"
    last_outcome = path.outcome_indices[-1]
    if path.outcome in ("undecided", "loop"):
        last_cell = format_cell(world.cell(world.model.next_state[last_outcome]))
        return f"loops at {last_cell}" if path.outcome == "loop" else f"unlearned from {last_cell}"
    last_tile = world.get_tile(world.model.info["landed"][last_outcome])
    return f"{last_tile.name} after {length}"


def render_path_summary(
    path: GreedyPath, optimal: GreedyPath | None, world: Environment, palette: Palette
) -> list[Line]:
    """Render the result of the greedy `path` and of the `optimal` one, as parts to be wrapped."""
    is_loop_optimal = optimal is not None and optimal.outcome == "loop"
    has_failed = path.outcome in ("pit", "cliff") or (
        path.outcome == "loop" and not is_loop_optimal
    )
    description = Segment(describe_path(path, world), palette.bad if has_failed else palette.path)
    parts = [[Segment("greedy path: ", palette.muted), description]]
    if optimal and optimal.outcome in ("goal", "loop"):
        optimal_result = "a loop" if is_loop_optimal else f"{optimal.move_count:,}"
        parts.append([Segment(f"(optimal: {optimal_result})", palette.muted)])
    return parts


def format_success_rate(rate: float) -> str:
    """Format a probability as a percentage. Only certainty is "100%", and only zero is "0%"."""
    if rate in (0, 1):
        return f"{rate:.0%}"
    if rate < 0.001:
        return "<0.1%"
    return ">99.9%" if rate > 0.999 else f"{rate:.1%}"


def render_greedy_summary(
    greedy: GreedyStatistics, optimal_value: float, palette: Palette
) -> list[Line]:
    """Render the greedy value and the success rate, if there is a goal, as parts to be wrapped."""
    value = Segment(format_number(greedy.value, 5, 3))
    optimum = Segment(f" (optimal: {format_number(optimal_value, 5, 3)})", palette.muted)
    parts = [[Segment("greedy value ", palette.muted), value, optimum]]
    if not np.isnan(greedy.success_rate):
        rate = Segment(format_success_rate(greedy.success_rate))
        parts.append([Segment("success rate ", palette.muted), rate])
    return parts


def describe_layer(world: World, layer: int) -> str:
    """Describe what the agent has collected in `layer`, as in "holding key, coin ×2"."""
    counts = Counter(tile.label for tile in world.list_collected_tiles(layer))
    items = [f"{label} ×{count}" if count > 1 else label for label, count in counts.items()]
    return f"holding {to_single_line(', '.join(items)) or 'nothing'}"


def format_last_changes(curve: LearningCurve) -> str:
    """Format the largest value change of each of the last two sweeps in `curve`.

    One sweep is not enough, because a sweep that improves the policy changes no value.
    """
    changes = curve.recent_returns[-2:].tolist()
    return ", then ".join(format_number(change, 8, 3) for change in changes)


def describe_rms_scope(solution: Solution, rule: Rule) -> str:
    """Return the qualifiers that follow an RMS error of V, as in " from V* where finite"."""
    scope = ""
    if not rule.evaluates_fixed_policy:
        scope += " from V*"
    if np.isinf(solution.v).any():
        scope += " where finite"
    return scope


def format_active_settings(settings: Settings, epsilon: float) -> dict[Setting, tuple[str, str]]:
    """Return (label, value) for each setting that the rule uses, in display order.

    `epsilon` is the current exploration rate, which may have decayed from its setting.
    """
    pairs = {}
    if settings.uses_setting("alpha_schedule"):
        pairs[get_setting("alpha")] = "α", _format_step_size(settings)
    if settings.uses_setting("gamma"):
        pairs[get_setting("gamma")] = "γ", f"{settings.gamma:g}"
    if settings.uses_setting("exploration") and settings.exploration == "softmax":
        pairs[get_setting("temperature")] = "τ", f"{settings.temperature:g}"
    elif settings.uses_setting("exploration"):
        pairs[get_setting("epsilon")] = "ε", _format_epsilon(settings, epsilon)
    if settings.uses_setting("policy"):
        pairs[get_setting("policy")] = "policy", settings.policy
    if settings.uses_setting("in_place"):
        is_in_place = settings.get_value(get_setting("in_place"))
        pairs[get_setting("in_place")] = ("in", "place") if is_in_place else ("two", "arrays")
    for setting in settings.rule.settings:
        if setting.key != "in_place":
            pairs[setting] = setting.symbol or setting.key, f"{settings.get_value(setting):g}"
    if settings.q0:
        label = "V₀" if settings.rule.learns_state_values else "q0"
        pairs[get_setting("q0")] = label, f"{settings.q0:g}"
    if settings.uses_setting("seed"):
        pairs[get_setting("seed")] = "seed", str(settings.seed)
    return pairs


def _format_step_size(settings: Settings) -> str:
    if settings.alpha_schedule != "visits":
        return f"{settings.alpha:g}"
    return "1/n" if settings.alpha_power == 1 else f"1/n^{settings.alpha_power:g}"


def _format_epsilon(settings: Settings, epsilon: float) -> str:
    text_by_schedule = {"constant": f"{epsilon:g}", "episode": f"{epsilon:.2g}↓", "visits": "1/√n"}
    return text_by_schedule[settings.epsilon_schedule]
