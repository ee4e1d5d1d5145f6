"""A run's output files: the learned table, the episode returns, and the trace of updates."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.episode_stats import EpisodeSink, LearningCurve
from tdtui.agent.learner import Learner
from tdtui.agent.rule import Rule
from tdtui.agent.settings import Settings
from tdtui.agent.training import UNLIMITED, train_learner, train_to_completion
from tdtui.agent.types import NO_ACTION, Floats, Integers
from tdtui.analysis.exact.progress import ProgressCallback
from tdtui.analysis.learners import create_learner
from tdtui.errors import InputError
from tdtui.files import is_standard_output, write_atomically
from tdtui.text import escape_label
from tdtui.world.model import Environment

TRACE_HEADER = (
    "episode",
    "state",
    "action",
    "reward",
    "next_state",
    "terminated",
    "truncated",
    "q",
    "next_action",
)


def train_and_export(
    world: Environment,
    settings: Settings,
    *,
    step_count: int | None = None,
    returns_path: Path | None = None,
    trace_path: Path | None = None,
    progress: ProgressCallback | None = None,
) -> tuple[Learner, LearningCurve]:
    """Train a new learner, streaming its returns and its trace to the paths that are given.

    Training lasts `step_count` steps, or by default as long as `settings` specifies.
    """
    rule = settings.rule
    if trace_path and rule.learns_state_values:
        raise InputError(f"--trace needs a rule that learns Q, but {rule.name} learns V")
    curve = LearningCurve()
    with ExitStack() as open_files:
        sink: EpisodeSink = curve
        if returns_path:
            sink = open_files.enter_context(open_returns_writer(returns_path, rule, curve))
        learner = create_learner(world.model, settings, sink)
        if trace_path:
            trace_writer = open_files.enter_context(open_trace_writer(trace_path, world))
            learner.set_step_recorder(trace_writer.write)
        if step_count is None:
            train_to_completion(learner, progress)
        else:
            train_learner(learner, UNLIMITED, progress, step_count)
    return learner, curve


def validate_table_path(path: Path) -> None:
    """Raise `InputError` unless `write_table` supports the suffix of `path`."""
    if path.suffix.lower() not in (".csv", ".npy") and not is_standard_output(path):
        raise InputError(f"a table's file name must end in .csv or .npy, not {path.name!r}")


def write_table(path: Path, world: Environment, learner: Learner) -> None:
    """Write the learner's table.

    An inactive state has no CSV row, and an unavailable action has an empty cell. In a .npy file,
    both are NaN.
    """
    _write_entries(path, world, learner, learner.q, column_name="v", inactive_value=np.nan)


def write_visits(path: Path, world: Environment, learner: Learner) -> None:
    """Write the visit count of each entry of the table, in the same layout as `write_table`."""
    _write_entries(path, world, learner, learner.visits, column_name="visits", inactive_value=0)


def _write_entries(
    path: Path,
    world: Environment,
    learner: Learner,
    entries: NDArray[Any],
    *,
    column_name: str,
    inactive_value: float,
) -> None:
    """Write `entries[state, column]`. `column_name` is the heading if the rule learns V."""
    validate_table_path(path)
    mdp = learner.model
    is_state_table = learner.rule.learns_state_values
    is_used = mdp.active[:, None]
    if mdp.available is not None and not is_state_table:
        is_used = is_used & mdp.available
    if path.suffix.lower() == ".npy":
        table = np.where(is_used, entries, inactive_value)
        with write_atomically(path) as file:
            np.save(file, world.reshape_table(table[:, 0] if is_state_table else table))
        return
    states = np.flatnonzero(mdp.active)
    if world.state_labels:
        columns = [[escape_label(world.state_labels[state]) for state in states]]
    else:
        columns = [axis.tolist() for axis in np.unravel_index(states, tuple(world.axes.values()))]
    columns += np.where(is_used[states], entries[states].astype(object), "").T.tolist()
    value_names = (column_name,) if is_state_table else mdp.action_names
    header = [*list_state_headings(world, value_names), *map(escape_label, value_names)]
    with _open_csv_file(path, header) as stream:
        _write_rows(stream, zip(*columns, strict=True))


def list_state_headings(world: Environment, value_names: Sequence[str]) -> list[str]:
    """Return the headings of the state columns of `world`, which differ from `value_names`."""
    headings = []
    for heading in world.axes:
        while heading in value_names:  # an action may be labeled "state"
            heading += "_"
        headings.append(heading)
    return headings


class ReturnsWriter(EpisodeSink):
    """A sink that writes a CSV row for each episode, and forwards it to `next_sink`."""

    def __init__(self, stream: TextIO, column_count: int, next_sink: EpisodeSink | None) -> None:
        self._stream = stream
        self._column_count = column_count
        self._next_sink = next_sink
        self._episode_count = 0

    def extend(self, returns: Floats, lengths: Integers, measures: Floats) -> None:
        """Write a batch of episodes. Each array has one element per episode."""
        episodes = range(self._episode_count + 1, self._episode_count + len(returns) + 1)
        columns = episodes, returns.tolist(), lengths.tolist(), measures.tolist()
        _write_rows(self._stream, zip(*columns[: self._column_count], strict=True))
        self._episode_count += len(returns)
        if self._next_sink:
            self._next_sink.extend(returns, lengths, measures)


@contextmanager
def open_returns_writer(
    path: Path, rule: Rule, next_sink: EpisodeSink | None = None
) -> Iterator[ReturnsWriter]:
    """Open a CSV file for the episodes or sweeps of `rule`. It replaces `path` on success."""
    if not rule.is_sample_based:
        header = ["sweep", "largest_change", "backups"]
    elif rule.learns_state_values:
        header = ["episode", "return", "steps", "rms_error"]
    else:
        header = ["episode", "return", "steps"]
    with _open_csv_file(path, header) as stream:
        yield ReturnsWriter(stream, len(header), next_sink)


class TraceWriter:
    """Writes recorded steps in the CSV format that `tdtui audit` reads."""

    def __init__(self, stream: TextIO, world: Environment) -> None:
        self._stream = stream
        self._episode = 1
        self._state_labels = np.array(list(map(_format_label, world.state_labels)), object)
        fields = map(_format_label, world.model.action_names)
        self._action_names = np.array([*fields, ""], object)  # NO_ACTION indexes the last

    def write(self, steps: Floats) -> None:
        """Write a batch of steps, each a row in the order of `agent.types.TRACE_COLUMNS`."""
        state, action, reward, next_state, next_action, terminated, truncated, q = steps.T
        finished_count = (terminated + truncated).cumsum()
        episode = self._episode + finished_count - terminated - truncated
        self._episode += int(finished_count[-1])
        columns = (
            _format_numbers(episode.astype(int)),
            self._format_states(state.astype(int)),
            self._action_names[action.astype(int)],
            _format_numbers(reward),
            self._format_states(next_state.astype(int)),
            _format_numbers(terminated.astype(int)),
            _format_numbers(truncated.astype(int)),
            _format_numbers(q),
            self._action_names[np.where(terminated, NO_ACTION, next_action).astype(int)],
        )
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self._stream.write("\n".join(map(",".join, rows)) + "\n")

    def _format_states(self, states: Integers) -> NDArray[Any]:
        return self._state_labels[states] if len(self._state_labels) else _format_numbers(states)


@contextmanager
def open_trace_writer(path: Path, world: Environment) -> Iterator[TraceWriter]:
    """Open a CSV file for a trace of updates in `world`. It replaces `path` on success."""
    with _open_csv_file(path, TRACE_HEADER) as stream:
        yield TraceWriter(stream, world)


@contextmanager
def _open_csv_file(path: Path, header: Sequence[str]) -> Iterator[TextIO]:
    with write_atomically(path) as file:
        stream = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            _write_rows(stream, [header])
            yield stream
        finally:
            stream.detach()


def _write_rows(stream: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(rows)


def _format_label(label: str) -> str:
    """Return `label` as a CSV field that is no formula, in quotes if it needs them."""
    stream = io.StringIO()
    _write_rows(stream, [[escape_label(label)]])
    return stream.getvalue().removesuffix("\n")


def _format_numbers(numbers: NDArray[Any]) -> NDArray[Any]:
    """Return the `repr` of each 64-bit number. It is slow, so repeated values share one call."""
    unique_bits, indices = np.unique(numbers.view(np.int64), return_inverse=True)
    unique_texts = np.array(list(map(repr, unique_bits.view(numbers.dtype).tolist())), object)
    return unique_texts[indices]
