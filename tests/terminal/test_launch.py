"""`launch_app` rejects a terminal that it cannot draw on."""

import subprocess

from pty_terminal import Terminal
from terminal_demo import build_demo_command


def test_launch_without_terminal_fails_before_importing_textual(tmp_path):
    python, *arguments = build_demo_command(tmp_path)
    command = [python, "-X", "importtime", *arguments]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "InputError: the lab needs a terminal" in result.stderr
    assert "tdtui train" in result.stderr
    assert " textual" not in result.stderr


def test_launch_on_dumb_terminal_fails_without_changing_modes(tmp_path):
    with Terminal(build_demo_command(tmp_path), env={"TERM": "dumb"}) as terminal:
        terminal.wait_for_exit()
        assert b"tdtui train" in terminal.output
        assert b"\x1b[?" not in terminal.output
