"""Policy evaluation, with and without a step limit."""

from math import expm1, inf, log1p

import numpy as np
import pytest
from exact_cases import (
    LEFT,
    RIGHT,
    UP,
    assert_values_match,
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
from numpy.testing import assert_allclose

from tdtui.analysis.exact import evaluate, expected_return, markov_chain, matrices, solve
from tdtui.world.loader import load


def build_policy(mdp, action, epsilon=0.0):
    """Return the ε-greedy policy whose greedy `action` is a scalar or an array by state."""
    greedy = np.eye(mdp.actions)[np.broadcast_to(action, mdp.states)]
    return (1 - epsilon) * greedy + epsilon / mdp.actions


def compute_return_stepwise(mdp, policy, gamma, steps):
    values = np.zeros(mdp.states)
    for _ in range(steps):
        values = (policy * compute_bellman_backup(mdp, values, gamma)).sum(axis=1)
    return values[mdp.starts].mean()


@with_both_backends
@pytest.mark.parametrize(("name", "value"), [("pits", -16.4524), ("cliff", -50.8)])
def test_epsilon_greedy_optimal_policy_has_known_return(name, value):
    mdp = load(name).model
    best = solve(mdp, 1).best
    policy = 0.9 * best / np.maximum(best.sum(axis=1, keepdims=True), 1) + 0.1 / 4
    assert round(expected_return(mdp, policy, 1), 4) == value


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    generate_worlds(4),
    st.sampled_from([0, 0.5, 1, 1]),
    st.sampled_from([0, 0.25]),
    st.integers(0, 99),
)
def test_arbitrary_policy_matches_reference_solvers(world, gamma, epsilon, seed):
    mdp = world.model
    policy = build_policy(mdp, np.random.default_rng(seed).integers(4, size=mdp.states), epsilon)
    expected = compute_reference_values(mdp, gamma, policy=policy)
    expected_limited = compute_return_stepwise(mdp, policy, gamma, seed + 1)

    def check_evaluation():
        values = evaluate(mdp, policy, gamma)
        assert_values_match(mdp, gamma, values, expected)
        assert_allclose(expected_return(mdp, policy, gamma), values[mdp.starts[0]], atol=1e-11)
        assert_allclose(expected_return(mdp, policy, gamma, seed + 1), expected_limited, atol=1e-11)

    call_with_each_backend(check_evaluation)


@with_both_backends
@pytest.mark.parametrize("length", [2, 5])
def test_very_long_episodes_keep_precision(length):
    """Each cell multiplies the episode length by 37: up to 10^9 steps."""
    mdp = build_world(f"S{'.' * length}G").model
    policy = build_policy(mdp, LEFT, 0.1)
    exact = compute_reference_values(mdp, 1, policy=policy)
    assert_allclose(evaluate(mdp, policy, 1), exact, rtol=1e-12)


@with_both_backends
@pytest.mark.parametrize("length", [7, 12, 250])
def test_overlong_episodes_give_nan(length):
    mdp = build_world(f"S{'.' * length}G").model
    assert np.isnan(expected_return(mdp, build_policy(mdp, LEFT, 0.1), 1))


@with_both_backends
def test_step_limit_truncates_rewarding_loop():
    mdp = build_world("S~.G", "tiles.'~'.reward = 3").model
    policy = build_policy(mdp, [RIGHT, LEFT, RIGHT, UP])
    assert expected_return(mdp, policy, 1) == inf
    # Repeated squaring is more precise than the Krylov method.
    digits = 16 if matrices.is_small_model(mdp.states) else 10
    for limit, total in [(10**12, 10**12), (10**12 - 1, 10**12 + 1)]:
        assert expected_return(mdp, policy, 1, limit) == pytest.approx(total, rel=10**-digits)


@with_both_backends
def test_rare_termination_under_huge_limit_matches_closed_form():
    mdp = build_world("SG").model
    probability = 1e-12
    steps = 10**12
    expected = expm1(steps * log1p(-probability)) / probability
    actual = expected_return(mdp, build_policy(mdp, LEFT, 4 * probability), 1, steps)
    assert actual == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("action", [RIGHT, LEFT])
@pytest.mark.parametrize("steps", [20_000, 10**12])
def test_krylov_method_agrees_with_squaring(monkeypatch, action, steps):
    rows = " ".join(["S" + "." * 20] + ["." * 10 + "~" + "." * 10] * 19 + ["." * 20 + "G"])
    mdp = build_world(rows, "bump_reward = -2; tiles.'~'.reward = 5").model
    policy = build_policy(mdp, action, 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(matrices, "MAX_SMALL_STATES", 1000)
        squared = expected_return(mdp, policy, 1, steps)
    monkeypatch.setattr(matrices, "MAX_SMALL_STATES", 1)
    monkeypatch.setattr(
        markov_chain, "MAX_STEPWISE_WORK", 0
    )  # so that it cannot take the steps one by one
    assert expected_return(mdp, policy, 1, steps) == pytest.approx(squared, rel=1e-9)


def test_expected_return_ignores_unreachable_states():
    mdp = build_world("S.G#..").model
    policy = build_policy(mdp, RIGHT)
    policy[4:] = np.nan
    assert expected_return(mdp, policy, 1) == expected_return(mdp, policy, 1, 50) == -2
