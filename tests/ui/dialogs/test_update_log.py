"""The dialog that lists recent updates."""

from lab_driver import LabDriver


def test_log_lists_updates_from_batch_and_rewinds_to_selected_one():
    with LabDriver() as driver:
        driver.press("r")
        last_step = driver.timeline.steps
        assert f"{last_step - 199:,} (" in driver.press("t end")
        assert f"Update {last_step - 199:,}" in driver.press("enter")
