"""No right program is judged wrong, and no program passes whose log reveals its mistake."""

import math
import os
from collections import Counter
from dataclasses import replace

from audit_logs import Row, format_options, generate_rows, map_columns, run_audit, write_trace
from audit_programs import sample_program, write_program_trace

SEEDS = range(*map(int, os.environ.get("AUDIT_SEEDS", "0 40").split()))


def test_sampled_right_programs_are_never_wrong(trace_path):
    verdict_counts = Counter()
    for seed in SEEDS:
        program = sample_program(seed)
        write_program_trace(trace_path, program)
        result = run_audit(trace_path, *format_options(program.stated_settings))
        assert result.verdict != "wrong", program
        if result.updates >= 200:  # a short trace may prove nothing
            verdict_counts[result.verdict] += 1
    assert verdict_counts["right"] > 4 * verdict_counts["cannot tell"]


def test_sampled_programs_with_revealed_mistake_never_pass(trace_path):
    verdict_counts = Counter()
    for seed in SEEDS:
        program = sample_program(seed, has_mistake=True)
        revealing_count = write_program_trace(trace_path, program)
        if revealing_count > 0:
            result = run_audit(trace_path, *format_options(program.stated_settings))
            assert not result.ok, program
            verdict_counts[result.verdict] += 1
    assert verdict_counts["wrong"] > 2 * verdict_counts["cannot tell"]


def test_stated_option_turns_choice_into_violation(audit_program):
    constant_alpha = "--alpha-schedule=constant"
    assert audit_program(constant_alpha, alpha_schedule="1/n").cause == "alpha-by-visits"
    assert audit_program(constant_alpha, alpha_schedule="by step").verdict == "wrong"
    assert audit_program("--q0=0", initial_table="optimistic").cause == "q0"
    assert "leave out --q0" in audit_program("--q0=0", initial_table="random").message


def test_unstated_settings_are_requested(audit_program, trace_path):
    audit_program(algo="sarsa")
    result = run_audit(trace_path)
    assert result.verdict == "cannot tell"
    assert "right with --algo sarsa --alpha 0.5 --gamma 0.9," in result.message


def test_rewards_rounded_to_one_digit_are_inconclusive(audit_rows):
    rows = map_columns(generate_rows(reward_scale=1 / 300), reward=lambda value: round(value, 2))
    assert "log them in full" in audit_rows(rows, alpha_schedule="constant").message


def test_evaluation_episodes_are_inconclusive(audit_rows):
    early_rows = [row for row in generate_rows() if row.episode < 5]
    late_rows = [row for row in generate_rows() if row.episode >= 5]
    table = {(row.state, row.action): row.q for row in early_rows}
    evaluation_rows = [
        replace(row, episode=999, q=table[row.state, row.action])
        for row in early_rows
        if row.episode == 3
    ]
    assert "only test the policy" in audit_rows(early_rows + evaluation_rows + late_rows).message


def test_sweep_in_one_file_is_inconclusive(audit_program, trace_path):
    audit_program(alpha=0.1)
    first_run = trace_path.read_text()
    audit_program(alpha=0.9)
    trace_path.write_text(first_run + trace_path.read_text())
    assert "Only some runs are right" in run_audit(trace_path, "--gamma=0.9").message


def test_other_visit_schedule_is_inconclusive(audit_program):
    result = audit_program("--alpha-schedule=visits", alpha_schedule="by visits")
    assert result.verdict == "cannot tell"


def test_random_table_does_not_pass_on_terminal_steps_alone(trace_path):
    rows = []
    for episode in range(30):
        rows.append(Row(episode, f"start {episode}", 0, 0, "b", False, False, q=math.sin(episode)))
        rows.append(Row(episode, "b", 0, 1, "end", True, False, q=1 - 0.7 * 0.5**episode))
    result = run_audit(write_trace(trace_path, rows), "--alpha=0.5", "--gamma=0.9", "--actions=1")
    assert result.verdict == "cannot tell"
    assert "initial values" in result.message


def test_loop_that_never_advances_state_does_not_pass(trace_path):
    trace_path.write_text("ep,s,a,r,s2,done,q\n" + "0,a,go,1,b,0,1\n" * 3)
    assert "Does the loop set s = s′?" in run_audit(trace_path, "--alpha=1").message
