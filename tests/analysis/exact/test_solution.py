"""`solve`, checked against published values and rational arithmetic, and on edge cases."""

import subprocess
import sys
from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest
from exact_cases import (
    DOWN,
    RIGHT,
    assert_values_match,
    build_table_mdp,
    build_world,
    call_with_each_backend,
    compute_bellman_backup,
    compute_reference_values,
    generate_worlds,
    matrix_backend,  # noqa: F401
    with_both_backends,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tdtui.analysis.exact import optimization, solve, value_iteration
from tdtui.world.generators import generate_lake
from tdtui.world.loader import load

LAKE = "step_reward = 0; tiles.G.reward = 1"


@with_both_backends
@pytest.mark.parametrize(
    ("name", "overrides", "epsilon", "value"),
    [
        ("pits", {}, 0, "-6.000000"),
        ("pits", {}, 0.1, "-11.7346"),
        ("obstacles", {}, 0, "2.527188"),
        ("cliff", {}, 0, "-13.000000"),
        ("cliff", {}, 0.1, "-20.7077"),
        ("windy", {}, 0, "-15.000000"),
        ("windy", {"moves": 8}, 0, "-7.000000"),
        ("dyna-maze", {}, 0, "0.513342"),
        ("four-by-three", {}, 0, "0.7053"),
        ("four-by-three", {"step_reward": 0, "agent.gamma": 0.9}, 0, "0.4907"),
        ("noisy", {}, 0, "0.362656"),
        ("frozenlake", {}, 0, "0.542026"),
    ],
)
def test_start_value_matches_known_value(name, overrides, epsilon, value):
    world = load(name, overrides)
    solution = solve(world.model, world.settings.gamma, epsilon)
    assert f"{solution.start_value:.{len(value.split('.')[1])}f}" == value
    assert solution.remark == ""


@with_both_backends
def test_teleports_top_row_matches_textbook():
    assert solve(load("teleports").model, 0.9).v[:5].round(1).tolist() == [22, 24.4, 22, 19.4, 17.5]


@settings(derandomize=True, deadline=None, max_examples=80)
@given(generate_worlds(7), st.sampled_from([0, 0.3, 0.95, 0.9999]), st.sampled_from([0, 0.1, 1]))
def test_solution_satisfies_bellman_equation(world, gamma, epsilon):
    mdp = world.model
    active = mdp.active
    for solution in call_with_each_backend(solve, mdp, gamma, epsilon):
        q = solution.q[active]
        v = solution.v[active]
        assert np.isfinite(q).all()
        backup = compute_bellman_backup(mdp, solution.v, gamma)
        assert_allclose(q, backup[active], rtol=1e-11, atol=1e-10)
        assert_allclose(v, (1 - epsilon) * q.max(1) + epsilon * q.mean(1), rtol=1e-11, atol=1e-10)
        assert_array_equal(solution.best[active], q == q.max(1, keepdims=True))
        assert np.isnan(solution.v[~active]).all()
        assert not solution.best[~active].any()


@settings(derandomize=True, deadline=None, max_examples=120)
@given(generate_worlds(3), st.sampled_from([0, 0, 0.25]))
def test_undiscounted_values_are_limit_of_discounted_values(world, epsilon):
    mdp = world.model
    expected = compute_reference_values(mdp, 1, epsilon)
    for solution in call_with_each_backend(solve, mdp, 1, epsilon):
        assert_values_match(mdp, 1, solution.v, expected)
        if np.isnan(solution.v[mdp.active]).any():
            assert "no limit" in solution.remark


@with_both_backends
@pytest.mark.parametrize(
    ("rows", "rules", "values", "remark"),
    [
        ("S.G#.", "", [-2, -1, nan, nan, -inf], "From some states"),
        ("S..", "", [-inf] * 3, "No policy is sure"),
        ("S..", "step_reward = 0", [0] * 3, ""),
        ("S..", "step_reward = [-0.1, -0.2, 0.3]", [0] * 3, ""),
        ("S..G", LAKE, [1, 1, 1, nan], ""),
        ("S.P", "step_reward = 0", [0, 0, nan], ""),  # waiting beats the pit
        ("S.~", "tiles.'~'.reward = 0", [-1, 0, 0], ""),
        ("S.G", "step_reward = 1", [inf, inf, nan], "unbounded"),
        ("SA~G", "tiles.A.reward = 2; tiles.'~'.reward = -1", [inf] * 3 + [nan], "unbounded"),
    ],
)
def test_undiscounted_loop_gets_expected_values_and_remark(rows, rules, values, remark):
    solution = solve(build_world(rows, rules).model, 1)
    assert_array_equal(solution.v, values)
    assert remark in solution.remark if remark else not solution.remark


@with_both_backends
@pytest.mark.parametrize(
    ("loop_reward", "goal_reward", "value"),
    [(0.5, -5, -5), (1, 3, 3), (1, -5, nan), (1.5, -5, inf), (1 + 1e-6, 3, inf)],
)
def test_mixed_reward_loop_value_depends_on_its_gain(loop_reward, goal_reward, value):
    """Entering A costs 1. Leaving it gives `loop_reward`, and jumps back to the start."""
    rules = f"tiles.A = {{reward = {loop_reward}, jump = 'S', when = 'leave'}}"
    rules += f"; tiles.G.reward = {goal_reward}"
    assert_array_equal(solve(build_world("ASG", rules).model, 1).start_value, value)


@with_both_backends
def test_random_mix_of_infinite_returns_is_nan():
    rules = "tiles.A.jump = 'a'; tiles.'~'.reward = 1"
    solution = solve(build_world("SA#a#a~", rules).model, 1)
    assert_array_equal(solution.v, [nan, nan, nan, -inf, nan, inf, inf])
    assert not solution.best[0].any()


@with_both_backends
def test_free_retries_reach_unlikely_reward():
    """Each step to the right usually leads back to the start."""
    rules = f"{LAKE}; slip = 0.9; tiles.C.reward = 0; tiles.P.reward = 0.5"
    rows = f"##{'C' * 5}# PS{'.' * 5}G ##{'C' * 5}#"
    assert solve(build_world(rows, rules).model, 1).start_value == pytest.approx(1, rel=1e-12)


@with_both_backends
def test_overlong_episodes_give_nan_with_remark():
    rows = f"#{'C' * 60}# S{'.' * 60}G #{'C' * 60}#"
    solution = solve(build_world(rows, "slip = 0.5").model, 1)
    assert np.isnan(solution.start_value)
    assert "too long" in solution.remark


@with_both_backends
def test_weak_discount_keeps_precision():
    solution = solve(build_world("S..", "step_reward = 2; bump_reward = 1").model, 0.9999)
    assert solution.start_value == pytest.approx(2 / (1 - 0.9999), rel=1e-13)


@pytest.mark.parametrize("rules", [LAKE, "", f"{LAKE}; slip = 0.2"])
@pytest.mark.parametrize(("gamma", "length"), [(0.95, 2000), (0.5, 2000), (0.001, 140)])
def test_policy_is_optimal_far_from_goal(rules, gamma, length):
    world = build_world(f"S{'.' * (length // 4)}##.{'.' * length}G", rules)
    solution = solve(world.model, gamma)
    far_state = length // 4 + 3  # the first state beyond the wall
    assert solution.best[far_state:-1].tolist() == [[False, True, False, False]] * (length + 1)
    assert (solution.q[far_state:-1].argmax(axis=1) == RIGHT).all()
    assert solution.best[0].all()  # walled off from the goal
    if rules == LAKE:
        assert solution.v[far_state] == pytest.approx(gamma**length, rel=1e-11, abs=1e-290)


@with_both_backends
def test_best_actions_ignore_rounding_but_not_small_differences():
    best = solve(build_world("S... .... .... ...G", "slip = 0.3; step_reward = -0.1").model, 1).best
    assert [np.flatnonzero(best[state]).tolist() for state in (0, 5, 10)] == [[RIGHT, DOWN]] * 3
    best = solve(build_world("S. ~G", "tiles.'~'.reward = -1.0000000001").model, 1).best
    assert np.flatnonzero(best[0]).tolist() == [RIGHT]


@pytest.mark.parametrize("rules", ["slip = 0.2", "slip = 0.4; moves = 8; tiles.G.reward = 50"])
@pytest.mark.parametrize(("gamma", "epsilon"), [(0.9, 0), (1, 0), (1, 0.1)])
def test_value_iteration_agrees_with_policy_iteration(monkeypatch, rules, gamma, epsilon):
    cells = np.random.default_rng(0).choice(list("." * 30 + "##P"), (52, 52))
    cells[0, :2] = list("S.")
    cells[-1, -2:] = list(".G")
    mdp = build_world(" ".join(map("".join, cells)), rules).model
    assert_value_iteration_agrees(monkeypatch, mdp, gamma, epsilon)


@pytest.mark.parametrize(("gamma", "epsilon"), [(0.99, 0), (0.99, 0.1), (0.9, 0)])
def test_over_relaxation_agrees_with_policy_iteration(monkeypatch, gamma, epsilon):
    mdp = load(generate_lake(50, 50, seed=0)).model
    monkeypatch.setattr(value_iteration, "MIN_BLOCK_STATES", 500)
    monkeypatch.setattr(optimization, "STABLE_TOLERANCE", -1)  # plain sweeps are too slow
    assert_value_iteration_agrees(monkeypatch, mdp, gamma, epsilon)


def test_diverging_over_relaxation_still_gives_optimal_values(monkeypatch):
    mdp = load(generate_lake(50, 50, seed=0)).model
    expected = solve(mdp, 0.99)
    monkeypatch.setattr(value_iteration.ValueIteration, "_find_relaxation", lambda *_: 1e6)
    assert_allclose(solve(mdp, 0.99).q, expected.q, rtol=1e-11)


def assert_value_iteration_agrees(monkeypatch, mdp, gamma, epsilon):
    monkeypatch.setattr(optimization, "_estimate_sweep_budget", lambda initial_policy: 0)
    expected = solve(mdp, gamma, epsilon)
    monkeypatch.setattr(optimization, "_estimate_sweep_budget", lambda initial_policy: 5000)
    monkeypatch.delattr(optimization, "run_policy_iteration")
    solution = solve(mdp, gamma, epsilon)
    assert_allclose(solution.q, expected.q, rtol=1e-11, atol=1e-11)
    assert_allclose(
        solution.q[mdp.active],
        compute_bellman_backup(mdp, solution.v, gamma)[mdp.active],
        atol=1e-11,
    )
    assert_array_equal(solution.best, expected.best)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 9), st.sampled_from([0.5, 1]))
def test_arbitrary_outcome_table_matches_rational_solver(seed, actions, gamma):
    """A terminating outcome may have any next state, and a state may have no actions."""
    rng = np.random.default_rng(seed)

    def draw_outcome():
        return 0.5, int(rng.integers(6)), float(rng.integers(-3, 1)), bool(rng.random() < 0.1)

    table = [[[draw_outcome(), draw_outcome()] for _ in range(actions)] for _ in range(5)]
    mdp = build_table_mdp([*table, []])
    terminating_mdp = replace(mdp, terminated=mdp.terminated | (mdp.next_state == 5))
    expected = compute_reference_values(terminating_mdp, gamma)
    for solution in call_with_each_backend(solve, mdp, gamma):
        assert_allclose(solution.v, expected, atol=1e-11)


@with_both_backends
@pytest.mark.parametrize("name", ["pits", "teleports", "frozenlake"])
@pytest.mark.parametrize("temperature", [0.01, 1, 100])
def test_softmax_solution_is_fixed_point(name, temperature):
    world = load(name)
    mdp = world.model
    gamma = world.settings.gamma
    q = solve(mdp, gamma, temperature=temperature).q
    weights = np.exp((q - q.max(1, keepdims=True)) / temperature)
    backup = compute_bellman_backup(mdp, (weights * q).sum(1) / weights.sum(1), gamma)
    assert np.isfinite(q[mdp.active]).all()
    assert_allclose(q[mdp.active], backup[mdp.active], rtol=1e-9)


def test_softmax_with_zero_step_reward_reaches_pit():
    """The softmax of Q* almost never terminates, yet it reaches the pit with probability 1."""
    solution = solve(build_world("S.. ..P", "step_reward = 0").model, 1, temperature=1)
    assert solution.start_value == pytest.approx(-100)


def test_softmax_without_fixed_point_gives_nan_with_remark():
    solution = solve(load("teleports").model, 1, temperature=1)
    assert np.isnan(solution.q).all()
    assert "No fixed point" in solution.remark


def test_progress_rises_to_one_and_can_cancel():
    mdp = load("frozenlake").model
    fractions = []
    solve(mdp, 0.99, progress=fractions.append)
    assert len(fractions) > 3
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    with pytest.raises(ZeroDivisionError):
        solve(mdp, 0.99, progress=lambda fraction: 1 / (fraction == 1))


def test_small_worlds_import_only_numpy():
    script = """
import sys
import numpy as np
from tdtui.analysis.exact import expected_return, solve
from tdtui.analysis.layout_checks import check_layout
from tdtui.world.loader import load
for world in map(load, ["cliff", "frozenlake", "teleports", "four-rooms"]):
    solve(world.model, 1, 0.1), solve(world.model, 1), check_layout(world, world.settings)
    expected_return(world.model, np.full((world.model.states, 4), 0.25), 1, 10**12)
assert not {"scipy", "numba", "textual"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
