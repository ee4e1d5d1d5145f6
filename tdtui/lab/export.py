"""Exporting a run: its table, its returns, and the command line that reproduces it."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from tdtui.agent.settings import SETTINGS, Settings
from tdtui.agent.user.rule import UserRule
from tdtui.analysis import export as analysis_export
from tdtui.analysis.table_reader import load_initial_table
from tdtui.errors import InputError
from tdtui.lab.script import ScriptPlayer
from tdtui.lab.timeline import SlicedWork, Timeline
from tdtui.lab.worlds import get_or_build_world, is_source_current
from tdtui.world.model import Source
from tdtui.world.toml_document import format_toml_value

# These settings do not affect what is learned. The command gives the run's length separately.
_OMITTED_SETTINGS = ("episodes", "sweeps", "on_edit")


def write_table(timeline: Timeline, path: Path) -> None:
    """Write the current value table of `timeline` to `path`."""
    analysis_export.write_table(path, timeline.world, timeline.learner)


def write_returns(timeline: Timeline, path: Path) -> SlicedWork:
    """Write the return of every episode of `timeline` to `path`.

    A timeline keeps only a summary of its returns, so this plays the whole run again.
    """
    timeline.check_deterministic()
    yield from verify_whole_run(timeline)
    with analysis_export.open_returns_writer(path, timeline.settings.rule) as writer:
        player = ScriptPlayer(
            timeline.initial_source, timeline.initial_settings, timeline.applied_changes, writer
        )
        while player.steps < timeline.steps:
            player.advance(timeline.steps - player.steps)
            yield player.steps / timeline.steps


def verify_whole_run(timeline: Timeline) -> SlicedWork:
    """Raise InputError if `timeline` was loaded and a replay from its start diverges from it."""
    if timeline.can_replay:
        yield from timeline.verify_replay(0)
        timeline.check_verified(0)


def build_train_command(timeline: Timeline) -> list[str]:
    """Return the arguments of the `tdtui train` command that ends with the table of `timeline`.

    Raise InputError if no command can reproduce the run.
    """
    if timeline.entered_values:
        raise InputError("No options reproduce values set by hand. Save the whole lab instead.")
    if any(change.step < timeline.steps for change in timeline.applied_changes):
        raise InputError(
            "No options reproduce a driven or changed run. Save the whole lab instead."
        )
    source = timeline.initial_source
    if source.path is None and not source.is_builtin:
        raise InputError("This world has no file for a command to name. e saves it as one.")
    if not is_source_current(source):
        raise InputError("The layout file has changed or gone since. Save the whole lab instead.")
    rule = timeline.initial_settings.rule
    if isinstance(rule, UserRule) and not rule.matches_file():
        raise InputError("The rule's files have changed or gone since. Save the whole lab instead.")
    return [
        "tdtui",
        "train",
        *_format_layout_arguments(source),
        *_format_setting_options(timeline.initial_settings, timeline.base_world.settings),
        *_format_initial_table_option(timeline),
        _format_length_option(timeline),
    ]


def _format_initial_table_option(timeline: Timeline) -> list[str]:
    """Return --initial-table if the run started from a file. Raise InputError if that changed."""
    settings = timeline.initial_settings
    table = settings.initial_table
    if table is None or settings.initial_values is None:
        return []
    world = get_or_build_world(timeline.initial_source)
    with suppress(InputError):
        is_regular_file = os.path.isfile(table.path)  # noqa: PTH113 - this never raises
        if is_regular_file and load_initial_table(table.path, world, [settings.rule]) == table:
            return [f"--initial-table={table.path}"]
    raise InputError("The initial table has changed or gone since. Save the whole lab instead.")


def _format_layout_arguments(source: Source) -> list[str]:
    arguments = [source.name if source.is_builtin else str(source.path or source.name)]
    for key, value in source.overrides.items():
        arguments += ["--set", f"{key}={format_toml_value(value)}"]
    return arguments


def _format_setting_options(settings: Settings, defaults: Settings) -> list[str]:
    """Return the options that turn the layout's `defaults` into `settings`."""
    rule = settings.rule
    expected_values = settings.to_dict()
    values: dict[str, object] = {"algo": rule, "seed": settings.seed}
    # An option can imply other values, which may then need options of their own.
    while corrections := {
        key: expected_values[key]
        for key, value in defaults.with_changes(values).to_dict().items()
        if value != expected_values[key] and key not in _OMITTED_SETTINGS
    }:
        values |= corrections
    values["algo"] = rule.path if isinstance(rule, UserRule) else rule.name
    options = [_format_option(key, values[key]) for key in SETTINGS if key in values]
    options += [f"--param={key}={value}" for key, value in values.items() if key not in SETTINGS]
    return options


def _format_option(key: str, value: object) -> str:
    name = key.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value}"


def _format_length_option(timeline: Timeline) -> str:
    is_at_episode_end = timeline.episodes > 0 and not timeline.learner.position.episode_steps
    if timeline.settings.rule.is_sample_based and is_at_episode_end:
        return f"--episodes={timeline.episodes}"
    return f"--steps={timeline.steps}"


def wrap_shell_command(arguments: list[str], width: int) -> list[str]:
    """Quote `arguments` and wrap them into ASCII lines of `width` columns that a shell rejoins.

    Each backslash is in the last column, so that copying from a terminal adds no spaces after it.
    """
    text_width = width - 1
    lines = [""]
    for argument in arguments:
        if lines[-1] and len(lines[-1]) + len(_quote_argument(argument)) >= text_width:
            lines[-1] = lines[-1].ljust(text_width)
            lines.append("")
        remainder = argument
        while len(_quote_argument(remainder)) >= text_width:
            # A long path continues on the next line, with no space in between.
            prefix_length = _find_longest_prefix(remainder, text_width)
            lines[-1] = _quote_argument(remainder[:prefix_length])
            lines.append("")
            remainder = remainder[prefix_length:]
        lines[-1] += f"{_quote_argument(remainder)} "
    return [f"{line}\\" for line in lines[:-1]] + [lines[-1].rstrip()]


def _find_longest_prefix(argument: str, width: int) -> int:
    """Return the length of the longest prefix that fits `width` when quoted, and at least 1."""
    fitting_lengths = (
        length for length in range(1, width) if len(_quote_argument(argument[:length])) <= width
    )
    return max(fitting_lengths, default=1)


def _quote_argument(argument: str) -> str:
    """Quote `argument` for a shell, and escape every byte that a terminal might alter."""
    if argument.isascii() and argument.isprintable():
        return shlex.quote(argument)
    escaped = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in argument.encode(errors="surrogateescape")
    )
    return f"$'{escaped}'"
