"""The output of `tdtui compare`: text, JSON, CSV files and figures.

The rendering modules are imported on demand, since JSON and CSV need neither Rich nor Matplotlib.
"""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tdtui.analysis.compare import Result, Variant
from tdtui.analysis.compare.export import format_curves_csv, format_summary_csv, serialize_result
from tdtui.analysis.compare.ranking import is_sweep, rank_results, sort_results
from tdtui.cli import output
from tdtui.files import write_atomically
from tdtui.text import to_single_line
from tdtui.world.model import World

if TYPE_CHECKING:
    from rich.console import Console

    from tdtui.render.chart import Chart
    from tdtui.render.grid import Scene

MAX_PLOT_WIDTH = 120
PLOT_HEIGHT = 14
TALL_PLOT_HEIGHT = 22
MIN_TALL_PLOT_SERIES = 5
MAX_SWEEP_TABLE_ROWS = 12  # with --by, a larger sweep lists only the best points


class ComparisonReport:
    """Prints and writes the results of a comparison as the options in `args` request."""

    def __init__(
        self,
        args: Namespace,
        finished: Sequence[tuple[Variant, Result]],
        requested_keys: list[str],
    ) -> None:
        """`requested_keys` are the settings on the command line, which the heading repeats."""
        self._args = args
        self._finished = finished
        self._requested_keys = requested_keys
        self._first_world = finished[0][0].world
        self._results = [result for _, result in finished]
        # The plot keeps the order of the variants, so that --rank changes no color.
        self._exported_results = self._results
        if args.rank:
            self._exported_results = sort_results(self._results, args.rank)
        self._layout_names = ", ".join(dict.fromkeys(result.layout for result in self._results))

    def print_json(self, is_interrupted: bool) -> None:
        """Print the results as one JSON object."""
        output.print_json(
            {
                "world": self._layout_names,
                "interrupted": is_interrupted,
                "by": self._results[0].spec.by,
                "results": [serialize_result(result) for result in self._exported_results],
            }
        )

    def print_text(self) -> None:
        """Print a heading, followed by the grids, or by the plot and the tables."""
        from rich.text import Text

        from tdtui.render.comparison import build_chart, format_common_settings

        console = output.create_report_console([self._args.csv, self._args.curves])
        settings = format_common_settings(self._results, self._requested_keys)
        name = to_single_line(self._layout_names)
        console.print(Text.assemble((name, "bold"), f" · {output.spell_out_symbols(settings)}\n"))
        if not self._args.grids:
            _print_chart(build_chart(self._results), console)
            self._print_tables(console)
        elif isinstance(self._first_world, World):
            self._print_grids(console)
        else:
            self._print_state_values(console)

    def write_files(self) -> None:
        """Write the files that --csv, --curves and --figure name."""
        if self._args.csv:
            _write_text(self._args.csv, format_summary_csv(self._exported_results))
        if self._args.curves:
            _write_text(self._args.curves, format_curves_csv(self._results))
        if self._args.figure:
            self._write_figure(self._args.figure)

    def _write_figure(self, path: Path) -> None:
        from tdtui.render.comparison import build_chart, format_common_settings
        from tdtui.render.figures import render_chart_figure, render_grids_figure

        settings = format_common_settings(self._results, self._requested_keys)
        title = f"{to_single_line(self._layout_names)} · {settings}"
        file_format = path.suffix[1:].lower()
        with write_atomically(path) as file:
            if not self._args.grids:
                file.write(render_chart_figure(build_chart(self._results), title, file_format))
            elif isinstance(self._first_world, World):
                file.write(render_grids_figure(self._build_greedy_scenes(), title, file_format))
            else:
                file.write(self._render_state_value_figure(title, file_format))

    def _render_state_value_figure(self, title: str, file_format: str) -> bytes:
        from tdtui.render.table_figure import render_table_figure
        from tdtui.render.variant_values import build_result_values, build_value_chart

        world = self._first_world
        series = build_value_chart(world, self._results).series
        values = build_result_values(world, self._results[-1])
        heading = f"{title}\nThe greedy actions are those of {series[-1].label}"
        return render_table_figure(world, values, heading, file_format, series=series)

    def _build_greedy_scenes(self) -> list[tuple[str, "Scene"]]:
        from tdtui.render.comparison import format_variant_name
        from tdtui.render.variant_grids import build_greedy_scene

        return [
            (format_variant_name(result), build_greedy_scene(cast(World, variant.world), result))
            for variant, result in self._finished
        ]

    def _print_grids(self, console: "Console") -> None:
        from rich.text import Text

        from tdtui.render.palette import get_stdout_palette
        from tdtui.render.text import to_rich_text
        from tdtui.render.variant_grids import render_variant_grids

        lines = render_variant_grids(
            self._build_greedy_scenes(), console.width, get_stdout_palette()
        )
        console.print(to_rich_text(lines))
        legend = "Each cell has its value and its greedy moves, or a dot if it learned nothing."
        console.print(Text(legend, "dim"))

    def _print_state_values(self, console: "Console") -> None:
        """Plot V by state for every variant, and list the values of the last one."""
        from rich.text import Text

        from tdtui.render.value_table import render_value_table
        from tdtui.render.variant_values import build_result_values, build_value_chart

        world = self._first_world
        chart = build_value_chart(world, self._results)
        _print_chart(chart, console)
        name = Text(output.spell_out_symbols(chart.series[-1].label), "bold")
        values = build_result_values(world, self._results[-1])
        console.print("", name, *render_value_table(world, values, console.width), sep="\n")

    def _print_tables(self, console: "Console") -> None:
        from rich.text import Text

        from tdtui.render.comparison import select_best_results
        from tdtui.render.comparison_tables import build_error_table, build_table, build_table_notes

        results = self._results
        ranking = None
        if self._args.rank or is_sweep(results):
            ranking = rank_results(results, self._args.rank or "")
        notes = build_table_notes(results, ranking, with_errors=self._args.errors)
        if ranking:
            results = ranking.results
            is_long = len(results) > MAX_SWEEP_TABLE_ROWS
            if is_long and self._args.by and results[0].spec.is_by_setting:
                listed = {*select_best_results(results, ranking.key), *ranking.tied}
                results = [result for result in results if result in listed]
                notes.append(
                    "Only marked rows and the best point of each line are listed; --csv has all."
                )
        console.print("", build_table(results, ranking, console.width, output.spell_out_symbols))
        if self._args.errors:
            console.print("", build_error_table(results, console.width, output.spell_out_symbols))
        console.print("", Text(output.spell_out_symbols(" ".join(notes)), "dim"), sep="\n")


def _print_chart(chart: "Chart", console: "Console") -> None:
    from tdtui.render.plot import render_plot

    width = min(console.width, MAX_PLOT_WIDTH)
    height = TALL_PLOT_HEIGHT if len(chart.series) >= MIN_TALL_PLOT_SERIES else PLOT_HEIGHT
    for line in render_plot(chart, width, height, ascii_only=output.is_ascii()):
        line.rstrip()
        console.print(line)


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode(errors="backslashreplace"))
