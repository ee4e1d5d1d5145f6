"""Convert bytes from the terminal into Textual's events.

Textual's parser names the keys, but it turns a late or unknown escape sequence into letters, which
here are commands. So this module splits the input, and the parser gets one whole sequence at a
time.

ESC, `ESC [` and `ESC O` are ambiguous: each is a key (Escape, Alt+[, Alt+O) and also the prefix of
a sequence. If the input pauses after such a prefix, the next bytes continue it only if they form
the sequence of a known key. Otherwise they are typed keys.
"""

import asyncio
import codecs
import re
from collections.abc import Callable
from math import inf
from time import monotonic

from textual import constants, events
from textual.message import Message

from tdtui.terminal.textual_hooks import XTermParser

ESCAPE = b"\x1b"
PASTE_START = b"\x1b[200~"
PASTE_END = b"\x1b[201~"
SEQUENCE_TIMEOUT = 2  # seconds that the rest of a sequence may take on a stalled link
ALT_TIMEOUT = 0.025  # seconds; a character that follows ESC within this time was typed with Alt

_AMBIGUOUS_PREFIXES = (ESCAPE, b"\x1b[", b"\x1bO")
_SEQUENCE = re.compile(
    rb"""\x1b(
        \[M...              # a legacy mouse report, with three raw bytes
        | \[\[[A-E]         # a function key on the Linux console
        | \[[A-LN-Za-d]     # CSI without parameters
        | \[[0-?]+[$@-~]    # CSI with parameters; rxvt ends some with a dollar sign
        | O[\d;]*[A-Za-y]   # SS3
    )""",
    re.DOTALL | re.VERBOSE,
)
_INCOMPLETE_SEQUENCE = re.compile(rb"\x1b(\[M.{0,2}|\[\[|\[[0-?]*|O[\d;]*)?", re.DOTALL)
# Enough of a sequence to tell a cursor key, a function key or a report from typed text.
_KNOWN_SEQUENCE_START = re.compile(
    rb"\x1b(\[[A-HZ]|O[A-FHP-S]|\[\[[A-E]|\[<?\d+[;~]|\[M...)", re.DOTALL
)
# ESC and then Tab, Enter, Backspace, a character, or an arrow key (as rxvt and iTerm2 send it).
_ALT_KEY = re.compile(rb"\x1b([\t\r -\x7f]|[\xc2-\xf4][\x80-\xbf]*|\x1b[\[O][A-D])")
# Textual maps these to word left, word right, delete word and Shift+Tab.
_ALT_EDITING_KEYS = (b"\x1bb", b"\x1bf", b"\x1b\x7f", b"\x1b\t")


class InputParser:
    """Calls `on_event` with each key, paste or cursor report in the bytes given to `feed`."""

    def __init__(self, on_event: Callable[[Message], None]) -> None:
        self._on_event = on_event
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._buffer = b""
        self._paused_prefix = b""  # an ambiguous prefix after which the input paused
        self._is_escape_pending = False  # that prefix is ESC, and Escape is not yet emitted
        self._last_read_time = -inf
        self._timer: asyncio.TimerHandle | None = None

    def feed(self, data: bytes) -> None:
        """Emit the events that `data` completes, and buffer the remaining bytes."""
        if self._timer:
            self._timer.cancel()
        now = monotonic()
        pause_seconds = now - self._last_read_time
        self._last_read_time = now
        if pause_seconds > ALT_TIMEOUT:
            self._hold_ambiguous_prefix()
        if pause_seconds > SEQUENCE_TIMEOUT and not self._buffer.startswith(PASTE_START):
            self._release_prefix()
            self._buffer = b""
        self._buffer += data
        self._resolve_prefix()
        if not self._paused_prefix:
            self._emit_buffered_events()
        if self._buffer:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(constants.ESCAPE_DELAY, self._handle_timeout)

    def _handle_timeout(self) -> None:
        """Emit the keys that were waiting to see whether a sequence would follow."""
        if self._paused_prefix:
            self._release_prefix()
            self._emit_buffered_events()
        self._hold_ambiguous_prefix()
        self._emit_pending_escape()

    def _hold_ambiguous_prefix(self) -> None:
        """Move the buffer to `_paused_prefix` if it is exactly an ambiguous prefix."""
        if self._buffer in _AMBIGUOUS_PREFIXES:
            self._paused_prefix = self._buffer
            self._buffer = b""
            self._is_escape_pending = self._paused_prefix == ESCAPE

    def _resolve_prefix(self) -> None:
        """Join `_paused_prefix` to the buffer or release it, unless more bytes must decide."""
        if not self._paused_prefix:
            return
        joined = self._paused_prefix + self._buffer
        if _KNOWN_SEQUENCE_START.match(joined):
            self._paused_prefix = b""
            self._buffer = joined
            self._is_escape_pending = False
        elif not _INCOMPLETE_SEQUENCE.fullmatch(joined):
            self._release_prefix()

    def _release_prefix(self) -> None:
        """Treat `_paused_prefix` as a complete key. Alt+[ and Alt+O have no binding."""
        self._emit_pending_escape()
        self._paused_prefix = b""

    def _emit_pending_escape(self) -> None:
        if self._is_escape_pending:
            self._is_escape_pending = False
            self._on_event(events.Key("escape", "\x1b"))

    def _emit_buffered_events(self) -> None:
        while self._buffer and (byte_count := self._emit_first_event()):
            self._buffer = self._buffer[byte_count:]

    def _emit_first_event(self) -> int:
        """Emit what the buffer starts with. Return its byte count, or 0 if it is incomplete."""
        buffer = self._buffer
        if buffer.startswith(PASTE_START):
            text, terminator, _ = buffer[len(PASTE_START) :].partition(PASTE_END)
            if not terminator:
                return 0
            self._on_event(events.Paste(text.decode(errors="ignore").replace("\0", "")))
            return len(PASTE_START + text + PASTE_END)
        if sequence := _SEQUENCE.match(buffer):
            self._emit_parsed_events(sequence[0].decode("latin-1"))
            return sequence.end()
        if _INCOMPLETE_SEQUENCE.fullmatch(buffer):
            return 0
        if alt_key := _ALT_KEY.match(buffer):
            self._emit_alt_key(alt_key[0])
            return alt_key.end()
        if buffer.startswith(ESCAPE):
            self._on_event(events.Key("escape", "\x1b"))
            return 1
        text = buffer.partition(ESCAPE)[0]
        self._emit_parsed_events(self._decoder.decode(text))
        return len(text)

    def _emit_alt_key(self, sequence: bytes) -> None:
        """Emit `sequence` as one key that has no character, so that no text field inserts it."""
        if sequence in _ALT_EDITING_KEYS:
            self._emit_parsed_events(sequence.decode())
            return
        for event in XTermParser().feed(sequence[1:].decode(errors="replace")):
            if isinstance(event, events.Key):
                self._on_event(events.Key(f"alt+{event.key}", None))

    def _emit_parsed_events(self, text: str) -> None:
        """Emit the events that Textual's parser finds in plain `text` or in one whole sequence."""
        if not text:
            return
        try:
            parsed_events = list(XTermParser().feed(text))
        except (ValueError, OverflowError):  # a garbled key code
            return
        # The parser turns a long sequence that it does not know into one key for each character.
        if text.startswith("\x1b") and len(parsed_events) != 1:
            return
        for event in parsed_events:
            self._on_event(event)
