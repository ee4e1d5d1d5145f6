"""The Markov chain of a greedy policy, and the exact statistics of its episodes by propagation.

`build_greedy_chain` and `propagate_distribution` must stay compilable by Numba.
"""

from typing import NamedTuple

import numpy as np

from tdtui.agent.policy import count_equal, get_row
from tdtui.agent.types import INDEX_MASK, Array
from tdtui.analysis.greedy_path import SearchBuffers
from tdtui.mdp import GOAL, Dynamics

# A chain's states are two absorbing ones, then the start states, then the other reachable states.
SUCCESS_STATE = 0
FAILURE_STATE = 1
FIRST_STATE = 2

# Propagation and squaring end once the expected number of further steps must be below this.
NEGLIGIBLE_STEPS = 1e-9
NEGLIGIBLE_PROBABILITY = 1e-100  # smaller numbers become 0, since subnormal arithmetic is slow
VARIANCE_TOLERANCE = 1e-13  # relative to the sum of the squared rewards

# The success rate, the discounted value, and the mean and the variance of the undiscounted return.
Moments = tuple[float, float, float, float]


class ChainBuffers(NamedTuple):
    """Preallocated arrays for one chain at a time."""

    # By edge
    source: Array
    target: Array
    probability: Array
    reward: Array
    # By state
    mean_reward: Array
    mean_square_reward: Array
    mass: Array  # the probability of being there
    deviation: Array  # E[(return so far − its mean) × 1{being there}]
    next_mass: Array
    next_deviation: Array


def allocate_chain_buffers(state_count: int, edge_count: int) -> ChainBuffers:
    """Return buffers for a chain of up to `edge_count` edges, in an MDP of `state_count` states."""
    return ChainBuffers(
        *np.empty((2, edge_count), np.uint32),
        *np.empty((2, edge_count)),
        *np.empty((6, FIRST_STATE + state_count)),
    )


def is_greedy_action(value: float, max_value: float, action: int) -> bool:
    """Return whether `choose_greedy_action` may take `action`. Among NaNs, it takes the first."""
    return value == max_value or (max_value != max_value and action == 0)


def build_greedy_chain(
    mdp: Dynamics, q: Array, search: SearchBuffers, chain: ChainBuffers
) -> tuple[int, int]:
    """Fill `chain` with the greedy policy of `q`, and return its numbers of states and edges.

    Tied actions are equally likely. The edge count is 0 if the edges do not fit in `chain`.
    """
    queue = search.queue
    chain_states = search.depth  # by state of the MDP; 0 until it is reached
    queue_length = len(mdp.starts)
    for index in range(queue_length):
        queue[index] = mdp.starts[index]
        chain_states[mdp.starts[index]] = FIRST_STATE + index
    capacity = len(chain.source)
    edge_count = 0
    queue_head = 0
    while queue_head < queue_length and edge_count <= capacity:
        state = queue[queue_head] & INDEX_MASK
        source = FIRST_STATE + queue_head
        queue_head += 1
        values = get_row(q, state)
        max_value = max(values)
        action_probability = 1 / max(count_equal(values, max_value), 1)
        mean_reward = mean_square_reward = 0.0
        for action in range(len(values)):
            if not is_greedy_action(q[state, action], max_value, action):
                continue
            pair = state * len(values) + action
            first_outcome = mdp.outcome_offsets[pair] & INDEX_MASK
            for outcome in range(first_outcome, mdp.outcome_offsets[pair + 1] & INDEX_MASK):
                next_state = mdp.next_state[outcome]
                if mdp.terminated[outcome]:
                    target = SUCCESS_STATE if mdp.events[outcome] & GOAL else FAILURE_STATE
                else:
                    if not chain_states[next_state]:
                        chain_states[next_state] = FIRST_STATE + queue_length
                        queue[queue_length] = next_state
                        queue_length += 1
                    target = chain_states[next_state]
                probability = action_probability * mdp.probability[outcome]
                reward = mdp.reward[outcome]
                std = mdp.reward_std[outcome] if len(mdp.reward_std) else 0.0
                mean_reward += probability * reward
                mean_square_reward += probability * (reward * reward + std * std)
                if edge_count < capacity:
                    chain.source[edge_count] = source
                    chain.target[edge_count] = target
                    chain.probability[edge_count] = probability
                    chain.reward[edge_count] = reward
                edge_count += 1
        chain.mean_reward[source] = mean_reward
        chain.mean_square_reward[source] = mean_square_reward
    for index in range(queue_length):  # the next search needs zeroed buffers
        chain_states[queue[index]] = 0
    return FIRST_STATE + queue_length, edge_count if edge_count <= capacity else 0


def propagate_distribution(
    chain: ChainBuffers,
    state_count: int,
    edge_count: int,
    start_probability: Array,
    gamma: float,
    max_steps: int,
    step_budget: int,
    stop_flag: Array,
) -> tuple[bool, Moments]:
    """Advance the distribution of the state step by step, and sum the moments of the rewards.

    Return whether that reached `max_steps`, or the end of all episodes, within `step_budget` steps,
    and the moments up to there. Another thread can set `stop_flag[0]` to cancel.
    """
    sources, targets, probabilities, rewards = chain[:4]
    mass = chain.mass
    deviation = chain.deviation
    next_mass = chain.next_mass
    next_deviation = chain.next_deviation
    for state in range(state_count):
        next_mass[state] = next_deviation[state] = 0.0
    for index in range(len(start_probability)):
        next_mass[FIRST_STATE + index] = start_probability[index]

    value = mean = variance = square_sum = 0.0
    discount = 1.0
    step_count = 0
    while True:
        running_mass = mean_reward = mean_square_reward = covariance = 0.0
        for state in range(FIRST_STATE, state_count):
            is_occupied = next_mass[state] > NEGLIGIBLE_PROBABILITY
            state_mass = next_mass[state] if is_occupied else 0.0
            state_deviation = next_deviation[state] if is_occupied else 0.0
            mass[state] = state_mass
            deviation[state] = state_deviation
            next_mass[state] = next_deviation[state] = 0.0
            running_mass += state_mass
            mean_reward += state_mass * chain.mean_reward[state]
            mean_square_reward += state_mass * chain.mean_square_reward[state]
            covariance += state_deviation * chain.mean_reward[state]
        is_finished = running_mass * (max_steps - step_count) < NEGLIGIBLE_STEPS
        if is_finished or step_count == step_budget or stop_flag[0]:
            break

        value += discount * mean_reward
        mean += mean_reward
        variance += mean_square_reward - mean_reward * mean_reward + 2 * covariance
        square_sum += mean_square_reward
        discount = discount * gamma if discount > NEGLIGIBLE_PROBABILITY else 0.0
        step_count += 1
        for edge in range(edge_count):
            source = sources[edge]
            target = targets[edge]
            source_mass = mass[source]
            probability = probabilities[edge]
            edge_deviation = deviation[source] + source_mass * (rewards[edge] - mean_reward)
            next_mass[target] += probability * source_mass
            next_deviation[target] += probability * edge_deviation
    if variance < VARIANCE_TOLERANCE * square_sum:
        variance = 0.0
    return is_finished, (next_mass[SUCCESS_STATE], value, mean, variance)
