"""The dialog that selects a built-in world or a layout file, with a preview."""

import os
from pathlib import Path
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Input, OptionList

from tdtui.errors import InputError, describe_error
from tdtui.lab.controller import Notice
from tdtui.render.presenter import create_presenter
from tdtui.render.scene import build_empty_scene
from tdtui.render.text import Line
from tdtui.text import to_single_line
from tdtui.ui.dialogs.base import Dialog, TextField
from tdtui.ui.widgets.bars import KeyHint
from tdtui.ui.widgets.base import LinesWidget
from tdtui.world.layout import IncompleteLayoutError
from tdtui.world.loader import find_builtin_paths, find_layout_files, is_builtin_path, load_layout
from tdtui.world.model import LayoutWorld, Source

MAX_PREVIEW_BYTES = 40_000  # loading a larger file would make the list lag
MAX_DESCRIPTION_ROWS = 5
MIN_PREVIEW_GRID_ROWS = 3


class LayoutEntry(NamedTuple):
    """A row of the picker's list."""

    name: str
    path: Path


class WorldPreview(LinesWidget[LayoutWorld | Notice]):
    """Shows a world's title, description and map or table, or a notice in their place."""

    def __init__(self, *, hide_description: bool) -> None:
        super().__init__()
        self._hide_description = hide_description

    def draw_lines(self, data: LayoutWorld | Notice, width: int, height: int) -> list[Line]:
        palette = self.palette
        if isinstance(data, Notice):
            return self.wrap_plain_text(data.text, width, getattr(palette, data.tone))
        presenter = create_presenter(data)
        title = f"{data.title}  {presenter.describe_size()}"
        lines = self.wrap_plain_text(title, width, palette.label)[:1]
        if not self._hide_description:
            description = self.wrap_plain_text(data.description, width, palette.muted)
            lines += description[:MAX_DESCRIPTION_ROWS]
        lines.append([])
        grid_height = max(MIN_PREVIEW_GRID_ROWS, height - len(lines))
        return lines + presenter.render_preview(
            build_empty_scene(data), width, grid_height, palette
        )


class WorldPickerDialog(Dialog[LayoutWorld | Source]):
    """Lists and filters layouts. Its result is a world, or the source of an incomplete layout."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "forward_to_list('cursor_up')", "choose", key_display="↑ ↓"),
        Binding("down,tab", "forward_to_list('cursor_down')"),
        Binding("pageup", "forward_to_list('page_up')"),
        Binding("pagedown", "forward_to_list('page_down')"),
    ]
    WIDGET_KEY_HINTS: ClassVar = [KeyHint("enter", "open")]

    def __init__(self, current_source: Source, *, hide_descriptions: bool) -> None:
        """List the files beside `current_source` and in the working directory, then built-ins."""
        super().__init__("Open a world")
        directories = []
        if current_source.path and not current_source.is_builtin:
            directories.append(current_source.path.parent)
        files = [LayoutEntry(path.name, path) for path in find_layout_files(*directories, ".")]
        builtins = [LayoutEntry(name, path) for name, path in find_builtin_paths().items()]
        self._entries = files + builtins
        self._matching_entries = self._entries
        self._first_builtin_index = len(files)
        self._entry_list = OptionList(compact=True)
        self._entry_list.can_focus = False  # the search field keeps the focus
        self._preview = WorldPreview(hide_description=hide_descriptions)

    def compose_body(self) -> ComposeResult:
        yield TextField(placeholder="search, or type a path")
        yield Horizontal(self._entry_list, self._preview)

    def on_mount(self) -> None:
        self._filter_entries("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._filter_entries(event.value.strip())

    def on_input_submitted(self) -> None:
        result = _try_load_layout(self._selected_path)
        if isinstance(result, Notice):
            self._preview.set_data(result)
        else:
            self.dismiss(result)

    async def action_forward_to_list(self, list_action: str) -> None:
        await self._entry_list.run_action(list_action)
        self._update_preview()

    @property
    def _selected_path(self) -> Path:
        return self._matching_entries[self._entry_list.highlighted or 0].path

    def _filter_entries(self, query: str) -> None:
        """List the entries whose names contain `query`. If there are none, take it as a path."""
        matches = [entry for entry in self._entries if query.lower() in entry.name.lower()]
        self._matching_entries = matches or [LayoutEntry(query, Path(query))]
        self._entry_list.set_options(
            Content(to_single_line(entry.name)) for entry in self._matching_entries
        )
        self._entry_list.highlighted = 0 if query else self._first_builtin_index
        self._update_preview()

    def _update_preview(self) -> None:
        self._preview.set_data(_load_preview(self._selected_path))


def _load_preview(path: Path) -> LayoutWorld | Notice:
    is_large = os.path.isfile(path) and path.stat().st_size > MAX_PREVIEW_BYTES  # noqa: PTH113
    if is_large and not is_builtin_path(path):
        return Notice("A large world. Enter opens it.")
    result = _try_load_layout(path)
    if isinstance(result, Source):
        return Notice("This map has tiles of its own, or no start. Enter asks for them.")
    return result


def _try_load_layout(path: Path) -> LayoutWorld | Source | Notice:
    """Return the world at `path`, its source if it is incomplete, or a notice of the error."""
    try:
        return load_layout(path)
    except IncompleteLayoutError as error:
        return error.source
    except (InputError, OSError) as error:
        return Notice(describe_error(error), "bad")
