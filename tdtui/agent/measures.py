"""Measures of the table that the loops can take after each episode. Numba compiles them.

Each takes the agent, the MDP and the episode's ε.
"""

import math
from collections.abc import Callable

from tdtui.agent.policy import (
    compute_expected_value,
    compute_softmax_weight,
    compute_state_policy,
    count_equal,
    get_row,
)
from tdtui.agent.types import UNAVAILABLE, Agent
from tdtui.mdp import Dynamics

TableMeasure = Callable[[Agent, Dynamics, float], float]


def measure_nothing(agent: Agent, mdp: Dynamics, epsilon: float) -> float:
    """Return 0, for runs that need no measure."""
    return 0.0


def measure_rms_error(agent: Agent, mdp: Dynamics, epsilon: float) -> float:
    """Return the root mean square error of the table against `agent.exact_values`.

    Only entries with a finite exact value count, which excludes states where no action is taken.
    """
    exact_values = agent.exact_values
    squared_error_sum = 0.0
    entry_count = 0
    for state in range(exact_values.shape[0]):
        for column in range(exact_values.shape[1]):
            if math.isfinite(exact_values[state, column]):
                error = agent.q[state, column] - exact_values[state, column]
                squared_error_sum += error * error
                entry_count += 1
    return math.sqrt(squared_error_sum / entry_count) if entry_count else math.nan


def measure_greedy_start_value(agent: Agent, mdp: Dynamics, epsilon: float) -> float:
    """Return the expectation of max Q(s,·), or of V(s), over the start states."""
    total = 0.0
    for start_index in range(len(mdp.starts)):
        start_value = max(agent.q[mdp.starts[start_index]])
        total += _get_start_probability(mdp, start_index) * start_value
    return total


def measure_exploring_start_value(agent: Agent, mdp: Dynamics, epsilon: float) -> float:
    """Return the expectation of Σ π(a|s) Q(s,a) over the start states."""
    total = 0.0
    for start_index in range(len(mdp.starts)):
        state = mdp.starts[start_index]
        policy = compute_state_policy(agent.exploration, agent.visits, state, epsilon)
        start_value = compute_expected_value(get_row(agent.q, state), policy)
        total += _get_start_probability(mdp, start_index) * start_value
    return total


def measure_suboptimal_rate(agent: Agent, mdp: Dynamics, epsilon: float) -> float:
    """Return the probability that the exploring policy starts an episode with a suboptimal action.

    `agent.exact_values` must be NaN for exactly the suboptimal actions.
    """
    total = 0.0
    for start_index in range(len(mdp.starts)):
        state = mdp.starts[start_index]
        policy = compute_state_policy(agent.exploration, agent.visits, state, epsilon)
        values = get_row(agent.q, state)
        max_value = max(values)
        greedy_count = count_equal(values, max_value)
        if greedy_count == 0 or not math.isfinite(max_value):  # the values have diverged
            return math.nan
        available_count = len(values) - count_equal(values, UNAVAILABLE)
        suboptimal_weight = 0.0
        total_weight = 0.0
        for action in range(len(values)):
            if values[action] == UNAVAILABLE:
                continue
            if policy.softmax:
                weight = compute_softmax_weight(values[action], max_value, policy.temperature)
            else:
                weight = policy.epsilon / available_count
                if values[action] == max_value:
                    weight += (1 - policy.epsilon) / greedy_count
            total_weight += weight
            if math.isnan(agent.exact_values[state, action]):
                suboptimal_weight += weight
        total += _get_start_probability(mdp, start_index) * suboptimal_weight / total_weight
    return total


def _get_start_probability(mdp: Dynamics, start_index: int) -> float:
    cumulative = mdp.start_cumulative
    preceding_weight = cumulative[start_index - 1] if start_index else 0.0
    return float((cumulative[start_index] - preceding_weight) / cumulative[len(cumulative) - 1])
