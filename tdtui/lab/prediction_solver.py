"""Solving in a worker the exact values that a prediction run measures its RMS error against.

A run solves them itself if it must, which delays every key. So the scheduler runs no work that
needs them until the worker has finished.
"""

from collections.abc import Sequence

from tdtui.lab import tasks
from tdtui.lab.result_cache import ResultCache
from tdtui.lab.timeline import Timeline


class PredictionSolver:
    """This gets the solutions that runs have deferred from `result_cache`."""

    def __init__(self, result_cache: ResultCache) -> None:
        self._result_cache = result_cache

    @property
    def progress(self) -> float | None:
        """The fraction done of the solve that is running, or None."""
        return self._result_cache.get_progress(tasks.compute_solution)

    def request_solutions(self, timelines: Sequence[Timeline]) -> None:
        """Give each of `timelines` its deferred solution if that is ready, or else request it."""
        for timeline in timelines:
            self._request_solution(timeline)

    def should_wait(self, timelines: Sequence[Timeline]) -> bool:
        """Request the solutions of `timelines`, and return whether a step must wait for one."""
        self.request_solutions(timelines)
        if not self._result_cache.is_pending(tasks.compute_solution):  # as after a worker's error
            return False
        return any(timeline.needs_solution for timeline in timelines)

    def _request_solution(self, timeline: Timeline) -> None:
        objective = timeline.deferred_objective
        if objective is None:
            return
        world = timeline.world
        solution = self._result_cache.get_or_request(
            tasks.compute_solution,
            world,
            objective,
            lambda: (world.source, world.start_step, objective),
            use_worker=True,
        )
        if solution:
            objective.store_solution(timeline.learner.model, solution)
            timeline.load_solution()
