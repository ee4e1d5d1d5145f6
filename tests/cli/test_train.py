"""The report, output files and exit status of `tdtui train`."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import tdtui
from tdtui.cli.main import main


def run_train(capsys, *arguments):
    status = main(["train", *map(str, arguments)])
    return status, *capsys.readouterr()


def test_json_matches_python_api(capsys):
    status, out, err = run_train(capsys, "pits", "--algo", "sarsa", "--seed", 3, "--json")
    result = json.loads(out)
    run = tdtui.Run(tdtui.load("pits"), algo="sarsa", seed=3)
    run.train(500)
    assert (status, err, result["steps"]) == (0, "", run.steps)
    assert result["mean_return"] == pytest.approx(run.returns.mean())
    assert result["mean_return_last"] == pytest.approx(run.returns[-100:].mean())
    assert result["q"][0] == run.q[0].tolist()
    assert result["q"][1][1] is None
    assert result["exact"]["start_value"] == pytest.approx(-11.7346, abs=5e-5)


def test_report_shows_path_and_both_errors(capsys):
    _, out, _ = run_train(capsys, "cliff")
    for expected in (
        "13 moves (best: 13 moves)",
        "-13 (optimal: -13)",
        "100% of greedy episodes",
        "mean -13, std 0",
        "on the path",
        "over all pairs",
        "▼",
    ):
        assert expected in out


def test_returns_and_table_files_match_python_api(capsys, tmp_path):
    run = tdtui.Run(tdtui.load("obstacles"))
    run.train()
    run_train(capsys, "obstacles", "--returns", tmp_path / "r.csv", "--table", tmp_path / "q.csv")
    run_train(capsys, "obstacles", "--table", tmp_path / "q.npy")
    returns, table = (
        np.loadtxt(tmp_path / n, delimiter=",", skiprows=1) for n in ("r.csv", "q.csv")
    )
    assert returns[:, 1].tolist() == run.returns.tolist()
    assert table[6].tolist() == [1, 1, *run.q[1, 1]]
    assert np.load(tmp_path / "q.npy")[0].tolist() == run.q[0].tolist()


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("pits --alpha 1.5", "alpha must be a number from 0 to 1"),
        ("pits --gamma nan", "gamma must be"),
        ("pits --q0=-inf", "q0 must be"),
        ("pits --episodes 0", "episodes must be"),
        ("pits --seed 1.5", "seed must be a whole number"),
        ("pits --algo sarsaa", "Did you mean 'sarsa'"),
        ("pits --set slipp=1", "slip"),
        ("pits --table q.xls", ".csv or .npy"),
        ("pits --returns no/such/r.csv", "cannot write"),
        ("pits --returns a.csv --trace a.csv", "a file of its own"),
        ("pits --steps -1", "--steps must be a whole number from 0"),
        ("pits --steps 5 --episodes 5", "--steps cannot be combined"),
        ("pits --algo td --trace t.csv", "--trace needs a rule that learns Q"),
        ("pits --visits n.txt", ".csv or .npy"),
        ("pits --view error", "needs --figure"),
        ("pits --figure a.png --view error --no-exact", "needs the exact values"),
        ("pits --figure a.gif", ".png or .svg"),
        ("absent.txt", "absent.txt"),
        ("", "LAYOUT"),
    ],
)
def test_invalid_input_is_named_and_exits_with_2(
    capsys, tmp_path, monkeypatch, arguments, expected_error
):
    monkeypatch.chdir(tmp_path)
    status, out, err = run_train(capsys, *arguments.split())
    assert (status, out, list(tmp_path.iterdir())) == (2, "", [])
    assert expected_error in err


def test_very_large_world_is_solved_only_with_exact_option(capsys, tmp_path):
    layout = tmp_path / "large.txt"
    layout.write_text("\n".join(["SG" + "." * 199, *["." * 201] * 200]))
    _, out, err = run_train(capsys, layout, "--steps", 1, "--json")
    assert json.loads(out)["exact"] is None
    assert "--exact" in err
    _, out, _ = run_train(capsys, layout, "--steps", 1, "--json", "--exact", "--max-steps", 5)
    assert json.loads(out)["exact"]["start_value"] == -1


def test_policy_file_is_evaluated(capsys, tmp_path):
    layout = tmp_path / "line.txt"
    policy = tmp_path / "policy.txt"
    layout.write_text("S..G")
    policy.write_text(">>>G")
    arguments = layout, "--algo=policy-evaluation", "--policy", policy
    assert json.loads(run_train(capsys, *arguments, "--json")[1])["exact"]["start_value"] == -3
    policy.write_text("<>>G")
    assert "where finite" in run_train(capsys, *arguments)[1]


def test_empty_policy_file_is_named_in_error(capsys, tmp_path):
    policy = tmp_path / "policy.txt"
    policy.write_text("\n")
    assert main(["train", "pits", "--algo=td", "--policy", str(policy)]) == 2
    assert "policy.txt is empty" in capsys.readouterr().err


def test_world_without_goal_has_no_success_rate(capsys):
    result = json.loads(run_train(capsys, "teleports", "--steps", 50, "--json")[1])
    assert result["success_rate"] is None
    assert result["greedy_value"] is not None
    assert "success rate" not in run_train(capsys, "teleports", "--steps", 50)[1]


def test_visits_files_match_python_api(capsys, tmp_path):
    run = tdtui.Run("pits")
    run.train(20)
    for name in ("n.csv", "n.npy"):
        run_train(capsys, "pits", "--episodes", 20, "--visits", tmp_path / name)
    assert np.array_equal(np.load(tmp_path / "n.npy"), run.visits)
    rows = np.loadtxt(tmp_path / "n.csv", int, delimiter=",", skiprows=1)
    assert np.array_equal(rows[:, 2:], run.visits[rows[:, 0], rows[:, 1]])
    assert rows[:, 2:].sum() == run.steps


@pytest.mark.parametrize("view", ["value", "visits", "error"])
def test_figure_shows_number_of_view_in_each_cell(capsys, tmp_path, view):
    layout = tmp_path / "line.txt"
    layout.write_text("S..G")
    run = tdtui.Run(str(layout))
    run.train(30)
    expected = {
        "value": run.v,
        "visits": run.visits.sum(axis=-1),
        "error": abs(run.q - tdtui.solve(str(layout)).q).mean(axis=-1),
    }[view]
    run_train(capsys, layout, "--episodes", 30, "--figure", tmp_path / "a.svg", "--view", view)
    texts = [text.strip() for text in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()]
    numbers = [float(text) for text in texts if re.fullmatch(r"-?[\d.]+", text)]
    assert numbers[:3] == pytest.approx(expected[0, :3], abs=0.005)
    assert not any("$" in text for text in texts)


def test_transition_table_is_reported_by_label(capsys, tmp_path):
    layout = tmp_path / "table.csv"
    rows = ['här,"gå, now",there,1,2', "there,stop,end,1,3"]
    layout.write_text("\n".join(["state,action,next_state,probability,reward", *rows]), "utf-8")
    result = json.loads(run_train(capsys, layout, "--json")[1])
    assert (result["states"], result["actions"]) == (["här", "there", "end"], ["gå, now", "stop"])
    assert (result["q"][0][1], result["stuck"], result["greedy_return_mean"]) == (None, None, 5)

    trace = tmp_path / "trace.csv"
    _, out, _ = run_train(capsys, layout, "--trace", trace, "--figure", tmp_path / "a.svg")
    assert "Q by state and action" in out
    assert next(csv.DictReader(trace.read_text("utf-8").splitlines()))["action"] == "gå, now"
    assert "there" in (tmp_path / "a.svg").read_text("utf-8")


def test_heading_shows_rule_setting_beside_built_in_one_of_same_name(capsys, tmp_path):
    rule_path = tmp_path / "mine.py"
    rule_path.write_text("def update(q, state, action, temperature=2.0): q[state, action] = -1")
    _, out, _ = run_train(capsys, "pits", "--algo", rule_path, "--exploration=softmax", "--steps=1")
    assert "τ 1  temperature 2" in " ".join(out.splitlines())
