"""The output and exit status of `tdtui solve`."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from exact_cases import format_layout

from tdtui.cli.main import main


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


def solve_to_json(capsys, *arguments):
    assert main(["solve", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def solve_to_text(capsys, *arguments):
    assert main(["solve", *arguments]) == 0
    return capsys.readouterr().out


def test_json_is_by_row_and_column(capsys):
    result = solve_to_json(capsys, "pits")
    assert (result["start_value"], result["remark"]) == (-6, "")
    assert result["v"][1] == [-7, None, -5, None, -3]
    assert result["q"][4] == [[-6, -100, -7, -7], None, None, None, None]
    assert result["policy"][1][:2] == [["down"], None]
    assert result["policy"][0][0] == ["right", "down"]


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        ("cliff", -13),
        ("cliff --epsilon 0.1", -20.7077),
        ("cliff --gamma 0.5", -2 + 0.5**12),
        ("windy --set moves=8", -7),
    ],
)
def test_option_changes_start_value(capsys, arguments, value):
    assert solve_to_json(capsys, *arguments.split())["start_value"] == pytest.approx(
        value, abs=5e-5
    )


def test_high_temperature_softmax_equals_random_policy(capsys):
    random_value = solve_to_json(capsys, "pits", "--epsilon", "1")["start_value"]
    assert solve_to_json(capsys, "pits", "--temperature", "1e9")["start_value"] == pytest.approx(
        random_value
    )


def test_settings_without_effect_are_named(capsys):
    assert main(["solve", "pits", "--algo", "sarsa", "--seed", "3"]) == 0
    assert "do not depend on --algo, --seed" in capsys.readouterr().err


def test_text_shows_value_table_and_start_value(capsys):
    lines = [line.split() for line in solve_to_text(capsys, "pits").splitlines()]
    assert ["1", "-7", "#", "-5", "#", "-3"] in lines
    assert lines[-1] == ["Value", "of", "the", "start:", "-6"]


def test_unbounded_returns_are_explained(capsys):
    result = solve_to_json(capsys, "teleports", "--gamma", "1")
    assert result["start_value"] is None
    assert "unbounded" in result["remark"]
    assert "unbounded" in solve_to_text(capsys, "teleports", "--gamma", "1")


def test_large_world_shows_the_cells_near_its_start(capsys, tmp_path):
    rows = ["G" + "." * 119] + ["." * 120] * 98 + ["." * 119 + "S"]
    (tmp_path / "field.toml").write_text(format_layout(" ".join(rows)))
    lines = solve_to_text(capsys, "field.toml").splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < 100
    assert lines[-4].split()[::9] == ["99", "-218"]


def test_documented_examples_give_documented_values(capsys):
    page = (Path(__file__).parents[2] / "docs" / "exact-values.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    examples = re.findall(r"^\| `tdtui solve (.+?)` \|.*\| (\S+) \|$", page, re.M)
    assert len(examples) == 4
    for arguments, value in examples:
        assert solve_to_text(capsys, *arguments.split()).split()[-1] == value


def test_invalid_gamma_exits_with_2(capsys):
    assert main(["solve", "pits", "--gamma", "2"]) == 2
    assert "gamma must be" in capsys.readouterr().err


def test_interrupt_does_not_wait_for_the_solver():
    script = """
import sys, threading
from tdtui.analysis.exact import objective
from tdtui.cli.main import main
objective.solve = lambda *args, **kwargs: (print(flush=True), threading.Event().wait())
sys.exit(main(["solve", "pits"]))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
