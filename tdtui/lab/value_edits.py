"""Setting a state's values by hand, and giving other runs the same values."""

from collections.abc import Iterable

import numpy as np

from tdtui.agent.types import Integers
from tdtui.lab.script import ValueEdit
from tdtui.lab.timeline import Timeline
from tdtui.world.model import LayoutWorld


def have_same_table_layout(first: LayoutWorld, second: LayoutWorld) -> bool:
    """Return whether the entries of a table mean the same in the worlds `first` and `second`."""
    return (
        have_same_entries(first, second)
        and first.state_labels == second.state_labels
        and first.model.action_names == second.model.action_names
    )


def have_same_entries(first: LayoutWorld, second: LayoutWorld) -> bool:
    """Return whether `first` and `second` have the same states and available actions, by index."""
    first_mask = first.model.available
    second_mask = second.model.available
    if first_mask is None or second_mask is None:
        has_same_actions = first_mask is second_mask and first.model.actions == second.model.actions
    else:
        has_same_actions = np.array_equal(first_mask, second_mask)
    return first.axes == second.axes and has_same_actions


def learn_same_table(first: Timeline, second: Timeline) -> bool:
    """Return whether the runs `first` and `second` both learn Q, or both learn V."""
    return first.settings.rule.learns_state_values == second.settings.rule.learns_state_values


def get_state_values(timeline: Timeline, state: int) -> tuple[float | None, ...]:
    """Return the row of `state` in the table of `timeline`, with None for unavailable actions."""
    values = timeline.learner.q[state].tolist()
    available = timeline.world.model.available
    if available is None or timeline.settings.rule.learns_state_values:
        return tuple(values)
    return tuple(
        value if is_available else None
        for value, is_available in zip(values, available[state], strict=True)
    )


def find_preset_states(timeline: Timeline) -> Integers | None:
    """Return the states of `timeline` with entered or initial values, or None if there are none."""
    states = list(timeline.entered_values)
    settings = timeline.settings
    if settings.initial_table and settings.initial_values is not None:
        return np.append(settings.initial_table.states, np.array(states, np.int64))
    return np.array(states) if states else None


def apply_value_edits(timeline: Timeline, edits: Iterable[ValueEdit]) -> bool:
    """Apply those of `edits` that change the table of `timeline`. Return whether there were any."""
    revision = timeline.revision
    for edit in edits:
        is_active = timeline.world.model.active[edit.state]
        if is_active and edit.values != get_state_values(timeline, edit.state):
            timeline.apply_change(value_edit=edit)
    return timeline.revision != revision


def share_entered_values(source: Timeline, target: Timeline) -> None:
    """Enter the values that were entered in `source` in `target`, if that has not started.

    If `source` has started, its edits may be the older ones, so they replace none of `target`.
    """
    if not target.is_unstarted or target.undone_change_count:
        return
    if not learn_same_table(source, target):
        return
    protected_states = {} if source.is_unstarted else target.entered_values
    edits = source.entered_values.values()
    apply_value_edits(target, [edit for edit in edits if edit.state not in protected_states])


def copy_starting_values(predecessor: Timeline, successor: Timeline) -> None:
    """Repeat in the new run `successor` the value edits that `predecessor` had before any step."""
    if learn_same_table(predecessor, successor) and have_same_table_layout(
        predecessor.world, successor.world
    ):
        changes = [change for change in predecessor.applied_changes if change.step == 0]
        apply_value_edits(successor, [change.value_edit for change in changes if change.value_edit])
