"""The audit predicts right updates, and recognizes each known mistake."""

import math

import numpy as np
import pytest
from audit_logs import ALGOS, Row, generate_rows, run_audit, write_trace
from audit_programs import MISTAKES


def find_first_differing_line(rows, other_rows):
    """Return the line number at which two runs from one seed first log different values."""
    pairs = enumerate(zip(rows, other_rows, strict=True), start=2)
    return next(line_number for line_number, (row, other) in pairs if row.q != other.q)


@pytest.mark.parametrize(
    ("algo", "expected_q"),
    [("q-learning", -2.175), ("sarsa", -3.3), ("expected-sarsa", -2.225625)],
)
def test_prediction_matches_hand_computed_update(audit_rows, algo, expected_q):
    values = {("b", 0): -3, ("b", 1): -1.5, ("b", 2): -4, ("b", 3): -2, ("a", 1): -2}
    setup_rows = [
        Row(episode, state, action, 2 * value, "end", True, False, q=value)
        for episode, ((state, action), value) in enumerate(values.items())
    ]

    def audit_last_q(q):
        last_row = Row(5, "a", 1, -1, "b", False, False, q=q, next_action=2)
        rows = [*setup_rows, last_row]
        return audit_rows(rows, algo, with_next_action=True, epsilon=0.1, actions=4)

    assert audit_last_q(expected_q).ok
    result = audit_last_q(-1.0001)
    assert (result.ok, result.line, result.expected) == (False, 7, pytest.approx(expected_q))


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(
    "mistake", ["bootstraps-from-terminal", "cut-off-as-terminal", "missing-old-value"]
)
def test_mistake_is_reported_at_first_affected_line(audit_rows, algo, mistake):
    rows = generate_rows(algo, mistake, q0=1)
    result = audit_rows(rows, algo, q0=1)
    assert result.cause == mistake
    assert result.line == find_first_differing_line(rows, generate_rows(algo, q0=1))
    with np.errstate(over="ignore"):
        float32_rows = generate_rows(algo, mistake, q0=1, dtype=np.float32, noisy_rewards=True)
    assert audit_rows(float32_rows, algo, q0=1, format_number="{:.2f}".format).cause == mistake


@pytest.mark.parametrize("with_next_action", [False, True])
@pytest.mark.parametrize(
    ("stated_algo", "used_algo", "mistakes", "cause"),
    [
        ("sarsa", "q-learning", [], "uses-max"),
        ("expected-sarsa", "q-learning", [], "uses-max"),
        ("q-learning", "sarsa", [], "uses-next-action"),
        ("q-learning", "expected-sarsa", [], "uses-expectation"),
        ("sarsa", "sarsa", ["next-action-not-taken"], "next-action-not-taken"),
    ],
)
def test_wrong_next_value_is_named(
    audit_rows, stated_algo, used_algo, mistakes, cause, with_next_action
):
    rows = generate_rows(used_algo, *mistakes)
    assert audit_rows(rows, stated_algo, with_next_action=with_next_action).cause == cause


def test_arbitrary_next_value_is_named_not_the_max(audit_rows):
    assert audit_rows(generate_rows("sarsa", "next-action-not-taken")).cause == "not-the-max"


@pytest.mark.parametrize(
    "fields", [{}, {"initial_table": "random", "alpha_schedule": "by episode", "run_count": 2}]
)
@pytest.mark.parametrize(
    ("algo", "mistake"),
    [
        ("q-learning", "skips-last-step"),
        ("q-learning", "uses-own-state"),
        ("q-learning", "uses-argmax"),
        ("sarsa", "uses-max"),
        ("sarsa", "cut-off-as-terminal"),
        ("sarsa", "missing-old-value"),
        ("expected-sarsa", "epsilon-not-shared"),
    ],
)
def test_mistake_is_named_with_any_table_and_schedule(audit_program, algo, mistake, fields):
    assert mistake in MISTAKES[algo]
    result = audit_program(algo=algo, mistake=mistake, **fields)
    assert (result.verdict, result.cause) == ("wrong", mistake)


@pytest.mark.parametrize("alpha", [0.1, 0.5])
def test_integer_table_is_named(audit_program, alpha):
    assert "a table of integers" in audit_program(dtype=int, alpha=alpha).message
    result = audit_program("--q0=0", "--alpha-schedule=constant", dtype=int, alpha=alpha)
    assert result.cause == "integer-table"


def test_mistake_is_named_despite_overflow(audit_rows):
    settings = {"gamma": 1, "alpha": 1, "q0": 20}
    with np.errstate(all="ignore"):
        rows = generate_rows(
            "sarsa", "missing-old-value", dtype=np.float32, row_count=3000, **settings
        )
    assert not math.isfinite(rows[-1].q)
    assert audit_rows(rows, "sarsa", **settings).cause == "missing-old-value"


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_q_is_wrong(audit_rows, value):
    rows = generate_rows()
    rows[50].q = value
    assert audit_rows(rows).line == 52


@pytest.mark.parametrize("algo", ["q-learning", "expected-sarsa"])
def test_masked_actions_pass_only_with_masked_option(audit_rows, trace_path, algo):
    rows = generate_rows(algo, q0=9, list_actions=lambda state: [0, 1, 2] if state % 2 else [0, 2])
    result = audit_rows(rows, algo, q0=9)
    assert result.verdict == "cannot tell"
    assert "pass --masked" in result.message
    options = [f"--algo={algo}", "--alpha=0.5", "--gamma=0.9", "--epsilon=0.2", "--q0=9"]
    assert run_audit(write_trace(trace_path, rows), "--masked", *options).ok
    assert not audit_rows(rows, algo, q0=9, actions=3).ok


def test_expectation_may_explore_only_non_greedy_actions(audit_program):
    # The program's ε of 0.3 over all four actions is 0.225 over three.
    assert audit_program("--epsilon=0.225", algo="expected-sarsa").ok
