"""`tdtui check`: show how each layout was parsed, and report its defects."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tdtui.agent.settings import Settings
from tdtui.cli import options, output
from tdtui.errors import InputError
from tdtui.text import join_labels, join_numbers, to_single_line

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

    from tdtui.analysis.layout_checks import Finding
    from tdtui.world.model import GridRules, LayoutWorld, TableWorld, World

MAX_MAP_ROWS = 48
ALWAYS_VISIBLE_SETTINGS = ("algo", "alpha", "gamma", "epsilon", "episodes", "max_steps")
# By tile kind, in the order of the legend.
TILE_STYLES = {
    "floor": "dim",
    "wall": "",
    "start": "bold cyan",
    "goal": "bold green",
    "pit": "bold red",
    "cliff": "bold red",
    "jump": "bold magenta",
    "other": "bold yellow",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `tdtui check` to `parser`."""
    parser.epilog = (
        "Exits with 1 if a world or rule has a fault, and with 2 if a layout cannot be read."
    )
    options.add_layout_arguments(parser, nargs="+")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "--against",
        metavar="RULE",
        help="judge .py files, in place of layouts, against a built-in rule, such as q-learning, "
        "sarsa or sarsa-lambda",
    )
    parser.add_argument("--csv", metavar="FILE", type=Path, help="write a row for each .py file")
    options.add_setting_options(parser)


def run(args: Namespace) -> int:
    """Check either layouts or rule files, and return the exit status."""
    layouts = [name for name in args.layout if not name.lower().endswith(".py")]
    has_rule_files = len(layouts) < len(args.layout)
    if not (has_rule_files or args.against or args.csv):
        return _check_layouts(args)
    if layouts:
        raise InputError(
            f"{layouts[0]} is a layout, so it cannot be combined with .py files, --against or --csv"
        )
    from tdtui.cli import check_rules

    return check_rules.run(args)


def _check_layouts(args: Namespace) -> int:
    from tdtui.world.loader import load_layout

    setting_overrides = options.parse_setting_options(args)
    layout_overrides = options.parse_layout_overrides(args)
    status = 0
    results = []
    for layout in args.layout:
        try:
            world = load_layout(layout, layout_overrides)
        except InputError as error:
            output.print_message(f"tdtui: {error}")
            results.append({"layout": layout, "ok": False, "error": str(error), "findings": []})
            status = 2
            continue
        settings = world.settings.with_changes(setting_overrides)
        world = world.adapt_to_rule(settings.rule)
        findings = _check_all_maps(world, settings)
        if findings:
            status = max(status, 1)
        if not args.json:
            console = output.create_console()
            follows_a_report = any("error" not in result for result in results)
            if follows_a_report:
                console.line()
            for renderable in _render_report(layout, world, settings, findings, console.width):
                console.print(renderable)
        results.append({"layout": layout, **_serialize_result(world, settings, findings)})
    if args.json:
        output.print_json({"ok": status == 0, "layouts": results})
    return status


def _check_all_maps(world: "LayoutWorld", settings: Settings) -> list["Finding"]:
    """Return the findings of the first map of `world`, and of each map that replaces it."""
    from tdtui.analysis.layout_checks import check_layout
    from tdtui.world.model import World

    with output.show_progress("Checking") as progress:
        findings = check_layout(world, settings, progress=progress)
        for later_world in world.changes if isinstance(world, World) else ():
            prefix = f"From step {later_world.start_step:,}: "
            for finding in check_layout(later_world, settings, progress=progress):
                findings.append(replace(finding, message=prefix + finding.message))
    return findings


def _serialize_result(
    world: "LayoutWorld", settings: Settings, findings: list["Finding"]
) -> dict[str, Any]:
    from tdtui.world.model import World

    return {
        "ok": not findings,
        "findings": [{"code": finding.code, "message": finding.message} for finding in findings],
        "notes": world.notes,
        "title": world.title,
        **(_serialize_grid(world) if isinstance(world, World) else _serialize_table(world)),
        "settings": settings.to_report_dict(),
    }


def _serialize_table(world: "TableWorld") -> dict[str, Any]:
    return {
        "states": world.state_names,
        "actions": world.model.action_names,
        "terminal_states": _list_terminal_states(world),
        "start": _get_start_probabilities(world),
    }


def _list_terminal_states(world: "TableWorld") -> list[str]:
    return list(compress(world.state_names, ~world.model.active))


def _get_start_probabilities(world: "TableWorld") -> dict[str, float]:
    names = (world.state_names[state] for state in world.model.starts)
    return dict(zip(names, world.model.start_probability.tolist(), strict=True))


def _serialize_grid(world: "World") -> dict[str, Any]:
    from tdtui.world.rewards import serialize_reward

    return {
        "map": world.rows,
        "tiles": {character: tile.to_dict() for character, tile in sorted(world.tiles.items())},
        "rules": {
            "step_reward": serialize_reward(world.rules.step_reward),
            "bump_reward": serialize_reward(world.rules.bump_reward),
            "slip": world.rules.slip,
            "wind": world.rules.wind,
            "wind_noise": world.rules.wind_noise,
            "moves": world.rules.moves,
        },
        "changes": [
            {"step": later_world.start_step, "map": later_world.rows}
            for later_world in world.changes
        ],
    }


def _render_report(
    layout: str, world: "LayoutWorld", settings: Settings, findings: list["Finding"], width: int
) -> Iterator["RenderableType"]:
    from tdtui.world.model import World

    title = "" if world.title in ("", world.name) else f" · {world.title}"
    heading = _render_text(layout, "bold") + _render_text(title)
    if isinstance(world, World):
        yield heading + _render_text(f" · {world.shape[0]}×{world.shape[1]}")
        yield ""
        yield from _render_map(world, width)
        yield ""
        yield _render_legend(world)
        properties = _list_grid_properties(world, settings)
    else:
        yield heading + _render_text(" · a transition table")
        properties = _list_table_properties(world, settings)
    properties += [("Note", note) for note in world.notes]
    yield ""
    yield _render_labelled_rows([(_render_text(label, "bold"), text) for label, text in properties])
    yield ""
    rows = [(_render_text("✗", "bold red"), finding.message) for finding in findings]
    yield _render_labelled_rows(rows or [(_render_text("✓", "bold green"), "No faults found.")])


def _render_map(world: "World", width: int) -> Iterator["Text"]:
    """Yield the lines of the parsed map, cropped to `width`, with vertical column numbers."""
    from rich.text import Text

    row_count, column_count = world.shape
    margin = len(str(row_count - 1)) + 2
    cells = {
        character: Text(character, TILE_STYLES[tile.kind])
        for character, tile in world.tiles.items()
    }
    cell_width = max(cell.cell_len for cell in cells.values())
    if margin + (cell_width + 1) * column_count < width:  # a space fits between the cells
        cell_width += 1
    for cell in cells.values():
        cell.align("right", cell_width)

    visible_columns = min(column_count, max(1, (width - margin - 1) // cell_width))
    digit_count = len(str(visible_columns - 1))
    labels = [f"{column:>{digit_count}}" for column in range(visible_columns)]
    for digits in zip(*labels, strict=True):
        yield Text(" " * (margin + 1) + "".join(digit.rjust(cell_width) for digit in digits), "dim")
    for row_index, row in enumerate(world.rows[:MAX_MAP_ROWS]):
        row_cells = (cells[character] for character in row[:visible_columns])
        yield Text.assemble((f"{row_index:>{margin}} ", "dim"), *row_cells)
    if visible_columns < column_count or row_count > MAX_MAP_ROWS:
        displayed_size = f"{min(row_count, MAX_MAP_ROWS)}×{visible_columns}"
        yield _render_text(f"  The top left {displayed_size}; --json has all.", "dim")


def _render_legend(world: "World") -> "RenderableType":
    cell_counts = Counter("".join(world.rows))
    rows = []
    for tile in sorted(world.tiles.values(), key=lambda tile: list(TILE_STYLES).index(tile.kind)):
        description = f"{tile.name} ×{cell_counts[tile.character]:,}"
        if tile.description:
            description += f": {tile.description}"
        rows.append((_render_text(f"  {tile.character}", TILE_STYLES[tile.kind]), description))
    return _render_labelled_rows(rows)


def _list_grid_properties(world: "World", settings: Settings) -> list[tuple[str, str]]:
    rows = [("Rules", _format_rules(world.rules)), ("Agent", _format_settings(settings))]
    if len(world.layers) > 1:
        rows.append(("States", f"{world.model.states:,}, in {len(world.layers):,} layers"))
    if world.changes:
        steps = ", ".join(f"{later_world.start_step:,}" for later_world in world.changes)
        rows.append(("Changes", f"another map from step {steps}"))
    return rows


def _list_table_properties(world: "TableWorld", settings: Settings) -> list[tuple[str, str]]:
    from tdtui.mdp import GOAL
    from tdtui.world.table_mdp import find_real_outcomes

    mdp = world.model
    actions = f"{mdp.actions:,}: {join_labels(mdp.action_names)}"
    if mdp.available is not None:
        actions += " (they differ by state)"
    starts = [
        name if probability == 1 else f"{name} ({probability:.4g})"
        for name, probability in _get_start_probabilities(world).items()
    ]
    goal_states = sorted(set(mdp.next_state[mdp.events & GOAL > 0].tolist()))
    return [
        ("States", f"{mdp.states:,}: {join_labels(world.state_names)}"),
        ("Actions", actions),
        ("Outcomes", f"{find_real_outcomes(mdp).sum():,}"),
        ("Start", join_labels(starts)),
        ("Terminal", join_labels(_list_terminal_states(world)) or "none"),
        ("Goals", join_labels([world.state_names[state] for state in goal_states]) or "none"),
        ("Agent", _format_settings(settings)),
    ]


def _format_rules(rules: "GridRules") -> str:
    from tdtui.world.rewards import describe_reward

    step_reward = describe_reward(rules.step_reward)
    bump_reward = describe_reward(rules.bump_reward)
    moves = f"{rules.moves} moves" if isinstance(rules.moves, int) else ", ".join(rules.moves)
    slip = f"slip {rules.slip:g}" if rules.slip else "no slip"
    wind = f"wind {join_numbers(rules.wind, ' ')}" if any(rules.wind) else "no wind"
    if rules.wind_noise:
        wind += f" · wind noise {rules.wind_noise:g}"
    return f"step {step_reward} · bump {bump_reward} · {moves} · {slip} · {wind}"


def _format_settings(settings: Settings) -> str:
    defaults = Settings().to_dict()
    return " · ".join(
        f"{key}={str(value).removesuffix('.0')}"
        for key, value in settings.to_dict().items()
        if key in ALWAYS_VISIBLE_SETTINGS or value != defaults[key]
    )


def _render_labelled_rows(rows: list[tuple["Text", str]]) -> "RenderableType":
    """Render (label, text) rows, in which the text wraps with a hanging indent."""
    from rich.table import Column, Table

    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in rows:
        table.add_row(label, _render_text(text))
    return table


def _render_text(text: str, style: str = "") -> "Text":
    from rich.text import Text

    return Text.assemble((to_single_line(output.spell_out_symbols(text)), style))
