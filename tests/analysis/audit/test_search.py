"""The search prefers the simplest explanation, and names none without enough evidence."""

import pytest
from audit_logs import Row, generate_rows, run_audit


def collect_names(causes):
    return {cause["cause"] for cause in causes}


def test_mistake_and_setting_are_named_together(audit_rows):
    rows = generate_rows("q-learning", "cut-off-as-terminal", alpha=0.2)
    assert audit_rows(rows).cause == "cut-off-as-terminal+alpha"


def test_cause_refuted_by_one_late_row_is_not_named(audit_rows):
    rows = generate_rows("q-learning", "cut-off-as-terminal", row_count=5000)
    rows[-2].q += 0.37
    result = audit_rows(rows)
    assert not result.ok
    assert result.explanations == []


def test_all_equally_simple_causes_are_listed(audit_rows):
    rows = [Row(0, "a", 0, 2, "end", True, False, q=1), Row(1, "b", 0, 4, "a", False, True, q=2)]
    result = audit_rows(rows, actions=1, alpha_schedule="constant")
    assert (result.line, result.cause) == (3, None)
    # γ = 0 fits too, but a mistake is simpler than a fitted setting.
    assert collect_names(explanation[0] for explanation in result.explanations) == {
        "cut-off-as-terminal",
        "uses-own-state",
        "integer-table",
    }


def test_right_trace_lists_undetectable_mistakes(audit_rows):
    assert audit_rows(generate_rows("sarsa", q0=1), "sarsa", q0=1).unrevealed == []
    assert collect_names(audit_rows(generate_rows()).unrevealed) == {"bootstraps-from-terminal"}
    assert collect_names(audit_rows(generate_rows("sarsa", row_count=1), "sarsa").unrevealed) == {
        "bootstraps-from-terminal",
        "cut-off-as-terminal",
        "uses-max",
        "uses-same-action",
        "next-action-not-taken",
        "missing-old-value",
        "alpha",
        "gamma",
        "uses-own-state",
        "skips-last-step",
    }


@pytest.mark.parametrize(
    ("algo", "second_q", "action_count"), [("q-learning", -1.5, 2), ("expected-sarsa", -1.5225, 4)]
)
def test_short_trace_passes_with_unseen_actions(audit_rows, algo, second_q, action_count):
    # With four actions, Q(a,·) is -1, 0, 0, 0 at the second step.
    rows = [Row(0, "a", 0, -2, "a", False, False, q=q) for q in (-1, second_q)]
    result = audit_rows(rows, algo)
    assert result.ok
    assert result.actions == action_count
    assert audit_rows(rows, algo, actions=1, alpha_schedule="constant").line == 3


def test_long_trace_with_unseen_action_asks_for_action_count(audit_rows):
    rows = [Row(0, "a", 0, -2, "a", False, False, q=-2 + 2 * 0.5**n) for n in range(1, 1000)]
    result = audit_rows(rows)
    assert result.verdict == "cannot tell"
    assert "state --actions" in result.message
    assert audit_rows(rows, actions=2).ok


def test_cause_is_named_despite_unseen_action(audit_rows):
    rows = generate_rows("expected-sarsa", action_count=6, alpha=0.25, q0=-3, row_count=40)
    assert len({row.action for row in rows}) < 6
    result = audit_rows(rows, "expected-sarsa", q0=-3)
    assert (result.cause, result.actions) == ("alpha", 6)


def test_first_visit_mistake_is_distinguished_from_random_table(audit_program):
    assert audit_program(mistake="first-visit-is-reward").cause == "first-visit-is-reward"
    result = audit_program(mistake="first-visit-is-reward", initial_table="random")
    assert "so does setting Q to r" in result.message


@pytest.mark.parametrize("mistake", ["uses-same-action", "chances-do-not-add-up"])
def test_target_mistake_is_distinguished_from_settings(audit_program, mistake):
    assert audit_program(algo="expected-sarsa", mistake=mistake, grid_size=5).cause == mistake


def test_integers_from_other_settings_are_distinguished_from_integer_table(
    audit_program, trace_path
):
    audit_program(alpha=1, gamma=1)
    options = ["--algo=q-learning", "--q0=0", "--alpha-schedule=constant"]
    assert run_audit(trace_path, *options, "--alpha=1", "--gamma=0.9").cause == "gamma"
    assert run_audit(trace_path, *options, "--alpha=0.5", "--gamma=1").cause == "alpha"


@pytest.mark.parametrize(
    "fields",
    [
        {"alpha": 0.1, "rewards": "goal only", "slip": 0.3, "grid_size": 2},  # every q is 0
        # α may have decayed to 0.
        {"alpha_schedule": "by step", "episode_count": 1, "step_limit": 500, "grid_size": 5},
    ],
)
def test_skipped_last_step_is_not_absorbed_by_rounding_or_schedule(audit_program, fields):
    assert "last step" not in audit_program(**fields).message
    result = audit_program(mistake="skips-last-step", **fields)
    assert "not learning from the last step" in result.message


@pytest.mark.parametrize(
    ("seed", "mistake"), [(5355, "uses-max"), (5408, "bootstraps-from-terminal")]
)
def test_schedule_that_absorbs_one_wrong_row_is_inconclusive(audit_seed, seed, mistake):
    result = audit_seed(seed, mistake)
    assert result.revealing_count == 1
    assert result.verdict == "cannot tell"


@pytest.mark.parametrize(
    ("seed", "mistake"),
    [
        *((seed, None) for seed in (6215, 6419, 9209, 20221, 40081, 50509, 52745)),
        *((seed, None) for seed in (60160, 60306, 81075, 83390, 102581, 103903, 402786)),
        *((seed, "discounts-the-difference") for seed in (100382, 201802, 500014, 502973)),
        (7342, "first-visit-is-reward"),
        (9031, "subtracts-future"),
    ],
)
def test_combined_nonparametric_causes_are_inconclusive(audit_seed, seed, mistake):
    assert audit_seed(seed, mistake).verdict == "cannot tell"


@pytest.mark.parametrize(
    ("seed", "mistake"),
    [
        (80795, "subtracts-future"),  # α seems to decay to 0
        (107561, "bootstraps-from-terminal"),  # α seems to rise a little on each last step
        (71846, "gamma"),  # a custom ε compensates for it
        (51726, "missing-old-value"),  # the numbers are so short that they seem rounded
    ],
)
def test_likely_mistake_prevents_pass(audit_seed, seed, mistake):
    result = audit_seed(seed, mistake)
    assert result.revealing_count > 0
    assert "but so does" in result.message


@pytest.mark.parametrize(
    ("seed", "mistake"),
    [
        (700016, "discounts-the-difference"),  # absorbed by a schedule for α
        (700076, "subtracts-step"),  # absorbed by the unknown value of a terminal state
        (710135, "subtracts-future"),  # absorbed by a fitted initial value
    ],
)
def test_cross_validation_names_no_cause_for_unknown_mistake(audit_seed, seed, mistake):
    result = audit_seed(seed, mistake)
    assert (result.verdict, result.explanations) == ("wrong", [])
    assert "no known mistake is confirmed" in result.message
