"""The warnings and diagnoses in the status line."""

import pytest
from lab_driver import LabDriver
from ui_helpers import OPEN_LAYOUT

import tdtui
from tdtui.render.text import wrap_text
from tdtui.world.loader import list_builtin_names


def test_layout_warning_is_shown(tmp_path):
    layout_path = tmp_path / "mine.toml"
    layout_path.write_text(OPEN_LAYOUT.replace("....", "####"))
    with LabDriver(layout_path) as driver:
        assert "reach" in driver.text


@pytest.mark.parametrize(
    ("layout", "settings", "keys", "expected"),
    [
        ("dyna-maze", {"max_steps": 14}, "r", "No reward seen yet"),
        ("cliff", {"max_steps": 14, "alpha": 0.001, "epsilon": 0.9}, "r", "hits the step limit"),
        ("cliff", {"epsilon": 0.5}, "r r r", "ε 0.5 hides the learning"),
        ("teleports", {"gamma": 1}, "r", "γ = 1"),
    ],
)
def test_stuck_run_shows_diagnosis(layout, settings, keys, expected):
    with LabDriver(layout, **settings) as driver:
        assert expected in driver.press(keys)


def test_answer_appears_only_after_training_and_can_be_hidden():
    overrides = {"description": "Which way?", "answer": "The short one.", "agent.episodes": 200}
    with LabDriver(overrides=overrides) as driver:
        assert "Which way?" in driver.text
        for keys in ("?", "end", "escape r"):
            assert "The short one." not in driver.press(keys)
        assert "Answer: The short one." in driver.press("r")
        assert "The short one." not in driver.press("P escape")
        assert "The short one." in driver.press("P")
        assert "The short one." not in driver.press("space")


def test_answer_of_dynamic_programming_appears_on_convergence():
    with LabDriver("corners") as driver:
        assert "Answer" not in driver.press("n")
        assert "Answer: The values settle at -14" in driver.press("r r r r r")


@pytest.mark.parametrize("layout", list_builtin_names())
def test_builtin_world_asks_question_whose_answer_fits_two_rows(layout):
    world = tdtui.load(layout)
    assert "?" in world.description
    assert world.answer
    assert len(wrap_text(f"Answer: {world.answer}", 78)) <= 2
