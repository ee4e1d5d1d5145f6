"""`tdtui list`: print the built-in worlds."""

from argparse import ArgumentParser, Namespace
from typing import Any

from tdtui.cli import output
from tdtui.errors import InputError
from tdtui.text import pluralize, to_single_line


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `tdtui list` to `parser`."""
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(args: Namespace) -> int:
    """Print the built-in worlds as a table or as JSON, and return the exit status."""
    from tdtui.world.loader import find_builtin_paths, load_layout
    from tdtui.world.model import World

    worlds = []
    for name, path in find_builtin_paths().items():
        try:
            world = load_layout(path)
        except InputError as error:  # one invalid file must not hide the other worlds
            output.print_message(f"tdtui: {error}")
            continue
        row_count, column_count = world.shape if isinstance(world, World) else (None, None)
        worlds.append(
            {
                "name": name,
                "title": world.title,
                "description": world.description,
                "rows": row_count,
                "columns": column_count,
                "states": world.model.states,
                "actions": world.model.actions,
                "path": str(path),
            }
        )
    if args.json:
        output.print_json({"layouts": worlds})
    else:
        _print_table(worlds)
    return 0


def _print_table(worlds: list[dict[str, Any]]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("name", style="bold cyan", no_wrap=True)
    table.add_column("size", justify="right", no_wrap=True)
    table.add_column("what to look for")
    for world in worlds:
        size = pluralize(world["states"], "state")
        if world["rows"]:
            size = f"{world['rows']}×{world['columns']}"
        table.add_row(to_single_line(world["name"]), size, to_single_line(world["description"]))
    output.create_console().print(table)
    output.print_message(
        "\nOpen one with `tdtui NAME`, or copy it with `tdtui new FILE.toml --from NAME`."
    )
