"""Reading and writing the CSV text of a transition table."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.settings import MAX_REWARD
from tdtui.agent.types import Floats, Integers
from tdtui.aliases import COLUMN_ALIASES
from tdtui.csv_reader import (
    CellsByColumn,
    CsvFormat,
    CsvReader,
    DecimalMarks,
    has_header,
    parse_boolean,
    parse_column,
    strip_array_wrappers,
    strip_zero_fraction,
)
from tdtui.errors import InputError
from tdtui.text import join_labels
from tdtui.world.model import Environment
from tdtui.world.parse_errors import format_value
from tdtui.world.probabilities import (
    EXACT_SUM_TOLERANCE,
    SUM_TOLERANCE,
    parse_fraction,
    parse_probability_text,
)
from tdtui.world.table_mdp import Transitions, TransitionTable, check_table_size, find_real_outcomes

REQUIRED_COLUMNS = ("state", "action", "next_state", "probability", "reward")
TABLE_HEADER = ",".join(REQUIRED_COLUMNS)
UNNAMED_TERMINAL_STATE = "terminal"  # stands for the empty next_state of a terminated row

_TABLE_FORMAT = CsvFormat(
    aliases={
        "state": (*COLUMN_ALIASES["state"], "from", "from_state"),
        "action": COLUMN_ALIASES["action"],
        "next_state": (*COLUMN_ALIASES["next_state"], "to", "to_state"),
        "probability": ("probability", "prob", "p"),
        "reward": COLUMN_ALIASES["reward"],
        "terminated": COLUMN_ALIASES["terminated"],
        "reward_std": ("reward_std",),
    },
    required_columns=REQUIRED_COLUMNS,
    header_hint=f"A transition table starts with the line\n{TABLE_HEADER}",
    numeric_column="probability",
    omittable_columns=("terminated", "reward_std"),
)


def has_table_header(text: str) -> bool:
    """Return whether `text` has the header of a transition table, even an incomplete one."""
    return has_header(io.StringIO(text, newline=None), _TABLE_FORMAT)


def normalize_label(label: str) -> str:
    """Return the form that `label` shares with its other spellings: "low" for "Low", 1 for 1.0."""
    if label.isalnum():
        return label.casefold()
    return strip_zero_fraction(strip_array_wrappers(label)).casefold()


def parse_table_csv(text: str, line_offset: int = 0) -> TransitionTable:
    """Return the table in `text`, or raise InputError with the number of the line at fault.

    `line_offset` is the number of lines that precede `text` in its file.
    """
    reader = CsvReader(io.StringIO(text, newline=None), _TABLE_FORMAT, line_offset)
    header = reader.header
    builder = _TableBuilder()
    for index, heading in enumerate(header.headings):
        if heading.strip() and index not in header.column_indices.values():
            builder.notes.append(f"The column {format_value(heading)} is ignored.")
    for batch in reader.read_batches():
        # A row that is commented out still has every cell. "#1" is a label.
        rows = [(number, row) for number, row in batch if row and not row[0].startswith("# ")]
        line_numbers, columns = reader.split_columns(rows)
        if line_numbers:
            builder.add_rows(line_numbers, columns)
    if not builder.row_count:
        raise InputError(f"line {header.line_number}: there are no transitions below the header")
    return builder.build_table()


@lru_cache(maxsize=4096)
def _parse_reward(cell: str) -> float:
    reward = parse_fraction(cell)
    if not abs(reward) <= MAX_REWARD:
        raise ValueError(f"not from {-MAX_REWARD:g} to {MAX_REWARD:g}")
    return reward


def _parse_reward_std(cell: str) -> float:
    std = _parse_reward(cell) if cell.strip() else 0.0
    if std < 0:
        raise ValueError("negative")
    return std


class _TableBuilder:
    """Accumulates batches of rows as arrays, in which labels are numbered as they first appear."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.row_count = 0
        self._batches: dict[str, list[NDArray[Any]]] = defaultdict(list)  # by column
        self._label_indices: dict[str, dict[str, int]] = {
            name: defaultdict(count().__next__) for name in ("state", "action", "next_state")
        }
        self._decimal_marks = DecimalMarks()

    def add_rows(self, line_numbers: list[int], columns: CellsByColumn) -> None:
        """Parse and append the rows on `line_numbers`, whose cells are `columns`."""

        def parse_cells(name: str, parse_cell: Callable[[str], Any]) -> list[Any]:
            cells = columns.get(name, ("",) * len(line_numbers))
            return parse_column(name, cells, line_numbers, parse_cell)

        parsed: dict[str, Sequence[Any]] = {
            "line_number": line_numbers,
            "reward": parse_cells("reward", _parse_reward),
            "reward_std": parse_cells("reward_std", _parse_reward_std),
            "terminated": parse_cells("terminated", parse_boolean),
        }
        probabilities = parse_cells("probability", parse_probability_text)
        parsed["probability"], parsed["rounding_error"] = zip(*probabilities, strict=True)
        for name, indices in self._label_indices.items():
            labels = list(map(str.strip, columns[name]))
            for index in (index for index, label in enumerate(labels) if not label):
                if name != "next_state" or not parsed["terminated"][index]:
                    raise InputError(f"line {line_numbers[index]}: {name} is empty")
                labels[index] = UNNAMED_TERMINAL_STATE
            parsed[name] = list(map(indices.__getitem__, labels))

        for name, values in parsed.items():
            self._batches[name].append(np.array(values))
        self.row_count += len(line_numbers)
        self._decimal_marks.record(columns["probability"] + columns["reward"])
        state_count = len(self._label_indices["state"])
        check_table_size(state_count, len(self._label_indices["action"]), self.row_count)

    def build_table(self) -> TransitionTable:
        """Return the rows as a table, or raise InputError if some probabilities do not sum to 1."""
        self._decimal_marks.check_unambiguous()
        columns = {name: np.concatenate(arrays) for name, arrays in self._batches.items()}
        self._merge_spellings(columns)
        state_names, next_states = self._resolve_next_states()
        check_table_size(len(state_names), len(self._label_indices["action"]))
        columns["next_state"] = next_states[columns["next_state"]]
        columns["probability"] = self._normalize_probabilities(columns)
        action_names = tuple(self._label_indices["action"])
        for noun, labels in (("states", state_names), ("actions", action_names)):
            self.notes += _describe_similar_labels(noun, labels)
        transitions = Transitions(*(columns[name] for name in Transitions._fields))
        return TransitionTable(state_names, action_names, transitions, tuple(self.notes))

    def _merge_spellings(self, columns: dict[str, NDArray[Any]]) -> None:
        """Give spellings such as "Low" and "low" one index, in `columns` and in the labels.

        They stay apart if the probabilities would not then sum to 1, as for states a and A.
        """
        for names in (("state", "action"), ("state",), ("action",)):
            groupings = {name: _group_spellings(self._label_indices[name]) for name in names}
            merged = {name: groups[columns[name]] for name, (_, groups) in groupings.items()}
            if len(names) > 1 and all(
                np.array_equal(merged[name], columns[name]) for name in names
            ):
                return  # no label has two spellings
            totals, tolerances = _sum_by_pair(columns | merged)
            if (abs(totals - 1) <= tolerances).all():
                columns |= merged
                for name, (indices, _) in groupings.items():
                    self._note_merged_spelling(name, indices)
                    self._label_indices[name] = indices
                return

    def _note_merged_spelling(self, name: str, retained_labels: Container[str]) -> None:
        labels = self._label_indices[name]
        label = next((label for label in labels if label not in retained_labels), None)
        if label is not None:
            kept = next(kept for kept in labels if normalize_label(kept) == normalize_label(label))
            self.notes.append(f"The {name} {format_value(label)} is read as {format_value(kept)}.")

    def _resolve_next_states(self) -> tuple[tuple[str, ...], Integers]:
        """Return all the states, terminal ones last, and the state of each next_state label.

        A label that only spells a state differently would otherwise become a terminal state.
        """
        state_indices = dict(self._label_indices["state"])
        states_by_key = {normalize_label(name): name for name in reversed(state_indices)}
        next_states = []
        respellings = []
        for label in self._label_indices["next_state"]:
            name = label
            if label not in state_indices:
                name = states_by_key.setdefault(normalize_label(label), label)
            if name != label:
                respellings.append((label, name))
            next_states.append(state_indices.setdefault(name, len(state_indices)))
        if respellings:
            label, name = map(format_value, respellings[0])
            self.notes.append(f"The next state {label} is read as {name}.")
        return tuple(state_indices), np.array(next_states)

    def _normalize_probabilities(self, columns: dict[str, NDArray[Any]]) -> Floats:
        """Return the probabilities, rescaled where rounding explains a sum other than 1."""
        totals, tolerances = _sum_by_pair(columns)
        errors = abs(totals - 1)

        def describe_sum(row: int) -> str:
            state = list(self._label_indices["state"])[columns["state"][row]]
            action = list(self._label_indices["action"])[columns["action"][row]]
            return (
                f"the probabilities of action {format_value(action)} "
                f"in state {format_value(state)} sum to {totals[row]:.10g}"
            )

        if (errors > tolerances).any():
            row = int((errors > tolerances).argmax())
            pairs = _index_pairs(columns)
            line_numbers = columns["line_number"][pairs == pairs[row]].tolist()
            message = f"line {line_numbers[0]}: {describe_sum(row)}, and must sum to 1"
            if len(line_numbers) > 1:
                message += f". They are on lines {join_labels(list(map(str, line_numbers)))}"
            raise InputError(message)
        if errors.max() > SUM_TOLERANCE:
            row = int(errors.argmax())
            self.notes.append(
                f"On line {columns['line_number'][row]}, {describe_sum(row)}. Rounded "
                "probabilities are rescaled to sum to 1, and fractions such as 1/3 are exact."
            )
        return np.asarray(
            columns["probability"] / np.where(errors > EXACT_SUM_TOLERANCE, totals, 1)
        )


def _group_spellings(labels: Iterable[str]) -> tuple[dict[str, int], Integers]:
    """Return the index of each group by its first spelling, and the group of each of `labels`."""
    first_spellings: dict[str, str] = {}
    indices: dict[str, int] = {}
    groups = []
    for label in labels:
        spelling = first_spellings.setdefault(normalize_label(label), label)
        groups.append(indices.setdefault(spelling, len(indices)))
    return indices, np.array(groups)


def _index_pairs(columns: dict[str, NDArray[Any]]) -> Integers:
    return np.asarray(columns["state"] * (columns["action"].max() + 1) + columns["action"])


def _sum_by_pair(columns: dict[str, NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return for each row the total probability of its pair, and how far from 1 that may be."""
    pairs = _index_pairs(columns)
    totals = np.bincount(pairs, columns["probability"])
    tolerances = np.bincount(pairs, columns["rounding_error"]) + SUM_TOLERANCE
    return totals[pairs], tolerances[pairs]


def _describe_similar_labels(noun: str, labels: Iterable[str]) -> list[str]:
    """Return a note if two of `labels` may be spellings of one label."""
    labels_by_key: dict[str, str] = {}
    for label in labels:
        other = labels_by_key.setdefault(normalize_label(label), label)
        if other != label:
            return [f"{format_value(other)} and {format_value(label)} are different {noun}."]
    return []


def format_table_csv(world: Environment) -> str:
    """Return the transitions of `world` as CSV, with every number in full precision."""
    mdp = world.model
    is_real = find_real_outcomes(mdp)
    pairs = np.arange(mdp.states * mdp.actions).repeat(np.diff(mdp.outcome_offsets))
    state_names = np.array(world.state_names, object)
    columns = {
        "state": state_names[pairs // mdp.actions],
        "action": np.array(mdp.action_names, object)[pairs % mdp.actions],
        "next_state": state_names[mdp.next_state],
        "probability": mdp.probability,
        "reward": mdp.reward,
        "terminated": mdp.terminated.astype(int),
    }
    if mdp.reward_std is not None:
        columns["reward_std"] = mdp.reward_std
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*(column[is_real].tolist() for column in columns.values()), strict=True))
    return stream.getvalue()
