"""The screen that edits a map."""

from pathlib import Path

import pytest
from lab_driver import LabDriver
from ui_helpers import OPEN_LAYOUT, WALLED_LAYOUT, has_same_table, train_run, write_open_layout

import tdtui
from tdtui.lab import autosave, serialization
from tdtui.lab.state import Lab


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def layout_path(tmp_path):
    return write_open_layout(tmp_path)


def test_save_updates_file_and_keeps_its_comments(layout_path):
    with LabDriver(layout_path) as driver:
        driver.press("r i K H j # l space l # l P u n u r u w")
        driver.wait_for("Relearned")
        assert layout_path.read_text() == WALLED_LAYOUT
        assert has_same_table(driver.timeline, train_run(layout_path, 100))


def test_save_asks_before_overwriting_external_change(layout_path):
    with LabDriver(layout_path) as driver:
        driver.press("i j #")
        layout_path.write_text(WALLED_LAYOUT)
        assert "changed or removed outside" in driver.press("w")
        assert layout_path.read_text() == WALLED_LAYOUT
        driver.press("o")
        assert layout_path.read_text() == OPEN_LAYOUT.replace("....", "#...")


def test_builtin_world_is_saved_as_copy_and_invalid_map_is_rejected():
    with LabDriver() as driver:
        assert "start" in driver.press("i # w")
        assert "my-pits.toml" in driver.press("u k P w")
        driver.press("enter")
        assert tdtui.load("my-pits.toml").rows[3] == driver.lab.world.rows[3] == "P...."
        assert tdtui.load("pits").rows[3] == "....."


def test_unsaved_edits_need_confirmation_and_are_restored_on_resume(layout_path):
    with LabDriver(layout_path) as driver:
        assert "not saved" in driver.press("i j # escape")
        assert "not saved to its file" in driver.press("k ctrl+c")
    with LabDriver(serialization.load_lab(autosave.list_autosaves()[0])) as driver:
        assert "was not saved when the lab closed" in driver.text
        driver.press("w")
        assert layout_path.read_text() == OPEN_LAYOUT.replace("....", "#...")


def test_bare_map_with_map_change_is_restored_and_saved_as_toml():
    Path("mine.txt").write_text("S..G\n")
    with LabDriver("mine.txt") as driver:
        assert "whole number" in driver.press("i l $ M x enter")
        assert "map 2 of 2, from step 1,000" in driver.press("backspace 1 , 0 0 0 enter")
        assert "map 1 of 2" in driver.press("l > m")
        driver.press("ctrl+c")
    with LabDriver(serialization.load_lab(autosave.list_autosaves()[0])) as driver:
        assert "mine.toml" in driver.press("w")
        driver.press("enter")
    world = tdtui.load("mine.toml")
    assert [(change.start_step, change.rows) for change in world.changes] == [(1000, ("S$>G",))]
    assert (world.rows, world.tiles["$"].once) == (("S$.G",), True)


def test_undo_of_added_map_selects_previous_map():
    with LabDriver("cliff") as driver:
        assert "map 2 of 2" not in driver.press("i M 5 enter u")
        assert "not saved" in driver.press("k #")


def test_stored_edit_without_step_applies_to_first_map():
    lab = Lab.from_world(tdtui.load("S.G"))
    lab.unsaved_edits = [("place", 0, 1, "#"), ("insert_row", 1), ("delete_column", 1), ("undo",)]
    assert lab.create_draft().rows == ("S#G", "...")
