"""`tdtui solve`: print the exact values of a world, and its best policy."""

import math
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tdtui.cli import options, output
from tdtui.errors import InputError
from tdtui.files import write_atomically
from tdtui.signals import run_in_background
from tdtui.text import pluralize, to_single_line

if TYPE_CHECKING:
    from rich.text import Text

    from tdtui.agent.settings import Settings
    from tdtui.analysis.exact import Solution
    from tdtui.analysis.exact.objective import Objective
    from tdtui.render.grid import Scene
    from tdtui.render.value_table import TableValues
    from tdtui.world.model import Environment, World

EXPLORATION_SETTINGS = ("epsilon", "exploration", "temperature")
SOLVER_SETTINGS = ("gamma", "policy", "max_steps", *EXPLORATION_SETTINGS)
MAX_TABLE_ROWS = 24
VALUE_WIDTHS = (7, 5)  # the narrower one is used only if the whole table then fits


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `tdtui solve` to `parser`."""
    parser.epilog = (
        "Prints Q*, which Q-learning converges to. With --epsilon, prints the values of the best "
        "policy that keeps exploring, which SARSA converges to. With --temperature, those that "
        "Expected SARSA can settle at under softmax. With --policy, those of that policy."
    )
    options.add_layout_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print every value as JSON")
    parser.add_argument(
        "--step",
        type=int,
        default=0,
        metavar="N",
        help="solve the map that holds at this step, if it changes",
    )
    options.add_figure_option(parser)
    options.add_setting_options(parser)


def run(args: Namespace) -> int:
    """Solve the world, print the result, and return the exit status."""
    from tdtui.world.model import World

    overrides = options.parse_setting_options(args)
    first_world = options.load_world(args.layout, args)
    options.print_world_notes([first_world])
    options.validate_figure_path(args.figure)
    options.validate_output_paths(args, [first_world], {"--figure": args.figure})
    world = first_world.at_step(args.step)
    settings = first_world.settings.with_changes(overrides)
    _warn_of_unused_settings(overrides)
    if first_world.model.changes and not args.step:
        next_step, _ = first_world.model.changes[0]
        output.print_message(f"This is the first map. --step {next_step} solves the next.")
    objective = _build_objective(settings, overrides)
    if isinstance(world, World) and ("policy" in overrides or settings.rule.evaluates_fixed_policy):
        world = world.with_neutral_terminals

    max_steps = settings.max_steps
    try:
        with output.show_progress("Solving") as progress:
            # In the main thread, Ctrl+C would have to wait for SciPy to finish a long call.
            solution = run_in_background(lambda: objective.solve(world.model, progress)).result()
            goal_probability = _compute_goal_probability(world, objective, max_steps)
    except KeyboardInterrupt:
        os._exit(130)  # an orderly exit fails while the other thread is inside SuperLU

    if args.figure:
        _write_figure(args.figure, world, objective, solution)
    if args.json:
        output.print_json(
            _serialize_result(world, objective, solution, goal_probability, max_steps)
        )
        return 0
    console = output.create_console()
    for text in _render_solution(world, objective, solution, console.width):
        console.print(text)
    for text in _render_summary(world, objective, solution, goal_probability, max_steps):
        console.print(text)
    return 0


def _warn_of_unused_settings(overrides: dict[str, Any]) -> None:
    unused = [f"--{key.replace('_', '-')}" for key in overrides if key not in SOLVER_SETTINGS]
    if unused:
        output.print_message(
            f"Exact values do not depend on {', '.join(unused)}. For SARSA's, give --epsilon."
        )


def _build_objective(settings: "Settings", overrides: dict[str, Any]) -> "Objective":
    """Exploration and a fixed policy apply only if they are in the command line's `overrides`."""
    from tdtui.analysis.exact.objective import Objective

    policy = overrides.get("policy", "optimal")
    if not any(key in overrides for key in EXPLORATION_SETTINGS):
        return Objective(settings.gamma, policy=policy)
    if settings.exploration != "softmax":
        return Objective(settings.gamma, settings.epsilon, policy=policy)
    if policy != "optimal":
        raise InputError(f"with softmax exploration, --policy must be optimal, not {policy!r}")
    return Objective(settings.gamma, temperature=settings.temperature)


def _compute_goal_probability(
    world: "Environment", objective: "Objective", max_steps: int
) -> float | None:
    """Return the maximum or the fixed policy's probability of a goal within `max_steps`."""
    from tdtui.analysis.exact import expected_return, goal_chance
    from tdtui.analysis.exact.goal_probability import build_goal_mdp
    from tdtui.analysis.exact.objective import MAX_AUTO_SOLVE_STATES
    from tdtui.mdp import GOAL

    mdp = world.model
    if mdp.states > MAX_AUTO_SOLVE_STATES or not (mdp.events & GOAL).any():
        return None
    if objective.policy == "optimal":
        return goal_chance(mdp, max_steps)
    policy = objective.build_exploring_policy(mdp)
    probability = expected_return(build_goal_mdp(mdp), policy, gamma=1, max_steps=max_steps)
    return probability if math.isfinite(probability) else None


def _serialize_result(
    world: "Environment",
    objective: "Objective",
    solution: "Solution",
    goal_probability: float | None,
    max_steps: int,
) -> dict[str, Any]:
    from tdtui.world.model import World

    states = {} if isinstance(world, World) else {"states": world.state_names}
    return {
        "layout": world.name,
        "gamma": objective.gamma,
        "epsilon": objective.epsilon,
        "temperature": objective.temperature,
        "of_policy": objective.policy,
        "start_value": solution.start_value if math.isfinite(solution.start_value) else None,
        "remark": solution.remark,
        **states,
        "actions": world.model.action_names,
        "v": output.serialize_table(world, solution.v),
        "q": output.serialize_table(world, solution.q),
        "policy": output.serialize_policy(world, solution.best),
        "max_steps": max_steps,
        "goal_chance": goal_probability,
    }


def _format_heading(objective: "Objective") -> str:
    parameters = f"γ {objective.gamma:.15g}"
    if objective.temperature is not None:
        return f"a fixed point of softmax · {parameters} · τ {objective.temperature:g}"
    if objective.epsilon:
        parameters += f" · ε {objective.epsilon:g}"
    if objective.policy != "optimal":
        return f"{objective} · {parameters}"
    policy_name = "best policy that keeps exploring" if objective.epsilon else "optimal policy"
    return f"the {policy_name} · {parameters}"


def _build_scene(world: "World", objective: "Objective", solution: "Solution") -> "Scene":
    from tdtui.analysis.greedy_path import find_greedy_path
    from tdtui.render.grid import Scene

    if objective.policy != "optimal":
        return Scene(world, solution.v[:, None], policy=solution.best.astype(float))
    return Scene(world, solution.q, path=find_greedy_path(world.model, solution.q))


def _build_table_values(objective: "Objective", solution: "Solution") -> "TableValues":
    from tdtui.render.value_table import TableValues

    if objective.policy != "optimal":
        return TableValues(solution.v, solution.best, policy_heading="policy")
    return TableValues(solution.v, solution.best, solution.q, policy_heading="best")


def _write_figure(
    path: Path, world: "Environment", objective: "Objective", solution: "Solution"
) -> None:
    from tdtui.render.figures import render_layers_figure
    from tdtui.render.table_figure import render_table_figure
    from tdtui.world.model import World

    title = f"{to_single_line(world.name)} · {_format_heading(objective)}"
    file_format = path.suffix[1:].lower()
    if isinstance(world, World):
        image = render_layers_figure(_build_scene(world, objective, solution), title, file_format)
    else:
        values = _build_table_values(objective, solution)
        image = render_table_figure(world, values, title, file_format)
    with write_atomically(path) as file:
        file.write(image)


def _render_solution(
    world: "Environment", objective: "Objective", solution: "Solution", width: int
) -> Iterator["Text"]:
    """Yield the heading, the policy and the table of values."""
    from rich.text import Text

    from tdtui.render.grid import render_printable_grid
    from tdtui.render.value_table import render_value_table
    from tdtui.world.model import World

    heading = output.spell_out_symbols(_format_heading(objective))
    yield Text.assemble((to_single_line(world.name), "bold"), f" · {heading}\n")
    if not isinstance(world, World):
        yield from render_value_table(world, _build_table_values(objective, solution), width)
        return
    has_finite_values = (abs(solution.q) < math.inf).any()
    if has_finite_values:
        yield render_printable_grid(_build_scene(world, objective, solution), width) + Text("\n")
    yield from _render_grid_values(world, solution, width)


def _render_summary(
    world: "Environment",
    objective: "Objective",
    solution: "Solution",
    goal_probability: float | None,
    max_steps: int,
) -> Iterator["Text"]:
    from rich.text import Text

    yield Text()
    if goal_probability is not None:
        label = "Best chance" if objective.policy == "optimal" else "Its chance"
        limit = pluralize(max_steps, "step")
        yield Text(f"{label} of a goal within {limit}: {100 * goal_probability:.4g}%")
    start_count = len(world.model.starts)
    label = (
        "Value of the start" if start_count == 1 else f"Mean value of the {start_count:,} starts"
    )
    value = "none" if math.isnan(solution.start_value) else f"{solution.start_value:.7g}"
    yield Text.assemble(f"{label}: ", (value, "bold"))
    if solution.remark:
        yield Text(output.spell_out_symbols(solution.remark), "yellow")


def _render_grid_values(world: "World", solution: "Solution", width: int) -> Iterator["Text"]:
    """Yield the lines of a table of state values, cropped around the start to fit `width`."""
    from rich.text import Text

    from tdtui.render.numbers import format_number

    row_count, column_count = world.shape
    margin = len(str(row_count - 1))
    fitting_widths = (size for size in VALUE_WIDTHS if margin + column_count * (size + 1) <= width)
    value_width = next(fitting_widths, VALUE_WIDTHS[0])
    cell_width = value_width + 1
    start_row, start_column = world.cell(world.model.starts[0])
    rows = _compute_window(start_row, MAX_TABLE_ROWS, row_count)
    columns = _compute_window(start_column, max(1, (width - margin) // cell_width), column_count)

    def render_cell(state: int) -> "Text":
        tile = world.get_tile(state)
        if world.model.active[state]:
            style = "bold" if tile.kind == "start" else ""
            text = Text(format_number(solution.v[state], value_width), style)
        else:
            text = Text(tile.symbol, "dim")
        text.align("right", cell_width)
        return text

    scope = ""
    if len(world.layers) > 1:
        scope += " before anything is taken"
    if (len(rows), len(columns)) != world.shape:
        scope += " near the start (--json has all)"
    yield Text.assemble(("Values", "bold"), scope)
    yield Text(" " * margin + "".join(f"{column:>{cell_width}}" for column in columns), "dim")
    for row in rows:
        cells = (render_cell(world.get_state(row, column)) for column in columns)
        yield Text.assemble((f"{row:>{margin}}", "dim"), *cells)


def _compute_window(centre: int, max_length: int, size: int) -> range:
    """Return up to `max_length` consecutive indices around `centre`, within `range(size)`."""
    start = max(0, min(centre - max_length // 2, size - max_length))
    return range(start, min(size, start + max_length))
