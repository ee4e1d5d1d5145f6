"""The lab screen's navigation, driving, run and view keys."""

import re

import pytest
from lab_driver import LabDriver
from ui_helpers import has_same_table, train_run

from tdtui.agent.rules import RULES
from tdtui.world.loader import list_builtin_names


def test_each_algorithm_keeps_its_own_run():
    with LabDriver() as driver:
        assert "greedy path: 6 moves" in driver.press("r r r")
        assert "SARSA · Pits · episode 1," in driver.press("a")
        assert "greedy path: 8 moves" in driver.press("r r r")
        assert "greedy path: 6 moves" in driver.press("a")
        run = train_run("pits", 300)
        assert has_same_table(driver.timeline, run)


def test_stepping_back_restores_identical_screen():
    with LabDriver("frozenlake", size=(80, 24)) as driver:
        screens = [driver.press("r n")]
        screens += [driver.press("space") for _ in range(5)]
        assert [driver.press("b") for _ in range(5)] == screens[-2::-1]
        assert driver.press("n B") == screens[0]


def test_reset_and_seed_change_can_be_undone():
    with LabDriver() as driver:
        driver.press("r")
        steps = driver.timeline.steps
        assert "episode 1, step 0" in driver.press("x x")
        driver.press("b")
        assert driver.timeline.steps == steps
        driver.press("s down down down down")
        assert "seed 7" in driver.type(7)
        driver.press("n X")
        assert (driver.timeline.steps, driver.timeline.settings.seed) == (steps, 0)
        driver.press("X")
        assert (driver.timeline.episodes, driver.timeline.settings.seed) == (1, 7)


def test_play_runs_at_selected_speed_until_paused():
    with LabDriver() as driver:
        assert "at 300 a second" in driver.press("p + + + + -")
        driver.wait_until(lambda: driver.timeline.steps > 60)
        driver.press("p")
        steps = driver.timeline.steps
        assert f"Update {steps:,} " in driver.press("z z")
        assert driver.timeline.steps == steps


def test_keypad_drives_diagonal_moves():
    with LabDriver("windy-king") as driver:
        assert "(3,0) down-right (driven) → (4,1)" in driver.press("d 3")
    with LabDriver() as driver:
        assert "no move down-right" in driver.press("d 3")


def test_custom_move_list_is_driven_and_displayed_by_name():
    with LabDriver("S.G\n", overrides={"moves": ["stay", "right"]}) as driver:
        assert "(0,0) right (driven)" in driver.press("d right")
        assert "(0,1) stay (driven)" in driver.press("5")
        assert "no move up" in driver.press("up")
        text = driver.press("d left")
        assert re.search("[○●] stay", text)
        assert re.search("[→►] right", text)


def test_side_by_side_keys_apply_to_both_runs():
    with LabDriver("cliff") as driver:
        text = driver.press("r | r r space b")
        assert re.search(r"Q-learning  episode 300 .* SARSA  episode 300 ", text)
        assert re.search(r"path: 13 moves .* path: 17 moves", text)
        for timeline in driver.lab.visible_timelines:
            run = train_run("cliff", 300, algo=timeline.settings.algo)
            assert has_same_table(timeline, run)
        assert driver.press("x").count("episode 1, step 0") == 2
        assert driver.press("X").count("episode 300 ends") == 2
        assert "Expected SARSA  episode 300 ends" in driver.press("A 3")
        assert "Expected SARSA · Cliff" in driver.press("|")


def test_side_by_side_shows_sample_backup_and_expected_backup():
    with LabDriver("four-by-three", algo="value-iteration") as driver:
        text = driver.press("| n space")
        assert "target = r + γ max Q(s′,·)" in text
        assert "V(s) ← max Σ p" in text
        assert driver.lab.visible_timelines[1].steps == 12
        driver.press("d right")
        assert driver.lab.visible_timelines[0].last_update.how == "driven"


def test_prediction_shows_state_values_policy_and_error_but_no_control_terms():
    layout = 'map = "L..S..R"\nmoves = ["left", "right"]\nstep_reward = 0\n'
    layout += "tiles = {L = {ends = true, reward = -1}, R = {ends = true, reward = 1}}\n"
    with LabDriver(layout, algo="td", epsilon=0.9) as driver:
        screens = [driver.press("n") for _ in range(8)] + [driver.press("r"), driver.press("t")]
        assert any("the end." in text for text in screens)
        assert not re.search(r"pit|fell|falls|ε|greedy", "".join(screens))
        text = driver.press("escape space")
        assert "RMS error" in text
        assert "V of the random policy" in text
        assert "new V = " in text
        assert "epsilon" not in driver.press("s")
        assert "policy" in driver.text
        assert "V of the optimal policy" in driver.press("right enter")
        assert "no policy drawn" in driver.press("s right enter")
        assert "MC prediction" in driver.press("a").splitlines()[0]


def test_hide_answers_hides_exact_values_and_description():
    with LabDriver() as driver:
        text = driver.press("P up")
        assert not re.search(r"optimal|6 moves|-5|best", text)
        assert "Will SARSA" not in driver.press("?")
        assert "Visits" in driver.press("escape v")
        assert "(optimal: 6)" in driver.press("P")


def test_large_world_is_solved_in_background():
    with LabDriver(overrides={"map": ["S" + "." * 29, *["." * 30] * 28, "." * 29 + "G"]}) as driver:
        assert "(optimal" not in driver.press("space")
        driver.wait_for("(optimal: 58)")


def test_algorithm_menu_reaches_every_rule():
    selected_rules = set()
    with LabDriver() as driver:
        for keys in [*"123456789", "m 2", "m 3", "p 1", "p 2", "p 3", "p 4", "d 1", "d 2", "d 3"]:
            driver.press(f"A {keys}")
            selected_rules.add(driver.timeline.settings.algo)
    assert selected_rules == set(RULES)


SAMPLE_RULES = [
    *("q-learning", "n-step-sarsa", "sarsa-lambda"),
    *("dyna-q-plus", "td-lambda", "value-iteration"),
]


@pytest.mark.parametrize("layout", list_builtin_names())
def test_nothing_is_clipped_at_80_by_24(layout):
    uses_all_rules = layout in ("cliff", "frozenlake", "windy-king", "noisy", "coins")
    with LabDriver(layout, max_steps=200) as driver:
        screens = [driver.text]
        for algo in RULES if uses_all_rules else SAMPLE_RULES:
            driver.run_action(f"switch_algorithm({algo!r})")
            driver.send("n", "n", "n")
            driver.wait_until_idle()  # a key would interrupt a slow episode
            assert driver.timeline.settings.algo == algo
            screens += [driver.press("space") for _ in range(4)] + [driver.press("n")]
            assert re.search(r"new [QV] = |No update|π\(s\) = ", screens[-1])
        for screen in screens:
            assert not re.search(r"\S…", screen.split("\n", 1)[1]), screen
