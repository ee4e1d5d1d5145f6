"""Temporary signal handlers, and background threads that do not delay a signal."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object] | signal.Handlers

# Windows has no SIGHUP.
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]

_background_futures: dict[int, "Future[Any]"] = {}  # by thread identifier


@contextmanager
def install_signal_handler(number: int, handler: Handler) -> Iterator[None]:
    """Handle the signal `number` with `handler` until the block ends.

    Only the main thread receives signals, so this does nothing in any other.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous_handler)


@contextmanager
def install_termination_handler(handler: Handler) -> Iterator[None]:
    """Handle SIGTERM and SIGHUP with `handler`, unless they are already handled or ignored."""
    with ExitStack() as stack:
        for number in _TERMINATION_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.enter_context(install_signal_handler(number, handler))
        yield


def exit_on_termination() -> AbstractContextManager[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit` within the block, so that `finally` blocks run."""

    def raise_exit(number: int, _frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    return install_termination_handler(raise_exit)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay SIGINT until the block ends, so that Ctrl+C cannot leave inconsistent state."""
    received: list[int] = []
    try:
        with install_signal_handler(signal.SIGINT, lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(signal.SIGINT)


def run_in_background(work: Callable[[], T]) -> "Future[T]":
    """Run `work` on a daemon thread, which delays neither Ctrl+C nor the process's exit."""
    from concurrent.futures import Future, InvalidStateError

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_work() -> None:
        _background_futures[threading.get_ident()] = future
        with suppress(InvalidStateError):  # the thread was abandoned
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
        _background_futures.pop(threading.get_ident(), None)

    threading.Thread(target=run_work, daemon=True).start()
    return future


def abandon_thread(thread_id: int, error: Exception) -> None:
    """Fail the future of a blocked `run_in_background` thread. Ignore any other thread."""
    from concurrent.futures import InvalidStateError

    if future := _background_futures.pop(thread_id, None):
        with suppress(InvalidStateError):  # the work has just ended
            future.set_exception(error)
