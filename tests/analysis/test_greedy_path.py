"""The greedy path, and each of its outcomes."""

import numpy as np
import pytest
from agent_cases import force_interpreter
from exact_cases import build_world, generate_worlds
from hypothesis import given, settings
from hypothesis import strategies as st

import tdtui
from tdtui.agent.kernel import compile_kernels
from tdtui.analysis.exact import solve
from tdtui.analysis.greedy_path import build_path_kernel_examples, find_greedy_path


def build_table(arrows):
    """Return a Q table that prefers the action of each arrow, and ties at other characters."""
    return np.array([[float(a == b) for b in "^>v<"] for a in arrows.replace(" ", "")])


@pytest.mark.parametrize(
    ("rows", "rules", "arrows", "outcome", "states"),
    [
        ("S.G", "", ">>.", "goal", [0, 1]),
        ("S.G .P.", "", ">v. ...", "pit", [0, 1]),
        ("S.G .C.", "", ">v. ...", "cliff", [0, 1]),
        ("S.G", "", "><.", "loop", [0, 1]),
        ("S.G", "", "^>.", "loop", [0]),
        ("S.G", "", ">..", "undecided", [0]),
        ("S.G", "", "...", "undecided", []),
        ("SA#aG", 'tiles.A.jump = "a"', ">..>.", "goal", [0, 3]),
        ("..G S..", "wind = [0, 1, 0]", "... >>.", "goal", [3, 4]),
        ("S.G", 'tiles.G.when = "leave"', ">>^", "goal", [0, 1, 2]),
        ("S.G", 'tiles.G.when = "leave"', ">>.", "goal", [0, 1, 2]),  # all actions are equivalent
        ("SA#aG", 'tiles.A = {jump = "a", when = "leave"}', ">..>.", "goal", [0, 1, 3]),
        ("S.G", "step_reward = [-1, 1]", ">>.", "goal", [0, 1]),
        ("S.G PPP", "slip = 0.2", ">>. ...", "goal", [0, 1]),
        ("S.G ...", "slip = 0.2", "v>. ^..", "loop", [0, 3]),
        ("S.G", "slip = 0.2", "^^.", "goal", [0, 1]),  # blocked, so it moves only by slipping
    ],
)
def test_path_has_expected_outcome_and_states(rows, rules, arrows, outcome, states):
    path = find_greedy_path(build_world(rows, rules).model, build_table(arrows))
    assert (path.outcome, path.states.tolist(), path.move_count) == (outcome, states, len(states))


def test_tie_takes_first_action_unless_follow_ties():
    mdp = build_world("SG ..").model
    q = build_table(">. ..") + build_table("^. ..")
    assert find_greedy_path(mdp, q).outcome == "loop"
    assert find_greedy_path(mdp, q, follow_ties=True).outcome == "goal"


@pytest.mark.parametrize(
    ("name", "moves"),
    [("pits", 6), ("cliff", 13), ("windy", 15), ("windy-king", 7), ("dyna-maze", 14)],
)
def test_builtin_world_has_known_optimal_path_length(name, moves):
    world = tdtui.load(name)
    path = find_greedy_path(world.model, solve(world.model, world.settings.gamma).q)
    assert (path.outcome, path.move_count) == ("goal", moves)


def test_nan_table_gives_path():
    path = find_greedy_path(build_world("S.G").model, np.full((3, 4), np.nan))
    assert path.outcome in ("loop", "undecided")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(generate_worlds(5), st.integers(0, 10**6), st.booleans())
def test_path_is_greedy_and_same_when_compiled(world, seed, follow_ties):
    mdp = world.model
    rng = np.random.default_rng(seed)
    q = rng.integers(0, 4, (mdp.states, mdp.actions)).astype(float)
    with force_interpreter():
        path = find_greedy_path(mdp, q, follow_ties=follow_ties)
    current_state = mdp.starts[0]
    for state, outcome in zip(path.states, path.outcome_indices, strict=True):
        greedy = np.flatnonzero(q[state] == q[state].max())
        assert state == current_state and any(
            outcome in mdp.get_outcome_indices(state, a) for a in greedy
        )
        current_state = mdp.next_state[outcome]
    assert len(set(path.states)) == path.move_count
    assert mdp.terminated[path.outcome_indices].any() == (path.outcome in ("goal", "pit"))
    if path.outcome == "loop" and mdp.deterministic and not follow_ties:
        assert current_state in path.states

    compile_kernels(build_path_kernel_examples(mdp))
    unsearched_states = np.setdiff1d(np.arange(mdp.states), path.searched_states)
    q[unsearched_states] = rng.random((len(unsearched_states), mdp.actions))
    assert find_greedy_path(mdp, q, follow_ties=follow_ties).is_same_as(path)
