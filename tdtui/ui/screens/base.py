"""The base class of the screens."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from textual.screen import Screen

from tdtui.lab.controller import Controller
from tdtui.render.presenter import create_presenter

if TYPE_CHECKING:
    from tdtui.ui.dialogs.menu import MenuItem

ResultT = TypeVar("ResultT")


class BaseScreen(Screen[None]):
    """A screen with access to the lab's controller, and methods that open dialogs.

    Dialog modules are imported when a dialog opens, to keep start-up fast.
    """

    AUTO_FOCUS = ""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self.lab = controller.lab

    def update_widgets(self) -> None:
        """Pass current data to the widgets. The app calls this after every key and lab change."""

    def stop_background_work(self) -> None:
        """Stop any work that this screen has started. The app calls this before it exits."""

    def open_dialog(self, dialog: Screen[ResultT], on_result: Callable[[ResultT], object]) -> None:
        """Open `dialog`, and pass its result to `on_result` unless it is cancelled."""

        def handle_result(result: ResultT | None) -> None:
            if result is not None:
                with self.controller.catch_user_errors():
                    on_result(result)

        self.app.push_screen(dialog, handle_result)

    def open_menu(
        self,
        title: str,
        items: Sequence["MenuItem"],
        *,
        warning: str = "",
        initial_index: int = 0,
        id: str | None = None,
    ) -> None:
        """Open a `MenuDialog`, and run the callback of the item that the user selects."""
        from tdtui.ui.dialogs.menu import MenuDialog

        menu = MenuDialog(title, items, warning=warning, initial_index=initial_index, id=id)
        self.open_dialog(menu, lambda item: item.callback())

    def prompt_for_path(
        self, title: str, default_name: str, write_file: Callable[[Path], None], message: str = ""
    ) -> None:
        """Prompt for a path and pass it to `write_file`, after a confirmation if it exists."""
        from tdtui.ui.dialogs.menu import MenuItem
        from tdtui.ui.dialogs.prompt import PromptDialog

        def confirm_and_write(path_text: str) -> None:
            path = Path(os.path.abspath(os.path.expanduser(path_text)))  # noqa: PTH100, PTH111
            if not os.path.lexists(path):
                write_file(path)
                return
            prompt_again = partial(self.prompt_for_path, title, path_text, write_file)
            items = [
                MenuItem("n", "no, choose another name", prompt_again),
                MenuItem("y", "yes, replace it", partial(write_file, path)),
            ]
            self.open_menu("Replace?", items, warning=f"{path} exists.")

        prompt = PromptDialog(title, str, initial_text=default_name, message=message)
        self.open_dialog(prompt, confirm_and_write)

    def prompt_for_copy_path(
        self, title: str, write_file: Callable[[Path], None], message: str = ""
    ) -> None:
        """Call `prompt_for_path` with a default name for a copy of the current layout."""
        source = self.lab.experiment.source
        prefix = "my-" if source.is_builtin else ""
        bare_suffix = ".txt" if create_presenter(self.lab.world).has_map else ".csv"
        suffix = ".toml" if source.is_toml else bare_suffix
        self.prompt_for_path(title, f"{prefix}{source.name}{suffix}", write_file, message)
