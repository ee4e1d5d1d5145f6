"""The exact statistics of a greedy chain whose episodes end long before the step limit.

They are then those of unlimited episodes, which solve linear equations. The method is the state
reduction of Grassmann, Taksar and Heyman: Gaussian elimination in which no probabilities are
subtracted, so that it stays accurate for very long episodes. Numba must be able to compile it.
"""

import math
from typing import NamedTuple

import numpy as np

from tdtui.agent.kernel import disable_inlining
from tdtui.agent.types import INDEX_MASK, Array
from tdtui.analysis.greedy.chain import (
    FAILURE_STATE,
    FIRST_STATE,
    NEGLIGIBLE_PROBABILITY,
    NEGLIGIBLE_STEPS,
    SUCCESS_STATE,
    VARIANCE_TOLERANCE,
    ChainBuffers,
    Moments,
)


class ReductionBuffers(NamedTuple):
    """Preallocated arrays for one chain at a time."""

    matrix: Array  # [state, state]
    # By state: an expectation over one step, and then over a whole episode that starts there
    lengths: Array
    successes: Array
    means: Array
    squares: Array  # of the rewards
    variances: Array
    values: Array


def allocate_reduction_buffers(state_count: int) -> ReductionBuffers:
    """Return buffers for a chain of up to `state_count` states besides the absorbing ones."""
    size = FIRST_STATE + state_count
    return ReductionBuffers(np.empty((size, size)), *np.empty((6, size)))


def compute_moments_by_reduction(
    chain: ChainBuffers,
    state_count: int,
    edge_count: int,
    start_probability: Array,
    gamma: float,
    max_steps: int,
    buffers: ReductionBuffers,
) -> tuple[bool, Moments]:
    """Return whether the effect of `max_steps` is negligible, and if so the chain's moments."""
    matrix, lengths, successes, means, squares, variances, values = buffers
    if not _eliminate_states(chain, state_count, edge_count, 1.0, matrix):
        return False, (0.0, 0.0, 0.0, 0.0)
    for state in range(state_count):
        is_transient = state >= FIRST_STATE
        lengths[state] = 1.0 if is_transient else 0.0
        successes[state] = 1.0 if state == SUCCESS_STATE else 0.0
        means[state] = values[state] = chain.mean_reward[state] if is_transient else 0.0
        squares[state] = variances[state] = chain.mean_square_reward[state] if is_transient else 0.0

    _sum_over_episode(matrix, state_count, lengths, start_probability)
    max_length = 0.0
    for state in range(FIRST_STATE, state_count):
        max_length = max(max_length, lengths[state])
    # After t steps, at most max_length × (1 − 1 / max_length)^t more are expected.
    if not max_length * math.exp(-max_steps / max_length) < NEGLIGIBLE_STEPS:
        return False, (0.0, 0.0, 0.0, 0.0)
    success_rate = _sum_over_episode(matrix, state_count, successes, start_probability)
    mean = _sum_over_episode(matrix, state_count, means, start_probability)

    # A step adds E[(reward + the change in the mean of the remaining return)²] to the variance.
    for edge in range(edge_count):
        source = chain.source[edge]
        change = means[chain.target[edge]] - means[source]
        variances[source] += chain.probability[edge] * change * (2 * chain.reward[edge] + change)
    variance = _sum_over_episode(matrix, state_count, variances, start_probability)
    for index in range(len(start_probability)):
        deviation = means[FIRST_STATE + index] - mean
        variance += start_probability[index] * deviation * deviation
    square_sum = _sum_over_episode(matrix, state_count, squares, start_probability)
    if variance < VARIANCE_TOLERANCE * square_sum:
        variance = 0.0

    if gamma < 1:
        _eliminate_states(chain, state_count, edge_count, gamma, matrix)
    value = _sum_over_episode(matrix, state_count, values, start_probability)
    return True, (success_rate, value, mean, variance)


@disable_inlining
def _eliminate_states(
    chain: ChainBuffers, state_count: int, edge_count: int, gamma: float, matrix: Array
) -> bool:
    """Fill `matrix` with the factors of I − γP. Return False if some episodes never end.

    The states are eliminated from last to first. When a state's turn comes, its row has the
    probabilities of the earlier states that it reaches next, and the diagonal gets their sum.
    """
    for row in range(FIRST_STATE, state_count):
        for column in range(state_count):
            matrix[row, column] = 0.0
        matrix[row, FAILURE_STATE] = 1 - gamma  # discounting is a chance that the episode ends
    for edge in range(edge_count):
        matrix[chain.source[edge], chain.target[edge]] += gamma * chain.probability[edge]

    for state in range(state_count - 1, FIRST_STATE - 1, -1):
        state &= INDEX_MASK
        exit_probability = 0.0
        for column in range(state):
            exit_probability += matrix[state, column]
        if exit_probability < NEGLIGIBLE_PROBABILITY:
            return False
        matrix[state, state] = exit_probability
        for row in range(FIRST_STATE, state):
            if matrix[row, state]:
                visit_count = matrix[row, state] / exit_probability
                matrix[row, state] = visit_count
                for column in range(state):
                    matrix[row, column] += visit_count * matrix[state, column]
    return True


@disable_inlining
def _sum_over_episode(
    matrix: Array, state_count: int, totals: Array, start_probability: Array
) -> float:
    """Replace each state's term in `totals` by the expected sum over an episode from that state.

    Return the average of those sums over the start states. `matrix` comes from `_eliminate_states`.
    """
    for state in range(state_count - 1, FIRST_STATE - 1, -1):
        state &= INDEX_MASK
        state_total = totals[state]
        for row in range(FIRST_STATE, state):
            totals[row] += matrix[row, state] * state_total
    for state in range(FIRST_STATE, state_count):
        state_total = totals[state]
        for column in range(state):
            state_total += matrix[state, column] * totals[column]
        totals[state] = state_total / matrix[state, state]
    average = 0.0
    for index in range(len(start_probability)):
        average += start_probability[index] * totals[FIRST_STATE + index]
    return average
