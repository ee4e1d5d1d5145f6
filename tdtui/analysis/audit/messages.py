"""Descriptions of a verdict: its summary, its first wrong update, hints, and assumptions."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tdtui.agent.backup import Backup, compute_td_target, create_backup
from tdtui.agent.settings import Settings
from tdtui.agent.types import NO_STATE
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import Cause
from tdtui.analysis.audit.hypotheses import UNBOUNDED, Hypothesis
from tdtui.analysis.audit.intervals import VALUE
from tdtui.analysis.audit.replay import Updates
from tdtui.analysis.audit.trace import UNKNOWN_ACTION
from tdtui.analysis.audit.verdict import Verdict
from tdtui.text import pluralize

MAX_SPORADIC_ERROR_RATE = 0.05
# With these, an update is not Q + α⋅(target - Q), so a `Backup` cannot show it.
_NONSTANDARD_UPDATE_CAUSES = frozenset(
    {
        causes.MISSING_OLD_VALUE,
        causes.SKIPS_LAST_STEP,
        causes.FIRST_VISIT_IS_REWARD,
        causes.INTEGER_TABLE,
    }
)


class Derivation(NamedTuple):
    """How a hypothesis computes one update, in the form in which the lab renders its own."""

    target_formula: str
    backup: Backup


def format_headline(verdict: Verdict, path: Path) -> str:
    """Return the first line of the report on the trace in `path`."""
    row_count = verdict.replay.trace.row_count
    episodes = verdict.replay.episodes
    if verdict.status == "cannot tell":
        return f"{path}: cannot tell"
    if verdict.status == "wrong":
        location = f"{path}, line {verdict.first_wrong_line}"
        if verdict.impossibility_reason:
            return f"{location}: the first impossible transition"
        wrong_count = verdict.is_row_wrong.sum()
        return f"{location}: the first wrong update ({wrong_count:,} wrong out of {row_count:,})"
    result = "has the right targets" if verdict.reference.schedules else "is right"
    counts = f"{pluralize(row_count, 'update')} in {pluralize(episodes.episode_count, 'episode')}"
    if episodes.run_count > 1:
        counts += f" of {episodes.run_count:,} runs"
    return f"{path} {result}: {counts}"


def format_summary(verdict: Verdict) -> str:
    """Return the verdict in a sentence or two, for tables and JSON."""
    if verdict.status == "cannot tell":
        return verdict.inconclusive_reason
    if verdict.status == "right":
        assumed = verdict.reference.causes
        return f"Right, with {causes.format_causes(assumed)}." if assumed else "Right."
    if verdict.explanations:
        reason = ", or ".join(map(causes.format_causes, verdict.causes_by_explanation))
    elif verdict.has_unconfirmed_cause:
        reason = "no known mistake is confirmed"
    else:
        reason = "no known mistake explains it"
    summary = f"Line {verdict.first_wrong_line}: {reason}."
    return summary if verdict.explanations else _append_hint(summary, verdict)


def format_settings(hypothesis: Hypothesis) -> str:
    """Return the rule and the settings of `hypothesis` on one line."""
    settings = hypothesis.settings
    parts = [settings.rule.label, _format_alpha(hypothesis), f"γ {settings.gamma:g}"]
    if settings.algo == "expected-sarsa":
        parts.append(_format_exploration(hypothesis))
    parts.append(
        "its own Q₀" if causes.RANDOM_TABLE in hypothesis.causes else f"Q₀ {settings.q0:g}"
    )
    actions = pluralize(hypothesis.action_count, "action")
    parts.append(f"up to {actions}" if hypothesis.is_masked else actions)
    return " · ".join(parts)


def _format_alpha(hypothesis: Hypothesis) -> str:
    settings = hypothesis.settings
    if causes.CUSTOM_ALPHA_SCHEDULE in hypothesis.causes:
        return "its own α"
    if settings.alpha_schedule == "visits":
        return f"α 1/n^{settings.alpha_power:g}"
    return f"α {settings.alpha:g}"


def _format_exploration(hypothesis: Hypothesis) -> str:
    settings = hypothesis.settings
    if not causes.has_epsilon_in_target(settings):
        return f"softmax τ {settings.temperature:g}"
    if causes.CUSTOM_EPSILON_SCHEDULE in hypothesis.causes:
        return "its own ε"
    if not settings.has_uniform_epsilon:
        return "ε 1/√n"
    if settings.uses_setting("epsilon_decay"):
        return f"ε {settings.epsilon:g} × {settings.epsilon_decay:g} an episode"
    return f"ε {settings.epsilon:g}"


def describe_wrong_transition(verdict: Verdict) -> str:
    """Return the transition of the first wrong row, in words."""
    trace = verdict.replay.trace
    row = verdict.first_wrong_row
    update = verdict.first_wrong_update
    text = (
        f"In state {trace.state_labels[trace.state[row]]}, "
        f"action {trace.action_labels[trace.action[row]]} paid {trace.reward[row]:g} "
        f"and led to {trace.state_labels[trace.next_state[row]]}"
    )
    if update.terminated[0]:
        text += ", which is terminal"
    if update.truncated[0]:
        text += ", where the episode was cut off"
    if verdict.impossibility_reason:
        return f"{text}. In the layout, {verdict.impossibility_reason}."
    if update.terminated[0] or verdict.reference.settings.algo != "sarsa":
        return f"{text}."
    return f"{text}. {_describe_next_action(update, trace.action_labels)}"


def _describe_next_action(update: Updates, action_labels: list[str]) -> str:
    next_action = update.next_action[0]
    next_row_action = update.next_row_action[0]
    if next_action == UNKNOWN_ACTION:
        return "The trace does not show a′, so the one that comes nearest is used."
    text = f"The next action is {action_labels[next_action]}"
    if next_row_action not in (next_action, UNKNOWN_ACTION):
        text += f", but the next row takes {action_labels[next_row_action]}"
    return f"{text}."


def describe_wrong_values(verdict: Verdict) -> dict[str, str]:
    """Return the values that the first wrong update read and logged, by their captions."""
    reference = verdict.reference
    action_labels = verdict.replay.trace.action_labels
    update = _resolve_next_action(reference, verdict.first_wrong_update)
    initial_text = "?" if causes.RANDOM_TABLE in reference.causes else f"{reference.settings.q0:g}"

    def format_value(value: float) -> str:
        # Adding 0.0 turns -0.0 into 0.0.
        return f"{initial_text} (initial)" if np.isnan(value) else f"{value + 0.0:.6g}"

    next_values = [
        f"{label}: {format_value(value)}"
        for label, value in zip(action_labels, update.next_state_values[VALUE, :, 0], strict=True)
    ]
    available_count = update.next_state_action_count
    if available_count is not None:  # the log does not show which untried actions are available
        is_tried = ~np.isnan(update.next_state_values[VALUE, :, 0])
        next_values = list(compress(next_values, is_tried))
        if available_count[0] > is_tried.sum():
            next_values.append(f"any other: {initial_text}")
    elif reference.action_count > len(action_labels):
        next_values.append(f"any other: {initial_text}")
    logged_text = f"{update.q[VALUE, 0]:.7g}"
    prediction = reference.predict(update)
    if prediction.is_checked[0]:
        logged_text += f", where {prediction.q[VALUE, 0]:.7g} is right"
    return {
        "Q(s,a)": format_value(update.state_values[VALUE, update.action[0], 0]),
        "Q(s′,·)": ", ".join(next_values),
        "logged": logged_text,
    }


def derive_wrong_update(verdict: Verdict, hypothesis: Hypothesis) -> Derivation | None:
    """Return how `hypothesis` computes the first wrong row of `verdict`.

    Returns None unless it moves a known value toward a known target.
    """
    update = _resolve_next_action(hypothesis, verdict.first_wrong_update)
    prediction = hypothesis.predict(update)
    old_value = hypothesis.get_old_values(update)[VALUE, 0]
    is_known = prediction.is_checked[0] and old_value != -UNBOUNDED
    if not is_known or not _NONSTANDARD_UPDATE_CAUSES.isdisjoint(hypothesis.causes):
        return None

    next_value_index = prediction.next_value_index[0]
    is_reward_only = next_value_index < 0
    target = compute_td_target(
        update.reward[VALUE, 0],
        hypothesis.settings.gamma,
        prediction.next_value[VALUE, 0],
        is_reward_only,
        NO_STATE,
        next_value_index,
    )
    delta = target.value - old_value
    alpha = float(np.mean(hypothesis.compute_alpha(update)))
    new_value = prediction.q[VALUE, 0]
    backup = create_backup(NO_STATE, 0, target, old_value, delta, alpha, new_value, 1.0, 0)
    if is_reward_only:
        return Derivation("r", backup)
    action_labels = verdict.replay.trace.action_labels
    return Derivation(_format_target(hypothesis, action_labels, next_value_index), backup)


def _format_target(hypothesis: Hypothesis, action_labels: list[str], next_value_index: int) -> str:
    """Return the formula of the target with which `hypothesis` bootstraps."""
    settings = hypothesis.settings
    is_normalized = causes.UNNORMALIZED_PROBABILITIES not in hypothesis.causes
    if causes.USES_SAME_ACTION in hypothesis.causes:
        formula = "r + γ Q(s′,a)"
    elif settings.algo == "sarsa" or causes.NOT_THE_MAX in hypothesis.causes:
        is_unseen = next_value_index == len(action_labels)
        label = "another" if is_unseen else action_labels[next_value_index]
        formula = f"r + γ Q(s′,a′), a′ = {label}"
    elif causes.has_epsilon_in_target(settings) and is_normalized:
        aggregate = "sum" if causes.EPSILON_NOT_SHARED in hypothesis.causes else "mean"
        formula = f"r + γ ((1−ε) max + ε {aggregate})"
    else:
        formula = settings.rule.equation.target
    if causes.USES_ARGMAX in hypothesis.causes:
        formula = formula.replace("max", "argmax")
    if causes.USES_CURRENT_STATE in hypothesis.causes:
        formula = formula.replace("s′", "s")
    return formula


def _resolve_next_action(hypothesis: Hypothesis, update: Updates) -> Updates:
    """Return `update` with the next row's action as a′, unless `hypothesis` draws a′ twice."""
    draws_twice = causes.NEXT_ACTION_NOT_TAKEN in hypothesis.causes
    if draws_twice or update.next_row_action[0] == UNKNOWN_ACTION:
        return update
    return replace(update, next_action=update.next_row_action)


def format_explanations_heading(verdict: Verdict) -> str:
    """Return the sentence that introduces the explanations, or a hint if there are none."""
    explanations = verdict.causes_by_explanation
    if len(explanations) > 1:
        return "Each of these explains the whole trace, so it takes a longer one to tell which:"
    if explanations and len(explanations[0]) > 1:
        return "These causes together explain the whole trace:"
    if explanations:
        return "This cause explains the whole trace:"
    if verdict.has_unconfirmed_cause:
        text = _append_hint("The trace does not confirm any known mistake.", verdict)
        return (
            f"{text} To find the cause, log a longer run with constant settings and one initial "
            "value for the whole table."
        )
    return _append_hint("No known mistake explains the whole trace.", verdict)


def _append_hint(text: str, verdict: Verdict) -> str:
    """Return `text`, followed by a hint if the wrong rows form a pattern."""
    replay = verdict.replay
    if replay.episodes.is_last_step[verdict.is_row_wrong].all():
        return f"{text} Only steps that end an episode are wrong."
    if verdict.is_row_wrong.mean() <= MAX_SPORADIC_ERROR_RATE:
        return f"{text} Nearly all updates are right. Is the table changed elsewhere?"
    if (replay.trace.q[replay.is_first_visit] == verdict.reference.settings.q0).all():
        return f"{text} Every first q is the initial value. Is q logged before the update?"
    return text


def format_advice(cause: Cause, stated_settings: Settings) -> str:
    """Return how to fix `cause`, and which options to pass if it is intended."""
    if cause == causes.FITTED_GAMMA and cause.value == 0:
        return "The value of s′ never reaches the target, or is always taken to be 0."
    options = causes.format_options(cause, stated_settings)
    if not options:
        return cause.advice
    return f"{cause.advice} If that is what you meant, pass {options}.".strip()


def explain_undetectable_mistake(verdict: Verdict, mistake: Cause) -> str:
    """Return why a right trace does not rule out `mistake`, and what kind of trace would."""
    episodes = verdict.replay.episodes
    if mistake.value is not None:
        return f"{causes.SETTING_SYMBOLS[mistake]} = {mistake.value:g} fits as well"
    needs_termination = mistake in (causes.BOOTSTRAPS_FROM_TERMINAL, causes.SKIPS_LAST_STEP)
    if needs_termination and not episodes.terminated.any():
        return "no episode terminates"
    if mistake == causes.TRUNCATION_AS_TERMINAL and not episodes.truncated.any():
        return "no episode is cut off; try a low step limit"
    if mistake == causes.BOOTSTRAPS_FROM_TERMINAL:
        return "those states may be worth 0; try a table that starts at 1"
    return "it gives the same values"


def list_notes(verdict: Verdict) -> list[str]:
    """Return what the audit assumed or left out to reach `verdict`."""
    replay = verdict.replay
    trace = replay.trace
    episodes = replay.episodes
    notes = []
    if verdict.status != "cannot tell":
        notes += [_describe_assumed_cause(verdict, cause) for cause in verdict.reference.causes]
    merged_examples = {"state": trace.merged_state_example, "action": trace.merged_action_example}
    for column, example in merged_examples.items():
        if example is not None:
            notes.append(f"Labels such as {' and '.join(example)} were read as the same {column}.")
    if replay.keeps_table:
        notes.append("The table is not reset when a new run starts.")
    if episodes.has_done_flag:
        notes.append(
            f"Episodes that end after {episodes.max_length:,} steps, in a state that is acted from "
            "at other times, were taken as cut off, though the log does not mark them so."
        )
    has_few_digits = replay.q_precision.is_rounded and replay.q_precision.significant_digits > 0
    if verdict.status == "right" and has_few_digits:
        notes.append(
            "q has few digits, so it may be rounded. An error within the rounding could pass."
        )
    if episodes.is_discontinuous.any():
        line_number = trace.line_number[episodes.is_discontinuous][0]
        notes.append(
            f"The row after line {line_number} is in the same episode, but does not follow on "
            "from it."
        )
    if trace.left_out_count:
        steps = pluralize(trace.left_out_count, "step")
        notes.append(f"The audit left out {steps} from which the program did not learn.")
    if trace.is_recorded and verdict.status == "wrong" and not verdict.explanations:
        notes.append(
            "The trace has the environment's rewards. If the program changes them, do that in a "
            "wrapper inside RecordUpdates."
        )
    if trace.incomplete_line_number is not None:
        notes.append(f"Line {trace.incomplete_line_number} is half written, and was left out.")
    return notes


def _describe_assumed_cause(verdict: Verdict, cause: Cause) -> str:
    trace = verdict.replay.trace
    if verdict.has_unconfirmed_cause:
        note = f"The trace was checked as if the program had {causes.format_cause(cause)}."
    else:
        note = f"The program seems to have {causes.format_cause(cause)}."
    if cause == causes.RANDOM_TABLE:
        return (
            f"{note} Values are unknown until the log shows them, so "
            f"{verdict.is_row_checked.sum():,} of {trace.row_count:,} updates could be judged in "
            "full."
        )
    if cause == causes.UNSEEN_ACTIONS:
        return f"{note} If it has no others, pass --actions {len(trace.action_labels)}."
    schedule = verdict.reference.schedules.get(cause.name)
    if schedule is not None:
        return (
            f"{note} It falls with the {schedule.counter}, from about {schedule.low.max():.2g} to "
            f"{schedule.high.min():.2g}."
        )
    return note
