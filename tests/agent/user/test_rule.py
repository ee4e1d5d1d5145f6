"""Rules that users write_rule, from Python."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tdtui
from tdtui.agent.user import watchdog
from tdtui.agent.user.rule import InterpretedWarning
from tdtui.agent.user.templates import render_rule_template

EXAMPLES = Path(__file__).parents[3] / "examples"
SIGNATURE = "def update(q, state, action, reward, next_state, terminated, alpha, gamma):\n"


@pytest.fixture(autouse=True)
def disable_automatic_compilation(monkeypatch):
    """Otherwise the time that earlier tests spent interpreted would trigger it."""
    monkeypatch.setattr("tdtui.agent.training.should_compile", lambda *_: False)


@pytest.fixture
def write_rule(tmp_path):
    def write_rule(text, **file_options):
        (tmp_path / "mine.py").write_text(text, **file_options)
        return tmp_path / "mine.py"

    return write_rule


def train_run(algo, layout="cliff", episodes=40, *, compiled=False, **settings):
    run = tdtui.Run(layout, algo=algo, seed=5, **settings)
    if compiled:
        run._learner.compile()
    run.step()
    run.train(episodes)
    return run


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("algo", ["q-learning", "sarsa"])
def test_template_rule_matches_built_in_bit_for_bit(write_rule, algo, compiled):
    run = train_run(write_rule(render_rule_template(algo, "")), "four-by-three", compiled=compiled)
    assert run._learner.is_compiled == compiled
    assert run.q.tobytes() == train_run(algo, "four-by-three").q.tobytes()


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_learns_and_matches_at_both_speeds(path):
    compiled_run = train_run(path, "pits", 1500, compiled=True)
    assert compiled_run._learner.is_compiled
    assert compiled_run.returns[-200:].mean() > -25  # a random walk gets about -108
    assert train_run(path, "pits").q.tobytes() == train_run(path, "pits", compiled=True).q.tobytes()


def test_examples_match_equivalent_built_in_rules():
    assert np.array_equal(
        train_run(EXAMPLES / "hysteretic.py", beta=0.5).q, train_run("q-learning").q
    )
    traces = train_run(EXAMPLES / "traces.py", "pits", 3, decay=0.95)
    assert np.allclose(traces.q, train_run("sarsa-lambda", "pits", 3, lambda_=0.95).q)


def hysteretic(q, state, action, reward, next_state, terminated, alpha, gamma, beta=0.05):
    target = reward if terminated else reward + gamma * max(q[next_state])
    delta = target - q[state, action]
    q[state, action] += (alpha if delta > 0 else beta) * delta


def test_compare_sweeps_setting_of_function_rule():
    results = tdtui.compare(
        "pits", 40, algo=[hysteretic, "q-learning"], beta=[0.02, 0.1], episodes=300
    )
    assert [r.settings.to_dict().get("beta") for r in results] == [0.02, 0.1, None]
    assert results[0].mean_return != results[1].mean_return == results[2].mean_return


def test_run_with_rule_file_survives_pickling_and_change(write_rule):
    run = train_run(EXAMPLES / "hysteretic.py")
    unpickled_run = pickle.loads(pickle.dumps(run))
    for either_run in (run, unpickled_run):
        either_run.change(beta=0.2)
        either_run.train(5)
    assert np.array_equal(run.q, unpickled_run.q)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def update(q:\n", r"mine.py, line 1: "),
        ("x = 1\n1 / 0\n", r"mine.py, line 2: ZeroDivisionError"),
        ("def _update(q): pass", "no function named update"),
        ("\ndef update(q, next_stat): pass", r"line 2: .*\n +next_stat +is probably next_state"),
        (SIGNATURE + "    raise SystemExit", r"line 2: SystemExit"),
        (SIGNATURE + "    while True:\n        pass", r"line [23]: stopped, as"),
        (SIGNATURE + "    pass\ndef choose(q): return 4", "an action from 0 to 3, not 4"),
    ],
)
def test_rule_error_names_its_line(write_rule, monkeypatch, text, message):
    monkeypatch.setattr(watchdog, "CPU_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(tdtui.InputError, match=message):
        train_run(write_rule(text))


@pytest.mark.parametrize(
    ("line", "message"),
    [("q[state + 1000, action] = 1", "IndexError"), ("q[0, 0] = np.inf", r"q\[0, 0\] became inf")],
)
def test_late_error_in_compiled_rule_names_line_and_transition(write_rule, line, message):
    body = f"    q[state, action] -= 0.1\n    if q[state, action] < -300:\n        {line}\n"
    path, expected = (
        write_rule(f"import numpy as np\n{SIGNATURE}{body}"),
        rf"line 5: {message}.*\n.*state=\d+",
    )
    run = tdtui.Run("pits", algo=path)
    run._learner.compile()
    assert run._learner.is_compiled
    with pytest.raises(tdtui.InputError, match=expected):
        run.train(10**6)
    assert -300.01 < run.q.min() < -299.8  # the run stands just before that step
    with pytest.raises(tdtui.InputError, match=expected):
        tdtui.compare("pits", 40, algo=path, episodes=20_000, exact=False)


def test_uncompilable_rule_names_line_and_gives_same_table(write_rule):
    text = render_rule_template("q-learning", "").replace(
        "    delta =", "    note = vars()\n    delta ="
    )
    line = 1 + text.splitlines().index("    note = vars()")
    with pytest.warns(InterpretedWarning, match=f"line {line}: "):
        run = train_run(write_rule(text), compiled=True)
    assert np.array_equal(run.q, train_run("q-learning").q)


@pytest.mark.parametrize("file_options", [{"encoding": "utf-8-sig"}, {"newline": "\r\n"}])
def test_rule_file_with_bom_or_crlf_gives_same_table(write_rule, file_options):
    assert np.array_equal(
        train_run(write_rule(render_rule_template("sarsa", ""), **file_options)).q,
        train_run("sarsa").q,
    )


def test_layout_cannot_execute_rule_file(write_rule, tmp_path):
    path = write_rule(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(tdtui.InputError, match="algo cannot be"):
        tdtui.load(f'map = "SG"\n[agent]\nalgo = "{path}"\n')
    assert not (tmp_path / "ran").exists()


def test_rule_imports_helper_and_defines_dataclass(write_rule, tmp_path):
    (tmp_path / "neighbour_of_a_rule.py").write_text("def best(values):\n    return max(values)")
    header = "from __future__ import annotations\nfrom dataclasses import dataclass\n"
    header += "from neighbour_of_a_rule import best\n@dataclass\nclass Unused:\n    x: int\n"
    run = train_run(
        write_rule(header + render_rule_template("q-learning", "").replace("max(", "best(")),
        compiled=True,
    )
    assert np.array_equal(run.q, train_run("q-learning").q)


@pytest.mark.filterwarnings("ignore:.*runs interpreted")
def test_compare_variants_share_no_globals(write_rule):
    text = render_rule_template("q-learning", "").replace(
        "    delta =", "    global N; N += 1\n    delta ="
    )
    path = write_rule("N = 0\n" + text.replace("alpha * delta", "delta / N**0.1"))
    one, other = tdtui.compare("pits", 3, algo=path, alpha=[0.5, 0.1], episodes=20)
    assert one.mean_return == other.mean_return


def test_rule_setting_can_reuse_built_in_setting_name():
    def update(q, state, action, lambda_=0.5, n=0):
        q[state, action] = lambda_ + n

    run = tdtui.Run("pits", algo=update, lambda_=2, n=0.25)
    assert run.step().new == 2.25
    assert run.settings.with_values({"algo": "n-step-sarsa"}).n == 4
