"""The table with a row for each file, which `audit` and `check --against` print for a class."""

from collections.abc import Iterable
from typing import NamedTuple

from rich.table import Column, Table
from rich.text import Text


class VerdictMark(NamedTuple):
    """The symbol before a verdict, and its Rich style."""

    symbol: str
    style: str


VERDICT_MARKS = {
    "right": VerdictMark("✓", "bold green"),
    "wrong": VerdictMark("✗", "bold red"),
    "conditional": VerdictMark("~", "bold yellow"),
    "cannot tell": VerdictMark("?", "bold yellow"),
    "unreadable": VerdictMark("!", "bold yellow"),
}


class VerdictRow(NamedTuple):
    """One file's row. The caller has escaped `file` and `message` for the terminal."""

    status: str  # a key of VERDICT_MARKS
    file: Text | str
    message: Text | str


def render_verdict_table(rows: Iterable[VerdictRow]) -> Table:
    """Return a borderless table of marks, files and messages, in which long text wraps."""
    table = Table.grid("", Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
    for row in rows:
        mark = VERDICT_MARKS[row.status]
        table.add_row(Text(mark.symbol, mark.style), row.file, row.message)
    return table
