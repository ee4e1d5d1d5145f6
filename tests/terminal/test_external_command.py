"""An external command gets the terminal and its signals, and ends when the app does."""

import asyncio
import os

import pytest
from terminal_demo import SAVE_LOG_NAME, make_demo_app, read_save_log, start_demo

from tdtui.errors import InputError
from tdtui.terminal.capabilities import TerminalCapabilities

# It disables echo, prints its process ID, and ignores SIGHUP.
UNRESPONSIVE_EDITOR = """sh -c 'trap "" HUP; stty -echo; echo editing $$.; exec sleep 60'"""


def test_editor_receives_terminal_input_and_ctrl_c(tmp_path):
    editor = "sh -c 'echo editing; read line; exit $line'"
    with start_demo(tmp_path, env={"EDITOR": editor}) as terminal:
        for keys, expected_status in (("7\r", 7), ("\x03", 130)):
            terminal.press("e")
            terminal.wait_for("editing")
            assert terminal.is_restored
            terminal.send(keys)
            terminal.wait_until(lambda: "editing" not in terminal.text)
            terminal.wait_for(f"edited {expected_status}")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0


@pytest.mark.parametrize("is_hangup", [True, False], ids=["hangup", "SIGTERM"])
def test_shutdown_during_editing_kills_editor_and_saves(tmp_path, is_hangup):
    with start_demo(tmp_path, ignore_sighup=True, env={"EDITOR": UNRESPONSIVE_EDITOR}) as terminal:
        terminal.press("e")
        terminal.wait_until(lambda: terminal.output.endswith(b".\r\n"))
        editor_pid = int(terminal.output.rpartition(b"editing ")[2].rstrip(b".\r\n"))
        if is_hangup:
            terminal.hang_up()
            assert terminal.wait_for_exit(2) == 129
        else:
            terminal.process.terminate()
            assert terminal.wait_for_exit(2) == 143
            assert terminal.is_restored
        with pytest.raises(ProcessLookupError):
            os.kill(editor_pid, 0)
    assert read_save_log(tmp_path) == ["saved 0"]


def test_headless_app_runs_commands_and_saves_once(tmp_path):
    async def run_headless_app():
        app = make_demo_app(tmp_path / SAVE_LOG_NAME, TerminalCapabilities())
        async with app.run_test() as pilot:
            await pilot.press("space")
            assert app.can_paint
            assert app.run_external_command(["sh", "-c", "exit 3"]) == 3
            with pytest.raises(InputError, match="cannot run no-such-editor"):
                app.run_external_command(["no-such-editor"])

    asyncio.run(run_headless_app())
    assert read_save_log(tmp_path) == ["saved 1"]
