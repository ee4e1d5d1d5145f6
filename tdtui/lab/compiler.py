"""Compiling a run's kernels in the background, while the lab continues to interpret them.

Compiling holds the GIL for seconds, which would delay every key. So a worker compiles into Numba's
cache, and a thread of this process only loads the result from there.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tdtui.agent.kernel import Kernel, find_cold_cache_directory
from tdtui.agent.learner import Learner
from tdtui.errors import InputError
from tdtui.lab.tasks import KernelSpec, build_kernel_examples, compile_run_kernels
from tdtui.lab.workers import WorkerKind, WorkerPool, WorkerStoppedError
from tdtui.signals import run_in_background

T = TypeVar("T")

LOCK_TIMEOUT_SECONDS = 30
GIL_SWITCH_SECONDS = 0.0003  # a key waits this long each time that it needs the GIL


class BackgroundCompiler:
    """This compiles the requested kernels one run at a time, and calls `on_done` after each."""

    def __init__(self, worker_pool: WorkerPool, on_done: Callable[[], None]) -> None:
        self._worker_pool = worker_pool
        self._on_done = on_done
        self._requested_kernels: set[Kernel] = set()
        self._pending_specs: asyncio.Queue[KernelSpec] = asyncio.Queue()
        self.is_busy = False
        self.is_thread_running = False  # whether Numba is competing for this process's GIL

    def request_compilation(self, learner: Learner) -> None:
        """Queue the kernels of `learner`, unless they are compiled or were requested before."""
        # Each kernel is tried only once, because it stays interpreted if Numba is disabled.
        if learner.is_compiled or learner.kernel in self._requested_kernels:
            return
        self._requested_kernels.add(learner.kernel)
        spec = KernelSpec(learner.settings, learner.model.actions, learner.model.states)
        self._pending_specs.put_nowait(spec)

    async def process_requests(self) -> None:
        """Compile the queued kernels, until cancelled."""
        while True:
            spec = await self._pending_specs.get()
            self.is_busy = True
            with suppress(WorkerStoppedError):
                await self._compile_and_load(spec)
            self.is_busy = False
            self._on_done()

    async def _compile_and_load(self, spec: KernelSpec) -> None:
        rule = spec.settings.rule
        if rule.is_user_defined:
            rule.interpreted_reason = await self._compile_in_worker(spec)
        else:
            await self._fill_shared_cache(spec)
        if not rule.interpreted_reason:
            await self._run_in_thread(lambda: compile_run_kernels(spec))

    async def _fill_shared_cache(self, spec: KernelSpec) -> None:
        """Compile under a file lock, so that labs that need the same kernel compile it once."""

        def find_cold_directory() -> Path | None:
            return find_cold_cache_directory(build_kernel_examples(spec))

        cache_directory = await self._run_in_thread(find_cold_directory)
        if cache_directory is None:
            return
        from filelock import AsyncFileLock

        with suppress(OSError):  # if locking fails or times out, the loading thread compiles
            async with AsyncFileLock(cache_directory / "compiling.lock", LOCK_TIMEOUT_SECONDS):
                if await self._run_in_thread(find_cold_directory):
                    await self._compile_in_worker(spec)

    async def _compile_in_worker(self, spec: KernelSpec) -> str:
        """Return why the rule cannot be compiled, or an empty string."""
        try:
            return await self._worker_pool.call(
                WorkerKind.COMPILATION, compile_run_kernels, spec, on_progress=lambda: None
            )
        except InputError:  # the loading thread compiles instead
            return ""
        finally:
            self._worker_pool.stop(WorkerKind.COMPILATION)

    async def _run_in_thread(self, function: Callable[[], T]) -> T:
        sys.setswitchinterval(GIL_SWITCH_SECONDS)
        self.is_thread_running = True
        try:
            return await asyncio.wrap_future(run_in_background(function))
        finally:
            self.is_thread_running = False
