"""Control rules: single updates computed by hand, and what they learn over many seeds."""

import math
from collections import Counter

import numpy as np
import pytest
from agent_cases import (
    DOWN,
    LEFT,
    RIGHT,
    UP,
    assert_distribution,
    build_test_learner,
    force_actions,
    get_changed_entries,
    train_seeds,
)
from exact_cases import build_world
from scipy.stats import fisher_exact

import tdtui
from tdtui.analysis.exact import solve
from tdtui.analysis.greedy_path import find_greedy_path

CORRIDOR = build_world("S..G", "tiles.G.reward = 8")  # states 0 to 3; other steps have reward -1
SIGNIFICANCE_LEVEL = 1e-3  # the probability that correct code fails one statistical comparison
SIGNIFICANCE_SIGMAS = 3.3


def run_single_update(algo, action, old_value, next_values, next_action, **settings):
    """Take `action` from the centre of a 3×3 grid. Return the record and the stored Q(s,a)."""
    centre = 4
    next_state = {RIGHT: 5, UP: 1}[action]
    learner = build_test_learner(build_world("... .S. ..G"), algo=algo, **settings)
    learner.q[centre, action] = old_value
    learner.q[next_state] = next_values
    (update,) = force_actions(learner, [action, next_action])
    return update, learner.q[centre, action]


def build_corridor_learner(algo, **settings):
    """All values start at 2, so that a wrong or a missing bootstrap changes the result."""
    return build_test_learner(CORRIDOR, algo=algo, alpha=0.5, gamma=0.5, q0=2, **settings)


def summarize_greedy_path(run):
    """Return the length of the greedy path if it reaches the goal, and otherwise its outcome."""
    path = find_greedy_path(run.world.model, run.q)
    return path.move_count if path.outcome == "goal" else path.outcome


def assert_same_proportion(count, total, reference_count, reference_total):
    table = [[count, total - count], [reference_count, reference_total - reference_count]]
    assert fisher_exact(table).pvalue > SIGNIFICANCE_LEVEL, table


ONE_STEP_RESULTS = {
    "q-learning": {"target": -2.35, "delta": -0.35, "new": -2.175},
    "sarsa": {"target": -4.6, "delta": -2.6, "new": -3.3},
    "expected-sarsa": {"target": -2.45125, "delta": -0.45125, "new": -2.225625},
}


@pytest.mark.parametrize("algo", ONE_STEP_RESULTS)
def test_one_step_update_and_its_alternatives_match_hand_calculation(algo):
    update, stored_value = run_single_update(
        algo, RIGHT, -2, [-3, -1.5, -4, -2], DOWN, alpha=0.5, gamma=0.9
    )
    result = {"target": update.target, "delta": update.delta, "new": update.new}
    assert result == pytest.approx(ONE_STEP_RESULTS[algo])
    assert (update.old, update.reward, stored_value) == (-2, -1, update.new)
    assert set(update.alternatives) == set(ONE_STEP_RESULTS) - {algo}
    for other_algo, backup in update.alternatives.items():
        if other_algo == "sarsa":  # as an alternative, it samples its own a′
            next_value = update.next_q_before[backup.target.next_action]
            assert backup.new == pytest.approx(-2 + 0.5 * (-1 + 0.9 * next_value + 2))
        else:
            assert backup.new == pytest.approx(ONE_STEP_RESULTS[other_algo]["new"])


@pytest.mark.parametrize(("algo", "expected"), [("q-learning", -4.9), ("sarsa", -5.1)])
def test_undiscounted_update_matches_hand_calculation(algo, expected):
    _, stored_value = run_single_update(algo, UP, -5, [-4, -3, -6, -5], LEFT)
    assert stored_value == pytest.approx(expected)


def test_expected_sarsa_weights_next_values_by_softmax():
    next_values = [0, math.log(2), math.log(2), math.log(5)]  # probabilities 0.1, 0.2, 0.2, 0.5
    update, _ = run_single_update("expected-sarsa", UP, 0, next_values, LEFT, temperature=1)
    assert update.target == pytest.approx(-1 + 0.4 * math.log(2) + 0.5 * math.log(5))


# The settings of each rule, and its changed entries after three steps to the goal.
ONE_STEP_ENTRIES = {(0, RIGHT): 1, (1, RIGHT): 1, (2, RIGHT): 5}  # the targets are 0, 0 and 8
TERMINATION_CASES = {
    "q-learning": ({}, ONE_STEP_ENTRIES),
    "sarsa": ({}, ONE_STEP_ENTRIES),
    "expected-sarsa": ({}, ONE_STEP_ENTRIES),
    # Only one of the two tables changes, so their mean changes by half as much.
    "double-q": ({}, {(0, RIGHT): 1.5, (1, RIGHT): 1.5, (2, RIGHT): 3.5}),
    # The targets are -1 - 1/2 + 2/4 = -1, then -1 + 8/2 = 3, then 8.
    "n-step-sarsa": ({"n": 2}, {(0, RIGHT): 0.5, (1, RIGHT): 2.5, (2, RIGHT): 5}),
    # δ is -2, -2 and 6, and traces decay by a factor of 1/4.
    "sarsa-lambda": ({"lambda": 0.5}, {(0, RIGHT): 0.9375, (1, RIGHT): 1.75, (2, RIGHT): 5}),
    "q-lambda": ({"lambda": 0.5}, {(0, RIGHT): 0.9375, (1, RIGHT): 1.75, (2, RIGHT): 5}),
    # The returns are -1 + 3/2 = 1/2, then 3, then 8.
    "monte-carlo": ({}, {(0, RIGHT): 1.25, (1, RIGHT): 2.5, (2, RIGHT): 5}),
}


@pytest.mark.parametrize("max_steps", [3, 100])
@pytest.mark.parametrize("algo", TERMINATION_CASES)
def test_reaching_goal_terminates_without_bootstrap_even_at_step_limit(algo, max_steps):
    settings, expected_entries = TERMINATION_CASES[algo]
    learner = build_corridor_learner(algo, max_steps=max_steps, **settings)
    last = force_actions(learner, [RIGHT] * 4)[-1]
    assert (last.terminated, last.truncated, last.next_action) == (True, False, None)
    assert get_changed_entries(learner) == pytest.approx(expected_entries)
    assert learner.episode_sink.returns.tolist() == [6]
    assert learner.episode_sink.lengths.tolist() == [3]


# The settings of each rule, and Q(0, right) and Q(1, right) after two steps right. The episode is
# truncated in state 2, whose values are 10, 2, 6 and 2, and a′ is down.
TRUNCATION_CASES = {
    "q-learning": ({}, (1, 3)),  # the last target is -1 + 10/2
    "sarsa": ({}, (1, 2)),  # -1 + 6/2
    "expected-sarsa": ({"epsilon": 0.4}, (1, 2.5)),  # -1 + (0.6 × 10 + 0.4 × 5)/2
    "double-q": ({}, (1.5, 2.5)),
    "n-step-sarsa": ({"n": 3}, (1, 2)),  # -1 - 1/2 + 6/4 = 0, and -1 + 6/2
    "sarsa-lambda": ({"lambda": 0.5}, (1, 2)),  # δ is -2, then 0
    "q-lambda": ({"lambda": 0.5}, (1.25, 3)),  # δ is -2, then 2
    "monte-carlo": ({}, (1, 2)),
}


@pytest.mark.parametrize("algo", TRUNCATION_CASES)
def test_truncation_bootstraps_and_clears_episode_memory(algo):
    settings, expected_values = TRUNCATION_CASES[algo]
    learner = build_corridor_learner(algo, max_steps=2, **settings)
    learner.q[2] = [10, 2, 6, 2]
    if algo == "double-q":
        learner.tables.memory["tables"][2] = learner.q[2]
    last = force_actions(learner, [RIGHT, RIGHT, DOWN])[-1]
    assert (last.terminated, last.truncated) == (False, True)
    assert learner.q[:2, RIGHT] == pytest.approx(expected_values)

    updates = force_actions(learner, [UP, UP, UP])
    assert (updates[0].state, updates[0].episode, updates[0].episode_step) == (0, 2, 1)
    backups = [backup for update in updates for backup in update.backups]
    assert {(backup.state, backup.action) for backup in backups} == {(0, UP)}


def test_monte_carlo_updates_only_first_visits():
    learner = build_corridor_learner("monte-carlo")
    updates = force_actions(learner, [RIGHT, LEFT, RIGHT, RIGHT, RIGHT, UP])
    assert [len(update.backups) for update in updates] == [0, 0, 0, 0, 4]
    # The returns are -1.375, -0.75, 0.5 (a second visit), 3 and 8.
    expected = {(0, RIGHT): 0.3125, (1, LEFT): 0.625, (1, RIGHT): 2.5, (2, RIGHT): 5}
    assert get_changed_entries(learner) == pytest.approx(expected)


def test_sarsa_lambda_replaces_trace_on_second_visit():
    learner = build_corridor_learner("sarsa-lambda", lambda_=1)
    force_actions(learner, [UP, UP, UP])  # δ = -1 + 2/2 - 2, then -1 + 1/2 - 1, both with e = 1
    assert get_changed_entries(learner) == {(0, UP): 0.25}


def test_q_lambda_clears_trace_on_non_greedy_action():
    learner = build_corridor_learner("q-lambda", lambda_=1)
    learner.q[1, UP] = 4
    force_actions(learner, [RIGHT] * 4)  # δ is -1; then -2, with the trace cleared; then 6
    expected = {(0, RIGHT): 1.5, (1, UP): 4, (1, RIGHT): 2.5, (2, RIGHT): 5}
    assert get_changed_entries(learner) == expected


def test_double_q_selects_with_one_table_and_evaluates_with_the_other():
    targets = set()
    for seed in range(20):
        learner = build_corridor_learner("double-q", seed=seed)
        learner.tables.memory["tables"][1] = [[9, 4, 0, 0], [-6, 8, 0, 0]]
        (update,) = force_actions(learner, [RIGHT, UP])
        targets.add((update.main_backup.table_index, update.target))
    assert targets == {(0, -1 + -6 / 2), (1, -1 + 4 / 2)}


def test_double_q_updates_both_tables_equally_often():
    run = tdtui.Run(build_world("S#G"), algo="double-q")
    table_indices = [run.step().main_backup.table_index for _ in range(2000)]
    assert_distribution(np.bincount(table_indices), [1, 1])


@pytest.mark.parametrize(
    ("algo", "reference_mean", "reference_ci95", "reference_paths"),
    [
        ("q-learning", -16.67, 0.18, {6: 1000}),
        ("sarsa", -12.45, 0.11, {8: 990, 6: 4, "loop": 6}),
        ("expected-sarsa", -12.13, 0.10, {8: 988, 6: 12}),
    ],
)
def test_returns_and_paths_on_pits_match_1000_seeds_of_independent_implementation(
    algo, reference_mean, reference_ci95, reference_paths
):
    final_returns = []
    path_counts = Counter()
    for run in train_seeds("pits", 1000, algo):
        final_returns.append(run.returns[-100:].mean())
        path_counts[summarize_greedy_path(run)] += 1
    standard_error = np.hypot(np.std(final_returns, ddof=1) / np.sqrt(1000), reference_ci95 / 1.96)
    assert abs(np.mean(final_returns) - reference_mean) < SIGNIFICANCE_SIGMAS * standard_error
    for path in {*path_counts, *reference_paths}:
        assert_same_proportion(path_counts[path], 1000, reference_paths.get(path, 0), 1000)


def test_sarsa_greedy_path_on_cliff_loops_as_often_as_in_independent_implementation():
    paths = [summarize_greedy_path(run) for run in train_seeds("cliff", 500, "sarsa")]
    assert_same_proportion(paths.count("loop"), 500, 16, 50)


def test_q_learning_is_accurate_on_greedy_path_and_inaccurate_elsewhere():
    exact_q = solve(tdtui.load("pits").model, 1).q
    for run in train_seeds("pits", 20, "q-learning"):
        q = run.q.reshape(-1, 4)
        path_states = find_greedy_path(run.world.model, run.q).states
        assert q[path_states].max(axis=1) == pytest.approx([-6, -5, -4, -3, -2, -1], abs=0.01)
        assert np.nanmax(abs(q - exact_q)) > 10


def test_first_update_on_pits_is_alpha_times_reward():
    world = tdtui.load("pits")
    assert {tdtui.Run(world, seed=seed).step().new for seed in range(60)} == {-0.1, -10}


@pytest.mark.parametrize("algo", ["q-learning", "sarsa"])
def test_optimistic_initial_values_find_goal_without_exploration(algo):
    for run in train_seeds("pits", 20, algo, epsilon=0):
        assert (summarize_greedy_path(run), run.returns[-1]) == (6, -6)


@pytest.mark.parametrize("algo", ["q-learning", "double-q", "q-lambda", "dyna-q"])
def test_off_policy_rules_learn_optimal_values_from_random_actions(algo):
    (run,) = train_seeds("pits", 1, algo, epsilon=1, alpha=0.5, gamma=0.9, episodes=100_000)
    exact_q = solve(run.world.model, 0.9).q
    assert np.nanmax(abs(run.q.reshape(-1, 4) - exact_q)) < 1e-6


@pytest.mark.parametrize(
    "algo", ["sarsa", "expected-sarsa", "n-step-sarsa", "sarsa-lambda", "monte-carlo"]
)
def test_on_policy_rules_learn_values_of_exploring_policy(algo):
    settings = {"epsilon": 0.5, "alpha": 0.002, "gamma": 0.9, "episodes": 60_000}
    runs = list(train_seeds("four-by-three", 10, algo, **settings))
    mdp = runs[0].world.model
    start = mdp.starts[0]
    learned_q = np.mean([run.q.reshape(-1, 4)[start] for run in runs], axis=0)
    exploring_q = solve(mdp, 0.9, 0.5).q[start]
    optimal_q = solve(mdp, 0.9, 0).q[start]
    assert abs(learned_q - exploring_q).max() < 0.05 * abs(optimal_q - exploring_q).min()
