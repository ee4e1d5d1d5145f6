"""Rebuilding the table from the log, to find the values that each update read.

The table takes every logged q as it is, right or wrong. Each update is therefore judged
independently, and neither rounding nor a mistake propagates from one row to the next.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from tdtui.agent.settings import Settings
from tdtui.agent.types import Booleans, Floats, Integers
from tdtui.analysis.audit.intervals import VALUE, Precision, to_intervals
from tdtui.analysis.audit.trace import UNKNOWN_ACTION, Trace, find_episodes, get_next_row_values

VALUES_PER_BATCH = 1 << 14  # rows × actions
MIN_ROWS_PER_BATCH = 64
OVERFLOW_THRESHOLD = 1e35  # float32 is about to overflow


class ScheduleCounter(StrEnum):
    """A count that α or ε may decay with. The values appear in reports."""

    EPISODES = "episodes"
    PAIR_VISITS = "visits of (s,a)"
    STATE_VISITS = "visits of s"
    NEXT_STATE_VISITS = "visits of s′"
    STEPS = "steps"


@dataclass(frozen=True)
class Updates:
    """The inputs and the logged result of some rows of a trace.

    The arrays of floats are intervals, in which a value that has not been logged yet is NaN. The
    other arrays have shape (rows,).
    """

    q: Floats  # (3, rows): the logged Q(s,a) after the update
    reward: Floats  # (3, rows)
    state_values: Floats  # (3, actions, rows): Q(s,·) before the update
    next_state_values: Floats  # (3, actions, rows): Q(s′,·) before the update
    action: Integers
    next_action: Integers  # a′ from the next_action column, or else `next_row_action`
    next_row_action: Integers  # the action that was then taken in s′, or UNKNOWN_ACTION
    terminated: Booleans
    truncated: Booleans
    is_ending_ambiguous: Booleans  # the log does not show which of those two applies
    has_overflow: Booleans  # the update read a value so large that any result is accepted
    counters: dict[ScheduleCounter, Integers]
    # The numbers of actions that s and s′ offer, if a layout restricts them.
    state_action_count: Integers | None = None
    next_state_action_count: Integers | None = None

    def without_ambiguous_endings(self) -> "Updates":
        """Return a copy in which each ambiguous ending is taken to be the more likely one."""
        return replace(self, is_ending_ambiguous=np.zeros_like(self.is_ending_ambiguous))


class _RowIndex:
    """The rows of a trace sorted by an integer key, for vectorized searches by key and row."""

    def __init__(self, keys: Integers) -> None:
        self._row_count = len(keys)
        self._entries = np.sort(self._encode_keys(keys) + np.arange(len(keys)))

    def count_rows(self, keys: Integers, start_rows: Integers, stop_rows: Integers) -> Integers:
        """Count the rows with each key from its start row up to, but not including, its stop."""
        offsets = self._encode_keys(keys)
        stop_indices = self._search_entries(offsets + stop_rows)
        return stop_indices - self._search_entries(offsets + start_rows)

    def find_previous_rows(self, keys: Integers, rows: Integers) -> Integers:
        """Return the latest row with each key before each of `rows`. The arguments are broadcast.

        Where there is none, the result is negative or is not less than the row.
        """
        offsets = self._encode_keys(keys)
        return self._entries[self._search_entries(offsets + rows) - 1] - offsets

    def find_first_rows(self, keys: Integers) -> Integers:
        """Return the first row with each key. Where there is none, the result is not a row."""
        offsets = self._encode_keys(keys)
        return (
            self._entries[np.minimum(self._search_entries(offsets), self._row_count - 1)] - offsets
        )

    def _encode_keys(self, keys: Integers) -> Integers:
        """Return the entry of each key at row 0. An entry is key × row count + row."""
        return keys.astype(np.int64) * self._row_count

    def _search_entries(self, queries: Integers) -> Integers:
        # np.searchsorted is several times faster on sorted queries.
        order = queries.argsort(axis=None)
        indices = np.empty(queries.shape, np.int32)
        indices.ravel()[order] = np.searchsorted(self._entries, queries.ravel()[order])
        return np.asarray(indices)


class Replay:
    """Gives the `Updates` of any rows of `trace`, without stepping through the rows before them.

    Each run starts with a new table and new visit counts, unless `keeps_table` is true.
    """

    def __init__(self, trace: Trace, settings: Settings, *, keeps_table: bool = False) -> None:
        self.trace = trace
        self.episodes = find_episodes(trace)
        self.keeps_table = keeps_table
        # For each row, the first row that updated the same table.
        self.table_start_row = self.episodes.run_start_row
        if keeps_table:
            self.table_start_row = np.zeros_like(self.table_start_row)

        self.q_precision = Precision(trace.q, is_exact=trace.is_recorded)
        self._q_errors = _compute_q_errors(trace, self.q_precision, settings)
        self._reward_errors = _compute_reward_errors(trace, self._q_errors)
        self._next_row_action = np.where(
            self.episodes.is_continued, get_next_row_values(trace.action), UNKNOWN_ACTION
        )

        state_index = _RowIndex(trace.state)
        self._state_visits = self._count_visits(state_index, trace.state)
        self._next_state_visits = self._count_visits(state_index, trace.next_state)
        self._next_state_visits += trace.state == trace.next_state
        pairs = trace.encode_pairs(trace.state, trace.action)
        self._pair_index = _RowIndex(pairs)
        self._pair_visits = self._count_visits(self._pair_index, pairs)

    @property
    def is_first_visit(self) -> Booleans:
        """Whether each row is the first update of its (state, action) pair, shape (rows,)."""
        return np.asarray(self._pair_visits == 1)

    def iterate_batches(self, rows: Integers | None = None) -> Iterator[tuple[Integers, Updates]]:
        """Yield the indices and the updates of `rows`, by default all, in bounded batches."""
        if rows is None:
            rows = np.arange(self.trace.row_count)
        batch_size = max(MIN_ROWS_PER_BATCH, VALUES_PER_BATCH // len(self.trace.action_labels))
        for start in range(0, len(rows), batch_size):
            batch_rows = rows[start : start + batch_size]
            yield batch_rows, self.build_updates(batch_rows)

    def build_updates(self, rows: Integers) -> Updates:
        """Return the updates at the row indices `rows`."""
        trace = self.trace
        q = to_intervals(trace.q[rows], self._q_errors)
        is_last_row = rows == trace.row_count - 1
        q[:, is_last_row] += np.array([[-trace.last_q_error], [0], [trace.last_q_error]])

        state_values = self._look_up_values(trace.state[rows], rows)
        next_state_values = self._look_up_values(trace.next_state[rows], rows)
        magnitudes = np.fmax(abs(state_values[VALUE]), abs(next_state_values[VALUE]))
        next_action = trace.next_action[rows]
        next_row_action = self._next_row_action[rows]
        return Updates(
            q=q,
            reward=to_intervals(trace.reward[rows], self._reward_errors),
            state_values=state_values,
            next_state_values=next_state_values,
            action=trace.action[rows],
            next_action=np.where(next_action == UNKNOWN_ACTION, next_row_action, next_action),
            next_row_action=next_row_action,
            terminated=self.episodes.terminated[rows],
            truncated=self.episodes.truncated[rows],
            is_ending_ambiguous=self.episodes.is_ending_ambiguous[rows],
            has_overflow=(magnitudes > OVERFLOW_THRESHOLD).any(axis=0),
            counters={
                ScheduleCounter.EPISODES: self.episodes.episode_index[rows],
                ScheduleCounter.PAIR_VISITS: self._pair_visits[rows],
                ScheduleCounter.STATE_VISITS: self._state_visits[rows],
                ScheduleCounter.NEXT_STATE_VISITS: self._next_state_visits[rows],
                ScheduleCounter.STEPS: rows - self.table_start_row[rows],
            },
            state_action_count=self._count_available_actions(trace.state[rows]),
            next_state_action_count=self._count_available_actions(trace.next_state[rows]),
        )

    def _count_available_actions(self, states: Integers) -> Integers | None:
        if self.trace.available_counts is None:
            return None
        return np.take(self.trace.available_counts, states)

    def _look_up_values(self, states: Integers, rows: Integers) -> Floats:
        """Return Q(state,·) as last logged before each row, shape (3, actions, rows)."""
        actions = np.arange(len(self.trace.action_labels))[:, None]
        pairs = self.trace.encode_pairs(states, actions)
        previous_rows = self._pair_index.find_previous_rows(pairs, rows)
        is_logged = (previous_rows >= self.table_start_row[rows]) & (previous_rows < rows)
        values = self.trace.q[np.where(is_logged, previous_rows, 0)]
        values[np.isnan(values)] = np.inf  # NaN is reserved for "not logged yet"
        initial_values = self._look_up_initial_values(pairs)
        return to_intervals(np.where(is_logged, values, initial_values), self._q_errors)

    def _look_up_initial_values(self, pairs: Integers) -> Floats | float:
        """Return the recorded value of each of `pairs` before its first row, or NaN."""
        if self.trace.old_q is None or not self.trace.has_recorded_initial_values:
            return np.nan
        first_rows = self._pair_index.find_first_rows(pairs)
        has_rows = (first_rows >= 0) & (first_rows < self.trace.row_count)
        return np.where(has_rows, self.trace.old_q[np.where(has_rows, first_rows, 0)], np.nan)

    def _count_visits(self, index: _RowIndex, keys: Integers) -> Integers:
        """Return for each row 1 plus the number of its table's earlier rows with its key."""
        return index.count_rows(keys, self.table_start_row, np.arange(len(keys))) + 1


def _compute_q_errors(trace: Trace, q_precision: Precision, settings: Settings) -> Floats:
    """Return the rounding error of the q column in each decade."""
    errors = q_precision.compute_rounding_errors(min_digits=2)
    preserves_integers = settings.alpha == settings.gamma == 1 and settings.algo != "expected-sarsa"
    if preserves_integers and q_precision.is_integral:
        has_integer_inputs = settings.q0 % 1 == 0 and not (trace.reward % 1).any()
        if has_integer_inputs:  # every value is an integer, so no decimals were lost
            return np.where(errors <= 0.5, 0, errors)
    return errors


def _compute_reward_errors(trace: Trace, q_errors: Floats) -> Floats:
    """Return the rounding error of the reward column in each decade."""
    rewards = np.unique(trace.reward)
    # Rewards such as -1, 2.5 and -0.04 are exact, but 0.33 or -1.7 may have been rounded.
    may_be_rounded = Precision(rewards[rewards % 0.25 != 0]).significant_digits > 1
    if trace.is_recorded or not may_be_rounded:
        return q_errors
    return np.maximum(q_errors, Precision(rewards).compute_rounding_errors(min_digits=3))


def sample_evenly(rows: Integers, approximate_count: int) -> Integers:
    """Return about `approximate_count` of `rows`, at equal distances from the first."""
    return rows[:: max(1, len(rows) // approximate_count)]
