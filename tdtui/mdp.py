"""A tabular Markov decision process, which the learner, the solver and the checker all read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# The bits of `MDP.events`, which say what happened in a transition.
GOAL = 1  # the episode terminated at a goal
FELL = 2  # the agent fell into a pit or a hole, or off a cliff
SLIPPED = 4
BUMPED = 8
BLOWN = 16
JUMPED = 32
PUSHED = 64
COLLECTED = 128  # the agent collected an item, which is possible once in an episode

Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated


class Dynamics(NamedTuple):
    """The arrays of an `MDP` in the form that the learning loops sample from.

    Each is a NumPy array for compiled code, or a memoryview for the interpreter.
    """

    starts: Any
    start_cumulative: Any  # cumulative weights of the starts; the largest single weight is 1
    outcome_offsets: Any
    probability: Any
    cumulative: Any  # cumulative probabilities within each pair; empty in a deterministic MDP
    next_state: Any
    reward: Any
    reward_std: Any  # empty unless some reward is normally distributed
    terminated: Any
    events: Any
    active: Any
    available: Any  # by pair; empty if every action is available


@dataclass(frozen=True, eq=False)
class MDP:
    """A finite MDP in compressed sparse row form. States and actions are numbered from 0.

    The index of a state-action pair is `state * actions + action`. Its outcomes are the entries
    from `outcome_offsets[pair]` up to `outcome_offsets[pair + 1]` of the outcome arrays. Every pair
    has at least one outcome, and none has probability 0. In an inactive state, such as a wall or a
    terminal state, each action has a single outcome: it stays there with reward 0 and terminates.
    An unavailable action has that same placeholder outcome, and its value is -inf in every table.
    """

    action_names: tuple[str, ...]
    starts: NDArray[np.uint32]
    start_probability: NDArray[np.float64]
    active: NDArray[np.bool_]  # by state: whether actions are taken there
    outcome_offsets: NDArray[np.uint32]

    # The outcome arrays.
    probability: NDArray[np.float64]
    next_state: NDArray[np.uint32]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    events: NDArray[np.uint8]
    info: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # for display only
    # By outcome: the standard deviation of a normally distributed reward, whose mean is `reward`.
    # None if every deviation is 0.
    reward_std: NDArray[np.float64] | None = None
    # [state, action]: whether the action can be taken. Every state has at least one such action,
    # and an inactive state has them all. None if every action is available in every state.
    available: NDArray[np.bool_] | None = None
    policy: NDArray[np.float64] | None = None  # π(a|s), if the MDP came with one to evaluate
    # Later MDPs of the same size, each with the step from which new episodes use it.
    changes: tuple[tuple[int, "MDP"], ...] = ()

    @classmethod
    def from_table(
        cls,
        table: Sequence[Sequence[Sequence[Outcome]]],
        starts: Mapping[int, float],
        action_names: Sequence[str],
    ) -> Self:
        """Return the MDP whose outcomes are `table[state][action]`, as in Gymnasium's `P`.

        `starts` maps each start state to its probability. A state with an empty row is inactive.
        """
        outcomes: list[Outcome] = []
        outcome_offsets = [0]
        for state, row in enumerate(table):
            inactive_row = [[(1.0, state, 0.0, True)]] * len(action_names)
            for pair_outcomes in row or inactive_row:
                outcomes += [outcome for outcome in pair_outcomes if outcome[0] > 0]
                outcome_offsets.append(len(outcomes))
        probability, next_state, reward, terminated = zip(*outcomes, strict=True)
        return cls(
            action_names=tuple(action_names),
            starts=np.array(list(starts), np.uint32),
            start_probability=np.array(list(starts.values()), np.float64),
            active=np.array([bool(row) for row in table]),
            outcome_offsets=np.array(outcome_offsets, np.uint32),
            probability=np.array(probability, np.float64),
            next_state=np.array(next_state, np.uint32),
            reward=np.array(reward, np.float64),
            terminated=np.array(terminated, np.bool_),
            events=np.array(terminated, np.uint8) * np.uint8(GOAL),
        )

    @property
    def states(self) -> int:
        """The number of states, including the inactive ones."""
        return len(self.active)

    @property
    def actions(self) -> int:
        """The number of actions."""
        return len(self.action_names)

    @property
    def deterministic(self) -> bool:
        """Whether each state-action pair has one outcome. The start state may still be random."""
        return len(self.reward) == self.states * self.actions

    def get_outcome_indices(self, state: int, action: int) -> range:
        """Return the indices in the outcome arrays of the outcomes of `action` in `state`."""
        pair = state * self.actions + action
        return range(self.outcome_offsets[pair], self.outcome_offsets[pair + 1])

    def get_outcome_info(self, outcome: int) -> dict[str, int]:
        """Return the `events` bits and the `info` entries of the outcome with index `outcome`."""
        arrays = {"events": self.events, **self.info}
        return {name: array.item(outcome) for name, array in arrays.items()}

    def average_over_starts(self, values: NDArray[np.float64]) -> Any:
        """Return the expectation over the start state of `values`, shaped [..., len(starts)]."""
        return np.average(values, axis=-1, weights=self._start_weights)

    def find_invalid_values(self, table: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return which entries of `table`, shaped [..., state, column], no learner should hold.

        The value of an unavailable action must be -inf, and every other value must be finite.
        """
        is_valid = np.isfinite(table)
        if self.available is not None and table.shape[-1] == self.actions:
            is_valid = np.where(self.available, is_valid, table == -np.inf)
        return ~is_valid

    def is_equivalent(self, other: "MDP") -> bool:
        """Return whether `other` and its later MDPs equal this one's, apart from `info`."""
        names = {mdp_field.name for mdp_field in fields(self)} - {"info", "changes"}
        if not all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names):
            return False
        other_changes = dict(other.changes)
        return dict(self.changes).keys() == other_changes.keys() and all(
            mdp.is_equivalent(other_changes[step]) for step, mdp in self.changes
        )

    def at_step(self, step: int) -> "MDP":
        """Return the MDP of an episode that starts when the run has made `step` steps."""
        for first_step, mdp in reversed(self.changes):
            if first_step <= step:
                return mdp
        return self

    @cached_property
    def dynamics(self) -> Dynamics:
        """The arrays that the learning loops sample from."""
        cumulative = np.zeros(0) if self.deterministic else self._accumulate_probabilities()
        return Dynamics(
            starts=self.starts,
            start_cumulative=np.cumsum(self._start_weights),
            outcome_offsets=self.outcome_offsets,
            probability=self.probability,
            cumulative=cumulative,
            next_state=self.next_state,
            reward=self.reward,
            reward_std=np.zeros(0) if self.reward_std is None else self.reward_std,
            terminated=self.terminated,
            events=self.events,
            active=self.active,
            available=np.zeros(0, np.bool_) if self.available is None else self.available.ravel(),
        )

    @property
    def _start_weights(self) -> NDArray[np.float64]:
        """Equally likely starts have weight exactly 1, so that rounding favours none of them."""
        return np.asarray(self.start_probability / self.start_probability.max())

    def _accumulate_probabilities(self) -> NDArray[np.float64]:
        """Return the cumulative probabilities within each pair, followed by one sentinel entry.

        The last entry of each pair is infinite, so that rounding cannot carry a sample past it.
        """
        totals = np.append(self.probability, np.inf)
        indices = self.outcome_offsets[:-1] + 1
        last_indices = self.outcome_offsets[1:] - 1
        totals[last_indices] = np.inf
        # Each iteration handles the next outcome of all the pairs that have one.
        while (is_unfinished := indices < last_indices).any():
            indices = indices[is_unfinished]
            last_indices = last_indices[is_unfinished]
            totals[indices] += totals[indices - 1]
            indices += 1
        return totals
