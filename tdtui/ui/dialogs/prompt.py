"""A dialog that reads one line of text."""

from collections.abc import Callable
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.widgets import Input

from tdtui.errors import InputError
from tdtui.ui.dialogs.base import Dialog, Paragraph, TextField
from tdtui.ui.widgets.bars import KeyHint

ResultT = TypeVar("ResultT")


class PromptDialog(Dialog[ResultT]):
    """Its result is `parse(text)`. If `parse` raises InputError, it shows that and stays open."""

    WIDGET_KEY_HINTS: ClassVar = [KeyHint("enter", "OK")]

    def __init__(
        self,
        title: str,
        parse: Callable[[str], ResultT],
        *,
        initial_text: str = "",
        message: str = "",
    ) -> None:
        super().__init__(title)
        self._parse_text = parse
        self._initial_text = initial_text
        self._prompt_message = message

    def compose_body(self) -> ComposeResult:
        yield Paragraph(self._prompt_message)
        yield TextField(self._initial_text)
        yield Paragraph(classes="error")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        text = event.value.strip()
        if not text:
            return
        try:
            self.dismiss(self._parse_text(text))
        except InputError as error:
            self.query_one(".error", Paragraph).set_text(str(error))
