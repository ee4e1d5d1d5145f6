"""A pass comes with a warning if the program's rewards or actions keep it from learning."""

import pytest
from audit_logs import generate_rows, run_audit, write_trace


def test_plain_program_gets_no_warning(audit_program):
    assert audit_program().warnings == []


def test_zero_rewards_get_warning(audit_program):
    assert audit_program(rewards="none").warnings[0].startswith("No reward ever came")


def test_ties_to_first_action_get_warning(audit_program):
    result = audit_program(tie_breaking="first", grid_size=6, step_limit=30, rewards="goal only")
    assert "of ties go to the first action" in result.warnings[-1]


def test_unexpected_greedy_frequency_gets_warning(audit_program):
    (warning,) = audit_program("--epsilon=0.7").warnings
    assert "where ε 0.7 implies" in warning


@pytest.mark.parametrize("options", [[], ["--epsilon=0.1"]])
def test_exploration_warning_asks_for_epsilon_only_if_unstated(trace_path, options):
    write_trace(trace_path, generate_rows(epsilon=0.8))
    (warning,) = run_audit(trace_path, "--alpha=0.5", "--gamma=0.9", *options).warnings
    assert ("another ε" in warning) == (not options)
