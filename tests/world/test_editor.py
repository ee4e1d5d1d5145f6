"""Editing a map, and saving it with the rest of its file preserved."""

import re
import tomllib
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tdtui import InputError, load
from tdtui.world.editor import LayoutEditor
from tdtui.world.loader import load_text

WINDY_LAYOUT = """\
# My world
map = [
  "S.~",  # the top
  # between
  "..G"  # the bottom
]
wind = [0, 1, 2]  # gusts
slip = 0.1

[tiles."~"]
reward = -5  # mud
"""


@pytest.fixture
def open_editor(tmp_path):
    """Write `text` to a file, and return an editor for it and the path."""

    def write_and_open(text, name="w.txt", overrides=None, encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return LayoutEditor(load(path, overrides)), path

    return write_and_open


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ("S.\n.G", "SP.\n.G.\n..."),
        (
            "Title here\r\n\r\n  s .\r\n  . g\r\n",
            "Title here\r\n\r\n  s p .\r\n  . g .\r\n  . . .\r\n",
        ),
        ("```\nS;.\n.;G\n```\n", "```\nS;P;.\n.;G;.\n.;.;.\n```\n"),
        ('L = [\n  "S.",\n  ".G",\n]\n', 'L = [\n  "SP.",\n  ".G.",\n  "...",\n]\n'),
        (
            "[['S', '.'], ['.', 'G']]",
            "[['S', 'P', '.'], ['.', 'G', '.'], ['.', '.', '.']]",
        ),
    ],
)
def test_save_preserves_map_style(open_editor, original, expected):
    editor, path = open_editor(original)
    editor.place_tile(0, 1, "P")
    editor.insert_column(2)
    editor.insert_row(2)
    editor.save(path)
    assert path.read_bytes().decode() == expected


def test_save_preserves_spaces_as_floor(open_editor):
    editor, path = open_editor("#####\n#S G#\n#####\n")
    editor.insert_column(2)
    editor.place_tile(0, 2, "#")
    editor.save(path)
    assert path.read_text() == "######\n#S  G#\n## ###\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_save_moves_comments_and_wind_with_rows_and_columns(open_editor, encoding):
    editor, path = open_editor(
        WINDY_LAYOUT.replace("\n", "\r\n"), "w.toml", {"slip": 0.5}, encoding
    )
    editor.insert_row(0)
    editor.insert_column(2)
    editor.delete_column(1)
    assert editor.build_world().rules.slip == 0.5
    editor.save(path)
    lines = path.read_bytes().decode(encoding).split("\r\n")
    assert lines[-6:] == WINDY_LAYOUT.replace("0, 1, 2", "0, 0, 2").split("\n")[-6:]
    assert {'  "S.~",  # the top', '  "..G"  # the bottom', "# My world"} < set(lines)
    assert lines.count("  # between") == 1


def test_overridden_wind_is_remapped_but_not_saved(open_editor):
    editor, path = open_editor('map = "S.G"\n', "w.toml", {"wind": [1, 2, 3]})
    editor.delete_column(1)
    editor.save(path)
    assert editor.build_world().rules.wind == (1, 3)
    assert path.read_text() == 'map = "SG"\n'


def test_is_modified_follows_edits_save_and_undo(open_editor):
    editor, path = open_editor("S.G")
    editor.place_tile(0, 1, ".")
    assert not editor.is_modified
    assert not editor.undo()
    editor.place_tile(0, 1, "#")
    assert editor.is_modified
    editor.save(path)
    assert not editor.is_modified
    assert editor.undo()
    assert (editor.rows, editor.is_modified) == (("S.G",), True)


def test_has_file_changed_detects_external_write_and_deletion(open_editor):
    editor, path = open_editor("S.G")
    editor.place_tile(0, 1, "#")
    editor.save(path)
    assert not editor.has_file_changed()
    path.write_text("SPG")
    assert editor.has_file_changed()
    path.unlink()
    assert editor.has_file_changed()


def test_map_without_start_is_not_saved(open_editor):
    editor, path = open_editor("S.G")
    editor.place_tile(0, 0, ".")
    for operation in (editor.build_world, lambda: editor.save(path)):
        with pytest.raises(InputError, match="no start"):
            operation()
    with pytest.raises(InputError, match="at least one row"):
        editor.delete_row(0)
    assert path.read_text() == "S.G"


def test_bare_frozen_lake_cannot_be_saved_without_its_rules(open_editor):
    editor, path = open_editor("SHG")
    editor.delete_column(1)
    assert editor.build_world().rules.slip == 2 / 3
    with pytest.raises(InputError, match=r"ends in \.toml"):
        editor.save(path)
    editor.insert_column(1)
    editor.save(path.with_suffix(".toml"))
    saved = load(path.with_suffix(".toml"))
    lake = load_text("SFG")
    assert (saved.tiles, saved.rules, saved.settings) == (lake.tiles, lake.rules, lake.settings)


def test_builtin_layout_is_saved_only_as_copy(tmp_path):
    cliff = load("cliff")
    editor = LayoutEditor(cliff)
    (tmp_path / "link.toml").symlink_to(cliff.source.path)
    for path in (cliff.source.path, tmp_path / "link.toml"):
        with pytest.raises(InputError, match="built in"):
            editor.save(path)
    with pytest.raises(InputError, match=r"ends in \.toml"):
        editor.save(tmp_path / "copy.txt")
    editor.save(tmp_path / "copy.toml")
    assert (tmp_path / "copy.toml").read_text() == cliff.source.text
    assert (editor.build_world().name, editor.build_world().source.is_builtin) == ("copy", False)


def test_preset_brushes_fill_missing_roles_with_unused_characters():
    editor = LayoutEditor(
        load_text(
            'map = "S~k$"\ntiles."~".reward = -3\ntiles.k.once = true\ntiles."$".push = "left"',
            is_toml=True,
        )
    )
    tiles = editor.tiles.values()
    assert (editor.tiles["~"].reward, editor.tiles["$"].push) == ((-3,), "left")
    assert sorted(tile.push for tile in tiles if tile.push) == ["down", "left", "right", "up"]
    assert len([tile for tile in tiles if tile.exits]) == 4
    assert [tile.needs for tile in tiles if tile.needs] == ["k"]
    assert [bool(tile.reward) for tile in tiles if tile.once] == [False, True]
    assert len([tile for tile in tiles if tile.slip]) == 1


@pytest.mark.parametrize(
    "tiles",
    [
        "",
        "[tiles.G]\nreward = 1\n",
        "tiles.G.reward = 1\nslip = 0.1\n",
        "[tiles]\nG = {reward = 1}\n",
    ],
)
def test_save_adds_tables_of_used_preset_brushes(open_editor, tiles):
    editor, path = open_editor(f'# Mine\nmap = "S...G"  # short\n{tiles}', "w.toml")
    editor.place_tile(0, 1, "~")
    editor.place_tile(0, 2, "D")
    with pytest.raises(InputError, match="needs '!', and the map has none"):
        editor.save(path)
    editor.place_tile(0, 1, "!")
    editor.save(path)
    assert path.read_text().startswith(f'# Mine\nmap = "S!D.G"  # short\n{tiles}')
    assert "ice" not in path.read_text()
    assert (load(path).tiles["D"].needs, load(path).tiles["!"].once) == ("!", True)


def test_bare_map_with_preset_brush_is_saved_only_as_toml(open_editor):
    editor, path = open_editor(
        "a-G\n", overrides={"tiles.a.like": "S", "tiles.-.like": ".", "slip": 1}
    )
    editor.place_tile(0, 1, ">")
    with pytest.raises(InputError, match=r"ends in \.toml"):
        editor.save(path)
    editor.save(path.with_suffix(".toml"))
    saved = load(path.with_suffix(".toml"))
    assert (saved.rows, saved.tiles[">"].push, saved.rules.slip) == (("a>G",), "right", 0)
    assert (path.read_text(), editor.build_world().rules.slip) == ("a-G\n", 1)


CHANGING_LAYOUT = """\
map = ["..", "#."]
start = [0, 0]  # here
goal = [1, 1]
policy = ">v\\n^G"

[[changes]]  # it opens
step = 100
map = '''
..
..
'''
"""


def test_resize_applies_to_every_map_policy_start_and_goal(open_editor):
    editor, path = open_editor(CHANGING_LAYOUT, "w.toml")
    editor.insert_row(0)
    editor.insert_column(1)
    editor.add_change(50)
    editor.place_tile(0, 0, "P", 50)
    editor.save(path)
    assert tomllib.loads(path.read_text()) == {
        "map": ["...", "...", "#.."],
        "start": [1, 0],
        "goal": [2, 2],
        "policy": "+++\n>+v\n^+G",
        "changes": [{"step": 50, "map": "P..\n...\n#..\n"}, {"step": 100, "map": "...\n" * 3}],
    }
    assert "start = [1, 0]  # here" in path.read_text()
    assert "[[changes]]  # it opens\nstep = 100\nmap = '''" in path.read_text()


def test_second_start_replaces_start_key_with_tiles(open_editor):
    editor, path = open_editor(CHANGING_LAYOUT, "w.toml")
    editor.place_tile(0, 1, "S")
    editor.save(path)
    saved = load(path)
    assert (saved.rows, saved.changes[0].rows) == (("SS", "#G"), ("S.", ".G"))


def test_removed_wall_gets_any_move_in_policy(open_editor):
    editor, path = open_editor('map = "S#G"\npolicy = ">#G"\n', "w.toml")
    editor.place_tile(0, 1, ".")
    editor.save(path)
    assert path.read_text() == 'map = "S.G"\npolicy = ">+G"\n'


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ("S  .  -1\n.  .  10\n", "S  #  10\n.  .  10\n"),
        ("+---+---+---+\n| S |   | G |\n+---+", "+---+---+---+\n| S | # | G |\n+---+"),
        ("S.G#\n. .#\n", "S#.#\n. .#\n"),
    ],
)
def test_save_preserves_spelling_of_unedited_cells(open_editor, original, expected):
    editor, path = open_editor(original)
    editor.place_tile(0, 1, "#")
    editor.place_tile(0, 2, editor.rows[-1][2])
    editor.save(path)
    assert path.read_text() == expected


def test_apply_edit_accepts_names_stored_in_saved_labs():
    editor = LayoutEditor(load_text("S.G"))
    for name, *arguments in [
        ("insert_row", 1),
        ("insert_row", 0),
        ("delete_row", 0),
        ("insert_column", 1),
        ("delete_column", 2),
        ("add_change", 5),
        ("place", 0, 1, "#"),
        ("place", 1, 1, "P", 5),
        ("place", 1, 0, "C"),
        ("undo",),
    ]:
        editor.apply_edit(name, *arguments)
    assert editor.maps == {0: ("S#G", "..."), 5: ("S.G", ".P.")}
    with pytest.raises(InputError, match="not 'save'"):
        editor.apply_edit("save", "map.txt")


ORIGINAL_LAYOUTS = [
    (WINDY_LAYOUT, True),
    (CHANGING_LAYOUT, True),
    ('map = "S.\\n.G"  # escaped\nslip = 0.5', True),
    ("map = '''S\\G'''\ntiles.'\\'.reward = 1\ntiles.'\"'.ends = true", True),
    ('map = """\n  s.m\n  ..g"""  # small\ntiles.M.reward = 1', True),
    ('```toml\r\nmap = "S -1 0"\r\ntiles = {-1 = {like = "#"}, 0 = {like = "."}}\r\n```', True),
    ('map = "S G"\ntiles.space.like = "P"\nchanges = [{step = 9, map = "SG "}]', True),
    ("A small maze\n#####\n#S G#\n#####", False),
    ("[['S', ' ', -5], [' ', '#', 1]]", False),
    ("2 3\nSFF\nFHG", False),
    ("+---+---+\n| S |   |\n+---+---+\n|   | G |\n+---+---+", False),
    ('["S", ".", "G"]', False),
    ('"S",".","G"', False),
]


EDIT_NAMES = [
    "place",
    "place",
    "add_change",
    "insert_row",
    "delete_row",
    "insert_column",
    "delete_column",
]
# The edit's name, its first argument, and the column and brush index for "place".
EDITS = st.tuples(
    st.sampled_from(EDIT_NAMES), st.integers(0, 3), st.integers(0, 3), st.integers(0, 20)
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(ORIGINAL_LAYOUTS), st.lists(EDITS, max_size=8))
def test_random_edits_round_trip_with_same_rules(original, edits):
    text, is_toml = original
    world = load_text(text, is_toml=is_toml)
    editor = LayoutEditor(world)
    brushes = [c for c, tile in editor.tiles.items() if not tile.once and not tile.needs]
    for name, index, column, brush_index in edits:
        arguments = [index]
        if name == "place":
            arguments += [column, brushes[brush_index % len(brushes)], max(editor.maps)]
        with suppress(InputError):
            editor.apply_edit(name, *arguments)
    for step in editor.maps:
        editor.place_tile(0, 0, "S", step)

    source = editor.build_world().source
    reloaded = load_text(source.text, is_toml=source.is_toml)
    assert (reloaded.rules.slip, reloaded.title) == (world.rules.slip, world.title)
    reloaded_maps = (reloaded, *reloaded.changes)
    for actual, (step, rows) in zip(reloaded_maps, editor.maps.items(), strict=True):
        assert actual.start_step == step
        assert [[actual.tiles[c].description for c in row] for row in actual.rows] == [
            [editor.tiles[c].description for c in row] for row in rows
        ]
        # The lowercase letters that stand for numbers may be reassigned.
        assert [re.sub("[a-z]", "a", row) for row in actual.rows] == [
            re.sub("[a-z]", "a", row) for row in rows
        ]
    while editor.undo():
        pass
    assert editor.build_world().source.text == text
