"""`tdtui audit`: confirm the log of a user's learner, or show its first wrong update."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tdtui.agent.settings import Settings
from tdtui.cli import options, output
from tdtui.errors import InputError
from tdtui.files import STANDARD_OUTPUT, check_outputs

if TYPE_CHECKING:
    from tdtui.analysis.audit.verdict import Verdict
    from tdtui.world.model import Environment

MAX_REPORT_WIDTH = 100
CSV_COLUMNS = ["file", "verdict", "ok", "line", "cause", "updates", "wrong", "message", "warnings"]
AUDITED_SETTINGS = (
    "alpha",
    "gamma",
    "q0",
    "alpha_schedule",
    "alpha_power",
    "epsilon",
    "epsilon_schedule",
    "epsilon_decay",
    "epsilon_min",
    "exploration",
    "temperature",
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `tdtui audit` to `parser`."""
    parser.add_argument(
        "traces",
        nargs="+",
        metavar="TRACE.csv",
        type=Path,
        help="a row for each update of Q-learning, SARSA or Expected SARSA, with the columns "
        "episode, state, action, reward, next_state, terminated, truncated, q (the value after "
        "the update) and, if you like, next_action. tdtui.gym.RecordUpdates writes one. "
        "Several files give a table",
    )
    parser.add_argument(
        "--algo", metavar="NAME", help="q-learning (the default), sarsa or expected-sarsa"
    )
    parser.add_argument(
        "--actions", metavar="N", type=int, help="how many there are, if some are never taken"
    )
    parser.add_argument(
        "--masked", action="store_true", help="some states offer only some of the actions"
    )
    parser.add_argument(
        "--layout", help="the assigned world: check the transitions too, and take its settings"
    )
    parser.add_argument("--csv", metavar="FILE", type=Path, help="write a row for each trace")
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    options.add_setting_options(
        parser, AUDITED_SETTINGS, "the settings that your program was meant to use"
    )
    parser.set_defaults(set=[], tiles=[])


def run(args: Namespace) -> int:
    """Audit each trace, and return 0 if all are right, 1 if any is wrong, and otherwise 2."""
    import numpy as np

    from tdtui.analysis.audit.verdict import audit_trace_file
    from tdtui.cli import audit_report

    world = options.load_world(args.layout, args) if args.layout else None
    settings, stated_keys = _resolve_settings(args, world)
    _check_arguments(args, settings, world)
    console = output.create_report_console([args.csv])
    console.width = min(console.width, MAX_REPORT_WIDTH)

    def audit_file(index: int, on_progress: Callable[[float], None]) -> "Verdict":
        return audit_trace_file(
            args.traces[index],
            settings,
            stated_keys=stated_keys,
            action_count=args.actions,
            is_masked=args.masked,
            world=world,
            # Reading a file is about half of the work on it.
            on_progress=lambda fraction: on_progress((index + fraction / 2) / len(args.traces)),
        )

    is_single_file = len(args.traces) == 1
    records = []
    # A diverging program logs infinities, and they pass through the same arithmetic.
    with np.errstate(all="ignore"), output.show_progress("Auditing") as on_progress:
        for index, path in enumerate(args.traces):
            try:
                verdict = audit_file(index, on_progress)
            except InputError as error:
                if is_single_file:
                    raise
                records.append(audit_report.build_unreadable_record(path, error))
            else:
                records.append(audit_report.build_record(path, verdict))
        if args.json:
            report = []
        elif is_single_file:
            report = list(audit_report.render_report(args.traces[0], verdict, console.width))
        else:
            report = list(audit_report.render_summary_table(records))

    if args.csv:
        output.write_csv(args.csv, CSV_COLUMNS, map(_to_csv_row, records))
    all_right = all(record["ok"] for record in records)
    if args.json:
        output.print_json(records[0] if is_single_file else {"ok": all_right, "traces": records})
    for renderable in report:
        console.print(renderable)
    if any(record["verdict"] == "wrong" for record in records):
        return 1
    return 0 if all_right else 2


def _resolve_settings(args: Namespace, world: "Environment | None") -> tuple[Settings, set[str]]:
    """Return the settings, and the keys of those that an option or the layout states."""
    base = Settings() if world is None else world.settings
    overrides = options.parse_setting_options(args)
    defaults = Settings().to_dict()
    layout_keys = {key for key, value in base.to_dict().items() if value != defaults[key]}
    return base.with_changes(overrides), layout_keys.union(overrides)


def _check_arguments(args: Namespace, settings: Settings, world: "Environment | None") -> None:
    """Raise `InputError` if the request cannot be audited, or an output would replace an input."""
    from tdtui.analysis.audit.causes import AUDITABLE_RULES
    from tdtui.analysis.audit.trace import MAX_ACTIONS
    from tdtui.world.model import TableWorld, World

    if settings.algo not in AUDITABLE_RULES:
        raise InputError(
            f"{settings.rule.label} cannot be audited: its updates use more than a row "
            f"of the trace shows. Choose from: {', '.join(AUDITABLE_RULES)}."
        )
    if args.actions is not None and not 1 <= args.actions <= MAX_ACTIONS:
        raise InputError(f"--actions must be from 1 to {MAX_ACTIONS:,}, not {args.actions}")
    inputs: dict[str, Path | None] = {str(path): path for path in args.traces}
    if isinstance(world, World) and world.changes:
        raise InputError(f"--layout must have a fixed map, but the map of {world.name} changes")
    if isinstance(world, World | TableWorld):
        inputs["the layout"] = world.source.path
    check_outputs({"--json": STANDARD_OUTPUT if args.json else None, "--csv": args.csv}, inputs)


def _to_csv_row(record: dict[str, Any]) -> list[Any]:
    cells = record | {"warnings": " ".join(record["warnings"])}
    return [cells[column] for column in CSV_COLUMNS]
