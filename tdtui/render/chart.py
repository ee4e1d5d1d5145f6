"""The data of a line chart, and the axis ranges and ticks that terminal plots and figures share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from rich.style import Style

from tdtui.agent.types import Floats

CLIPPABLE_X_FRACTION = 0.05  # outliers in this first part of the x range may be clipped
MAX_RANGE_EXPANSION = 0.5  # an outlier is kept if it widens the y range by at most this fraction


@dataclass(frozen=True, eq=False)
class Series:
    """A line over ascending `x`, with a band from `y - margin` to `y + margin`. NaN is a gap."""

    label: str
    x: Floats
    y: Floats
    margin: Floats
    style: str | Style = ""  # a figure accepts only a color


@dataclass(frozen=True)
class Chart:
    """Series on common axes.

    In a sweep, x is the value of a setting. Every point then has a marker and a tick, and no series
    is smoothed or clipped. A dashed vertical line marks each of `map_change_steps`.
    """

    series: Sequence[Series]
    x_label: str
    y_label: str
    is_sweep: bool = False
    map_change_steps: Sequence[int] = ()


def collect_x_values(series: Sequence[Series]) -> Floats:
    """Return the distinct x values of all `series`, in ascending order."""
    return np.unique(np.concatenate([line.x for line in series]))


@np.errstate(all="ignore")
def smooth_series(series: Series, window_count: int) -> Series:
    """Return the moving average of `series`, with windows of up to 1/`window_count` of its length.

    The window is centered. It is narrow at the start, where learning curves are steep.
    """
    point_count = len(series.y)
    indices = np.arange(point_count)
    radii = np.minimum(indices // 4, point_count // window_count // 2)
    starts = indices - radii
    stops = np.minimum(indices + radii + 1, point_count)
    interleaved_bounds = np.ravel([starts, stops], "F")

    def average_windows(values: Floats) -> Floats:
        # The padding makes the last stop a valid index. The odd results lie between the windows.
        return np.add.reduceat(np.append(values, 0), interleaved_bounds)[::2] / (stops - starts)

    return replace(series, y=average_windows(series.y), margin=average_windows(series.margin))


def compute_y_range(series: Sequence[Series], *, clip_outliers: bool) -> tuple[float, float]:
    """Return the lower and upper limit of a y axis for `series`.

    With `clip_outliers`, far outliers at the start of the x range are left outside the limits.
    """
    x = np.concatenate([line.x for line in series])
    y = np.concatenate([line.y for line in series])
    margins = np.concatenate([line.margin for line in series])
    is_finite = np.isfinite(y)
    if not is_finite.any():
        return 0.0, 1.0
    finite_y = y[is_finite]
    is_late = is_finite & (x >= x.min() + CLIPPABLE_X_FRACTION * np.ptp(x))
    is_required = is_late if clip_outliers and is_late.any() else is_finite
    required_y = y[is_required]

    high = required_y.max()
    # A curve that has converged must not be magnified until its last digits fill the plot.
    low = min(required_y.min(), high - min(abs(high), (high - finite_y.min()) / 10))
    min_span = max(1e-6 * max(abs(low), abs(high)), 1e-12)
    if high - low < min_span:  # a constant gives no scale, so include the early values
        low = finite_y.min()
        high = finite_y.max()
    if high - low < min_span:
        return float(low - (abs(low) / 10 + 1)), float(high + (abs(high) / 10 + 1))

    max_expansion = MAX_RANGE_EXPANSION * (high - low)
    required_margins = np.where(np.isfinite(margins), margins, 0)[is_required]
    extent = np.concatenate(
        [finite_y, required_y - required_margins, required_y + required_margins]
    )
    lower_limit = extent.min() if extent.min() >= low - max_expansion else low - max_expansion / 4
    upper_limit = extent.max() if extent.max() <= high + max_expansion else high + max_expansion / 4
    return float(lower_limit), float(upper_limit)


def is_log_spaced(x: Floats) -> bool:
    """Return whether ascending `x` is spaced more like 1, 2, 4, 8 than like 1, 2, 3, 4."""
    if len(x) < 3 or x[0] <= 0 or x[-1] < 8 * x[0]:
        return False
    log_x = np.log(x)
    return bool(np.diff(log_x).max() / np.ptp(log_x) < np.diff(x).max() / np.ptp(x))


def generate_tick_intervals(minimum: float) -> Iterator[float]:
    """Yield 1, 2, 2.5 and 5 times the powers of ten, ascending from `minimum`."""
    for exponent in count(math.floor(math.log10(minimum))):
        for mantissa in (1, 2, 2.5, 5):
            interval = float(f"{mantissa}e{exponent}")
            if interval >= minimum:
                yield interval


def format_tick(value: float) -> str:
    """Return `value` without floating-point noise, as in "0.3", "1,000" or "2.5M"."""
    value = float(f"{value:.10g}") + 0.0  # the addition turns -0.0 into 0.0
    if 1e6 <= abs(value) < 1e12 and value % 1e4 == 0:
        return f"{value / 1e6:,g}M"
    return f"{value:,.9g}"
