"""Convert the results of a comparison to variant names, a heading and a chart."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from tdtui.agent.settings import SETTINGS, Settings
from tdtui.analysis.compare import Result
from tdtui.analysis.compare.ranking import sort_results
from tdtui.analysis.compare.variants import collect_keys
from tdtui.render.chart import Chart, Series, format_tick
from tdtui.text import pluralize, to_single_line

# These have enough contrast on both dark and light terminals.
SERIES_COLORS = [
    "#e8743b",
    "#2f9fe0",
    "#2fb37c",
    "#c76fd1",
    "#c9a400",
    "#e0527a",
    "#7f86f0",
    "#1fb5b5",
    "#999999",
    "#a9714b",
]
_SYMBOLS = {key: setting.symbol or key for key, setting in SETTINGS.items()}


def format_variant_name(result: Result, omitted_key: str = "") -> str:
    """Return a name made of the variant's swept values, except that of `omitted_key`."""
    values = {key: value for key, value in result.swept_values.items() if key != omitted_key}
    parts = []
    if "layout" in values:
        parts.append(to_single_line(values["layout"]))
    if "algo" in values or not values:
        parts.append(result.settings.rule.label)
    for key, value in values.items():
        if key not in ("layout", "algo"):
            parts.append(_format_setting(key, value))
    return " ".join(parts)


def _format_setting(key: str, value: Any) -> str:
    if key.endswith("_schedule") and key in SETTINGS:
        schedule = value if value == "constant" else f"by {value}"
        return f"{_SYMBOLS[key.removesuffix('_schedule')]} {schedule}"
    if key == "in_place":
        return "in place" if value else "two arrays"
    text = format_tick(value) if isinstance(value, float) or key == "episodes" else str(value)
    return to_single_line(f"{_SYMBOLS.get(key, key)} {text}")


def format_common_settings(results: Sequence[Result], requested_keys: Sequence[str]) -> str:
    """Return a heading with the size of the comparison and the settings that its variants share.

    Those are the main settings and `requested_keys`.
    """
    all_settings = [result.settings for result in results]
    sampling_settings = (settings for settings in all_settings if settings.rule.is_sample_based)
    reference = next(sampling_settings, all_settings[0])

    parts = []
    swept_keys = collect_keys(result.swept_values for result in results)
    if swept_keys and "algo" not in swept_keys:  # the variants' names then omit the rule
        parts.append(reference.rule.label)
    dimensions = [_format_seed_count(results), _format_run_length(results, reference)]
    if any(dimensions):
        parts.append(" × ".join(filter(None, dimensions)))
    for key in dict.fromkeys([*_select_main_keys(reference), *requested_keys]):
        values = _collect_setting_values(all_settings, key)
        if len(values) == 1 and key not in ("algo", "episodes", "sweeps"):
            parts.append(_format_setting(key, values.pop()))
    return " · ".join(parts)


def _format_seed_count(results: Sequence[Result]) -> str:
    """Return the number or the range of seeds, or "" if all rules are dynamic programming."""
    seed_counts = {result.seeds for result in results if result.settings.rule.is_sample_based}
    return _format_count_range(seed_counts, "seed") if seed_counts else ""


def _format_run_length(results: Sequence[Result], reference: Settings) -> str:
    """Return the length of a run in the units of `reference`, or "" if it is swept."""
    spec = results[0].spec
    if spec.should_stop_on_convergence(reference.rule):
        return _format_count_range({result.sweep_count or 0 for result in results}, "sweep")
    if spec.steps:
        return pluralize(spec.steps, reference.rule.step_noun)
    if len({result.settings.training_length for result in results}) == 1:
        return pluralize(reference.training_length, reference.rule.episode_noun)
    return ""


def _format_count_range(counts: set[int], noun: str) -> str:
    maximum = pluralize(max(counts), noun)
    return maximum if len(counts) == 1 else f"{min(counts):,} to {maximum}"


def _select_main_keys(settings: Settings) -> list[str]:
    """Return the keys that determine the step size, discount, exploration and policy."""
    step_size_key = "alpha" if settings.alpha_schedule == "constant" else "alpha_schedule"
    if settings.exploration == "softmax":
        exploration_key = "temperature"
    elif settings.epsilon_schedule == "constant":
        exploration_key = "epsilon"
    else:
        exploration_key = "epsilon_schedule"
    return [step_size_key, "gamma", exploration_key, "policy"]


def _collect_setting_values(all_settings: Sequence[Settings], key: str) -> set[Any]:
    """Return the distinct values of `key` among the variants that use it."""
    values = set()
    for settings in all_settings:
        values_by_key = settings.to_dict()
        if key in values_by_key and settings.uses_setting(key):
            values.add(values_by_key[key])
    return values


def build_chart(results: Sequence[Result]) -> Chart:
    """Return the learning curves, or in a sweep each variant's `overall` against the setting."""
    spec = results[0].spec
    rules = [result.settings.rule for result in results]
    time_units = (rule.step_noun if spec.steps else rule.episode_noun for rule in rules)
    time_unit = " or ".join(dict.fromkeys(time_units))
    has_sampling_rule = any(rule.is_sample_based for rule in rules)
    y_label = f"mean {spec.metric.label}" if has_sampling_rule else spec.metric.label

    if spec.is_by_setting:
        period = "at the end" if spec.metric.is_cumulative else f"all {time_unit}s"
        return Chart(
            series=_assign_colors(_build_sweep_series(results)),
            x_label=_SYMBOLS.get(spec.by, spec.by),
            y_label=f"{y_label}, {period}",
            is_sweep=True,
        )

    max_x = math.inf if has_sampling_rule else _find_convergence_x(results)
    change_steps = {step for result in results for step in result.map_change_steps}
    return Chart(
        series=_assign_colors([_build_curve_series(result, max_x) for result in results]),
        x_label=time_unit,
        y_label=y_label,
        map_change_steps=sorted(step for step in change_steps if spec.steps and step < spec.steps),
    )


def _build_curve_series(result: Result, max_x: float) -> Series:
    is_displayed = result.curve_at <= max_x
    return Series(
        label=format_variant_name(result),
        x=result.curve_at[is_displayed],
        y=result.curve[is_displayed],
        margin=result.curve_ci95[is_displayed],
    )


def _find_convergence_x(results: Sequence[Result]) -> float:
    """Return the sweep or step at which to crop the flat tails of dynamic programming curves."""
    max_x = 0.0
    for result in results:
        is_changing = abs(result.curve - result.curve[-1]) > 1e-3 * np.ptp(result.curve)
        last_changing_index = int(np.flatnonzero(is_changing).max(initial=0))
        end_index = min(2 + last_changing_index * 5 // 4, len(result.curve) - 1)
        max_x = max(max_x, result.curve_at[end_index])
    return max_x


def _build_sweep_series(results: Sequence[Result]) -> list[Series]:
    key = results[0].spec.by
    all_x = {result.swept_values[key] for result in results if key in result.swept_values} or {0}
    series = []
    for name, group in _group_by_series(results).items():
        points: list[tuple[float, float, float]] = []
        for result in group:
            # A variant that ignores the setting has the same value at every x.
            x_values = {result.swept_values[key]} if key in result.swept_values else all_x
            points.extend((x, result.overall, result.overall_ci95) for x in x_values)
        x, y, margin = np.array(sorted(points), float).T
        series.append(Series(name, x, y, margin))
    return series


def _group_by_series(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Group, by series name, the results that differ only in the setting on the x axis."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        name = format_variant_name(result, omitted_key=result.spec.by)
        groups.setdefault(name, []).append(result)
    return groups


def _assign_colors(series: list[Series]) -> list[Series]:
    return [replace(line, style=color) for line, color in zip(series, cycle(SERIES_COLORS))]


def select_best_results(results: Sequence[Result], key: str) -> list[Result]:
    """Return the result that ranks first by the statistic `key` in each series of a sweep."""
    return [sort_results(group, key)[0] for group in _group_by_series(results).values()]
