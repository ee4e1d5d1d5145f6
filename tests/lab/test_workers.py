"""Each kind of work has its own child process."""

import asyncio

import pytest

import tdtui
from tdtui.lab import tasks
from tdtui.lab.workers import WorkerKind, WorkerPool, WorkerStoppedError


def test_stopping_one_kind_does_not_cancel_another():
    world = tdtui.load("pits")
    pool = WorkerPool()

    def start_call(kind):
        arguments = (world.source, 0, world.settings)
        return asyncio.create_task(
            pool.call(kind, tasks.find_layout_warnings, *arguments, on_progress=lambda _: None)
        )

    async def run_both_calls():
        stopped_call = start_call(WorkerKind.ANALYSIS)
        other_call = start_call(WorkerKind.COMPILATION)
        await asyncio.sleep(0)  # both processes start
        pool.stop(WorkerKind.ANALYSIS)
        try:
            with pytest.raises(WorkerStoppedError):
                await stopped_call
            assert await other_call == []
        finally:
            pool.stop_all()

    asyncio.run(run_both_calls())
