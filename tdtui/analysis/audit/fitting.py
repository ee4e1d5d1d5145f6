"""Fitting the free settings and schedules of a hypothesis to logged updates."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tdtui.agent.types import Floats
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import Cause
from tdtui.analysis.audit.hypotheses import Hypothesis, Schedule
from tdtui.analysis.audit.intervals import HIGH, LOW, VALUE, sum_widths
from tdtui.analysis.audit.replay import Replay, ScheduleCounter, Updates

MAX_FITTED_DECIMALS = 15
RATE_TOLERANCE = 1e-12


def fit_hypothesis(hypothesis: Hypothesis, sample: Updates, replay: Replay) -> Hypothesis | None:
    """Return `hypothesis` with values or a schedule that fit `sample`, or None if there are none.

    A schedule has a parameter for each count, so it is fitted to all the rows of `replay`.
    """
    free_settings = [
        cause
        for cause in hypothesis.causes
        if cause in causes.FITTED_SETTINGS and cause.value is None
    ]
    if free_settings:
        fitted = _fit_settings(hypothesis, free_settings, sample)
        return None if fitted is None else _drop_stated_values(fitted)

    free_rates = [
        cause.name
        for cause in (causes.CUSTOM_ALPHA_SCHEDULE, causes.CUSTOM_EPSILON_SCHEDULE)
        if cause in hypothesis.causes
    ]
    for key in free_rates:
        hypothesis = hypothesis.with_rate_bounds(key, 0, 1)
    if not hypothesis.is_consistent_with(sample):
        return None
    if not free_rates:
        return hypothesis
    # If both rates are free, only α can be fitted, and ε stays anywhere from 0 to 1.
    return _search_schedule(hypothesis, free_rates[0], sample, replay)


def refit_hypothesis(hypothesis: Hypothesis, sample: Updates) -> Hypothesis | None:
    """Fit the values or the schedule of a fitted `hypothesis` again, to `sample` alone."""
    fitted_settings = [cause for cause in hypothesis.causes if cause.value is not None]
    if fitted_settings:
        return _fit_settings(hypothesis, fitted_settings, sample)
    if hypothesis.schedules:
        key, schedule = next(iter(hypothesis.schedules.items()))
        return _fit_schedule(hypothesis, key, schedule.counter, [sample])
    return hypothesis


def _drop_stated_values(hypothesis: Hypothesis) -> Hypothesis:
    """Return `hypothesis` without the causes whose fitted value equals the stated one."""
    remaining = tuple(
        cause
        for cause in hypothesis.causes
        if cause.value is None or causes.format_options(cause, hypothesis.stated_settings)
    )
    return replace(hypothesis, causes=remaining)


def _fit_settings(
    hypothesis: Hypothesis, free_settings: list[Cause], sample: Updates
) -> Hypothesis | None:
    """Fit `free_settings` by least squares, and return the shortest decimals that fit `sample`."""
    from scipy.optimize import least_squares  # slow to import, and a right trace needs no fit

    def apply_values(values: Floats) -> Hypothesis:
        # Adding 0.0 turns -0.0 into 0.0.
        value_by_cause = dict(zip(free_settings, (values + 0.0).tolist(), strict=True))
        fitted = (
            replace(cause, value=value_by_cause[cause]) if cause in value_by_cause else cause
            for cause in hypothesis.causes
        )
        return replace(hypothesis, causes=tuple(fitted))

    # α, γ and ε start at 0.5, because at 0 or 1 one of them can cancel the effect of another.
    is_rate = np.array([cause != causes.FITTED_Q0 for cause in free_settings])
    start_values = np.where(is_rate, 0.5, hypothesis.settings.q0)
    start = apply_values(start_values)
    start_alternatives = start.compute_alternatives(sample)
    start_prediction = start.select_nearest(start_alternatives, sample)
    tolerances = sum_widths(start_prediction.q, sample.q) / 2

    is_used = start_prediction.is_checked & np.isfinite(sample.q[VALUE]) & ~sample.has_overflow
    # On a row with several alternatives, the nearest one can pull the fit to a wrong minimum.
    is_unambiguous = is_used & (start_alternatives.is_possible.sum(axis=0) == 1)
    if (is_unambiguous & ~hypothesis.match_rows(sample)).sum() > len(free_settings):
        is_used = is_unambiguous

    def compute_residuals(values: Floats) -> Floats:
        is_start = np.array_equal(values, start_values)
        prediction = start_prediction if is_start else apply_values(values).predict(sample)
        errors = prediction.q[VALUE] - sample.q[VALUE]
        return np.asarray(np.nan_to_num(errors / tolerances)[is_used])

    q_scale = np.abs(sample.q[VALUE, is_used][:10]).max(initial=0) + abs(hypothesis.settings.q0)
    solution = least_squares(
        compute_residuals,
        start_values,
        bounds=(np.where(is_rate, 0, -np.inf), np.where(is_rate, 1, np.inf)),
        method="dogbox",
        x_scale=np.where(is_rate, 1, q_scale or 1),
        ftol=0.01,
    )
    is_close = solution.cost < 2 * is_used.sum()
    if not is_close:
        return None

    def is_worse_than_optimum(values: Floats) -> bool:
        return bool(np.square(compute_residuals(values)).sum() > 3 * solution.cost + 1)

    # A coarse log admits many values, so those that fit about as well as the optimum come first.
    roundings = [solution.x.round(decimals) for decimals in range(MAX_FITTED_DECIMALS + 1)]
    for values in sorted(roundings, key=is_worse_than_optimum):
        fitted = apply_values(values)
        if fitted.is_consistent_with(sample):
            # An expectation with ε = 0 is the maximum, which is a separate cause.
            is_maximum = causes.FITTED_EPSILON in free_settings and fitted.settings.epsilon == 0
            return None if is_maximum else fitted
    return None


def _search_schedule(
    hypothesis: Hypothesis, key: str, sample: Updates, replay: Replay
) -> Hypothesis | None:
    """Fit a schedule for the rate `key` to the whole trace, by the first counter that fits."""
    for counter in ScheduleCounter:
        if _fit_schedule(hypothesis, key, counter, [sample]) is None:  # a fast rejection
            continue
        batches = (updates for _, updates in replay.iterate_batches())
        fitted = _fit_schedule(hypothesis, key, counter, batches)
        if fitted is not None and fitted.is_consistent_with(sample):
            return fitted
    return None


def _fit_schedule(
    hypothesis: Hypothesis, key: str, counter: ScheduleCounter, batches: Iterable[Updates]
) -> Hypothesis | None:
    """Bound the rate `key` as a nonincreasing function of `counter`, if any such one fits."""
    at_zero = hypothesis.with_rate_bounds(key, 0, 0)
    at_one = hypothesis.with_rate_bounds(key, 1, 1)
    batch_counts = []
    batch_lows = []
    batch_highs = []
    for updates in batches:
        row_low, row_high = _compute_rate_bounds(at_zero, at_one, updates)
        batch_counts.append(updates.counters[counter])
        batch_lows.append(row_low)
        batch_highs.append(row_high)

    # Rows with the same count have the same rate, so their bounds are intersected.
    counts = np.concatenate(batch_counts)
    low = np.zeros(counts.max() + 1)
    high = np.ones(counts.max() + 1)
    np.maximum.at(low, counts, np.concatenate(batch_lows))
    np.minimum.at(high, counts, np.concatenate(batch_highs))

    # A lower bound holds for all earlier counts too, and an upper bound for all later ones.
    low = np.maximum.accumulate(low[::-1])[::-1]
    high = np.minimum.accumulate(high)
    if not (low <= high).all():
        return None
    return hypothesis.with_schedule(key, Schedule(counter, low, high))


def _compute_rate_bounds(
    at_zero: Hypothesis, at_one: Hypothesis, updates: Updates
) -> tuple[Floats, Floats]:
    """Return the lowest and the highest rate that fit each row, each of shape (rows,).

    `at_zero` and `at_one` have the rate fixed at 0 and at 1. The bounds of the new value are linear
    in the rate. Its interval overlaps the logged one under two inequalities of the form
    slope⋅rate <= margin, and each limits the rate from above or below, by the sign of its slope.
    """
    low_at_zero, high_at_zero = _compute_q_range(at_zero, updates)
    low_at_one, high_at_one = _compute_q_range(at_one, updates)
    slopes = np.stack([low_at_one - low_at_zero, high_at_zero - high_at_one])  # (2, rows)
    slopes[:, updates.has_overflow] = 0
    margins = np.stack([updates.q[HIGH] - low_at_zero, high_at_zero - updates.q[LOW]])
    limits = margins / slopes
    low = np.where(slopes < 0, limits, 0).max(axis=0, initial=0)
    high = np.where(slopes > 0, limits, 1).min(axis=0, initial=1)
    return low - RATE_TOLERANCE, high + RATE_TOLERANCE


def _compute_q_range(hypothesis: Hypothesis, updates: Updates) -> tuple[Floats, Floats]:
    """Return the bounds of the new value over all possible alternatives, each of shape (rows,)."""
    alternatives = hypothesis.compute_alternatives(updates)
    low = alternatives.q[LOW].min(axis=0, where=alternatives.is_possible, initial=np.inf)
    high = alternatives.q[HIGH].max(axis=0, where=alternatives.is_possible, initial=-np.inf)
    return low, high
