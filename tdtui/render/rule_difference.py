"""Rendering the first update on which a user's rule differs from a built-in one."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from tdtui.agent.backup import Backup
from tdtui.agent.rule import Rule
from tdtui.analysis.audit.rule_findings import Difference, Step
from tdtui.render import code_listing, equations
from tdtui.render.palette import Palette
from tdtui.render.text import Line, to_rich_text

MAX_LISTING_HEIGHT = 100
_TRANSITION_FIELDS = ("state", "action", "reward", "next_state", "next_action")
_STEP_FIELDS = (*_TRANSITION_FIELDS, "terminated", "truncated", "alpha", "gamma", "epsilon")


def render_difference(
    difference: Difference, rule: Rule, width: int, palette: Palette
) -> Iterator[RenderableType]:
    """Yield the inputs of `difference`, the user's code, and the built-in `rule`'s arithmetic."""
    if difference.is_replay:
        yield from _render_episode_inputs(difference, rule)
    else:
        yield from _render_step_inputs(difference)

    yield Text("\nYours", "bold")
    lines = difference.executed_lines
    yield to_rich_text(code_listing.render_code_listing(lines, width, MAX_LISTING_HEIGHT, palette))
    yield _format_change(difference, rule, difference.actual_value)

    yield Text(palette.transliterate(f"\n{rule.label}"), "bold")
    backups = [
        backup for backup in difference.backups if (backup.state, backup.action) == difference.pair
    ]
    for backup in backups:
        yield to_rich_text(_render_backup(backup, difference, rule, width, palette))
    if difference.is_replay or not backups:
        new_value = backups[-1].new if backups else difference.old_table[difference.pair]
        yield _format_change(difference, rule, new_value)


def _render_step_inputs(difference: Difference) -> Iterator[RenderableType]:
    step = difference.steps[-1]
    arguments = [f"{name}={getattr(step, name)}" for name in _STEP_FIELDS]
    if difference.is_first_visit:
        arguments.append("visits=1")
    table = difference.old_table
    yield Text("\nThe first update that differs", "bold")
    yield "  ".join(arguments)
    yield f"q[state]={table[step.state].tolist()}  q[next_state]={table[step.next_state].tolist()}"


def _render_episode_inputs(difference: Difference, rule: Rule) -> Iterator[RenderableType]:
    """Yield the differing episode, and the previous one if only that can explain the entry."""
    episodes: list[list[Step]] = [[]]
    for step in difference.steps:
        if episodes[-1] and episodes[-1][-1].ends_episode:
            episodes.append([])
        episodes[-1].append(step)
    step = difference.steps[-1]
    title = f"The first update that differs: episode {len(episodes)}, step {len(episodes[-1])}"
    yield Text(f"\n{title}", "bold")
    settings = {"alpha": step.alpha, "gamma": step.gamma, **step.rule_settings}
    yield "  ".join(f"{name}={value}" for name, value in settings.items())

    visited_pairs = {visit.get_visited_pair(rule) for visit in episodes[-1]}
    displayed_count = 1 if difference.pair in visited_pairs else 2
    yield _render_steps(list(enumerate(episodes, 1))[-displayed_count:], rule)
    rows = difference.old_table.round(3)
    if rule.learns_state_values:
        yield f"v[state]={rows[step.state, 0]}  v[next_state]={rows[step.next_state, 0]}"
    else:
        yield f"q[state]={rows[step.state].tolist()}"
        yield f"q[next_state]={rows[step.next_state].tolist()}"


def _render_steps(episodes: Sequence[tuple[int, list[Step]]], rule: Rule) -> Table:
    """Return a table with a row for each step of the numbered `episodes`."""
    fields = ("state", "reward", "next_state") if rule.learns_state_values else _TRANSITION_FIELDS
    columns = [Column(heading, justify="right") for heading in ("episode", "step", *fields)]
    table = Table(*columns, "", box=None, pad_edge=False, header_style="dim")
    for episode_number, steps in episodes:
        for step_number, step in enumerate(steps, 1):
            values = [episode_number, step_number, *(getattr(step, name) for name in fields)]
            endings = [name for name in ("terminated", "truncated") if getattr(step, name)]
            table.add_row(*(f"{value:g}" for value in values), *endings)
    return table


def _format_change(difference: Difference, rule: Rule, new_value: float) -> str:
    state, action = difference.pair
    entry = f"v[{state}]" if rule.learns_state_values else f"q[{state}, {action}]"
    old_value = difference.old_table[difference.pair]
    if new_value == old_value:
        return f"{entry} stayed at {old_value:g}"
    return f"{entry} went from {old_value:g} to {new_value:.6g}"


def _render_backup(
    backup: Backup, difference: Difference, rule: Rule, width: int, palette: Palette
) -> list[Line]:
    """Return the arithmetic of `backup`. One along a trace follows the backup that gave its δ."""
    main_backup = backup
    if backup.trace != 1:
        main_backup = next(other for other in difference.backups if other.trace == 1)
    target_line = equations.render_rule_equation(rule, palette, main_backup)[1]
    lines = equations.render_backup_arithmetic(main_backup, width, palette, rule.table_symbol)
    if main_backup is not backup:
        lines[-1:] = equations.render_trace_arithmetic(backup, rule, palette)
    return [target_line, *lines]
