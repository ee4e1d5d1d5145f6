"""Parsing TOML, formatting its values, and locating a key in the text, which tomllib cannot do."""

import re
import tomllib
from bisect import bisect_left
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tdtui.world.parse_errors import KeyPath, LayoutError

if TYPE_CHECKING:
    from tomlkit.items import Item

_CODE_FENCE = "```"
_COMMENTED_CODE_FENCE = "#``"

_KEY_PART = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+"""  # bare, or in either kind of quotes
_DOTTED_KEY = rf"[ \t]*+{_KEY_PART}(?>(?:\.[ \t]*+{_KEY_PART})*)"
_TABLE_HEADER = rf"\[\[?{_DOTTED_KEY}\]"
_STATEMENT = re.compile(rf"^[ \t]*+(?P<head>{_TABLE_HEADER}|{_DOTTED_KEY}=)", re.MULTILINE)

_LONE_CARRIAGE_RETURN = re.compile(r"\r(?!\n)")
_ERROR_POSITION = re.compile(r"line (?P<line>\d+), column (?P<column>\d+)\)$")
_UNQUOTED_SYMBOL_TILE = re.compile(r"""\[tiles\.[^\w"']""")  # as in [tiles.~]


def normalize_toml(text: str) -> str:
    """Replace lone carriage returns and comment out code fences, without moving any offset."""
    text = _LONE_CARRIAGE_RETURN.sub("\n", text)
    if _is_fenced(text):
        return text.replace(_CODE_FENCE, _COMMENTED_CODE_FENCE)
    return text


def restore_code_fences(text: str, original_text: str) -> str:
    """Restore the code fences in `text` that `normalize_toml` commented out in `original_text`."""
    if _is_fenced(original_text):
        return text.replace(_COMMENTED_CODE_FENCE, _CODE_FENCE)
    return text


def _is_fenced(text: str) -> bool:
    return text.lstrip().startswith(_CODE_FENCE)


def parse_toml(text: str) -> dict[str, Any]:
    """Return the tables in `text`, or raise LayoutError at the offset of a syntax error."""
    text = normalize_toml(text)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise LayoutError("this is not valid TOML: its lists are nested too deeply") from None
    except ValueError as error:
        reason = str(error).partition(" (at ")[0]
        offset = _find_error_offset(text, str(error))
        advice = _suggest_syntax_fix(text, offset)
        message = f"this is not valid TOML: {reason}"
        raise LayoutError(message, offset=offset, advice=advice) from None


def _find_error_offset(text: str, message: str) -> int | None:
    """Return the offset in `text` of the position that tomllib's error `message` names."""
    if position := _ERROR_POSITION.search(message):
        lines_above = text.split("\n")[: int(position["line"]) - 1]
        return sum(len(line) + 1 for line in lines_above) + int(position["column"]) - 1
    if "end of document" in message:
        return len(text.rstrip())
    return None


def _suggest_syntax_fix(text: str, offset: int | None) -> str:
    if "=" not in text:
        return 'Put the rows between map = """ and """, or name a bare map .txt.'
    character = "" if offset is None else text[offset : offset + 1]
    if character > "~":  # beyond printable ASCII
        return f"TOML takes only plain spaces, quotes and minus signs, and this is {character!a}."
    if _UNQUOTED_SYMBOL_TILE.search(text):
        return 'A tile that is no letter or digit needs quotes, as in [tiles."~"].'
    return ""


def format_toml_value(value: object) -> str:
    """Return `value` as TOML on one line. A value that has no TOML type becomes a string."""
    return _create_inline_item(value).as_string()


def format_multiline_string(text: str, preferred_quote: str = '"') -> str:
    """Return `text` as a TOML string, without escapes if possible so that it stays legible."""
    for quote in (preferred_quote, "'", '"'):
        string = f"{quote * 3}\n{text}{quote * 3}" if "\n" in text else f"{quote}{text}{quote}"
        with suppress(ValueError):
            if tomllib.loads(f"map = {string}") == {"map": text}:
                return string
    return format_toml_value(text)


def _create_inline_item(value: Any) -> "Item":
    import tomlkit  # deferred, because it is slow to import and only writing needs it
    from tomlkit.items import KeyType, SingleKey

    if isinstance(value, dict):
        table = tomlkit.inline_table()
        for name, element in value.items():
            table[SingleKey(str(name), KeyType.Basic)] = _create_inline_item(element)
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_create_inline_item, value))
        return array
    try:
        item: Item = tomlkit.item(value)
    except ValueError:  # overrides from Python can be any object
        item = tomlkit.string(str(value))
    return item


def get_nested_value(document: Any, key: KeyPath) -> Any:
    """Return the value at `key` in `document`, or None if there is no such key."""
    value = document
    try:
        for name in key:
            value = value[int(name) - 1] if isinstance(value, list) else value[name]
    except (LookupError, TypeError, ValueError):
        return None
    return value


def find_key_offset(text: str, key: KeyPath, string_offset: int | None) -> int | None:
    """Return the offset in `text` of `key`, or of the nearest enclosing table if `key` is absent.

    With a `string_offset`, return the offset of that character of the key's value instead, if the
    value appears literally. A list of strings counts as its items joined by newlines.
    """
    text = normalize_toml(text)
    document = tomllib.loads(text)
    while key and get_nested_value(document, key) is None:
        key = key[:-1]
        string_offset = None
    statement = _find_statement(text, key) if key else None
    if statement is None:
        return None
    if string_offset is not None:
        value = get_nested_value(document, key)
        string = value if isinstance(value, str) else "\n".join(value)
        offset = _locate_character(text, statement.end(), string, string_offset)
        if offset is not None:
            return offset
    return statement.start("head")


def _locate_character(text: str, search_start: int, string: str, string_offset: int) -> int | None:
    """Return the offset in `text` of `string[string_offset]`, found by matching line after line."""
    for line in string.split("\n"):
        line_start = text.find(line, search_start)
        if line_start < 0:  # the line is written with escape sequences
            return None
        if string_offset <= len(line):
            return line_start + string_offset
        search_start = line_start + len(line)
        string_offset -= len(line) + 1
    return None


def _find_statement(text: str, key: KeyPath) -> re.Match[str] | None:
    """Return the statement that defines `key`: the last one above which `key` is undefined."""
    statements = list(_STATEMENT.finditer(text))

    def is_defined_above(index: int) -> bool:
        for statement in statements[index:]:
            with suppress(ValueError):  # a line inside a string can look like a statement
                return get_nested_value(tomllib.loads(text[: statement.start()]), key) is not None
        return True

    next_index = bisect_left(range(len(statements)), True, key=is_defined_above)
    return statements[next_index - 1] if next_index else None
