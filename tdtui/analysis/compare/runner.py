"""Schedule the seeds of a comparison on threads, so that its variants advance together."""

import heapq
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tdtui.agent.interleaving import LANE_COUNT
from tdtui.agent.kernel import compile_kernels, should_compile
from tdtui.agent.learner import select_features
from tdtui.agent.rule import Rule
from tdtui.agent.tables import count_table_bytes
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.compare.accumulator import ResultAccumulator
from tdtui.analysis.compare.batch import EPISODES_PER_CHUNK, Batch, KernelExamples, create_batch
from tdtui.analysis.compare.config import (
    ComparisonSpec,
    resolve_thread_count,
    validate_comparison_size,
)
from tdtui.analysis.compare.interleaved_batch import InterleavedBatch, InterleavingError
from tdtui.analysis.compare.result import Result
from tdtui.analysis.compare.variants import Variant
from tdtui.analysis.exact import Solution
from tdtui.analysis.exact.objective import Objective
from tdtui.analysis.learners import check_determinism
from tdtui.mdp import MDP
from tdtui.signals import run_in_background

ResultsCallback = Callable[[float, list[Result]], None]

PROGRESS_INTERVAL_SECONDS = 0.1
MAX_BATCH_SEEDS = 1024
MAX_BATCH_EPISODES = 1 << 17  # whose returns are buffered, over all the seeds of a batch
MAX_BATCH_BYTES = 32_000_000  # of the tables of all the seeds of a batch
MIN_INTERLEAVED_SEEDS = 4  # fewer are faster one at a time
MAX_INTERPRETED_EPISODES = 10_000  # more take longer than Numba does to load, however short
ESTIMATED_STEPS_PER_EPISODE = 50  # for sizing runs whose length is given in steps


def run_comparison(
    variants: Sequence[Variant],
    seeds: int,
    spec: ComparisonSpec | None = None,
    *,
    threads: int | None = None,
    exact: bool = True,
    on_progress: ResultsCallback | None = None,
    seeds_by_max_episodes: Mapping[int, int] | None = None,
) -> list[Result]:
    """Train `seeds` consecutive seeds of each variant, and return a result for each variant.

    Each run is bit for bit that of `tdtui.Run`, and no result depends on `threads`. About ten times
    a second, `on_progress` gets the fraction done and the partial results; an exception from it
    cancels the comparison. If `exact` is False, the statistics that need exact values are NaN.

    A variant whose episode count is at most a key of `seeds_by_max_episodes` has the seed count of
    the smallest such key, in place of `seeds`.
    """
    seeds_by_max_episodes = seeds_by_max_episodes or {}
    for seed_count in (seeds, *seeds_by_max_episodes.values()):
        validate_comparison_size(variants, seed_count)
    seed_counts = [
        _select_seed_count(variant.settings.episodes, int(seeds), seeds_by_max_episodes)
        for variant in variants
    ]
    thread_count = resolve_thread_count(threads)
    variants_by_rule = {variant.settings.rule: variant for variant in variants}
    for rule, variant in variants_by_rule.items():
        if isinstance(rule, UserRule) and rule.text:
            check_determinism(variant.world.model, variant.settings)
    spec = (spec or ComparisonSpec()).resolve(variants)
    scheduler = _BatchScheduler(
        variants, seed_counts, spec, thread_count=thread_count, exact=exact, on_progress=on_progress
    )
    return scheduler.run()


def _select_seed_count(
    episode_count: int, default_count: int, seeds_by_max_episodes: Mapping[int, int]
) -> int:
    limits = [limit for limit in seeds_by_max_episodes if episode_count <= limit]
    return seeds_by_max_episodes[min(limits)] if limits else default_count


class _BatchPlan(NamedTuple):
    accumulator: ResultAccumulator
    seed_offsets: range  # from the variant's first seed
    is_interleaved: bool


@dataclass
class _QueuedBatch:
    accumulator: ResultAccumulator
    batch: Batch
    future: Future[None] | None  # None until it is started


class _BatchScheduler:
    """Runs the batches of all variants in parallel, and accumulates them in order of seed."""

    def __init__(
        self,
        variants: Sequence[Variant],
        seed_counts: Sequence[int],
        spec: ComparisonSpec,
        *,
        thread_count: int,
        exact: bool,
        on_progress: ResultsCallback | None,
    ) -> None:
        self._spec = spec
        self._thread_count = thread_count
        self._should_solve = exact or spec.metric.needs_exact_values
        self._on_progress = on_progress
        self._next_progress_time = time.perf_counter() + PROGRESS_INTERVAL_SECONDS
        self._accumulators = [
            ResultAccumulator(variant, spec, seed_count)
            for variant, seed_count in zip(variants, seed_counts, strict=True)
        ]
        self._total_episodes = sum(
            accumulator.requested_seed_count * self._estimate_run_episodes(accumulator.variant)
            for accumulator in self._accumulators
        )
        self._sequential_rules: set[Rule] = set()  # users' rules that failed when interleaved
        self._queue: deque[_QueuedBatch] = deque()
        self._stop_flag = np.zeros(1, np.bool_)

    def run(self) -> list[Result]:
        """Run all seeds. A small comparison starts interpreted, and is compiled if it is slow."""
        examples = self._collect_kernel_examples()
        is_compiled = all(kernel.compiled for kernel in examples)
        is_finished = False
        if not is_compiled and self._total_episodes <= MAX_INTERPRETED_EPISODES:
            is_finished = self._run_remaining_seeds(is_compiled=False, may_stop_to_compile=True)
        while not is_finished:
            is_compiled = compile_kernels(examples, self._thread_count)
            try:
                is_finished = self._run_remaining_seeds(
                    is_compiled=is_compiled, may_stop_to_compile=False
                )
            except InterleavingError as error:
                self._sequential_rules.add(error.rule)
                examples = self._collect_kernel_examples()
        return self._get_results()

    def _collect_kernel_examples(self) -> KernelExamples:
        """Return the kernels of all variants, from one empty batch for each distinct signature."""
        plans_by_signature = {}
        for accumulator in self._accumulators:
            settings = accumulator.variant.settings
            action_count = accumulator.variant.world.model.actions
            setting_types = [
                type(settings.get_value(setting)) for setting in settings.rule.settings
            ]
            features = select_features(accumulator.variant.world.model, settings)
            is_interleaved = self._should_interleave(accumulator)
            signature = (is_interleaved, settings.rule, action_count, features, *setting_types)
            plans_by_signature[signature] = _BatchPlan(accumulator, range(0), is_interleaved)
        examples: KernelExamples = {}
        for plan in plans_by_signature.values():
            examples |= self._create_batch(plan).get_kernel_examples()
        return examples

    def _run_remaining_seeds(self, *, is_compiled: bool, may_stop_to_compile: bool) -> bool:
        """Return True once all seeds are accumulated, or False once compiling would be faster."""
        start_time = time.perf_counter()
        thread_count = self._thread_count if is_compiled else 1
        plans = heapq.merge(
            *(self._plan_batches(accumulator, is_compiled) for accumulator in self._accumulators),
            key=lambda plan: plan.seed_offsets.start,
        )
        pool = ThreadPoolExecutor(thread_count)
        self._stop_flag = np.zeros(1, np.bool_)
        try:
            while True:
                while len(self._queue) <= 2 * thread_count and (plan := next(plans, None)):
                    self._enqueue_batch(plan, pool)
                if not self._queue:
                    return True
                self._accumulate_oldest_batch()
                self._report_progress_if_due()
                elapsed_seconds = time.perf_counter() - start_time
                if may_stop_to_compile and should_compile(
                    elapsed_seconds, self._estimate_progress()
                ):
                    return False
        finally:
            self._stop_flag[0] = True
            pool.shutdown(cancel_futures=True)
            self._queue.clear()

    def _plan_batches(
        self, accumulator: ResultAccumulator, is_compiled: bool
    ) -> Iterator[_BatchPlan]:
        """Divide the remaining seeds of one variant into batches of nearly equal size."""
        is_interleaved = is_compiled and self._should_interleave(accumulator)
        run_episodes = self._estimate_run_episodes(accumulator.variant)
        if is_interleaved:
            max_size = MAX_BATCH_EPISODES // min(run_episodes, EPISODES_PER_CHUNK)
        else:
            max_size = max(1, EPISODES_PER_CHUNK // run_episodes) if is_compiled else 1
        max_size = min(max_size, self._compute_max_batch_size(accumulator))
        offset = accumulator.seed_count
        while remaining_seeds := accumulator.requested_seed_count - offset:
            remaining_batches = math.ceil(remaining_seeds / max_size)
            size = math.ceil(remaining_seeds / remaining_batches)
            if self._on_progress:  # the sizes start small and double, so partial results come early
                size = min(size, max(offset, LANE_COUNT))
            yield _BatchPlan(accumulator, range(offset, offset + size), is_interleaved)
            offset += size

    def _compute_max_batch_size(self, accumulator: ResultAccumulator) -> int:
        """Return the most seeds that fit in memory and still leave a batch for every thread."""
        mdp = accumulator.variant.world.model
        if mdp.changes:
            return 1
        seed_count = accumulator.requested_seed_count
        memory_limit = MAX_BATCH_BYTES // count_table_bytes(accumulator.variant.settings.rule, mdp)
        seeds_per_thread = math.ceil(seed_count * len(self._accumulators) / self._thread_count)
        return max(1, min(MAX_BATCH_SEEDS, memory_limit, seeds_per_thread, seed_count))

    def _should_interleave(self, accumulator: ResultAccumulator) -> bool:
        rule = accumulator.variant.settings.rule
        if rule.interpreted_reason or rule in self._sequential_rules:
            return False
        if self._spec.steps:  # interleaved runs make whole episodes
            return False
        return self._compute_max_batch_size(accumulator) >= MIN_INTERLEAVED_SEEDS

    def _create_batch(self, plan: _BatchPlan) -> Batch:
        variant = plan.accumulator.variant
        # The solution is cached. Computing it in this thread reports progress and can be cancelled.
        self._solve_exactly(variant, variant.world.model)
        first_seed = variant.settings.seed
        seeds = range(first_seed + plan.seed_offsets.start, first_seed + plan.seed_offsets.stop)
        if plan.is_interleaved:
            return InterleavedBatch(variant, self._spec, seeds, self._stop_flag)
        return create_batch(variant, self._spec, seeds, self._stop_flag)

    def _enqueue_batch(self, plan: _BatchPlan, pool: ThreadPoolExecutor) -> None:
        batch = self._create_batch(plan)
        # The pool could not abandon a thread that a user's code has blocked. Such a batch gets a
        # background thread once it is the oldest in the queue.
        future = None if batch.is_interpreting_user_rule else pool.submit(batch.run)
        self._queue.append(_QueuedBatch(plan.accumulator, batch, future))

    def _accumulate_oldest_batch(self) -> None:
        """Wait for the oldest batch and accumulate it, unless a progress report is due first."""
        oldest = self._queue[0]
        if oldest.future is None:
            oldest.future = run_in_background(oldest.batch.run)
        timeout = max(0, self._next_progress_time - time.perf_counter())
        if wait([oldest.future], timeout).done:
            oldest.future.result()  # raises the batch's exception, if any
            solution = self._solve_exactly(oldest.accumulator.variant, oldest.batch.learner.model)
            oldest.accumulator.add_batch(oldest.batch, solution)
            self._queue.popleft()

    def _solve_exactly(self, variant: Variant, mdp: MDP) -> Solution | None:
        if not self._should_solve:
            return None
        objective = Objective.from_settings(variant.settings, variant.settings.episodes)
        return objective.solve(mdp, lambda _fraction: self._report_progress_if_due())

    def _estimate_run_episodes(self, variant: Variant) -> int:
        if self._spec.steps:
            return 1 + self._spec.steps // ESTIMATED_STEPS_PER_EPISODE
        return variant.settings.training_length

    def _estimate_progress(self) -> float:
        """Return the fraction of all episodes that have been trained."""
        accumulated_episodes = sum(
            accumulator.seed_count * self._estimate_run_episodes(accumulator.variant)
            for accumulator in self._accumulators
        )
        queued_episodes = sum(
            queued.batch.estimate_completed_runs()
            * self._estimate_run_episodes(queued.accumulator.variant)
            for queued in self._queue
        )
        return (accumulated_episodes + queued_episodes) / self._total_episodes

    def _report_progress_if_due(self) -> None:
        if time.perf_counter() < self._next_progress_time:
            return
        if self._on_progress:
            self._on_progress(self._estimate_progress(), self._get_results())
        self._next_progress_time = time.perf_counter() + PROGRESS_INTERVAL_SECONDS

    def _get_results(self) -> list[Result]:
        return [accumulator.get_result() for accumulator in self._accumulators]
