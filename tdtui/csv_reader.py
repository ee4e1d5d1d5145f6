"""Reading CSV files as scripts and spreadsheets write them.

The delimiter, title lines, comments, blank rows, and the spelling of headings, numbers and
booleans may all vary. A `CsvFormat` describes the columns of one kind of file.
"""

import csv
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TextIO, TypeVar

from tdtui.aliases import normalize_name
from tdtui.errors import InputError

DELIMITERS = ",;\t| "
MAX_HEADER_LINE_NUMBER = 100  # title lines may come before the header
MAX_HEADER_LINE_LENGTH = 100_000
ROWS_PER_BATCH = 2000

_TRUE_WORDS = ("true", "1", "t", "yes", "y", "wahr", "vrai", "verdadero")
_FALSE_WORDS = ("false", "0", "f", "no", "n", "falsch", "faux", "falso", "")
# How array libraries print a value: np.int64(3), tensor(0.5), Array(1, dtype=int32).
_ARRAY_WRAPPER = re.compile(
    r"(?:(?:np|numpy)\.\w+|tensor|tf\.Tensor|[aA]rray)"
    r"\(([^()]*?)(?:,\s*\w+=(?:[^()]|\([^()]*\))*)?\)"
)
_INTEGER_WITH_ZERO_FRACTION = re.compile(r"(-?\d+)(?:[.,]0*)")
# These two search the cells of a batch, joined by newlines.
_DECIMAL_POINT = re.compile(r"\.[^,\n]*$", re.MULTILINE)
_AMBIGUOUS_COMMA_NUMBER = re.compile(r"^-?[1-9]\d{0,2},\d{3}$", re.MULTILINE)
_normalize_heading = lru_cache(maxsize=256)(normalize_name)

Value = TypeVar("Value")
Row = list[str]
Batch = list[tuple[int, Row]]  # each row with the number of the line on which it starts
CellsByColumn = dict[str, tuple[str, ...]]


class CsvFormat(NamedTuple):
    """The columns of one kind of CSV file."""

    aliases: Mapping[str, Sequence[str]]  # each column's headings; of two, the earlier is read
    required_columns: Sequence[str]
    header_hint: str  # the sentence that ends the error about a missing or incomplete header
    numeric_column: str  # a required column; it tells data rows from blank rows and headers
    omittable_columns: Sequence[str] = ()  # a row may end before the cells of these columns
    normalize_heading: Callable[[str], str] = _normalize_heading  # equal results match


class Header(NamedTuple):
    """The header line of a CSV file."""

    line_number: int
    headings: Row
    column_indices: dict[str, int]  # by the keys of `CsvFormat.aliases` that the file has
    delimiter: str
    is_padded: bool  # spaces after a delimiter are not part of the cell


class MissingHeaderError(InputError):
    """No line has every required column."""


def has_header(file: TextIO, csv_format: CsvFormat) -> bool:
    """Return whether `file` has the header of `csv_format`, even one that lacks some columns.

    An incomplete header consists mostly of known headings, which are not all single letters.
    """
    for _, _, delimiter, headings in _split_first_lines(file):
        if all(len(heading.strip()) <= 1 for heading in headings):
            continue
        column_indices = _find_column_indices(headings, csv_format)
        if all(column in column_indices for column in csv_format.required_columns):
            return True
        if delimiter == " ":  # a title such as "From start to reward" would qualify
            continue
        heading_count = sum(bool(heading.strip()) for heading in headings)
        has_long_name = any(len(headings[index].strip()) > 1 for index in column_indices.values())
        if has_long_name and len(column_indices) > max(2, heading_count / 2):
            return True
    return False


def _split_first_lines(file: TextIO) -> Iterator[tuple[int, str, str, Row]]:
    """Yield (line number, line, delimiter, cells) for each possible header and delimiter."""
    for line_number in range(1, MAX_HEADER_LINE_NUMBER + 1):
        line = file.readline(MAX_HEADER_LINE_LENGTH)
        if not line:
            return
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            yield line_number, line, delimiter, cells


def _read_header(file: TextIO, csv_format: CsvFormat, line_offset: int) -> Header:
    """Read `file` up to the first line that has every required column under some delimiter."""
    best_match: Row = []
    best_column_count = 0
    best_line_number = 0
    for number, line, delimiter, headings in _split_first_lines(file):
        if "\0" in line:
            raise InputError("this is not UTF-8 text. Save it as CSV in UTF-8")
        line_number = line_offset + number
        column_indices = _find_column_indices(headings, csv_format)
        if all(column in column_indices for column in csv_format.required_columns):
            is_mostly_padded = line.count(f"{delimiter} ") > line.count(delimiter) / 2
            is_padded = is_mostly_padded or delimiter == " "
            return Header(line_number, headings, column_indices, delimiter, is_padded)
        if len(column_indices) > best_column_count:
            best_match, best_line_number = headings, line_number
            best_column_count = len(column_indices)
    problem = "there is no header"
    if best_column_count > 1:
        problem = f"line {best_line_number}: {_describe_incomplete_header(best_match, csv_format)}"
    raise MissingHeaderError(f"{problem}. {csv_format.header_hint}")


def _describe_incomplete_header(headings: Row, csv_format: CsvFormat) -> str:
    column_indices = _find_column_indices(headings, csv_format)
    missing = [column for column in csv_format.required_columns if column not in column_indices]
    unrecognized = [
        heading
        for index, heading in enumerate(headings)
        if heading and index not in column_indices.values()
    ]
    problem = f"the header lacks {', '.join(missing)}"
    if unrecognized:
        problem += f". Unrecognized columns: {', '.join(unrecognized)[:200]}"
    return problem


def _check_unique_headings(header: Header, csv_format: CsvFormat) -> None:
    normalized = list(map(csv_format.normalize_heading, header.headings))
    for index in header.column_indices.values():
        if normalized.count(normalized[index]) > 1:
            raise InputError(
                f"line {header.line_number}: two columns are named {header.headings[index]}"
            )


def _find_column_indices(headings: Row, csv_format: CsvFormat) -> dict[str, int]:
    """Return the index in `headings` of each column that appears under one of its aliases."""
    normalized = list(map(csv_format.normalize_heading, headings))
    column_indices = {}
    for column, aliases in csv_format.aliases.items():
        for alias in map(csv_format.normalize_heading, aliases):
            if alias in normalized:
                column_indices[column] = normalized.index(alias)
                break
    return column_indices


class CsvReader:
    """Finds the header of `csv_format` in `file`, and reads the rows below it as text.

    Every method raises `InputError` for malformed input, with the line number but not the path.
    `line_offset` is added to every line number, for text that is part of a larger file.
    """

    def __init__(self, file: TextIO, csv_format: CsvFormat, line_offset: int = 0) -> None:
        self._file = file
        self._format = csv_format
        self.header = _read_header(file, csv_format, line_offset)
        _check_unique_headings(self.header, csv_format)
        # The number of the last line, once it is read, if no newline shows that it is complete.
        self.unterminated_line_number: int | None = None

    def read_batches(self) -> Iterator[Batch]:
        """Yield nonempty batches. An unterminated last line comes alone, so it can be left out."""
        rows = self._read_rows()
        while batch := list(islice(rows, ROWS_PER_BATCH)):
            if self.unterminated_line_number is not None and len(batch) > 1:
                yield batch[:-1]
                yield batch[-1:]
            else:
                yield batch

    def split_columns(self, batch: Batch) -> tuple[list[int], CellsByColumn]:
        """Return the line numbers of the data rows in `batch`, and their cells by known column."""
        line_numbers, rows = self.select_data_rows(batch)
        if not rows:
            return [], {}
        columns = list(zip(*rows, strict=True))
        column_indices = self.header.column_indices
        return line_numbers, {name: columns[index] for name, index in column_indices.items()}

    def select_data_rows(self, batch: Batch) -> tuple[list[int], list[Row]]:
        """Return the line numbers and the data rows of `batch`, each as wide as the header."""
        width = len(self.header.headings)
        numeric_index = self.header.column_indices[self._format.numeric_column]
        # A blank row and a repeated header have the full width, and are detected by this cell.
        irregular_cells = ("", self.header.headings[numeric_index])
        line_numbers = []
        rows = []
        for line_number, row in batch:
            if len(row) != width or row[numeric_index] in irregular_cells:
                if self._is_ignorable(row):
                    continue
                row = self._resize_row(line_number, row)
            line_numbers.append(line_number)
            rows.append(row)
        return line_numbers, rows

    def _is_ignorable(self, row: Row) -> bool:
        """Return whether `row` is blank, a comment, or a repetition of the header."""
        return (
            not "".join(row).strip()
            or row[0].startswith(("#", "```"))
            or row[1:] == self.header.headings[1:]
        )

    def _resize_row(self, line_number: int, row: Row) -> Row:
        """Return `row` with as many cells as the header, or raise `InputError`."""
        delimiter = self.header.delimiter
        width = len(self.header.headings)
        if len(row) > width:  # a label such as (0, 1) may have been printed without quotes
            delimiter_outside_brackets = re.escape(delimiter) + r"(?![^(\[]*[)\]])"
            row = re.split(delimiter_outside_brackets, delimiter.join(row))
        last_required_index = max(
            index
            for name, index in self.header.column_indices.items()
            if name not in self._format.omittable_columns
        )
        if len(row) <= last_required_index:
            raise InputError(f"line {line_number}: it has {len(row)} of the header's {width} cells")
        if "".join(row[width:]).strip():
            raise InputError(
                f"line {line_number}: it has {len(row)} cells and the header has {width}. "
                f"Put quotes around a cell with {delimiter!r} in it"
            )
        return row[:width] + [""] * (width - len(row))

    def _read_rows(self) -> Iterator[tuple[int, Row]]:
        """Yield each row with the number of its first line. A quoted cell may span lines."""
        header = self.header
        reader = csv.reader(
            self._read_lines(), delimiter=header.delimiter, skipinitialspace=header.is_padded
        )
        first_line_number = header.line_number + 1
        line_number = first_line_number
        try:
            for row in reader:
                yield line_number, row
                line_number = first_line_number + reader.line_num
        except csv.Error as error:
            raise InputError(f"line {line_number}: {error}. Is a quote left open?") from None

    def _read_lines(self) -> Iterator[str]:
        """Yield the lines below the header, and set `unterminated_line_number` at the last."""
        line_count = self.header.line_number
        while lines := self._file.readlines(1 << 16):
            line_count += len(lines)
            yield from lines[:-1]
            self.unterminated_line_number = None if lines[-1].endswith("\n") else line_count
            yield lines[-1]


def parse_column(
    name: str, cells: Sequence[str], line_numbers: Sequence[int], parse_cell: Callable[[str], Value]
) -> list[Value]:
    """Return `parse_cell` of each of `cells`, or raise `InputError` at the first invalid one.

    The error gives the column's `name`, and the cell's entry in `line_numbers`.
    """
    values: list[Value] = []
    try:
        values.extend(map(parse_cell, cells))
    except ValueError as error:
        index = len(values)  # `extend` keeps the values before the invalid one
        raise InputError(
            f"line {line_numbers[index]}: {name} is {cells[index][:40]!r}, which is {error}"
        ) from None
    return values


@lru_cache(maxsize=64)
def parse_boolean(cell: str) -> bool:
    """Return the truth value of `cell`, false if it is empty, or raise `ValueError`."""
    word = strip_zero_fraction(_unwrap_scalar(cell).lower().removeprefix("np.").removesuffix("_"))
    if word in _TRUE_WORDS:
        return True
    if word in _FALSE_WORDS:
        return False
    raise ValueError("neither true nor false")


def parse_number(cell: str) -> float:
    """Return the number in `cell`, with either decimal mark, or raise `ValueError`."""
    try:
        return float(cell)
    except ValueError:
        text = "".join(_unwrap_scalar(cell).replace("−", "-").split())
    if "," in text and "." in text:
        thousands_separator = min(",.", key=text.index)
        text = text.replace(thousands_separator, "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("not a number") from None


def parse_finite_number(cell: str) -> float:
    """Return `parse_number(cell)`, or raise `ValueError` if that is infinite or NaN."""
    value = parse_number(cell)
    if not math.isfinite(value):
        raise ValueError("not a finite number")
    return value


def _unwrap_scalar(cell: str) -> str:
    return strip_array_wrappers(cell).strip("[] ")


def strip_array_wrappers(text: str) -> str:
    """Return `text` without outer whitespace, and with `np.int64(3)` and the like as `3`."""
    return _ARRAY_WRAPPER.sub(r"\1", text).strip()


def strip_zero_fraction(text: str) -> str:
    """Return `3` for `3.`, `3.0` or `3,00`, and any other `text` unchanged."""
    match = _INTEGER_WITH_ZERO_FRACTION.fullmatch(text)
    return match[1] if match else text


class DecimalMarks:
    """Detects a file in which the comma of a number such as 1,000 has two possible meanings."""

    def __init__(self) -> None:
        self._has_decimal_points = False
        self._ambiguous_comma_number: str | None = None

    def record(self, cells: Sequence[str]) -> None:
        """Record the decimal marks in the numeric `cells`."""
        text = "\n".join(cells)
        if not self._has_decimal_points and _DECIMAL_POINT.search(text):
            self._has_decimal_points = True
        if "," in text and (match := _AMBIGUOUS_COMMA_NUMBER.search(text)):
            self._ambiguous_comma_number = match[0]

    def check_unambiguous(self) -> None:
        """Raise `InputError` if a recorded comma may be a decimal mark or a thousands separator."""
        if self._has_decimal_points and self._ambiguous_comma_number:
            raise InputError(
                f"the comma in {self._ambiguous_comma_number} may mark decimals or thousands, "
                "since other numbers have decimal points. Save the file without thousands "
                "separators"
            )
