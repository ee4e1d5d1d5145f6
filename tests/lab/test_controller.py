"""How the controller orders layout edits, dialogs, saves and long jobs that overlap."""

from unittest import mock

import pytest
from lab_driver import LabDriver
from saved_labs import create_trained_lab, save_lab

from tdtui.lab.serialization import load_lab
from tdtui.terminal.capabilities import TerminalCapabilities

MAP = 'map = "S...\\n....\\n..PG"\n'


@pytest.fixture
def layout(tmp_path):
    (tmp_path / "w.toml").write_text(MAP)
    return tmp_path / "w.toml"


def test_last_update_describes_old_world_after_edit(layout):
    layout.write_text(MAP + "slip = 0.2")
    with LabDriver(layout, on_edit="keep-table") as driver:
        driver.press("r u g")
        layout.write_text(MAP.replace("PG", "GP"))
        text = driver.wait_for("Kept the table")
        assert "goal." in text
        assert "fell" not in text
        driver.press("t escape b s")
        driver.type(0.5)
        assert driver.lab.world.rows[2] == "..GP"


def test_layout_reload_waits_until_dialog_closes(layout, monkeypatch):
    with LabDriver(layout) as driver:
        driver.press("r g")
        layout.write_text('map = "SG"\n[agent]\nalgo = "sarsa"')
        watcher = driver.controller.layout_watcher
        read_stamp = mock.Mock(wraps=watcher._read_stamp)
        monkeypatch.setattr(watcher, "_read_stamp", read_stamp)
        driver.wait_until(lambda: read_stamp.call_count > 3)
        assert "Guess the update" in driver.text
        assert driver.lab.world.shape == (3, 4)
        driver.press("escape")
        assert "SARSA · w · episode 100 ends" in driver.wait_for("Relearned")
        assert "Q-learning · w" in driver.press("a")


def test_relearning_pauses_for_dialog_and_then_resumes():
    with LabDriver() as driver:
        driver.timeline.relearn_target = 10**9
        driver.send("z")
        driver.wait_until(lambda: driver.scheduler.job and driver.scheduler.job.is_long_running)
        assert "Paint" in driver.press("i")
        driver.send("escape")
        driver.wait_for("relearning")
        driver.press("escape")
        assert driver.timeline.relearn_target == 0


def test_aborting_job_keeps_queued_settings_change():
    with LabDriver() as driver:
        driver.lab.preferences.batch_size = 10**9
        driver.send("r", "s", *"0.5", "enter", "r")
        assert "α 0.5" in driver.press("escape")


def test_save_error_is_shown_together_with_layout_error(layout):
    with LabDriver(layout) as driver:
        layout.unlink()
        driver.wait_for("last good world")
        driver.press("w w")
        assert "cannot write" in driver.type("/no/such/lab.tdtui")


def test_loaded_lab_warns_when_its_layout_file_changed(layout):
    original_lab = create_trained_lab(3, layout)
    saved_path = save_lab(original_lab, layout.with_suffix(".tdtui"))
    layout.write_text(MAP + "slip = 0.5")
    with LabDriver(load_lab(saved_path)) as driver:
        assert "file differs" in driver.text
        assert "has changed or gone" in driver.press("w c")
        assert driver.timeline.steps == original_lab.timeline.steps


def test_visits_view_shows_digits_in_small_cells_without_colour():
    with LabDriver("four-rooms", capabilities=TerminalCapabilities("none")) as driver:
        row = driver.press("r v v").splitlines()[6][4:37]
        assert sum(character.isdigit() for character in row) >= 5


def test_widgets_repaint_from_stale_report_after_run_advances():
    with LabDriver(algo="dyna-q") as driver:
        driver.press("n space")
        driver.timeline.step()
        driver.controller.on_refresh = lambda: None
        driver.resize(100, 30)
        assert "new Q = " in driver.paint()


def test_keys_work_after_save_queued_behind_aborted_job_fails():
    with LabDriver() as driver:
        driver.lab.preferences.batch_size = 10**9
        driver.send("r", "w", "w", *"/no/such/a.tdtui", "enter", "escape")
        assert "cannot write" in driver.wait_until_idle()
        initial_step = driver.timeline.steps
        driver.press("space")
        assert driver.timeline.steps == initial_step + 1
