"""Rank the results of a comparison, and find those that cannot be told from the best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tdtui.analysis.compare.result import Result
from tdtui.analysis.metrics import RANK_KEYS, BestValue

SIGNIFICANCE_LEVEL = 0.05  # for all the tests of one ranking together
TIE_TOLERANCE = 1e-9  # relative; means that are closer differ only by rounding


class Ranking(NamedTuple):
    """Results in order of the statistic `key`, best first. Undefined values come last."""

    key: str
    results: list[Result]
    best: Result | None  # None if no result has the statistic
    tied: list[Result]  # the others that are not significantly worse than `best`


def is_sweep(results: Sequence[Result]) -> bool:
    """Return whether the variants of `results` differ in more than their rule."""
    return any(key != "algo" for result in results for key in result.swept_values)


def select_default_rank_key(results: Sequence[Result]) -> str:
    """Return the greedy value, or the plotted metric if no rule has a greedy policy."""
    has_greedy_policy = any(not result.settings.rule.evaluates_fixed_policy for result in results)
    return "greedy_value" if has_greedy_policy else "overall"


def rank_results(results: Sequence[Result], key: str = "") -> Ranking:
    """Rank `results` by `key`, which is one of `RANK_KEYS`, or "" for the default."""
    key = key or select_default_rank_key(results)
    ranked = sort_results(results, key)
    best, *others = ranked
    if math.isnan(_compute_loss(best, key)):
        return Ranking(key, ranked, None, [])
    tested_keys = [key]
    # A few failing seeds make the greedy value so noisy that it alone would tie a policy that
    # mostly succeeds with one that never does.
    if key == "greedy_value" and all(math.isfinite(result.success_rate) for result in results):
        tested_keys.append("success_rate")
    # Bonferroni's correction keeps the chance of any false difference below the level.
    level = SIGNIFICANCE_LEVEL / max(1, len(others) * len(tested_keys))
    tied = [
        result
        for result in others
        if all(_is_tied(result, best, tested_key, level) for tested_key in tested_keys)
    ]
    return Ranking(key, ranked, best, tied)


def sort_results(results: Sequence[Result], key: str) -> list[Result]:
    """Return `results` sorted by the statistic `key`, best first. Equal ones keep their order."""

    def get_sort_key(result: Result) -> tuple[bool, float]:
        loss = _compute_loss(result, key)
        return math.isnan(loss), loss

    return sorted(results, key=get_sort_key)


def _get_best_value(result: Result, key: str) -> BestValue:
    return RANK_KEYS[key] or result.spec.metric.best_value


def _compute_loss(result: Result, key: str) -> float:
    """Return a number that is lower for a better value of the statistic `key`."""
    value: float = getattr(result, key)
    if _get_best_value(result, key) is BestValue.NEAREST_EXACT_START_VALUE:
        value -= result.exact_start_value
    return _get_loss_sign(result, key) * value


def _get_loss_sign(result: Result, key: str) -> float:
    """Return 1 if the loss rises with the statistic `key`, and otherwise -1."""
    match _get_best_value(result, key):
        case BestValue.LOWEST:
            return 1
        case BestValue.HIGHEST:
            return -1
        case BestValue.NEAREST_EXACT_START_VALUE:
            return math.copysign(1, getattr(result, key) - result.exact_start_value)


def _is_tied(result: Result, best: Result, key: str, level: float) -> bool:
    """Return whether a two-sided paired t-test at `level` does not find `result` worse than `best`.

    Variants share their seeds, so their statistics are correlated. That correlation comes from the
    seeds whose values were kept, and the standard errors from all seeds.
    """
    best_loss = _compute_loss(best, key)
    difference = _compute_loss(result, key) - best_loss
    if not math.isfinite(difference):
        return False
    if difference <= TIE_TOLERANCE * abs(best_loss):
        return True
    # Dynamic programming has one run, and no sampling error.
    sampled = [member for member in (result, best) if member.settings.rule.is_sample_based]
    if not sampled:
        return False
    seed_counts = [member.seeds for member in sampled]
    if min(seed_counts) < 2:
        return True
    errors = [member.seed_samples[key].standard_error for member in sampled]
    variance = sum(error * error for error in errors)
    if len(sampled) == 2:
        overlap = math.sqrt(min(seed_counts) / max(seed_counts))  # below 1 after an interrupt
        variance -= 2 * overlap * _estimate_correlation(result, best, key) * math.prod(errors)

    from scipy.special import stdtrit

    critical_value = float(stdtrit(min(seed_counts) - 1, 1 - level / 2))
    return not difference > critical_value * math.sqrt(max(variance, 0))


@np.errstate(all="ignore")
def _estimate_correlation(first: Result, second: Result, key: str) -> float:
    """Return the correlation of the two losses over the shared seeds, or 0 if it is undefined."""
    columns = [
        _get_loss_sign(result, key) * result.seed_samples[key].values for result in (first, second)
    ]
    shared_count = min(map(len, columns))
    pairs = np.array([column[:shared_count] for column in columns])
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if first.settings.seed != second.settings.seed or pairs.shape[1] < 2:
        return 0.0
    return float(np.nan_to_num(np.corrcoef(pairs)[0, 1]))
