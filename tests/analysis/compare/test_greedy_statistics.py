"""The greedy statistics and curves of a comparison are those of its single runs."""

from unittest import mock

import numpy as np
import pytest
from compare_cases import force_execution_mode
from exact_cases import build_world

import tdtui
from tdtui.analysis.compare import batch
from tdtui.analysis.greedy.evaluation import evaluate_greedy_policy

WORLD = build_world("S.S ..P ..G", "slip = 0.2; step_reward = -0.1")
SETTINGS = {"algo": "q-learning", "gamma": 0.9, "max_steps": 12, "alpha": 0.5}


def evaluate_run(run):
    return evaluate_greedy_policy(WORLD.model, run.q.reshape(-1, 4), run.settings)


def test_statistics_pool_episodes_of_every_seed():
    (result,) = tdtui.compare(WORLD, 6, episodes=10, **SETTINGS)
    runs = [tdtui.Run(WORLD, seed=seed, episodes=10, **SETTINGS) for seed in range(6)]
    for run in runs:
        run.train()
    success_rates, values, means, stds, _ = np.array([evaluate_run(run) for run in runs]).T
    assert np.ptp(success_rates) > 0.1
    assert result.success_rate == pytest.approx(success_rates.mean())
    assert result.greedy_value == pytest.approx(values.mean())
    assert result.greedy_return_mean == pytest.approx(means.mean())
    expected_variance = (stds**2 + means**2).mean() - means.mean() ** 2
    assert result.greedy_return_std == pytest.approx(expected_variance**0.5)
    assert result.optimal_value == tdtui.solve(WORLD, gamma=0.9).start_value


@pytest.mark.parametrize(
    ("measure", "statistic"), [("greedy-return", "return_mean"), ("success-rate", "success_rate")]
)
@pytest.mark.parametrize("length", [{"episodes": 7}, {"steps": 60}])
def test_curve_evaluates_tables_at_checkpoints(measure, statistic, length):
    (result,) = tdtui.compare(WORLD, 2, measure=measure, **length, **SETTINGS)
    assert len(result.curve_at) == min(50, *length.values())
    assert result.curve_at[-1] == max(length.values())
    curves = np.zeros((2, len(result.curve_at)))
    for seed in range(2):
        run = tdtui.Run(WORLD, seed=seed, **SETTINGS)
        for index, checkpoint in enumerate(result.curve_at):
            while (run.steps if "steps" in length else run.episodes) < checkpoint:
                run.step()
            curves[seed, index] = getattr(evaluate_run(run), statistic)
    assert result.curve == pytest.approx(curves.mean(axis=0), abs=1e-8)
    assert result.overall == pytest.approx(curves.mean(), abs=1e-8)


def test_checkpoints_change_no_run_and_suit_interleaved_chunks():
    options = {"threads": 1, "episodes": 120, **SETTINGS}
    with force_execution_mode(compiled=True):
        (sequential,) = tdtui.compare(WORLD, 3, measure="success-rate", **options)
        with mock.patch.object(batch, "EPISODES_PER_CHUNK", 47):
            (plain,) = tdtui.compare(WORLD, 5, **options)
            (interleaved,) = tdtui.compare(WORLD, 5, measure="success-rate", **options)
        (remaining,) = tdtui.compare(WORLD, 2, seed=3, measure="success-rate", **options)
    for key in ("steps", "mean_return", "mean_return_last", "greedy_return", "success_rate"):
        assert getattr(interleaved, key) == getattr(plain, key)
    assert interleaved.curve == pytest.approx((3 * sequential.curve + 2 * remaining.curve) / 5)
    assert interleaved.curve[-1] == pytest.approx(plain.success_rate)
