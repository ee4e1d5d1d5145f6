"""Marks for updated moves and for traces leave the greedy path readable."""

import re

import pytest
from lab_driver import LabDriver

from tdtui.lab.state import Lab
from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.world.loader import load_text

ZOOM_LEVEL_COUNT = 5


def get_path_text(lab, arrow):
    """Return the left pane's row with most path arrows, starting at its first `arrow`."""
    rows = [row[: len(row) // 2] for row in lab.text.splitlines()[2:11]]
    path_row = max(rows, key=lambda row: row.count(arrow))
    return path_row[path_row.index(arrow) :]


@pytest.mark.parametrize(("arrow", "line"), [("►", "━"), (">", "=")], ids=["unicode", "ascii"])
@pytest.mark.parametrize("width", [56, 120])
def test_updated_non_greedy_move_is_not_drawn_on_path(width, arrow, line):
    capabilities = TerminalCapabilities(ascii_only=arrow.isascii())
    initial_lab = Lab.from_world(load_text("S....G"))
    with LabDriver(initial_lab, size=(width, 24), capabilities=capabilities) as lab:
        lab.press("| a r r r d right right right")  # each update waits for the next action
        for _ in range(ZOOM_LEVEL_COUNT):
            assert "(0,3) left" in lab.press("z left right")
            pattern = rf"([{arrow}{line}@ ]|-\d\.?\d*)+(G|goal|●|o|$).*"
            assert re.fullmatch(pattern, get_path_text(lab, arrow)), lab.text


def test_updated_cell_on_path_is_highlighted_at_smallest_zoom():
    with LabDriver(Lab.from_world(load_text("S....G"))) as lab:
        lab.press("r r r d right right right left")
        while "one character a cell" not in lab.text:
            lab.press("z")
        [row] = [row for row in lab.cells if "►►@►►" in "".join(text for text, _ in row)]
        agent_column = [text for text, _ in row].index("@")
        assert row[agent_column + 1][1].bg != row[agent_column + 2][1].bg
        assert row[agent_column + 1][1].fg != row[agent_column + 2][1].fg


def test_trace_does_not_replace_path_at_smallest_zoom():
    with LabDriver(Lab.from_world(load_text("S....G"), {"algo": "sarsa-lambda"})) as lab:
        lab.press("r r r d right right right right")
        while "one character a cell" not in lab.text:
            lab.press("z")
        assert "►►►►@" in lab.text
