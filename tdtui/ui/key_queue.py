"""Dispatches keys to Textual one at a time, so that a burst has the same effect as slow typing.

Textual picks a key's target when the key arrives, at which time the previous key may not yet have
opened its dialog. So each key waits until all effects of the previous one are complete, including
the job that it started.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

from tdtui.lab.controller import Controller
from tdtui.lab.scheduler import Job

InputEvent = events.Key | events.Paste

# What a key does when it is pressed during a long-running job:
#   "navigation" keys, which move the runs, abort the job and are discarded;
#   "view" keys, which change only the display, run while the job continues;
#   "other" keys cancel the job, and then run.
KeyCategory = Literal["navigation", "view", "other"]

POLL_SECONDS = 0.003
DRAIN_TIMEOUT_SECONDS = 0.5
REQUIRED_IDLE_PASSES = 2


class KeyQueue:
    """Holds key and paste events, and posts each to the app once the previous one is handled."""

    def __init__(
        self, app: App[None], controller: Controller, classify_key: Callable[[str], KeyCategory]
    ) -> None:
        """Create an empty queue. `classify_key` takes Textual's name for a key."""
        self._target_app = app
        self._controller = controller
        self._classify_key = classify_key
        self._events: deque[InputEvent] = deque()
        self._has_work = asyncio.Event()
        self._dispatched_event: InputEvent | None = None
        self._interrupt_event: InputEvent | None = None  # the queued key that interrupts the job
        self._idle_screen: object = None  # the active screen when the app was last idle

    @property
    def is_idle(self) -> bool:
        """Whether every event has been dispatched and handled."""
        return not self._has_work.is_set()

    def should_enqueue(self, event: InputEvent) -> bool:
        """Return whether `event` is new input that must wait its turn. Ctrl+Z never waits."""
        is_new = not event.is_forwarded and event is not self._dispatched_event
        return is_new and _get_key_name(event) != "ctrl+z"

    def enqueue(self, event: InputEvent) -> None:
        """Append `event`, and record whether it interrupts the current job."""
        job = self._controller.scheduler.job
        is_interruptible = job is not None and job.is_long_running and not job.is_file_write
        if is_interruptible and self._classify_event(event) != "view":
            self._interrupt_event = event
        if self.is_idle:
            self._controller.has_write_failed = False
        self._events.append(event)
        self._has_work.set()

    async def run(self) -> None:
        """Dispatch events until cancelled."""
        while await self._has_work.wait():
            while self._events:
                await self._process_first_event()
            self._has_work.clear()

    async def _process_first_event(self) -> None:
        """Dispatch the first event, or sleep briefly if it must wait for the current job."""
        controller = self._controller
        job = controller.scheduler.job
        if controller.has_write_failed:
            self._discard_events()  # a key would clear the error message before it is read
            return
        if job and job.is_file_write:
            if job.is_long_running and self._find_last_event("escape"):
                self._discard_events()
                controller.abort_job()
            await asyncio.sleep(POLL_SECONDS)
            return
        if job and not self._can_dispatch_during(job):
            if job.is_long_running and self._interrupt_event is None:
                self._interrupt_event = self._find_interrupt_event()
            if self._interrupt_event is None:
                await asyncio.sleep(POLL_SECONDS)
                return
            controller.pause_runs()
        with controller.handle_key():
            await self._dispatch_event(self._events.popleft())

    def _can_dispatch_during(self, job: Job) -> bool:
        """Return whether the first event can be handled while `job` continues."""
        return (
            job.is_long_running
            and self._interrupt_event is None
            and self._classify_event(self._events[0]) == "view"
        )

    def _find_interrupt_event(self) -> InputEvent | None:
        """Return a key that was queued before the job became long-running and must stop it."""
        event = self._find_last_event("escape") or self._find_last_event("ctrl+c")
        # A q counts only at the front: later in the queue it may be part of a typed name.
        if event is None and _get_key_name(self._events[0]) == "q":
            return self._find_last_event("q")
        return event

    def _find_last_event(self, key: str) -> InputEvent | None:
        matches = (event for event in reversed(self._events) if _get_key_name(event) == key)
        return next(matches, None)

    def _classify_event(self, event: InputEvent) -> KeyCategory:
        return self._classify_key(_get_key_name(event))

    def _discard_events(self) -> None:
        self._events.clear()
        self._interrupt_event = None

    async def _dispatch_event(self, event: InputEvent) -> None:
        """Post `event` to the app, and wait until it has been handled.

        During an interrupt, navigation keys up to and including the interrupting one are discarded.
        """
        if self._target_app.screen is not self._idle_screen:
            await self._wait_until_app_idle()
        if self._interrupt_event is None or self._classify_event(event) != "navigation":
            self._dispatched_event = event
            self._target_app.post_message(event)
            await self._wait_until_app_idle()
        elif event is self._interrupt_event:
            self._controller.abort_job()
        if event is self._interrupt_event:
            self._interrupt_event = None
        if self._interrupt_event is None:
            self._controller.start_pending_job()

    async def _wait_until_app_idle(self) -> None:
        """Wait until no message is pending between the focused widget and the app."""
        app = self._target_app
        idle_passes = 0
        while idle_passes < REQUIRED_IDLE_PASSES and app.is_running:
            screen = app.screen
            focused = app.focused
            # The last two ancestors are the screen and the app.
            focused_widgets = focused.ancestors_with_self[:-2] if focused else []
            nodes = [*focused_widgets, *reversed(app.screen_stack), app]
            for node in nodes:
                await _drain_messages(node)
            # The command palette searches in a worker.
            is_searching = screen.is_modal and any(
                worker.node is screen and not worker.is_finished for worker in app.workers
            )
            if is_searching:
                await asyncio.sleep(POLL_SECONDS)
            is_busy = is_searching or any(node.message_queue_size for node in nodes)
            has_focus_moved = app.screen is not screen or app.focused is not focused
            idle_passes = 0 if is_busy or has_focus_moved else idle_passes + 1
        self._idle_screen = app.screen


def _get_key_name(event: InputEvent) -> str:
    """Return Textual's name for the key, or an empty string for a paste."""
    return event.key if isinstance(event, events.Key) else ""


async def _drain_messages(node: MessagePump) -> None:
    """Wait until `node` has handled the messages that are in its queue now."""
    drained = asyncio.Event()
    if node.call_later(drained.set):
        with suppress(TimeoutError):  # the node closed before it reached the callback
            async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
                await drained.wait()
