"""Action selection: greedy with random tie-breaking, ε-greedy and softmax."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.features import (
    WITH_BRANCHLESS_SELECTION,
    WITH_EPSILON_SCHEDULE,
    WITH_SOFTMAX,
    WITH_UNAVAILABLE_ACTIONS,
)
from tdtui.agent.sampling import DRAW_RANGE, draw_bits, draw_index, draw_uniform
from tdtui.agent.types import (
    BY_POLICY,
    EXPLORED,
    GREEDY,
    NO_ACTION,
    RANDOM_GREEDY,
    TIE,
    UNAVAILABLE,
    Agent,
    Array,
    Booleans,
    Exploration,
    Floats,
)


class Policy(NamedTuple):
    """The parameters of action selection in one state, with the schedules already applied."""

    epsilon: Any  # `compute_action_probabilities` also accepts a column with one ε for each state
    softmax: bool = False
    temperature: float = 1.0
    has_unavailable_actions: bool = False  # whether values may be `UNAVAILABLE`


def get_row(table: Array, state: int) -> Sequence[float]:
    """Return `table[state]` as Python floats.

    In compiled code a short row is a tuple, so that loops over it are unrolled.
    """
    values: list[float] = table[state].tolist()
    return values


def compute_epsilon_greedy_mean(greedy: Any, total: Any, n_actions: Any, epsilon: Any) -> Any:
    """Return the expectation of a quantity under the ε-greedy policy.

    `greedy` is its value for the greedy action, and `total` its sum over all `n_actions` actions.
    """
    return (1 - epsilon) * greedy + epsilon * total / n_actions


def compute_softmax_weight(value: Any, best: Any, temperature: float) -> Any:
    """Return exp(`value` / `temperature`), scaled by that of `best` so that it cannot overflow."""
    exponent = (value - best) / temperature
    # Only `math.exp` matches compiled code bit for bit, and it takes no arrays.
    return math.exp(exponent) if isinstance(exponent, float) else np.exp(exponent)


def compute_episode_epsilon(exploration: Exploration, episodes: int) -> float:
    """Return ε for the episode that follows `episodes` finished ones."""
    epsilon = exploration.epsilon
    if WITH_EPSILON_SCHEDULE and exploration.by_episode:
        decayed = epsilon * math.pow(exploration.decay, float(episodes))
        floor = exploration.minimum if exploration.minimum < epsilon else epsilon
        return decayed if decayed > floor else floor
    return epsilon


def compute_state_policy(
    exploration: Exploration, visits: Array, state: int, epsilon: float
) -> Policy:
    """Return the policy in `state`.

    Its ε is the episode's `epsilon`, or 1/√n(s) by visits, where n(s) includes the current visit.
    """
    if WITH_EPSILON_SCHEDULE and exploration.by_visits:
        visit_count = 1
        for action in range(visits.shape[1]):
            visit_count += visits[state, action]
        epsilon = 1.0 / math.sqrt(visit_count)
    return Policy(
        epsilon, exploration.softmax, exploration.temperature, exploration.has_unavailable_actions
    )


def compute_table_policy(exploration: Exploration, visits: Array, episodes: int) -> Policy:
    """Return the policy of all the states of `visits` at once, after `episodes` episodes.

    This is the vectorised form of `compute_state_policy`.
    """
    epsilon: Any = compute_episode_epsilon(exploration, episodes)
    if exploration.by_visits:
        epsilon = 1 / np.sqrt(visits.sum(axis=-1, keepdims=True) + 1)
    return Policy(epsilon, exploration.softmax, exploration.temperature)


def count_equal(values: Sequence[float], value: float) -> int:
    """Return how many of `values` equal `value`."""
    count = 0
    for item in values:
        count += item == value
    return count


def find_equal(values: Sequence[float], value: float, rank: int) -> int:
    """Return the index of occurrence number `rank`, from 0, of `value`. It must be in `values`."""
    index = 0
    while values[index] != value or rank:
        rank -= values[index] == value
        index += 1
    return index


def select(condition: bool, if_true: int, if_false: int) -> int:
    """Return one of two integers. Compiled code does so without a branch."""
    return if_true if condition else if_false


def find_available_action(values: Sequence[float], rank: int) -> int:
    """Return the available action number `rank`, from 0, given a state's action `values`."""
    for action in range(len(values)):
        rank -= values[action] != UNAVAILABLE
        if rank < 0:
            return action
    return 0  # the values have diverged to -inf


def choose_greedy_action(values: Sequence[float], rng: Array) -> tuple[int, int]:
    """Return the argmax of `values`, with ties broken at random, and its choice kind."""
    max_value = max(values)
    tie_count = count_equal(values, max_value)
    if tie_count == 1:
        return find_equal(values, max_value, 0), GREEDY
    if tie_count == 0:  # the values have diverged to NaN
        return 0, GREEDY
    return find_equal(values, max_value, draw_index(rng, tie_count)), TIE


def sample_action(
    values: Sequence[float], policy: Policy, rng: Array, weights: Array
) -> tuple[int, int]:
    """Sample a ~ π(·|s) from the action `values` of a state, and return it with its choice kind.

    For ε-greedy, one draw decides both whether to explore (by its size) and which action to take
    (by its remainder). `weights` is scratch space for softmax, with one element for each action.
    """
    draw = draw_bits(rng)
    if WITH_SOFTMAX and policy.softmax:
        action = _find_softmax_action(values, policy, draw / DRAW_RANGE, weights)
        return action, _classify_random_action(values, action)

    is_exploring = draw < math.ceil(policy.epsilon * DRAW_RANGE)  # integers compare faster
    random_action = draw % len(values)
    if WITH_UNAVAILABLE_ACTIONS and policy.has_unavailable_actions:
        available_count = len(values) - count_equal(values, UNAVAILABLE)
        random_action = find_available_action(values, draw % max(available_count, 1))

    if WITH_EPSILON_SCHEDULE and not WITH_BRANCHLESS_SELECTION and is_exploring:
        # With this branch, the next step of a single run need not wait until ε is computed.
        return random_action, _classify_random_action(values, random_action)
    greedy_action = _find_unique_greedy_action(values)
    if greedy_action != NO_ACTION:
        # This is the usual case. It has no branch on exploration, which nothing could predict.
        random_kind = RANDOM_GREEDY if random_action == greedy_action else EXPLORED
        action = select(is_exploring, random_action, greedy_action)
        return action, select(is_exploring, random_kind, GREEDY)
    if is_exploring:
        return random_action, _classify_random_action(values, random_action)
    return choose_greedy_action(values, rng)


def _find_unique_greedy_action(values: Sequence[float]) -> int:
    """Return the action whose value exceeds all the other `values`, or `NO_ACTION`."""
    if WITH_BRANCHLESS_SELECTION:
        max_value = max(values)
        if count_equal(values, max_value) == 1:
            return find_equal(values, max_value, 0)
        return NO_ACTION
    # A single run has no other work to do while it waits for a maximum. These comparisons compile
    # to branches, which the processor predicts, so that it starts the next step ahead of time.
    for action in range(len(values)):
        for other_action in range(len(values)):
            if other_action != action and not values[action] > values[other_action]:
                break
        else:
            return action
    return NO_ACTION


def _classify_random_action(values: Sequence[float], action: int) -> int:
    # In compiled code, indexing a tuple with a random `action` would be a mispredicted jump.
    max_value = max(values)
    is_greedy = False
    for index in range(len(values)):
        is_greedy |= (index == action) & (values[index] == max_value)
    return RANDOM_GREEDY if is_greedy else EXPLORED


def _find_softmax_action(
    values: Sequence[float], policy: Policy, draw: float, weights: Array
) -> int:
    """Return the action that `draw`, in [0, 1), selects from the softmax of `values`."""
    max_value = max(values)
    total_weight = 0.0
    for action in range(len(values)):
        weights[action] = compute_softmax_weight(values[action], max_value, policy.temperature)
        total_weight += weights[action]
    # Once negative, the remainder stays so. Counting has no branch that depends on the draw.
    remaining_weight = draw * total_weight
    selected_action = 0
    for action in range(len(values) - 1):
        remaining_weight -= weights[action]
        selected_action += 1 if remaining_weight >= 0 else 0
    if WITH_UNAVAILABLE_ACTIONS and policy.has_unavailable_actions:
        while selected_action and values[selected_action] == UNAVAILABLE:  # only by rounding
            selected_action -= 1
    return selected_action


def select_action(agent: Agent, q: Array, state: int, epsilon: float) -> tuple[int, int]:
    """Sample the agent's exploring policy in `state`. Return the action and its choice kind."""
    policy = compute_state_policy(agent.exploration, agent.visits, state, epsilon)
    return sample_action(get_row(q, state), policy, agent.rng, agent.action_buffer)


def select_fixed_policy_action(
    agent: Agent, q: Array, state: int, epsilon: float
) -> tuple[int, int]:
    """Sample `agent.policy` in `state`. The signature is that of `select_action`."""
    remaining_probability = draw_uniform(agent.rng)
    selected_action = 0
    for action in range(agent.policy.shape[1]):
        if remaining_probability >= 0 and agent.policy[state, action] > 0:
            selected_action = action
        remaining_probability -= agent.policy[state, action]
    return selected_action, BY_POLICY


def compute_expected_value(values: Sequence[float], policy: Policy) -> float:
    """Return Σ π(a|s) Q(s,a), given the action `values` Q(s,·) of one state."""
    max_value = max(values)
    total = 0.0
    total_weight = 0.0
    for value in values:
        if WITH_UNAVAILABLE_ACTIONS and policy.has_unavailable_actions and value == UNAVAILABLE:
            continue
        weight = 1.0
        if WITH_SOFTMAX and policy.softmax:
            weight = compute_softmax_weight(value, max_value, policy.temperature)
        total += weight * value
        total_weight += weight
    if WITH_SOFTMAX and policy.softmax:
        return total / total_weight
    return float(compute_epsilon_greedy_mean(max_value, total, total_weight, policy.epsilon))


def compute_greedy_mask(q: Floats) -> Booleans:
    """Return which actions have the highest value, along the last axis of `q`."""
    mask: Booleans = ~(q < q.max(axis=-1, keepdims=True))
    return mask


@np.errstate(all="ignore")
def compute_action_probabilities(q: Floats, policy: Policy) -> Floats:
    """Return π(a|s) with the shape of `q`, whose last axis is the action.

    An action whose value is `UNAVAILABLE` has probability 0, unless all actions have that value.
    """
    is_greedy = compute_greedy_mask(q)
    if policy.softmax:
        max_values = q.max(axis=-1, keepdims=True)
        weights = compute_softmax_weight(q, max_values, policy.temperature)
        weights = np.where(is_greedy, 1.0, weights)
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
    greedy_probabilities = is_greedy / is_greedy.sum(axis=-1, keepdims=True)
    is_available = is_greedy | (q != UNAVAILABLE)
    available_counts = is_available.sum(axis=-1, keepdims=True)
    return np.asarray(
        compute_epsilon_greedy_mean(
            greedy_probabilities, is_available, available_counts, policy.epsilon
        )
    )
