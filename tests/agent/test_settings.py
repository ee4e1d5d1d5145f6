"""The `Setting` records, and which of them a run uses."""

import pytest

from tdtui.agent.settings import SETTINGS, Settings

ALWAYS_USED = {"algo", "gamma", "q0", "on_edit"}
SAMPLING = {"seed", "episodes", "max_steps", "alpha_schedule"}
EPSILON_GREEDY = {"exploration", "epsilon", "epsilon_schedule"}


@pytest.mark.parametrize(
    ("changes", "expected_keys"),
    [
        ({}, {*SAMPLING, *EPSILON_GREEDY, "alpha"}),
        (
            {"alpha_power": 0.7, "epsilon_decay": 0.9},
            {*SAMPLING, *EPSILON_GREEDY, "alpha_power", "epsilon_decay", "epsilon_min"},
        ),
        (
            {"algo": "dyna-q-plus", "temperature": 2},
            {*SAMPLING, "alpha", "exploration", "temperature", "planning_steps", "kappa"},
        ),
        ({"algo": "td-lambda"}, {*SAMPLING, "alpha", "policy", "lambda"}),
        ({"algo": "policy-evaluation"}, {"sweeps", "policy", "in_place"}),
        ({"algo": "policy-iteration"}, {"sweeps", "in_place", "theta", "evaluation_sweeps"}),
    ],
)
def test_uses_setting_follows_rule_and_schedules(changes, expected_keys):
    settings = Settings().with_changes(changes)
    assert {key for key in SETTINGS if settings.uses_setting(key)} == ALWAYS_USED | expected_keys


@pytest.mark.parametrize("key", SETTINGS)
def test_default_and_sweep_values_are_valid(key):
    setting = SETTINGS[key]
    assert Settings().get_value(setting) == setting.default
    for value in (setting.default, *setting.sweep_values):
        assert setting.validate(value) == value
