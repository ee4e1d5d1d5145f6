"""The output, resizing and job control of a running app, on a pseudo-terminal."""

import os
import random
import re
import shlex

import pytest
from pty_terminal import Terminal
from terminal_demo import TILE_WIDTH, build_demo_command, format_tile, read_save_log, start_demo

ENTER_ALTERNATE_SCREEN = b"\x1b[?1049h"


def wait_for_board(terminal, frame=0, size=(80, 24)):
    """Wait until the rows below the demo's status line show `frame` at `size`."""
    width, height = size
    expected_lines = [
        "".join(format_tile(frame, x, y) for x in range(width // TILE_WIDTH)).ljust(width)
        for y in range(1, height)
    ]
    terminal.wait_until(lambda: terminal.lines[1:] == expected_lines)


@pytest.fixture
def terminal(tmp_path):
    with start_demo(tmp_path) as terminal:
        wait_for_board(terminal)
        yield terminal


def test_step_sends_few_bytes_and_unchanged_repaint_sends_none(terminal):
    initial_length = len(terminal.output)
    terminal.press("space")
    terminal.wait_for("steps 1")
    assert len(terminal.output) - initial_length < 30
    terminal.press("r")
    terminal.send("\x1b[O\x1b[I")  # focus lost and regained
    assert terminal.read_for(0.3) == 0
    assert not re.search(rb"\x1b\[\?100\dh", terminal.output)  # enables mouse or focus reports


def test_closing_dialog_restores_screen(terminal):
    terminal.press("d")
    terminal.wait_for("your name")
    terminal.press("escape")
    wait_for_board(terminal)


def test_malformed_input_is_ignored_and_loses_no_keys(terminal):
    terminal.send(b"\xff\xfe \xe4\xb8 \x1b[99999999999u")
    terminal.wait_for("steps 2")
    terminal.press("space")
    terminal.wait_for("steps 3")


def test_screen_is_correct_after_rapid_resizes(terminal):
    rng = random.Random(0)
    for frame in range(1, 6):
        terminal.press("n")
        for _ in range(4):
            terminal.resize(rng.randint(1, 120), rng.randint(1, 40))
            terminal.read_for(rng.choice([0, 0.002, 0.02]))
        size = rng.choice([(80, 24), (50, 9)])
        terminal.resize(*size)
        wait_for_board(terminal, frame, size)


def test_tiny_terminal_shows_cropped_screen(terminal):
    terminal.press("ctrl+p")
    terminal.wait_for("Search for commands")
    terminal.resize(3, 2)
    terminal.wait_until(lambda: terminal.lines[0] == "ste")
    terminal.read_until_quiet()
    terminal.press("pagedown", "escape")
    terminal.read_until_quiet()
    assert terminal.lines == ["ste", " ▲ "]
    terminal.resize(80, 24)
    wait_for_board(terminal)


def test_c_locale_and_no_color_give_monochrome_ascii(tmp_path):
    with start_demo(tmp_path, env={"LC_ALL": "C", "NO_COLOR": "1"}) as terminal:
        terminal.press("d")
        terminal.wait_for("your name")
        assert "a > ????" in terminal.text
        assert terminal.output.isascii()
        sgr_codes = b";".join(re.findall(rb"\x1b\[([\d;]*)m", terminal.output)).split(b";")
        assert set(map(int, sgr_codes)) <= {0, 1, 4, 7, 22, 24, 27}


def test_terminal_with_double_width_arrows_switches_to_ascii(tmp_path):
    with start_demo(tmp_path, answers=False) as terminal:
        assert "α →" in terminal.text
        terminal.screen.write_process_input = terminal.send
        terminal.send("\x1b[1;3R")  # the cursor has moved two columns
        terminal.wait_until(lambda: "a >" in terminal.text and terminal.text.isascii())


def test_ctrl_z_bg_fg_and_kill_work_in_shell(tmp_path):
    environment = {"PS1": "prompt> ", "HISTFILE": os.devnull}
    with Terminal(["bash", "--norc", "--noediting", "-ib"], env=environment) as terminal:
        terminal.send(shlex.join(build_demo_command(tmp_path)) + "\r")
        terminal.wait_for("steps 0")
        terminal.press("space", "ctrl+z")
        terminal.wait_for("Stopped")
        assert terminal.is_restored
        terminal.screen.reset()
        terminal.send("bg\r")
        terminal.wait_for("Stopped")
        terminal.resize(70, 20)
        terminal.send("fg\r")
        terminal.wait_for("steps 1; ready; 70x20")
        terminal.press("space")
        terminal.wait_for("steps 2")
        terminal.press("ctrl+z")
        terminal.wait_for("Stopped")
        terminal.send("kill %1\r")
        terminal.wait_for("Exit 143")
        assert terminal.is_restored
    assert read_save_log(tmp_path) == ["saved 2"]


def test_ctrl_z_without_job_control_resumes_app(tmp_path):
    with start_demo(tmp_path) as terminal:
        terminal.press("ctrl+z")
        terminal.wait_until(lambda: terminal.output.count(ENTER_ALTERNATE_SCREEN) == 2)
        terminal.press("space")
        terminal.wait_for("steps 1")
