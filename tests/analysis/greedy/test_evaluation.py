"""The statistics of greedy episodes agree with an enumeration of those episodes."""

import math
from collections import defaultdict
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from agent_cases import force_interpreter
from exact_cases import build_world, generate_worlds
from hypothesis import given, settings
from hypothesis import strategies as st

from tdtui.agent import kernel
from tdtui.agent.settings import Settings
from tdtui.analysis.greedy.evaluation import (
    SEED_LIMITS,
    GreedyEvaluator,
    evaluate_greedy_policy,
)
from tdtui.analysis.greedy.kernels import REDUCED, SQUARED, EvaluationLimits, analyze_greedy_chains
from tdtui.analysis.greedy_path import find_greedy_path
from tdtui.mdp import GOAL, MDP

SAMPLING_LIMITS = EvaluationLimits(0, 0, False, max_episodes=4000, step_budget=10**6)


def enumerate_episodes(mdp, q, gamma, max_steps):
    """Return the four statistics, from the probability of each state and return at each step."""
    starts = zip(mdp.starts.tolist(), mdp.start_probability.tolist(), strict=True)
    running = {(state, 0.0): probability for state, probability in starts}
    finished = defaultdict(float)
    success_rate = value = noise_variance = 0.0
    for step in range(max_steps):
        next_running = defaultdict(float)
        for (state, total), state_probability in running.items():
            actions = np.flatnonzero(q[state] == q[state].max())
            for action in actions:
                for outcome in mdp.get_outcome_indices(state, action):
                    probability = state_probability * mdp.probability[outcome] / len(actions)
                    value += probability * gamma**step * mdp.reward[outcome]
                    if mdp.reward_std is not None:
                        noise_variance += probability * mdp.reward_std[outcome] ** 2
                    next_total = total + mdp.reward[outcome]
                    if mdp.terminated[outcome]:
                        finished[next_total] += probability
                        success_rate += probability * bool(mdp.events[outcome] & GOAL)
                    else:
                        next_running[int(mdp.next_state[outcome]), next_total] += probability
        running = next_running
    for (_, total), probability in running.items():
        finished[total] += probability
    mean = sum(total * probability for total, probability in finished.items())
    variance = sum((total - mean) ** 2 * probability for total, probability in finished.items())
    if not (mdp.events & GOAL).any():
        success_rate = math.nan
    return success_rate, value, mean, math.sqrt(variance + noise_variance)


def evaluate_within_limits(mdp, q, run_settings, limits):
    evaluator = GreedyEvaluator(mdp, run_settings, limits)
    with force_interpreter():
        evaluations = evaluator.evaluate_tables(q[None], np.array([1], np.uint64))
    return [array.item() for array in evaluator.compute_statistics(evaluations)]


def build_table(arrows):
    return np.array([[arrow == action for action in "^>v<"] for arrow in arrows], float)


def build_choice_mdp():
    """Return an MDP with two weighted starts, normal rewards and an unavailable action."""
    table = [
        [[(0.5, 1, 2.0, False), (0.5, 2, -1.0, True)], [(1.0, 0, 0.0, True)]],
        [[(1.0, 0, -3.0, False)], [(0.25, 2, 5.0, True), (0.75, 1, 0.0, False)]],
        [],
    ]
    mdp = MDP.from_table(table, {0: 0.25, 1: 0.75}, ["a", "b"])
    available = np.array([[True, False], [True, True], [True, True]])
    mdp = replace(mdp, available=available, reward_std=abs(mdp.reward) / 2)
    return mdp, np.where(available, 0.0, -np.inf)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(generate_worlds(3), st.integers(0, 999), st.sampled_from([0, 0.9, 1]), st.integers(1, 11))
def test_squaring_and_propagation_match_enumerated_episodes(world, seed, gamma, max_steps):
    mdp = world.model
    q = np.random.default_rng(seed).integers(0, 5, (mdp.states, mdp.actions)).astype(float)
    run_settings = Settings(gamma=gamma, max_steps=max_steps)
    expected = [*enumerate_episodes(mdp, q, gamma, max_steps), False]
    expected = pytest.approx(expected, abs=1e-7, nan_ok=True)
    assert list(evaluate_greedy_policy(mdp, q, run_settings)) == expected
    assert evaluate_within_limits(mdp, q, run_settings, SEED_LIMITS) == expected


def test_normal_rewards_add_variance_and_unavailable_actions_are_not_taken():
    mdp, q = build_choice_mdp()
    run_settings = Settings(gamma=0.8, max_steps=9)
    expected = enumerate_episodes(mdp, q, 0.8, 9)
    assert evaluate_greedy_policy(mdp, q, run_settings)[:4] == pytest.approx(expected)
    assert evaluate_within_limits(mdp, q, run_settings, SEED_LIMITS)[:4] == pytest.approx(expected)

    *estimates, is_sampled = evaluate_within_limits(mdp, q, run_settings, SAMPLING_LIMITS)
    assert is_sampled
    assert estimates[0] == pytest.approx(expected[0], abs=4 * 0.5 / 4000**0.5)
    assert estimates[1:] == pytest.approx(expected[1:], abs=4 * expected[3] / 4000**0.5)


def test_tie_of_all_available_actions_leaves_greedy_path_undecided():
    table = [[[(1.0, 0, 0.0, False)], [(1.0, 0, 0.0, True)], [(1.0, 1, 1.0, True)]], []]
    available = np.array([[True, False, True], [True, True, True]])
    mdp = replace(MDP.from_table(table, {0: 1.0}, "abc"), available=available)
    assert find_greedy_path(mdp, np.where(available, 0.0, -np.inf)).outcome == "undecided"


@pytest.mark.parametrize(
    ("rows", "rules", "arrows", "expected"),
    [
        ("S..G", "", "><..", (0, -100, -1e12, 0)),
        ("S.G", "step_reward = [0, 2]", "^..", (0, 100, 1e12, 1e6)),
        # The length is geometric, with a probability p = 0.002 of slipping into the goal.
        ("SG", "slip = 0.004", "^.", (1, -1 / (1 - 0.99 * 0.998), -500, 0.998**0.5 / 0.002)),
    ],
)
def test_huge_step_limit_matches_closed_form(rows, rules, arrows, expected):
    mdp = build_world(rows, rules).model
    run_settings = Settings(gamma=0.99, max_steps=10**12)
    q = build_table(arrows)
    expected = pytest.approx([*expected, False], rel=1e-7)
    assert list(evaluate_greedy_policy(mdp, q, run_settings)) == expected
    assert evaluate_within_limits(mdp, q, run_settings, SEED_LIMITS) == expected


@pytest.mark.parametrize("gamma", [0, 0.9, 1])
@pytest.mark.parametrize("max_steps", [2000, 10**5, 10**12])
def test_state_reduction_matches_squaring(gamma, max_steps):
    mdp = build_world("S..S .P.. ...G", "slip = 0.2; step_reward = [-3, 1]").model
    tables = np.random.default_rng(0).integers(0, 4, (30, mdp.states, 4)).astype(float)
    tables[0] = build_table("^" * 12)  # never leaves the top row
    run_settings = Settings(gamma=gamma, max_steps=max_steps)
    with force_interpreter():
        actual, expected = (
            GreedyEvaluator(mdp, run_settings, limits).evaluate_tables(tables, np.ones(30, "u8"))
            for limits in (SEED_LIMITS, SEED_LIMITS._replace(prefers_squaring=True))
        )
    assert set(expected.method) == {SQUARED}
    assert set(actual.method) == {REDUCED, SQUARED}
    assert actual.moments == pytest.approx(expected.moments, rel=1e-8, abs=1e-8)


def test_state_reduction_includes_normal_rewards_and_weighted_starts():
    mdp, q = build_choice_mdp()
    # After 90 steps, fewer than 1 episode in 10¹⁰ is still running.
    expected = enumerate_episodes(mdp, q, 0.8, 90)
    run_settings = Settings(gamma=0.8, max_steps=10**9)
    assert evaluate_within_limits(mdp, q, run_settings, SEED_LIMITS)[:4] == pytest.approx(expected)


def test_state_reduction_keeps_small_variance_of_long_episodes():
    # An episode waits for about 10⁹ steps, and then has a reward of 1 with probability 1 − 10⁻⁵.
    waiting = [(1 - 1e-9, 0, 0.0, False), (1e-9, 1, 0.0, False)]
    ending = [(1 - 1e-5, 2, 1.0, True), (1e-5, 2, 0.0, True)]
    mdp = MDP.from_table([[waiting], [ending], []], {0: 1.0}, ["a"])
    run_settings = Settings(gamma=1, max_steps=10**12)
    _, _, mean, std, _ = evaluate_within_limits(mdp, np.zeros((3, 1)), run_settings, SEED_LIMITS)
    assert (mean, std**2) == pytest.approx((1 - 1e-5, 1e-5 * (1 - 1e-5)))


def test_ties_in_deterministic_world_compile_the_kernel_for_chains():
    mdp = build_world("S.. ..G").model
    run_settings = Settings(gamma=0.9, max_steps=7)
    evaluator = GreedyEvaluator(mdp, run_settings, SEED_LIMITS)
    chain_kernel = kernel.Kernel(analyze_greedy_chains, mdp.actions)
    tables = np.array([build_table(">>v>>."), np.zeros((mdp.states, 4))])
    with mock.patch.dict(kernel._compiled, clear=True):
        kernel.compile_kernels(evaluator.get_kernel_examples(with_paths=True))
        evaluator.evaluate_tables(tables[:1], np.ones(1, "u8"), with_paths=True)
        assert not chain_kernel.compiled
        evaluations = evaluator.evaluate_tables(tables, np.ones(2, "u8"), with_paths=True)
        assert chain_kernel.compiled
    actual = np.transpose(evaluator.compute_statistics(evaluations))
    expected = [[*enumerate_episodes(mdp, q, 0.9, 7), False] for q in tables]
    assert actual == pytest.approx(np.array(expected))


def test_episode_longer_than_step_budget_gives_nan():
    mdp = build_world("SG", "slip = 1e-9").model
    limits = SAMPLING_LIMITS._replace(step_budget=1000)
    statistics = evaluate_within_limits(mdp, build_table("^."), Settings(max_steps=10**12), limits)
    assert np.isnan(statistics[:4]).all()


def test_stacked_chains_give_same_bits_as_single_ones():
    mdp = build_world("S... .... ...G", "slip = 0.2").model
    tables = np.random.default_rng(0).integers(0, 3, (12, mdp.states, 4)).astype(float)
    tables[1] = build_table("^" * 4 + "<" * 8)  # never leaves the top row
    run_settings = Settings(gamma=0.9, max_steps=10**5 + 1)
    limits = SEED_LIMITS._replace(prefers_squaring=True)
    evaluator = GreedyEvaluator(mdp, run_settings, limits)
    with force_interpreter():
        evaluations = evaluator.evaluate_tables(tables, np.ones(len(tables), np.uint64))
    stacked = np.transpose(evaluator.compute_statistics(evaluations)).tolist()
    assert stacked == [evaluate_within_limits(mdp, q, run_settings, limits) for q in tables]
    assert {0, 1} <= {success_rate for success_rate, *_ in stacked}
