"""The lab on a terminal that has no alternate screen, like GNU screen by default, and like pyte."""

import os
import shlex
import signal

import pytest
from commands import TDTUI, TIMEOUT
from lab_terminal import open_lab_terminal, press_and_wait
from pty_terminal import Terminal

ENVIRONMENT = {"TERM": "screen-256color"}


def assert_cursor_starts_blank_last_row(terminal):
    cursor = terminal.screen.cursor
    assert (cursor.x, cursor.y) == (0, terminal.screen.lines - 1)
    assert not terminal.lines[-1].strip()


@pytest.mark.parametrize("signal_number", [None, signal.SIGTERM, signal.SIGINT])
def test_exit_leaves_cursor_on_blank_last_row(signal_number):
    with open_lab_terminal(env=ENVIRONMENT) as terminal:
        press_and_wait(terminal, "z", "Zoom")
        if signal_number:
            terminal.process.send_signal(signal_number)
        else:
            terminal.press("q")
        terminal.wait_for_exit()
        assert_cursor_starts_blank_last_row(terminal)


def test_editor_output_starts_on_blank_last_row(tmp_path):
    layout_path = tmp_path / "map.txt"
    layout_path.write_text("S..G\n")
    environment = ENVIRONMENT | {"EDITOR": "sh -c 'printf editing; read line'"}
    with open_lab_terminal(layout_path, env=environment) as terminal:
        press_and_wait(terminal, "space", "Update 1")
        press_and_wait(terminal, "e", "editing")
        assert terminal.lines[-1].rstrip() == "editing"
        terminal.press("enter")
        terminal.wait_until(lambda: "q quit" in terminal.lines[-1])
        terminal.wait_until(lambda: "editing" not in terminal.text)


def test_suspend_leaves_shell_prompt_on_blank_last_row():
    environment = ENVIRONMENT | {"PS1": "prompt> ", "HISTFILE": os.devnull}
    with Terminal(["bash", "--norc", "--noediting", "-i"], env=environment) as terminal:
        terminal.send(f"{shlex.quote(TDTUI)}\r")
        terminal.wait_for("q quit", TIMEOUT)
        press_and_wait(terminal, "z", "Zoom")
        press_and_wait(terminal, "ctrl+z", "Stopped")
        terminal.read_until_quiet()
        assert terminal.lines[-1].rstrip() == "prompt>"
        assert "q quit" not in terminal.text  # the shell did not write over the key bar
        terminal.send("fg\r")
        terminal.wait_until(lambda: "q quit" in terminal.lines[-1])
        press_and_wait(terminal, "q", "prompt>")
