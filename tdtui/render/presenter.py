"""What the screens need to know about a world, behind one interface for maps and for tables.

A *cell* is a position of the cursor: a row and a column of a map, or a state and an action of a
table.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, cast

from tdtui.agent.episode_stats import LearningCurve
from tdtui.analysis.episodes import compute_fall_rate
from tdtui.render.grid import Scene, render_grid_preview
from tdtui.render.palette import Palette
from tdtui.render.scene import WorldScene
from tdtui.render.table import render_table_preview
from tdtui.render.table_columns import HEADER_HEIGHT, MIN_LEGIBLE_CELL_WIDTH, fit_table_columns
from tdtui.render.text import Line
from tdtui.render.zoom import (
    ZOOM_LEVEL_DESCRIPTIONS,
    ZOOM_LEVELS,
    Size,
    ZoomLevel,
    choose_zoom,
    measure_grid,
)
from tdtui.text import pluralize
from tdtui.world.labels import list_available_actions
from tdtui.world.model import Cell, Environment, World
from tdtui.world.moves import MOVE_OFFSETS
from tdtui.world.tile import Tile


class Extent(NamedTuple):
    """How a world would be drawn in an area."""

    level: ZoomLevel
    size: Size  # of the whole drawing, which scrolls if it exceeds the area
    detail: tuple[int, ...]  # greater is better; comparable only within one world
    is_summary: bool = False  # whether values are omitted that a wider area would show


class Presenter(ABC):
    """Names, locates, measures and previews the states of one world."""

    state_noun: ClassVar[str]
    action_noun: ClassVar[str]
    has_map: ClassVar[bool]
    zoom_descriptions: ClassVar[Mapping[ZoomLevel, str]]  # from the most detailed level

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of columns of cells."""

    @property
    def layer_count(self) -> int:
        """The number of layers, of which one is shown at a time."""
        return 1

    @property
    def directions(self) -> tuple[int, ...]:
        """The direction of each action, or an empty tuple if the actions have only names."""
        return ()

    @property
    def fall_reward(self) -> float | None:
        """The lowest reward of a pit or a cliff, or None if none is negative."""
        return None

    def compute_fall_rate(self, curve: LearningCurve, max_steps: int) -> float | None:
        """Return the fraction of the recent episodes of `curve` with a fall, if that is known."""
        return None

    def get_layer(self, state: int) -> int:
        """Return the index of the layer that contains `state`."""
        return 0

    def get_tile(self, state: int) -> Tile | None:
        """Return the tile at `state`, or None if there is no map."""
        return None

    @abstractmethod
    def get_cell(self, state: int, action: int = 0) -> Cell:
        """Return the cell that shows the value of `action` in `state`."""

    @abstractmethod
    def get_state(self, cell: Cell, layer: int) -> int:
        """Return the state of `cell` in `layer`."""

    def get_action(self, cell: Cell) -> int | None:
        """Return the action that `cell` selects, or None if it selects only a state."""
        return None

    def move_cursor(self, cell: Cell, direction: int, distance: int) -> Cell:
        """Return the cell at `distance` from `cell` in `direction`, an index of MOVE_NAMES."""
        return move_cell(cell, direction, distance, self.shape)

    @abstractmethod
    def describe_size(self) -> str:
        """Return the size of the world as text."""

    @abstractmethod
    def measure_extent(self, width: int, height: int, level: ZoomLevel | None = None) -> Extent:
        """Return how the world is drawn in `width` by `height`, at `level` or one that fits."""

    @abstractmethod
    def render_preview(
        self, scene: WorldScene[Environment], width: int, height: int, palette: Palette
    ) -> list[Line]:
        """Render as much of `scene`, which is of this world, as fits `width` by `height`."""


class GridPresenter(Presenter):
    """Presents a world that has a map."""

    state_noun = "cell"
    action_noun = "move"
    has_map = True
    zoom_descriptions = ZOOM_LEVEL_DESCRIPTIONS

    def __init__(self, world: World) -> None:
        self._world = world

    @property
    def shape(self) -> tuple[int, int]:
        return self._world.shape

    @property
    def layer_count(self) -> int:
        return len(self._world.layers)

    @property
    def directions(self) -> tuple[int, ...]:
        return self._world.rules.directions

    @property
    def fall_reward(self) -> float | None:
        fall_tiles = [tile for tile in self._world.tiles.values() if tile.kind in ("pit", "cliff")]
        rewards = [reward for tile in fall_tiles for reward in tile.reward or () if reward < 0]
        return min(rewards, default=None)

    def compute_fall_rate(self, curve: LearningCurve, max_steps: int) -> float | None:
        return compute_fall_rate(curve, self._world, max_steps)

    def get_layer(self, state: int) -> int:
        return self._world.get_layer(state)

    def get_tile(self, state: int) -> Tile:
        return self._world.get_tile(state)

    def get_cell(self, state: int, action: int = 0) -> Cell:
        return self._world.cell(state)

    def get_state(self, cell: Cell, layer: int) -> int:
        return self._world.get_state(*cell, layer)

    def describe_size(self) -> str:
        row_count, column_count = self.shape
        return f"{row_count}×{column_count}"

    def measure_extent(self, width: int, height: int, level: ZoomLevel | None = None) -> Extent:
        zoom = choose_zoom(self._world, width, height, level)
        # ZOOM_LEVELS starts with the closest. Levels closer than "value" score no higher.
        detail = -max(ZOOM_LEVELS.index(zoom.level), ZOOM_LEVELS.index("value"))
        return Extent(zoom.level, measure_grid(self._world, zoom), (detail,))

    def render_preview(
        self, scene: WorldScene[Environment], width: int, height: int, palette: Palette
    ) -> list[Line]:
        return render_grid_preview(cast(Scene, scene), width, height, palette)


class TablePresenter(Presenter):
    """Presents a world that has no map, with a row for each state and a column for each action."""

    state_noun = "state"
    action_noun = "action"
    has_map = False
    zoom_descriptions: ClassVar[Mapping[ZoomLevel, str]] = {
        "numbers": "every Q of a state",
        "value": "each state's value and greedy actions",
    }

    def __init__(self, world: Environment) -> None:
        self._world = world

    @property
    def shape(self) -> tuple[int, int]:
        return self._world.model.states, self._world.model.actions

    def get_cell(self, state: int, action: int = 0) -> Cell:
        return int(state), int(action)

    def get_state(self, cell: Cell, layer: int) -> int:
        state, _ = cell
        return state

    def get_action(self, cell: Cell) -> int:
        return self._find_available_action(cell, offset=0)

    def move_cursor(self, cell: Cell, direction: int, distance: int) -> Cell:
        """Return the moved cell. A move along a row skips the unavailable actions."""
        _, column_offset = MOVE_OFFSETS[direction]
        if not column_offset:
            return super().move_cursor(cell, direction, distance)
        state, _ = cell
        return state, self._find_available_action(cell, column_offset * distance)

    def _find_available_action(self, cell: Cell, offset: int) -> int:
        """Return the available action that is `offset` such actions from the one at `cell`."""
        state, action = cell
        actions = list_available_actions(self._world.model, state)
        last_index = len(actions) - 1
        index = min(bisect_left(actions, action), last_index) + offset
        return actions[max(0, min(last_index, index))]

    def describe_size(self) -> str:
        state_count, action_count = self.shape
        return f"{pluralize(state_count, 'state')}, {pluralize(action_count, 'action')}"

    def measure_extent(self, width: int, height: int, level: ZoomLevel | None = None) -> Extent:
        state_count, action_count = self.shape
        columns = fit_table_columns(self._world, width, level)
        table_height = HEADER_HEIGHT + state_count
        visible_height = min(height, table_height)
        if columns.level == "value":
            size = Size(columns.width, table_height)
            return Extent(columns.level, size, (0, visible_height), is_summary=True)
        size = Size(columns.heading_width + action_count * columns.cell_width, table_height)
        legible_width = min(columns.cell_width, MIN_LEGIBLE_CELL_WIDTH)
        return Extent(columns.level, size, (legible_width, visible_height))

    def render_preview(
        self, scene: WorldScene[Environment], width: int, height: int, palette: Palette
    ) -> list[Line]:
        return render_table_preview(scene, width, height, palette)


def create_presenter(world: Environment) -> Presenter:
    """Return the presenter that suits `world`."""
    return GridPresenter(world) if isinstance(world, World) else TablePresenter(world)


def move_cell(cell: Cell, direction: int, distance: int, shape: tuple[int, int]) -> Cell:
    """Return the cell at `distance` from `cell` in `direction`, clamped to a map of `shape`."""
    row, column = cell
    row_offset, column_offset = MOVE_OFFSETS[direction]
    return clamp_cell((row + distance * row_offset, column + distance * column_offset), shape)


def clamp_cell(cell: Cell, shape: tuple[int, int]) -> Cell:
    """Return the cell nearest to `cell` in a map of `shape`, which is (rows, columns)."""
    row, column = cell
    row_count, column_count = shape
    return max(0, min(row_count - 1, row)), max(0, min(column_count - 1, column))
