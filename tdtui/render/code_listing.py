"""Render the executed lines of a user's rule, each with the value that it produced."""

from collections.abc import Sequence

from rich.segment import Segment

from tdtui.agent.step_record import ExecutedLine
from tdtui.render.numbers import format_number
from tdtui.render.palette import Palette
from tdtui.render.text import Line, fit_line, justify_line, measure_line, wrap_text
from tdtui.text import to_single_line

_MAX_ALIGNMENT_WIDTH = 80  # values are right-aligned no further out than this column
_MIN_SOURCE_WIDTH = 4


def render_code_listing(
    code: Sequence[ExecutedLine], width: int, height: int, palette: Palette
) -> list[Line]:
    """Render the last lines of `code` that fit in `height` rows, with line numbers and values.

    Long lines are wrapped while there are unused rows, and truncated after that.
    """
    if height <= 0:
        return []
    visible_lines = code[-height:]
    unused_row_count = height - len(code)  # negative if the first lines are omitted
    gutter_width = max((len(str(line.number)) for line in visible_lines), default=0) + 1
    listing: list[Line] = []
    for line in visible_lines:
        annotation = _render_annotation(line, palette)
        rows = _wrap_source(
            line.text, width - gutter_width, measure_line(annotation), unused_row_count, palette
        )
        unused_row_count -= len(rows) - 1
        for row_index, row in enumerate(rows):
            line_number = str(line.number) if row_index == 0 else ""
            listing.append([Segment(line_number.ljust(gutter_width), palette.dim), *row])
        listing[-1] = justify_line(listing[-1], annotation, min(width, _MAX_ALIGNMENT_WIDTH))
    return listing


def _wrap_source(
    source: str, width: int, annotation_width: int, extra_row_count: int, palette: Palette
) -> list[Line]:
    """Wrap `source` into up to `extra_row_count` more rows, leaving room for the annotation."""
    last_row_width = max(_MIN_SOURCE_WIDTH, width - annotation_width - 1)
    rows = wrap_text(to_single_line(source), width, palette.strong)
    if measure_line(rows[-1]) > last_row_width:
        rows = [*rows, []]
    if len(rows) - 1 <= extra_row_count:
        return rows
    last_index = max(0, extra_row_count)
    overflow = " ".join("".join(segment.text for segment in row) for row in rows[last_index:])
    return [*rows[:last_index], fit_line([Segment(overflow, palette.strong)], last_row_width)]


def _render_annotation(line: ExecutedLine, palette: Palette) -> Line:
    """Render how often `line` ran, if more than once, and the value that it produced."""
    annotation = []
    if line.execution_count > 1:
        annotation.append(Segment(f"×{line.execution_count:,} ", palette.muted))
    if line.value is not None:
        values = line.value if isinstance(line.value, tuple) else (line.value,)
        annotation.append(Segment(" ".join(map(_format_value, values)), palette.key))
    return annotation


def _format_value(value: float | bool) -> str:
    return str(value) if isinstance(value, bool) else format_number(value, 7, 4)
