"""Train and evaluate a range of consecutive seeds of one variant.

`Batch` holds the outputs and runs the greedy evaluation. Each subclass is one way to train:

- `SweepBatch`: dynamic programming, until it converges.
- `StepBatch`: one seed after another, for a fixed number of steps.
- `EpisodeBatch`: one seed after another, for a fixed number of episodes.
- `InterleavedBatch`, in its own module: like `EpisodeBatch`, but with all seeds at once.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tdtui.agent.episode_stats import EpisodeSink
from tdtui.agent.kernel import Kernel
from tdtui.agent.learner import Learner, SweepLearner
from tdtui.agent.sampling import hash_counter
from tdtui.agent.training import UNLIMITED, ChunkSizer
from tdtui.agent.types import Array, Floats, Integers
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.compare.config import ComparisonSpec
from tdtui.analysis.compare.curves import Curves, EpisodeCurves, StepCurves, SweepCurves
from tdtui.analysis.compare.variants import Variant
from tdtui.analysis.greedy.evaluation import (
    SEED_LIMITS,
    GreedyEvaluator,
    GreedyStatistics,
)
from tdtui.analysis.greedy.kernels import GreedyEvaluations
from tdtui.analysis.learners import create_learner

EPISODES_PER_CHUNK = 4000  # buffered for each seed before they are added to the curves
EPISODES_PER_ROLLOUT = 50  # training episodes for each greedy evaluation episode
MAX_ROLLOUTS = 100

KernelExamples = dict[Kernel, tuple[Array, ...]]


class Batch(ABC):
    """The runs of consecutive seeds of one variant. `run` fills the outputs, in any thread.

    Another thread can set `stop_flag[0]` to cancel `run`, which leaves the outputs incomplete.

    Attributes:
        seeds: The seed of each run.
        learner: The learner, which ends on the map of the last run.
        curves: The learning curves and the totals of each run.
        q: The final value tables, shaped [run, state, action].
        start_visits: The final visit counts of the start states, shaped [run, start, action].
        evaluations: The greedy path of each run, or None if the rule evaluates a fixed policy.
        greedy: The statistics of each run's greedy policy, or None likewise.
    """

    curves: Curves

    def __init__(
        self,
        variant: Variant,
        spec: ComparisonSpec,
        seeds: range,
        stop_flag: Array,
        episode_sink: EpisodeSink,
    ) -> None:
        self.seeds = seeds
        self._settings = variant.settings
        self._initial_mdp = mdp = variant.world.model
        self._spec = spec
        self._stop_flag = stop_flag
        self._episode_sink = episode_sink
        self._chunk_sizer = ChunkSizer()
        self._evaluator: GreedyEvaluator | None = None
        self._rngs = hash_counter(np.arange(seeds.start, seeds.stop, dtype=np.uint64))

        self.learner = self._create_learner()
        table_shape = self.learner.q.shape
        self.q = np.full((len(seeds), *table_shape), self._settings.q0)
        self.start_visits = np.zeros((len(seeds), len(mdp.starts), table_shape[1]), np.int64)
        self.evaluations: GreedyEvaluations | None = None
        self.greedy: GreedyStatistics | None = None

    @property
    def is_interpreting_user_rule(self) -> bool:
        """Whether `run` executes arbitrary Python code, which may block its thread."""
        return self.learner.rule.is_user_defined and not self.learner.is_compiled

    @abstractmethod
    def estimate_completed_runs(self) -> float:
        """Return about how many runs are trained, counting fractions of those in progress."""

    def get_kernel_examples(self) -> KernelExamples:
        """Return the kernels that `run` calls, with example arguments to compile them for."""
        examples = self._get_training_examples()
        if self.learner.rule.evaluates_fixed_policy:
            return examples
        return examples | self._get_evaluator().get_kernel_examples(with_paths=True)

    def run(self) -> None:
        """Train all seeds, and then evaluate their greedy policies."""
        self._train()
        if not self._stop_flag[0] and not self.learner.rule.evaluates_fixed_policy:
            self._evaluate()

    @abstractmethod
    def _train(self) -> None:
        """Fill `curves`, `q` and `start_visits`."""

    def _get_training_examples(self) -> KernelExamples:
        return self.learner.get_example_arguments()

    def _create_learner(self) -> Learner:
        settings = self._settings
        rule = settings.rule
        if isinstance(rule, UserRule) and not rule.is_deterministic:
            # Seeds must not share the globals of the rule's module.
            settings = replace(settings, user_rule=rule.copy_with_fresh_globals())
        table_measure = self._spec.metric.select_table_measure(rule)
        return create_learner(self._initial_mdp, settings, self._episode_sink, table_measure)

    def _reset_learner(self, run: int) -> None:
        if not self._settings.rule.is_deterministic:
            self.learner = self._create_learner()
        self.learner.reset(self.seeds[run])

    def _train_run(self, run: int, *, episodes: int = UNLIMITED, steps: int = UNLIMITED) -> None:
        """Train until the learner's totals reach `episodes` or `steps`, and store it as `run`."""
        learner = self.learner
        while (position := learner.position).episodes < episodes and position.steps < steps:
            if self._stop_flag[0]:
                return
            self._chunk_sizer.advance(learner, steps - position.steps, episodes - position.episodes)
        self.q[run] = learner.q
        self._rngs[run] = learner.rng[0]
        starts = learner.model.starts
        if len(starts) != self.start_visits.shape[1]:
            # The map has changed. Batches of such worlds have one run.
            self.start_visits = np.zeros((1, len(starts), learner.q.shape[1]), np.int64)
        self.start_visits[run] = learner.visits[starts]

    def _evaluate(self) -> None:
        tables = self.q
        if self._settings.rule.learns_state_values:
            tables = self.learner.action_preferences[None]
        evaluator = self._get_evaluator()
        self.evaluations = evaluator.evaluate_tables(tables, self._rngs, with_paths=True)
        self.greedy = evaluator.compute_statistics(self.evaluations)
        self._evaluator = None  # frees its buffers while the batch waits in the queue

    def _evaluate_checkpoint(self, runs: slice, checkpoint: int) -> None:
        """Add a point to the curves of `runs`, whose tables in `q` are those at `checkpoint`."""
        if self._stop_flag[0]:
            return
        # Any sampling has generators of its own, so that it changes no run.
        rngs = hash_counter(np.array(self.seeds[runs], np.uint64) ^ hash_counter(checkpoint))
        evaluator = self._get_evaluator()
        statistics = evaluator.compute_statistics(evaluator.evaluate_tables(self.q[runs], rngs))
        values = getattr(statistics, self._spec.metric.greedy_statistic)
        self.curves.record_checkpoint(runs, checkpoint, values)

    def _get_evaluator(self) -> GreedyEvaluator:
        """Return the evaluator for the map that the learner is on."""
        mdp = self.learner.model
        if self._evaluator is None or self._evaluator.mdp is not mdp:
            settings = self._settings
            rollouts = min(math.ceil(settings.training_length / EPISODES_PER_ROLLOUT), MAX_ROLLOUTS)
            limits = SEED_LIMITS._replace(max_episodes=rollouts)
            self._evaluator = GreedyEvaluator(mdp, settings, limits, self._stop_flag)
        return self._evaluator


class SweepBatch(Batch):
    """One dynamic programming run, which stops at the same sweep as `train_to_completion`."""

    curves: SweepCurves

    def __init__(
        self, variant: Variant, spec: ComparisonSpec, seeds: range, stop_flag: Array
    ) -> None:
        self.curves = SweepCurves(spec.metric, by_step=spec.by == "step")
        super().__init__(variant, spec, seeds, stop_flag, self.curves)

    def estimate_completed_runs(self) -> float:
        if self._spec.steps:
            return min(self.learner.position.steps / self._spec.steps, 1)
        return float(self.curves.episode_counts[0]) / self._settings.training_length

    def _train(self) -> None:
        learner = self.learner
        assert isinstance(learner, SweepLearner)
        for sweep_count in range(1, self._settings.sweeps + 1):
            self._train_run(0, episodes=sweep_count)
            if self._stop_flag[0]:
                return
            if learner.has_converged:
                break
        self.curves.end_run()


class StepBatch(Batch):
    """Runs of `spec.steps` steps each, trained one after another."""

    curves: StepCurves

    def __init__(
        self, variant: Variant, spec: ComparisonSpec, seeds: range, stop_flag: Array
    ) -> None:
        assert spec.steps
        self._steps_per_run = spec.steps
        self._completed_run_count = 0
        self.curves = StepCurves(len(seeds), spec.metric, spec.steps)
        super().__init__(variant, spec, seeds, stop_flag, self.curves)

    def estimate_completed_runs(self) -> float:
        current_fraction = self.learner.position.steps / self._steps_per_run
        return min(self._completed_run_count + current_fraction, len(self.seeds))

    def _create_learner(self) -> Learner:
        learner = super()._create_learner()
        if self.curves.needs_step_records:
            learner.set_step_recorder(self.curves.record_steps)
        return learner

    def _train(self) -> None:
        for run in range(len(self.seeds)):
            self._reset_learner(run)
            learner = self.learner
            initial_value = learner.measure(learner.agent, learner.model.dynamics, learner.epsilon)
            self.curves.begin_run(run, initial_value)
            for checkpoint in self.curves.checkpoints:
                self._train_run(run, steps=checkpoint)
                self._evaluate_checkpoint(slice(run, run + 1), checkpoint)
            self._train_run(run, steps=self._steps_per_run)
            self.curves.end_run(learner.position.steps)
            self._completed_run_count = run + 1


class _EpisodeBuffer(EpisodeSink):
    """A sink for one chunk of episodes. Its arrays are [run, episode], filled by row."""

    def __init__(self) -> None:
        self.allocate(0, 0)

    def allocate(self, run_count: int, episode_count: int) -> None:
        self.returns, self.measures = np.empty((2, run_count, episode_count))
        self.lengths = np.empty((run_count, episode_count), np.int64)
        self.filled_count = 0

    def extend(self, returns: Floats, lengths: Integers, measures: Floats) -> None:
        destination = slice(self.filled_count, self.filled_count + len(returns))
        self.returns.ravel()[destination] = returns
        self.lengths.ravel()[destination] = lengths
        self.measures.ravel()[destination] = measures
        self.filled_count = destination.stop


class EpisodeBatch(Batch):
    """Runs of a fixed number of episodes, trained one after another by one learner.

    The learner cannot resume an earlier run, so runs that are longer than `EPISODES_PER_CHUNK`
    need a batch each.
    """

    curves: EpisodeCurves
    trains_runs_together = False  # whether `_train_chunk` can resume all runs, and updates `q`

    def __init__(
        self, variant: Variant, spec: ComparisonSpec, seeds: range, stop_flag: Array
    ) -> None:
        self.curves = EpisodeCurves(len(seeds), spec.metric, variant.settings.training_length)
        self._buffer = _EpisodeBuffer()
        super().__init__(variant, spec, seeds, stop_flag, self._buffer)

    def estimate_completed_runs(self) -> float:
        episode_count = float(self.curves.episode_counts.sum()) + self._count_chunk_episodes()
        return min(episode_count / self._settings.training_length, len(self.seeds))

    def _count_chunk_episodes(self) -> int:
        return self._buffer.filled_count

    def _train(self) -> None:
        episodes = range(self._settings.training_length)
        buffer = self._buffer
        for first_episode in episodes[::EPISODES_PER_CHUNK]:
            chunk = episodes[first_episode : first_episode + EPISODES_PER_CHUNK]
            buffer.allocate(len(self.seeds), len(chunk))
            if self.trains_runs_together and self.curves.checkpoints:
                self._train_between_checkpoints(chunk)
            else:
                self._train_chunk(chunk)
            if self._stop_flag[0]:
                return
            self.curves.add_episodes(first_episode, buffer.returns, buffer.lengths, buffer.measures)
        buffer.allocate(0, 0)  # frees the memory while the batch waits in the queue

    def _train_chunk(self, chunk: range) -> None:
        """Train every run on the episodes whose indices are `chunk`, and fill the buffer."""
        for run in range(len(self.seeds)):
            if chunk.start == 0:
                self._reset_learner(run)
            for checkpoint in self._list_checkpoints(chunk):
                self._train_run(run, episodes=checkpoint)
                self._evaluate_checkpoint(slice(run, run + 1), checkpoint)
            self._train_run(run, episodes=chunk.stop)

    def _train_between_checkpoints(self, chunk: range) -> None:
        """Fill the buffer like `_train_chunk`, and evaluate all runs at each checkpoint."""
        checkpoints = self._list_checkpoints(chunk)
        buffer = self._buffer
        parts = []
        for start, stop in pairwise(sorted({chunk.start, *checkpoints, chunk.stop})):
            buffer.allocate(len(self.seeds), stop - start)
            self._train_chunk(range(start, stop))
            parts.append((buffer.returns, buffer.lengths, buffer.measures))
            if stop in checkpoints:
                self._evaluate_checkpoint(slice(None), stop)
        buffer.returns, buffer.lengths, buffer.measures = map(np.hstack, zip(*parts, strict=True))

    def _list_checkpoints(self, chunk: range) -> list[int]:
        """Return the checkpoints that follow an episode whose index is in `chunk`."""
        return [checkpoint for checkpoint in self.curves.checkpoints if checkpoint - 1 in chunk]


def create_batch(variant: Variant, spec: ComparisonSpec, seeds: range, stop_flag: Array) -> Batch:
    """Return the kind of batch that trains `seeds` of `variant` in turn, as `spec` requires."""
    if spec.should_stop_on_convergence(variant.settings.rule):
        return SweepBatch(variant, spec, seeds, stop_flag)
    if spec.steps:
        return StepBatch(variant, spec, seeds, stop_flag)
    return EpisodeBatch(variant, spec, seeds, stop_flag)
