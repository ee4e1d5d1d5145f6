"""The form in which the user sets the values of one state."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.widgets import Label

from tdtui.agent.settings import SETTINGS
from tdtui.errors import InputError
from tdtui.lab.script import ValueEdit
from tdtui.text import to_single_line
from tdtui.ui.dialogs.base import Dialog, Paragraph, TextField


class ValuesDialog(Dialog[ValueEdit]):
    """Has a field for the Q of each available action of a state, or one field for its V."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "app.focus_previous", "choose a field", key_display="↑ ↓", priority=True),
        Binding("down", "app.focus_next", priority=True),
        Binding("enter", "apply_values", "set all", priority=True),
    ]

    def __init__(
        self,
        state: int,
        state_label: str,
        action_names: Sequence[str] | None,
        values: Sequence[float | None],
    ) -> None:
        """Create the form for `state`, whose current `values` have None for unavailable actions.

        `action_names` is None for a table of V.
        """
        super().__init__(f"Set the values of s = {state_label}")
        self._state = state
        self._old_values = values
        self._labels = ["V(s)"]
        if action_names is not None:
            self._labels = [f"Q(s, {to_single_line(name)})" for name in action_names]
        self._fields_by_column = {
            column: TextField(_format_value(value))
            for column, value in enumerate(values)
            if value is not None
        }

    def compose_body(self) -> ComposeResult:
        label_width = max(cell_len(self._labels[column]) for column in self._fields_by_column)
        with VerticalScroll(id="fields", can_focus=False):
            for column, field in self._fields_by_column.items():
                label = Label(Content(f"{set_cell_size(self._labels[column], label_width)} = "))
                yield Horizontal(label, field)
        yield Paragraph(classes="error")

    def action_apply_values(self) -> None:
        """Dismiss the form with its values, or show the error of the first invalid field."""
        values = list(self._old_values)
        for column, field in self._fields_by_column.items():
            try:
                values[column] = self._parse_field(column, field.value)
            except InputError as error:
                self.query_one(Paragraph).set_text(str(error))
                field.focus()
                field.select_all()
                return
        self.dismiss(ValueEdit(self._state, tuple(values)))

    def _parse_field(self, column: int, text: str) -> float:
        """Return the number in `text`. A field that was not changed keeps all its digits."""
        old_value = self._old_values[column]
        if old_value is not None and math.isfinite(old_value) and text == _format_value(old_value):
            return old_value
        value_spec = replace(SETTINGS["q0"], key=self._labels[column])
        return float(value_spec.parse(text.replace("−", "-")))


def _format_value(value: float) -> str:
    return f"{value:.12g}"
