"""The second stage of parsing a map: splitting its lines into rows of cells.

`map_lines.py` finds the lines first, and `legend.py` finds each cell's tile afterwards. A map is
one of four formats: a list literal, a table with borders, cells with separators between them, or
one cell for each character. Where two interpretations are plausible, the map is rejected.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

from tdtui.text import pluralize
from tdtui.world.legend import (
    FROZEN_LAKE_CHARACTERS,
    NUMBER_PATTERN,
    SPACE_NAME,
    Legend,
    normalize_tile_name,
)
from tdtui.world.map_lines import (
    ASSIGNMENT_PREFIX,
    Block,
    Line,
    check_cell_count,
    find_block,
    find_word,
    reject_settings,
    split_lines,
)
from tdtui.world.parse_errors import LayoutError, format_value

_THIN_WALLS_MESSAGE = "walls between cells are not supported"
_EXITS_ADVICE = 'A tile with exits = ["up", "down"] can be left in those directions only.'
_FLOOR_ADVICE = "Write . for each floor cell."
_CELL_ADVICE = "A cell is one character or a number."

_SIZE_LINE = re.compile(r"\s*+\d{1,6}([\s,;]++\d{1,6})?[\s,;]*")  # one integer, or two
_SINGLE_SPACED_CELLS = re.compile(r"\S( \S)+")  # as in `S . G`
_PROSE_WORD_START = re.compile(r"[ (][^\W\d_][a-z]{2}")  # a letter, then two lowercase letters

_FUNCTION_NAME = r"(?:\w[\w.]*+)?"  # as in `np.array(`. It is empty for a tuple.
_LIST_START = re.compile(
    rf"{ASSIGNMENT_PREFIX}"
    rf"(?={_FUNCTION_NAME}(?P<parenthesis>\()"
    r"""|(?P<bracket_or_quote>[\["'{]))"""
)
_LIST_TOKEN = re.compile(
    r"\#.*|//.*"  # a comment, which is skipped
    r"""|dtype\s*=\s*[\w.<'"|]+"""  # NumPy's dtype argument, which is skipped
    r"""|b?(?P<string>"[^"]*"|'[^']*')"""
    rf"|(?P<open>{_FUNCTION_NAME}\(|[\[{{])"
    r"|(?P<close>[])}])"
    rf"|(?P<unquoted>(?:{NUMBER_PATTERN.pattern}|[^\W\d])(?![\w.]))"  # a number or one letter
    r"|(?P<unexpected>\.\.\.|[^\s,;])"  # an ellipsis, or anything else but a separator
)
_NESTED_BRACKETS = re.compile(r"(?<!\w)[\[({]\s*[\[({]")  # the first is not part of a call

_VERTICAL_BORDERS = "|│┃║"
_BOX_DRAWING_RANGE = "─-╬"
_HORIZONTAL_BORDER = re.compile(
    rf"(?=.*[-=─━═][-=+{_BOX_DRAWING_RANGE}])"  # a horizontal stroke that continues somewhere
    rf"[-=+|: {_BOX_DRAWING_RANGE}]+"  # and only border characters
)
_TABLE_CELL = re.compile(
    rf"(?<=[{_VERTICAL_BORDERS}]) *"  # padding after a border
    rf"(?P<content>[^{_VERTICAL_BORDERS}]*)"
    r"(?=.)"  # the closing border
)


class Row(NamedTuple):
    """One row of a map as it is written."""

    cells: Sequence[str]  # each is one character or a number
    offsets: Sequence[int]  # of each cell in the map's text
    line_number: int = 0

    @property
    def end_offset(self) -> int:
        """The offset just after the last cell."""
        return self.offsets[-1] + len(self.cells[-1])


class Grid(NamedTuple):
    """A rectangular map as it is written, before its cells are matched to tiles."""

    text: str
    rows: list[Row]
    title: str
    notes: list[str]  # messages for the user about how `text` was interpreted

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and the number of columns."""
        return len(self.rows), len(self.rows[0].cells)


def parse_grid(value: str | Sequence[str], legend: Legend, trim_spaces: bool) -> Grid:
    """Parse `value`, which is a map's text or a list with a string for each row.

    Spaces that may be either floor or formatting are dropped if `trim_spaces` is true, and
    otherwise raise LayoutError.
    """
    if not isinstance(value, str):
        text = "\n".join(value)
        # Without line numbers, an empty string in the list does not count as a blank line.
        block = Block([line._replace(number=0) for line in split_lines(text)], is_enclosed=True)
        return _build_grid(text, block, block, legend, trim_spaces)
    known = _get_known_names(legend)
    block = find_block(value, known)
    try:
        return _build_grid(value, block, _unwrap_list(block, known), legend, trim_spaces)
    except LayoutError:
        # Settings around a map cause misleading errors. The first line of a list may have a key.
        reject_settings(block.lines[1:] if _match_list_start(block) else block.lines, known)
        raise


def _get_known_names(legend: Legend) -> set[str]:
    return {*legend, *FROZEN_LAKE_CHARACTERS}


def _build_grid(
    text: str, block: Block, content: Block | list[Row], legend: Legend, trim_spaces: bool
) -> Grid:
    """Return the grid in `content`, which is `block` or the content of the list in `block`."""
    notes = []
    if block.title:
        notes.append(f"{block.title[:60]!r} is read as a title, not as a row.")
    notes += [f"The line {line.text.strip()[:60]!r} is ignored." for line in block.ignored_lines]

    if isinstance(content, Block) and "|" not in legend:
        content = _unwrap_borders(content)
    elif "+-" in text and any(line.text.count("|") > 2 for line in block.lines):
        notes.append(f"Each | takes up a cell, as {_THIN_WALLS_MESSAGE}. {_EXITS_ADVICE}")

    if isinstance(content, Block):
        rows, size_line = _split_rows_below_size(content, legend, trim_spaces)
        if size_line is not None:
            notes.append(f"{size_line.text.strip()!r} is read as the map's size, not as a row.")
    else:
        rows = content
    _validate_rectangle(rows)
    _reject_second_map(rows)
    return Grid(text, rows, block.title, notes)


# List literals


def _match_list_start(block: Block) -> re.Match[str] | None:
    """Match the text before the bracket or quote with which the first line opens a list."""
    return _LIST_START.match(block.lines[0].text) if block.lines else None


def _unwrap_list(block: Block, known: Set[str]) -> Block | list[Row]:
    """Return the rows of a list of lists or of quoted CSV, or the lines of a list of strings.

    Return `block` unchanged if it is not a list.
    """
    start = _match_list_start(block)
    if not start or (start["parenthesis"] or start["bracket_or_quote"]) in known:
        return block
    lines = [block.lines[0].slice(start.end()), *block.lines[1:]]
    opening = "".join(line.text for line in lines[:2])
    is_flat = opening[0] not in "\"'" and not _NESTED_BRACKETS.search(opening)
    groups, has_unquoted_items = _group_list_items(lines, is_flat)
    items = list(chain.from_iterable(groups))

    is_table = len(groups) > 1 and any(len(group) > 1 for group in groups)
    has_single_characters = max((len(item.text) for item in items), default=0) == 1
    are_items_cells = (
        has_unquoted_items
        or is_table
        or (has_single_characters and (len(groups) > 1 or not is_flat))
    )
    if not are_items_cells:
        return Block(items, is_enclosed=True)
    for item in items:
        if not _is_single_cell(item.text):
            message = "this is neither one list of rows nor lists of single cells"
            raise LayoutError(message, offset=item.offset, advice=_CELL_ADVICE)
    return [Row([item.text for item in group], [item.offset for item in group]) for group in groups]


def _group_list_items(lines: list[Line], is_flat: bool) -> tuple[list[list[Line]], bool]:
    """Return the items between consecutive brackets, and whether any item is unquoted.

    A line break also ends a group outside brackets, and in a flat list with unquoted items.
    """
    groups: list[list[Line]] = [[]]
    depth = 0
    item_count = 0
    has_unquoted_items = False
    for line in lines:
        for token in _LIST_TOKEN.finditer(line.text):
            kind = token.lastgroup
            if kind is None:
                continue
            offset = line.offset + token.start(kind)
            if kind == "unexpected":
                raise LayoutError(
                    f"{token[0]!r} stands outside the quotes of this list",
                    offset=offset,
                    advice="Write the list out in full, with nothing but its rows or cells in it.",
                )
            if kind in ("open", "close"):
                depth += 1 if kind == "open" else -1
                groups.append([])
                continue
            if kind == "unquoted":
                item = Line(token[kind], offset)
                has_unquoted_items = True
            else:
                item = Line(token[kind][1:-1], offset + 1)
                if not item.text:
                    raise LayoutError("this string is empty", offset=offset, advice=_FLOOR_ADVICE)
            groups[-1].append(item)
            item_count += 1
            check_cell_count(item_count)
        if depth <= 0 or (is_flat and has_unquoted_items):
            groups.append([])
    if depth > 0:
        last_offset = lines[-1].offset + len(lines[-1].text) - 1
        raise LayoutError("this list is never closed", offset=last_offset)
    return [group for group in groups if group], has_unquoted_items


# Frames and tables with borders


def _unwrap_borders(block: Block) -> Block | list[Row]:
    """Return the lines inside a frame, or the rows of a table with a border around each cell.

    Return `block` unchanged if it has no borders.
    """
    lines = [line.slice(line.indent, len(line.text.rstrip())) for line in block.lines]
    borders = {
        line
        for line in lines
        if _HORIZONTAL_BORDER.fullmatch(line.text) and line.text[0] not in _VERTICAL_BORDERS
    }
    inner_lines = [line for line in lines if line not in borders]
    if not inner_lines or not all(_has_side_borders(line.text) for line in inner_lines):
        return block
    check_cell_count(sum(line.text.count(line.text[0]) - 1 for line in inner_lines))

    table_rows = [_split_table_row(line) for line in inner_lines]
    if max(len(row.cells) for row in table_rows) == 1 and borders <= {lines[0], lines[-1]}:
        return Block([line.slice(1, -1) for line in inner_lines], is_enclosed=True)

    rows = [
        row
        for line, row in zip(inner_lines, table_rows, strict=True)
        if not _is_markdown_delimiter(line.text)
    ]
    has_single_cells = all(_is_single_cell(cell) for row in rows for cell in set(row.cells))
    is_rectangular = len({len(row.cells) for row in rows}) == 1
    has_border_gaps = any(" " in border.text for border in borders)
    if not has_single_cells or not is_rectangular or has_border_gaps:
        raise LayoutError(
            _THIN_WALLS_MESSAGE,
            offset=inner_lines[0].offset,
            advice=f"{_EXITS_ADVICE}\nOr make each line a wall of its own: --tiles '+=# -=# |=#'",
        )
    return rows


def _has_side_borders(text: str) -> bool:
    return len(text) > 2 and text[0] in _VERTICAL_BORDERS and text[-1] in _VERTICAL_BORDERS


def _is_markdown_delimiter(text: str) -> bool:
    """Return whether `text` is a line such as `|---|---|`, which follows a Markdown header row."""
    return _HORIZONTAL_BORDER.fullmatch(text) is not None and "--" in text


def _split_table_row(line: Line) -> Row:
    """Return the cells between the vertical borders. An empty cell is a space at its center."""
    cells = []
    offsets = []
    for match in _TABLE_CELL.finditer(line.text):
        column = match.start("content") if match["content"] else sum(match.span()) // 2
        cells.append(match["content"].rstrip() or " ")
        offsets.append(line.offset + column)
    return Row(cells, offsets)


# Plain lines


def _split_rows_below_size(
    block: Block, legend: Legend, trim_spaces: bool
) -> tuple[list[Row], Line | None]:
    """Return the rows, and the first line if it gives their size and cannot be a row itself."""
    if len(block.lines) < 2 or not _SIZE_LINE.fullmatch(block.lines[0].text):
        return _split_rows(block, legend, trim_spaces), None
    size_line, *other_lines = block.lines
    if any(map(str.isdigit, {*legend, *"".join(line.text for line in other_lines)})):
        with suppress(LayoutError):
            return _split_rows(block, legend, trim_spaces), None

    rows = _split_rows(block._replace(lines=other_lines), legend, trim_spaces)
    height = len(rows)
    width = len(rows[0].cells)
    size = [int(number) for number in re.findall(r"\d+", size_line.text)]
    if size not in ([height, width], [width, height], [height], [width]):
        message = f"this line is neither a row nor the size of the map, {height}x{width}"
        raise LayoutError(message, offset=size_line.offset)
    return rows, size_line


def _split_rows(block: Block, legend: Legend, trim_spaces: bool) -> list[Row]:
    """Return the rows from the first strategy that succeeds, or raise the first one's error."""
    lines = block.lines
    known = _get_known_names(legend)
    used_characters = set("".join(line.text for line in lines)) - {" ", "\t"}
    if not used_characters:
        raise LayoutError("the map is empty. The smallest is a start and a goal: SG")
    _reject_invisible_characters(lines, used_characters)
    _reject_prose(lines, known)

    delimiters = "".join(character for character in ",;" if character in used_characters - known)
    if not delimiters and any("\t" in line.text.strip() for line in lines):
        delimiters = "\t"
    if delimiters:
        _reject_empty_cells(lines, delimiters)
        return _validate_rectangle(_split_on_separators(lines, delimiters, known))
    if SPACE_NAME in legend and len({len(line.text) for line in lines}) == 1:
        return _split_with_space_cells(block._replace(is_enclosed=True), is_space_defined=True)

    errors = []
    for split in _choose_strategies(block, used_characters, legend, trim_spaces):
        try:
            return _validate_rectangle(split())
        except LayoutError as error:
            errors.append(error)
    raise errors[0]


def _choose_strategies(
    block: Block, used_characters: set[str], legend: Legend, trim_spaces: bool
) -> list[Callable[[], list[Row]]]:
    """Return the ways to split `block`, which has no delimiters, with the most plausible first.

    Spaces are more likely separators if another tile is the floor, or an unknown tile may be.
    """
    lines = block.lines
    spaces_as_separators = partial(_split_on_separators, lines, "", _get_known_names(legend))
    spaces_as_cells = partial(_split_with_space_cells, block)
    if trim_spaces:
        return [spaces_as_separators, lambda: list(map(_split_characters, _strip_margins(block)))]

    tiles = [
        legend.get(character) or legend.get(character.upper())
        for character in used_characters
        if character in legend or character not in "Hh"  # a FrozenLake hole cannot be the floor
    ]
    has_unknown_tile = None in tiles
    has_standard_floor = not used_characters.isdisjoint(".Ff")
    has_floor = has_standard_floor or any(tile.kind == "floor" for tile in tiles if tile)
    has_inner_spaces = any(" " in line.text.strip() for line in lines)
    spaced_line_count = sum(
        1 for line in lines if _SINGLE_SPACED_CELLS.fullmatch(line.text.strip())
    )

    if (has_standard_floor or has_unknown_tile) and 2 * spaced_line_count >= len(lines):
        return [spaces_as_separators]  # a wider gap is then a missing cell, not floor
    if has_floor or (has_unknown_tile and has_inner_spaces):
        return [spaces_as_separators, spaces_as_cells]
    if has_unknown_tile:
        return [spaces_as_cells, spaces_as_separators]
    return [spaces_as_cells]


def _split_characters(line: Line) -> Row:
    """Return the row in which each character of `line` is a cell."""
    return Row(line.text, range(line.offset, line.offset + len(line.text)), line.number)


def _split_on_separators(lines: list[Line], delimiters: str, known: Set[str]) -> list[Row]:
    """Split each line at whitespace and `delimiters`, or into characters if it has one token."""
    separator = re.compile(rf"[\s{delimiters}]")
    token_pattern = re.compile(rf"[^\s{delimiters}]+")
    check_cell_count(sum(len(separator.sub(" ", line.text).split()) for line in lines))
    # Between explicit delimiters, a number is one cell even if each of its digits is a tile.
    run_characters = frozenset[str]() if delimiters else known
    rows = []
    for line in lines:
        tokens = list(token_pattern.finditer(line.text))
        if not tokens:
            raise LayoutError("this row is empty", offset=line.offset, advice=_FLOOR_ADVICE)
        if len(tokens) == 1:
            rows.append(_split_characters(line.slice(*tokens[0].span())))
            continue
        cells = [token[0] for token in tokens]
        offsets = [line.offset + token.start() for token in tokens]
        for cell in dict.fromkeys(cells):
            if not _is_single_cell(cell, run_characters):
                raise LayoutError(
                    "the cells of this row are set apart, "
                    f"and {format_value(cell)} is not one cell",
                    offset=offsets[cells.index(cell)],
                    advice=f"{_CELL_ADVICE} Spaces are cells only in equally long rows.",
                )
        rows.append(Row(cells, offsets, line.number))
    return rows


def _is_single_cell(token: str, known: Set[str] = frozenset()) -> bool:
    """Return whether `token` is one character or one number.

    If 1 is in `known`, then 11 is two cells, unless 11 is in `known` too.
    """
    if len(token) == 1:
        return True
    is_run_of_tiles = normalize_tile_name(token) not in known and set(token) <= known
    return NUMBER_PATTERN.fullmatch(token) is not None and not is_run_of_tiles


def _strip_margins(block: Block) -> list[Line]:
    """Return the lines without the columns at either side that are blank in every line."""
    if block.is_enclosed:
        return block.lines
    left = min(line.indent for line in block.lines)
    right = max(len(line.text.rstrip()) for line in block.lines)
    return [line.slice(left, right) for line in block.lines]


def _split_with_space_cells(block: Block, *, is_space_defined: bool = False) -> list[Row]:
    """Return rows in which every space is a cell. Raise LayoutError if a space is ambiguous."""
    lines = _strip_margins(block)
    blank_rows = [line for line in block.blank_lines if len(line.text) >= len(block.lines[0].text)]
    are_margins_unambiguous = not blank_rows and _has_wall_border(lines)
    for original, stripped in zip(block.lines, lines, strict=True):
        if "\t" in stripped.text:
            offset = stripped.offset + stripped.text.find("\t")
            raise _create_ambiguity_error("a tab could be any number of cells", offset)
        if original != stripped and not are_margins_unambiguous:
            has_left_margin = original.offset != stripped.offset
            offset = original.offset if has_left_margin else original.offset + len(stripped.text)
            reason = "the spaces at its side may be floor, or a margin"
            raise _create_ambiguity_error(reason, offset)
    for line in blank_rows:
        if line.text != " " * len(lines[0].text):
            raise _create_ambiguity_error("this blank line may be a row of floor", line.offset)

    lines = sorted(lines + blank_rows, key=lambda line: line.number)
    rows = [_split_characters(line) for line in lines]
    if not is_space_defined and all(_SINGLE_SPACED_CELLS.fullmatch(line.text) for line in lines):
        reason = "its spaces may be floor, or stand between the cells"
        raise _create_ambiguity_error(reason, lines[0].offset + 1)
    has_side_walls = all(line.text[0] == "#" == line.text[-1] for line in lines)
    has_spaces = any(" " in line.text for line in lines)
    if has_spaces and not has_side_walls and (indices := _find_rows_after_blank_lines(rows)):
        reason = "the blank line above may be a row of floor"
        raise _create_ambiguity_error(reason, lines[indices[0]].offset)
    return _validate_rectangle(rows)


def _create_ambiguity_error(reason: str, offset: int) -> LayoutError:
    advice = "Take those spaces out, or write . for each floor cell."
    return LayoutError(f"the map reads two ways: {reason}", offset=offset, advice=advice)


def _has_wall_border(lines: list[Line]) -> bool:
    """Return whether all four corners have the same tile, and no edge has a space."""
    top = lines[0].text
    bottom = lines[-1].text
    edges = top + bottom + "".join(line.text[0] + line.text[-1] for line in lines)
    corners = {top[0], top[-1], bottom[0], bottom[-1]}
    return min(len(lines), len(top)) > 2 and len(corners) == 1 and " " not in edges


def _find_rows_after_blank_lines(rows: list[Row]) -> list[int]:
    """Return the indices of the rows that have a blank line between them and the previous row."""
    return [
        index
        for index, (previous, row) in enumerate(pairwise(rows), 1)
        if row.line_number > previous.line_number + 1
    ]


# Validation


def _reject_invisible_characters(lines: list[Line], used_characters: set[str]) -> None:
    invisible = {character for character in used_characters if not character.isprintable()}
    if not invisible:
        return
    for line in lines:
        for offset, character in enumerate(line.text, line.offset):
            if character in invisible:
                raise LayoutError(
                    f"{character!r} is not a known tile",
                    offset=offset,
                    advice="It is invisible in most editors. Delete it, or type the row again.",
                )


def _reject_prose(lines: list[Line], known: Set[str]) -> None:
    """Raise LayoutError at a word beside the map, unless the lines already form a rectangle."""
    if len(lines) > 1 and len({len(line.text) for line in lines}) == 1:
        return
    for line in lines:
        if _PROSE_WORD_START.search(line.text) and (word := find_word(line.text, known)):
            raise LayoutError(
                "there is text beside the map",
                offset=line.offset + word.start(),
                advice="Take it out. In a map, # is always a wall and never starts a comment.",
            )


def _reject_empty_cells(lines: list[Line], delimiters: str) -> None:
    """Raise LayoutError at an empty cell. Spreadsheets' empty outer columns are allowed."""
    padding = delimiters + " \t"
    consecutive_delimiters = re.compile(f"[{delimiters}][ \t]*?[{delimiters}]")
    prefixes = [line.text.removesuffix(line.text.lstrip(padding)) for line in lines]
    leading_counts = [sum(map(prefix.count, delimiters)) for prefix in prefixes]
    empty_column_count = min(leading_counts)
    for line, prefix, leading_count in zip(lines, prefixes, leading_counts, strict=True):
        if leading_count > empty_column_count:
            message = "this row starts with an empty cell"
            raise LayoutError(message, offset=line.offset, advice=_FLOOR_ADVICE)
        if match := consecutive_delimiters.search(line.text.rstrip(padding), len(prefix)):
            offset = line.offset + match.end() - 1
            raise LayoutError("this cell is empty", offset=offset, advice=_FLOOR_ADVICE)


def _validate_rectangle(rows: list[Row]) -> list[Row]:
    """Return `rows`, or raise LayoutError at the first one without the most common length."""
    check_cell_count(sum(len(row.cells) for row in rows))
    width, _ = Counter(len(row.cells) for row in rows).most_common(1)[0]
    for row in rows:
        if len(row.cells) != width:
            raise LayoutError(
                f"the rows differ in length: this one has {pluralize(len(row.cells), 'cell')} "
                f"and another has {width}",
                offset=row.offsets[width] if len(row.cells) > width else row.end_offset,
                advice=(
                    "Every row needs the same number of cells. Write . for floor and # for a wall."
                ),
            )
    return rows


def _reject_second_map(rows: list[Row]) -> None:
    """Raise LayoutError if blank lines divide `rows` into sections that each have S and G."""
    section_starts = [0, *_find_rows_after_blank_lines(rows)]
    if len(section_starts) in (1, len(rows)):  # no blank lines, or one after every row
        return
    for start, stop in pairwise([*section_starts, len(rows)]):
        cells = {cell.upper() for row in rows[start:stop] for cell in set(row.cells)}
        if not {"S", "G"} <= cells:
            return
    raise LayoutError(
        "the map reads two ways: a second one, with its own S and G, may start here",
        offset=rows[section_starts[1]].offsets[0],
        advice="Keep one map in a file, or take out the blank lines if this is one map.",
    )
