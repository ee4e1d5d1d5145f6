"""The Textual app, which connects a lab's controller, the keyboard and the screens."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from textual import events
from textual.actions import ActionParseResult
from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.message import Message
from textual.screen import Screen

from tdtui.errors import InputError
from tdtui.lab.controller import Controller
from tdtui.lab.state import Lab
from tdtui.terminal.app import TerminalApp
from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.ui.key_queue import KeyCategory, KeyQueue
from tdtui.ui.screens.base import BaseScreen
from tdtui.ui.screens.lab import LabScreen
from tdtui.ui.theme import build_theme, get_app_palette
from tdtui.world.layout import IncompleteLayoutError
from tdtui.world.loader import load_text
from tdtui.world.model import World

if TYPE_CHECKING:
    from textual.command import Provider

# These dialog modules are imported one at a time after the first frame, to keep start-up fast.
PRELOADED_DIALOGS = ("menu", "prompt", "settings", "help", "world_picker", "guess", "update_log")
PRELOAD_DELAY_SECONDS = 0.15
PRELOAD_INTERVAL_SECONDS = 0.01

_QUIT_DIALOG_ID = "quit"


def _load_command_provider() -> "type[Provider]":
    """Import the provider when the command palette opens, to keep start-up fast."""
    from tdtui.ui.command_provider import PlainTextCommandProvider

    return PlainTextCommandProvider


class LabApp(TerminalApp):
    """The app that displays and controls one lab."""

    TITLE = "tdtui"
    CSS_PATH = "lab.tcss"
    COMMANDS: ClassVar = {_load_command_provider}
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True, show=False)]

    def __init__(
        self,
        lab: Lab,
        capabilities: TerminalCapabilities | None = None,
        resumed_path: Path | None = None,
    ) -> None:
        """Create the app for `lab`. `resumed_path` is the autosave it was loaded from, if any."""
        super().__init__(capabilities or TerminalCapabilities())
        self.controller = Controller(lab, resumed_path)
        self.controller.on_refresh = self._update_screens
        self.controller.can_paint = lambda: self.can_paint
        self.controller.is_dialog_open = lambda: len(self.screen_stack) > 1
        self.lab_screen = LabScreen(self.controller)
        self.key_queue = KeyQueue(self, self.controller, self._classify_key)
        self._is_quit_forced = False
        self._apply_theme()

    def get_default_screen(self) -> Screen[None]:
        return self.lab_screen

    def on_mount(self) -> None:
        for service in (self.key_queue.run(), *self.controller.create_services()):
            self.run_worker(service)

    def on_ready(self) -> None:
        for index, module_name in enumerate(PRELOADED_DIALOGS):
            delay = PRELOAD_DELAY_SECONDS + index * PRELOAD_INTERVAL_SECONDS
            self.set_timer(delay, partial(import_module, f"tdtui.ui.dialogs.{module_name}"))

    # Input

    def post_message(self, message: Message) -> bool:
        """Post `message`. A key first makes the scheduler yield, so that it is handled promptly."""
        if isinstance(message, events.Key):
            self.controller.scheduler.defer_for_key()
        return super().post_message(message)

    async def on_event(self, event: events.Event) -> None:
        """Divert new input to the key queue, which posts it again when its turn comes."""
        if isinstance(event, events.Key | events.Paste) and self.key_queue.should_enqueue(event):
            self.key_queue.enqueue(event)
        else:
            await super().on_event(event)

    async def run_action(
        self,
        action: "str | ActionParseResult",
        default_namespace: DOMNode | None = None,
        namespaces: Mapping[str, DOMNode] | None = None,
    ) -> bool:
        """Run a binding's action, and show an InputError or OSError in the status line."""
        with self.controller.catch_user_errors():
            return await super().run_action(action, default_namespace, namespaces)
        return True

    def _classify_key(self, key: str) -> KeyCategory:
        if self.screen is self.lab_screen:
            return self.lab_screen.classify_key(key)
        return "view"  # keys in dialogs and other screens never interrupt a job

    # Display

    def _update_screens(self) -> None:
        for screen in self.screen_stack:
            if isinstance(screen, BaseScreen) and screen.is_mounted:
                screen.update_widgets()

    def set_capabilities(self, capabilities: TerminalCapabilities) -> None:
        """Switch to `capabilities` and the matching theme, and redraw."""
        super().set_capabilities(capabilities)
        self._apply_theme()
        self.controller.schedule_refresh()

    def _apply_theme(self) -> None:
        theme = build_theme(self.capabilities)
        self.register_theme(theme)
        self.theme = theme.name

    # Command palette

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """Yield the entries of the command palette that is open over `screen`."""
        if screen is self.lab_screen:
            yield from self.lab_screen.build_palette_commands()
        if get_app_palette(self).has_backgrounds:
            switch_to_light = not self.capabilities.light_background
            capabilities = replace(self.capabilities, light_background=switch_to_light)
            title = "theme: light" if switch_to_light else "theme: dark"
            yield SystemCommand(title, "", partial(self.set_capabilities, capabilities))

    def on_command_palette_opened(self) -> None:
        from textual.widgets import Input

        for field in self.screen.query(Input):
            field.cursor_blink = False  # an idle lab must send nothing to the terminal

    # Exit

    async def action_quit(self) -> None:
        """Save and quit, or ask first if work is unsaved. A second request in a row quits."""
        if self.screen.id == _QUIT_DIALOG_ID:
            self._force_quit()
            return
        lab = self.controller.lab
        self.controller.pause_runs()
        lab.cancel_relearning()
        warning = ""
        if lab.unsaved_edits:
            warning = "The painting is not saved to its file. It stays with the lab's own save."
        try:
            self.controller.autosave.save()
        except InputError as error:
            warning = f"The lab could not save itself: {error}. Go back, and w saves it elsewhere."
        if warning:
            self._confirm_quit(warning)
        else:
            self.exit()

    def _confirm_quit(self, warning: str) -> None:
        from tdtui.ui.dialogs.menu import MenuItem

        items = [MenuItem("b", "go back", lambda: None), MenuItem("q", "quit", self._force_quit)]
        self.lab_screen.open_menu("Quit?", items, warning=warning, id=_QUIT_DIALOG_ID)

    def _force_quit(self) -> None:
        self._is_quit_forced = True
        self.exit()

    def before_exit(self) -> None:
        """Stop all work and save the lab. A failed save is an error unless quitting was forced."""
        for screen in self.screen_stack:
            if isinstance(screen, BaseScreen):
                screen.stop_background_work()
        try:
            self.controller.close()
        except InputError:
            if not self._is_quit_forced:
                raise


class LayoutWizardApp(LabApp):
    """A `LabApp` that starts in the layout wizard, because its map is incomplete.

    Until the wizard finishes, the lab holds a placeholder world that is neither shown nor saved.
    """

    def __init__(
        self,
        error: IncompleteLayoutError,
        settings: Mapping[str, Any],
        capabilities: TerminalCapabilities,
    ) -> None:
        """Create the app for the layout that raised `error`, to be run with `settings`."""
        super().__init__(Lab.from_world(load_text("SG")), capabilities)
        self._incomplete_source = error.source
        self._user_settings = settings

    def on_mount(self) -> None:
        from tdtui.ui.screens.layout_wizard import LayoutWizardScreen

        wizard = LayoutWizardScreen(
            self.controller,
            self._incomplete_source,
            on_complete=self._replace_placeholder_world,
            on_cancel=self.exit,
        )
        self.push_screen(wizard)

    def _replace_placeholder_world(self, world: World) -> None:
        lab = self.controller.lab
        new_lab = Lab.from_world(world, self._user_settings)
        lab.experiment = new_lab.experiment
        lab.other_algo = new_lab.other_algo
        lab.preferences.batch_size = self._user_settings.get("episodes", lab.preferences.batch_size)
        self.controller.show_notice(" ".join(world.notes), "warning")
