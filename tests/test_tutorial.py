"""Presses the tutorial's keys in the real app, and checks every screen line that it quotes."""

import re
from pathlib import Path

from lab_driver import LabDriver

TUTORIAL = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text()


def collapse_whitespace(text):
    """Replace each run of spaces and panel borders with one space."""
    return " ".join(text.replace("│", " ").split())


def test_tutorial_keys_produce_quoted_screens():
    steps = re.findall(r"```keys\n(.*?)```\s*```screen\n(.*?)```", TUTORIAL, re.DOTALL)
    assert len(steps) == TUTORIAL.count("```keys") >= 9
    with LabDriver() as driver:
        for keys, expected_text in steps:
            driver.press(keys)
            driver.wait_until(lambda: "space stops" not in driver.text, timeout=180)
            screen_text = collapse_whitespace(driver.text)
            for line in expected_text.splitlines():
                assert f"{collapse_whitespace(line)} " in screen_text, driver.text
