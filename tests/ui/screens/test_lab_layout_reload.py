"""The lab screen while its layout file is edited."""

from pathlib import Path

import pytest
from lab_driver import LabDriver
from ui_helpers import OPEN_LAYOUT, WALLED_LAYOUT, has_same_table, train_run, write_open_layout


@pytest.fixture
def layout_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_open_layout(tmp_path)


def save_by_rename(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize("save", [Path.write_text, save_by_rename])
def test_layout_edit_relearns_every_run_to_its_episode(layout_path, save):
    with LabDriver(layout_path, seed=4) as driver:
        driver.press("r a n n a")
        save(layout_path, WALLED_LAYOUT)
        driver.wait_for("Relearned to episode 100")
        assert has_same_table(driver.timeline, train_run(layout_path, 100, seed=4))
        driver.press("a")
        assert has_same_table(driver.timeline, train_run(layout_path, 2, seed=4, algo="sarsa"))


def test_layout_edit_relearns_both_side_by_side_runs(tmp_path):
    layout_path = tmp_path / "w.txt"
    layout_path.write_text("S..\n..G")
    with LabDriver(layout_path) as driver:
        driver.press("| r")
        layout_path.write_text("S...\n...G")
        assert driver.wait_for("Relearned").count("episode 100 ends") == 2


def test_layout_edit_of_alpha_overrides_settings_form(layout_path):
    with LabDriver(layout_path, epsilon=0.3) as driver:
        driver.press("n n s")
        driver.type(0.25)
        assert driver.timeline.settings.alpha == 0.25
        layout_path.write_text(OPEN_LAYOUT.replace("0.5", "0.75"))
        driver.wait_for("Relearned to episode 2")
        assert has_same_table(driver.timeline, train_run(layout_path, 2, epsilon=0.3))


@pytest.mark.parametrize("origin", ["option", "set"])
@pytest.mark.parametrize(
    ("user_settings", "agent_table", "expected"),
    [
        ({"alpha": 0.2, "seed": 3}, "alpha = 0.7", {"alpha": 0.7, "seed": 3}),
        ({"alpha": 0.2}, "alpha = 0.5\ngamma = 0.9", {"alpha": 0.2, "gamma": 0.9}),
        ({"alpha": 0.2}, "", {"alpha": 0.1}),
        ({"epsilon": 0.3}, "alpha = 0.5\nepsilon = 0.1", {"epsilon": 0.1}),
        ({"alpha_power": 0.6}, "alpha = 0.7", {"alpha_schedule": "constant", "alpha_power": 0.6}),
        ({"temperature": 2}, "alpha = 0.5\nepsilon = 0.2", {"exploration": "epsilon-greedy"}),
        ({"lambda": 0.2}, "alpha = 0.5\nlambda_ = 0.4", {"lambda": 0.4}),
        ({"algo": "sarsa"}, 'alpha = 0.5\nalgo = "q-learning"', {"algo": "q-learning"}),
        ({"episodes": 7}, "alpha = 0.5\nepisodes = 9", {"episodes": 9}),
        ({"on_edit": "keep-table"}, 'alpha = 0.5\non_edit = "relearn"', {"on_edit": "relearn"}),
    ],
)
def test_layout_edit_overrides_only_edited_settings(
    layout_path, origin, user_settings, agent_table, expected
):
    options = user_settings
    if origin == "set":
        options = {"overrides": {f"agent.{key}": value for key, value in user_settings.items()}}
    edited_text = OPEN_LAYOUT.replace("alpha = 0.5", agent_table)
    with LabDriver(layout_path, **options) as driver:
        driver.press("n")
        # A later edit of the map alone must not bring the user's value back.
        for text in (edited_text, edited_text.replace("....", "###.")):
            layout_path.write_text(text)
            driver.wait_until(lambda text=text: driver.lab.experiment.source.text == text)
            settings = driver.lab.settings.to_dict()
            assert {key: settings[key] for key in expected} == expected


def test_layout_edit_to_current_value_keeps_runs(layout_path):
    with LabDriver(layout_path, alpha=0.25) as driver:
        driver.press("n space")
        step_count = driver.timeline.steps
        layout_path.write_text(OPEN_LAYOUT.replace("0.5", "0.25"))
        driver.wait_for("The world is the same")
        assert (driver.timeline.steps, driver.timeline.settings.alpha) == (step_count, 0.25)


def test_keep_table_setting_keeps_table_and_marks_edit_on_curve(layout_path):
    with LabDriver(layout_path) as driver:
        driver.press("r s" + " down" * 7 + " right enter")
        expected_table = driver.timeline.learner.q.tolist()
        layout_path.write_text(WALLED_LAYOUT)
        driver.wait_for("Kept the table")
        assert driver.timeline.learner.q.tolist() == expected_table
        assert "┆new map" in driver.press("r")
        layout_path.write_text(OPEN_LAYOUT.replace("....", "....\n...."))
        driver.wait_for("does not fit")
        driver.press("X")
        assert (driver.timeline.episodes, driver.lab.world.shape) == (200, (3, 4))


def test_layout_can_select_keep_table(tmp_path):
    layout_path = tmp_path / "mine.toml"
    layout_path.write_text('map = "S..G"\nagent.on_edit = "keep-table"\n')
    with LabDriver(layout_path) as driver:
        assert "keep-table" in driver.press("r s")
        driver.press("escape")
        layout_path.write_text(layout_path.read_text().replace("S..G", "S.G."))
        driver.wait_for("Kept the table")


def test_invalid_or_deleted_layout_file_keeps_last_good_world(layout_path):
    with LabDriver(layout_path) as driver:
        layout_path.write_text(OPEN_LAYOUT.replace("....", ".?.."))
        assert "^" in driver.wait_for("last good world")
        assert "last good world" in driver.press("r")
        assert driver.timeline.episodes == 100
        layout_path.unlink()
        driver.wait_for("cannot read")
        layout_path.write_text(OPEN_LAYOUT)
        driver.wait_until(lambda: "last good world" not in driver.text)
        assert driver.timeline.episodes == 100
