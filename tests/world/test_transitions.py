"""The compiled MDP agrees with two naive simulators that follow docs/layouts.md."""

import random
import tracemalloc
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from tdtui import InputError
from tdtui.mdp import BLOWN, BUMPED, FELL, GOAL, JUMPED, SLIPPED
from tdtui.world.loader import load_text

COMPASS_OFFSETS = [(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)]
ACTION_HEADINGS = [0, 2, 4, 6, 1, 3, 5, 7]  # indices into COMPASS_OFFSETS


STANDARD_TABLES = {
    "G": {"ends": True},
    "P": {"ends": True, "reward": [-100]},
    "C": {"jump": "S", "reward": [-100]},
}


class Outcome(NamedTuple):
    probability: float
    next_cell: tuple[int, int]
    reward: float
    terminated: bool
    events: int
    move: int
    landed_cell: tuple[int, int]


def get_tile_table(spec, character):
    return STANDARD_TABLES.get(character, {}) | spec["tiles"].get(character, {})


def index_cells(rows):
    """Return the character at each (row, column)."""
    return {(y, x): character for y, row in enumerate(rows) for x, character in enumerate(row)}


def simulate_step(spec, cell, action):
    """Return the outcomes of `action` at `cell`, with slip, wind, rewards and jumps."""
    cells = {key: value for key, value in index_cells(spec["map"]).items() if value != "#"}

    def apply_tile(probability, position, tile, default_rewards, events, move):
        rewards = tile.get("reward", default_rewards)
        targets = [position]
        if tile:
            events |= {"G": GOAL, "P": FELL, "C": FELL}.get(cells[position], 0)
        if "jump" in tile:
            events |= JUMPED
            targets = [target for target in cells if cells[target] == tile["jump"]]
        probability = probability / len(rewards) / len(targets)
        terminated = tile.get("ends", False)
        return [
            Outcome(probability, target, reward, terminated, events, move, position)
            for reward in rewards
            for target in targets
        ]

    current_tile = get_tile_table(spec, cells[cell])
    if current_tile.get("when") == "leave":
        return apply_tile(1, cell, current_tile, spec["step_reward"], 0, action)
    outcomes = []
    slip = spec["slip"]
    for turn, probability in ((0, 1 - slip), (-2, slip / 2), (2, slip / 2)):
        heading = (ACTION_HEADINGS[action] + turn) % 8
        down, right = COMPASS_OFFSETS[heading]
        position = (cell[0] + down, cell[1] + right)
        events = SLIPPED if turn else 0
        default_rewards = spec["step_reward"]
        if position not in cells:
            position = cell
            events |= BUMPED
            default_rewards = spec["bump_reward"]
        wind = spec["wind"][cell[1]]
        for _ in range(abs(wind)):
            downwind_cell = (position[0] - (1 if wind > 0 else -1), position[1])
            if downwind_cell in cells:
                position = downwind_cell
                events |= BLOWN
        tile = get_tile_table(spec, cells[position])
        if tile.get("when") == "leave":
            tile = {}
        if probability:
            move = ACTION_HEADINGS.index(heading)
            outcomes += apply_tile(probability, position, tile, default_rewards, events, move)
    return outcomes


def is_active_tile(spec, character):
    if any(get_tile_table(spec, other).get("jump") == character for other in "".join(spec["map"])):
        return True
    tile = get_tile_table(spec, character)
    is_left_immediately = tile.get("when") != "leave" and (tile.get("ends") or "jump" in tile)
    return character != "#" and not is_left_immediately


@st.composite
def draw_layout_spec(draw):
    height = draw(st.integers(1, 5))
    width = draw(st.integers(1, 5))
    cells = [draw(st.sampled_from("....##SGPC~AB")) for _ in range(height * width)]
    cells[draw(st.integers(0, len(cells) - 1))] = "S"
    rewards = st.lists(st.integers(-9, 9), min_size=1, max_size=3)
    when = st.sampled_from(["enter", "leave"])
    target = st.sampled_from(sorted(set(cells) - {"#"}))
    optional = {"reward": rewards, "when": when}
    return {
        "map": ["".join(cells[row * width : (row + 1) * width]) for row in range(height)],
        "step_reward": draw(rewards),
        "bump_reward": draw(rewards),
        "slip": draw(st.sampled_from([0, 0.2, 2 / 3, 1])),
        "wind": [draw(st.sampled_from([0, 0, 1, 2, -1, -7])) for _ in range(width)],
        "moves": draw(st.sampled_from([4, 8])),
        "tiles": {
            **{c: draw(st.fixed_dictionaries({}, optional=optional)) for c in "GPC~"},
            **{c: draw(st.fixed_dictionaries({"jump": target}, optional=optional)) for c in "AB"},
        },
    }


def load_spec(spec):
    return load_text(tomlkit.dumps(spec), is_toml=True)


def list_compiled_outcomes(world, state, action):
    mdp = world.model
    return [
        Outcome(
            probability=mdp.probability[index],
            next_cell=world.cell(mdp.next_state[index]),
            reward=mdp.reward[index],
            terminated=mdp.terminated[index],
            events=mdp.events[index],
            move=mdp.info["move"][index],
            landed_cell=world.cell(mdp.info["landed"][index]),
        )
        for index in mdp.get_outcome_indices(state, action)
    ]


def assert_state_matches_simulator(spec, world, state):
    row, column = cell = world.cell(state)
    is_active = is_active_tile(spec, spec["map"][row][column])
    assert world.model.active[state] == is_active
    for action in range(spec["moves"]):
        if is_active:
            expected = simulate_step(spec, cell, action)
        else:
            expected = [
                Outcome(1, cell, reward=0, terminated=True, events=0, move=action, landed_cell=cell)
            ]
        actual = list_compiled_outcomes(world, state, action)
        for actual_outcome, expected_outcome in zip(actual, expected, strict=True):
            probability = expected_outcome.probability
            assert actual_outcome._replace(probability=probability) == expected_outcome
            assert abs(actual_outcome.probability - probability) <= 1e-14 * probability


@settings(derandomize=True, deadline=None, max_examples=100)
@given(draw_layout_spec())
def test_random_layout_matches_simulator(spec):
    world = load_spec(spec)
    assert list(world.model.starts) == [
        index for index, c in enumerate("".join(spec["map"])) if c == "S"
    ]
    for state in range(world.model.states):
        assert_state_matches_simulator(spec, world, state)


def test_large_world_matches_simulator_across_chunks():
    rng = np.random.default_rng(0)
    cells = rng.choice(list("....#GPC"), (70, 70))
    cells[3, 4] = cells[66, 9] = "S"
    spec = {"map": ["".join(row) for row in cells], "step_reward": [-1, 2], "bump_reward": [-3]}
    spec |= {"slip": 0.2, "wind": rng.integers(-2, 3, 70).tolist(), "moves": 4, "tiles": {}}
    world = load_spec(spec)
    for state in [*range(4090, 4102), *range(0, 4900, 211), 4899]:
        assert_state_matches_simulator(spec, world, state)


@pytest.mark.parametrize(
    ("tables", "kind", "events"),
    [
        ("X = {ends = true, reward = 5}", "goal", GOAL),
        ("X = {ends = true}", "goal", GOAL),
        ("X = {ends = true, reward = -10}", "pit", FELL),
        ("X = {ends = true, reward = 0}\nG = {reward = 1}", "pit", FELL),
        ("X = {like = 'G', reward = -10}", "goal", GOAL),
        ("X = {like = 'C', ends = true}", "pit", FELL),
        ("X = {like = 'C'}", "cliff", FELL | JUMPED),
        ("X = {jump = 'G'}", "jump", JUMPED),
        ("X = {like = 'P', ends = false}", "other", 0),
        ("X = {like = '#'}", "wall", BUMPED),
    ],
)
def test_custom_tile_has_expected_kind_and_events(tables, kind, events):
    world = load_text(f'map = "SXG"\n[tiles]\n{tables}', is_toml=True)
    assert world.get_tile(1).kind == kind
    assert [outcome.events for outcome in list_compiled_outcomes(world, 0, 1)] == [events]


def test_too_many_outcomes_are_rejected_before_allocation():
    tracemalloc.start()
    with pytest.raises(InputError, match=r"outcomes, and the limit is 10,000,000"):
        load_text(("SC" * 50 + "\n") * 100)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 10_000_000


def test_peak_memory_of_largest_world_is_close_to_table_size():
    tracemalloc.start()
    mdp = load_text("S" + "F" * 511 + ("\n" + "F" * 512) * 511).model
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(mdp.reward) == 512 * 512 * 4 * 3
    assert peak_bytes < 1.5 * sum(
        getattr(value, "nbytes", 0) for value in [*vars(mdp).values(), *mdp.info.values()]
    )


OFFSETS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1), "stay": (0, 0)}
OFFSETS |= {"up-right": (-1, 1), "down-right": (1, 1), "down-left": (1, -1), "up-left": (-1, -1)}


MOVES_BY_OFFSET = {offset: name for name, offset in OFFSETS.items()}


class LayeredState(NamedTuple):
    cell: tuple[int, int]
    collected_cells: frozenset


def simulate_layered_step(spec, state, move):
    """Return the probability of each (next state, reward, terminated), with all the tile keys."""
    cell, collected_cells = state
    grid = index_cells(spec["map"])

    def get_tile(position):
        return {} if position in collected_cells else spec["tiles"].get(grid[position], {})

    def is_passable(position):
        if grid.get(position, "#") == "#":
            return False
        tile = get_tile(position)
        return "needs" not in tile or any(grid[key] == tile["needs"] for key in collected_cells)

    def try_move(position, offset):
        target = position[0] + offset[0], position[1] + offset[1]
        return target if is_passable(target) else position

    current_tile = get_tile(cell)
    down, right = OFFSETS[move]
    slip = current_tile.get("slip", spec["slip"])
    probabilities = Counter()
    for offset, probability in (
        ((down, right), 1 - slip),
        ((-right, down), slip / 2),
        ((right, -down), slip / 2),
    ):
        can_exit = MOVES_BY_OFFSET[offset] in current_tile.get("exits", OFFSETS)
        position = try_move(cell, offset) if can_exit else cell
        default_reward = spec["bump_reward"] if position == cell and move != "stay" else -1
        wind = spec["wind"][cell[1]]
        for _ in range(abs(wind)):
            position = try_move(position, (-1 if wind > 0 else 1, 0))
        position = try_move(position, OFFSETS[current_tile.get("push", "stay")])

        tile = get_tile(position)
        next_collected = collected_cells | {position} if tile.get("once") else collected_cells
        reward = tile.get("reward", default_reward)
        targets = [position]
        if "jump" in tile:
            targets = [target for target in grid if grid[target] == tile["jump"]]
        for target in targets:
            outcome = LayeredState(target, next_collected), reward, tile.get("ends", False)
            probabilities[outcome] += probability / len(targets)
    return +probabilities  # without the outcomes of probability 0


def generate_layered_spec(rng):
    height = rng.randint(2, 4)
    width = rng.randint(2, 4)
    moves = list(OFFSETS)
    cells = [rng.choice("...#GabDE") for _ in range(height * width)]
    for index, character in zip(rng.sample(range(len(cells)), 4), "Skmj", strict=True):
        cells[index] = character

    def generate_floor_keys():
        keys = {
            "slip": rng.choice([0, 0.3, 1]),
            "push": rng.choice([*MOVES_BY_OFFSET.values()][:4]),
        }
        keys |= {
            "exits": rng.sample([move for move in moves if move != "stay"], 3),
            "reward": rng.randint(-5, 5),
        }
        return {key: value for key, value in keys.items() if rng.random() < 0.5}

    return {
        "map": ["".join(cells[row * width : (row + 1) * width]) for row in range(height)],
        "bump_reward": -3,
        "slip": rng.choice([0, 0.2]),
        "wind": [rng.choice([0, 0, 1, -2]) for _ in range(width)],
        "moves": rng.sample(moves, rng.randint(1, 9)),
        "tiles": {
            "G": {"ends": True},
            "a": generate_floor_keys(),
            "b": generate_floor_keys(),
            "k": {"once": True, **generate_floor_keys()},
            "m": {"once": True, "reward": 7, "needs": "k"},
            "j": {"once": True, "jump": "S"},
            "D": {"needs": "k", **generate_floor_keys()},
            "E": {"needs": "m", "ends": True},
        },
    }


@pytest.mark.parametrize("seed", range(60))
def test_random_layered_layout_matches_simulator_in_reachable_states(seed):
    spec = generate_layered_spec(random.Random(seed))
    mdp = load_text("map = 'S'", is_toml=True, overrides=spec).model
    characters = "".join(spec["map"])
    width = len(spec["map"][0])
    once_cells = [
        cell for cell, character in index_cells(spec["map"]).items() if character in "kmj"
    ]

    def get_state_index(state):
        layer = sum(2 ** once_cells.index(cell) for cell in state.collected_cells)
        row, column = state.cell
        return layer * len(characters) + row * width + column

    reachable_states = [LayeredState(divmod(characters.index("S"), width), frozenset())]
    for state in reachable_states:  # the list grows during the loop
        assert mdp.active[get_state_index(state)]
        for action, move in enumerate(spec["moves"]):
            expected = {}
            for outcome, probability in simulate_layered_step(spec, state, move).items():
                next_state, reward, terminated = outcome
                expected[get_state_index(next_state), reward, terminated] = probability
                if not terminated and next_state not in reachable_states:
                    reachable_states.append(next_state)
            actual = Counter()
            for i in mdp.get_outcome_indices(get_state_index(state), action):
                actual[mdp.next_state[i], mdp.reward[i], mdp.terminated[i]] += mdp.probability[i]
            assert actual == pytest.approx(expected)


def test_wind_noise_changes_only_nonzero_wind():
    rules = 'wind = [0, -1]\nwind_noise = 0.4\nmoves = ["stay"]'
    mdp = load(f'map = ["S.", "..", ".."]\n{rules}').model
    assert len(mdp.get_outcome_indices(0, 0)) == 1
    outcomes = mdp.get_outcome_indices(1, 0)
    probabilities = dict(zip(mdp.next_state[outcomes], mdp.probability[outcomes], strict=True))
    assert probabilities == pytest.approx({1: 0.2, 3: 0.6, 5: 0.2})


@pytest.mark.parametrize(("key", "expected"), [("needs", -3), ("needs_all", -7)])
def test_door_opens_after_one_or_all_items(key, expected):
    tiles = f'tiles.b.once = true\ntiles.G.{key} = "b"'
    world = load(f'map = ["b.Sb", "##G#"]\nmoves = ["left", "right", "down"]\n{tiles}')
    assert solve(world).start_value == expected
    assert world.get_tile(6).description.count("is a wall until") == 1
