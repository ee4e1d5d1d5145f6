"""The base class of a Textual app that uses this package's driver and shutdown handling."""

from collections.abc import Iterable
from typing import ClassVar

from rich.console import RenderableType
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size

from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.terminal.driver import TerminalDriver
from tdtui.terminal.flow_control import get_layout_size
from tdtui.terminal.screen_diff import RowSpan
from tdtui.terminal.shutdown import ShutdownManager
from tdtui.terminal.textual_hooks import HookedApp


class TerminalApp(HookedApp):
    """An app that stays responsive on slow links, and saves on every exit. See `launch_app`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+z", "suspend_process", show=False, priority=True, system=True)
    ]

    def __init__(self, capabilities: TerminalCapabilities) -> None:
        shutdown_manager = ShutdownManager(
            save=lambda: self.before_exit(),
            release_terminal=self._release_terminal,
            stop_app=self.exit,
        )
        super().__init__(TerminalDriver, capabilities, shutdown_manager)
        self.animation_level = "none"
        self.no_color = capabilities.color_mode == "none"

    def before_exit(self) -> None:
        """Override this to save state. It is called once on every exit, even before mounting."""

    @property
    def can_paint(self) -> bool:
        """Whether an animation frame would be sent now, and so is worth computing."""
        driver = self._terminal_driver
        return driver is None or driver.frame_sender.can_send_frame

    def paint_rows(self, rows: Iterable[tuple[int, list[RowSpan]]], size: Size) -> None:
        """Submit the composited `rows` of a screen of `size` to the terminal."""
        if driver := self._terminal_driver:
            driver.frame_sender.submit_frame(rows, size)

    def run_external_command(self, command: list[str]) -> int:
        """Release the terminal, run `command` on it, and return the command's exit status."""
        from tdtui.terminal.external_command import run_foreground_command

        self._release_terminal()
        try:
            return run_foreground_command(command, self.shutdown_manager)
        finally:
            if driver := self._terminal_driver:
                driver.resume_application_mode()

    def action_suspend_process(self) -> None:
        """Suspend the app until the shell's `fg`."""
        if driver := self._terminal_driver:
            driver.suspend_job()

    def exit(
        self, result: None = None, return_code: int = 0, message: RenderableType | None = None
    ) -> None:
        """Save, restore the terminal, and stop the app."""
        self.shutdown_manager.begin_shutdown(return_code)
        super().exit(result, self.shutdown_manager.exit_status or 0, message)

    async def on_event(self, event: events.Event) -> None:
        """Report each key to flow control, and apply the minimum layout size to each resize."""
        if isinstance(event, events.Key) and not event.is_forwarded:
            if driver := self._terminal_driver:
                driver.frame_sender.record_key()
        elif isinstance(event, events.Resize):
            event.size = event.virtual_size = Size(*get_layout_size(event.size))
        await super().on_event(event)

    @property
    def _terminal_driver(self) -> TerminalDriver | None:
        """The driver, or None if the app is headless or not yet running."""
        return self.driver if isinstance(self.driver, TerminalDriver) else None

    def _release_terminal(self) -> None:
        if driver := self._terminal_driver:
            driver.stop_application_mode()
