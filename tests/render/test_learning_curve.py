"""The sparkline of a single run."""

import numpy as np
import pytest

import tdtui
from tdtui.agent.episode_stats import LearningCurve
from tdtui.analysis import metrics
from tdtui.render.learning_curve import ReferenceLine, render_sparkline
from tdtui.render.palette import get_palette
from tdtui.render.text import to_rich_text

WIDTH = 41


def render_plain_rows(returns, lengths=1, metric=metrics.RETURN, height=5, **options):
    curve = LearningCurve()
    episode_count = len(returns)
    curve.extend(
        np.asarray(returns, float),
        np.full(episode_count, lengths, np.int64),
        np.zeros(episode_count),
    )
    lines = render_sparkline(curve, metric, WIDTH, height, get_palette(), **options)
    return to_rich_text(lines).plain.splitlines()


@pytest.mark.parametrize("episode_count", [1, 2, 34, 35, 1025, 10_000_000])
def test_sparkline_fits_any_episode_count(episode_count):
    rows = render_plain_rows(np.full(episode_count, -6.0))
    assert len(rows) == 5
    assert max(map(len, rows)) <= WIDTH
    assert rows[0].split()[0] == "-6"


def test_reference_return_is_drawn_above_bars():
    rows = render_plain_rows(np.linspace(-50, -20, 30), reference=ReferenceLine(-6, "best"))
    assert rows[0].split() == ["-6", "┄" * 29, "best"]
    assert "█" not in rows[1]


def test_steps_metric_plots_episode_lengths():
    rows = render_plain_rows(np.ones(3), lengths=[90, 45, 15], metric=metrics.STEPS, height=3)
    assert [row.split() for row in rows[:2]] == [["90", "█"], ["█▅"]]


@pytest.mark.parametrize(
    ("layout", "expected_metric"), [("dyna-maze", metrics.STEPS), ("frozenlake", metrics.RETURN)]
)
def test_curve_metric_is_steps_only_if_returns_are_uninformative(layout, expected_metric):
    world = tdtui.load(layout)
    assert metrics.select_curve_metric(world, world.settings.rule) is expected_metric


def test_early_outlier_does_not_flatten_trend():
    rows = render_plain_rows([-100_000, *np.linspace(-30, -6, 30)])
    heights = [sum(" ▁▂▃▄▅▆▇█".index(row[column]) for row in rows[:4]) for column in range(8, 38)]
    assert heights == sorted(heights)
    assert heights[-1] - heights[0] >= 6


@pytest.mark.parametrize("episode_count", [100, 3000, 1_000_000])
def test_one_fall_is_marked_in_its_column(episode_count):
    returns = np.full(episode_count, -6.0)
    returns[episode_count * 3 // 4] = -105
    rows = render_plain_rows(returns, height=6, fall_reward=-100)
    ((row_index, row),) = [(index, row) for index, row in enumerate(rows) if "▼" in row]
    assert row.count("▼") == 1
    assert row_index == 2  # halfway down an axis of two falls
    assert row.index("▼") - 7 == pytest.approx(34 * 3 / 4, abs=1)


def test_axis_is_the_same_for_calm_and_wild_runs():
    calm_rows = render_plain_rows([-6, -6, -6, -105] * 50 + [-6] * 100, fall_reward=-100)
    wild_rows = render_plain_rows([-6, -6, -6, -405] * 50 + [-6] * 100, fall_reward=-100)
    assert calm_rows[3].split()[0] == wild_rows[3].split()[0] == "-206"
    assert "↓" not in "".join(calm_rows)
    assert wild_rows[3].count("↓") > 20


def test_latest_episodes_get_a_bar_each():
    returns = [-6.0] * 5000 + [-206, -6, -6]
    rows = render_plain_rows(returns, show_latest=True, fall_reward=-100)
    assert [row.partition("│")[2] for row in rows[:4]] == [
        *["████████ ██"] * 3,
        "████████▁██",
    ]
    assert rows[4].split() == ["episodes", "1–5003", "last", "11"]
    assert max(map(len, rows)) == WIDTH


def test_value_beyond_axis_is_marked_by_arrow():
    rows = render_plain_rows(np.ones(30), lengths=[9000] + [10] * 29, metric=metrics.STEPS)
    assert rows[0].split() == ["80", "↑"]
