"""The script of a run, which lists the user's changes by step, and its player."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tdtui.agent.episode_stats import EpisodeSink
from tdtui.agent.learner import MAX_EPISODES_PER_CALL, NO_BREAKPOINT
from tdtui.agent.settings import Settings
from tdtui.agent.step_record import StepRecord
from tdtui.agent.training import UNLIMITED, ChunkSizer
from tdtui.agent.types import NO_ACTION, Breakpoint
from tdtui.analysis.exact.objective import Objective
from tdtui.analysis.learners import create_learner, find_deferred_objective
from tdtui.lab.worlds import get_or_build_world
from tdtui.world.model import LayoutWorld, Source

SLICE_SECONDS = 0.002  # short, because a key waits for the end of a slice
MAX_STEPS_WITHOUT_SOLUTION = 1000  # such steps are interpreted one by one


class ValueEdit(NamedTuple):
    """The values that the user entered for one state."""

    state: int
    values: tuple[float | None, ...]  # by table column; None for an unavailable action


@dataclass(frozen=True)
class Change:
    """A change is what the user did when the run had made `step` steps and `episode` episodes."""

    step: int
    episode: int
    settings: Settings | None = None
    source: Source | None = None  # another world of the same size; the table is kept
    action: int = NO_ACTION  # forced on the next step
    next_action: int = NO_ACTION  # forced as the a′ of the next update
    is_deferred: bool = False  # whether the forced action's update waits for a′ under any rule
    value_edit: ValueEdit | None = None

    @property
    def forces_action(self) -> bool:
        """Whether the change forces a or a′."""
        return self.action != NO_ACTION or self.next_action != NO_ACTION


class ScriptPlayer:
    """This runs a learner forwards, and applies each change of `script` at its step.

    The same `source`, `settings` and `script` always give the same bits. Finished episodes are
    reported to `episode_sink`.
    """

    def __init__(
        self, source: Source, settings: Settings, script: list[Change], episode_sink: EpisodeSink
    ) -> None:
        self.initial_source = source
        self.initial_settings = settings
        self.script = script
        self.applied_change_count = 0
        # The world of the source that is in effect, with the first of its maps.
        self.base_world = get_or_build_world(source)
        self.learner = create_learner(
            self.base_world.model, settings, episode_sink, is_interactive=True, defer_solving=True
        )
        self._chunk_sizer = ChunkSizer(SLICE_SECONDS)
        self.apply_due_changes()

    @property
    def world(self) -> LayoutWorld:
        """The world with the map of the current episode."""
        adapted_world = self.base_world.adapt_to_rule(self.learner.rule)
        return adapted_world.at_step(self.learner.episode_start_step)

    @property
    def steps(self) -> int:
        """The number of steps made."""
        return self.learner.position.steps

    @property
    def episodes(self) -> int:
        """The number of episodes finished."""
        return self.learner.position.episodes

    @property
    def settings(self) -> Settings:
        """The settings in effect at the current step."""
        return self.learner.settings

    @property
    def applied_changes(self) -> list[Change]:
        """The changes of the script up to the current step."""
        return self.script[: self.applied_change_count]

    @property
    def deferred_objective(self) -> Objective | None:
        """The objective of the exact values for the RMS error, while they are not loaded."""
        return find_deferred_objective(self.learner)

    @property
    def needs_solution(self) -> bool:
        """Whether the next step will first solve `deferred_objective`, which can take seconds.

        The steps of the first episode can do without it, except the last.
        """
        objective = self.deferred_objective
        if objective is None:
            return False
        if (
            objective.policy == "optimal"
            or self.episodes
            or self.steps >= MAX_STEPS_WITHOUT_SOLUTION
        ):
            return True
        transition = self.learner.peek_transition()
        return transition.terminated or transition.truncated

    def load_solution(self) -> None:
        """Solve `deferred_objective` unless it is cached, and give its values to the learner."""
        if objective := self.deferred_objective:
            objective.solve(self.learner.model)
            self.learner.configure(self.learner.initial_model, self.settings)

    def step(self, breakpoint: Breakpoint = NO_BREAKPOINT) -> StepRecord:
        """Make one interpreted step, and return its record."""
        self._prepare_step()
        update = self.learner.step(self._find_forced_next_action(), breakpoint=breakpoint)
        self.apply_due_changes()
        return update

    def advance(
        self,
        max_steps: int = UNLIMITED,
        max_episodes: int = MAX_EPISODES_PER_CALL,
        breakpoint: Breakpoint = NO_BREAKPOINT,
    ) -> None:
        """Learn for one slice, which ends early at either limit, `breakpoint` or a change."""
        self._prepare_step()
        next_action = self._find_forced_next_action()
        if next_action != NO_ACTION or self.deferred_objective:
            self.learner.step(next_action, with_alternatives=False, breakpoint=breakpoint)
        else:
            if self.applied_change_count < len(self.script):
                next_change = self.script[self.applied_change_count]
                max_steps = min(max_steps, next_change.step - self.steps)
            self._chunk_sizer.advance(self.learner, max_steps, max_episodes, breakpoint)
        self.apply_due_changes()

    def _prepare_step(self) -> None:
        self.apply_due_changes()
        if self.needs_solution:
            self.load_solution()

    def apply_due_changes(self) -> None:
        """Apply the changes at the current step that are not applied yet."""
        while self.applied_change_count < len(self.script):
            change = self.script[self.applied_change_count]
            if change.step != self.steps:
                return
            self.applied_change_count += 1
            if change.source or change.settings:
                self._configure_learner(
                    change.source or self.world.source, change.settings or self.settings
                )
            if change.source:
                self.learner.restart_episode()
            if change.action != NO_ACTION:
                self.learner.force_action(change.action)
            if edit := change.value_edit:
                values = [math.nan if value is None else value for value in edit.values]
                self.learner.set_state_values(edit.state, values)

    def _configure_learner(self, source: Source, settings: Settings) -> None:
        if source is not self.world.source:
            self.base_world = get_or_build_world(source)
        self.learner.configure(self.base_world.model, settings)
        self._chunk_sizer = ChunkSizer(SLICE_SECONDS)  # a step may now cost far more

    def _find_forced_next_action(self) -> int:
        """Return the a′ forced at this step, unless a later edit restarted the episode."""
        for index in reversed(range(self.applied_change_count)):
            change = self.script[index]
            if change.step < self.steps or change.source:
                break
            if change.next_action != NO_ACTION:
                return change.next_action
        return NO_ACTION
