"""The statistics of a comparison as Rich tables, and the notes that explain them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from tdtui.agent.episode_stats import RECENT_EPISODE_COUNT
from tdtui.analysis import metrics
from tdtui.analysis.compare import Result
from tdtui.analysis.compare.ranking import Ranking
from tdtui.render.comparison import format_variant_name
from tdtui.render.summary import format_success_rate

MAX_LISTED_PATHS = 4  # including the entry "other"
MISSING_VALUE = "–"
BEST_MARK = "*"
TIE_MARK = "~"
COLUMN_GAP = 2
NOTABLE_SUCCESS_GAP = 0.1
MAX_NAME_FRACTION = 0.45  # of the width; a longer name wraps instead of displacing more columns

Transliterator = Callable[[str], str]
_Interval = tuple[float, float]  # a mean, and the half-width of its confidence interval


class _Column(NamedTuple):
    heading: str  # of up to two lines
    cells: Sequence[str] | Sequence[Text]  # Text is left-aligned, and str right-aligned

    @property
    def width(self) -> int:
        return max(cell_len(str(text)) for text in [*self.heading.split("\n"), *self.cells])


def build_table(
    results: Sequence[Result],
    ranking: Ranking | None,
    width: int,
    transliterate: Transliterator = str,
    *,
    wraps_names: bool = True,
) -> Table:
    """Return a row for each of `results`, with the most important columns that fit in `width`.

    The rows get the marks of `ranking`. `transliterate` replaces the symbols that the terminal
    cannot show. Without `wraps_names`, a long name is cropped, so that each row is one line.
    """
    names = _build_name_column(results, ranking, transliterate)
    columns = _build_columns(results, transliterate("±"))
    keys = _list_keys_by_priority(results, ranking)
    name_width = min(names.width, int(MAX_NAME_FRACTION * width))
    if not wraps_names:
        names = _Column("", [Text.assemble(name)[:name_width] for name in names.cells])
    available_width = width - name_width
    displayed_keys = set()
    for key in keys:
        if key in columns and columns[key].width + COLUMN_GAP <= available_width:
            displayed_keys.add(key)
            available_width -= columns[key].width + COLUMN_GAP
    visible_columns = [columns[key] for key in columns if key in displayed_keys]
    path_column = _build_path_column(results, available_width - COLUMN_GAP)
    if any(map(_shows_paths, results)) and path_column.width + COLUMN_GAP <= available_width:
        visible_columns.append(path_column)
    return _assemble_table([names, *visible_columns])


def build_error_table(
    results: Sequence[Result], width: int, transliterate: Transliterator = str
) -> Table:
    """Return the start values, the errors, and as many greedy paths as fit in `width` columns."""
    columns_by_key = _build_columns(results, transliterate("±"))
    keys = ("start_value", "exact_start_value", "path_error", "error")
    columns = [_build_name_column(results, None, transliterate)]
    columns += [columns_by_key[key] for key in keys if key in columns_by_key]
    if any(map(_shows_paths, results)):
        used_width = sum(column.width + COLUMN_GAP for column in columns)
        columns.append(_build_path_column(results, width - used_width))
    return _assemble_table(columns)


def _shows_paths(result: Result) -> bool:
    """Return whether to list greedy paths. They need a map to lie on, or a goal to reach."""
    return bool(result.greedy) and (result.has_map or not math.isnan(result.success_rate))


def describe_ranking(ranking: Ranking) -> str:
    """Return the legend of the marks of `ranking`, or "" if it has none."""
    if ranking.best is None:
        return ""
    labels = {
        "greedy_return": "sampled greedy return",
        "greedy_return_mean": "greedy return",
        "mean_return_last": f"return of the last {RECENT_EPISODE_COUNT}",
        "overall": ranking.best.spec.metric.label,
    }
    legend = f"{BEST_MARK} has the best {labels.get(ranking.key, ranking.key.replace('_', ' '))}"
    if ranking.tied:
        return f"{legend}, and {TIE_MARK} cannot be told from it."
    return f"{legend}, and no row ties with it." if len(ranking.results) > 1 else f"{legend}."


def has_more_successful_row(ranking: Ranking) -> bool:
    """Return whether a row succeeds notably more often than the one with the best greedy value."""
    if ranking.best is None or ranking.key != "greedy_value":
        return False
    threshold = ranking.best.success_rate + NOTABLE_SUCCESS_GAP
    return any(result.success_rate > threshold for result in ranking.results)


def build_table_notes(
    results: Sequence[Result], ranking: Ranking | None, *, with_errors: bool
) -> list[str]:
    """Return the sentences that explain the plot and the tables of `results`."""
    notes = [describe_ranking(ranking)] if ranking and ranking.best else []
    if ranking and has_more_successful_row(ranking):
        notes.append("Another row succeeds more often: see --rank success_rate.")
    if any(result.seeds > 1 for result in results):
        notes.append("± is a 95% interval.")
    if all(np.isnan(result.curve).all() for result in results):
        notes.append("The plot is empty, since no episode ended or no exact value is finite.")
    if any(result.greedy for result in results):
        subject = "The greedy columns"
        if not all(math.isnan(result.success_rate) for result in results):
            subject = "The success rate and the greedy columns"
        notes.append(f"{subject} are those of the final greedy policy, over every seed.")
        if _is_discounted(results):
            notes.append("Its value is discounted, and its return is not.")
        else:
            notes.append("At γ = 1, its value is its mean return.")
        if any(result.settings.rule.is_sample_based for result in results):
            notes.append("Other means are over training.")
    if any(result.sampled_seeds for result in results):
        notes.append("Some of its statistics are estimated from sampled episodes.")
    if with_errors:
        notes.append("An error is a mean of |learned − exact|.")
    notes.extend(dict.fromkeys(result.remark for result in results if result.remark))
    return notes


def _is_discounted(results: Sequence[Result]) -> bool:
    return any(result.settings.gamma < 1 for result in results)


def _list_keys_by_priority(results: Sequence[Result], ranking: Ranking | None) -> list[str]:
    """Return the keys of the columns that the main table may have, most important first."""
    spec = results[0].spec
    keys = [ranking.key] if ranking else []
    keys += ["greedy_value", "optimal_value", "success_rate"]
    if spec.metric is not metrics.RETURN:
        keys += ["overall", "final"]
    elif spec.is_by_setting or not any(map(_has_earlier_episodes, results)):
        keys += ["mean_return"]
    else:
        keys += ["mean_return_last"]
    keys += ["sweep_count"]
    if _is_discounted(results):  # otherwise it repeats the greedy value
        keys += ["greedy_return_mean"]
    keys += ["greedy_return_std"]
    if not all(result.settings.rule.learns_state_values for result in results):
        keys += ["mean_return"]
        if any(map(_has_earlier_episodes, results)):
            keys += ["mean_return_last"]
    if spec.metric is metrics.START_VALUE or not all(result.greedy for result in results):
        keys += ["start_value", "exact_start_value"]
    return list(dict.fromkeys(keys))


def _build_name_column(
    results: Sequence[Result], ranking: Ranking | None, transliterate: Transliterator
) -> _Column:
    marks = {}
    if ranking and ranking.best:
        marks = dict.fromkeys(results, " ") | dict.fromkeys(ranking.tied, TIE_MARK)
        marks[ranking.best] = BEST_MARK
    names = []
    for result in results:
        name = transliterate(format_variant_name(result))
        if not marks:
            names.append(Text(name, "bold"))
        else:
            names.append(Text(f"{marks[result]} {name}", "bold" if marks[result].strip() else ""))
    return _Column("", names)


def _build_columns(results: Sequence[Result], plus_minus: str) -> dict[str, _Column]:
    """Return every column that applies to `results` by its key, in the order of display."""

    def build_column(heading: str, key: str, margin_key: str = "") -> dict[str, _Column]:
        intervals = [
            (getattr(result, key), getattr(result, margin_key, math.nan)) for result in results
        ]
        return {key: _Column(heading, _format_intervals(intervals, plus_minus))}

    columns: dict[str, _Column] = {}
    has_greedy_policy = any(result.greedy for result in results)
    if has_greedy_policy:
        columns |= _build_greedy_value_columns(results, plus_minus)
        rates = [result.success_rate for result in results]
        if not np.isnan(rates).all():
            cells = [
                MISSING_VALUE if math.isnan(rate) else format_success_rate(rate) for rate in rates
            ]
            columns["success_rate"] = _Column("success\nrate", cells)
        columns |= build_column("greedy\nreturn", "greedy_return_mean")
        columns |= build_column("return\nstd", "greedy_return_std")
        columns |= build_column("sampled\nreturn", "greedy_return")

    columns |= build_column("mean return\nall episodes", "mean_return", "mean_return_ci95")
    columns |= build_column(f"mean return\nlast {RECENT_EPISODE_COUNT}", "mean_return_last", "ci95")
    columns |= build_column("mean steps\nall episodes", "mean_steps", "mean_steps_ci95")
    columns |= build_column(_format_metric_heading(results), "overall", "overall_ci95")
    metric = results[0].spec.metric
    if metric.is_residual:
        intervals = [(result.curve[-1], result.curve_ci95[-1]) for result in results]
        columns["final"] = _Column(
            f"{metric.label}\nat the end", _format_intervals(intervals, plus_minus)
        )
    if any(result.sweep_count is not None for result in results):
        counts = (result.sweep_count for result in results)
        cells = [MISSING_VALUE if count is None else f"{count:,}" for count in counts]
        columns["sweep_count"] = _Column("\nsweeps", cells)

    columns |= build_column("start value\nlearned", "start_value")
    columns |= build_column("\nexact", "exact_start_value")
    if has_greedy_policy:
        columns |= build_column("error\non path", "path_error")
    columns |= build_column("error\noverall", "error")
    return columns


def _build_greedy_value_columns(results: Sequence[Result], plus_minus: str) -> dict[str, _Column]:
    """Return the greedy value, with the optimum in its heading, or beside it if that varies."""
    intervals = [(result.greedy_value, result.greedy_value_ci95) for result in results]
    values = _format_intervals(intervals, plus_minus)
    optima = _format_column([result.optimal_value for result in results])
    distinct_optima = set(optima) - {MISSING_VALUE}
    if len(distinct_optima) == 1:
        return {"greedy_value": _Column(f"greedy value\noptimal {distinct_optima.pop()}", values)}
    columns = {"greedy_value": _Column("greedy\nvalue", values)}
    if distinct_optima:
        columns["optimal_value"] = _Column("optimal\nvalue", optima)
    return columns


def _has_earlier_episodes(result: Result) -> bool:
    """Return whether the runs have more than `RECENT_EPISODE_COUNT` episodes, up to rounding."""
    return result.steps > RECENT_EPISODE_COUNT * result.seeds * result.mean_steps * 1.001


def _format_metric_heading(results: Sequence[Result]) -> str:
    spec = results[0].spec
    if spec.metric.is_cumulative:
        return f"{spec.metric.label}\nat the end"
    if not any(result.settings.rule.is_sample_based for result in results):
        time_unit = "sweeps"
    elif spec.steps:
        time_unit = "steps"
    else:
        time_unit = "episodes"
    return f"mean {spec.metric.label}\nall {time_unit}"


def _build_path_column(results: Sequence[Result], width: int) -> _Column:
    """Return as many of the most common greedy paths as fit in `width`, but at least two."""
    for max_entries in range(MAX_LISTED_PATHS, 1, -1):
        cells = [_format_path_counts(result, max_entries) for result in results]
        column = _Column("greedy path\nmoves (seeds)", cells)
        if column.width <= width:
            break
    return column


def _format_path_counts(result: Result, max_entries: int) -> Text:
    """Return up to `max_entries` greedy paths, each with its number of seeds."""
    path_counts = list(result.greedy.items())
    if len(path_counts) > max_entries:
        rare_paths = slice(max_entries - 1, None)
        path_counts[rare_paths] = [("other", sum(count for _, count in path_counts[rare_paths]))]
    entries = (Text.assemble(path, (f" ({count:,})", "dim")) for path, count in path_counts)
    return Text("  ").join(entries)


def _assemble_table(columns: Sequence[_Column]) -> Table:
    """Return a table of `columns`. If it is too wide, only its columns of `Text` wrap."""
    table = Table(box=None, header_style="dim", pad_edge=False)
    for heading, cells in columns:
        if isinstance(cells[0], Text):
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*row)
    return table


def _format_intervals(intervals: list[_Interval], plus_minus: str) -> list[str]:
    """Return cells such as "1.20 ± 0.05", whose means stay aligned if a margin is missing."""
    means, margins = zip(*intervals, strict=True)
    decimals = _choose_decimals(means)
    mean_texts = [_format_value(mean, decimals) for mean in means]
    if not any(map(math.isfinite, margins)):
        return mean_texts
    margin_texts = [_format_value(margin, decimals) for margin in margins]
    margin_width = max(map(len, margin_texts))
    cells = []
    for mean_text, margin_text in zip(mean_texts, margin_texts, strict=True):
        suffix = f" {plus_minus} {margin_text:>{margin_width}}"
        if margin_text == MISSING_VALUE:
            suffix = " " * len(suffix)
        cells.append(mean_text + suffix)
    return cells


def _format_column(values: Sequence[float]) -> list[str]:
    decimals = _choose_decimals(values)
    return [_format_value(value, decimals) for value in values]


def _choose_decimals(values: Sequence[float]) -> int:
    """Return the decimals for a column: 2, or up to 6 if all are small, or 1 if any is large."""
    largest = max((abs(value) for value in values if 1e-12 < abs(value) < math.inf), default=1)
    if largest >= 1000:
        return 1
    return min(max(2, 2 - math.floor(math.log10(largest))), 6)


def _format_value(value: float, decimals: int) -> str:
    if math.isnan(value):
        return MISSING_VALUE
    return f"{value:.3g}" if abs(value) >= 1e9 else f"{value:z,.{decimals}f}"
