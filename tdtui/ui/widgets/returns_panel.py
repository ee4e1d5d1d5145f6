"""The panel with the learning curve of a run."""

from tdtui.agent.episode_stats import LearningCurve
from tdtui.analysis.episodes import compute_optimal_curve_value
from tdtui.analysis.metrics import Metric, MetricSource, select_curve_metric
from tdtui.render.learning_curve import (
    ReferenceLine,
    format_sparkline_title,
    render_recent_episodes,
    render_sparkline,
)
from tdtui.render.numbers import format_number
from tdtui.render.text import Line, wrap_text
from tdtui.ui.view_state import RunView
from tdtui.ui.widgets.base import LinesWidget


class ReturnsPanel(LinesWidget[RunView]):
    """Shows a sparkline of the run's metric, above the statistics of its recent episodes."""

    # The lines change only when an episode ends, so most steps reuse them.
    _curve_cache_key: object = None
    _curve_lines: tuple[Line, ...] = ()

    def set_data(self, run: RunView) -> None:
        metric = select_curve_metric(run.timeline.world, run.timeline.settings.rule)
        self.set_title(format_sparkline_title(run.timeline.curve, metric, self.size.width))
        super().set_data(run)

    def on_resize(self) -> None:
        if self._data:  # the title depends on the width
            self.set_data(self._data)

    def draw_lines(self, run: RunView, width: int, height: int) -> list[Line]:
        timeline = run.timeline
        curve = timeline.curve
        world = run.report.world
        metric = select_curve_metric(world, timeline.settings.rule)
        if not curve.episode_count:
            return wrap_text(_format_first_episode_note(run, metric), width, self.palette.muted)

        fall_reward = run.presenter.fall_reward
        map_changes = timeline.map_change_episodes
        other_curves = [
            other.curve
            for other in run.other_timelines
            if select_curve_metric(world, other.settings.rule) is metric
        ]
        cache_key = (
            [_serialize_sums(visible_curve) for visible_curve in (curve, *other_curves)],
            curve.recent_returns.tobytes(),
            curve.episode_count,
            world,
            timeline.settings,
            run.report.optimal,
            map_changes,
            self.palette,
            width,
            height,
        )
        if cache_key != self._curve_cache_key:
            summary = render_recent_episodes(curve, world, timeline.settings, width, self.palette)
            sparkline = render_sparkline(
                curve,
                metric,
                width,
                height - len(summary),
                self.palette,
                map_changes,
                _build_reference_line(run),
                other_curves,
                show_latest=True,
                fall_reward=fall_reward,
            )
            self._curve_cache_key = cache_key
            self._curve_lines = (*sparkline, *summary)
        return list(self._curve_lines)


def _serialize_sums(curve: LearningCurve) -> bytes:
    return curve.return_sums.tobytes() + curve.length_sums.tobytes() + curve.measure_sums.tobytes()


def _format_first_episode_note(run: RunView, metric: Metric) -> str:
    if metric.source is MetricSource.TABLE:
        return "The error is measured after each episode."
    position = run.timeline.learner.position
    is_length = metric.source is MetricSource.LENGTH
    value = position.episode_steps if is_length else position.episode_return
    return f"First {run.timeline.settings.rule.episode_noun}, so far: {format_number(value)}"


def _build_reference_line(run: RunView) -> ReferenceLine | None:
    """Return the optimal policy's value on the curve, if it is known and applies to the rule."""
    optimal = run.report.optimal
    settings = run.timeline.settings
    world = run.report.world
    if not optimal or settings.rule.learns_state_values:
        return None
    if world.model.reward_std is not None:  # the line ends the axis, and half the returns exceed it
        return None
    value = compute_optimal_curve_value(world, settings.gamma, optimal.solution, optimal.path)
    if value is None:
        return None
    is_constant = world.model.deterministic and len(world.model.starts) == 1
    return ReferenceLine(value, "optimal" if is_constant else "optimal mean")
