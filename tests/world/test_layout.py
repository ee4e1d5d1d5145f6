"""Validation of the keys of a layout, and the positions in its error messages."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tdtui import InputError
from tdtui.world.builder import build_world
from tdtui.world.loader import load_text
from tdtui.world.model import Source
from tdtui.world.overrides import parse_overrides
from tdtui.world.schema import AGENT_KEYS, LAYOUT_KEYS
from tdtui.world.tile import TILE_KEYS


@pytest.mark.parametrize(
    ("keys", "line_number", "message"),
    [
        ("slipp = 0.2", 4, "Did you mean 'slip'?"),
        ("gamma = 0.9", 4, "belongs in the [agent] table"),
        ("[agent]\nalpha = 0.5\nslip = 0.2", 6, "belongs at the top"),
        ("[agent]\n# alpha = 1\nalpah = 0.5", 6, "Did you mean 'alpha'?"),
        ("agent.alpha = 2", 4, "alpha must be a number from 0 to 1"),
        ("[tile.G]\nreward = 1", 4, "Did you mean 'tiles'?"),
        ("[tiles.G]\nrewards = 1", 5, "Did you mean 'reward'?"),
        ("[tiles]\nG = {reward = nan}", 5, "finite"),
        ("[tiles]\nG = 10", 5, "must be a table"),
        ("step_reward = [\n1,\n-inf]", 4, "finite"),
        ("step_reward = []", 4, "finite"),
        ("bump_reward = 1e13", 4, "1e+12"),
        ("slip = '0.2'", 4, "not '0.2'"),
        ("slip = true", 4, "not true"),
        ("moves = 6", 4, "4 or 8"),
        ("wind = [0, 1]", 4, "the map has 3, the list 2"),
        ("wind = [0, 1.5, 0]", 4, "whole numbers"),
        ("title = 3", 4, "text"),
        ('[tiles."."]\njump = "z"', 5, "jumps to 'z', and the map has none"),
        ('[tiles.G]\njump = "S"', 5, "cannot both end the episode and jump"),
        ('[tiles.G]\nwhen = "exit"', 5, '"enter" or "leave"'),
        ('[tiles.G]\nends = "yes"', 5, "true or false"),
        ('[tiles."#"]\nreward = -5', 5, "bump_reward"),
        ("[tiles.goal]", 4, "one visible character"),
        ("[tiles.g]\nreward = 5", 4, "Did you mean [tiles.G]?"),
        ("[tiles.~]", 4, "needs quotes"),
        ("slip\u00a0= 0.2", 4, "plain spaces"),
        ("start = [0, 3]", 4, "from [0, 0] to [0, 2]"),
        ("goal = [0, 1]", 4, "has a goal of its own"),
        ("[[changes]]\nstep = 5\nmap = 'S.G'\n[[changes]]\nmap = 'S.G'\nstep = 5", 9, "above 5"),
        ("[[changes]]\nstep = 5\nmap = 'S.G'\n[[changes]]\nstep = 6\nmap = 'SG'", 9, "be 1x3"),
        ("[[changes]]\nstep = 5\nmap = '''\nS.x'''", 7, "'x' is not a known tile"),
        ("[[changes]]\nstep = 5\nmap = '..G'", 6, "no start"),
        ("policy = '''\n>>>\n>>>\n>>'''", 7, "differ in length"),
        ("slip = 0,2", 4, "not valid TOML"),
    ],
)
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_invalid_key_is_reported_with_its_line(keys, line_number, message, line_ending):
    text = f'description = """\nslip = [#"""\nmap = "S.G"\n{keys}\n'.replace("\n", line_ending)
    with pytest.raises(InputError, match=re.escape(message)) as error:
        load_text(text, is_toml=True)
    assert str(error.value).startswith(f"layout, line {line_number}, ")


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ('map = "sAag"\ntiles.A.jump = "a"', ("SAaG",)),
        ('map = "s.mg"\ntiles.M.reward = 2', ("S.MG",)),
        ('map = "ScgG"\ntiles.c.reward = 1\ntiles.g.reward = 2', ("ScgG",)),
        ('map = "S,;G"\ntiles.",".reward = 1\ntiles.";".reward = 2', ("S,;G",)),
    ],
)
def test_defined_character_is_not_case_folded_or_separator(text, expected_rows):
    assert load_text(text, is_toml=True).rows == expected_rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('map = "s.g"\ntiles.g.reward = 10', "reads two ways"),
        ('map = "s.aa.g"\ntiles.A.jump = "a"', "reads two ways"),
        ('map = "SMmG"\ntiles.M.reward = 2', "'m' is not a known tile"),
        ('map = "S.#"\ntiles.".".jump = "#"', "jumps into a wall"),
        ('map = ["S.", "   ", ".G"]', "this row is empty"),
        ("S.G", "name a bare map .txt"),
        ("slip = 0.1", "no map"),
        ('[agent]\nmap = "SG"', "belongs at the top"),
    ],
)
def test_ambiguous_or_invalid_layout_is_rejected(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_text(text, is_toml=True)


def test_toml_layout_may_have_code_fence():
    assert load_text('```toml\nmap = "SG"\nslip = 0.5\n```\n', is_toml=True).rules.slip == 0.5


def test_ineffective_tile_tables_get_notes():
    world = load_text('map = "S~G"\ntiles.P.reward = -5\ntiles."~".when = "leave"', is_toml=True)
    assert [note.split(":")[0] for note in world.notes] == [
        "[tiles.P] changes nothing",
        "Tile ~ is never left",
    ]


def test_start_and_goal_keys_add_tiles():
    assert load_text("...\n.#.", overrides={"start": [1, 0], "goal": [0, 2]}).rows == ("..G", "S#.")
    with pytest.raises(InputError, match="--set start: start is on a wall"):
        load_text("...\n.#.", overrides={"start": [1, 1]})


KEYS = [*LAYOUT_KEYS, *(f"agent.{key}" for key in AGENT_KEYS), "tiles.G", "tiles..", "", "slip.x"]
KEYS += [f"tiles.{character}.{key}" for character in "GS." for key in TILE_KEYS]


VALUES = ["0", "-1", "8", "0.5", "nan", "1e999", "9" * 400, "true", "S", "G", "#", "leave", '""']
VALUES += ["[]", "[1]", "[[1]]", "[0,1,2]", '["S.G"]', '["S", 1]', "{}", "{a=1}", "1979-05-27"]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), min_size=1, max_size=2))
def test_any_key_and_value_give_world_or_input_error(values):
    lines = [f"{key}={value}" for key, value in values.items()]
    for text, assignments in (("\n".join(lines), []), ("", lines)):
        try:
            overrides = json.loads(json.dumps(parse_overrides(assignments), allow_nan=False))
            world = build_world(Source("w", f'map = "S.G"\n{text}', True, overrides))
        except InputError as error:
            assert len(str(error)) < 1000
        else:
            assert world.model.probability.sum() == pytest.approx(
                world.model.states * world.rules.moves
            )
