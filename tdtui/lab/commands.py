"""The commands that the screen's keys invoke. Each one applies to all visible runs."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tdtui.analysis.exact.objective import Objective
from tdtui.errors import InputError
from tdtui.lab import breakpoints, navigation, value_edits
from tdtui.lab.controller import Controller
from tdtui.lab.navigation import Navigation, replay_interleaved, run_interleaved
from tdtui.lab.script import ValueEdit
from tdtui.lab.timeline import SlicedWork, Timeline
from tdtui.lab.worlds import get_or_build_world
from tdtui.text import pluralize
from tdtui.world.labels import format_action, format_state, list_available_actions
from tdtui.world.model import LayoutWorld, TableWorld


class Commands:
    """Each command starts a job or changes the lab, and shows the resulting notice."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._lab = controller.lab

    @property
    def _episode_noun(self) -> str:
        return self._lab.timeline.settings.rule.episode_noun

    # Moving the runs

    def navigate(self, label: str, navigate: Navigation) -> None:
        """Start a job named `label` that applies `navigate` to each visible run."""
        self._controller.start_job(label, run_interleaved(self._lab.visible_timelines, navigate))

    def step(self) -> None:
        """Make one step."""
        self.navigate("stepping", navigation.run_step)

    def step_or_redo(self) -> None:
        """Redo the input that was undone at the current step, or else make one step."""
        timelines = [
            timeline for timeline in self._lab.visible_timelines if timeline.undone_change_count
        ]
        if not timelines:
            self.step()
            return
        self._controller.pause_runs()
        for timeline in timelines:
            timeline.redo_input()
        self._controller.show_notice("Redid your input.")

    def undo_or_rewind_step(self) -> None:
        """Undo the latest input at the current step, or else move back by one step."""
        timelines = [
            timeline for timeline in self._lab.visible_timelines if timeline.find_undoable_input()
        ]
        if not timelines:
            self.go_back(navigation.rewind_step)
            return

        def undo_and_report() -> SlicedWork:
            yield from run_interleaved(timelines, Timeline.undo_input)
            self._controller.show_notice("Undid your last input. Space redoes it.")

        self._controller.start_job("going back", undo_and_report())

    def set_state_values(self, edit: ValueEdit) -> None:
        """Apply `edit` to the visible runs, as an event of each."""
        self._controller.pause_runs()
        if self._lab.set_state_values(edit):
            is_sample_based = self._lab.timeline.settings.rule.is_sample_based
            next_key = "d lets you choose the actions" if is_sample_based else "Space backs up"
            self._controller.show_notice(f"Values set. {next_key}, and b undoes this.", "good")

    def start_driving(self) -> None:
        """Pause the runs for driving. Raise InputError if no visible run has an agent.

        If values were entered before the first step, this also shows the other algorithm's run, so
        that both rules make their update from those values.
        """
        lab = self._lab
        if not any(timeline.settings.rule.is_sample_based for timeline in lab.visible_timelines):
            raise InputError("Dynamic programming has no agent to drive: it reads the model.")
        self._controller.pause_runs()
        timeline = lab.timeline
        other_rule = lab.rules[lab.other_algo]
        if not (timeline.is_unstarted and timeline.entered_values and other_rule.is_sample_based):
            return
        other_timeline = lab.experiment.get_or_create_timeline(lab.other_algo)
        if other_timeline.is_unstarted and value_edits.learn_same_table(timeline, other_timeline):
            lab.set_side_by_side(True)
            self._controller.show_notice(
                "Both runs have your values. Choose the action with an arrow key."
            )

    def finish_episode(self) -> None:
        """Run to the end of the current episode."""
        run_episode = partial(navigation.run_episodes, episode_count=1)
        self.navigate(f"finishing the {self._episode_noun}", run_episode)

    def run_batch(self) -> None:
        """Run as many episodes as the preferred batch size."""
        batch_size = self._lab.preferences.batch_size
        label = pluralize(batch_size, self._episode_noun)
        self.navigate(label, partial(navigation.run_episodes, episode_count=batch_size))

    def drive_agent(self, action: int) -> None:
        """Force `action` in each visible run. A run with no agent just steps.

        If any visible rule needs a′, all wait for it, so that they show the same transition.
        """
        for timeline in self._lab.visible_timelines:
            _check_action_available(timeline, action)
        rules = [timeline.settings.rule for timeline in self._lab.visible_timelines]
        defer_update = any(rule.needs_next_action for rule in rules)

        def force_move(timeline: Timeline) -> SlicedWork:
            start_step = timeline.steps
            if timeline.settings.rule.is_sample_based:
                timeline.force_action(action, defer_update=defer_update)
            else:
                timeline.step()
            if timeline.steps > start_step + 1:
                self._controller.show_notice(
                    "Two updates: the last needs no next action. b shows the one before."
                )
            yield None

        self.navigate("driving", force_move)

    def go_back(self, rewind: Navigation) -> None:
        """Apply `rewind`. At step 0, undo the reset that led there instead."""
        timelines = self._lab.visible_timelines
        if any(timeline.steps for timeline in timelines):
            self._controller.start_job("going back", replay_interleaved(timelines, rewind))
        elif self._can_rewind_past_reset():
            self.undo_reset()
        else:
            self._controller.show_notice("This is the start of the run.")

    def _can_rewind_past_reset(self) -> bool:
        """Return whether there is an undo that would displace no learning in other runs."""
        experiment = self._lab.experiment
        return any(
            experiment.is_pristine or entry.can_merge_into(experiment)
            for entry in self._lab.find_undo_entries()
        )

    def run_until(self, description: str, navigate: Navigation, *, backwards: bool = False) -> None:
        """Apply `navigate`, and report the distance to the stop that `description` names.

        With `backwards`, `navigate` must only replay, and cancelling it moves no run.
        """
        interleave = replay_interleaved if backwards else run_interleaved

        def run_and_report() -> SlicedWork:
            timeline = self._lab.timeline
            start_step = timeline.steps
            yield from interleave(self._lab.visible_timelines, navigate)
            step_offset = timeline.steps - start_step
            distance = pluralize(abs(step_offset), timeline.settings.rule.step_noun)
            direction = "on" if step_offset >= 0 else "back"
            text = f"Stopped at {description}, {distance} {direction}."
            self._controller.show_notice(text, "good")

        self._controller.start_job(f"until {description}", run_and_report())

    def go_to_episode(self, episode: int) -> None:
        """Move forwards or backwards to the end of `episode`."""
        is_past = all(episode <= timeline.episodes for timeline in self._lab.visible_timelines)
        seek = partial(navigation.seek_episode, episode=episode)
        self.run_until(f"the end of {self._episode_noun} {episode:,}", seek, backwards=is_past)

    def run_until_optimal_policy(self, timeline: Timeline) -> SlicedWork:
        """Wait for the exact values, then run until the policy is optimal, as a `Navigation`."""
        analyzer = self._controller.analyzer
        world = timeline.world
        objective = Objective.from_settings(timeline.settings, timeline.episodes)
        analyzer.set_solving_enabled(world, enabled=True)
        while not (exact := analyzer.request_exact_values(world, objective)):
            yield None
        yield from breakpoints.run_until_optimal_policy(timeline, exact.solution.best)

    # Choosing the runs

    def switch_algorithm(self, algo: str) -> None:
        """Make the run of `algo` the active one."""
        self._controller.scheduler.cancel()
        self._lab.switch_algorithm(algo)
        other_label = self._lab.rules[self._lab.other_algo].label
        remark = self._describe_starting_values() or "A lists all the algorithms."
        self._controller.show_notice(f"a flips back to {other_label}. {remark}")
        self._train_new_run()

    def _describe_starting_values(self) -> str:
        """Return a sentence on whether the active run has the user's values, if there are any."""
        timeline = self._lab.timeline
        settings = timeline.settings
        other_timeline = self._lab.experiment.timelines.get(self._lab.other_algo)
        if timeline.entered_values:
            return "This run starts from your values." if timeline.is_unstarted else ""
        if other_timeline and other_timeline.entered_values:
            return "The values that you set are not in this run."
        if settings.initial_table and settings.initial_values is None:
            return f"The initial table has no {settings.rule.table_symbol}, so this starts at q0."
        return ""

    def toggle_side_by_side(self) -> None:
        """Show or hide the other algorithm's run beside the active one."""
        self._controller.scheduler.cancel()
        self._lab.set_side_by_side(not self._lab.preferences.side_by_side)
        if self._lab.preferences.side_by_side:
            self._controller.show_notice(
                "Every key moves both runs. A puts another algorithm in, and | goes back."
            )
        self._train_new_run()

    def _train_new_run(self) -> None:
        """Train an unstarted visible run for as many episodes as the run beside it has."""
        timelines = self._lab.visible_timelines
        episode_count = max(timeline.episodes for timeline in timelines)
        new_timelines = [timeline for timeline in timelines if timeline.is_unstarted]
        if episode_count and new_timelines:
            work = navigation.run_episodes(new_timelines[0], episode_count)
            self._controller.start_job("catching up", work)

    def change_settings(self, changes: Mapping[str, Any]) -> None:
        """Apply `changes`, which maps setting keys to values, to every run."""
        self._controller.scheduler.cancel()
        was_pristine = self._lab.experiment.is_pristine
        has_restarted = self._lab.change_settings(changes)
        if has_restarted and not was_pristine:
            self._controller.show_notice(
                "A new seed or q0 starts the runs over. X brings the old ones back."
            )

    def reset_runs(self) -> None:
        """Restart the visible runs, unless they are all pristine."""
        self._controller.pause_runs()
        if not all(timeline.is_pristine for timeline in self._lab.visible_timelines):
            self._lab.reset_runs()
            self._controller.show_notice("Reset. X or b takes that back.")

    def undo_reset(self) -> None:
        """Restore the latest undo entries of the visible runs."""
        self._controller.pause_runs()
        entries = self._lab.find_undo_entries()
        if not entries:
            raise InputError("There is no reset of this run to take back.")
        for entry in entries:
            self._lab.restore_undo_entry(entry)
        self._controller.show_notice("What was put aside is back, as it was.", "good")

    def open_world(self, world: LayoutWorld) -> None:
        """Start a new experiment in `world`."""
        self._controller.pause_runs()
        messages = list(world.notes)
        if not self._lab.experiment.is_pristine:
            messages.append("X brings back the last world and its runs.")
        self._lab.open_world(world)
        self._controller.show_notice(" ".join(messages))

    # Writing files

    def write_file(self, path: Path, writer: Callable[[Path], SlicedWork | None]) -> None:
        """Start a job that calls `writer(path)`, and runs the sliced work that it may return."""

        def write_and_report() -> SlicedWork:
            remaining_work = writer(path)
            if remaining_work is not None:
                yield from remaining_work
            self._controller.show_notice(f"Wrote {path}", "good")

        self._controller.start_job(f"writing {path.name}", write_and_report(), is_file_write=True)

    def switch_to_layout_copy(self, path: Path) -> None:
        """Save the layout to `path`, and watch that file from now on."""
        world = get_or_build_world(self._lab.experiment.source)
        if isinstance(world, TableWorld):
            from tdtui.world.table_writer import save_table_copy

            self._lab.replace_source(save_table_copy(world, path))
        else:
            editor = self._lab.create_draft()
            editor.save(path)
            self._lab.replace_source(editor.build_world())
        self._controller.layout_watcher.restart()


def _check_action_available(timeline: Timeline, action: int) -> None:
    """Raise InputError if `timeline` has an agent that cannot take `action` in its state."""
    world = timeline.world
    rule = timeline.settings.rule
    if world.model.available is None or not rule.is_sample_based:
        return
    state = navigation.get_decision_state(timeline)
    if action not in list_available_actions(world.model, state):
        raise InputError(
            f"{rule.label} is in state {format_state(world, state)}, where "
            f"{format_action(world, action)} is unavailable. | shows one run alone."
        )
