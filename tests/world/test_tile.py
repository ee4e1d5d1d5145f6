"""Tile keys: their table, their validation, and their effects on optimal values."""

from dataclasses import fields

import pytest
import tomlkit

import tdtui
from tdtui import InputError
from tdtui.world.loader import load_text
from tdtui.world.tile import TILE_KEYS, Tile


def load_layout(rows, rules="", **tiles):
    """Load the map `rows`, separated by slashes, with TOML text for its rules and each tile."""
    tables = "".join(f"\n[tiles.{name}]\n{keys}" for name, keys in tiles.items())
    return load_text(tomlkit.dumps({"map": rows.split("/")}) + rules + tables, is_toml=True)


def test_tile_has_attribute_for_each_stored_key():
    attributes = {field.name for field in fields(Tile)} - {"character", "kind", "is_kind_inferred"}
    assert attributes == {name for name, tile_key in TILE_KEYS.items() if tile_key.is_attribute}


def test_to_dict_has_stable_keys():
    assert list(load_layout("SG").tiles["G"].to_dict().items()) == [
        ("character", "G"),
        ("kind", "goal"),
        ("name", "goal"),
        ("reward", None),
        ("ends", True),
        ("jump", None),
        ("when", "enter"),
        ("slip", None),
        ("exits", None),
        ("push", None),
        ("once", False),
        ("needs", None),
        ("needs_all", None),
        ("inferred", False),
    ]


@pytest.mark.parametrize(
    ("rows", "rules", "tiles", "expected"),
    [
        # Half of the moves from the ice go nowhere, so it takes two on average.
        ("SiG", "", {"i": "slip = 0.5"}, -3),
        ("SiG", "slip = 0.5", {"i": "slip = 0"}, -3),
        ("GoS/...", "", {"o": "exits = ['right']"}, -4),
        ("SoG/...", "", {"o": "exits = ['right']"}, -2),
        # Both slips bump, though there is floor above and below.
        ("#.#/SoG/#.#", "", {"o": "exits = ['right']\nslip = 0.5"}, -3),
        # Now it is best to head up, and slip out to the right 3 times in 8.
        ("#.#/SoG/#.#", "", {"o": "exits = ['right']\nslip = 0.75"}, -1 - 8 / 3),
        ("Sc.G", "", {"c": "push = 'right'"}, -2),
        # The conveyor undoes each move to the right, so the best path avoids it.
        ("ScG/...", "", {"c": "push = 'left'"}, -4),
        # The wind lifts the agent to the top row first, and then it is pushed on.
        ("#.#G/Sc.#", "wind = [0, 1, 0, 0]\nmoves = ['right']", {"c": "push = 'up-right'"}, -2),
        ("mSG", "", {"m": "reward = 5\nonce = true"}, 3),
        ("mmSG", "", {"m": "reward = 5\nonce = true"}, 7),
        ("SmG", "", {"m": "reward = -7\nonce = true"}, -8),
        ("kSDG", "", {"k": "once = true", "D": "needs = 'k'"}, -4),
        ("k.SkDG", "", {"k": "once = true", "D": "needs = 'k'"}, -3),
        ("kSG", "", {"k": "once = true", "G": "needs = 'k'\nreward = 10"}, 8),
        ("StG", "", {"t": "jump = 'S'\nonce = true"}, -3),
        ("StG", "", {"t": "jump = 'S'\nonce = true\nwhen = 'leave'"}, -4),
        ("S./.G", "moves = ['down-right', 'stay']", {}, -1),
        ("SG", "moves = ['stay']\nslip = 1\nbump_reward = -9\nagent.gamma = 0.5", {}, -2),
    ],
)
def test_start_value_matches_manual_calculation(rows, rules, tiles, expected):
    assert tdtui.solve(load_layout(rows, rules, **tiles)).start_value == pytest.approx(expected)


def test_layer_index_has_bit_for_each_once_cell_in_reading_order():
    world = load_layout("aSb/..G", a="once = true", b="once = true")
    mdp = world.model
    assert mdp.next_state[mdp.get_outcome_indices(1, 3)].tolist() == [1 * 6 + 0]
    assert mdp.next_state[mdp.get_outcome_indices(1, 1)].tolist() == [2 * 6 + 2]
    assert tdtui.Run(world).q.shape == tdtui.solve(world).q.shape == (4, 2, 3, 4)
    assert [tile.character for tile in world.list_collected_tiles(2)] == ["b"]


def test_too_many_once_cells_error_gives_maximum():
    def load_with_coins(count):
        return load_layout(
            "/".join(["m" * count + "S".ljust(64 - count, "."), "." * 64]), m="once=true"
        )

    assert load_with_coins(11).model.states == 262_144
    with pytest.raises(InputError, match="has 60 once cells, and at most 11 would fit"):
        load_with_coins(60)


@pytest.mark.parametrize(
    ("rules", "tiles", "message"),
    [
        ("", {"x": "needs = 'k'"}, "needs 'k', and the map has none"),
        ("", {"x": "needs = 'G'"}, "no once = true"),
        ("", {"x": "push = 'rihgt'"}, "Did you mean 'right'"),
        ("", {"x": "exits = ['stay']"}, "has no move 'stay'"),
        ("", {"x": "slip = 2"}, "from 0 to 1"),
        ("", {"x": "once = 'yes'"}, "true or false"),
        ("moves = ['up', 'up']", {"x": ""}, "twice"),
        ("moves = []", {"x": ""}, "4 or 8"),
        ("policy = '>>'", {"x": ""}, "1x2, and must be 1x3"),
        ("policy = '>x>'", {"x": ""}, r"'x' at \(0,1\)"),
        ("policy = '>^G'\nmoves = ['right']", {"x": ""}, r"goes up at \(0,1\)"),
        ("[changes]\nstep = 1", {"x": ""}, "double brackets"),
        ("[[changes]]\nstep = 5", {"x": ""}, "has no map"),
        ("[[changes]]\nstep = 0\nmap = 'S.G'", {"x": ""}, "above 0"),
        ("[[changes]]\nstep = 5\nmap = 'SG'", {"x": ""}, "must be 1x3"),
        ("[[changes]]\nstep = 5\nmap = '..G'", {"x": ""}, "no start"),
        ("[[changes]]\nstep = 5\nmap = 'S.G'", {"x": "once = true"}, "must have 1 once cell"),
    ],
)
def test_invalid_key_is_rejected(rules, tiles, message):
    with pytest.raises(InputError, match=message):
        load_layout("SxG", rules, **tiles)
