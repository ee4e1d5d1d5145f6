"""The data structures that a rule can keep besides Q: tables, pair lists and priority queues.

Each is backed by plain arrays, so `Tables` can save and restore any rule's memory. A rule
declares a structure with its spec, and its update function receives the structure itself.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.types import Array

# "columns" is the number of columns of `q`, which is 1 for V. "pairs" is its number of entries.
Size = int | Literal["states", "actions", "columns", "pairs"]


class MemorySpec(Protocol):
    """The declaration of one structure in a rule's memory."""

    def get_table_specs(self) -> dict[str, "TableSpec"]:
        """Return the backing arrays' specs, keyed by the suffix of their names in saved labs."""

    def wrap_arrays(self, arrays: list[NDArray[Any]]) -> Any:
        """Return the structure that is backed by `arrays`, in the order of `get_table_specs`."""


@dataclass(frozen=True)
class TableSpec:
    """The `MemorySpec` of one array, by default of floats and shaped like `q`."""

    dtype: type = float
    shape: tuple[Size, ...] = ("states", "columns")
    starts_at_q0: bool = False  # otherwise it starts at 0
    # Whether the first axis is the state, and the last ranks its actions. An unavailable action's
    # entry then starts at `UNAVAILABLE`, so that it is never a maximum.
    ranks_actions: bool = False
    index_limit: Size | None = None  # the upper bound of entries that are used as indices
    is_limit_inclusive: bool = False
    per_episode: bool = False  # whether it is cleared when an episode is abandoned

    def get_table_specs(self) -> dict[str, "TableSpec"]:
        return {"": self}

    def wrap_arrays(self, arrays: list[NDArray[Any]]) -> Array:
        return arrays[0]


class PairList(NamedTuple):
    """A list of state-action pairs with a fixed capacity."""

    length: Array  # one element
    states: Array
    actions: Array


@dataclass(frozen=True)
class PairListSpec:
    """The `MemorySpec` of a `PairList`."""

    capacity: Size = "pairs"
    per_episode: bool = False

    def get_table_specs(self) -> dict[str, TableSpec]:
        create_spec = partial(TableSpec, per_episode=self.per_episode)
        return {
            ".length": create_spec(int, (1,), index_limit=self.capacity, is_limit_inclusive=True),
            ".state": create_spec(np.uint32, (self.capacity,), index_limit="states"),
            ".action": create_spec(np.uint32, (self.capacity,), index_limit="columns"),
        }

    def wrap_arrays(self, arrays: list[NDArray[Any]]) -> PairList:
        return PairList(*arrays)


def append_pair(pairs: PairList, state: int, action: int) -> None:
    """Append (`state`, `action`) to `pairs`, which must not be full."""
    index = pairs.length[0]
    assert 0 <= index < len(pairs.states)
    pairs.states[index] = state
    pairs.actions[index] = action
    pairs.length[0] = index + 1


class PairQueue(NamedTuple):
    """A priority queue of pairs, each numbered state × action count + action.

    It is an indexed binary max-heap, so the priority of a queued pair can be raised.
    """

    length: Array  # one element
    heap: Array  # the queued pairs, none with a higher priority than its parent
    priorities: Array  # [pair]; 0 if the pair is not queued
    heap_indices: Array  # [pair]: its index in `heap`


@dataclass(frozen=True)
class PairQueueSpec:
    """The `MemorySpec` of a `PairQueue`."""

    def get_table_specs(self) -> dict[str, TableSpec]:
        return {
            ".length": TableSpec(int, (1,), index_limit="pairs", is_limit_inclusive=True),
            ".heap": TableSpec(np.uint32, ("pairs",), index_limit="pairs"),
            ".priority": TableSpec(shape=("pairs",)),
            ".place": TableSpec(np.uint32, ("pairs",), index_limit="pairs"),
        }

    def wrap_arrays(self, arrays: list[NDArray[Any]]) -> PairQueue:
        return PairQueue(*arrays)


def push_pair(queue: PairQueue, pair: int, priority: float) -> None:
    """Insert `pair` into `queue`. A pair that is already queued keeps the higher priority."""
    if priority <= queue.priorities[pair]:
        return
    index = queue.heap_indices[pair] + 0  # adding 0 widens uint32 to Numba's default integer
    if queue.priorities[pair] == 0:
        index = queue.length[0]
        assert 0 <= index < len(queue.heap)
        queue.length[0] = index + 1
    queue.priorities[pair] = priority
    while index and queue.priorities[queue.heap[(index - 1) >> 1]] < priority:
        parent_index = (index - 1) >> 1
        _set_heap_entry(queue, index, queue.heap[parent_index])
        index = parent_index
    _set_heap_entry(queue, index, pair)


def pop_pair(queue: PairQueue) -> tuple[int, float]:
    """Remove the pair with the highest priority from `queue`, and return it and its priority."""
    heap = queue.heap
    priorities = queue.priorities
    top_pair = heap[0] + 0  # adding 0 widens uint32 to Numba's default integer
    new_length = queue.length[0] - 1
    last_pair = heap[new_length]

    index = 0
    child_index = 1
    while child_index < new_length:
        if child_index + 1 < new_length:
            child_index += priorities[heap[child_index + 1]] > priorities[heap[child_index]]
        if priorities[heap[child_index]] <= priorities[last_pair]:
            break
        _set_heap_entry(queue, index, heap[child_index])
        index = child_index
        child_index = 2 * child_index + 1
    _set_heap_entry(queue, index, last_pair)

    priority = priorities[top_pair]
    priorities[top_pair] = 0.0
    queue.length[0] = new_length
    return top_pair, priority


def _set_heap_entry(queue: PairQueue, index: int, pair: int) -> None:
    queue.heap[index] = pair
    queue.heap_indices[pair] = index
