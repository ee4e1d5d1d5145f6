"""The comparison that the lab screen opens."""

import re

from lab_driver import LabDriver

import tdtui


def test_comparison_shows_grids_and_curves():
    with LabDriver() as driver:
        driver.press("c - - - -")
        driver.wait_for(" 10 seeds × 500 episodes")
        driver.wait_until(lambda: "stops" not in driver.text)
        assert "all 6 moves" in driver.text
        assert "8 moves" in driver.text
        assert "95% band" in driver.text
        assert "Expected SARSA" in driver.press("3")
        assert "Compare" not in driver.press("escape")


def test_comparison_switches_measure_axis_and_rule_family():
    with LabDriver(episodes=20) as driver:
        driver.press("c - - - -")
        for keys, text in (
            ("m m", "mean RMS error, 95% band"),
            ("b", "   step"),
            ("b", "mean RMS error, all episodes"),
            ("tab tab 2 b", "n-step TD n "),
            ("tab 2", "Value iteration"),
        ):
            driver.press(keys)
            driver.wait_for(text.strip())
        assert "up to 1,000 sweeps" in driver.wait_for("at the end")


def test_lab_comparison_stops_at_same_sweep_as_train():
    run = tdtui.Run("corners")
    run.train()
    with LabDriver("corners") as driver:
        driver.press("c")
        assert f" {run.episodes} sweeps" in driver.wait_for("at the end")
        assert re.search("in place|two arrays", driver.text.splitlines()[0])


def test_comparison_ranks_sweep_and_plots_greedy_policy():
    with LabDriver(episodes=20) as driver:
        driver.press("c - - - - t")
        text = driver.wait_for("* has the best greedy value")
        assert "optimal -6.00" in text
        assert "success" in text
        assert "greedy value" not in driver.press("t")
        driver.press("m m m m m m m")
        driver.wait_for("mean success rate")
        driver.press("b b")
        assert "Q-learning α " in driver.wait_for("* has the best success rate")


def test_sweep_includes_current_value_and_ranks_by_plotted_success_rate():
    # Staying on c is worth more than the goal, which only an unfinished learner reaches.
    layout = 'map = "ScG"\n[tiles.c]\nreward = 5\n'
    with LabDriver(layout, episodes=20, gamma=0.9, q0=7) as driver:
        driver.press("c 2 - - - - b b b b")
        text = driver.wait_for("* has the best greedy value")
        assert "Q-learning q0 7 " in text
        assert "q0" not in text.splitlines()[0]
        driver.press("m m m m m m m")
        assert "succeeds more often" not in driver.wait_for("* has the best success rate")


def test_help_explains_columns_and_returns_to_comparison():
    with LabDriver(episodes=20) as driver:
        assert "? help" in driver.press("c - - - -")
        assert "Success rate: how often" in driver.press("?")
        driver.press("escape")
        assert "Compare" in driver.wait_for("95% band")
