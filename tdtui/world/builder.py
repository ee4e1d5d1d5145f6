"""Builds the world of a source. For each map, that is its layers, its MDP and its policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.types import Floats
from tdtui.errors import InputError
from tdtui.text import format_cell, pluralize, to_single_line
from tdtui.world.layout import Layout, parse_layout
from tdtui.world.legend import STANDARD_LEGEND, Legend
from tdtui.world.model import (
    MAX_STATES,
    Environment,
    GridRules,
    Layers,
    LayoutWorld,
    Rows,
    Source,
    World,
)
from tdtui.world.moves import MOVE_NAMES, STAY, THIN_ARROWS
from tdtui.world.table_layout import build_table_world, is_table_source
from tdtui.world.tile import Tile
from tdtui.world.transitions import compile_mdp

# The symbols of a policy map.
ANY_MOVE_SYMBOL = "+"
POLICY_DIRECTIONS = {
    **{symbol: direction for direction, symbol in enumerate("^>v<")},
    **{symbol: direction for direction, symbol in enumerate(THIN_ARROWS)},
    "V": MOVE_NAMES.index("down"),
    "o": STAY,
}


def build_layout_world(source: Source) -> LayoutWorld:
    """Parse and compile `source`, which holds either a map or a transition table."""
    return build_table_world(source) if is_table_source(source) else _build_grid_world(source)


def build_world(source: Source) -> World:
    """Parse and compile `source`, which must hold a map."""
    return require_grid(build_layout_world(source))


def require_grid(world: Environment) -> World:
    """Return `world`, or raise InputError if it has no map."""
    if not isinstance(world, World):
        raise InputError(f"{to_single_line(world.name)} is a table with no map.")
    return world


def _build_grid_world(source: Source) -> World:
    """Return the world of the first map in `source`, with the later ones in `changes`."""
    layout = parse_layout(source)
    worlds: list[World] = []
    for step in layout.maps:
        try:
            worlds.append(_build_map_world(source, layout, step, worlds))
        except InputError as error:
            label = f"{source.label}, from step {step:,}" if step else source.label
            raise InputError(f"{label}: {error}") from None
    first, *later_worlds = worlds
    later_mdps = tuple((world.start_step, world.model) for world in later_worlds)
    model = replace(first.model, changes=later_mdps)
    return replace(first, model=model, changes=tuple(later_worlds))


def _build_map_world(
    source: Source, layout: Layout, step: int, earlier_worlds: Sequence[World]
) -> World:
    """Return the world of the map that takes effect at `step`."""
    rows = layout.maps[step]
    used_characters = set("".join(rows))
    tiles = {name: tile for name, tile in layout.tiles.items() if name in used_characters}
    floor = layout.legend["."]
    if floor.kind != "floor":
        floor = STANDARD_LEGEND["."]
    layers = _build_layers(rows, tiles, floor)
    if earlier_worlds and len(layers) != len(earlier_worlds[0].layers):
        expected = pluralize(len(earlier_worlds[0].layers.once_cells), "once cell")
        raise InputError(
            f"each map must have {expected} like the first, not {len(layers.once_cells)}, "
            "because the agent keeps its tables when the map changes"
        )

    previous_outcome_count = sum(len(world.model.reward) for world in earlier_worlds)
    mdp = compile_mdp(layers, layout.rules, previous_outcome_count)
    if layout.policy:
        mdp = replace(mdp, policy=_build_policy(layout.policy, layers, layout.rules, mdp.active))
    elif layout.settings.policy == "map":
        raise InputError('agent.policy is "map", and the layout has no policy key with its arrows')
    return World(
        name=source.name,
        title=layout.title,
        notes=layout.notes,
        model=mdp,
        settings=layout.settings,
        source=source,
        description=layout.description,
        answer=layout.answer,
        rows=rows,
        tiles=tiles,
        layers=layers,
        rules=layout.rules,
        start_step=step,
    )


def _build_layers(rows: Rows, tiles: Legend, floor: Tile) -> Layers:
    """Return the layers of a map. A collected cell becomes `floor`, and a closed door a wall."""
    map_tiles = [tiles[character] for character in sorted(tiles)]
    code_points = np.frombuffer("".join(rows).encode("utf-32-le"), np.uint32)
    tile_code_points = [ord(tile.character) for tile in map_tiles]
    base_indices = np.searchsorted(tile_code_points, code_points).astype(np.int32)
    once_cells = np.flatnonzero(np.array([tile.once for tile in map_tiles])[base_indices])
    _check_state_count(len(code_points), len(once_cells))

    layer_count = 1 << len(once_cells)
    tile_indices = np.tile(base_indices, (layer_count, 1))
    bits = np.arange(len(once_cells))
    is_collected = ((np.arange(layer_count)[:, None] >> bits) & 1) > 0  # by layer and bit
    layer_tiles = list(map_tiles)
    for index, door in enumerate(map_tiles):
        if not door.requirements:
            continue
        is_closed = np.zeros(layer_count, np.bool_)
        for key_name, character in door.requirements.items():
            has_key = is_collected[:, code_points[once_cells] == ord(character)]  # by layer and key
            is_closed |= ~(has_key.all(axis=1) if key_name == "needs_all" else has_key.any(axis=1))
        tile_indices[np.ix_(is_closed, base_indices == index)] = len(layer_tiles)
        # `needs` is what distinguishes a closed door from a permanent wall.
        needs = door.needs or door.needs_all
        layer_tiles.append(
            Tile(door.character, "wall", door.name, needs=needs, needs_all=door.needs_all)
        )
    floor_index = len(layer_tiles)
    layer_tiles.append(floor)
    tile_indices[:, once_cells] = np.where(is_collected, floor_index, tile_indices[:, once_cells])
    return Layers(
        tiles=tuple(layer_tiles),
        tile_indices=tile_indices.reshape(layer_count, len(rows), -1),
        once_cells=tuple(once_cells.tolist()),
    )


def _check_state_count(cell_count: int, once_cell_count: int) -> None:
    max_once_cells = (MAX_STATES // cell_count).bit_length() - 1
    if once_cell_count > max_once_cells:
        raise InputError(
            f"this map has {pluralize(once_cell_count, 'once cell')}, and at most "
            f"{max_once_cells} would fit. Each doubles the states, of which there may be "
            f"{MAX_STATES:,}, and there are {cell_count:,} cells."
        )


def _build_policy(
    rows: Rows, layers: Layers, rules: GridRules, is_active: NDArray[np.bool_]
) -> Floats:
    """Return π(a|s) with shape (states, actions) from the arrows in `rows`, for every layer.

    A cell in which the action has no effect may have any symbol.
    """
    symbols = np.array(list("".join(rows)))
    is_selected = np.zeros((len(symbols), len(rules.directions)), np.bool_)  # by cell and action
    for symbol, direction in POLICY_DIRECTIONS.items():
        is_selected[symbols == symbol] = np.equal(rules.directions, direction)
    acts_on_enter = layers.expand_to_states([tile.when == "enter" for tile in layers.tiles])
    needs_action = (is_active & acts_on_enter).reshape(len(layers), -1).any(axis=0)  # by cell
    is_selected[(symbols == ANY_MOVE_SYMBOL) | ~needs_action] = True

    has_action = is_selected.any(axis=1)
    if not has_action.all():
        index = int(has_action.argmin())
        symbol = str(symbols[index])
        cell = format_cell(divmod(index, len(rows[0])))
        if symbol in POLICY_DIRECTIONS:
            move = MOVE_NAMES[POLICY_DIRECTIONS[symbol]]
            raise InputError(f"the policy goes {move} at {cell}, which is not one of the moves")
        raise InputError(
            f"the policy has {symbol!r} at {cell}, where the agent acts. "
            f"Draw one of ^ > v < there, or {ANY_MOVE_SYMBOL} for any move at random."
        )
    return np.tile(is_selected / is_selected.sum(axis=1, keepdims=True), (len(layers), 1))
