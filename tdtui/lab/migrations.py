"""Upgrading the content of a saved lab from an old format, one format at a time and in place."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tdtui.agent.settings import Settings
from tdtui.agent.tables import Tables
from tdtui.errors import InputError
from tdtui.world.builder import build_world
from tdtui.world.layout import FROZEN_LAKE_TOML, parse_layout
from tdtui.world.model import Source
from tdtui.world.overrides import nest_overrides
from tdtui.world.writer import format_bare_map, format_toml_layout, update_toml_keys

JsonObject = dict[str, Any]

# The names of format 1's tables, and their names since format 2.
_RENAMED_TABLES = {"q": "q", "visits": "visits", "twins": "tables", "counts": "counts"}
# The lists of state-action pairs that replaced format 1's single trail.
_PAIR_LISTS = ("window", "eligible", "tried", "episode")


def migrate_content(content: JsonObject, directory: Path) -> None:
    """Upgrade `content` to the current format. `directory` is where its file is now."""
    version = content["version"]
    if version == 1:
        _migrate_format_1(content, directory)
    if version <= 2:
        _migrate_format_2(content)
    if version <= 3:
        _migrate_format_3(content)
    if version <= 4:
        _migrate_format_4(content)


def rename_format_1_keys(content: JsonObject) -> None:
    """Rename the key `bench` of format 1 to `experiment`, in `content` and in its resets."""
    for parent in (content, *content["resets"]):
        parent["experiment"] = parent.pop("bench")


def _iterate_experiments(content: JsonObject) -> Iterator[JsonObject]:
    for parent in (content, *content["resets"]):
        yield parent["experiment"]


def _iterate_runs(content: JsonObject) -> Iterator[JsonObject]:
    for experiment in _iterate_experiments(content):
        yield from experiment["runs"]


# From format 1 to format 2


def _migrate_format_1(content: JsonObject, directory: Path) -> None:
    content["folder"] = str(directory)
    content["preferences"] |= {"side_by_side": False, "hide_answers": False}
    for stored_source in content["sources"]:
        _preserve_trimmed_map(stored_source)
        _relocate_layout(stored_source, directory)
    rename_format_1_keys(content)
    for run in _iterate_runs(content):
        mdp = build_world(_parse_format_1_source(content["sources"][run["source"]])).model
        settings = Settings().with_changes(run["settings"])
        for checkpoint in run["checkpoints"]:
            _migrate_format_1_checkpoint(checkpoint, Tables(settings.rule, mdp, settings.q0))


def _parse_format_1_source(stored: JsonObject) -> Source:
    return Source(stored["name"], stored["text"], stored["toml"], stored["overrides"])


def _preserve_trimmed_map(stored_source: JsonObject) -> None:
    """Rewrite a map whose spaces format 1 trimmed, because they may now be read as floor."""
    source = _parse_format_1_source(stored_source)
    rows = parse_layout(source, trim_spaces=True).rows
    with suppress(InputError):
        if parse_layout(source).rows == rows:
            return
    stored_source["overrides"].pop("map", None)
    if source.is_toml:
        stored_source["text"] = update_toml_keys(source.text, {("map",): list(rows)})
    else:
        stored_source["text"] = format_bare_map(rows)


def _relocate_layout(stored_source: JsonObject, directory: Path) -> None:
    """Find a layout that was copied to `directory`, by the longest matching suffix of its path.

    Format 1 did not store the directory of the lab, so the relative path is unknown.
    """
    parts = Path(stored_source["path"] or "").parts
    for start in range(1, len(parts)):
        candidate = directory.joinpath(*parts[start:])
        if os.path.isfile(candidate):  # noqa: PTH113 - unlike Path.is_file, this never raises
            stored_source["path"] = str(candidate)
            return


def _migrate_format_1_checkpoint(checkpoint: JsonObject, tables: Tables) -> None:
    """Convert `checkpoint`, with the newly allocated `tables` as a buffer."""
    position = checkpoint["position"]
    position["action"], position["how"] = position.pop("choice")
    old_arrays = checkpoint["arrays"]
    checkpoint["rng"] = int(old_arrays["stream"][0])
    _copy_format_1_tables(old_arrays, tables)
    _copy_format_1_trail(old_arrays, tables)
    checkpoint["arrays"] = {
        name: {"changed": array.changed_bits, "values": array.values}
        for name, array in tables.save().items()
    }


def _copy_format_1_tables(old_arrays: JsonObject, tables: Tables) -> None:
    """Expand tables that held only the visited pairs. Double Q's had two rows for each state."""
    state_count, column_count = tables.q.shape
    visited = np.unpackbits(old_arrays["visited"], count=tables.q.size).reshape(tables.q.shape) > 0
    for old_name, name in _RENAMED_TABLES.items():
        if old_name in old_arrays:
            table = tables.arrays[name].reshape(-1, column_count)
            table[visited.repeat(len(table) // state_count, axis=0)] = old_arrays[old_name]


def _copy_format_1_trail(old_arrays: JsonObject, tables: Tables) -> None:
    """Distribute the trail over the rule's tables.

    The trail was every rule's only other memory: a list of state-action pairs, each with a reward,
    a weight and a next state.
    """
    states = old_arrays["trail_state"]
    actions = old_arrays["trail_action"]
    rewards = old_arrays["trail_reward"]
    weights = old_arrays["trail_weight"]
    length = len(states)
    for name in _PAIR_LISTS:
        if name in tables.memory:
            pair_list = tables.memory[name]
            pair_list.length[0] = length
            pair_list.states[:length] = states
            pair_list.actions[:length] = actions

    values_by_index = {"rewards": rewards, "discounts": weights}
    values_by_pair = {
        "trace": weights,
        "seen": True,
        "model_reward": rewards,
        "model_next_state": old_arrays["trail_next_state"],
        "model_terminated": weights == 0,
    }
    for name, array in tables.arrays.items():
        if name in values_by_index:
            array[:length] = values_by_index[name]
        elif name in values_by_pair:
            array[states, actions] = values_by_pair[name]


# From format 2 to format 3


def _migrate_format_2(content: JsonObject) -> None:
    """Turn the preference `keep_table` into a setting, and add the curves' `measures`."""
    for stored_source in content["sources"]:
        _preserve_frozen_lake_rules(stored_source)
    if content["preferences"].pop("keep_table"):
        for experiment in _iterate_experiments(content):
            experiment["overrides"]["on_edit"] = "keep-table"
    for run in _iterate_runs(content):
        for checkpoint in run["checkpoints"]:
            curve = checkpoint["curve"]
            curve["measures"] = np.zeros(len(curve["sums"]))


def _preserve_frozen_lake_rules(stored_source: JsonObject) -> None:
    """Write FrozenLake's rules into a bare lake, which had them even if --set gave it a `like`."""
    tile_overrides = nest_overrides(stored_source["overrides"]).get("tiles", {})
    if stored_source["toml"]:
        return
    if not any("like" in tile_overrides.get(letter, {}) for letter in "FHfh"):
        return
    with suppress(InputError):
        layout = parse_layout(Source(stored_source["name"], stored_source["text"], is_toml=False))
        if layout.is_frozen_lake:
            stored_source["text"] = format_toml_layout(layout.title, layout.rows, FROZEN_LAKE_TOML)
            stored_source["toml"] = True


# From format 3 to format 4


def _migrate_format_3(content: JsonObject) -> None:
    """Add the keys `helpers` and `anchors`."""
    for experiment in _iterate_experiments(content):
        if rule := experiment.get("rule"):
            rule["helpers"] = None  # the reader then takes them from the rule's directory
    for run in _iterate_runs(content):
        run["anchors"] = []


# From format 4 to format 5


def _migrate_format_4(content: JsonObject) -> None:
    """Add the keys `initial_table`, `undone`, `deferred` and `values`."""
    for experiment in _iterate_experiments(content):
        experiment["initial_table"] = None
    for run in _iterate_runs(content):
        run["undone"] = 0
        for change in run["script"]:
            change |= {"deferred": False, "values": None}
