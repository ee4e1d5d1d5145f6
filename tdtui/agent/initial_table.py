"""The values that a run starts from, in place of `q0`."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tdtui.agent.types import Floats, Integers


@dataclass(frozen=True)
class InitialTable:
    """An immutable Q or V table. Equal tables compare and hash equal, so `Settings` can hold one.

    An entry that is NaN has no value of its own, and starts at `q0`.
    """

    data: bytes = field(repr=False)  # little-endian 64-bit floats, by state and then by column
    column_count: int
    has_state_values: bool  # whether it is a table of V instead of Q
    path: str = field(default="", compare=False)  # the absolute path of its file, if it had one

    @classmethod
    def from_values(cls, values: Floats, has_state_values: bool, path: str = "") -> "InitialTable":
        """Return a table with a copy of `values`, which is shaped [state, column]."""
        return cls(np.asarray(values, "<f8").tobytes(), values.shape[1], has_state_values, path)

    @property
    def values(self) -> Floats:
        """A read-only view of the table, shaped [state, column]."""
        return np.frombuffer(self.data, "<f8").reshape(-1, self.column_count)

    @cached_property
    def states(self) -> Integers:
        """The states that the table has values for."""
        return np.flatnonzero(~np.isnan(self.values).all(axis=1))
