"""The curves of a comparison agree with single runs of the same seeds."""

import numpy as np
import pytest

import tdtui

WORLD = tdtui.load("S.P\n..G\n", {"slip": 0.2, "agent.max_steps": 9})
SAMPLING_METRICS = ["return", "steps", "rms-error", "start-value", "total-reward", "episodes"]


def measure_table(run, metric_name):
    epsilon = 0.1 if run.settings.algo == "sarsa" else 0.0
    if metric_name == "rms-error":
        return np.sqrt(np.nanmean((run.q - tdtui.solve(WORLD, epsilon=epsilon).q) ** 2))
    start_q = run.q[0, 0]
    return (1 - epsilon) * start_q.max() + epsilon * start_q.mean()


def trace_metric(algo, metric_name, seed, step_count):
    """Return two arrays by step: the metric after that step, and whether it ended an episode."""
    run = tdtui.Run(WORLD, algo=algo, seed=seed)
    is_table_metric = metric_name in ("rms-error", "start-value")
    value = measure_table(run, metric_name) if is_table_metric else np.nan
    total_reward = 0
    values = []
    ends_episode = []
    for _ in range(step_count):
        update = run.step()
        total_reward += update.reward
        if metric_name == "total-reward":
            value = total_reward
        elif metric_name == "episodes":
            value = run.episodes
        elif update.ends_episode and is_table_metric:
            value = measure_table(run, metric_name)
        elif update.ends_episode:
            value = run.returns[-1] if metric_name == "return" else run.lengths[-1]
        values.append(value)
        ends_episode.append(update.ends_episode)
    return np.array(values, float), np.array(ends_episode, bool)


@pytest.mark.parametrize("algo", ["q-learning", "sarsa"])
@pytest.mark.parametrize("metric_name", SAMPLING_METRICS)
def test_episode_curve_matches_single_runs(algo, metric_name):
    traces = [trace_metric(algo, metric_name, seed, 60) for seed in range(3)]
    expected = np.mean([values[ends_episode][:6] for values, ends_episode in traces], axis=0)
    (result,) = tdtui.compare(WORLD, 3, algo=algo, measure=metric_name, episodes=6)
    assert result.curve_at.tolist() == [1, 2, 3, 4, 5, 6]
    assert result.curve == pytest.approx(expected)
    is_cumulative = metric_name in ("total-reward", "episodes")
    assert result.overall == pytest.approx(expected[-1] if is_cumulative else expected.mean())


@pytest.mark.parametrize("algo", ["q-learning", "sarsa"])
@pytest.mark.parametrize("metric_name", SAMPLING_METRICS)
def test_step_curve_matches_single_runs(algo, metric_name):
    curves = []
    for seed in range(3):
        values, _ = trace_metric(algo, metric_name, seed, 60)
        first_value = values[~np.isnan(values)][0]
        curves.append(np.nan_to_num(values, nan=first_value))
    (result,) = tdtui.compare(WORLD, 3, algo=algo, measure=metric_name, steps=60)
    assert result.curve_at[-1] == 60
    assert result.steps == 180
    assert result.curve == pytest.approx(np.mean(curves, axis=0))


def test_total_reward_includes_unfinished_episode():
    step_count = 100_003
    (result,) = tdtui.compare(
        "S\n", 2, algo="sarsa", steps=step_count, max_steps=10**9, measure="total-reward"
    )
    assert len(result.curve) == 500
    assert result.curve_at[-1] == step_count
    assert result.curve.tolist() == (-result.curve_at).tolist()


def test_sweep_curve_defaults_to_rms_error():
    two_arrays, in_place = tdtui.compare(
        "corners", algo="policy-evaluation", in_place=[False, True], sweeps=20
    )
    run = tdtui.Run("corners")
    run.train(20)
    rms_error = np.sqrt(np.nanmean((run.v - tdtui.solve("corners", policy="random").v) ** 2))
    assert in_place.curve[-1] < two_arrays.curve[-1] == pytest.approx(rms_error)
    assert two_arrays.v.tolist() == run.v.tolist()


def test_largest_change_curve_matches_single_run():
    run = tdtui.Run("corners")
    run.train()
    (result,) = tdtui.compare("corners", algo="policy-evaluation", measure="largest-change")
    assert (result.sweep_count, result.steps) == (run.episodes, run.steps)
    assert result.v.tolist() == run.v.tolist()
    assert result.curve.tolist() == run.returns.tolist()
    assert result.overall == pytest.approx(run.returns.mean())
