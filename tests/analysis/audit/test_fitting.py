"""The audit recovers the settings and schedules that a program used."""

import pytest
from audit_logs import generate_rows


@pytest.mark.parametrize("number_format", ["{!s}", "{:.2f}", "{:g}"])
@pytest.mark.parametrize(
    ("algo", "used_settings"),
    [
        ("q-learning", {"alpha": 0.25}),
        ("sarsa", {"gamma": 0.99}),
        ("q-learning", {"gamma": 1}),
        ("q-learning", {"q0": -7.5}),
        ("expected-sarsa", {"q0": 20}),
        ("expected-sarsa", {"epsilon": 0.05}),
        ("sarsa", {"alpha": 0.1, "gamma": 0.95}),
        ("q-learning", {"alpha": 0.3, "gamma": 0.8, "q0": 2}),
    ],
)
def test_fitted_settings_equal_used_settings(audit_rows, algo, used_settings, number_format):
    rows = generate_rows(algo, **used_settings)
    (explanation,) = audit_rows(rows, algo, format_number=number_format.format).explanations
    assert {cause["cause"]: cause["value"] for cause in explanation} == used_settings


def test_setting_with_stated_value_is_not_a_cause(audit_seed):
    assert audit_seed(710132, "uses-argmax").cause == "uses-argmax"


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"initial_table": "random"}, "initial values of its own"),
        ({"initial_table": "optimistic"}, "Q₀ = 5"),
        ({"alpha_schedule": "1/n"}, "α = 1/n(s,a)"),
        ({"alpha_schedule": "by episode"}, "with the episodes, from about 0.5 to 0.05"),
        ({"alpha_schedule": "by visits"}, "with the visits of (s,a), from about 0.5"),
        ({"alpha_schedule": "by step"}, "with the steps, from about 0.5"),
        ({"algo": "expected-sarsa", "epsilon_schedule": "custom decay"}, "its own schedule for ε"),
    ],
)
def test_unstated_table_or_schedule_passes_with_note(audit_program, fields, note):
    result = audit_program(**fields)
    assert result.ok
    assert note in result.notes[0]
