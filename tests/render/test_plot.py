"""Terminal plots, checked by parsing their text."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console
from rich.style import Style

from tdtui.render.chart import Chart, Series
from tdtui.render.plot import render_plot

X = np.arange(1.0, 501)


def build_series(label, y, margin=0.0, x=X, style=""):
    """Return a series in which a scalar `y` or `margin` is constant over `x`."""
    return Series(
        label, np.array(x, float), np.full(len(x), y, float), np.full(len(x), margin, float), style
    )


def build_chart(series, x_label="episode", is_sweep=False):
    return Chart(series, x_label, "return", is_sweep)


def render_plain_rows(series, height=14, ascii_only=False, **chart_options):
    chart = build_chart(series, **chart_options)
    return [row.plain for row in render_plot(chart, 76, height, ascii_only=ascii_only)]


def parse_tick_rows(rows):
    """Return the plot area of each row that has a y tick, keyed by the tick's value."""
    matches = (re.match(r" *(\S+) [┤+](.*)", row) for row in rows[1:-1])
    return {float(match[1].replace(",", "")): match[2] for match in matches if match}


@pytest.mark.parametrize("height", [9, 14, 30])
@pytest.mark.parametrize(("ascii_only", "markers"), [(False, "●■"), (True, "ox")])
def test_lines_align_with_ticks_and_have_distinct_markers(height, ascii_only, markers):
    series = [build_series("low", -100), build_series("high", 0)]
    rows = render_plain_rows(series, height=height, ascii_only=ascii_only)
    assert f"{markers[0]} low   {markers[1]} high" in rows[0]
    for value, marker, other_marker in ((-100, *markers), (0, *reversed(markers))):
        plot_area = parse_tick_rows(rows)[value]
        assert " " not in plot_area
        assert plot_area.count(marker) > 2
        assert other_marker not in plot_area
    assert re.fullmatch(r"episode\W+0\W+100\W+200\W+300\W+400\W+500", rows[-1])


def test_early_outliers_are_clipped_and_reported_in_title():
    rows = render_plain_rows([build_series("a", -20 - 3000 / X**2 + X / 50)])
    assert "runs off ↓ to -3,020" in rows[0]
    assert "↓" in rows[-3]
    assert min(parse_tick_rows(rows)) > -50


@pytest.mark.parametrize(
    ("y", "is_sweep"), [(np.where(X > 400, -3000, X / 50), False), (X / 50 - 3000 / X**2, True)]
)
def test_late_outliers_and_sweeps_are_not_clipped(y, is_sweep):
    rows = render_plain_rows([build_series("a", y)], is_sweep=is_sweep)
    assert "runs off" not in rows[0]
    assert min(parse_tick_rows(rows)) < -2000


def test_bands_are_dotted_without_background_and_tinted_with_it():
    red = Style(color="#ff0000", bold=True)
    series = [build_series("a", 0, margin=30, style=red), build_series("b", 100)]
    dotted_rows = parse_tick_rows(render_plain_rows(series))
    assert all(("·" in row) == (0 < abs(value) < 30) for value, row in dotted_rows.items())
    assert any("·" in row for row in dotted_rows.values())
    for row in render_plot(build_chart(series), 76, 14, background="#000000"):
        for value in parse_tick_rows(["", row.plain, ""]):
            background = row.get_style_at_offset(Console(), 40).bgcolor
            is_tinted = background is not None and background.triplet.red > 0
            assert is_tinted == (abs(value) < 30)


def test_coincident_lines_are_both_visible():
    series = [build_series("a", 5, style="red"), build_series("b", 5, style="blue")]
    rows = render_plot(build_chart(series), 76, 9)
    (row,) = [row for row in rows[1:] if "●" in row.plain]
    assert "■" in row.plain
    colors = [row.get_style_at_offset(Console(), column).color.name for column in range(10, 76)]
    assert min(colors.count("red"), colors.count("blue")) > 25


@pytest.mark.parametrize("x", [[1, 2, 3, 4], [0.001, 0.01, 0.1, 1]])
def test_sweep_has_evenly_spaced_ticks_under_markers(x):
    y = [1, 4, 2, 3]
    rows = render_plain_rows([build_series("a", y, x=x)], is_sweep=True, x_label="α")
    assert rows[-1].split() == ["α", *map(str, x)]
    tick_columns = [match.start() for match in re.finditer("┬", rows[-2])]
    assert np.ptp(np.diff(tick_columns)) <= 1
    marker_offsets = [parse_tick_rows(rows)[value].index("●") for value in y]
    assert [tick_columns[0] + offset for offset in marker_offsets] == tick_columns


def test_markers_of_coincident_points_are_adjacent():
    series = [build_series(label, 0, x=[1, 2]) for label in "abc"]
    row = parse_tick_rows(render_plain_rows(series, is_sweep=True))[0]
    assert row.startswith("●■▲")
    assert row.endswith("▲■●")


def test_last_tick_is_shown_when_last_point_is_bucket_center():
    rows = render_plain_rows([build_series("a", 0, x=2 * X - 0.5)])
    assert rows[-1].endswith("1,000")


def test_legend_counts_omitted_series():
    rows = render_plain_rows([build_series(f"s{index}", index) for index in range(12)])
    heading = "".join(rows[:3])
    assert "s9" in heading
    assert "s10" not in heading
    assert "+2 more" in heading


extreme_floats = st.floats(-1e24, 1e24) | st.sampled_from([0, np.nan, np.inf, -np.inf])


@st.composite
def generate_series(draw):
    y = np.array(draw(st.lists(extreme_floats, min_size=1, max_size=8)), float)
    x = np.arange(1, len(y) + 1) * draw(st.sampled_from([1, 1e-9, 1e8]))
    label = draw(st.sampled_from(["a", "SARSA(λ)", "[b]\x1b[2J\n", "名" * 50]))
    return Series(label, x, y, np.full(len(y), abs(draw(extreme_floats))), "red")


@pytest.mark.filterwarnings("error")
@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    series=st.lists(generate_series(), max_size=11),
    width=st.integers(0, 120),
    height=st.integers(0, 25),
    is_sweep=st.booleans(),
    ascii_only=st.booleans(),
    background=st.sampled_from([None, "#121212"]),
)
def test_plot_has_requested_size_for_any_data(
    series, width, height, is_sweep, ascii_only, background
):
    chart = build_chart(series, is_sweep=is_sweep)
    rows = render_plot(chart, width, height, ascii_only=ascii_only, background=background)
    assert [row.cell_len for row in rows] == [width] * height
    assert all(row.plain.isprintable() for row in rows)
    if ascii_only:
        assert all(row.plain.isascii() for row in rows)
