"""The lab screen in worlds that have a transition table and no map."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from lab_driver import LabDriver
from table_cases import COMMUTE, HEADER, format_table_layout
from ui_helpers import find_highlighted_words, has_same_table, train_run

from tdtui.agent.initial_table import InitialTable
from tdtui.lab import archive, export, serialization
from tdtui.lab.state import Lab
from tdtui.world.loader import load_layout

# From a, "far" leads to the last of 60 states. Only a has that action, and only the others "wait".
JUMP = f"{HEADER}a,far,s59,1,-2\na,near,s1,1,-1\n" + "".join(
    f"s{index},near,a,1,-3\ns{index},wait,s{index},1,-5\n" for index in range(1, 60)
)


@pytest.fixture
def table_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "commute.csv"
    path.write_text(COMMUTE)
    return path


def find_row(text, label):
    """Return the words after the state `label`, in its row of the table."""
    return re.search(rf"^ *[@S]? {label} +([^│╭╰\n]*)", text, re.MULTILINE)[1].split()


def test_table_marks_updated_read_and_unavailable_entries_and_pins_updated_row():
    with LabDriver(JUMP, alpha=0.5, gamma=0.5, q0=8) as driver:
        text = driver.press("d 1")
        # The target is -2 + 0.5 × 8, so the new Q is 8 + 0.5 × (2 - 8).
        assert find_row(text, "a") == ["5", "►8", "·"]
        assert find_row(text, "s59") == ["·", "8", "8"]
        assert "@ s59" in text
        assert "s30" not in text
        assert "s = a, a = far (driven) → s59" in text
        assert "Q(s′,·)  near: 8  wait: 8" in text
        assert find_highlighted_words(driver.cells[:17], "updated")[0] == "5"
        assert "inf" not in driver.press("t") + driver.press("escape d g")
        text = driver.press("escape b J J J")
        assert "State s30" in text
        assert find_row(text, "s30") == ["·", "8", "8"]


def test_driving_offers_only_available_actions_and_waits_for_next_action():
    with LabDriver(JUMP, algo="sarsa", alpha=1, gamma=0.5) as driver:
        assert "has only 2 actions" in driver.press("d 3")
        assert "enter takes a = near" in driver.press("right")
        assert "state s1: enter takes a′ = near" in driver.press("enter")
        assert driver.timeline.steps == 0
        driver.press("2 1")
        assert driver.timeline.learner.q[:2].tolist() == [[0, -1, -np.inf], [-np.inf, 0, -5]]


def test_driving_refuses_action_that_adjacent_run_lacks():
    with LabDriver(JUMP) as driver:
        driver.press("space |")
        assert "SARSA is in state a, where wait is unavailable" in driver.press("d 2")
        assert [run.steps for run in driver.lab.visible_timelines] == [1, 0]


def test_entered_values_and_views_skip_unavailable_actions(table_path):
    with LabDriver(table_path) as driver:
        assert "bike" not in driver.press("down enter").split("Set the values")[1].split("╯")[0]
        assert find_row(driver.type(-7), "stop") == ["►-7", "·"]
        assert find_row(driver.press("v"), "stop") == ["►4.000", "·"]
        # The bus is worth 3/4 × -2 + 1/4 × (-1 - 3).
        assert find_row(driver.press("v v"), "home") == ["►-2.500", "-4.000"]
        assert "no tiles to paint" in driver.press("i")
        assert "no layers" in driver.press("]")


def test_many_actions_show_state_values_and_tied_actions():
    with LabDriver("gambler") as driver:
        list(driver.timeline.seek(99 * 40 + 50))
        text = driver.press("space")
        assert find_row(text, "50") == ["0.4000", "50"]
        assert find_row(text, "51") == ["0.4031", "1,", "49"]
        assert "no higher" in text
        assert "inf" not in text


def test_zoom_and_cursor_reach_every_action():
    with LabDriver("gambler", algo="q-learning") as driver:
        assert "max Q" in driver.text
        text = driver.press("z L L L L L")
        assert text.splitlines()[1].split("╭")[0].split()[-1] == "50"
        assert "to 50 of 50 actions" in text


def test_labels_stay_text_and_columns_stay_aligned():
    long_label = "warehouse " * 9
    table = (
        f"{HEADER}[b]x,\x1b[2J,迷路,1,1\n迷路,[/],{long_label}1,1,2\n{long_label}1,[/],[b]x,1,3\n"
    )
    with LabDriver(table, gamma=0.5) as driver:
        texts = [
            driver.press(keys) for keys in ("space", "t", "escape enter", "escape g", "escape")
        ]
        assert all("\x1b" not in text for text in texts)
        assert r"s = [b]x, a = \x1b[2J" in texts[0]
        assert re.search(r"warehouse.*….*1 ", texts[0])
        rows = [[text for text, _ in row] for row in driver.cells[:9]]
        assert len({row.index("·") for row in rows[1:] if "·" in row and "►" not in row}) == 1


@pytest.mark.parametrize("on_edit", ["relearn", "keep-table"])
def test_edit_of_states_actions_or_kind_relearns(table_path, on_edit):
    table_path.write_text("S.G\n")
    edits = [
        COMMUTE,
        COMMUTE + "stop,bike,work,1,-1\n",
        COMMUTE + "stop,walk,park,1,-1\npark,walk,work,1,-1\n",
        "S..G\n",
    ]
    with LabDriver(table_path, on_edit=on_edit) as driver:
        driver.press("n n L")
        for text in edits:
            table_path.write_text(text)
            driver.wait_until(lambda text=text: driver.lab.world.source.text == text)
            assert ("bike" in driver.wait_until_idle()) == ("bike" in text)
            assert has_same_table(driver.timeline, train_run(table_path, 2))


@pytest.mark.parametrize(
    ("text", "is_retained"),
    [
        (COMMUTE.replace("-4", "-1"), True),
        (COMMUTE + "stop,bike,work,1,-1\n", False),
        (COMMUTE.replace("stop", "halt").replace("-4", "-1"), False),
    ],
)
def test_edit_keeps_tables_only_if_entries_mean_the_same(table_path, text, is_retained):
    initial_table = InitialTable.from_values(np.array([[1, 2], [3, np.nan], [np.nan] * 2]), False)
    lab = Lab.from_world(load_layout(table_path), {"on_edit": "keep-table"}, initial_table)
    lab.timeline.step()
    table_path.write_text(text)
    assert lab.reload_world(load_layout(table_path)) == is_retained
    assert (lab.experiment.initial_table is initial_table) == is_retained
    assert lab.timeline.steps == int(is_retained)


def test_edit_of_agent_table_displaces_override(table_path):
    path = table_path.with_suffix(".toml")
    path.write_text(format_table_layout(COMMUTE) + "[agent]\ngamma = 0.9\n")
    lab = Lab.from_world(load_layout(path, {"agent.gamma": 0.5}))
    path.write_text(path.read_text().replace("0.9", "0.8"))
    lab.reload_world(load_layout(path, {"agent.gamma": 0.5}))
    assert lab.settings.gamma == 0.8


def test_saved_lab_restores_driven_run_with_entered_values(table_path):
    with LabDriver(table_path) as driver:
        driver.press("n down enter")
        driver.type(-7)
        driver.press("d 2 d n")
        archive.write_archive(Path("a.tdtui"), serialization.serialize_lab(driver.lab))
    table_path.unlink()
    timeline = serialization.load_lab(Path("a.tdtui")).timeline
    for step in (0, timeline.steps):
        list(timeline.seek(step))
    assert timeline.learner.q.tolist() == driver.timeline.learner.q.tolist()


@pytest.mark.parametrize("layout", ["inventory", "gym:Taxi-v4"])
def test_edit_key_saves_copy_that_keeps_run_and_has_train_command(table_path, monkeypatch, layout):
    with LabDriver(layout) as driver:
        monkeypatch.setattr(driver.app, "run_external_command", lambda command: 0)
        driver.press("space space e")
        driver.type("copy.toml")
        assert driver.timeline.steps == 2
        assert load_layout("copy.toml").model.is_equivalent(load_layout(layout).model)
        assert export.build_train_command(driver.timeline)[2].endswith("copy.toml")


def test_picker_previews_and_opens_table_whose_export_has_labels(table_path):
    with LabDriver() as driver:
        assert "3 states, 2 actions" in driver.press("o c o m m")
        driver.press("enter n w t")
        driver.type("q.csv")
    with Path("q.csv").open() as file:
        assert {"home", "stop"} <= {cell for row in csv.reader(file) for cell in row}
