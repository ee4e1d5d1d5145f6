"""The controller, which connects a lab to its background work and to whatever displays it."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple
from weakref import WeakSet

from tdtui.agent.user.rule import UserRule
from tdtui.analysis.run_report import RunReport
from tdtui.errors import InputError, describe_error
from tdtui.lab import navigation, tasks
from tdtui.lab.analyzer import Analyzer
from tdtui.lab.autosave import Autosave
from tdtui.lab.file_watcher import LayoutWatcher, RuleWatcher
from tdtui.lab.prediction_solver import PredictionSolver
from tdtui.lab.result_cache import ResultCache
from tdtui.lab.scheduler import Job, Scheduler
from tdtui.lab.state import Lab
from tdtui.lab.timeline import SlicedWork, Timeline
from tdtui.lab.workers import WorkerPool
from tdtui.world.model import LayoutWorld

Tone = Literal["muted", "good", "warning", "bad"]


class Notice(NamedTuple):
    """A notice is a message for the status line."""

    text: str
    tone: Tone = "muted"


class Controller:
    """The controller runs the background work of `lab`, and keeps its reports up to date.

    It does not depend on a screen. The app sets `on_refresh`, `can_paint` and `is_dialog_open`,
    and runs the coroutines from `create_services`. `resumed_path` is the autosave that the lab
    was loaded from, if any.
    """

    def __init__(self, lab: Lab, resumed_path: Path | None = None) -> None:
        # It is called after the reports were rebuilt.
        self.on_refresh: Callable[[], None] = lambda: None
        # Frames that only show progress are skipped while this returns False.
        self.can_paint: Callable[[], bool] = lambda: True
        # A dialog may reference the current world, so reloading waits while this returns True.
        self.is_dialog_open: Callable[[], bool] = lambda: False

        self.lab = lab
        self.autosave = Autosave(lab, resumed_path)
        self.worker_pool = WorkerPool()
        self.scheduler = Scheduler(
            lab, self.worker_pool, self._show_progress, self._handle_job_end, self._should_wait
        )
        self.layout_watcher = LayoutWatcher(lab)
        self.rule_watcher = RuleWatcher(lab)
        self.result_cache = ResultCache(self.worker_pool, self.schedule_refresh, self._show_error)
        self.analyzer = Analyzer(self.result_cache)
        self.prediction_solver = PredictionSolver(self.result_cache)

        self.notice: Notice | None = None  # cleared by the next key
        self.reports: dict[Timeline, RunReport[LayoutWorld]] = {}  # one for each visible run
        self.layout_warnings: list[str] = []
        self.has_write_failed = False

        self._is_refresh_scheduled = False
        self._is_handling_key = False
        self._is_closed = False
        self._interrupted_write_label = ""
        self._reported_divergences: WeakSet[Timeline] = WeakSet()

    # Starting and closing

    def create_services(self) -> list[Coroutine[None, None, None]]:
        """Return the coroutines that must run on the event loop while the lab is open."""
        return [
            self.scheduler.run(),
            self.scheduler.compiler.process_requests(),
            self.result_cache.process_requests(),
            self.layout_watcher.poll(self._can_reload, self.reload_world, self.schedule_refresh),
            self.rule_watcher.poll(self._can_reload, self._reload_rule, self.schedule_refresh),
            self.autosave.save_periodically(lambda text: self.show_notice(text, "bad")),
        ]

    def close(self) -> None:
        """Stop all work and save the lab. This is safe after a crash in the middle of a step."""
        self._is_closed = True
        job = self.scheduler.job
        self._interrupted_write_label = job.label if job and job.is_file_write else ""
        for timeline in self.lab.visible_timelines:
            timeline.has_partial_step = self.scheduler.is_in_turn
        # `Scheduler.cancel` would close the job's generator, which may still be executing.
        self.scheduler.job = None
        self.scheduler.is_playing = False
        self.worker_pool.stop_all()
        self.lab.cancel_relearning()
        self.autosave.close()

    def get_exit_messages(self) -> list[str]:
        """Return the lines to print after the screen has closed."""
        messages = []
        if self._interrupted_write_label:
            messages.append(f"tdtui: ended before it was done {self._interrupted_write_label}")
        return messages + self.autosave.get_exit_messages()

    # Refreshing the screen

    @property
    def active_report(self) -> RunReport[LayoutWorld]:
        """The report of the active run."""
        return self.reports.get(self.lab.timeline) or next(iter(self.reports.values()))

    @property
    def solve_progress(self) -> float | None:
        """The fraction done of the exact solve that is running, or None."""
        return self.result_cache.get_progress(tasks.solve_objective)

    @contextmanager
    def handle_key(self) -> Iterator[None]:
        """Suspend work while the block handles a key, and refresh once at its end."""
        self.notice = None
        self._is_handling_key = True
        try:
            with self.scheduler.suspend_work():
                yield
        finally:
            self._is_handling_key = False
            self.schedule_refresh()

    def schedule_refresh(self) -> None:
        """Schedule one refresh for all the changes in this iteration of the event loop."""
        if not self._is_refresh_scheduled:
            self._is_refresh_scheduled = True
            asyncio.get_running_loop().call_soon(self._refresh)

    def rebuild_reports(self) -> None:
        """Rebuild `reports` and `layout_warnings`, and request only the results that they need."""
        hide_answers = self.lab.preferences.hide_answers
        is_idle = self.scheduler.job is None
        self.result_cache.clear_requests()
        self.prediction_solver.request_solutions(self.lab.visible_timelines)
        self.reports = {
            timeline: self.analyzer.build_report(
                timeline, hide_answers=hide_answers, is_idle=is_idle
            )
            for timeline in self.lab.visible_timelines
        }
        self.layout_warnings = self.analyzer.request_layout_warnings(self.lab.timeline)
        self.result_cache.cancel_obsolete_computation()

    def _refresh(self) -> None:
        self._is_refresh_scheduled = False
        if self._is_closed or self._is_handling_key:
            return
        start_time = monotonic()
        self.rebuild_reports()
        self.on_refresh()
        self.scheduler.adapt_frame_rate(monotonic() - start_time)

    def _show_progress(self) -> None:
        if self.can_paint():
            self.schedule_refresh()

    # Notices

    def show_notice(self, text: str, tone: Tone = "muted") -> None:
        """Show `text` in the status line until the next key. An empty `text` clears the notice."""
        self.notice = Notice(text, tone) if text else None
        self.schedule_refresh()

    @contextmanager
    def catch_user_errors(self) -> Iterator[None]:
        """Show an InputError or OSError from the block as a notice, instead of raising it."""
        try:
            yield
        except (InputError, OSError) as error:
            self._show_error(error)

    def _show_error(self, error: InputError | OSError) -> None:
        self.show_notice(describe_error(error), "bad")

    def _report_divergence(self) -> None:
        """Warn once about each visible run whose replay did not reach a stored checkpoint."""
        for timeline in self.lab.visible_timelines:
            if timeline.verification.has_diverged and timeline not in self._reported_divergences:
                self._reported_divergences.add(timeline)
                if self.notice is None:
                    self.show_notice(timeline.describe_divergence(), "warning")

    # Jobs

    def start_job(self, label: str, work: SlicedWork, *, is_file_write: bool = False) -> None:
        """Pause playback, and run `work` instead of the current job."""
        self.scheduler.is_playing = False
        self.scheduler.start(Job(label, work, is_file_write))

    def start_pending_job(self, *, after_error: bool = False) -> None:
        """If no job is running, start relearning, or else replay a missing last update.

        With `after_error`, the replay is skipped, because it could fail in the same way.
        """
        self.schedule_refresh()
        if self.scheduler.job:
            return
        self._report_divergence()
        timelines = self.lab.visible_timelines
        if self.lab.needs_relearning:
            if not self.is_dialog_open():
                self.scheduler.start(Job("relearning", self.lab.relearn()))
        elif not after_error and any(map(navigation.is_last_update_missing, timelines)):
            work = navigation.run_interleaved(timelines, navigation.replay_last_update)
            self.scheduler.start(Job("stopping", work))

    def pause_runs(self) -> None:
        """Pause playback and cancel the job. Relearning resumes with `start_pending_job`."""
        self.scheduler.is_playing = False
        self.scheduler.cancel()

    def abort_job(self) -> None:
        """Cancel the job at the user's request. If it was relearning, roll that back."""
        job = self.scheduler.job
        experiment = self.lab.experiment
        self.pause_runs()
        if job and job.is_file_write:
            self.show_notice(f"Stopped {job.label}. Nothing was written.", "warning")
            return
        self.lab.cancel_relearning()
        text = "Stopped."
        if self.lab.experiment is not experiment:
            text += " The runs are as before the edit; X goes on in the edited world."
        self.show_notice(text)

    def _should_wait(self) -> bool:
        return self.prediction_solver.should_wait(self.lab.visible_timelines)

    def _handle_job_end(self, job: Job | None, error: InputError | OSError | None) -> None:
        if error:
            self.has_write_failed = job is not None and job.is_file_write
            self._show_error(error)
            if self.lab.needs_relearning:
                # The user's rule failed while relearning. The error is shown as that of its file.
                self.lab.cancel_relearning()
                self.rule_watcher.mark_loaded()
                self.rule_watcher.error = describe_error(error)
                self.notice = None
        self.start_pending_job(after_error=error is not None)

    # Reloading edited files

    def reload_world(self, world: LayoutWorld) -> None:
        """Replace the current world with its edited version `world`, and report the effect."""
        messages = [f"Loaded {world.name}."]
        if self.lab.experiment.is_equivalent_edit(world):
            self.lab.reload_equivalent_world(world)
            messages.append("The world is the same, so the runs stay.")
        else:
            self.scheduler.cancel()
            initial_table = self.lab.experiment.initial_table
            has_retained_tables = self.lab.reload_world(world)
            if has_retained_tables:
                messages.append("Kept the table.")
            else:
                messages += self._describe_relearning()
                if self.lab.keeps_table_on_edit and self.lab.undo_stack:
                    messages.append("The old table does not fit; X brings it back.")
                elif self.lab.experiment.initial_table is not initial_table:
                    messages.append("The initial table no longer fits, so values start at q0.")
        self.layout_watcher.mark_loaded()
        self.show_notice(" ".join([*messages, *world.notes]), "good")
        self.start_pending_job()

    def _reload_rule(self, rule: UserRule) -> None:
        self.scheduler.cancel()
        self.lab.reload_rule(rule)
        self.rule_watcher.mark_loaded()
        self.show_notice(" ".join([f"Loaded {rule.name}.", *self._describe_relearning()]), "good")
        self.start_pending_job()

    def _describe_relearning(self) -> list[str]:
        target = self.lab.timeline.relearn_target
        return [f"Relearned to episode {target:,}."] if target else []

    def _can_reload(self) -> bool:
        job = self.scheduler.job
        is_writing = job is not None and job.is_file_write
        return not is_writing and not self.is_dialog_open()
