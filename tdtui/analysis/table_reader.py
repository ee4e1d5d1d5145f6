"""Reading a table of values, as `export.write_table` writes it, for a run to start from."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tdtui.agent.initial_table import InitialTable
from tdtui.agent.rule import Rule
from tdtui.agent.settings import Settings
from tdtui.agent.types import Floats
from tdtui.analysis.export import list_state_headings
from tdtui.csv_reader import (
    CsvFormat,
    CsvReader,
    DecimalMarks,
    parse_finite_number,
    strip_zero_fraction,
)
from tdtui.errors import InputError
from tdtui.files import open_text
from tdtui.text import format_cell, pluralize, unescape_label
from tdtui.world.model import Environment

if TYPE_CHECKING:
    from tdtui.analysis.compare.variants import Variant


def load_initial_table(source: object, world: Environment, rules: Sequence[Rule]) -> InitialTable:
    """Return the table in `source` for runs of `rules` in `world`, or raise `InputError`.

    `source` is the path of a .npy or CSV file, or an array shaped like `Run.q` or `Run.v`. The
    world may have changed since the table was learned, so the values of a state that is now
    inactive are dropped, and a state may have no values at all.
    """
    rule = rules[0]
    for other_rule in rules:
        if other_rule.learns_state_values != rule.learns_state_values:
            raise InputError(
                f"one initial table cannot serve both {rule.name}, which learns "
                f"{rule.table_symbol}, and {other_rule.name}, which learns "
                f"{other_rule.table_symbol}"
            )
    reader = _TableReader(world, rule)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        values = reader.read_file(path) if path else reader.read_array(source)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"cannot read the initial table {path}: {reason}") from error
    except InputError as error:
        raise InputError(f"{path or 'initial_table'}: {error}") from error
    absolute_path = str(path.absolute()) if path else ""
    return InitialTable.from_values(values, rule.learns_state_values, absolute_path)


def add_initial_table(settings: Settings, source: object, world: Environment) -> Settings:
    """Return `settings` with the table in `source`, or unchanged if `source` is None."""
    if source is None:
        return settings
    return replace(settings, initial_table=load_initial_table(source, world, [settings.rule]))


def add_initial_tables(variants: list["Variant"], source: object) -> list["Variant"]:
    """Return `variants` with the table in `source`, or unchanged if `source` is None."""
    if source is None:
        return variants
    rules = [variant.settings.rule for variant in variants]
    worlds = dict.fromkeys(variant.world for variant in variants)
    tables = {world: load_initial_table(source, world, rules) for world in worlds}
    return [
        replace(variant, settings=replace(variant.settings, initial_table=tables[variant.world]))
        for variant in variants
    ]


def describe_missing_states(table: InitialTable | None, world: Environment) -> str:
    """Return a note on the active states of `world` that `table` has no values for, if any."""
    if table is None:
        return ""
    states = np.flatnonzero(world.model.active & np.isnan(table.values).all(axis=1))
    if not len(states):
        return ""
    subject = _format_state(world, states[0])
    if len(states) > 1:
        subject += f" and {pluralize(len(states) - 1, 'other')}"
    return f"The initial table has no values for {subject}, so q0 applies there."


def _format_state(world: Environment, state: int) -> str:
    if world.state_labels:
        return f"state {world.state_labels[state][:40]!r}"
    return _format_coordinates(np.unravel_index(state, tuple(world.axes.values())))


def _format_coordinates(coordinates: Sequence[int] | Sequence[np.intp]) -> str:
    """Name a state by its `coordinates`: a state index, or a cell that may follow a layer."""
    if len(coordinates) == 1:
        return f"state {coordinates[0]}"
    *layers, row, column = map(int, coordinates)
    cell = f"cell {format_cell((row, column))}"
    return f"{cell} of layer {layers[0]}" if layers else cell


def _read_label(cell: str) -> str:
    return unescape_label(cell.strip())


def _format_shape(sizes: Iterable[int]) -> str:
    return "×".join(map(str, sizes)) or "a single number"


class _TableReader:
    """Reads the table that `rule` learns in `world`.

    Each `read_` method returns an array of [state, column], with NaN where there is no value.
    """

    def __init__(self, world: Environment, rule: Rule) -> None:
        self._world = world
        self._rule = rule
        self._axes = world.axes
        mdp = world.model
        self._column_names = ("v",) if rule.learns_state_values else mdp.action_names
        self._state_headings = list_state_headings(world, self._column_names)
        self._states_by_label = {label: state for state, label in enumerate(world.state_labels)}
        later_masks = [later_mdp.active for _, later_mdp in mdp.changes]
        is_ever_active = np.any([mdp.active, *later_masks], axis=0)
        # [state, column]: whether a run can read the entry.
        self._is_used = np.repeat(is_ever_active[:, None], len(self._column_names), axis=1)
        if mdp.available is not None and not rule.learns_state_values:
            self._is_used &= mdp.available

    def read_file(self, path: Path) -> Floats:
        """Read the file at `path`. It is CSV unless its suffix is .npy."""
        if path.suffix.lower() != ".npy":
            with open_text(path, errors="surrogateescape") as file:
                return self._read_csv(CsvReader(file, self._build_csv_format()))
        try:
            array = np.lib.format.open_memmap(path, mode="r")  # a wrong shape is never loaded
        except ValueError as error:
            raise InputError("this is not a complete .npy file of numbers") from error
        return self.read_array(array)

    def read_array(self, source: object) -> Floats:
        """Read the array `source`, in which a state without values is all NaN."""
        try:
            array = np.asarray(source)
        except ValueError as error:
            raise InputError(f"its rows differ in length. {self._describe_shape()}") from error
        if array.dtype.kind not in "fiu":
            raise InputError(f"it must hold real numbers, not values of type {array.dtype}")
        self._check_shape(array.shape)
        values = np.where(self._is_used, array.reshape(self._is_used.shape), np.nan)
        has_values = ~np.isnan(values).all(axis=1, keepdims=True)
        if not has_values.any():
            raise InputError("every value is nan")
        invalid_entries = np.argwhere(self._is_used & has_values & ~np.isfinite(values))
        if len(invalid_entries):
            state, column = invalid_entries[0]
            entry = self._format_entry(state, column)
            raise InputError(f"{entry} is {values[state, column]}, which is not a finite number")
        return values

    @property
    def _table_axes(self) -> dict[str, int]:
        if self._rule.learns_state_values:
            return self._axes
        return self._axes | {"action": len(self._column_names)}

    def _describe_shape(self) -> str:
        axes = self._table_axes
        return (
            f"{self._rule.name} in {self._world.name} needs a table of {self._rule.table_symbol} "
            f"with shape {_format_shape(axes.values())}, by {', '.join(axes)}"
        )

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` unless `shape` is right. Name a state that is missing or extra."""
        expected_shape = tuple(self._table_axes.values())
        if shape == expected_shape:
            return
        problem = f"its shape is {_format_shape(shape)}"
        if len(shape) == len(expected_shape):
            for axis, expected_size in enumerate(self._axes.values()):
                if shape[axis] != expected_size:
                    coordinates = [0] * len(self._axes)
                    coordinates[axis] = min(shape[axis], expected_size)
                    status = "missing" if shape[axis] < expected_size else "outside the world"
                    if not self._states_by_label:  # an index would be mistaken for a label
                        problem += f", so {_format_coordinates(coordinates)} is {status}"
                    break
        raise InputError(f"{problem}, but {self._describe_shape()}")

    def _format_entry(self, state: int, column: int) -> str:
        entry = f"{self._rule.table_symbol} of {_format_state(self._world, state)}"
        if self._rule.learns_state_values:
            return entry
        return f"{entry} for {self._column_names[column]}"

    def _build_csv_format(self) -> CsvFormat:
        headings = [*self._state_headings, *self._column_names]
        csv_format = CsvFormat(
            aliases={heading: (heading,) for heading in headings},
            required_columns=headings,
            header_hint=f"A table for {self._rule.name} in {self._world.name} starts with the "
            f"line\n{','.join(headings)}",
            numeric_column=headings[0],
        )
        if self._states_by_label:  # labels such as +1 and -1 differ only in punctuation
            return csv_format._replace(normalize_heading=_read_label)
        return csv_format

    def _read_csv(self, reader: CsvReader) -> Floats:
        self._check_headings(reader)
        values = np.full(self._is_used.shape, np.nan)
        line_numbers_by_state: dict[int, int] = {}
        decimal_marks = DecimalMarks()
        for batch in reader.read_batches():
            line_numbers, cells = reader.split_columns(batch)
            if not line_numbers:
                continue
            coordinate_rows = zip(*(cells[name] for name in self._state_headings), strict=True)
            value_rows = zip(*(cells[name] for name in self._column_names), strict=True)
            for line_number, coordinate_cells, value_cells in zip(
                line_numbers, coordinate_rows, value_rows, strict=True
            ):
                try:
                    state = self._parse_state(coordinate_cells)
                    first_line_number = line_numbers_by_state.setdefault(state, line_number)
                    if first_line_number != line_number:
                        state_name = _format_state(self._world, state)
                        raise InputError(f"{state_name} is already on line {first_line_number}")
                    values[state] = self._parse_values(state, value_cells)
                except InputError as error:
                    raise InputError(f"line {line_number}: {error}") from None
            for name in self._column_names:
                decimal_marks.record(cells[name])
        if not line_numbers_by_state:
            raise InputError("there are no values below the header")
        decimal_marks.check_unambiguous()
        return values

    def _check_headings(self, reader: CsvReader) -> None:
        """Reject a named column that the table lacks, such as an action of another world."""
        header = reader.header
        for index, heading in enumerate(header.headings):
            if heading.strip() and index not in header.column_indices.values():
                raise InputError(
                    f"line {header.line_number}: the column {heading.strip()[:40]!r} is not one "
                    f"of {', '.join(header.column_indices)}"
                )

    def _parse_state(self, cells: Sequence[str]) -> int:
        """Return the state whose coordinates are in `cells`, in the order of the world's axes.

        The only coordinate of a state that has a label is that label.
        """
        if self._states_by_label:
            return self._find_labeled_state(cells[0])
        coordinates = []
        for axis, cell in zip(self._axes, cells, strict=True):
            try:
                coordinates.append(int(strip_zero_fraction(cell.strip())))
            except ValueError:
                raise InputError(f"{axis} is {cell[:40]!r}, which is not a whole number") from None
        state = 0
        for coordinate, size in zip(coordinates, self._axes.values(), strict=True):
            if not 0 <= coordinate < size:
                raise InputError(
                    f"{_format_coordinates(coordinates)} is outside {self._world.name}, whose "
                    f"size is {_format_shape(self._axes.values())}"
                )
            state = state * size + coordinate
        return state

    def _find_labeled_state(self, cell: str) -> int:
        for label in (cell, _read_label(cell)):
            if label in self._states_by_label:
                return self._states_by_label[label]
        raise InputError(f"{self._world.name} has no state {cell[:40]!r}")

    def _parse_values(self, state: int, cells: Sequence[str]) -> list[float]:
        values = [np.nan] * len(cells)
        for column, is_used in enumerate(self._is_used[state].tolist()):
            if not is_used:
                continue
            try:
                values[column] = parse_finite_number(cells[column])
            except ValueError as error:
                entry = self._format_entry(state, column)
                raise InputError(f"{entry} is {cells[column][:40]!r}, which is {error}") from None
        return values
