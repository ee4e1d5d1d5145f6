"""`tdtui compare`: train many seeds of several algorithms or settings, and report each."""

import json
import math
import re
import sys
import threading
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from copy import copy
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tdtui.agent.setting_spec import parse_number
from tdtui.analysis.metrics import METRICS, RANK_KEYS
from tdtui.cli import options, output
from tdtui.errors import InputError

if TYPE_CHECKING:
    from tdtui.analysis.compare import Result, Variant
    from tdtui.analysis.compare.variants import WorldVariant

DEFAULT_SEEDS = 100
MAX_GRIDS = 24
MAX_TOTAL_STATES = 1 << 22  # summed over all worlds
EXIT_INTERRUPTED = 130
SLOW_START_SECONDS = 2.5
SLOW_START_MESSAGE = "Getting ready: solving the world, and compiling rules at their first use."

# The values of these layout keys are free text, in which a comma is no separator.
_TEXT_KEYS = ("title", "description", "name", "map", "policy")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[{]*[]}])")


class _Outcome(NamedTuple):
    results: list["Result"]  # partial or empty if it was interrupted
    is_interrupted: bool


class _SeedCounts(NamedTuple):
    default: int
    by_max_episodes: dict[int, int]


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `tdtui compare` to `parser`."""
    parser.epilog = (
        "Any setting but --seed takes a list with commas, such as --alpha 0.1,0.3,0.5, and so does "
        "--set. Every combination is run, in each layout. --algo is q-learning,sarsa unless given. "
        "--seed is the first seed. A setting can have a list for each rule, such as "
        "--alpha sarsa:0.1,0.2,q-learning:0.5."
    )
    *other_metrics, last_metric = METRICS
    measure_help = f"what to plot: {', '.join(other_metrics)} or {last_metric}"
    rank_help = f"sort by this, best first: {', '.join(RANK_KEYS)} (a sweep uses the first)"
    seeds_help = (
        f"runs of each variant (default {DEFAULT_SEEDS}); "
        "32,100:1000 means 32, but 1000 for variants of up to 100 episodes"
    )

    options.add_layout_arguments(parser, nargs="+")
    add = parser.add_argument
    add("--seeds", metavar="N", type=_parse_seeds, default=str(DEFAULT_SEEDS), help=seeds_help)
    add("--steps", metavar="N", type=int, help="stop each run after N steps, not episodes")
    add("--measure", metavar="NAME", default="", help=measure_help)
    add("--by", metavar="NAME", default="", help="against what: episode, step or a swept setting")
    add("--rank", metavar="KEY", type=_normalize_key, choices=RANK_KEYS, help=rank_help)
    add("--errors", action="store_true", help="also print start values, errors and greedy paths")
    add("--grids", action="store_true", help="draw each variant's values in place of the plot")
    add("--threads", metavar="N", type=int, help="default: TDTUI_THREADS, or one for each core")
    options.add_exact_option(parser)
    add("--json", action="store_true", help="print the results as JSON")
    add("--csv", metavar="FILE", type=Path, help="write a row of results for each variant")
    add("--curves", metavar="FILE", type=Path, help="write the mean learning curves as CSV")
    options.add_figure_option(parser)
    options.add_initial_table_option(parser)
    options.add_setting_options(parser)


def _parse_seeds(text: str) -> _SeedCounts:
    """Parse the argument of --seeds: a count, followed by any number of `,EPISODES:COUNT`."""
    default, *items = text.split(",")
    pairs = (item.split(":") for item in items)
    try:
        return _SeedCounts(int(default), {int(limit): int(count) for limit, count in pairs})
    except ValueError:
        raise ArgumentTypeError(
            f"expected a whole number, or N,EPISODES:N as in 32,100:1000, not {text!r}"
        ) from None


def _normalize_key(text: str) -> str:
    """Return `text` spelled like a JSON key, so that `success-rate` is `success_rate`."""
    return text.strip().lower().replace("-", "_")


def run(args: Namespace) -> int:
    """Run the comparison, print and write its results, and return the exit status."""
    from tdtui.analysis.compare import build_variants
    from tdtui.cli.comparison_report import ComparisonReport

    choices = _parse_choices(args)
    worlds = _load_worlds(args)
    options.print_world_notes(world for world, _ in worlds)
    variants = options.apply_initial_tables(args, build_variants(worlds, choices))
    _validate_options(args, variants)

    results, is_interrupted = _run_with_progress(variants, args)
    finished = [
        (variant, result)
        for variant, result in zip(variants, results, strict=False)
        if result.seeds
    ]
    if is_interrupted:
        output.print_message(
            "Stopped. These are the seeds that had finished." if finished else "Stopped."
        )
    if finished:
        report = ComparisonReport(args, finished, requested_keys=list(choices))
        try:
            report.write_files()
        finally:  # the results are printed even if a file cannot be written
            if args.json:
                report.print_json(is_interrupted)
            else:
                report.print_text()
    return EXIT_INTERRUPTED if is_interrupted else 0


def _parse_choices(args: Namespace) -> dict[str, object]:
    """Return the values of each setting on the command line, as `build_variants` takes them."""
    choices: dict[str, object] = {}
    if args.algo is not None:
        choices["algo"] = _split_list("algo", args.algo)
    for key, text in (options.get_raw_settings(args) | options.get_raw_params(args)).items():
        choices[key] = _parse_setting_values(key, text)
    return choices


def _parse_setting_values(key: str, text: str) -> list[Any] | dict[str, list[Any]]:
    """Parse `text` as a list (`0.1,0.2`) or as a list for each rule (`td:0.1,0.2,sarsa:0.5`)."""
    items = _split_list(key, text)
    if ":" not in text:
        return list(map(parse_number, items))
    values_by_algo: dict[str, list[Any]] = {}
    algo = ""
    for item in items:
        prefix, _, value = item.rpartition(":")
        algo = prefix.strip() or algo
        if not algo:
            raise InputError(
                f"{key} {text} has no rule for {value}: start each list with its rule, "
                "as in sarsa:0.1,0.2,q-learning:0.5"
            )
        values_by_algo.setdefault(algo, []).append(parse_number(value.strip()))
    return values_by_algo


def _split_list(key: str, text: str) -> list[str]:
    """Split `text` at the commas outside brackets."""
    items = [item.strip() for item in _COMMA_OUTSIDE_BRACKETS.split(text) if item.strip()]
    # A leading zero suggests a thousands separator (1,000) or a decimal comma (0,05).
    if any(item.isdecimal() and len(item) > 1 and item.startswith("0") for item in items):
        raise InputError(f"commas separate values, so {key} {text} is unclear: write 1000 or 0.05")
    return items


def _load_worlds(args: Namespace) -> list["WorldVariant"]:
    """Load each layout with each combination of the values of --set."""
    from tdtui.analysis.compare.variants import WorldVariant, validate_variant_count

    layouts = list(dict.fromkeys(args.layout))
    assignment_lists = [_expand_assignment(assignment) for assignment in args.set]
    validate_variant_count(len(layouts) * math.prod(map(len, assignment_lists)))
    worlds: list[WorldVariant] = []
    state_count = 0
    for layout, *assignments in product(layouts, *assignment_lists):
        world_args = copy(args)
        world_args.set = assignments
        world = options.load_world(layout, world_args)
        state_count += world.model.states
        if state_count > MAX_TOTAL_STATES:
            raise InputError(
                f"the worlds of a comparison may have {MAX_TOTAL_STATES:,} states in all, "
                f"but the first {len(worlds) + 1:,} have {state_count:,}"
            )
        swept_values = {"layout": layout} if len(layouts) > 1 else {}
        swept_values |= _parse_swept_overrides(assignments, assignment_lists)
        worlds.append(WorldVariant(world, swept_values))
    return worlds


def _expand_assignment(assignment: str) -> list[str]:
    """Expand the --set argument `KEY=A,B` into `KEY=A` and `KEY=B`."""
    from tdtui.world.overrides import parse_overrides

    ((key, value),) = parse_overrides([assignment]).items()
    # A list is no valid TOML value, so it is parsed as an unquoted string.
    is_unquoted = isinstance(value, str) and len(value) > 1 and assignment.rstrip().endswith(value)
    if not is_unquoted or key.rpartition(".")[2] in _TEXT_KEYS:
        return [assignment]
    return [f"{key}={item}" for item in dict.fromkeys(_split_list(key, value))]


def _parse_swept_overrides(
    assignments: list[str], assignment_lists: list[list[str]]
) -> dict[str, Any]:
    """Return the values, as scalars, of those `assignments` whose list has alternatives."""
    from tdtui.world.overrides import parse_overrides

    swept_assignments = (
        assignment
        for assignment, alternatives in zip(assignments, assignment_lists, strict=True)
        if len(alternatives) > 1
    )
    return {
        key: value if isinstance(value, str | int | float) else json.dumps(value)
        for key, value in parse_overrides(swept_assignments).items()
    }


def _validate_options(args: Namespace, variants: list["Variant"]) -> None:
    """Reject, before training, the options that would fail or overwrite an input after it."""
    if args.steps is not None and (args.episodes or args.sweeps):
        raise InputError(f"--steps {args.steps} cannot be combined with --episodes or --sweeps")
    if args.steps is not None and args.seeds.by_max_episodes:
        raise InputError(f"--steps {args.steps} cannot be combined with --seeds by episode count")
    if args.episodes and not any(variant.settings.rule.is_sample_based for variant in variants):
        raise InputError(
            f"--episodes {args.episodes} does not apply to dynamic programming: give --sweeps"
        )
    if args.grids:
        _validate_grids(variants)
    _validate_rank_key(args, variants)
    options.validate_figure_path(args.figure)
    output_paths = {"--csv": args.csv, "--curves": args.curves, "--figure": args.figure}
    options.validate_output_paths(args, (variant.world for variant in variants), output_paths)


def _validate_grids(variants: list["Variant"]) -> None:
    """Raise `InputError` unless --grids can draw the values of `variants` together."""
    from tdtui.world.model import World

    if len(variants) > MAX_GRIDS:
        raise InputError(f"--grids draws up to {MAX_GRIDS} variants, not {len(variants):,}")
    first_world = variants[0].world
    for world in dict.fromkeys(variant.world for variant in variants):
        have_maps = isinstance(first_world, World) and isinstance(world, World)
        if not have_maps and world is not first_world:
            raise InputError(
                "--grids takes worlds that have a map, or a single world that has none, "
                f"not {first_world.name} and {world.name}"
            )


def _validate_rank_key(args: Namespace, variants: list["Variant"]) -> None:
    """Raise `InputError` if no variant will have the statistic that --rank names."""
    from tdtui.analysis.greedy.evaluation import has_goal

    key = args.rank or ""
    are_policies_fixed = all(variant.settings.rule.evaluates_fixed_policy for variant in variants)
    if key.startswith(("greedy_", "success_", "path_")) and are_policies_fixed:
        raise InputError(f"--rank {key} needs a rule that learns a policy. Try --rank overall.")
    if key == "success_rate" and not any(has_goal(variant.world.model) for variant in variants):
        raise InputError(f"--rank {key} needs a world with a goal. Try --rank greedy_value.")
    if key in ("start_value", "path_error", "error") and args.exact is False:
        raise InputError(f"--rank {key} needs the exact values, so it cannot go with --no-exact")


def _run_with_progress(variants: list["Variant"], args: Namespace) -> _Outcome:
    """Run the comparison under a progress bar, until it finishes or Ctrl+C interrupts it."""
    from tdtui.analysis.compare import ComparisonSpec, run_comparison

    worlds = (variant.world for variant in variants)
    largest_world = max(worlds, key=lambda world: world.model.states)
    partial_results: list[Result] = []
    slow_start_timer = threading.Timer(
        SLOW_START_SECONDS, output.print_message, [SLOW_START_MESSAGE]
    )
    try:
        if sys.stderr.isatty():
            slow_start_timer.start()
        with output.show_progress("comparing") as update_progress_bar:

            def record_progress(fraction: float, results: list["Result"]) -> None:
                partial_results[:] = results
                if fraction > 0:
                    slow_start_timer.cancel()
                update_progress_bar(fraction)

            results = run_comparison(
                variants,
                args.seeds.default,
                ComparisonSpec(measure=args.measure, by=args.by, steps=args.steps),
                threads=args.threads,
                exact=options.should_solve_exactly(largest_world, args),
                on_progress=record_progress,
                seeds_by_max_episodes=args.seeds.by_max_episodes,
            )
            return _Outcome(results, is_interrupted=False)
    except KeyboardInterrupt:
        return _Outcome(partial_results, is_interrupted=True)
    finally:
        slow_start_timer.cancel()
