"""The real app under Textual's Pilot, driven from ordinary test functions.

What a test reads is what Textual has painted: a widget that fails to refresh stays stale here.
"""

import asyncio
import time
from contextlib import AsyncExitStack
from contextvars import copy_context

from textual import events
from textual.geometry import Size
from textual.keys import _character_to_key

import tdtui
from tdtui.lab.state import Lab
from tdtui.terminal.screen_diff import ScreenDiff
from tdtui.ui.app import LabApp
from tdtui.world.loader import load_layout


class RecordingApp(LabApp):
    CSS_PATH = tdtui.__path__[0] + "/ui/lab.tcss"

    def __init__(self, lab, capabilities):
        super().__init__(lab, capabilities)
        self.painted = ScreenDiff(self.capabilities)

    def paint_rows(self, rows, size):
        self.painted.resize(*size)
        for y, spans in rows:
            self.painted.update_row(y, spans)


class LabDriver:
    def __init__(
        self, layout="pits", *, size=(80, 24), capabilities=None, overrides=None, **settings
    ):
        if isinstance(layout, Lab):
            assert not settings and not overrides, "a Lab already has its settings and overrides"
            self.lab = layout
        else:
            self.lab = Lab.from_world(load_layout(layout, overrides), settings)
        self._runner = asyncio.Runner()
        self._stack = AsyncExitStack()
        self._context = copy_context()
        self._size = size
        self.app = self._context.run(RecordingApp, self.lab, capabilities)
        self.controller, self.scheduler = self.app.controller, self.app.controller.scheduler

    def _run(self, coroutine):
        return self._runner.run(coroutine, context=self._context)

    def __enter__(self):
        self.pilot = self._run(self._stack.enter_async_context(self.app.run_test(size=self._size)))
        self.wait_until_idle()
        return self

    def __exit__(self, *_):
        with self._runner:
            self._run(self._stack.aclose())

    @property
    def timeline(self):
        return self.lab.timeline

    @property
    def cells(self):
        """The painted rows, each a list with the text and style of every column."""
        return self.app.painted.target_rows

    @property
    def text(self):
        return "\n".join("".join(text for text, _ in row) for row in self.cells)

    def send(self, *keys):
        """Deliver `keys` together, as a slow connection does, without waiting for their jobs."""

        async def deliver():
            for key in keys:
                if len(key) == 1:
                    name, character = _character_to_key(key), key
                else:
                    name, character = key, " " if key == "space" else None
                self.app.post_message(events.Key(name, character).set_sender(self.app))
            arrived = asyncio.Event()
            if self.app.call_later(arrived.set):
                await asyncio.wait([asyncio.ensure_future(arrived.wait())], timeout=2)

        self._run(deliver())

    def press(self, keys):
        """Press the space-separated `keys`, and wait after each until the app is idle."""
        for key in keys.split():
            self.send(key)
            self.wait_until(self._is_idle)
        return self.wait_until_idle()

    def run_action(self, action):
        """Run an action of the lab's screen, without the time that its menu takes to open."""
        self._run(self.app.run_action(action, self.app.lab_screen))
        return self.wait_until_idle()

    def type(self, text):
        self.send(*("space" if character == " " else character for character in str(text)))
        return self.press("enter")

    def _is_idle(self):
        return self.app.return_code is not None or (
            self.app.key_queue.is_idle and not self.scheduler.job
        )

    def wait_until_idle(self):
        """Wait until the keys and their work are done and painted, and return the screen."""
        self.wait_until(self._is_idle)
        return self.paint()

    def paint(self):
        for _ in range(2):  # one layout pass can request another
            if self.app.return_code is None:
                self._run(self.pilot.pause(0))
        return self.text

    def resize(self, width, height):
        async def resize():
            self.app.driver._size = width, height
            self.app.post_message(events.Resize(Size(width, height), Size(width, height)))

        self._run(resize())
        self.wait_until(lambda: self.app.painted.size == (max(width, 24), max(height, 6)))

    def wait_until(self, condition, timeout=45):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.app._exception is None, self.app._exception
            assert time.monotonic() < deadline, f"timed out at this screen:\n{self.text}"
            self._run(asyncio.sleep(0.001))

    def wait_for(self, text, timeout=45):
        self.wait_until(lambda: text in self.text, timeout)
        return self.paint()
