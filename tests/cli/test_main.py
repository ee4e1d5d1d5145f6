"""Behaviour that all commands share: imports at start-up, --ascii, and closed pipes."""

import subprocess
import sys

import pytest

from tdtui.cli.main import COMMANDS, main


@pytest.mark.parametrize(
    "arguments", ["--help", "list", "check cliff", "train pits", "train cliff"]
)
def test_light_commands_import_neither_textual_nor_numba(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tdtui", *arguments.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "tdtui.cli.main" in imports
    assert "textual" not in imports
    assert "numba" not in imports


@pytest.mark.parametrize(
    "arguments", ["--help", "train --help", "train windy-king", "solve pits", "list", "check windy"]
)
def test_ascii_option_writes_only_ascii(arguments):
    command = [sys.executable, "-m", "tdtui", *arguments.split(), "--ascii"]
    stdout = subprocess.check_output(command, env={"LANG": "C.UTF-8"})
    assert stdout.isascii()
    assert b"??" not in stdout


def test_closed_pipe_exits_with_0():
    command = f"{sys.executable} -m tdtui train pits --episodes 9000 --returns /dev/stdout"
    pipeline = f"set -o pipefail; {command} | head -1"
    result = subprocess.run(["bash", "-c", pipeline], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "episode,return,steps\n", "")


def test_help_starts_with_examples_and_commands(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    first_screen = capsys.readouterr().out.splitlines()[:23]
    assert first_screen[1] == ""
    assert "examples:" in first_screen
    assert all(any(f"tdtui {name} " in line for line in first_screen) for name in COMMANDS)
