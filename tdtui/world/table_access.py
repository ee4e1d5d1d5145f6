"""Reading Q(state, action) from a user's table, of whatever type, without changing the table."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tdtui.errors import InputError

# Takes a state and an action. Returns MISSING if the table has no entry for them yet.
ValueReader = Callable[[Any, Any], float]
MISSING = math.nan

_TABLE_TYPES = (
    "an array, nested lists, a mapping by state or by (state, action), or a function "
    "q(state, action)"
)
_SCALAR_TYPES = frozenset({int, bool, float, str})


class _ConvertedObservation(tuple[Any, ...]):
    """The key of an observation that is not hashable, with a copy of that observation."""

    observation: Any


def to_state_key(observation: Any) -> Hashable:
    """Return `to_key(observation)`, from which a function's reader can restore `observation`."""
    if type(observation) is int:
        return observation
    key = to_key(observation)
    if key is observation or not isinstance(key, tuple) or isinstance(observation, Hashable):
        return key
    converted = _ConvertedObservation(key)
    converted.observation = deepcopy(observation)  # the environment may modify it in place
    return converted


def to_key(value: Any) -> Hashable:
    """Return the observation or action `value` as a hashable Python scalar or tuple."""
    if isinstance(value, np.integer):
        return int(value)
    if isinstance(value, tuple) and _SCALAR_TYPES.issuperset(map(type, value)):
        return value
    if isinstance(value, np.generic):
        return value.item()  # type: ignore[no-any-return]
    if isinstance(value, tuple | list):
        return tuple(map(to_key, value))
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and (value % 1).any():
            raise InputError(
                f"RecordUpdates needs discrete states and actions, not {value!r}. Convert them to "
                "integers in a wrapper, such as an ObservationWrapper, and record that wrapper."
            )
        return to_key(value.tolist())
    if isinstance(value, Mapping):
        return tuple(map(to_key, value.values()))
    return value  # type: ignore[no-any-return]


def create_value_reader(q: Any, env: gymnasium.Env[Any, Any]) -> ValueReader:
    """Return a function that reads the table `q` of a program that learns in `env`."""
    if callable(q):
        return _create_function_reader(q)
    if isinstance(q, str) or not hasattr(q, "__getitem__"):
        raise InputError(f"q must be {_TABLE_TYPES}, not {type(q).__name__}")
    # An environment written for one program often declares no spaces.
    unknown_space: spaces.Space[Any] = spaces.Space()
    action_space = getattr(env, "action_space", unknown_space)
    if isinstance(q, Mapping):
        return _create_mapping_reader(q, action_space)
    observation_space = getattr(env, "observation_space", unknown_space)
    return _create_array_reader(q, observation_space, action_space)


def _create_function_reader(q: Callable[[Any, Any], Any]) -> ValueReader:
    def read_value(state: Any, action: Any) -> float:
        if type(state) is _ConvertedObservation:
            state = state.observation
        try:
            value = q(state, action)
        except KeyError:
            return MISSING
        return MISSING if value is None else float(value)

    return read_value


def _create_mapping_reader(q: Mapping[Any, Any], action_space: spaces.Space[Any]) -> ValueReader:
    """Return a reader that tests each key first, because indexing adds it to a `defaultdict`."""
    action_axes = _list_axes(action_space)

    def read_value(state: Any, action: Any) -> float:
        try:
            if state not in q:
                return float(q[state, action]) if (state, action) in q else MISSING
            row = q[state]
            if hasattr(row, "keys"):
                return float(row[action]) if action in row else MISSING
            return float(_index_nested(row, _flatten_key(action), action_axes))
        except (IndexError, TypeError) as error:
            raise _create_lookup_error(state, action, error) from None

    def read_dict_value(state: Any, action: Any) -> Any:
        """Read the usual forms directly, which is twice as fast."""
        row = q.get(state)
        if row is None:
            return q.get((state, action), MISSING)
        row_type = type(row)
        if row_type is list:
            return row[action]
        if row_type is np.ndarray:
            return row.item(action)
        return read_value(state, action)

    if type(q) in (dict, defaultdict) and _is_plain_index(action_space):
        return read_dict_value
    return read_value


def _create_array_reader(
    q: Any, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
) -> ValueReader:
    """Return a reader of `q`, which has an axis for each component of the state and the action."""
    axes = _list_axes(observation_space) + _list_axes(action_space)

    def read_value(state: Any, action: Any) -> float:
        try:
            return float(_index_nested(q, _flatten_key(state) + _flatten_key(action), axes))
        except (LookupError, TypeError, ValueError) as error:
            raise _create_lookup_error(state, action, error) from None

    # The two usual tables are read directly, which is several times faster.
    if _is_plain_index(observation_space) and _is_plain_index(action_space):
        state_count, action_count = map(len, axes)
        if isinstance(q, np.ndarray) and q.shape == (state_count, action_count):
            return q.item
        if isinstance(q, list) and len(q) == state_count and isinstance(q[0], list):
            return lambda state, action: q[state][action]
    return read_value


def _index_nested(table: Any, components: tuple[Any, ...], axes: list[range]) -> Any:
    """Index `table` by each of `components`. Return MISSING if a mapping lacks the key.

    `axes` holds the values of each component, where known. If a dimension has exactly one entry
    for each value, its index 0 stands for the first value. Otherwise the value is the index.
    """
    for depth, component in enumerate(components):
        if hasattr(table, "keys"):
            if component not in table:
                return MISSING
            table = table[component]
        elif depth < len(axes) and len(table) == len(axes[depth]):
            table = table[int(component) - axes[depth].start]
        else:
            table = table[int(component)]
    return table


def _flatten_key(key: Any) -> tuple[Any, ...]:
    if not isinstance(key, tuple):
        return (key,)
    if _SCALAR_TYPES.issuperset(map(type, key)):
        return key
    return tuple(component for part in key for component in _flatten_key(part))


def _list_axes(space: spaces.Space[Any]) -> list[range]:
    """Return the values of each component of `space`. A range is empty if they are unknown."""
    if isinstance(space, spaces.Discrete):
        return [range(space.start, space.start + space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return list(map(range, space.start.flat, (space.start + space.nvec).flat))
    if isinstance(space, spaces.Tuple):
        return [axis for subspace in space for axis in _list_axes(subspace)]
    if isinstance(space, spaces.Dict):
        return [axis for subspace in space.values() for axis in _list_axes(subspace)]
    return [range(0)] * int(np.prod(space.shape or ()))


def _is_plain_index(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Discrete) and bool(space.start == 0)


def _create_lookup_error(state: Any, action: Any, error: Exception) -> InputError:
    return InputError(
        f"q has no number for state {state!r} and action {action!r}: {error}. If the table is "
        "indexed in another way, pass a function q(state, action)."
    )
