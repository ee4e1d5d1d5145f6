"""Environment variables select the color mode and the character set."""

import sys

import pytest
from pty_terminal import Terminal

from tdtui.terminal.capabilities import TerminalCapabilities, detect_capabilities


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"TERM": "xterm-256color"}, TerminalCapabilities("256")),
        ({"TERM": "xterm-256color", "COLORTERM": "truecolor"}, TerminalCapabilities("true")),
        (
            {"TERM": "screen-256color", "COLORTERM": "truecolor", "STY": "1.pts"},
            TerminalCapabilities("256"),
        ),
        ({"TERM": "xterm-kitty"}, TerminalCapabilities("true")),
        ({"TERM": "linux"}, TerminalCapabilities("16", ascii_only=True)),
        (
            {"TERM": "xterm", "COLORFGBG": "0;default;15"},
            TerminalCapabilities("16", light_background=True),
        ),
        ({"TERM": "xterm", "COLORFGBG": "15;0", "NO_COLOR": ""}, TerminalCapabilities("16")),
        ({"TERM": "xterm-256color", "NO_COLOR": "1"}, TerminalCapabilities("none")),
        ({"TERM": "vt100"}, TerminalCapabilities("none")),
    ],
)
def test_detect_capabilities_reads_environment(monkeypatch, environment, expected):
    monkeypatch.setattr("os.environ", environment)
    assert detect_capabilities(ascii_only=False) == expected


@pytest.mark.parametrize(
    ("environment", "expects_unicode"),
    [
        ({}, True),
        ({"PYTHONUTF8": "1"}, True),  # the default from Python 3.15
        ({"LANG": "xx_XX.UTF-8"}, True),  # forwarded by SSH, and not installed on the host
        ({"LANG": None, "LC_CTYPE": "C.UTF-8", "PYTHONUTF8": "1"}, True),
        ({"LC_ALL": "C"}, False),
        ({"LC_ALL": "C", "PYTHONUTF8": "1"}, False),
    ],
)
def test_locale_selects_unicode_or_ascii_output(environment, expects_unicode):
    with Terminal([sys.executable, "-m", "tdtui", "solve", "pits"], env=environment) as terminal:
        assert terminal.wait_for_exit() == 0
        assert terminal.output.isascii() != expects_unicode
