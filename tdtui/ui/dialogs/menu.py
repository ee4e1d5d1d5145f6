"""A menu whose items are selected by shortcut key or with the arrow keys."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import ClassVar, NamedTuple

from rich.cells import cell_len, set_cell_size
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import OptionList

from tdtui.text import to_single_line
from tdtui.ui.dialogs.base import ChoiceList, Dialog, Paragraph
from tdtui.ui.widgets.bars import KeyHint

_COLUMN_GAP = "  "


class MenuItem(NamedTuple):
    """A row of a menu. `BaseScreen.open_menu` runs `callback` if the row is selected."""

    key: str
    label: str
    callback: Callable[[], object]
    extra_columns: Sequence[str] = ()


class MenuDialog(Dialog[MenuItem]):
    """Lists items under an optional warning. Its result is the selected item."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("q", "dismiss")]
    WIDGET_KEY_HINTS: ClassVar = [KeyHint("enter", "choose")]

    def __init__(
        self,
        title: str,
        items: Sequence[MenuItem],
        *,
        warning: str = "",
        initial_index: int = 0,
        id: str | None = None,
    ) -> None:
        super().__init__(title, id)
        self._items = items
        self._warning = warning
        self._initial_index = initial_index

    def compose_body(self) -> ComposeResult:
        yield Paragraph(self._warning, "warning")
        choice_list = ChoiceList(*self._format_rows(), compact=True)
        choice_list.highlighted = self._initial_index
        yield choice_list

    def _format_rows(self) -> list[Content]:
        """Return the items as rows of aligned columns, with the key in bold."""
        rows = [[item.key, item.label, *item.extra_columns] for item in self._items]
        rows = [[self.palette.transliterate(to_single_line(text)) for text in row] for row in rows]
        # A row's last entry may overflow its column, so it does not count towards the width.
        columns = zip_longest(*(row[:-1] for row in rows), fillvalue="")
        column_widths = [max(map(cell_len, column)) for column in columns]
        formatted_rows = []
        for row in rows:
            key, *padded_texts = map(set_cell_size, row[:-1], column_widths)
            text = _COLUMN_GAP.join([*padded_texts, row[-1]])
            formatted_rows.append(Content.assemble((key, "bold"), _COLUMN_GAP, text))
        return formatted_rows

    def on_key(self, event: events.Key) -> None:
        for item in self._items:
            if item.key == event.character:
                event.stop()
                self.dismiss(item)
                return

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._items[event.option_index])
