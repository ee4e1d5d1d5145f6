"""A ranking orders results, and ties them by a paired t-test."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import tdtui
from tdtui.analysis.compare.ranking import rank_results
from tdtui.analysis.compare.result import SeedSample
from tdtui.analysis.metrics import RANK_KEYS


@pytest.fixture(scope="module")
def results():
    return tdtui.compare("pits", 4, algo="sarsa", alpha=[0.1, 0.5, 0.9], episodes=15)


def replace_samples(result, **values_by_key):
    """Return `result` as if its seeds had the given values of some statistics."""
    for key, values in values_by_key.items():
        samples = result.seed_samples | {key: SeedSample(np.array(values), stats.sem(values))}
        result = replace(result, seeds=len(values), seed_samples=samples, **{key: np.mean(values)})
    return result


def test_ties_match_paired_t_test_with_bonferroni_correction(results):
    rng = np.random.default_rng(0)
    tie_counts = set()
    for _ in range(40):
        shared_noise = rng.normal(0, 10, 12)
        samples = shared_noise + rng.normal([[0], [0.7], [1.4]], 1, (3, 12))
        variants = [replace_samples(results[0], mean_return=values) for values in samples]
        best, *others = np.argsort(-samples.mean(axis=1))
        p_values = {index: stats.ttest_rel(samples[best], samples[index])[1] for index in others}
        ranking = rank_results(variants, "mean_return")
        assert ranking.results == [variants[index] for index in (best, *others)]
        assert ranking.tied == [variants[index] for index in others if p_values[index] > 0.05 / 2]
        tie_counts.add(len(ranking.tied))
    assert tie_counts == {0, 1, 2}


def test_lower_success_rate_breaks_tie_in_greedy_value(results):
    best = replace_samples(results[0], greedy_value=[30, 30, 30, -9], success_rate=[1, 1, 1, 0.9])
    failing = replace_samples(results[1], greedy_value=[19] * 4, success_rate=[0] * 4)
    succeeding = replace_samples(results[2], greedy_value=[18] * 4, success_rate=[1] * 4)
    ranking = rank_results([succeeding, failing, best])
    assert (ranking.best, ranking.tied) == (best, [succeeding])


@pytest.mark.parametrize("key", RANK_KEYS)
def test_every_key_ranks_best_first(results, key):
    values = [getattr(result, key) for result in results]
    if key == "start_value":
        expected = min(values, key=lambda value: abs(value - results[0].exact_start_value))
    elif key in ("greedy_return_std", "mean_steps", "path_error", "error"):
        expected = min(values)
    else:
        expected = max(values)
    assert getattr(rank_results(results, key).best, key) == expected


def test_undefined_statistic_ranks_last_and_is_not_tied(results):
    undefined = replace(results[0], greedy_value=np.nan)
    ranking = rank_results([undefined, results[1]])
    assert (ranking.results, ranking.tied) == ([results[1], undefined], [])
    assert rank_results([undefined]).best is None


def test_single_seeds_cannot_be_told_apart():
    results = tdtui.compare("pits", 1, algo="sarsa", alpha=[0.1, 0.9], episodes=5)
    assert len(rank_results(results, "mean_return").tied) == 1
