"""Each entry of `tdtui book` reproduces the book's conclusion."""

import json

import numpy as np
import pytest

from tdtui.cli.book import BOOK
from tdtui.cli.main import main


@pytest.fixture
def run_entry(capsys):
    """Return a function that gives an entry's JSON: the results of `compare`, or the solution."""

    def run_command(number, *options):
        assert main(["book", number, "--json", *options]) == 0
        stdout, stderr = capsys.readouterr()
        assert f"tdtui {BOOK[number].command}" in stderr
        report = json.loads(stdout)
        return report.get("results", report)

    return run_command


def extract_arrows(lines, grid_name):
    """Return the greedy actions, by row, of the 4 × 4 grid whose heading is `grid_name`."""
    top = next(index for index, line in enumerate(lines) if f"{grid_name} " in line)
    left = lines[top].index(grid_name)
    return [line[left : left + 26].split() for line in lines[top + 3 : top + 10 : 2]]


def test_3_2_and_3_5_match_published_values(run_entry):
    assert np.round(run_entry("3.2")["v"][0], 1).tolist() == [3.3, 8.8, 4.4, 5.3, 1.5]
    assert np.round(run_entry("3.5")["v"][0], 1).tolist() == [22.0, 24.4, 22.0, 19.4, 17.5]


def test_4_1_reaches_final_greedy_policy_after_three_sweeps(capsys):
    assert main(["book", "4.1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    arrows = extract_arrows(lines, "sweeps 3")
    assert arrows == extract_arrows(lines, "sweeps 1000")
    assert arrows != extract_arrows(lines, "sweeps 2")
    assert arrows[0] == ["←", "←", "←↓"]


def test_4_3_plots_sweeps_and_lists_final_values_and_stakes(capsys):
    assert main(["book", "4.3"]) == 0
    stdout = capsys.readouterr().out
    assert all(f"sweeps {count}" in stdout for count in (1, 2, 3, 1000))
    rows = [line.split() for line in stdout.splitlines()]
    assert ["25", "0.16", "25"] in rows
    assert ["50", "0.4", "50"] in rows
    assert ["75", "0.64", "25"] in rows


def test_6_2_uses_book_step_sizes_and_matches_reference_errors(run_entry):
    curves = {(result["algo"], result["alpha"]): result["curve"] for result in run_entry("6.2")}
    assert list(curves) == [
        *(("td", alpha) for alpha in (0.05, 0.1, 0.15)),
        *(("mc-prediction", alpha) for alpha in (0.01, 0.02, 0.03, 0.04)),
    ]
    # RMS errors after 25 and 100 episodes, from an independent implementation.
    expected_errors = {
        ("td", 0.05): [0.1097, 0.0352],
        ("td", 0.15): [0.0583, 0.0695],
        ("mc-prediction", 0.02): [0.1540, 0.0822],
    }
    for variant, expected in expected_errors.items():
        assert [curves[variant][24], curves[variant][99]] == pytest.approx(expected, abs=0.006)


def test_6_2_td_has_lower_error_than_monte_carlo(run_entry):
    results = run_entry("6.2")
    for point_index in (24, -1):
        errors = [result["curve"][point_index] for result in results]
        td_errors = errors[:3]
        monte_carlo_errors = errors[3:]
        assert min(td_errors) < 0.7 * min(monte_carlo_errors)


def test_6_3_large_step_size_degrades_only_sarsa(run_entry):
    returns_by_algo = {"sarsa": {}, "q-learning": {}, "expected-sarsa": {}}
    for result in run_entry("6.3", "--alpha", "0.1,0.5,0.9"):
        assert result["seeds"] == {100: 1000, 100_000: 32}[result["episodes"]]
        returns_by_algo[result["algo"]][result["episodes"], result["alpha"]] = result["overall"]
    sarsa, q_learning, expected_sarsa = returns_by_algo.values()
    assert expected_sarsa[100_000, 0.9] == pytest.approx(-20.7, abs=0.3)
    assert sarsa[100_000, 0.9] < q_learning[100_000, 0.9] < -45 < sarsa[100_000, 0.1]
    assert all(returns[100, 0.5] > returns[100, 0.1] for returns in returns_by_algo.values())
    assert all(expected_sarsa[key] > max(sarsa[key], q_learning[key]) for key in expected_sarsa)


def test_6_7_matches_reference_shares_of_left(run_entry):
    q_learning, double_q = run_entry("6.7")
    assert q_learning["seeds"] == double_q["seeds"] == 10_000
    # The shares in episodes 25, 100 and 300, from an independent implementation. The point after
    # one episode is the share in the next.
    for result, expected in ((q_learning, [0.93, 0.46, 0.12]), (double_q, [0.23, 0.09, 0.07])):
        assert np.take(result["curve"], [23, 98, 298]) == pytest.approx(expected, abs=0.02)
    assert q_learning["overall"] == pytest.approx(0.380, abs=0.006)
    assert double_q["overall"] == pytest.approx(0.116, abs=0.004)


def test_6_5_episode_rate_increases(run_entry):
    (result,) = run_entry("6.5")
    episodes_per_quarter = np.diff(result["curve"][::124])
    assert (np.diff(episodes_per_quarter) > 0).all()
    assert 140 < result["curve"][-1] < 190


def test_6_6_sarsa_has_higher_return_and_q_learning_shorter_path(run_entry):
    sarsa, q_learning = run_entry("6.6")
    assert sarsa["mean_return_last"] > q_learning["mean_return_last"] + 15
    assert next(iter(sarsa["greedy"])) == "17"
    assert next(iter(q_learning["greedy"])) == "13"


def test_7_2_intermediate_n_has_lowest_error(run_entry):
    errors = {(result["n"], result["alpha"]): result["overall"] for result in run_entry("7.2")}
    best_n, _ = min(errors, key=errors.get)
    assert best_n == 4
    assert errors[1, 0.8] == pytest.approx(0.345, abs=0.008)


def test_7_4_larger_n_updates_more_values(capsys):
    assert main(["book", "7.4"]) == 0
    one_step_grid, ten_step_grid = capsys.readouterr().out.split("\nn 1 ")[1].split("\nn 10 ")
    assert one_step_grid.count("0.") == 1
    assert 3 < ten_step_grid.count("0.") <= 10


def test_8_2_planning_reduces_episodes_to_learn(run_entry):
    # The first episode with fewer than 30 steps, for 0, 5 and 50 planning steps.
    episodes = [np.argmax(np.array(result["curve"]) < 30) + 1 for result in run_entry("8.2")]
    assert 20 < episodes[0] < 35
    assert 3 < episodes[1] < 8
    assert episodes[2] <= 3


@pytest.mark.parametrize(("number", "min_ratio"), [("8.4", 1.5), ("8.5", 1.3)])
def test_8_4_and_8_5_exploration_bonus_finds_new_path(run_entry, number, min_ratio):
    reward_with_bonus, reward_without_bonus = (
        result["curve"][-1] - result["curve"][-100] for result in run_entry(number)
    )
    assert reward_with_bonus > min_ratio * reward_without_bonus


def test_book_keeps_heading_out_of_csv_on_stdout(capsys):
    assert main(["book", "6.2", "--seeds=2", "--csv=-"]) == 0
    assert capsys.readouterr().out.startswith("algo,")


def test_book_without_number_lists_entries(capsys):
    assert main(["book"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(BOOK)


@pytest.mark.parametrize(
    ("number", "expected_text"), [("3.5", "24.4"), ("4.1", "sweeps 10"), ("8.4", "new map")]
)
def test_book_forwards_figure_option(tmp_path, number, expected_text):
    path = tmp_path / "a.svg"
    assert main(["book", number, "--figure", str(path)]) == 0
    assert expected_text in path.read_text()


def test_book_rejects_unknown_number(capsys):
    assert main(["book", "9.9"]) == 2
    assert "Choose from: 3.2" in capsys.readouterr().err
