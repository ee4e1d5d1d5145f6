"""The keys of a layout with a transition table, its goals, and writing it."""

import re
from pathlib import Path

import pytest
from table_cases import COMMUTE, HEADER, format_table_layout

from tdtui import InputError, load, solve
from tdtui.mdp import GOAL
from tdtui.world.builder import build_layout_world, build_world
from tdtui.world.loader import MAX_CSV_TABLE_BYTES, find_layout_files, load_layout
from tdtui.world.table_mdp import MAX_ACTIONS
from tdtui.world.table_writer import format_bare_table, format_table_toml

PAGE = (Path(__file__).parents[2] / "docs" / "transition-tables.md").read_text("utf-8")


def get_starts(world):
    names = [world.state_names[state] for state in world.model.starts]
    return dict(zip(names, world.model.start_probability, strict=True))


@pytest.mark.parametrize(
    ("keys", "overrides", "expected"),
    [
        ('start = "stop"', {}, {"stop": 1}),
        ('start = { home = "1/4", stop = 0.75 }', {}, {"home": 0.25, "stop": 0.75}),
        ("start = { home = 1 }", {"start.stop": 1}, {"stop": 1}),
        ("start.home = 1", {"start": "stop"}, {"stop": 1}),
    ],
)
def test_start_is_label_or_probabilities_and_survives_writing(keys, overrides, expected):
    world = load(format_table_layout(COMMUTE, keys), overrides)
    assert get_starts(world) == expected
    assert get_starts(load(format_table_toml(world.source))) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('start = "park"', "'park', which is not a state. The states are home, stop, work"),
        ('start = "work"', "'work', which is terminal"),
        ("start = { home = 0.5 }", "start must sum to 1, not 0.5"),
        ("start = [0, 0]", "start must be a state"),
        ("slip = 0.1", "slip applies only to a map"),
        ('map = "SG"', "map applies only to a map"),
        ('agent.policy = "map"', "agent.policy must be"),
        ("strat = 1", "Did you mean 'start'"),
    ],
)
def test_invalid_key_is_refused_with_its_line(keys, message):
    with pytest.raises(InputError, match=f"line 1, column 1: .*{message}"):
        load(format_table_layout(COMMUTE, keys))


def test_table_is_never_read_as_grid():
    with pytest.raises(InputError, match="--set tiles.0.like: tiles applies only to a map"):
        load(COMMUTE, {"tiles.0.like": "."})
    with pytest.raises(InputError, match="is a table with no map"):
        build_world(load(COMMUTE).source)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,x,end,0.5,1 a,x,end,0.5,-1", [True, False]),
        ("a,x,out,1,-1 a,y,out,1,-5 a,z,pit,1,-9", [True, True, False]),
        ("a,x,a,0.5,1 a,x,broken,0.5,0", [False, False]),
        ("a,x,b,1,-1 b,y,out,1,-2", [False, False, False, True]),  # two are placeholders
    ],
)
def test_goals_follow_from_rewards(rows, expected):
    events = load(HEADER + rows.replace(" ", "\n")).model.events
    assert (events[: len(expected)] == GOAL).tolist() == expected


def test_conversion_between_csv_and_toml_keeps_table():
    text = COMMUTE.replace("bike", '"a ""b"" \\ \'c\'"')
    world = load(format_table_toml(load(text).source))
    assert world.model.action_names == ("bus", "a \"b\" \\ 'c'")
    assert format_bare_table(world) == text
    with pytest.raises(InputError, match="a CSV file cannot hold"):
        format_bare_table(load("inventory"))


@pytest.mark.parametrize("name", ["gym:Taxi-v4", "gym:FrozenLake-v1"])
def test_gymnasium_world_is_rebuilt_from_its_source(name):
    original = load(name)
    world = build_layout_world(load_layout(name).source)
    values = dict(zip(world.state_names, solve(world, 0.9).v, strict=True))
    expected = dict(zip(original.state_names, solve(original, 0.9).v, strict=True))
    assert values == pytest.approx(expected, nan_ok=True)
    assert (get_starts(world), world.settings) == (get_starts(original), original.settings)


def test_find_layout_files_includes_tables(tmp_path):
    (tmp_path / "a.csv").write_text(COMMUTE)
    (tmp_path / "b.toml").write_text(format_table_layout(COMMUTE))
    assert [path.name for path in find_layout_files(tmp_path)] == ["a.csv", "b.toml"]


def test_documented_examples_and_limits_match_code(capsys):
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
    assert load(examples["csv"]).state_names == ("high", "low")
    assert get_starts(load(examples["toml"])) == {"good": 0.9, "worn": 0.1}
    with pytest.raises(InputError) as error:
        load(examples["csv"].replace("0.4", "0.3"))
    assert str(error.value).replace("layout", "robot.csv") in examples["console"]
    exec(examples["python"], {})
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(3.5 / 0.55)
    assert f"| {MAX_CSV_TABLE_BYTES:,} bytes" in PAGE
    assert f"| {MAX_ACTIONS} |" in PAGE
