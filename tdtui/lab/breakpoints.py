"""Functions that run a timeline until a condition holds.

Where it can, the learner's loop checks the condition as a `Breakpoint`, so these run at compiled
speed. A condition that can never hold raises InputError.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.learner import NO_BREAKPOINT
from tdtui.agent.policy import compute_greedy_mask
from tdtui.agent.step_record import Update
from tdtui.agent.sweeps import is_converged
from tdtui.agent.types import Breakpoint
from tdtui.analysis.greedy_path import find_greedy_path
from tdtui.analysis.table_metrics import find_path_to_suboptimal_action
from tdtui.errors import InputError
from tdtui.lab.navigation import replay_last_update
from tdtui.lab.timeline import SlicedWork, Timeline
from tdtui.mdp import FELL, GOAL
from tdtui.world.labels import format_state


def run_until_fall(timeline: Timeline) -> SlicedWork:
    """Run until the agent falls."""
    return _run_until_event(timeline, FELL, "This world has nothing to fall into.")


def run_until_failure(timeline: Timeline) -> SlicedWork:
    """Run until an episode of a transition table terminates without a goal."""
    return _run_until_event(timeline, FELL, "This world has no such ending.")


def run_until_goal(timeline: Timeline) -> SlicedWork:
    """Run until the agent reaches a goal."""
    return _run_until_event(timeline, GOAL, "This world has no goal.")


def run_until_exploration(timeline: Timeline) -> SlicedWork:
    """Run until the agent takes an action that is not greedy."""
    if timeline.settings.has_uniform_epsilon and timeline.learner.epsilon == 0:
        raise InputError("With ε = 0 the agent never explores.")
    return _run_until_hit(timeline, _create_breakpoint(timeline)._replace(on_exploration=True))


def run_until_state_update(timeline: Timeline, state: int) -> SlicedWork:
    """Run until a value of `state` is updated."""
    if not timeline.world.model.active[state]:
        label = format_state(timeline.world, state)
        raise InputError(f"{label} is never updated: no action is taken there.")
    if not timeline.settings.rule.is_sample_based:
        return _sweep_through_state(timeline, state)
    return _run_until_hit(timeline, _create_breakpoint(timeline)._replace(watched_state=state))


def run_until_policy_change(timeline: Timeline) -> SlicedWork:
    """Run until the end of a sweep that changes the policy, or until the values converge."""
    initial_preferences = timeline.learner.action_preferences.copy()

    def has_policy_changed() -> bool:
        return bool((timeline.learner.action_preferences != initial_preferences).any())

    return _sweep_until(timeline, has_policy_changed)


def run_until_convergence(timeline: Timeline) -> SlicedWork:
    """Run whole sweeps until the values converge."""
    return _sweep_until(timeline, lambda: False)


def run_until_difference(timeline: Timeline, algo: str) -> SlicedWork:
    """Run until an update differs from the one that the one-step rule `algo` would have made."""
    while True:
        update = timeline.step()
        assert isinstance(update, Update)
        if len(update.backups) != 1:
            return
        expected = update.alternatives[algo].new if algo in update.alternatives else update.new
        if not np.isclose(update.backups[0].new, expected or 0, rtol=1e-9, atol=1e-12):
            return
        yield None


def run_until_path_change(timeline: Timeline) -> SlicedWork:
    """Run until the greedy path changes."""
    learner = timeline.learner
    initial_path = path = find_greedy_path(learner.model, learner.q)
    while path.is_same_as(initial_path):
        breakpoint = _create_greedy_breakpoint(timeline, path.searched_states)
        yield from _advance_until_hit(timeline, breakpoint)
        path = find_greedy_path(learner.model, learner.q)
    yield from replay_last_update(timeline)


def run_until_optimal_policy(timeline: Timeline, optimal_actions: NDArray[np.bool_]) -> SlicedWork:
    """Run until every greedy action that the greedy policy can reach is optimal.

    `optimal_actions` is a mask of shape [state, action].
    """
    learner = timeline.learner

    def find_blocking_states() -> NDArray[np.int64] | None:
        return find_path_to_suboptimal_action(learner.model, learner.q, optimal_actions)

    def run() -> SlicedWork:
        # The policy stays suboptimal until a state on the path to a suboptimal action changes
        # to optimal actions, so only those states are watched.
        while (states := find_blocking_states()) is not None:
            breakpoint = _create_greedy_breakpoint(timeline, states, optimal_actions[states])
            yield from _advance_until_hit(timeline, breakpoint)
        yield from replay_last_update(timeline)

    if find_blocking_states() is None:
        raise InputError("The greedy policy is optimal already.")
    return run()


def _create_breakpoint(timeline: Timeline) -> Breakpoint:
    """Return an enabled breakpoint that has no condition yet."""
    table_shape = timeline.learner.q.shape
    return NO_BREAKPOINT._replace(
        enabled=True,
        greedy_actions=np.zeros(table_shape, np.bool_),
        allowed_actions=np.zeros(table_shape, np.bool_),
        hit=np.zeros(1, np.bool_),
    )


def _create_greedy_breakpoint(
    timeline: Timeline,
    states: NDArray[np.int64],
    allowed_actions: NDArray[np.bool_] | bool = True,
) -> Breakpoint:
    """Return a breakpoint for a change of the greedy actions in `states` to `allowed_actions`."""
    breakpoint = _create_breakpoint(timeline)
    breakpoint.greedy_actions[states] = compute_greedy_mask(timeline.learner.q[states])
    breakpoint.allowed_actions[states] = allowed_actions
    return breakpoint


def _run_until_event(timeline: Timeline, event_mask: int, error_if_absent: str) -> SlicedWork:
    if not (timeline.world.model.events & event_mask).any():
        raise InputError(error_if_absent)
    return _run_until_hit(timeline, _create_breakpoint(timeline)._replace(event_mask=event_mask))


def _run_until_hit(timeline: Timeline, breakpoint: Breakpoint) -> SlicedWork:
    yield from _advance_until_hit(timeline, breakpoint)
    yield from replay_last_update(timeline)


def _advance_until_hit(timeline: Timeline, breakpoint: Breakpoint) -> SlicedWork:
    while not breakpoint.hit[0]:
        timeline.advance(breakpoint=breakpoint)
        yield None


def _sweep_through_state(timeline: Timeline, state: int) -> SlicedWork:
    """Run a sweep up to and including the backup of `state`."""
    while timeline.learner.position.state != state and timeline.world.model.active[state]:
        current_state = timeline.learner.position.state
        # If `state` has been passed, the rest of this sweep comes first.
        stop_state = state if current_state <= state else None
        backup_count = int(timeline.world.model.active[current_state:stop_state].sum())
        timeline.advance(backup_count)
        yield None
    timeline.step()


def _sweep_until(timeline: Timeline, should_stop: Callable[[], bool]) -> SlicedWork:
    """Run whole sweeps until `should_stop` returns True or the values converge."""
    while not should_stop() and not is_converged(timeline.curve.recent_returns):
        sweep_count = timeline.episodes
        while timeline.episodes == sweep_count:
            timeline.advance(max_episodes=1)
            yield None
    yield from replay_last_update(timeline)
