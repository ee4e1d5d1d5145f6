"""Record the learning curves of a batch of runs, indexed by episode, by step or by sweep."""

import math

import numpy as np

from tdtui.agent.episode_stats import RECENT_EPISODE_COUNT, EpisodeSink
from tdtui.agent.types import TRACE_COLUMNS, Array, Floats, Integers
from tdtui.analysis.metrics import Metric, MetricSource

MAX_POINTS = 500  # of one curve
MAX_CHECKPOINTS = 50  # of a curve of the greedy policy, each of which costs an evaluation
_REWARD_COLUMN = TRACE_COLUMNS.index("reward")
_ALL_RUNS = slice(None)


class Curves:
    """The curves of one metric for a batch of runs, and the totals of each run.

    Attributes:
        x: The episode or the step of each point.
        checkpoints: `x` as integers if the batch must evaluate the greedy policy there, or empty.
        y: The metric at each point, shaped [run, point].
        overall: By run, the mean of the metric, or its last value if it is cumulative.
        episode_counts: By run, the episodes that have ended.
        step_counts: By run, the steps taken.
        return_sums: By run, the sum of all returns.
        recent_return_sums: By run, the sum of the last `RECENT_EPISODE_COUNT` returns.
    """

    def __init__(self, run_count: int, metric: Metric, x: Floats) -> None:
        self.metric = metric
        self.x = x
        self.checkpoints: list[int] = x.astype(int).tolist() if metric.greedy_statistic else []
        self.y = np.zeros((run_count, len(x)))
        self.overall = np.zeros(run_count)
        self.episode_counts = np.zeros(run_count)
        self.step_counts = np.zeros(run_count)
        self.return_sums = np.zeros(run_count)
        self.recent_return_sums = np.zeros(run_count)

    def record_checkpoint(self, runs: slice, checkpoint: int, values: Floats) -> None:
        """Record the metric of `runs` after `checkpoint` episodes or steps."""
        self.y[runs, self.checkpoints.index(checkpoint)] = values
        if checkpoint == self.checkpoints[-1]:
            self.overall[runs] = self.y[runs].mean(axis=1)

    def _compute_metric_values(
        self, runs: int | slice, returns: Array, lengths: Array, measures: Array
    ) -> Array:
        """Return the metric after each of the next episodes of `runs`, along the last axis.

        Call this before `_add_to_totals`, since cumulative metrics continue from the totals.
        """
        match self.metric.source:
            case MetricSource.RETURN:
                return returns
            case MetricSource.LENGTH:
                return lengths
            case MetricSource.TABLE:
                return measures
            case MetricSource.TOTAL_REWARD:
                return self.return_sums[runs, None] + returns.cumsum(axis=-1)
            case MetricSource.EPISODE_COUNT:
                return self.episode_counts[runs, None] + np.arange(1, returns.shape[-1] + 1)
            case MetricSource.GREEDY_POLICY:
                return None  # it comes from `record_checkpoint`

    def _add_to_totals(self, runs: int | slice, returns: Array, lengths: Array) -> None:
        self.episode_counts[runs] += returns.shape[-1]
        self.step_counts[runs] += lengths.sum(axis=-1)
        self.return_sums[runs] += returns.sum(axis=-1)


def _spread_points(length: int, max_count: int) -> Floats:
    """Return up to `max_count` evenly spaced whole numbers from 1 up, ending with `length`."""
    count = min(length, max_count)
    return np.ceil(np.arange(1, count + 1) * length / count)


class EpisodeCurves(Curves):
    """Curves in which a point is the mean over a bucket of episodes, or else a checkpoint."""

    def __init__(self, run_count: int, metric: Metric, episode_count: int) -> None:
        self._episode_count = episode_count
        self._bucket_size = math.ceil(episode_count / MAX_POINTS)
        edges = np.append(np.arange(0, episode_count, self._bucket_size), episode_count)
        self._episodes_by_bucket = np.diff(edges)  # the last bucket may be shorter
        if metric.greedy_statistic:
            x = _spread_points(episode_count, MAX_CHECKPOINTS)
        else:
            x = (edges[:-1] + 1 + edges[1:]) / 2  # the buckets' centers
        super().__init__(run_count, metric, x)

    def add_episodes(
        self, first_episode: int, returns: Floats, lengths: Integers, measures: Floats
    ) -> None:
        """Record the episodes from index `first_episode` on. The arrays are [run, episode]."""
        values = self._compute_metric_values(_ALL_RUNS, returns, lengths, measures)
        self._add_to_totals(_ALL_RUNS, returns, lengths)
        recent_offset = max(0, self._episode_count - RECENT_EPISODE_COUNT - first_episode)
        self.recent_return_sums += returns[:, recent_offset:].sum(axis=1)
        if self.checkpoints:
            return
        if self.metric.is_cumulative:
            self.overall = values[:, -1].copy()
        else:
            self.overall += values.sum(axis=1) / self._episode_count
        self._add_to_buckets(first_episode, values)

    def _add_to_buckets(self, first_episode: int, values: Array) -> None:
        bucket_size = self._bucket_size
        if bucket_size == 1 and values.shape[1] == self._episode_count:
            # Reusing the array avoids the page faults of a first write to `self.y`.
            self.y = values.astype(float, copy=False)
            return
        bucket_sums = values
        if bucket_size > 1:
            offsets = np.arange(-(first_episode % bucket_size), values.shape[1], bucket_size)
            bucket_sums = np.add.reduceat(values, np.maximum(offsets, 0), axis=1)
        first_bucket = first_episode // bucket_size
        buckets = slice(first_bucket, first_bucket + bucket_sums.shape[1])
        self.y[:, buckets] += bucket_sums / self._episodes_by_bucket[buckets]


class StepCurves(Curves, EpisodeSink):
    """Curves in which a point has the metric of the last episode that had ended by its step.

    The total reward and the greedy policy are instead those at the step itself. Runs are recorded
    one after another, each between `begin_run` and `end_run`.
    """

    def __init__(self, run_count: int, metric: Metric, step_count: int) -> None:
        max_points = MAX_CHECKPOINTS if metric.greedy_statistic else MAX_POINTS
        super().__init__(run_count, metric, _spread_points(step_count, max_points))
        self.needs_step_records = metric.source is MetricSource.TOTAL_REWARD
        self._has_initial_value = metric.source not in (MetricSource.RETURN, MetricSource.LENGTH)

    def begin_run(self, run: int, initial_value: float) -> None:
        """Start recording `run`. `initial_value` is the table's measure before any episode."""
        self._run = run
        self._recent_returns = np.zeros(0)
        self._recorded_step_count = 0
        self._total_reward = 0.0
        self.y[run] = initial_value if self._has_initial_value else np.nan

    def extend(self, returns: Floats, lengths: Integers, measures: Floats) -> None:
        """Record completed episodes of the current run."""
        run = self._run
        values = self._compute_metric_values(run, returns, lengths, measures)
        if not self._has_initial_value and self.episode_counts[run] == 0:
            self.y[run] = values[0]  # also for the points within the first episode
        if not self.needs_step_records and not self.checkpoints:
            self._fill_forward(self.step_counts[run] + lengths.cumsum(), values)
        self._add_to_totals(run, returns, lengths)
        recent_returns = np.append(self._recent_returns, returns[-RECENT_EPISODE_COUNT:])
        self._recent_returns = recent_returns[-RECENT_EPISODE_COUNT:]

    def record_steps(self, step_records: Floats) -> None:
        """Record the rewards of the current run's next steps, given as rows of `TRACE_COLUMNS`."""
        totals = self._total_reward + step_records[:, _REWARD_COLUMN].cumsum()
        self._fill_forward(self._recorded_step_count + np.arange(1, len(totals) + 1), totals)
        self._recorded_step_count += len(totals)
        self._total_reward = totals[-1]

    def end_run(self, step_count: int) -> None:
        """Finish the current run, whose `step_count` includes an unfinished last episode."""
        run = self._run
        self.step_counts[run] = step_count
        self.recent_return_sums[run] = self._recent_returns.sum()
        self.overall[run] = self.y[run, -1] if self.metric.is_cumulative else self.y[run].mean()

    def _fill_forward(self, steps: Array, values: Array) -> None:
        """Give each point from `steps[0]` on the latest of `values` at or before its step."""
        first_point = self.x.searchsorted(steps[0])
        latest_indices = steps.searchsorted(self.x[first_point:], "right") - 1
        self.y[self._run, first_point:] = values[latest_indices]


class SweepCurves(Curves, EpisodeSink):
    """The curve of one dynamic programming run, whose length is not known in advance.

    A point is the metric after one sweep. The stride between points doubles as needed to stay
    within `MAX_POINTS`, and the last sweep always has a point.
    """

    def __init__(self, metric: Metric, *, by_step: bool) -> None:
        super().__init__(1, metric, np.zeros(0))
        self._by_step = by_step
        self._stride = 1
        # The (x, y) of sweeps 1, 1 + stride, 1 + 2 × stride, and so on.
        self._samples: list[tuple[int, float]] = []
        self._last_sample = (0, np.nan)
        self._sweep_count = 0
        self._backup_count = 0
        self._value_sum = 0.0

    def extend(self, returns: Floats, lengths: Integers, measures: Floats) -> None:
        """Record completed sweeps: their largest changes, backup counts and table measures."""
        values = self._compute_metric_values(0, returns, lengths, measures)
        for backup_count, value in zip(lengths.tolist(), values.tolist(), strict=True):
            if len(self._samples) == MAX_POINTS:
                self._samples = self._samples[::2]
                self._stride *= 2
            is_sampled = self._sweep_count % self._stride == 0
            self._sweep_count += 1
            self._backup_count += backup_count
            self._value_sum += value
            x = self._backup_count if self._by_step else self._sweep_count
            self._last_sample = (x, value)
            if is_sampled:
                self._samples.append(self._last_sample)
        self.episode_counts[0] = self._sweep_count
        self.step_counts[0] = self._backup_count

    def end_run(self) -> None:
        """Fill `x`, `y` and `overall` from the recorded sweeps."""
        y_by_x = dict([*self._samples, self._last_sample])
        self.x = np.array(list(y_by_x), float)
        self.y = np.array([list(y_by_x.values())])
        self.overall[0] = self._value_sum / self._sweep_count
