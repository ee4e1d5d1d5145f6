"""Comparisons agree with single runs of the same seeds, however their batches are scheduled."""

import pickle
import threading
import tracemalloc
from collections import Counter
from dataclasses import astuple
from unittest import mock

import numpy as np
import pytest
from agent_cases import (
    Q_RULES,
    compile_rule,
    force_interpreter,
    random_settings,
)
from compare_cases import compute_greedy_policy, force_execution_mode
from exact_cases import build_world, generate_worlds
from hypothesis import given, settings
from scipy import special, stats

import tdtui
from tdtui.agent import kernel
from tdtui.agent.rules import RULES
from tdtui.analysis.compare import Variant, run_comparison, runner
from tdtui.analysis.compare.batch import Batch
from tdtui.analysis.exact.objective import Objective
from tdtui.analysis.greedy_path import find_greedy_path

PITS = tdtui.load("pits")
CLIFF = tdtui.load("cliff")

four_action_worlds = generate_worlds(4).filter(lambda world: world.model.actions == 4)


class CancelledError(Exception):
    pass


def serialize_exactly(results):
    """Return the fields of `results` as strings, which are equal only if all their bits are."""
    return [
        [repr(np.asarray(field, object).tolist()) for field in astuple(result)]
        for result in results
    ]


def train_single_runs(world, result):
    runs = []
    for seed in range(result.settings.seed, result.settings.seed + result.seeds):
        run = tdtui.Run(world, **result.settings.to_dict() | {"seed": seed})
        with force_interpreter():
            run.train()
        runs.append(run)
    return runs


def format_path_key(world, q):
    path = find_greedy_path(world.model, q)
    return str(path.move_count) if path.outcome == "goal" else path.outcome


def assert_interval(mean, ci95, samples):
    """Assert that `mean` and `ci95` are the mean and the 95% half-width of `samples`."""
    samples = np.array(samples)
    standard_error = samples.std(axis=0, ddof=1) / len(samples) ** 0.5
    expected = [samples.mean(axis=0), stats.t.ppf(0.975, len(samples) - 1) * standard_error]
    assert np.array([mean, ci95]) == pytest.approx(np.array(expected), abs=1e-6)


def compute_bucket_means(run, bucket_size):
    boundaries = range(bucket_size, len(run.returns), bucket_size)
    return [bucket.mean() for bucket in np.split(run.returns, boundaries)]


def compute_errors(q, exact_q, path_states):
    """Return the mean absolute error on the greedy path, and that over all pairs."""
    all_errors = np.ma.array(abs(q - exact_q), mask=~np.isfinite(exact_q))
    path_errors = all_errors[path_states, q[path_states].argmax(axis=1)]
    return [errors.mean() if errors.count() else np.nan for errors in (path_errors, all_errors)]


def compute_exploring_policy(run_settings, q, visits):
    if run_settings.exploration == "softmax":
        return special.softmax(q / run_settings.temperature, axis=1)
    epsilon = run_settings.epsilon
    if run_settings.epsilon_schedule == "episode":
        decayed_epsilon = epsilon * run_settings.epsilon_decay**run_settings.episodes
        epsilon = max(decayed_epsilon, min(run_settings.epsilon_min, epsilon))
    elif run_settings.epsilon_schedule == "visits":
        epsilon = (visits.sum(axis=1, keepdims=True) + 1) ** -0.5
    return (1 - epsilon) * compute_greedy_policy(q) + epsilon / q.shape[1]


def compute_start_value(mdp, run_settings, run):
    q = run.q.reshape(-1, mdp.actions)
    if "sarsa" in run_settings.algo or run_settings.algo == "monte-carlo":
        policy = compute_exploring_policy(run_settings, q, run.visits.reshape(q.shape))
    else:
        policy = compute_greedy_policy(q)
    return (policy * q)[mdp.starts].sum(axis=1).mean()


def assert_matches_single_runs(world, result):
    """Assert that the statistics of `result` are those of single runs, and return those runs."""
    runs = train_single_runs(world, result)
    mdp = world.model
    assert result.steps == sum(run.steps for run in runs)
    mean_returns = [run.returns.mean() for run in runs]
    assert_interval(result.mean_return, result.mean_return_ci95, mean_returns)
    recent_returns = [run.returns[-100:].mean() for run in runs]
    assert_interval(result.mean_return_last, result.ci95, recent_returns)

    assert result.greedy == Counter(format_path_key(world, run.q) for run in runs)
    assert np.array_equal(result.q, runs[result.q_seed - result.settings.seed].q)
    assert format_path_key(world, result.q) == next(iter(result.greedy))
    assert next(iter(result.greedy.values())) == max(result.greedy.values())

    solution = Objective.from_settings(result.settings, result.settings.episodes).solve(mdp)
    tables = [run.q.reshape(-1, mdp.actions) for run in runs]
    errors = [compute_errors(q, solution.q, find_greedy_path(mdp, q).states) for q in tables]
    expected_errors = np.ma.masked_invalid(errors).mean(axis=0).filled(np.nan)
    assert [result.path_error, result.error] == pytest.approx(expected_errors, nan_ok=True)

    start_values = [compute_start_value(mdp, result.settings, run) for run in runs]
    assert result.start_value == pytest.approx(np.mean(start_values))
    return runs


@pytest.mark.parametrize("algo", Q_RULES)
@settings(max_examples=6, derandomize=True, deadline=None)
@given(generate_worlds(4), random_settings)
def test_compare_matches_single_runs(algo, world, overrides):
    with force_execution_mode(compiled=False):
        (result,) = tdtui.compare(
            world, 4, measure="return", threads=1, algo=algo, episodes=6, **overrides
        )
    runs = assert_matches_single_runs(world, result)
    assert_interval(result.curve, result.curve_ci95, [run.returns for run in runs])
    assert result.episodes.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("algo", Q_RULES)
def test_batch_resets_learner_between_seeds(algo):
    overrides = {"algo": algo, "episodes": 8, "q0": 2, "alpha_schedule": "visits"}
    with force_execution_mode(compiled=True):
        (result,) = tdtui.compare(PITS, 14, threads=1, **overrides)
    assert_matches_single_runs(PITS, result)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(four_action_worlds, random_settings)
def test_compiled_and_interpreted_results_are_identical(world, overrides):
    with force_execution_mode(compiled=False):
        interpreted = tdtui.compare(world, 3, episodes=10, **overrides)
    with force_execution_mode(compiled=True):
        compiled = tdtui.compare(world, 3, episodes=10, **overrides)
    assert serialize_exactly(compiled) == serialize_exactly(interpreted)


def assert_interleaving_changes_nothing(world, seed_count, **overrides):
    # The patch makes any sequential training fail.
    with force_execution_mode(compiled=True), mock.patch.object(Batch, "_train_run", None):
        interleaved = tdtui.compare(world, seed_count, threads=1, **overrides)
    with force_execution_mode(compiled=False):
        sequential = tdtui.compare(world, seed_count, **overrides)
    assert serialize_exactly(interleaved) == serialize_exactly(sequential)


@pytest.mark.parametrize("algo", ["q-learning", "sarsa", "expected-sarsa"])
@settings(max_examples=20, derandomize=True, deadline=None)
@given(four_action_worlds, random_settings)
def test_interleaved_runs_are_identical_to_sequential_runs(algo, world, overrides):
    assert_interleaving_changes_nothing(world, 19, **overrides | {"algo": algo, "episodes": 12})


@pytest.mark.parametrize("algo", [name for name in Q_RULES if not RULES[name].is_one_step])
@settings(max_examples=3, derandomize=True, deadline=None)
@given(four_action_worlds, random_settings)
def test_interleaved_runs_keep_separate_rule_memory(algo, world, overrides):
    assert_interleaving_changes_nothing(world, 18, **overrides | {"algo": algo, "episodes": 4})


def test_interleaved_runs_measure_their_own_tables():
    world = tdtui.load("random-walk")
    assert_interleaving_changes_nothing(world, 19, algo="td", episodes=9, measure="rms-error")


@pytest.mark.parametrize("algo", ["q-learning", "sarsa"])
def test_interleaved_batch_resumes_runs_across_chunks(algo):
    world = build_world("S.S. ..P. S..G", "slip = 0.2")
    overrides = {"algo": algo, "episodes": 9001, "epsilon_decay": 0.9995}
    with force_execution_mode(compiled=True):
        (interleaved,) = tdtui.compare(world, 16, threads=1, **overrides)
        (sequential,) = tdtui.compare(world, 16, threads=8, **overrides)
    assert serialize_exactly([interleaved]) == serialize_exactly([sequential])

    compile_rule(algo)
    runs = [tdtui.Run(world, seed=seed, **overrides) for seed in range(16)]
    for run in runs:
        run.train()
    bucket_means = [compute_bucket_means(run, 19) for run in runs]
    assert_interval(interleaved.curve, interleaved.curve_ci95, bucket_means)


def test_switching_to_compiled_code_preserves_results():
    with force_execution_mode(compiled=False):
        expected = serialize_exactly(tdtui.compare(PITS, 30, episodes=20))
    with (
        mock.patch.dict(kernel._compiled, clear=True),
        mock.patch.object(runner, "should_compile", side_effect=[False] * 4 + [True]),
    ):
        assert serialize_exactly(tdtui.compare(PITS, 30, episodes=20)) == expected
        assert kernel._compiled


def test_results_are_independent_of_thread_count_and_picklable():
    world = tdtui.load("four-by-three")
    with force_execution_mode(compiled=True):
        one, two, seven = (tdtui.compare(world, 400, threads=count) for count in (1, 2, 7))
    unpickled = pickle.loads(pickle.dumps(seven))
    assert serialize_exactly(one) == serialize_exactly(two) == serialize_exactly(unpickled)


def test_long_curve_averages_buckets_including_partial_last_bucket():
    with force_execution_mode(compiled=True):
        (result,) = tdtui.compare(PITS, 3, algo="sarsa", episodes=1201, seed=5)
    runs = assert_matches_single_runs(PITS, result)
    assert_interval(result.curve, result.curve_ci95, [compute_bucket_means(run, 3) for run in runs])
    assert result.episodes[[0, 1, -1]].tolist() == [2, 5, 1201]


def test_interval_is_accurate_for_small_variance_and_large_mean():
    world = build_world("SG", "tiles.G.reward = [1e11, 100000000001]; bump_reward = 0")
    (result,) = tdtui.compare(world, 8, algo="sarsa", episodes=1)
    assert_matches_single_runs(world, result)


def test_interval_is_nan_for_one_seed():
    (result,) = tdtui.compare(PITS, 1, algo="sarsa", episodes=5)
    assert np.isnan([result.ci95, *result.curve_ci95]).all()
    assert np.isfinite(result.curve).all()


def test_exact_start_value_depends_on_rule():
    start_values = [result.exact_start_value for result in tdtui.compare(PITS, 1, episodes=1)]
    assert start_values == pytest.approx([-6, -11.7346], abs=1e-4)


@pytest.mark.parametrize("compiled", [False, True])
def test_progress_exception_cancels_nonterminating_episode(compiled):
    thread_count = threading.active_count()
    cancel = mock.Mock(side_effect=CancelledError)
    with force_execution_mode(compiled=compiled), pytest.raises(CancelledError):
        tdtui.compare(tdtui.load("teleports"), 2, progress=cancel, episodes=1, max_steps=10**12)
    assert threading.active_count() == thread_count


def test_partial_results_equal_comparison_of_first_seeds():
    fractions = []
    nonempty_reports = []

    def record_progress(fraction, results):
        fractions.append(fraction)
        if results[-1].seeds:
            nonempty_reports.append(results)
        if len(nonempty_reports) == 2:
            raise CancelledError

    with force_execution_mode(compiled=True), pytest.raises(CancelledError):
        tdtui.compare(CLIFF, 10**9, progress=record_progress)
    assert 0 <= fractions[-2] <= fractions[-1] < 1
    for partial in nonempty_reports[-1]:
        variant = Variant(CLIFF, partial.settings, partial.swept_values)
        expected = run_comparison([variant], partial.seeds)
        assert serialize_exactly([partial]) == serialize_exactly(expected)


def test_memory_does_not_grow_with_seeds_times_episodes():
    with force_execution_mode(compiled=True):
        tdtui.compare(PITS, 2, algo="q-learning")
        tracemalloc.start()
        tdtui.compare(build_world("SG"), 10_000, threads=2, algo="q-learning", episodes=2000)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < 20e6  # all returns would take 160 MB, and all curves 40 MB
