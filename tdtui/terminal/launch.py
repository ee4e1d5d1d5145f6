"""Run an app on the user's terminal. Importing this module does not import Textual."""

import gc
import io
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tdtui.errors import InputError

if TYPE_CHECKING:
    from tdtui.terminal.app import TerminalApp


def launch_app(make_app: "Callable[[], TerminalApp]") -> int:
    """Run the app that `make_app` creates, and return the exit status.

    Textual must not be imported before `make_app` is called, as it reads its environment variables
    on import. Call this last: the process is terminated about a second after the app has saved.
    """
    _check_terminal_support()
    # This only bounds the delay between a key and its frame. Flow control sets the frame rate.
    os.environ["TEXTUAL_FPS"] = "1000"
    os.environ["TEXTUAL_ANIMATIONS"] = "none"
    sys.stdin = io.StringIO()  # so that input() in a user's rule fails, and does not block
    # Imported objects are never freed. Scanning them for garbage would slow the start-up, and
    # occasionally delay a key later.
    gc.disable()
    try:
        app = make_app()
        gc.freeze()
    finally:
        gc.enable()
    return _run_app(app)


def _check_terminal_support() -> None:
    hint = "`tdtui train` runs without a screen"
    if sys.platform == "win32":
        raise InputError(f"the lab needs a POSIX terminal: on Windows, run it in WSL; {hint}")
    if not (os.isatty(0) and os.isatty(1)):
        raise InputError(f"the lab needs a terminal (over SSH, use ssh -t); {hint}")
    if os.environ.get("TERM") == "dumb":
        raise InputError(f"the lab cannot draw on a terminal with TERM=dumb; {hint}")


def _run_app(app: "TerminalApp") -> int:
    import asyncio

    from tdtui.terminal.shutdown import CRASH_EXIT_STATUS
    from tdtui.terminal.tty import is_terminal_disconnected

    shutdown_manager = app.shutdown_manager

    def handle_loop_error(_loop: object, context: dict[str, Any]) -> None:
        if "exception" in context and shutdown_manager.exit_status is None:
            shutdown_manager.begin_shutdown(CRASH_EXIT_STATUS, context["exception"])
            app.exit()

    # `asyncio.run` is not used, because it would wait for worker threads.
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(handle_loop_error)
    shutdown_manager.install_process_handlers(loop)
    try:
        app.run(mouse=False, loop=loop)
    except BaseException as error:
        shutdown_manager.begin_shutdown(CRASH_EXIT_STATUS, error)
    if is_terminal_disconnected():  # printing the exit messages must not raise an error
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    return shutdown_manager.exit_status or 0
