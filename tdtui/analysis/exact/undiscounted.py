"""Optimal values at γ = 1, where an episode that never terminates can have any return, or none.

Such an episode stays in an *end component*: a set of states and actions that a policy need never
leave, and within which it can reach every state. The *gain* of an end component is its best
long-run mean reward per step. Masks named `pairs` are by [state, chosen action].
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tdtui.agent.types import Booleans, Floats
from tdtui.analysis.exact.initial_policy import (
    InitialPolicy,
    append_stop_column,
    plan_paths_to_termination,
)
from tdtui.analysis.exact.markov_chain import ChainValues
from tdtui.analysis.exact.matrices import (
    Indices,
    count_hops,
    find_states_reaching,
    label_strong_components,
    list_entries,
    transpose_matrix,
)
from tdtui.analysis.exact.model import MatrixMDP, remove_rounding_error
from tdtui.analysis.exact.optimization import optimize_policy, run_policy_iteration
from tdtui.analysis.exact.progress import ProgressMeter

GAIN_TOLERANCE = 1e-10  # a gain below this fraction of the largest reward counts as 0
MAX_ZERO_GAIN_CYCLE_LENGTH = 1000


class GainMasks(NamedTuple):
    """Masks of the states in end components that have a positive reward."""

    positive_gain: Booleans
    zero_gain: Booleans  # positive and negative rewards cancel


def solve_undiscounted(model: MatrixMDP, meter: ProgressMeter) -> ChainValues:
    """Return the optimal values, by end component analysis and then policy optimization.

    A value is infinite where a positive gain can be reached or a negative one cannot be avoided.
    It is NaN where the return has no limit.
    """
    zero_reward = find_end_component_states(model, _compute_chosen_rewards(model) == 0)
    positive_gain, zero_gain = classify_gains(model, meter)
    result = _optimize_with_stopping(model, zero_reward, positive_gain, meter)

    # The return along a zero-gain cycle oscillates. That matters if its peaks exceed the value.
    if (zero_gain & ~zero_reward).any():
        peak = _optimize_with_stopping(model, zero_reward | zero_gain, positive_gain, meter)
        margin = GAIN_TOLERANCE * (peak.magnitude + result.magnitude)
        result.value[peak.value > result.value + margin] = np.nan
    # A return that is +inf or -inf at random has no expectation.
    if positive_gain.any():
        may_gain = find_states_reaching(model.build_state_graph(), positive_gain)
        result.value[may_gain & (result.value < np.inf)] = np.nan
    return result


def classify_gains(model: MatrixMDP, meter: ProgressMeter) -> GainMasks:
    """Find the end components of positive and of zero gain, by policy iteration.

    The stop action is allowed everywhere, and each step has a tiny penalty. So an improved policy
    fails to terminate only where the gain is positive.
    """
    reward = _compute_chosen_rewards(model)
    positive_gain = np.zeros(model.state_count, np.bool_)
    if not (reward > 0)[~model.find_terminating_pairs()].any():
        return GainMasks(positive_gain, zero_gain=np.zeros_like(positive_gain))

    pairs, labels = find_end_components(model, model.build_available_mask())
    has_reward = np.asarray((pairs & (reward > 0)).any(axis=1))
    pairs &= np.isin(labels, labels[has_reward])[:, None]
    always_stop = InitialPolicy(
        actions=np.full(model.state_count, model.action_count),
        depth=np.nan_to_num(count_hops(model.build_state_graph(pairs), has_reward), posinf=0),
    )
    while pairs.any():
        penalty = GAIN_TOLERANCE * reward[pairs].max()
        penalized_model = replace(model, reward=model.reward - penalty)
        allowed = append_stop_column(pairs, True)
        result, is_improper = run_policy_iteration(
            penalized_model, allowed, always_stop, meter, stop_if_improper=True
        )
        if not is_improper.any():
            q = model.apply_exploration(model.compute_action_values(result.value))
            is_tight = result.value[:, None] - q <= MAX_ZERO_GAIN_CYCLE_LENGTH * penalty
            return GainMasks(positive_gain, find_end_component_states(model, pairs & is_tight))
        positive_gain |= np.isin(labels, labels[is_improper])
        pairs[positive_gain] = False
    return GainMasks(positive_gain, zero_gain=np.zeros_like(positive_gain))


def find_end_components(model: MatrixMDP, pairs: Booleans) -> tuple[Booleans, Indices]:
    """Return the subset of `pairs` in maximal end components, and each state's component label.

    The algorithm repeatedly removes the pairs that can leave their strongly connected component.
    """
    pairs = model.fill_unavailable(pairs & ~model.find_terminating_pairs(), False)
    labels: Indices = np.arange(model.state_count)
    while pairs.any():
        pairs = _prune_dead_ends(model, pairs, is_target=np.zeros(model.state_count, np.bool_))
        labels = label_strong_components(
            model.build_state_graph(model.spread_by_exploration(pairs))
        )
        changes_component = model.find_pairs_with_transition(labels, np.not_equal)
        leaving_pairs = pairs & model.spread_by_exploration(changes_component)
        if not leaving_pairs.any():
            break
        pairs &= ~leaving_pairs
    return pairs, labels


def find_end_component_states(model: MatrixMDP, pairs: Booleans) -> Booleans:
    """Mask the states of the end components that consist only of `pairs`."""
    component_pairs, _ = find_end_components(model, pairs)
    return np.asarray(component_pairs.any(axis=1))


def find_safe_pairs(model: MatrixMDP, is_target: Booleans) -> Booleans:
    """Mask the pairs after which some policy terminates or reaches a target with probability 1.

    This is the fixed-point algorithm for almost-sure reachability.
    """
    terminating_pairs = model.find_terminating_pairs()
    pairs = model.build_available_mask()
    while True:
        is_exit = is_target | (pairs & terminating_pairs).any(axis=1)
        can_exit = find_states_reaching(model.build_state_graph(pairs), is_exit)
        if not pairs[~can_exit].any():
            return pairs
        pairs = _prune_dead_ends(model, pairs & can_exit[:, None], is_target)


def _prune_dead_ends(model: MatrixMDP, pairs: Booleans, is_target: Booleans) -> Booleans:
    """Repeatedly remove the pairs that may lead to a non-target state with no pair left."""
    while True:
        is_dead_end = ~(pairs.any(axis=1) | is_target)
        if model.epsilon or model.action_count == 1:  # then no choice can avoid a transition
            taken_pairs = model.spread_by_exploration(pairs & ~is_target[:, None])
            is_dead_end = find_states_reaching(model.build_state_graph(taken_pairs), is_dead_end)
        enters_dead_end = model.compute_next_values(is_dead_end) > 0
        unsafe_pairs = pairs & model.spread_by_exploration(enters_dead_end)
        if not unsafe_pairs.any():
            return pairs
        pairs = pairs & ~unsafe_pairs
        if not model.epsilon:
            return _prune_backwards(model, pairs, is_target)


def _prune_backwards(model: MatrixMDP, pairs: Booleans, is_target: Booleans) -> Booleans:
    """Finish `_prune_dead_ends` at ε = 0, reading only the transitions into each new dead end.

    There can be as many rounds as states, so a round must not read the whole model.
    """
    incoming_transitions = transpose_matrix(model.transition_matrix)
    pairs = pairs.copy()
    states = np.arange(model.state_count)
    while states.size:
        dead_ends = states[~(pairs[states].any(axis=1) | is_target[states])]
        _, unsafe_pairs, _ = list_entries(incoming_transitions[dead_ends])
        unsafe_pairs = unsafe_pairs[pairs.take(unsafe_pairs)]
        pairs.put(unsafe_pairs, False)
        states = np.unique(unsafe_pairs // model.action_count).astype(np.intp)
    return pairs


def _compute_chosen_rewards(model: MatrixMDP) -> Floats:
    """Return the expected reward by [state, chosen action]."""
    return remove_rounding_error(
        model.apply_exploration(model.reward), model.apply_exploration(abs(model.reward))
    )


def _optimize_with_stopping(
    model: MatrixMDP, can_stop: Booleans, positive_gain: Booleans, meter: ProgressMeter
) -> ChainValues:
    """Return the optimal values, given the states where the stop action is allowed.

    Never terminating is worth +inf in the states of `positive_gain`, and -inf elsewhere.
    """
    pairs = find_safe_pairs(model, can_stop | positive_gain)
    positive_infinite = positive_gain
    if positive_gain.any():
        positive_infinite = find_states_reaching(model.build_state_graph(pairs), positive_gain)
    negative_infinite = ~(pairs.any(axis=1) | can_stop | positive_infinite)
    pairs[positive_infinite] = False

    allowed = append_stop_column(pairs, can_stop | positive_infinite | negative_infinite)
    initial_policy = plan_paths_to_termination(model, model.termination_probability, allowed)
    result = optimize_policy(model, allowed, initial_policy, meter)
    result.value[positive_infinite] = np.inf
    result.value[negative_infinite] = -np.inf
    return result
