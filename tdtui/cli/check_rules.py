"""`tdtui check RULE.py`: compare rule files with a built-in rule, each in a child process."""

import os
import signal
import sys
import time
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import RenderableType
from rich.text import Text

from tdtui.agent.rules import RULES
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.audit.rule_check import (
    ASSUMES_ZERO_TERMINAL,
    CHECKABLE_RULES,
    ERROR_CAUSE_NAME,
    RuleVerdict,
    check_rule,
    prepare_check,
)
from tdtui.analysis.compare.config import resolve_thread_count
from tdtui.cli import options, output
from tdtui.cli.verdict_table import VERDICT_MARKS, VerdictRow, render_verdict_table
from tdtui.errors import InputError, suggest_choices
from tdtui.files import STANDARD_OUTPUT, check_outputs
from tdtui.render.palette import get_stdout_palette
from tdtui.render.rule_difference import render_difference
from tdtui.signals import exit_on_termination
from tdtui.text import escape_control_characters, to_single_line

TIMEOUT_SECONDS = 6  # for one file, in wall-clock time: it may sleep, or wait for input
POLL_SECONDS = 0.1
RECORD_KEYS = ["file", "ok", "cause", "message"]


class _Job(NamedTuple):
    """The check of one file in a child process."""

    file_index: int
    process: BaseProcess
    deadline: float  # by `time.monotonic`


def run(args: Namespace) -> int:
    """Check the rule files in `args.layout`, and return 0 if all are right, or else 1."""
    files: list[str] = args.layout
    algo = _parse_against_option(args.against)
    if args.set or args.tiles or args.algo or options.get_raw_settings(args) or args.param:
        raise InputError(
            "--set, --tiles, --algo, --param and settings such as --alpha cannot be used with .py "
            "files: the check supplies its own transitions and settings"
        )
    outputs = {"--json": STANDARD_OUTPUT if args.json else None, "--csv": args.csv}
    check_outputs(outputs, {file: Path(file) for file in files})

    verdicts = _check_files(files, algo)
    all_right = all(verdict.is_right for verdict in verdicts)
    rows: list[list[Any]] = [
        [file, verdict.is_right, verdict.cause, verdict.message]
        for file, verdict in zip(files, verdicts, strict=True)
    ]
    if args.csv:
        output.write_csv(args.csv, RECORD_KEYS, rows)
    if args.json:
        records = [
            dict(zip(RECORD_KEYS, row, strict=True), notes=verdict.notes)
            for row, verdict in zip(rows, verdicts, strict=True)
        ]
        output.print_json({"ok": all_right, "against": algo, "rules": records})
    else:
        console = output.create_report_console([args.csv])
        if len(files) == 1:
            report = _render_report(files[0], verdicts[0], algo, console.width)
        else:
            report = _render_summary_table(files, verdicts)
        for renderable in report:
            console.print(renderable)
    return 0 if all_right else 1


def _parse_against_option(raw_name: str | None) -> str:
    algo = (raw_name or "").lower().replace("_", "-")
    if algo in CHECKABLE_RULES:
        return algo
    if algo in RULES:
        reason = "does not learn from sampled steps"
        if RULES[algo].is_sample_based:
            reason = "draws random numbers of its own"
        choices = ", ".join(CHECKABLE_RULES)
        raise InputError(f"--against cannot be {algo}, which {reason}. Choose from: {choices}.")
    if raw_name:
        problem = f"--against must be a rule that can be checked against, not {raw_name!r}"
    else:
        problem = "--against is required with .py files"
    raise InputError(f"{problem}. {suggest_choices(algo, CHECKABLE_RULES)}")


def _check_files(files: list[str], algo: str) -> list[RuleVerdict]:
    """Return the verdict on each of `files`, and show the progress meanwhile."""
    verdicts: dict[int, RuleVerdict] = {}
    with (
        exit_on_termination(),
        output.show_progress("Checking") as on_progress,
        closing(_run_jobs(files, algo)) as results,
    ):
        for file_index, verdict in results:
            verdicts[file_index] = verdict
            on_progress(len(verdicts) / len(files))
    return [verdicts[file_index] for file_index in range(len(files))]


def _run_jobs(files: list[str], algo: str) -> Generator[tuple[int, RuleVerdict], None, None]:
    """Yield each file's index and verdict as its job ends. Closing this kills the other jobs."""
    context: Any = get_context("fork" if sys.platform == "linux" else "spawn")
    max_job_count = 2 * resolve_thread_count(None)
    pending = deque(enumerate(files))
    jobs: dict[Connection, _Job] = {}
    prepare_check(algo)  # fills the cache once, for all the forks
    try:
        while pending or jobs:
            while pending and len(jobs) < max_job_count:
                file_index, file = pending.popleft()
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_check_file_in_child, args=(file, algo, sender))
                process.start()
                sender.close()
                jobs[receiver] = _Job(file_index, process, time.monotonic() + TIMEOUT_SECONDS)
            ready = wait(jobs, POLL_SECONDS)
            for receiver, job in list(jobs.items()):
                if receiver in ready or time.monotonic() > job.deadline:
                    yield job.file_index, _receive_verdict(receiver, is_ready=receiver in ready)
                    job.process.kill()
                    job.process.join()
                    del jobs[receiver]
    finally:
        for job in jobs.values():
            job.process.kill()


def _receive_verdict(receiver: Connection, *, is_ready: bool) -> RuleVerdict:
    """Return a job's verdict, or an error for a timeout or a crash, and close `receiver`."""
    with receiver:
        if not is_ready:
            return RuleVerdict.from_error("it does not seem to end")
        try:
            verdict: RuleVerdict = receiver.recv()
        except EOFError:
            return RuleVerdict.from_error("it crashed Python, or made it exit")
        return verdict


def _check_file_in_child(file: str, algo: str, sender: Connection) -> None:
    if sys.platform != "win32":  # the alarm ends this process even if its parent was killed
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(TIMEOUT_SECONDS + 2)
    for descriptor in range(3):  # the rule's output must not mix with the report
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    try:
        sender.send(check_rule(UserRule.from_file(file), algo))
    except InputError as error:
        sender.send(RuleVerdict.from_error(str(error)))


def _get_status(verdict: RuleVerdict) -> str:
    """Return the key in `VERDICT_MARKS` for `verdict`."""
    if verdict.cause == ERROR_CAUSE_NAME:
        return "unreadable"
    if verdict.cause == ASSUMES_ZERO_TERMINAL.name:
        return "conditional"
    return "right" if verdict.is_right else "wrong"


def _split_message(file: str, verdict: RuleVerdict) -> tuple[str, str]:
    """Return the first line of the verdict's message without the name `file`, and the rest."""
    summary, _, details = verdict.message.partition("\n")
    return summary.removeprefix(f"{file}, "), details


def _render_summary_table(
    files: list[str], verdicts: list[RuleVerdict]
) -> Iterator[RenderableType]:
    palette = get_stdout_palette()
    rows = []
    for file, verdict in zip(files, verdicts, strict=True):
        summary = _split_message(file, verdict)[0] or " ".join(verdict.notes)
        message = palette.transliterate(to_single_line(summary))
        rows.append(VerdictRow(_get_status(verdict), to_single_line(file), message))
    yield render_verdict_table(rows)
    counts = Counter(map(_get_status, verdicts))
    totals = f"{counts['right']:,} of {len(files):,} are right"
    if counts["conditional"]:
        totals += f", {counts['conditional']:,} more only while terminal values are 0"
    if counts["unreadable"]:
        totals += f", and {counts['unreadable']:,} could not be checked"
    yield f"\n{totals}. Check one alone to see its workings."


def _render_report(
    file: str, verdict: RuleVerdict, algo: str, width: int
) -> Iterator[RenderableType]:
    palette = get_stdout_palette()
    status = _get_status(verdict)
    label = RULES[algo].label
    summary, details = _split_message(file, verdict)
    headlines = {
        "right": f"{file} is {label}, on all {prepare_check(algo)} tried.",
        "conditional": f"{file} is {label} only while the values of terminal states are 0.",
        "wrong": f"{file} is not {label}: {summary}",
        "unreadable": f"{file} could not be checked: {summary}",
    }
    mark = VERDICT_MARKS[status]
    headline = palette.transliterate(escape_control_characters(headlines[status]))
    yield Text(f"{mark.symbol} {headline}", mark.style)
    for paragraph in (details, verdict.advice, *(f"Note: {note}" for note in verdict.notes)):
        if paragraph:
            yield Text(palette.transliterate(escape_control_characters(paragraph)))
    if verdict.difference is not None:
        yield from render_difference(verdict.difference, RULES[algo], width, palette)
