"""The solver's entry point: the optimal values and actions of an MDP."""

from dataclasses import dataclass, replace

import numpy as np

from tdtui.agent.types import UNAVAILABLE, Booleans, Floats
from tdtui.analysis.exact.initial_policy import (
    allow_all_actions,
    compute_median,
    plan_paths_to_rewards,
    plan_paths_to_termination,
)
from tdtui.analysis.exact.markov_chain import MAX_EPISODE_LENGTH, ChainValues
from tdtui.analysis.exact.matrices import count_hops
from tdtui.analysis.exact.model import (
    MatrixMDP,
    build_matrix_mdp,
    expand_to_all_states,
    remove_rounding_error,
)
from tdtui.analysis.exact.optimization import (
    TOLERANCE,
    compute_tolerance,
    optimize_policy,
)
from tdtui.analysis.exact.progress import ProgressCallback, ProgressMeter
from tdtui.analysis.exact.softmax import find_softmax_fixed_point
from tdtui.analysis.exact.undiscounted import solve_undiscounted
from tdtui.analysis.exact.value_iteration import UNDERFLOW_THRESHOLD
from tdtui.mdp import MDP

# A discount is strong if γ to the power of the longest possible path is below this.
STRONG_DISCOUNT_THRESHOLD = 1e-6
# Over more steps, differences below the tolerance could add up to a wrong value.
MAX_OPTIMIZED_EPISODE_LENGTH = 1e8


@dataclass(frozen=True, repr=False)
class Solution:
    """Exact values. Inactive states have NaN, and `remark` explains other non-finite values.

    An unavailable action has a `q` of -inf, and is never `best`.
    """

    q: Floats  # [state, action]
    v: Floats  # [state]
    best: Booleans  # [state, action]: the optimal actions, which are exactly those of highest q
    start_value: float  # the expectation of v over the start states
    remark: str

    def __repr__(self) -> str:
        return f"<Solution: start_value={self.start_value:.6g}, q of shape {self.q.shape}>"


@np.errstate(all="ignore")
def solve(
    mdp: MDP,
    gamma: float,
    epsilon: float = 0.0,
    *,
    temperature: float | None = None,
    progress: ProgressCallback | None = None,
) -> Solution:
    """Compute Q*, or with ε > 0 the values of the best ε-greedy policy.

    The algorithm is policy iteration or value iteration, whichever suits the shape of the world.
    With a `temperature`, ε is ignored: the values are a fixed point of softmax Expected SARSA.
    """
    meter = ProgressMeter(progress)
    model = build_matrix_mdp(mdp, gamma, epsilon if temperature is None else 0.0)
    is_strong_discount = gamma > 0 and gamma**model.state_count < STRONG_DISCOUNT_THRESHOLD
    baseline = 0.0
    if is_strong_discount:
        model, baseline = _subtract_baseline(model, gamma)
    result = _compute_optimal_values(model, gamma, is_strong_discount, meter)
    if temperature is not None:
        result = find_softmax_fixed_point(model, result.value, temperature, meter)
    max_length = MAX_OPTIMIZED_EPISODE_LENGTH if model.epsilon < 1 else MAX_EPISODE_LENGTH
    is_imprecise = result.find_imprecise_states(max_length)
    result.value[is_imprecise] = np.nan

    # An available action can also be worth -inf, whereas NaN ties with nothing.
    q = model.fill_unavailable(model.compute_action_values(result.value), np.nan)
    best = _find_best_actions(model, q, result)
    q = _equalize_best_actions(remove_rounding_error(q + baseline, abs(baseline)), best)
    v = remove_rounding_error(result.value + baseline, abs(baseline))
    if temperature is None and not epsilon:
        v = np.where(np.isnan(v), v, np.fmax.reduce(q, axis=1))
    v[abs(v) < UNDERFLOW_THRESHOLD] = 0

    if temperature is not None and np.isnan(v).all():
        remark = "No fixed point of softmax was found at this temperature."
    elif is_imprecise.any():
        remark = "Some episodes last over 100 million steps, too long to tell the actions apart."
    else:
        remark = _explain_non_finite_values(v)
    meter.advance(1)
    v = expand_to_all_states(mdp, v)
    return Solution(
        q=expand_to_all_states(mdp, model.fill_unavailable(q, UNAVAILABLE)),
        v=v,
        best=expand_to_all_states(mdp, best, fill_value=False),
        start_value=float(mdp.average_over_starts(v[mdp.starts])),
        remark=remark,
    )


def _subtract_baseline(model: MatrixMDP, gamma: float) -> tuple[MatrixMDP, float]:
    """Return a model whose values are lower by a constant baseline, and that baseline.

    The baseline is the value of receiving the median reward forever. A distant goal then appears
    as a tiny number, instead of being lost in the last digit of -1 / (1 - γ).
    """
    median_reward = compute_median(model.reward[model.build_available_mask()])
    reward_offset = median_reward * (model.termination_probability / (1 - gamma))
    reward = remove_rounding_error(model.reward - reward_offset, abs(reward_offset))
    return replace(model, reward=model.fill_unavailable(reward, 0)), median_reward / (1 - gamma)


def _compute_optimal_values(
    model: MatrixMDP, gamma: float, is_strong_discount: bool, meter: ProgressMeter
) -> ChainValues:
    if gamma == 1:
        return solve_undiscounted(model, meter)
    allowed = allow_all_actions(model)
    if is_strong_discount:
        initial_policy = plan_paths_to_rewards(model, gamma)
    else:
        exit_probability = model.termination_probability - (1 - gamma)
        initial_policy = plan_paths_to_termination(model, exit_probability, allowed)
    return optimize_policy(model, allowed, initial_policy, meter)


def _find_best_actions(model: MatrixMDP, q: Floats, result: ChainValues) -> Booleans:
    """Mask the actions whose value is within rounding error of the maximum."""
    max_q = np.fmax.reduce(q, axis=1, keepdims=True)
    q_magnitude = abs(model.reward) + model.compute_next_values(result.magnitude)
    magnitude = np.maximum(q_magnitude, result.magnitude[:, None])
    best: Booleans = q >= max_q - (4 * compute_tolerance(result) * magnitude + UNDERFLOW_THRESHOLD)
    best[np.isnan(result.value)] = False

    # Where a distant reward has underflowed, break ties towards the nearest positive value.
    is_positive = result.value > UNDERFLOW_THRESHOLD / TOLERANCE
    has_underflowed = result.magnitude < UNDERFLOW_THRESHOLD / TOLERANCE
    if has_underflowed.any() and is_positive.any() and model.termination_probability.all():
        graph = model.build_state_graph(model.spread_by_exploration(best))
        hops = np.minimum(count_hops(graph, is_positive), model.state_count)
        next_hops = model.compute_next_values(hops) + model.termination_probability * hops[:, None]
        next_hops[~best] = np.inf
        is_nearest = next_hops <= next_hops.min(axis=1, keepdims=True) * (1 + TOLERANCE)
        needs_tie_break = has_underflowed & (hops < model.state_count)
        best &= is_nearest | ~needs_tie_break[:, None]
    return best


def _equalize_best_actions(q: Floats, best: Booleans) -> Floats:
    """Adjust the last digits of `q` so that the `best` actions tie, strictly above all others."""
    best_value = np.where(best, q, -np.inf).max(axis=1, keepdims=True)
    runner_up = np.fmax.reduce(np.where(best, np.nan, q), axis=1, keepdims=True)
    best_value = np.where(runner_up >= best_value, np.nextafter(runner_up, np.inf), best_value)
    return np.where(best, best_value, q)


def _explain_non_finite_values(v: Floats) -> str:
    if np.isnan(v).any():
        return "At γ = 1 some returns have no limit: endless gains and losses offset each other."
    if (v == np.inf).any():
        return "At γ = 1 returns are unbounded: a loop pays for ever."
    if (v == -np.inf).all():
        return "No policy is sure to end an episode, so at γ = 1 the costs add up for ever."
    if (v == -np.inf).any():
        return "From some states an episode may never end, so at γ = 1 their costs add up for ever."
    return ""
