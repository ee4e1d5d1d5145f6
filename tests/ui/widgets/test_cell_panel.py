"""The cell panel."""

import re

from lab_driver import LabDriver


def test_panel_shows_exact_values_for_objective_of_active_rule():
    with LabDriver() as driver:
        assert re.search(r"Cell \(3,0\)(.|\n)*right +0 +-5 +0", driver.press("up"))
        assert "Pit: pays -100" in driver.press("l j")
        assert re.search(r"up +0 +-9.295", driver.press("h a"))


def test_panel_is_visible_with_cursor_or_when_toggled():
    with LabDriver() as driver:
        visibility = [
            "Cell (" in driver.press(key) for key in ("space", "up", "escape", "C", "space", "C")
        ]
        assert visibility == [False, True, False, True, True, False]
