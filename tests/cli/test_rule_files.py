"""Rule files as arguments of `check --against`, `train` and `compare`."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
from commands import TDTUI

from tdtui.agent.user.templates import render_rule_template

Q_LEARNING = render_rule_template("q-learning", "")
SARSA = render_rule_template("sarsa", "")
CHOOSE = """
import numpy as np
def choose(q, state, epsilon, random):
    if random < epsilon:
        return np.random.randint(4)
    return np.random.choice(np.flatnonzero(q[state] == q[state].max()))
"""
# By file name: the source, and the cause that checking it against SARSA should give.
RULE_FILES = {
    "right": (SARSA, None),
    "equivalent": (
        SARSA.replace("+= alpha * delta", "= (1 - alpha) * q[state, action] + alpha * target"),
        None,
    ),
    "printing": (SARSA + "    print(delta)\n", None),
    "choosing": (SARSA + CHOOSE, None),
    "terminal": (SARSA.replace("reward if terminated else ", ""), "assumes-zero-terminal"),
    "truncation": (
        SARSA.replace("if terminated", "if terminated or truncated").replace(
            "gamma):", "gamma, truncated):"
        ),
        "cut-off-as-terminal",
    ),
    "v": ("def update(v, state, reward):\n    v[state] = reward\n", "error"),
    "max": (Q_LEARNING, "uses-max"),
    "old": (SARSA.replace("alpha * delta", "alpha * target"), "missing-old-value"),
    "alpha": (SARSA.replace("alpha * delta", "0.1 * delta"), "alpha"),
    "gamma": (SARSA.replace("gamma * next_value", "next_value"), "gamma"),
    "current-state": (SARSA.replace("q[next_state, ", "q[state, "), "uses-own-state"),
    "last": (
        SARSA.replace("alpha * delta", "0 if terminated else alpha * delta"),
        "skips-last-step",
    ),
    "first": (
        SARSA.replace("gamma):", "gamma, visits):").replace(
            "alpha * delta", "reward if visits[state, action] == 1 else alpha * delta"
        ),
        "first-visit-is-reward",
    ),
    "reversed": (SARSA + CHOOSE.replace("<", ">"), "reversed-epsilon"),
    "ties": (
        SARSA
        + CHOOSE.replace(
            "np.random.choice(np.flatnonzero(q[state] == q[state].max()))", "q[state].argmax()"
        ),
        "ties-to-first",
    ),
    "other-pair": (SARSA + "    q[0, 0] += 1\n", "unknown"),
    "=raises": (SARSA + "    q[99, 0]\n", "error"),
    "exits": ("import os\nos._exit(0)", "error"),
    "infinite-loop": ("while True: pass", "error"),
}


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_tdtui(*arguments):
    return subprocess.run([TDTUI, *arguments], capture_output=True, text=True)


def test_check_isolates_each_file_and_names_its_cause():
    expected_causes = {}
    for name, (source, cause) in RULE_FILES.items():
        Path(f"{name}.py").write_text(source)
        expected_causes[f"{name}.py"] = cause
    options = ["--against", "sarsa", "--json", "--csv", "marks.csv"]
    process = run_tdtui("check", *expected_causes, *options)
    records = json.loads(process.stdout)["rules"]
    assert {record["file"]: record["cause"] for record in records} == expected_causes
    assert [record["ok"] for record in records] == [
        cause is None for cause in expected_causes.values()
    ]
    assert process.returncode == 1
    csv_rows = csv.DictReader(Path("marks.csv").read_text().splitlines())
    assert "'=raises.py" in [row["file"] for row in csv_rows]


@pytest.mark.parametrize("algo", ["q-learning", "sarsa", "expected-sarsa"])
def test_check_accepts_template(algo):
    run_tdtui("new", "mine.py", "--from", algo)
    assert run_tdtui("check", "mine.py", "--against", algo).returncode == 0


@pytest.mark.parametrize(
    ("algo", "next_value", "cause"),
    [
        ("q-learning", "q[next_state].argmax()", "uses-argmax"),
        ("q-learning", "q[state].max()", "uses-own-state"),
        ("q-learning", "q[next_state, action]", "uses-same-action"),
        ("q-learning", "q[next_state].min()", "not-the-max"),
        (
            "expected-sarsa",
            "(1 - epsilon) * q[next_state].max() + epsilon * q[next_state].sum()",
            "epsilon-not-shared",
        ),
    ],
)
def test_check_names_wrong_next_value(algo, next_value, cause):
    Path("mine.py").write_text(
        "def update(q, state, action, reward, next_state, terminated, alpha, gamma, epsilon):\n"
        f"    target = reward if terminated else reward + gamma * ({next_value})\n"
        "    q[state, action] += alpha * (target - q[state, action])\n"
    )
    process = run_tdtui("check", "mine.py", "--against", algo, "--json")
    (record,) = json.loads(process.stdout)["rules"]
    assert record["cause"] == cause


def test_check_report_matches_documentation():
    documentation = (Path(__file__).parents[2] / "docs" / "rules.md").read_text()
    expected = documentation.partition("```text\n")[2].partition("```")[0]
    Path("mine.py").write_text(SARSA.replace("next_state, next_action]", "next_state, action]"))
    assert run_tdtui("check", "mine.py", "--against", "sarsa").stdout.split() == expected.split()


def test_train_and_compare_pass_params_to_rule_file_that_prints():
    source = Q_LEARNING.replace("gamma):", "gamma, rate=0.3):").replace("alpha * d", "rate * d")
    Path("mine.py").write_text(source + "print(1)")
    user_run = run_tdtui("train", "pits", "--algo", "mine.py", "--param", "rate=0.1", "--json")
    built_in_run = run_tdtui("train", "pits", "--json")
    assert json.loads(user_run.stdout)["q"] == json.loads(built_in_run.stdout)["q"]

    options = "--algo mine.py,sarsa --param rate=0.1,0.5 --seeds 2 --episodes 20 --csv a.csv"
    assert "My Q-learning rate 0.5" in run_tdtui("compare", "pits", *options.split()).stdout

    misspelled_run = run_tdtui("train", "pits", "--algo", "mine.py", "--param", "rat=1")
    assert "Did you mean 'rate'" in misspelled_run.stderr


def test_check_gives_no_verdict_on_code_that_did_not_run():
    Path("mine.py").write_text(Q_LEARNING + "    q[99, 0]\n")
    report = run_tdtui("check", "mine.py", "--against", "q-learning").stdout
    assert report.startswith("! mine.py could not be checked: line")
    assert "Q-learning" not in report


def test_check_report_shows_trace_that_outlives_its_episode():
    source = (Path(__file__).parents[2] / "examples" / "traces.py").read_text()
    Path("mine.py").write_text(source.replace("terminated or truncated", "terminated"))
    report = run_tdtui("check", "mine.py", "--against", "sarsa-lambda").stdout
    assert "a trace that outlives a truncated episode" in report
    assert "episode 3, step 1" in report
    yours, built_in = report.partition("Yours")[2].split("SARSA(λ)")
    assert "went from" in yours
    assert "stayed at" in built_in
