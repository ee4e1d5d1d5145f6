"""The title bar, the status line and the key bar."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rich.segment import Segment
from textual.binding import Binding, BindingType

from tdtui.lab.controller import Notice
from tdtui.render.palette import Palette
from tdtui.render.text import (
    Line,
    fit_line,
    join_parts,
    justify_line,
    measure_line,
    render_key_hints,
)
from tdtui.text import to_single_line
from tdtui.ui.widgets.base import LinesWidget

MIN_WORLD_NAME_WIDTH = 14  # settings are dropped from the title bar before the name gets shorter
TITLE_SPACING_WIDTH = 8  # two separators, and a gap before the settings
MAX_NOTICE_ROWS = 7
PROGRESS_BAR_WIDTH = 20
HINT_GAP_WIDTH = 2


class Title(NamedTuple):
    """The content of the title bar."""

    mode: str
    world_name: str  # truncated if it does not fit
    detail: str
    settings: Sequence[tuple[str, str]] = ()  # (symbol, value); the last are dropped to fit


class TitleBar(LinesWidget[Title]):
    """The top row: mode, world name and detail on the left, and settings on the right."""

    def draw_lines(self, title: Title, width: int, height: int) -> list[Line]:
        palette = self.palette
        mode = [Segment(palette.transliterate(title.mode), palette.title)]
        name = [Segment(to_single_line(title.world_name))]
        detail = [Segment(title.detail)]
        settings = [self._draw_setting(symbol, value) for symbol, value in title.settings]

        available_width = width - measure_line(mode) - measure_line(detail) - TITLE_SPACING_WIDTH
        min_name_width = min(MIN_WORLD_NAME_WIDTH, measure_line(name))
        right = join_parts(settings, Segment("  "))
        while settings and available_width - measure_line(right) < min_name_width:
            settings.pop()
            right = join_parts(settings, Segment("  "))

        name_width = min(available_width - measure_line(right), measure_line(name))
        left_parts = [mode, fit_line(name, max(0, name_width))]
        if title.detail:
            left_parts.append(detail)
        left = join_parts(left_parts, Segment(" · ", palette.muted))
        return [justify_line(left, right, width)]

    def _draw_setting(self, symbol: str, value: str) -> Line:
        palette = self.palette
        return [
            Segment(palette.transliterate(f"{symbol} "), palette.muted),
            Segment(palette.transliterate(value)),
        ]


class ProgressLine(NamedTuple):
    """The progress of some work, and the key that stops it."""

    label: str
    fraction: float | None  # from 0 to 1, or None if it is unknown
    stop_key: str = "esc"


class StatusLine(LinesWidget[ProgressLine | Sequence[Notice]]):
    """Shows a progress bar or notices. It grows by rows so that a long notice is not truncated."""

    def draw_lines(
        self, status: ProgressLine | Sequence[Notice], width: int, height: int
    ) -> list[Line]:
        if isinstance(status, ProgressLine):
            return [self._draw_progress(status)]
        lines = []
        for notice in status:
            style = getattr(self.palette, notice.tone)
            lines += self.wrap_plain_text(notice.text, width, style)[:MAX_NOTICE_ROWS]
        return lines or [[]]

    def _draw_progress(self, progress: ProgressLine) -> Line:
        palette = self.palette
        line = [Segment(f"{palette.transliterate(to_single_line(progress.label))} ", palette.label)]
        if progress.fraction is not None:
            filled_width = round(PROGRESS_BAR_WIDTH * progress.fraction)
            track_character = "." if palette.ascii_only else "─"
            line += [
                Segment("█" * filled_width, palette.curve),
                Segment(track_character * (PROGRESS_BAR_WIDTH - filled_width), palette.faint),
                Segment(f" {progress.fraction:.0%}"),
            ]
        line += [Segment(f"  {progress.stop_key}", palette.key), Segment(" stops", palette.muted)]
        return line


class KeyHint(NamedTuple):
    """An entry of the key bar."""

    key: str
    label: str
    is_required: bool = True  # if false, the hint is shown only if it fits

    @property
    def width(self) -> int:
        """The columns that the hint takes, including the gap after it."""
        return len(f"{self.key} {self.label}") + HINT_GAP_WIDTH


class KeyBar(LinesWidget[Sequence[KeyHint]]):
    """A row of key hints. Textual's Footer takes 80 ms to rebuild whenever the focus moves."""

    def draw_lines(self, hints: Sequence[KeyHint], width: int, height: int) -> list[Line]:
        return _render_key_bar(tuple(hints), width, self.palette)


@lru_cache(maxsize=8)  # the bar is the same in nearly every frame
def _render_key_bar(hints: tuple[KeyHint, ...], width: int, palette: Palette) -> list[Line]:
    """Render the required `hints`, and as many of the others as fit `width`."""
    required_width = sum(hint.width for hint in hints if hint.is_required)
    available_width = width + HINT_GAP_WIDTH - required_width  # the last hint needs no gap
    visible_hints = []
    for hint in hints:
        if not hint.is_required:
            available_width -= hint.width
        if hint.is_required or available_width >= 0:
            visible_hints.append((hint.key, hint.label))
    return render_key_hints(visible_hints, width, palette)


def build_key_hints(bindings: Sequence[BindingType]) -> list[KeyHint]:
    """Return a hint for each of `bindings` that has a description."""
    return [
        KeyHint(binding.key_display or binding.key, binding.description)
        for binding in bindings
        if isinstance(binding, Binding) and binding.description
    ]
