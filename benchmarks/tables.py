"""Formatting of the tables that the sections print."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich import box
from rich.table import Table
from rich.text import Text


@dataclass(frozen=True)
class Measurement:
    """A measured value, its baseline in the same unit, and the target for value / baseline."""

    name: str
    value: float
    baseline: float | None = None
    min_ratio: float | None = None
    max_ratio: float | None = None


def build_measurement_table(measurements: Iterable[Measurement]) -> Table:
    table = create_table("", "value", "baseline", "ratio", "target")
    for measurement in measurements:
        cells: list[str | Text] = [format_number(measurement.value)]
        if measurement.baseline is not None:
            ratio = measurement.value / measurement.baseline
            cells.append(format_number(measurement.baseline))
            cells.append(f"{format_number(ratio)}×")
            cells.append(_format_target(measurement, ratio))
        table.add_row(measurement.name, *cells)
    return table


def create_table(label_heading: str, *number_headings: str) -> Table:
    """Return an empty table with one column of labels, then right-aligned columns of numbers."""
    table = Table(label_heading, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in number_headings:
        table.add_column(heading, justify="right")
    return table


def format_number(value: float) -> str:
    """Format `value` with at least three significant digits."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _format_target(measurement: Measurement, ratio: float) -> Text:
    if measurement.min_ratio is not None:
        target, is_met = f"≥ {measurement.min_ratio:g}×", ratio >= measurement.min_ratio
    elif measurement.max_ratio is not None:
        target, is_met = f"≤ {measurement.max_ratio:g}×", ratio <= measurement.max_ratio
    else:
        return Text()
    return Text(f"{target} met", "green") if is_met else Text(f"{target} missed", "red")
