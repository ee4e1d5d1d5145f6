"""A user's rule computes what Python computes, whether or not it is compiled."""

import operator
import random
import re
import sys
import warnings

import numpy as np
import pytest
from rule_bodies import generate_statement, get_line_number, render_rule

import tdtui
from tdtui.agent.user import operations
from tdtui.agent.user.rule import InterpretedWarning

HEADER = """\
import math
import numpy as np
def update(q, visits, state, action, reward, next_state, terminated, alpha, gamma):
    target = reward if terminated else reward + gamma * max(q[next_state])
"""
FIRST_LINE = HEADER.count("\n") + 1
UPDATE = "    q[state, action] += alpha * (target - q[state, action])\n"
NEGATIVE_POWER = "    alpha = int(visits[state, action]) ** -1\n"
INVERTED_FLAG = "    target = reward + gamma * max(q[next_state]) * ~terminated\n"
SLIPPERY_KING = tdtui.load("pits", {"moves": 8, "slip": 0.1})


@pytest.fixture(autouse=True)
def disable_automatic_compilation(monkeypatch):
    monkeypatch.setattr("tdtui.agent.training.should_compile", lambda *_: False)


@pytest.fixture
def write_rule(tmp_path):
    def write_rule(text):
        path = tmp_path / "mine.py"
        path.write_text(text)
        return path

    return write_rule


def compile_run(run):
    """Compile now. Return the warning that says why the rule is interpreted, or ""."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        run._learner.compile()
    return "".join(str(warning.message) for warning in caught)


def get_outcome(run, episodes):
    """Return the table and the returns after training, or the error."""
    try:
        run.train(episodes)
    except tdtui.InputError as error:
        return str(error)
    return run.q.tolist(), run.returns.tolist()


def get_outcome_by_stepping(run, episodes):
    """Like `get_outcome`, with single steps, which are always interpreted."""
    try:
        while run.episodes < episodes:
            run.step()
    except tdtui.InputError as error:
        return str(error)
    return run.q.tolist(), run.returns.tolist()


def check_generated_rule(write_rule, seed, case_count):
    """Compare both speeds on generated statements. Return how many of them were compiled."""
    rng = random.Random(seed)
    statements = [generate_statement(rng) for _ in range(case_count)]
    cases_by_line = {get_line_number(case): case for case in range(case_count)}
    while True:
        run = tdtui.Run(SLIPPERY_KING, algo=write_rule(render_rule(statements)), max_steps=15)
        if not (reason := compile_run(run)):
            break
        refused_case = cases_by_line.pop(int(re.search(r"\(line (\d+): ", reason)[1]))
        statements[refused_case] = "pass"

    rule = run.settings.rule
    for case in cases_by_line.values():
        compiled, stepped = (
            tdtui.Run(SLIPPERY_KING, algo=rule, case=case, max_steps=15, seed=seed) for _ in "ab"
        )
        assert compiled._learner.is_compiled
        # Neither a trial nor earlier steps in the interpreter may cover up a difference.
        compiled._learner.kernel.compiled.verified_steps = sys.maxsize
        assert get_outcome(compiled, 8) == get_outcome_by_stepping(stepped, 8), statements[case]
    return len(cases_by_line)


@pytest.mark.parametrize("seed", range(3))
def test_generated_rule_gives_equal_tables_or_same_error(write_rule, seed):
    assert check_generated_rule(write_rule, seed, case_count=10) >= 3


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (INVERTED_FLAG, "~ of bool is not compiled"),
        ("    target += (q[state, 0] > 0) + (q[state, 1] < 0)\n", r"\+ of bool and bool"),
        ("    target += (2**62 + state) * 4 % 7\n", r"an integer of 2\*\*53"),
        ("    target += np.random.default_rng(0).random()\n", "Numba cannot|attribute random"),
        ("    target += np.float32(0.1)\n", "float32 of float"),
        ("    while target > 0: target -= 1\n", "a while loop"),
        ("    target += sum(value for value in q[state]) / 99\n", "generators"),
        ("    del gamma\n", "del is not"),
    ],
)
def test_unlisted_operation_is_interpreted_and_its_line_is_named(write_rule, lines, reason):
    path = write_rule(HEADER + lines + UPDATE)
    run = tdtui.Run("pits", algo=path)
    assert re.search(rf"\(line {FIRST_LINE}: .*({reason})", compile_run(run))
    assert get_outcome(run, 5) == get_outcome_by_stepping(tdtui.Run("pits", algo=path), 5)


def test_unassigned_variable_raises_with_its_line(write_rule):
    lines = "    if not terminated:\n        bonus = 0.5\n    target += bonus\n"
    path = write_rule(HEADER + lines + UPDATE)
    assert f"line {FIRST_LINE + 2}: bonus may be read before" in compile_run(
        tdtui.Run("pits", algo=path)
    )
    with pytest.raises(tdtui.InputError, match=f"line {FIRST_LINE + 2}: UnboundLocalError"):
        tdtui.compare("cliff", 60, algo=path, episodes=200)


def test_negative_integer_power_gives_the_visit_count_schedule(write_rule):
    path = write_rule(HEADER + NEGATIVE_POWER + UPDATE)
    with pytest.warns(InterpretedWarning, match=rf"line {FIRST_LINE}: \*\* has operands"):
        (mine,) = tdtui.compare("pits", 26, algo=path, episodes=400, exact=False)
    (built_in,) = tdtui.compare(
        "pits", 26, algo="q-learning", alpha_power=1, episodes=400, exact=False
    )
    assert mine.mean_return == built_in.mean_return


def test_interleaved_seeds_continue_in_the_interpreter_after_a_late_division_by_zero(write_rule):
    """NumPy's floats divide by zero without raising, so the rule is Q-learning."""
    lines = "    if state == 4 and reward == -1 and q[state, action] < -3:\n"
    lines += "        alpha = min(alpha, 1 / (0 * q[0, 0] ** 2))\n"
    settings = {"episodes": 4500, "exact": False, "epsilon": 0.3}
    (mine,) = tdtui.compare("pits", 24, algo=write_rule(HEADER + lines + UPDATE), **settings)
    (built_in,) = tdtui.compare("pits", 24, algo="q-learning", **settings)
    assert (mine.mean_return, mine.steps) == (built_in.mean_return, built_in.steps)


def test_ordinary_constructs_stay_compiled(write_rule):
    path = write_rule(
        """\
import math
import numpy as np
from numpy import amax

DECAY = 0.8

def get_next_value(q, next_state, terminated):
    return 0 if terminated else amax(q[next_state])

def update(q, visits, state, action, reward, next_state, terminated, gamma, omega=1.0, greedy=True):
    next_value = get_next_value(q, next_state, terminated)
    if not greedy:
        next_value = (1 - terminated) * q[next_state].mean()
    assert 0 <= action < len(q[state])
    delta = reward + gamma * next_value - q[state][action]
    step_size = max(visits[state, action] ** -omega, 1 / (1 + visits[state, action]) ** DECAY)
    q[state, action] += step_size * delta / (1 + delta**2 / 1e6)

def choose(q, state, epsilon, random):
    if random < epsilon:
        return int(random / epsilon * q.shape[1])
    best = max([q[state, action] for action in range(q.shape[1])])
    ties = np.flatnonzero(q[state] == best)
    return ties[math.floor((random - epsilon) / (1 - epsilon) * len(ties))]
"""
    )
    run = tdtui.Run(SLIPPERY_KING, algo=path)
    assert compile_run(run) == ""
    with warnings.catch_warnings(action="error"):
        assert get_outcome(run, 99) == get_outcome_by_stepping(
            tdtui.Run(SLIPPERY_KING, algo=path), 99
        )
        run.train(5000)
    assert run._learner.is_compiled


@pytest.mark.parametrize("seeds", [1, 30], ids=["single run", "interleaved"])
def test_kernel_that_differs_from_python_is_rejected(write_rule, monkeypatch, tmp_path, seeds):
    wrong_entry = [operations.Operation((operations.Kind.BOOL,), None)]
    monkeypatch.setitem(operations.OPERATIONS, operator.invert, wrong_entry)
    monkeypatch.setattr("tdtui.analysis.compare.runner.MAX_INTERPRETED_EPISODES", 0)
    tdtui.compare("pits", 30, algo="q-learning", episodes=1)  # loads the built-in kernels
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    text = HEADER.replace("visits, ", "") + INVERTED_FLAG + UPDATE
    with pytest.warns(InterpretedWarning, match="other results than Python in a trial"):
        (result,) = tdtui.compare("pits", seeds, algo=write_rule(text), episodes=20)
    path = write_rule(text.replace("~terminated", "(-1 - terminated)"))
    assert result.mean_return == tdtui.compare("pits", seeds, algo=path, episodes=20)[0].mean_return


def define_update(module_name, body):
    namespace = {"__name__": module_name, "RATE": 0.5, "RATES": np.array([0.5])}
    exec(f"def get_rate(): return RATE\ndef update(q, state, action): {body}", namespace)
    return namespace


@pytest.mark.parametrize("rate", ["RATE", "get_rate()", "RATES[0]"])
def test_changed_global_reaches_a_compiled_rule(rate):
    namespace = define_update("__main__", f"q[state, action] -= {rate}")
    run = tdtui.Run("pits", algo=namespace["update"])
    assert compile_run(run) == ""
    run.train(200)
    trained = run.q.copy()
    namespace["RATE"] = namespace["RATES"][0] = 0
    run.train(200)
    assert trained.any()
    assert np.array_equal(run.q, trained)


def test_changed_closure_variable_reaches_a_compiled_rule():
    rate = 0.5

    def update(q, state, action):
        q[state, action] -= rate

    run = tdtui.Run("pits", algo=update)
    assert compile_run(run) == ""
    run.train(200)
    assert run.q.sum() == -0.5 * run.steps
    trained, rate = run.q.copy(), 0.0
    run.train(200)
    assert np.array_equal(run.q, trained)


@pytest.mark.parametrize("module_name", ["tdtui_rules", "tdtui.rules", None])
def test_bounds_are_checked_whatever_the_module_is_called(module_name):
    body = "q[state + 10**9 * (q[state, action] < -500), action] -= 1"
    run = tdtui.Run("pits", algo=define_update(module_name, body)["update"])
    assert compile_run(run) == ""
    with pytest.raises(tdtui.InputError, match="line 2: IndexError"):
        run.train(10**6)


def test_infinity_that_a_later_step_overwrites_is_reported(write_rule):
    lines = "    q[state, action] = math.inf if visits[state, action] == 400 else reward\n"
    run = tdtui.Run("pits", algo=write_rule(HEADER + lines))
    assert compile_run(run) == ""
    with pytest.raises(tdtui.InputError, match="became inf"):
        run.train(10**5)
    assert run.visits.max() == 399
