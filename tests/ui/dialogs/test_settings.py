"""The settings dialog."""

import re

from lab_driver import LabDriver


def test_invalid_value_shows_error_and_changes_nothing():
    with LabDriver() as driver:
        driver.press("s")
        assert "alpha must be a number from 0 to 1, not nan" in driver.type("nan")
        assert "α 0.1 " in driver.press("escape")


def test_dialog_lists_only_settings_that_apply():
    with LabDriver() as driver:
        assert not re.search(r"lambda|planning_steps|temperature|decay ", driver.press("s"))
        assert "temperature" in driver.press("up right")
        assert "lambda" in driver.press("escape A 6 s")
