"""The algorithm menu."""

import re

from lab_driver import LabDriver

from tdtui.agent.rules import RULES


def test_algorithm_menu_lists_every_rule_with_its_target_across_pages():
    with LabDriver() as driver:
        text = driver.press("A")
        assert not re.search(r"TD|Dyna-Q\+|iteration", text)
        text += driver.press("m") + driver.press("escape A p") + driver.press("escape A d")
        assert all(rule.equation.target in text for rule in RULES.values())
