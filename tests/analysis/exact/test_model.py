"""Unavailable actions, which `MatrixMDP` hides from every solver."""

from math import inf

import numpy as np
import pytest
from exact_cases import (
    assert_values_match,
    build_table_mdp,
    call_with_each_backend,
    compute_bellman_backup,
    compute_reference_values,
    matrix_backend,  # noqa: F401
    with_both_backends,
)
from numpy.testing import assert_allclose, assert_array_equal

from tdtui.analysis.exact import evaluate, expected_return, goal_chance, solve
from tdtui.analysis.exact.objective import Objective
from tdtui.errors import InputError


def build_random_mdp(seed, state_count=5, action_count=4, rewards=(-3, -1, -1, 0, 0, 1)):
    """Return an MDP with random outcomes, in which about half of the actions are unavailable."""
    rng = np.random.default_rng(seed)

    def draw_outcome():
        next_state = int(rng.integers(state_count))
        return 0.5, next_state, float(rng.choice(rewards)), bool(rng.random() < 0.1)

    available = rng.random((state_count, action_count)) < 0.3
    available[range(state_count), rng.integers(action_count, size=state_count)] = True
    available[0, :2] = True, False
    return build_table_mdp(
        [[[draw_outcome(), draw_outcome()] if flag else None for flag in row] for row in available]
    )


def build_gambler(goal):
    """Return example 4.3 of Sutton and Barto. State `s` has the capital `s + 1`."""

    def list_outcomes(capital, stake):
        if stake > min(capital, goal - capital):
            return None
        wins = capital + stake == goal
        return [
            (0.4, min(capital + stake, goal - 1) - 1, float(wins), wins),
            (0.6, max(capital - stake, 1) - 1, 0.0, capital == stake),
        ]

    stakes = range(1, goal // 2 + 1)
    return build_table_mdp(
        [[list_outcomes(capital, stake) for stake in stakes] for capital in range(1, goal)]
    )


def run_value_iteration(mdp, gamma, epsilon):
    values = np.zeros(mdp.states)
    for _ in range(350 if gamma > 0.5 else 60):
        q = np.where(mdp.available, compute_bellman_backup(mdp, values, gamma), -inf)
        values = (1 - epsilon) * q.max(1) + epsilon * q.mean(1, where=mdp.available)
    return q, values


@pytest.mark.parametrize(("gamma", "epsilon"), [(0, 0), (0.01, 0), (0.9, 0), (0.9, 0.2), (0.5, 1)])
@pytest.mark.parametrize("rewards", [(-3, -1, -1), (-1, 0, 1), (1, 2)])
def test_solve_matches_value_iteration(gamma, epsilon, rewards):
    for seed in range(3):
        mdp = build_random_mdp(seed, rewards=rewards)
        q, v = run_value_iteration(mdp, gamma, epsilon)
        for solution in call_with_each_backend(solve, mdp, gamma, epsilon):
            assert_allclose(solution.q, q, atol=1e-11)
            assert_allclose(solution.v, v, atol=1e-11)
            assert_array_equal(solution.best, q > q.max(1, keepdims=True) - 1e-13)


@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_solve_large_table_matches_value_iteration(epsilon):
    mdp = build_random_mdp(0, state_count=2100)
    assert_allclose(
        solve(mdp, 0.9, epsilon).q, run_value_iteration(mdp, 0.9, epsilon)[0], atol=1e-11
    )


@pytest.mark.parametrize("epsilon", [0, 0.25])
def test_undiscounted_solve_matches_rational_solver(epsilon):
    values = []
    for seed in range(40):
        mdp = build_random_mdp(seed, state_count=3)
        expected = compute_reference_values(mdp, 1, epsilon)
        values += expected.tolist()
        for solution in call_with_each_backend(solve, mdp, 1, epsilon):
            assert_values_match(mdp, 1, solution.v, expected)
            assert (solution.q[~mdp.available] == -inf).all()
            assert not solution.best[~mdp.available].any()
    assert {-inf, 0, inf} <= set(values)  # the sample covers each kind of loop


@with_both_backends
@pytest.mark.parametrize("epsilon", [0, 0.1])
@pytest.mark.parametrize(("reward", "value"), [(-1.0, -inf), (0.0, 0), (1.0, inf)])
def test_unavailable_action_is_no_exit_from_loop(epsilon, reward, value):
    solution = solve(build_table_mdp([[None, [(1.0, 0, reward, False)]]]), 1, epsilon)
    assert solution.v.tolist() == [value]
    assert solution.q.tolist() == [[-inf, value]]
    assert solution.best.tolist() == [[False, True]]


@with_both_backends
@pytest.mark.parametrize("temperature", [0.05, 1, 100])
def test_softmax_solution_is_fixed_point_over_available_actions(temperature):
    mdp = build_random_mdp(0)
    q = solve(mdp, 0.9, temperature=temperature).q
    weights = np.exp((q - q.max(1, keepdims=True)) / temperature)
    values = np.average(np.where(mdp.available, q, 0), axis=1, weights=weights)
    assert_allclose(q, np.where(mdp.available, compute_bellman_backup(mdp, values, 0.9), -inf))


@with_both_backends
def test_random_policy_is_uniform_over_available_actions():
    mdp = build_random_mdp(0)
    q, v = run_value_iteration(mdp, 0.9, epsilon=1)
    objective = Objective(0.9, epsilon=0.3, policy="random")
    assert_allclose(objective.solve(mdp).q, q)
    assert_array_equal(objective.solve(mdp).best, mdp.available)
    assert_allclose(
        objective.build_exploring_policy(mdp), mdp.available / mdp.available.sum(1, keepdims=True)
    )
    uniform = np.full((mdp.states, mdp.actions), 1 / mdp.actions)
    assert_allclose(evaluate(mdp, uniform, 0.9), v)
    assert_allclose(expected_return(mdp, uniform, 0.9, max_steps=1000), v[0])


def test_policy_of_only_unavailable_actions_is_refused():
    mdp = build_table_mdp([[None, [(1.0, 0, 1.0, True)]]])
    with pytest.raises(InputError, match=r"policy\[0\] has only unavailable actions"):
        evaluate(mdp, np.array([[1.0, 0.0]]), 0.9)


@with_both_backends
@pytest.mark.parametrize(("max_steps", "expected"), [(2, 0.75), (None, 1)])
def test_goal_chance_ignores_unavailable_actions(max_steps, expected):
    mdp = build_table_mdp([[None, [(0.5, 0, 0.0, True), (0.5, 0, 0.0, False)]]])
    assert goal_chance(mdp, max_steps) == expected


@with_both_backends
def test_river_swim_matches_known_values():
    left = [[(1.0, 0, 0.005, False)]] + [[(1.0, s - 1, 0.0, False)] for s in range(1, 6)]
    right = [
        [(0.6, s, 0.0, False), (0.35, s + 1, 0.0, False), (0.05, s - 1, 0.0, False)]
        for s in range(6)
    ]
    right[0] = [(0.6, 1, 0.0, False), (0.4, 0, 0.0, False)]
    right[5] = [(0.6, 5, 1.0, False), (0.4, 4, 0.0, False)]
    mdp = build_table_mdp(list(zip(left, right, strict=True)))
    expected = [2.80158, 3.047333, 3.540686, 4.143599, 4.852827, 5.683893]
    assert solve(mdp, 0.95).v.round(6).tolist() == expected
    assert solve(mdp, 0.5).v[:2].round(6).tolist() == [0.01, 0.005]


@with_both_backends
def test_gambler_matches_known_values_and_ties():
    solution = solve(build_gambler(100), 1)
    capitals = np.array([1, 25, 50, 75, 99])
    assert solution.v[capitals - 1].round(6).tolist() == [0.002066, 0.16, 0.4, 0.64, 0.964333]
    best_stakes = [(np.flatnonzero(solution.best[s - 1]) + 1).tolist() for s in (50, 51, 64)]
    assert best_stakes == [[50], [1, 49], [11, 14, 36]]


def test_small_model_with_many_actions_is_solved_in_sparse_form():
    solution = solve(build_gambler(200), 1)
    assert solution.v[[49, 99, 149]] == pytest.approx([0.16, 0.4, 0.64])
