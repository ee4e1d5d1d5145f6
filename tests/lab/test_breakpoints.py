"""A breakpoint stops at the same update as checking its condition after every step."""

from functools import partial

import numpy as np
import pytest
from agent_cases import compile_rule
from saved_labs import run_to_completion

import tdtui
from tdtui.agent.types import EXPLORED
from tdtui.analysis.exact import solve
from tdtui.analysis.greedy_path import find_greedy_path
from tdtui.lab import breakpoints
from tdtui.lab.state import Lab
from tdtui.world.loader import load_text

SLIPPERY_WORLD = load_text(
    'map = "....\\n.#..\\nSPCG"\nslip = 0.1\n[agent]\nalpha = 0.5', is_toml=True
)
DETERMINISTIC_WORLD = load_text("....\n.#..\nSPCG")
WATCHED_STATE = 3
GOAL_STATE = 11

# Each breakpoint, with the predicate that holds for the update at which it stops.
UPDATE_BREAKPOINTS = {
    "fall": (breakpoints.run_until_fall, lambda update: update.reward == -100),
    "goal": (breakpoints.run_until_goal, lambda update: update.next_state == GOAL_STATE),
    "exploration": (
        breakpoints.run_until_exploration,
        lambda update: update.transition.choice_kind == EXPLORED,
    ),
    "state_update": (
        partial(breakpoints.run_until_state_update, state=WATCHED_STATE),
        lambda update: WATCHED_STATE in [backup.state for backup in update.backups],
    ),
}


@pytest.fixture(params=["q-learning", "sarsa", "dyna-q", "sarsa-lambda", "monte-carlo"])
def settings(request):
    if request.param in ("q-learning", "dyna-q"):
        compile_rule(request.param)
    return {"algo": request.param, "epsilon": 0.3}


def is_greedy_policy_optimal(world, q, optimal_actions):
    """Check every state that the greedy policy can reach, by a flood fill."""
    mdp = world.model
    reached_states = set(mdp.starts.tolist())
    for _ in range(mdp.states):
        for state in list(reached_states):
            for action in np.flatnonzero(q[state] == q[state].max()):
                if not optimal_actions[state, action]:
                    return False
                for outcome in mdp.get_outcome_indices(state, action):
                    if not mdp.terminated[outcome]:
                        reached_states.add(int(mdp.next_state[outcome]))
    return True


@pytest.mark.parametrize("name", UPDATE_BREAKPOINTS)
def test_breakpoint_stops_at_first_matching_update(name, settings):
    run_until_breakpoint, is_match = UPDATE_BREAKPOINTS[name]
    timeline = Lab.from_world(SLIPPERY_WORLD, settings).timeline
    run = tdtui.Run(SLIPPERY_WORLD, **settings)
    for _ in range(8):
        expected_update = run.step()
        while not is_match(expected_update):
            expected_update = run.step()
        run_to_completion(run_until_breakpoint(timeline))
        assert timeline.last_update == expected_update


def test_run_until_path_change_stops_at_first_change(settings):
    timeline = Lab.from_world(SLIPPERY_WORLD, settings).timeline
    run = tdtui.Run(SLIPPERY_WORLD, **settings)
    for _ in range(8):
        initial_path = find_greedy_path(SLIPPERY_WORLD.model, run.q)
        expected_update = run.step()
        while find_greedy_path(SLIPPERY_WORLD.model, run.q).is_same_as(initial_path):
            expected_update = run.step()
        run_to_completion(breakpoints.run_until_path_change(timeline))
        assert timeline.last_update == expected_update


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("world", [SLIPPERY_WORLD, DETERMINISTIC_WORLD])
def test_run_until_optimal_policy_stops_at_first_optimal_step(world, seed):
    optimal_actions = solve(world.model, 1.0).best
    options = {"seed": seed, "epsilon": 0.4, "alpha": 0.2}
    run = tdtui.Run(world, **options)
    timeline = Lab.from_world(world, options).timeline
    while not is_greedy_policy_optimal(world, run.q.reshape(-1, 4), optimal_actions):
        run.step()
    run_to_completion(breakpoints.run_until_optimal_policy(timeline, optimal_actions))
    assert timeline.steps == run.steps
    with pytest.raises(tdtui.InputError, match="already"):
        breakpoints.run_until_optimal_policy(timeline, optimal_actions)


@pytest.mark.parametrize(
    ("run_until_breakpoint", "message"),
    [
        (breakpoints.run_until_fall, "nothing to fall into"),
        (breakpoints.run_until_goal, "no goal"),
        (breakpoints.run_until_exploration, "never explores"),
        (partial(breakpoints.run_until_state_update, state=2), "never updated"),
    ],
)
def test_unreachable_breakpoint_raises_input_error(run_until_breakpoint, message):
    timeline = Lab.from_world(load_text("S.#"), {"epsilon": 0}).timeline
    with pytest.raises(tdtui.InputError, match=message):
        run_until_breakpoint(timeline)
