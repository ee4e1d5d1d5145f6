"""What a verdict on a one-step rule says, and what it leaves to notes."""

import numpy as np
import pytest

import tdtui
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.audit.rule_check import check_rule

Q_LEARNING = """
def learn(Q, s, a, r, s2, done, lr, discount):
    future = 0 if done else Q[s2].max()
    Q[s, a] += lr * (r + discount * future - Q[s, a])
"""
WITHOUT_BRANCH = Q_LEARNING.replace("0 if done else ", "")
CLEARING = WITHOUT_BRANCH.replace("    future", "    if done: Q[s2] = 0\n    future")


@pytest.fixture
def check_source(tmp_path):
    def check_source(source, algo="q-learning"):
        (tmp_path / "mine.py").write_text(source)
        return check_rule(UserRule.from_file(str(tmp_path / "mine.py")), algo)

    return check_source


@pytest.mark.parametrize(
    ("layout", "q0", "is_equal"),
    [("pits", 0, True), ("pits", 1, False), ("four-by-three", 0, False)],
)
def test_rule_without_terminal_branch_is_right_exactly_when_stated(
    check_source, tmp_path, layout, q0, is_equal
):
    verdict = check_source(WITHOUT_BRANCH)
    assert (verdict.is_right, verdict.cause) == (False, "assumes-zero-terminal")
    assert "--q0 1" in verdict.advice
    runs = [tdtui.Run(layout, algo=algo, q0=q0) for algo in (tmp_path / "mine.py", "q-learning")]
    for run in runs:
        run.train(20)
    assert np.array_equal(runs[0].q, runs[1].q, equal_nan=True) == is_equal


def test_missing_terminal_branch_is_note_beside_other_mistake(check_source):
    verdict = check_source(WITHOUT_BRANCH.replace(".max", ".argmax"))
    assert verdict.cause == "uses-argmax"
    assert "no terminal branch" in verdict.notes[0]


@pytest.mark.parametrize(("method", "cause"), [(".max", None), (".argmax", "uses-argmax")])
def test_write_to_terminal_row_is_note(check_source, method, cause):
    verdict = check_source(CLEARING.replace(".max", method))
    assert verdict.cause == cause
    assert "harmless" in verdict.notes[0]


def test_harmful_write_does_not_hide_mistake(check_source):
    source = Q_LEARNING.replace(".max", ".argmax") + "    Q[s, a - 1] = 0\n"
    verdict = check_source(source)
    assert verdict.cause == "uses-argmax"
    assert "changes more than Q(s,a)" in verdict.message


@pytest.mark.parametrize(
    ("parameters", "cause", "phrases"),
    [
        ("done, discount, lr=0.1", "alpha", ["lr is a setting fixed at 0.1"]),
        ("done, lr=0.5, discount=0.5", "alpha", ["lr is a setting", "discount is a setting"]),
        ("lr, discount, done=False", "unused-default", ["done always has its default, False"]),
    ],
)
def test_default_is_named_as_reason(check_source, parameters, cause, phrases):
    verdict = check_source(Q_LEARNING.replace("done, lr, discount", parameters))
    assert verdict.cause == cause
    assert all(phrase in verdict.message for phrase in phrases)
    assert "remove its default" in verdict.advice


def test_default_with_unusual_name_is_found_by_its_value(check_source):
    source = Q_LEARNING.replace("lr, discount", "discount, speed=0.3").replace("lr", "speed")
    verdict = check_source(source)
    assert "speed is a setting fixed at 0.3" in verdict.message
    assert "rename it alpha" in verdict.advice


def test_code_that_raises_gets_error_and_no_difference(check_source):
    verdict = check_source(Q_LEARNING.replace("future = 0 if done else", "if not done: future ="))
    assert (verdict.cause, verdict.difference) == ("error", None)
    assert "line 4: UnboundLocalError" in verdict.message
