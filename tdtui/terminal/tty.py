"""The terminal on standard input and output: its modes, and non-blocking reads and writes."""

import asyncio
import os
import re
import select
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

CURSOR_POSITION_QUERY = b"\x1b[6n"
_CURSOR_POSITION_REPORT = re.compile(rb"\x1b\[\d+;\d+R")

_STDIN = 0
_STDOUT = 1
_READ_SIZE = 4096  # bytes
_RELEASE_TIMEOUT = 0.9  # seconds for a slow terminal to accept the last output

_ENTER_APPLICATION_MODE = (
    b"\x1b[?1049h"  # switch to the alternate screen
    b"\x1b[?25l"  # hide the cursor
    b"\x1b[?7l"  # disable wrapping
    b"\x1b[?2004h"  # enable bracketed paste
    b"\x1b[?1000;1002;1003l"  # disable mouse reports
)
# Without an alternate screen, the next program's output starts wherever the cursor is left. So the
# cursor goes to the start of the last row, which is erased. An alternate screen discards both.
_LEAVE_APPLICATION_MODE = (
    b"\x1b[0m"  # reset the style
    b"\x1b[9999;1H\x1b[K"  # move to the last row and erase it
    b"\x1b[?2026l"  # end synchronized output
    b"\x1b[?2004l"  # disable bracketed paste
    b"\x1b[?7h"  # enable wrapping
    b"\x1b[?25h"  # show the cursor
    b"\x1b[?1049l"  # leave the alternate screen
)


class Tty:
    """Switches the terminal to and from raw mode, and does its I/O on the running event loop.

    It calls `on_input` with the bytes that it reads, `on_drained` when delayed output has all been
    written, and `on_hangup` when the terminal has disconnected.
    """

    def __init__(
        self,
        *,
        on_input: Callable[[bytes], None],
        on_drained: Callable[[], None],
        on_hangup: Callable[[], None],
    ) -> None:
        self.is_acquired = False
        self._on_input = on_input
        self._on_drained = on_drained
        self._on_hangup = on_hangup
        self._loop = asyncio.get_running_loop()
        self._original_attributes: list[Any] = []
        self._write_buffer = bytearray()

    @property
    def is_writable(self) -> bool:
        """Whether the terminal is acquired, and no earlier output is still buffered."""
        return self.is_acquired and not self._write_buffer

    def acquire(self) -> None:
        """Enter raw mode and the alternate screen. A background process stops here until `fg`."""
        try:
            termios.tcflow(_STDIN, termios.TCOON)  # waits for `fg`, and undoes a Ctrl+S
            if not self._original_attributes:
                self._original_attributes = termios.tcgetattr(_STDIN)
            tty.setraw(_STDIN, termios.TCSANOW)
        except termios.error:
            self._on_hangup()
            return
        self.is_acquired = True
        self._loop.add_reader(_STDIN, self._read_input)
        self.write(_ENTER_APPLICATION_MODE)

    def release(self, *, expects_cursor_report: bool) -> None:
        """Restore the terminal's original state, waiting only briefly if it is stalled.

        If `expects_cursor_report` is set, also wait for that report and discard it.
        """
        if not self.is_acquired:
            return
        self.is_acquired = False
        self._loop.remove_reader(_STDIN)
        self._loop.remove_writer(_STDOUT)
        deadline = time.monotonic() + _RELEASE_TIMEOUT
        with suppress(OSError, termios.error):
            if not _write_all(bytes(self._write_buffer) + _LEAVE_APPLICATION_MODE, deadline):
                # Drop the queued output, so the sequence fits and is there when reading resumes.
                termios.tcflush(_STDOUT, termios.TCOFLUSH)
                _write_nonblocking(_LEAVE_APPLICATION_MODE)
            if expects_cursor_report:
                _discard_cursor_report(deadline)
        self._write_buffer.clear()
        with suppress(termios.error):
            termios.tcflush(_STDIN, termios.TCIFLUSH)  # unread keys must not become shell commands
            termios.tcsetattr(_STDIN, termios.TCSANOW, self._original_attributes)

    def write(self, data: bytes) -> None:
        """Write `data` without blocking, and buffer the rest. A released terminal discards it."""
        if self.is_acquired:
            self._write_buffer += data
            self._flush_write_buffer()

    def _flush_write_buffer(self) -> None:
        try:
            written_count = _write_nonblocking(self._write_buffer)
            del self._write_buffer[:written_count]
        except OSError:
            self._loop.call_soon(self._on_hangup)
        if self._write_buffer:
            self._loop.add_writer(_STDOUT, self._resume_writing)

    def _resume_writing(self) -> None:
        self._loop.remove_writer(_STDOUT)
        self._flush_write_buffer()
        if not self._write_buffer:
            self._on_drained()

    def _read_input(self) -> None:
        try:
            with _use_nonblocking_mode(_STDIN):
                data = os.read(_STDIN, _READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._on_input(data)
        else:
            self._on_hangup()


def get_terminal_size() -> tuple[int, int]:
    """Return (columns, rows). COLUMNS and LINES are ignored, as a resize does not update them."""
    try:
        columns, rows = os.get_terminal_size(_STDOUT)
    except OSError:
        columns = rows = 0
    return columns or 80, rows or 24


def is_terminal_disconnected() -> bool:
    """Return whether standard input is no longer a terminal, as after a hangup."""
    return not os.isatty(_STDIN)


def is_foreground_process() -> bool:
    """Return whether this process is in the terminal's foreground process group."""
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def _use_nonblocking_mode(descriptor: int) -> Iterator[None]:
    """Set O_NONBLOCK only temporarily, because the shell and the editor share that flag."""
    was_blocking = os.get_blocking(descriptor)
    os.set_blocking(descriptor, False)
    try:
        yield
    finally:
        os.set_blocking(descriptor, was_blocking)


def _write_nonblocking(data: bytes | bytearray) -> int:
    """Write as much of `data` as the terminal accepts now, and return the byte count."""
    try:
        with _use_nonblocking_mode(_STDOUT):
            return os.write(_STDOUT, data)
    except BlockingIOError:
        return 0


def _write_all(data: bytes, deadline: float) -> bool:
    """Write `data`, and return whether that finished by `deadline`, a `time.monotonic` value."""
    while True:
        data = data[_write_nonblocking(data) :]
        if not data:
            return True
        if time.monotonic() > deadline:
            return False
        select.select([], [_STDOUT], [], 0.02)


def _discard_cursor_report(deadline: float) -> None:
    """Read up to the cursor position report, which would otherwise appear at the shell prompt."""
    received = b""
    while not _CURSOR_POSITION_REPORT.search(received):
        timeout = deadline - time.monotonic()
        if timeout <= 0:
            return
        readable, _, _ = select.select([_STDIN], [], [], timeout)
        if readable:
            data = os.read(_STDIN, _READ_SIZE)
            if not data:
                return
            received = received[-16:] + data  # the report may be split between reads
