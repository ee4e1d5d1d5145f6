"""Compute the bytes that change what the terminal displays into the target screen.

Styled text is first split into terminal cells, which contain no control characters and no
characters whose width terminals disagree on. Only the cells that changed are then encoded.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, count
from operator import ne

from rich.cells import cell_len, split_graphemes
from rich.segment import Segment

from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.terminal.cell_style import DEFAULT_STYLE, CellStyle, encode_style_change, to_cell_style
from tdtui.text import to_ascii

# These are plain tuples, because a frame creates and compares thousands of them.
Cell = tuple[str, CellStyle]  # (text, style); the right half of a wide character has no text
RowSpan = tuple[int, int, list[Segment]]  # (start column, exclusive end column, content)

_BLANK_CELL: Cell = (" ", DEFAULT_STYLE)
_UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")  # controls, formats, surrogates, line breaks
_ZERO_WIDTH_JOINER = "\u200d"

_MIN_ERASE_LENGTH = 10  # writing fewer spaces is shorter than erasing them and moving past
_MIN_MOVE_DISTANCE = 4  # rewriting fewer characters is shorter than moving the cursor over them
_UNKNOWN_POSITION = -1


class ScreenDiff:
    """Holds the target screen and the displayed screen, and encodes their difference by row.

    `supports_bce` says whether the terminal has "background color erase": whether erased cells
    take the current background color.
    """

    def __init__(self, capabilities: TerminalCapabilities, *, supports_bce: bool = True) -> None:
        self.size = (0, 0)  # (width, height)
        self.target_rows: list[list[Cell]] = []
        self.dirty_rows: set[int] = set()  # the rows in which the two screens differ
        self._supports_bce = supports_bce
        self._convert_segment = _make_segment_converter(capabilities)
        self._last_spans: dict[int, list[RowSpan]] = {}
        self._displayed_rows: dict[int, list[Cell]] = {}
        self.invalidate()

    def invalidate(self) -> None:
        """Treat the displayed screen as unknown, as after a resize or another program's output."""
        self._displayed_rows.clear()
        self._encoder = _RowEncoder(supports_bce=self._supports_bce)
        self.dirty_rows = set(range(len(self.target_rows)))

    def resize(self, width: int, height: int) -> None:
        """Crop or pad the target screen to `width` by `height`, if that is a new size."""
        if (width, height) == self.size:
            return
        self.size = (width, height)
        rows = self.target_rows[:height] + [[]] * (height - len(self.target_rows))
        self.target_rows = [_fit_cells(row, width) for row in rows]
        self._last_spans.clear()
        self.invalidate()

    def update_row(self, y: int, spans: list[RowSpan]) -> None:
        """Write `spans` into row `y` of the target screen."""
        if self._last_spans.get(y) == spans:
            return
        self._last_spans[y] = spans
        row = self.target_rows[y].copy()
        for start, end, segments in spans:
            _blank_split_wide_character(row, start)
            _blank_split_wide_character(row, end)
            cells = chain.from_iterable(map(self._convert_segment, segments))
            row[start:end] = _fit_cells(cells, end - start)
        self.target_rows[y] = row
        if row == self._displayed_rows.get(y):
            self.dirty_rows.discard(y)
        else:
            self.dirty_rows.add(y)

    def flush_row(self, y: int, *, max_columns: int | None = None) -> bytes:
        """Return the bytes that update row `y`, which the caller must send, and mark it displayed.

        `max_columns` crops the row for a terminal that is narrower than the target screen.
        """
        old = self._displayed_rows.get(y)
        new = self.target_rows[y]
        if max_columns and max_columns < len(new):
            new = _fit_cells(new, max_columns)
            if old:
                old = _fit_cells(old, max_columns)
        output = self._encoder.encode_row(y, old, new)
        self._displayed_rows[y] = self.target_rows[y]
        self.dirty_rows.discard(y)
        return output.encode()


def _fit_cells(cells: Iterable[Cell], width: int) -> list[Cell]:
    """Crop or pad `cells` to `width` columns."""
    row = list(cells)
    _blank_split_wide_character(row, width)
    return row[:width] + [_BLANK_CELL] * (width - len(row))


def _blank_split_wide_character(row: list[Cell], x: int) -> None:
    """Replace a wide character with spaces if a cut before column `x` would split it."""
    if x < len(row):
        text, style = row[x]
        if not text:
            row[x - 1] = row[x] = (" ", style)


def _make_segment_converter(
    capabilities: TerminalCapabilities,
) -> Callable[[Segment], tuple[Cell, ...]]:
    """Return a cached function that converts a segment to one cell for each column."""

    @lru_cache(maxsize=8192)
    def make_cell(text: str, style: CellStyle) -> Cell:
        # Spaces that look the same must compare equal, or they would be sent again.
        if text == " " and not style.is_visible_on_spaces:
            return text, CellStyle(bg=style.bg)
        return text, style

    @lru_cache(maxsize=4096)
    def convert_segment(segment: Segment) -> tuple[Cell, ...]:
        text = segment.text
        style = to_cell_style(segment.style, capabilities.color_mode)
        is_plain = text.isascii() and text.isprintable()
        columns = text if is_plain else _split_into_columns(text, capabilities.ascii_only)
        return tuple([make_cell(column, style) for column in columns])

    return convert_segment


def _split_into_columns(text: str, ascii_only: bool) -> Iterator[str]:
    """Yield one string for each column that Textual has allocated to `text`."""
    graphemes, _ = split_graphemes(text)
    for start, end, width in graphemes:
        if width:
            yield from _sanitize_grapheme(text[start:end], width, ascii_only)


@lru_cache(maxsize=1024)
def _sanitize_grapheme(grapheme: str, width: int, ascii_only: bool) -> tuple[str, ...]:
    """Return the safe text of each of the `width` columns that `grapheme` occupies."""
    base = grapheme[0]
    if unicodedata.category(base) in _UNSAFE_CATEGORIES:
        base = "?"
    if ascii_only:
        return tuple(to_ascii(base).ljust(width)[:width])
    # Terminals disagree on the width of joined or modified emoji, so keep only combining marks.
    modifiers = grapheme[1:].partition(_ZERO_WIDTH_JOINER)[0]
    marks = "".join(filter(_is_combining_mark, modifiers))
    padding = "" if cell_len(base) == 2 else " "
    return (base + marks, *[padding] * (width - 1))


def _is_combining_mark(character: str) -> bool:
    is_variation_selector = "\ufe00" <= character <= "\ufe0f"
    return unicodedata.category(character).startswith("M") and not is_variation_selector


class _RowEncoder:
    """Encodes row changes in few bytes, by tracking the terminal's cursor position and style.

    The terminal's automatic wrapping at the right margin must be off.
    """

    def __init__(self, *, supports_bce: bool) -> None:
        self._supports_bce = supports_bce
        self._x = self._y = _UNKNOWN_POSITION
        self._current_style: CellStyle | None = None  # None while unknown
        self._output: list[str] = []

    def encode_row(self, y: int, old: Sequence[Cell] | None, new: Sequence[Cell]) -> str:
        """Return the output that changes row `y` from `old`, or None if unknown, to `new`."""
        # `compress` and `map` compare the cells without a Python-level loop.
        changed_columns = range(len(new)) if old is None else compress(count(), map(ne, old, new))
        next_x = 0
        for x in changed_columns:
            if x >= next_x:
                if x != self._x or y != self._y:
                    self._move_cursor(x, y, new)
                next_x = self._write_cell(x, new)
        output = "".join(self._output)
        self._output.clear()
        return output

    def _move_cursor(self, x: int, y: int, row: Sequence[Cell]) -> None:
        distance = x - self._x
        if y != self._y or distance < 0:
            sequence = f"\x1b[{y + 1};{x + 1}H" if x else f"\x1b[{y + 1}H"
        elif distance < _MIN_MOVE_DISTANCE and all(map(self._is_single_byte, row[self._x : x])):
            sequence = "".join(text for text, _ in row[self._x : x])
        else:
            sequence = f"\x1b[{distance}C" if distance > 1 else "\x1b[C"
        self._output.append(sequence)
        self._x = x
        self._y = y

    def _write_cell(self, x: int, row: Sequence[Cell]) -> int:
        """Write the cell at `x`, or erase a run of spaces. Return the first column not written."""
        cell = row[x]
        text, style = cell
        if style != self._current_style and not self._can_use_current_style(cell):
            self._set_style(style, for_space=text == " ")
        if text == " " and (end := self._erase_spaces(x, row)):
            return end
        self._output.append(text)
        self._x = x + 1
        if not text.isascii() and (len(text) > 1 or cell_len(text) > 1):
            # The terminal may use another width. An absolute move keeps the next cells aligned.
            self._y = _UNKNOWN_POSITION
            has_right_half = x + 1 < len(row) and not row[x + 1][0]
            if has_right_half:
                return x + 2
        return x + 1

    def _erase_spaces(self, x: int, row: Sequence[Cell]) -> int | None:
        """Erase the run of spaces at `x` and return its end, or None if it must be written out."""
        space = row[x]
        end = x + 1
        while end < len(row) and row[end] == space:
            end += 1
        _, style = space
        if end - x < _MIN_ERASE_LENGTH or style.is_visible_on_spaces:
            return None
        if not self._supports_bce and style != DEFAULT_STYLE:
            return None
        self._output.append("\x1b[K" if end == len(row) else f"\x1b[{end - x}X")
        return end

    def _set_style(self, style: CellStyle, *, for_space: bool) -> None:
        current = self._current_style
        if (
            for_space
            and current is not None
            and not current.is_visible_on_spaces
            and not style.is_visible_on_spaces
        ):
            # A space shows only its background, and the next text often needs the same foreground.
            style = CellStyle(current.attributes, current.fg, style.bg)
        self._output.append(encode_style_change(current, style))
        self._current_style = style

    def _can_use_current_style(self, cell: Cell) -> bool:
        """Return whether `cell` looks correct when written in the terminal's current style."""
        text, style = cell
        current = self._current_style
        if text != " " or current is None or style.is_visible_on_spaces:
            return style == current
        return style.bg == current.bg and not current.is_visible_on_spaces

    def _is_single_byte(self, cell: Cell) -> bool:
        """Return whether writing `cell` takes one byte and no change of style."""
        text, _ = cell
        return len(text.encode()) == 1 and self._can_use_current_style(cell)
