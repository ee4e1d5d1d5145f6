"""The audit finds the runs and episodes of a trace, and the endings that it does not mark."""

import pytest
from audit_logs import run_audit


@pytest.mark.parametrize("ending_flags", ["done", "done as terminated", "range loop"])
def test_unmarked_truncations_are_inferred(audit_program, ending_flags):
    assert audit_program(ending_flags=ending_flags).ok
    result = audit_program(ending_flags=ending_flags, mistake="cut-off-as-terminal")
    assert result.cause == "cut-off-as-terminal"


def test_exit_action_that_keeps_state_is_not_truncation(trace_path):
    episodes = [
        f"{episode},a,go,0,b,0,{q}\n{episode},b,exit,1,b,1,1\n"
        for episode, q in enumerate([0, 1, 1, 1])
    ]
    trace_path.write_text("ep,s,a,r,s2,done,q\n" + "".join(episodes))
    assert run_audit(trace_path, "--alpha=1").ok


def test_episodes_without_final_step_are_inconclusive(audit_program):
    result = audit_program(mistake="never-logs-last-step")
    assert result.verdict == "cannot tell"
    assert "has no last row" in result.message


def test_concatenated_files_are_separate_runs(audit_program, trace_path):
    audit_program()
    trace_path.write_text(trace_path.read_text() * 2)
    result = run_audit(trace_path, "--alpha=0.5", "--gamma=0.9")
    assert (result.ok, result.runs) == (True, 2)
