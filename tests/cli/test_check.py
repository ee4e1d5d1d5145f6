"""The output and exit status of `tdtui check`."""

import json
from pathlib import Path

import pytest
from exact_cases import format_layout

from tdtui.cli.main import main


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    Path("walled.txt").write_text("S.#G\n")
    Path("broken.txt").write_text("S.?G\n")


def run_check(capsys, *arguments):
    status = main(["check", *arguments])
    out, err = capsys.readouterr()
    return status, " ".join(out.split()), err


def test_report_shows_parsed_layout(capsys):
    status, out, _ = run_check(capsys, "cliff", "--set", "slip=0.25", "--lambda", "0.5")
    assert status == 0
    assert "3 S C C C C C C C C C C G" in out
    for expected in ("pays -100, back to the start", "slip 0.25", "lambda=0.5", "No faults found."):
        assert expected in out


def test_report_shows_parser_notes(capsys):
    Path("lake.txt").write_text("SFH\nFFG\n")
    assert "FrozenLake" in run_check(capsys, "lake.txt")[1]


def test_finding_exits_with_1(capsys):
    status, out, _ = run_check(capsys, "walled.txt", "pits")
    assert status == 1
    assert "The goal at (0,3) cannot be reached" in out


def test_setting_option_affects_findings(capsys):
    assert run_check(capsys, "pits", "--max-steps", "6")[0] == 0
    assert run_check(capsys, "pits", "--max-steps", "5")[0] == 1


def test_check_continues_after_invalid_file(capsys):
    status, out, err = run_check(capsys, "broken.txt", "walled.txt")
    assert status == 2
    assert "broken.txt" in err
    assert "cannot be reached" in out


def test_json_has_result_for_each_layout(capsys):
    status, out, _ = run_check(capsys, "pits", "broken.txt", "walled.txt", "--json")
    result = json.loads(out)
    valid, broken, walled = result["layouts"]
    assert status == 2
    assert [entry["ok"] for entry in (result, valid, broken, walled)] == [False, True, False, False]
    assert (valid["map"][4], valid["tiles"]["P"]["reward"]) == ("SPPPG", [-100])
    assert "?" in broken["error"]
    assert [finding["code"] for finding in walled["findings"]] == ["unreachable-goal"]


def test_markup_and_escape_codes_in_title_are_not_interpreted(capsys):
    Path("odd.toml").write_text(format_layout("S.G", r'title = "[/b]\u001b[2J"'))
    out = run_check(capsys, "odd.toml")[1]
    assert "[/b]" in out
    assert "\x1b" not in out


def test_large_world_is_cropped(capsys):
    Path("field.txt").write_text("\n".join(["S" + "." * 198 + "G"] + ["." * 200] * 99))
    assert main(["check", "field.txt"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < 70
    assert any("The top left" in line for line in lines)
