"""The dialog that asks for permission to run the rule stored in a saved lab."""

from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from tdtui.text import pluralize, to_single_line
from tdtui.ui.dialogs.base import Dialog, Paragraph, ScrollPane


class PermissionDialog(Dialog[bool]):
    """Shows a rule's code. Its result is whether the code may run."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "run it"),
        Binding("n", "dismiss(False)", "only look at the lab"),
    ]

    def __init__(self, name: str, code: str, helpers: Mapping[str, str]) -> None:
        """Show the `code` of the rule `name`, then the text of its `helpers` by relative path."""
        super().__init__(f"Run {name}?")
        self._code = code
        self._helpers = helpers

    def compose_body(self) -> ComposeResult:
        yield Paragraph(self._format_warning(), "warning")
        with ScrollPane():
            yield Paragraph(self._code.expandtabs())
            for relative_path, text in self._helpers.items():
                yield Paragraph(f"Imported file {to_single_line(relative_path)}:", "warning")
                yield Paragraph(text.expandtabs())

    def _format_warning(self) -> str:
        warning = "This lab holds the code below. It would run with your rights."
        if self._helpers:
            file_count = pluralize(len(self._helpers), "file")
            warning += f"\nThe rule is followed by {file_count} that it imports."
        return warning
