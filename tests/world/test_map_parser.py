"""A map parses to the same rows in every style, or is rejected with its position."""

import json
import random
import re
from contextlib import suppress

import numpy as np
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from tdtui import InputError
from tdtui.world.layout import parse_layout
from tdtui.world.loader import load_text
from tdtui.world.model import Source
from tdtui.world.overrides import parse_tile_overrides

PLAIN_ROWS = ("S..#", ".#P.", "C..G")


def separate_cells(separator):
    return lambda rows: "\n".join(separator.join(row) for row in rows)


STYLES = {
    "crlf": lambda rows: "\r\n".join(rows) + "\r\n",
    "cr": "\r".join,
    "blank lines": lambda rows: "\n \n" + "\n\n".join(rows) + "\n\t\n\n",
    "indented": lambda rows: "".join(f"    {row}\n" for row in rows),
    "unevenly indented": lambda rows: "\n\t  ".join(rows),
    "trailing spaces": lambda rows: "  \t\n".join(rows),
    "lower case": lambda rows: "\n".join(rows).lower(),
    "spaces": separate_cells(" "),
    "no-break spaces": separate_cells("\u00a0"),
    "tabs": separate_cells("\t"),
    "commas": separate_cells(","),
    "commas and spaces": separate_cells(", "),
    "semicolons": separate_cells(";"),
    "spreadsheet": lambda rows: "My map,,\n,,\n" + "".join(f",{','.join(r)},,\n" for r in rows),
    "quoted csv": lambda rows: "\n".join(",".join(f'"{c}"' for c in row) for row in rows),
    "list": lambda rows: "LAYOUT = [\n" + "".join(f'    "{row}",\n' for row in rows) + "]\n",
    "list on a line": lambda rows: f"desc: list[str] = {list(rows)}",
    "commented list": lambda rows: "[\n" + "".join(f"'{r}',  # it's G\n" for r in rows) + "]",
    "items of a list": lambda rows: "".join(f'"{row}",\n' for row in rows),
    "nested list": lambda rows: f"grid = np.array({[list(row) for row in rows]})",
    "json": lambda rows: json.dumps(rows, indent=2),
    "python string": lambda rows: 'MAP = """\\\n' + "\n".join(rows) + '""".split()',
    "fence": lambda rows: "```text\n" + "\n".join(rows) + "\n```\n",
    "fenced list": lambda rows: f"Here it is:\n\n```python\nLAYOUT = {list(rows)}\n```",
    "title as long as the code": lambda rows: "Frozen bog\n" + STYLES["list"](rows),
    "title": lambda rows: "Maze\n" + "\n".join(rows),
    "size in numbers": lambda rows: f"{len(rows)}, {len(rows[0])}\n" + "\n".join(rows),
    "numpy's print": lambda rows: str(np.array([list(row) for row in rows])),
    "numpy's bytes": lambda rows: repr(np.array([list(row) for row in rows], "c")),
    "c array": lambda rows: "char m[][9] = {" + ", ".join(map(json.dumps, rows)) + "};",
    "continued line": lambda rows: 'level = \\\n"""\n' + "\n".join(rows) + '\n"""',
    "key and string": lambda rows: 'grid: """\n' + "\n".join(rows) + '\n"""',
    "frame": lambda rows: "\n".join(["+--+", *(f"|{row}|" for row in rows), "+--+"]),
    "boxes": lambda rows: "".join(f"├───┤\n│ {' │ '.join(row)} │\n" for row in rows) + "└───┘",
    "size": lambda rows: "4x4\n" + "\n".join(rows),
    "heading": lambda rows: "# Level 2 (hard)\n\n" + "\n".join(rows),
    "underlined title": lambda rows: "THE BRIDGE\n==========\n" + "\n".join(rows),
}


def wrap_in_toml(text):
    return tomlkit.dumps({"map": text})


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("rows", [PLAIN_ROWS, ("S.G",), ("S", ".", "G"), ("SF", "HG")])
def test_every_style_parses_like_plain_map(style, rows):
    text = STYLES[style](rows)
    assert load_text(text).rows == rows
    if "F" not in rows[0]:
        assert load_text(wrap_in_toml(text), is_toml=True).rows == rows


@st.composite
def draw_map(draw):
    width = draw(st.integers(1, 5))
    rows = draw(st.lists(st.text(".#SGPC", min_size=width, max_size=width), min_size=1, max_size=4))
    return ("S" + rows[0][1:], *rows[1:])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(draw_map(), st.sampled_from(list(STYLES)))
def test_random_map_is_parsed_correctly_or_rejected_as_ambiguous(rows, style):
    try:
        assert load_text(STYLES[style](rows)).rows == rows
    except InputError as error:
        assert "." not in "".join(rows)
        assert "reads two ways" in str(error)


@pytest.mark.parametrize(
    "style",
    [
        *("crlf", "cr", "blank lines", "indented", "trailing spaces", "lower case", "list"),
        *("nested list", "json", "python string", "fence", "title", "heading"),
    ],
)
def test_map_with_spaces_as_floor_is_parsed_correctly_or_rejected(style):
    rng = random.Random(style)
    parsed_count = 0
    for _ in range(400):
        height = rng.randint(1, 5)
        width = rng.randint(2, 6)
        cells = rng.choices(".#P", (rng.choice([2, 6, 30]), 1, 1), k=height * width)
        for index, tile in zip(rng.sample(range(len(cells)), 2), "SG", strict=True):
            cells[index] = tile
        rows = tuple("".join(cells[start : start + width]) for start in range(0, len(cells), width))
        text = STYLES[style]([row.replace(".", " ") for row in rows])
        for source, is_toml in ((text, False), (wrap_in_toml(text), True)):
            with suppress(InputError):
                assert parse_layout(Source("layout", source, is_toml, {})).rows == rows, text
                parsed_count += 1
    assert parsed_count > 300 or style in ("blank lines", "indented", "trailing spaces")


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ("#####\n#S  #\n# #G#\n#####", ("#####", "#S..#", "#.#G#", "#####")),
        ("  #####\n  #S G#  \n\n  #####", ("#####", "#S.G#", "#####")),
        ("S\u00a0 #\n#\u00a0#G", ("S..#", "#.#G")),
        ("#####\n#S .#\n# #G#", ("#####", "#S..#", "#.#G#")),
        ("+---+\n|S  |\n|  G|\n+---+", ("S..", "..G")),
        ("| S |   |\n|---|---|\n|   | G |", ("S.", ".G")),
        ("S H\nHHG", ("SFH", "HHG")),
        ("S   \n    \n   G\n", ("S...", "....", "...G")),
        ('["S  ", "  G"]', ("S..", "..G")),
        ("####\n S #\n##G#", ("####", ".S.#", "##G#")),
        ('["S #", "   ", "# G"]', ("S.#", "...", "#.G")),
        ("[['S', ' '], ['#', 'G']]", ("S.", "#G")),
    ],
)
def test_spaces_are_parsed_as_floor(text, expected_rows):
    assert load_text(text).rows == expected_rows


def test_title_line_sets_title_and_adds_note():
    world = load_text("# The bridge\nS.G")
    assert world.title == "The bridge"
    assert world.notes == ("'The bridge' is read as a title, not as a row.",)


def test_first_row_of_two_numbers_is_not_parsed_as_size():
    world = load_text("2 2\n0 0\n0 1", overrides=parse_tile_overrides("2=S 0=. 1=G"))
    assert world.rows == ("22", "00", "01")


def test_borders_defined_as_walls_get_note():
    world = load_text("+---+\n|S|G|\n|   |\n+---+", overrides=parse_tile_overrides("+=# -=# |=#"))
    assert world.shape == (4, 5)
    assert "exits" in world.notes[0]


@pytest.mark.parametrize(
    ("text", "line", "column", "message"),
    [
        ("S..\n.X.\n..G", 2, 2, "'X' is not a known tile"),
        ("\r\n\r\n  S . O\r\n  . . G", 3, 7, "'O' is not a known tile"),
        ('L = [\n  "S.*",\n  "..G"]', 2, 6, "'*' is not a known tile"),
        ("XXX\nS.G", 1, 1, "'X' is not a known tile"),
        ("SABG\nS..G", 1, 2, "'A' and 'B' are not known tiles"),
        ("~~~\nS.G\n~~~", 1, 1, "--tiles '~=?'"),
        ("S.G\n# the end", 2, 3, "never starts a comment"),
        ("S.\u200bG", 1, 3, "invisible"),
        ("SF.\nH.G", 1, 2, "FrozenLake"),
        ("S..\n..\n..G", 2, 3, "this one has 2 cells and another has 3"),
        ("S...\n...\n..G", 1, 4, "this one has 4 cells and another has 3"),
        ("S,,G\n.,.,.", 1, 3, "empty"),
        (",S,.\n.,G,", 1, 1, "empty cell"),
        ("S\t\tG\n.\t\t.", 1, 3, "empty"),
        ("####\n\tS G", 2, 1, "a tab"),
        ("S. .G\n....", 1, 1, "set apart"),
        ("NaN,0,1\n2,0,3", 1, 1, "'NaN' is not one cell"),
        ("S . .\n.   .\n. . G", 2, 6, "this one has 2 cells and another has 3"),
        ("SFF   where it starts\nFHG   a goal", 1, 7, "text beside the map"),
        ("2 4\nS..\n..G", 1, 1, "neither a row nor the size of the map, 2x3"),
        ("+---+\n|S|.|\n|. G|\n+---+", 2, 1, "walls between cells are not supported"),
        ("+-+-+\n|S|.|\n+ +-+\n|.|G|", 2, 1, "exits"),
        ("[[0 1 ... 0]\n [1 0 ... 1]]", 1, 7, "in full"),
        ("[['S', 'AB'], ['.', 'G']]", 1, 9, "one character or a number"),
        ("S # G", 1, 2, "reads two ways"),
        ("S#  \n#G  ", 1, 3, "reads two ways"),
        ("S ##\n\n## G", 3, 1, "reads two ways"),
        ("S.\n.G\n\nSP\n.G", 4, 1, "reads two ways"),
        ('["S" + "." * 3]', 1, 6, "outside the quotes"),
        ('[\n"S.",\n".G",', 3, 5, "never closed"),
        ("```\nSG\n```\n```\nS.\n```", 4, 1, "second code block"),
    ],
)
def test_error_has_line_and_column_in_bare_map_and_toml(text, line, column, message):
    for is_toml, source, line_offset in (
        (False, text, 0),
        (True, f"slip = 0\nmap = '''\n{text}'''", 2),
    ):
        with pytest.raises(InputError, match=re.escape(message)) as error:
            load_text(source, is_toml=is_toml)
        first_line, _, caret, *_ = str(error.value).splitlines()
        assert first_line.startswith(f"layout, line {line + line_offset}, column {column}: ")
        assert caret == " " * (column + 1) + "^"


def test_caret_aligns_with_wide_characters_in_long_line():
    with pytest.raises(InputError) as error:
        load_text(f'map = "S{"." * 500}水水X{"." * 500}"\n[tiles."水"]', is_toml=True)
    first_line, excerpt, caret, *_ = str(error.value).splitlines()
    assert "column 511" in first_line
    assert len(excerpt) < 80
    assert caret.index("^") == excerpt.index("X") + 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("```\n```", "empty"),
        ("..G", "no start"),
        ('slip = 0.2\nmap = """\nS.G\n"""', "a name ending in .toml"),
        ("S" * 513 + ("\n" + "." * 513) * 511, "limit is 262,144 cells"),
        ("#S" + " " * 300_000 + "G#", "limit is 262,144 cells"),
    ],
    ids=range(6),
)
def test_empty_oversized_or_startless_map_is_rejected(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_text(text)


FRAGMENTS = [
    *"SG.#PFHsx ,;\t\n\r\"'[]()=\\\x00\x1b\u2028",
    "```",
    '"""',
    "Maze",
    "L = ",
    "\n\n",
    "S.G",
    *("|", "+--+", "-1", "10", "{", "2 2\n"),
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join) | st.text(max_size=20))
def test_any_text_gives_world_or_printable_error(text):
    for is_toml, source in ((False, text), (True, text), (True, wrap_in_toml(text))):
        try:
            world = load_text(source, is_toml=is_toml)
        except InputError as error:
            assert str(error).replace("\n", "").isprintable()
        else:
            assert {len(row) for row in world.rows} == {world.shape[1]}
            assert set(world.tiles) == set("".join(world.rows))
    with suppress(InputError):
        rows = load_text(wrap_in_toml(text.split(".")), is_toml=True).rows
        assert "S" in "".join(rows)
