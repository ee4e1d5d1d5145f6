"""`LearningCurve` summarises any number of episodes in fixed memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tdtui.agent.episode_stats import BUCKET_COUNT, LearningCurve


def build_curve(returns, split_indices=()):
    curve = LearningCurve()
    for part in np.split(returns, sorted(split_indices)):
        curve.extend(part, np.ones(len(part), np.int64), 2 * part)
    return curve


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from([1, BUCKET_COUNT, BUCKET_COUNT + 1, 2 * BUCKET_COUNT, 4 * BUCKET_COUNT + 1])
    | st.integers(1, 9000),
    st.lists(st.integers(0, 9000), max_size=6),
    st.integers(1, 200),
)
def test_curve_statistics_do_not_depend_on_batching(count, split_indices, column_count):
    returns = np.random.default_rng(count).normal(size=count)
    curve = build_curve(returns, split_indices)
    assert np.array_equal(curve.return_sums, build_curve(returns).return_sums)
    assert (curve.episode_count, len(curve.return_sums)) == (count, BUCKET_COUNT)
    assert (curve.mean_return, curve.recent_mean_return) == pytest.approx(
        (returns.mean(), returns[-100:].mean())
    )
    buckets = np.split(returns, range(curve.bucket_width, count, curve.bucket_width))
    assert np.allclose(
        curve.downsample(BUCKET_COUNT, curve.return_sums), [bucket.mean() for bucket in buckets]
    )
    assert np.array_equal(curve.measure_sums, 2 * curve.return_sums)
    assert curve.min_returns[: curve.used_bucket_count].tolist() == [
        bucket.min() for bucket in buckets
    ]
    assert len(curve.downsample(column_count, curve.length_sums)) == min(column_count, count)


def test_curve_copy_is_independent():
    curve = build_curve(np.array([1.0, 3.0]))
    copy = curve.copy()
    curve.extend(np.array([-50.0]), np.array([1]), np.zeros(1))
    assert (
        copy.episode_count,
        copy.mean_return,
        copy.recent_mean_return,
        copy.min_returns.min(),
    ) == (2, 2, 2, 1)
