"""`check`, `solve` and `new` on transition tables."""

import json
from pathlib import Path

import pytest
from table_cases import COMMUTE, HEADER

from tdtui.cli.main import main


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("commute.csv").write_text(COMMUTE)


def test_solve_json_is_by_state_and_action(capsys):
    assert main(["solve", "commute.csv", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["states"], result["actions"]) == (["home", "stop", "work"], ["bus", "bike"])
    assert result["v"] == [-2.5, -3, None]
    assert result["q"] == [[-2.5, -4], [-3, None], None]


def test_solve_prints_q_and_writes_figure(capsys):
    assert main(["solve", "commute.csv", "--figure", "values.svg"]) == 0
    expected = "state   bus  bike  best\nhome   -2.5    -4  bus\nstop     -3     ·  bus\n"
    assert expected in capsys.readouterr().out
    assert ">stop<" in Path("values.svg").read_text()


def test_solve_prints_v_for_many_actions(capsys):
    assert main(["solve", "gambler"]) == 0
    assert ["50", "0.4", "50"] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("command", ["solve", "check"])
def test_labels_are_printed_as_text(command, capsys):
    Path("labels.csv").write_text(COMMUTE.replace("home", "[red]\x1b[2J"))
    assert main([command, "labels.csv"]) == 0
    assert "[red]\\x1b[2J" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rows", "options", "codes"),
    [
        ("a,x,end,1,0 b,x,a,1,0", [], ["unreachable-state"]),
        ("a,x,a,1,1", [], ["unbounded"]),
        ("a,x,a,1,1", ["--gamma", "0.9"], []),
        ("a,x,b,1,-1 b,y,b,1,-1", [], ["unbounded"]),
        ("a,x,b,1,0 b,y,end,1,1", ["--max-steps", "1"], ["step-limit"]),
    ],
)
def test_check_reports_faults(rows, options, codes, capsys):
    Path("table.csv").write_text(HEADER + rows.replace(" ", "\n"))
    assert main(["check", "table.csv", "--json", *options]) == len(codes)
    (result,) = json.loads(capsys.readouterr().out)["layouts"]
    assert [finding["code"] for finding in result["findings"]] == codes
    assert result["start"] == {"a": 1}


def test_new_writes_valid_table_and_its_toml_form(capsys):
    assert main(["new", "mine.csv"]) == 0
    assert main(["new", "mine.toml", "--from", "mine.csv", "--set", "agent.gamma=0.5"]) == 0
    assert main(["check", "mine.csv", "mine.toml"]) == 0
    assert "gamma=0.5" in capsys.readouterr().out
