"""The pages and shortcut keys of the rule menus."""

from unittest import mock

from lab_driver import LabDriver

from tdtui.agent.rule import CONTROL, FAMILIES
from tdtui.agent.rules import RULES
from tdtui.agent.rules.control import QLearning
from tdtui.agent.settings import SETTINGS
from tdtui.ui.rule_pages import get_rule_page, get_rules_by_key


class TenthRule(QLearning):
    name = "tenth"
    label = "Tenth rule"


def get_names_by_key(page, rules):
    return {key: rule.name for key, rule in get_rules_by_key(page, rules).items()}


def test_every_rule_has_a_key_on_its_page():
    for rule in RULES.values():
        assert get_rule_page(rule) in FAMILIES
        assert rule in get_rules_by_key(get_rule_page(rule), RULES).values()


def test_new_control_rule_gets_a_letter_and_changes_no_other_key():
    rules = {"tenth": TenthRule(), **RULES}
    assert get_names_by_key(CONTROL, rules) == get_names_by_key(CONTROL, RULES) | {"a": "tenth"}


def test_algorithm_menu_selects_tenth_control_rule():
    algo_setting = SETTINGS["algo"]
    with (
        mock.patch.dict(RULES, tenth=TenthRule()),
        mock.patch.dict(vars(algo_setting), choices=(*algo_setting.choices, "tenth")),
        LabDriver() as driver,
    ):
        assert "a  Tenth rule" in driver.press("A")
        driver.press("a")
        assert driver.lab.timeline.settings.algo == "tenth"
