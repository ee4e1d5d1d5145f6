"""The body of the compare screen: a grid for each rule or a ranked table, above a plot."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.console import Console
from rich.segment import Segment
from rich.style import Style

from tdtui.agent.episode_stats import RECENT_EPISODE_COUNT
from tdtui.analysis import metrics
from tdtui.analysis.compare import Result
from tdtui.analysis.compare.ranking import rank_results, select_default_rank_key
from tdtui.render.comparison import build_chart, format_variant_name, select_best_results
from tdtui.render.comparison_tables import build_table, describe_ranking, has_more_successful_row
from tdtui.render.numbers import format_number
from tdtui.render.palette import Palette
from tdtui.render.plot import render_plot
from tdtui.render.presenter import create_presenter
from tdtui.render.scene import build_empty_scene
from tdtui.render.text import Line, fit_block, fit_line, join_blocks, justify_line, measure_line
from tdtui.render.variant_grids import build_result_scene
from tdtui.text import pluralize
from tdtui.world.model import Environment

MIN_PANEL_WIDTH = 19
CAPTION_ROWS = 3  # the name, the metric and the greedy paths
MIN_HEIGHT_WITH_PLOT = 12
MIN_PLOT_HEIGHT = 9
TABLE_FRAME_ROWS = 3  # the two rows of the heading, and the legend
COLUMNS_PER_PATH = 18
MIN_SEEDS_FOR_PERCENTAGE = 10


class _Panel(NamedTuple):
    label: str
    style: Style
    result: Result | None  # None until a seed has finished


def render_comparison_view(
    world: Environment,
    rule_labels: Sequence[str],
    results: Sequence[Result],
    first_panel: int,
    width: int,
    height: int,
    palette: Palette,
) -> list[Line]:
    """Return the panels that fit in `width`, and the plot below them.

    The panels start at index `first_panel`, and wrap around. In a sweep, each shows the best result
    of its rule. `results` is empty until the first ones arrive.
    """
    panels = _build_panels(rule_labels, results, palette)
    visible_count = max(1, min(len(panels), width // MIN_PANEL_WIDTH))
    panel_width = width // visible_count
    panel_height = _compute_panel_height(world, panel_width, height)
    blocks = [
        _render_panel(world, panels[index % len(panels)], panel_width, panel_height, palette)
        for index in range(first_panel, first_panel + visible_count)
    ]
    if hidden_count := len(panels) - visible_count:
        hint = Segment(palette.transliterate(f"← → {hidden_count} more "), palette.muted)
        name_line, *other_lines = blocks[-1]
        name_line = justify_line(fit_line(name_line, panel_width)[:1], [hint], panel_width)
        blocks[-1] = fit_block([name_line, *other_lines], panel_width, panel_height)
    right_padding = fit_block([], width % visible_count, panel_height)

    plot_height = height - panel_height
    plot_lines = _render_curves(results, width, plot_height, palette)
    return join_blocks(*blocks, right_padding) + fit_block(plot_lines, width, plot_height)


def render_ranking_view(
    results: Sequence[Result], first_row: int, width: int, height: int, palette: Palette
) -> list[Line]:
    """Return the rows of the ranked table that fit, from index `first_row`, and the plot below.

    `first_row` wraps around. Each of `results` must have a seed.
    """
    plots_success_rate = results[0].spec.metric is metrics.SUCCESS_RATE
    ranking = rank_results(results, "success_rate" if plots_success_rate else "")
    table = build_table(
        ranking.results, ranking, width - 2, palette.transliterate, wraps_names=False
    )
    table.header_style = palette.muted
    console = Console(file=io.StringIO(), width=width - 2)
    table_lines = console.render_lines(table, pad=False)
    heading, rows = table_lines[: -len(results)], table_lines[-len(results) :]

    min_plot_height = MIN_PLOT_HEIGHT if height >= MIN_HEIGHT_WITH_PLOT + TABLE_FRAME_ROWS else 0
    notes = []
    if has_more_successful_row(ranking):
        note = "Another row succeeds more often. To rank by that, plot the success rate with m."
        notes.append([Segment(note, palette.warning)])
    free_row_count = height - min_plot_height - TABLE_FRAME_ROWS - len(notes)
    visible_count = max(1, min(len(rows), free_row_count))
    hidden_count = len(rows) - visible_count
    legend = [Segment(describe_ranking(ranking), palette.muted)]
    if hidden_count:
        hint = Segment(palette.transliterate(f"← → {hidden_count} more"), palette.muted)
        legend = justify_line(legend, [hint], width - 2)
    visible_rows = rows[first_row % (hidden_count + 1) :][:visible_count]
    lines = [[Segment(" "), *line] for line in (*heading, *visible_rows, legend, *notes)]
    if min_plot_height:
        lines += _render_curves(results, width, height - len(lines), palette)
    return fit_block(lines, width, height)


def _build_panels(
    labels: Sequence[str], results: Sequence[Result], palette: Palette
) -> list[_Panel]:
    if results and results[0].spec.is_by_setting:
        results = select_best_results(results, select_default_rank_key(results))
        labels = [format_variant_name(result) for result in results]
    panels = []
    for index, label in enumerate(labels):
        result = results[index] if results and results[index].seeds else None
        panels.append(_Panel(label, _get_series_style(index, palette), result))
    return panels


def _get_series_style(index: int, palette: Palette) -> Style:
    return palette.series_styles[index % len(palette.series_styles)]


def _compute_panel_height(world: Environment, panel_width: int, height: int) -> int:
    """Return the rows of a panel. The plot gets at least two fifths of `height`, if it is shown."""
    if height < MIN_HEIGHT_WITH_PLOT:
        return height
    max_grid_height = height - max(MIN_PLOT_HEIGHT, height * 2 // 5) - CAPTION_ROWS
    _, grid_height = create_presenter(world).measure_extent(panel_width - 2, max_grid_height).size
    return CAPTION_ROWS + min(grid_height + 1, max_grid_height)


def _render_panel(
    world: Environment, panel: _Panel, width: int, height: int, palette: Palette
) -> list[Line]:
    presenter = create_presenter(world)
    lines = [[Segment(f" {palette.transliterate(panel.label)}", panel.style)]]
    if panel.result:
        scene = build_result_scene(world, panel.result)
        lines.append(_render_metric_summary(panel.result, width, palette))
        summary = _format_policy_summary(panel.result, width, has_map=presenter.has_map)
        lines.append([Segment(f" {summary}", palette.path)])
    else:
        scene = build_empty_scene(world)
        lines.extend([[], []])
    grid = presenter.render_preview(scene, width - 2, max(2, height - CAPTION_ROWS), palette)
    lines.extend([Segment(" "), *line] for line in grid)
    return fit_block(lines, width, height)


def _render_metric_summary(result: Result, width: int, palette: Palette) -> Line:
    """Return one labelled mean of the metric, with its confidence interval if that fits."""
    if result.spec.metric is metrics.RETURN:
        label = f"last {min(RECENT_EPISODE_COUNT, result.settings.episodes)}"
        mean = result.mean_return_last
        margin = result.ci95
    elif result.spec.metric is metrics.STEPS:
        label = "steps"
        mean = result.mean_steps
        margin = result.mean_steps_ci95
    else:
        label = "at the end"
        mean = result.curve[-1]
        margin = result.curve_ci95[-1]
    line = [Segment(f" {label}: ", palette.muted), Segment(format_number(mean, 7), palette.strong)]
    if result.seeds > 1:
        interval = palette.transliterate(f" ± {format_number(margin, 5, 2)}")
        if measure_line(line) + len(interval) <= width:
            line.append(Segment(interval, palette.muted))
    return line


def _format_policy_summary(result: Result, width: int, *, has_map: bool) -> str:
    """Return the sweep count, if any, and the most common greedy paths that fit in `width`.

    Without `has_map` no path is drawn, so the greedy value takes their place.
    """
    parts = []
    if result.sweep_count is not None:
        parts.append(pluralize(result.sweep_count, "sweep"))
    if has_map:
        for path, count in list(result.greedy.items())[: max(1, width // COLUMNS_PER_PATH)]:
            parts.append(_format_path_frequency(path, count, result.seeds))
    elif not result.settings.rule.evaluates_fixed_policy:
        parts.append(f"greedy value {format_number(result.greedy_value, 6, 3)}")
    return ", ".join(parts)


def _format_path_frequency(path: str, count: int, seed_count: int) -> str:
    description = f"{path} moves" if path.isdigit() else path
    if seed_count == 1:
        return description
    if seed_count < MIN_SEEDS_FOR_PERCENTAGE:
        return f"{count} of {seed_count}: {description}"
    if count == seed_count:
        return f"all {description}"
    return f"{count / seed_count:.1%} {description}"


def _render_curves(
    results: Sequence[Result], width: int, height: int, palette: Palette
) -> list[Line]:
    results = [result for result in results if result.seeds]
    if not results or not height:
        return []
    chart = build_chart(results)
    styled_series = [
        replace(series, style=_get_series_style(index, palette))
        for index, series in enumerate(chart.series)
    ]
    y_label = chart.y_label
    if any(result.seeds > 1 for result in results):
        y_label += ", 95% band"
    background = palette.page.bgcolor
    lines = render_plot(
        replace(chart, series=styled_series, y_label=y_label),
        width - 2,
        height,
        ascii_only=palette.ascii_only,
        axis_style=palette.muted,
        background=background.name if background else None,
    )
    console = Console(file=io.StringIO())  # only resolves the styles of each line
    return [[Segment(" "), *line.render(console)] for line in lines]
