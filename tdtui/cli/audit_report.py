"""The output of `tdtui audit`: a record for JSON and CSV, a full report, or a table for a class."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tdtui.agent.backup import Backup
from tdtui.analysis.audit import messages
from tdtui.analysis.audit.causes import Cause, format_cause
from tdtui.analysis.audit.intervals import VALUE
from tdtui.analysis.audit.learning_warnings import list_learning_warnings
from tdtui.analysis.audit.verdict import Verdict
from tdtui.cli import output
from tdtui.cli.verdict_table import VERDICT_MARKS, VerdictRow, render_verdict_table
from tdtui.errors import InputError
from tdtui.render.equations import render_backup_arithmetic
from tdtui.render.palette import get_stdout_palette
from tdtui.render.text import to_rich_text
from tdtui.text import expand_symbols, to_single_line

Record = dict[str, Any]  # docs/audit.md lists the keys


def build_record(path: Path, verdict: Verdict) -> Record:
    """Return the JSON object for the `verdict` on the trace in `path`."""
    explanations = verdict.causes_by_explanation
    record: Record = {
        "file": str(path),
        "verdict": verdict.status,
        "ok": verdict.status == "right",
        "line": None,
        "cause": None,
        "updates": verdict.replay.trace.row_count,
        "wrong": 0,
        "message": messages.format_summary(verdict),
        "warnings": [],
        "explanations": [list(map(_serialize_cause, causes)) for causes in explanations],
        "expected": None,
        "logged": None,
        "actions": verdict.reference.action_count,
        "runs": verdict.replay.episodes.run_count,
        "unrevealed": [],
        "notes": messages.list_notes(verdict),
    }
    if verdict.status == "right":
        record["warnings"] = list_learning_warnings(verdict)
        record["unrevealed"] = list(map(_serialize_cause, verdict.undetectable_mistakes))
    elif verdict.status == "wrong":
        update = verdict.first_wrong_update
        record["line"] = verdict.first_wrong_line
        record["wrong"] = int(verdict.is_row_wrong.sum())
        record["expected"] = verdict.reference.predict(update).q[VALUE].item()
        record["logged"] = update.q[VALUE].item()
        if len(explanations) == 1:
            record["cause"] = "+".join(cause.name for cause in explanations[0])
    return record


def build_unreadable_record(path: Path, error: InputError) -> Record:
    """Return the JSON object for the file `path`, whose audit raised `error`."""
    return {
        "file": str(path),
        "verdict": "unreadable",
        "ok": False,
        "line": None,
        "cause": None,
        "updates": None,
        "wrong": None,
        "message": str(error).removeprefix(f"{path}: "),
        "warnings": [],
    }


def _serialize_cause(cause: Cause) -> dict[str, Any]:
    return {"cause": cause.name, "value": cause.value, "text": format_cause(cause)}


def render_summary_table(records: list[Record]) -> Iterator[RenderableType]:
    """Yield a table with a row for each of `records`, and then the count of each verdict."""
    rows = []
    for record in records:
        message = _create_text(record["message"])
        for warning in record["warnings"]:
            first_sentence = warning.partition(". ")[0]
            message += _create_text(f" {first_sentence}.", "yellow")
        rows.append(VerdictRow(record["verdict"], _create_text(record["file"]), message))
    yield render_verdict_table(rows)
    counts = Counter(record["verdict"] for record in records)
    totals = ", ".join(f"{counts[status]:,} {status}" for status in VERDICT_MARKS if counts[status])
    yield f"\n{totals}. Audit one alone to see more."


def render_report(path: Path, verdict: Verdict, width: int) -> Iterator[RenderableType]:
    """Yield the full report on the trace in `path`, for a console of `width` columns."""
    mark = VERDICT_MARKS[verdict.status]
    yield _create_text(f"{mark.symbol} {messages.format_headline(verdict, path)}", mark.style)
    yield _create_text(f"  {messages.format_settings(verdict.reference)}", "dim")
    yield ""
    if verdict.status == "right":
        yield from _render_warnings(verdict)
        yield from _render_undetectable_mistakes(verdict)
    elif verdict.status == "cannot tell":
        yield _create_text(verdict.inconclusive_reason)
    else:
        yield _create_text(messages.describe_wrong_transition(verdict))
        if not verdict.impossibility_reason:
            yield from _render_wrong_update(verdict, width)
            yield from _render_explanations(verdict)
    if notes := messages.list_notes(verdict):
        yield ""
        yield _render_labeled_rows(("Note:", _create_text(note)) for note in notes)


def _render_warnings(verdict: Verdict) -> Iterator[RenderableType]:
    if warnings := list_learning_warnings(verdict):
        yield _render_labeled_rows(("But:", _create_text(text, "yellow")) for text in warnings)
        yield ""


def _render_undetectable_mistakes(verdict: Verdict) -> Iterator[RenderableType]:
    if not verdict.undetectable_mistakes:
        yield "It rules out every mistake that the audit knows."
        return
    yield _create_text("This trace could not have revealed:", "bold")
    for mistake in verdict.undetectable_mistakes:
        reason = messages.explain_undetectable_mistake(verdict, mistake)
        text = _create_text(mistake.title) + _create_text(f": {reason}", "dim")
        yield _render_labeled_rows([("  •", text)])


def _render_wrong_update(verdict: Verdict, width: int) -> Iterator[RenderableType]:
    """Yield the values of the first wrong update, and the right arithmetic beside the user's."""
    values = messages.describe_wrong_values(verdict)
    yield _render_labeled_rows((f"  {name}", _create_text(text)) for name, text in values.items())
    expected = messages.derive_wrong_update(verdict, verdict.reference)
    if expected is not None:
        heading = _create_text(verdict.reference.settings.rule.label, "bold green")
        expected_column = Group("", heading, *_render_derivation(expected, width))
        actual_column = _render_actual_update(verdict, expected.backup, width)
        yield Columns([expected_column, actual_column], padding=(0, 3))
    yield ""


def _render_actual_update(verdict: Verdict, expected: Backup, width: int) -> Group:
    """Return the arithmetic of the first explanation, or else the target that the log implies."""
    derivation = None
    if verdict.explanations:
        derivation = messages.derive_wrong_update(verdict, verdict.explanations[0])
    heading = "Yours"
    if derivation is None:
        change = verdict.first_wrong_update.q[VALUE, 0] - expected.old
        # Rounding δ removes floating-point noise, which would show in a target of 0.
        delta = float(f"{np.divide(change, expected.alpha):.12g}")
        lines = [_create_text(f"as if the target were {expected.old + delta:.6g}")]
    else:
        lines = _render_derivation(derivation, width)
        if len(verdict.explanations) > 1:
            heading += ", by the first cause below"
    return Group("", _create_text(heading, "bold red"), *lines)


def _render_derivation(derivation: messages.Derivation, width: int) -> list[Text]:
    return [
        _create_text(f"target = {derivation.target_formula}"),
        to_rich_text(render_backup_arithmetic(derivation.backup, width, get_stdout_palette())),
    ]


def _render_explanations(verdict: Verdict) -> Iterator[RenderableType]:
    heading_style = "bold" if verdict.explanations else ""
    yield _create_text(messages.format_explanations_heading(verdict), heading_style)
    for causes in verdict.causes_by_explanation:
        for index, cause in enumerate(causes):
            bullet = "  •" if index == 0 else "  +"
            title = _create_text(format_cause(cause), "bold yellow")
            advice = _create_text(messages.format_advice(cause, verdict.reference.stated_settings))
            yield _render_labeled_rows([(bullet, title), ("", advice)])


def _render_labeled_rows(rows: Iterable[tuple[str, Text]]) -> Table:
    """Return (label, text) rows in which each text wraps with a hanging indent."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(_create_text(label), text)
    return grid


def _create_text(content: str, style: str = "") -> Text:
    """Return `content` on one line, with a style that does not extend to appended text."""
    if output.is_ascii():
        content = expand_symbols(content)
    return Text.assemble((to_single_line(content), style))
