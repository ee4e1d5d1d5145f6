"""Writing a world that has no map as a layout: TOML with `transitions`, or bare CSV."""

from dataclasses import replace
from pathlib import Path

from tdtui.agent.settings import Settings
from tdtui.errors import InputError
from tdtui.files import write_atomically
from tdtui.world.loader import create_file_source, is_builtin_path, is_toml_path
from tdtui.world.model import Environment, Source, TableWorld
from tdtui.world.overrides import nest_overrides, split_dotted_key
from tdtui.world.table_csv import format_table_csv
from tdtui.world.table_layout import build_table_world
from tdtui.world.toml_document import format_multiline_string, format_toml_value, parse_toml
from tdtui.world.writer import update_toml_keys


def convert_to_table_world(world: Environment) -> TableWorld:
    """Return the imported `world`, such as Gymnasium's Taxi, with a TOML layout as its source.

    It can then be rebuilt without Gymnasium. Its terminal states move behind the others.
    """
    mdp = world.model
    lines = [
        f"title = {format_toml_value(world.title)}",
        f"transitions = {format_multiline_string(format_table_csv(world))}",
        "\n[start]",
    ]
    for state, probability in zip(mdp.starts, mdp.start_probability.tolist(), strict=True):
        lines.append(f"{format_toml_value(world.state_names[state])} = {probability!r}")
    lines.append("\n[agent]")
    defaults = Settings().to_dict()
    for key, value in world.settings.to_dict().items():
        if value != defaults[key] or key == "max_steps":
            lines.append(f"{key} = {format_toml_value(value)}")
    source = Source(world.name, "\n".join(lines) + "\n", is_toml=True)
    return replace(build_table_world(source), notes=world.notes)


def format_table_toml(source: Source) -> str:
    """Return the table in `source` as a TOML layout, with the overrides written in."""
    text = source.text
    if not source.is_toml:
        transitions = format_multiline_string("\n".join([*text.splitlines(), ""]))
        text = f"title = {format_toml_value(source.name)}\ntransitions = {transitions}\n"
    values = {split_dotted_key(key): value for key, value in source.overrides.items()}
    start = nest_overrides(source.overrides).get("start")
    if start is not None:  # it replaces the whole of the file's own table
        values = {key: value for key, value in values.items() if key[0] != "start"}
        text = update_toml_keys(text, {("start",): None})
        values["start",] = start
    return update_toml_keys(text, values)


def format_bare_table(world: TableWorld) -> str:
    """Return the CSV text of `world`. Raise InputError if that would lose its start or settings."""
    source = world.source
    text = parse_toml(source.text)["transitions"] if source.is_toml else source.text
    bare_world = build_table_world(Source(world.name, text, is_toml=False))
    if bare_world.settings != world.settings or not bare_world.model.is_equivalent(world.model):
        raise InputError(
            f"{world.name} has a start or settings that a CSV file cannot hold. "
            "Give the file a name that ends in .toml."
        )
    return str(text)


def save_table_copy(world: TableWorld, path: Path) -> TableWorld:
    """Write `world` to `path`, as TOML or CSV by its suffix, and return the world of that file."""
    if is_builtin_path(path):
        raise InputError(f"{path.stem} is built in. Save a copy in another directory.")
    text = format_table_toml(world.source) if is_toml_path(path) else format_bare_table(world)
    copy = build_table_world(create_file_source(path.absolute(), text, {}))
    with write_atomically(path) as file:
        file.write(text.encode())
    return copy
