"""The first stage of parsing a map: finding its lines among code fences, titles and quotes.

Throughout the parser, `known` is the set of names that are defined as tiles. A character in it is
never treated as syntax.
"""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple, Self

from tdtui.world.parse_errors import LayoutError

MAX_CELLS = 512 * 512
_MAX_TITLE_LINES = 5

_VARIABLE_ASSIGNMENT = (
    r"\w[\w. ]*+"  # the name, with any type before it: `int maze`, `self.grid`
    r"(?:\[\w*\][\w ]*+)*\s*+"  # array dimensions: `[3][3]`
    r"(?::[^=]*+)?"  # a type annotation: `: list[str]`
    r"=\s*+"
)
_MAPPING_KEY = r"""(?:\w++|"\w+")\s*+:\s*+"""  # `grid: ` or `"map": `
ASSIGNMENT_PREFIX = rf"\s*+(?:{_VARIABLE_ASSIGNMENT}|{_MAPPING_KEY})?"

_TRIPLE_QUOTES = r"""(?:"{3}|'{3})"""
_METHOD_CALLS = r"(?:\.\w+\(\))*"  # as in `.strip().split()`
_STRING_START = re.compile(rf"{ASSIGNMENT_PREFIX}r?{_TRIPLE_QUOTES}\\?")
_STRING_END = re.compile(rf"{_TRIPLE_QUOTES}{_METHOD_CALLS}\s*$")
_LINE_CONTINUATION = re.compile(rf"{ASSIGNMENT_PREFIX}\\\s*")
# Backticks and a language. A fence of tildes is not accepted: it is as likely a row of water.
_CODE_FENCE = re.compile(r"\s*+`{3,}+[\w\s]*")
_SETTING_KEY = re.compile(
    r"""(?:\w[\w.-]*+|\s*+"\w++")"""  # an unindented bare key, or a quoted key
    r"\s*+[:=]"
)
# Web pages turn runs of spaces into no-break spaces.
_WHITESPACE_EXCEPT_SPACE_AND_TAB = re.compile(r"[^\S \t]")
_WORD = re.compile(r"[^\W\d_]{3,}")  # three or more letters
_TOKEN = re.compile(r"[^\s,;]+")

_TITLE_UNDERLINE = re.compile(r"\s*(?P<character>[=-])(?P=character)*\s*")
_HEADING_MARKER = re.compile(r"^#++ *+(?=.*[^#]$)")  # a line that also ends in # is a walled row
_TOKEN_BEFORE_GAP = re.compile(r"(?P<token>\S{2,}+)  ")  # as in a row with a comment beside it
_CODE_OR_TILES = re.compile(
    r"[=\[]|\($"  # an assignment, a list or the start of a call
    r"|#|\.\."  # a wall, or two cells of floor
)
_CODE_PUNCTUATION = re.compile(r"""[=\[("']""")
_DIMENSIONS = re.compile(r"\d+ ?[x×] ?\d+")  # as in 4x4


class Line(NamedTuple):
    """A line of a map's text, or a part of one."""

    text: str
    offset: int  # of its first character in the map's text
    number: int = 0  # from 0, counting blank lines

    def slice(self, start: int, stop: int | None = None) -> Self:
        """Return the part `text[start:stop]` with its own offset."""
        return type(self)(self.text[start:stop], self.offset + start, self.number)

    @property
    def indent(self) -> int:
        """The number of leading whitespace characters."""
        return len(self.text) - len(self.text.lstrip())


class Block(NamedTuple):
    """The lines that contain a map's cells, and what was found around them."""

    lines: list[Line]
    is_enclosed: bool  # in quotes or a frame, so that no space is indentation
    title: str = ""
    blank_lines: Sequence[Line] = ()  # lines of whitespace only, which may be rows of floor
    ignored_lines: Sequence[Line] = ()  # lines of text between the title and the map


def check_cell_count(cell_count: int) -> None:
    """Raise LayoutError if `cell_count` exceeds `MAX_CELLS`."""
    if cell_count > MAX_CELLS:
        raise LayoutError(f"the map is too large: the limit is {MAX_CELLS:,} cells, as in 512x512")


def split_lines(text: str) -> list[Line]:
    """Return the nonempty lines of `text`, with unusual whitespace replaced by spaces."""
    lines: list[Line] = []
    offset = 0
    for number, raw_line in enumerate(text.splitlines(keepends=True)):
        if content := raw_line.splitlines()[0]:
            lines.append(Line(_WHITESPACE_EXCEPT_SPACE_AND_TAB.sub(" ", content), offset, number))
            check_cell_count(len(lines) // 2)  # every other line may be a border
        offset += len(raw_line)
    return lines


def find_block(text: str, known: Set[str]) -> Block:
    """Return the lines of the map in `text`, without a code fence, a title or triple quotes."""
    lines = split_lines(text)
    blank_lines = [line for line in lines if line.text.isspace()]
    lines = _remove_code_fences(lines, known)
    separators = "".join(character for character in ",;" if character not in known) + " \t"
    lines = [line for line in lines if line.text.strip(separators)]

    title_line_count = _count_title_lines(lines, known)
    title = _strip_punctuation(lines[0].text).lstrip("# ") if title_line_count else ""
    ignored_lines = [line for line in lines[1:title_line_count] if line.text.strip("=- \t")]
    lines = lines[title_line_count:]

    if lines and "\\" not in known and _LINE_CONTINUATION.fullmatch(lines[0].text):
        del lines[0]
    if lines and not _has_quote_tile(known) and (start := _STRING_START.match(lines[0].text)):
        lines[0] = lines[0].slice(start.end())
        if end := _STRING_END.search(lines[-1].text):
            lines[-1] = lines[-1].slice(0, end.start())
        blank_lines += [line for line in lines if line.text.isspace()]
    return Block(
        lines=[line for line in lines if line.text.strip()],
        is_enclosed=False,
        title=title,
        blank_lines=blank_lines,
        ignored_lines=ignored_lines,
    )


def reject_settings(lines: Sequence[Line], known: Set[str]) -> None:
    """Raise LayoutError if a line is `key: value` or `key = value`, or closes a string."""
    for line in lines:
        key = _SETTING_KEY.match(line.text)
        is_setting = key is not None and find_word(key[0], known) is not None
        if is_setting or (_STRING_END.search(line.text) and not _has_quote_tile(known)):
            raise LayoutError(
                "there are settings or other text around the map",
                offset=line.offset,
                advice=(
                    "Keep only the map's lines. Give its rules with --set, as in --set slip=0.1."
                ),
            )


def find_word(text: str, known: Set[str]) -> re.Match[str] | None:
    """Return the first word in `text` that has at least two distinct letters that are not tiles.

    O and X count as tiles, because other programs' maps often use them.
    """
    tile_letters = {name.casefold() for name in known} | {"o", "x"}
    for word in _WORD.finditer(text):
        if len(set(word[0].casefold()) - tile_letters) >= 2:
            return word
    return None


def _has_quote_tile(known: Set[str]) -> bool:
    return '"' in known or "'" in known


def _remove_code_fences(lines: list[Line], known: Set[str]) -> list[Line]:
    if "`" in known:
        return lines
    fences = [line for line in lines if _CODE_FENCE.fullmatch(line.text)]
    if len(fences) > 2:
        raise LayoutError("a second code block starts here; keep one map", offset=fences[2].offset)
    return [line for line in lines if line not in fences]


def _count_title_lines(lines: list[Line], known: Set[str]) -> int:
    """Return the number of leading lines that are text above the map. The last line never is."""
    count = 0
    for line in lines[: min(_MAX_TITLE_LINES, len(lines) - 1)]:
        is_underline = count > 0 and _is_underline(line.text, known)
        if not (is_underline or _is_title(line.text, known)):
            break
        count += 1
    while count > 0 and _can_be_row(lines[count - 1].text, lines[count].text, known):
        count -= 1
    return count


def _is_underline(text: str, known: Set[str]) -> bool:
    underline = _TITLE_UNDERLINE.fullmatch(text)
    return underline is not None and underline["character"] not in known


def _is_title(text: str, known: Set[str]) -> bool:
    if text.endswith(': """'):  # a key that opens a string
        return False
    text = _HEADING_MARKER.sub("", text.strip())
    first_token = _TOKEN_BEFORE_GAP.match(text)
    starts_with_row = first_token is not None and set(first_token["token"]) <= known
    if starts_with_row or _CODE_OR_TILES.search(text):
        return False
    if _DIMENSIONS.fullmatch(text) and known.isdisjoint("xX"):
        return True
    return find_word(text, known) is not None


def _can_be_row(text: str, next_text: str, known: Set[str]) -> bool:
    """Return whether `text`, which looks like a title, resembles the line below it."""
    tokens = _TOKEN.findall(text)
    number_count = sum(token[-1].isdigit() for token in tokens)
    is_numeric_row = (
        number_count >= 2
        and number_count == len(tokens) - 1  # one token, such as NaN, is not a number
        and len(tokens) == len(_TOKEN.findall(next_text))
    )
    is_row_of_unknown_tiles = len(text) == len(next_text) and any(
        character.isalpha() and known.isdisjoint({character, character.upper()})
        for character in set(next_text)
    )
    if (is_numeric_row or is_row_of_unknown_tiles) and not _CODE_PUNCTUATION.search(next_text):
        return True

    text = _strip_punctuation(text)
    next_text = _strip_punctuation(next_text)
    has_same_case = text.isupper() or (text.islower() and not any(map(str.isupper, next_text)))
    return len(text) == len(next_text) and has_same_case and " " not in text


def _strip_punctuation(text: str) -> str:
    return text.strip(" \t,;:\"'")
