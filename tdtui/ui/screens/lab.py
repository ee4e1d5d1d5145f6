"""The main screen: its layout, and an action for each binding in `tdtui.ui.bindings`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.geometry import Size

from tdtui.agent.rule import Rule
from tdtui.agent.step_record import StepRecord
from tdtui.errors import InputError
from tdtui.lab import guessing, navigation, value_edits
from tdtui.lab.commands import Commands
from tdtui.lab.controller import Controller
from tdtui.lab.timeline import SlicedWork, Timeline
from tdtui.render.labels import format_state, get_labels
from tdtui.render.presenter import Presenter, create_presenter
from tdtui.render.shading import VIEWS, View
from tdtui.render.summary import format_active_settings
from tdtui.render.zoom import ZoomLevel
from tdtui.text import expand_symbols
from tdtui.ui import bindings
from tdtui.ui.driving import DrivingKeys, create_driving_keys
from tdtui.ui.key_queue import KeyCategory
from tdtui.ui.screens import file_actions, lab_menus
from tdtui.ui.screens.base import BaseScreen
from tdtui.ui.status import build_status, describe_speed
from tdtui.ui.view_state import (
    RunView,
    ViewState,
    describe_position,
    get_agent_layer,
)
from tdtui.ui.widgets.bars import KeyBar, KeyHint, StatusLine, Title, TitleBar
from tdtui.ui.widgets.run_pane import PaneLayout, RunPane, choose_pane_layout
from tdtui.world.loader import list_builtin_names, load_layout
from tdtui.world.model import LayoutWorld, Source

BAR_ROW_COUNT = 3  # the title bar, the status line and the key bar
# In steps per second. A faster agent is somewhere else in every frame.
MAX_FOLLOWED_SPEED = 1000


class LabScreen(BaseScreen):
    """Shows one run, or two side by side, and translates keys into lab commands."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings.COMMAND_BINDINGS,
        *bindings.CURSOR_BINDINGS,
        *bindings.KEYPAD_BINDINGS,
        Binding("escape", "cancel"),
    ]

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.commands = Commands(controller)
        self.view_state = ViewState()
        self._title_bar = TitleBar()
        self._run_panes = (RunPane(), RunPane())
        self._status_line = StatusLine()
        self._key_bar = KeyBar()

    def compose(self) -> ComposeResult:
        # The widgets get their data first, so that the first frame is complete.
        self.controller.rebuild_reports()
        self.update_widgets()
        yield self._title_bar
        yield Horizontal(*self._run_panes, id="body")
        yield Vertical(self._status_line, self._key_bar, id="footer")

    def on_mount(self) -> None:
        notes = list(self.lab.world.notes)
        initial_table = self.lab.experiment.initial_table
        if initial_table and self.lab.is_pristine:
            from tdtui.analysis.table_reader import describe_missing_states

            notes.append(describe_missing_states(initial_table, self.lab.world))
        self.controller.show_notice(" ".join(notes).strip(), "warning")
        if self.lab.unsaved_edits:
            self.call_later(self.action_paint_tiles)
            message = "This painting was not saved when the lab closed."
            self.controller.show_notice(message, "warning")
        if self.lab.experiment.user_rule:
            self.call_later(self._request_rule_permission)
        self.call_later(self.controller.start_pending_job)

    def on_resize(self) -> None:
        self.controller.schedule_refresh()

    def classify_key(self, key: str) -> KeyCategory:
        """Return the category of `key`. An unbound key is "navigation", so it too stops a job."""
        active_binding = self.active_bindings.get(key)
        action = active_binding.binding.action if active_binding else ""
        view_bindings = [*bindings.VIEW_BINDINGS, *bindings.JUMP_CURSOR_BINDINGS]
        if not self.view_state.is_driving:
            view_bindings += bindings.MOVE_CURSOR_BINDINGS
        if bindings.has_action(view_bindings, action):
            return "view"
        other_bindings = bindings.DEBUG_BINDINGS + bindings.RUN_BINDINGS + bindings.FILE_BINDINGS
        if action == "quit" or bindings.has_action(other_bindings, action):
            return "other"
        return "navigation"

    def build_palette_commands(self) -> Iterator[SystemCommand]:
        """Yield a command palette entry for each command key, algorithm and built-in world."""

        async def run_screen_action(action: str) -> None:
            await self.app.run_action(action, self)

        def build_command(title: str, action: str) -> SystemCommand:
            return SystemCommand(title, "", partial(run_screen_action, action))

        for binding in bindings.COMMAND_BINDINGS:
            yield build_command(f"{binding.tooltip} ({binding.key_display})", binding.action)
        for algo, rule in self.lab.rules.items():
            title = f"algorithm: {expand_symbols(rule.label)}"
            yield build_command(title, f"switch_algorithm({algo!r})")
        for name in list_builtin_names():
            yield build_command(f"world: {name}", f"open_builtin_world({name!r})")

    # Display

    def update_widgets(self) -> None:
        reports = self.controller.reports
        pane_layout = self._choose_pane_layout(self.view_state.zoom_level)
        self._run_panes[1].display = len(reports) > 1
        for pane, timeline in zip(self._run_panes, reports, strict=False):
            pane.set_run(self._build_run_view(timeline), pane_layout, self._pane_size)
        self._title_bar.set_data(self._build_title())
        self._status_line.set_data(build_status(self.controller, self.view_state))
        if self.view_state.is_driving:
            self._key_bar.set_data(self._build_driving_hints())
        else:
            self._key_bar.set_data(self._build_command_hints())

    @property
    def _pane_size(self) -> Size:
        width, height = self.app.size
        return Size(width // len(self.lab.visible_timelines), height - BAR_ROW_COUNT)

    @property
    def _active_rule(self) -> Rule:
        return self.lab.timeline.settings.rule

    @property
    def _presenter(self) -> Presenter:
        return create_presenter(self.lab.world)

    @property
    def _driving_keys(self) -> DrivingKeys:
        return create_driving_keys(self.lab, self.view_state)

    def _choose_pane_layout(self, zoom_level: ZoomLevel | None) -> PaneLayout:
        is_side_by_side = len(self.lab.visible_timelines) > 1
        return choose_pane_layout(
            self._presenter, self._pane_size, zoom_level, is_side_by_side=is_side_by_side
        )

    def _build_title(self) -> Title:
        timeline = self.lab.timeline
        world_name = timeline.world.title
        settings = [*format_active_settings(timeline.settings, timeline.learner.epsilon).values()]
        if len(self.controller.reports) > 1:
            return Title("Side by side", world_name, "", settings)
        return Title(self._active_rule.label, world_name, describe_position(timeline), settings)

    def _build_run_view(self, timeline: Timeline) -> RunView:
        world = timeline.world
        update = timeline.last_update
        return RunView(
            timeline=timeline,
            report=self.controller.reports[timeline],
            view_state=self.view_state,
            update=update,
            backup=self.view_state.select_backup(update, self.lab.timeline.last_update),
            world_description=self._get_visible_description(world),
            exact_placeholder=self._get_exact_placeholder(world),
            is_running_fast=self._is_running_fast(),
            other_timelines=[other for other in self.controller.reports if other is not timeline],
        )

    def _get_visible_description(self, world: LayoutWorld) -> str:
        return "" if self.lab.preferences.hide_answers else world.description

    def _get_exact_placeholder(self, world: LayoutWorld) -> str:
        if self.lab.preferences.hide_answers:
            return "?"
        if self.controller.analyzer.is_solving_enabled(world):
            return "…"
        return "v?"  # the v key starts the solver

    def _is_running_fast(self) -> bool:
        scheduler = self.controller.scheduler
        is_speed_high = scheduler.speed is None or scheduler.speed > MAX_FOLLOWED_SPEED
        return scheduler.job is not None or (scheduler.is_playing and is_speed_high)

    def _build_driving_hints(self) -> list[KeyHint]:
        hints = self._driving_keys.build_hints()
        return [*hints, KeyHint("b", "back"), KeyHint("d", "stop driving"), KeyHint("?", "help")]

    def _build_command_hints(self) -> list[KeyHint]:
        rule = self._active_rule
        label_overrides = {"step": rule.step_noun, "episode": rule.episode_noun}
        if self.controller.scheduler.is_playing:
            label_overrides["play"] = "pause"
        has_layers = self._presenter.layer_count > 1
        hints = []
        for binding in bindings.COMMAND_BINDINGS:
            if not binding.description:
                continue
            if has_layers and binding.action == "show_help":
                hints.append(KeyHint("]", "layer"))
            # If the bar is too narrow for both, the layer hint replaces the settings hint.
            is_replaceable = has_layers and binding.action == "edit_settings"
            label = label_overrides.get(binding.description, binding.description)
            is_required = binding.show and not is_replaceable
            hints.append(KeyHint(binding.key_display or "", label, is_required))
        return hints

    # Navigation actions

    def action_step(self) -> None:
        self.commands.step_or_redo()

    def action_rewind_step(self) -> None:
        self.commands.undo_or_rewind_step()

    def action_finish_episode(self) -> None:
        self.commands.finish_episode()

    def action_rewind_episode(self) -> None:
        self.commands.go_back(navigation.rewind_episode)

    def action_run_batch(self) -> None:
        self.commands.run_batch()

    def action_toggle_play(self) -> None:
        self.controller.scheduler.toggle_play()

    def action_cancel(self) -> None:
        """Pause play, or else stop the solver, or else leave the cursor, layer and driving."""
        controller = self.controller
        if controller.scheduler.is_playing:
            controller.scheduler.toggle_play()
        elif controller.solve_progress is not None:
            controller.analyzer.set_solving_enabled(self.lab.world, enabled=False)
            controller.result_cache.cancel_computation()
            controller.show_notice("Stopped solving. v starts again.")
        else:
            self.view_state = replace(self.view_state, cursor=None, layer=None, is_driving=False)

    # Debug actions

    def action_run_until(self) -> None:
        lab_menus.open_run_until_menu(self, self.commands, self.view_state)

    def action_toggle_driving(self) -> None:
        """Enter or leave the mode in which the direction keys choose the agent's actions."""
        is_driving = not self.view_state.is_driving
        if is_driving:
            self.commands.start_driving()
        else:
            self.controller.pause_runs()
        self.view_state = replace(self.view_state, is_driving=is_driving, cursor=None)

    def action_drive_by_digit(self, digit: int) -> None:
        if self.view_state.is_driving:
            self._driving_keys.handle_digit(self.commands, digit)

    def action_edit_values(self) -> None:
        """Open a form with the inspected state's values, or drive the selected action."""
        from tdtui.ui.dialogs.values import ValuesDialog

        if self.view_state.is_driving and self._driving_keys.handle_enter(self.commands):
            return
        self.controller.pause_runs()
        timeline = self.lab.timeline
        world = timeline.world
        state = self.view_state.get_inspected_state(timeline)
        state_label = format_state(world, state)
        if not world.model.active[state]:
            raise InputError(f"{state_label} has no values, because the agent never acts there.")
        action_names = None if self._active_rule.learns_state_values else get_labels(world).actions
        values = value_edits.get_state_values(timeline, state)
        dialog = ValuesDialog(state, state_label, action_names, values)
        self.open_dialog(dialog, self.commands.set_state_values)

    def action_guess_update(self) -> None:
        """Compute the next update without applying it, and ask the user to predict it."""
        from tdtui.ui.dialogs.guess import GuessDialog

        def find_update_and_open_dialog() -> SlicedWork:
            timeline = self.lab.timeline
            update = yield from guessing.find_next_update(timeline)
            dialog = GuessDialog(update, timeline.world, timeline.settings, self._record_guess)
            self.open_dialog(dialog, lambda _: self.action_guess_update())

        rule = self._active_rule
        if rule.is_user_defined:
            raise InputError(f"Guessing needs a built-in rule's known equation, not {rule.name}.")
        if not rule.is_sample_based:
            raise InputError(
                f"Guessing needs a rule that learns from an agent's steps, not {rule.name}."
            )
        self.controller.start_job("finding the next update", find_update_and_open_dialog())

    def _record_guess(self, is_correct: bool) -> str:
        """Count the guess, apply the update that was guessed, and return the score as text."""
        preferences = self.lab.preferences
        preferences.guess_count += 1
        if is_correct:
            preferences.correct_guess_count += 1
        self.commands.step()
        return f"{preferences.correct_guess_count} of {preferences.guess_count}"

    def action_show_update_log(self) -> None:
        from tdtui.ui.dialogs.update_log import UpdateLogDialog

        def fill_log_and_open_dialog() -> SlicedWork:
            if not self.lab.timeline.steps:
                raise InputError("No update yet.")
            yield from navigation.fill_update_log(self.lab.timeline)
            dialog = UpdateLogDialog(list(self.lab.timeline.update_log), self.lab.world)
            self.open_dialog(dialog, self._rewind_to_update)

        self.controller.start_job("replaying", fill_log_and_open_dialog())

    def _rewind_to_update(self, update: StepRecord) -> None:
        """Rewind the active run to `update`, and any other visible run by as many steps."""
        step_count = self.lab.timeline.steps - update.step_number
        self.commands.go_back(lambda timeline: timeline.seek(max(0, timeline.steps - step_count)))

    # Run actions

    def action_toggle_algorithm(self) -> None:
        self.commands.switch_algorithm(self.lab.other_algo)

    def action_choose_algorithm(self) -> None:
        lab_menus.open_algorithm_menu(self, self.action_switch_algorithm)

    def action_switch_algorithm(self, algo: str) -> None:
        self.commands.switch_algorithm(algo)
        self._request_rule_permission()

    def _request_rule_permission(self) -> None:
        """Show a saved lab's rule, whose code runs only after the user has seen it and agreed."""
        from tdtui.ui.dialogs.permission import PermissionDialog

        rule = self.lab.experiment.user_rule
        if rule is None or rule.is_allowed:
            return

        def set_permission(is_allowed: bool) -> None:
            rule.is_allowed = is_allowed

        if rule.name in (self.lab.experiment.algo, self.lab.other_algo):
            self.open_dialog(PermissionDialog(rule.name, rule.text, rule.helpers), set_permission)

    def action_toggle_side_by_side(self) -> None:
        self.commands.toggle_side_by_side()

    def action_edit_settings(self) -> None:
        from tdtui.ui.dialogs.settings import BATCH_KEY, SettingsDialog

        preferences = self.lab.preferences

        def apply_changes(changes: dict[str, Any]) -> None:
            preferences.batch_size = changes.pop(BATCH_KEY, preferences.batch_size)
            self.commands.change_settings(changes)

        run_settings = [
            replace(timeline.settings, on_edit=self.lab.settings.on_edit)
            for timeline in self.lab.visible_timelines
        ]
        self.open_dialog(SettingsDialog(run_settings, preferences.batch_size), apply_changes)

    def action_reset_runs(self) -> None:
        self.commands.reset_runs()

    def action_undo_reset(self) -> None:
        self.commands.undo_reset()

    def action_compare_algorithms(self) -> None:
        from tdtui.ui.screens.compare import CompareScreen

        self.controller.pause_runs()
        self.app.push_screen(CompareScreen(self.controller))

    # View actions

    def action_move_cursor(self, direction: int) -> None:
        """Move the cursor one cell in `direction`; or, while driving, move the agent."""
        if self.view_state.is_driving:
            self.view_state = self._driving_keys.handle_arrow(self.commands, direction)
        else:
            self.action_jump_cursor(direction, distance=1)

    def action_jump_cursor(self, direction: int, distance: int = bindings.JUMP_DISTANCE) -> None:
        cell = self.view_state.get_inspected_cell(self.lab.timeline)
        cursor = self._presenter.move_cursor(cell, direction, distance)
        self.view_state = replace(self.view_state, cursor=cursor)

    def action_cycle_view(self) -> None:
        views: tuple[View, ...] = VIEWS
        if self.lab.preferences.hide_answers:
            views = ("value", "visits")
        view = views[(views.index(self.view_state.view) + 1) % len(views)]
        self.view_state = replace(self.view_state, view=view)
        if view in ("error", "optimal"):
            self.controller.analyzer.set_solving_enabled(self.lab.world, enabled=True)
        self.controller.show_notice(self._describe_view(view))

    def _describe_view(self, view: View) -> str:
        rule = self._active_rule
        objective = self.controller.active_report.objective
        noun = self._presenter.state_noun
        if view == "value":
            action_noun = self._presenter.action_noun
            return f"Value: each {noun} shows its value, and the policy's {action_noun} there."
        if view == "error":
            return f"Error: how far each {noun}'s values are from the exact ones ({objective})."
        if view == "visits":
            if rule.is_sample_based:
                return f"Visits: how often the agent acted in each {noun}."
            return f"Visits: how often each {noun} was backed up."
        if rule.evaluates_fixed_policy:
            return f"Exact: the true values of {objective}."
        return f"Optimal: the exact policy ({objective}), with ✗ where the agent disagrees."

    def action_cycle_zoom(self) -> None:
        """Zoom in by one level, wrapping from the closest level to the farthest."""
        presenter = self._presenter
        if self._active_rule.learns_state_values and not presenter.has_map:
            raise InputError("A table of V has only one zoom level.")
        levels = list(presenter.zoom_descriptions)
        current_level = self._choose_pane_layout(self.view_state.zoom_level).zoom_level
        level = levels[levels.index(current_level) - 1]
        zoom_level = None if level == self._choose_pane_layout(None).zoom_level else level
        self.view_state = replace(self.view_state, zoom_level=zoom_level)
        self.controller.show_notice(f"Zoom: {presenter.zoom_descriptions[level]}.")

    def action_toggle_cell_panel(self) -> None:
        is_visible = not self.view_state.is_cell_panel_visible
        self.view_state = replace(self.view_state, cell_panel_override=is_visible)

    def action_cycle_layer(self, offset: int) -> None:
        timeline = self.lab.timeline
        layer_count = self._presenter.layer_count
        if not self._presenter.has_map:
            raise InputError("A transition table has no layers.")
        if layer_count == 1:
            raise InputError("This world has one layer. Each tile with once = true adds more.")
        layer = (self.view_state.get_displayed_layer(timeline) + offset) % layer_count
        if layer == get_agent_layer(timeline):
            self.view_state = replace(self.view_state, layer=None)
            tip = "It follows the agent."
        else:
            self.view_state = replace(self.view_state, layer=layer)
            tip = "Escape follows the agent again."
        message = f"The grid shows layer {layer + 1:,} of {layer_count:,}. {tip}"
        self.controller.show_notice(message)

    def action_toggle_answers(self) -> None:
        preferences = self.lab.preferences
        preferences.hide_answers = not preferences.hide_answers
        self.view_state = replace(self.view_state, view="value")
        if preferences.hide_answers:
            message = "The exact values and the description are hidden. P shows them."
            self.controller.show_notice(message)

    def action_cycle_backup(self, offset: int) -> None:
        """Select another of the backups that the displayed step made."""
        updates = [timeline.last_update for timeline in self.lab.visible_timelines]
        if not any(update and len(update.backups) > 1 for update in updates):
            raise InputError("This step made no other update.")
        active_update = self.lab.timeline.last_update
        self.view_state = replace(
            self.view_state,
            backup_anchor=active_update,
            backup_offset=self.view_state.get_backup_offset(active_update) + offset,
        )

    def action_change_speed(self, offset: int) -> None:
        scheduler = self.controller.scheduler
        scheduler.change_speed(offset)
        if not scheduler.is_playing:
            self.controller.show_notice(f"p plays {describe_speed(scheduler.speed)}.")

    def action_show_help(self) -> None:
        from tdtui.ui.dialogs.help import LabHelpDialog, WorldSummary

        world = self.lab.world
        warnings = [*world.notes, *self.controller.layout_warnings]
        description = self._get_visible_description(world)
        summary = WorldSummary(world.title, description, warnings, self._presenter.has_map)
        self.app.push_screen(LabHelpDialog(summary))

    # File actions

    def action_choose_world(self) -> None:
        from tdtui.ui.dialogs.world_picker import WorldPickerDialog

        picker = WorldPickerDialog(
            self.lab.experiment.source, hide_descriptions=self.lab.preferences.hide_answers
        )
        self.open_dialog(picker, self._open_picker_result)

    def _open_picker_result(self, result: LayoutWorld | Source) -> None:
        """Open a world, or start the layout wizard for the source of an incomplete layout."""
        if isinstance(result, Source):
            from tdtui.ui.screens.layout_wizard import LayoutWizardScreen

            wizard = LayoutWizardScreen(self.controller, result, on_complete=self._open_world)
            self.app.push_screen(wizard)
        else:
            self._open_world(result)

    def action_open_builtin_world(self, name: str) -> None:
        self._open_world(load_layout(name))

    def _open_world(self, world: LayoutWorld) -> None:
        self.commands.open_world(world)
        self.view_state = replace(self.view_state, cursor=None, zoom_level=None, layer=None)

    def action_edit_layout(self) -> None:
        file_actions.edit_layout_file(self, self.commands)

    def action_edit_rule(self) -> None:
        file_actions.open_rule_in_editor(self)

    def action_paint_tiles(self) -> None:
        from tdtui.ui.screens.paint import PaintScreen

        if not self._presenter.has_map:
            raise InputError("A transition table has no tiles to paint. e edits its file.")
        self.controller.pause_runs()
        cursor = self.view_state.get_inspected_cell(self.lab.timeline)
        self.app.push_screen(PaintScreen(self.controller, cursor))

    def action_save_or_export(self) -> None:
        file_actions.open_export_menu(self, self.commands)
