"""Formats a `RunReport` for `tdtui train`, as JSON or as text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tdtui.agent.policy import compute_greedy_mask
from tdtui.agent.sweeps import is_converged
from tdtui.agent.types import Floats
from tdtui.analysis.greedy.evaluation import has_goal
from tdtui.analysis.greedy_path import GreedyPath
from tdtui.analysis.run_report import RunReport
from tdtui.analysis.table_metrics import compute_state_errors
from tdtui.cli import output
from tdtui.files import write_atomically
from tdtui.text import pluralize, to_single_line
from tdtui.world.model import Environment, World

if TYPE_CHECKING:
    from rich.console import Console

    from tdtui.render.grid import Scene
    from tdtui.render.shading import View
    from tdtui.render.value_table import TableValues

CURVE_HEIGHT = 8
MAX_CURVE_WIDTH = 100

Row = tuple[str, str]  # a label and its text


def serialize_report(report: RunReport[Environment]) -> dict[str, Any]:
    """Return the object that `tdtui train --json` prints."""
    world = report.world
    learner = report.learner
    result = {
        "layout": world.name,
        "settings": learner.settings.to_report_dict(),
        **_serialize_progress(report),
        "greedy": _serialize_path(report.path) if _has_greedy_path(report) else None,
        **_serialize_greedy_statistics(report),
        "exact": _serialize_exact_values(report),
        "stuck": _get_diagnosis(report) or None,
    }
    if not isinstance(world, World):
        result |= {"states": world.state_names, "actions": world.model.action_names}
    if learner.rule.learns_state_values:
        preferences = learner.action_preferences
        is_preferred = preferences == preferences.max(axis=1, keepdims=True)
        result["v"] = output.serialize_table(world, learner.q[:, 0])
        result["policy"] = output.serialize_policy(world, is_preferred)
    else:
        result["q"] = output.serialize_table(world, learner.q)
    return result


def _serialize_progress(report: RunReport[Environment]) -> dict[str, Any]:
    curve = report.curve
    if report.learner.rule.is_sample_based:
        return {
            "episodes": curve.episode_count,
            "steps": report.learner.position.steps,
            "mean_return": curve.mean_return if curve.episode_count else None,
            "mean_return_last": curve.recent_mean_return if curve.episode_count else None,
        }
    return {
        "sweeps": curve.episode_count,
        "steps": report.learner.position.steps,
        "largest_change": curve.recent_returns[-1] if curve.episode_count else None,
        "settled": is_converged(curve.recent_returns),
    }


def _serialize_path(path: GreedyPath) -> dict[str, Any]:
    return {"outcome": path.outcome, "moves": path.move_count}


def _serialize_greedy_statistics(report: RunReport[Environment]) -> dict[str, Any]:
    greedy = report.greedy
    return {
        "success_rate": greedy.success_rate if greedy else None,
        "greedy_value": greedy.value if greedy else None,
        "greedy_return_mean": greedy.return_mean if greedy else None,
        "greedy_return_std": greedy.return_std if greedy else None,
        "sampled": greedy.is_sampled if greedy else None,
    }


def _serialize_exact_values(report: RunReport[Environment]) -> dict[str, Any] | None:
    if report.exact is None:
        return None
    result: dict[str, Any] = {
        "start_value": report.exact.solution.start_value,
        "best": _serialize_path(report.exact.path) if _has_greedy_path(report) else None,
    }
    if report.errors is None:
        result["rms_error"] = report.rms_error
    else:
        result["path_error"] = report.errors.path_error
        result["error"] = report.errors.table_error
        result["greedy_return"] = report.greedy_return
        result["exploring_return"] = report.exploring_return
    result["remark"] = report.exact.solution.remark
    return result


def _has_greedy_path(report: RunReport[Environment]) -> bool:
    """Return whether to show paths, which say nothing about a run that evaluates a fixed policy."""
    return not report.learner.rule.evaluates_fixed_policy


def _shows_greedy_path(report: RunReport[Environment]) -> bool:
    """Return whether the text has the path. It needs a map to be drawn on, or a goal to reach."""
    is_meaningful = isinstance(report.world, World) or has_goal(report.world.model)
    return is_meaningful and _has_greedy_path(report)


def _get_diagnosis(report: RunReport[Environment]) -> str:
    """Return the report's diagnosis, or else a hint if dynamic programming has not converged."""
    if report.diagnosis or report.learner.rule.is_sample_based:
        return report.diagnosis
    if is_converged(report.curve.recent_returns):
        return ""
    return "The values have not settled yet: --sweeps allows more sweeps."


def print_report(
    report: RunReport[Environment], change_steps: Sequence[int], console: "Console"
) -> None:
    """Print the policy, the learning curve and the statistics of a run.

    `change_steps` are the steps at which the world's map changes. The curve marks those reached.
    """
    from rich.table import Table
    from rich.text import Text

    from tdtui.render.palette import get_stdout_palette

    palette = get_stdout_palette()
    title, settings = map(palette.transliterate, _format_heading(report))
    heading = Text.assemble((title, "bold"), "   ", settings)
    console.print(heading, "", sep="\n")
    _print_values(report, console)
    _print_curve(report, change_steps, console)

    table = Table.grid(padding=(0, 2))
    for format_rows in (
        _format_progress,
        _format_path,
        _format_greedy_statistics,
        _format_v_metrics,
        _format_q_metrics,
    ):
        for label, text in format_rows(report):
            table.add_row(Text(label, "bold"), palette.transliterate(text))
    console.print(table)

    remark = report.exact.solution.remark if report.exact else ""
    for warning in (remark, _get_diagnosis(report)):
        if warning:
            console.print(Text(palette.transliterate(warning), palette.warning))


def write_figure(path: Path, report: RunReport[Environment], view: "View") -> None:
    """Draw `view` of the run to `path`. The view "error" needs the exact values."""
    from tdtui.render.figures import render_layers_figure
    from tdtui.render.table_figure import render_table_figure

    title, settings = _format_heading(report)
    length = pluralize(report.curve.episode_count, report.learner.rule.episode_noun)
    contents = {
        "value": "Learned values",
        "visits": "Visits",
        "error": f"Mean absolute errors from {report.objective}",
    }
    heading = f"{title} · {settings}\n{contents[view]} after {length}"
    file_format = path.suffix[1:].lower()
    if isinstance(report.world, World):
        solution = report.exact.solution if report.exact else None
        scene = replace(_build_scene(report), view=view, solution=solution)
        image = render_layers_figure(scene, heading, file_format)
    else:
        label, numbers = _compute_state_view(report, view)
        values = _build_table_values(report)._replace(v=numbers)
        image = render_table_figure(report.world, values, heading, file_format, value_label=label)
    with write_atomically(path) as file:
        file.write(image)


def _compute_state_view(report: RunReport[Environment], view: "View") -> tuple[str, Floats]:
    """Return the axis label of `view`, and its number for each state."""
    learner = report.learner
    if view == "visits":
        return "visits", learner.visits.sum(axis=1, dtype=float)
    if view == "error":
        assert report.exact
        solution = report.exact.solution
        exact_table = solution.v[:, None] if learner.rule.learns_state_values else solution.q
        return "error", compute_state_errors(learner.q, exact_table)
    return "V", learner.q.max(axis=1)


def _format_heading(report: RunReport[Environment]) -> tuple[str, str]:
    """Return the names of the world and the rule, and the settings."""
    from tdtui.render.summary import format_active_settings

    learner = report.learner
    pairs = format_active_settings(learner.settings, learner.epsilon).values()
    settings = "  ".join(f"{label} {value}" for label, value in pairs)
    return f"{to_single_line(report.world.title)} · {learner.rule.label}", settings


def _build_scene(report: RunReport[Environment]) -> "Scene":
    from tdtui.render.grid import Scene

    assert isinstance(report.world, World)
    learner = report.learner
    path = report.path if _has_greedy_path(report) else None
    policy = learner.action_preferences if learner.rule.learns_state_values else None
    table = learner.settings.initial_table
    preset_states = table.states if table else None
    return Scene(
        report.world, learner.q, learner.visits, path, policy=policy, preset_states=preset_states
    )


def _build_table_values(report: RunReport[Environment]) -> "TableValues":
    from tdtui.render.value_table import TableValues

    learner = report.learner
    greedy = compute_greedy_mask(learner.action_preferences)
    if not learner.rule.learns_state_values:
        return TableValues(learner.q.max(axis=1), greedy, learner.q)
    heading = "policy" if learner.rule.evaluates_fixed_policy else "greedy"
    return TableValues(learner.q[:, 0], greedy, policy_heading=heading)


def _print_values(report: RunReport[Environment], console: "Console") -> None:
    from tdtui.render.grid import render_printable_grid
    from tdtui.render.value_table import render_value_table

    if isinstance(report.world, World):
        lines = [render_printable_grid(_build_scene(report), console.width)]
    else:
        lines = render_value_table(report.world, _build_table_values(report), console.width)
    console.print(*lines, "", sep="\n")


def _print_curve(
    report: RunReport[Environment], change_steps: Sequence[int], console: "Console"
) -> None:
    from rich.text import Text

    from tdtui.analysis.metrics import select_curve_metric
    from tdtui.render.learning_curve import format_sparkline_title, render_sparkline
    from tdtui.render.palette import get_stdout_palette
    from tdtui.render.text import to_rich_text

    learner = report.learner
    change_episodes = [
        report.curve.estimate_episode_at_step(step)
        for step in change_steps
        if step <= learner.episode_start_step
    ]
    metric = select_curve_metric(report.world, learner.rule)
    width = min(console.width, MAX_CURVE_WIDTH)
    palette = get_stdout_palette()
    lines = render_sparkline(report.curve, metric, width, CURVE_HEIGHT, palette, change_episodes)
    if lines:
        title = palette.transliterate(format_sparkline_title(report.curve, metric, width))
        console.print(Text(title, "bold"), to_rich_text(lines), "", sep="\n")


def _format_progress(report: RunReport[Environment]) -> Iterator[Row]:
    from tdtui.analysis.episodes import compute_fall_rate
    from tdtui.render.numbers import format_number
    from tdtui.render.summary import format_last_changes

    curve = report.curve
    learner = report.learner
    episodes = pluralize(curve.episode_count, learner.rule.episode_noun)
    steps = pluralize(learner.position.steps, learner.rule.step_noun)
    yield "learned for", f"{episodes}, {steps}"
    if not curve.episode_count:
        return
    if learner.rule.is_sample_based:
        text = (
            f"{format_number(curve.mean_return)} over all, "
            f"{format_number(curve.recent_mean_return)} over the last {len(curve.recent_returns)}"
        )
        if isinstance(report.world, World):
            fall_rate = compute_fall_rate(curve, report.world, learner.settings.max_steps)
            if fall_rate:
                text += f", with falls in {fall_rate:.0%}"
        yield "mean return", text
    else:
        sweeps = "sweep" if curve.episode_count == 1 else "two sweeps"
        text = f"{format_last_changes(curve)} in the last {sweeps}"
        if is_converged(curve.recent_returns):
            text += ", so the values have settled"
        yield "largest change", text


def _format_path(report: RunReport[Environment]) -> Iterator[Row]:
    from tdtui.render.summary import describe_path

    if not _shows_greedy_path(report):
        return
    text = describe_path(report.path, report.world)
    if report.exact:
        objective_name = "best" if report.objective.is_optimal else str(report.objective)
        text += f" ({objective_name}: {describe_path(report.exact.path, report.world)})"
    yield "greedy path", text


def _format_greedy_statistics(report: RunReport[Environment]) -> Iterator[Row]:
    from tdtui.render.numbers import format_number
    from tdtui.render.summary import format_success_rate

    greedy = report.greedy
    if greedy is None:
        return
    if math.isnan(greedy.value):
        yield "greedy value", "unknown: an episode takes too long to simulate"
        return
    estimate = ", by sampling" if greedy.is_sampled else ""
    if not math.isnan(greedy.success_rate):
        step_limit = pluralize(report.learner.settings.max_steps, "step")
        rate = format_success_rate(greedy.success_rate)
        yield "success rate", f"{rate} of greedy episodes, within {step_limit}{estimate}"
    value = format_number(greedy.value)
    if report.optimal:
        value += f" (optimal: {format_number(report.optimal.solution.start_value)})"
    is_discounted = report.objective.gamma < 1
    if is_discounted:
        value += ", discounted"
    yield "greedy value", value + estimate
    returns = f"mean {format_number(greedy.return_mean)}, std {format_number(greedy.return_std)}"
    if is_discounted:
        returns += ", undiscounted"
    yield "greedy return", returns + estimate


def _format_v_metrics(report: RunReport[Environment]) -> Iterator[Row]:
    from tdtui.render.numbers import format_number
    from tdtui.render.summary import describe_rms_scope

    learner = report.learner
    if not learner.rule.learns_state_values:
        return
    mdp = learner.model
    start_value = format_number(mdp.average_over_starts(learner.q[mdp.starts, 0]))
    if report.exact is None or report.rms_error is None:
        yield "start value", start_value
        return
    solution = report.exact.solution
    yield "start value", f"{start_value} (exact: {format_number(solution.start_value)})"
    scope = describe_rms_scope(solution, learner.rule)
    yield "RMS error", format_number(report.rms_error, 8, 3) + scope


def _format_q_metrics(report: RunReport[Environment]) -> Iterator[Row]:
    from tdtui.render.numbers import format_number

    if report.exact is None or report.errors is None:
        return
    assert report.exploring_return is not None
    exact_value = format_number(report.exact.solution.start_value)
    qualifier = " discounted" if report.objective.gamma < 1 else ""
    if not report.objective.is_optimal:
        yield "exact value", f"{exact_value} at the start ({report.objective})"

    exploring_return = format_number(report.exploring_return) + qualifier
    step_limit = pluralize(report.learner.settings.max_steps, "step")
    yield "exploring return", f"{exploring_return}, expected within {step_limit}"

    errors = f"{format_number(report.errors.table_error, 7, 3)} over all pairs"
    if report.path.move_count and _shows_greedy_path(report):
        errors = f"{format_number(report.errors.path_error, 7, 3)} on the path, {errors}"
    yield "mean error", errors
