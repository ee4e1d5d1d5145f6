"""The lab screen with a user's rule: running it, reloading it, and saving it in a lab."""

import re
from pathlib import Path

import pytest
from lab_driver import LabDriver
from saved_labs import edit_saved_json
from ui_helpers import has_same_table, train_run

from tdtui.agent.user.rule import UserRule
from tdtui.agent.user.templates import render_rule_template
from tdtui.lab import serialization

Q_LEARNING_RULE = render_rule_template("q-learning", "")
SARSA_RULE = render_rule_template("sarsa", "")
RULE_WITH_HELPER = "import helpers\n" + Q_LEARNING_RULE.replace("alpha * d", "helpers.ALPHA * d")
HELPER_PATH = Path("helpers.py")
# Appended to a rule, this fails only after some learning.
LATE_ASSERTION = "    assert q[state, action] > -4.5 or terminated\n"


@pytest.fixture
def rule_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path("mine.py")


def create_driver_with_rule(rule_path, rule_text, **options):
    rule_path.write_text(rule_text)
    return LabDriver(algo=UserRule.from_file(str(rule_path)), **options)


def has_reference_table(driver, algo, episode_count, **settings):
    """Return whether the active run's table equals that of the built-in `algo` on pits."""
    return has_same_table(driver.timeline, train_run("pits", episode_count, algo=algo, **settings))


def test_update_panel_shows_executed_lines_with_values(rule_path):
    with create_driver_with_rule(rule_path, Q_LEARNING_RULE) as driver:
        text = driver.press("space")
        assert re.search(r"delta = target - q\[state,(.|\n){0,160} -100 ", text)
        assert "Q (4,0) right: 0 → -10" in text
        assert "Q-learning would give the same" in text
        assert "…" not in text


def test_user_rule_supports_rewind_driving_side_by_side_and_comparison(rule_path):
    with create_driver_with_rule(rule_path, SARSA_RULE) as driver:
        driver.press("r n B space space b b")
        assert has_reference_table(driver, "sarsa", 100)
        assert driver.press("| r").count("greedy path: 8 moves") == 2
        assert "choose the next action" in driver.press("| d up")
        driver.press("d c - - - - - < <")
        driver.wait_for("last 100")
        assert "My SARSA" in driver.text


def test_rule_edit_relearns_and_error_keeps_last_good_run(rule_path):
    with create_driver_with_rule(rule_path, Q_LEARNING_RULE) as driver:
        driver.press("r")
        rule_path.write_text(SARSA_RULE)
        driver.wait_for("Relearned to episode 100")
        assert has_reference_table(driver, "sarsa", 100)
        for text, message in (
            (SARSA_RULE + "  oops(", "mine.py, line 16"),
            (Q_LEARNING_RULE + LATE_ASSERTION, "AssertionError"),
        ):
            rule_path.write_text(text)
            assert "last good rule" in driver.wait_for(message)
            assert has_reference_table(driver, "sarsa", 100)
        assert "It was given state=" in driver.text
        rule_path.write_text(Q_LEARNING_RULE)
        driver.wait_until(
            lambda: (
                "last good" not in driver.text and has_reference_table(driver, "q-learning", 100)
            )
        )


def test_rule_error_stops_play(rule_path):
    with create_driver_with_rule(rule_path, Q_LEARNING_RULE + LATE_ASSERTION) as driver:
        driver.press("+ + + + + + + p")
        assert "p play" in driver.wait_for("line 16: AssertionError")


def test_rule_settings_appear_in_settings_dialog_and_train_command(rule_path):
    text = Q_LEARNING_RULE.replace("gamma):", "gamma, rate=0.3):").replace("alpha * d", "rate * d")
    with create_driver_with_rule(rule_path, text, size=(200, 24)) as driver:
        assert "rate 0.5" in driver.press("s up 0 . 5 enter r")
        assert has_reference_table(driver, "q-learning", 100, alpha=0.5)
        assert re.search(r"--algo=\S*mine.py .*--param=rate=0.5", driver.press("w c"))


def test_run_until_stops_at_first_difference_from_builtin_rule(rule_path):
    with create_driver_with_rule(rule_path, SARSA_RULE) as driver:
        assert "Stopped at a difference from Q-learning" in driver.press("u 1")
        *earlier_updates, last_update = driver.timeline.update_log
        assert last_update.new != last_update.alternatives["q-learning"].new
        assert all(
            update.new == update.alternatives["q-learning"].new for update in earlier_updates
        )


def test_nondeterministic_rule_cannot_step_back(rule_path):
    text = f"import random\n{Q_LEARNING_RULE}    q[state, action] += random.random() / 99\n"
    with create_driver_with_rule(rule_path, text) as driver:
        driver.press("r")
        steps = driver.timeline.steps
        assert "does not repeat itself" in driver.press("b")
        assert driver.timeline.steps == steps


def test_saved_rule_runs_only_after_permission(rule_path):
    text = f"open('ran', 'w').close()\n{Q_LEARNING_RULE}"
    with create_driver_with_rule(rule_path, text) as driver:
        driver.press("r w w enter")
    rule_path.unlink()
    Path("ran").unlink()
    with LabDriver(serialization.load_lab(Path("pits.tdtui"))) as driver:
        assert "open('ran', 'w')" in driver.wait_for("Run mine.py?")
        assert "has not been allowed" in driver.press("n space")
        driver.press("b t escape r")
        assert has_reference_table(driver, "q-learning", 100)
        assert not Path("ran").exists()
        driver.press("A 0 y r")
        assert has_reference_table(driver, "q-learning", 200)
        assert Path("ran").exists()


def test_undo_that_restores_old_rule_warns_that_file_differs(rule_path):
    with create_driver_with_rule(rule_path, Q_LEARNING_RULE) as driver:
        driver.press("n n x")
        rule_path.write_text(SARSA_RULE)
        driver.wait_for("Loaded")
        driver.press("X")
        assert "rule file differs" in driver.wait_for("differs")


def test_helper_edit_relearns_and_restored_run_keeps_old_helper(rule_path):
    HELPER_PATH.write_text("ALPHA = 0.25")
    with create_driver_with_rule(rule_path, RULE_WITH_HELPER) as driver:
        driver.press("n n x n")
        HELPER_PATH.write_text("ALPHA = 0.5")
        driver.wait_for("Relearned to episode 1.")
        assert has_reference_table(driver, "q-learning", 1, alpha=0.5)
        driver.press("X n")
        assert has_reference_table(driver, "q-learning", 3, alpha=0.25)
        assert "rule file differs" in driver.wait_for("differs")


def test_creating_and_fixing_new_helper_reloads_rule(rule_path):
    with create_driver_with_rule(rule_path, Q_LEARNING_RULE) as driver:
        driver.press("n")
        rule_path.write_text(RULE_WITH_HELPER)
        driver.wait_for("No module named 'helpers'")
        HELPER_PATH.write_text("from rates import ALPHA")
        driver.wait_for("No module named 'rates'")
        Path("rates.py").write_text("\nALPHA = 1 / 0")
        driver.wait_for("rates.py, line 2: ZeroDivisionError")
        Path("rates.py").write_text("ALPHA = 1 / 2")
        driver.wait_for("Relearned to episode 1.")
        assert has_reference_table(driver, "q-learning", 1, alpha=0.5)


def save_lab_with_helper(rule_path, helper_text):
    HELPER_PATH.write_text(helper_text)
    with create_driver_with_rule(rule_path, RULE_WITH_HELPER) as driver:
        driver.press("n n w w enter")
    return Path("pits.tdtui")


def test_permission_prompt_shows_saved_helper(rule_path):
    path = save_lab_with_helper(rule_path, "ALPHA = 0.25")
    HELPER_PATH.write_text("ALPHA = 0.5")
    with LabDriver(serialization.load_lab(path), size=(80, 40)) as driver:
        text = driver.wait_for("Run mine.py?")
        assert "followed by 1 file" in text
        assert re.search(r"Imported file helpers.py:(.|\n)*ALPHA = 0.25", text)


@pytest.mark.parametrize("helper_on_disk", [None, "open('ran', 'w').close()\nALPHA = 0.5"])
def test_saved_helper_runs_only_after_permission(rule_path, helper_on_disk):
    path = save_lab_with_helper(rule_path, "open('ran', 'w').close()\nALPHA = 0.25")
    Path("ran").unlink()
    HELPER_PATH.unlink()
    if helper_on_disk:
        HELPER_PATH.write_text(helper_on_disk)
    with LabDriver(serialization.load_lab(path)) as driver:
        driver.wait_for("Run mine.py?")
        assert "has not been allowed" in driver.press("n space")
        driver.press("b B w c")
        assert not Path("ran").exists()
        driver.press("A 0 y B")
        assert has_reference_table(driver, "q-learning", 1, alpha=0.25)
        assert "rule file differs" in driver.press("n n")
        assert has_reference_table(driver, "q-learning", 3, alpha=0.25)


def convert_to_format_3(content):
    content["version"] = 3
    del content["experiment"]["rule"]["helpers"]
    del content["experiment"]["runs"][0]["anchors"]


def test_format_3_lab_reads_helper_beside_rule(rule_path):
    path = save_lab_with_helper(rule_path, "ALPHA = 0.25")
    edit_saved_json(path, convert_to_format_3)
    with LabDriver(serialization.load_lab(path)) as driver:
        driver.wait_for("Run mine.py?")
        driver.press("y B n n")
        assert has_reference_table(driver, "q-learning", 3, alpha=0.25)


def test_format_3_lab_with_changed_helper_keeps_stored_table(rule_path):
    path = save_lab_with_helper(rule_path, "ALPHA = 0.25")
    edit_saved_json(path, convert_to_format_3)
    HELPER_PATH.write_text("ALPHA = 0.5")
    with LabDriver(serialization.load_lab(path)) as driver:
        driver.wait_for("Run mine.py?")
        assert "replays differently" in driver.press("y b")
        driver.press("space b")
        assert has_reference_table(driver, "q-learning", 2, alpha=0.25)


def test_layout_edit_overrides_rule_setting_of_same_name(rule_path):
    layout_path = Path("world.toml")
    layout_path.write_text('map = "S.G"\n[agent]\n')
    rule_path.write_text(Q_LEARNING_RULE.replace("gamma):", "gamma, lambda_=0.3):"))
    with LabDriver(
        layout_path, algo=UserRule.from_file(str(rule_path)), **{"lambda": 0.4}
    ) as driver:
        layout_path.write_text(layout_path.read_text() + "lambda = 0.6\n")
        driver.wait_for("Loaded")
        assert driver.timeline.settings.to_dict()["lambda"] == 0.6
