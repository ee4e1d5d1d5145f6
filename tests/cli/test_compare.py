"""`tdtui compare`."""

import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from xml.etree import ElementTree

import pytest

import tdtui
from tdtui.analysis.compare.batch import Batch
from tdtui.cli.main import main

SMALL_RUN = ("--seeds", "3", "--episodes", "20")


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_compare(capsys, tmp_path, monkeypatch):
    """Return a function that runs `tdtui compare` in `tmp_path`, at a width of 80 columns."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("locale.getencoding", lambda: "UTF-8")

    def run_command(*arguments):
        status = main(["compare", *arguments])
        return CommandResult(status, *capsys.readouterr())

    return run_command


@pytest.fixture
def run_json(capsys):
    """Return a function that runs any command with --json, and returns its parsed output."""

    def run_command(*arguments):
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_command


def parse_csv(text):
    return list(csv.DictReader(text.splitlines()))


def train_runs(world, seeds, **settings):
    runs = [tdtui.Run(world, seed=seed, **settings) for seed in seeds]
    for run in runs:
        run.train(20)
    return runs


def test_json_matches_single_runs(run_json):
    arguments = ("pits", *SMALL_RUN, "--seed", "7", "--alpha", "0.2, 0.4")
    results = run_json("compare", *arguments)["results"]
    assert len(results) == 4
    for result in results:
        settings = {key: result[key] for key in ("algo", "alpha", "gamma", "epsilon")}
        runs = train_runs(tdtui.load("pits"), (7, 8, 9), **settings)
        expected_mean = pytest.approx(sum(run.returns.mean() for run in runs) / 3)
        assert result["mean_return"] == result["mean_return_last"] == expected_mean
        assert result["steps"] == sum(run.steps for run in runs)
        assert result["ci95"] > 0
        assert sum(result["greedy"].values()) == 3


def test_text_report_matches_json_within_80_columns(run_compare, run_json):
    results = run_json("compare", "pits", *SMALL_RUN)["results"]
    _, stdout, stderr = run_compare("pits", *SMALL_RUN, "--errors")
    assert stdout.startswith("pits · 3 seeds × 20 episodes · α 0.1 · γ 1 · ε 0.1")
    assert max(map(len, stdout.splitlines())) <= 80
    assert not stderr
    for name, result in zip(("Q-learning", "SARSA"), results, strict=True):
        rule_rows = "".join(row for row in stdout.splitlines() if row.startswith(name))
        assert f"{result['mean_return']:.2f} ±" in rule_rows
        assert f"{result['greedy_value']:.2f} ±" in rule_rows
        assert f"{result['error']:.2f}" in rule_rows
        assert all(f"{path} ({count})" in rule_rows for path, count in result["greedy"].items())


def test_default_axis_is_setting_with_most_values(run_compare):
    sweep_options = ("--algo", "sarsa", "--epsilon", "0,0.1,0.2", "--q0", "0,1")
    stdout = run_compare("pits", *SMALL_RUN, *sweep_options).stdout
    assert "● q0 0   ■ q0 1" in stdout
    assert ["ε", "0", "0.1", "0.2"] in map(str.split, stdout.splitlines())


def test_unbounded_values_are_explained_in_text_and_null_in_json(run_compare, run_json):
    arguments = ("teleports", "--gamma", "1", "--seeds", "1", "--episodes", "2")
    assert "unbounded" in run_compare(*arguments).stdout
    result = run_json("compare", *arguments)["results"][0]
    assert [result[key] for key in ("ci95", "error", "exact_start_value")] == [None] * 3


def test_no_exact_changes_only_exact_statistics(run_json):
    with_exact = run_json("compare", "pits", *SMALL_RUN)["results"][0]
    without_exact = run_json("compare", "pits", *SMALL_RUN, "--no-exact")["results"][0]
    nulls = {"error": None, "path_error": None, "exact_start_value": None}
    assert without_exact == with_exact | nulls != with_exact


def test_csv_files_match_json(run_compare):
    stdout = run_compare("pits", *SMALL_RUN, "--json", "--csv", "a.csv", "--curves", "b.csv").stdout
    summary_rows = parse_csv(Path("a.csv").read_text())
    points = parse_csv(Path("b.csv").read_text())
    for row, result in zip(summary_rows, json.loads(stdout)["results"], strict=True):
        assert (row["algo"], float(row["ci95"])) == (result["algo"], result["ci95"])
        assert all(int(row[f"greedy_{path}"]) == count for path, count in result["greedy"].items())
        curve = [float(point["mean_return"]) for point in points if point["algo"] == row["algo"]]
        assert sum(curve) / 20 == pytest.approx(result["mean_return"])


def test_curves_csv_has_metric_by_step(run_compare):
    options = ("--algo=sarsa", "--seeds=2", "--steps=300", "--measure=total-reward")
    assert run_compare("windy", *options, "--curves=c.csv").status == 0
    rows = parse_csv(Path("c.csv").read_text())
    total_rewards = [float(row["mean_total_reward"]) for row in rows]
    assert total_rewards == [-float(row["step"]) for row in rows]
    assert rows[-1]["step"] == "300.0"


def test_summary_csv_keeps_released_column_order(run_compare):
    run_compare("pits", *SMALL_RUN, "--csv=c.csv")
    header = next(csv.reader(Path("c.csv").read_text().splitlines()))
    index = header.index("greedy_return")
    assert header[index + 1 : index + 4] == ["greedy_return_ci95", "path_error", "error"]


def test_figure_is_written_as_svg_or_png(run_compare):
    Path("$a^{$.txt").write_text("S.G\n")
    assert run_compare("$a^{$.txt", *SMALL_RUN, "--figure", "a.svg").status == 0
    svg_text = " ".join(ElementTree.parse("a.svg").getroot().itertext())
    assert all(label in svg_text for label in ("$a^{$", "Q-learning", "SARSA", "episode"))
    assert run_compare("pits", *SMALL_RUN, "--alpha", "0.01,0.1,1", "--figure", "b.PNG").status == 0
    assert Path("b.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--algo sarsa,qlearnin", "Did you mean 'q-learning'"),
        ("--alpha 0.1,x", "alpha must be"),
        ("--alpha ,", "alpha has no values"),
        ("--episodes 1,000", "commas separate values"),
        ("--epsilon 0,05", "commas separate values"),
        ("--alpha=0.1,sarsa:0.2", "has no rule for 0.1"),
        ("--alpha=sarza:0.2", "Did you mean 'sarsa'?"),
        ("--alpha=sarsa:2", "alpha must be"),
        ("--seed=sarsa:1", "seed takes one number"),
        ("--by alpha", "give --alpha a list"),
        ("--seeds 0", "seeds must be"),
        ("--seeds ten", "--seeds"),
        ("--threads -1", "threads must be"),
        ("--csv nowhere/a.csv", "cannot write nowhere/a.csv"),
        ("--curves .", "directory"),
        ("--csv a.csv --curves ./a.csv", "would overwrite"),
        ("--csv map.txt", "would overwrite the layout"),
        ("--figure a.jpg", ".png or .svg"),
        ("--figure a.png", "needs Matplotlib"),
    ],
)
def test_invalid_options_are_rejected_before_training(
    run_compare, tmp_path, options, expected_message
):
    (tmp_path / "map.txt").write_text("S.G\n")
    with (
        mock.patch.object(Batch, "run") as run_batch,
        mock.patch.dict(sys.modules, matplotlib=None),
    ):
        status, stdout, stderr = run_compare("map.txt", *options.split())
    assert (status, stdout) == (2, "")
    assert expected_message in stderr
    run_batch.assert_not_called()
    assert [path.name for path in tmp_path.iterdir()] == ["map.txt"]


def test_sigint_reports_finished_seeds(run_compare):
    fractions = []

    def interrupt_on_third_report(fraction):
        if fraction:
            fractions.append(fraction)
        if len(fractions) == 3:
            signal.raise_signal(signal.SIGINT)

    options = ("--seeds", "1000000000", "--json", "--csv", "a.csv")
    with mock.patch("tdtui.cli.output.show_progress") as show_progress:
        show_progress.return_value.__enter__.return_value = interrupt_on_third_report
        status, stdout, stderr = run_compare("cliff", *options)
    report = json.loads(stdout)
    assert (status, report["interrupted"]) == (130, True)
    assert "Stopped" in stderr
    first_seed_count, second_seed_count = (result["seeds"] for result in report["results"])
    assert second_seed_count > 0
    assert 0 <= first_seed_count - second_seed_count <= second_seed_count  # at most one batch ahead
    assert Path("a.csv").read_text().count("\n") == 3


def test_small_ascii_comparison_imports_no_slow_library():
    script = (
        "import sys; from tdtui.cli.main import main;"
        "main('compare pits --seeds 2 --episodes 5 --algo sarsa,q-lambda --ascii'.split());"
        "sys.exit(bool({'numba', 'textual', 'matplotlib'} & set(sys.modules)))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, env=os.environ | {"COLUMNS": "80"}
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.isascii()
    assert b"x Q(lambda)" in process.stdout
    assert b"?" not in process.stdout
    assert process.stdout.count(b" +/- ") == 4


def test_layouts_and_set_lists_create_variants(run_json):
    arguments = ("pits", "cliff", "--algo=sarsa", "--set", "slip=0,0.2", *SMALL_RUN)
    results = run_json("compare", *arguments)["results"]
    assert [(result["layout"], result["slip"]) for result in results] == [
        (layout, slip) for layout in ("pits", "cliff") for slip in (0, 0.2)
    ]
    for result in results:
        world = tdtui.load(result["layout"], {"slip": result["slip"]})
        runs = train_runs(world, range(3), algo="sarsa")
        assert result["steps"] == sum(run.steps for run in runs)


def test_table_of_mixed_families_does_not_wrap_intervals(run_compare):
    stdout = run_compare("corners", "--algo=td,value-iteration,q-learning", "--seeds=5").stdout
    for line in stdout.splitlines():
        assert not line.rstrip().endswith("±")
        assert "– ±" not in line


def test_dynamic_programming_plot_ends_soon_after_convergence(run_compare):
    lines = run_compare("cliff", "--algo=value-iteration").stdout.splitlines()
    x_axis = next(line for line in lines if line.startswith("sweep"))
    assert 13 <= int(x_axis.split()[-1]) <= 20  # the farthest cell is 14 moves from the goal


@pytest.mark.parametrize(
    "arguments",
    [
        "four-by-three --algo value-iteration",
        "four-by-three --algo policy-iteration --in-place",
        "corners --algo policy-evaluation",
        "corners --algo policy-evaluation --sweeps 7",
        "blocking-maze --algo value-iteration",
        "teleports --algo value-iteration --gamma 0.999 --sweeps 1102",
    ],
)
@pytest.mark.parametrize(("axis", "count_key"), [("episode", "sweeps"), ("step", "steps")])
def test_dynamic_programming_stops_at_same_sweep_as_train(run_json, arguments, axis, count_key):
    trained = run_json("train", *arguments.split())
    (compared,) = run_json("compare", *arguments.split(), "--by", axis)["results"]
    assert compared["steps"] == trained["steps"]
    assert compared["sweep_count"] == trained["sweeps"]
    assert compared["settled"] == trained["settled"]
    assert compared["curve_at"][-1] == trained[count_key]
    assert compared["curve"][-1] == pytest.approx(trained["exact"]["rms_error"], rel=1e-9, abs=0)
    assert len(compared["curve"]) <= 500


def test_explicit_steps_override_convergence_as_in_train(run_json):
    arguments = ("corners", "--algo=value-iteration", "--steps=700")
    trained = run_json("train", *arguments)
    (compared,) = run_json("compare", *arguments)["results"]
    assert compared["steps"] == trained["steps"] == 700
    assert compared["sweep_count"] == trained["sweeps"] == 50


def test_heading_and_csv_show_completed_sweeps(run_compare, run_json):
    arguments = ("four-by-three", "--algo=value-iteration")
    sweep_count = run_json("train", *arguments)["sweeps"]
    status, csv_text, report = run_compare(*arguments, "--csv=-")
    assert status == 0
    (row,) = parse_csv(csv_text)
    assert (row["sweep_count"], row["sweeps"]) == (str(sweep_count), "1000")
    assert f" {sweep_count} sweeps " in report.splitlines()[0]


LURE_LAYOUT = """
map = "cS....G"
tiles.c.reward = 0.2
tiles.G.reward = 20
agent = { gamma = 0.9, alpha = 0.5, max_steps = 40, episodes = 60 }
"""


def test_sweep_ranks_setting_that_reaches_goal_first(run_compare, run_json):
    Path("lure.toml").write_text(LURE_LAYOUT)
    arguments = ("lure.toml", "--algo=q-learning", "--seeds=6", "--q0=0,20,21")
    results = run_json("compare", *arguments)["results"]
    assert [(result["q0"], result["success_rate"]) for result in results] == [
        (0, 0),
        (20, 1),
        (21, 1),
    ]
    lines = run_compare(*arguments).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert [line[:7].rstrip() for line in lines if line[2:].startswith("q0 ") and "%" in line] == [
        "* q0 20",
        "~ q0 21",
        "  q0 0",
    ]
    optimum = 20 * 0.9**4 - sum(0.9**step for step in range(4))
    assert any(f"optimal {optimum:.2f}" in line for line in lines)
    assert not any("error" in line for line in lines)

    ranked = run_json("compare", *arguments, "--rank=success-rate")["results"]
    assert [result["q0"] for result in ranked] == [20, 21, 0]


@pytest.mark.parametrize("algo", ["sarsa", "value-iteration"])
def test_greedy_statistics_of_one_seed_match_train(run_json, algo):
    arguments = ("four-by-three", "--algo", algo, "--gamma=0.9", "--steps=300")
    trained = run_json("train", *arguments, "--no-exact")
    (compared,) = run_json("compare", *arguments, "--seeds=1")["results"]
    for key in ("success_rate", "greedy_value", "greedy_return_mean", "greedy_return_std"):
        assert compared[key] == pytest.approx(trained[key])
    assert trained["greedy_return_std"] > 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("teleports --measure success-rate", "has no goal"),
        ("teleports --rank success_rate", "needs a world with a goal"),
        ("random-walk --measure greedy-return", "td has no greedy-return"),
        ("random-walk --rank greedy_value", "needs a rule that learns a policy"),
        ("pits --rank error --no-exact", "needs the exact values"),
        ("pits --rank best", "greedy_value"),
    ],
)
def test_undefined_measure_or_rank_key_is_rejected(run_compare, arguments, expected_message):
    status, stdout, stderr = run_compare(*arguments.split())
    assert (status, stdout) == (2, "")
    assert expected_message in stderr
