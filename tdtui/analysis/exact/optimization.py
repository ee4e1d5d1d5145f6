"""The best of the policies that terminate with probability 1, by value or policy iteration.

`allowed` always masks the usable actions by [state, action], with a last column for the stop action
(see `initial_policy`).
"""

from dataclasses import replace

import numpy as np

from tdtui.agent.types import Booleans, Floats
from tdtui.analysis.exact.initial_policy import (
    InitialPolicy,
    allow_all_actions,
    append_stop_column,
)
from tdtui.analysis.exact.markov_chain import (
    ChainValues,
    evaluate_terminating_chain,
    find_improper_states,
)
from tdtui.analysis.exact.matrices import Indices, is_small_model
from tdtui.analysis.exact.model import MatrixMDP
from tdtui.analysis.exact.progress import ProgressMeter
from tdtui.analysis.exact.value_iteration import (
    MAX_SWEEPS,
    UNDERFLOW_THRESHOLD,
    ValueIteration,
    compute_allowed_rewards,
)

TOLERANCE = 1e-13  # values are equal if they differ by this fraction of their magnitude
MIN_TOLERANCE = 2e-15
TARGET_ACCURACY = 1e-9  # of the values
CHECK_INTERVAL = 40  # sweeps between checks that value iteration converges fast enough
STABLE_TOLERANCE = 1e-6  # a value that changes by less than this fraction has nearly converged


def optimize_policy(
    model: MatrixMDP, allowed: Booleans, initial_policy: InitialPolicy, meter: ProgressMeter
) -> ChainValues:
    """Return the values of the best terminating policy. `initial_policy` must terminate.

    A linear solve is slow in a wide world, and value iteration in a deep one, such as a maze. So a
    wide world gets value iteration first, and policy iteration only if that does not converge.
    """
    sweep_budget = _estimate_sweep_budget(initial_policy)
    depth = initial_policy.depth
    is_wide = not is_small_model(model.state_count) and sweep_budget > depth.max() / 2
    if is_wide:
        values, converged = _try_value_iteration(model, allowed, depth, sweep_budget, meter)
        margin = TOLERANCE * abs(values)
        actions = _improve_policy(model, allowed, initial_policy.actions, values, margin)
        chain = _build_policy_chain(model, actions)
        is_improper = find_improper_states(chain)
        if converged and not is_improper.any():
            magnitude = _estimate_magnitude(chain, values, depth, sweep_budget, meter)
            return ChainValues(values, magnitude, episode_length=np.ones(model.state_count))
        initial_policy = InitialPolicy(
            np.where(is_improper, initial_policy.actions, actions), depth
        )
    chain_values, _ = run_policy_iteration(model, allowed, initial_policy, meter)
    return chain_values


def run_policy_iteration(
    model: MatrixMDP,
    allowed: Booleans,
    initial_policy: InitialPolicy,
    meter: ProgressMeter,
    stop_if_improper: bool = False,
) -> tuple[ChainValues, Booleans]:
    """Run policy iteration until a policy repeats.

    Sweeps of value iteration between the linear solves make each improvement reach further. Return
    the values of the last policy, and a mask of the states from which the improved policy might
    never terminate. With `stop_if_improper`, return as soon as there is such a state.
    """
    actions, depth = initial_policy
    sweep_count = 10 + _estimate_sweep_budget(initial_policy) // 8
    policy_hashes = set()
    is_improper = np.zeros(model.state_count, np.bool_)
    while True:
        policy_hashes.add(hash(actions.tobytes()))
        chain_values = evaluate_terminating_chain(_build_policy_chain(model, actions))
        meter.advance(0.15)
        margin = compute_tolerance(chain_values) * chain_values.magnitude
        values = chain_values.value.copy()
        new_actions = _improve_policy(model, allowed, actions, values, margin)
        if not np.array_equal(new_actions, actions):
            ValueIteration(model, allowed, depth, meter).run_sweeps(values, sweep_count, TOLERANCE)
            margin = margin + TOLERANCE * abs(values)
            lookahead_actions = _improve_policy(model, allowed, new_actions, values, margin)
            is_improper = find_improper_states(_build_policy_chain(model, lookahead_actions))
            if stop_if_improper and is_improper.any():
                return chain_values, is_improper
            # A tie can close a cycle in the lookahead policy, and rounding in the improved one.
            new_actions = np.where(is_improper, new_actions, lookahead_actions)
            if is_improper.any():
                is_still_improper = find_improper_states(_build_policy_chain(model, new_actions))
                new_actions = np.where(is_still_improper, actions, new_actions)
        if hash(new_actions.tobytes()) in policy_hashes:
            return chain_values, is_improper
        actions = new_actions


def compute_tolerance(chain_values: ChainValues) -> float:
    """Return the relative tolerance for comparing action values.

    It is smaller for long episodes, which repeat a slightly suboptimal action many times.
    """
    max_episode_length = float(np.fmax.reduce(chain_values.episode_length, initial=1))
    return min(TOLERANCE, max(TARGET_ACCURACY / max_episode_length, MIN_TOLERANCE))


def _estimate_sweep_budget(initial_policy: InitialPolicy) -> int:
    """Return about as many sweeps as take the time of a few linear solves."""
    depth = initial_policy.depth
    return int(min(MAX_SWEEPS, 4 * len(depth) / (1 + depth.max())))


def _try_value_iteration(
    model: MatrixMDP, allowed: Booleans, depth: Floats, sweep_budget: int, meter: ProgressMeter
) -> tuple[Floats, bool]:
    """Return the values and whether they converged, which they may not within `sweep_budget`.

    Plain sweeps continue while they are fast enough. Otherwise, over-relaxed ones take over.
    """
    # Values rise much faster than they fall, so they start low.
    if model.termination_probability.all():
        initial_value = 0
    else:
        initial_value = 2 * depth.max() * model.reward.min(initial=0)
    values = np.full(model.state_count, initial_value, np.float64)
    value_iteration = ValueIteration(model, allowed, depth, meter)
    for sweep_count in range(CHECK_INTERVAL, sweep_budget + CHECK_INTERVAL, CHECK_INTERVAL):
        if value_iteration.run_sweeps(values, CHECK_INTERVAL - 1, MIN_TOLERANCE):
            return values, True
        previous_values = values.copy()
        value_iteration.run_sweeps(values, 1, MIN_TOLERANCE)
        # After a delay, the converged region grows about as the square of the number of sweeps.
        required_fraction = ((sweep_count - CHECK_INTERVAL / 2) / sweep_budget) ** 2
        is_stable = abs(values - previous_values) <= STABLE_TOLERANCE * abs(values)
        if (is_stable & (values != initial_value)).mean() < required_fraction:
            break

    if not value_iteration.run_relaxed_sweeps(values, sweep_budget):
        return values, False
    return values, value_iteration.run_sweeps(values, CHECK_INTERVAL, MIN_TOLERANCE)


def _estimate_magnitude(
    chain: MatrixMDP, values: Floats, depth: Floats, sweep_budget: int, meter: ProgressMeter
) -> Floats:
    """Approximate `ChainValues.magnitude` by iterative evaluation, starting from |`values`|."""
    absolute_chain = replace(chain, reward=abs(chain.reward))
    magnitude = abs(values)
    allowed = allow_all_actions(absolute_chain)
    value_iteration = ValueIteration(absolute_chain, allowed, depth, meter)
    value_iteration.run_sweeps(magnitude, sweep_budget, 0.01)
    return magnitude


def _improve_policy(
    model: MatrixMDP, allowed: Booleans, actions: Indices, values: Floats, margin: Floats
) -> Indices:
    """Return the greedy actions, keeping each of `actions` that is within `margin` of the best."""
    next_values = model.apply_exploration(model.compute_next_values(values))
    q = compute_allowed_rewards(model, allowed) + append_stop_column(next_values, 0)
    states = np.arange(model.state_count)
    greedy_actions = q.argmax(axis=1)
    advantage = q[states, greedy_actions] - q[states, actions]
    return np.where(advantage > margin + UNDERFLOW_THRESHOLD, greedy_actions, actions)


def _build_policy_chain(model: MatrixMDP, actions: Indices) -> MatrixMDP:
    is_chosen = actions[:, None] == np.arange(model.action_count)  # stop is a row of zeros
    return model.build_chain(model.apply_exploration(is_chosen.astype(np.float64)))
