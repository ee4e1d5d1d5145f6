"""The compare screen, which shows several algorithms over many seeds."""

from dataclasses import replace
from typing import ClassVar, NamedTuple

from rich.segment import Segment
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from tdtui.agent.rule import CONTROL, FAMILIES
from tdtui.agent.settings import get_setting
from tdtui.agent.sweeps import IN_PLACE
from tdtui.analysis.compare import Result
from tdtui.analysis.compare.config import TIME_AXES
from tdtui.lab.comparison import Comparison
from tdtui.lab.controller import Controller
from tdtui.lab.workers import WorkerKind
from tdtui.render.comparison_view import render_comparison_view, render_ranking_view
from tdtui.render.summary import format_active_settings
from tdtui.render.text import Line, wrap_parts
from tdtui.text import pluralize
from tdtui.ui.rule_pages import OVERFLOW_KEYS, get_rule_page, get_rules_by_key
from tdtui.ui.screens.base import BaseScreen
from tdtui.ui.widgets.bars import (
    KeyBar,
    KeyHint,
    ProgressLine,
    StatusLine,
    Title,
    TitleBar,
    build_key_hints,
)
from tdtui.ui.widgets.base import LinesWidget

MIN_WIDTH_FOR_FULL_LABELS = 140  # on the page of control rules, which has the most entries
MIN_WIDTH_FOR_PAGE_NAME = 80
REQUIRED_KEY_HINTS = (KeyHint("esc", "back"), KeyHint("?", "help"))


class ResultsData(NamedTuple):
    """The input of `ResultsView`."""

    comparison: Comparison
    results: list[Result]
    first_panel: int  # or the first row of the table
    shows_table: bool


class ResultsView(LinesWidget[ResultsData]):
    """Shows a panel for each rule or the ranked table, and the learning curves."""

    def draw_lines(self, data: ResultsData, width: int, height: int) -> list[Line]:
        if data.shows_table and data.results and all(result.seeds for result in data.results):
            return render_ranking_view(data.results, data.first_panel, width, height, self.palette)
        world = data.comparison.world
        labels = [rule.label for rule in data.comparison.rules]
        return render_comparison_view(
            world, labels, data.results, data.first_panel, width, height, self.palette
        )


class RuleChoicesData(NamedTuple):
    """The input of `RuleChoices`."""

    comparison: Comparison
    page: str


class RuleChoices(LinesWidget[RuleChoicesData]):
    """Lists the rules of one page with their shortcut keys, and highlights the selected ones."""

    def draw_lines(self, data: RuleChoicesData, width: int, height: int) -> list[Line]:
        comparison, page = data
        palette = self.palette
        parts = []
        if page != CONTROL and width >= MIN_WIDTH_FOR_PAGE_NAME:
            parts.append([Segment(f"{page}:", palette.label)])
        use_short_labels = page == CONTROL and width < MIN_WIDTH_FOR_FULL_LABELS
        for key, rule in get_rules_by_key(page, comparison.settings.rules).items():
            label = rule.short_label if use_short_labels else rule.label
            style = palette.selected if rule.name in comparison.algos else palette.muted
            parts.append([Segment(palette.transliterate(f"{key} {label}"), style)])
        return wrap_parts(parts, width, Segment(" "))[:1]


class CompareScreen(BaseScreen):
    """Runs a `Comparison` in a child process, and restarts it whenever a key changes it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "toggle_rule('1')", "rules", key_display="1-9"),
        *(Binding(key, f"toggle_rule('{key}')") for key in f"234567890{OVERFLOW_KEYS}"),
        Binding("tab,A", "show_next_page", "more", key_display="tab"),
        Binding("m", "select_next_metric", "measure"),
        Binding("b", "select_next_axis", "x axis"),
        Binding("t", "toggle_table", "table"),
        Binding("+,=", "shift_seed_count(1)", "seeds", key_display="+ -"),
        Binding("-", "shift_seed_count(-1)"),
        Binding(">", "scale_run_length(2)", "length", key_display="> <"),
        Binding("<", "scale_run_length(0.5)"),
        Binding("right,l", "rotate_panels(1)"),
        Binding("left,h", "rotate_panels(-1)"),
        Binding("space", "stop_comparison"),
        Binding("escape,q,c", "dismiss"),
        Binding("?,f1", "show_help"),
    ]

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self._comparison = Comparison.from_lab(self.lab)
        self._results: list[Result] = []
        self._progress: float | None = None  # None unless a comparison is running
        self._first_panel = 0
        self._shows_table = False
        self._page = get_rule_page(self.lab.timeline.settings.rule)

    def compose(self) -> ComposeResult:
        yield TitleBar()
        yield ResultsView(id="body")
        hints = [hint._replace(is_required=False) for hint in build_key_hints(self.BINDINGS)]
        key_bar = KeyBar([*hints, *REQUIRED_KEY_HINTS])
        yield Vertical(RuleChoices(), StatusLine(), key_bar, id="footer")

    def on_mount(self) -> None:
        self._start_comparison(self._comparison)
        self.update_widgets()

    def on_unmount(self) -> None:
        self.stop_background_work()

    def stop_background_work(self) -> None:
        self.controller.worker_pool.stop(WorkerKind.COMPARISON)

    def update_widgets(self) -> None:
        comparison = self._comparison
        settings = _format_shared_settings(comparison)
        size = _format_comparison_size(comparison, self._results)
        self.query_one(TitleBar).set_data(Title("Compare", comparison.world.title, size, settings))
        results_data = ResultsData(comparison, self._results, self._first_panel, self._shows_table)
        self.query_one(ResultsView).set_data(results_data)
        self.query_one(RuleChoices).set_data(RuleChoicesData(comparison, self._page))
        self._update_status_line()

    def _update_status_line(self) -> None:
        notice = self.controller.notice
        status_line = self.query_one(StatusLine)
        status_line.display = self._progress is not None or bool(notice)
        if notice:
            status_line.set_data([notice])
        elif self._progress:
            status_line.set_data(ProgressLine("running", self._progress, "space"))
        else:
            label = "starting; a rule's first use compiles it"
            status_line.set_data(ProgressLine(label, None, "space"))

    def _start_comparison(self, comparison: Comparison) -> None:
        async def run_comparison() -> None:
            with self.controller.catch_user_errors():
                await comparison.run(self.controller.worker_pool, self._set_results)
            self._set_results(None, self._results)

        self.action_stop_comparison()
        self._comparison = comparison
        self._set_results(0.0, [])
        self.run_worker(run_comparison, exclusive=True)  # type: ignore[arg-type]

    def _restart_if_changed(self, comparison: Comparison) -> None:
        if comparison != self._comparison:
            self._start_comparison(comparison)

    def _set_results(self, progress: float | None, results: list[Result]) -> None:
        self._progress = progress
        self._results = results
        self.controller.schedule_refresh()

    def action_toggle_rule(self, key: str) -> None:
        if rule := get_rules_by_key(self._page, self._comparison.settings.rules).get(key):
            self._restart_if_changed(self._comparison.with_algo_toggled(rule.name))

    def action_show_next_page(self) -> None:
        self._page = FAMILIES[(FAMILIES.index(self._page) + 1) % len(FAMILIES)]

    def action_select_next_metric(self) -> None:
        self._restart_if_changed(self._comparison.with_next_metric())

    def action_select_next_axis(self) -> None:
        self._restart_if_changed(self._comparison.with_next_axis())
        self._set_table_visible(self._comparison.axis not in TIME_AXES)

    def action_toggle_table(self) -> None:
        self._set_table_visible(not self._shows_table)

    def _set_table_visible(self, is_visible: bool) -> None:
        self._shows_table = is_visible
        self._first_panel = 0

    def action_shift_seed_count(self, offset: int) -> None:
        self._restart_if_changed(self._comparison.with_seed_count_shifted(offset))

    def action_scale_run_length(self, factor: float) -> None:
        self._restart_if_changed(self._comparison.with_length_scaled(factor))

    def action_rotate_panels(self, offset: int) -> None:
        self._first_panel += offset

    def action_show_help(self) -> None:
        from tdtui.ui.dialogs.help import COMPARE_KEYS, CompareHelpText, HelpDialog

        self.app.push_screen(HelpDialog(CompareHelpText(COMPARE_KEYS)))

    def action_stop_comparison(self) -> None:
        self.workers.cancel_node(self)
        if self._progress is not None:
            self.stop_background_work()
        self._progress = None


def _format_shared_settings(comparison: Comparison) -> list[tuple[str, str]]:
    """Return the symbols and values of the settings, except those that differ between runs."""
    rule = comparison.rules[0]
    # All dynamic programming rules share `IN_PLACE`.
    omitted_settings = {get_setting("seed"), *rule.settings} - {IN_PLACE}
    if comparison.axis not in TIME_AXES:
        omitted_settings.add(get_setting(comparison.axis))
    settings = replace(comparison.settings, algo=rule.name)
    pairs = format_active_settings(settings, settings.epsilon)
    return [pair for setting, pair in pairs.items() if setting not in omitted_settings]


def _format_comparison_size(comparison: Comparison, results: list[Result]) -> str:
    """Return a text such as "30 of 1,000 seeds × 500 episodes" or "up to 1,000 sweeps"."""
    rule = comparison.rules[0]
    settings = replace(comparison.settings, algo=rule.name)
    length = pluralize(settings.training_length, rule.episode_noun)
    if not rule.is_sample_based:
        return f"up to {length}"
    if results and (steps := results[0].spec.steps):
        length = pluralize(steps, rule.step_noun)
    seeds = pluralize(comparison.seed_count, "seed")
    finished_seed_count = min((result.seeds for result in results), default=0)
    if finished_seed_count < comparison.seed_count:
        seeds = f"{finished_seed_count:,} of {seeds}"
    return f"{seeds} × {length}"
