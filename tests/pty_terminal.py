"""A terminal for tests and benchmarks: a command on a pseudo-terminal, shown on a pyte screen.

Nothing is read in the background. Output is taken in while a `wait...` or `read...` method runs.
"""

import ctypes
import fcntl
import math
import os
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

import pyte

KEYS = {
    "space": " ",
    "enter": "\r",
    "tab": "\t",
    "shift+tab": "\x1b[Z",
    "escape": "\x1b",
    "backspace": "\x7f",
    "delete": "\x1b[3~",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "home": "\x1b[H",
    "end": "\x1b[F",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    "f1": "\x1bOP",
    **{f"ctrl+{chr(96 + code)}": chr(code) for code in range(1, 27)},
}
_NOT_INHERITED = ("LC_", "TEXTUAL", "COLOR", "NO_COLOR", "TMUX", "STY", "COLUMNS", "LINES")
_PAUSE_AFTER_ESCAPE = 0.06  # seconds
_ALTERNATE_SCREEN = 1049 << 5  # as pyte numbers private modes


def drop_root_capabilities():
    """Call this before `exec`, so that file modes bind the command even if it runs as root."""
    if os.getuid() == 0:
        drop_capability, override_modes, read_anything = 24, 1, 2
        for capability in (override_modes, read_anything):
            assert ctypes.CDLL(None).prctl(drop_capability, capability, 0, 0, 0) == 0


class Terminal:
    """Use it in a `with` block, which ends the command if it is still running.

    `env` is laid over a UTF-8, 256-colour environment; None unsets a variable. With
    `answers=False` the terminal never reports its cursor's position.
    """

    def __init__(self, command, *, size=(80, 24), env=None, cwd=None, answers=True):
        self.screen = pyte.Screen(*size)
        self.output = bytearray()  # all that has been read
        self.last_output_time = None  # by time.monotonic(), before pyte spent any on it
        self._stream = pyte.ByteStream(self.screen)
        self._bytes_per_second = None
        self._link_buffer = 0
        self._in_transit = bytearray()
        self._link_time = 0.0
        if answers:
            self.screen.write_process_input = self.send
        self._master, self._slave = os.openpty()
        self._set_size(*size)
        self._modes_at_start = termios.tcgetattr(self._slave)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        variables = inherited | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | (env or {})
        self.start_time = time.monotonic()
        self.process = subprocess.Popen(
            command,
            env={name: str(value) for name, value in variables.items() if value is not None},
            cwd=cwd,
            preexec_fn=lambda: (os.login_tty(os.dup(self._slave)), drop_root_capabilities()),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.hang_up()
        self.process.wait()

    @property
    def lines(self):
        columns, rows = range(self.screen.columns), range(self.screen.lines)
        return ["".join([self.screen.buffer[y][x].data for x in columns]) for y in rows]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def is_restored(self):
        """Whether the line's modes, the screen, the cursor and the pen are as they began."""
        return (
            termios.tcgetattr(self._slave) == self._modes_at_start
            and os.get_blocking(self._slave)
            and _ALTERNATE_SCREEN not in self.screen.mode
            and self.screen.mode == pyte.Screen(1, 1).mode
            and self.screen.cursor.attrs == self.screen.default_char
        )

    def send(self, data):
        """Type text or bytes just as they are."""
        os.write(self._master, data.encode() if isinstance(data, str) else data)

    def press(self, *keys):
        """Press keys, each a character or a name in KEYS.

        They are sent in one write, except that a pause follows Escape: without one, Escape and the
        next key are the bytes of an Alt key.
        """
        pending = ""
        for key in keys:
            pending += key if len(key) == 1 else KEYS[key]
            if key == "escape":
                self.send(pending)
                self.pause_typing(_PAUSE_AFTER_ESCAPE)
                pending = ""
        if pending:
            self.send(pending)

    def pause_typing(self, seconds, timeout=20):
        """Wait until the command has read all input, and then for `seconds` more."""
        deadline = time.monotonic() + timeout
        time.sleep(0.005)  # the kernel queues input asynchronously
        while self._count_unread_bytes() and time.monotonic() < deadline:
            time.sleep(0.005)
        time.sleep(seconds)

    def _count_unread_bytes(self):
        return struct.unpack("i", fcntl.ioctl(self._slave, termios.FIONREAD, bytes(4)))[0]

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        self._set_size(columns, rows)

    def throttle(self, bits_per_second, *, buffer=2_000_000):
        """Show output no faster than this. Like sshd, the link takes `buffer` bytes at once."""
        self._bytes_per_second = bits_per_second / 8
        self._link_buffer = buffer

    @property
    def backlog(self):
        """The bytes that a throttled link has taken and not yet shown."""
        return len(self._in_transit)

    def hang_up(self):
        """Vanish, as when a connection drops."""
        if self._master is not None:
            os.close(self._master)
            os.close(self._slave)
            self._master = None

    def read_for(self, seconds):
        """Take in output for a time. Returns the number of bytes."""
        before = len(self.output)
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            self._read(remaining_seconds)
        return len(self.output) - before

    def read_until_quiet(self, quiet=0.15, timeout=20):
        """Take in output until none has come for `quiet` seconds. Returns the number of bytes."""
        before = len(self.output)
        deadline = time.monotonic() + timeout
        while self.read_for(quiet) or self._in_transit:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the output never stopped:\n{self.text}")
        return len(self.output) - before

    def wait_until(self, condition, timeout=20):
        """Take in output until `condition()` holds. Returns the seconds that took."""
        started = time.monotonic()
        while not condition():
            if time.monotonic() > started + timeout:
                raise TimeoutError(f"timed out after {timeout} s at this screen:\n{self.text}")
            self._read(0.01)
        return time.monotonic() - started

    def wait_for(self, text, timeout=20):
        """Wait until the screen shows this text. Returns the seconds that took."""
        return self.wait_until(lambda: text in self.text, timeout)

    def wait_for_exit(self, timeout=20, *, reading=True):
        """The exit status, as a shell would give it. `reading=False` is a stalled terminal."""
        if reading:
            self.wait_until(lambda: self.process.poll() is not None, timeout)
            while self._read(0.01) or self._in_transit:
                pass
        status = self.process.wait(timeout)
        return status if status >= 0 else 128 - status

    def _set_size(self, columns, rows):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def _read(self, timeout):
        capacity = max(self._link_buffer, 256) - self.backlog if self._bytes_per_second else 65536
        sources = [self._master] if self._master is not None and capacity > 0 else []
        was_idle = not self._in_transit
        if select.select(sources, [], [], timeout if was_idle else min(timeout, 0.002))[0]:
            with suppress(OSError):
                self._in_transit += os.read(self._master, min(capacity, 65536))
        now = time.monotonic()
        size = self.backlog
        if self._bytes_per_second:
            self._link_time = now if was_idle else self._link_time
            size = min(size, math.floor((now - self._link_time) * self._bytes_per_second))
            self._link_time += size / self._bytes_per_second
        if size:
            data = bytes(self._in_transit[:size])
            del self._in_transit[:size]
            self.last_output_time = now
            self.output += data
            self._stream.feed(data)
        return size
