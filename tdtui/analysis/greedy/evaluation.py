"""The statistics of greedy episodes, by the cheapest method that suits each table.

1. A policy with no randomness needs one episode.
2. Otherwise, the distribution of the state is propagated, up to a limit on the work.
3. Under a long step limit, a small chain is instead solved by state reduction.
4. If its episodes can reach that step limit, it is squared.
5. Only a large chain that exceeds the work limit has its episodes sampled, which gives estimates.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.kernel import Kernel, compile_kernels, to_memoryviews
from tdtui.agent.sampling import hash_counter
from tdtui.agent.settings import Settings
from tdtui.agent.training import UNLIMITED
from tdtui.agent.types import Array, Floats, Integers
from tdtui.analysis.exact.matrices import MAX_SMALL_STATES
from tdtui.analysis.exact.progress import ProgressCallback, ProgressMeter
from tdtui.analysis.greedy.chain import NEGLIGIBLE_STEPS, ChainBuffers, allocate_chain_buffers
from tdtui.analysis.greedy.episodes import EpisodeSpec
from tdtui.analysis.greedy.kernels import (
    DETERMINISTIC,
    SAMPLED,
    SQUARED,
    EvaluationLimits,
    GreedyEvaluations,
    analyze_greedy_chains,
    record_greedy_paths,
    sample_greedy_policies,
)
from tdtui.analysis.greedy.reduction import ReductionBuffers, allocate_reduction_buffers
from tdtui.analysis.greedy.squaring import (
    Segment,
    build_one_step_segment,
    compute_moments_by_squaring,
    get_padded_size,
)
from tdtui.analysis.greedy_path import SearchBuffers, allocate_search_buffers
from tdtui.mdp import GOAL, MDP, Dynamics

MIN_PROPAGATED_STEPS = 100  # a chain with more edges than allow this many steps is not even built
MAX_STACKED_ENTRIES = 1 << 15  # of the matrices that are squared together; more leave the cache


KernelCall = tuple[Kernel, tuple[Any, ...]]  # a kernel and its arguments


# For each seed of a comparison, which sets `max_episodes` by the length of its runs.
SEED_LIMITS = EvaluationLimits(2_000_000, 100, False, max_episodes=1, step_budget=UNLIMITED)
# For a single table: first without Numba, and with it if that gives no exact result.
_INTERPRETED_LIMITS = EvaluationLimits(500_000, MAX_SMALL_STATES, True, 1, step_budget=20_000)
_COMPILED_LIMITS = EvaluationLimits(100_000_000, MAX_SMALL_STATES, True, 1000, 20_000_000)


class GreedyStatistics(NamedTuple):
    """Statistics of greedy episodes under the step limit: of one table, or arrays by run."""

    success_rate: Any  # the probability of reaching a goal; NaN if the world has none
    value: Any  # the expected discounted return
    return_mean: Any  # undiscounted
    return_std: Any
    is_sampled: Any  # whether they are estimates


def has_goal(mdp: MDP) -> bool:
    """Return whether any outcome of `mdp` is a goal."""
    return bool((mdp.events & GOAL).any())


def evaluate_greedy_policy(
    mdp: MDP, preferences: Floats, settings: Settings, progress: ProgressCallback | None = None
) -> GreedyStatistics:
    """Evaluate the policy that is greedy for `preferences[state, action]`, with ties at random.

    `settings` gives the discount, the step limit, and the seed of any sampled episodes.
    """
    tables = np.ascontiguousarray(preferences, np.float64)[None]

    def evaluate_table(evaluator: GreedyEvaluator) -> GreedyStatistics:
        rngs = np.array([hash_counter(settings.seed)], np.uint64)
        statistics = evaluator.compute_statistics(
            evaluator.evaluate_tables(tables, rngs, progress=progress)
        )
        return GreedyStatistics._make(array.item() for array in statistics)

    statistics = None
    if mdp.states <= _INTERPRETED_LIMITS.step_budget:  # otherwise one search could exceed it
        statistics = evaluate_table(GreedyEvaluator(mdp, settings, _INTERPRETED_LIMITS))
        if not statistics.is_sampled and not math.isnan(statistics.value):
            return statistics
    evaluator = GreedyEvaluator(mdp, settings, _COMPILED_LIMITS)
    if compile_kernels(evaluator.get_kernel_examples()):
        return evaluate_table(evaluator)
    return statistics or evaluate_table(GreedyEvaluator(mdp, settings, _INTERPRETED_LIMITS))


class GreedyEvaluator:
    """Evaluates tables of `mdp` within `limits`. A kernel runs compiled once it is ready.

    Another thread can set `stop_flag[0]` to cancel an evaluation.
    """

    def __init__(
        self, mdp: MDP, settings: Settings, limits: EvaluationLimits, stop_flag: Array = None
    ) -> None:
        self.mdp = mdp
        self._limits = limits
        self._spec = EpisodeSpec(
            float(settings.gamma), settings.max_steps, limits.max_episodes, limits.step_budget
        )
        self._stop_flag = np.zeros(1, np.bool_) if stop_flag is None else stop_flag
        self._has_goal = has_goal(mdp)
        self._search = allocate_search_buffers(mdp.states)
        max_edges = limits.max_work // min(MIN_PROPAGATED_STEPS, settings.max_steps)
        self._chain = allocate_chain_buffers(mdp.states, min(len(mdp.reward), max_edges))
        self._reduction = allocate_reduction_buffers(min(mdp.states, limits.max_squared_states))

    def get_kernel_examples(self, *, with_paths: bool = False) -> dict[Kernel, tuple[Any, ...]]:
        """Return the kernels to compile in advance, with example arguments.

        With paths, an MDP with no randomness needs the kernel for chains only if greedy actions
        tie. That kernel is then compiled on its first use.
        """
        tables = np.zeros((0, self.mdp.states, self.mdp.actions))
        runs = np.zeros(0, np.int64)
        evaluations = self._allocate_evaluations(0, with_paths)
        calls = [self._plan_sampling(tables, runs, evaluations, np.zeros(0, np.uint64))]
        if with_paths:
            calls.append(self._plan_path_search(tables, evaluations))
        mdp = self.mdp
        is_random = not mdp.deterministic or len(mdp.starts) > 1 or mdp.reward_std is not None
        if is_random or not with_paths:
            calls.append(self._plan_chain_analysis(tables, runs, evaluations, self._limits))
        return dict(calls)

    def evaluate_tables(
        self,
        tables: Floats,
        rngs: Array,
        *,
        with_paths: bool = False,
        progress: ProgressCallback | None = None,
    ) -> GreedyEvaluations:
        """Evaluate `tables[run, state, action]`. Sampling advances the counters `rngs[run]`."""
        evaluations = self._allocate_evaluations(len(tables), with_paths)
        all_runs = np.arange(len(tables))
        if with_paths:
            _call_kernel(*self._plan_path_search(tables, evaluations))
            initial_rngs = rngs.copy()
            _call_kernel(*self._plan_sampling(tables, all_runs, evaluations, rngs))
            evaluations.sampled_return[:] = evaluations.moments[:, 2]
            # A sample that drew no random number is already exact.
            self._analyze_chains(tables, np.flatnonzero(rngs != initial_rngs), evaluations)
        else:
            self._analyze_chains(tables, all_runs, evaluations)
            runs = np.flatnonzero(np.isin(evaluations.method, (DETERMINISTIC, SAMPLED)))
            _call_kernel(*self._plan_sampling(tables, runs, evaluations, rngs))
        self._square_chains(tables, evaluations, ProgressMeter(progress))
        return evaluations

    def compute_statistics(self, evaluations: GreedyEvaluations) -> GreedyStatistics:
        """Convert `evaluations` to statistics by run."""
        success_rate, value, mean, variance = evaluations.moments.T
        success_rate = np.where(success_rate > 1 - NEGLIGIBLE_STEPS, 1.0, success_rate)
        if not self._has_goal:
            success_rate.fill(np.nan)
        is_sampled = evaluations.method == SAMPLED
        return GreedyStatistics(success_rate, value, mean, np.sqrt(variance), is_sampled)

    def _allocate_evaluations(self, run_count: int, with_paths: bool) -> GreedyEvaluations:
        pair_count = self.mdp.states * self.mdp.actions if with_paths else 0
        return GreedyEvaluations(
            method=np.full(run_count, DETERMINISTIC),
            chain_size=np.zeros((run_count, 2), np.int64),
            moments=np.zeros((run_count, 4)),
            path_outcome=np.zeros(run_count, np.int64),
            move_count=np.zeros(run_count, np.int64),
            is_on_path=np.zeros((run_count, pair_count), np.bool_),
            sampled_return=np.zeros(run_count),
        )

    def _plan_path_search(self, tables: Floats, evaluations: GreedyEvaluations) -> KernelCall:
        return Kernel(record_greedy_paths, self.mdp.actions), (
            self.mdp.dynamics,
            tables,
            self._search,
            evaluations.path_outcome,
            evaluations.move_count,
            evaluations.is_on_path,
        )

    def _plan_sampling(
        self, tables: Floats, runs: Integers, evaluations: GreedyEvaluations, rngs: Array
    ) -> KernelCall:
        return Kernel(sample_greedy_policies, self.mdp.actions), (
            self.mdp.dynamics,
            tables,
            runs,
            self._search,
            evaluations.moments,
            rngs,
            self._spec,
            self._stop_flag,
        )

    def _plan_chain_analysis(
        self,
        tables: Floats,
        runs: Integers,
        evaluations: GreedyEvaluations,
        limits: EvaluationLimits,
    ) -> KernelCall:
        return Kernel(analyze_greedy_chains, self.mdp.actions), (
            self.mdp.dynamics,
            tables,
            runs,
            self._search,
            evaluations,
            self.mdp.start_probability,
            self._spec,
            limits,
            self._chain,
            self._reduction,
            self._stop_flag,
        )

    def _analyze_chains(
        self, tables: Floats, runs: Integers, evaluations: GreedyEvaluations
    ) -> None:
        if not len(runs) or self._stop_flag[0]:
            return
        kernel, arguments = self._plan_chain_analysis(tables, runs, evaluations, self._limits)
        if Kernel(sample_greedy_policies, self.mdp.actions).compiled:
            compile_kernels({kernel: arguments})
        _call_kernel(kernel, arguments)

    def _square_chains(
        self, tables: Floats, evaluations: GreedyEvaluations, meter: ProgressMeter
    ) -> None:
        """Fill the moments of the tables whose method is `SQUARED`."""
        runs_by_size = defaultdict(list)
        for run in np.flatnonzero(evaluations.method == SQUARED):
            runs_by_size[get_padded_size(evaluations.chain_size[run, 0])].append(run)
        for size, runs in runs_by_size.items():
            stack_length = max(1, MAX_STACKED_ENTRIES // size**2)
            for start in range(0, len(runs), stack_length):
                if self._stop_flag[0]:
                    return
                stacked_runs = runs[start : start + stack_length]
                evaluations.moments[stacked_runs] = compute_moments_by_squaring(
                    [self._build_segment(tables[run]) for run in stacked_runs],
                    self.mdp.start_probability,
                    self._spec.gamma,
                    self._spec.max_steps,
                    meter,
                )

    def _build_segment(self, q: Floats) -> Segment:
        # With these limits, the kernel only builds the chain.
        limits = self._limits._replace(prefers_squaring=True)
        evaluation = self._allocate_evaluations(1, with_paths=False)
        _call_kernel(*self._plan_chain_analysis(q[None], np.arange(1), evaluation, limits))
        return build_one_step_segment(self._chain, *evaluation.chain_size[0])


def _call_kernel(kernel: Kernel, arguments: tuple[Any, ...]) -> None:
    if compiled := kernel.compiled:
        compiled(*arguments)
    else:
        kernel.interpret(*map(_convert_buffers, arguments))


def _convert_buffers(argument: Any) -> Any:
    """Return a kernel's `argument` in the form that the interpreter indexes fastest."""
    if isinstance(argument, Dynamics | SearchBuffers | ChainBuffers | ReductionBuffers):
        return to_memoryviews(argument)
    if isinstance(argument, np.ndarray) and argument.dtype == np.uint64:
        return argument.data  # the generator needs Python's integers
    return argument
