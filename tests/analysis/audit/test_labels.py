"""One state or action may be printed in several ways, and similar labels may differ in meaning."""

import random
from collections import namedtuple
from enum import IntEnum

import numpy as np
import pytest
from audit_logs import generate_rows, map_columns, run_audit, write_trace

OPTIONS = ["--algo=sarsa", "--alpha=0.5", "--gamma=0.9"]
NAMES = ["up", "down", "left", "right", "north", "south", "east", "west"]
Move = IntEnum("Move", [name.upper() for name in NAMES], start=0)
Cell = namedtuple("Cell", "row column")

FORMAT_PAIRS = {
    "array": (str, lambda index: str(np.array([index]))),
    "float array repr": (str, lambda index: repr(np.array([[index]], np.float32))),
    "tuple": (str, lambda index: str((np.int64(index),))),
    "torch": (str, "tensor([[{}]], device='cuda:0')".format),
    "tensorflow": (str, "tf.Tensor({}, shape=(), dtype=int64)".format),
    "letter case": (NAMES.__getitem__, lambda index: NAMES[index].upper()),
    "unicode form": ("caf\u00e9 {}".format, "cafe\u0301 {}".format),
    "string array": (NAMES.__getitem__, lambda index: str(np.array([NAMES[index]]))),
    "numpy string": (NAMES.__getitem__, lambda index: repr(np.str_(NAMES[index]))),
    "enum value": (str, lambda index: repr(Move(index))),
    "enum name": (NAMES.__getitem__, lambda index: f"Move.{Move(index).name}"),
    "enum repr": (lambda index: f"Move.{Move(index).name}", lambda index: str([Move(index)])),
    "named tuple": (lambda index: str((0, index)), lambda index: str(Cell(0, index))),
    "boolean": (lambda index: str((index, True)), lambda index: str(np.array((index, True)))),
    "board": (
        lambda index: str((" ", NAMES[index])),
        lambda index: str(np.array([" ", NAMES[index]])),
    ),
}


def relabel_columns(rows, columns, format_label):
    return map_columns(rows, **dict.fromkeys(columns, format_label))


def audit_sarsa_rows(trace_path, rows, *options):
    return run_audit(write_trace(trace_path, rows, with_next_action=True), *OPTIONS, *options)


def summarize_result(result):
    return result.verdict, result.line, result.cause, result.actions


@pytest.mark.parametrize("name", FORMAT_PAIRS)
def test_audit_merges_formats_that_vary_between_rows(trace_path, name):
    rng = random.Random(0)
    columns = ("state", "action", "next_state", "next_action")
    rows = relabel_columns(
        generate_rows("sarsa"), columns, lambda index: rng.choice(FORMAT_PAIRS[name])(index)
    )
    assert summarize_result(audit_sarsa_rows(trace_path, rows)) == ("right", None, None, 3)


@pytest.mark.parametrize("name", ["array", "letter case", "enum value"])
@pytest.mark.parametrize("mistakes", [[], ["cut-off-as-terminal"]])
def test_audit_merges_formats_that_vary_between_columns(trace_path, name, mistakes):
    rows = generate_rows("sarsa", *mistakes, row_count=200)
    expected = summarize_result(audit_sarsa_rows(trace_path, rows))
    rows = relabel_columns(rows, ("state", "action"), FORMAT_PAIRS[name][0])
    rows = relabel_columns(rows, ("next_state", "next_action"), FORMAT_PAIRS[name][1])
    result = audit_sarsa_rows(trace_path, rows, "--actions=3")
    assert summarize_result(result) == expected
    assert "were read as the same state" in result.notes[0]


@pytest.mark.parametrize(
    "labels", [["a", "A", "b"], ["1", "[1]", "2"], ["Move.UP", "Look.UP", "Move.DOWN"]]
)
@pytest.mark.parametrize("mistakes", [[], ["cut-off-as-terminal"]])
def test_audit_keeps_similar_actions_distinct(trace_path, labels, mistakes):
    rows = generate_rows("sarsa", *mistakes, row_count=200)
    expected = summarize_result(audit_sarsa_rows(trace_path, rows))
    result = audit_sarsa_rows(
        trace_path, relabel_columns(rows, ("action", "next_action"), labels.__getitem__)
    )
    assert (summarize_result(result), result.notes) == (expected, [])


def test_audit_merges_actions_and_keeps_states_distinct(trace_path):
    rng = random.Random(0)
    rows = relabel_columns(
        generate_rows("sarsa", row_count=200), ("state", "next_state"), "aAbBcCdD".__getitem__
    )
    rows = relabel_columns(
        rows, ("action",), lambda index: rng.choice(FORMAT_PAIRS["letter case"])(index)
    )
    result = audit_sarsa_rows(trace_path, rows)
    assert summarize_result(result) == ("right", None, None, 3)
    (note,) = result.notes
    assert note.endswith("were read as the same action.")


def test_audit_does_not_pass_missing_bootstrap_with_boxed_next_state(trace_path):
    rows = relabel_columns(
        generate_rows("sarsa", gamma=0, row_count=200), ("next_state",), "[{}]".format
    )
    assert audit_sarsa_rows(trace_path, rows).cause == "gamma"


def test_audit_asks_for_one_form_of_enum_without_values(trace_path):
    rng = random.Random(0)
    rows = generate_rows("sarsa", row_count=200)
    rows = relabel_columns(
        rows, ("action",), lambda index: rng.choice([index, f"Move.{Move(index).name}"])
    )
    result = audit_sarsa_rows(trace_path, rows)
    assert result.verdict == "cannot tell"
    assert "mix enum members" in result.message
