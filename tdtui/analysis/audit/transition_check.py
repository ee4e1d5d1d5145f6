"""Checking that the transitions of a trace are possible in a given world."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tdtui.agent.types import Booleans
from tdtui.analysis.audit.labels import match_labels
from tdtui.analysis.audit.replay import Replay
from tdtui.analysis.audit.trace import Episodes, Trace, find_episodes
from tdtui.mdp import MDP
from tdtui.world.model import Environment

REWARD_TOLERANCE = 0.005
# With this fraction of the distinct transitions misplaced, the labels may mean other states.
MAX_STATE_MISMATCH_FRACTION = 0.25
_UNKNOWN_STATE = -1


class ImpossibleTransition(NamedTuple):
    """The first row of a trace that a world does not allow."""

    row: int
    reason: str
    may_be_mislabeled: bool  # so many rows are impossible that the states may be numbered otherwise


class _Transition(NamedTuple):
    """One row. Its states and action are indices into the trace's labels."""

    state: int
    action: int
    next_state: int
    reward: float
    terminated: bool
    is_ending_ambiguous: bool


class _Violation(NamedTuple):
    reason: str
    is_state_mismatch: bool  # in s or s′, and not only in the reward or the ending


_Violations = dict[_Transition, _Violation]


class _WorldMatch(NamedTuple):
    """One interpretation of a trace's labels in a world."""

    model_states: list[int]  # by state label; _UNKNOWN_STATE if the world has no such state
    violations: _Violations
    has_invalid_start: Booleans  # (rows,)
    may_be_mislabeled: bool

    @property
    def error_count(self) -> int:
        """The number of distinct impossible transitions, plus 1 if some start is impossible."""
        return len(self.violations) + int(self.has_invalid_start.any())


def find_impossible_transition(replay: Replay, world: Environment) -> ImpossibleTransition | None:
    """Return the first row whose start, move, reward or ending `world` does not allow."""
    match = _match_world(replay.trace, replay.episodes, world)
    if match.error_count == 0:
        return None
    for row, values in enumerate(_iterate_row_values(replay.trace, replay.episodes)):
        violation = match.violations.get(_Transition(*values))
        if violation is not None:
            return ImpossibleTransition(row, violation.reason, match.may_be_mislabeled)
        if match.has_invalid_start[row]:
            reason = "no episode starts in that state"
            return ImpossibleTransition(row, reason, match.may_be_mislabeled)
    return None


def count_available_actions(trace: Trace, world: Environment) -> list[int] | None:
    """Return how many actions `world` offers in each state of `trace`, or None if it offers all."""
    if world.model.available is None:
        return None
    counts = world.model.available.sum(axis=1).tolist()
    model_states = _match_world(trace, find_episodes(trace), world).model_states
    return [
        world.model.actions if state == _UNKNOWN_STATE else counts[state] for state in model_states
    ]


def _match_world(trace: Trace, episodes: Episodes, world: Environment) -> _WorldMatch:
    """Read the states of `trace` as the labels of `world` or as its indices, whichever fits best.

    Both are needed, because a table may have integers as labels, in an order of its own.
    """
    transitions = [_Transition(*values) for values in set(_iterate_row_values(trace, episodes))]
    transitions_by_action: list[list[_Transition]] = [[] for _ in trace.action_labels]
    for transition in transitions:
        transitions_by_action[transition.action].append(transition)

    def match_states(model_states: list[int], named_actions: list[int | None]) -> _WorldMatch:
        violations: _Violations = {}
        for action, action_transitions in zip(named_actions, transitions_by_action, strict=True):
            violations |= _match_action(action, action_transitions, model_states, world.model)
        is_start_state = np.isin(model_states, world.model.starts)[trace.state]
        mismatch_count = _count_state_mismatches(violations)
        return _WorldMatch(
            model_states,
            violations,
            has_invalid_start=(episodes.step_number == 1) & ~is_start_state,
            may_be_mislabeled=mismatch_count >= MAX_STATE_MISMATCH_FRACTION * len(transitions),
        )

    named_actions = match_labels(trace.action_labels, world.model.action_names)
    matches = []
    if world.state_labels:
        named_states = match_labels(trace.state_labels, world.state_labels)
        model_states = [_UNKNOWN_STATE if state is None else state for state in named_states]
        by_label = match_states(model_states, named_actions)
        if None not in named_states and not any(map(str.isdecimal, trace.state_labels)):
            return by_label._replace(may_be_mislabeled=False)
        if by_label.error_count == 0:
            return by_label
        matches.append(by_label)

    # Where states are indices, an action that is an integer may be an index too.
    named_actions = [
        None if label.isdecimal() else action
        for label, action in zip(trace.action_labels, named_actions, strict=True)
    ]
    model_states = [_parse_state_label(label, world) for label in trace.state_labels]
    matches.append(match_states(model_states, named_actions))
    return min(matches, key=lambda match: match.error_count)


def _iterate_row_values(
    trace: Trace, episodes: Episodes
) -> Iterator[tuple[int, int, int, float, bool, bool]]:
    """Return the fields of each row's `_Transition`, as plain tuples for speed."""
    columns = (
        trace.state,
        trace.action,
        trace.next_state,
        trace.reward,
        episodes.terminated,
        episodes.is_ending_ambiguous,
    )
    # A memoryview yields Python numbers without a copy of the column.
    return zip(*(column.data for column in columns), strict=True)


def _match_action(
    named_action: int | None, transitions: list[_Transition], model_states: list[int], model: MDP
) -> _Violations:
    """Return the violations among `transitions`, under the model's action that fits best.

    Programs number their actions in many ways, so every action is tried if `named_action` is None.
    """
    candidates = []
    for model_action in range(model.actions) if named_action is None else [named_action]:
        violations = {}
        for transition in transitions:
            violation = _find_violation(transition, model_action, model_states, model)
            if violation is not None:
                violations[transition] = violation
        if not violations:
            return violations
        candidates.append(violations)
    return min(
        candidates, key=lambda violations: (_count_state_mismatches(violations), len(violations))
    )


def _find_violation(
    transition: _Transition, model_action: int, model_states: list[int], model: MDP
) -> _Violation | None:
    """Return why `transition` is no outcome of `model_action`, or None if it is one."""
    state = model_states[transition.state]
    next_state = model_states[transition.next_state]
    if state == _UNKNOWN_STATE or not model.active[state]:
        return _Violation("no action is taken in that state", is_state_mismatch=True)
    if model.available is not None and not model.available[state, model_action]:
        return _Violation("that action is unavailable in that state", is_state_mismatch=True)

    outcomes = list(model.get_outcome_indices(state, model_action))
    if next_state != _UNKNOWN_STATE or not transition.terminated:  # a terminal s′ may be blank
        outcomes = [outcome for outcome in outcomes if model.next_state[outcome] == next_state]
    if not outcomes:
        return _Violation("the action does not lead there", is_state_mismatch=True)

    with_same_reward = [
        outcome
        for outcome in outcomes
        if abs(model.reward[outcome] - transition.reward) <= REWARD_TOLERANCE
        or (model.reward_std is not None and model.reward_std[outcome] > 0)
    ]
    if not with_same_reward:
        return _Violation(f"that step pays {model.reward[outcomes[0]]:g}", is_state_mismatch=False)

    if (
        transition.is_ending_ambiguous
        or transition.terminated in model.terminated[with_same_reward]
    ):
        return None
    verb = "does not end" if transition.terminated else "ends"
    return _Violation(f"that step {verb} the episode", is_state_mismatch=False)


def _count_state_mismatches(violations: _Violations) -> int:
    return sum(violation.is_state_mismatch for violation in violations.values())


def _parse_state_label(label: str, world: Environment) -> int:
    """Return the state for an index or for coordinates such as (row, column), if it exists."""
    try:
        coordinates = tuple(map(int, label.strip("()").split(",")))
        shape = tuple(world.axes.values()) if len(coordinates) > 1 else (world.model.states,)
        return int(np.ravel_multi_index(coordinates, shape))
    except (ValueError, TypeError):
        return _UNKNOWN_STATE
