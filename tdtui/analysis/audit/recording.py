"""What a trace from `RecordUpdates` shows that a log of updates does not.

Such a trace has a row for every step, whether or not the program learned from it, and it gives
Q(state, action) before each step. That shows the initial values, the steps that only test the
policy, and any change to the table that was not the update of a step.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tdtui.agent.types import Booleans, Floats, Integers
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.hypotheses import Hypothesis
from tdtui.analysis.audit.intervals import VALUE
from tdtui.analysis.audit.replay import Replay
from tdtui.analysis.audit.trace import Trace, get_next_row_values

_REPLACED_TABLE_ADVICE = (
    "If the program replaces its table instead of updating it in place, pass a function such as "
    "q=lambda state, action: agent.table[state][action]."
)


class Recording(NamedTuple):
    """A recorded trace, prepared for the audit."""

    trace: Trace  # without the steps that the program did not learn from
    stated: Hypothesis  # with the recorded initial value, unless the user stated one
    reason_not_to_audit: str = ""
    reason_not_to_pass: str = ""


def interpret_recording(trace: Trace, stated: Hypothesis, *, is_q0_stated: bool) -> Recording:
    """Return the updates among the steps of `trace`, and `stated` with what they show of Q₀."""
    assert trace.old_q is not None and trace.has_old_q is not None
    previous_rows = _find_previous_rows(trace)
    is_first_visit = previous_rows < 0
    old_q = np.where(trace.has_old_q | is_first_visit, trace.old_q, trace.q[previous_rows])
    changed_elsewhere = ~is_first_visit & ~_are_equal(old_q, trace.q[previous_rows])

    if not is_q0_stated:
        stated = _assume_initial_values(stated, old_q[is_first_visit])
    # NaN stands for a key that a mapping lacks, unless the pair has had a value and diverged.
    lacks_key = np.isnan(old_q) & ~_has_earlier_number(trace, old_q)
    is_unchanged = _are_equal(old_q, trace.q) | (lacks_key & (trace.q == stated.settings.q0))
    trace = replace(
        trace,
        q=np.where(lacks_key & np.isnan(trace.q), stated.settings.q0, trace.q),
        old_q=old_q,
        has_recorded_initial_values=causes.RANDOM_TABLE in stated.causes,
    )

    if changed_elsewhere.any():
        row = int(changed_elsewhere.argmax())
        return Recording(trace, stated, _describe_other_change(trace, previous_rows[row], row))
    if is_unchanged.all():
        return Recording(trace, stated, _describe_constant_table(trace))
    return _remove_steps_without_update(trace, stated, is_unchanged)


def _are_equal(first: Floats, second: Floats) -> Booleans:
    return np.asarray((first == second) | (np.isnan(first) & np.isnan(second)))


def _find_previous_rows(trace: Trace) -> Integers:
    """Return for each row the latest earlier row with its state and action, or -1."""
    pairs = trace.encode_pairs(trace.state, trace.action)
    order = pairs.argsort(kind="stable")
    previous_rows = np.full(trace.row_count, -1)
    previous_rows[order[1:]] = np.where(np.diff(pairs[order]) == 0, order[:-1], -1)
    return previous_rows


def _has_earlier_number(trace: Trace, old_q: Floats) -> Booleans:
    """Return whether `old_q` is a number on this row or an earlier one of the same pair."""
    _, pairs = np.unique(trace.encode_pairs(trace.state, trace.action), return_inverse=True)
    rows_with_number = np.flatnonzero(~np.isnan(old_q))
    first_rows = np.full(pairs.max() + 1, trace.row_count)
    np.minimum.at(first_rows, pairs[rows_with_number], rows_with_number)
    return np.asarray(first_rows[pairs] <= np.arange(trace.row_count))


def _assume_initial_values(stated: Hypothesis, initial_values: Floats) -> Hypothesis:
    """Return `stated` with the table that the recorded `initial_values` show."""
    distinct_values = np.unique(initial_values[np.isfinite(initial_values)])
    if len(distinct_values) > 1:
        return stated.with_causes(causes.RANDOM_TABLE)
    if len(distinct_values) == 1:
        settings = replace(stated.stated_settings, q0=distinct_values.item())
        return replace(stated, stated_settings=settings)
    return stated


def _remove_steps_without_update(
    trace: Trace, stated: Hypothesis, is_unchanged: Booleans
) -> Recording:
    """Leave out the stretches of steps that change nothing, where an update would have.

    A stretch is a whole episode, the last step of an episode that the program abandoned, or the
    end of the trace. Any other step that changes nothing is audited as an update.
    """
    replay = Replay(trace, stated.settings)
    lacks_update = np.zeros(trace.row_count, bool)
    is_exploratory = np.zeros(trace.row_count, bool)
    for rows, updates in replay.iterate_batches(np.flatnonzero(is_unchanged)):
        lacks_update[rows] = ~stated.match_rows(updates)
        values = updates.state_values
        if not stated.is_masked and trace.available_counts is None:
            values = stated.fill_initial_values(values)
        best_values = np.fmax.reduce(values[VALUE], initial=-np.inf)
        is_exploratory[rows] = trace.q[rows] < best_values

    is_left_out = np.isin(trace.episode, trace.episode[lacks_update])
    is_left_out &= ~np.isin(trace.episode, trace.episode[~is_unchanged])
    ends_episode = trace.episode != get_next_row_values(trace.episode)
    is_left_out |= lacks_update & ends_episode & ~(trace.terminated | trace.truncated)

    reason_not_to_pass = ""
    end_row = int(np.flatnonzero(~is_unchanged)[-1]) + 1
    if lacks_update[end_row:].any():
        end_row += int(lacks_update[end_row:].argmax())
        is_left_out[end_row:] = True
        # An interrupted program may have taken any action in the one step that it did not finish.
        if is_exploratory[end_row + 1 :].any():
            reason_not_to_pass = (
                f"The table stops changing at line {trace.line_number[end_row]}, and the later "
                f"actions are not its greedy ones. {_REPLACED_TABLE_ADVICE} If those steps test "
                "another policy, take them in an environment that is not recorded."
            )
    return Recording(trace.select_rows(~is_left_out), stated, "", reason_not_to_pass)


def _describe_other_change(trace: Trace, earlier_row: int, row: int) -> str:
    state = trace.state_labels[trace.state[row]]
    action = trace.action_labels[trace.action[row]]
    return (
        f"Q({state}, {action}) changed between lines {trace.line_number[earlier_row]} and "
        f"{trace.line_number[row]}, where no step took that action in that state. Does the update "
        "write to the state and action of the step just taken, and does the loop set s = s′? If "
        "so, record one run with one environment, and without planning, replay or traces."
    )


def _describe_constant_table(trace: Trace) -> str:
    text = f"The recorded table never changes. {_REPLACED_TABLE_ADVICE}"
    if not trace.reward.any():
        return f"{text} If not, explore for longer, as no reward ever came."
    return (
        f"{text} If not, check that the table holds floats, and that the step that ends an episode "
        "is learned from."
    )
