"""The registry of built-in rules."""

import inspect

import pytest

from tdtui.agent.rule import Rule
from tdtui.agent.rules import RULES, control, dynamic_programming, planning, prediction


def test_every_named_rule_class_is_registered():
    rule_classes = {
        cls
        for module in (control, planning, prediction, dynamic_programming)
        for _, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, Rule) and hasattr(cls, "name")
    }
    assert rule_classes == {type(rule) for rule in RULES.values()}


@pytest.mark.parametrize("algo", RULES)
def test_counterpart_is_another_registered_rule(algo):
    assert RULES[algo].counterpart_name in RULES.keys() - {algo}
