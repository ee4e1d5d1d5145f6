"""The state of a lab, and its transitions. The package's docstring lists the states."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tdtui.agent.initial_table import InitialTable
from tdtui.agent.rule import Rule
from tdtui.agent.settings import Settings
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.learners import check_determinism
from tdtui.lab import navigation, value_edits
from tdtui.lab.experiment import (
    Experiment,
    check_policy_exists,
    has_same_initial_state,
    merge_edited_settings,
    resolve_settings,
)
from tdtui.lab.script import ValueEdit
from tdtui.lab.timeline import SlicedWork, Timeline
from tdtui.lab.undo import UndoEntry, UndoStack
from tdtui.lab.worlds import get_or_build_world, register_world
from tdtui.world.builder import require_grid
from tdtui.world.model import LayoutWorld, Source

if TYPE_CHECKING:
    from tdtui.world.editor import LayoutEditor

KEEP_TABLE = "keep-table"  # a value of the `on_edit` setting


@dataclass
class Preferences:
    """These are the user's options and guessing score, which belong to no experiment."""

    batch_size: int = 100  # episodes
    side_by_side: bool = False
    hide_answers: bool = False
    guess_count: int = 0
    correct_guess_count: int = 0


class RelearnState(Enum):
    """This says whether a visible run has to relearn, and what cancelling would return to."""

    UP_TO_DATE = auto()  # no visible run has a relearn target
    AFTER_EDIT = auto()  # the active run has one, and the rollback point is another experiment
    AFTER_SWITCH = auto()  # the active run has one, and the rollback point is another algorithm
    NO_ROLLBACK = auto()  # the active run has one, and there is nothing to return to
    OTHER_RUN = auto()  # only the run beside the active one has one


class RollbackPoint(NamedTuple):
    """This identifies the last active run that was up to date."""

    experiment: Experiment
    algo: str


class Lab:
    """A lab holds the current experiment, its undo stack and the user's preferences."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.undo_stack = UndoStack()
        self.preferences = Preferences()
        # The paint screen's unsaved edits: each has the arguments of `LayoutEditor.apply_edit`.
        self.unsaved_edits: list[tuple[Any, ...]] = []
        # The algorithm that is shown side by side, and that the flip key switches to.
        self.other_algo = self.rules[experiment.algo].counterpart_name
        self._rollback_point: RollbackPoint | None = None

    @classmethod
    def from_world(
        cls,
        world: LayoutWorld,
        settings: Mapping[str, Any] | None = None,
        initial_table: InitialTable | None = None,
    ) -> Self:
        """Return a new lab in `world`. The values in `settings` override the world's own.

        The runs that learn the same kind of table as `initial_table` start from it.
        """
        settings = settings or {}
        overrides = resolve_settings(world.settings, settings)
        algo = overrides.pop("algo", world.settings.algo)
        check_policy_exists(world, overrides)
        requested_rule = settings.get("algo")
        user_rule = requested_rule if isinstance(requested_rule, UserRule) else None
        experiment = Experiment(
            register_world(world), overrides, algo, user_rule=user_rule, initial_table=initial_table
        )
        if user_rule:
            check_determinism(world.model, experiment.get_run_settings(algo))
        experiment.get_or_create_timeline(algo)
        return cls(experiment)

    @property
    def timeline(self) -> Timeline:
        """The active run."""
        return self.experiment.active_timeline

    @property
    def visible_timelines(self) -> list[Timeline]:
        """The active run and, if they are side by side, the other one, in the order of `rules`."""
        algos = {self.experiment.algo}
        if self.preferences.side_by_side:
            algos.add(self.other_algo)
        return [
            self.experiment.get_or_create_timeline(algo) for algo in self.rules if algo in algos
        ]

    @property
    def driven_timeline(self) -> Timeline:
        """The run that the user drives: the active one, unless only the other has an agent."""
        timelines = [self.timeline, *self.visible_timelines]
        return next((run for run in timelines if run.settings.rule.is_sample_based), self.timeline)

    @property
    def world(self) -> LayoutWorld:
        """The active run's world, with the map of its current episode."""
        return self.timeline.world

    @property
    def rules(self) -> dict[str, Rule]:
        """The available rules, by name."""
        return self.experiment.rules

    @property
    def settings(self) -> Settings:
        """The active run's settings, together with `on_edit` and those of the user's rule."""
        settings = replace(self.timeline.settings, on_edit=self.experiment.on_edit)
        user_rule = self.experiment.user_rule
        if user_rule is None or settings.rule is user_rule:
            return settings
        user_values = self.experiment.get_run_settings(user_rule.name).user_values
        return replace(settings, user_rule=user_rule, user_values=user_values)

    @property
    def keeps_table_on_edit(self) -> bool:
        """Whether an edit of the layout should keep the tables instead of relearning."""
        return self.experiment.on_edit == KEEP_TABLE

    @property
    def is_pristine(self) -> bool:
        """Whether the lab holds nothing that is worth saving."""
        return self.experiment.is_pristine and not self.undo_stack and not self.unsaved_edits

    def create_draft(self) -> "LayoutEditor":
        """Return an editor for the current layout, with `unsaved_edits` applied."""
        from tdtui.world.editor import LayoutEditor

        editor = LayoutEditor(require_grid(get_or_build_world(self.experiment.source)))
        for edit_name, *arguments in self.unsaved_edits:
            editor.apply_edit(edit_name, *arguments)
        return editor

    # Choosing the algorithm, the settings and the world

    def switch_algorithm(self, algo: str) -> None:
        """Make the run of `algo` the active one. The previous one becomes `other_algo`."""
        timeline = self.experiment.get_or_create_timeline(algo)
        if algo == self.experiment.algo:
            return
        value_edits.share_entered_values(self.timeline, timeline)
        self._save_rollback_point()
        self.timeline.release_memory()
        self.other_algo = self.experiment.algo
        self.experiment.algo = algo

    def set_side_by_side(self, is_enabled: bool) -> None:
        """Show the run of `other_algo` beside the active one if `is_enabled`, or else hide it."""
        self.preferences.side_by_side = is_enabled
        if is_enabled:
            other_timeline = self.experiment.get_or_create_timeline(self.other_algo)
            value_edits.share_entered_values(self.timeline, other_timeline)

    def set_state_values(self, edit: ValueEdit) -> bool:
        """Apply `edit` to the visible runs that learn the same kind of table as the active one.

        Return whether it changed any table.
        """
        has_changed = False
        for timeline in self.visible_timelines:
            if value_edits.learn_same_table(timeline, self.timeline):
                has_changed |= value_edits.apply_value_edits(timeline, [edit])
        return has_changed

    def change_settings(self, changes: Mapping[str, Any]) -> bool:
        """Apply `changes` to every run at its current step.

        Return True if a new seed or q0 restarted the runs instead.
        """
        old_settings = self.timeline.settings
        changes = resolve_settings(self.settings, changes)
        check_policy_exists(self.world, changes)
        overrides = self.experiment.overrides | changes
        if not has_same_initial_state(old_settings, old_settings.with_values(changes)):
            old_timelines = self.visible_timelines
            self._replace_experiment(replace(self.experiment, overrides=overrides, timelines={}))
            for old_timeline, timeline in zip(old_timelines, self.visible_timelines, strict=True):
                value_edits.copy_starting_values(old_timeline, timeline)
            return True
        self.experiment.overrides = overrides
        for algo, timeline in list(self.experiment.timelines.items()):
            new_settings = timeline.settings.with_values(changes)
            if timeline.is_pristine:
                self.experiment.timelines[algo] = Timeline(timeline.world.source, new_settings)
            elif new_settings != timeline.settings:
                timeline.apply_change(settings=new_settings)
        return False

    def open_world(self, world: LayoutWorld) -> None:
        """Start an experiment in `world`. Only the user's rule and `on_edit` carry over."""
        old = self.experiment
        algo = old.algo if self.timeline.settings.rule.is_user_defined else world.settings.algo
        overrides = {key: value for key, value in old.overrides.items() if key == "on_edit"}
        self._replace_experiment(
            Experiment(register_world(world), overrides, algo, user_rule=old.user_rule)
        )
        if self.rules[algo].family != self.rules[old.algo].family:
            self.other_algo = self.rules[algo].counterpart_name

    def _replace_experiment(self, experiment: Experiment) -> None:
        """Push the current experiment onto the undo stack, and activate `experiment`."""
        self.undo_stack.push(UndoEntry.from_experiment(self.experiment))
        self._activate_experiment(experiment)

    def _activate_experiment(self, experiment: Experiment) -> None:
        if self.other_algo == experiment.algo:
            self.other_algo = self.experiment.algo
        self._save_rollback_point()
        self.experiment = experiment
        timeline = experiment.get_or_create_timeline(experiment.algo)
        if not timeline.relearn_target:
            self._rollback_point = None  # this frees the memory of the old runs

    # Reset and undo

    def reset_runs(self) -> None:
        """Restart the visible runs, and push each old one onto the undo stack."""
        for timeline in self.visible_timelines:
            settings = timeline.settings
            self.undo_stack.push(UndoEntry.from_run(self.experiment, settings.algo))
            self.experiment.timelines[settings.algo] = Timeline(self.experiment.source, settings)

    def find_undo_entries(self) -> list[UndoEntry]:
        """Return the entries that an undo would restore for the visible runs."""
        algos = [timeline.settings.algo for timeline in self.visible_timelines]
        return self.undo_stack.find_latest_entries(self.experiment, algos)

    def restore_undo_entry(self, entry: UndoEntry) -> None:
        """Restore `entry`. What it displaces goes to the bottom of the undo stack."""
        if entry.can_merge_into(self.experiment):
            displaced = UndoEntry.from_run(self.experiment, entry.experiment.algo)
            self.experiment.timelines |= entry.experiment.timelines
        else:
            displaced = UndoEntry.from_experiment(self.experiment)
            self._activate_experiment(entry.experiment)
        self.undo_stack.rotate(entry, displaced)

    # Reloading edited files

    def replace_source(self, world: LayoutWorld) -> None:
        """Continue all runs in the equivalent `world`, such as a copy in another file."""
        old_source = self.experiment.source
        new_source = register_world(world)
        self.experiment.replace_source(old_source, new_source)
        for entry in self.undo_stack:
            entry.experiment.replace_source(old_source, new_source)

    def reload_equivalent_world(self, world: LayoutWorld) -> None:
        """Apply a layout edit for which `Experiment.is_equivalent_edit` holds. The runs stay."""
        overrides = merge_edited_settings(self.experiment, world).overrides
        self.experiment.overrides = overrides
        self.replace_source(world)
        episode_count = world.settings.with_values(overrides).episodes
        for timeline in self.experiment.timelines.values():
            if timeline.settings.episodes != episode_count:
                timeline.set_episode_count(episode_count)

    def reload_world(self, world: LayoutWorld) -> bool:
        """Apply a layout edit that affects learning.

        Return True if the runs keep their tables, and False if they have to relearn.
        """
        old = self.experiment
        old_world = get_or_build_world(old.source)
        source = register_world(world)
        active_algo, overrides = merge_edited_settings(old, world)
        if overrides.get("policy") == "map" and world.model.policy is None:
            del overrides["policy"]
        has_same_layout = value_edits.have_same_table_layout(world, old_world)
        initial_table = old.initial_table if has_same_layout else None
        settings = replace(world.settings.with_values(overrides), initial_table=initial_table)
        is_keep_requested = settings.on_edit == KEEP_TABLE
        keeps_tables = (
            is_keep_requested
            and has_same_layout
            and has_same_initial_state(settings, old.active_timeline.settings)
        )

        new = Experiment(
            source, overrides, active_algo, user_rule=old.user_rule, initial_table=initial_table
        )
        for algo in dict.fromkeys([*old.timelines, active_algo]):
            run_settings = settings.with_values(overrides | {"algo": new.rules[algo]})
            old_timeline = old.timelines.get(algo)
            if keeps_tables and old_timeline and old_timeline.steps:
                old_timeline.apply_change(source=source, settings=run_settings)
                new.timelines[algo] = old_timeline
            else:
                predecessor = old_timeline or old.active_timeline
                new.timelines[algo] = _create_relearning_run(source, run_settings, predecessor)

        # Relearning restores neither kept tables, nor mid-run changes, nor an unverified run.
        is_reproducible = all(timeline.is_reproducible for timeline in old.timelines.values())
        loses_initial_table = initial_table is not old.initial_table
        if not keeps_tables and (is_keep_requested or loses_initial_table or not is_reproducible):
            self.undo_stack.push(UndoEntry.from_experiment(old))
        self._activate_experiment(new)
        if keeps_tables:  # The old runs are now part of `new`, so `old` cannot be restored.
            self._rollback_point = RollbackPoint(new, old.algo)
        return keeps_tables

    def reload_rule(self, rule: UserRule) -> None:
        """Apply an edit of the user's rule. Only that rule's run has to relearn."""
        old = self.experiment
        new = replace(old, user_rule=rule, timelines=dict(old.timelines))
        if old_timeline := old.timelines.get(rule.name):
            settings = old_timeline.settings.with_values({"algo": rule})
            new.timelines[rule.name] = _create_relearning_run(old.source, settings, old_timeline)
            if not old_timeline.is_reproducible:
                self.undo_stack.push(UndoEntry.from_experiment(old))
        self._activate_experiment(new)

    # Relearning

    @property
    def relearn_state(self) -> RelearnState:
        """The state that follows from the visible runs' targets and the rollback point."""
        if not any(timeline.relearn_target for timeline in self.visible_timelines):
            return RelearnState.UP_TO_DATE
        if not self.timeline.relearn_target:
            return RelearnState.OTHER_RUN
        rollback_point = self._rollback_point
        if rollback_point and rollback_point.experiment is not self.experiment:
            return RelearnState.AFTER_EDIT
        if rollback_point and rollback_point.algo != self.experiment.algo:
            return RelearnState.AFTER_SWITCH
        return RelearnState.NO_ROLLBACK

    @property
    def needs_relearning(self) -> bool:
        """Whether any visible run has a relearn target."""
        return self.relearn_state is not RelearnState.UP_TO_DATE

    def relearn(self) -> SlicedWork:
        """Run each visible timeline up to its `relearn_target`."""
        # The active run goes last: as long as it has a target, cancelling undoes the edit.
        timelines = sorted(self.visible_timelines, key=lambda timeline: timeline is self.timeline)
        for timeline in timelines:
            if timeline.relearn_target:
                episode_count = timeline.relearn_target - timeline.episodes
                yield from navigation.run_episodes(timeline, episode_count)
                timeline.relearn_target = 0
        self._rollback_point = None

    def cancel_relearning(self) -> None:
        """Stop relearning, and return to the rollback point if there is one."""
        rollback_point = self._rollback_point
        match self.relearn_state:
            case RelearnState.AFTER_EDIT:
                assert rollback_point
                self.timeline.relearn_target = 0
                self.undo_stack.discard_experiment(rollback_point.experiment)
                self._replace_experiment(rollback_point.experiment)
                self.switch_algorithm(rollback_point.algo)
            case RelearnState.AFTER_SWITCH:
                assert rollback_point
                self.switch_algorithm(rollback_point.algo)
            case RelearnState.NO_ROLLBACK:
                self.timeline.relearn_target = 0
        if self.needs_relearning:  # the run beside the active one would start relearning again
            self.preferences.side_by_side = False

    def _save_rollback_point(self) -> None:
        """Remember the active run if it is up to date, before another one becomes active."""
        if not self.timeline.relearn_target:
            self._rollback_point = RollbackPoint(self.experiment, self.experiment.algo)


def _create_relearning_run(source: Source, settings: Settings, predecessor: Timeline) -> Timeline:
    """Return a new run whose target is the episode that `predecessor` reached or aimed for."""
    timeline = Timeline(source, settings)
    value_edits.copy_starting_values(predecessor, timeline)
    timeline.relearn_target = max(predecessor.episodes, predecessor.relearn_target)
    return timeline
