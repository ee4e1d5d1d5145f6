"""Every use of Textual's private API, which is the reason that its version is pinned."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from rich.console import RenderableType
from textual._compositor import ChopsUpdate, LayoutUpdate
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.driver import Driver
from textual.geometry import Size
from textual.screen import Screen

from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.terminal.screen_diff import RowSpan
from tdtui.terminal.shutdown import CRASH_EXIT_STATUS, ShutdownManager

__all__ = ["HookedApp", "XTermParser"]


class HookedApp(App[None]):
    """An app that passes its frames to `paint_rows`, and every exit to its `shutdown_manager`."""

    def __init__(
        self,
        driver_class: type[Driver],
        capabilities: TerminalCapabilities,
        shutdown_manager: ShutdownManager,
    ) -> None:
        uses_ansi_colors = capabilities.color_mode in ("16", "none")
        super().__init__(driver_class=driver_class, ansi_color=uses_ansi_colors)
        self.capabilities = capabilities
        self.shutdown_manager = shutdown_manager
        self._filters = []  # `ScreenDiff` downgrades colors, at far less cost than these filters

    @property
    def driver(self) -> Driver | None:
        """Textual's driver, or None before the app runs."""
        return self._driver

    def set_capabilities(self, capabilities: TerminalCapabilities) -> None:
        """Replace the app's `capabilities`, and redraw the screen."""
        self.capabilities = capabilities
        self.refresh()

    def paint_rows(self, rows: Iterable[tuple[int, list[RowSpan]]], size: Size) -> None:
        """Receive (y, spans) for each row that Textual has composited. Subclasses override this."""

    def get_screen_text(self) -> str:
        """Return the current screen as plain text, with a newline after each row."""
        return "".join(f"{strip.text}\n" for strip in self.screen._compositor.render_strips())

    def _display(self, screen: Screen[Any], renderable: RenderableType | None) -> None:
        if not self._batch_count:
            if isinstance(renderable, LayoutUpdate):
                self.paint_rows(_iter_full_update_rows(renderable), screen._compositor.size)
            elif isinstance(renderable, ChopsUpdate):
                self.paint_rows(_iter_partial_update_rows(renderable), screen._compositor.size)
        self.post_display_hook()

    def _set_pointer_shape(self, shape: str) -> None:
        """Do nothing: there is no mouse support, and an old terminal would print the sequence."""

    def _handle_exception(self, error: Exception) -> None:
        # Textual reports a failed worker with an error that was never raised, and has no traceback.
        raised_error: BaseException = error
        if error.__traceback__ is None:
            raised_error = sys.exception() or error
        self.shutdown_manager.begin_shutdown(CRASH_EXIT_STATUS, raised_error)
        super()._handle_exception(error)

    def _fatal_error(self) -> None:
        """Skip Textual's slow traceback, which lists every local. One has already been printed."""
        self._close_messages_no_wait()

    async def _shutdown(self) -> None:
        self.shutdown_manager.begin_shutdown(self.return_code or 0)
        await super()._shutdown()


def _iter_full_update_rows(update: LayoutUpdate) -> Iterator[tuple[int, list[RowSpan]]]:
    for y, strips in enumerate(update.strips):
        yield y, [(0, update.region.width, list(chain.from_iterable(strips)))]


def _iter_partial_update_rows(update: ChopsUpdate) -> Iterator[tuple[int, list[RowSpan]]]:
    # Outside `update.spans`, a chop may hold what lies beneath a widget that was not rendered.
    spans_by_row: dict[int, list[RowSpan]] = {}
    for y, dirty_start, dirty_end in update.spans:
        if not 0 <= y < len(update.chops):
            continue
        for (start, strip), end in zip(update.chops[y].items(), update.chop_ends[y], strict=True):
            if strip is not None and start < dirty_end and end > dirty_start:
                spans_by_row.setdefault(y, []).append((start, end, list(strip)))
    yield from spans_by_row.items()
