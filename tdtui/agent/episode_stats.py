"""Statistics of a run's finished episodes: a complete list, or a curve of bounded size."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.types import Floats, Integers

BUCKET_COUNT = 1024
RECENT_EPISODE_COUNT = 100


class EpisodeSink(ABC):
    """A receiver of finished episodes."""

    def allocate_buffers(self, episode_count: int) -> tuple[Floats, Integers, Floats]:
        """Return arrays for a loop to fill, as arguments for `extend`. The measures are zeros."""
        return np.empty(episode_count), np.empty(episode_count, np.int64), np.zeros(episode_count)

    @abstractmethod
    def extend(self, returns: Floats, lengths: Integers, measures: Floats) -> None:
        """Append episodes: the return and length of each, and the table's measure after it."""


class EpisodeList(EpisodeSink):
    """A sink that keeps the return, length and measure of every episode."""

    def __init__(self) -> None:
        self._returns: Floats = np.empty(0)
        self._lengths: Integers = np.empty(0, np.int64)
        self._measures: Floats = np.empty(0)
        self._episode_count = 0

    def allocate_buffers(self, episode_count: int) -> tuple[Floats, Integers, Floats]:
        """Return the list's own storage for the next episodes, so that `extend` copies nothing.

        The capacity doubles when it runs out.
        """
        start = self._episode_count
        end = start + episode_count
        if end > len(self._returns):
            self._returns = _copy_with_capacity(self.returns, 2 * end)
            self._lengths = _copy_with_capacity(self.lengths, 2 * end)
            self._measures = _copy_with_capacity(self.measures, 2 * end)
        return self._returns[start:end], self._lengths[start:end], self._measures[start:end]

    def extend(self, returns: Floats, lengths: Integers, measures: Floats) -> None:
        return_buffer, length_buffer, measure_buffer = self.allocate_buffers(len(returns))
        return_buffer[:] = returns
        length_buffer[:] = lengths
        measure_buffer[:] = measures
        self._episode_count += len(returns)

    @property
    def returns(self) -> Floats:
        """The undiscounted return of each episode."""
        return self._returns[: self._episode_count]

    @property
    def lengths(self) -> Integers:
        """The number of steps in each episode."""
        return self._lengths[: self._episode_count]

    @property
    def measures(self) -> Floats:
        """The measure of the table after each episode."""
        return self._measures[: self._episode_count]


def _copy_with_capacity(values: NDArray[Any], capacity: int) -> NDArray[Any]:
    buffer = np.zeros(capacity, values.dtype)
    buffer[: len(values)] = values
    return buffer


class LearningCurve(EpisodeSink):
    """A sink of fixed size: sums and minima by bucket, and the most recent episodes.

    Sums are accumulated in episode order, so they do not depend on how episodes were batched.
    """

    def __init__(self) -> None:
        self.episode_count = 0
        self.return_sums: Floats = np.zeros(BUCKET_COUNT)
        self.length_sums: Integers = np.zeros(BUCKET_COUNT, np.int64)
        self.measure_sums: Floats = np.zeros(BUCKET_COUNT)
        self.min_returns: Floats = np.full(BUCKET_COUNT, np.inf)
        self.recent_returns: Floats = np.empty(0)
        self.recent_lengths: Integers = np.empty(0, np.int64)

    @property
    def bucket_width(self) -> int:
        """The episodes per bucket: the smallest power of two with which all episodes fit."""
        return 1 << (max(self.episode_count - 1, 0) // BUCKET_COUNT).bit_length()

    @property
    def used_bucket_count(self) -> int:
        """The number of buckets that hold at least one episode."""
        width = self.bucket_width
        return (self.episode_count + width - 1) // width

    @property
    def mean_return(self) -> float:
        """The mean return of all episodes."""
        return float(self.return_sums.sum() / self.episode_count)

    @property
    def recent_mean_return(self) -> float:
        """The mean return of the last `RECENT_EPISODE_COUNT` episodes."""
        return float(self.recent_returns.mean())

    def extend(self, returns: Floats, lengths: Integers, measures: Floats) -> None:
        """Append episodes. The bucket width doubles whenever all buckets are full."""
        self.recent_returns = _append_recent(self.recent_returns, returns)
        self.recent_lengths = _append_recent(self.recent_lengths, lengths)
        start = 0
        while start < len(returns):
            width = self.bucket_width
            if self.episode_count == BUCKET_COUNT * width:
                self._merge_adjacent_buckets()
                width *= 2
            end = start + BUCKET_COUNT * width - self.episode_count
            self._add_to_buckets(returns[start:end], lengths[start:end], measures[start:end], width)
            start = end

    def _add_to_buckets(
        self, returns: Floats, lengths: Integers, measures: Floats, bucket_width: int
    ) -> None:
        episodes = np.arange(self.episode_count, self.episode_count + len(returns))
        buckets = episodes >> (bucket_width.bit_length() - 1)
        np.add.at(self.return_sums, buckets, returns)
        np.add.at(self.length_sums, buckets, lengths)
        np.add.at(self.measure_sums, buckets, measures)
        np.minimum.at(self.min_returns, buckets, returns)
        self.episode_count += len(returns)

    def _merge_adjacent_buckets(self) -> None:
        self.return_sums = _merge_adjacent(self.return_sums, np.add, 0)
        self.length_sums = _merge_adjacent(self.length_sums, np.add, 0)
        self.measure_sums = _merge_adjacent(self.measure_sums, np.add, 0)
        self.min_returns = _merge_adjacent(self.min_returns, np.minimum, np.inf)

    def downsample(self, max_points: int, sums: NDArray[Any]) -> Floats:
        """Return the mean per episode in each of up to `max_points` consecutive ranges.

        `sums` is `return_sums`, `length_sums` or `measure_sums`.
        """
        first_buckets = self._split_buckets(max_points)
        episode_counts = np.diff(first_buckets * self.bucket_width, append=self.episode_count)
        return np.add.reduceat(sums[: self.used_bucket_count], first_buckets) / episode_counts

    def downsample_min_returns(self, max_points: int) -> Floats:
        """Return the lowest return in each of the up to `max_points` ranges of `downsample`."""
        min_returns = self.min_returns[: self.used_bucket_count]
        return np.minimum.reduceat(min_returns, self._split_buckets(max_points))

    def _split_buckets(self, max_points: int) -> Integers:
        """Return the first bucket of each of up to `max_points` ranges of nearly equal length."""
        bucket_count = self.used_bucket_count
        point_count = min(max_points, bucket_count)
        return np.arange(point_count) * bucket_count // point_count

    def estimate_episode_at_step(self, step: int) -> int:
        """Return the number of episodes that began before `step`, rounded up to whole buckets."""
        return (int(self.length_sums.cumsum().searchsorted(step)) + 1) * self.bucket_width

    def copy(self) -> Self:
        """Return a curve that can be extended independently of this one."""
        curve = copy.copy(self)
        curve.return_sums = self.return_sums.copy()
        curve.length_sums = self.length_sums.copy()
        curve.measure_sums = self.measure_sums.copy()
        curve.min_returns = self.min_returns.copy()
        return curve


def _append_recent(recent: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    return np.append(recent, values[-RECENT_EPISODE_COUNT:])[-RECENT_EPISODE_COUNT:]


def _merge_adjacent(buckets: NDArray[Any], combine: np.ufunc, empty_value: float) -> NDArray[Any]:
    """Combine each pair of adjacent buckets into the first half, and leave the second empty."""
    merged = np.full_like(buckets, empty_value)
    merged[: len(buckets) // 2] = combine(buckets[::2], buckets[1::2])
    return merged
