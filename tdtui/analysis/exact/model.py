"""The solver's form of an MDP: expected rewards and a transition matrix over the active states."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.policy import compute_epsilon_greedy_mean
from tdtui.agent.types import UNAVAILABLE, Booleans, Floats
from tdtui.analysis.exact.matrices import (
    Indices,
    Matrix,
    build_mask,
    build_matrix,
    densify_small_graph,
    find_states_reaching,
    list_entries,
)
from tdtui.mdp import MDP

CANCELLATION_TOLERANCE = 1e-14  # a sum this small relative to its terms is rounding error


@dataclass(frozen=True)
class MatrixMDP:
    """A Markov decision process in matrix form. With one action, it is a Markov chain.

    The discount is modelled as a probability 1 - γ of terminating on each step. So the termination
    probability of a state-action pair and its row of the transition matrix sum to 1.

    With ε > 0, the *chosen* action is replaced by a uniformly random one with probability ε. The
    arrays describe the action that is then *taken*.

    An unavailable action is neither chosen nor taken. It has reward 0 and no transitions.
    """

    reward: Floats  # [state, action]: the expected reward
    termination_probability: Floats  # [state, action]
    transition_matrix: Matrix  # [state * action_count + action, next state]: γ × probability
    epsilon: float = 0.0
    available: Booleans | None = None  # [state, action]; None if all actions are

    @property
    def state_count(self) -> int:
        return len(self.reward)

    @property
    def action_count(self) -> int:
        return int(self.reward.shape[1])

    def build_available_mask(self) -> Booleans:
        """Return a new mask by [state, action] of the available actions."""
        return np.asarray(self.fill_unavailable(np.ones(self.reward.shape, np.bool_), False))

    def fill_unavailable(self, table: Floats | Booleans, fill_value: float) -> Any:
        """Return `table[state, action]` with `fill_value` for the unavailable actions."""
        return table if self.available is None else np.where(self.available, table, fill_value)

    def compute_next_values(self, values: Floats | Booleans) -> Floats:
        """Return the discounted expectation of `values[next state]`, by [state, action]."""
        is_finite = np.isfinite(values)
        expectation = self.transition_matrix @ np.where(is_finite, values, 0.0)
        # These are added separately, because a probability of 0 times infinity would be NaN.
        for non_finite_value in np.unique(values[~is_finite]):
            has_value = np.isclose(values, non_finite_value, equal_nan=True)
            expectation[self.transition_matrix @ has_value > 0] += non_finite_value
        return np.asarray(expectation.reshape(self.reward.shape))

    def compute_action_values(self, values: Floats) -> Floats:
        """Return Q by [state, action]: one Bellman backup of the state values `values`."""
        q = self.reward + self.compute_next_values(values)
        return np.asarray(self.fill_unavailable(q, UNAVAILABLE))

    def apply_exploration(self, table: Floats) -> Floats:
        """Convert a table by [state, taken action] to its expectation by [state, chosen action]."""
        return apply_exploration(table, self.epsilon, self.available)

    def spread_by_exploration(self, pairs: Booleans) -> Booleans:
        """Extend a mask by [state, action] to the available actions of its states, if ε > 0.

        This maps taken actions to the choices that can cause them, and choices to taken actions.
        """
        return self.apply_exploration(pairs.astype(np.float64)) > 0

    def find_terminating_pairs(self) -> Booleans:
        """Return a mask by [state, chosen action] of the pairs that may terminate."""
        return self.spread_by_exploration(self.termination_probability > 0)

    def find_pairs_with_transition(self, keys: Floats | Indices, compare: np.ufunc) -> Booleans:
        """Mask the pairs that have a transition with `compare(keys[next state], keys[state])`."""
        pairs = np.zeros(self.reward.shape, np.bool_)
        for action in range(self.action_count):
            sources, targets, _ = list_entries(self.transition_matrix[action :: self.action_count])
            pairs[sources[compare(keys[targets], keys[sources])], action] = True
        return pairs

    def build_state_graph(self, weights: Floats | Booleans | None = None) -> Matrix:
        """Sum each state's transition rows into a [state, next state] matrix.

        `weights` has a factor for each [state, action]. By default they are all 1.
        """
        if weights is None:
            weights = np.ones_like(self.reward)
        pairs = np.flatnonzero(weights).astype(np.int32)
        weight_matrix = build_matrix(
            rows=pairs // self.action_count,
            columns=pairs,
            values=weights.take(pairs).astype(np.float64),
            shape=(self.state_count, weights.size),
            state_count=self.state_count,
        )
        return densify_small_graph(weight_matrix @ self.transition_matrix)

    def build_chain(self, policy: Floats) -> "MatrixMDP":
        """Return the Markov chain induced by `policy[state, action]`. A row of zeros terminates."""
        ones = np.ones((self.action_count, 1))
        reward = remove_rounding_error(
            (policy * self.reward) @ ones, (policy * abs(self.reward)) @ ones
        )
        termination_probability = np.where(
            policy @ ones > 0, (policy * self.termination_probability) @ ones, 1.0
        )
        transition_matrix = self.build_state_graph(np.nan_to_num(policy))
        return MatrixMDP(reward, termination_probability, transition_matrix)


class ReachableModel(NamedTuple):
    """The part of a model that can be reached from the start states."""

    model: MatrixMDP
    starts: Indices  # the start states, as numbered in `model`
    is_reachable: Booleans  # by state of the original model


def apply_exploration(table: Floats, epsilon: float, available: Booleans | None) -> Floats:
    """Mix each entry of `table[state, action]` with the mean of its row, which has weight ε.

    Only `available` entries count in the mean. If ε > 0, the others become 0.
    """
    if not epsilon:
        return table
    ones = np.ones((table.shape[1], 1))  # a product sums short rows faster than `sum`
    if available is None:
        return np.asarray(compute_epsilon_greedy_mean(table, table @ ones, len(ones), epsilon))
    total = np.where(available, table, 0) @ ones
    mixed = compute_epsilon_greedy_mean(table, total, available @ ones, epsilon)
    return np.where(available, mixed, 0)


def restrict_policy(weights: Floats | Booleans, available: Booleans | None) -> Floats:
    """Return π(a|s) in proportion to `weights[state, action]`, over the `available` actions."""
    if available is not None:
        weights = weights * available
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def build_matrix_mdp(mdp: MDP, gamma: float, epsilon: float = 0.0) -> MatrixMDP:
    """Convert `mdp` to matrix form. It keeps only the active states, renumbered in order."""
    reward = remove_rounding_error(
        average_over_outcomes(mdp, mdp.reward), average_over_outcomes(mdp, abs(mdp.reward))
    )
    terminates = mdp.terminated | ~mdp.active[mdp.next_state]
    continues = ~terminates & (gamma > 0)
    termination_probability = 1 - gamma + gamma * average_over_outcomes(mdp, terminates)

    state_index = np.cumsum(mdp.active, dtype=np.int32) - 1
    pair_index: Any = state_index[:, None] * mdp.actions + np.arange(mdp.actions, dtype=np.int32)
    transition_matrix = build_matrix(
        rows=pair_index.repeat(np.diff(mdp.outcome_offsets))[continues],
        columns=state_index[mdp.next_state[continues]],
        values=gamma * mdp.probability[continues],
        shape=(reward.size, len(reward)),
        state_count=len(reward),
    )
    available = None if mdp.available is None else mdp.available[mdp.active]
    return MatrixMDP(reward, termination_probability, transition_matrix, epsilon, available)


def restrict_to_reachable(mdp: MDP, model: MatrixMDP) -> ReachableModel:
    """Drop the states of `model` that no start state of `mdp` leads to."""
    starts = (np.cumsum(mdp.active) - 1)[mdp.starts]
    reversed_graph = model.build_state_graph().T
    is_reachable = find_states_reaching(reversed_graph, build_mask(starts, model.state_count))
    if is_reachable.all():
        return ReachableModel(model, starts, is_reachable)

    reward = model.reward[is_reachable]
    state_index = np.cumsum(is_reachable, dtype=np.int32) - 1
    reachable_rows = model.transition_matrix[is_reachable.repeat(model.action_count)]
    pairs, targets, probabilities = list_entries(reachable_rows)
    transition_matrix = build_matrix(
        pairs, state_index[targets], probabilities, (reward.size, len(reward)), len(reward)
    )
    restricted = MatrixMDP(
        reward,
        model.termination_probability[is_reachable],
        transition_matrix,
        available=None if model.available is None else model.available[is_reachable],
    )
    return ReachableModel(restricted, state_index[starts], is_reachable)


def average_over_outcomes(mdp: MDP, outcome_values: Floats | Booleans) -> Floats:
    """Return the expectation of an array by outcome, for each [active state, action].

    It is 0 for an unavailable action.
    """
    offsets = mdp.outcome_offsets[:-1].astype(np.intp)
    expectations = np.add.reduceat(mdp.probability * outcome_values, offsets)
    if mdp.available is not None:
        expectations[~mdp.available.ravel()] = 0
    return np.asarray(expectations.reshape(-1, mdp.actions)[mdp.active])


def expand_to_all_states(mdp: MDP, values: Any, fill_value: float = np.nan) -> Any:
    """Convert an array by active state to one by state of `mdp`, with `fill_value` elsewhere."""
    expanded = np.full((mdp.states, *values.shape[1:]), fill_value, dtype=values.dtype)
    expanded[mdp.active] = values
    return expanded


def remove_rounding_error(total: Floats, magnitude: Floats | float) -> Floats:
    """Set `total` to 0 where it is only the rounding error of terms of size `magnitude`."""
    return np.where(abs(total) <= CANCELLATION_TOLERANCE * magnitude, 0.0, total)
