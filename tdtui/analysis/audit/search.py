"""Finding the simplest hypotheses that fit a whole trace, and weighing the evidence for them.

Each candidate is fitted to a sample of the rows, and then tested on all of them. Rows that refute
a candidate join the sample.

A *violation* is a cause that contradicts what the user stated. A hypothesis is *invalid* if it has
one, and *valid* otherwise.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, groupby, product
from typing import NamedTuple

import numpy as np

from tdtui.agent.types import Booleans, Floats, Integers
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import FITTED_SETTINGS, NONPARAMETRIC_CAUSES, Cause
from tdtui.analysis.audit.fitting import fit_hypothesis, refit_hypothesis
from tdtui.analysis.audit.hypotheses import Hypothesis, Prediction
from tdtui.analysis.audit.intervals import (
    VALUE,
    compute_gap,
    compute_width,
    sum_widths,
    to_exact_intervals,
)
from tdtui.analysis.audit.replay import Replay, ScheduleCounter, Updates, sample_evenly
from tdtui.analysis.audit.trace import UNKNOWN_ACTION, Trace

SAMPLE_SIZE = 100  # rows of each category
MIN_EXPLAINED_VALUES = 3  # a cause that explains fewer may do so by coincidence
MIN_ODDS = 1000  # against a coincidence, to report a violation
EXACT_MATCH_TOLERANCE = 1e-5  # relative: as near to exact as float32 comes
MAX_UNSEEN_ACTIONS = 8
MIN_ACTION_FREQUENCY = 5  # if one action has fewer rows, another may have none
MIN_UNSEEN_ACTION_PROBABILITY = 1e-6
MIN_FIRST_VISITS = 10  # fewer cannot rule out a random table
MIN_RANDOM_TABLE_MISMATCH = 0.2  # the fraction of first visits that the stated q0 does not fit

_UNCONSTRAINED_INTERVAL = np.array([[-np.inf], [np.nan], [np.inf]])
# Some other a′, or a terminal state of unknown value, explains almost any row.
_UNSPECIFIC_CAUSE_SETS = (
    {causes.NEXT_ACTION_NOT_TAKEN},
    {causes.NOT_THE_MAX},
    {causes.BOOTSTRAPS_FROM_TERMINAL, causes.RANDOM_TABLE},
)


class SearchResult(NamedTuple):
    """The simplest hypotheses of each kind that fit the whole trace. Either list may be empty."""

    valid: list[Hypothesis]
    invalid: list[Hypothesis]  # none is more complex than the valid ones


def compute_complexity(hypothesis: Hypothesis) -> int:
    """Return a cost that orders hypotheses from the simplest.

    A mistake costs less than a fitted setting, and two of either less than a nonparametric cause.
    """
    complexity = 0
    for cause in hypothesis.causes:
        if cause in NONPARAMETRIC_CAUSES:
            complexity += 12
        elif cause in FITTED_SETTINGS or cause == causes.NOT_THE_MAX:
            complexity += 5
        else:
            complexity += 4
    if causes.RANDOM_TABLE in hypothesis.causes and causes.UNSEEN_ACTIONS in hypothesis.causes:
        complexity += 24  # together they leave the value of every s′ unbounded
    return complexity


class HypothesisSearch:
    """Searches the variations of the hypothesis `stated` for those that fit `replay`.

    `stated_options` names the options that the user stated. `is_row_wrong`, of shape (rows,),
    marks the rows that `stated` does not fit. `sample` grows whenever a row refutes a candidate.
    """

    def __init__(
        self,
        replay: Replay,
        stated: Hypothesis,
        stated_options: Collection[str],
        is_row_wrong: Booleans,
    ) -> None:
        self._replay = replay
        self._stated = stated
        self.stated_options = stated_options
        self._sample_rows = _select_sample_rows(replay, is_row_wrong)
        self.sample = replay.build_updates(self._sample_rows)
        self.can_have_unseen_actions = _can_have_unseen_actions(replay, stated)
        is_first_visit_wrong = is_row_wrong[replay.is_first_visit]
        # In a random table, few initial values are the stated one.
        self.table_seems_random = bool(is_first_visit_wrong.mean() >= MIN_RANDOM_TABLE_MISMATCH)
        self._excluded_causes = _find_excluded_causes(replay, is_first_visit_wrong)
        self._initial_value_choices = [None, causes.FITTED_Q0, causes.RANDOM_TABLE]
        if _has_known_initial_values(replay.trace, stated):
            self._initial_value_choices = [None]
            self.table_seems_random = causes.RANDOM_TABLE in stated.causes

    def list_violations(self, hypothesis: Hypothesis) -> list[Cause]:
        """Return the causes of `hypothesis` that are mistakes, or contradict a stated option."""
        return [
            cause
            for cause in hypothesis.causes
            if not cause.option or cause.option in self.stated_options
        ]

    def remove_violations(self, hypothesis: Hypothesis) -> Hypothesis:
        """Return the valid hypothesis that has only the legitimate choices of `hypothesis`."""
        return hypothesis.without_causes(*self.list_violations(hypothesis))

    def find_simplest(self) -> SearchResult:
        """Test the candidates in order of complexity, until a valid one fits."""
        valid: list[Hypothesis] = []
        invalid: list[Hypothesis] = []
        ordered = sorted(self._generate_candidates(), key=compute_complexity)
        for _, group in groupby(ordered, compute_complexity):
            candidates = list(group)
            if invalid:  # only the simplest invalid ones are needed
                candidates = [
                    candidate for candidate in candidates if not self.list_violations(candidate)
                ]
            fitting = self._fit_to_trace(candidates)
            invalid += [
                hypothesis
                for hypothesis in fitting
                if self.list_violations(hypothesis) and self._find_evidence_rows(hypothesis).any()
            ]
            valid = [hypothesis for hypothesis in fitting if not self.list_violations(hypothesis)]
            if valid:
                break
        specific = [hypothesis for hypothesis in invalid if _is_specific(hypothesis)]
        return SearchResult(valid, specific or invalid)

    def is_violation_decisive(self, invalid: Hypothesis, valid: Hypothesis) -> bool:
        """Return whether the evidence for `invalid` rules out `valid`, when both fit the trace.

        That takes a single violation that computes the logged values, where `valid` only allows
        them through a nonparametric cause or unseen actions.
        """
        violation, *other_violations = set(invalid.causes) - set(valid.causes)
        if other_violations or invalid.schedules:
            return False
        assumptions = set(valid.causes) - set(invalid.causes)
        assumes_actions = causes.UNSEEN_ACTIONS in assumptions and violation not in FITTED_SETTINGS
        if not assumes_actions and assumptions.isdisjoint(NONPARAMETRIC_CAUSES):
            return False
        if assumes_actions and not self.can_have_unseen_actions:
            return True

        prediction = invalid.predict(self.sample)
        is_evidence = self._find_evidence_rows(invalid) & prediction.is_checked
        if not self._has_enough_evidence(invalid, violation, prediction, is_evidence):
            return False
        if valid.schedules and violation.name in ("alpha", "epsilon", "uses-max"):
            # A decaying rate looks constant within one episode, and once it has reached its floor.
            # So the evidence must come from both the first episode and a later one.
            episodes = self.sample.counters[ScheduleCounter.EPISODES][is_evidence]
            return bool(episodes.min() == 0 and episodes.max() > 0)
        return True

    def is_cross_validated(self, hypothesis: Hypothesis) -> bool:
        """Return whether `hypothesis` computes the logged values, and does not merely allow them.

        Fitted settings, schedules and unknown initial values can absorb an unrelated mistake. So
        each violation must predict values that were held out of the fit.
        """
        violations = self.list_violations(hypothesis)
        return all(
            self._cross_validate_violation(hypothesis, violation) for violation in violations
        )

    def find_undetectable_mistakes(self, valid: Hypothesis) -> list[Hypothesis]:
        """Return `valid` with each further mistake that fits the trace too, as its last cause."""
        skipped_names = {cause.name for cause in valid.causes} | {"uses-expectation", "not-the-max"}
        mistakes = causes.list_mistakes(valid.settings)
        mistakes += causes.list_perturbed_settings(valid.settings)
        candidates = [
            valid.with_causes(mistake) for mistake in mistakes if mistake.name not in skipped_names
        ]
        by_name: dict[str, Hypothesis] = {}
        for hypothesis in self._fit_to_trace(candidates):
            by_name.setdefault(hypothesis.causes[-1].name, hypothesis)

        # Drawing a′ twice fits every row. Yet it would have shown in a next_action column, or on
        # any row where a′ matters, and there is such a row if the maximum does not fit.
        logs_next_action = (self._replay.trace.next_action != UNKNOWN_ACTION).any()
        if logs_next_action or "uses-max" not in by_name:
            by_name.pop(causes.NEXT_ACTION_NOT_TAKEN.name, None)
        return list(by_name.values())

    def is_likely_mistake(self, valid: Hypothesis, mistaken: Hypothesis) -> bool:
        """Return whether `mistaken`, which fits too, is so likely that `valid` must not pass."""
        sample = self._resolve_ambiguous_endings(valid)
        mistaken_prediction = mistaken.predict(sample)
        if not mistaken_prediction.fits.all():
            return False
        if valid.schedules and _is_schedule_unreliable(
            valid, mistaken, mistaken_prediction, sample
        ):
            return True
        if "alpha" in valid.schedules:  # compare the targets, because α may have decayed to 0
            mistaken = mistaken.with_rate_bounds("alpha", 1, 1)

        # The mistake's effect is the distance from the right value to its nearest alternative.
        valid_q = replace(valid, schedules=mistaken.schedules).predict(sample).q[VALUE]
        nearest = mistaken.predict(replace(sample, q=to_exact_intervals(valid_q)))
        effect = np.where(nearest.is_checked, abs(nearest.q[VALUE] - valid_q), 0)
        if valid.schedules:  # the schedule may have absorbed any effect beyond the rounding
            return bool((effect > compute_width(sample.q)).any())

        # Wherever the two differ, the mistake must need no tolerance for rounding or unknowns.
        differs = effect > EXACT_MATCH_TOLERANCE * abs(valid_q)
        is_exact = np.isclose(nearest.q[VALUE], sample.q[VALUE], EXACT_MATCH_TOLERANCE, atol=0)
        return bool(differs.any() and is_exact[differs].all())

    def _generate_candidates(self) -> Iterator[Hypothesis]:
        """Yield each pair of mistakes, and the combinations of choices with at most one mistake."""
        mistakes = causes.list_mistakes(self._stated.settings)
        for first, second in combinations(mistakes, 2):
            if not (first.setting_changes and second.setting_changes):  # not two other rules
                yield self._stated.with_causes(first, second)

        for mistake, *choices in product(
            [None, *mistakes],
            [None, causes.FITTED_ALPHA, causes.ALPHA_BY_VISITS, causes.CUSTOM_ALPHA_SCHEDULE],
            [None, causes.FITTED_GAMMA],
            self._initial_value_choices,
            [
                None,
                causes.FITTED_EPSILON,
                causes.CUSTOM_EPSILON_SCHEDULE,
                causes.EXPLORES_NON_GREEDY_ONLY,
            ],
        ):
            candidate = self._stated.with_causes(*filter(None, (mistake, *choices)))
            if self._is_testable(candidate, has_mistake=mistake is not None):
                yield candidate
                yield from self._generate_action_set_variants(candidate)

    def _is_testable(self, candidate: Hypothesis, *, has_mistake: bool) -> bool:
        """Return whether `candidate` is constrained enough for a fit to be evidence."""
        violations = self.list_violations(candidate)
        if not NONPARAMETRIC_CAUSES.isdisjoint(violations):
            return False
        if violations and causes.RANDOM_TABLE in candidate.causes and not self.table_seems_random:
            return False

        fitted_count = len(FITTED_SETTINGS.intersection(candidate.causes))
        has_free_alpha = causes.CUSTOM_ALPHA_SCHEDULE in candidate.causes
        has_free_epsilon = causes.CUSTOM_EPSILON_SCHEDULE in candidate.causes
        if has_mistake and (len(violations) > 2 or fitted_count > 2):
            return False
        if has_mistake and has_free_alpha and has_free_epsilon:
            return False  # two free rates would fit any mistake
        if fitted_count and (has_free_alpha or has_free_epsilon):
            return False  # a free rate leaves no constraint to fit a setting to

        changes_epsilon = any(cause.name == "epsilon" for cause in candidate.causes)
        return not changes_epsilon or causes.has_epsilon_in_target(candidate.settings)

    def _generate_action_set_variants(self, candidate: Hypothesis) -> Iterator[Hypothesis]:
        """Yield `candidate` with masked actions, and with actions that the trace never takes."""
        has_violations = bool(self.list_violations(candidate))
        has_several_causes = len(candidate.causes) > 1
        if "actions" in self.stated_options or (has_violations and has_several_causes):
            return
        if not has_violations:
            yield replace(candidate.with_causes(causes.MASKED_ACTIONS), is_masked=True)
        if self.can_have_unseen_actions or not candidate.causes:
            # Only an expectation distinguishes one untried action from several.
            can_count = candidate.settings.algo == "expected-sarsa" and not has_several_causes
            max_unseen_count = MAX_UNSEEN_ACTIONS if can_count else 1
            extended = candidate.with_causes(causes.UNSEEN_ACTIONS)
            for unseen_count in range(1, max_unseen_count + 1):
                yield replace(extended, action_count=candidate.action_count + unseen_count)

    def _fit_to_trace(self, candidates: Iterable[Hypothesis]) -> list[Hypothesis]:
        """Return the distinct `candidates` that fit every row, with their values and schedules."""
        plausible = [
            candidate
            for candidate in candidates
            if self._excluded_causes.isdisjoint(candidate.causes)
        ]
        while True:
            fits = (fit_hypothesis(candidate, self.sample, self._replay) for candidate in plausible)
            fitted = [hypothesis for hypothesis in fits if hypothesis is not None]
            if not fitted:
                return []
            refuting_rows = self._find_refuting_rows(fitted)
            if refuting_rows is None:
                break
            self._sample_rows = np.union1d(self._sample_rows, refuting_rows[:SAMPLE_SIZE])
            self.sample = self._replay.build_updates(self._sample_rows)
        distinct = {
            (hypothesis.causes, hypothesis.settings, hypothesis.action_count): hypothesis
            for hypothesis in fitted
        }
        return list(distinct.values())

    def _find_refuting_rows(self, hypotheses: list[Hypothesis]) -> Integers | None:
        """Return rows that one of `hypotheses` does not fit, from the first batch that has any."""
        for rows, updates in self._replay.iterate_batches():
            for hypothesis in hypotheses:
                fits = hypothesis.match_rows(updates)
                if not fits.all():
                    return rows[~fits]
        return None

    def _find_evidence_rows(self, invalid: Hypothesis) -> Booleans:
        """Return which sample rows need the violations of `invalid`, and read no unknown value."""
        needs_violations = ~self.remove_violations(invalid).match_rows(self.sample)
        if causes.BOOTSTRAPS_FROM_TERMINAL in invalid.causes:
            return needs_violations  # a log never shows the value of a terminal state
        return needs_violations & invalid.predict(self.sample).is_checked

    def _has_enough_evidence(
        self, invalid: Hypothesis, violation: Cause, prediction: Prediction, is_evidence: Booleans
    ) -> bool:
        """Return whether `invalid` matches the rows `is_evidence` too closely for a coincidence.

        The odds of a row are the error that `violation` explains, divided by the tolerance of the
        match. A logged value that repeats adds no odds, and is no new test of a fitted setting.
        """
        logged_q = self.sample.q[VALUE]
        explained_error = abs(
            self.remove_violations(invalid).predict(self.sample).q[VALUE] - logged_q
        )
        odds = (explained_error / sum_widths(self.sample.q, prediction.q))[is_evidence]
        distinct_odds = odds[_find_distinct_indices(logged_q[is_evidence])]
        counted_odds = distinct_odds if violation in FITTED_SETTINGS else odds
        has_enough_values = (counted_odds > 1).sum() >= MIN_EXPLAINED_VALUES
        return bool(has_enough_values and distinct_odds.clip(min=1).prod() > MIN_ODDS)

    def _cross_validate_violation(self, hypothesis: Hypothesis, violation: Cause) -> bool:
        """Return whether `hypothesis` predicts the values that need `violation`, in two folds.

        A parametric hypothesis passes if it predicts them all. Otherwise the predicted intervals
        must be narrow enough to give `MIN_ODDS` against a coincidence.
        """
        sample = self.sample
        logged_q = sample.q[VALUE]
        baseline = hypothesis.without_causes(violation).predict(sample)
        explained_error = compute_gap(baseline.q, sample.q)
        explained_error[explained_error <= 0] = np.inf  # such a row can be wrong only in its a′
        test_rows = np.flatnonzero(~baseline.fits)
        test_rows = test_rows[_find_distinct_indices(logged_q[test_rows])]

        odds = 1.0
        predicted_count = 0
        for fold in (test_rows[::2], test_rows[1::2]):
            is_held_out = np.isin(logged_q, logged_q[fold])
            training = replace(sample, q=np.where(is_held_out, _UNCONSTRAINED_INTERVAL, sample.q))
            refitted = refit_hypothesis(hypothesis, training)
            if refitted is None:
                continue
            alternatives = refitted.compute_alternatives(sample)
            tolerance = sum_widths(alternatives.q, sample.q).sum(
                axis=0, where=alternatives.is_possible
            )
            predicted_rows = fold[refitted.match_rows(sample)[fold]]
            predicted_count += len(predicted_rows)
            odds *= np.fmax(1 + explained_error / tolerance, 1)[predicted_rows].prod()
        predicts_all = not hypothesis.is_nonparametric and predicted_count == len(test_rows)
        return bool(predicts_all or odds > MIN_ODDS)

    def _resolve_ambiguous_endings(self, valid: Hypothesis) -> Updates:
        """Return the sample with an ending left ambiguous only where `valid` needs that to fit."""
        fits_likelier_ending = valid.match_rows(self.sample.without_ambiguous_endings())
        is_ambiguous = self.sample.is_ending_ambiguous & ~fits_likelier_ending
        return replace(self.sample, is_ending_ambiguous=is_ambiguous)


def _select_sample_rows(replay: Replay, is_row_wrong: Booleans) -> Integers:
    """Return the first wrong rows, and an even sample of wrong, right and final rows."""
    episodes = replay.episodes
    selections = [np.flatnonzero(is_row_wrong)[:SAMPLE_SIZE]]
    for is_in_category in (is_row_wrong, ~is_row_wrong, episodes.terminated, episodes.truncated):
        selections.append(sample_evenly(np.flatnonzero(is_in_category), SAMPLE_SIZE))
    return np.unique(np.concatenate(selections))


def _can_have_unseen_actions(replay: Replay, stated: Hypothesis) -> bool:
    """Return whether exploration could have missed one more action on every row of the trace."""
    probability_per_step = stated.settings.epsilon / (stated.action_count + 1)
    miss_probability = (1 - probability_per_step) ** replay.trace.row_count
    has_rare_action = np.bincount(replay.trace.action).min() < MIN_ACTION_FREQUENCY
    return bool(miss_probability > MIN_UNSEEN_ACTION_PROBABILITY or has_rare_action)


def _has_known_initial_values(trace: Trace, stated: Hypothesis) -> bool:
    """Return whether `trace` has recorded initial values, and `stated` agrees with them."""
    if trace.old_q is None:
        return False
    _, first_rows = np.unique(trace.encode_pairs(trace.state, trace.action), return_index=True)
    values = trace.old_q[first_rows]
    values = values[~np.isnan(values)]
    is_q0 = np.isclose(values, stated.settings.q0, EXACT_MATCH_TOLERANCE, atol=0)
    return trace.has_recorded_initial_values or bool(len(values) and is_q0.all())


def _find_excluded_causes(replay: Replay, is_first_visit_wrong: Booleans) -> set[Cause]:
    """Return the causes that the trace rules out before any fit."""
    excluded = set()
    action_labels = replay.trace.action_labels
    labels_are_indices = len(action_labels) > 1 and action_labels[0] == "0"
    if not labels_are_indices:
        excluded.add(causes.USES_ARGMAX)
    if not replay.q_precision.is_integral:
        excluded.add(causes.INTEGER_TABLE)
    confirms_q0 = len(is_first_visit_wrong) >= MIN_FIRST_VISITS and not is_first_visit_wrong.any()
    if confirms_q0 and not replay.q_precision.is_rounded:
        excluded.add(causes.RANDOM_TABLE)
    return excluded


def _is_specific(hypothesis: Hypothesis) -> bool:
    return not any(cause_set.issubset(hypothesis.causes) for cause_set in _UNSPECIFIC_CAUSE_SETS)


def _is_schedule_unreliable(
    valid: Hypothesis, mistaken: Hypothesis, mistaken_prediction: Prediction, sample: Updates
) -> bool:
    """Return whether the schedule of `valid` depends on the very rows that the mistake affects.

    Where `mistaken` reads an unknown value, only the other rows constrain its schedule. `valid`
    must fit under that schedule too, and must be tightly bounded on at least one of those rows.
    """
    prediction = replace(valid, schedules=mistaken.schedules).predict(sample)
    if not prediction.fits.all():
        return True
    is_affected = prediction.is_checked & ~mistaken_prediction.is_checked
    is_unconstrained = compute_width(prediction.q) > 10 * compute_width(sample.q)
    return bool(is_affected.any() and is_unconstrained[is_affected].all())


def _find_distinct_indices(values: Floats) -> Integers:
    """Return the index of the first occurrence of each distinct value, in order of value."""
    _, indices = np.unique(values, return_index=True)
    return indices
