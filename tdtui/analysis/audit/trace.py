"""A trace as columns of numbers, and the runs and episodes that its rows form."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.types import Booleans, Floats, Integers

MAX_ACTIONS = 1000
UNKNOWN_ACTION = -1  # a next action that the trace does not show


@dataclass(frozen=True, eq=False)
class Trace:
    """A log of updates, under one grouping of its labels. Every array has shape (rows,)."""

    line_number: Integers  # in the file
    run: Integers  # the labels of runs and episodes are numbered in order of first appearance
    episode: Integers
    state: Integers  # indexes `state_labels`, as does `next_state`
    action: Integers  # indexes `action_labels`, as does `next_action`
    reward: Floats
    next_state: Integers
    next_action: Integers  # or UNKNOWN_ACTION
    terminated: Booleans
    truncated: Booleans
    q: Floats  # Q(state, action) after the update
    state_labels: list[str]
    action_labels: list[str]
    merged_state_example: tuple[str, str] | None  # two spellings that the grouping merged
    merged_action_example: tuple[str, str] | None
    last_q_error: float  # the largest value of the digits that may be missing from the last q
    incomplete_line_number: int | None  # of a last line that was partly written, and is left out
    # Only in a trace from `RecordUpdates`: Q(state, action) before the step, and whether the file
    # gives it. Where it does not, the value is the q of the pair's previous row.
    old_q: Floats | None = None
    has_old_q: Booleans | None = None
    has_recorded_initial_values: bool = False  # `old_q` of a pair's first row replaces Q₀
    available_counts: list[int] | None = None  # by state, if a layout restricts the actions
    left_out_count: int = 0  # of recorded steps that were no updates

    @property
    def is_recorded(self) -> bool:
        """Whether `RecordUpdates` wrote the trace, so that its numbers and flags are exact."""
        return self.old_q is not None

    @property
    def row_count(self) -> int:
        """The number of updates."""
        return len(self.q)

    def select_rows(self, is_selected: Booleans) -> "Trace":
        """Return the trace of the rows that `is_selected` marks."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        columns: dict[str, Any] = {
            name: value[is_selected]
            for name, value in values.items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, **columns, left_out_count=int((~is_selected).sum()))

    def encode_pairs(self, states: Integers, actions: Integers) -> Integers:
        """Return one integer for each (state, action) pair. The arguments are broadcast."""
        return states.astype(np.int64) * len(self.action_labels) + actions


@dataclass(frozen=True, eq=False)
class Episodes:
    """The runs and episodes of a trace, and how each ended. Every array has shape (rows,)."""

    run_count: int
    episode_count: int
    max_length: int  # in steps; taken to be the step limit
    run_start_row: Integers  # the first row of this row's run
    episode_index: Integers  # from 0 in each run
    step_number: Integers  # from 1 in each episode
    is_last_step: Booleans
    is_continued: Booleans  # the next row is the next step of this episode, so it shows a′
    is_discontinuous: Booleans  # the next row has this episode's label, but is not its next step
    lacks_final_step: Booleans  # the episode stops here, and its last step seems not to be logged
    terminated: Booleans  # as inferred, which may differ from the trace's column
    truncated: Booleans
    is_ending_ambiguous: Booleans  # the log does not show which of those two applies
    has_done_flag: bool  # the terminated column evidently holds `terminated or truncated`


class _Truncations(NamedTuple):
    """The rows marked as terminated that are, or may be, truncated instead."""

    is_truncated: Booleans
    is_ambiguous: Booleans
    has_done_flag: bool


def find_episodes(trace: Trace) -> Episodes:
    """Split `trace` into runs and episodes, and infer the endings that it does not mark."""
    # Labels are numbered in order of first appearance, so a lower number is a repeated label.
    label_change = np.diff(trace.episode, prepend=-1)
    starts_run = (label_change < 0) | (np.diff(trace.run, prepend=-1) != 0)
    has_new_label = starts_run | (label_change != 0)
    starts_episode = has_new_label | np.roll(trace.terminated, 1)
    is_last_step = get_next_row_values(starts_episode)

    run_start_row = _find_latest_flagged_row(starts_run)
    rows = np.arange(trace.row_count, dtype=np.int32)
    step_number = rows - _find_latest_flagged_row(starts_episode) + 1
    episodes_started = np.cumsum(starts_episode, dtype=np.int32)
    episode_count = int(starts_episode.sum())
    max_length = int(step_number.max())

    leads_to_next_row = (get_next_row_values(trace.state) == trace.next_state) & ~trace.terminated
    was_reset = trace.truncated & ~get_next_row_values(trace.truncated)

    # A loop over range(limit) marks no truncation, but its episodes have the maximum length.
    is_at_limit = step_number == max_length
    is_marked = trace.terminated | trace.truncated
    ends_unmarked = is_last_step & ~is_marked & ~get_next_row_values(starts_run)
    lacks_final_step = ends_unmarked & ~is_at_limit if is_marked.any() else ends_unmarked
    truncated = ~trace.terminated & (trace.truncated | ends_unmarked)

    is_continued = ~is_last_step & ~trace.truncated & leads_to_next_row
    is_discontinuous = ~get_next_row_values(has_new_label) & (~leads_to_next_row | was_reset)
    no_rows = np.zeros(trace.row_count, bool)
    if trace.is_recorded:  # it has every step, and a new label after every reset
        is_continued = ~is_last_step
        is_discontinuous = lacks_final_step = no_rows

    # If no truncation is logged as such, `terminated` may hold the `done` of the old Gym API.
    if trace.is_recorded or (truncated & ~lacks_final_step).any() or max_length == 1:
        inferred = _Truncations(no_rows, no_rows, has_done_flag=False)
    else:
        limit_rows = trace.truncated if trace.truncated.any() else is_at_limit
        inferred = _infer_truncations(trace, limit_rows)
    truncated |= inferred.is_truncated
    if episode_count > 1:
        truncated |= is_at_limit & ~is_marked

    return Episodes(
        run_count=int(starts_run.sum()),
        episode_count=episode_count,
        max_length=max_length,
        run_start_row=run_start_row,
        episode_index=episodes_started - episodes_started[run_start_row],
        step_number=step_number,
        is_last_step=is_last_step,
        is_continued=is_continued,
        is_discontinuous=is_discontinuous,
        lacks_final_step=lacks_final_step,
        terminated=trace.terminated & ~inferred.is_truncated,
        truncated=truncated,
        is_ending_ambiguous=inferred.is_ambiguous,
        has_done_flag=inferred.has_done_flag,
    )


def _infer_truncations(trace: Trace, is_at_limit: Booleans) -> _Truncations:
    """Find the truncations among the rows that are marked as terminated.

    A truncation comes at the step limit, and in a state in which other rows take an action.
    """
    is_ambiguous = trace.terminated & is_at_limit
    terminates_early = trace.terminated & ~is_at_limit
    next_state_has_actions = np.isin(trace.next_state, trace.state)
    if (terminates_early & next_state_has_actions).any():
        # Actions are taken in this world's terminal states too, so that is no evidence.
        return _Truncations(np.zeros_like(is_ambiguous), is_ambiguous, has_done_flag=False)

    # A state that ends a shorter episode is terminal at the limit too.
    is_ambiguous &= ~np.isin(trace.next_state, trace.next_state[terminates_early])
    is_truncated = is_ambiguous & next_state_has_actions

    pairs = trace.encode_pairs(trace.state, trace.action)
    transitions = pairs * len(trace.state_labels) + trace.next_state
    continues_elsewhere = np.zeros_like(is_truncated)  # in another row with the same (s, a, s′)
    continues_elsewhere[is_truncated] = np.isin(
        transitions[is_truncated], transitions[~trace.terminated]
    )
    # An exit action may terminate an episode without changing the state.
    is_truncated &= continues_elsewhere | (trace.next_state != trace.state)

    has_done_flag = bool(is_truncated.sum() > 1 and continues_elsewhere.any())
    if has_done_flag:
        is_ambiguous &= ~is_truncated
    return _Truncations(is_truncated, is_ambiguous, has_done_flag)


def get_next_row_values(column: NDArray[Any]) -> NDArray[Any]:
    """Return for each row the next row's value in `column`. The last row gets the first's."""
    return np.roll(column, -1)


def _find_latest_flagged_row(flags: Booleans) -> Integers:
    """Return for each row the latest row up to it whose flag is set."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags), dtype=np.int32), 0))
