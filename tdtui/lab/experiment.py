"""An experiment: a world, the user's settings, and a run for each algorithm.

This module also merges an edit of a layout's [agent] table with the user's settings.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tdtui.agent.initial_table import InitialTable
from tdtui.agent.rule import Rule
from tdtui.agent.rules import RULES
from tdtui.agent.settings import Settings
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.exact.objective import Objective
from tdtui.lab.timeline import Timeline
from tdtui.lab.worlds import get_or_build_world
from tdtui.world.layout import parse_layout
from tdtui.world.model import LayoutWorld, Source
from tdtui.world.overrides import split_dotted_key
from tdtui.world.table_layout import build_table_world, is_table_source
from tdtui.world.toml_document import parse_toml


@dataclass
class Experiment:
    """An experiment holds the runs of one world, which share the user's settings."""

    source: Source
    overrides: dict[str, Any]  # the user's settings, which persist across edits of the layout
    algo: str  # the name of the active algorithm
    timelines: dict[str, Timeline] = field(default_factory=dict)  # by algorithm, created on demand
    user_rule: UserRule | None = None
    initial_table: InitialTable | None = None

    @property
    def active_timeline(self) -> Timeline:
        """The run of the active algorithm."""
        return self.timelines[self.algo]

    @property
    def rules(self) -> dict[str, Rule]:
        """The built-in rules and the user's rule, by name."""
        if self.user_rule:
            return RULES | {self.user_rule.name: self.user_rule}
        return RULES

    @property
    def is_pristine(self) -> bool:
        """Whether every run is pristine, so that discarding the experiment loses nothing."""
        return all(timeline.is_pristine for timeline in self.timelines.values())

    @property
    def on_edit(self) -> str:
        """The `on_edit` setting. It belongs to no run, because it does not affect learning."""
        layout_value = get_or_build_world(self.source).settings.on_edit
        return str(self.overrides.get("on_edit", layout_value))

    def get_run_settings(self, algo: str) -> Settings:
        """Return the settings that the run of `algo` has, or would start with."""
        if algo in self.timelines:
            return self.timelines[algo].settings
        values = self.overrides | {"algo": self.rules[algo]}
        settings = get_or_build_world(self.source).settings.with_values(values)
        return replace(settings, initial_table=self.initial_table)

    def get_or_create_timeline(self, algo: str) -> Timeline:
        """Return the run of `algo`, and create it on first use."""
        if algo not in self.timelines:
            self.timelines[algo] = Timeline(self.source, self.get_run_settings(algo))
        return self.timelines[algo]

    def replace_source(self, old_source: Source, new_source: Source) -> None:
        """Replace `old_source` here and in every run. `new_source` must give the same MDP."""
        if self.source == old_source:
            self.source = new_source
        for timeline in self.timelines.values():
            timeline.replace_source(old_source, new_source)

    def is_equivalent_edit(self, world: LayoutWorld) -> bool:
        """Return whether every run would be identical in the edited `world`."""
        old_world = get_or_build_world(self.source)
        algo, overrides = merge_edited_settings(self, world)
        ignored_values = {"episodes": 1, "algo": self.rules[algo]}
        old_settings = old_world.settings.with_values(self.overrides | ignored_values)
        new_settings = world.settings.with_values(overrides | ignored_values)
        return (
            algo == self.algo
            and old_settings == new_settings
            and old_world.axes == world.axes
            and old_world.model.is_equivalent(world.model)
        )


def check_policy_exists(world: LayoutWorld, changes: Mapping[str, Any]) -> None:
    """Raise InputError if `changes` selects the map's policy and `world` has none.

    A run that reads the policy may be created at any later time, so this is checked up front.
    """
    if changes.get("policy") == "map":
        Objective(1.0, policy="map").build_policy_table(world.model)


def has_same_initial_state(first: Settings, second: Settings) -> bool:
    """Return whether both settings start a run with the same random stream and table."""
    return (
        first.seed == second.seed
        and first.q0 == second.q0
        and first.initial_table == second.initial_table
    )


def resolve_settings(settings: Settings, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `changes` to `settings`, and return them together with the changes they imply."""
    new_settings = settings.with_changes(changes)
    old_values = settings.to_dict()
    new_values = new_settings.to_dict() | dict(new_settings.user_values)
    return {
        key: value
        for key, value in new_values.items()
        if key in changes or value != old_values.get(key, value)
    }


class MergedSettings(NamedTuple):
    """These are the `algo` and `overrides` of an experiment after an edit of its layout."""

    algo: str
    overrides: dict[str, Any]


def merge_edited_settings(experiment: Experiment, world: LayoutWorld) -> MergedSettings:
    """Return the algorithm and the overrides for `experiment` once its layout becomes `world`.

    The latest change wins. A setting that the edit added, changed or removed takes its value from
    the file, and so does a setting that the new value implies. All other overrides are kept.
    """
    overrides = dict(experiment.overrides)
    old_source = experiment.source
    if not (old_source.is_toml and world.source.is_toml):  # a bare map has no [agent] table
        return MergedSettings(experiment.algo, overrides)
    old_table = _read_agent_table(old_source)
    new_table = _read_agent_table(world.source)
    new_values = {key: value for key, value in new_table.items() if value != old_table.get(key)}
    removed_keys = old_table.keys() - new_table.keys()
    if not new_values and not removed_keys:
        return MergedSettings(experiment.algo, overrides)

    current_settings = get_or_build_world(old_source).settings.with_values(overrides)
    edited_keys = removed_keys | resolve_settings(current_settings, new_values).keys()
    file_values = _read_file_settings(world).to_dict()
    world_values = world.settings.to_dict()
    user_rule_settings = experiment.user_rule.settings if experiment.user_rule else ()
    user_rule_keys = {setting.key for setting in user_rule_settings}
    for key in sorted(edited_keys - {"algo"}):
        # The file's value needs an override to displace --set, or to reach a user's rule.
        is_masked = world_values[key] != file_values[key]
        if is_masked or (key in user_rule_keys and key in overrides and key in new_values):
            overrides[key] = file_values[key]
        else:
            overrides.pop(key, None)
    algo = file_values["algo"] if "algo" in edited_keys else experiment.algo
    return MergedSettings(algo, overrides)


def _read_agent_table(source: Source) -> dict[str, Any]:
    """Return the [agent] table in the text of `source`, with `lambda_` spelled `lambda`."""
    table = parse_toml(source.text).get("agent", {})
    return {key.rstrip("_"): value for key, value in table.items()}


def _read_file_settings(world: LayoutWorld) -> Settings:
    """Return the settings that `world` would have without any `--set agent.KEY`."""
    source = world.source
    overrides = {
        key: value for key, value in source.overrides.items() if split_dotted_key(key)[0] != "agent"
    }
    if overrides == source.overrides:
        return world.settings
    file_source = replace(source, overrides=overrides)
    if is_table_source(source):
        return build_table_world(file_source).settings
    return parse_layout(file_source).settings
