"""Running the editor, saving the lab, and exporting a run."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from lab_driver import LabDriver
from lab_terminal import open_lab_terminal, press_and_wait, quit_lab
from ui_helpers import OPEN_LAYOUT, write_open_layout

import tdtui
from tdtui.agent.user.templates import render_rule_template
from tdtui.cli.main import main
from tdtui.lab import archive, export, serialization
from tdtui.world.loader import load


@pytest.fixture
def layout_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_open_layout(tmp_path)


def create_editor_command(directory, text):
    """Return the command of an editor that waits for enter, and then writes `text` to its file."""
    script = directory / "an editor"
    lines = [
        "#!/bin/sh",
        r'printf "\033[H\033[2Jediting $2"',
        "read line",
        f'echo {shlex.quote(text)} > "$2"',
    ]
    script.write_text("\n".join(lines))
    script.chmod(0o700)
    return f"{shlex.quote(str(script))} --wait"


def test_builtin_world_is_edited_as_copy(tmp_path):
    editors = {"VISUAL": create_editor_command(tmp_path, 'map = "S..G"'), "EDITOR": "false"}
    with open_lab_terminal(cwd=tmp_path, env=editors, size=(160, 24)) as terminal:
        press_and_wait(terminal, "r", "episode 100 ends")
        press_and_wait(terminal, "e", "This world is built in.")
        press_and_wait(terminal, "enter", f"editing {tmp_path / 'my-pits.toml'}")
        assert terminal.is_restored
        press_and_wait(terminal, "enter", "greedy path: 3 moves")
        terminal.wait_for("episode 100 ends")
        quit_lab(terminal)
    assert load("pits").shape == (5, 5)


def test_missing_editor_is_reported_and_lab_continues(tmp_path):
    (tmp_path / "mine.txt").write_text("S..G\n")
    editors = {"VISUAL": None, "EDITOR": "no-such-editor"}
    with open_lab_terminal(tmp_path / "mine.txt", env=editors) as terminal:
        press_and_wait(terminal, "e", "cannot run no-such-editor")
        press_and_wait(terminal, "space", "Update 1 ")
        quit_lab(terminal)


def test_save_writes_lab_and_asks_before_replacing_file(layout_path):
    with LabDriver() as driver:
        driver.press("r a n space w w enter")
        loaded = serialization.load_lab(Path("pits.tdtui"))
        assert loaded.timeline.last_update == driver.timeline.last_update
        driver.press("w w")
        assert "exists" in driver.type(layout_path)
        driver.press("enter escape")
        assert layout_path.read_text() == OPEN_LAYOUT
        driver.press("w w")
        assert "cannot write" in driver.type("no/such/directory.tdtui")


def test_exports_contain_returns_table_and_screenshot(layout_path):
    with LabDriver() as driver:
        driver.press("r s")
        driver.type(0.5)
        driver.press("r w r enter w t")
        driver.type("q.npy")
        driver.press("w s enter")
        assert "Save the whole lab instead" in driver.press("w c")
    run = tdtui.Run(tdtui.load("pits"))
    run.train(100)
    run.change(alpha=0.5)
    run.train(100)
    rows = np.loadtxt("pits-q-learning-returns.csv", delimiter=",", skiprows=1)
    assert rows.T.tolist() == [list(range(1, 201)), run.returns.tolist(), run.lengths.tolist()]
    assert np.load("q.npy")[3].tolist() == run.q[3].tolist()
    assert "Returns" in "".join(ElementTree.parse("pits-q-learning.svg").getroot().itertext())


@pytest.mark.parametrize("keys", ["r", "n space space"])
def test_train_command_reproduces_table(layout_path, keys):
    unusual_path = layout_path.rename("it's $mine.toml")
    options = {"algo": "q-lambda", "q0": -1.5, "epsilon_decay": 0.9, "epsilon_schedule": "constant"}
    with LabDriver(
        unusual_path, overrides={"slip": 0.1, "title": "a b"}, size=(400, 24), **options
    ) as driver:
        arguments = shlex.split(driver.press(f"{keys} w c").splitlines()[2])
        output = subprocess.check_output([sys.executable, "-m", *arguments, "--json"])
        assert json.loads(output)["q"][0] == driver.timeline.learner.q[:4].tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "policy-iteration", "in_place": True},
        {"algo": "td-lambda", "policy": "optimal"},
        {"algo": "prioritized-sweeping"},
    ],
)
def test_save_and_train_command_reproduce_planning_and_prediction_runs(settings, tmp_path):
    with LabDriver("blocking-maze", **settings) as driver:
        driver.press("r space space")
        archive.write_archive(tmp_path / "a.tdtui", serialization.serialize_lab(driver.lab))
        arguments = export.build_train_command(driver.timeline)
        table = driver.timeline.learner.q
    loaded = serialization.load_lab(tmp_path / "a.tdtui").timeline
    assert loaded.last_update == driver.timeline.last_update
    assert loaded.world.start_step == 1000
    assert main([*arguments[1:], "--table", str(tmp_path / "t.npy")]) == 0, shlex.join(arguments)
    written = np.load(tmp_path / "t.npy").reshape(table.shape)
    assert np.array_equal(written[~np.isnan(written)], table[~np.isnan(written)])


def test_builtin_rule_is_edited_as_copy_that_overwrites_nothing(tmp_path):
    existing_path = tmp_path / "my-sarsa.py"
    existing_path.write_text("# homework")
    edited_rule = render_rule_template("sarsa", "").replace("My SARSA", "Edited rule")
    editors = {"VISUAL": create_editor_command(tmp_path, edited_rule)}
    with open_lab_terminal(
        "--algo", "sarsa", cwd=tmp_path, env=editors, size=(160, 24)
    ) as terminal:
        press_and_wait(terminal, "E", "my-sarsa-2.py")
        press_and_wait(terminal, " ".join("my-sarsa.py") + " enter", "already exists")
        terminal.press("escape")
        terminal.wait_until(lambda: "already exists" not in terminal.text)
        press_and_wait(terminal, "E enter", f"editing {tmp_path / 'my-sarsa-2.py'}")
        press_and_wait(terminal, "enter", "Edited rule · Pits")
        quit_lab(terminal)
    assert existing_path.read_text() == "# homework"


@pytest.mark.parametrize(
    ("algo", "template_label"), [("dyna-q", "Q-learning"), ("n-step-td", "TD(0)")]
)
def test_rule_without_template_offers_closest_one(layout_path, algo, template_label):
    with LabDriver(algo=algo) as driver:
        assert f"To start from {template_label}," in driver.press("E")
        assert "must end in .py" in driver.type("notes.txt")
    assert not Path("notes.txt").exists()
