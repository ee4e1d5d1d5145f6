"""A replacement for Textual's driver that uses no threads and never blocks the event loop."""

import asyncio
import os
import signal
from dataclasses import replace
from time import monotonic

from textual import events
from textual.driver import Driver
from textual.message import Message

from tdtui.signals import install_signal_handler
from tdtui.terminal.flow_control import FrameSender
from tdtui.terminal.keyboard import InputParser
from tdtui.terminal.shutdown import HANGUP_EXIT_STATUS
from tdtui.terminal.textual_hooks import HookedApp
from tdtui.terminal.tty import CURSOR_POSITION_QUERY, Tty, get_terminal_size, is_foreground_process

# Like Greek letters and box lines, an arrow takes two columns on some East Asian terminals. The
# driver writes one at start-up, and switches to ASCII if the cursor has moved by two columns.
_AMBIGUOUS_WIDTH_CHARACTER = "→".encode()
_CURSOR_HOME = b"\x1b[H"
_CLEAR_SCREEN = b"\x1b[2J"
_RESUME_FALLBACK_SECONDS = 0.05


class TerminalDriver(Driver):
    """Connects `app` to the terminal, and handles resizing and job control."""

    def __init__(self, app: HookedApp, **_options: object) -> None:
        super().__init__(app, mouse=False, size=get_terminal_size())
        self.app = app
        self.loop = asyncio.get_running_loop()
        self._tty = Tty(
            on_input=InputParser(self._handle_input_event).feed,
            on_drained=lambda: self.frame_sender.flush_frame(),
            on_hangup=lambda: app.shutdown_manager.request_shutdown(HANGUP_EXIT_STATUS),
        )
        self.frame_sender: FrameSender = FrameSender(self._tty, app.capabilities)
        self._is_width_test_pending = True

    def start_application_mode(self) -> None:
        """Acquire the terminal for the first time, and test its width of ambiguous characters."""
        self.loop.add_signal_handler(signal.SIGWINCH, self._resize_and_repaint)
        self.loop.add_signal_handler(signal.SIGCONT, self.resume_application_mode)
        self.loop.add_signal_handler(signal.SIGTSTP, self.suspend_job)
        self._tty.acquire()
        sample = b"" if self.app.capabilities.ascii_only else _AMBIGUOUS_WIDTH_CHARACTER
        width_test = _CURSOR_HOME + sample + CURSOR_POSITION_QUERY
        self._tty.write(width_test + _CURSOR_HOME + _CLEAR_SCREEN)
        self.frame_sender.send_window.record_probe(monotonic())
        self._resize_and_repaint()

    def stop_application_mode(self) -> None:
        """Release the terminal, and discard the cursor position report if one is on its way."""
        send_window = self.frame_sender.send_window
        expects_report = self._tty.is_acquired and send_window.is_ack_expected(monotonic())
        self._tty.release(expects_cursor_report=expects_report)
        if expects_report:
            send_window.clear_probe()
            self._is_width_test_pending = False

    def resume_application_mode(self) -> None:
        """Acquire the terminal again and repaint it. During shutdown, only restore its modes."""
        if self.app.shutdown_manager.exit_status is None:
            self._tty.acquire()
            self._resize_and_repaint()
        elif is_foreground_process():  # an editor that was killed has not restored the terminal
            self._tty.acquire()
            self._tty.release(expects_cursor_report=False)

    def suspend_job(self) -> None:
        """Release the terminal, and stop the process group until the shell continues it."""
        self.stop_application_mode()
        with install_signal_handler(signal.SIGTSTP, signal.SIG_DFL):
            os.killpg(0, signal.SIGTSTP)  # the whole job, as the terminal itself would
        # Without job control the process does not stop, and no SIGCONT arrives to resume it.
        self.loop.call_later(_RESUME_FALLBACK_SECONDS, self._resume_if_released)

    def disable_input(self) -> None:
        """Do nothing, because `stop_application_mode` stops the input."""

    def write(self, data: str) -> None:
        """Write a bell or a clipboard sequence. Frames go through `frame_sender` instead."""
        self._tty.write(data.encode())

    def _resume_if_released(self) -> None:
        if not self._tty.is_acquired:
            self.resume_application_mode()

    def _resize_and_repaint(self) -> None:
        size = get_terminal_size()
        self.app.post_message(events.Resize.from_dimensions(size, None))
        self.frame_sender.resend_screen(size)

    def _handle_input_event(self, event: Message) -> None:
        if isinstance(event, events.CursorPosition):
            if self._is_width_test_pending and event.x > 1:
                self.app.set_capabilities(replace(self.app.capabilities, ascii_only=True))
                self.frame_sender.set_capabilities(self.app.capabilities)
            self._is_width_test_pending = False
            self.frame_sender.record_ack()
        elif isinstance(event, events.Key | events.Paste):
            self.app.post_message(event.set_sender(self.app))
