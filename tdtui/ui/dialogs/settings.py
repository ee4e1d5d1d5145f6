"""The settings dialog. Its changes apply to every algorithm's run, from that run's current step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Label, OptionList

from tdtui.agent.settings import SETTINGS, Settings
from tdtui.errors import InputError
from tdtui.ui.dialogs.base import Dialog, Paragraph, TextField

BATCH_KEY = "batch"  # the lab's batch size, which is edited here but is no setting of a run

_BATCH_SPEC = replace(
    SETTINGS["episodes"], key=BATCH_KEY, description="episodes, or sweeps, that r runs"
)
_ON_EDIT_SPEC = replace(SETTINGS["on_edit"], description="relearn from scratch, or keep the table")
_LABELS_BY_KEY = {"on_edit": "after a map edit"}  # every other setting is labeled with its key
_LEADING_KEYS = (
    "policy",
    "alpha",
    "gamma",
    "epsilon",
    "q0",
    "seed",
    BATCH_KEY,
    "max_steps",
    "on_edit",
)
_HIDDEN_KEYS = ("algo", "episodes", "sweeps")
_SPECS_BY_KEY = {
    key: (SETTINGS | {BATCH_KEY: _BATCH_SPEC, "on_edit": _ON_EDIT_SPEC})[key]
    for key in (*_LEADING_KEYS, *SETTINGS)
    if key not in _HIDDEN_KEYS
}


class SettingsDialog(Dialog[dict[str, Any]]):
    """Lists the settings that the visible runs use. Its result maps changed keys to values."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,shift+tab", "move_selection(-1)", "choose", key_display="↑ ↓"),
        Binding("down,tab", "move_selection(1)"),
        Binding("right,space,l", "cycle_choice(1)", "change a choice", key_display="← →"),
        Binding("left,h", "cycle_choice(-1)"),
        Binding("enter", "apply_changes", "apply", priority=True),
    ]

    def __init__(self, run_settings: Sequence[Settings], batch_size: int) -> None:
        """Create the dialog for the visible runs. A user's rule must be last in `run_settings`."""
        super().__init__("Settings")
        self._run_settings = run_settings
        self._batch_size = batch_size
        self._specs_by_key = _SPECS_BY_KEY | run_settings[-1].user_settings
        self._changes: dict[str, Any] = {}
        self._selected_key = self._list_visible_keys()[0]
        self._setting_list = OptionList(compact=True)
        self._setting_list.can_focus = False
        self._value_label = Label()
        self._value_field = TextField()

    def compose_body(self) -> ComposeResult:
        self._update_form()
        yield self._setting_list
        yield Horizontal(self._value_label, self._value_field, id="value-editor")
        yield Paragraph(classes="error")

    def action_move_selection(self, offset: int) -> None:
        if self._try_commit_field():
            keys = self._list_visible_keys()
            self._selected_key = keys[(keys.index(self._selected_key) + offset) % len(keys)]
            self._update_form()

    def action_cycle_choice(self, offset: int) -> None:
        if choices := self._selected_choices:
            index = choices.index(self._format_values()[self._selected_key]) + offset
            self._changes[self._selected_key] = choices[index % len(choices)]
            self._update_form()

    def action_apply_changes(self) -> None:
        if self._try_commit_field():
            self.dismiss(self._changes)

    @property
    def _selected_choices(self) -> tuple[str, ...]:
        """The allowed values of the selected setting. It is empty if the value is typed."""
        spec = self._specs_by_key[self._selected_key]
        return ("false", "true") if isinstance(spec.default, bool) else spec.choices

    def _build_changed_settings(self, settings: Settings) -> Settings:
        values = settings.to_dict()
        changes = {key: value for key, value in self._changes.items() if key in values}
        return settings.with_changes(changes)

    def _list_visible_keys(self) -> list[str]:
        """Return the keys that some run uses, given the changes so far."""
        run_settings = [self._build_changed_settings(settings) for settings in self._run_settings]
        return [
            key
            for key in self._specs_by_key
            if any(settings.uses_setting(key) for settings in run_settings)
        ]

    def _format_values(self) -> dict[str, str]:
        """Return the current value of each setting as text, by key."""
        settings = self._build_changed_settings(self._run_settings[-1])
        values = settings.to_dict() | {BATCH_KEY: self._batch_size} | self._changes
        return {
            key: f"{value:.12g}" if isinstance(value, float) else str(value).lower()
            for key, value in values.items()
        }

    def _update_form(self) -> None:
        keys = self._list_visible_keys()
        value_texts = self._format_values()
        rows = []
        for key in keys:
            description = self.palette.transliterate(self._specs_by_key[key].description)
            label = _LABELS_BY_KEY.get(key, key)
            rows.append(Content(f"{label:<18}{value_texts[key]:<14} {description}"))
        self._setting_list.set_options(rows)
        self._setting_list.highlighted = keys.index(self._selected_key)
        self._update_value_editor(value_texts[self._selected_key])

    def _update_value_editor(self, value_text: str) -> None:
        is_typed = not self._selected_choices
        label = _LABELS_BY_KEY.get(self._selected_key, self._selected_key)
        self._value_label.update(Content(f"{label} = "))
        self._value_field.value = value_text if is_typed else f"‹{value_text}›"
        self._value_field.select_all()
        self._value_field.can_focus = is_typed
        if self.is_mounted:
            self.set_focus(self._value_field if is_typed else None)

    def _try_commit_field(self) -> bool:
        """Record the typed value as a change, or show its error. Return whether it is valid."""
        key = self._selected_key
        text = self._value_field.value
        error_message = ""
        try:
            if not self._selected_choices and text != self._format_values()[key]:
                self._changes[key] = self._specs_by_key[key].parse(text)
        except InputError as error:
            error_message = str(error)
        self.query_one(Paragraph).set_text(error_message)
        return not error_message
