"""Keys that arrive in a burst, or during a long-running job."""

import re

from lab_driver import LabDriver
from ui_helpers import has_same_table

import tdtui


def test_burst_of_keys_is_handled_in_order():
    with LabDriver() as driver:
        driver.send("n", "n", "s", *"0.5", "enter", "n", "A", "3", "space", "a", "space")
        driver.wait_until_idle()
        run = tdtui.Run(tdtui.load("pits"))
        run.train(2)
        run.change(alpha=0.5)
        run.train(1)
        run.step()
        assert has_same_table(driver.timeline, run)
        assert driver.lab.experiment.timelines["expected-sarsa"].steps == 1


def test_long_job_shows_progress_and_only_navigation_key_stops_it():
    with LabDriver() as driver:
        driver.lab.preferences.batch_size = 10**9
        driver.send("r")
        driver.wait_until(lambda: driver.scheduler.job and driver.scheduler.job.is_long_running)
        driver.send("z")
        driver.wait_until(lambda: driver.app.key_queue.is_idle)
        assert re.search(r"1,000,000,000 episodes.* \d+%  esc stops", driver.paint())
        text = driver.press("space")
        assert f"Update {driver.timeline.steps:,}" in text
        assert 0 < driver.timeline.episodes < 10**9
