"""The screen that completes a layout, by asking for its unknown tiles, its start and its goal."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from tdtui.errors import InputError
from tdtui.files import write_atomically
from tdtui.lab.controller import Controller, Notice
from tdtui.render.presenter import move_cell
from tdtui.text import format_cell
from tdtui.ui import bindings
from tdtui.ui.screens.base import BaseScreen
from tdtui.ui.widgets.bars import KeyBar, KeyHint, StatusLine, Title, TitleBar
from tdtui.ui.widgets.map_editor import MapData, MapView, TileChoices, TileSelector
from tdtui.world.builder import build_world
from tdtui.world.layout import parse_layout
from tdtui.world.legend import (
    NUMBER_PATTERN,
    STANDARD_LEGEND,
    create_exit_table,
    normalize_tile_name,
)
from tdtui.world.loader import create_file_source, is_toml_path
from tdtui.world.model import Cell, Source, World
from tdtui.world.moves import MOVE_NAMES
from tdtui.world.overrides import format_tile_key
from tdtui.world.schema import PLACEHOLDER
from tdtui.world.tile import Tile
from tdtui.world.writer import inline_overrides, suggest_toml_filename

_FLOOR_CHARACTER = "."
_EXIT_CHARACTER = (
    "E"  # the extra choice for a tile whose name is a number: an exit with that reward
)
_HINTS_BY_STAGE = {
    "tile": [KeyHint("← →", "choose"), KeyHint("enter", "answer, or type the tile")],
    "start": [KeyHint("← ↑ ↓ →", "move"), KeyHint("enter", "place")],
    "goal": [KeyHint("← ↑ ↓ →", "move"), KeyHint("enter", "place"), KeyHint("n", "no goal")],
    "done": [KeyHint("enter", "save and open"), KeyHint("n", "open without saving")],
}


class LayoutWizardScreen(BaseScreen):
    """Asks one question at a time over a picture of the map.

    Each answer adds overrides to the source, which is then parsed again to find the next stage:
    "tile" for each unknown tile, then "start" and "goal" if they are missing, then "done".
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings.CURSOR_BINDINGS,
        Binding("tab", f"move_cursor({MOVE_NAMES.index('right')})"),
        Binding("shift+tab", f"move_cursor({MOVE_NAMES.index('left')})"),
        Binding("enter,space", "submit_answer"),
        Binding("n", "skip_stage"),
        Binding("u,backspace", "undo_answer"),
        Binding("escape,q", "cancel"),
    ]

    def __init__(
        self,
        controller: Controller,
        source: Source,
        on_complete: Callable[[World], None],
        on_cancel: Callable[[], None] = lambda: None,
    ) -> None:
        """Create the wizard for the incomplete `source`. `on_complete` receives the world."""
        super().__init__(controller)
        self._complete_callback = on_complete
        self._cancel_callback = on_cancel
        self._source_history: list[Source] = []  # the initial source, and one for each answer
        self._cursor: Cell = (0, 0)
        self._push_source(_mark_ambiguous_tiles(source))

    def compose(self) -> ComposeResult:
        yield TitleBar()
        yield MapView()
        with Vertical(id="tools"):
            yield StatusLine()
            yield TileSelector()
            yield KeyBar()

    def on_mount(self) -> None:
        self.update_widgets()

    @property
    def _source(self) -> Source:
        return self._source_history[-1]

    @property
    def _is_placing(self) -> bool:
        return self._stage in ("start", "goal")

    def _push_source(self, source: Source) -> None:
        """Parse `source`, make it current, and go to the first stage that it leaves open."""
        layout = parse_layout(source, allow_incomplete=True)
        self._parsed_layout = layout
        self._source_history.append(source)
        self._tile_name = next(iter(layout.lookup.unknown), "")
        self._stage = "tile" if self._tile_name else next(iter(layout.missing_kinds), "done")
        self._choices = dict(STANDARD_LEGEND)
        self._selected_choice = _FLOOR_CHARACTER
        if NUMBER_PATTERN.fullmatch(self._tile_name):
            name = f"exit that pays {self._tile_name}"
            self._choices[_EXIT_CHARACTER] = Tile(_EXIT_CHARACTER, "other", name)

    # Display

    def update_widgets(self) -> None:
        map_data = self._build_map_data()
        choices = self._choices if map_data.highlighted_character else {}
        notices = [self.controller.notice] if self.controller.notice else []
        notices.append(Notice(self._format_prompt(), "warning"))
        title = Title("Open", self._source.name, self._describe_map(map_data))
        self.query_one(TitleBar).set_data(title)
        self.query_one(MapView).set_data(map_data)
        self.query_one(StatusLine).set_data(notices)
        self.query_one(TileSelector).set_data(TileChoices(choices, self._selected_choice))
        self.query_one(KeyBar).set_data(self._build_hints())

    def _build_map_data(self) -> MapData:
        layout = self._parsed_layout
        names_by_character = {
            character: normalize_tile_name(cell_text)
            for cell_text, character in layout.lookup.characters.items()
        }
        unknown_names = {
            character: name
            for character, name in names_by_character.items()
            if name in layout.lookup.unknown
        }
        highlighted_character = next(
            (character for character, name in unknown_names.items() if name == self._tile_name), ""
        )
        cursor = self._cursor
        if highlighted_character:  # scroll to its first occurrence
            cell_index = max(0, "".join(layout.rows).find(highlighted_character))
            cursor = divmod(cell_index, len(layout.rows[0]))
        return MapData(
            layout.rows,
            layout.tiles,
            cursor,
            unknown_names=unknown_names,
            highlighted_character=highlighted_character,
            is_cursor_visible=self._is_placing,
        )

    def _describe_map(self, map_data: MapData) -> str:
        parts = [f"{len(map_data.rows)}×{len(map_data.rows[0])}"]
        if map_data.unknown_names:
            parts.append(f"{len(map_data.unknown_names)} unknown")
        if self._is_placing:
            parts.append(format_cell(map_data.cursor))
        return " · ".join(parts)

    def _format_prompt(self) -> str:
        if self._stage == "tile":
            specific_prompt = self._parsed_layout.lookup.unknown.get(self._tile_name)
            return specific_prompt or f"What is '{self._tile_name}' in this map?"
        if self._stage == "done":
            return f"That is all. Save the answers as {suggest_toml_filename(self._source)}?"
        return f"The map has no {self._stage}. Where is it?"

    def _build_hints(self) -> list[KeyHint]:
        hints = list(_HINTS_BY_STAGE[self._stage])
        if len(self._source_history) > 1:
            hints.append(KeyHint("u", "undo"))
        return [*hints, KeyHint("esc", "leave")]

    # Input

    def on_key(self, event: events.Key) -> None:
        """Take a typed tile character as the answer."""
        character = (event.character or "").upper()
        if self._stage == "tile" and character in self._choices:
            event.stop()
            self._selected_choice = character
            with self.controller.catch_user_errors():
                self.action_submit_answer()

    def action_move_cursor(self, direction: int) -> None:
        """Select the next or previous tile choice, and move the cursor if it is visible."""
        characters = list(self._choices)
        offset = 1 if MOVE_NAMES[direction] in ("right", "down") else -1
        index = characters.index(self._selected_choice) + offset
        self._selected_choice = characters[index % len(characters)]
        self.action_jump_cursor(direction, distance=1)

    def action_jump_cursor(self, direction: int, distance: int = bindings.JUMP_DISTANCE) -> None:
        if self._is_placing:
            shape = self._parsed_layout.grids["map",].shape
            self._cursor = move_cell(self._cursor, direction, distance, shape)

    def action_submit_answer(self) -> None:
        source = self._source
        if self._stage == "done":
            build_world(source)  # an invalid world raises before the prompt opens
            default_name = suggest_toml_filename(source)
            self.prompt_for_path("Save the layout", default_name, self._save_and_finish)
            return
        if self._stage == "tile":
            overrides = self._build_tile_overrides()
        else:
            overrides = self._build_position_overrides()
        self._push_source(replace(source, overrides=source.overrides | overrides))

    def _build_tile_overrides(self) -> dict[str, Any]:
        tile_table = {"like": self._selected_choice}
        if self._selected_choice == _EXIT_CHARACTER:
            tile_table = {"like": _FLOOR_CHARACTER} | create_exit_table(self._tile_name)
        return {format_tile_key(self._tile_name, key): value for key, value in tile_table.items()}

    def _build_position_overrides(self) -> dict[str, Any]:
        layout = self._parsed_layout
        row, column = self._cursor
        tile = layout.tiles[layout.rows[row][column]]
        if tile.kind in ("wall", "start", "goal"):
            raise InputError(f"The {self._stage} cannot be on a {tile.kind}.")
        return {self._stage: [row, column]}

    def action_skip_stage(self) -> None:
        """Continue without a goal, or open the world without saving it."""
        if self._stage == "done":
            self._finish_wizard(build_world(self._source))
        elif self._stage == "goal":
            self._source_history.append(self._source)  # so that undo returns to this stage
            self._stage = "done"

    def action_undo_answer(self) -> None:
        if len(self._source_history) > 1:
            self._source_history.pop()
            self._push_source(self._source_history.pop())

    def action_cancel(self) -> None:
        self._cancel_callback()
        self.dismiss()

    def _save_and_finish(self, path: Path) -> None:
        if not is_toml_path(path):
            raise InputError(f"The answers need a file name that ends in .toml, not {path.name}.")
        world = build_world(create_file_source(path, inline_overrides(self._source), {}))
        with write_atomically(path) as file:
            file.write(world.source.text.encode())
        self._finish_wizard(world)

    def _finish_wizard(self, world: World) -> None:
        self._complete_callback(world)
        self.dismiss()


def _mark_ambiguous_tiles(source: Source) -> Source:
    """Return `source` with a placeholder override for each tile whose meaning is ambiguous.

    Without it, answers about other tiles could make such a tile parse, and skip its question.
    """
    prompts_by_name = parse_layout(source, allow_incomplete=True).lookup.unknown
    placeholders = {
        format_tile_key(name, "like"): PLACEHOLDER
        for name, prompt in prompts_by_name.items()
        if prompt
    }
    return replace(source, overrides=source.overrides | placeholders)
