"""The output of `ScreenDiff` is short, and leaves a terminal displaying the target screen."""

import re
import unicodedata
from typing import NamedTuple

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.color import Color
from rich.segment import Segment
from rich.style import Style

from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.terminal.screen_diff import ScreenDiff

WIDTH = 30
HEIGHT = 3
# These map Rich's names to pyte's.
PYTE_COLORS = {None: "default", "red": "red", "#102030": "102030", "color(196)": "ff0000"}
PYTE_ATTRIBUTES = {
    "bold": "bold",
    "italic": "italics",
    "underline": "underscore",
    "reverse": "reverse",
}

colors = st.sampled_from(list(PYTE_COLORS))
styles = st.fixed_dictionaries(
    {"color": colors, "bgcolor": colors},
    optional=dict.fromkeys([*PYTE_ATTRIBUTES, "dim"], st.just(True)),
)
words = st.sampled_from(["a", "b", "abc", " ", "  ", " " * 12, "→", "世", "界界", "e\u0301", "🙂"])
styled_words = st.lists(st.tuples(words, styles), max_size=8)
# (y, start column, length, styled words)
writes = st.tuples(
    st.integers(0, HEIGHT - 1), st.integers(0, WIDTH - 1), st.integers(1, WIDTH), styled_words
)
operation_lists = st.lists(
    writes | st.sampled_from(["flush", "flush one row", "invalidate"]), max_size=14
)


class ModelCell(NamedTuple):
    """A terminal cell in the reference model. The right half of a wide character has no text."""

    text: str = " "
    foreground: str = "default"
    background: str = "default"
    attributes: frozenset = frozenset()


def normalize_cell(cell):
    """Drop what is invisible in `cell`: a plain space shows only its background."""
    if cell.text == " " and not {"underline", "reverse"} & cell.attributes:
        return ModelCell(background=cell.background)
    return cell._replace(text=unicodedata.normalize("NFC", cell.text))


def read_pyte_cell(cell):
    attributes = {name for name, pyte_name in PYTE_ATTRIBUTES.items() if getattr(cell, pyte_name)}
    return ModelCell(cell.data, cell.fg, cell.bg, frozenset(attributes))


def assert_screen_matches(screen, expected_rows):
    for y, expected_row in enumerate(expected_rows):
        row = [read_pyte_cell(screen.buffer[y][x]) for x in range(WIDTH)]
        assert list(map(normalize_cell, row)) == list(map(normalize_cell, expected_row))


def write_model_row(row, start, end, styled_words):
    """Write `styled_words` into `row[start:end]` cell by cell, independently of `ScreenDiff`."""
    cells = []
    for text, style in styled_words:
        foreground = PYTE_COLORS[style["color"]]
        background = PYTE_COLORS[style["bgcolor"]]
        attributes = frozenset(PYTE_ATTRIBUTES.keys() & style)
        for grapheme in re.findall(".\u0301?", text):
            cells.append(ModelCell(grapheme, foreground, background, attributes))
            if cell_len(grapheme) == 2:
                cells.append(ModelCell("", foreground, background, attributes))
    cells += [ModelCell()] * (WIDTH + 1)
    for line, cut in ((row, start), (row, end), (cells, end - start)):
        if cut < len(line) and line[cut].text == "":  # the cut splits a wide character
            line[cut - 1] = line[cut] = line[cut]._replace(text=" ")
    row[start:end] = cells[: end - start]


def flush_dirty_rows(screen_diff):
    return b"".join(screen_diff.flush_row(y) for y in sorted(screen_diff.dirty_rows))


def encode_row_change(old, new, capabilities=None, **options):
    """Return the bytes that change row `old` to `new`. Each is a string or a list of segments."""
    screen_diff = ScreenDiff(capabilities or TerminalCapabilities(), **options)
    screen_diff.resize(WIDTH, 1)
    for row in (old, new):
        segments = [Segment(row)] if isinstance(row, str) else row
        screen_diff.update_row(0, [(0, WIDTH, segments)])
        output = flush_dirty_rows(screen_diff)
    return output


@settings(derandomize=True, deadline=None, max_examples=200)
@given(operation_lists, st.booleans())
def test_terminal_matches_target_screen_after_any_operations(operations, supports_bce):
    screen = pyte.Screen(WIDTH, HEIGHT)
    stream = pyte.ByteStream(screen)
    stream.feed(b"\x1b[?7l")  # disable wrapping
    screen_diff = ScreenDiff(TerminalCapabilities("true"), supports_bce=supports_bce)
    screen_diff.resize(WIDTH, HEIGHT)
    expected_rows = [[ModelCell()] * WIDTH for _ in range(HEIGHT)]
    for operation in ["flush", *operations, "flush"]:
        if operation == "flush":
            stream.feed(flush_dirty_rows(screen_diff))
            assert_screen_matches(screen, expected_rows)
        elif operation == "flush one row":
            stream.feed(screen_diff.flush_row(max(screen_diff.dirty_rows, default=0)))
        elif operation == "invalidate":
            stream.feed(b"\x1b[2;5H\x1b[4;42mleft by another program")
            screen_diff.invalidate()
        else:
            y, start, length, content = operation
            end = min(start + length, WIDTH)
            segments = [Segment(text, Style(**style)) for text, style in content]
            screen_diff.update_row(y, [(start, end, segments)])
            write_model_row(expected_rows[y], start, end, content)


def test_only_changed_cells_are_sent():
    assert encode_row_change("episode 41, step 3", "episode 42, step 4") == b"\x1b[1;10H2\x1b[7C4"


def test_short_gap_is_rewritten_instead_of_skipped():
    assert encode_row_change("1, 1", "2, 2") == b"\x1b[1H2, 2"


def test_invisible_change_sends_nothing():
    row = [Segment("a"), Segment("b"), Segment(" ", Style(color="red"))]
    assert encode_row_change("ab ", row) == b""


def test_only_changed_style_codes_are_sent():
    row = [Segment("a", Style.parse("bold red on blue")), Segment("b", Style.parse("bold on blue"))]
    assert encode_row_change("", row) == b"\x1b[1;31;44ma\x1b[39mb"


def test_colored_spaces_are_erased_only_with_background_color_erase():
    row = [Segment(" " * WIDTH, Style(bgcolor="blue"))]
    assert encode_row_change("", row) == b"\x1b[44m\x1b[K"
    assert encode_row_change("", row, supports_bce=False) == b"\x1b[44m" + b" " * WIDTH


def test_cursor_is_repositioned_after_wide_character():
    assert encode_row_change("", "世x").decode() == "世\x1b[1;3Hx"


@pytest.mark.parametrize(
    ("emoji", "expected"), [("👩\u200d🔬", "👩"), ("❤\ufe0f", "❤"), ("👍🏽", "👍")]
)
def test_emoji_of_ambiguous_width_is_reduced_to_base_character(emoji, expected):
    output = encode_row_change("", emoji + "x").decode()
    assert re.sub(r"\x1b\[[\d;]*H| ", "", output) == expected + "x"


@settings(derandomize=True, deadline=None)
@given(
    st.text(st.characters() | st.sampled_from("\x1b\x9b\x07\n\r\t\0[\u202e\udc80")), st.booleans()
)
def test_control_characters_in_text_are_never_sent(text, ascii_only):
    output = encode_row_change("", text, TerminalCapabilities(ascii_only=ascii_only)).decode()
    without_cursor_moves = re.sub(r"\x1b\[[\d;]*[HC]", "", output)
    assert not {"Cc", "Cf", "Zl", "Zp"} & set(map(unicodedata.category, without_cursor_moves))
    assert output.isascii() or not ascii_only


def test_ascii_output_preserves_column_positions():
    capabilities = TerminalCapabilities(ascii_only=True)
    assert encode_row_change("", "α→世e\u0301│", capabilities) == b"a>??e|"


@pytest.mark.parametrize(
    ("color_mode", "expected_codes"),
    [
        ("true", "1;3;38;2;255;0;0;44"),
        ("256", "1;3;38;5;196;44"),
        ("16", "1;3;31;44"),
        ("none", "1"),
    ],
)
def test_colors_are_downgraded_to_color_mode(color_mode, expected_codes):
    row = [Segment("x", Style.parse("bold italic #ff0000 on blue"))]
    output = encode_row_change("", row, TerminalCapabilities(color_mode))
    assert output.decode() == f"\x1b[{expected_codes}mx"


def test_rgb_value_of_each_palette_color_maps_to_its_index():
    for palette_index in range(16, 256):
        color = Color.from_triplet(Color.from_ansi(palette_index).get_truecolor())
        output = encode_row_change("", [Segment("x", Style(color=color))])
        assert b"[38;5;%dm" % palette_index in output
