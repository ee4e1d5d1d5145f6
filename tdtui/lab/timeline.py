"""One algorithm's run, which can move backwards as well as forwards.

The learner is deterministic, so a run is fully described by its initial world and settings and a
script of the user's changes. `ScriptPlayer` plays such a script forwards. `Timeline` adds
checkpoints, and reaches an earlier step by restoring one and replaying from it.
"""

import time
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Generator
from copy import copy
from dataclasses import replace
from operator import attrgetter
from typing import Self, TypeAlias

import numpy as np

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.learner import MAX_EPISODES_PER_CALL, NO_BREAKPOINT
from tdtui.agent.settings import Settings
from tdtui.agent.step_record import StepRecord
from tdtui.agent.training import UNLIMITED
from tdtui.agent.types import FORCED, NO_ACTION, Breakpoint, Transition
from tdtui.analysis.learners import create_learner
from tdtui.errors import InputError
from tdtui.lab.checkpoints import (
    ACTIVE_LIMITS,
    INACTIVE_LIMITS,
    Checkpoint,
    CheckpointLimits,
    Verification,
    matches_checkpoint,
    prune_checkpoints,
)
from tdtui.lab.script import Change, ScriptPlayer, ValueEdit
from tdtui.lab.value_history import ValueHistory
from tdtui.world.model import Source

# Long work is a generator that yields after each short slice: the fraction done, or None if that
# is unknown. Closing the generator cancels the work.
SlicedWork: TypeAlias = Generator[float | None, None, None]

MAX_LOGGED_UPDATES = 200
MAX_LOGGED_BACKUPS = 100_000  # one update can change every pair in a large world
CHECKPOINT_INTERVAL_SECONDS = 0.004  # of learning, which is what a step back has to replay
MIN_INTERVAL_TO_COST_RATIO = 8  # limits the share of time spent on checkpoints of large tables
REWIND_MARGIN_STEPS = 64  # a replay adds a checkpoint this far before its target, for more rewinds

_get_steps = attrgetter("steps")
_get_change_step = attrgetter("step")


class Timeline(ScriptPlayer):
    """A timeline is a run that can seek to any earlier step.

    Seeking backwards keeps the script, so moving forwards again repeats it until the user makes a
    different change.

    A replay is a shallow copy of the timeline with its own learner. It shares the script, the
    value history and the verification. The timeline does not move until it adopts the replay's
    position, so cancelling a replay changes nothing.
    """

    def __init__(self, source: Source, settings: Settings) -> None:
        # The position, which `adopt_position` takes from a replay, together with the learner.
        self.curve = LearningCurve()
        super().__init__(source, settings, [], self.curve)
        self.checkpoints: list[Checkpoint] = []  # sorted by step
        # The latest updates, without gaps.
        self.update_log: deque[StepRecord] = deque(maxlen=MAX_LOGGED_UPDATES)
        self._seconds_since_checkpoint = 0.0
        self._checkpoint_cost_seconds = 0.0

        # What is independent of the position.
        self.value_history = ValueHistory(self.learner.q.size)
        self.verification = Verification()
        self.relearn_target = 0  # the episode count to reach again after an edit, or 0
        self.revision = 0  # counts changes; with the step, it identifies a state of the run
        self.has_partial_step = False  # a crash interrupted a step, so the tables are invalid

        self.add_checkpoint()

    @property
    def last_update(self) -> StepRecord | None:
        """The update of the last step, or None if that was in a batch and is not replayed yet."""
        return self.update_log[-1] if self.update_log else None

    @property
    def is_pristine(self) -> bool:
        """Whether the run has no steps, no changes and nothing to relearn."""
        return not (self.steps or self.script or self.relearn_target)

    @property
    def is_unstarted(self) -> bool:
        """Whether the run has no steps, nothing to relearn, and no change at a later step."""
        has_later_change = bool(self.script) and self.script[-1].step > 0
        return not (self.steps or self.relearn_target or has_later_change)

    @property
    def entered_values(self) -> dict[int, ValueEdit]:
        """The latest applied value edit of each state, by state."""
        edits = (change.value_edit for change in self.applied_changes)
        return {edit.state: edit for edit in edits if edit}

    @property
    def undone_change_count(self) -> int:
        """The number of changes at the current step that `undo_input` has left unapplied."""
        due_count = bisect_right(self.script, self.steps, key=_get_change_step)
        return due_count - self.applied_change_count

    @property
    def is_reproducible(self) -> bool:
        """Whether the world and the settings alone are known to give this run again."""
        return not self.script and self.verification.first_step == 0

    @property
    def can_replay(self) -> bool:
        """Whether the rule is deterministic and has the user's permission to run."""
        return self.settings.rule.is_deterministic and self.settings.rule.is_allowed

    @property
    def map_change_episodes(self) -> list[int]:
        """The episodes after which the map changed, on the layout's schedule or by an edit."""
        scheduled_episodes = [
            self.curve.estimate_episode_at_step(later_world.start_step)
            for later_world in self.base_world.changes
            if later_world.start_step <= self.world.start_step
        ]
        edit_episodes = [change.episode for change in self.applied_changes if change.source]
        return scheduled_episodes + edit_episodes

    @property
    def pending_transition(self) -> Transition | None:
        """The forced transition whose update is waiting for the next action, if there is one."""
        if not self._is_action_forced:
            return None
        if not (self.learner.rule.needs_next_action or self._is_forced_action_deferred()):
            return None
        try:
            return self.learner.peek_transition()
        except InputError:  # the step itself will report the error in a user's rule
            return None

    @property
    def _is_action_forced(self) -> bool:
        return self.learner.position.choice_kind == FORCED

    def _is_forced_action_deferred(self) -> bool:
        changes = reversed(self.applied_changes)
        return next((change.is_deferred for change in changes if change.forces_action), False)

    # Moving forwards

    def step(self, breakpoint: Breakpoint = NO_BREAKPOINT) -> StepRecord:
        """Make one interpreted step, and log and return its record."""
        start_time = time.perf_counter()
        update = super().step(breakpoint)
        self.update_log.append(update)
        if len(update.backups) > MAX_LOGGED_BACKUPS // MAX_LOGGED_UPDATES:
            self._trim_update_log()
        self._record_progress(start_time)
        return update

    def advance(
        self,
        max_steps: int = UNLIMITED,
        max_episodes: int = MAX_EPISODES_PER_CALL,
        breakpoint: Breakpoint = NO_BREAKPOINT,
    ) -> None:
        """Learn for one slice without logging, and clear the update log."""
        start_time = time.perf_counter()
        if self.settings.rule.is_deterministic:
            steps_to_sample = self.value_history.find_next_sample_step(self.steps) - self.steps
            super().advance(min(max_steps, steps_to_sample), max_episodes, breakpoint)
            self.update_log.clear()
        else:  # No replay could recover the update to show, so every step is logged.
            self.update_log.append(super().step(breakpoint))
        self._record_progress(start_time)

    def _trim_update_log(self) -> None:
        backup_count = sum(len(update.backups) for update in self.update_log)
        while len(self.update_log) > 1 and backup_count > MAX_LOGGED_BACKUPS:
            backup_count -= len(self.update_log.popleft().backups)

    def _record_progress(self, start_time: float) -> None:
        """Take the sample and the checkpoint that are due after learning since `start_time`."""
        self._seconds_since_checkpoint += time.perf_counter() - start_time
        self.value_history.record_if_due(self.learner)
        interval_seconds = max(
            CHECKPOINT_INTERVAL_SECONDS, MIN_INTERVAL_TO_COST_RATIO * self._checkpoint_cost_seconds
        )
        if self._seconds_since_checkpoint > interval_seconds:
            self.add_checkpoint()

    # Changing the script

    def apply_change(
        self,
        *,
        settings: Settings | None = None,
        source: Source | None = None,
        action: int = NO_ACTION,
        next_action: int = NO_ACTION,
        is_deferred: bool = False,
        value_edit: ValueEdit | None = None,
    ) -> None:
        """Apply a `Change` at the current step. It replaces the rest of the script."""
        self._discard_future()
        position = self.steps, self.episodes
        self.script.append(
            Change(*position, settings, source, action, next_action, is_deferred, value_edit)
        )
        self.revision += 1
        self.apply_due_changes()

    def force_action(self, action: int, *, defer_update: bool = False) -> None:
        """Take `action`. A rule that needs a′ makes its update only when the next one is forced.

        With `defer_update`, so does any other rule.
        """
        self._discard_future()
        transition = self.pending_transition
        if transition and not transition.terminated:
            self.apply_change(next_action=action, is_deferred=defer_update)
            self.step()
        else:
            self.apply_change(action=action, is_deferred=defer_update)
        transition = self.pending_transition
        is_waiting = transition is not None and not transition.terminated
        if self._is_action_forced and not is_waiting:
            self.step()

    def find_undoable_input(self) -> range:
        """Return the script indices of the input at the current step that `undo_input` undoes.

        That is the latest value edit, unless a driven move has been waiting for a′ since. At step
        0, such a move needs no edit before it. The range is empty if there is no such input.
        """
        first_index = bisect_left(self.script, self.steps, key=_get_change_step)
        end_index = self.applied_change_count
        edit_indices = [
            index for index in range(first_index, end_index) if self.script[index].value_edit
        ]
        move_index = end_index
        while move_index > first_index and self.script[move_index - 1].forces_action:
            move_index -= 1
        if move_index < end_index and (edit_indices or not self.steps) and self.pending_transition:
            return range(move_index, end_index)
        if edit_indices:
            return range(edit_indices[-1], edit_indices[-1] + 1)
        return range(0)

    def undo_input(self) -> SlicedWork:
        """Undo the changes that `find_undoable_input` selects. They stay in the script."""
        indices = self.find_undoable_input()
        retained_changes = self.applied_changes
        undone_changes = retained_changes[indices.start : indices.stop]
        del retained_changes[indices.start : indices.stop]
        if self.steps:
            replay = yield from self.replay_to(self.steps - 1)
            replay.script = retained_changes
            replay.step()
        else:
            replay = self._copy_with_script(retained_changes).create_replay(self.checkpoints[0])
        # A value edit commutes with the other kinds of change at its step.
        self.script[: self.applied_change_count] = retained_changes + undone_changes
        self.adopt_position(replay)
        self.revision += 1

    def redo_input(self) -> None:
        """Apply the changes that `undo_input` has undone at the current step."""
        self.apply_due_changes()
        self.revision += 1

    def _discard_future(self) -> None:
        """Delete what follows the current step. The last layout edit in it is applied now."""
        future_changes = self.script[self.applied_change_count :]
        future_sources = [change.source for change in future_changes if change.source]
        del self.script[self.applied_change_count :]
        self.checkpoints = self._list_checkpoints_up_to(self.steps)
        self.value_history.discard_after(self.steps)
        if future_sources:
            self.apply_change(source=future_sources[-1])

    def set_episode_count(self, episode_count: int) -> None:
        """Set the `episodes` setting throughout the run. It does not affect what is learned."""
        self.initial_settings = replace(self.initial_settings, episodes=episode_count)
        for index, change in enumerate(self.script):
            if change.settings:
                settings = replace(change.settings, episodes=episode_count)
                self.script[index] = replace(change, settings=settings)
        self._configure_from_script()

    def replace_source(self, old_source: Source, new_source: Source) -> None:
        """Replace `old_source` throughout the run. `new_source` must give the same MDP."""
        if self.initial_source == old_source:
            self.initial_source = new_source
        for index, change in enumerate(self.script):
            if change.source == old_source:
                self.script[index] = replace(change, source=new_source)
        current_source = new_source if self.world.source == old_source else self.world.source
        self._configure_learner(current_source, self.settings)

    def _configure_from_script(self) -> None:
        """Give the learner the world and the settings that the applied changes lead to."""
        source = self.initial_source
        settings = self.initial_settings
        for change in self.applied_changes:
            source = change.source or source
            settings = change.settings or settings
        self._configure_learner(source, settings)

    # Replaying

    def seek(self, step: int, log_length: int = 1) -> SlicedWork:
        """Move to `step`, with the last `log_length` updates in the log.

        The run stays where it is until the work ends.
        """
        replay = yield from self.replay_to(step, log_length)
        rule = self.settings.rule
        if step == self.steps and rule.is_user_defined:
            rule.is_deterministic = np.array_equal(replay.learner.q, self.learner.q)
            self.check_deterministic()
        self.adopt_position(replay)

    def replay_to(self, step: int, log_length: int = 1) -> Generator[float | None, None, Self]:
        """Return a replay at `step`, with the last `log_length` updates in its log.

        The log is shorter if the earlier updates cannot be verified.
        """
        self.check_deterministic()
        reused_updates = self._find_logged_updates(step, log_length)
        log_start_step = step if reused_updates else max(0, step - log_length)
        yield from self.verify_replay(log_start_step)
        self.check_verified(step)
        log_start_step = max(log_start_step, self.verification.first_step)
        start = self.find_checkpoint(log_start_step)
        origin = self
        if step == self.steps and self.undone_change_count:  # undone input stays undone
            origin = self._copy_with_script(self.applied_changes)
        replay = origin.create_replay(start)
        total_steps = step - start.steps

        margin_step = log_start_step - REWIND_MARGIN_STEPS
        if margin_step - start.steps > REWIND_MARGIN_STEPS:
            while replay.steps < margin_step:
                replay.advance(margin_step - replay.steps)
                yield (replay.steps - start.steps) / total_steps
            replay.add_checkpoint()
        while replay.steps < step:
            if replay.steps < log_start_step:
                replay.advance(log_start_step - replay.steps)
            else:
                replay.step()
            yield (replay.steps - start.steps) / total_steps
        replay.update_log.extend(reused_updates)
        replay.script = self.script
        return replay

    def _copy_with_script(self, script: list[Change]) -> Self:
        timeline = copy(self)
        timeline.script = script
        return timeline

    def _find_logged_updates(self, step: int, min_count: int) -> list[StepRecord]:
        """Return the logged updates up to `step`, or none if the last `min_count` are not there."""
        updates = [update for update in self.update_log if update.step_number <= step]
        if updates and updates[-1].step_number == step and len(updates) >= min(min_count, step):
            return updates
        return []

    def create_replay(self, checkpoint: Checkpoint) -> Self:
        """Return a replay that is positioned at `checkpoint`."""
        replay = copy(self)
        replay.applied_change_count = checkpoint.applied_change_count
        replay.curve = checkpoint.curve.copy()
        replay.checkpoints = self._list_checkpoints_up_to(checkpoint.steps)
        replay.update_log = deque(maxlen=MAX_LOGGED_UPDATES)
        replay._seconds_since_checkpoint = 0.0
        replay.learner = create_learner(
            self.base_world.model,
            self.settings,
            replay.curve,
            is_interactive=True,
            defer_solving=True,
        )
        replay._configure_from_script()
        replay.learner.restore(checkpoint.snapshot)
        replay.apply_due_changes()
        return replay

    def adopt_position(self, replay: Self) -> None:
        """Move this timeline to the position of `replay`, which must not be used afterwards."""
        self.learner = replay.learner
        self.base_world = replay.base_world
        self.applied_change_count = replay.applied_change_count
        self.curve = replay.curve
        self.checkpoints = replay.checkpoints
        self.update_log = replay.update_log
        self._chunk_sizer = replay._chunk_sizer
        self._seconds_since_checkpoint = replay._seconds_since_checkpoint
        self._checkpoint_cost_seconds = replay._checkpoint_cost_seconds
        if replay.initial_source is not self.initial_source:  # replaced during the replay
            self._configure_from_script()

    def check_deterministic(self) -> None:
        """Raise InputError if the rule is known to give different results in a replay."""
        if not self.settings.rule.is_deterministic:
            raise InputError(
                f"{self.settings.algo} does not repeat itself, so its past cannot be replayed. It "
                "keeps state or draws numbers of its own: use TABLES and random for that."
            )

    # Verifying a loaded run

    def verify_replay(self, step: int) -> SlicedWork:
        """Verify a loaded run backwards, one stored checkpoint at a time, until `step` is covered.

        This stops at the first replay that diverges. The run itself does not move.
        """
        verification = self.verification
        end_step = verification.first_step
        total_steps = end_step - self.find_checkpoint(step).steps
        while step < verification.first_step and not verification.has_diverged:
            index = bisect_left(self.checkpoints, verification.first_step, key=_get_steps)
            start = self.checkpoints[index - 1]
            end = self.checkpoints[index]
            replay = self._create_isolated_replay(start, end)
            for stop_step in (end.steps - REWIND_MARGIN_STEPS, end.steps):
                while replay.steps < stop_step:
                    replay.advance(stop_step - replay.steps)
                    verified_steps = end_step - end.steps + replay.steps - start.steps
                    yield min(1.0, verified_steps / total_steps)
                if stop_step < end.steps:
                    replay.add_checkpoint()
            if not matches_checkpoint(replay.learner, replay.curve, end):
                verification.has_diverged = True
                return
            verification.first_step = start.steps
            new_checkpoints = [
                checkpoint
                for checkpoint in replay.checkpoints
                if start.steps < checkpoint.steps < end.steps
            ]
            self.checkpoints = sorted([*self.checkpoints, *new_checkpoints], key=_get_steps)
            self._prune_checkpoints(step, ACTIVE_LIMITS)

    def _create_isolated_replay(self, start: Checkpoint, end: Checkpoint) -> Self:
        """Return a replay at `start` with the script up to `end`, and its own value history."""
        isolated = self._copy_with_script(self.script[: end.applied_change_count])
        isolated.value_history = ValueHistory(self.learner.q.size)
        return isolated.create_replay(start)

    def check_verified(self, step: int) -> None:
        """Raise InputError if `verify_replay` could not cover `step`."""
        if step < self.verification.first_step:
            raise InputError(self.describe_divergence())

    def describe_divergence(self) -> str:
        """Return the message for a run whose replay did not reach a stored checkpoint."""
        rule = self.settings.rule
        return (
            f"This saved run replays differently here, so its past before {rule.step_noun} "
            f"{self.verification.first_step:,} is unavailable. It can continue learning."
        )

    # Checkpoints

    def capture_checkpoint(self) -> Checkpoint:
        """Return a checkpoint of the current step, without storing it."""
        snapshot = self.learner.take_snapshot()
        return Checkpoint(snapshot, self.curve.copy(), self.applied_change_count)

    def add_checkpoint(self) -> None:
        """Store a checkpoint of the current step, unless there is one already."""
        start_time = time.perf_counter()
        if all(checkpoint.steps != self.steps for checkpoint in self.checkpoints):
            insort(self.checkpoints, self.capture_checkpoint(), key=_get_steps)
            self._prune_checkpoints(self.steps, ACTIVE_LIMITS)
        self._seconds_since_checkpoint = 0.0
        self._checkpoint_cost_seconds = time.perf_counter() - start_time

    def release_memory(self) -> None:
        """Prune the checkpoints to the lower limits of a run that is not in use."""
        self._prune_checkpoints(self.steps, INACTIVE_LIMITS)

    def _prune_checkpoints(self, step: int, limits: CheckpointLimits) -> None:
        pinned_steps = self.verification.get_pinned_steps()
        self.checkpoints = prune_checkpoints(self.checkpoints, step, limits, pinned_steps)

    def find_checkpoint(self, step: int) -> Checkpoint:
        """Return the latest checkpoint that is not after `step`."""
        return self.checkpoints[bisect_right(self.checkpoints, step, key=_get_steps) - 1]

    def _list_checkpoints_up_to(self, step: int) -> list[Checkpoint]:
        return [checkpoint for checkpoint in self.checkpoints if checkpoint.steps <= step]
