"""Layouts that hold a transition table and no map: a CSV file, or TOML with `transitions`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tdtui.errors import InputError
from tdtui.text import join_labels
from tdtui.world.layout import format_source_error, parse_settings, parse_single_line
from tdtui.world.model import Source, TableWorld
from tdtui.world.overrides import merge_tables, nest_overrides
from tdtui.world.parse_errors import LayoutError, create_value_error, format_value
from tdtui.world.probabilities import parse_distribution
from tdtui.world.schema import AGENT_KEYS, LAYOUT_KEYS, TABLE_KEYS, validate_table
from tdtui.world.table_csv import has_table_header, normalize_label, parse_table_csv
from tdtui.world.table_mdp import TransitionTable, compile_table
from tdtui.world.toml_document import normalize_toml, parse_toml
from tdtui.world.values import parse_string

_START_KEY = ("start",)
_TRANSITIONS_KEY = ("transitions",)
# This ends where the value's text begins. TOML drops a newline after the opening quotes.
_TRANSITIONS_OPENING = re.compile(
    r"""^[ \t]*+["']?transitions["']?[ \t]*+=[ \t]*+["']++(\r?\n)?""", re.MULTILINE
)


def is_table_source(source: Source) -> bool:
    """Return whether `source` holds a transition table, even an invalid one, and not a map."""
    if not source.is_toml:
        return has_table_header(source.text)
    if "transitions" in source.text:
        with suppress(LayoutError):  # parsing it as a map reports the syntax error
            return "transitions" in parse_toml(source.text)
    return False


def build_table_world(source: Source) -> TableWorld:
    """Parse and compile the table in `source`, or raise InputError with the line at fault."""
    try:
        return _build_world(source)
    except LayoutError as error:
        raise InputError(format_source_error(error, source)) from None
    except InputError as error:
        separator = "," if str(error).startswith("line ") else ":"
        raise InputError(f"{source.label}{separator} {error}") from None


def _build_world(source: Source) -> TableWorld:
    base_document = parse_toml(source.text) if source.is_toml else {"transitions": source.text}
    overrides = nest_overrides(source.overrides)
    document = merge_tables(base_document, overrides)
    if "start" in overrides:  # merged probabilities would not sum to 1
        document["start"] = overrides["start"]
    validate_table_keys(document)

    text = parse_string(document["transitions"], _TRANSITIONS_KEY)
    table = parse_table_csv(text, _count_lines_above_transitions(source))
    mdp = compile_table(table, parse_starts(document.get("start"), table))
    settings = parse_settings(base_document, overrides, mdp.states)
    if settings.policy == "map":
        raise create_value_error(("agent", "policy"), '"random" or "optimal" in a table', "map")
    return TableWorld(
        name=source.name,
        title=parse_single_line(document, "title", default="") or source.name,
        notes=table.notes,
        model=mdp,
        settings=settings,
        state_labels=table.state_names,
        source=source,
        description=parse_single_line(document, "description", default=""),
        answer=parse_single_line(document, "answer", default=""),
    )


def validate_table_keys(document: Mapping[str, Any]) -> None:
    """Raise LayoutError if `document` has an unknown key, or one that only a map can have."""
    for name in document:
        if name in LAYOUT_KEYS and name not in TABLE_KEYS:
            raise LayoutError(
                f"{name} applies only to a map, and this is a transition table",
                key=(name,),
                advice=f"A table takes the keys {', '.join(TABLE_KEYS)}.",
            )
    validate_table(document, (), TABLE_KEYS)
    validate_table(document.get("agent", {}), ("agent",), AGENT_KEYS)


def _count_lines_above_transitions(source: Source) -> int:
    if not source.is_toml or "transitions" in source.overrides:
        return 0
    text = normalize_toml(source.text)
    opening = _TRANSITIONS_OPENING.search(text)
    return text.count("\n", 0, opening.end()) if opening else 0


def parse_starts(value: object, table: TransitionTable) -> dict[int, float]:
    """Return the probability of each start state of `table`, given the `start` key's `value`.

    It is a label, a table of probabilities by label, or None for the first state with transitions.
    """
    is_active = np.zeros(len(table.state_names), np.bool_)
    is_active[table.transitions.state] = True
    if value is None:
        return {int(is_active.argmax()): 1.0}
    if not isinstance(value, str | int | float | dict):
        expected = "a state, or a table of probabilities such as { low = 0.5, high = 0.5 }"
        raise create_value_error(_START_KEY, expected, value)
    probabilities = value if isinstance(value, dict) else {value: 1}

    indices = {normalize_label(name): index for index, name in enumerate(table.state_names)}
    indices |= {name: index for index, name in enumerate(table.state_names)}
    weights = parse_distribution(list(probabilities.values()), _START_KEY)
    starts: dict[int, float] = {}
    for label, weight in zip(map(str, probabilities), weights, strict=True):
        state = indices.get(label, indices.get(normalize_label(label)))
        if state is None:
            raise LayoutError(
                f"start names {format_value(label)}, which is not a state. "
                f"The states are {join_labels(table.state_names)}",
                key=_START_KEY,
            )
        if not weight:
            continue
        if not is_active[state]:
            message = f"start names {format_value(label)}, which is terminal: it has no transitions"
            raise LayoutError(message, key=_START_KEY)
        starts[state] = starts.get(state, 0.0) + weight
    return starts
