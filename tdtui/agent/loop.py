"""One step of a sample-based run, and the loop that repeats it for a single run.

`tdtui.agent.interleaving` has the loop that applies the same step to several runs in turn.
"""

from collections.abc import Callable
from typing import Any

from tdtui.agent.backup import check_breakpoint
from tdtui.agent.features import (
    WITH_BREAKPOINTS,
    WITH_MEASURE,
    WITH_TRACE_ROWS,
    WITH_UNAVAILABLE_ACTIONS,
    WITH_VISIT_COUNTS,
)
from tdtui.agent.measures import TableMeasure
from tdtui.agent.policy import compute_episode_epsilon, find_available_action, get_row
from tdtui.agent.sampling import draw_outcome, draw_reward, draw_start_state
from tdtui.agent.types import (
    EXPLORED,
    GREEDY,
    INDEX_MASK,
    NO_ACTION,
    Agent,
    Array,
    LoopOutputs,
    Position,
    Transition,
)
from tdtui.mdp import Dynamics

UpdateAdapter = Callable[[Agent, Array, Transition], Any]
ActionSelector = Callable[[Agent, Array, int, float], tuple[int, int]]


def take_step(
    update: UpdateAdapter,
    select_action: ActionSelector,
    needs_next_action: bool,
    learns_state_values: bool,
    action_count: int,
    agent: Agent,
    mdp: Dynamics,
    state: int,
    action: int,
    choice_kind: int,
    is_last_allowed_step: bool,
    epsilon: float,
) -> Transition:
    """Take `action` in `state`, update the table, and return the transition.

    If `action` is `NO_ACTION`, the policy selects it. `epsilon` is that of the current episode.
    """
    q = agent.q
    if action < 0:
        action, choice_kind = select_action(agent, q, state, epsilon)
    action &= INDEX_MASK
    outcome = draw_outcome(mdp, state * action_count + action, agent.rng)
    reward = draw_reward(mdp, outcome, agent.rng)
    next_state = mdp.next_state[outcome] & INDEX_MASK
    terminated = mdp.terminated[outcome]
    truncated = is_last_allowed_step and not terminated
    if WITH_VISIT_COUNTS:
        agent.visits[state, 0 if learns_state_values else action] += 1

    next_action = NO_ACTION
    next_choice_kind = GREEDY
    if needs_next_action:
        next_action = 0  # after termination its value is unused, so any finite one works
        if not terminated:
            next_action, next_choice_kind = select_action(agent, q, next_state, epsilon)
        elif WITH_UNAVAILABLE_ACTIONS and agent.exploration.has_unavailable_actions:
            next_action = find_available_action(get_row(q, next_state), 0)
        next_action &= INDEX_MASK
    transition = Transition(
        state,
        action,
        reward,
        next_state,
        next_action,
        terminated,
        truncated,
        epsilon,
        outcome,
        choice_kind,
        next_choice_kind,
    )
    update(agent, q, transition)
    return transition


def run_steps(
    update: UpdateAdapter,
    select_action: ActionSelector,
    needs_next_action: bool,
    reports_changes: bool,
    learns_state_values: bool,
    action_count: int,
    measure: TableMeasure,
    agent: Agent,
    mdp: Dynamics,
    position: Position,
    step_limit: int,
    outputs: LoopOutputs,
) -> tuple[Any, ...]:
    """Train for `step_limit` steps, or until `outputs.returns` is full or the breakpoint is hit.

    The parameters before `agent` are constants in compiled code. The result has the fields of the
    new `Position`. It is a plain tuple because converting a named tuple would run Python code on
    the way out of compiled code, where Ctrl+C crashes the process.
    """
    q = agent.q
    breakpoint = agent.log.breakpoint
    state, action, choice_kind, past_steps, past_episodes, episode_steps, episode_return = position
    # These let the compiler address a row with a shift, and omit checks for negative indices.
    assert q.shape[1] == agent.visits.shape[1] == (1 if learns_state_values else action_count)
    assert 0 <= state <= INDEX_MASK

    step_count = 0
    episode_count = 0
    epsilon = compute_episode_epsilon(agent.exploration, past_episodes)
    while step_count < step_limit:
        episode_steps += 1
        transition = take_step(
            update,
            select_action,
            needs_next_action,
            learns_state_values,
            action_count,
            agent,
            mdp,
            state,
            action,
            choice_kind,
            episode_steps >= agent.max_steps,
            epsilon,
        )
        if WITH_TRACE_ROWS and len(outputs.trace_rows):
            new_value = q[state, 0 if learns_state_values else transition.action]
            _write_trace_row(outputs.trace_rows, step_count, transition, new_value)

        step_count += 1
        episode_return += transition.reward
        state = transition.next_state
        action = transition.next_action
        choice_kind = transition.next_choice_kind
        if transition.terminated or transition.truncated:
            outputs.returns[episode_count & INDEX_MASK] = episode_return
            outputs.lengths[episode_count & INDEX_MASK] = episode_steps
            if WITH_MEASURE:
                outputs.measures[episode_count & INDEX_MASK] = measure(agent, mdp, epsilon)
            episode_count += 1
            state = draw_start_state(mdp, agent.rng)
            action = NO_ACTION
            choice_kind = GREEDY
            episode_steps = 0
            episode_return = 0.0
            epsilon = compute_episode_epsilon(agent.exploration, past_episodes + episode_count)
            if episode_count == len(outputs.returns):
                step_limit = step_count

        if WITH_BREAKPOINTS and breakpoint.enabled:
            if not reports_changes:
                check_breakpoint(breakpoint, q, transition.state)
            has_explored = breakpoint.on_exploration and transition.choice_kind == EXPLORED
            has_event = mdp.events[transition.outcome] & breakpoint.event_mask
            if has_explored or has_event or breakpoint.hit[0]:
                breakpoint.hit[0] = True
                step_limit = step_count

    total_steps = past_steps + step_count
    total_episodes = past_episodes + episode_count
    return state, action, choice_kind, total_steps, total_episodes, episode_steps, episode_return


def _write_trace_row(rows: Array, index: int, transition: Transition, new_value: float) -> None:
    """Fill `rows[index]` in the order of `TRACE_COLUMNS`."""
    rows[index, 0] = transition.state
    rows[index, 1] = transition.action
    rows[index, 2] = transition.reward
    rows[index, 3] = transition.next_state
    rows[index, 4] = transition.next_action
    rows[index, 5] = transition.terminated
    rows[index, 6] = transition.truncated
    rows[index, 7] = new_value
