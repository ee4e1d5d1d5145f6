"""Text from users that looks like markup is shown literally on every screen and in every dialog."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from lab_driver import LabDriver
from textual.widgets import Static
from ui_helpers import OPEN_LAYOUT, write_open_layout

from tdtui.agent.user.rule import UserRule
from tdtui.lab import serialization

RULE_TEMPLATE = """{docstring!r}


def update(q, state, action, reward, next_state, alpha, bonus=0.0):
    assert bonus < 1, {message!r}
    q[state][action] += alpha * (reward + max(q[next_state]) - q[state][action])
"""
LAYOUT_TEMPLATE = """title = {title}
description = {description}
map = "Sk.G"

[tiles.k]
name = {tile_name}
once = true
"""


@pytest.fixture(params=["[lr=1/n]", "[/b]", "Q[s][a]", "[b]$x\\"])
def text(request):
    return request.param


@pytest.fixture
def file_stem(text):
    return text.replace("/", "")


@pytest.fixture
def driver(text, file_stem, tmp_path, monkeypatch):
    """The driver of a lab whose rule, layout, tile and file names all contain `text`."""
    monkeypatch.chdir(tmp_path)
    rule_path, layout_path = Path(f"{file_stem}.py"), Path(f"{file_stem}.toml")
    rule_path.write_text(RULE_TEMPLATE.format(docstring=f"rule {text}", message=f"error {text}"))
    values = {"title": f"title {text}", "description": f"about {text}", "tile_name": f"t {text}"}
    quoted_values = {key: json.dumps(value) for key, value in values.items()}
    layout_path.write_text(LAYOUT_TEMPLATE.format(**quoted_values))
    rule = UserRule.from_file(str(rule_path))
    with LabDriver(str(layout_path), size=(150, 44), algo=rule) as lab_driver:
        yield lab_driver


def assert_shows(screen_text, *expected_texts):
    for expected in expected_texts:
        assert expected in screen_text, screen_text


def type_text(driver, text):
    driver.send(*("space" if character == " " else character for character in text))
    return driver.wait_until_idle()


def test_command_palette_shows_finds_and_runs_rule_label(driver, text):
    driver.press("A 1 :")
    driver.wait_for(f"algorithm: rule {text}", timeout=5)
    type_text(driver, f"rule {text}")
    driver.wait_until(
        lambda: "world: " not in driver.text and "algorithm: SARSA" not in driver.text
    )
    assert driver.paint().count(f"rule {text}") == 2
    driver.press("enter")
    driver.wait_for(f"rule {text} · title {text}", timeout=5)


def test_command_palette_lists_rule_that_has_built_in_label(tmp_path):
    rule_path = tmp_path / "mine.py"
    rule_path.write_text(RULE_TEMPLATE.format(docstring="Q-learning", message=""))
    with LabDriver(algo=UserRule.from_file(str(rule_path))) as driver:
        driver.press(":")
        type_text(driver, "algorithm: Q-learning")
        assert driver.wait_for("algorithm: Q-learning").count("algorithm: Q-learning") == 3


def test_screens_and_dialogs_show_user_text_literally(driver, text, file_stem):
    assert_shows(driver.text, f"rule {text}", f"title {text}", f"about {text}")
    assert_shows(driver.press("w c"), f"{file_stem}.toml", f"{file_stem}.py")
    assert_shows(driver.press("escape d right d"), f"holding t {text}", "q[state][action] +=")
    assert_shows(driver.press("|"), f"rule {text}")
    assert_shows(driver.press("| A"), f"0  rule {text}")
    assert_shows(driver.press("0 t"), "Recent updates")
    driver.press("escape ? end")
    driver.wait_for(f"about {text}", timeout=5)
    assert_shows(driver.press("escape i"), f"Paint · {file_stem}", f"t {text}")
    assert_shows(driver.press("escape w"), f"{file_stem}.tdtui")

    driver.press("escape o")
    assert_shows(
        type_text(driver, file_stem), f"{file_stem}.toml", f"title {text}", f"about {text}"
    )
    assert_shows(type_text(driver, text), f"{file_stem}{text}")

    # Typed text, and the error messages that quote it.
    for keys in ("escape s", "escape u n"):
        driver.press(keys)
        assert driver.type(text).count(text.rstrip("\\")) >= 3, driver.text
    driver.press("escape w w")
    assert_shows(driver.type(f"{file_stem}.toml"), "Replace?")
    dialog_text = str(
        driver.app.screen.query_one(Static).render()
    )  # on screen, the path is wrapped
    assert_shows(dialog_text, f"{file_stem}.toml exists")
    driver.press("escape w s")
    assert_shows(driver.type(f"{file_stem}.svg"), f"{file_stem}.svg")
    assert text in Path(f"{file_stem}.svg").read_text()

    Path(f"{file_stem}-new.txt").write_text("S%G\n")
    driver.press("o")
    assert_shows(driver.type(f"{file_stem}-new.txt"), f"Open · {file_stem}-new")

    driver.press("escape A 1 g")
    assert_shows(driver.text, "Guess the update")
    driver.press("escape A 0 s up")
    assert_shows(driver.text, "bonus = ")
    driver.type("2")
    assert_shows(driver.press("space"), f"{file_stem}.py, line 5", f"error {text}")


def test_compare_screen_shows_user_text_literally(driver, text):
    driver.press("c - - - - - < <")
    screen_text = driver.wait_for("last ")
    assert_shows(screen_text, f"Compare · title {text}", f"0 rule {text}")
    assert screen_text.count(f"rule {text}") >= 2


def test_permission_dialog_shows_user_text_literally(driver, text, file_stem):
    driver.press("w w enter")
    with LabDriver(serialization.load_lab(Path(f"{file_stem}.tdtui"))) as reopened:
        assert_shows(reopened.wait_for("Run "), f"Run {file_stem}.py?", f"rule {text}")


def test_control_characters_and_wide_characters_are_shown_safely(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layout_path = write_open_layout(tmp_path)
    unusual_path = layout_path.with_name("[red]a[\\b]\x1b[2J.toml")
    unusual_path.write_text(
        OPEN_LAYOUT.replace('"Mine"', '"[b]迷路\\u001b[31m"\ndescription = "[/x] \\u0007"')
    )
    with LabDriver(unusual_path) as driver:
        assert "[b]迷路\\x1b[31m" in driver.text
        assert "[/x] \\x07" in driver.text
        for keys in ("?", "escape o end", "escape i", "escape w", "s", "enter", "w c"):
            assert driver.press(keys).replace("\n", "").isprintable()
            assert {len(row) for row in driver.cells} == {80}
    ElementTree.parse(next(layout_path.parent.glob("*.svg")))
