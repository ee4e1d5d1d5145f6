"""A world and its agent as an RGB image, for Gymnasium's `rgb_array` render mode."""

import numpy as np
from numpy.typing import NDArray

from tdtui.world.model import World
from tdtui.world.tile import Tile, TileKind

# Sizes are in pixels. They are even, as video encoders require.
MAX_FRAME_SIZE = 1024
MIN_CELL_SIZE = 2
MAX_CELL_SIZE = 48
_MIN_DETAILED_CELL_SIZE = 8  # smaller cells have no grid lines or symbols
_MIN_AGENT_RADIUS = 6

Color = tuple[int, int, int]
_WHITE = (255, 255, 255)
_GRID_COLOR = (200, 200, 195)
_AGENT_COLOR = (20, 80, 220)
_ITEM_COLOR = (235, 175, 20)
_DOOR_COLOR = (140, 95, 45)
_TILE_COLORS: dict[TileKind, Color] = {
    "floor": (242, 242, 236),
    "wall": (55, 58, 66),
    "start": (175, 210, 245),
    "goal": (40, 160, 85),
    "pit": (200, 45, 45),
    "cliff": (230, 120, 40),
    "jump": (145, 90, 200),
    "other": (215, 200, 160),
}


def render_frame(world: World, state: int | None) -> NDArray[np.uint8]:
    """Return a height × width × 3 image of `world`, with the agent at `state` unless it is None.

    A side that would exceed `MAX_FRAME_SIZE` is cropped to the cells around the agent.
    """
    largest_even_size = MAX_FRAME_SIZE // max(world.shape) // 2 * 2
    cell_size = min(MAX_CELL_SIZE, max(MIN_CELL_SIZE, largest_even_size))
    focus_state = int(world.model.starts[0]) if state is None else state
    row, column = world.cell(focus_state)
    rows = _get_visible_slice(row, world.shape[0], MAX_FRAME_SIZE // cell_size)
    columns = _get_visible_slice(column, world.shape[1], MAX_FRAME_SIZE // cell_size)

    tile_indices = world.layers.tile_indices[world.get_layer(focus_state), rows, columns]
    sprites = np.stack([_draw_sprite(tile, cell_size) for tile in world.layers.tiles])
    frame = sprites[tile_indices].swapaxes(1, 2).reshape(len(tile_indices) * cell_size, -1, 3)
    if state is not None:
        _draw_agent(frame, row - rows.start, column - columns.start, cell_size)
    return frame


def _get_visible_slice(center: int, length: int, max_length: int) -> slice:
    start = max(0, min(center - max_length // 2, length - max_length))
    return slice(start, start + max_length)


def _draw_sprite(tile: Tile, size: int) -> NDArray[np.uint8]:
    """Return the image of one cell. Symbols distinguish the tiles without relying on color."""
    color = _TILE_COLORS[tile.kind]
    if tile.once:
        color = _ITEM_COLOR
    elif tile.needs and tile.kind == "wall":
        color = _DOOR_COLOR
    sprite = np.full((size, size, 3), color, np.uint8)
    if size < _MIN_DETAILED_CELL_SIZE:
        return sprite

    offsets = np.abs(np.linspace(-1, 1, size))
    y, x = offsets[:, None], offsets[None, :]
    if tile.once:
        sprite[x + y > 0.6] = _TILE_COLORS["floor"]
    elif tile.kind == "goal":
        sprite[x + y < 0.6] = _WHITE
    elif tile.kind in ("pit", "cliff"):
        sprite[(np.abs(x - y) < 0.16) & (x + y < 1)] = _WHITE
    elif tile.kind == "jump":
        sprite[np.abs(np.hypot(x, y) - 0.45) < 0.12] = _WHITE
    if tile.kind != "wall":
        sprite[-1, :] = sprite[:, -1] = _GRID_COLOR
    return sprite


def _draw_agent(frame: NDArray[np.uint8], row: int, column: int, cell_size: int) -> None:
    radius = max(_MIN_AGENT_RADIUS, 0.32 * cell_size)
    y = np.arange(frame.shape[0]) + 0.5 - (row + 0.5) * cell_size
    x = np.arange(frame.shape[1]) + 0.5 - (column + 0.5) * cell_size
    squared_distance = y[:, None] ** 2 + x**2
    frame[squared_distance <= (1.2 * radius) ** 2] = _WHITE
    frame[squared_distance <= radius**2] = _AGENT_COLOR
