"""The screen that edits a map from the keyboard."""

import re
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from tdtui.errors import InputError
from tdtui.files import is_write_protected
from tdtui.lab.controller import Controller, Notice
from tdtui.render.presenter import clamp_cell, move_cell
from tdtui.text import format_cell
from tdtui.ui import bindings
from tdtui.ui.dialogs.menu import MenuItem
from tdtui.ui.dialogs.prompt import PromptDialog
from tdtui.ui.screens.base import BaseScreen
from tdtui.ui.widgets.bars import KeyBar, StatusLine, Title, TitleBar, build_key_hints
from tdtui.ui.widgets.map_editor import MapData, MapView, TileChoices, TileSelector
from tdtui.world.model import Cell
from tdtui.world.writer import suggest_toml_filename

# Plain digits, or groups of three that are separated by commas, underscores or spaces.
_STEP_PATTERN = re.compile(r"\d{1,19}|\d{1,3}([,_ ]\d{3}){1,5}")


class PaintScreen(BaseScreen):
    """Edits a draft of the lab's layout, and saves it to a file.

    Each edit is also appended to `Lab.unsaved_edits`, so that it is autosaved if the lab closes.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings.CURSOR_BINDINGS,
        Binding("space,enter", "paint_cell", "paint", key_display="space"),
        Binding("tab", "cycle_brush(1)", "next tile"),
        Binding("shift+tab", "cycle_brush(-1)"),
        Binding("u", "undo_edit", "undo"),
        Binding("r", "insert_row", "add, remove row", key_display="r R"),
        Binding("R", "delete_row"),
        Binding("n", "insert_column", "add, remove column", key_display="n N"),
        Binding("N", "delete_column"),
        Binding("m", "cycle_map", "next, add map", key_display="m M"),
        Binding("M", "add_map"),
        Binding("w", "save_layout", "save"),
        Binding("escape,q", "close_editor", "leave", key_display="esc"),
    ]

    def __init__(self, controller: Controller, cursor: Cell) -> None:
        super().__init__(controller)
        self._draft = self.lab.create_draft()
        self._cursor = clamp_cell(cursor, self._map_shape)
        self._map_start_step = 0  # identifies the displayed map in `self._draft.maps`
        is_bare_map = not self.lab.world.source.is_toml
        self._brush = "H" if is_bare_map and "H" in self._draft.brushes else "#"

    def compose(self) -> ComposeResult:
        yield TitleBar()
        yield MapView()
        with Vertical(id="tools"):
            yield TileSelector()
            yield StatusLine()
            yield KeyBar(build_key_hints(self.BINDINGS))

    def on_mount(self) -> None:
        self.update_widgets()

    # Display

    def update_widgets(self) -> None:
        tiles = self._draft.tiles
        rows = self._draft.maps[self._map_start_step]
        notice = self.controller.notice or Notice(self._describe_brush())
        title = Title("Paint", self.lab.world.name, self._describe_draft())
        self.query_one(TitleBar).set_data(title)
        self.query_one(MapView).set_data(MapData(rows, tiles, self._cursor))
        self.query_one(TileSelector).set_data(TileChoices(tiles, self._brush))
        self.query_one(StatusLine).set_data([notice])

    @property
    def _map_shape(self) -> tuple[int, int]:
        return len(self._draft.rows), len(self._draft.rows[0])

    def _describe_draft(self) -> str:
        parts = []
        start_steps = list(self._draft.maps)
        if len(start_steps) > 1:
            number = start_steps.index(self._map_start_step) + 1
            parts.append(f"map {number} of {len(start_steps)}, from step {self._map_start_step:,}")
        row_count, column_count = self._map_shape
        parts += [f"{row_count}×{column_count}", format_cell(self._cursor)]
        if self._draft.is_modified:
            parts.append("not saved")
        return " · ".join(parts)

    def _describe_brush(self) -> str:
        tile = self._draft.tiles[self._brush]
        if tile.description:
            return f"{tile.character} {tile.name}: {tile.description}"
        return "Type a tile's character to paint it."

    # Editing

    def on_key(self, event: events.Key) -> None:
        """Paint the tile whose character was typed. This overrides cursor keys, not commands."""
        if not event.is_printable:
            return
        character = event.character or ""
        active_binding = self.active_bindings.get(event.key)
        if active_binding is None:
            candidates = [character, character.upper()]
        elif bindings.has_action(bindings.CURSOR_BINDINGS, active_binding.binding.action):
            candidates = [character]
        else:
            return
        brushes = [candidate for candidate in candidates if candidate in self._draft.brushes]
        if brushes:
            event.stop()
            self._brush = brushes[0]
            with self.controller.catch_user_errors():
                self.action_paint_cell()
        elif active_binding is None:
            self.controller.show_notice(
                f"The tiles are listed above, and the keys below: {character} is neither."
            )

    def action_move_cursor(self, direction: int) -> None:
        self._cursor = move_cell(self._cursor, direction, 1, self._map_shape)

    def action_jump_cursor(self, direction: int) -> None:
        self._cursor = move_cell(self._cursor, direction, bindings.JUMP_DISTANCE, self._map_shape)

    def action_cycle_brush(self, offset: int) -> None:
        brushes = self._draft.brushes
        self._brush = brushes[(brushes.index(self._brush) + offset) % len(brushes)]

    def action_paint_cell(self) -> None:
        row, column = self._cursor
        self._apply_edit("place", row, column, self._brush, self._map_start_step)

    def action_undo_edit(self) -> None:
        self._apply_edit("undo")

    def action_insert_row(self) -> None:
        row, _ = self._cursor
        self._apply_edit("insert_row", row + 1)

    def action_delete_row(self) -> None:
        row, _ = self._cursor
        self._apply_edit("delete_row", row)

    def action_insert_column(self) -> None:
        _, column = self._cursor
        self._apply_edit("insert_column", column + 1)

    def action_delete_column(self) -> None:
        _, column = self._cursor
        self._apply_edit("delete_column", column)

    def action_cycle_map(self) -> None:
        if len(self._draft.maps) == 1:
            message = "This world has one map. M adds another, from a later step."
            self.controller.show_notice(message)
        later_steps = (step for step in self._draft.maps if step > self._map_start_step)
        self._map_start_step = next(later_steps, 0)

    def action_add_map(self) -> None:
        # The edit is made inside the parser, so that its errors are shown in the open prompt.
        def parse_step_and_add_map(text: str) -> int:
            start_step = _parse_step(text)
            self._apply_edit("add_change", start_step)
            self._map_start_step = start_step
            return start_step

        message = "From which step does the new map hold? It starts as a copy."
        prompt = PromptDialog("Add a change of map", parse_step_and_add_map, message=message)
        self.open_dialog(prompt, lambda _: self.update_widgets())

    def _apply_edit(self, edit_name: str, *arguments: object) -> None:
        """Apply an edit to the draft, and record it in the lab."""
        self._draft.apply_edit(edit_name, *arguments)
        self.lab.unsaved_edits.append((edit_name, *arguments))
        # The edit may have removed the displayed map, or the cell under the cursor.
        self._map_start_step = max(
            step for step in self._draft.maps if step <= self._map_start_step
        )
        self._cursor = clamp_cell(self._cursor, self._map_shape)

    # Saving and closing

    def action_close_editor(self) -> None:
        if not self._draft.is_modified:
            self._clear_edits_and_close()
            return
        items = [
            MenuItem("w", "save it", self.action_save_layout),
            MenuItem("d", "discard it", self._clear_edits_and_close),
            MenuItem("k", "keep painting", lambda: None),
        ]
        self.open_menu("The painting is not saved", items)

    def action_save_layout(self) -> None:
        """Save the draft over its file, or prompt for another path if that is not safe."""
        source = self.lab.experiment.source
        path = source.path
        save_copy = partial(self.prompt_for_copy_path, "Save a copy", self._save_and_close)
        world = self._draft.build_world()  # an invalid map raises before any dialog opens
        if world.source.is_toml and not source.is_toml:
            message = "A bare map cannot hold this world. Save it as a layout:"
            default_name = suggest_toml_filename(source)
            self.prompt_for_path("Save as TOML", default_name, self._save_and_close, message)
        elif source.is_builtin or path is None:
            save_copy("This world is built in. Save its copy as:")
        elif is_write_protected(path):
            save_copy(f"{path.name} is write-protected. Save a copy as:")
        elif self._draft.has_file_changed():
            items = [
                MenuItem("c", "save the painting as a copy", save_copy),
                MenuItem("o", "overwrite the file", partial(self._save_and_close, path)),
            ]
            warning = f"{path.name} was changed or removed outside since it was loaded."
            self.open_menu("The file has changed", items, warning=warning)
        else:
            self._save_and_close(path)

    def _save_and_close(self, path: Path) -> None:
        self._draft.save(path)
        self._clear_edits_and_close()
        self.controller.reload_world(self._draft.build_world())

    def _clear_edits_and_close(self) -> None:
        self.lab.unsaved_edits = []
        self.dismiss()


def _parse_step(text: str) -> int:
    if not _STEP_PATTERN.fullmatch(text):
        raise InputError(f"step must be a whole number, such as 1000, not {text}")
    return int(re.sub(r"\D", "", text))
