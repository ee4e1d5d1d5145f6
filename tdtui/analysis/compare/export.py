"""Serialize the results of a comparison as JSON data and as CSV.

The keys and their order are a public format, which docs/experiments.md describes.
"""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from tdtui.analysis import metrics
from tdtui.analysis.compare.result import Result
from tdtui.analysis.compare.variants import collect_keys
from tdtui.analysis.greedy_path import PATH_OUTCOMES
from tdtui.text import escape_spreadsheet_cell


def serialize_result(result: Result) -> dict[str, Any]:
    """Return the element of the JSON list `results` for one variant."""
    return {
        **_serialize_summary(result),
        "greedy": result.greedy,
        "remark": result.remark,
        **_serialize_metric(result),
        "curve_at": result.curve_at.tolist(),
        "curve": result.curve.tolist(),
        "curve_ci95": result.curve_ci95.tolist(),
    }


def _serialize_summary(result: Result) -> dict[str, Any]:
    summary = result.settings.to_report_dict() | result.swept_values | _serialize_statistics(result)
    if result.sweep_count is not None:
        summary |= _serialize_convergence(result)
    return summary


def _serialize_statistics(result: Result) -> dict[str, Any]:
    return {
        "seeds": result.seeds,
        "steps": result.steps,
        "mean_steps": result.mean_steps,
        "mean_steps_ci95": result.mean_steps_ci95,
        "mean_return": result.mean_return,
        "mean_return_ci95": result.mean_return_ci95,
        "mean_return_last": result.mean_return_last,
        "ci95": result.ci95,
        "greedy_return": result.greedy_return,
        "greedy_return_ci95": result.greedy_return_ci95,
        "path_error": result.path_error,
        "error": result.error,
        "start_value": result.start_value,
        "start_value_ci95": result.start_value_ci95,
        "exact_start_value": result.exact_start_value,
        "greedy_return_of_ending": result.greedy_return_of_ending,
        "success_rate": result.success_rate,
        "success_rate_ci95": result.success_rate_ci95,
        "greedy_value": result.greedy_value,
        "greedy_value_ci95": result.greedy_value_ci95,
        "greedy_return_mean": result.greedy_return_mean,
        "greedy_return_std": result.greedy_return_std,
        "sampled_seeds": result.sampled_seeds,
    }


def _serialize_convergence(result: Result) -> dict[str, Any]:
    return {"sweep_count": result.sweep_count, "settled": result.settled}


def _serialize_metric(result: Result) -> dict[str, Any]:
    return {
        "measure": result.curve_of,
        "overall": result.overall,
        "overall_ci95": result.overall_ci95,
    }


def format_summary_csv(results: Sequence[Result]) -> str:
    """Return CSV with a row for each variant: its settings, statistics and greedy path counts."""
    summaries = []
    for result in results:
        summary = _serialize_summary(result)
        # These two metrics already have the columns mean_return and mean_steps.
        if result.spec.metric not in (metrics.RETURN, metrics.STEPS):
            summary |= _serialize_metric(result)
        summaries.append(summary)

    first = results[0]
    statistics = _serialize_statistics(first) | _serialize_convergence(first)
    statistics |= _serialize_metric(first)
    # A setting that only a later variant has must still precede the statistics.
    keys = sorted(collect_keys(summaries), key=lambda key: key in statistics)
    paths = _list_greedy_paths(results)
    rows = (
        [*map(summary.get, keys), *(result.greedy.get(path, 0) for path in paths)]
        for result, summary in zip(results, summaries, strict=True)
    )
    return format_csv([*keys, *(f"greedy_{path}" for path in paths)], rows)


def _list_greedy_paths(results: Sequence[Result]) -> list[str]:
    """Return the keys of `greedy` in any result: the path lengths, and then the other outcomes."""
    paths = {path for result in results for path in result.greedy}
    lengths = sorted(paths.difference(PATH_OUTCOMES), key=int)
    return lengths + [outcome for outcome in PATH_OUTCOMES if outcome in paths]


def format_curves_csv(results: Sequence[Result]) -> str:
    """Return CSV with a row for each point of each variant's mean curve."""
    spec = results[0].spec
    keys = [key for key in collect_keys(result.swept_values for result in results) if key != "algo"]
    x_column = "step" if spec.steps else "episode"
    y_column = f"mean_{spec.metric.name.replace('-', '_')}"
    rows = (
        [result.settings.algo, *map(result.swept_values.get, keys), *point]
        for result in results
        for point in zip(result.curve_at, result.curve, result.curve_ci95, strict=True)
    )
    return format_csv(["algo", *keys, x_column, y_column, "ci95"], rows)


def format_csv(header: list[str], rows: Iterable[list[Any]]) -> str:
    """Return CSV text, in which no cell of `rows` can be taken for a spreadsheet formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(escape_spreadsheet_cell, row) for row in rows)
    return buffer.getvalue()
