"""Running long work in short slices on the event loop, so it needs no locks and delays no key."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic

from tdtui.agent.kernel import should_compile
from tdtui.agent.training import UNLIMITED
from tdtui.errors import InputError
from tdtui.lab import navigation
from tdtui.lab.compiler import BackgroundCompiler
from tdtui.lab.state import Lab
from tdtui.lab.timeline import SlicedWork
from tdtui.lab.workers import WorkerPool

SPEEDS = (1, 3, 10, 30, 100, 300, 1000, 10_000, 100_000, None)  # steps a second; None is unlimited
MAX_BACKLOG_SECONDS = 0.1  # playback that falls further behind skips the steps that it missed

TURN_SECONDS = 0.002  # how long a job runs before the event loop gets a turn
FIRST_TURN_SECONDS = 0.008  # a job that ends in its first turn needs only one refresh
LONG_SECONDS = 0.5  # a key stops a job that is older than this, instead of waiting for it
KEY_DISPATCH_SECONDS = 0.004  # work is suspended this long for a key to reach its handler
KEY_PAINT_SECONDS = 0.012  # and this long afterwards, for its effect to be painted

FIRST_FRAME_DELAY_SECONDS = 0.12  # a job that ends sooner shows only its result
MIN_FRAME_SECONDS = 1 / 30
MAX_FRAME_SECONDS = 0.25
# Painting takes about twice as long as the refresh before it, and learning should get most time.
FRAME_TO_REFRESH_RATIO = 12

COMPILE_THRESHOLD_SECONDS = 0.25  # of continuous work, after which compilation is requested
COMPILE_WAIT_SECONDS = 0.3  # between the turns of a job that depends on a running compilation
LOAD_WAIT_SECONDS = 0.02  # between turns while a thread of this process runs Numba
SOLVE_WAIT_SECONDS = 0.02  # between checks while the runs wait for their exact values


@dataclass
class Job:
    """A job is sliced work with a `label` for the status line."""

    label: str
    work: SlicedWork
    is_file_write: bool = False  # any other job moves the runs
    progress: float | None = None  # the fraction that `work` yielded last
    start_time: float = field(default_factory=monotonic)

    @property
    def is_long_running(self) -> bool:
        """Whether the job has run for so long that a key should stop it."""
        return monotonic() > self.start_time + LONG_SECONDS


class Scheduler:
    """The scheduler runs one job at a time. With no job, it can play the visible runs.

    `on_progress` is called when a frame is due. `on_job_end` is called with the job and its error,
    if any, unless the job was cancelled. If playback fails, its job argument is None. The runs do
    not move while `should_wait` returns True.
    """

    def __init__(
        self,
        lab: Lab,
        worker_pool: WorkerPool,
        on_progress: Callable[[], None],
        on_job_end: Callable[[Job | None, InputError | OSError | None], None],
        should_wait: Callable[[], bool],
    ) -> None:
        self._lab = lab
        self._on_progress = on_progress
        self._on_job_end = on_job_end
        self._should_wait = should_wait
        self._wake_event = asyncio.Event()
        self.compiler = BackgroundCompiler(worker_pool, on_done=self._wake_event.set)

        self.job: Job | None = None
        self.is_playing = False
        self.speed: int | None = 10  # one of SPEEDS
        self.is_in_turn = False  # it stays True if a crash or a signal interrupts a turn

        self._frame_seconds = MIN_FRAME_SECONDS
        self._busy_seconds = 0.0  # time spent working, minus the waits in between
        self._playback_time = 0.0  # when the last played step was due
        self._next_frame_time = 0.0
        self._resume_time = 0.0  # no turn starts before this

    @property
    def is_waiting(self) -> bool:
        """Whether the job or the playback is waiting for the exact values of a run."""
        moves_runs = not self.job.is_file_write if self.job else self.is_playing
        return moves_runs and self._should_wait()

    def start(self, job: Job) -> None:
        """Cancel the current job, and run the first turn of `job` immediately."""
        self.cancel()
        self.job = job
        self._busy_seconds = 0.0
        self._next_frame_time = job.start_time + FIRST_FRAME_DELAY_SECONDS
        if not self.is_waiting:
            self._advance_job(job, FIRST_TURN_SECONDS)
        self._wake_event.set()

    def cancel(self) -> None:
        """Cancel the current job, if there is one."""
        if job := self.job:
            self.job = None
            job.work.close()

    def toggle_play(self) -> None:
        """Start or pause playback. The first step is due immediately."""
        self.is_playing = not self.is_playing
        self._playback_time = monotonic() - 1 / (self.speed or 1)
        self._wake_event.set()

    def change_speed(self, offset: int) -> None:
        """Move `offset` positions along SPEEDS, stopping at either end."""
        index = SPEEDS.index(self.speed) + offset
        self.speed = SPEEDS[max(0, min(len(SPEEDS) - 1, index))]
        self._wake_event.set()

    def adapt_frame_rate(self, refresh_seconds: float) -> None:
        """Set the time between frames from `refresh_seconds`, the duration of the last refresh."""
        frame_seconds = FRAME_TO_REFRESH_RATIO * refresh_seconds
        self._frame_seconds = min(MAX_FRAME_SECONDS, max(MIN_FRAME_SECONDS, frame_seconds))

    def defer_for_key(self) -> None:
        """Delay work briefly, because a key needs several turns of the event loop to arrive."""
        self._resume_time = max(self._resume_time, monotonic() + KEY_DISPATCH_SECONDS)

    @contextmanager
    def suspend_work(self) -> Iterator[None]:
        """Run no turns inside the block, nor until it is painted, unless it started a new job."""
        previous_job = self.job
        self._resume_time = math.inf
        try:
            yield
        finally:
            self._resume_time = monotonic()
            if self.job is None or self.job is previous_job:
                self._resume_time += KEY_PAINT_SECONDS
            self._wake_event.set()

    async def run(self) -> None:
        """Run turns whenever there is a job or playback, until cancelled."""
        while True:
            self._wake_event.clear()
            if not self.job and not self.is_playing:
                delay = math.inf
            else:
                delay = self._resume_time - monotonic()
                if delay <= 0:
                    delay = self._run_turn()
            await self._sleep_until_woken(delay)

    async def _sleep_until_woken(self, max_seconds: float) -> None:
        if max_seconds <= 0:
            # The event loop reads new input after it resumes this task. With a single yield, a key
            # that arrived during one turn would wait for the next turn too.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(None if max_seconds == math.inf else max_seconds):
                await self._wake_event.wait()

    def _run_turn(self) -> float:
        """Advance the job or the playback, and return the seconds until the next turn."""
        if self.is_waiting:
            return SOLVE_WAIT_SECONDS
        start_time = monotonic()
        delay = 0.0
        try:
            if self.job:
                self._advance_job(self.job, TURN_SECONDS)
            else:
                delay = self._advance_playback()
        except InputError as error:  # a user's rule failed during playback
            self.is_playing = False
            self.is_in_turn = False
            self._on_job_end(None, error)
            return 0.0

        now = monotonic()
        self._busy_seconds = max(0.0, self._busy_seconds + now - start_time - delay)
        if self._busy_seconds > COMPILE_THRESHOLD_SECONDS:
            for timeline in self._lab.visible_timelines:
                self.compiler.request_compilation(timeline.learner)
        if now >= self._next_frame_time:
            self._next_frame_time = now + self._frame_seconds
            self._on_progress()

        if self._is_waiting_for_compiler(now):
            return COMPILE_WAIT_SECONDS
        if self.compiler.is_thread_running:
            return max(delay, LOAD_WAIT_SECONDS)
        return delay

    def _is_waiting_for_compiler(self, now: float) -> bool:
        """Return whether the job will only finish compiled, so Numba should get the processor."""
        job = self.job
        if not (self.compiler.is_busy and job and job.progress):
            return False
        return should_compile(now - job.start_time, job.progress)

    def _advance_job(self, job: Job, max_seconds: float) -> None:
        """Run slices of `job` until `max_seconds` have passed or the job ends."""
        deadline = monotonic() + max_seconds
        job_error = None
        self.is_in_turn = True
        try:
            for fraction in job.work:
                job.progress = fraction
                if monotonic() > deadline or self.is_waiting:
                    self.is_in_turn = False
                    return
        except (InputError, OSError) as error:
            job_error = error
        self.job = None
        self.is_in_turn = False
        self._on_job_end(job, job_error)

    def _advance_playback(self) -> float:
        """Make the steps that are due, and return the seconds until the next one is."""
        if self.speed is None:
            self._play_steps(UNLIMITED)
            return 0.0
        now = monotonic()
        step_seconds = 1 / self.speed
        earliest_time = now - max(MAX_BACKLOG_SECONDS, step_seconds)
        self._playback_time = max(self._playback_time, earliest_time)
        due_step_count = int((now - self._playback_time) * self.speed + 1e-6)
        if due_step_count:
            self._playback_time += self._play_steps(due_step_count) / self.speed
        delay = self._playback_time + step_seconds - now
        return 0.0 if delay <= 0 else max(delay, MIN_FRAME_SECONDS)

    def _play_steps(self, max_steps: int) -> int:
        """Play one slice of each visible run, and return the fewest steps that any of them made."""
        self.is_in_turn = True
        step_count = min(
            navigation.play_slice(timeline, max_steps) for timeline in self._lab.visible_timelines
        )
        self.is_in_turn = False
        return step_count
