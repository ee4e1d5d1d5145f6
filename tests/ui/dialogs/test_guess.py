"""The dialog in which the user predicts an update."""

from lab_driver import LabDriver


def test_dialog_hides_new_value_and_keeps_score():
    with LabDriver(overrides={"map": "S...G"}) as driver:
        assert "-0.1" not in driver.press("g")
        assert "Right. Score: 1 of 1" in driver.type("-0.1")
        assert "Not quite. Score: 1 of 2" in driver.press("enter up")
        assert "Right. Score: 2 of 3" in driver.press("enter down")
        driver.press("enter")
        assert "Not quite" in driver.type("0")
        driver.press("enter escape")
        assert driver.timeline.steps == 4
