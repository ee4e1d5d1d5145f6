"""The learning curve of one run: a sparkline of all episodes, and statistics of the recent ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rich.segment import Segment

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.settings import Settings
from tdtui.agent.sweeps import CONVERGENCE_THRESHOLD, is_converged
from tdtui.agent.types import Floats
from tdtui.analysis.metrics import (
    RETURN,
    STEPS,
    BestValue,
    Metric,
    MetricSource,
    select_curve_metric,
)
from tdtui.render.numbers import format_number
from tdtui.render.palette import Palette
from tdtui.render.presenter import create_presenter
from tdtui.render.summary import format_last_changes
from tdtui.render.text import Line, join_parts, measure_line
from tdtui.world.model import Environment

BAR_GLYPHS = " ▁▂▃▄▅▆▇█"  # indexed by the height in eighths of a row
WORST_GLYPH = "▼"
BELOW_AXIS_GLYPH = "↓"
ABOVE_AXIS_GLYPH = "↑"
LABEL_WIDTH = 6
MIN_BAR_COUNT = 8
MIN_BAR_COUNT_WITH_LATEST = 24  # a narrower sparkline has no room for the latest episodes
MAX_LATEST_COUNT = 20


class ReferenceLine(NamedTuple):
    """A labelled line at the best value that a sparkline can reach."""

    value: float
    label: str


class _Bars(NamedTuple):
    """The values of a sparkline's columns, or their logarithms if the metric has a log scale."""

    means: Floats  # of consecutive ranges of episodes, which together cover the run
    minima: Floats  # the worst return in each range; equal to `means` for other metrics
    latest: Floats  # the last episodes, one by one; may be empty


def render_sparkline(
    curve: LearningCurve,
    metric: Metric,
    width: int,
    height: int,
    palette: Palette,
    map_change_episodes: Sequence[int] = (),
    reference: ReferenceLine | None = None,
    other_curves: Sequence[LearningCurve] = (),
    *,
    show_latest: bool = False,
    fall_reward: float | None = None,
) -> list[Line]:
    """Return up to `height` lines of bars, each the mean of `metric` over a range of episodes.

    A bar of returns has a mark at its worst episode. With `show_latest`, the last episodes follow
    with a bar each, once the run has more episodes than there are columns.

    If a fall has the negative `fall_reward`, the y range spans two falls. It is then the same for
    most runs in one world, so a run with wilder returns also looks wilder.

    The y range also covers `other_curves`, so that sparklines shown together are comparable. The
    result is empty if there is no episode, a value is not finite, or there is too little space.
    """
    column_count = width - LABEL_WIDTH - 1
    if not curve.episode_count or column_count < MIN_BAR_COUNT or height < 1:
        return []
    all_bars = [
        _compute_bars(visible_curve, metric, column_count, show_latest)
        for visible_curve in (curve, *other_curves)
        if visible_curve.episode_count
    ]
    bars = all_bars[0]
    if not np.isfinite(np.concatenate(bars)).all():
        return []
    if reference and (height <= 2 or len(reference.label) + 2 > column_count):
        reference = None
    low, high = _compute_shared_range(all_bars, metric, reference, fall_reward)

    row_count = height
    if height > 4:  # a lower sparkline has no row for the caption
        row_count -= 1
    if reference:
        row_count -= 1
    # The reference line is at the better end of the y range, and replaces the label there.
    is_lower_better = metric.best_value is BestValue.LOWEST
    labels = [""] * row_count
    if not reference or not is_lower_better:
        labels[-1] = _format_limit(low, metric)
    if not reference or is_lower_better:
        labels[0] = _format_limit(high, metric)

    axis = _Axis(low, high, row_count, is_lower_better)
    columns = _render_columns(bars.means, bars.minima, axis, palette)
    for index in _locate_episodes(map_change_episodes, curve.episode_count, len(columns)):
        columns[index] = [Segment("┆", palette.memory)] * row_count
    if bars.latest.size:
        columns.append([Segment("│", palette.faint)] * row_count)
        columns += _render_columns(bars.latest, bars.latest, axis, palette)
    lines = [
        [Segment(f"{label:>{LABEL_WIDTH}} ", palette.muted), *Segment.simplify(row)]
        for label, row in zip(labels, zip(*columns, strict=True), strict=True)
    ]
    if reference:
        reference_line = [
            Segment(_format_reference_line(reference, metric, column_count), palette.muted)
        ]
        lines.insert(row_count if is_lower_better else 0, reference_line)
    caption = _format_caption(curve.episode_count, bars, metric, width, bool(map_change_episodes))
    lines.append([Segment(caption, palette.dim)])
    return lines[:height]


def _compute_bars(
    curve: LearningCurve, metric: Metric, column_count: int, show_latest: bool
) -> _Bars:
    """Return the values of `metric` for up to `column_count` columns, including a separator."""
    latest = np.empty(0)
    has_latest = metric in (RETURN, STEPS) and curve.episode_count > column_count
    if show_latest and has_latest and column_count >= MIN_BAR_COUNT_WITH_LATEST:
        latest_count = min(column_count // 3, MAX_LATEST_COUNT)
        recent = curve.recent_returns if metric is RETURN else curve.recent_lengths
        latest = recent[-latest_count:].astype(float)
        column_count -= latest_count + 1

    sums_by_source = {
        MetricSource.RETURN: curve.return_sums,
        MetricSource.LENGTH: curve.length_sums,
        MetricSource.TABLE: curve.measure_sums,
    }
    means = curve.downsample(column_count, sums_by_source[metric.source])
    if metric.has_log_scale:
        means = np.log10(np.maximum(means, CONVERGENCE_THRESHOLD))
    minima = curve.downsample_min_returns(column_count) if metric is RETURN else means
    return _Bars(means, minima, latest)


def _compute_shared_range(
    all_bars: list[_Bars],
    metric: Metric,
    reference: ReferenceLine | None,
    fall_reward: float | None,
) -> tuple[float, float]:
    """Return the y range for `all_bars`, with its better end at `reference`."""
    lows, highs = zip(
        *(_compute_robust_range(bars.means, metric) for bars in all_bars), strict=True
    )
    low = min(lows)
    high = max(highs)
    if metric.best_value is BestValue.LOWEST:
        return (reference.value, max(high, reference.value)) if reference else (low, high)
    highest_value = max(bars.latest.max(initial=high) for bars in all_bars)
    high = reference.value if reference else highest_value
    if fall_reward is not None:
        # A run that has not yet learned to reach the goal must not be clipped whole.
        late_medians = [np.median(_get_second_half(bars.means)) for bars in all_bars]
        return float(min(high + 2 * fall_reward, *late_medians)), high
    for bars in all_bars:  # only the first half of a run has outliers
        low = bars.latest.min(initial=_get_second_half(bars.minima).min(initial=low))
    return min(low, high), high


def _get_second_half(values: Floats) -> Floats:
    return values[len(values) // 2 :]


def _compute_robust_range(values: Floats, metric: Metric) -> tuple[float, float]:
    """Return a y range without outliers, such as first episodes, which would flatten the rest."""
    if metric.has_log_scale:  # at least two orders of magnitude
        return min(values.min(), values.max() - 2), values.max()
    if metric.best_value is BestValue.LOWEST:
        high = min(values.max(), 8 * float(np.median(values)))
        return 0.0, high if high != 0 else values.max()
    high = values.max()
    median = np.sort(values)[len(values) // 2]
    low = max(values.min(), high - 6 * (high - median))
    return float(low if low < high else values.min()), float(high)


class _Axis(NamedTuple):
    """The y axis of a sparkline."""

    low: float
    high: float
    row_count: int
    is_lower_better: bool

    def compute_heights(self, values: Floats) -> list[int]:
        """Return the height of each of `values` in eighths of a row, which is at least 1."""
        fractions = np.full(len(values), 0.5)
        if self.high > self.low:
            fractions = np.clip((values - self.low) / (self.high - self.low), 0, 1)
        return [1 + round(fraction * (8 * self.row_count - 1)) for fraction in fractions.tolist()]


def _render_columns(
    values: Floats, minima: Floats, axis: _Axis, palette: Palette
) -> list[list[Segment]]:
    """Return a bar for each of `values`, as one segment for each row, from the top.

    A minimum in a lower row than the top of its bar is marked, as is a value outside `axis`.
    """
    columns = []
    for value, minimum, height, min_height in zip(
        values, minima, axis.compute_heights(values), axis.compute_heights(minima), strict=True
    ):
        column = [
            Segment(BAR_GLYPHS[min(8, max(0, height - 8 * row))], palette.curve)
            for row in range(axis.row_count)
        ]
        min_row = (min_height - 1) // 8
        if axis.is_lower_better:
            if value > axis.high:
                column[-1] = Segment(ABOVE_AXIS_GLYPH, palette.bad)
        elif minimum < axis.low:
            column[0] = Segment(BELOW_AXIS_GLYPH, palette.bad)
        elif min_row < (height - 1) // 8:
            column[min_row] = Segment(WORST_GLYPH, palette.bad)
        columns.append(column[::-1])
    return columns


def _locate_episodes(episodes: Sequence[int], episode_count: int, bar_count: int) -> list[int]:
    """Return the indices of the bars that contain `episodes`, in ascending order."""
    return sorted(
        {min(bar_count - 1, episode * bar_count // episode_count) for episode in episodes}
    )


def _format_limit(value: float, metric: Metric) -> str:
    """Return the y axis label for `value`, which is a logarithm if `metric` has a log scale."""
    if metric.has_log_scale:
        value = 10**value if value > math.log10(CONVERGENCE_THRESHOLD) else 0
    return format_number(value, LABEL_WIDTH, 3)


def _format_reference_line(reference: ReferenceLine, metric: Metric, bar_count: int) -> str:
    dashes = "┄" * (bar_count - len(reference.label) - 1)
    return f"{_format_limit(reference.value, metric):>{LABEL_WIDTH}} {dashes} {reference.label}"


def _format_caption(
    count: int, bars: _Bars, metric: Metric, width: int, has_map_changes: bool
) -> str:
    """Return the caption for `count` episodes or sweeps, without the parts that exceed `width`."""
    latest_caption = ""
    if bars.latest.size:
        latest_caption = " " + f"last {bars.latest.size}".center(bars.latest.size)
        width -= len(latest_caption)
    noun = "episode" if metric.supports_sampling else "sweep"
    parts = [f"{noun}s 1–{format_number(count, 6)}" if count > 1 else f"{noun} 1"]
    if metric.has_log_scale:
        parts.append(", log scale")
    if has_map_changes:
        parts.append("  ┆new map")
    while len("".join(parts)) > width:
        parts.pop()
    caption = "".join(parts)
    caption = " " * min(LABEL_WIDTH + 1, width - len(caption)) + caption
    return (caption.ljust(width) + latest_caption).rstrip()


def format_sparkline_title(curve: LearningCurve, metric: Metric, width: int) -> str:
    """Return the title of a sparkline of `width` columns, with its legend if that is needed."""
    title = f"{metric.title}: █ mean, {WORST_GLYPH} worst"
    has_ranges = curve.episode_count > width - LABEL_WIDTH - 1
    return title if metric is RETURN and has_ranges and len(title) + 4 <= width else metric.title


def render_recent_episodes(
    curve: LearningCurve, world: Environment, settings: Settings, width: int, palette: Palette
) -> list[Line]:
    """Return the mean, worst and fall rate of the last episodes of `curve`, or its last changes.

    Statistics that do not fit on one line of `width` columns get a line each, which repeats the
    label. The worst episode never adds a line. A line that is still too wide is omitted, so that no
    number is cut or unlabelled.
    """
    worst: Line = []
    if settings.rule.is_sample_based:
        label = Segment(f"last {len(curve.recent_returns)}: ", palette.muted)
        statistics = _render_episode_statistics(curve, world, settings, palette)
        worst = _render_worst_episode(curve, world, settings, palette)
    else:
        label = Segment("last: ", palette.muted)
        statistics = [[Segment(format_last_changes(curve))]]
        if is_converged(curve.recent_returns):
            statistics.append([Segment("settled", palette.good)])

    lines = [[label, *join_parts(statistics, Segment(", ", palette.muted))]]
    if measure_line(lines[0]) > width:
        lines = [[label, *statistic] for statistic in statistics]
    if measure_line(lines[0] + worst) <= width:
        lines[0] += worst
    return [line for line in lines if measure_line(line) <= width]


def _render_episode_statistics(
    curve: LearningCurve, world: Environment, settings: Settings, palette: Palette
) -> list[Line]:
    source = select_curve_metric(world, settings.rule).source
    values = curve.recent_lengths if source is MetricSource.LENGTH else curve.recent_returns
    # The curve keeps no recent table measures, so the returns are shown, and named.
    name = "mean return " if source is MetricSource.TABLE else "mean "
    statistics = [
        [Segment(name, palette.muted), Segment(format_number(float(values.mean()), 6, 3))]
    ]
    fall_rate = create_presenter(world).compute_fall_rate(curve, settings.max_steps)
    if fall_rate is not None:
        statistics.append([Segment("falls in ", palette.muted), Segment(f"{fall_rate:.0%}")])
    return statistics


def _render_worst_episode(
    curve: LearningCurve, world: Environment, settings: Settings, palette: Palette
) -> Line:
    """Return the lowest recent return as a suffix for a line, if returns are shown and differ."""
    if select_curve_metric(world, settings.rule) is not RETURN or not np.ptp(curve.recent_returns):
        return []
    worst_return = format_number(float(curve.recent_returns.min()), 5, 3)
    return [Segment(", worst ", palette.muted), Segment(worst_return)]
