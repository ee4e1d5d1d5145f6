"""The replay rebuilds the table of each run, in batches of any size."""

import pytest
from audit_logs import generate_rows, map_columns, run_audit, write_trace

from tdtui.analysis.audit import replay


def test_batch_size_does_not_change_verdict(audit_rows, monkeypatch):
    rows = generate_rows("sarsa", "cut-off-as-terminal")
    expected = audit_rows(rows, "sarsa")
    monkeypatch.setattr(replay, "VALUES_PER_BATCH", 4 * 7)
    actual = audit_rows(rows, "sarsa")
    assert actual == expected


@pytest.mark.parametrize("fields", [{}, {"logs_run": True, "episode_count": 1}])
def test_each_run_starts_with_new_table(audit_program, fields):
    result = audit_program(run_count=3, **fields)
    assert (result.ok, result.runs) == (True, 3)


def test_table_kept_when_episode_labels_restart_passes_with_note(trace_path):
    write_trace(trace_path, map_columns(generate_rows(), episode=lambda episode: episode % 20))
    result = run_audit(trace_path, "--alpha=0.5", "--gamma=0.9", "--q0=0")
    assert (result.ok, result.notes) == (True, ["The table is not reset when a new run starts."])


def test_table_kept_when_run_label_changes_does_not_pass(trace_path):
    rows = [f"{run},0,a,go,1,b,1,{q}\n" for run, q in enumerate([0.5, 0.75, 0.875])]
    trace_path.write_text("run,ep,s,a,r,s2,done,q\n" + "".join(rows))
    assert "not reset" in run_audit(trace_path, "--alpha=0.5", "--q0=0").message
