"""Imports a transition table from Python: a dict in the form of Gymnasium's `P`, or arrays."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tdtui.agent.settings import MAX_REWARD
from tdtui.agent.types import Floats
from tdtui.errors import InputError
from tdtui.world.layout import parse_settings, parse_single_line
from tdtui.world.model import Environment
from tdtui.world.overrides import nest_overrides, validate_overrides
from tdtui.world.probabilities import EXACT_SUM_TOLERANCE, SUM_TOLERANCE
from tdtui.world.table_layout import parse_starts, validate_table_keys
from tdtui.world.table_mdp import Transitions, TransitionTable, check_table_size, compile_table

_OUTCOME_FORM = "(probability, next state, reward, terminated)"


def from_arrays(
    transitions: ArrayLike, rewards: ArrayLike, overrides: Mapping[str, object] | None = None
) -> Environment:
    """Return the world with `transitions[s, a, s′]`, and `rewards[s, a]` or `rewards[s, a, s′]`.

    An action whose probabilities are all 0 is unavailable, and a state with no available action is
    terminal. `overrides` are values by dotted key, such as {"start": 2, "agent.gamma": 0.9}.
    """
    probabilities = _convert_to_floats("transitions", transitions)
    reward_array = _convert_to_floats("rewards", rewards)
    shape = probabilities.shape
    if len(shape) != 3 or shape[0] != shape[2]:
        raise InputError(
            f"transitions must have the shape (states, actions, states), not {shape}. "
            "If the action comes first, pass np.swapaxes(transitions, 0, 1)."
        )
    if reward_array.shape not in (shape[:2], shape):
        raise InputError(
            f"rewards must have the shape {shape[:2]} or {shape}, not {reward_array.shape}"
        )
    row_count = np.count_nonzero(probabilities)
    check_table_size(shape[0], shape[1], int(row_count))
    indices = probabilities.nonzero()
    rows = Transitions(
        state=indices[0],
        action=indices[1],
        next_state=indices[2],
        probability=probabilities[indices],
        reward=reward_array[indices[: reward_array.ndim]],
        terminated=np.zeros(row_count, np.bool_),
        reward_std=np.zeros(row_count),
    )
    table = TransitionTable(_format_labels(range(shape[0])), _format_labels(range(shape[1])), rows)
    return _build_environment("arrays", table, validate_overrides(overrides))


def _convert_to_floats(name: str, array: ArrayLike) -> Floats:
    try:
        return np.asarray(array, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None


def import_outcome_dict(
    outcomes: Mapping[Any, Any], overrides: Mapping[str, object]
) -> Environment:
    """Return the world in which `outcomes[state][action]` lists outcomes as Gymnasium's `P` does.

    A state's entry is a dict or a list. Integer states and actions are sorted, and others keep
    their order.
    """
    outcomes_by_action = {state: _index_by_action(state, row) for state, row in outcomes.items()}
    states = _number_labels(outcomes_by_action)
    actions = _number_labels(action for row in outcomes_by_action.values() for action in row)
    check_table_size(len(states), len(actions))
    rows = []
    for state, row in outcomes_by_action.items():
        for action, pair_outcomes in row.items():
            try:
                for probability, next_state, reward, terminated in pair_outcomes:
                    next_index = states.setdefault(next_state, len(states))
                    numbers = float(probability), float(reward), bool(terminated), 0.0
                    rows.append((states[state], actions[action], next_index, *numbers))
            except (TypeError, ValueError, OverflowError):
                raise InputError(
                    f"P[{state!r:.40}][{action!r:.40}] must be a list of {_OUTCOME_FORM}, "
                    f"not {pair_outcomes!r:.100}"
                ) from None
    if not rows:
        raise InputError(f"P has no outcomes. P[state][action] must be a list of {_OUTCOME_FORM}")
    check_table_size(len(states), len(actions), len(rows))
    transitions = _remove_terminal_loops(Transitions(*map(np.array, zip(*rows, strict=True))))
    table = TransitionTable(_format_labels(states), _format_labels(actions), transitions)
    return _build_environment("P", table, overrides)


def _index_by_action(state: object, row: object) -> Mapping[Any, Any]:
    if isinstance(row, list | tuple):
        return dict(enumerate(row))
    if not isinstance(row, Mapping):
        raise InputError(f"P[{state!r:.40}] must be a dict of outcomes by action, not {row!r:.100}")
    return row


def _number_labels(labels: Iterable[Any]) -> dict[Any, int]:
    unique_labels = list(dict.fromkeys(labels))
    if all(isinstance(label, Integral) for label in unique_labels):
        unique_labels.sort()
    return {label: index for index, label in enumerate(unique_labels)}


def _format_labels(labels: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(str, labels))


def _remove_terminal_loops(rows: Transitions) -> Transitions:
    """Return `rows` without the self-loops that Gymnasium lists for its terminal states."""
    is_terminal_loop = rows.terminated & (rows.next_state == rows.state) & (rows.reward == 0)
    is_retained = np.isin(rows.state, rows.state[~is_terminal_loop])
    return rows.select_rows(is_retained) if is_retained.any() else rows


def _build_environment(
    name: str, table: TransitionTable, overrides: Mapping[str, object]
) -> Environment:
    document = nest_overrides(overrides)
    validate_table_keys(document)
    if "transitions" in document:
        raise InputError(f"overrides cannot replace the transitions of {name}")
    table = _normalize_table(table)
    mdp = compile_table(table, parse_starts(document.get("start"), table))
    return Environment(
        name,
        mdp,
        parse_settings({}, document, mdp.states),
        title=parse_single_line(document, "title", default=name),
        state_labels=table.state_names,
    )


def _normalize_table(table: TransitionTable) -> TransitionTable:
    """Return `table` with sums of exactly 1, or raise InputError at its first invalid number."""
    rows = table.transitions
    if len(rows.state) == 0:
        raise InputError("every probability in transitions is 0")
    pairs = rows.state * len(table.action_names) + rows.action
    totals = np.bincount(pairs, rows.probability)[pairs]
    errors = abs(totals - 1)
    reward_range = f"from {-MAX_REWARD:g} to {MAX_REWARD:g}"
    requirements = (
        (rows.probability >= 0, rows.probability, "each probability must be from 0 to 1"),
        (errors <= SUM_TOLERANCE, totals, "the probabilities must sum to 1"),
        (abs(rows.reward) <= MAX_REWARD, rows.reward, f"each reward must be {reward_range}"),
    )
    for is_valid, values, requirement in requirements:
        if not is_valid.all():
            row = is_valid.argmin()
            raise InputError(
                f"state {table.state_names[rows.state[row]]:.40}, "
                f"action {table.action_names[rows.action[row]]:.40}: "
                f"{requirement}, not {values[row]:.10g}"
            )
    probability = rows.probability / np.where(errors > EXACT_SUM_TOLERANCE, totals, 1)
    return table._replace(transitions=rows._replace(probability=probability))
