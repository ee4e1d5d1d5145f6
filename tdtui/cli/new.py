"""`tdtui new`: write a layout or a rule from a template, a copy or a generator."""

import re
import shlex
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tdtui.agent.settings import get_setting
from tdtui.agent.user.templates import render_rule_template
from tdtui.cli import options, output
from tdtui.cli.templates import BARE_MAP_TEMPLATE, LAYOUT_TEMPLATE, TABLE_TEMPLATE
from tdtui.errors import InputError
from tdtui.files import STANDARD_OUTPUT, write_new_file
from tdtui.text import to_single_line

if TYPE_CHECKING:
    from tdtui.world.model import Source

INCOMPLETE_LAYOUT_HEADER = "# To finish this layout:"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `tdtui new` to `parser`."""
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a .py name gets a rule, .toml a layout, .csv a transition table, and any other a bare map",
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--from", dest="original", metavar="NAME", help="copy a built-in, a file or gym:ID"
    )
    group.add_argument("--maze", metavar="RxC", help="a random maze, such as 11x21")
    group.add_argument("--lake", metavar="RxC", help="a random FrozenLake map, such as 8x8")
    parser.add_argument("--seed", metavar="N", help="of the random map (default 0)")
    options.add_override_options(parser)


def run(args: Namespace) -> int:
    """Write the new file, never over an existing one, and return the exit status."""
    path = Path(args.file)
    content = _build_content(args, path)
    if path == STANDARD_OUTPUT:
        sys.stdout.buffer.write(content.encode())
        return 0
    write_new_file(path, content.encode())

    if content.startswith(INCOMPLETE_LAYOUT_HEADER):
        output.print_message(f"Wrote {path}. Its first lines say what is still to be filled in.")
    else:
        command = "tdtui pits --algo" if path.suffix == ".py" else "tdtui"
        output.print_message(f"Wrote {path}. Open it with: {command} {_quote_path_argument(path)}")
    return 0


def _build_content(args: Namespace, path: Path) -> str:
    from tdtui.world.loader import is_toml_path

    is_toml = is_toml_path(path)
    if (args.set or args.tiles) and not (args.original and is_toml):
        raise InputError("--set and --tiles require --from, and a FILE that ends in .toml")
    if path.suffix == ".py":
        if args.maze or args.lake or args.seed:
            raise InputError(f"--maze, --lake and --seed make a map, but {path} is a rule file")
        return render_rule_template(args.original or "q-learning", to_single_line(path.name))
    if args.maze is not None or args.lake is not None:
        return _generate_layout(args, is_toml)
    if args.seed is not None:
        raise InputError("--seed goes with --maze or --lake")
    if args.original is not None:
        return _copy_layout(args, is_toml)
    if path.suffix.lower() == ".csv":
        return TABLE_TEMPLATE
    return LAYOUT_TEMPLATE if is_toml else BARE_MAP_TEMPLATE


def _generate_layout(args: Namespace, is_toml: bool) -> str:
    from tdtui.world import generators
    from tdtui.world.layout import FROZEN_LAKE_TOML
    from tdtui.world.writer import format_bare_map, format_toml_layout

    seed = get_setting("seed").parse(args.seed or "0")
    if args.maze is not None:
        kind = "Maze"
        rows = generators.generate_maze(*_parse_size("--maze", args.maze), seed)
        episodes = max(500, len(rows) * len(rows[0]))
        # A maze is deterministic, so the step size can be 1.
        extra_toml = f"\n[agent]\nalpha = 1.0\nepisodes = {episodes}\n"
    else:
        kind = "Lake"
        rows = generators.generate_lake(*_parse_size("--lake", args.lake), seed)
        episodes = 200 * len(rows) * len(rows[0])
        extra_toml = f"{FROZEN_LAKE_TOML}alpha = 0.05\nq0 = 1\nepisodes = {episodes}\n"
    if not is_toml:
        return format_bare_map(rows)
    return format_toml_layout(f"{kind} {len(rows)}x{len(rows[0])}, seed {seed}", rows, extra_toml)


def _copy_layout(args: Namespace, is_toml: bool) -> str:
    from tdtui.world.layout import IncompleteLayoutError
    from tdtui.world.loader import load_layout
    from tdtui.world.model import TableWorld
    from tdtui.world.table_writer import format_bare_table, format_table_toml
    from tdtui.world.writer import convert_source, inline_overrides

    try:
        world = load_layout(args.original, options.parse_layout_overrides(args))
    except IncompleteLayoutError as error:
        if not is_toml:
            raise
        return _copy_incomplete_layout(error.source)
    options.print_world_notes([world])
    if isinstance(world, TableWorld):
        return format_table_toml(world.source) if is_toml else format_bare_table(world)
    if is_toml:
        return inline_overrides(world.source)
    return convert_source(world.source, to_toml=False).text


def _copy_incomplete_layout(source: "Source") -> str:
    """Return `source` as TOML, after comments that list what the user must fill in."""
    from tdtui.world.layout import parse_layout
    from tdtui.world.legend import STANDARD_LEGEND_TEXT
    from tdtui.world.writer import inline_overrides

    layout = parse_layout(source, allow_incomplete=True)
    for note in layout.notes:
        output.print_message(note)
    comments = [INCOMPLETE_LAYOUT_HEADER]
    if layout.lookup.unknown:
        comments.append(f"# Replace each ? with {STANDARD_LEGEND_TEXT}.")
    for token, character in layout.lookup.characters.items():
        if len(token) > 1 and not source.is_toml:
            comments.append(f"# {character} stands for {token}.")
    for kind in layout.missing_kinds:
        comments.append(f"# If no tile is the {kind}, place it: {kind} = [0, 0]")
    return "\n".join([*comments, inline_overrides(source)])


def _parse_size(option: str, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", text)
    if not match:
        raise InputError(f"{option} must be rows by columns, such as 11x21, not {text!r}")
    return int(match[1]), int(match[2])


def _quote_path_argument(path: Path) -> str:
    """Quote `path` for a shell, so that tdtui parses it as neither an option nor a command."""
    is_ambiguous = path.name == str(path) and (not path.suffix or path.name.startswith("-"))
    return shlex.quote(f"./{path}" if is_ambiguous else str(path))
