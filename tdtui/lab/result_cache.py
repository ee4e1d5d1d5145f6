"""A cache of task results: computed in this process for a small world, otherwise by a worker."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from tdtui.analysis.exact.matrices import is_small_model
from tdtui.errors import InputError
from tdtui.lab.workers import WorkerKind, WorkerPool, WorkerStoppedError
from tdtui.lab.worlds import get_source_key
from tdtui.world.model import LayoutWorld

T = TypeVar("T")
Task = Callable[..., Any]
ArgumentFactory = Callable[[], tuple[Any, ...]]

IN_PROCESS_TIMEOUT_SECONDS = 0.2  # after this, the task uses the worker for that world
DEBOUNCE_SECONDS = 0.15  # a request must stay pending this long before the worker gets it
OBSOLETE_GRACE_SECONDS = 2  # a computation that is no longer requested may run this long
IDLE_TIMEOUT_SECONDS = 10  # after this, an idle worker is stopped to free its memory
MAX_RESULTS_PER_TASK = 4  # enough that flipping between algorithms solves nothing again


class Request(NamedTuple):
    """A request identifies one result of a task."""

    task: Task
    world_key: Hashable
    argument_key: Hashable


@dataclass
class Computation:
    """A computation is the request that the worker is running."""

    request: Request
    start_time: float = field(default_factory=monotonic)
    progress: float | None = None


class _InProcessTimeoutError(Exception):
    pass


class ResultCache:
    """The cache returns the results that it has, and queues requests for the others.

    `on_change` is called when a computation makes progress or ends, and `on_error` when it fails.
    """

    def __init__(
        self,
        worker_pool: WorkerPool,
        on_change: Callable[[], None],
        on_error: Callable[[InputError], None],
    ) -> None:
        self._worker_pool = worker_pool
        self._on_change = on_change
        self._on_error = on_error
        self._results: dict[Task, dict[Request, Any]] = defaultdict(dict)
        self._pending_requests: dict[Request, ArgumentFactory] = {}
        self._request_added = asyncio.Event()
        self._slow_tasks: set[tuple[Task, Hashable]] = set()  # each with its world's key
        self._computation: Computation | None = None

    def get_or_request(
        self,
        task: Callable[..., T],
        world: LayoutWorld,
        argument_key: Hashable,
        create_arguments: ArgumentFactory,
        *,
        use_worker: bool,
    ) -> T | None:
        """Return `task(*create_arguments())`, or None if it is not available yet.

        `world` and `argument_key` must determine the result. A missing result is computed at once
        if that is fast. Otherwise it is requested from the worker, if `use_worker` is True.
        """
        world_key = (get_source_key(world.source), world.start_step)
        request = Request(task, world_key, argument_key)
        results = self._results[task]
        is_fast = is_small_model(world.model.states) and (task, world_key) not in self._slow_tasks
        if request not in results and is_fast:
            try:
                result = task(*create_arguments(), progress=_create_timeout_check())
                self._store_result(request, result)
            except _InProcessTimeoutError:
                self._slow_tasks.add((task, world_key))
        if request not in results and use_worker:
            self._pending_requests[request] = create_arguments
            self._request_added.set()
        return results.get(request)

    def get_progress(self, task: Task) -> float | None:
        """Return the fraction done if the worker is running `task` and has reported progress."""
        if self._computation and self._computation.request.task is task:
            return self._computation.progress
        return None

    def is_pending(self, task: Task) -> bool:
        """Return whether a request for `task` is waiting for the worker or running in it."""
        return any(request.task is task for request in self._pending_requests)

    def clear_requests(self) -> None:
        """Clear the pending requests. Callers resubmit those that they still need."""
        self._pending_requests = {}

    def cancel_obsolete_computation(self) -> None:
        """Cancel the computation if it is no longer requested and its grace period is over."""
        computation = self._computation
        if computation is None or computation.request in self._pending_requests:
            return
        if monotonic() > computation.start_time + OBSOLETE_GRACE_SECONDS:
            self.cancel_computation()

    def cancel_computation(self) -> None:
        """Stop the worker, and discard what it was computing."""
        self._computation = None
        self._worker_pool.stop(WorkerKind.ANALYSIS)

    async def process_requests(self) -> None:
        """Send the pending requests to the worker one at a time, until cancelled."""
        while True:
            await self._wait_for_request()
            requests = list(self._pending_requests)
            await asyncio.sleep(DEBOUNCE_SECONDS)
            for request in requests:
                if request in self._pending_requests:
                    await self._compute_in_worker(request)

    async def _wait_for_request(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._request_added.wait(), IDLE_TIMEOUT_SECONDS)
        if not self._request_added.is_set():
            self._worker_pool.stop(WorkerKind.ANALYSIS)
            await self._request_added.wait()
        self._request_added.clear()

    async def _compute_in_worker(self, request: Request) -> None:
        computation = self._computation = Computation(request)

        def update_progress(fraction: float) -> None:
            computation.progress = fraction
            self._on_change()

        try:
            arguments = self._pending_requests[request]()
            result = await self._worker_pool.call(
                WorkerKind.ANALYSIS, request.task, *arguments, on_progress=update_progress
            )
            self._store_result(request, result)
        except WorkerStoppedError:
            pass
        except InputError as error:
            self._store_result(request, None)  # so that it is not requested again
            self._on_error(error)
        self._computation = None
        self._on_change()

    def _store_result(self, request: Request, result: Any) -> None:
        results = self._results[request.task]
        results[request] = result
        self._pending_requests.pop(request, None)
        while len(results) > MAX_RESULTS_PER_TASK:
            oldest_request = next(iter(results))
            del results[oldest_request]


def _create_timeout_check() -> Callable[[float], None]:
    """Return a progress callback that aborts its task after the in-process timeout."""
    deadline = monotonic() + IN_PROCESS_TIMEOUT_SECONDS

    def check_timeout(_fraction: float) -> None:
        if monotonic() > deadline:
            raise _InProcessTimeoutError

    return check_timeout
