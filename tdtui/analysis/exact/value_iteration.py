"""Block Gauss-Seidel value iteration."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tdtui.agent.types import Booleans, Floats
from tdtui.analysis.exact.initial_policy import append_stop_column
from tdtui.analysis.exact.matrices import Indices, Matrix, renumber_columns
from tdtui.analysis.exact.model import MatrixMDP, restrict_policy
from tdtui.analysis.exact.progress import ProgressMeter

UNDERFLOW_THRESHOLD = 1e-290  # smaller numbers are near the end of the floating-point range
MAX_SWEEPS = 1000
MIN_BLOCK_STATES = 2000  # with fewer, the NumPy calls take longer than the arithmetic
MAX_BLOCKS = 32

SWEEPS_PER_POLICY = 20
RELAXED_TOLERANCE = 1e-14  # over-relaxation amplifies rounding errors to nearly this size
MAX_RELAXATION = 1.8
BISECTION_STEPS = 4
RELAXATION_DECREMENT = 0.05  # applied whenever the changes stop shrinking
MIN_RISING_FRACTION = 0.99  # of the sum of the absolute changes


class _Block(NamedTuple):
    """States that are updated together. Its actions are renumbered, the available ones first.

    The columns of its matrices are the positions of the next states, in the order of a sweep.
    """

    positions: slice
    transition_matrix: Matrix  # by action, then state: the transitions that the choice causes
    exploration_matrix: Matrix | None  # by state: those that a random action causes, if ε > 0
    reward: Floats  # [action, state]: -inf where the action is not allowed
    stop_reward: Floats  # by state: 0, or -inf where the stop action is not allowed

    def compute_action_values(self, ordered_values: Floats) -> Floats:
        """Return Q by [chosen action, state], given the values of all states by position."""
        q: Floats = (self.transition_matrix @ ordered_values).reshape(self.reward.shape)
        q += self.reward
        if self.exploration_matrix is not None:
            q += self.exploration_matrix @ ordered_values
        return q

    def compute_state_values(self, ordered_values: Floats) -> Floats:
        """Return the highest Q of each state, counting the stop action."""
        q = self.compute_action_values(ordered_values)
        return np.asarray(np.maximum(q[0] if len(q) == 1 else q.max(axis=0), self.stop_reward))

    def restrict_to_greedy(self, ordered_values: Floats) -> "_Block":
        """Return a block whose only actions are the greedy one and the stop action."""
        actions = self.compute_action_values(ordered_values).argmax(axis=0)
        rows = actions * len(actions) + np.arange(len(actions))
        return self._replace(
            transition_matrix=self.transition_matrix[rows], reward=self.reward.take(rows)[None]
        )


class ValueIteration:
    """Bellman backups of `model`, over the `allowed` actions and the stop action.

    States are assigned to blocks by `depth`, so one sweep propagates a value by as many moves as
    there are blocks. Each block's values are stored together, which avoids cache misses.
    """

    def __init__(
        self, model: MatrixMDP, allowed: Booleans, depth: Floats, meter: ProgressMeter
    ) -> None:
        self._meter = meter
        block_count = min(MAX_BLOCKS, 1 + model.state_count // MIN_BLOCK_STATES)
        block_of_state = (depth.astype(np.intp) % block_count).astype(np.uint8)
        self._order = block_of_state.argsort(kind="stable")
        block_offsets = np.bincount(block_of_state).cumsum()[:-1]
        block_states = [states for states in np.split(self._order, block_offsets) if len(states)]
        self._blocks = list(_build_blocks(model, allowed, block_states))

    def run_sweeps(self, values: Floats, max_sweeps: int, tolerance: float) -> bool:
        """Update `values` in place. Return whether their relative change fell below `tolerance`."""
        ordered_values = values[self._order]
        converged = False
        for sweep in range(max_sweeps):
            self._meter.advance(1 / MAX_SWEEPS)
            previous_values = ordered_values.copy()
            for block in self._blocks:
                ordered_values[block.positions] = block.compute_state_values(ordered_values)
            if sweep % 4 == 0:
                change = abs(ordered_values - previous_values)
                max_change = tolerance * abs(ordered_values) + UNDERFLOW_THRESHOLD
                converged = bool((change <= max_change).all())
                if converged:
                    break
        values[self._order] = ordered_values
        return converged

    def run_relaxed_sweeps(self, values: Floats, max_sweeps: int) -> bool:
        """Update `values` in place, and return whether they converged to `RELAXED_TOLERANCE`.

        This is modified policy iteration with successive over-relaxation: most sweeps back up only
        the greedy action, and each change is multiplied by a factor between 1 and 2. Where moves
        are very random, it needs far less time than `run_sweeps`.
        """
        ordered_values = values[self._order]
        relaxation = self._find_relaxation(ordered_values)
        converged = False
        previous_error = np.inf
        for _ in range(max_sweeps // SWEEPS_PER_POLICY):
            errors = abs(self._evaluate_greedy_policy(ordered_values, relaxation))
            converged = errors.max() <= RELAXED_TOLERANCE
            if converged:
                break
            if not errors.mean() < previous_error:
                relaxation = max(1, relaxation - RELAXATION_DECREMENT)
            previous_error = errors.mean()
        values[self._order] = ordered_values
        return bool(converged)

    def _find_relaxation(self, ordered_values: Floats) -> float:
        """Bisect for the largest factor under which `ordered_values` rise without oscillating.

        Convergence is fastest just below that limit. Each trial below it updates the values.
        """
        stable, unstable = 1.0, MAX_RELAXATION
        for _ in range(BISECTION_STEPS):
            relaxation = (stable + unstable) / 2
            trial_values = ordered_values.copy()
            changes = self._evaluate_greedy_policy(trial_values, relaxation)
            if changes.sum() >= MIN_RISING_FRACTION * abs(changes).sum():
                stable = relaxation
                ordered_values[:] = trial_values
            else:
                unstable = relaxation
        return stable

    def _evaluate_greedy_policy(self, ordered_values: Floats, relaxation: float) -> Floats:
        """Make `SWEEPS_PER_POLICY` sweeps in place, and return the last one's relative changes."""
        greedy_blocks = [block.restrict_to_greedy(ordered_values) for block in self._blocks]
        changes = np.empty_like(ordered_values)
        for _ in range(SWEEPS_PER_POLICY):
            self._meter.advance(1 / MAX_SWEEPS)
            for block in greedy_blocks:
                block_values = ordered_values[block.positions]
                new_values = block.compute_state_values(ordered_values)
                block_changes = np.subtract(new_values, block_values, out=changes[block.positions])
                block_values += relaxation * block_changes
        rewards = np.concatenate([block.reward[0] for block in greedy_blocks])
        scale = abs(ordered_values) + abs(changes) + abs(rewards)
        return np.asarray(changes / (scale + UNDERFLOW_THRESHOLD / RELAXED_TOLERANCE))


def compute_allowed_rewards(model: MatrixMDP, allowed: Booleans) -> Floats:
    """Return the expected reward of choosing each action, or -inf where it is not `allowed`."""
    return np.where(allowed, append_stop_column(model.apply_exploration(model.reward), 0), -np.inf)


def _build_blocks(
    model: MatrixMDP, allowed: Booleans, block_states: Sequence[Indices]
) -> Iterator[_Block]:
    """Yield a block for each array of `block_states`, which are in the order of a sweep."""
    position_of_state = np.empty(model.state_count, np.int32)
    position_of_state[np.concatenate(block_states)] = np.arange(model.state_count)
    rewards = compute_allowed_rewards(model, allowed)
    available = model.build_available_mask()
    exploration_graph = None
    if model.epsilon:
        exploration_graph = model.build_state_graph(
            model.epsilon * restrict_policy(available, None)
        )

    for states in block_states:
        actions = np.arange(model.action_count)[:, None]  # [new action, state]
        if model.available is not None:
            action_count = available[states].sum(axis=1).max()
            actions = np.argsort(~available[states], kind="stable")[:, :action_count].T
        pairs = (states * model.action_count + actions).ravel()
        transition_matrix = renumber_columns(model.transition_matrix[pairs], position_of_state)
        exploration_matrix = None
        if exploration_graph is not None:
            transition_matrix *= 1 - model.epsilon
            exploration_matrix = renumber_columns(exploration_graph[states], position_of_state)
        first_position = position_of_state[states[0]]
        yield _Block(
            positions=slice(first_position, first_position + len(states)),
            transition_matrix=transition_matrix,
            exploration_matrix=exploration_matrix,
            reward=np.ascontiguousarray(rewards[states, actions]),
            stop_reward=rewards[states, -1],
        )
