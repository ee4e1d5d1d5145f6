"""Parsing `--set` and `--tiles`, and applying overrides to a layout."""

from pathlib import Path

import pytest

from tdtui import InputError, load
from tdtui.world.builder import build_world
from tdtui.world.model import Source
from tdtui.world.overrides import parse_overrides, parse_tile_overrides
from tdtui.world.toml_document import format_toml_value


def test_parse_overrides_accepts_toml_or_bare_strings():
    assignments = ["slip=.2", "wind = [0, 1]", "agent.algo=sarsa", "title=12", "tiles.=.like=#"]
    assert parse_overrides(assignments) == {
        "slip": 0.2,
        "wind": [0, 1],
        "agent.algo": "sarsa",
        "title": "12",
        "tiles.=.like": "#",
    }
    with pytest.raises(InputError, match="KEY=VALUE"):
        parse_overrides(["slip"])


def test_overrides_change_only_named_keys():
    assignments = ["tiles.G.reward=10", 'tiles.".".reward=2', "tiles...name=ice", "agent.alpha=0.5"]
    world = load("noisy", parse_overrides(assignments))
    assert (world.tiles["G"].reward, world.tiles["G"].when) == ((10,), "leave")
    assert (world.tiles["."].reward, world.tiles["."].name) == ((2,), "ice")
    assert (world.settings.alpha_schedule, world.settings.gamma) == ("constant", 0.95)


def test_overrides_apply_to_bare_frozen_lake():
    world = build_world(Source("lake", "SFHG", False, {"slip": 0, "tiles.H.reward": -1}))
    assert (world.rules.slip, world.tiles["H"].reward, world.tiles["H"].kind) == (0, (-1,), "pit")


def test_invalid_override_is_named_in_error():
    with pytest.raises(InputError, match=r"^four-by-three, --set slip: slip must be"):
        load("four-by-three", {"slip": 2})


@pytest.mark.parametrize("pairs", ["w", "w=", "=#", "w=#,a=S,", "w=x"])
def test_parse_tile_overrides_rejects_invalid_pairs(pairs):
    with pytest.raises(InputError, match="--tiles takes pairs"):
        parse_tile_overrides(pairs)


@pytest.mark.parametrize(
    "value",
    [
        True,
        -1,
        1e-7,
        'é "\\\n\x1b\x7f',
        [],
        [[1], [2.5]],
        {"a b": {".": [1]}},
        [{"step": 1, "map": "SG"}],
    ],
)
def test_format_toml_value_round_trips_through_parse_overrides(value):
    text = format_toml_value(value)
    assert text.isprintable()
    assert parse_overrides([f"key={text}"]) == {"key": value}


def test_format_toml_value_quotes_unsupported_type():
    assert format_toml_value([Path("a")]) == '["a"]'
