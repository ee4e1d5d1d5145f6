"""A timeout for calls into a user's code, in whichever thread they run.

A daemon thread polls the calls in progress. How it stops one depends on the calling thread:

- The main thread gets a signal, which also interrupts a blocking call such as `time.sleep`.
- Any other thread gets an asynchronous exception, which it sees only when it runs Python code.
  If it stays blocked and `run_in_background` started it, its future fails in its place.
"""

import ctypes
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import FrameType, TracebackType
from typing import Any, TypeVar

from tdtui.signals import abandon_thread

# The limits count polls and processor time, so that time suspended by Ctrl+Z does not count.
CPU_TIMEOUT_SECONDS = 2
WAIT_TIMEOUT_SECONDS = 6
POLL_SECONDS = 0.25

# This signal is ignored by default and otherwise unused, so a late one does no harm.
_TIMEOUT_SIGNAL = getattr(signal, "SIGURG", None)
_DEBUGGER_MODULES = ("bdb", "pydevd")

T = TypeVar("T")
ErrorConverter = Callable[[BaseException], Exception]


class RuleTimeoutError(BaseException):
    """It is not an `Exception`, so that the user's own `except Exception` lets it through."""


@dataclass(eq=False, slots=True)
class _Call:
    convert_error: ErrorConverter
    cpu_start: float | None = None  # the process's CPU time at the first poll
    poll_count: int = 0
    timed_out: bool = False


_calls: dict[int, _Call] = {}  # by thread identifier


def call_with_timeout(
    function: Callable[..., T], arguments: dict[str, Any], convert_error: ErrorConverter
) -> T:
    """Return `function(**arguments)`.

    If it raises, exits or times out, raise what `convert_error` makes of that exception.
    """
    thread_id = threading.get_ident()
    _watch_thread(thread_id)
    try:
        try:
            _calls[thread_id] = _Call(convert_error)
            return function(**arguments)
        finally:
            _calls.pop(thread_id, None)
    except (Exception, SystemExit, RuleTimeoutError) as error:
        raise convert_error(error) from error


@cache
def _watch_thread(thread_id: int) -> None:
    """Prepare to stop calls in the current thread."""
    if _receives_signals(thread_id):
        signal.signal(signal.SIGURG, _handle_timeout_signal)
    _start_polling()


@cache
def _start_polling() -> None:
    threading.Thread(target=_poll_calls, daemon=True).start()


def _receives_signals(thread_id: int) -> bool:
    return _TIMEOUT_SIGNAL is not None and thread_id == threading.main_thread().ident


def _handle_timeout_signal(_number: int, _frame: FrameType | None) -> None:
    call = _calls.get(threading.get_ident())
    if call and call.timed_out:
        raise RuleTimeoutError


def _poll_calls() -> None:
    while True:
        time.sleep(POLL_SECONDS)
        for thread_id, call in _calls.copy().items():
            _check_call(thread_id, call)


def _check_call(thread_id: int, call: _Call) -> None:
    stack = _get_stack(thread_id)
    if call.cpu_start is None or any(map(_is_debugger_frame, stack)):
        call.cpu_start, call.poll_count = time.process_time(), 0
        return
    call.poll_count += 1
    if call.timed_out:  # the previous poll's exception has not stopped it
        abandon_thread(thread_id, call.convert_error(_create_timeout_error(stack)))
    cpu_seconds = time.process_time() - call.cpu_start
    if cpu_seconds > CPU_TIMEOUT_SECONDS or call.poll_count * POLL_SECONDS > WAIT_TIMEOUT_SECONDS:
        call.timed_out = True
        _interrupt_call(thread_id, call)


def _interrupt_call(thread_id: int, call: _Call) -> None:
    if _receives_signals(thread_id):
        signal.pthread_kill(thread_id, signal.SIGURG)
        return
    raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
    exception_type = ctypes.py_object(RuleTimeoutError)
    if _calls.get(thread_id) is call:
        raise_in_thread(ctypes.c_ulong(thread_id), exception_type)
    # Until some thread has received such an exception, a flag of the whole interpreter stays set,
    # and code under `sys.settrace` spins on it. Receiving one here clears the flag.
    with suppress(RuleTimeoutError):
        raise_in_thread(ctypes.c_ulong(threading.get_ident()), exception_type)
        time.sleep(0)


def _get_stack(thread_id: int) -> list[FrameType]:
    """Return the frames of a thread, innermost first."""
    innermost = sys._current_frames().get(thread_id)
    return [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []


def _is_debugger_frame(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in _DEBUGGER_MODULES


def _create_timeout_error(stack: list[FrameType]) -> RuleTimeoutError:
    """Return the error as if it had been raised in the innermost frame of `stack`."""
    entry = None
    for frame in stack:
        entry = TracebackType(entry, frame, frame.f_lasti, frame.f_lineno)
    return RuleTimeoutError().with_traceback(entry)


def _reset_after_fork() -> None:
    """The polling thread does not exist in a forked child."""
    _watch_thread.cache_clear()
    _start_polling.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
