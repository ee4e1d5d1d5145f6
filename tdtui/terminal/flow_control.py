"""Decide when frames are sent, so that a slow link never queues much output.

A successful write proves nothing, since sshd buffers megabytes. So there are two limits:

- `TokenBucket` keeps to a rate that a 256 kbit/s link can carry.
- `SendWindow` limits unacknowledged bytes. Its probe is a cursor position query, and the terminal's
  report is the acknowledgement. That is exact on any link, unless a multiplexer sends the report.

`FrameSender` applies both. Every `now` is a `time.monotonic` value.
"""

import asyncio
import math
import os
from collections.abc import Iterable
from time import monotonic

from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.terminal.screen_diff import RowSpan, ScreenDiff
from tdtui.terminal.tty import CURSOR_POSITION_QUERY, Tty, get_terminal_size

_BYTES_PER_SECOND = 24_000  # three quarters of 256 kbit/s, which leaves room for SSH's overhead
_KEY_BURST_BYTES = 6_000  # how far the responses to a held key may exceed that rate
_KEY_RESPONSE_SECONDS = 0.3  # a frame this soon after a key counts as its response
_KEY_REPEAT_SECONDS = 0.12  # keys closer together than this count as a held key
_PRIORITY_FRAMES_PER_KEY = 3  # a key that opens a dialog causes several frames
_MAX_UNMONITORED_DEBT_SECONDS = 1.0  # charged for a priority frame on a link of unknown speed

_MIN_WINDOW_BYTES = 6_000
_WINDOW_SECONDS = 0.2  # a faster link may queue as much as it carries in this time
_PROBE_INTERVAL_BYTES = 2_000
_ACK_TIMEOUT = 3.0  # seconds without an acknowledgement, after which only the token bucket applies
_FIRST_ACK_TIMEOUT = 0.3  # seconds; the terminal may not support the query at all
_MIN_ROUND_TRIP_SECONDS = 1e-4

_SYNCHRONIZED_OUTPUT = b"\x1b[?2026h%b\x1b[?2026l"  # the terminal displays the content atomically
_MAX_UNSYNCHRONIZED_BYTES = 1000  # a frame of up to this size arrives in one piece anyway
_MIN_LAYOUT_WIDTH = 24
_MIN_LAYOUT_HEIGHT = 6


class TokenBucket:
    """A rate limiter that may go into debt, so that a frame of any size is sent whole.

    A key press grants priority frames, which are sent despite the debt.
    """

    def __init__(self) -> None:
        self._debt_end_time = -math.inf
        self._last_key_time = -math.inf
        self._priority_frame_count = 0
        self._is_link_monitored = False
        self._max_debt_seconds = math.inf  # the most that the current frame can incur

    def record_key(self, now: float, *, is_link_monitored: bool) -> None:
        """Grant priority frames for a key, and more if a `SendWindow` monitors the link."""
        if is_link_monitored:
            self._priority_frame_count = _PRIORITY_FRAMES_PER_KEY
        else:
            is_key_held = now - self._last_key_time < _KEY_REPEAT_SECONDS
            self._priority_frame_count = 0 if is_key_held else 1
        self._is_link_monitored = is_link_monitored
        self._last_key_time = now

    def is_in_debt(self, now: float) -> bool:
        """Return whether more bytes have been sent than the rate allows by `now`."""
        return now < self._debt_end_time

    def get_frame_delay(self, now: float) -> float:
        """Return the seconds until the next frame may start."""
        delay = self._debt_end_time - now
        if self._is_key_recent(now):
            if self._priority_frame_count:
                return 0
            delay -= _KEY_BURST_BYTES / _BYTES_PER_SECOND
        return max(delay, 0)

    def start_frame(self, now: float) -> None:
        """Begin a frame. A priority frame's debt is capped, so it delays animation only briefly."""
        if self._priority_frame_count and self._is_key_recent(now):
            self._priority_frame_count -= 1
            self._max_debt_seconds = (
                _WINDOW_SECONDS if self._is_link_monitored else _MAX_UNMONITORED_DEBT_SECONDS
            )
        else:
            self._max_debt_seconds = math.inf

    def consume_bytes(self, byte_count: int, now: float) -> None:
        """Charge `byte_count` bytes of the current frame."""
        uncapped_end_time = max(self._debt_end_time, now) + byte_count / _BYTES_PER_SECOND
        capped_end_time = min(uncapped_end_time, now + self._max_debt_seconds)
        self._debt_end_time = max(self._debt_end_time, capped_end_time)

    def _is_key_recent(self, now: float) -> bool:
        return now - self._last_key_time < _KEY_RESPONSE_SECONDS


class SendWindow:
    """Limits the bytes that the terminal has not acknowledged. One probe is pending at a time."""

    def __init__(self) -> None:
        self._probe_time: float | None = None  # None if no probe is pending
        self._has_received_ack = False
        self._window_bytes: float = _MIN_WINDOW_BYTES
        self._bytes_before_probe = 0  # those that the pending probe will acknowledge
        self._bytes_with_probe = 0  # the part of them that was in the same write as the probe
        self._bytes_after_probe = 0

    def is_monitoring(self, now: float) -> bool:
        """Return whether the terminal has acknowledged a probe, and no later one has timed out."""
        has_timed_out = self._probe_time is not None and now - self._probe_time >= _ACK_TIMEOUT
        return self._has_received_ack and not has_timed_out

    def is_ack_expected(self, now: float) -> bool:
        """Return whether a probe is pending and has not timed out."""
        timeout = _ACK_TIMEOUT if self._has_received_ack else _FIRST_ACK_TIMEOUT
        return self._probe_time is not None and now - self._probe_time < timeout

    def get_available_bytes(self, now: float) -> float:
        """Return how many more bytes may be sent: negative if over, infinite if not monitoring."""
        if not self.is_monitoring(now):
            return math.inf
        # A fast link gets one large write at a time, because it may have become slow.
        window_bytes = self._window_bytes if self._probe_time is None else _MIN_WINDOW_BYTES
        return window_bytes - self._bytes_before_probe - self._bytes_after_probe

    def record_write(self, byte_count: int, now: float) -> bool:
        """Count a write of `byte_count` bytes. Return whether the caller must append a probe."""
        self._bytes_after_probe += byte_count
        if self._probe_time is not None or self._bytes_after_probe < _PROBE_INTERVAL_BYTES:
            return False
        self.record_probe(now)
        self._bytes_with_probe = byte_count
        return True

    def record_probe(self, now: float) -> None:
        """Record that a probe was sent after all the bytes counted so far."""
        self._probe_time = now
        self._bytes_before_probe = self._bytes_after_probe
        self._bytes_with_probe = 0
        self._bytes_after_probe = 0

    def record_ack(self, now: float) -> None:
        """Complete the pending probe, and size the window by the rate that it measured."""
        if self._probe_time is None:
            return
        round_trip_seconds = max(now - self._probe_time, _MIN_ROUND_TRIP_SECONDS)
        min_bytes_per_second = self._bytes_with_probe / round_trip_seconds
        self._window_bytes = max(_MIN_WINDOW_BYTES, min_bytes_per_second * _WINDOW_SECONDS)
        self._has_received_ack = True
        self.clear_probe()

    def clear_probe(self) -> None:
        """Stop waiting for the pending probe, and treat the bytes before it as delivered."""
        self._probe_time = None
        self._bytes_before_probe = 0


def get_layout_size(terminal_size: tuple[int, int]) -> tuple[int, int]:
    """Return the (width, height) at which to lay out the app on a terminal of `terminal_size`.

    Textual's widgets can crash at a size of zero, so a tiny terminal shows a cropped screen.
    """
    width, height = terminal_size
    return max(width, _MIN_LAYOUT_WIDTH), max(height, _MIN_LAYOUT_HEIGHT)


class FrameSender:
    """Sends the latest frame as soon as flow control allows, and drops intermediate frames."""

    def __init__(self, tty: Tty, capabilities: TerminalCapabilities) -> None:
        term = os.environ.get("TERM", "")
        self.send_window = SendWindow()
        self._token_bucket = TokenBucket()
        self._tty = tty
        self._terminal_size = get_terminal_size()
        # A multiplexer acknowledges probes itself, however far behind the outer terminal is.
        self._is_multiplexed = term.startswith(("screen", "tmux")) or "TMUX" in os.environ
        self._supports_bce = not term.startswith("screen")
        self._pending_rows: set[int] = set()  # the unsent rows of the current frame
        self._row_send_times: dict[int, float] = {}
        self._retry_timer: asyncio.TimerHandle | None = None
        self.set_capabilities(capabilities)

    @property
    def can_send_frame(self) -> bool:
        """Whether a new frame would be sent without delay."""
        return (
            self._tty.is_writable
            and not self._screen_diff.dirty_rows
            and not self._token_bucket.is_in_debt(monotonic())
        )

    def set_capabilities(self, capabilities: TerminalCapabilities) -> None:
        """Start with an empty screen for `capabilities`. Textual must then composite all of it."""
        self._screen_diff = ScreenDiff(capabilities, supports_bce=self._supports_bce)

    def submit_frame(
        self, rows: Iterable[tuple[int, list[RowSpan]]], size: tuple[int, int]
    ) -> None:
        """Apply `rows`, as (y, spans), to a target screen of `size`, and send what is allowed."""
        self._screen_diff.resize(*size)
        for y, spans in rows:
            self._screen_diff.update_row(y, spans)
        self.flush_frame()

    def resend_screen(self, terminal_size: tuple[int, int]) -> None:
        """Send every row again, once Textual has laid out the screen for `terminal_size`."""
        self._terminal_size = terminal_size
        self._screen_diff.invalidate()
        self._pending_rows.clear()
        self.record_key()  # the user is waiting for this, as for the response to a key
        self.flush_frame()

    def record_key(self) -> None:
        """Give priority to the frames that respond to a key press."""
        now = monotonic()
        is_link_monitored = self.send_window.is_monitoring(now) and not self._is_multiplexed
        self._token_bucket.record_key(now, is_link_monitored=is_link_monitored)

    def record_ack(self) -> None:
        """Handle a cursor position report, and send the rows that were waiting for it."""
        self.send_window.record_ack(monotonic())
        self._write_with_probe(b"")  # the bytes sent meanwhile may need a new probe
        self.flush_frame()

    def flush_frame(self) -> None:
        """Send as many changed rows as flow control allows, and schedule a retry for the rest."""
        if self._retry_timer:
            self._retry_timer.cancel()
        _, terminal_height = self._terminal_size
        dirty_rows = self._screen_diff.dirty_rows
        dirty_rows.difference_update(range(terminal_height, _MIN_LAYOUT_HEIGHT))  # cropped rows
        self._pending_rows &= dirty_rows
        if not dirty_rows or not self._tty.is_writable:
            return
        if self._screen_diff.size != get_layout_size(self._terminal_size):
            return  # Textual has not yet laid out the screen at the new size

        now = monotonic()
        available_bytes = self.send_window.get_available_bytes(now)
        if available_bytes > 0:
            if dirty_rows != self._pending_rows and not self._token_bucket.get_frame_delay(now):
                self._token_bucket.start_frame(now)
                self._pending_rows = set(dirty_rows)
            self._send_pending_rows(available_bytes, now)
        if dirty_rows:
            self._schedule_retry(now)

    def _schedule_retry(self, now: float) -> None:
        if self.send_window.get_available_bytes(now) > 0:
            delay = self._token_bucket.get_frame_delay(now)
        else:
            delay = _ACK_TIMEOUT  # an acknowledgement ends this wait early
        self._retry_timer = asyncio.get_running_loop().call_later(delay, self.flush_frame)

    def _send_pending_rows(self, available_bytes: float, now: float) -> None:
        terminal_width, _ = self._terminal_size
        output = b""
        # Least recently sent first: if only some rows fit, one that seldom changes is the most
        # informative, and no row starves.
        for y in sorted(self._pending_rows, key=lambda y: (self._row_send_times.get(y, 0), y)):
            output += self._screen_diff.flush_row(y, max_columns=terminal_width)
            self._pending_rows.remove(y)
            self._row_send_times[y] = now
            if len(output) >= available_bytes:
                break
        self._token_bucket.consume_bytes(len(output), now)
        if len(output) > _MAX_UNSYNCHRONIZED_BYTES:
            output = _SYNCHRONIZED_OUTPUT % output
        self._write_with_probe(output)

    def _write_with_probe(self, data: bytes) -> None:
        """Write `data`, followed by a probe if one is due."""
        if self.send_window.record_write(len(data), monotonic()):
            data += CURSOR_POSITION_QUERY
        if data:
            self._tty.write(data)
