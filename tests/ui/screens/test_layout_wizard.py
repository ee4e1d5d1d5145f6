"""The screen that asks for a map's unknown tiles, start and goal."""

from pathlib import Path

import pytest
from lab_driver import LabDriver
from lab_terminal import load_autosaved_timeline, open_lab_terminal, press_and_wait, quit_lab

import tdtui
from tdtui.lab import autosave


@pytest.fixture(autouse=True)
def maze_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maze.txt").write_text("1 0 0\n0 0 1\n0 0 0\n")


def test_wizard_saves_answers_and_keeps_command_line_options():
    with open_lab_terminal("maze.txt", "--alpha", "0.7", ready="What is '1'") as terminal:
        press_and_wait(terminal, "#", "What is '0'")
        press_and_wait(terminal, "enter", "no start")
        press_and_wait(terminal, "enter", "cannot be on a wall")
        press_and_wait(terminal, "l enter", "no goal")
        press_and_wait(terminal, "j j enter", "Save the answers as maze.toml?")
        press_and_wait(terminal, "enter enter", "q quit")
        press_and_wait(terminal, "r", "episode 100 ends")
        quit_lab(terminal)
    world = tdtui.load("maze.toml")
    timeline = load_autosaved_timeline()
    assert world.rows == ("1S0", "001", "0G0")
    assert [world.tiles[character].kind for character in "01"] == ["floor", "wall"]
    assert (timeline.settings.alpha, timeline.world.source.path.name) == (0.7, "maze.toml")


def test_escape_exits_without_writing_files():
    with open_lab_terminal("maze.txt", ready="What is '1'") as terminal:
        press_and_wait(terminal, "#", "What is '0'")
        terminal.press("escape")
        assert terminal.wait_for_exit() == 0
        assert terminal.is_restored
    assert not autosave.list_autosaves()
    assert not Path("maze.toml").exists()


def test_world_picker_opens_wizard_and_answer_can_be_undone():
    Path("rooms.txt").write_text("WSC\nWCG\nWCC\n")
    with LabDriver() as driver:
        assert "tiles of its own" in driver.press("o r o o m s .")
        assert "What is 'W'" in driver.press("enter")
        assert "What is 'W'" in driver.press("p u")
        assert "Is C the floor?" in driver.press("right enter")
        driver.press(". n")
        assert [driver.lab.world.tiles[character].kind for character in "WC"] == ["wall", "floor"]
        assert not Path("rooms.toml").exists()
        driver.press("o")
        driver.type("maze.txt")
        assert " rooms " in driver.press("escape").splitlines()[0]


def test_placeholders_are_replaced_in_place():
    Path("m.toml").write_text('# Mine\nmap = "S x 20"\n[tiles.x]\nlike = "?"  # which?\n')
    with LabDriver() as driver:
        driver.press("o")
        driver.type("m.toml")
        driver.press(". enter enter y")
    assert Path("m.toml").read_text() == '# Mine\nmap = "S x 20"\n[tiles.x]\nlike = "."  # which?\n'
