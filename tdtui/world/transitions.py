"""The rules of movement: compiles a map's tiles and rules into the outcome arrays of an MDP."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdtui.errors import InputError
from tdtui.mdp import BLOWN, BUMPED, COLLECTED, FELL, GOAL, JUMPED, MDP, PUSHED, SLIPPED
from tdtui.world.model import GridRules, Layers
from tdtui.world.moves import MOVE_NAMES, MOVE_OFFSETS, STAY
from tdtui.world.rewards import Reward, get_reward_std, list_relative_weights
from tdtui.world.tile import Tile

MAX_OUTCOMES = 10_000_000  # in all the maps of a layout
_CHUNK_SIZE = 4096  # states expanded at a time, which keeps the temporary arrays small
_NO_JUMP = -1  # in place of a target cell

# Each tile has three consecutive effects: on entering it, on bumping while on it, on leaving it.
_EFFECTS_PER_TILE = 3
_LEAVE_EFFECT = 2

Array = NDArray[Any]


class _Effect(NamedTuple):
    """The last part of a step: one of `rewards` is given, and the agent jumps or terminates."""

    rewards: Reward
    terminates: bool = False
    events: int = 0
    jump: str | None = None


class _RaggedArray:
    """Lists of different lengths, concatenated in one array."""

    def __init__(self, lists: Sequence[Any], dtype: type) -> None:
        self.lengths = np.array([len(items) for items in lists])
        self._offsets = self.lengths.cumsum() - self.lengths
        self._items: Array = np.fromiter(chain.from_iterable(lists), dtype)

    def get_items(self, list_indices: Array, item_indices: Array) -> Array:
        """Return item `item_indices[i]` of list `list_indices[i]`, for each i."""
        items: Array = self._items[self._offsets[list_indices] + item_indices]
        return items


def compile_mdp(layers: Layers, rules: GridRules, previous_outcome_count: int = 0) -> MDP:
    """Return the MDP of a map, which must have a start and a target for each jump.

    `previous_outcome_count` is the number of outcomes in the layout's earlier maps, which counts
    towards `MAX_OUTCOMES`.
    """
    return _MDPBuilder(layers, rules).build_mdp(previous_outcome_count)


def _get_tile_events(tile: Tile) -> int:
    events = 0
    if tile.kind in ("pit", "cliff"):
        events |= FELL
    elif tile.ends:
        events |= GOAL
    if tile.jump:
        events |= JUMPED
    if tile.once:
        events |= COLLECTED
    return events


def _list_tile_effects(tile: Tile, rules: GridRules) -> list[_Effect]:
    """Return the effects of entering `tile`, of bumping while on it, and of leaving it."""
    effect = _Effect(tile.reward or rules.step_reward, tile.ends, _get_tile_events(tile), tile.jump)
    if tile.when == "leave":
        return [_Effect(rules.step_reward), _Effect(rules.bump_reward), effect]
    return [effect, effect._replace(rewards=tile.reward or rules.bump_reward), effect]


def _compute_destinations(layers: Layers, wind: Array, directions: Array) -> tuple[Array, Array]:
    """Return the state reached after the move, the wind and the push, and the events on the way.

    `wind` is by column. Both results are indexed by state and direction, and only the entries of
    `directions` are filled.
    """
    tiles = layers.tiles
    tile_indices = layers.tile_indices
    shape = tile_indices.shape
    layer, row, column = np.ix_(*(np.arange(size, dtype=np.int32) for size in shape))
    is_wall = np.array([tile.kind == "wall" for tile in tiles])[tile_indices]
    # A border of walls is added, so the rows and columns of this array are offset by 1.
    is_blocked = np.pad(is_wall, ((0, 0), (1, 1), (1, 1)), constant_values=True)

    # The wind can move the agent anywhere between the nearest walls above and below it.
    top_row = np.maximum.accumulate(np.where(is_wall, row, -1), axis=1) + 1
    upside_down_walls = np.where(is_wall, row, shape[1])[:, ::-1]
    bottom_row = np.minimum.accumulate(upside_down_walls, axis=1)[:, ::-1] - 1
    pushes = np.array([MOVE_OFFSETS[MOVE_NAMES.index(tile.push or "stay")] for tile in tiles])
    push_down, push_right = pushes.astype(np.int32).T[:, tile_indices]

    destinations = np.zeros((is_wall.size, directions.max() + 1), np.int32)
    events = np.zeros(destinations.shape, np.uint8)
    for direction in np.unique(directions):
        down, right = MOVE_OFFSETS[direction]
        can_exit = np.array([_can_exit(tile, MOVE_NAMES[direction]) for tile in tiles])
        bumped = is_blocked[layer, 1 + row + down, 1 + column + right]
        bumped |= ~can_exit[tile_indices] | is_wall
        y = row + down * ~bumped
        x = column + right * ~bumped

        blown_y = np.clip(y - wind, top_row[layer, y, x], bottom_row[layer, y, x])
        blown_y = np.where(is_wall, row, blown_y)

        pushed = ~is_blocked[layer, 1 + blown_y + push_down, 1 + x + push_right]
        pushed &= (push_down != 0) | (push_right != 0)
        destination = layer, blown_y + push_down * pushed, x + push_right * pushed
        destinations[:, direction] = np.ravel_multi_index(destination, shape).ravel()
        events[:, direction] = (BUMPED * bumped + BLOWN * (blown_y != y) + PUSHED * pushed).ravel()
    return destinations, events


def _can_exit(tile: Tile, move: str) -> bool:
    return tile.exits is None or move in tile.exits or move == "stay"


def _compute_slip_branches(layers: Layers, rules: GridRules) -> tuple[Array, Array]:
    """Return the direction and the probability of each branch: straight, slip left, slip right.

    The directions are indexed by action and branch, and the probabilities by tile, action and
    branch. A branch whose probability is always 0 is omitted.
    """
    directions = []
    for direction in rules.directions:
        down, right = MOVE_OFFSETS[direction]
        offsets = (down, right), (-right, down), (right, -down)
        directions.append([MOVE_OFFSETS.index(offset) for offset in offsets])
    tile_slips = [rules.slip if tile.slip is None else tile.slip for tile in layers.tiles]
    slip = np.outer(tile_slips, np.array(rules.directions) != STAY)
    probabilities = np.stack([1 - slip, slip / 2, slip / 2], axis=2)
    is_possible = probabilities.any(axis=(0, 1))
    return np.array(directions)[:, is_possible], probabilities[:, :, is_possible]


def _compute_wind_branches(rules: GridRules) -> tuple[Array, Array]:
    """Return the wind and the probability of each branch: as given, stronger, weaker.

    Both are indexed by branch and column. Without `wind_noise` there is only the first branch.
    """
    wind = np.array(rules.wind, np.int32)
    noise = rules.wind_noise * (wind != 0)
    branch_count = 3 if noise.any() else 1
    winds = np.stack([wind, wind + np.sign(wind), wind - np.sign(wind)])
    probabilities = np.stack([1 - noise, noise / 2, noise / 2])
    return winds[:branch_count], probabilities[:branch_count]


def _find_cells(layers: Layers, is_selected_tile: list[bool]) -> Array:
    """Return the cells of the first layer whose tile is selected, as row × columns + column."""
    return np.flatnonzero(np.array(is_selected_tile)[layers.tile_indices[0]])


def _find_jump_targets(layers: Layers) -> dict[str, Array]:
    """Return the target cells of each value of `jump`. The targets of "S" are all the starts."""
    targets = {}
    for jump in dict.fromkeys(tile.jump for tile in layers.tiles if tile.jump):
        targets[jump] = _find_cells(layers, [tile.character == jump for tile in layers.tiles])
    targets["S"] = _find_cells(layers, [tile.kind == "start" for tile in layers.tiles])
    return targets


def _find_active_states(layers: Layers, target_cells: Iterable[Array]) -> Array:
    """Return a mask of the states in which the agent can take an action."""
    is_active = layers.expand_to_states(
        [
            tile.when == "leave" or not (tile.kind == "wall" or tile.ends or tile.once or tile.jump)
            for tile in layers.tiles
        ]
    )
    for cells in target_cells:  # arriving by a jump does not trigger the tile
        is_active.reshape(len(layers), -1)[:, cells] = True
    return is_active


def _find_indices(items: Iterable[Hashable], unique_items: Iterable[Hashable]) -> Array:
    """Return the index in `unique_items` of each of `items`."""
    indices = {item: index for index, item in enumerate(unique_items)}
    return np.array([indices[item] for item in items])


class _MDPBuilder:
    """Expands each state and action into outcomes by slip, wind, reward and jump target."""

    def __init__(self, layers: Layers, rules: GridRules) -> None:
        self._tile_indices = layers.tile_indices.ravel()  # by state
        self._cell_count = layers.tile_indices[0].size
        self._action_directions = np.array(rules.directions)
        self._slip_directions, self._slip_probabilities = _compute_slip_branches(layers, rules)
        winds, self._wind_probabilities = _compute_wind_branches(rules)

        # By cell: the amount that collecting it adds to the state's index.
        self._collection_offsets = np.zeros(self._cell_count, np.int32)
        bits = np.arange(len(layers.once_cells))
        self._collection_offsets[list(layers.once_cells)] = self._cell_count << bits

        jump_targets = _find_jump_targets(layers)
        self._starts = jump_targets["S"]
        self._is_active = _find_active_states(layers, jump_targets.values())
        acts_on_leave = layers.expand_to_states([tile.when == "leave" for tile in layers.tiles])
        self._is_stationary = acts_on_leave | ~self._is_active

        # By state, direction and wind: the state reached, the events on the way, and the effect.
        directions = np.append(self._slip_directions, self._action_directions)
        results = [_compute_destinations(layers, wind, directions) for wind in winds]
        self._destinations = np.stack([destinations for destinations, _ in results], axis=2)
        self._move_events = np.stack([events for _, events in results], axis=2)
        effects = [effect for tile in layers.tiles for effect in _list_tile_effects(tile, rules)]
        enter_effects = _EFFECTS_PER_TILE * self._tile_indices
        self._effect_indices = enter_effects[self._destinations] + (self._move_events & BUMPED > 0)
        leave_effects = enter_effects[acts_on_leave] + _LEAVE_EFFECT
        self._effect_indices[acts_on_leave] = leave_effects[:, None, None]
        self._effect_indices[~self._is_active] = len(effects)
        effects.append(_Effect(rewards=(0.0,), terminates=True))
        self._destinations[self._is_stationary] = np.flatnonzero(self._is_stationary)[:, None, None]
        self._move_events[self._is_stationary] = 0

        # By effect. Effects share their lists of rewards, so that a long list is stored once.
        self._terminates = np.array([effect.terminates for effect in effects])
        self._effect_events = np.array([effect.events for effect in effects], np.uint8)
        rewards_by_id = {id(effect.rewards): effect.rewards for effect in effects}
        self._rewards = _RaggedArray(list(rewards_by_id.values()), np.float64)
        self._reward_weights = _RaggedArray(
            list(map(list_relative_weights, rewards_by_id.values())), np.float64
        )
        self._reward_stds = np.array([get_reward_std(effect.rewards) for effect in effects])
        self._reward_lists = _find_indices(
            (id(effect.rewards) for effect in effects), rewards_by_id
        )
        self._targets = _RaggedArray([[_NO_JUMP], *jump_targets.values()], np.int32)
        self._target_lists = _find_indices(
            (effect.jump for effect in effects), [None, *jump_targets]
        )
        self._outcomes_per_effect = (
            self._rewards.lengths[self._reward_lists] * self._targets.lengths[self._target_lists]
        )

    def build_mdp(self, previous_outcome_count: int) -> MDP:
        """Count the outcomes, check the limit before allocating their arrays, and fill them."""
        state_count = len(self._is_active)
        chunks = [slice(start, start + _CHUNK_SIZE) for start in range(0, state_count, _CHUNK_SIZE)]
        counts = np.concatenate(
            [self._count_outcomes(chunk).sum(axis=(2, 3)).ravel() for chunk in chunks]
        )
        outcome_count = int(counts.sum())
        _check_outcome_count(outcome_count, previous_outcome_count)
        outcome_offsets = np.zeros(len(counts) + 1, np.uint32)
        np.cumsum(counts, out=outcome_offsets[1:])
        mdp = MDP(
            action_names=tuple(MOVE_NAMES[direction] for direction in self._action_directions),
            starts=self._starts.astype(np.uint32),
            start_probability=np.full(len(self._starts), 1 / len(self._starts)),
            active=self._is_active,
            outcome_offsets=outcome_offsets,
            probability=np.empty(outcome_count, np.float64),
            next_state=np.empty(outcome_count, np.uint32),
            reward=np.empty(outcome_count, np.float64),
            terminated=np.empty(outcome_count, np.bool_),
            events=np.empty(outcome_count, np.uint8),
            reward_std=np.empty(outcome_count) if self._reward_stds.any() else None,
            info={
                "move": np.empty(outcome_count, np.uint8),  # the actual direction, after any slip
                "landed": np.empty(outcome_count, np.uint32),  # the state whose tile took effect
            },
        )
        for chunk in chunks:
            self._write_outcomes(mdp, chunk)
        return mdp

    def _count_outcomes(self, chunk: slice) -> Array:
        """Return the number of outcomes for each state in `chunk`, action, slip and wind."""
        counts_by_direction = self._outcomes_per_effect[self._effect_indices[chunk]]
        is_possible = self._compute_branch_probabilities(chunk) > 0
        counts: Array = counts_by_direction[:, self._slip_directions] * is_possible
        return counts

    def _compute_branch_probabilities(self, chunk: slice) -> Array:
        """Return the probability for each state in `chunk`, action, slip and wind."""
        slip = self._slip_probabilities[self._tile_indices[chunk]]
        columns = (chunk.start + np.arange(len(slip))) % self._wind_probabilities.shape[1]
        probabilities: Array = slip[..., None] * self._wind_probabilities.T[columns, None, None]
        # An agent that does not move neither slips nor is blown, so it has only the first branch.
        is_stationary = self._is_stationary[chunk]
        probabilities[is_stationary] = 0
        probabilities[is_stationary, :, 0, 0] = 1
        return probabilities

    def _write_outcomes(self, mdp: MDP, chunk: slice) -> None:
        """Fill in the outcomes of the states in `chunk`. The local arrays are by outcome."""
        counts = self._count_outcomes(chunk)
        flat_counts = counts.ravel()
        state, action, slip, wind = np.indices(counts.shape).reshape(4, -1).repeat(flat_counts, 1)
        state += chunk.start
        branch_offset = (flat_counts.cumsum() - flat_counts).repeat(flat_counts)
        index_in_branch = np.arange(len(state)) - branch_offset

        is_stationary = self._is_stationary[state]
        intended_move = self._action_directions[action]
        move = np.where(is_stationary, intended_move, self._slip_directions[action, slip])
        probability = self._compute_branch_probabilities(chunk).ravel().repeat(flat_counts)
        destination = self._destinations[state, move, wind]
        effect = self._effect_indices[state, move, wind]
        events = self._move_events[state, move, wind] | self._effect_events[effect]

        target_list = self._target_lists[effect]
        reward_index, target_index = np.divmod(index_in_branch, self._targets.lengths[target_list])
        target = self._targets.get_items(target_list, target_index)
        cell = destination % self._cell_count
        next_state = np.where(target == _NO_JUMP, destination, destination - cell + target)
        next_state = next_state + self._collection_offsets[cell] * (events & COLLECTED > 0)

        first_outcome = int(mdp.outcome_offsets[chunk.start * mdp.actions])
        outcomes = slice(first_outcome, first_outcome + len(state))
        reward_list = self._reward_lists[effect]
        weight = self._reward_weights.get_items(reward_list, reward_index)
        mdp.probability[outcomes] = probability * weight / self._outcomes_per_effect[effect]
        mdp.next_state[outcomes] = next_state
        mdp.reward[outcomes] = self._rewards.get_items(reward_list, reward_index)
        if mdp.reward_std is not None:
            mdp.reward_std[outcomes] = self._reward_stds[effect]
        mdp.terminated[outcomes] = self._terminates[effect]
        mdp.events[outcomes] = events | SLIPPED * (move != intended_move)
        mdp.info["move"][outcomes] = move
        mdp.info["landed"][outcomes] = destination


def _check_outcome_count(outcome_count: int, previous_outcome_count: int) -> None:
    total = previous_outcome_count + outcome_count
    if total > MAX_OUTCOMES:
        amount = f"over {total:,}" if previous_outcome_count else f"{total:,}"
        raise InputError(
            f"this world has {amount} outcomes, and the limit is {MAX_OUTCOMES:,}. States, moves, "
            "slip, wind_noise, lists of rewards, jumps with many targets and changes of map "
            "multiply each other."
        )
