"""Building a run's `RunReport`: its greedy path, the exact values, its errors and a diagnosis."""

from collections.abc import Hashable
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.policy import compute_greedy_mask
from tdtui.agent.rule import Rule
from tdtui.analysis.exact.matrices import is_small_model
from tdtui.analysis.exact.objective import MAX_AUTO_SOLVE_STATES, Objective
from tdtui.analysis.greedy_path import GreedyPath, find_greedy_path
from tdtui.analysis.run_report import MAX_PAIRS_PER_FRAME, ExactValues, RunReport, build_run_report
from tdtui.analysis.table_metrics import (
    TableMetrics,
)
from tdtui.lab import tasks
from tdtui.lab.result_cache import ResultCache
from tdtui.lab.timeline import Timeline
from tdtui.mdp import MDP
from tdtui.world.model import LayoutWorld, Source, World


class _CachedPath(NamedTuple):
    """`path` is valid in `mdp` while its searched states keep these greedy actions."""

    mdp: MDP
    path: GreedyPath
    greedy_mask: NDArray[np.bool_]


class _SolvingChoice(NamedTuple):
    """The user's latest choice of whether to solve, and the world that it applies to."""

    source: Source
    enabled: bool


class Analyzer:
    """The analyzer builds reports without blocking, from the results in `result_cache`.

    A `request_` method returns its result if that is available, and otherwise requests it.
    """

    def __init__(self, result_cache: ResultCache) -> None:
        self._result_cache = result_cache
        self._cached_paths: WeakKeyDictionary[Timeline, _CachedPath] = WeakKeyDictionary()
        self._solving_choice: _SolvingChoice | None = None

    def set_solving_enabled(self, world: LayoutWorld, *, enabled: bool) -> None:
        """Choose whether `world` is solved exactly, regardless of its size."""
        self._solving_choice = _SolvingChoice(world.source, enabled)

    def is_solving_enabled(self, world: LayoutWorld) -> bool:
        """Return whether the exact values of `world` are computed when they are requested."""
        if self._solving_choice and self._solving_choice.source is world.source:
            return self._solving_choice.enabled
        return world.model.states <= MAX_AUTO_SOLVE_STATES

    def request_exact_values(self, world: LayoutWorld, objective: Objective) -> ExactValues | None:
        """Return the exact values of `objective` in `world`, or None if they are not ready."""
        return self._result_cache.get_or_request(
            tasks.solve_objective,
            world,
            objective,
            lambda: (world.source, world.start_step, objective),
            use_worker=self.is_solving_enabled(world),
        )

    def request_layout_warnings(self, timeline: Timeline) -> list[str]:
        """Return the warnings about the run's world, or an empty list if they are not ready."""
        world = timeline.world
        settings = timeline.settings
        if settings.rule.evaluates_fixed_policy:  # the warnings concern the optimal policy
            return []
        warnings = self._result_cache.get_or_request(
            tasks.find_layout_warnings,
            world,
            (settings.gamma, settings.max_steps),
            lambda: (world.source, world.start_step, settings),
            use_worker=self.is_solving_enabled(world) or world.model.deterministic,
        )
        return warnings or []

    def build_report(
        self, timeline: Timeline, *, hide_answers: bool, is_idle: bool
    ) -> RunReport[LayoutWorld]:
        """Return the report of `timeline`, with no exact values if `hide_answers` is True.

        Expensive metrics of the table are requested only if `is_idle`, when no job changes it.
        """
        world = timeline.world
        learner = timeline.learner
        path = self._find_greedy_path(timeline)
        objective = Objective.from_settings(timeline.settings, timeline.episodes)
        exact = None if hide_answers else self.request_exact_values(world, objective)
        if exact is None:
            return build_run_report(world, learner, timeline.curve, path, objective)
        request_metrics = partial(self._request_table_metrics, timeline, exact, use_worker=is_idle)
        return build_run_report(
            world,
            learner,
            timeline.curve,
            path,
            objective,
            exact=exact,
            optimal=self._request_optimal_values(world, learner.rule, objective),
            get_metrics=cache(request_metrics),
            # On a deterministic map, the greedy path shows as much.
            with_returns=not (isinstance(world, World) and world.model.deterministic),
        )

    def _request_optimal_values(
        self, world: LayoutWorld, rule: Rule, objective: Objective
    ) -> ExactValues | None:
        """Return the optimal values if they apply to `rule` and need no second large solve."""
        if rule.evaluates_fixed_policy:
            return None
        if objective.is_optimal or is_small_model(world.model.states):
            return self.request_exact_values(world, Objective(objective.gamma))
        return None

    def _find_greedy_path(self, timeline: Timeline) -> GreedyPath:
        mdp = timeline.world.model
        preferences = timeline.learner.action_preferences
        cached = self._cached_paths.get(timeline)
        if cached and cached.mdp is mdp:
            greedy_mask = compute_greedy_mask(preferences[cached.path.searched_states])
            if np.array_equal(greedy_mask, cached.greedy_mask):
                return cached.path
        path = find_greedy_path(mdp, preferences)
        greedy_mask = compute_greedy_mask(preferences[path.searched_states])
        self._cached_paths[timeline] = _CachedPath(mdp, path, greedy_mask)
        return path

    def _request_table_metrics(
        self, timeline: Timeline, exact: ExactValues, *, use_worker: bool
    ) -> TableMetrics | None:
        learner = timeline.learner
        settings = timeline.settings

        def create_arguments() -> tuple[Any, ...]:
            return (
                timeline.world.source,
                timeline.world.start_step,
                settings,
                timeline.episodes,
                learner.q.copy(),
                learner.visits.copy(),
                exact.solution,
            )

        argument_key: Hashable
        if learner.q.size <= MAX_PAIRS_PER_FRAME and settings.has_uniform_epsilon:
            # Only the returns are read in this case, and they depend only on the greedy actions.
            argument_key = (settings, learner.epsilon, compute_greedy_mask(learner.q).tobytes())
        else:
            argument_key = (id(timeline), timeline.revision, settings, learner.position)
        return self._result_cache.get_or_request(
            tasks.evaluate_table,
            timeline.world,
            argument_key,
            create_arguments,
            use_worker=use_worker,
        )
