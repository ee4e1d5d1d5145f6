"""`tdtui train`: train one run without the lab, and report on it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tdtui.agent.settings import Settings
from tdtui.cli import options, output
from tdtui.errors import InputError

FIGURE_VIEWS = ("value", "visits", "error")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `tdtui train` to `parser`."""
    options.add_layout_arguments(parser)
    options.add_initial_table_option(parser)
    options.add_setting_options(parser)
    parser.add_argument("--steps", type=int, metavar="N", help="stop after N steps, not episodes")
    options.add_exact_option(parser)
    group = parser.add_argument_group("output (a FILE of - is standard output)")
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    for option, content in (
        ("--returns", "each episode's return and steps, as CSV"),
        ("--table", "the learned table, as .csv or .npy"),
        ("--visits", "how often each entry of the table was visited, as .csv or .npy"),
        ("--trace", "each update, as the CSV that `tdtui audit` reads"),
    ):
        group.add_argument(option, type=Path, metavar="FILE", help=f"write {content}")
    options.add_figure_option(parser)
    parser.add_argument(
        "--view", choices=FIGURE_VIEWS, help="what --figure draws for each state (default: value)"
    )


def run(args: Namespace) -> int:
    """Train, write the requested files, print the report, and return the exit status."""
    from tdtui.analysis import export, run_report
    from tdtui.cli import training_report

    overrides = options.parse_setting_options(args)
    world = options.load_world(args.layout, args)
    options.print_world_notes([world])
    settings = options.apply_initial_table(args, world, world.settings.with_changes(overrides))
    _validate_duration(args, settings)
    _validate_figure_options(args)
    for path in filter(None, (args.table, args.visits)):
        export.validate_table_path(path)
    output_paths = {
        "--returns": args.returns,
        "--table": args.table,
        "--visits": args.visits,
        "--trace": args.trace,
        "--figure": args.figure,
    }
    options.validate_output_paths(args, [world], output_paths)

    with output.show_progress("learning") as progress:
        learner, curve = export.train_and_export(
            world,
            settings,
            step_count=args.steps,
            returns_path=args.returns,
            trace_path=args.trace,
            progress=progress,
        )
        report = run_report.report_finished_run(world, learner, curve)
    if args.table:
        export.write_table(args.table, report.world, learner)
    if args.visits:
        export.write_visits(args.visits, report.world, learner)
    try:
        report = run_report.add_greedy_statistics(report)
        if args.view == "error" or options.should_solve_exactly(world, args):
            with output.show_progress("solving exactly (Ctrl+C skips this)") as progress:
                report = run_report.add_exact_values(report, progress)
    except KeyboardInterrupt:
        output.print_message("tdtui: skipped the exact values")

    if args.json:
        output.print_json(training_report.serialize_report(report))
    else:
        change_steps = [step for step, _ in world.model.changes]
        console = output.create_report_console(output_paths.values())
        training_report.print_report(report, change_steps, console)
    if args.view == "error" and report.exact is None:
        output.print_message(f"tdtui: {args.figure} was not written, since it needs those values")
    elif args.figure:
        training_report.write_figure(args.figure, report, args.view or "value")
    return 0


def _validate_figure_options(args: Namespace) -> None:
    """Raise `InputError` unless --figure and --view suit each other."""
    if args.view and not args.figure:
        raise InputError(f"--view {args.view} needs --figure FILE")
    if args.view == "error" and args.exact is False:
        raise InputError("--view error needs the exact values, so it cannot go with --no-exact")
    options.validate_figure_path(args.figure)


def _validate_duration(args: Namespace, settings: Settings) -> None:
    """Raise `InputError` unless --steps, --episodes and --sweeps suit each other and the rule."""
    from tdtui.agent.training import UNLIMITED

    if args.steps is not None:
        if args.episodes or args.sweeps:
            raise InputError("--steps cannot be combined with --episodes or --sweeps")
        if not 0 <= args.steps < UNLIMITED:
            raise InputError(
                f"--steps must be a whole number from 0 to {UNLIMITED - 1:,}, not {args.steps}"
            )
    if args.episodes and not settings.rule.is_sample_based:
        raise InputError(f"{settings.algo} makes sweeps, not episodes: give --sweeps")
