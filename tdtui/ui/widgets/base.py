"""The base class of the lab's widgets, built on Textual's Line API."""

from typing import Generic, TypeVar

from rich.style import Style
from textual.content import Content
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from tdtui.render.palette import Palette
from tdtui.render.text import Line, fit_line, wrap_text
from tdtui.text import escape_control_characters
from tdtui.ui.theme import get_app_palette

DataT = TypeVar("DataT")


class LinesWidget(Widget, Generic[DataT]):
    """A widget that draws one data value as lines of segments, and repaints only changed lines.

    A subclass implements `draw_lines`, and a screen calls `set_data`.
    """

    def __init__(self, data: DataT | None = None, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._data = data
        self._cached_lines: list[Line] = []
        self._cached_lines_size: Size | None = None  # None if the cache is invalid
        self._line_style: Style | None = None  # caches `rich_style`, which is slow to look up
        self._title_text: str | None = None

    @property
    def palette(self) -> Palette:
        return get_app_palette(self)

    def draw_lines(self, data: DataT, width: int, height: int) -> list[Line]:
        """Return the lines that show `data` in `width` columns and `height` rows."""
        raise NotImplementedError

    def set_data(self, data: DataT) -> None:
        """Replace the data, and schedule a repaint of the lines that change."""
        self._data = data
        if self._cached_lines_size != self.size or not self.is_on_screen:
            self._cached_lines_size = None
            self.refresh(layout=self.styles.is_auto_height)
            return
        old_lines = self._cached_lines
        self._rebuild_cached_lines()
        if len(self._cached_lines) != len(old_lines):
            self.refresh(layout=self.styles.is_auto_height)
            return
        changed_rows = [y for y, line in enumerate(self._cached_lines) if line != old_lines[y]]
        if changed_rows:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed_rows))

    def set_title(self, title: str) -> None:
        """Set the border title to the plain text `title`, unless it is unchanged."""
        if title != self._title_text:
            self._title_text = title
            self.border_title = Content(self.palette.transliterate(title))

    def wrap_plain_text(self, text: str, width: int, style: Style | None = None) -> list[Line]:
        """Wrap `text`, which may come from the user, in characters that the terminal can show."""
        return wrap_text(self.palette.transliterate(escape_control_characters(text)), width, style)

    def _rebuild_cached_lines(self) -> None:
        size = self.size
        self._cached_lines_size = size
        if self._data is None or not size.area:
            self._cached_lines = []
        else:
            self._cached_lines = self.draw_lines(self._data, size.width, size.height)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        if self._data is None:
            return 0
        return len(self.draw_lines(self._data, width, viewport.height))

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._line_style = None

    def render_line(self, y: int) -> Strip:
        size = self.size
        if self._cached_lines_size != size:
            self._rebuild_cached_lines()
        if self._line_style is None:
            self._line_style = self.rich_style
        line = self._cached_lines[y] if y < len(self._cached_lines) else []
        return Strip(fit_line(line, size.width, self._line_style), size.width)
