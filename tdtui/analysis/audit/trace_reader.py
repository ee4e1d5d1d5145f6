"""Parsing a trace from a CSV file, as scripts and spreadsheets write it."""

import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.types import Integers
from tdtui.aliases import COLUMN_ALIASES
from tdtui.analysis.audit.labels import (
    Grouping,
    find_merged_spellings,
    list_groupings,
    normalize_spellings,
)
from tdtui.analysis.audit.trace import MAX_ACTIONS, UNKNOWN_ACTION, Trace
from tdtui.csv_reader import (
    Batch,
    CellsByColumn,
    CsvFormat,
    CsvReader,
    DecimalMarks,
    Row,
    parse_boolean,
    parse_column,
    parse_finite_number,
    parse_number,
)
from tdtui.errors import InputError
from tdtui.files import open_text

REQUIRED_COLUMNS = ("episode", "state", "action", "reward", "next_state", "terminated", "q")
LABEL_COLUMNS = ("run", "episode", "state", "action", "next_state", "next_action")
EXAMPLE_HEADER = "episode,state,action,reward,next_state,terminated,truncated,q"
TRACE_FORMAT = CsvFormat(
    aliases={**COLUMN_ALIASES, "old_q": ("recorded_old_q",)},  # which `RecordUpdates` writes
    required_columns=REQUIRED_COLUMNS,
    header_hint=f"A trace starts with the line\n{EXAMPLE_HEADER}",
    numeric_column="reward",
    omittable_columns=("next_action",),
)
# Each column's parser, and the typecode of the `array` that holds its values.
_VALUE_COLUMNS: dict[str, tuple[Callable[[str], float], str]] = {
    "reward": (parse_finite_number, "d"),
    "q": (parse_number, "d"),
    "terminated": (parse_boolean, "b"),
    "truncated": (parse_boolean, "b"),
}
# A file with fewer rows and no final newline was typed by hand, not interrupted.
MIN_INTERRUPTED_LOG_ROWS = 20


def read_trace_variants(path: Path, on_progress: Callable[[float], None]) -> list[Trace]:
    """Return the trace in `path` under each plausible grouping of labels, the most likely first.

    `on_progress` receives the fraction of the file that has been read. Raises `InputError` if the
    file cannot be read or is no trace.
    """
    try:
        with open_text(path, errors="surrogateescape") as file:
            file_size = path.stat().st_size  # 0 for a pipe
            builder = _TraceBuilder(CsvReader(file, TRACE_FORMAT))
            for batch in builder.reader.read_batches():
                builder.add_batch(batch)
                if file_size:
                    on_progress(os.lseek(file.fileno(), 0, os.SEEK_CUR) / file_size)
                else:
                    on_progress(0)
            return builder.build_variants()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: invalid {error.encoding} text: {error.reason}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _check_labels_present(
    columns: CellsByColumn, terminated: Sequence[int], line_numbers: list[int]
) -> None:
    """Raise `InputError` for an empty state or action. A terminal next_state may be empty."""
    for name in ("state", "action", "next_state"):
        if "" not in columns[name]:
            continue
        for index, cell in enumerate(columns[name]):
            if not cell and not (name == "next_state" and terminated[index]):
                raise InputError(f"line {line_numbers[index]}: {name} is empty")


class _TraceBuilder:
    """Accumulates batches of rows in compact arrays, and converts those to `Trace` objects."""

    def __init__(self, reader: CsvReader) -> None:
        self.reader = reader
        self._row_count = 0
        self._columns: dict[str, array[Any]] = {}
        # A label column holds indices of spellings, which are numbered as they first appear.
        self._spelling_indices: dict[str, dict[str, int]] = {
            name: defaultdict(count().__next__) for name in LABEL_COLUMNS
        }
        self._spelling_indices["next_state"] = self._spelling_indices["state"]
        self._decimal_marks = DecimalMarks()
        self._last_q_error = 0.0
        self._incomplete_line_number: int | None = None

    def add_batch(self, batch: Batch) -> None:
        """Parse and append the rows of `batch`."""
        line_number, row = batch[0]
        is_unterminated = line_number == self.reader.unterminated_line_number
        if is_unterminated and self._row_count >= MIN_INTERRUPTED_LOG_ROWS:
            self._add_unterminated_row(line_number, row)
        else:
            self._add_rows(*self.reader.split_columns(batch))

    def build_variants(self) -> list[Trace]:
        """Return the trace under each plausible grouping of its labels, the most likely first."""
        if self._row_count == 0:
            raise InputError("there are no updates below the header")
        self._decimal_marks.check_unambiguous()
        variants = list(self._generate_variants())
        action_count = len(variants[0].action_labels)
        if action_count > MAX_ACTIONS:
            raise InputError(
                f"the action column has {action_count:,} distinct labels, and a trace cannot have "
                f"more than {MAX_ACTIONS:,} actions"
            )
        return _select_most_continuous(
            [variant for variant in variants if len(variant.action_labels) <= MAX_ACTIONS]
        )

    def _add_rows(self, line_numbers: list[int], columns: CellsByColumn) -> None:
        """Append the rows. If one is invalid, raise `InputError` and append none."""
        if not line_numbers:
            return
        parsed: dict[str, array[Any]] = {
            name: array(typecode, parse_column(name, columns[name], line_numbers, parse_cell))
            for name, (parse_cell, typecode) in _VALUE_COLUMNS.items()
            if name in columns
        }
        if "old_q" in columns:
            cells = [cell or "nan" for cell in columns["old_q"]]
            parsed["old_q"] = array(
                "d", parse_column("recorded_old_q", cells, line_numbers, parse_number)
            )
            parsed["has_old_q"] = array("b", map(bool, columns["old_q"]))
        _check_labels_present(columns, parsed["terminated"], line_numbers)
        for name in LABEL_COLUMNS:
            if name in columns:
                get_index = self._spelling_indices[name].__getitem__
                parsed[name] = array("i", map(get_index, columns[name]))
        parsed["line_number"] = array("i", line_numbers)
        for name, values in parsed.items():
            self._columns.setdefault(name, array(values.typecode)).extend(values)
        self._row_count += len(line_numbers)
        self._decimal_marks.record(columns["reward"] + columns["q"])

    def _add_unterminated_row(self, line_number: int, row: Row) -> None:
        """Append a last row that a running or killed program may have written only in part."""
        try:
            line_numbers, columns = self.reader.split_columns([(line_number, row)])
            self._add_rows(line_numbers, columns)
        except InputError:
            self._incomplete_line_number = line_number
            return
        if line_numbers and columns["q"][0] == row[-1]:  # q ends the line, so it may lack digits
            decimals = row[-1].replace(",", ".").partition(".")[2]
            self._last_q_error = 10.0 ** -len(decimals) if decimals else 1e30

    def _get_column(self, name: str) -> NDArray[Any]:
        """Return the column `name`, or zeros if the file does not have it."""
        if name in self._columns:
            return np.asarray(self._columns[name])
        return np.zeros(self._row_count, np.int8)

    def _reindex_column(self, name: str, groups: Grouping, labels: list[str]) -> Integers:
        """Return the column `name` as indices into `labels`, given each spelling's group.

        Only a next_action can be absent from the file or from `labels`. It is then unknown.
        """
        label_indices = {label: index for index, label in enumerate(labels)}
        lookup = [label_indices.get(group, UNKNOWN_ACTION) for group in groups]
        return np.asarray(np.array(lookup or [UNKNOWN_ACTION], np.int32)[self._get_column(name)])

    def _generate_variants(self) -> Iterator[Trace]:
        """Yield a trace for each combination of a grouping of states and one of actions."""
        spellings = {name: list(indices) for name, indices in self._spelling_indices.items()}
        episode_labels = normalize_spellings(spellings["episode"])
        episode = self._reindex_column(
            "episode", episode_labels, _remove_duplicates(episode_labels)
        )
        terminated = self._get_column("terminated").astype(bool)
        truncated = self._get_column("truncated").astype(bool)
        is_recorded = "old_q" in self._columns

        all_state_labels = normalize_spellings(spellings["state"])
        # The two action columns are grouped together, but only `action` defines the actions.
        next_action_offset = len(spellings["action"])
        action_spellings = spellings["action"] + spellings["next_action"]
        all_action_labels = normalize_spellings(spellings["action"])
        all_action_labels += normalize_spellings(spellings["next_action"])

        for state_groups, all_action_groups in product(
            list_groupings(all_state_labels), list_groupings(all_action_labels)
        ):
            action_groups = all_action_groups[:next_action_offset]
            next_action_groups = all_action_groups[next_action_offset:]
            state_labels = _remove_duplicates(state_groups)
            action_labels = _sort_if_integers(_remove_duplicates(action_groups))
            next_action = self._reindex_column("next_action", next_action_groups, action_labels)
            next_action[terminated] = UNKNOWN_ACTION
            yield Trace(
                line_number=self._get_column("line_number"),
                run=self._get_column("run"),
                episode=episode,
                state=self._reindex_column("state", state_groups, state_labels),
                action=self._reindex_column("action", action_groups, action_labels),
                reward=self._get_column("reward"),
                next_state=self._reindex_column("next_state", state_groups, state_labels),
                next_action=next_action,
                terminated=terminated,
                truncated=truncated,
                q=self._get_column("q"),
                state_labels=state_labels,
                action_labels=action_labels,
                merged_state_example=find_merged_spellings(
                    spellings["state"], all_state_labels, state_groups
                ),
                merged_action_example=find_merged_spellings(
                    action_spellings, all_action_labels, all_action_groups
                ),
                last_q_error=self._last_q_error,
                incomplete_line_number=self._incomplete_line_number,
                old_q=self._get_column("old_q") if is_recorded else None,
                has_old_q=self._get_column("has_old_q").astype(bool) if is_recorded else None,
            )


def _remove_duplicates(labels: list[str]) -> list[str]:
    return list(dict.fromkeys(labels))


def _sort_if_integers(labels: list[str]) -> list[str]:
    if all(re.fullmatch(r"-?\d{1,9}", label) for label in labels):
        return sorted(labels, key=int)
    return labels


def _select_most_continuous(variants: list[Trace]) -> list[Trace]:
    """Return the `variants` in which the most rows start from the previous row's next_state.

    Every row of an episode should, so a grouping that breaks more of these links is implausible.
    """
    link_counts = [_count_links(variant) for variant in variants]
    return [
        variant
        for variant, link_count in zip(variants, link_counts, strict=True)
        if link_count == max(link_counts)
    ]


def _count_links(trace: Trace) -> int:
    continues = (np.diff(trace.episode) == 0) & ~(trace.terminated | trace.truncated)[:-1]
    return int((continues & (trace.next_state[:-1] == trace.state[1:])).sum())
