"""The arrays of a run: allocation, clearing, and compact copies for snapshots."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.memory import MemorySpec, Size, TableSpec
from tdtui.agent.rule import Rule
from tdtui.agent.types import UNAVAILABLE, Floats
from tdtui.mdp import MDP

_COUNT_LIMIT = 1 << 62  # the upper bound of integer entries that are not indices


class SavedArray(NamedTuple):
    """The entries of an array that differ from their initial value. Large worlds have few."""

    changed_bits: NDArray[np.uint8] | None  # a packed mask; None if `values` has every entry
    values: NDArray[Any]

    @property
    def nbytes(self) -> int:
        """The size of both arrays in bytes."""
        mask_size = 0 if self.changed_bits is None else self.changed_bits.nbytes
        return self.values.nbytes + mask_size


class Tables:
    """The Q table, the visit counts and the rule's memory.

    `arrays` holds every backing array under its name in saved labs. `memory` holds the structures
    that the rule's update receives, under their names in `Rule.memory`.

    The values start at `q0`, or at the entries of `initial_values` that are not NaN.
    """

    def __init__(
        self, rule: Rule, mdp: MDP, q0: float, initial_values: Floats | None = None
    ) -> None:
        self._named_sizes = _get_named_sizes(rule, mdp)
        self._available = mdp.available
        self._q0 = q0
        self._initial_values = initial_values
        self._specs: dict[str, TableSpec] = {}
        self.arrays: dict[str, NDArray[Any]] = {}
        q_spec = TableSpec(starts_at_q0=True, ranks_actions=not rule.learns_state_values)
        self.q = self._allocate("q", q_spec)
        self.visits = self._allocate("visits", TableSpec(int))
        self.memory = {name: self._allocate(name, spec) for name, spec in rule.memory.items()}
        self._apply_initial_values()

    def _allocate(self, name: str, memory_spec: MemorySpec) -> Any:
        arrays = []
        for suffix, spec in memory_spec.get_table_specs().items():
            shape = [self._resolve_size(size) for size in spec.shape]
            array: NDArray[Any] = np.zeros(shape, spec.dtype)
            self._specs[name + suffix] = spec
            self.arrays[name + suffix] = array
            if spec.starts_at_q0 or spec.ranks_actions:
                self._initialize_array(name + suffix)
            arrays.append(array)
        return memory_spec.wrap_arrays(arrays)

    def _resolve_size(self, size: Size) -> int:
        return size if isinstance(size, int) else self._named_sizes[size]

    def _compute_initial_value(self, name: str) -> float | Floats:
        """Return the initial value of the array `name`, in a shape that broadcasts to it."""
        spec = self._specs[name]
        value = self._q0 if spec.starts_at_q0 else 0
        if not spec.ranks_actions or self._available is None:
            return value
        middle_axes = tuple(range(1, len(spec.shape) - 1))
        return np.expand_dims(np.where(self._available, value, UNAVAILABLE), middle_axes)

    def _initialize_array(self, name: str) -> None:
        self.arrays[name][...] = self._compute_initial_value(name)

    def clear(self, *, only_episode: bool = False) -> None:
        """Reset all arrays to their initial values, or with `only_episode` the per-episode ones."""
        for name, spec in self._specs.items():
            if spec.per_episode or not only_episode:
                self._initialize_array(name)
        if not only_episode:
            self._apply_initial_values()

    def _apply_initial_values(self) -> None:
        if self._initial_values is not None:
            self.set_values(0, self._initial_values)

    def set_values(self, first_state: int, values: Floats) -> None:
        """Write `values`, shaped [state, column], to the states from `first_state` on.

        This sets `q` and each copy of it in the rule's memory, such as both tables of Double Q. It
        skips the entries that are NaN in `values`, and those of unavailable actions.
        """
        states = slice(first_state, first_state + len(values))
        is_written = ~np.isnan(values) & (self.q[states] != UNAVAILABLE)
        for name, array in self.arrays.items():
            if self._specs[name].starts_at_q0:
                copies = array[states].reshape(len(values), -1, values.shape[1])
                np.copyto(copies, values[:, None], where=is_written[:, None])

    def save(self) -> dict[str, SavedArray]:
        """Return a compact copy of each array, by name."""
        return {
            name: _compress_array(array, self._compute_initial_value(name))
            for name, array in self.arrays.items()
        }

    def restore(self, saved: Mapping[str, SavedArray]) -> None:
        """Overwrite the arrays in place with `saved`, a result of `save`."""
        for name, array in self.arrays.items():
            changed_bits, values = saved[name]
            if changed_bits is None:
                array.ravel()[:] = values
            else:
                self._initialize_array(name)
                is_changed = np.unpackbits(changed_bits, count=array.size).view(np.bool_)
                array.ravel()[is_changed] = values

    def has_valid_indices(self) -> bool:
        """Return whether every count and index is in range. Compiled code checks no bounds."""
        for name, array in self.arrays.items():
            if array.dtype.kind not in "iu":
                continue
            spec = self._specs[name]
            limit = _COUNT_LIMIT
            if spec.index_limit is not None:
                limit = self._resolve_size(spec.index_limit)
            maximum = limit if spec.is_limit_inclusive else limit - 1
            if array.min() < 0 or array.max() > maximum:
                return False
        return True


def count_table_bytes(rule: Rule, mdp: MDP) -> int:
    """Return the size of the arrays that `Tables` allocates for `rule` in `mdp`."""
    named_sizes = _get_named_sizes(rule, mdp)
    specs = [TableSpec(), TableSpec(int)]  # Q and the visit counts
    for memory_spec in rule.memory.values():
        specs += memory_spec.get_table_specs().values()
    return sum(
        math.prod(named_sizes.get(size, size) for size in spec.shape)
        * np.dtype(spec.dtype).itemsize
        for spec in specs
    )


def _get_named_sizes(rule: Rule, mdp: MDP) -> dict[Size, Any]:
    column_count = 1 if rule.learns_state_values else mdp.actions
    return {
        "states": mdp.states,
        "actions": mdp.actions,
        "columns": column_count,
        "pairs": mdp.states * column_count,
    }


def _compress_array(array: NDArray[Any], initial_value: float | Floats) -> SavedArray:
    values = array.ravel()
    changed_bits = None
    is_changed = (array != initial_value).ravel()
    if np.count_nonzero(is_changed) < is_changed.size / 2:  # otherwise a full copy is faster
        values = values[is_changed]
        changed_bits = np.packbits(is_changed)
    fits_uint32 = (
        values.dtype == np.int64 and 0 <= values.min(initial=0) <= values.max(initial=0) < 1 << 32
    )
    return SavedArray(changed_bits, values.astype(np.uint32 if fits_uint32 else values.dtype))
