"""`train`, `compare` and users' rules on transition tables with unavailable actions."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import tdtui
from tdtui.agent.user.rule import RuleError
from tdtui.agent.user.templates import render_rule_template
from tdtui.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
TABLE = """\
state,action,next_state,probability,reward
=1+1,+1,"a,b",1,0
=1+1,-1,-2,1,0.5
"a,b",state,-2,0.5,1
"a,b",state,=1+1,0.5,-1
"a,b",@x,end,1,-2
-2,+1,end,1,-1
-2,-1,=1+1,1,-1
"""
TRAIN = ["train", "t.csv", "--episodes", "20"]


@pytest.fixture(autouse=True)
def table_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(TABLE)


def read_rows(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def train_run(algo, **settings):
    run = tdtui.Run("t.csv", algo=algo, episodes=20, **settings)
    run.train()
    return run


@pytest.mark.parametrize("option", ["--table", "--visits"])
def test_train_csv_escapes_labels_and_leaves_unavailable_entries_empty(option):
    assert main([*TRAIN, option, "out.csv"]) == 0
    header, *rows = read_rows("out.csv")
    assert header == ["state_", "'+1", "-1", "state", "'@x"]
    assert [row[0] for row in rows] == ["'=1+1", "a,b", "-2"]
    assert [[bool(cell) for cell in row[1:]] for row in rows] == [
        [True, True, False, False],
        [False, False, True, True],
        [True, True, False, False],
    ]


@pytest.mark.parametrize("algo", ["q-learning", "td"])
@pytest.mark.parametrize("path", ["q.csv", "q.npy"])
def test_initial_table_restores_written_table(path, algo):
    assert main([*TRAIN, "--algo", algo, "--table", path]) == 0
    restored = tdtui.Run("t.csv", algo=algo, initial_table=path)
    expected = train_run(algo)
    np.testing.assert_array_equal(restored.v, expected.v)
    if algo == "q-learning":
        np.testing.assert_array_equal(restored.q, expected.q)


def test_initial_table_rejects_unknown_state_label(capsys):
    Path("v.csv").write_text("state,v\nnowhere,1\n")
    assert main([*TRAIN, "--algo", "td", "--initial-table", "v.csv"]) == 2
    assert "line 2: t has no state 'nowhere'" in capsys.readouterr().err


@pytest.mark.parametrize("algo", ["q-learning", "sarsa", "expected-sarsa"])
def test_audit_accepts_labeled_trace(algo):
    assert main([*TRAIN, "--algo", algo, "--trace", "trace.csv"]) == 0
    assert read_rows("trace.csv")[1][1] == "'=1+1"
    assert main(["audit", "trace.csv", "--layout", "t.csv", "--algo", algo]) == 0


def test_train_refuses_to_overwrite_transition_table():
    assert main([*TRAIN, "--table", "t.csv"]) == 2
    assert Path("t.csv").read_text() == TABLE


@pytest.mark.parametrize(("view", "label"), [("visits", "visits"), ("error", "error")])
def test_train_figure_labels_axis_with_view(view, label):
    assert main([*TRAIN, "--figure", "f.svg", "--view", view]) == 0
    assert f">{label}</text>" in Path("f.svg").read_text()


def test_train_omits_greedy_path_without_goal(capsys):
    assert main(["train", "inventory", "--episodes", "2"]) == 0
    assert "path" not in capsys.readouterr().out


def test_expected_sarsa_template_matches_builtin_rule():
    Path("mine.py").write_text(render_rule_template("expected-sarsa", "mine.py"))
    np.testing.assert_allclose(train_run("mine.py").q, train_run("expected-sarsa").q)


@pytest.mark.parametrize("name", ["double_q", "hysteretic", "traces", "ucb"])
def test_example_rule_learns_exact_value_of_only_available_action(name):
    Path("t.csv").write_text("state,action,next_state,prob,reward\na,x,b,1,0\nb,y,end,1,-1\n")
    run = tdtui.Run("t.csv", algo=EXAMPLES / f"{name}.py", alpha=0.5, episodes=300)
    run.train()
    np.testing.assert_allclose(run.q[:2], [[-1, -np.inf], [-np.inf, -1]], atol=1e-3)


def test_choose_of_unavailable_action_raises_rule_error():
    source = (
        render_rule_template("q-learning", "mine.py") + "\n\ndef choose(state):\n    return 3\n"
    )
    Path("mine.py").write_text(source)
    with pytest.raises(RuleError, match="action 3, which is unavailable in the state with index 0"):
        train_run("mine.py")


@pytest.mark.parametrize("exploration", ["epsilon-greedy", "softmax"])
def test_suboptimal_rate_is_probability_of_worse_first_action(exploration):
    rows = "a,x,end,1,1\na,y,end,1,0\nb,z,end,1,0\n"
    Path("t.csv").write_text(f"state,action,next_state,prob,reward\n{rows}")
    settings = {"alpha": 1, "epsilon": 0.2, "temperature": 1, "exploration": exploration}
    (result,) = tdtui.compare(
        "t.csv", 1, measure="suboptimal-rate", algo="q-learning", episodes=100, **settings
    )
    expected = 1 / (1 + np.e) if exploration == "softmax" else 0.2 / 2
    assert result.curve[-1] == pytest.approx(expected)


def test_compare_grids_rejects_table_with_other_world(capsys):
    assert main(["compare", "t.csv", "cliff", "--grids"]) == 2
    assert "not t and cliff" in capsys.readouterr().err


def test_compare_seeds_uses_lowest_episode_limit_that_variant_meets(capsys):
    arguments = ["--algo", "sarsa", "--episodes", "1,2,3,5", "--seeds", "2,4:3,1:4", "--json"]
    assert main(["compare", "t.csv", *arguments]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["seeds"] for result in results] == [4, 3, 3, 2]
