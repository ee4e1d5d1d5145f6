"""Run another program, such as an editor, on the app's terminal."""

import signal
import subprocess
from contextlib import suppress

from tdtui.errors import InputError
from tdtui.signals import install_signal_handler
from tdtui.terminal.shutdown import HANGUP_EXIT_STATUS, SIGNAL_EXIT_STATUS_BASE, ShutdownManager
from tdtui.terminal.tty import is_terminal_disconnected

_POLL_INTERVAL = 0.05  # seconds
_KILL_TIMEOUT = 0.3  # seconds after SIGHUP for an editor to write its recovery file


def run_foreground_command(command: list[str], shutdown_manager: ShutdownManager) -> int:
    """Run `command`, and return its exit status as a shell would report it.

    If a shutdown is requested meanwhile, the command gets SIGHUP, and then SIGKILL.
    """
    # Ctrl+C and Ctrl+\ are meant for the command, which would inherit SIG_IGN but not a handler.
    with (
        install_signal_handler(signal.SIGINT, lambda *_: None),
        install_signal_handler(signal.SIGQUIT, lambda *_: None),
        install_signal_handler(signal.SIGTSTP, signal.SIG_DFL),
    ):
        process = _start_process(command)
        while shutdown_manager.exit_status is None and not _wait_for_exit(process, _POLL_INTERVAL):
            if is_terminal_disconnected():
                shutdown_manager.request_shutdown(HANGUP_EXIT_STATUS)
    if shutdown_manager.exit_status is not None:
        process.send_signal(signal.SIGHUP)
        shutdown_manager.begin_shutdown(shutdown_manager.exit_status)
        if not _wait_for_exit(process, _KILL_TIMEOUT):
            process.kill()
    return_code = process.wait()  # the negated signal number, if a signal ended the process
    return return_code if return_code >= 0 else SIGNAL_EXIT_STATUS_BASE - return_code


def _start_process(command: list[str]) -> subprocess.Popen[bytes]:
    if not command:
        raise InputError("cannot run an empty command")
    try:
        return subprocess.Popen(command)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror or error}") from error


def _wait_for_exit(process: subprocess.Popen[bytes], timeout: float) -> bool:
    """Return whether `process` exits within `timeout` seconds."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout)
    return process.returncode is not None
