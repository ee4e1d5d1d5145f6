"""The lab's child processes, in which long computations neither delay a key nor outlive the lab.

A child runs this module with `python -m`. It therefore imports little, and its messages are plain
tuples: a class defined here would be pickled as a member of `__main__`.
"""

import asyncio
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

from tdtui.errors import InputError, describe_error

T = TypeVar("T")

PROGRESS_INTERVAL_SECONDS = 0.08
CHILD_NICENESS = 5

# A child replies with (kind, payload): any number of progress messages, then a result or an error.
_PROGRESS = "progress"
_RESULT = "result"
_ERROR = "error"


class WorkerKind(Enum):
    """Each kind of work has its own process, so that it never waits for another kind."""

    ANALYSIS = auto()
    COMPILATION = auto()
    COMPARISON = auto()


class WorkerStoppedError(Exception):
    """This is raised by a call whose process was stopped on purpose."""


class WorkerPool:
    """The pool owns the lab's child processes, one for each `WorkerKind`, and routes all calls."""

    def __init__(self) -> None:
        self._workers = {kind: Worker() for kind in WorkerKind}

    async def call(
        self,
        kind: WorkerKind,
        function: Callable[..., T],
        *args: Any,
        on_progress: Callable[..., None],
    ) -> T:
        """Run `function` in the process for `kind`, as `Worker.call` describes.

        There must be at most one call of each kind at a time.
        """
        return await self._workers[kind].call(function, *args, on_progress=on_progress)

    def stop(self, kind: WorkerKind) -> None:
        """Kill the process for `kind`, which cancels its call. The next call starts a new one."""
        self._workers[kind].stop()

    def stop_all(self) -> None:
        """Kill all child processes."""
        for worker in self._workers.values():
            worker.stop()


class Worker:
    """A worker is one child process. It starts with the first call, and runs one at a time."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None

    async def call(
        self, function: Callable[..., T], *args: Any, on_progress: Callable[..., None]
    ) -> T:
        """Return `function(*args, progress=callback)`, computed in the child.

        The arguments of the child's `callback` are forwarded to `on_progress`. Raise
        WorkerStoppedError if `stop` is called meanwhile, and InputError if the child dies.
        """
        connection = self._connection or self._start_process()
        await self._transfer(connection, connection.send, (function, args))
        while True:
            kind, payload = await self._transfer(connection, connection.recv)
            if kind == _RESULT:
                return cast(T, payload)
            if kind == _ERROR:
                raise payload
            on_progress(*payload)

    async def _transfer(self, connection: Connection, method: Callable[..., T], *args: Any) -> T:
        """Call a blocking `method` of `connection` in a thread. Raise if the child has ended."""
        try:
            result = await asyncio.to_thread(method, *args)
        except (OSError, EOFError) as error:
            if self._connection is not connection:
                raise WorkerStoppedError from error
            self.stop()
            raise InputError("the calculation was killed, perhaps for lack of memory") from error
        if self._connection is not connection:
            raise WorkerStoppedError
        return result

    def stop(self) -> None:
        """Kill the child process, if there is one."""
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = None
        self._connection = None

    def _start_process(self) -> Connection:
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            # -P keeps files in the working directory from being imported as modules.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=child_socket.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._connection = Connection(parent_socket.detach())
        return self._connection


def _create_progress_sender(connection: Connection) -> Callable[..., None]:
    """Return a callback that sends its arguments at most once in each progress interval."""
    next_send_time = 0.0

    def send_progress(*args: Any) -> None:
        nonlocal next_send_time
        if time.monotonic() > next_send_time:
            next_send_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS
            connection.send((_PROGRESS, args))

    return send_progress


def _serve_calls() -> None:
    """Run the child's main loop. Its standard input is the socket to the parent."""
    connection = Connection(sys.stdin.fileno())
    calls: queue.SimpleQueue[tuple[Callable[..., Any], tuple[Any, ...]]] = queue.SimpleQueue()

    def receive_calls() -> None:
        try:
            while True:
                calls.put(connection.recv())
        finally:
            os._exit(0)  # the socket closes however the parent ends, even in the middle of a call

    os.nice(CHILD_NICENESS)
    threading.Thread(target=receive_calls, daemon=True).start()
    while True:
        function, args = calls.get()
        try:
            result = function(*args, progress=_create_progress_sender(connection))
            connection.send((_RESULT, result))
        except OSError as error:
            connection.send((_ERROR, InputError(describe_error(error))))
        except MemoryError:
            connection.send((_ERROR, InputError("there is not enough memory for this")))
        except Exception as error:
            connection.send((_ERROR, error))


if __name__ == "__main__":
    _serve_calls()
