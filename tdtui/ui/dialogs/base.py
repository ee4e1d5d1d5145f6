"""The base class of the dialogs, and the widgets that they share."""

from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from tdtui.render.palette import Palette
from tdtui.text import escape_control_characters, to_single_line
from tdtui.ui.theme import get_app_palette
from tdtui.ui.widgets.bars import KeyBar, KeyHint, build_key_hints

ResultT = TypeVar("ResultT")

MAX_INPUT_LENGTH = 4096
CLOSE_HINT = KeyHint("esc", "close")


class Dialog(ModalScreen[ResultT]):
    """A frame with a title, a body and a key bar. Escape dismisses it with the result None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]
    # Hints for keys that the dialog's widgets handle. Described bindings get a hint automatically.
    WIDGET_KEY_HINTS: ClassVar[list[KeyHint]] = []

    def __init__(self, title: str, id: str | None = None) -> None:
        super().__init__(id=id)
        self._frame_title = title

    @property
    def palette(self) -> Palette:
        return get_app_palette(self)

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as frame:
            title = self.palette.transliterate(to_single_line(self._frame_title))
            frame.border_title = Content(title)
            yield from self.compose_body()
            yield KeyBar([*self.WIDGET_KEY_HINTS, *build_key_hints(self.BINDINGS), CLOSE_HINT])

    def compose_body(self) -> ComposeResult:
        """Yield the widgets between the title and the key bar."""
        raise NotImplementedError


class Paragraph(Static):
    """Plain text that is never parsed as markup. It is hidden while it is empty."""

    def __init__(self, text: str = "", classes: str = "") -> None:
        super().__init__(classes=classes)
        self.set_text(text)

    def set_text(self, text: str) -> None:
        """Replace the text, escaping its control characters."""
        self.display = bool(text)
        self.update(Content(get_app_palette(self).transliterate(escape_control_characters(text))))


class TextField(Input):
    """A single-line input that opens with its text selected."""

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        super().__init__(text, placeholder, max_length=MAX_INPUT_LENGTH, compact=True)
        self.cursor_blink = False  # an idle lab must send nothing to the terminal

    def validate_value(self, value: str) -> str:
        """Escape unprintable characters. Textual calls this whenever `value` is set."""
        return value if value.isprintable() else to_single_line(value)


class ChoiceList(OptionList):
    """A list that also takes j, k, tab and space, for dialogs in which no text is typed."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j,tab", "cursor_down"),
        Binding("k,shift+tab", "cursor_up"),
        Binding("space", "select"),
    ]


class ScrollPane(VerticalScroll):
    """A scrolling container that also takes j and k."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("j", "scroll_down"), Binding("k", "scroll_up")]
