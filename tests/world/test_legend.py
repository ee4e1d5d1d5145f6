"""Matching cells to tiles in other programs' maps: numbers, letters, notes and unknown tiles."""

import io
import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tdtui import InputError, load
from tdtui.cli.main import main
from tdtui.world.loader import load_text
from tdtui.world.overrides import parse_tile_overrides

REWARD_MATRIX = "[[-2, -2, 40],\n [-2, -9.5, -2],\n [-2, -2, 6]]\n"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_check(capsys):
    """Run `tdtui check --json`, and return the result for the first layout."""

    def run(*arguments):
        main(["check", *arguments, "--json"])
        return json.loads(capsys.readouterr().out)["layouts"][0]

    return run


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Write `text` to map.txt, run `command`, and return its status, stdout and stderr."""
    monkeypatch.setenv("COLUMNS", "200")

    def run(text, command):
        Path("map.txt").write_text(text)
        status = main(shlex.split(command))
        return status, *capsys.readouterr()

    return run


def list_tile_kinds(world):
    return [" ".join(world.tiles[c].kind for c in row) for row in world.rows]


def format_with_savetxt(array, **options):
    file = io.StringIO()
    np.savetxt(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "format_array",
    [
        *(str, repr, format_with_savetxt),
        lambda array: str(array.astype(float)),
        lambda array: repr(array.astype(np.float32)),
        lambda array: f"self.grid = {array.tolist()}",
        lambda array: "int grid[2][3] = {\n" + format_with_savetxt(array, fmt="%d,") + "};",
        lambda array: format_with_savetxt(array, fmt="%d", delimiter=","),
        lambda array: format_with_savetxt(array, fmt="%5.1f"),
        lambda array: "3 2\n" + format_with_savetxt(array, fmt="%d", delimiter="\t"),
    ],
)
def test_number_matrix_loads_once_its_tiles_are_defined(format_array):
    text = format_array(np.array([[2, 0, -1], [0, 0, 10]]))
    with pytest.raises(InputError, match=re.escape("--tiles '2=? 0=? -1=? 10=?'")):
        load_text(text)
    world = load_text(text, overrides=parse_tile_overrides("2=S 0=floor -1=# 10=G"))
    assert list_tile_kinds(world) == ["start floor wall", "floor floor goal"]


@pytest.mark.parametrize(
    "text", ["[['S', ' ', +1], [-0.5, '#', 20]]", "S . 1\n-.5 # 20", "|S| |1|\n|-0.5|#|20|"]
)
def test_numbers_with_floor_and_start_become_exits(text):
    world = load_text(text)
    for state, reward in ((2, 1), (3, -0.5), (5, 20)):
        for action in range(4):
            (outcome,) = world.model.get_outcome_indices(state, action)
            assert (world.model.reward[outcome], world.model.terminated[outcome]) == (reward, True)
    assert "exits that pay on leaving" in world.notes[-1]


@pytest.mark.parametrize(
    ("text", "options", "expected_value"),
    [
        (REWARD_MATRIX, "--tiles='-2=.' --set start=[2,0]", 36),
        ("-1 -1 5\n-1 3 -1\n", "--tiles='-1=.' --set start=[0,0]", 3),
        ("-3 S 9\n", "", 8),
        ("# 12 #\n-3 S 9\n", "", 11),
        ("-3 0 9\n", "--set start=[0,1]", 8),
    ],
)
def test_undefined_numbers_become_exits(run_command, text, options, expected_value):
    status, output, notes = run_command(text, f"solve map.txt --json {options}")
    assert (status, json.loads(output)["start_value"]) == (0, expected_value)
    assert "The numbers are exits" in notes
    assert "changes nothing" not in notes


def test_reward_matrix_without_floor_is_refused(run_command):
    status, _, error = run_command(REWARD_MATRIX, "solve map.txt --set start=[2,0]")
    assert status == 2
    assert "-2=?" in error


def test_ignored_rewards_note_gives_options_that_keep_them(run_command):
    command = "solve map.txt --json --tiles='-2=. -9.5=. 40=G 6=G' --set start=[2,0]"
    _, _, note = run_command(REWARD_MATRIX, command)
    assert "-2 pays -1, 40 pays -1, -9.5 pays -1, 6 pays -1" in note
    _, output, note = run_command(REWARD_MATRIX, f"{command} {note.partition(' add ')[2]}")
    assert (json.loads(output)["start_value"], note) == (34, "")


def test_new_reports_ignored_rewards(run_command):
    _, _, note = run_command("S . 40\n", "new copy.toml --from map.txt --tiles 40=G")
    assert "40 pays -1" in note


@pytest.mark.parametrize(
    ("text", "tiles", "has_note"),
    [
        ("b..\n.wg\n", "b=S w=#", True),
        ("b..\n.wg\n", "b=S w=# g=G", False),
        ("s..\n.#g\n", "#=#", False),
    ],
)
def test_lowercase_goal_among_foreign_letters_is_reported(run_command, text, tiles, has_note):
    status, _, note = run_command(text, f"solve map.txt --tiles '{tiles}'")
    assert (status, "'g' is read as G, a goal" in note) == (0, has_note)


def test_solve_prints_digit_tiles_as_symbols(run_command):
    _, output, note = run_command(
        "8 5 0 9\n8 8 4 0\n", "solve map.txt --tiles '8=# 0=. 5=S 9=G 4=P'"
    )
    table = output.partition("Values")[2].splitlines()[2:4]
    assert [line.split()[1:] for line in table] == [["#", "-2", "-1", "G"], ["#", "#", "P", "-1"]]
    assert note == ""


@pytest.mark.parametrize(
    "text",
    [
        'label: "ridge"\nboard: """\n  S . 4\n  . . -4\n"""\nruns: "12"\n',
        'noise = 0.2\nboard = """\nS..\n..G\n"""\n',
        "noise: 0.2\nboard: |\n  S..\n  ..G\nruns: 12\n",
        'board = ["S..", "..G"]\nruns = 12\n',
        "width=3\nS..\n..G\n",
    ],
)
def test_map_among_settings_is_refused_with_one_instruction(run_command, text):
    status, _, error = run_command(text, "solve map.txt")
    assert status == 2
    assert "Keep only the map's lines" in error


def test_setting_below_title_is_reported_as_ignored(run_command):
    status, _, note = run_command("My ridge\nnoise: 0.2\nS..\n..G\n", "solve map.txt")
    assert status == 0
    assert "'noise: 0.2' is ignored" in note


@pytest.mark.parametrize(
    ("text", "expected_argument"),
    [
        ("S . 1\n. # 2", "'1=? 2=?'"),
        ("S _ -1\n_ # 10", "'_=?'"),
        ("S -1\n# 10", "'-1=? 10=?'"),
        ("xAyB\nxxBz\nS.zG", "'x=? A=? y=? B=? z=?'"),
        ("####\n#P.#\n#.G#", "'P=?'"),
        ("WSC\nWCG", "'W=? C=?'"),
        ("P.P\n..G", "'start=[?,?]'"),
    ],
)
def test_error_suggests_option_with_placeholders(text, expected_argument):
    with pytest.raises(InputError) as error:
        load_text(text)
    assert str(error.value).splitlines()[-1].split(maxsplit=1)[1] == expected_argument


def test_cliff_without_floor_gets_note_until_defined():
    assert (
        "Is C the floor?" in load_text("WSC\nWCG", overrides=parse_tile_overrides("W=#")).notes[0]
    )
    assert load_text("WSC\nWCG", overrides=parse_tile_overrides("W=# C=C")).notes == ()


def test_frozen_lake_map_gets_gymnasium_rules_and_note():
    world = load_text("sf\nhg")
    assert (world.rules.step_reward, world.rules.slip, world.settings.gamma) == ((0,), 2 / 3, 0.99)
    assert [world.get_tile(state).kind for state in range(4)] == ["start", "floor", "pit", "goal"]
    assert "FrozenLake" in world.notes[0]
    assert load_text("SG").rules.slip == 0
    assert load_text("SG").notes == ()


def test_frozen_lake_map_with_defined_letters_gets_default_rules():
    assert "--tiles 'F=. H=C'" in load_text("FFF\nSHG").notes[0]
    world = load_text("FFF\nSHG", overrides=parse_tile_overrides("F=. H=C"))
    assert (world.rules.slip, world.rules.step_reward, world.notes) == (0, (-1,), ())
    assert list_tile_kinds(world)[1] == "start cliff goal"
    assert load_text("FFF\nSHG", overrides=parse_tile_overrides("H=C")).tiles["H"].kind == "cliff"


def test_space_can_be_defined_as_tile():
    world = load_text("P G\n. .", overrides=parse_tile_overrides("P=S space=P"))
    assert list_tile_kinds(world) == ["start pit goal", "floor pit floor"]


@pytest.mark.parametrize("character", "-=?'\"$`\\*!&é")
def test_suggested_command_is_shell_safe_and_fails_until_completed(run_check, character):
    Path("it's $mine.txt").write_text(f"...\n.{character}{character}\n")
    error = run_check("it's $mine.txt", "--set", "tiles.G.reward=[1, 2]")["error"]
    command = error.splitlines()[-1]
    process = subprocess.run(["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True)
    arguments = process.stdout.decode().splitlines()
    assert arguments == shlex.split(command)
    assert run_check(*arguments[2:])["error"] == error
    completed = [re.sub(r"=\?$", "=#", argument) for argument in arguments[2:]]
    completed = [
        argument.replace("start=[?,?]", "start=[0,0]").replace("[?,?]", "[0,2]")
        for argument in completed
    ]
    result = run_check(*completed)
    assert result["map"] == ["S.G", f".{character}{character}"]
    assert (result["tiles"][character]["kind"], result["tiles"]["G"]["reward"]) == ("wall", [1, 2])


@pytest.mark.parametrize("command", ["train", "solve", "compare --seeds 2 --episodes 2"])
def test_commands_accept_tiles_option(command):
    Path("m.txt").write_text("a_z")
    assert main([*command.split(), "m.txt", "--tiles", "a=S _=.", "--tiles", "z=G"]) == 0


def test_new_writes_placeholders_that_fail_until_completed():
    Path("m.txt").write_text("2 0 -1\n0 0 3\n")
    assert main(["new", "m.toml", "--from", "m.txt", "--tiles", "0=.", "--set", "slip=0.5"]) == 0
    text = Path("m.toml").read_text()
    assert "# a stands for -1." in text
    with pytest.raises(InputError, match="'2', 'a' and '3' are not known tiles"):
        load("m.toml")
    for like in "S#G":
        text = text.replace('like = "?"', f'like = "{like}"', 1)
    world = load_text(text, is_toml=True)
    assert (list_tile_kinds(world), world.rules.slip) == (
        ["start floor wall", "floor floor goal"],
        0.5,
    )
