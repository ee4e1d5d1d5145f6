"""The commands in docs/experiments.md reproduce its tables and support its conclusions."""

import json
import re
from itertools import pairwise
from pathlib import Path

import pytest

from tdtui.cli.main import main

PAGE = (Path(__file__).parent.parent / "docs" / "experiments.md").read_text("utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


@pytest.fixture
def run_experiment(capsys):
    """Return a function that runs a section's command, checks its table, and groups by algo."""

    def run_section(heading, mean_key, ci95_key, sort_key=None):
        text = SECTIONS[heading]
        command = re.search(r"```sh\ntdtui (.*?)```", text, re.DOTALL)[1].replace("\\\n", "")
        assert main([*command.split(), "--json"]) == 0
        results = json.loads(capsys.readouterr().out)["results"]
        if sort_key:
            results.sort(key=lambda result: result[sort_key])

        results_by_algo = {}
        documented_intervals = re.findall(r"(\S+) ± (\S+) \|", text)
        for interval, result in zip(documented_intervals, results, strict=True):
            mean, ci95 = map(float, interval)
            # Three half-widths also cover another sample, in case a platform rounds differently.
            assert result[mean_key] == pytest.approx(mean, abs=3 * ci95 + 0.02)
            assert 0.5 < (result[ci95_key] + 0.01) / (ci95 + 0.01) < 2
            results_by_algo.setdefault(result["algo"], []).append(result)
        return list(results_by_algo.values())

    return run_section


def compute_path_fraction(result, path):
    return result["greedy"].get(path, 0) / result["seeds"]


def run_alpha_sweep(run_experiment, heading):
    """Return for each algorithm its mean returns, in order of ascending alpha."""
    groups = run_experiment(heading, "mean_return", "mean_return_ci95", sort_key="alpha")
    return [[result["mean_return"] for result in group] for group in groups]


def test_pits_sarsa_takes_longer_path_with_higher_return(run_experiment):
    (q_learning,), *sarsa_groups = run_experiment("6 moves against 8", "mean_return_last", "ci95")
    assert compute_path_fraction(q_learning, "6") > 0.999
    for (sarsa,) in sarsa_groups:
        assert compute_path_fraction(sarsa, "8") > 0.97
        assert sarsa["mean_return_last"] > q_learning["mean_return_last"] + 3


def test_cliff_q_learning_takes_shorter_path_with_lower_return(run_experiment):
    (q_learning,), (sarsa,) = run_experiment("Cliff walking", "mean_return_last", "ci95")
    assert compute_path_fraction(q_learning, "13") > 0.99
    assert compute_path_fraction(sarsa, "17") > 0.7
    assert compute_path_fraction(sarsa, "loop") > 0.1
    assert sarsa["mean_return_last"] > q_learning["mean_return_last"] + 20


def test_interim_return_is_highest_for_expected_sarsa(run_experiment):
    heading = "Interim performance by step size"
    q_learning, sarsa, expected_sarsa = run_alpha_sweep(run_experiment, heading)
    for lowest, middle, highest in zip(q_learning, sarsa, expected_sarsa, strict=True):
        assert lowest < middle < highest
    assert all(before < after for before, after in pairwise(expected_sarsa))


def test_asymptotic_return_depends_on_alpha_only_for_sarsa(run_experiment):
    heading = "Asymptotic performance by step size"
    q_learning, sarsa, expected_sarsa = run_alpha_sweep(run_experiment, heading)
    assert q_learning == pytest.approx([-50.80] * 5, abs=0.4)
    assert expected_sarsa == pytest.approx([-20.71] * 5, abs=0.4)
    assert all(before > after for before, after in pairwise(sarsa))


def test_q_learning_overestimates_and_double_q_underestimates(run_experiment):
    heading = "Q-learning's overestimate"
    (q_learning,), (double_q,) = run_experiment(heading, "start_value", "start_value_ci95")
    assert q_learning["exact_start_value"] == pytest.approx(0.362656, abs=1e-6)
    assert double_q["start_value"] < double_q["exact_start_value"] < q_learning["start_value"] - 5
    assert compute_path_fraction(q_learning, "loop") > 0.95
    assert compute_path_fraction(double_q, "5") > 0.5


def test_python_example_prints_both_algorithms(capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    algos = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert algos == ["q-learning", "sarsa"]
