"""Undo restores runs together with their world, and can reach every entry."""

from lab_driver import LabDriver


def test_undo_of_run_from_another_world_restores_that_world():
    with LabDriver() as driver:
        driver.press("r x o")
        driver.type("cliff")
        assert "Pits · episode 100 ends" in driver.press("b")
        assert "Pits" in driver.press("a")


def test_repeated_undo_cycles_through_every_world():
    with LabDriver() as driver:
        for name in ("cliff", "windy", "obstacles"):
            driver.press("n o")
            driver.type(name)
        driver.press("n")
        for expected_name in ("windy", "cliff", "pits", "obstacles"):
            driver.press("X")
            assert driver.lab.world.name == expected_name
