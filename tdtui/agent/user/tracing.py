"""Recording the lines of a user's `update` that run in one step, with the value of each."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.step_record import ExecutedLine

MAX_DISPLAYED_ITEMS = 8  # of an array, a list or a tuple


class _Statement(NamedTuple):
    """A simple statement, or the header of a compound one."""

    lines: range
    text: str
    target_expression: CodeType | None  # reads the value that the statement assigns
    body_lines: range  # of an `if` or `while`; empty for other statements


@contextmanager
def trace_lines(code: CodeType, source: str) -> Iterator[dict[int, ExecutedLine]]:
    """Yield a dict that receives, by line number, the statements that `code` runs in the block.

    `source` is the text of the file that defines `code`. If it is empty, the dict stays empty.
    A statement that runs several times keeps its last value.
    """
    tracer = _LineTracer(code, _parse_statements(source))
    previous_trace_function = sys.gettrace()
    if source:
        sys.settrace(tracer.handle_call)
    try:
        yield tracer.executed_lines
    finally:
        sys.settrace(previous_trace_function)


class _LineTracer:
    """The trace functions for `sys.settrace`. A statement is recorded when the next one begins."""

    def __init__(self, code: CodeType, statements: dict[int, _Statement]) -> None:
        self.executed_lines: dict[int, ExecutedLine] = {}
        self._code = code
        self._statements = statements
        self._current: _Statement | None = None

    def handle_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        return self._handle_event if frame.f_code is self._code else None

    def _handle_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        following = self._statements.get(frame.f_lineno) if event == "line" else None
        if self._current and event == "return" and argument is not None:
            self._record(self._current, argument)
        elif self._current and following is not self._current and event != "exception":
            self._record(self._current, _evaluate_statement(self._current, following, frame))
        self._current = following
        return self._handle_event

    def _record(self, statement: _Statement, value: object) -> None:
        number = statement.lines.start
        previous = self.executed_lines.get(number)
        execution_count = previous.execution_count + 1 if previous else 1
        self.executed_lines[number] = ExecutedLine(
            number, statement.text, _to_display_value(value), execution_count
        )


def _evaluate_statement(
    statement: _Statement, following: _Statement | None, frame: FrameType
) -> object:
    """Return what the finished `statement` assigned, or whether its condition held, or None."""
    if statement.body_lines:
        return following is not None and following.lines.start in statement.body_lines
    if statement.target_expression:
        with suppress(Exception):
            return eval(statement.target_expression, frame.f_globals, frame.f_locals)
    return None


def _to_display_value(value: Any) -> Any:
    """Return a copy of a number, a bool or a short sequence of them, and None for other values."""
    if isinstance(value, np.ndarray | np.generic):
        is_small = value.ndim <= 1 and value.size <= MAX_DISPLAYED_ITEMS
        value = value.tolist() if is_small else None
    if isinstance(value, list | tuple) and len(value) <= MAX_DISPLAYED_ITEMS:
        items = tuple(map(_to_display_value, value))
        return items if all(isinstance(item, int | float) for item in items) else None
    return value if isinstance(value, int | float) else None


@lru_cache(maxsize=8)
def _parse_statements(source: str) -> dict[int, _Statement]:
    """Map each line number of `source` to the innermost statement on that line."""
    source_lines = source.split("\n")
    statements = {}
    for node in ast.walk(ast.parse(source)):  # it visits outer statements first
        if isinstance(node, ast.stmt):
            statement = _describe_statement(node, source_lines)
            statements.update(dict.fromkeys(statement.lines, statement))
    return statements


def _describe_statement(node: ast.stmt, source_lines: list[str]) -> _Statement:
    body = getattr(node, "body", None)
    last_line = max(node.lineno, body[0].lineno - 1) if body else node.end_lineno or node.lineno
    lines = range(node.lineno, last_line + 1)
    text = " ".join(source_lines[number - 1].partition("  #")[0].strip() for number in lines)
    body_lines = range(0)
    if body and isinstance(node, ast.If | ast.While):
        body_lines = range(body[0].lineno, body[-1].end_lineno + 1)
    return _Statement(lines, text, _compile_target(node), body_lines)


def _compile_target(node: ast.stmt) -> CodeType | None:
    """Return an expression that reads the target of `node`, unless that would repeat a call."""
    target = node.targets[0] if hasattr(node, "targets") else getattr(node, "target", None)
    if target is None or any(isinstance(child, ast.Call) for child in ast.walk(target)):
        return None
    return compile(ast.unparse(target), "", "eval")
