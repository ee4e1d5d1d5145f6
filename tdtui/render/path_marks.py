"""Convert the greedy path into marks on the cells that its line crosses."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from tdtui.analysis.greedy_path import GreedyPath
from tdtui.mdp import FELL, JUMPED
from tdtui.render.cell import CellMarks
from tdtui.render.cell_canvas import JUMP_ENDPOINT
from tdtui.world.model import World
from tdtui.world.moves import MOVE_OFFSETS, STAY

_MARGIN_CELLS = 2  # without wind, a move that starts further outside the view cannot enter it


def build_path_marks(
    world: World, path: GreedyPath, layer: int, rows: range, columns: range
) -> dict[int, CellMarks]:
    """Return marks by state for the moves of `path` in `layer` near `rows` and `columns`."""
    mdp = world.model
    is_nearby = _find_nearby_moves(world, path, layer, rows, columns)
    states = path.states[is_nearby].tolist()
    outcomes = path.outcome_indices[is_nearby]
    directions = mdp.info["move"][outcomes].tolist()
    landed_states = mdp.info["landed"][outcomes].tolist()

    path_masks: dict[int, int] = defaultdict(int)
    jump_masks: dict[int, int] = defaultdict(int)
    for state, outcome, direction, landed_state in zip(
        states, outcomes.tolist(), directions, landed_states, strict=True
    ):
        end_state = state if world.get_tile(state).when == "leave" else landed_state
        _add_line(path_masks, world, state, end_state, MOVE_OFFSETS[direction])
        if mdp.events[outcome] & (JUMPED | FELL) == JUMPED:
            jump_target = world.get_state(*world.cell(mdp.next_state[outcome]), layer)
            _add_line(jump_masks, world, end_state, jump_target, MOVE_OFFSETS[STAY])
            jump_masks[end_state] |= JUMP_ENDPOINT
            jump_masks[jump_target] |= JUMP_ENDPOINT

    path_actions = dict(zip(states, path.actions[is_nearby].tolist(), strict=True))
    return {
        state: CellMarks(path_masks[state], path_actions.get(state), jump_masks[state])
        for state in {*path_masks, *jump_masks, *path_actions}
    }


def _find_nearby_moves(
    world: World, path: GreedyPath, layer: int, rows: range, columns: range
) -> NDArray[np.bool_]:
    """Return a mask of the moves of `path` that start in `layer`, near `rows` and `columns`."""
    row_margin = _MARGIN_CELLS + max(map(abs, world.rules.wind))
    layers, ys, xs = np.unravel_index(path.states, world.layers.tile_indices.shape)
    is_nearby: NDArray[np.bool_] = layers == layer
    is_nearby &= (ys >= rows.start - row_margin) & (ys < rows.stop + row_margin)
    is_nearby &= (xs >= columns.start - _MARGIN_CELLS) & (xs < columns.stop + _MARGIN_CELLS)
    return is_nearby


def _add_line(
    masks: dict[int, int], world: World, start_state: int, end_state: int, move: tuple[int, int]
) -> None:
    """Set the direction bits in `masks` of each cell on a line from `start_state` to `end_state`.

    The line is diagonal only along `move`, a (dy, dx). Otherwise it is horizontal, then vertical.
    """
    row, column = world.cell(start_state)
    end_row, end_column = world.cell(end_state)
    layer = world.get_layer(start_state)
    while (row, column) != (end_row, end_column):
        dy = _get_sign(end_row - row)
        dx = _get_sign(end_column - column)
        if dx and (dy, dx) != move:
            dy = 0
        masks[world.get_state(row, column, layer)] |= 1 << MOVE_OFFSETS.index((dy, dx))
        row += dy
        column += dx
        masks[world.get_state(row, column, layer)] |= 1 << MOVE_OFFSETS.index((-dy, -dx))


def _get_sign(number: int) -> int:
    return (number > 0) - (number < 0)
