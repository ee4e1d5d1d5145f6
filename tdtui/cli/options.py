"""The options that commands share: the layout and its overrides, settings, and output files.

Modules that are slow to import are imported in the functions that need them, to keep `--help` fast.
"""

import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace, _ArgumentGroup
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tdtui import files
from tdtui.agent.initial_table import InitialTable
from tdtui.agent.rule import CONTROL, Family, Rule
from tdtui.agent.rules import RULES
from tdtui.agent.setting_spec import COMMON_GROUP, Setting
from tdtui.agent.settings import SETTINGS, Settings, get_setting
from tdtui.agent.user.rule import load_user_rule
from tdtui.errors import InputError, format_missing_extra

if TYPE_CHECKING:
    from tdtui.analysis.compare.variants import Variant
    from tdtui.world.model import Environment

FIGURE_SUFFIXES = (".png", ".svg")
_SETTINGS_TITLE = "settings, which override the layout's [agent] table"


def add_layout_arguments(
    parser: ArgumentParser, *, nargs: str | None = None, gym: bool = True
) -> None:
    """Add the LAYOUT argument and its override options. With `gym`, its help mentions gym:ID."""
    help_text = "a file, or a name from `tdtui list`"
    if gym:
        help_text += ", or gym:ID"
    parser.add_argument("layout", metavar="LAYOUT", nargs=nargs, help=help_text)
    add_override_options(parser)


def add_override_options(parser: ArgumentParser) -> None:
    """Add --set and --tiles, which override keys of the layout."""
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a layout key, such as slip=0.2 or tiles.G.reward=10",
    )
    parser.add_argument(
        "--tiles",
        metavar="PAIRS",
        action="append",
        default=[],
        help="what the map's own characters are, such as 'w=# a=S _=. space=P'",
    )


def add_setting_options(
    parser: ArgumentParser, keys: Iterable[str] | None = None, title: str = _SETTINGS_TITLE
) -> None:
    """Add options for the settings `keys`, in a help section named `title`.

    Without `keys`, add --algo, --param and the common settings there, and a further section for
    each family that has settings of its own.
    """
    group = parser.add_argument_group(title)
    if keys is not None:
        for key in keys:
            _add_setting_option(group, get_setting(key))
        return

    _add_rule_options(group)
    for setting in _list_group_settings(COMMON_GROUP):
        if setting.key != "algo":
            _add_setting_option(group, setting)
    for family in Family:
        if family_settings := _list_group_settings(family):
            family_group = parser.add_argument_group(family, f"--algo {_join_rule_names(family)}")
            for setting in family_settings:
                _add_setting_option(family_group, setting)


def _list_group_settings(group_name: str) -> list[Setting]:
    return [setting for setting in SETTINGS.values() if setting.group == group_name]


def _join_rule_names(family: Family) -> str:
    return ", ".join(name for name, rule in RULES.items() if rule.family is family)


def _add_rule_options(group: _ArgumentGroup) -> None:
    group.add_argument(
        "--algo",
        metavar="NAME",
        help=f"the update rule ({_join_rule_names(CONTROL)}), one of those below, or a .py file",
    )
    group.add_argument(
        "--param",
        metavar="NAME=N",
        action="append",
        default=[],
        help="a setting of your own rule, such as beta=0.1",
    )


def _add_setting_option(group: _ArgumentGroup, setting: Setting) -> None:
    option = f"--{setting.key.replace('_', '-')}"
    if isinstance(setting.default, bool):
        group.add_argument(option, action=BooleanOptionalAction, help=setting.description)
    elif setting.choices:
        choices = ", ".join(setting.choices)
        if setting.key == "policy":
            choices += ", or a file of arrows"
        group.add_argument(option, metavar="NAME", help=f"{setting.description} ({choices})")
    else:
        group.add_argument(option, metavar="N", help=setting.description)


def add_initial_table_option(parser: ArgumentParser) -> None:
    """Add --initial-table, whose value `tdtui.analysis.table_reader` reads."""
    parser.add_argument(
        "--initial-table",
        metavar="FILE",
        type=Path,
        help="start from the values in a .csv or .npy file, as `train --table` writes it",
    )


def apply_initial_table(args: Namespace, world: "Environment", settings: Settings) -> Settings:
    """Return `settings` with the table of --initial-table, and print the note on what it lacks."""
    from tdtui.analysis.table_reader import add_initial_table

    settings = add_initial_table(settings, args.initial_table, world)
    _print_initial_table_notes([(settings.initial_table, world)])
    return settings


def apply_initial_tables(args: Namespace, variants: list["Variant"]) -> list["Variant"]:
    """Return `variants` with the table of --initial-table, and print the notes on what it lacks."""
    from tdtui.analysis.table_reader import add_initial_tables

    variants = add_initial_tables(variants, args.initial_table)
    _print_initial_table_notes(
        dict.fromkeys((variant.settings.initial_table, variant.world) for variant in variants)
    )
    return variants


def _print_initial_table_notes(tables: Iterable[tuple[InitialTable | None, "Environment"]]) -> None:
    from tdtui.analysis.table_reader import describe_missing_states
    from tdtui.cli.output import print_message

    for note in dict.fromkeys(describe_missing_states(table, world) for table, world in tables):
        if note:
            print_message(note)


def add_figure_option(parser: ArgumentParser) -> None:
    """Add --figure, whose value `validate_figure_path` checks."""
    parser.add_argument("--figure", metavar="FILE", type=Path, help="draw it as .png or .svg too")


def validate_figure_path(path: Path | None) -> None:
    """Raise `InputError` if `path` has an unsupported suffix, or needs a missing Matplotlib."""
    if path and path.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"--figure must end in {' or '.join(FIGURE_SUFFIXES)}, not {path}")
    if path and not find_spec("matplotlib"):
        raise InputError(format_missing_extra("--figure", "plot"))
    # Writing a file needs no backend. Jupyter sets this variable to its own backend, and importing
    # Matplotlib fails if that is not installed.
    os.environ.pop("MPLBACKEND", None)


def add_exact_option(parser: ArgumentParser) -> None:
    """Add --exact and --no-exact, which `should_solve_exactly` reads."""
    parser.add_argument(
        "--exact",
        action=BooleanOptionalAction,
        help="solve the world too, to report errors; by default, unless it is very large",
    )


def should_solve_exactly(world: "Environment", args: Namespace) -> bool:
    """Return whether to solve `world`. Print a notice if only its size prevents that."""
    from tdtui.analysis.exact.objective import MAX_AUTO_SOLVE_STATES
    from tdtui.cli.output import print_message

    if args.exact is None and world.model.states > MAX_AUTO_SOLVE_STATES:
        print_message("This world is large, so it is not solved exactly. --exact does that too.")
        return False
    return args.exact is not False


def parse_setting_options(args: Namespace) -> dict[str, Any]:
    """Return the validated values of the settings on the command line, by key.

    The value of "algo" is a `Rule` if --algo names a file, which this executes.
    """
    values: dict[str, Any] = {}
    if algo := getattr(args, "algo", None):
        accepts_user_rules = hasattr(args, "param")
        rule = load_user_rule(algo) if accepts_user_rules else algo
        values["algo"] = rule if isinstance(rule, Rule) else get_setting("algo").validate(algo)
    settings = Settings().with_changes(values)  # these also know the settings of a user's rule
    for key, raw_text in (get_raw_settings(args) | get_raw_params(args)).items():
        values[key] = settings.get_setting(key).parse(raw_text)
    return values


def get_raw_settings(args: Namespace) -> dict[str, str]:
    """Return the unparsed text of each setting option on the command line, except --algo."""
    raw_values = {key: getattr(args, key, None) for key in SETTINGS if key != "algo"}
    if _find_policy_file(args):
        raw_values["policy"] = "map"  # `parse_layout_overrides` puts the file into the layout
    return {key: str(value) for key, value in raw_values.items() if value is not None}


def get_raw_params(args: Namespace) -> dict[str, str]:
    """Return the unparsed value of each --param NAME=N, by name."""
    raw_values = {}
    for assignment in getattr(args, "param", ()):
        name, equals_sign, raw_text = assignment.partition("=")
        if not equals_sign:
            raise InputError(f"--param takes NAME=N, such as beta=0.1, not {assignment!r}")
        raw_values[name.strip()] = raw_text
    return raw_values


def _find_policy_file(args: Namespace) -> Path | None:
    """Return the value of --policy if it is an existing path and not one of the named policies."""
    policy = getattr(args, "policy", None)
    if policy and policy not in SETTINGS["policy"].choices and os.path.lexists(policy):
        return Path(policy)
    return None


def parse_layout_overrides(args: Namespace) -> dict[str, Any]:
    """Return the layout keys that --set, --tiles and a --policy file override."""
    from tdtui.world.loader import read_layout_file
    from tdtui.world.overrides import parse_overrides, parse_tile_overrides

    policy_override = {}
    if policy_path := _find_policy_file(args):
        policy_text = read_layout_file(policy_path)
        if not policy_text.strip():
            raise InputError(
                f"{policy_path} is empty. A policy has an arrow (^ > v <) for each cell"
            )
        policy_override["policy"] = policy_text
    return parse_overrides(args.set) | parse_tile_overrides(" ".join(args.tiles)) | policy_override


def load_world(layout: str, args: Namespace) -> "Environment":
    """Load `layout` with the overrides in `args`."""
    from tdtui.world.loader import load

    return load(layout, parse_layout_overrides(args))


def print_world_notes(worlds: Iterable["Environment"]) -> None:
    """Print each distinct note on how the layouts of `worlds` were interpreted."""
    from tdtui.cli.output import print_message

    for note in dict.fromkeys(note for world in worlds for note in world.notes):
        print_message(note)


def validate_output_paths(
    args: Namespace, worlds: Iterable["Environment"], outputs: dict[str, Path | None]
) -> None:
    """Raise `InputError` if an output is unwritable, or is also an input or another output.

    `outputs` has the path of each output option, keyed by that option, such as "--figure".
    """
    json_output = {"--json": files.STANDARD_OUTPUT if args.json else None}
    files.check_outputs(json_output | outputs, _collect_input_paths(args, worlds))


def _collect_input_paths(
    args: Namespace, worlds: Iterable["Environment"]
) -> dict[str, Path | None]:
    """Return the files that the command reads, keyed by their descriptions in error messages."""
    from tdtui.world.model import LayoutWorld

    inputs: dict[str, Path | None] = {}
    layout_paths = dict.fromkeys(
        world.source.path for world in worlds if isinstance(world, LayoutWorld)
    )
    for path in layout_paths:
        description = f"the layout {path}" if len(layout_paths) > 1 else "the layout"
        inputs[description] = path
    for algo in (getattr(args, "algo", None) or "").split(","):
        if algo.endswith(".py"):
            inputs[f"the rule {algo}"] = Path(algo.strip())
    inputs["the policy"] = _find_policy_file(args)
    inputs["the initial table"] = getattr(args, "initial_table", None)
    return inputs
