"""Compiles a list of transitions into an MDP, and decides which of its terminations are goals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tdtui.agent.types import Booleans, Floats, Integers
from tdtui.errors import InputError
from tdtui.mdp import FELL, GOAL, MDP
from tdtui.world.model import MAX_STATES
from tdtui.world.transitions import MAX_OUTCOMES

MAX_ACTIONS = 128


class Transitions(NamedTuple):
    """The rows of a transition table in any order, as one array for each column."""

    state: Integers
    action: Integers
    next_state: Integers
    probability: Floats
    reward: Floats
    terminated: Booleans
    reward_std: Floats

    def select_rows(self, mask: Booleans) -> "Transitions":
        """Return the rows for which `mask` is true."""
        columns: list[Any] = [column[mask] for column in self]
        return Transitions(*columns)


class TransitionTable(NamedTuple):
    """Valid transitions, and the labels of the indices in them."""

    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    transitions: Transitions
    notes: tuple[str, ...] = ()  # messages for the user about how the input was interpreted


def check_table_size(state_count: int, action_count: int, outcome_count: int = 0) -> None:
    """Raise InputError if a table exceeds a limit. Each pair counts as at least one outcome."""
    sizes = (
        (state_count, MAX_STATES, "states"),
        (action_count, MAX_ACTIONS, "actions"),
        (state_count * action_count, MAX_OUTCOMES, "pairs of a state and an action"),
        (outcome_count, MAX_OUTCOMES, "outcomes"),
    )
    for count, limit, noun in sizes:
        if count > limit:
            raise InputError(f"the table has at least {count:,} {noun}, and the limit is {limit:,}")


def compile_table(table: TransitionTable, starts: Mapping[int, float]) -> MDP:
    """Return the MDP of `table`, in which each state in `starts` has that start probability.

    A pair with no transitions is unavailable, and a state with none is terminal.
    """
    state_count = len(table.state_names)
    action_count = len(table.action_names)
    rows = table.transitions.select_rows(table.transitions.probability > 0)
    pairs = rows.state * action_count + rows.action
    row_counts = np.bincount(pairs, minlength=state_count * action_count)
    has_rows = row_counts.reshape(state_count, action_count) > 0
    is_active = np.asarray(has_rows.any(axis=1))
    is_available = has_rows | ~is_active[:, None]

    outcome_counts = np.maximum(row_counts, 1)  # a pair with no rows has a placeholder outcome
    check_table_size(state_count, action_count, int(outcome_counts.sum()))
    outcome_offsets = np.append(0, outcome_counts.cumsum())
    is_row = has_rows.ravel().repeat(outcome_counts)
    order = np.argsort(pairs, kind="stable")

    def expand_column(column: NDArray[Any], placeholder: ArrayLike, dtype: type) -> NDArray[Any]:
        outcomes: NDArray[Any] = np.full(len(is_row), placeholder, dtype)
        outcomes[is_row] = column[order]
        return outcomes

    source_states = np.arange(state_count).repeat(np.diff(outcome_offsets[::action_count]))
    next_state = expand_column(rows.next_state, source_states, np.uint32)
    mdp = MDP(
        action_names=table.action_names,
        starts=np.array(list(starts), np.uint32),
        start_probability=np.array(list(starts.values()), np.float64),
        active=is_active,
        outcome_offsets=outcome_offsets.astype(np.uint32),
        probability=expand_column(rows.probability, 1, np.float64),
        next_state=next_state,
        reward=expand_column(rows.reward, 0, np.float64),
        terminated=expand_column(rows.terminated | ~is_active[rows.next_state], True, np.bool_),
        events=np.zeros(len(is_row), np.uint8),
        info={"landed": next_state},
        reward_std=expand_column(rows.reward_std, 0, np.float64) if rows.reward_std.any() else None,
        available=None if is_available.all() else is_available,
    )
    return replace(mdp, events=classify_terminations(mdp))


def find_real_outcomes(mdp: MDP) -> Booleans:
    """Return a mask of the outcomes that can occur, as opposed to the placeholders."""
    is_real_pair = mdp.active.repeat(mdp.actions)
    if mdp.available is not None:
        is_real_pair &= mdp.available.ravel()
    return is_real_pair.repeat(np.diff(mdp.outcome_offsets))


def classify_terminations(mdp: MDP) -> NDArray[np.uint8]:
    """Return each outcome's events: GOAL or FELL if it terminates, and otherwise 0.

    The goals are the terminations with a positive reward. If no reward at all is positive, they
    are the terminations in a state that a termination with the highest reward leads to.
    """
    is_real = find_real_outcomes(mdp)
    is_termination = mdp.terminated & is_real
    is_goal = mdp.reward > 0
    if not is_goal.any():
        best_reward = mdp.reward[is_termination].max(initial=-np.inf)
        goal_states = mdp.next_state[is_termination & (mdp.reward == best_reward)]
        is_goal = np.isin(mdp.next_state, goal_states)
    return np.where(is_termination, np.where(is_goal, GOAL, FELL), 0).astype(np.uint8)
