"""Predicting what a program, right or mistaken, would have logged for each update.

Every value is an interval (see `intervals`). That allows for rounding, for unknown initial values,
and for schedules that are known only approximately.

The log does not always determine an update: it may not show a′, or whether the episode terminated.
So a hypothesis computes several *alternatives* for each row, and fits the row if one of them does.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tdtui.agent.policy import compute_softmax_weight
from tdtui.agent.settings import Settings
from tdtui.agent.types import Booleans, Floats, Integers
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import Cause
from tdtui.analysis.audit.intervals import (
    FLOAT32_ERROR,
    HIGH,
    LOW,
    VALUE,
    compute_gap,
    compute_width,
    interpolate_intervals,
)
from tdtui.analysis.audit.replay import ScheduleCounter, Updates
from tdtui.analysis.audit.trace import UNKNOWN_ACTION

# An unknown value is the interval ±UNBOUNDED, with -UNBOUNDED as its point estimate. Unlike
# infinity, that can be multiplied by 0.
UNBOUNDED = 1e100
_MAX_KNOWN_WIDTH = 1e50  # a wider interval comes from an unknown value, however discounted
_ERROR_SIGNS = np.array([-1, 0, 1]).reshape(3, 1, 1)  # value + _ERROR_SIGNS * error is an interval


class Schedule(NamedTuple):
    """Bounds on α or ε, indexed by the value of `counter`. The last apply to higher values too."""

    counter: ScheduleCounter
    low: Floats
    high: Floats

    def get_rates(self, updates: Updates) -> Floats:
        """Return the rate at each of `updates`, as intervals of shape (3, rows)."""
        indices = np.minimum(updates.counters[self.counter], len(self.low) - 1)
        low = self.low[indices]
        high = self.high[indices]
        return np.stack([low, (low + high) / 2, high])


class Alternatives(NamedTuple):
    """The results that a hypothesis allows for each row.

    Alternative 0 has the reward alone as its target. Alternative i + 1 uses `next_values[:, i]`.
    """

    q: Floats  # (3, 1 + k, rows): the new Q(s,a)
    next_values: Floats  # (3, k, rows): the values of s′
    is_possible: Booleans  # (1 + k, rows)


class Prediction(NamedTuple):
    """For each row, the possible alternative that is nearest to the logged q."""

    q: Floats  # (3, rows)
    next_value: Floats  # (3, rows)
    next_value_index: Integers  # (rows,): SARSA's a′, or -1 if the target is the reward alone
    fits: Booleans  # (rows,): the hypothesis could have logged the row

    @property
    def is_checked(self) -> Booleans:
        """Whether the prediction depends on no unknown value, shape (rows,)."""
        return compute_width(self.q) < _MAX_KNOWN_WIDTH


class _NextValues(NamedTuple):
    """The k values that a hypothesis may give to s′."""

    values: Floats  # (3, k, rows)
    is_possible: Booleans | bool = True  # broadcasts to (k, rows)


@dataclass(frozen=True)
class Hypothesis:
    """A one-step learner that may have written a trace: the stated one, changed by `causes`."""

    stated_settings: Settings
    action_count: int
    causes: tuple[Cause, ...] = ()
    is_masked: bool = False  # a state may offer only some of the actions
    schedules: dict[str, Schedule] = field(default_factory=dict)  # under "alpha" or "epsilon"

    @cached_property
    def settings(self) -> Settings:
        """The stated settings, with the changes and the fitted values of `causes`."""
        changes = {
            key: value for cause in self.causes for key, value in cause.setting_changes.items()
        }
        changes |= {cause.name: cause.value for cause in self.causes if cause.value is not None}
        return replace(self.stated_settings, **changes)

    @property
    def is_nonparametric(self) -> bool:
        """Whether it has a random table or a custom schedule, and so many free parameters."""
        return not causes.NONPARAMETRIC_CAUSES.isdisjoint(self.causes)

    def with_causes(self, *added_causes: Cause) -> "Hypothesis":
        """Return a copy that also has `added_causes`, after its present ones."""
        return replace(self, causes=(*self.causes, *added_causes))

    def without_causes(self, *removed_causes: Cause) -> "Hypothesis":
        """Return a copy that lacks `removed_causes`. It keeps its fitted schedules."""
        remaining = tuple(cause for cause in self.causes if cause not in removed_causes)
        return replace(self, causes=remaining)

    def with_schedule(self, key: str, schedule: Schedule) -> "Hypothesis":
        """Return a copy in which the rate `key`, "alpha" or "epsilon", follows `schedule`."""
        return replace(self, schedules=self.schedules | {key: schedule})

    def with_rate_bounds(self, key: str, low: float, high: float) -> "Hypothesis":
        """Return a copy in which the rate `key` may be anywhere from `low` to `high` on any row."""
        return self.with_schedule(
            key, Schedule(ScheduleCounter.STEPS, np.array([low]), np.array([high]))
        )

    def match_rows(self, updates: Updates) -> Booleans:
        """Return whether this hypothesis could have logged each of `updates`, shape (rows,)."""
        return self.predict(updates).fits

    def is_consistent_with(self, updates: Updates) -> bool:
        """Return whether this hypothesis could have logged all of `updates`."""
        return bool(self.match_rows(updates).all())

    def predict(self, updates: Updates) -> Prediction:
        """Return the alternative that is nearest to each logged q, and whether it fits."""
        return self.select_nearest(self.compute_alternatives(updates), updates)

    def select_nearest(self, alternatives: Alternatives, updates: Updates) -> Prediction:
        """Return the prediction for `updates`, given their `alternatives`."""
        gaps = compute_gap(alternatives.q, updates.q)  # (1 + k, rows)
        # fmin replaces NaN, so that a possible alternative always ranks before an impossible one.
        nearest = np.where(alternatives.is_possible, np.fmin(gaps, UNBOUNDED), np.inf).argmin(
            axis=0
        )
        rows = np.arange(len(nearest))
        fits = (gaps[nearest, rows] <= 0) | updates.has_overflow
        if self.settings.algo == "sarsa" and causes.NEXT_ACTION_NOT_TAKEN not in self.causes:
            takes_next_action = updates.next_action == updates.next_row_action
            fits &= takes_next_action | (updates.next_row_action == UNKNOWN_ACTION)
        next_value_index = nearest - 1
        return Prediction(
            q=alternatives.q[:, nearest, rows],
            next_value=alternatives.next_values[:, np.maximum(next_value_index, 0), rows],
            next_value_index=next_value_index,
            fits=fits,
        )

    def compute_alternatives(self, updates: Updates) -> Alternatives:
        """Return every new Q(s,a) that this hypothesis may have computed for `updates`."""
        next_values = self._compute_next_values(updates)
        return Alternatives(
            q=self._compute_new_values(updates, next_values.values),
            next_values=next_values.values,
            is_possible=self._find_possible_alternatives(updates, next_values),
        )

    def get_old_values(self, updates: Updates) -> Floats:
        """Return Q(s,a) before each update, shape (3, rows)."""
        return self._select_action_values(updates.state_values, updates.action)

    def fill_initial_values(self, values: Floats) -> Floats:
        """Return `values`, shape (3, actions, rows), with the initial value in place of NaN."""
        return np.where(np.isnan(values), self._initial_value, values)

    def compute_alpha(self, updates: Updates) -> Floats | float:
        """Return α as a number, a number for each row, or intervals of shape (3, rows)."""
        if "alpha" in self.schedules:
            return self.schedules["alpha"].get_rates(updates)
        if self.settings.alpha_schedule == "visits":
            visits = updates.counters[ScheduleCounter.PAIR_VISITS]
            return np.asarray(visits ** -float(self.settings.alpha_power))
        return self.settings.alpha

    def compute_epsilon(self, updates: Updates) -> Floats | float:
        """Return the ε that all actions share in s′, in one of the forms of `compute_alpha`."""
        settings = self.settings
        if "epsilon" in self.schedules:
            return self.schedules["epsilon"].get_rates(updates)
        if settings.epsilon_schedule == "visits":
            return np.asarray(updates.counters[ScheduleCounter.NEXT_STATE_VISITS] ** -0.5)
        epsilon: Floats | float = settings.epsilon
        if settings.epsilon_schedule == "episode":
            decay = settings.epsilon_decay ** updates.counters[ScheduleCounter.EPISODES]
            floor = min(settings.epsilon_min, settings.epsilon)
            epsilon = np.maximum(settings.epsilon * decay, floor)
        if causes.EXPLORES_NON_GREEDY_ONLY in self.causes:
            # ε over n - 1 actions is the same policy as ε⋅n/(n - 1) over all n.
            action_count = self._count_actions(updates)
            return epsilon * action_count / np.maximum(1, action_count - 1)
        return epsilon

    @cached_property
    def _initial_value(self) -> Floats:
        """The value of a pair that has not been updated, as an interval of shape (3, 1, 1)."""
        if causes.RANDOM_TABLE in self.causes:
            return np.array([-UNBOUNDED, -UNBOUNDED, UNBOUNDED]).reshape(3, 1, 1)
        q0 = self.settings.q0
        return np.asarray(q0 + _ERROR_SIGNS * FLOAT32_ERROR * abs(q0))

    def _count_actions(self, updates: Updates) -> Integers | int:
        """Return how many actions the state that the target reads offers, for each row or all."""
        counts = updates.next_state_action_count
        if causes.USES_CURRENT_STATE in self.causes:
            counts = updates.state_action_count
        return self.action_count if counts is None else counts

    def _select_action_values(self, values: Floats, actions: Integers) -> Floats:
        """Return the value of each row's action: (3, actions, rows) to (3, rows)."""
        selected = values[:, actions, np.arange(len(actions))]
        return np.where(np.isnan(selected), self._initial_value[:, 0], selected)

    def _compute_new_values(self, updates: Updates, next_values: Floats) -> Floats:
        """Apply the update to each target: `next_values` (3, k, rows) to (3, 1 + k, rows)."""
        old_values = self.get_old_values(updates)[:, None]
        reward = updates.reward[:, None]
        targets = np.concatenate([reward, reward + self.settings.gamma * next_values], axis=1)
        if causes.MISSING_OLD_VALUE in self.causes:
            targets += old_values  # Q + α⋅target is a right step toward Q + target
        new_values = interpolate_intervals(old_values, targets, self.compute_alpha(updates))

        # In float32, Q + α⋅(target - Q) has an error in proportion to the old Q, even at α = 1.
        old_magnitude = np.where(old_values[VALUE] == -UNBOUNDED, 0, np.abs(old_values[VALUE]))
        new_values = new_values + _ERROR_SIGNS * FLOAT32_ERROR * old_magnitude

        if causes.FIRST_VISIT_IS_REWARD in self.causes:
            is_first_visit = updates.counters[ScheduleCounter.PAIR_VISITS] == 1
            new_values = np.where(is_first_visit, reward, new_values)
        if causes.INTEGER_TABLE in self.causes:
            new_values = np.trunc(new_values)
        if causes.SKIPS_LAST_STEP in self.causes:
            new_values[:, :1] = old_values
        return new_values

    def _find_possible_alternatives(self, updates: Updates, next_values: _NextValues) -> Booleans:
        """Return which alternatives each row's ending allows, shape (1 + k, rows)."""
        is_treated_as_terminal = np.zeros_like(updates.terminated)
        if causes.BOOTSTRAPS_FROM_TERMINAL not in self.causes:
            is_treated_as_terminal |= updates.terminated
        if causes.TRUNCATION_AS_TERMINAL in self.causes:
            is_treated_as_terminal |= updates.truncated

        may_bootstrap = ~is_treated_as_terminal | updates.is_ending_ambiguous
        may_omit_next_value = is_treated_as_terminal | updates.is_ending_ambiguous
        if causes.SKIPS_LAST_STEP in self.causes:  # a truncated step may be skipped too
            may_omit_next_value |= updates.truncated
        is_possible = np.empty((1 + next_values.values.shape[1], len(may_bootstrap)), bool)
        is_possible[0] = may_omit_next_value
        is_possible[1:] = next_values.is_possible & may_bootstrap
        return is_possible

    def _compute_next_values(self, updates: Updates) -> _NextValues:
        """Return the values that the target may give to s′, by this hypothesis's rule."""
        values = updates.next_state_values
        if causes.USES_CURRENT_STATE in self.causes:
            values = updates.state_values

        if causes.USES_SAME_ACTION in self.causes:
            return _NextValues(self._select_action_values(values, updates.action)[:, None])
        if causes.USES_ARGMAX in self.causes:
            return self._list_argmax_indices(values)
        if causes.NOT_THE_MAX in self.causes:
            return _NextValues(self._pad_and_fill_action_values(values))
        if self.settings.algo == "sarsa":
            return self._list_sarsa_values(values, updates)

        tried_count = (~np.isnan(values[VALUE])).sum(axis=0, keepdims=True)  # (1, rows)
        action_count = self._count_actions(updates)
        untried_counts = self._list_untried_counts(tried_count, action_count)  # (k, rows)
        max_tried = np.fmax.reduce(values, axis=1, keepdims=True, initial=-np.inf)
        maximum = np.where(
            untried_counts > 0, np.maximum(max_tried, self._initial_value), max_tried
        )
        if self.settings.algo == "q-learning":
            return _NextValues(maximum)
        if self.settings.exploration == "softmax":
            return _NextValues(self._compute_softmax_expectation(values, untried_counts, maximum))

        epsilon = self.compute_epsilon(updates)
        total = np.nansum(values, axis=1, keepdims=True) + untried_counts * self._initial_value
        if causes.EPSILON_NOT_SHARED in self.causes:
            return _list_unshared_expectations(maximum, total, epsilon)
        if causes.UNNORMALIZED_PROBABILITIES in self.causes and not self.is_masked:
            tie_count = self._count_ties(values, untried_counts, maximum)
            return self._list_unnormalized_expectations(
                maximum, total, epsilon, tie_count, action_count
            )
        # However ties are broken, the greedy share of the policy falls on the maximum.
        mean = total / (tried_count + untried_counts)
        return _NextValues(interpolate_intervals(maximum, mean, epsilon))

    def _pad_and_fill_action_values(self, values: Floats) -> Floats:
        """Return each action's value, with one more entry for all that the trace never takes."""
        if self.action_count > values.shape[1]:
            values = np.hstack([values, np.full_like(values[:, :1], np.nan)])
        return self.fill_initial_values(values)

    def _list_argmax_indices(self, values: Floats) -> _NextValues:
        """Return each action's index as a value, possible where that action may be greedy."""
        action_values = self._pad_and_fill_action_values(values)
        actions = np.arange(action_values.shape[1])[:, None]
        may_be_greedy = action_values[HIGH] >= action_values[LOW].max(axis=0)
        return _NextValues(np.zeros_like(action_values) + actions, may_be_greedy)

    def _list_sarsa_values(self, values: Floats, updates: Updates) -> _NextValues:
        """Return each action's value, possible where that action may be the update's a′."""
        action_values = self._pad_and_fill_action_values(values)
        actions = np.arange(action_values.shape[1])[:, None]
        allows_any_action = updates.next_action == UNKNOWN_ACTION
        if causes.NEXT_ACTION_NOT_TAKEN in self.causes:
            # The log may show only the second draw, which is the action that was taken.
            allows_any_action |= updates.next_action == updates.next_row_action
        is_possible = (actions == updates.next_action) | allows_any_action
        if updates.next_state_action_count is not None:
            # Once all the available actions have been tried, the untried ones are unavailable.
            is_tried = ~np.isnan(values[VALUE])
            has_untried = is_tried.sum(axis=0) < self._count_actions(updates)
            padding = ((0, len(actions) - len(is_tried)), (0, 0))
            is_possible &= np.pad(is_tried, padding) | has_untried | ~allows_any_action
        return _NextValues(action_values, is_possible)

    def _list_untried_counts(self, tried_count: Integers, action_count: Integers | int) -> Integers:
        """Return how many actions of s′ may still have the initial value, shape (k, rows).

        Without a mask, k is 1. With one, the log does not show how many of the untried actions s′
        offers, so each number is an alternative. A maximum depends only on whether there are any.
        """
        untried_count = np.maximum(action_count - tried_count, 0)
        if not self.is_masked:
            return untried_count
        max_count = 1 if self.settings.algo == "q-learning" else self.action_count
        min_count = tried_count == 0  # a state offers at least one action
        return np.asarray(np.clip(np.arange(max_count + 1)[:, None], min_count, untried_count))

    def _count_ties(self, values: Floats, untried_count: Integers, maximum: Floats) -> Integers:
        """Return how many actions may have the value `maximum`, shape (1, rows)."""
        tried_tie_count = (values[HIGH] >= maximum[LOW]).sum(axis=0)
        is_initial_value_greedy = self._initial_value[HIGH] >= maximum[HIGH]
        return np.asarray(tried_tie_count + np.where(is_initial_value_greedy, untried_count, 0))

    def _list_unnormalized_expectations(
        self,
        maximum: Floats,
        total: Floats,
        epsilon: Floats | float,
        tie_count: Integers,
        action_count: Integers | int,
    ) -> _NextValues:
        """Return the expectations in which each of several tied actions gets 1 - ε.

        There are two alternatives for each number of tied actions up to `tie_count`: they get
        1 - ε in addition to their ε/n, or in place of it.
        """
        greedy_counts = np.arange(1, self.action_count + 1)[:, None]
        greedy_totals = greedy_counts * maximum  # (3, actions, rows)
        full_totals = np.broadcast_to(total, greedy_totals.shape)
        means = np.hstack([full_totals, total - greedy_totals]) / action_count
        values = interpolate_intervals(np.hstack([greedy_totals, greedy_totals]), means, epsilon)
        is_possible = greedy_counts <= tie_count
        return _NextValues(values, np.vstack([is_possible, is_possible]))

    def _compute_softmax_expectation(
        self, values: Floats, untried_counts: Integers, maximum: Floats
    ) -> Floats:
        """Return the expected value of s′ under a softmax policy, shape (3, k, rows)."""
        q0 = self._initial_value[VALUE]
        temperature = self.settings.temperature
        max_value = maximum[VALUE]
        tried_values = values[VALUE][:, None]  # (actions, 1, rows)
        tried_weights = compute_softmax_weight(tried_values, max_value, temperature)
        initial_weight = compute_softmax_weight(np.minimum(q0, max_value), max_value, temperature)
        untried_weight = untried_counts * initial_weight
        weighted_sum = np.nansum(tried_weights * tried_values, axis=0) + untried_weight * q0
        expectation = weighted_sum / (np.nansum(tried_weights, axis=0) + untried_weight)

        tried_error = np.fmax.reduce(values[HIGH] - values[VALUE], initial=0)
        untried_error = np.where(untried_counts > 0, self._initial_value[HIGH] - q0, 0)
        # Errors change the weights too, which at any τ magnifies them by at most 1 + 2 ln n.
        error = (tried_error + untried_error) * (1 + 2 * np.log(self.action_count))
        return np.asarray(expectation + _ERROR_SIGNS * error)


def _list_unshared_expectations(
    maximum: Floats, total: Floats, epsilon: Floats | float
) -> _NextValues:
    """Return the expectations that give each action ε, with and without the greedy action."""
    totals = np.hstack([total, total - maximum])
    return _NextValues(interpolate_intervals(np.hstack([maximum, maximum]), totals, epsilon))
