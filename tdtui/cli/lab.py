"""`tdtui [LAYOUT]`: open the lab."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tdtui.cli import options, output
from tdtui.errors import InputError
from tdtui.terminal.launch import launch_app

if TYPE_CHECKING:
    from tdtui.lab.state import Lab
    from tdtui.ui.app import LabApp


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of the default command to `parser`."""
    options.add_layout_arguments(parser, nargs="?")
    parser.add_argument("--resume", action="store_true", help="continue the lab that was last used")
    parser.add_argument("--light", action="store_true", help="use colours for a light background")
    parser.add_argument(
        "--hide-answers", action="store_true", help="hide the exact values and the description"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="the most threads for comparing")
    options.add_initial_table_option(parser)
    options.add_setting_options(parser, ["on_edit"], "the lab")
    options.add_setting_options(parser)


def run(args: Namespace) -> int:
    """Run the lab until the user quits, and return the exit status."""
    if args.threads is not None:
        if args.threads < 1:
            raise InputError(f"threads must be 1 or more, not {args.threads}")
        os.environ["TDTUI_THREADS"] = str(args.threads)

    @cache
    def get_app() -> "LabApp":
        app = _create_app(args)
        app.controller.lab.preferences.hide_answers |= args.hide_answers
        return app

    status = launch_app(get_app)
    for message in get_app().controller.get_exit_messages():
        output.print_message(message)
    return status


def _create_app(args: Namespace) -> "LabApp":
    from tdtui.terminal.capabilities import detect_capabilities
    from tdtui.world.layout import IncompleteLayoutError

    capabilities = detect_capabilities(ascii_only=output.is_ascii())
    if args.light:
        capabilities = replace(capabilities, light_background=True)
    try:
        lab, autosave_path = _open_lab(args)
    except IncompleteLayoutError as error:
        if args.initial_table:  # the table cannot be checked against an incomplete layout
            raise
        from tdtui.ui.app import LayoutWizardApp

        return LayoutWizardApp(error, options.parse_setting_options(args), capabilities)
    from tdtui.ui.app import LabApp

    return LabApp(lab, capabilities, autosave_path)


def _open_lab(args: Namespace) -> "tuple[Lab, Path | None]":
    """Create or load the lab. Also return the path of the autosave that it resumes, if any."""
    from tdtui.lab import archive
    from tdtui.lab.state import Lab
    from tdtui.world.loader import load_layout

    overrides = options.parse_setting_options(args)
    if not args.resume and not archive.is_saved_lab_path(Path(args.layout or "")):
        world = load_layout(args.layout or "pits", options.parse_layout_overrides(args))
        initial_table = None
        if args.initial_table:
            from tdtui.analysis.table_reader import load_initial_table

            rule = world.settings.with_changes(overrides).rule
            initial_table = load_initial_table(args.initial_table, world, [rule])
        lab = Lab.from_world(world, overrides, initial_table)
        lab.preferences.batch_size = overrides.get("episodes", lab.preferences.batch_size)
        return lab, None
    if overrides or args.set or args.tiles or args.initial_table or (args.resume and args.layout):
        raise InputError("a saved lab has its own world and settings: change them inside it")
    if args.resume:
        return _load_latest_autosave()
    from tdtui.lab import autosave, serialization

    lab = serialization.load_lab(Path(args.layout))
    absolute_path = Path(args.layout).absolute()
    is_autosave = absolute_path in autosave.list_autosaves()
    return lab, absolute_path if is_autosave else None


def _load_latest_autosave() -> "tuple[Lab, Path]":
    from tdtui.lab import autosave, serialization

    paths = autosave.list_autosaves()
    if not paths:
        raise InputError(f"there is no lab to resume in {autosave.get_state_directory()}")
    try:
        return serialization.load_lab(paths[0]), paths[0]
    except InputError as error:
        hint = f"\nThe one before it opens with: tdtui {paths[1]}" if len(paths) > 1 else ""
        raise InputError(f"{error}{hint}") from error
