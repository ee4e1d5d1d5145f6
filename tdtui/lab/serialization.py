"""The schema of a saved lab, format 5. docs/saved-labs.md describes it for users.

Each part of a lab has a `_serialize_` function, followed by the `_parse_` function that reads it
back. Every stored key is spelled out in them, so renaming a field never changes the format.
Compiled code checks no bounds, so the readers check every index.
"""

import math
import os
import reprlib
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.episode_stats import RECENT_EPISODE_COUNT, LearningCurve
from tdtui.agent.initial_table import InitialTable
from tdtui.agent.learner import Snapshot
from tdtui.agent.rules import RULES
from tdtui.agent.sampling import UINT64_MASK
from tdtui.agent.settings import SETTINGS, Settings, get_setting
from tdtui.agent.tables import SavedArray, Tables
from tdtui.agent.training import UNLIMITED
from tdtui.agent.types import BY_POLICY, NO_ACTION, Position
from tdtui.agent.user.interface import Interface
from tdtui.agent.user.rule import UserRule
from tdtui.agent.user.sources import MAX_FILE_BYTES, check_helpers, read_helpers
from tdtui.errors import InputError
from tdtui.lab.archive import VERSION, DamagedLabError, read_archive
from tdtui.lab.checkpoints import Checkpoint, CheckpointLimits, Verification, prune_checkpoints
from tdtui.lab.experiment import Experiment
from tdtui.lab.script import Change, ValueEdit
from tdtui.lab.state import Lab, Preferences
from tdtui.lab.timeline import Timeline
from tdtui.lab.undo import MAX_UNDO_ENTRIES, UndoEntry, UndoStack
from tdtui.lab.value_edits import have_same_entries
from tdtui.lab.value_history import Sample
from tdtui.lab.worlds import get_or_build_world, get_source_key
from tdtui.mdp import MDP
from tdtui.world.model import Source

JsonObject = dict[str, Any]

# The limits for each run. Its checkpoints and samples only make rewinding and inspecting faster.
SAVED_CHECKPOINT_LIMITS = CheckpointLimits(min_count=2, max_count=12, max_bytes=4 << 20)
MAX_SAVED_SAMPLE_BYTES = 4 << 20

SHORT_REPLAY_STEPS = 2000  # loading replays up to this many, to show the last update at once
MAX_INTERPRETED_REPLAY_STEPS = 200_000
MAX_REPLAY_STEPS = 10**10


# Validating stored values


@dataclass(frozen=True)
class _Node:
    """A stored `value` with its key `path`, such as `experiment.runs[0].steps`, for errors.

    Each `as_` method returns the value if it is valid, and raises DamagedLabError otherwise.
    """

    value: Any
    path: str = ""

    def __getitem__(self, key: str) -> "_Node":
        child = self.get_optional(key)
        if key not in self.value:
            raise DamagedLabError(f"{child.path} is missing")
        return child

    def get_optional(self, key: str) -> "_Node":
        """Return the child at `key`. Its value is None if the key is missing."""
        return _Node(self.as_dict().get(key), f"{self.path}.{key}" if self.path else key)

    def reject(self, requirement: str, actual: str | None = None) -> NoReturn:
        """Raise an error that the value must meet `requirement`. `actual` describes the value."""
        actual = actual or reprlib.repr(self.value)
        raise DamagedLabError(f"{self.path} must {requirement}, not {actual}")

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Prefix an InputError from another layer's validation with this node's path."""
        try:
            yield
        except InputError as error:
            raise DamagedLabError(f"{self.path}: {error}") from error

    def as_dict(self) -> JsonObject:
        if not isinstance(self.value, dict):
            self.reject("be an object")
        return self.value

    def as_nodes(self) -> list["_Node"]:
        if not isinstance(self.value, list):
            self.reject("be a list")
        return [_Node(item, f"{self.path}[{index}]") for index, item in enumerate(self.value)]

    def as_str(self) -> str:
        if not isinstance(self.value, str):
            self.reject("be a string")
        return self.value

    def as_choice(self, choices: Collection[str]) -> str:
        if not isinstance(self.value, str) or self.value not in choices:
            self.reject(f"be one of {', '.join(choices)}")
        return self.value

    def as_bool(self) -> bool:
        if not isinstance(self.value, bool):
            self.reject("be true or false")
        return self.value

    def as_int(self, minimum: int = 0, maximum: int = UNLIMITED) -> int:
        if type(self.value) is not int or not minimum <= self.value <= maximum:
            self.reject(f"be an integer from {minimum} to {maximum}")
        return self.value

    def as_float(self) -> float:
        if not isinstance(self.value, int | float):
            self.reject("be a number")
        return float(self.value)

    def as_array(self, length: int | None = None) -> NDArray[Any]:
        if not isinstance(self.value, np.ndarray):
            self.reject("be an array")
        if length is not None and len(self.value) != length:
            self.reject(f"have {length} entries", str(len(self.value)))
        return self.value

    def as_finite_array(self, length: int) -> NDArray[Any]:
        array = self.as_array(length)
        non_finite = array[~np.isfinite(array)]
        if len(non_finite):
            self.reject("hold finite numbers", str(non_finite[0]))
        return array


class _SourceTable:
    """This collects the distinct sources of a lab, which its parts refer to by index."""

    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._indices: dict[Hashable, int] = {}

    def add(self, source: Source) -> int:
        """Add `source` unless it is there already, and return its index."""
        key = get_source_key(source)
        if key not in self._indices:
            self._indices[key] = len(self.sources)
            self.sources.append(source)
        return self._indices[key]


@dataclass
class _ParseContext:
    """This holds what the readers of one file share."""

    root: _Node
    directory: Path  # where the file is now
    sources: list[Source] = field(default_factory=list)
    user_rules: dict[Hashable, UserRule] = field(default_factory=dict)  # keyed by all their code

    def get_source(self, index_node: _Node) -> Source:
        """Return the source whose index is stored in `index_node`."""
        return self.sources[index_node.as_int(0, len(self.sources) - 1)]

    def resolve_path(self, node: _Node) -> Path | None:
        """Return the path in `node`, or its copy if the lab was moved together with its files."""
        if not node.value:
            return None
        path = node.as_str()
        saved_directory = self.root["folder"].as_str()
        if saved_directory != str(self.directory):
            relative_path = os.path.relpath(os.path.realpath(path), saved_directory)
            moved_path = os.path.normpath(self.directory / relative_path)
            if os.path.isfile(moved_path):  # noqa: PTH113 - unlike Path.is_file, this never raises
                return Path(moved_path)
        return Path(path)


# The lab


def serialize_lab(lab: Lab) -> JsonObject:
    """Return the content for `write_archive`. It shares nothing that `lab` will mutate."""
    source_table = _SourceTable()
    content = {
        "experiment": _serialize_experiment(lab.experiment, source_table),
        "resets": [_serialize_undo_entry(entry, source_table) for entry in lab.undo_stack],
        "other_algo": lab.other_algo,
        "preferences": _serialize_preferences(lab.preferences),
        "painting": list(lab.unsaved_edits),
    }
    content["sources"] = [_serialize_source(source) for source in source_table.sources]
    return content


def _parse_lab(root: _Node, directory: Path) -> Lab:
    context = _ParseContext(root, directory)
    context.sources = [_parse_source(node, context) for node in root["sources"].as_nodes()]
    lab = Lab(_parse_experiment(root["experiment"], context))
    entry_nodes = root["resets"].as_nodes()[-MAX_UNDO_ENTRIES:]
    lab.undo_stack = UndoStack(_parse_undo_entry(node, context) for node in entry_nodes)
    lab.other_algo = root["other_algo"].as_choice(lab.rules)
    lab.preferences = _parse_preferences(root["preferences"])
    lab.unsaved_edits = [_parse_painting_edit(node) for node in root["painting"].as_nodes()]
    if lab.unsaved_edits:
        with root["painting"].locate_errors():
            lab.create_draft()  # applying the edits validates their arguments
    return lab


def _parse_painting_edit(node: _Node) -> tuple[Any, ...]:
    from tdtui.world.editor import EDITS

    items = node.as_nodes()
    if not items:
        node.reject("start with the name of an edit")
    items[0].as_choice(EDITS)
    return tuple(node.value)


def load_lab(path: Path) -> Lab:
    """Load the saved lab at `path`, in any format. Raise InputError if that is impossible."""
    try:
        content = read_archive(path)
        return _migrate_and_parse(content, path.resolve().parent)
    except InputError:  # it is a ValueError, but already names the file
        raise
    except DamagedLabError as error:
        raise InputError(f"the saved lab {path} is damaged: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"the saved lab {path} is damaged: a key is missing, or a value has the wrong type"
        ) from error


def _migrate_and_parse(content: JsonObject, directory: Path) -> Lab:
    try:
        if content["version"] < VERSION:
            from tdtui.lab.migrations import migrate_content

            migrate_content(content, directory)
        return _parse_lab(_Node(content), directory)
    except InputError as error:
        raise DamagedLabError(str(error)) from error


class LabSummary(NamedTuple):
    """A summary says how much work a saved lab holds."""

    step_count: int  # of all runs, including those on the undo stack
    has_unsaved_painting: bool


def read_lab_summary(path: Path) -> LabSummary:
    """Summarize the saved lab at `path` without loading it. An unreadable one counts as empty."""
    try:
        content = read_archive(path, load_arrays=False)
        if content["version"] == 1:
            from tdtui.lab.migrations import rename_format_1_keys

            rename_format_1_keys(content)
        root = _Node(content)
        step_count = sum(
            run["steps"].as_int()
            for parent in (root, *root["resets"].as_nodes())
            for run in parent["experiment"]["runs"].as_nodes()
        )
        return LabSummary(step_count, bool(root["painting"].value))
    except (InputError, DamagedLabError, LookupError, TypeError, ValueError, AttributeError):
        return LabSummary(step_count=0, has_unsaved_painting=False)


# Preferences


def _serialize_preferences(preferences: Preferences) -> JsonObject:
    return {
        "batch": preferences.batch_size,
        "side_by_side": preferences.side_by_side,
        "hide_answers": preferences.hide_answers,
        "guesses": preferences.guess_count,
        "right_guesses": preferences.correct_guess_count,
    }


def _parse_preferences(node: _Node) -> Preferences:
    batch_size = node["batch"].as_int()
    with node["batch"].locate_errors():
        get_setting("episodes").validate(batch_size)
    return Preferences(
        batch_size=batch_size,
        side_by_side=node["side_by_side"].as_bool(),
        hide_answers=node["hide_answers"].as_bool(),
        guess_count=node["guesses"].as_int(),
        correct_guess_count=node["right_guesses"].as_int(),
    )


# Sources


def _serialize_source(source: Source) -> JsonObject:
    return {
        "name": source.name,
        "text": source.text,
        "toml": source.is_toml,
        "overrides": deepcopy(source.overrides),
        "path": None if source.is_builtin or source.path is None else str(source.path),
        "builtin": source.is_builtin,
    }


def _parse_source(node: _Node, context: _ParseContext) -> Source:
    return Source(
        name=node["name"].as_str(),
        text=node["text"].as_str(),
        is_toml=node["toml"].as_bool(),
        overrides=node["overrides"].as_dict(),
        path=context.resolve_path(node["path"]),
        is_builtin=node["builtin"].as_bool(),
    )


# Undo entries


def _serialize_undo_entry(entry: UndoEntry, source_table: _SourceTable) -> JsonObject:
    return {
        "experiment": _serialize_experiment(entry.experiment, source_table),
        "whole": entry.is_whole_experiment,
    }


def _parse_undo_entry(node: _Node, context: _ParseContext) -> UndoEntry:
    return UndoEntry(_parse_experiment(node["experiment"], context), node["whole"].as_bool())


# Experiments


def _serialize_experiment(experiment: Experiment, source_table: _SourceTable) -> JsonObject:
    return {
        "source": source_table.add(experiment.source),
        "overrides": dict(experiment.overrides),
        "algo": experiment.algo,
        "rule": _serialize_user_rule(experiment.user_rule) if experiment.user_rule else None,
        "initial_table": _serialize_initial_table(experiment.initial_table),
        "runs": [
            _serialize_run(timeline, source_table) for timeline in experiment.timelines.values()
        ],
    }


def _parse_experiment(node: _Node, context: _ParseContext) -> Experiment:
    rule_node = node.get_optional("rule")
    user_rule = _parse_user_rule(rule_node, context) if rule_node.value else None
    source = context.get_source(node["source"])
    # Building the world validates its layout. The reference keeps it cached for the runs.
    world = get_or_build_world(source)
    initial_table = _parse_initial_table(node["initial_table"], world.model, context)
    runs = [
        _parse_run(run_node, context, user_rule, initial_table)
        for run_node in node["runs"].as_nodes()
    ]
    if not runs:
        node["runs"].reject("hold at least one run")
    timelines = {timeline.settings.algo: timeline for timeline in runs}
    return Experiment(
        source=source,
        overrides=_parse_overrides(node["overrides"], user_rule),
        algo=node["algo"].as_choice(timelines),
        timelines=timelines,
        user_rule=user_rule,
        initial_table=initial_table,
    )


def _serialize_initial_table(table: InitialTable | None) -> JsonObject | None:
    if table is None:
        return None
    return {"values": table.values, "state_values": table.has_state_values, "path": table.path}


def _parse_initial_table(node: _Node, mdp: MDP, context: _ParseContext) -> InitialTable | None:
    if node.value is None:
        return None
    has_state_values = node["state_values"].as_bool()
    column_count = 1 if has_state_values else mdp.actions
    values = node["values"].as_array(mdp.states * column_count)
    if np.isinf(values).any():
        node["values"].reject("hold finite numbers or NaN", "infinity")
    path = str(context.resolve_path(node["path"]) or "")
    return InitialTable.from_values(values.reshape(-1, column_count), has_state_values, path)


def _parse_overrides(node: _Node, user_rule: UserRule | None) -> dict[str, Any]:
    """Validate the overrides of known settings, and drop all others."""
    known_settings = dict(SETTINGS)
    if user_rule:
        known_settings |= {setting.key: setting for setting in user_rule.settings}
    with node.locate_errors():
        return {
            key: known_settings[key].validate(value)
            for key, value in node.as_dict().items()
            if key in known_settings
        }


def _parse_settings(node: _Node, user_rule: UserRule | None) -> Settings:
    """Read what `Settings.to_dict` returned. Its keys are those of the options."""
    values = node.as_dict()
    if user_rule and user_rule.name == node["algo"].value:
        values = values | {"algo": user_rule}
    with node.locate_errors():
        return Settings().with_changes(values)


# The user's rule


def _serialize_user_rule(rule: UserRule) -> JsonObject:
    return {
        "name": rule.name,
        "text": rule.text,
        "path": str(rule.path) if rule.path else None,
        "helpers": dict(rule.helpers),
        "interface": _serialize_interface(rule.interface),
        "repeatable": bool(rule.is_deterministic),
    }


def _parse_user_rule(node: _Node, context: _ParseContext) -> UserRule:
    """Read a rule without running it. It may run only after the user allows it."""
    name = node["name"].as_str()
    if name in RULES:
        node["name"].reject("differ from the name of every built-in rule")
    text = node["text"].as_str()
    if len(text) > MAX_FILE_BYTES:
        node["text"].reject(f"have at most {MAX_FILE_BYTES} characters", str(len(text)))
    path = context.resolve_path(node["path"])
    interface = _parse_interface(node["interface"])
    helpers = _parse_helpers(node["helpers"], name, text, path)
    rule = UserRule(name, interface, text, path, helpers, allowed=False)
    rule.is_deterministic = node["repeatable"].as_bool()
    # Experiments share a rule, and its permission, only if all its code is the same.
    code_key = ((rule.name, rule.text), *rule.helpers.items())
    return context.user_rules.setdefault(code_key, rule)


def _parse_helpers(
    node: _Node, rule_name: str, rule_text: str, rule_path: Path | None
) -> dict[str, str]:
    """Return the stored helpers. If none were stored, read those beside `rule_path`."""
    if node.value is not None:
        with node.locate_errors():
            check_helpers(rule_name, node.as_dict())
        return dict(node.value)
    if rule_path is not None:
        with suppress(InputError):  # the lab still opens, and running the rule reports the import
            return read_helpers(rule_name, rule_path, rule_text)
    return {}


def _serialize_interface(interface: Interface) -> JsonObject:
    return {
        "label": interface.label,
        "update": interface.update,
        "choose": interface.choose,
        "tables": interface.tables,
        "defaults": interface.defaults,
    }


def _parse_interface(node: _Node) -> Interface:
    """Read an interface. Its names may be put into source code, so they must be identifiers."""
    interface = Interface(
        node["label"].as_str(),
        _parse_names(node["update"]),
        None if node["choose"].value is None else _parse_names(node["choose"]),
        _parse_names(node["tables"]),
        tuple(_parse_default(item) for item in node["defaults"].as_nodes()),
    )
    if not interface.is_valid():
        node.reject("name only a rule's parameters, and tables and settings that are identifiers")
    return interface


def _parse_names(node: _Node) -> tuple[str, ...]:
    return tuple(item.as_str() for item in node.as_nodes())


def _parse_default(node: _Node) -> tuple[str, float]:
    """Read the name and the default of a rule's own setting. An integer stays an integer."""
    items = node.as_nodes()
    if len(items) != 2:
        node.reject("be a name and a number")
    name, default = items
    if isinstance(default.value, int):
        return name.as_str(), int(default.value)
    return name.as_str(), default.as_float()


# Runs


def _serialize_run(timeline: Timeline, source_table: _SourceTable) -> JsonObject:
    anchors = timeline.verification.select_anchors()
    checkpoints = _select_checkpoints(timeline, anchors)
    return {
        "source": source_table.add(timeline.initial_source),
        "settings": timeline.initial_settings.to_dict(),
        "script": [_serialize_change(change, source_table) for change in timeline.script],
        "steps": timeline.steps,
        "undone": timeline.undone_change_count,
        "episodes_owed": timeline.relearn_target,
        "checkpoints": [_serialize_checkpoint(checkpoint) for checkpoint in checkpoints],
        "anchors": [{"step": step, "diverged": diverged} for step, diverged in anchors.items()],
        "samples": [_serialize_sample(sample) for sample in _select_samples(timeline)],
    }


def _parse_run(
    node: _Node,
    context: _ParseContext,
    user_rule: UserRule | None,
    initial_table: InitialTable | None,
) -> Timeline:
    source = context.get_source(node["source"])
    settings = replace(_parse_settings(node["settings"], user_rule), initial_table=initial_table)
    timeline = Timeline(source, settings)
    timeline.relearn_target = node["episodes_owed"].as_int()
    for change_node in node["script"].as_nodes():
        timeline.script.append(_parse_change(change_node, timeline, context))
    for checkpoint_node in node["checkpoints"].as_nodes():
        timeline.checkpoints.append(_parse_checkpoint(checkpoint_node, timeline))
    samples = [_parse_sample(sample_node) for sample_node in node["samples"].as_nodes()]
    anchors = {
        anchor["step"].as_int(minimum=1): anchor["diverged"].as_bool()
        for anchor in node["anchors"].as_nodes()
    }

    step = node["steps"].as_int()
    start = timeline.find_checkpoint(step)
    if step - start.steps >= MAX_REPLAY_STEPS:
        node["steps"].reject(f"be below {start.steps + MAX_REPLAY_STEPS}")
    timeline.verification = Verification(first_step=start.steps, loaded_anchors=anchors)
    script = timeline.script
    due_count = sum(change.step <= step for change in script)
    undone_count = node["undone"].as_int(0, sum(change.step == step for change in script))
    timeline.script = script[: due_count - undone_count]
    timeline.apply_due_changes()
    _move_to_saved_step(timeline, step, start)
    timeline.script = script
    timeline.value_history.samples = samples
    timeline.value_history.discard_after(timeline.steps)  # this machine takes later ones again
    return timeline


def _select_checkpoints(timeline: Timeline, anchor_steps: Collection[int]) -> list[Checkpoint]:
    """Return the checkpoints to store. The one at step 0 is omitted, since loading recreates it."""
    step = timeline.steps
    earlier = [checkpoint for checkpoint in timeline.checkpoints if checkpoint.steps < step]
    if timeline.has_partial_step:  # the learner's tables are invalid, so loading has to replay
        current = [checkpoint for checkpoint in timeline.checkpoints if checkpoint.steps == step]
    else:
        current = [timeline.capture_checkpoint()]
    candidates = earlier + current
    kept = set(prune_checkpoints(candidates, step, SAVED_CHECKPOINT_LIMITS, anchor_steps))
    kept.update(earlier[-1:])  # without it, one step back would replay the whole run
    return [checkpoint for checkpoint in candidates if checkpoint in kept and checkpoint.steps > 0]


def _select_samples(timeline: Timeline) -> list[Sample]:
    """Return the earliest samples that fit into MAX_SAVED_SAMPLE_BYTES."""
    samples = []
    byte_count = 0
    for sample in timeline.value_history.samples:
        byte_count += sample.pairs.nbytes + sample.values.nbytes
        if byte_count > MAX_SAVED_SAMPLE_BYTES:
            break
        samples.append(sample)
    return samples


def _move_to_saved_step(timeline: Timeline, step: int, start: Checkpoint) -> None:
    """Move a loaded `timeline` to `step`, or only to `start` if its rule cannot be replayed."""
    if not timeline.can_replay:
        timeline.adopt_position(timeline.create_replay(start))
        return
    if step - start.steps > MAX_INTERPRETED_REPLAY_STEPS:  # it was saved during a long rewind
        timeline.learner.compile()
    is_last_update_cheap = not timeline.deferred_objective and any(
        0 < step - checkpoint.steps <= SHORT_REPLAY_STEPS for checkpoint in timeline.checkpoints
    )
    for _ in timeline.seek(step, log_length=1 if is_last_update_cheap else 0):
        pass


# Changes in a run's script


def _serialize_change(change: Change, source_table: _SourceTable) -> JsonObject:
    return {
        "step": change.step,
        "episode": change.episode,
        "settings": change.settings.to_dict() if change.settings else None,
        "source": source_table.add(change.source) if change.source else None,
        "action": change.action,
        "next_action": change.next_action,
        "deferred": change.is_deferred,
        "values": _serialize_value_edit(change.value_edit),
    }


def _parse_change(node: _Node, timeline: Timeline, context: _ParseContext) -> Change:
    """Read the change that follows the script of `timeline`, which is still at step 0."""
    previous_step = timeline.script[-1].step if timeline.script else 0
    last_action = timeline.world.model.actions - 1
    return Change(
        step=node["step"].as_int(minimum=previous_step),
        episode=node["episode"].as_int(),
        settings=_parse_changed_settings(node["settings"], timeline.initial_settings),
        source=_parse_changed_source(node["source"], timeline, context),
        action=node["action"].as_int(NO_ACTION, last_action),
        next_action=node["next_action"].as_int(NO_ACTION, last_action),
        is_deferred=node["deferred"].as_bool(),
        value_edit=_parse_value_edit(node["values"], timeline),
    )


def _serialize_value_edit(edit: ValueEdit | None) -> JsonObject | None:
    return {"state": edit.state, "row": list(edit.values)} if edit else None


def _parse_value_edit(node: _Node, timeline: Timeline) -> ValueEdit | None:
    if node.value is None:
        return None
    state_count, column_count = timeline.learner.q.shape
    items = node["row"].as_nodes()
    if len(items) != column_count:
        node["row"].reject(f"have {column_count} entries", str(len(items)))
    values = tuple(None if item.value is None else item.as_float() for item in items)
    if not all(value is None or math.isfinite(value) for value in values):
        node["row"].reject("hold finite numbers or null")
    return ValueEdit(node["state"].as_int(0, state_count - 1), values)


def _parse_changed_settings(node: _Node, initial: Settings) -> Settings | None:
    if node.value is None:
        return None
    user_rule = initial.user_rule if isinstance(initial.user_rule, UserRule) else None
    settings = _parse_settings(node, user_rule)
    if settings.algo != initial.algo:
        node["algo"].reject(f"be {initial.algo!r}, as at the start of the run")
    if settings.q0 != initial.q0:
        node["q0"].reject(f"be {initial.q0}, as at the start of the run")
    return replace(settings, initial_table=initial.initial_table)


def _parse_changed_source(node: _Node, timeline: Timeline, context: _ParseContext) -> Source | None:
    if node.value is None:
        return None
    source = context.get_source(node)
    if not have_same_entries(get_or_build_world(source), timeline.world):
        node.reject("be the index of a world with the same states and actions as the run's first")
    return source


# Checkpoints


def _serialize_checkpoint(checkpoint: Checkpoint) -> JsonObject:
    return {
        "applied": checkpoint.applied_change_count,
        "position": _serialize_position(checkpoint.snapshot.position),
        "rng": checkpoint.snapshot.rng_counter,
        "arrays": _serialize_tables(checkpoint.snapshot.arrays),
        "curve": _serialize_curve(checkpoint.curve),
    }


def _parse_checkpoint(node: _Node, timeline: Timeline) -> Checkpoint:
    """Read the checkpoint that follows those of `timeline`, whose script is complete."""
    mdp = timeline.world.model
    position = _parse_position(node["position"], mdp, timeline.checkpoints[-1].steps + 1)
    # Changes at the checkpoint's own step may have come before or after it.
    min_applied = sum(change.step < position.steps for change in timeline.script)
    max_applied = sum(change.step <= position.steps for change in timeline.script)
    applied_change_count = node["applied"].as_int(min_applied, max_applied)
    arrays = _parse_tables(node["arrays"], mdp, timeline.settings)
    snapshot = Snapshot(position, node["rng"].as_int(0, UINT64_MASK), arrays)
    curve = _parse_curve(node["curve"], position.episodes)
    return Checkpoint(snapshot, curve, applied_change_count)


def _serialize_position(position: Position) -> JsonObject:
    return {
        "state": position.state,
        "action": position.action,
        "how": position.choice_kind,
        "steps": position.steps,
        "episodes": position.episodes,
        "episode_steps": position.episode_steps,
        "episode_return": position.episode_return,
    }


def _parse_position(node: _Node, mdp: MDP, min_steps: int) -> Position:
    return Position(
        state=node["state"].as_int(0, mdp.states - 1),
        action=node["action"].as_int(NO_ACTION, mdp.actions - 1),
        choice_kind=node["how"].as_int(0, BY_POLICY),
        steps=node["steps"].as_int(minimum=min_steps),
        episodes=node["episodes"].as_int(),
        episode_steps=node["episode_steps"].as_int(),
        episode_return=node["episode_return"].as_float(),
    )


def _serialize_tables(arrays: Mapping[str, SavedArray]) -> JsonObject:
    return {
        name: {"changed": array.changed_bits, "values": array.values}
        for name, array in arrays.items()
    }


def _parse_tables(node: _Node, mdp: MDP, settings: Settings) -> dict[str, SavedArray]:
    tables = Tables(settings.rule, mdp, settings.q0)
    stored_names = node.as_dict().keys()
    if stored_names != tables.arrays.keys():
        node.reject(f"hold the tables {', '.join(tables.arrays)}", reprlib.repr(list(stored_names)))
    arrays = {name: _parse_table(node[name], table) for name, table in tables.arrays.items()}
    tables.restore(arrays)
    if not tables.has_valid_indices():
        _reject_invalid_table(node, arrays, mdp, settings)
    return arrays


def _parse_table(node: _Node, table: NDArray[Any]) -> SavedArray:
    """Read an array that can be restored into `table`."""
    values = node["values"].as_array()
    if not np.can_cast(values.dtype, table.dtype):
        node["values"].reject(f"have a type that converts to {table.dtype}", str(values.dtype))
    changed_bits = None if node["changed"].value is None else node["changed"].as_array()
    return SavedArray(changed_bits, values)


def _reject_invalid_table(
    node: _Node, arrays: dict[str, SavedArray], mdp: MDP, settings: Settings
) -> NoReturn:
    """Raise an error for the first of `arrays` that is invalid among otherwise empty tables."""
    requirement = f"hold counts or indices for {mdp.states} states and {mdp.actions} actions"
    tables = Tables(settings.rule, mdp, settings.q0)
    empty_arrays = tables.save()
    for name, array in arrays.items():
        tables.restore(empty_arrays | {name: array})
        if not tables.has_valid_indices():
            table = tables.arrays[name]
            node[name].reject(requirement, f"values from {table.min()} to {table.max()}")
    node.reject(requirement)


def _serialize_curve(curve: LearningCurve) -> JsonObject:
    bucket_count = curve.used_bucket_count
    return {
        "sums": curve.return_sums[:bucket_count],
        "steps": curve.length_sums[:bucket_count],
        "measures": curve.measure_sums[:bucket_count],
        "lows": curve.min_returns[:bucket_count],
        "recent_returns": curve.recent_returns,
        "recent_lengths": curve.recent_lengths,
    }


def _parse_curve(node: _Node, episode_count: int) -> LearningCurve:
    curve = LearningCurve()
    curve.episode_count = episode_count
    bucket_count = curve.used_bucket_count
    curve.return_sums[:bucket_count] = node["sums"].as_finite_array(bucket_count)
    curve.length_sums[:bucket_count] = node["steps"].as_array(bucket_count)
    curve.measure_sums[:bucket_count] = node["measures"].as_array(bucket_count)
    curve.min_returns[:bucket_count] = node["lows"].as_finite_array(bucket_count)
    recent_count = min(episode_count, RECENT_EPISODE_COUNT)
    curve.recent_returns = node["recent_returns"].as_finite_array(recent_count).astype(np.float64)
    curve.recent_lengths = node["recent_lengths"].as_array(recent_count).astype(np.int64)
    if (curve.recent_lengths <= 0).any():
        node["recent_lengths"].reject("hold positive integers", str(curve.recent_lengths.min()))
    return curve


# Samples of the value history


def _serialize_sample(sample: Sample) -> JsonObject:
    return {"steps": sample.steps, "pairs": sample.pairs, "values": sample.values}


def _parse_sample(node: _Node) -> Sample:
    pairs = node["pairs"].as_array().astype(np.uint32)
    if not (pairs[1:] > pairs[:-1]).all():
        node["pairs"].reject("be strictly increasing")
    values = node["values"].as_array(len(pairs)).astype(np.float32)
    return Sample(node["steps"].as_int(), pairs, values)
