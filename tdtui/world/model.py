"""Environments and worlds: an MDP with its settings, and the layout that it was compiled from."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.rule import Rule
from tdtui.agent.settings import Settings
from tdtui.mdp import MDP
from tdtui.text import to_single_line
from tdtui.world.moves import MOVE_NAMES
from tdtui.world.rewards import Reward, is_random_reward
from tdtui.world.tile import Tile

MAX_STATES = 512 * 512

Cell = tuple[int, int]  # row and column
Rows = tuple[str, ...]  # a map with one character for each cell


def compute_default_max_steps(cell_count: int) -> int:
    """Return the step limit of a world that sets none. A table's `cell_count` is its states."""
    return max(100, 4 * cell_count)


def replace_cell(rows: Rows, cell: Cell, character: str) -> Rows:
    """Return a copy of `rows` with `character` at `cell`."""
    row, column = cell
    changed_row = rows[row][:column] + character + rows[row][column + 1 :]
    return (*rows[:row], changed_row, *rows[row + 1 :])


@dataclass(frozen=True)
class Source:
    """Everything that is needed to rebuild a world without reading its file."""

    name: str
    text: str
    is_toml: bool
    overrides: dict[str, Any] = field(default_factory=dict)  # by dotted key, as from --set
    path: Path | None = None  # absolute
    is_builtin: bool = False

    @property
    def label(self) -> str:
        """The name to use in messages: the file's path, relative if possible, or else `name`."""
        if self.path is None or self.is_builtin:
            return to_single_line(self.name)
        try:
            return to_single_line(str(self.path.relative_to(Path.cwd())))
        except (ValueError, OSError):
            return to_single_line(str(self.path))


@dataclass(frozen=True)
class GridRules:
    """The rewards and the rules of movement that apply to the whole map."""

    step_reward: Reward
    bump_reward: Reward
    slip: float
    wind: tuple[int, ...]  # one value for each column, 0 where there is no wind
    moves: int | tuple[str, ...]  # 4, 8, or the names of the moves
    wind_noise: float = 0.0  # the probability that a nonzero wind is one cell stronger or weaker

    @cached_property
    def directions(self) -> tuple[int, ...]:
        """The direction of each action, as an index into `MOVE_NAMES`."""
        if isinstance(self.moves, int):
            return tuple(range(self.moves))
        return tuple(map(MOVE_NAMES.index, self.moves))


@dataclass(frozen=True, eq=False)
class Layers:
    """A copy of the map for each set of `once` cells that the agent may have collected.

    Bit i of a layer's index is set if `once_cells[i]` has been collected.
    """

    tiles: tuple[Tile, ...]  # the map's tiles, then closed doors and the floor of collected cells
    tile_indices: NDArray[np.int32]  # into `tiles`, with shape (layers, rows, columns)
    once_cells: tuple[int, ...]  # each is row × columns + column, in ascending order

    def __len__(self) -> int:
        return len(self.tile_indices)

    def expand_to_states(self, tile_values: Sequence[Any]) -> NDArray[Any]:
        """Return an array with a value for each state, given a value for each of `tiles`."""
        return np.array(tile_values)[self.tile_indices.ravel()]

    def list_collected_cells(self, layer: int) -> list[int]:
        """Return those of `once_cells` that have been collected in `layer`."""
        return [cell for bit, cell in enumerate(self.once_cells) if (layer >> bit) & 1]


@dataclass(frozen=True, eq=False, repr=False)
class Environment:
    """An MDP, which need not be a grid, and the settings to learn it with."""

    name: str
    model: MDP
    settings: Settings
    _: KW_ONLY
    title: str = ""
    notes: tuple[str, ...] = ()  # messages for the user about how the input was interpreted
    state_labels: tuple[str, ...] = ()  # empty if the states have only their indices

    def __repr__(self) -> str:
        return f"<Environment {self.name!r}, {self.model.states:,} states>"

    @cached_property
    def state_names(self) -> tuple[str, ...]:
        """Each state's label, or else its index as text. Labels are the user's, and unescaped."""
        return self.state_labels or tuple(map(str, range(self.model.states)))

    @property
    def axes(self) -> dict[str, int]:
        """The name and the size of each state axis in the tables that users see."""
        return {"state": self.model.states}

    @property
    def has_only_goal_reward(self) -> bool:
        """Whether every finished episode has the same return, so only its length shows learning."""
        return False

    def at_step(self, step: int) -> "Environment":
        """Return the environment of an episode that starts after `step` steps in total."""
        return self

    def adapt_to_rule(self, rule: Rule) -> "Environment":
        """Return the environment as it is displayed with the results of `rule`."""
        return self

    def reshape_table(self, table: NDArray[Any]) -> NDArray[Any]:
        """Return `table` with its first axis, the states, reshaped to `axes`."""
        return table.reshape(*self.axes.values(), *table.shape[1:])


@dataclass(frozen=True, eq=False, repr=False)
class TableWorld(Environment):
    """A parsed, validated and compiled layout that has a transition table in place of a map."""

    source: Source
    description: str
    answer: str  # to the question in `description`
    start_step: ClassVar[int] = 0  # as for the first map of a `World`
    changes: ClassVar[tuple["TableWorld", ...]] = ()

    def __repr__(self) -> str:
        return f"<TableWorld {self.name!r}, {self.model.states:,} states>"

    def at_step(self, step: int) -> "TableWorld":
        """Return this world, because a table never changes."""
        return self

    def adapt_to_rule(self, rule: Rule) -> "TableWorld":
        """Return this world, which is displayed alike for every `rule`."""
        return self


@dataclass(frozen=True, eq=False, repr=False)
class World(Environment):
    """A parsed, validated and compiled layout: an MDP whose states are the cells of a grid.

    A state's index is layer × cells + row × columns + column.
    """

    source: Source
    description: str
    answer: str  # to the question in `description`; the lab shows it after training
    rows: Rows
    tiles: Mapping[str, Tile]  # by character, for every character in `rows`
    layers: Layers
    rules: GridRules
    start_step: int = 0  # the step at which this map replaces the previous one
    changes: tuple["World", ...] = ()  # the later maps

    def __repr__(self) -> str:
        return f"<World {self.name!r}, {self.shape[0]}x{self.shape[1]}>"

    def __str__(self) -> str:
        return "\n".join([f"{self.title}, {self.shape[0]}x{self.shape[1]}", *self.rows])

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """Show the map in IPython and Jupyter."""
        printer.text(str(self))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of columns."""
        return len(self.rows), len(self.rows[0])

    @property
    def axes(self) -> dict[str, int]:
        """The row and column axes, preceded by a layer axis if there are `once` cells."""
        axes = {"row": self.shape[0], "column": self.shape[1]}
        if len(self.layers) > 1:
            return {"layer": len(self.layers)} | axes
        return axes

    @property
    def has_only_goal_reward(self) -> bool:
        """Whether all terminal tiles have the same fixed reward, and every other reward is 0."""
        terminal_rewards = {tile.reward for tile in self.tiles.values() if tile.ends}
        other_rewards = [self.rules.step_reward, self.rules.bump_reward]
        other_rewards += [tile.reward or () for tile in self.tiles.values() if not tile.ends]
        has_other_reward = any(any(reward) or is_random_reward(reward) for reward in other_rewards)
        if len(terminal_rewards) != 1 or has_other_reward:
            return False
        (reward,) = terminal_rewards
        return reward is not None and not is_random_reward(reward)

    def at_step(self, step: int) -> "World":
        """Return the world of an episode that starts after `step` steps in total."""
        for world in reversed(self.changes):
            if world.start_step <= step:
                return world
        return self

    def adapt_to_rule(self, rule: Rule) -> "World":
        """Return `with_neutral_terminals` if `rule` evaluates a fixed policy, or else the world."""
        return self.with_neutral_terminals if rule.evaluates_fixed_policy else self

    @cached_property
    def with_neutral_terminals(self) -> "World":
        """A copy in which a low reward does not make a terminal tile a pit.

        When a fixed policy is evaluated, reaching such a tile is not a failure.
        """
        return replace(
            self,
            tiles={character: _neutralize_pit(tile) for character, tile in self.tiles.items()},
            layers=replace(self.layers, tiles=tuple(map(_neutralize_pit, self.layers.tiles))),
            changes=tuple(world.with_neutral_terminals for world in self.changes),
        )

    def cell(self, state: int) -> Cell:
        """Return the row and the column of `state`."""
        row, column = divmod(int(state), len(self.rows[0]))
        return row % len(self.rows), column

    def get_layer(self, state: int) -> int:
        """Return the index of the layer that contains `state`."""
        return int(state) // (len(self.rows) * len(self.rows[0]))

    def get_state(self, row: int, column: int, layer: int = 0) -> int:
        """Return the state of the cell at `row` and `column` in `layer`."""
        return (layer * len(self.rows) + row) * len(self.rows[0]) + column

    def get_tile(self, state: int) -> Tile:
        """Return the tile at `state`. A closed door is a wall, and a collected cell is floor."""
        return self.layers.tiles[self.layers.tile_indices.item(state)]

    def list_collected_tiles(self, layer: int) -> list[Tile]:
        """Return the tiles of the `once` cells that the agent has collected in `layer`."""
        cells = map(self.cell, self.layers.list_collected_cells(layer))
        return [self.tiles[self.rows[row][column]] for row, column in cells]


LayoutWorld = World | TableWorld  # a world that can be rebuilt from its `source`


def _neutralize_pit(tile: Tile) -> Tile:
    if tile.kind != "pit" or not tile.is_kind_inferred:
        return tile
    return replace(tile, kind="other", name="end" if tile.name == "pit" else tile.name)
