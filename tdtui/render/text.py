"""Measure, wrap and align lines of styled text.

A line is a list of Rich segments, which are far cheaper than Rich's `Text`. All widths are in
terminal columns.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeAlias

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from tdtui.render.palette import Palette

Line: TypeAlias = list[Segment]

_DEFAULT_STYLE = Style()

# The ASCII forms of these arrows (^ v < >) would be read as other keys.
_ARROW_KEY_NAMES = str.maketrans({"↑": "up", "↓": "down", "←": "left", "→": "right"})


def measure_line(line: Line) -> int:
    """Return the width of `line` in terminal columns."""
    return sum([cell_len(text) for text, _, _ in line])


def fit_line(line: Line, width: int, base: Style = _DEFAULT_STYLE) -> Line:
    """Pad `line` to `width` or truncate it with an ellipsis, and apply `base` under its styles."""
    padding = width - measure_line(line)
    if padding < 0:
        line = [*Segment.adjust_line_length(line, width - 1), Segment("…")] if width > 0 else []
    return [*apply_base_style(base, line), Segment(" " * max(padding, 0), base)]


def apply_base_style(base: Style, line: Line) -> Line:
    """Return `line` with each segment's style layered over `base`."""
    return [_apply_base_style_to_segment(base, segment) for segment in line]


# Cached so that a redrawn line consists of the same objects, which compare by identity.
@lru_cache(maxsize=4096)
def _apply_base_style_to_segment(base: Style, segment: Segment) -> Segment:
    return Segment(segment.text, base + segment.style)


def fit_block(lines: Sequence[Line], width: int, height: int) -> list[Line]:
    """Pad or truncate `lines` to a rectangle of exactly `width` by `height`."""
    block = [fit_line(line, width) for line in lines[: max(height, 0)]]
    blank_line = [Segment(" " * width)]
    return block + [blank_line] * (height - len(block))


def join_blocks(*blocks: Sequence[Line]) -> list[Line]:
    """Join `blocks`, which must have the same height, from left to right."""
    return [[segment for line in row for segment in line] for row in zip(*blocks, strict=True)]


def justify_line(left: Line, right: Line, width: int, filler: Segment | None = None) -> Line:
    """Align `left` and `right` to the ends of `width`, with at least one `filler` between them."""
    filler = filler or Segment(" ")
    gap = max(1, width - measure_line(left) - measure_line(right))
    return [*left, Segment(filler.text * gap, filler.style), *right]


def join_parts(parts: Iterable[Line], separator: Segment) -> Line:
    """Concatenate `parts` into one line, with `separator` between them."""
    line: Line = []
    for part in parts:
        if line:
            line.append(separator)
        line += part
    return line


def wrap_parts(parts: Iterable[Line], width: int, separator: Segment) -> list[Line]:
    """Join `parts` with `separator`, and start a new line before a part that exceeds `width`."""
    lines: list[Line] = []
    for part in parts:
        if lines and measure_line(lines[-1]) + len(separator.text) + measure_line(part) <= width:
            lines[-1] = [*lines[-1], separator, *part]
        else:
            lines.append(part)
    return lines


@lru_cache(maxsize=64)
def wrap_text(text: str, width: int, style: Style | None = None) -> list[Line]:
    """Wrap plain `text` between words. The result is cached, so callers must not mutate it."""
    width = max(width, 2)
    lines: list[Line] = []
    for paragraph in text.split("\n"):
        if cell_len(paragraph) <= width:
            lines.append([Segment(paragraph, style)])
        else:
            words = (chunk for word in paragraph.split() for chunk in chop_cells(word, width))
            parts = ([Segment(word, style)] for word in words)
            lines += wrap_parts(parts, width, Segment(" ", style))
    return lines


def render_key_hints(keys: Iterable[tuple[str, str]], width: int, palette: Palette) -> list[Line]:
    """Render the (key, description) pairs of `keys`, wrapped to `width`."""
    key_names = _ARROW_KEY_NAMES if palette.ascii_only else {}
    parts = (
        [Segment(key.translate(key_names), palette.key), Segment(f" {description}")]
        for key, description in keys
    )
    return wrap_parts(parts, width, Segment("  "))


def to_rich_text(lines: Iterable[Line]) -> Text:
    """Convert `lines` to one Rich `Text`, which a narrow console crops and does not wrap."""
    rows = (Text.assemble(*((text, style or "") for text, style, _ in line)) for line in lines)
    return Text("\n", no_wrap=True, overflow="crop").join(rows)
