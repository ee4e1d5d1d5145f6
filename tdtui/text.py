"""Text utilities for every layer: escaping users' text, formatting, and conversion to ASCII."""

import math
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

_MAX_JOINED_NUMBERS = 40
_MAX_JOINED_LABELS = 12
_MAX_LABEL_LENGTH = 60
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

# Each ASCII character, and the characters that it replaces. Replacing one for one keeps alignment.
_LOOKALIKES = {
    "^": "▲▴▵△↑⇡˄",
    ">": "►▶▸▹→⇢›»≥❯",
    "v": "▼▾▿↓⇣˅√",
    "<": "◄◀◂◃←⇠‹«≤",
    "/": "↗↙◥◣╱",
    "\\": "↘↖◢◤╲",
    "-": "─╌╍−–—▔╴╶╸╺",
    "|": "│┃╎╏┆▏▕▎▊▌▐▉▋▍",
    "+": "┌┐└┘╭╮╰╯├┤┬┴┼┏┓┗┛┡┩┳╇±✚↕↔✓",
    "#": "█▓▇",
    "=": "━▅▆═",
    ":": "▒░",
    "_": "▁▂",
    "o": "●•◆○◇▃▄■□▀",
    "*": "★⋅↻",
    "x": "×✗✕",
    ".": "·…∙",
    "'": "′‘’",
    '"': "“”",
    "~": "≈┄",
    "a": "α",
    "g": "γ",
    "d": "δ",
    "e": "ε",
    "k": "κ",
    "l": "λ",
    "p": "π",
    "t": "τθ",
    "w": "ω",
    "E": "Σ",
    "0": "₀",
    "2": "²",
    "n": "ⁿ",
    " ": "\u00a0",
}
_ASCII_REPLACEMENTS = {
    original: replacement
    for replacement, originals in _LOOKALIKES.items()
    for original in originals
}
_SYMBOL_NAMES = str.maketrans(
    {"α": "alpha", "γ": "gamma", "δ": "delta", "ε": "eps", "λ": "lambda", "τ": "tau", "π": "pi"}
    | {"ω": "omega", "κ": "kappa", "θ": "theta", "√": "sqrt "}
)


def escape_control_characters(text: str) -> str:
    """Return `text` with backslash escapes for the characters that a terminal would act on.

    Newlines are kept.
    """
    if text.isprintable():
        return text
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return character.encode("unicode_escape").decode("ascii")


def to_single_line(text: str) -> str:
    """Return `text` with its lines joined by spaces, and its control characters escaped."""
    return escape_control_characters(" ".join(text.splitlines()))


def escape_spreadsheet_cell(value: object) -> object:
    """Return `value` for a CSV cell: quoted if it resembles a formula, and empty if not finite."""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    if isinstance(value, float) and not math.isfinite(value):
        return ""
    return value


def escape_label(label: str) -> str:
    """Return `label` for a CSV cell, quoted if it resembles a formula and is no number."""
    is_number = label.removeprefix("-").replace(".", "", 1).isdecimal()
    return label if is_number else str(escape_spreadsheet_cell(label))


def unescape_label(cell: str) -> str:
    """Return `cell` without the quote that `escape_label` adds."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_PREFIXES) else cell


def pluralize(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural, as in "1,200 steps"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def join_numbers(numbers: Sequence[float], separator: str) -> str:
    """Return `numbers` joined by `separator`. A long sequence is truncated, with its length."""
    text = separator.join(f"{number:.15g}" for number in numbers[:_MAX_JOINED_NUMBERS])
    if len(numbers) > _MAX_JOINED_NUMBERS:
        text += f" … ({len(numbers):,} in all)"
    return text


def join_labels(labels: Sequence[str]) -> str:
    """Return users' `labels` on one line, joined by commas. A long sequence is truncated."""
    texts = [to_single_line(label[:_MAX_LABEL_LENGTH]) for label in labels[:_MAX_JOINED_LABELS]]
    if len(labels) > _MAX_JOINED_LABELS:
        return f"{', '.join(texts)} and {len(labels) - _MAX_JOINED_LABELS:,} more"
    return ", ".join(texts)


def format_cell(cell: tuple[int, int]) -> str:
    """Return the grid coordinates `cell` as "(row,column)"."""
    row, column = cell
    return f"({row},{column})"


def expand_symbols(text: str) -> str:
    """Return `text` with Greek letters and square roots replaced by their names.

    The text gets longer, so call this before laying it out.
    """
    return text.translate(_SYMBOL_NAMES)


def to_ascii(text: str) -> str:
    """Return an ASCII approximation of `text` that has the same width on screen."""
    if text.isascii():
        return text
    return "".join(map(_transliterate_character, text))


@lru_cache(maxsize=1024)
def _transliterate_character(character: str) -> str:
    from rich.cells import cell_len

    if character in _ASCII_REPLACEMENTS:
        return _ASCII_REPLACEMENTS[character]
    unaccented = unicodedata.normalize("NFD", character)[0]
    if unaccented.isascii():
        return unaccented
    return "?" * cell_len(character)
