"""The audit's messages ask for no option that was already passed."""

import re

import pytest
from audit_logs import generate_rows, map_columns, run_audit, write_trace

from tdtui.cli.main import main


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["--algo", "--alpha", "--gamma"]),
        (["--algo=q-learning"], ["--alpha", "--gamma"]),
        (["--algo=q-learning", "--alpha=0.5"], ["--gamma"]),
    ],
)
def test_message_asks_only_for_unstated_settings(trace_path, options, expected):
    rows = map_columns(generate_rows(row_count=100), reward=lambda reward: reward + 5)
    result = run_audit(write_trace(trace_path, rows), *options)
    assert re.findall(r"--\w+", result.message) == expected


def test_message_does_not_ask_for_masked_twice(trace_path):
    write_trace(trace_path, generate_rows(q0=3, row_count=5))
    result = run_audit(trace_path, "--alpha=0.5", "--gamma=0.9", "--masked")
    assert result.verdict == "cannot tell"
    assert "--masked" not in result.message


def test_advice_asks_only_for_schedule_when_value_was_stated(trace_path, capsys):
    write_trace(trace_path, generate_rows("expected-sarsa", row_count=200))
    options = "--algo=expected-sarsa --alpha=0.5 --gamma=0.9 --epsilon=0.2 --epsilon-decay=0.5"
    assert main(["audit", str(trace_path), *options.split(), "--epsilon-schedule=episode"]) == 1
    assert "pass --epsilon-schedule constant." in " ".join(capsys.readouterr().out.split())
