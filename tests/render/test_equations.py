"""The rendered arithmetic is parsed back from its text, and checked with exact fractions."""

import re
from decimal import Decimal
from fractions import Fraction
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tdtui
from tdtui.agent.backup import Backup, compute_td_target
from tdtui.agent.rules import RULES
from tdtui.render.equations import render_backup_arithmetic, render_target_inputs
from tdtui.render.palette import get_palette
from tdtui.render.text import to_rich_text

MIN_PANEL_WIDTH = 36
NUMBER_PATTERN = r"[\d.]+(?:e-?\d+)?"

table_values = st.floats(-1000, 1000).filter(lambda value: value == 0 or abs(value) > 1e-30)


def render_plain_lines(backup, width=40):
    return to_rich_text(render_backup_arithmetic(backup, width, get_palette())).plain.splitlines()


def make_backup(old, reward, gamma, next_value, alpha):
    target = compute_td_target(reward, gamma, next_value, False, 0, 0)
    delta = target.value - old
    return Backup(0, 0, target, old, delta, alpha, old + alpha * delta, 1.0, 0)


def evaluate_exactly(expression, delta):
    """Evaluate a rendered `expression` with fractions, substituting the text `delta` for δ."""
    source = expression.replace("δ", f"({delta})").replace("×", "*").replace("−", "-")
    return eval(re.sub(NUMBER_PATTERN, r"Fraction('\g<0>')", source), {"Fraction": Fraction})


def find_last_digit_unit(texts):
    """Return the value of one unit in the finest digit of the nonzero numbers in `texts`."""
    numbers = map(Decimal, re.findall(NUMBER_PATTERN, " ".join(texts)))
    units = [Fraction(10) ** number.as_tuple().exponent for number in numbers if number]
    return min(units, default=1)


def assert_arithmetic_is_correct(lines, backup):
    """Assert that each equation holds as printed, and that its result is that of `backup`."""
    assert "≈" not in lines[0], backup
    expressions, results = zip(*(f" {line}".split(" = ")[1:] for line in lines), strict=True)
    results = [result.strip() for result in results]
    _, delta_expression, _ = expressions
    _, delta_result, _ = results
    unit = find_last_digit_unit([*results, delta_expression])
    for expression, result in zip(expressions, results, strict=True):
        assert abs(evaluate_exactly(expression, delta_result) - Fraction(result)) <= unit / 2, lines
    expected_results = backup.target.value, backup.delta, backup.new
    for result, expected in zip(results, expected_results, strict=True):
        assert abs(Fraction(result) - Fraction(expected)) <= unit, lines


def test_backup_arithmetic_shows_every_operand():
    lines = render_plain_lines(
        make_backup(old=-2, reward=-1, gamma=0.9, next_value=-1.5, alpha=0.5)
    )
    assert [" ".join(line.split()) for line in lines] == [
        "= -1 + 0.9×(-1.500) = -2.350",
        "δ = -2.350 − (-2.000) = -0.350",
        "new Q = -2.000 + 0.5×(-0.350) = -2.175",
    ]


@pytest.mark.parametrize("layout", ["pits", "cliff", "frozenlake", "noisy", "dyna-maze"])
@pytest.mark.parametrize("algo", [name for name, rule in RULES.items() if rule.is_sample_based])
def test_backup_arithmetic_of_real_run_is_correct_and_fits_panel(layout, algo):
    q0 = 1 if algo == "prioritized-sweeping" else 0  # it updates nothing until a TD error occurs
    run = tdtui.Run(tdtui.load(layout), algo=algo, max_steps=300, q0=q0)
    run.train(20)
    main_backups = (run.step().main_backup for _ in range(400))
    backups = list(islice(filter(None, main_backups), 100))
    assert backups
    for backup in backups:
        lines = render_plain_lines(backup, MIN_PANEL_WIDTH)
        assert max(map(len, lines)) <= MIN_PANEL_WIDTH
        assert_arithmetic_is_correct(lines, backup)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    old=table_values,
    reward=table_values,
    gamma=st.floats(0, 1),
    next_value=table_values,
    alpha=st.floats(0, 1),
    scale=st.sampled_from([1e-40, 1, 1e9]),
)
def test_backup_arithmetic_with_equals_signs_is_correct(
    old, reward, gamma, next_value, alpha, scale
):
    backup = make_backup(old * scale, reward * scale, gamma, next_value * scale, alpha)
    lines = render_plain_lines(backup, 60)
    if "≈" not in lines[0]:
        assert_arithmetic_is_correct(lines, backup)


@pytest.mark.parametrize("algo", ["q-learning", "expected-sarsa"])
@pytest.mark.parametrize("layout", ["dyna-maze", "windy-king"])
@pytest.mark.parametrize("q0", [0.0245, -123.456, -1.234e-7])
def test_next_values_stay_on_one_line(algo, layout, q0):
    run = tdtui.Run(layout, algo=algo, q0=q0)
    arguments = run.step(), run.settings.rule, run.world, MIN_PANEL_WIDTH, get_palette()
    (line,) = render_target_inputs(*arguments)
    assert to_rich_text([line]).plain.startswith("Q(s′,")
    assert sum(segment.cell_length for segment in line) <= MIN_PANEL_WIDTH


def test_backup_arithmetic_shows_small_reward():
    lines = render_plain_lines(make_backup(19.9, 0.005, 0.95, 19.9, 0.1), width=44)
    assert "= 0.005 + 0.95×" in lines[0]
