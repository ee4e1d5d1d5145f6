"""The greedy path: the moves that a table's greedy policy makes from the start, and their outcome.

A *pair* is the flat index `state * action_count + action`. `search_greedy_path` and the functions
that it calls must stay compilable by Numba.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.kernel import Kernel, to_memoryviews
from tdtui.agent.policy import count_equal, find_equal, get_row
from tdtui.agent.types import INDEX_MASK, Array, Integers
from tdtui.mdp import FELL, GOAL, MDP, SLIPPED, Dynamics

# In order of priority: if slips let a path end in several ways, the first of these is reported.
PATH_OUTCOMES = ("goal", "undecided", "pit", "cliff", "loop")
REACHES_GOAL, UNDECIDED, ENDS_IN_PIT, FALLS_OFF_CLIFF, LOOPS = range(len(PATH_OUTCOMES))
_CONTINUES = -1  # into a state that is not yet searched, which may lead to any outcome


@dataclass(frozen=True, eq=False)
class GreedyPath:
    """A sequence of greedy moves, with one array element for each.

    A move takes its intended outcome. It may take a slip if slips are as likely, or it is blocked.
    """

    outcome: str  # one of PATH_OUTCOMES; "undecided" stops at a state whose actions are tied
    states: Integers  # where each move starts
    actions: Integers
    outcome_indices: Integers  # into the MDP's outcome arrays
    searched_states: Integers  # not by move: all states whose greedy actions determined the path

    @property
    def move_count(self) -> int:
        return len(self.outcome_indices)

    def is_same_as(self, other: "GreedyPath") -> bool:
        """Return whether `other` has the same moves and the same outcome."""
        if self.outcome != other.outcome:
            return False
        return np.array_equal(self.outcome_indices, other.outcome_indices)


class SearchBuffers(NamedTuple):
    """Preallocated arrays for one breadth-first search at a time. Each has an element per state."""

    queue: Array
    depth: Array  # by state: 1 + the number of moves that lead there; all 0 between searches
    parent_pair: Array  # by state: the pair that led there
    parent_outcome: Array  # by state: the index of the outcome that led there


def allocate_search_buffers(state_count: int) -> SearchBuffers:
    """Return buffers for searches of an MDP with `state_count` states."""
    queue, parent_pair, parent_outcome = np.empty((3, state_count), np.int64)
    return SearchBuffers(queue, np.zeros(state_count, np.int64), parent_pair, parent_outcome)


def find_greedy_path(mdp: MDP, q: NDArray[Any], *, follow_ties: bool = False) -> GreedyPath:
    """Return the greedy path of `q[state, action]` from the first start state.

    A tie goes to the first action. With `follow_ties`, the result is instead the shortest path to
    the best outcome over all tied actions.
    """
    q = np.ascontiguousarray(q, np.float64).reshape(mdp.states, mdp.actions)
    buffers = allocate_search_buffers(mdp.states)
    buffer_views = to_memoryviews(buffers)
    if compiled_search := Kernel(search_greedy_path, mdp.actions).compiled:
        result = compiled_search(mdp.dynamics, q, follow_ties, buffers)
    else:
        result = search_greedy_path(to_memoryviews(mdp.dynamics), q, follow_ties, buffer_views)
    path_outcome, move_count, pair, outcome_index, searched_count = result

    pairs = np.zeros(move_count, np.int64)
    outcome_indices = np.zeros(move_count, np.int64)
    for move in reversed(range(move_count)):
        pairs[move] = pair
        outcome_indices[move] = outcome_index
        state = pair // mdp.actions
        pair = buffer_views.parent_pair[state]
        outcome_index = buffer_views.parent_outcome[state]
    states, actions = np.divmod(pairs, mdp.actions)
    searched_states = buffers.queue[:searched_count].copy()
    return GreedyPath(
        PATH_OUTCOMES[path_outcome], states, actions, outcome_indices, searched_states
    )


def build_path_kernel_examples(mdp: MDP) -> dict[Kernel, tuple[Any, ...]]:
    """Return the search's kernel with example arguments. Compiling it speeds up long paths."""
    arguments = mdp.dynamics, np.zeros((0, mdp.actions)), False, allocate_search_buffers(0)
    return {Kernel(search_greedy_path, mdp.actions): arguments}


def search_greedy_path(
    mdp: Dynamics, q: Array, follow_ties: bool, buffers: SearchBuffers
) -> tuple[int, ...]:
    """Search breadth first from the first start for the shortest greedy path to the best outcome.

    The search follows each state's first greedy action, or all of them with `follow_ties`. It
    returns the index into `PATH_OUTCOMES`, the number of moves, the pair and the outcome index of
    the last move, and the number of states read from `buffers.queue`.
    """
    queue = buffers.queue
    depth = buffers.depth
    offsets = mdp.outcome_offsets
    next_states = mdp.next_state
    terminated = mdp.terminated
    action_count = q.shape[1]
    queue[0] = mdp.starts[0]
    depth[mdp.starts[0]] = 1
    queue_head = 0
    queue_tail = 1
    best_outcome = len(PATH_OUTCOMES)
    move_count = last_pair = last_outcome_index = 0
    while queue_head < queue_tail and best_outcome != REACHES_GOAL:
        state = queue[queue_head] & INDEX_MASK
        queue_head += 1
        values = get_row(q, state)
        first_pair = state * action_count
        max_value = max(values)
        tie_count = count_equal(values, max_value)  # 0 if the values have diverged to NaN
        greedy_action = find_equal(values, max_value, 0) if tie_count else 0
        if (
            not follow_ties
            and tie_count > 1
            and _is_undecided(mdp, first_pair, greedy_action, tie_count, action_count)
        ):
            if best_outcome > UNDECIDED:
                best_outcome = UNDECIDED
                move_count = depth[state] - 1
                last_pair = buffers.parent_pair[state]
                last_outcome_index = buffers.parent_outcome[state]
            continue
        for action in range(greedy_action, action_count if follow_ties else greedy_action + 1):
            if action != greedy_action and q[state, action] != max_value:
                continue
            pair = first_pair + action
            has_checked_slips = follows_slips = False
            for outcome_index in range(offsets[pair] & INDEX_MASK, offsets[pair + 1] & INDEX_MASK):
                events = mdp.events[outcome_index]
                next_state = next_states[outcome_index]
                if events & FELL:
                    path_outcome = ENDS_IN_PIT if terminated[outcome_index] else FALLS_OFF_CLIFF
                elif terminated[outcome_index]:
                    path_outcome = REACHES_GOAL
                else:
                    path_outcome = LOOPS if depth[next_state] else _CONTINUES
                if path_outcome >= best_outcome:
                    continue
                if events & SLIPPED:
                    if not has_checked_slips:  # most pairs of a large search never need this
                        follows_slips = _should_follow_slips(mdp, state, pair)
                        has_checked_slips = True
                    if not follows_slips:
                        continue
                if path_outcome == _CONTINUES:
                    depth[next_state] = depth[state] + 1
                    buffers.parent_pair[next_state] = pair
                    buffers.parent_outcome[next_state] = outcome_index
                    queue[queue_tail] = next_state
                    queue_tail += 1
                else:
                    best_outcome = path_outcome
                    move_count = depth[state]
                    last_pair = pair
                    last_outcome_index = outcome_index
    for index in range(queue_tail):
        depth[queue[index]] = 0
    return best_outcome, move_count, last_pair, last_outcome_index, queue_head


def _is_undecided(
    mdp: Dynamics, first_pair: int, greedy_action: int, tie_count: int, action_count: int
) -> bool:
    """Return whether a tie ends the path: all actions tie, or the first is an untried fall.

    A tie is irrelevant if all actions have the same next state, as on a tile that acts on leaving.
    """
    offsets = mdp.outcome_offsets
    greedy_pair = first_pair + greedy_action
    greedy_next_state = mdp.next_state[offsets[greedy_pair] & INDEX_MASK]
    next_states_differ = False
    greedy_action_falls = True
    available_count = 0
    for pair in range(first_pair, first_pair + action_count):
        if len(mdp.available) and not mdp.available[pair]:
            continue
        available_count += 1
        for outcome_index in range(offsets[pair] & INDEX_MASK, offsets[pair + 1] & INDEX_MASK):
            next_states_differ |= mdp.next_state[outcome_index] != greedy_next_state
            if pair == greedy_pair:
                greedy_action_falls &= mdp.events[outcome_index] & FELL != 0
    return next_states_differ and (tie_count >= available_count or greedy_action_falls)


def _should_follow_slips(mdp: Dynamics, state: int, pair: int) -> bool:
    """Return whether `pair` leaves `state` as intended with a probability of at most one half."""
    offsets = mdp.outcome_offsets
    intended_probability = 0.0
    for outcome_index in range(offsets[pair] & INDEX_MASK, offsets[pair + 1] & INDEX_MASK):
        events = mdp.events[outcome_index]
        if not events & SLIPPED and (
            mdp.next_state[outcome_index] != state or events & (GOAL | FELL)
        ):
            intended_probability += mdp.probability[outcome_index]
    return intended_probability < 0.500001
