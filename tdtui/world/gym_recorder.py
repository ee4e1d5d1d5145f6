"""A Gymnasium wrapper that writes the trace of a user's learner, for `tdtui audit`.

A step of a small environment takes only a few microseconds, and formatting a row would add half as
much again. So the text of a transition is cached, and a batch of rows is formatted in one call.
"""

import atexit
import math
import operator
import os
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsFloat
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.error import ResetNeeded

from tdtui.errors import InputError
from tdtui.files import check_outputs
from tdtui.signals import defer_interrupts
from tdtui.world.table_access import create_value_reader, to_key, to_state_key

HEADER = "episode,state,action,reward,next_state,terminated,truncated,recorded_old_q,q\n"
# The fields are the episode, the cells from the state to the old value, and the new value.
# Seventeen digits identify any float, and are faster to compute than the shortest form.
ROW_FORMAT = b"%b%b%.17g\n"
FIELDS_PER_ROW = 3
FIELDS_PER_BATCH = 4096 * FIELDS_PER_ROW
MAX_CACHED_TRANSITIONS = 8192

# The state, action, reward, next state, terminated and truncated of a step.
_Transition = tuple[Hashable, Hashable, Any, Hashable, Any, Any]

_recorders: "WeakValueDictionary[Path, RecordUpdates]" = WeakValueDictionary()  # by their paths


@dataclass(slots=True)
class _Pair:
    """A state and an action, with their two cells in the file."""

    state: Hashable
    action: Hashable
    text: str
    last_value: float | None = None  # the q of the pair's latest row


class RecordUpdates(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Writes a row to the CSV file `path` for each step of `env`, with the value that `q` learned.

    `q` is the program's own table: an array, nested lists, a mapping by state or by
    (state, action), or a function `q(state, action)`. It is only read. The updated value is read at
    the next `step`, `reset` or `close`, or when the program ends. An existing file is replaced.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], q: Any, path: str | os.PathLike[str] = "trace.csv"
    ) -> None:
        # The rows that are not written yet. A row is added whole, with the old value in place of
        # the new one, so Ctrl+C cannot leave part of a row.
        self._fields: list[Any] = []
        self._pending_pair: _Pair | None = None  # of the last row, until its new value is read
        super().__init__(env)
        self._read_value = create_value_reader(q, env)
        self._transitions: dict[_Transition, tuple[bytes, _Pair]] = {}
        self._pairs: dict[tuple[Hashable, Hashable], _Pair] = {}
        self._state: Hashable = None
        self._episode_count = 0
        self._episode_cell = b""

        check_outputs({"path": Path(path).absolute()}, {})
        self._path = Path(path).resolve()
        self._path.write_text(HEADER, encoding="utf-8")
        if previous_recorder := _recorders.get(self._path):
            previous_recorder._detach()
        _recorders[self._path] = self

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        """Start an episode, passing `arguments` such as `seed` to the environment."""
        if self._pending_pair is not None:
            old_value = self._fields[-1]
            new_value = self._read_new_value(self._pending_pair)
            # A program may reset first and update afterward, so an unchanged value is read again.
            if new_value != old_value and not math.isnan(new_value):
                self._pending_pair = None
        result = self.env.reset(**arguments)
        self._state = to_state_key(result[0])
        self._episode_cell = b"%d," % self._episode_count
        self._episode_count += 1
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Complete the row of the previous step, and take `action`."""
        fields = self._fields
        read_value = self._read_value
        pair = self._pending_pair
        if pair is not None:
            fields[-1] = pair.last_value = read_value(pair.state, pair.action)  # inlined for speed
        elif self._episode_count == 0:
            raise ResetNeeded("call reset on the RecordUpdates wrapper before step")
        if len(fields) >= FIELDS_PER_BATCH:
            self._flush()

        state = self._state
        try:
            action_key: Hashable = operator.index(action)
        except TypeError:
            action_key = to_key(action)
        old_value = read_value(state, action_key)
        result = self.env.step(action)
        observation, reward, terminated, truncated, _ = result
        self._state = next_state = (
            observation if type(observation) is int else to_state_key(observation)
        )
        transition = (state, action_key, reward, next_state, terminated, truncated)
        try:
            text, pair = self._transitions[transition]
        except (KeyError, TypeError):  # a reward in an array is not hashable
            text, pair = self._cache_transition(transition)
        if old_value != pair.last_value:  # otherwise its cell stays empty
            text = b"%b%.17g," % (text[:-1], old_value)
        fields += (self._episode_cell, text, old_value)
        self._pending_pair = pair
        return result

    def close(self) -> None:
        """Write the remaining rows, and close the environment. Later steps are still recorded."""
        self._flush()
        super().close()

    def __del__(self) -> None:
        self._flush()

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copied or pickled environment one that does not record."""
        return gymnasium.Wrapper, (self.env,)

    def _read_new_value(self, pair: _Pair) -> float:
        """Store the table's value of `pair` in the last row, and return it."""
        self._fields[-1] = pair.last_value = self._read_value(pair.state, pair.action)
        return pair.last_value

    def _cache_transition(self, transition: _Transition) -> tuple[bytes, _Pair]:
        """Cache and return the cells of `transition`, with an empty old value, and its pair."""
        if len(self._transitions) >= MAX_CACHED_TRANSITIONS:
            self._transitions.clear()
            self._pairs.clear()
        state, action, reward, next_state, terminated, truncated = transition
        pair = self._pairs.get((state, action))
        if pair is None:
            pair = _Pair(state, action, f"{_format_label(state)},{_format_label(action)}")
            self._pairs[state, action] = pair
        reward, terminated, truncated = float(reward), bool(terminated), bool(truncated)
        flags = f"{terminated:d},{truncated:d}"
        text = f"{pair.text},{reward!r},{_format_label(next_state)},{flags},,".encode()
        self._transitions[state, action, reward, next_state, terminated, truncated] = (text, pair)
        return text, pair

    def _flush(self) -> None:
        """Read the pending update, and append all stored rows to the file."""
        fields = self._fields
        if not fields:
            return
        with defer_interrupts():
            if self._pending_pair is not None:
                self._read_new_value(self._pending_pair)
            with self._path.open("ab") as file:
                file.write(ROW_FORMAT * (len(fields) // FIELDS_PER_ROW) % tuple(fields))
            self._pending_pair = None
            fields.clear()

    def _detach(self) -> None:
        """Discard the stored rows and refuse further steps, as another recorder has the path."""
        message = (
            f"a later RecordUpdates has replaced {self._path}. Give each environment its own path."
        )

        def refuse_read(_state: Any, _action: Any) -> float:
            raise InputError(message)

        self._pending_pair = None
        self._fields.clear()
        self._read_value = refuse_read


@atexit.register
def _flush_recorders() -> None:
    for recorder in list(_recorders.values()):
        recorder._flush()


def _format_label(key: Hashable) -> str:
    """Return the CSV cell for the state or action `key`."""
    text = repr(key)
    return text if isinstance(key, int) else '"' + text.replace('"', '""') + '"'
