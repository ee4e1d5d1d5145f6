"""The pages of the help."""

import re

from lab_driver import LabDriver

from tdtui.ui.bindings import COMMAND_BINDINGS

KEY_PATTERN = r"(?m)^│ +(\S+) "


def test_help_opens_on_ten_keys_and_lists_the_others_on_the_next_page():
    with LabDriver() as driver:
        first_page = driver.press("?")
        driver.press("space")
        second_page = driver.wait_for("paint tiles")  # the pane scrolls after a refresh
    first_keys = re.findall(KEY_PATTERN, "\n".join(first_page.splitlines()[2:12]))
    assert first_keys == ["space", "b", "r", "arrows", "enter", "d", "a", "s", "x", "c"]
    assert "a′" in first_page
    assert "Will SARSA?" in first_page
    for binding in COMMAND_BINDINGS:
        entry = f"{binding.key_display} {binding.tooltip}"
        assert (entry in second_page) == (binding.key_display not in first_keys), entry
    assert "paint tiles" not in first_page
