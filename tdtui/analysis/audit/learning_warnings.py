"""Signs that a program with right updates still does not learn."""

from collections.abc import Iterator

import numpy as np

from tdtui.agent.types import Booleans, Floats, Integers
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.hypotheses import UNBOUNDED
from tdtui.analysis.audit.intervals import VALUE
from tdtui.analysis.audit.replay import sample_evenly
from tdtui.analysis.audit.verdict import Verdict

MIN_SINGLE_ACTION_ROWS = 20
MAX_SAMPLED_VALUES = 100_000  # rows × actions
MIN_STANDARD_ERRORS = 4
MIN_FREQUENCY_DIFFERENCE = 0.05


def list_learning_warnings(verdict: Verdict) -> list[str]:
    """Return the signs that the program behind a right `verdict` does not learn."""
    reference = verdict.reference
    trace = verdict.replay.trace
    has_unavailable_actions = reference.is_masked or trace.available_counts is not None
    warnings = []
    if not trace.reward.any():
        warnings.append(
            "No reward ever came, so there was nothing to learn from. Explore for longer."
        )
    if len(trace.action_labels) == 1 and trace.row_count >= MIN_SINGLE_ACTION_ROWS:
        warnings.append(
            f"Every action is the first one, {trace.action_labels[0]}. "
            f"{causes.TIES_TO_FIRST.advice}"
        )
    elif not has_unavailable_actions and reference.settings.exploration == "epsilon-greedy":
        warnings += _check_action_selection(verdict)
    return warnings


def _check_action_selection(verdict: Verdict) -> Iterator[str]:
    """Yield warnings if the actions taken in s′ do not look ε-greedy with random tie-breaking."""
    replay = verdict.replay
    trace = replay.trace
    # Where s′ is s, the next action may have been chosen before the update or after it.
    rows = np.flatnonzero(replay.episodes.is_continued & (trace.state != trace.next_state))
    rows = sample_evenly(rows, MAX_SAMPLED_VALUES // len(trace.action_labels))
    updates = replay.build_updates(rows)

    values = verdict.reference.fill_initial_values(updates.next_state_values)[VALUE]
    is_known = (values > -UNBOUNDED).all(axis=0)
    is_greedy = (values == values.max(axis=0)) & is_known  # (actions, rows)
    took_greedy = is_greedy[updates.next_row_action, np.arange(len(rows))]
    epsilon = np.atleast_2d(verdict.reference.compute_epsilon(updates)).mean(axis=0)
    yield from _check_tie_breaking(is_greedy, took_greedy, updates.next_row_action)
    yield from _check_greedy_frequency(verdict, is_greedy, took_greedy, epsilon)


def _check_tie_breaking(
    is_greedy: Booleans, took_greedy: Booleans, actions: Integers
) -> Iterator[str]:
    """Yield a warning if ties go to the first greedy action far more often than at random."""
    greedy_count = is_greedy.sum(axis=0)
    broke_tie = took_greedy & (greedy_count > 1)
    took_first = (actions == is_greedy.argmax(axis=0))[broke_tie]
    probabilities = 1 / greedy_count[broke_tie]
    if not _is_frequency_anomalous(took_first, probabilities):
        return
    if took_first.mean() > (1 + probabilities.mean()) / 2:  # nearer to always than to random
        yield (
            f"{took_first.mean():.0%} of ties go to the first action. {causes.TIES_TO_FIRST.advice}"
        )


def _check_greedy_frequency(
    verdict: Verdict, is_greedy: Booleans, took_greedy: Booleans, epsilon: Floats
) -> Iterator[str]:
    """Yield a warning if the share of greedy actions is far from what `epsilon` implies."""
    greedy_count = is_greedy.sum(axis=0)
    is_informative = (greedy_count > 0) & (greedy_count < len(is_greedy))
    probabilities = 1 - epsilon + epsilon * greedy_count / verdict.reference.action_count
    probabilities = probabilities[is_informative]
    took_greedy = took_greedy[is_informative]
    if not _is_frequency_anomalous(took_greedy, probabilities):
        return
    if "epsilon" in verdict.stated_options:
        question = "Does the program use that ε, and does"
    else:
        question = "If the program has another ε, pass --epsilon. If not, does"
    yield (
        f"{took_greedy.mean():.0%} of the moves are greedy, where ε {np.mean(epsilon):.2g} implies "
        f"{probabilities.mean():.0%}. {question} it explore when the draw is below ε?"
    )


def _is_frequency_anomalous(occurred: Booleans, probabilities: Floats) -> bool:
    """Return whether the event count differs both significantly and widely from its expectation."""
    difference = abs(occurred.sum() - probabilities.sum())
    standard_error = np.sqrt((probabilities * (1 - probabilities)).sum())
    is_significant = difference > MIN_STANDARD_ERRORS * standard_error + 1
    return bool(is_significant and difference > MIN_FREQUENCY_DIFFERENCE * len(probabilities))
