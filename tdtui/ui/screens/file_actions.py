"""The lab screen's file actions: running the user's editor, saving and exporting."""

import os
import re
import shlex
import shutil
from collections.abc import Callable
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import cast

from tdtui.agent.user.rule import UserRule
from tdtui.errors import InputError
from tdtui.files import write_atomically, write_new_file
from tdtui.lab.commands import Commands
from tdtui.lab.timeline import SlicedWork
from tdtui.terminal.app import TerminalApp
from tdtui.text import to_ascii, to_single_line
from tdtui.ui.screens.base import BaseScreen


def edit_layout_file(screen: BaseScreen, commands: Commands) -> None:
    """Open the layout, or a new copy of it, in the user's editor. The file watcher reloads it."""

    def copy_and_edit(path: Path) -> None:
        commands.switch_to_layout_copy(path)
        _run_editor(screen, path)

    source = screen.lab.experiment.source
    if source.path and not source.is_builtin and _is_existing_file(source.path):
        _run_editor(screen, source.path)
    else:
        reason = "This world's file is gone." if source.path else "This world has no file."
        if source.is_builtin:
            reason = "This world is built in."
        screen.prompt_for_copy_path("Edit a copy", copy_and_edit, f"{reason} Save its copy as:")


def open_rule_in_editor(screen: BaseScreen) -> None:
    """Open the user's rule, or a new copy of a built-in one, in the user's editor.

    The file watcher reloads it.
    """
    rule = screen.lab.experiment.user_rule
    if rule and rule.path:
        _run_editor(screen, rule.path)
    else:
        _offer_rule_copy(screen)


def _offer_rule_copy(screen: BaseScreen) -> None:
    """Prompt for a new file for the active rule, or for the closest rule that has a template."""
    from tdtui.agent.user.templates import render_rule_template, select_closest_template
    from tdtui.ui.dialogs.prompt import PromptDialog

    rule = screen.lab.timeline.settings.rule
    algo = select_closest_template(rule)
    if algo == rule.name:
        message = f"{rule.label} is built in. Write a copy that you can edit to:"
    else:
        template_label = screen.lab.rules[algo].label
        message = f"{rule.label} has no editable copy. To start from {template_label}, write it to:"

    def write_copy(name: str) -> str:
        if not name.endswith(".py"):
            raise InputError(f"a rule's file name must end in .py, not {name!r}")
        source = render_rule_template(algo, to_single_line(name))
        write_new_file(Path(os.path.expanduser(name)), source.encode())  # noqa: PTH111
        return name

    screen.controller.pause_runs()
    default_name = _find_unused_rule_name(algo)
    prompt = PromptDialog("Edit a copy", write_copy, initial_text=default_name, message=message)
    screen.open_dialog(prompt, partial(_load_and_edit_rule, screen))


def _find_unused_rule_name(algo: str) -> str:
    """Return a file name for a copy of `algo` that does not exist in the working directory."""
    names = chain([f"my-{algo}.py"], (f"my-{algo}-{number}.py" for number in count(2)))
    return next(name for name in names if not os.path.lexists(name))


def _load_and_edit_rule(screen: BaseScreen, name: str) -> None:
    """Make the rule in the file `name` the active one, and open it in the user's editor."""
    rule = UserRule.from_file(name)
    screen.lab.reload_rule(rule)
    screen.controller.rule_watcher.restart()  # before the editor can change the file
    Commands(screen.controller).switch_algorithm(rule.name)
    screen.controller.show_notice(f"Wrote {name}. E edits it again, and a flips back.", "good")
    open_rule_in_editor(screen)


def _is_existing_file(path: Path) -> bool:
    """Unlike `Path.exists` from Python 3.14, this raises if the directory is unreadable."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def _run_editor(screen: BaseScreen, path: Path) -> None:
    command = _get_editor_command()
    exit_status = cast(TerminalApp, screen.app).run_external_command([*command, str(path)])
    if exit_status:
        screen.controller.show_notice(f"{command[0]} ended with status {exit_status}.", "warning")


def _get_editor_command() -> list[str]:
    """Return the arguments in $VISUAL or $EDITOR, or else nano, or else vi."""
    command_line = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ""
    try:
        command = shlex.split(command_line)
    except ValueError as error:
        raise InputError(f"cannot read the editor's command {command_line!r}: {error}") from error
    return command or [shutil.which("nano") or "vi"]


def open_export_menu(screen: BaseScreen, commands: Commands) -> None:
    """Pause the runs, and open the menu that saves the lab or exports the active run."""
    from tdtui.lab import archive, export, serialization
    from tdtui.ui.dialogs.menu import MenuItem

    lab = screen.lab
    run_name = f"{lab.world.name}-{lab.experiment.algo}"

    def create_item(
        key: str, label: str, default_name: str, writer: Callable[[Path], SlicedWork | None]
    ) -> MenuItem:
        write_file = partial(commands.write_file, writer=writer)
        callback = partial(screen.prompt_for_path, f"Save {label}", default_name, write_file)
        return MenuItem(key, label, callback, extra_columns=(default_name,))

    def write_lab(path: Path) -> None:
        archive.write_archive(path, serialization.serialize_lab(lab))

    write_table = partial(export.write_table, lab.timeline)
    write_returns = partial(export.write_returns, lab.timeline)
    write_screenshot = partial(_write_screenshot, cast(TerminalApp, screen.app))
    items = [
        create_item("w", "the whole lab", f"{lab.world.name}{archive.SUFFIX}", write_lab),
        create_item("t", "the table", f"{run_name}-table.csv", write_table),
        create_item("r", "the returns", f"{run_name}-returns.csv", write_returns),
        create_item("s", "a screenshot", f"{run_name}.svg", write_screenshot),
        MenuItem("c", "the command line for this run", partial(_show_train_command, screen)),
    ]
    screen.controller.pause_runs()
    screen.open_menu("Save or export", items)


def _show_train_command(screen: BaseScreen) -> None:
    from tdtui.lab import export
    from tdtui.ui.dialogs.train_command import TrainCommandScreen

    def verify_and_show() -> SlicedWork:
        arguments = export.build_train_command(screen.lab.timeline)
        yield from export.verify_whole_run(screen.lab.timeline)
        screen.app.push_screen(TrainCommandScreen(arguments))

    screen.controller.start_job("verifying the run", verify_and_show())


def _write_screenshot(app: TerminalApp, path: Path) -> None:
    screenshot = capture_screenshot(app, path.suffix.lower())
    with write_atomically(path) as file:
        file.write(screenshot.encode())


def capture_screenshot(app: TerminalApp, suffix: str) -> str:
    """Return the current screen in the format that `suffix` names: ".svg" or ".txt"."""
    if suffix == ".txt":
        text = app.get_screen_text()
        return to_ascii(text) if app.capabilities.ascii_only else text
    if suffix != ".svg":
        raise InputError(
            f"a screenshot is written as .svg or .txt, not as {suffix or 'a bare name'}"
        )
    svg = app.export_screenshot(simplify=True)
    app.screen.refresh()  # exporting clears the regions that were waiting to be painted
    # The @font-face rules would load a font from the web.
    return re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
