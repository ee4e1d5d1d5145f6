"""The audit from end to end. A trace is wrong only if no plausible valid hypothesis fits it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tdtui.agent.settings import Settings
from tdtui.agent.types import Booleans
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import Cause
from tdtui.analysis.audit.hypotheses import Hypothesis
from tdtui.analysis.audit.intervals import HIGH, VALUE, Precision, to_intervals
from tdtui.analysis.audit.labels import find_enum_and_integer
from tdtui.analysis.audit.recording import interpret_recording
from tdtui.analysis.audit.replay import Replay, Updates
from tdtui.analysis.audit.search import (
    EXACT_MATCH_TOLERANCE,
    MIN_EXPLAINED_VALUES,
    HypothesisSearch,
    SearchResult,
    compute_complexity,
)
from tdtui.analysis.audit.trace import Trace, get_next_row_values
from tdtui.analysis.audit.trace_reader import read_trace_variants
from tdtui.analysis.audit.transition_check import (
    count_available_actions,
    find_impossible_transition,
)
from tdtui.errors import InputError
from tdtui.world.model import Environment

MIN_CHECKED_ROWS = 10  # for a pass that leaves some values unknown
MIN_DISTINCT_VALUES = 10  # of q, to infer how the log is rounded
MAX_ASSUMED_ROUNDING = 0.005  # of q, in a log with fewer distinct values
MAX_LISTED_ACTIONS = 10
MAX_LISTED_EXPLANATIONS = 3
# A trace cannot pass with a value of these that differs from the default and was not stated.
_OPTIONS_TO_STATE = ("algo", "alpha", "gamma", "epsilon")


@dataclass
class Verdict:
    """The result of auditing one trace."""

    replay: Replay
    reference: Hypothesis  # the valid hypothesis that the trace is compared with
    is_row_wrong: Booleans  # (rows,)
    is_row_checked: Booleans  # (rows,): the row read no unknown value
    explanations: list[Hypothesis] = field(default_factory=list)  # each fits the whole trace
    undetectable_mistakes: list[Cause] = field(default_factory=list)  # a pass does not rule out
    inconclusive_reason: str = ""  # why the audit cannot tell, and what to state or log
    stated_options: Collection[str] = ()  # by the user or by the layout
    has_unconfirmed_cause: bool = False  # some cause allows the logged values, but predicts too few
    impossibility_reason: str = ""  # why the layout does not allow the first wrong row

    @property
    def status(self) -> Literal["right", "wrong", "cannot tell"]:
        """The verdict as it is printed."""
        if self.inconclusive_reason:
            return "cannot tell"
        return "wrong" if self.is_row_wrong.any() else "right"

    @property
    def first_wrong_row(self) -> int:
        """The index of the first wrong row, or 0 if there is none."""
        return int(self.is_row_wrong.argmax())

    @property
    def first_wrong_update(self) -> Updates:
        """The first wrong row, as `Updates` with one row."""
        return self.replay.build_updates(np.array([self.first_wrong_row]))

    @property
    def first_wrong_line(self) -> int:
        """The line number of the first wrong row in the file."""
        return int(self.replay.trace.line_number[self.first_wrong_row])

    @property
    def causes_by_explanation(self) -> list[list[Cause]]:
        """For each of `explanations`, the causes that `reference` does not have."""
        return [
            [cause for cause in explanation.causes if cause not in self.reference.causes]
            for explanation in self.explanations
        ]


def audit_trace_file(
    path: Path,
    settings: Settings,
    *,
    stated_keys: Collection[str],
    action_count: int | None,
    is_masked: bool,
    world: Environment | None,
    on_progress: Callable[[float], None],
) -> Verdict:
    """Audit the trace in `path` under each grouping of its labels, and return the best verdict.

    Only the `settings` whose keys are in `stated_keys` can make the trace wrong. An
    `action_count` of None is inferred. With a `world`, the transitions are checked too.
    `on_progress` receives the fraction of the file that has been read.
    """
    traces = read_trace_variants(path, on_progress)
    if action_count is not None:
        traces = _filter_by_action_count(traces, action_count, path)

    stated_options = set(stated_keys)
    if action_count is not None or world is not None:
        stated_options.add("actions")
    if settings.alpha_schedule == "visits":
        stated_options |= {"alpha", "alpha_schedule"}

    world_action_count = 0 if world is None else world.model.actions
    verdicts = []
    for trace in traces:
        if world is not None:
            trace = replace(trace, available_counts=count_available_actions(trace, world))
        inferred_count = max(len(trace.action_labels), world_action_count)
        stated = Hypothesis(settings, action_count or inferred_count, is_masked=is_masked)
        audit = _audit_recording if trace.is_recorded else _audit_trace
        verdict = audit(trace, stated, stated_options, world)
        if verdict.status == "right" and not verdict.reference.causes:
            return verdict
        verdicts.append(verdict)
    return min(verdicts, key=_rank_verdict)


def _filter_by_action_count(traces: list[Trace], action_count: int, path: Path) -> list[Trace]:
    """Return the `traces` with at most `action_count` actions, or raise `InputError` if none."""
    matching = [trace for trace in traces if len(trace.action_labels) <= action_count]
    if matching:
        return matching
    labels = min((trace.action_labels for trace in traces), key=len)
    listed = ", ".join(labels[:MAX_LISTED_ACTIONS])
    if len(labels) > MAX_LISTED_ACTIONS:
        listed += ", …"
    raise InputError(f"--actions is {action_count}, but {path} names {len(labels)}: {listed}")


def _rank_verdict(verdict: Verdict) -> tuple[int, int]:
    """Return a sort key that is lowest for the simplest explanation of the whole trace."""
    if verdict.status == "right":
        return 0, compute_complexity(verdict.reference)
    if verdict.explanations:
        return 1, compute_complexity(verdict.explanations[0])
    if not verdict.is_row_wrong.any():
        return 1, compute_complexity(verdict.reference)
    return 2, int(verdict.is_row_wrong.sum())


def _audit_recording(
    trace: Trace, stated: Hypothesis, stated_options: Collection[str], world: Environment | None
) -> Verdict:
    """Audit the updates among the steps that `RecordUpdates` wrote."""
    recording = interpret_recording(trace, stated, is_q0_stated="q0" in stated_options)
    if recording.reason_not_to_audit:
        verdict = _compare_with_stated(recording.trace, recording.stated)
        verdict.inconclusive_reason = recording.reason_not_to_audit
        return verdict
    verdict = _audit_trace(recording.trace, recording.stated, stated_options, world)
    if verdict.status == "right":
        verdict.inconclusive_reason = recording.reason_not_to_pass
    return verdict


def _audit_trace(
    trace: Trace, stated: Hypothesis, stated_options: Collection[str], world: Environment | None
) -> Verdict:
    """Audit one grouping of the labels against the hypothesis `stated`."""
    verdict = _compare_with_stated(trace, stated)
    search = HypothesisSearch(verdict.replay, stated, stated_options, verdict.is_row_wrong)
    if verdict.is_row_wrong.any():
        verdict = _explain_mismatch(verdict, search)
    if verdict.status == "wrong" and _has_signs_of_missing_rows(verdict):
        verdict.inconclusive_reason = (
            "Rows seem to be missing. Log every update, with its episode and its run, and print "
            "state and next_state in the same way."
        )
        verdict.explanations = []
    if verdict.status == "right":
        mistaken = search.find_undetectable_mistakes(verdict.reference)
        verdict.undetectable_mistakes = [hypothesis.causes[-1] for hypothesis in mistaken]
        verdict.inconclusive_reason = next(
            _generate_reasons_not_to_pass(verdict, search, mistaken), ""
        )
    if world is not None and verdict.status != "wrong":
        _apply_transition_check(verdict, world)
    verdict.stated_options = stated_options
    return verdict


def _compare_rows(replay: Replay, reference: Hypothesis) -> Verdict:
    """Return a verdict that only marks the rows that `reference` does not fit."""
    fits = []
    is_checked = []
    for _, updates in replay.iterate_batches():
        prediction = reference.predict(updates)
        fits.append(prediction.fits)
        is_checked.append(prediction.is_checked)
    return Verdict(replay, reference, ~np.concatenate(fits), np.concatenate(is_checked))


def _compare_with_stated(trace: Trace, stated: Hypothesis) -> Verdict:
    """Compare `trace` with `stated`, keeping the table across runs if only that makes it fit."""
    verdict = _compare_rows(Replay(trace, stated.settings), stated)
    if verdict.is_row_wrong.any() and verdict.replay.episodes.run_count > 1:
        with_retained_table = _compare_rows(
            Replay(trace, stated.settings, keeps_table=True), stated
        )
        if not with_retained_table.is_row_wrong.any():
            return with_retained_table
    return verdict


def _explain_mismatch(initial: Verdict, search: HypothesisSearch) -> Verdict:
    """Return the verdict on a trace that the stated hypothesis does not fit.

    `initial` is the comparison with that hypothesis. It may be modified and returned.
    """
    result = search.find_simplest()
    confirmed = [
        hypothesis for hypothesis in result.invalid if search.is_cross_validated(hypothesis)
    ]
    if not result.valid:
        if result.invalid:
            return _build_wrong_verdict(initial, search, result.invalid, confirmed)
        return _build_unexplained_verdict(initial, search)
    if confirmed and search.is_violation_decisive(confirmed[0], result.valid[0]):
        return _build_wrong_verdict(initial, search, result.invalid, confirmed)
    return _build_verdict_from_valid(initial, search, result, confirmed)


def _build_wrong_verdict(
    initial: Verdict,
    search: HypothesisSearch,
    invalid: list[Hypothesis],
    confirmed: list[Hypothesis],
) -> Verdict:
    """Return "wrong", explained by the `invalid` hypotheses that cross-validation `confirmed`.

    The wrong rows are those of the best hypothesis with its violations removed, so that a
    legitimate choice, such as a random table, does not count as an error.
    """
    best = confirmed[0] if confirmed else invalid[0]
    reference = search.remove_violations(best)
    verdict = _compare_rows(initial.replay, reference) if reference.causes else initial
    verdict.explanations = [
        hypothesis
        for hypothesis in confirmed
        if search.remove_violations(hypothesis).causes == reference.causes
    ]
    verdict.has_unconfirmed_cause = not confirmed
    return verdict


def _build_verdict_from_valid(
    initial: Verdict, search: HypothesisSearch, result: SearchResult, confirmed: list[Hypothesis]
) -> Verdict:
    """Return "right" or "cannot tell" for a trace that a valid hypothesis fits.

    `confirmed` holds the invalid hypotheses of `result` that passed cross-validation.
    """
    valid = result.valid[0]
    unstated = [cause for cause in valid.causes if cause.option in _OPTIONS_TO_STATE]
    if unstated:
        options = " ".join(
            causes.format_options(cause, valid.stated_settings) for cause in unstated
        )
        initial.explanations = [] if result.invalid else result.valid
        initial.inconclusive_reason = (
            f"It may be right with {options}, but not with the defaults. State what the program "
            "was meant to use."
        )
        return initial

    verdict = _compare_rows(initial.replay, valid)
    if result.invalid or not _has_evidence_to_pass(initial, verdict, search):
        violations = [search.list_violations(hypothesis) for hypothesis in confirmed]
        verdict.inconclusive_reason = _describe_assumptions(
            valid, violations, initial.first_wrong_line
        )
    return verdict


def _has_evidence_to_pass(initial: Verdict, verdict: Verdict, search: HypothesisSearch) -> bool:
    """Return whether the trace supports the choices that `verdict.reference` assumes."""
    reference = verdict.reference
    if causes.MASKED_ACTIONS in reference.causes or len(reference.schedules) > 1:
        return False
    if causes.UNSEEN_ACTIONS in reference.causes:
        # In a random table, unseen actions would allow any value of s′.
        return search.can_have_unseen_actions and not reference.is_nonparametric
    if causes.RANDOM_TABLE in reference.causes and not search.table_seems_random:
        return False
    explained_count = initial.is_row_wrong.sum()
    return bool(explained_count >= MIN_EXPLAINED_VALUES and _has_enough_checked_rows(verdict))


def _has_enough_checked_rows(verdict: Verdict) -> bool:
    # A terminal step does not show how s′ is valued, so it counts only if there are no others.
    terminated = verdict.replay.episodes.terminated
    is_checked = verdict.is_row_checked if terminated.all() else verdict.is_row_checked[~terminated]
    return bool(is_checked.sum() >= MIN_CHECKED_ROWS)


def _describe_assumptions(
    valid: Hypothesis, competing_violations: list[list[Cause]], line_number: int
) -> str:
    """Say what must be assumed for the line to be right, and how the user can decide that."""
    text = f"Line {line_number} is right if the program has {causes.format_causes(valid.causes)}. "
    if competing_violations:
        phrases = map(causes.format_causes, competing_violations[:MAX_LISTED_EXPLANATIONS])
        text += f"But {', or '.join(dict.fromkeys(phrases))} explains it too. "
    if causes.MASKED_ACTIONS in valid.causes:
        remedy = "pass --masked"
    elif len(valid.schedules) > 1:
        remedy = "keep α or ε constant"
    else:
        remedy = "log a longer run"
    flags = dict.fromkeys(causes.format_flag(cause.option) for cause in valid.causes)
    return f"{text}If it has, {remedy}. If not, state {' and '.join(flags)}."


def _build_unexplained_verdict(initial: Verdict, search: HypothesisSearch) -> Verdict:
    """Return "wrong" for a trace that nothing fits, unless an unmodeled right program may."""
    replay = initial.replay
    verdict = initial
    is_first_visit = replay.is_first_visit
    wrong_first_values = np.unique(replay.trace.q[is_first_visit & initial.is_row_wrong])
    if len(wrong_first_values) > is_first_visit.sum() / 2:  # as in a random table
        if_random = _compare_rows(replay, initial.reference.with_causes(causes.RANDOM_TABLE))
        if "q0" not in search.stated_options:
            verdict = if_random
        elif if_random.status == "right" and if_random.is_row_checked.sum() >= MIN_CHECKED_ROWS:
            initial.inconclusive_reason = (
                "It is right if its table starts at random. If so, leave out --q0, and any q0 in "
                "the layout."
            )
            return initial
    verdict.inconclusive_reason = next(_generate_reasons_not_to_fail(verdict, search), "")
    return verdict


def _generate_reasons_not_to_fail(verdict: Verdict, search: HypothesisSearch) -> Iterator[str]:
    """Yield the ways in which a right program could have logged what no hypothesis fits."""
    reference = verdict.reference
    trace = verdict.replay.trace
    for labels in (trace.action_labels, trace.state_labels):
        if mixed_labels := find_enum_and_integer(labels):
            member, integer = mixed_labels
            yield (
                f"The labels mix enum members, such as {member}, with integers, such as "
                f"{integer}, and the trace does not show which are equal. Log one form."
            )
    # A recording is exact, and the steps that only test the policy are already left out.
    if not trace.is_recorded and _is_right_wherever_q_changes(reference, search.sample):
        yield "Some rows leave q as it was. If they only test the policy, leave them out."
    if not trace.is_recorded and _is_right_with_rounded_rewards(reference, search.sample, trace):
        yield "It is right only if the rewards or q are rounded. To tell, log them in full."
    if _has_right_runs(verdict):
        yield "Only some runs are right. Do their settings differ? Audit each alone."

    is_mostly_wrong = verdict.is_row_wrong.sum() > verdict.is_row_checked.sum() / 2
    if is_mostly_wrong and "gamma" not in search.stated_options:
        missing = [f"--{key}" for key in ("algo", "alpha") if key not in search.stated_options]
        flags = f"{', '.join(missing)} and --gamma" if missing else "--gamma"
        yield f"Most updates do not fit the defaults. State {flags}."
    if reference.with_rate_bounds("alpha", 0, 1).is_consistent_with(search.sample):
        if reference.settings.alpha_schedule == "visits":
            yield "α may count visits in another way. Leave out --alpha-schedule and --alpha-power."
        if is_mostly_wrong and "alpha_schedule" not in search.stated_options:
            yield (
                "The targets may be right, if α sometimes rises. If it is constant, pass "
                "--alpha-schedule constant. If not, log a run in which it is."
            )


def _is_right_wherever_q_changes(reference: Hypothesis, sample: Updates) -> bool:
    """Return whether every wrong row leaves q unchanged, as an evaluation episode would."""
    changes_q = sample.q[VALUE] != reference.get_old_values(sample)[VALUE]
    return bool(changes_q.any() and reference.match_rows(sample)[changes_q].all())


def _is_right_with_rounded_rewards(reference: Hypothesis, sample: Updates, trace: Trace) -> bool:
    """Return whether `reference` fits if the rewards may be rounded to as little as one digit."""
    precision = Precision(trace.reward)
    if precision.is_integral:
        return False
    reward = to_intervals(sample.reward[VALUE], precision.compute_rounding_errors(min_digits=1))
    return reference.is_consistent_with(replace(sample, reward=reward))


def _has_right_runs(verdict: Verdict) -> bool:
    """Return whether the runs without a wrong row have enough judged rows with a nonzero q."""
    run_start_row = verdict.replay.table_start_row
    is_in_right_run = ~np.isin(run_start_row, run_start_row[verdict.is_row_wrong])
    is_informative = verdict.is_row_checked & (verdict.replay.trace.q != 0)
    return bool((is_in_right_run & is_informative).sum() >= MIN_CHECKED_ROWS)


def _has_signs_of_missing_rows(verdict: Verdict) -> bool:
    """Return whether rows seem to be missing, or the boundaries between episodes do.

    A single episode may be several of equal length, if it returns to its first state at that
    interval. That matters only if the first of them ends by the first wrong row.
    """
    episodes = verdict.replay.episodes
    if episodes.is_discontinuous.any():
        return True
    if episodes.episode_count > 1 or verdict.replay.trace.is_recorded:
        return False
    states = verdict.replay.trace.state
    max_length = min(verdict.first_wrong_row + 1, len(states) - 1)
    lengths = np.arange(2, max_length + 1)
    divisors = lengths[len(states) % lengths == 0]
    return any((states[::length] == states[0]).all() for length in divisors)


def _generate_reasons_not_to_pass(
    verdict: Verdict, search: HypothesisSearch, mistaken: list[Hypothesis]
) -> Iterator[str]:
    """Yield the reasons why a trace with no wrong row still does not pass.

    `mistaken` holds the hypotheses that add one mistake to the reference, and fit too.
    """
    replay = verdict.replay
    trace = replay.trace
    if replay.keeps_table and trace.run.any():
        yield (
            "The table is not reset when the run changes. Runs are independent only if each makes "
            "a new one. If they are meant to share it, leave out the run column."
        )
    if replay.episodes.lacks_final_step.any():
        line_number = trace.line_number[replay.episodes.lacks_final_step][0]
        yield (
            f"The episode that stops at line {line_number} has no last row, so the last step may "
            "never be learned from. Update and log that step too, with terminated or truncated "
            "set, before the loop ends."
        )
    ambiguous_line_number = _find_line_with_decisive_ending(verdict)
    if ambiguous_line_number is not None:
        yield (
            f"Whether line {ambiguous_line_number} is right depends on whether its episode "
            "terminated or was cut off. Log terminated and truncated apart, in a run with several "
            "cut-offs."
        )
    if trace.has_recorded_initial_values and not _has_enough_checked_rows(verdict):
        yield "Too few updates read only known values of its random table. Record a longer run."
    if _is_state_never_advanced(replay):
        yield "No step starts from the next_state before it. Does the loop set s = s′?"
    for hypothesis in mistaken:
        if search.is_likely_mistake(verdict.reference, hypothesis):
            yield _describe_likely_mistake(verdict.reference, hypothesis.causes[-1])
    if _is_dependent_on_unproven_rounding(verdict, search.sample):
        yield "It is right only if q is rounded, and has few values. To tell, log q in full."


def _find_line_with_decisive_ending(verdict: Verdict) -> int | None:
    """Return the first line that fits only if its ambiguous ending is the less likely one."""
    replay = verdict.replay
    rows = np.flatnonzero(replay.episodes.is_ending_ambiguous)
    if replay.episodes.has_done_flag or len(rows) == 0:
        return None
    fits = verdict.reference.match_rows(replay.build_updates(rows).without_ambiguous_endings())
    if fits.all():
        return None
    return int(replay.trace.line_number[rows[~fits][0]])


def _is_state_never_advanced(replay: Replay) -> bool:
    """Return whether every move to another state is followed by a row from the old state."""
    trace = replay.trace
    has_moved = ~replay.episodes.is_last_step & (trace.state != trace.next_state)
    repeats_state = get_next_row_values(trace.state) == trace.state
    return bool(has_moved.any() and repeats_state[has_moved].all())


def _describe_likely_mistake(reference: Hypothesis, mistake: Cause) -> str:
    remedy = "keep α and ε constant" if reference.schedules else "log q in full"
    if causes.RANDOM_TABLE in reference.causes:
        remedy += " and start the table at 0"
    advice = f"{mistake.advice} If that is not the cause, {remedy}.".strip()
    return f"A right program fits, but so does {causes.format_cause(mistake)}. {advice}"


def _is_dependent_on_unproven_rounding(verdict: Verdict, sample: Updates) -> bool:
    """Return whether the fit needs a rounding that was inferred from too few values of q.

    A few values hardly show how a log is rounded, and a single one does not show it at all.
    """
    if not verdict.replay.q_precision.is_rounded:
        return False
    distinct_count = len(np.unique(verdict.replay.trace.q))
    if distinct_count >= MIN_DISTINCT_VALUES:
        return False
    logged_q = sample.q[VALUE]
    tolerance = EXACT_MATCH_TOLERANCE * abs(logged_q)
    if distinct_count > 1:
        tolerance += np.minimum(sample.q[HIGH] - logged_q, MAX_ASSUMED_ROUNDING)
    prediction = verdict.reference.predict(sample)
    exceeds_tolerance = abs(prediction.q[VALUE] - logged_q) > tolerance
    return bool((exceeds_tolerance & prediction.is_checked).any())


def _apply_transition_check(verdict: Verdict, world: Environment) -> None:
    """Change `verdict` to report the first transition that `world` does not allow, if any."""
    impossible = find_impossible_transition(verdict.replay, world)
    if impossible is None:
        return
    verdict.impossibility_reason = impossible.reason
    verdict.is_row_wrong = np.arange(len(verdict.is_row_wrong)) == impossible.row
    if not impossible.may_be_mislabeled:
        verdict.inconclusive_reason = ""
        verdict.explanations = [verdict.reference.with_causes(causes.IMPOSSIBLE_TRANSITION)]
        return
    verdict.explanations = []
    if not verdict.inconclusive_reason:  # a reason from the trace itself is more specific
        verdict.inconclusive_reason = (
            "Many of its moves are impossible in that layout. Either it is another world, or its "
            "states are numbered in another way. Number them as `tdtui train --trace` does."
        )
