"""Reduce the batches of one variant to a `Result`, in memory that does not grow with the seeds."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.episode_stats import RECENT_EPISODE_COUNT
from tdtui.agent.learner import SweepLearner
from tdtui.agent.policy import compute_action_probabilities, compute_table_policy
from tdtui.agent.sweeps import is_converged
from tdtui.agent.types import Floats
from tdtui.analysis.compare.batch import Batch
from tdtui.analysis.compare.config import ComparisonSpec
from tdtui.analysis.compare.result import Result, SeedSample
from tdtui.analysis.compare.variants import Variant
from tdtui.analysis.exact import Solution
from tdtui.analysis.exact.objective import Objective, get_exact_table
from tdtui.analysis.greedy.evaluation import GreedyStatistics
from tdtui.analysis.greedy.kernels import GreedyEvaluations
from tdtui.analysis.greedy_path import ENDS_IN_PIT, PATH_OUTCOMES, REACHES_GOAL
from tdtui.analysis.metrics import RANK_KEYS
from tdtui.analysis.table_metrics import compute_mean_errors
from tdtui.world.model import World

# The seeds whose own statistics are retained, to pair them with those of other variants.
MAX_RETAINED_SEEDS = 1000


class _RunStatistics(NamedTuple):
    """The statistics that are averaged over seeds. Each is an array by run, or a mean over runs.

    A statistic that some runs lack is 0 for those runs, and has a weight of 0 or 1 next to it. Its
    mean over the other runs is the ratio of the two means.
    """

    mean_steps: Any
    mean_return: Any
    mean_return_last: Any
    overall: Any
    success_rate: Any
    greedy_value: Any
    greedy_return_mean: Any
    greedy_return_variance: Any  # within a seed
    greedy_return: Any
    terminating_return: Any  # the greedy return, if the greedy path ends the episode
    terminating_weight: Any
    start_value: Any
    path_error: Any  # missing if no pair on the greedy path has a finite exact value
    path_error_weight: Any
    error: Any
    error_weight: Any


class _RunningMoments:
    """The sums and the sums of squares of columns, with the same bits for any batching of rows."""

    def __init__(self, column_count: int) -> None:
        self._row_count = 0
        # The first row is subtracted from all, so that a small variance survives a large mean.
        self._shift = np.zeros(column_count)
        self._sums = np.zeros(column_count)
        self._square_sums = np.zeros(column_count)

    def add_rows(self, rows: Floats) -> None:
        """Add `rows`, shaped [row, column]. The array is overwritten."""
        if self._row_count == 0:
            self._shift = rows[0].copy()
        self._row_count += len(rows)
        rows -= self._shift
        # Adding the previous sums to the first row keeps the order of the additions sequential.
        first_row = rows[0].copy()
        rows[0] += self._sums
        self._sums = _sum_rows_sequentially(rows)
        rows[0] = first_row
        rows *= rows
        rows[0] += self._square_sums
        self._square_sums = _sum_rows_sequentially(rows)

    def compute_means(self) -> Floats:
        return self._shift + self._sums / self._row_count

    def compute_variances(self, ddof: int) -> Floats:
        """Return each column's sum of squared deviations, divided by the row count − `ddof`."""
        count = self._row_count
        if count <= ddof:
            return np.full(len(self._sums), np.nan)
        return np.maximum(self._square_sums - self._sums**2 / count, 0) / (count - ddof)

    def compute_standard_errors(self) -> Floats:
        """Return the standard error of each mean."""
        return np.sqrt(self.compute_variances(ddof=1) / self._row_count)

    def compute_ci95(self) -> Floats:
        """Return the half-width of each mean's 95% confidence interval, by Student's t."""
        if self._row_count < 2:
            return np.full(len(self._sums), np.nan)
        from scipy.special import stdtrit

        return float(stdtrit(self._row_count - 1, 0.975)) * self.compute_standard_errors()


def _sum_rows_sequentially(rows: Floats) -> Floats:
    # NumPy adds row after row if there are several columns, but a single column pairwise.
    return np.asarray(rows.sum(axis=0) if rows.shape[1] > 1 else rows.cumsum(axis=0)[-1])


class _RepresentativeRun(NamedTuple):
    """The final state of a seed whose greedy path is the most common one, if there is any seed."""

    seed: int | None = None
    table: Floats | None = None
    action_preferences: Floats | None = None
    map_index: int = 0


class ResultAccumulator:
    """The running statistics of one variant. Batches must be added in the order of their seeds."""

    def __init__(self, variant: Variant, spec: ComparisonSpec, seed_count: int) -> None:
        self.variant = variant
        # Dynamic programming is deterministic, so one run is enough.
        self.requested_seed_count = seed_count if variant.settings.rule.is_sample_based else 1
        self.seed_count = 0
        self._spec = spec
        self._step_count = 0
        self._statistics = _RunningMoments(len(_RunStatistics._fields))
        self._retained_rows = np.zeros((0, len(_RunStatistics._fields)))
        self._sampled_seed_count = 0
        self._optimal_value = math.nan
        self._curve = _RunningMoments(0)
        self._curve_x: Floats = np.zeros(0)
        self._solution: Solution | None = None
        self._path_counts: Counter[str] = Counter()
        self._most_common_path = ""
        self._representative = _RepresentativeRun()
        self._sweep_count: int | None = None
        self._has_converged: bool | None = None
        self._cached_result: Result | None = None

    @np.errstate(all="ignore")
    def add_batch(self, batch: Batch, solution: Solution | None) -> None:
        """Add a finished batch. `solution` has the exact values of its last map, if known."""
        optimal_value = math.nan
        if solution and batch.greedy:  # first, so that an interrupt leaves no batch half added
            objective = Objective(self.variant.settings.gamma)
            optimal_value = objective.solve(batch.learner.model).start_value
        curves = batch.curves
        if self.seed_count == 0:
            self._curve = _RunningMoments(len(curves.x))
            self._curve_x = curves.x
            self._store_representative(batch, 0)
        rows = np.column_stack(self._compute_run_statistics(batch, solution))
        if self.seed_count < MAX_RETAINED_SEEDS:
            self._retained_rows = np.vstack(
                [self._retained_rows, rows[: MAX_RETAINED_SEEDS - self.seed_count]]
            )
        self._statistics.add_rows(rows)
        self._curve.add_rows(curves.y)
        if batch.evaluations and batch.greedy:
            self._count_paths(batch, batch.evaluations)
            self._sampled_seed_count += int(batch.greedy.is_sampled.sum())
        self._optimal_value = optimal_value
        if isinstance(batch.learner, SweepLearner):
            self._sweep_count = batch.learner.position.episodes
            self._has_converged = is_converged(batch.learner.recent_max_changes)
        self.seed_count += len(batch.seeds)
        self._step_count += int(curves.step_counts.sum())
        self._solution = solution
        self._cached_result = None

    def get_result(self) -> Result:
        """Return the result over the seeds that have been added."""
        if self._cached_result is None:
            self._cached_result = self._build_result()
        return self._cached_result

    def _compute_run_statistics(self, batch: Batch, solution: Solution | None) -> _RunStatistics:
        settings = self.variant.settings
        curves = batch.curves
        evaluations = batch.evaluations
        undefined = np.full(len(batch.seeds), np.nan)

        greedy = batch.greedy or GreedyStatistics._make([undefined] * len(GreedyStatistics._fields))
        sampled_returns = undefined
        terminates = np.zeros(len(batch.seeds), np.bool_)
        if evaluations:
            sampled_returns = evaluations.sampled_return
            terminates = np.isin(evaluations.path_outcome, (REACHES_GOAL, ENDS_IN_PIT))

        path_errors = errors = undefined
        if solution:
            is_on_path = np.zeros(batch.q.shape, np.bool_)
            if evaluations:
                # A table of state values has one column, which is on the path if any action is.
                is_on_path = evaluations.is_on_path.reshape(*batch.q.shape, -1).any(axis=-1)
            exact_table = get_exact_table(solution, settings)
            path_errors, errors = compute_mean_errors(batch.q, exact_table, is_on_path)

        episode_counts = curves.episode_counts if settings.rule.is_sample_based else undefined
        recent_counts = np.minimum(episode_counts, RECENT_EPISODE_COUNT)
        return _RunStatistics(
            mean_steps=curves.step_counts / episode_counts,
            mean_return=curves.return_sums / episode_counts,
            mean_return_last=curves.recent_return_sums / recent_counts,
            overall=curves.overall,
            success_rate=greedy.success_rate,
            greedy_value=greedy.value,
            greedy_return_mean=greedy.return_mean,
            greedy_return_variance=greedy.return_std**2,
            greedy_return=sampled_returns,
            terminating_return=np.where(terminates, sampled_returns, 0),
            terminating_weight=terminates,
            start_value=self._compute_start_values(batch),
            path_error=np.where(np.isnan(path_errors), 0, path_errors),
            path_error_weight=~np.isnan(path_errors),
            error=np.where(np.isnan(errors), 0, errors),
            error_weight=~np.isnan(errors),
        )

    def _compute_start_values(self, batch: Batch) -> Floats:
        """Return each run's start value, under the policy whose values the rule learns."""
        settings = self.variant.settings
        mdp = batch.learner.model
        start_q = batch.q[:, mdp.starts]
        if settings.rule.is_on_policy and not settings.rule.learns_state_values:
            policy = compute_table_policy(
                settings.exploration_config, batch.start_visits, settings.episodes
            )
            terms = compute_action_probabilities(start_q, policy) * start_q
            if mdp.available is not None:
                terms = np.where(mdp.available[mdp.starts], terms, 0)
            values = terms.sum(axis=-1)
        else:
            values = start_q.max(axis=-1)
        return np.asarray(mdp.average_over_starts(values))

    def _count_paths(self, batch: Batch, evaluations: GreedyEvaluations) -> None:
        """Count the greedy paths of `batch`, and update the representative run.

        A path becomes the most common one only as one of its runs is counted, so it is enough to
        store that run.
        """
        outcomes = evaluations.path_outcome.tolist()
        move_counts = evaluations.move_count.tolist()
        representative_run = None
        for run, (outcome, move_count) in enumerate(zip(outcomes, move_counts, strict=True)):
            path = str(move_count) if outcome == REACHES_GOAL else PATH_OUTCOMES[outcome]
            self._path_counts[path] += 1
            if self._path_counts[path] > self._path_counts[self._most_common_path]:
                self._most_common_path = path
                representative_run = run
        if representative_run is not None:
            self._store_representative(batch, representative_run)

    def _store_representative(self, batch: Batch, run: int) -> None:
        learner = batch.learner
        table = batch.q[run].copy()
        preferences = learner.action_preferences if learner.rule.learns_state_values else table
        initial_mdp = self.variant.world.model
        mdps = [initial_mdp, *dict(initial_mdp.changes).values()]
        self._representative = _RepresentativeRun(
            seed=batch.seeds[run],
            table=table,
            action_preferences=preferences,
            map_index=mdps.index(learner.model),
        )

    def _sort_path_counts(self) -> dict[str, int]:
        """Return the counts in descending order. The representative run's path wins a tie."""
        counts = self._path_counts
        paths = sorted(counts, key=lambda path: (-counts[path], path != self._most_common_path))
        return {path: counts[path] for path in paths}

    def _build_seed_samples(self, return_mean: float, return_std: float) -> dict[str, SeedSample]:
        """Return the kept values and the standard error of each of `RANK_KEYS`."""
        kept = _RunStatistics._make(self._retained_rows.T)
        errors = self._statistics.compute_standard_errors().tolist()
        samples = dict(zip(kept._fields, map(SeedSample, kept, errors), strict=True))
        # These are not plain means over all seeds. By the delta method, the standard deviation
        # varies like the mean of the seeds' squared deviations, divided by twice its own value.
        square_deviations = (
            kept.greedy_return_variance + (kept.greedy_return_mean - return_mean) ** 2
        )
        for key, values in {
            "greedy_return_std": square_deviations / (2 * return_std or 1),
            "path_error": np.where(kept.path_error_weight, kept.path_error, np.nan),
        }.items():
            defined_values = values[np.isfinite(values)]
            error = math.nan
            if len(defined_values) > 1:
                defined_count = self.seed_count * len(defined_values) / len(values)
                error = float(defined_values.std(ddof=1)) / math.sqrt(defined_count)
            samples[key] = SeedSample(values, error)
        return {key: samples[key] for key in RANK_KEYS}

    @np.errstate(all="ignore")
    def _build_result(self) -> Result:
        world = self.variant.world
        settings = self.variant.settings
        representative = self._representative
        q = v = None
        if representative.table is not None:
            table = world.reshape_table(representative.table)
            if settings.rule.learns_state_values:
                v = table[..., 0]
            else:
                q = table
        mean = _RunStatistics._make(self._statistics.compute_means())
        ci95 = _RunStatistics._make(self._statistics.compute_ci95())
        variance = _RunStatistics._make(self._statistics.compute_variances(ddof=0))
        # The law of total variance: that within a seed, plus that between the seeds' means.
        return_std = float(np.sqrt(mean.greedy_return_variance + variance.greedy_return_mean))
        return Result(
            settings=settings,
            layout=world.name,
            has_map=isinstance(world, World),
            swept_values=self.variant.swept_values,
            spec=self._spec,
            map_change_steps=tuple(step for step, _ in world.model.changes),
            seeds=self.seed_count,
            steps=self._step_count,
            mean_steps=float(mean.mean_steps),
            mean_steps_ci95=float(ci95.mean_steps),
            mean_return=float(mean.mean_return),
            mean_return_ci95=float(ci95.mean_return),
            mean_return_last=float(mean.mean_return_last),
            ci95=float(ci95.mean_return_last),
            sweep_count=self._sweep_count,
            settled=self._has_converged,
            greedy=self._sort_path_counts(),
            success_rate=float(np.clip(mean.success_rate, 0, 1)),
            success_rate_ci95=float(ci95.success_rate),
            greedy_value=float(mean.greedy_value),
            greedy_value_ci95=float(ci95.greedy_value),
            optimal_value=self._optimal_value,
            greedy_return_mean=float(mean.greedy_return_mean),
            greedy_return_std=return_std,
            sampled_seeds=self._sampled_seed_count,
            greedy_return=float(mean.greedy_return),
            greedy_return_ci95=float(ci95.greedy_return),
            greedy_return_of_ending=float(mean.terminating_return / mean.terminating_weight),
            path_error=float(mean.path_error / mean.path_error_weight),
            error=float(mean.error / mean.error_weight),
            start_value=float(mean.start_value),
            start_value_ci95=float(ci95.start_value),
            exact_start_value=self._solution.start_value if self._solution else math.nan,
            remark=self._solution.remark if self._solution else "",
            overall=float(mean.overall),
            overall_ci95=float(ci95.overall),
            curve_at=self._curve_x,
            curve=self._curve.compute_means(),
            curve_ci95=self._curve.compute_ci95(),
            seed_samples=self._build_seed_samples(mean.greedy_return_mean, return_std),
            q_seed=representative.seed,
            q=q,
            v=v,
            preferences=representative.action_preferences,
            map_index=representative.map_index,
        )
