"""The examples, keys and limits in docs/layouts.md match the code."""

import re
from pathlib import Path

import pytest

from tdtui import InputError, load
from tdtui.world.loader import GALLERY, MAX_FILE_BYTES, load_text
from tdtui.world.map_lines import MAX_CELLS
from tdtui.world.schema import LAYOUT_KEYS
from tdtui.world.tile import TILE_KEYS
from tdtui.world.transitions import MAX_OUTCOMES

PAGE = (Path(__file__).parents[2] / "docs" / "layouts.md").read_text("utf-8")


def find_examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_example_layouts_load():
    shapes = [load_text(text).shape for text in find_examples("text")]
    assert shapes == [(3, 5), (2, 4), (4, 7), (2, 4)]
    bridge, aliased_world, *_ = [load_text(text, is_toml=True) for text in find_examples("toml")]
    assert (bridge.settings.algo, bridge.tiles["A"].jump, bridge.notes) == ("sarsa", "a", ())
    assert [aliased_world.get_tile(state).kind for state in range(5, 9)] == [
        "wall",
        "start",
        "floor",
        "goal",
    ]


def test_example_error_matches_actual_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maze.txt").write_text("a..\n.X.\n..*\n")
    with pytest.raises(InputError) as error:
        load("maze.txt")
    assert f"tdtui: {error.value}\n" in find_examples("console")[0]


def test_gymnasium_example_runs(capsys):
    exec(find_examples("python")[0], {})
    assert capsys.readouterr().out.count("@") == 1


def test_page_lists_every_key_world_and_limit():
    for name in (*LAYOUT_KEYS, *TILE_KEYS, *GALLERY):
        assert f"\n| `{name}` |" in PAGE
    for limit in (MAX_FILE_BYTES, MAX_CELLS, MAX_OUTCOMES):
        assert f"| {limit:,}" in PAGE
