"""The one shutdown path of the app: save once, restore the terminal, and exit within a timeout."""

import asyncio
import atexit
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from tdtui.errors import InputError
from tdtui.files import remove_temporary_files
from tdtui.text import escape_control_characters

SIGNAL_EXIT_STATUS_BASE = 128  # a shell reports termination by signal N as 128 + N
HANGUP_EXIT_STATUS = SIGNAL_EXIT_STATUS_BASE + signal.SIGHUP
CRASH_EXIT_STATUS = 1
_INPUT_ERROR_EXIT_STATUS = 2

_EVENT_LOOP_TIMEOUT = 0.6  # seconds for the event loop to react to a signal
_EXIT_TIMEOUT = 1.2  # seconds for the process to exit by itself after saving

_TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class ShutdownManager:
    """Calls `save` and then `release_terminal` exactly once, however the app exits.

    `stop_app` must stop the app, and call `begin_shutdown`. Until `install_process_handlers` is
    called, as in a headless test, the manager neither handles signals nor ends the process.
    """

    def __init__(
        self,
        *,
        save: Callable[[], None],
        release_terminal: Callable[[], None],
        stop_app: Callable[[], None],
    ) -> None:
        self.exit_status: int | None = None  # set as soon as a shutdown is requested or begun
        self._save = save
        self._release_terminal = release_terminal
        self._stop_app = stop_app
        self._has_begun = False
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def _controls_process(self) -> bool:
        return self._loop is not None

    def install_process_handlers(self, loop: asyncio.AbstractEventLoop) -> None:
        """Make termination signals stop the app on `loop`, and its shutdown end the process."""
        self._loop = loop
        for signal_number in _TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self._handle_termination_signal)
        signal.signal(signal.SIGALRM, self._handle_event_loop_timeout)
        atexit.register(self._force_exit_if_threads_remain)

    def request_shutdown(self, exit_status: int) -> None:
        """Stop the app in the next iteration of the event loop, when its state is consistent."""
        if self.exit_status is not None:
            return
        self.exit_status = exit_status
        loop = self._loop or asyncio.get_running_loop()
        loop.call_soon_threadsafe(self._stop_app)
        if self._controls_process and not self._has_begun:
            signal.setitimer(signal.ITIMER_REAL, _EVENT_LOOP_TIMEOUT)

    def begin_shutdown(self, exit_status: int, error: BaseException | None = None) -> None:
        """Save and release the terminal unless already done, then print the traceback of `error`.

        The first `exit_status` is kept, except that one with an `error` replaces 0.
        """
        report = _format_traceback(error) if error else ""
        if self.exit_status is None or (error and self.exit_status == 0):
            self.exit_status = exit_status
        if not self._has_begun:
            self._has_begun = True
            report += self._try_save()
            if self._controls_process:
                self._start_exit_timer()
            self._release_terminal()
        if report and self._controls_process and sys.__stderr__:
            with suppress(OSError):  # the terminal may have disconnected
                print(escape_control_characters(report), end="", file=sys.__stderr__, flush=True)

    def _try_save(self) -> str:
        """Call `save`, and return its error message, or "" if it succeeded."""
        try:
            self._save()
        except Exception as error:
            if not self._controls_process:
                raise
            if isinstance(error, InputError):
                self.exit_status = self.exit_status or _INPUT_ERROR_EXIT_STATUS
                return f"tdtui: {error}\n"
            self.exit_status = self.exit_status or CRASH_EXIT_STATUS
            return _format_traceback(error)
        return ""

    def _start_exit_timer(self) -> None:
        # Python removes its signal handlers as it exits, and a pending SIGALRM would then be fatal.
        signal.setitimer(signal.ITIMER_REAL, 0)
        timer = threading.Timer(_EXIT_TIMEOUT, self._force_exit)
        timer.daemon = True
        timer.start()

    def _handle_termination_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        self.request_shutdown(SIGNAL_EXIT_STATUS_BASE + signal_number)

    def _handle_event_loop_timeout(self, _signal_number: int, _frame: FrameType | None) -> None:
        if not self._has_begun:
            self.begin_shutdown(CRASH_EXIT_STATUS)
            self._force_exit()

    def _force_exit_if_threads_remain(self) -> None:
        """Skip teardown, in which a thread in native code can crash and change the exit status."""
        other_threads = threading.enumerate()[1:]
        if any(not isinstance(thread, threading.Timer) for thread in other_threads):
            with suppress(OSError):
                sys.stdout.flush()
            self._force_exit()

    def _force_exit(self) -> None:
        remove_temporary_files()
        os._exit(self.exit_status or 0)


def _format_traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))
