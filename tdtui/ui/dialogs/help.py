"""The help dialogs: a screen's keys, the meaning of what it shows, and a summary of the world."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from tdtui.render.cell import ARROW_BEST, ARROW_FAIR, ARROW_NEAR_BEST, ARROWS, ASCII_ARROWS
from tdtui.render.table import GREEDY_MARKER
from tdtui.render.text import Line, fit_block, join_blocks, wrap_parts
from tdtui.render.value_table import UNAVAILABLE_SYMBOL
from tdtui.ui.bindings import BINDINGS_BY_HELP_SECTION
from tdtui.ui.dialogs.base import Dialog, ScrollPane
from tdtui.ui.widgets.bars import KeyHint
from tdtui.ui.widgets.base import DataT, LinesWidget
from tdtui.world.moves import MOVE_NAMES

MIN_TWO_COLUMN_WIDTH = 70
FIRST_PAGE_HEIGHT = 21  # the rows that the dialog shows in a terminal of 80×24

BASIC_KEYS = {
    "space": "make one update, and show its arithmetic",
    "b": "go back one update",
    "r": "learn for a batch of episodes",
    "arrows": "inspect a cell: its Q values, beside the exact ones",
    "enter": "set the inspected cell's values, as an exercise gives them",
    "d": "drive: the arrows choose the action, and then SARSA's a′",
    "a": "switch between two algorithms, such as Q-learning and SARSA",
    "s": "change α, γ, ε and the other settings",
    "x": "start this run again, to try the new settings from the beginning",
    "c": "compare algorithms or settings over many seeds",
}
_EXERCISE_HELP = (
    "Set α and γ with the s key. The agent's cell is s: enter sets its values. Move to s′ and set "
    "those too. Then press d, the action's arrow and, for SARSA, the arrow of a′."
)
_TABLE_KEYS = {
    "arrows": "inspect a state: its Q values, beside the exact ones",
    "enter": "set the inspected state's values, as an exercise gives them",
    "d": "drive: arrows and enter, or a digit, choose a, and then SARSA's a′",
}
_TABLE_EXERCISE_HELP = (
    "Set α and γ with the s key. Enter sets the values of the agent's state; move to s′ and set "
    "those too. Then press d, the action's number and, for SARSA, the number of a′."
)
_PANELS_HELP = """\
Returns: a bar is the mean of several episodes, and ▼ is the worst of them.
The bars on the right are single episodes. ↓ and ↑ are beyond the axis.
History: a value over time, and then its exact value as a last bar.
Error: the mean of |Q − exact|.
Greedy value: the expected discounted return if the agent stopped exploring.
Success rate: how often it would then reach the goal."""
COMPARE_KEYS = {
    "1-9": "add or remove a rule; tab shows the next family of rules",
    "b": "plot by episode, by step, or by a setting: α, ε, q0 and others",
    "m": "plot the next measure, such as the success rate",
    "t": "switch between the grids and the ranked table; ← → scroll them",
    "+ -": "use more or fewer seeds",
    "> <": "use more or fewer episodes",
    "space": "stop running",
    "esc": "return to the lab, where s changes the other settings",
}
_TABLE_COLUMNS_HELP = """\
The first columns describe the final greedy policy, which does not explore.
Greedy value: its expected discounted return, which the agent maximizes.
Success rate: how often it reaches a goal.
Greedy return, return std: its undiscounted return, and its spread.
The last column is the plotted measure during training. ± is a 95% interval.
Rows are ranked by greedy value, or by the success rate while m plots that.
A value far below the others comes from seeds whose greedy policy loops."""


class WorldSummary(NamedTuple):
    """The part of the help that depends on the world."""

    title: str
    description: str
    warnings: Sequence[str]
    has_map: bool = True


class HelpText(LinesWidget[DataT]):
    """The whole text of a help dialog, at whatever height it needs."""

    def _draw_paragraph(self, title: str, text: str, width: int) -> list[Line]:
        """Return a blank line, `title` and `text`, or no lines if `text` is empty."""
        if not text:
            return []
        title_lines = self.wrap_plain_text(title, width, self.palette.title)
        return [[], *title_lines, *self.wrap_plain_text(text, width)]

    def _draw_key(self, key: str, help_text: str) -> Line:
        palette = self.palette
        return [Segment(f"{key:>6} ", palette.key), Segment(palette.transliterate(help_text))]


class CompareHelpText(HelpText[Mapping[str, str]]):
    """The help of the compare screen. Its data is the description of each key."""

    def draw_lines(self, keys: Mapping[str, str], width: int, height: int) -> list[Line]:
        return [
            [Segment("The keys", self.palette.title)],
            *(self._draw_key(key, help_text) for key, help_text in keys.items()),
            *self._draw_paragraph("The table's columns", _TABLE_COLUMNS_HELP, width),
        ]


class LabHelpText(HelpText[WorldSummary]):
    """The help of the lab screen."""

    def draw_lines(self, summary: WorldSummary, width: int, height: int) -> list[Line]:
        palette = self.palette
        lines = self._draw_first_page(summary, width)
        lines += [[] for _ in range(max(1, FIRST_PAGE_HEIGHT - len(lines)))]
        legend = self._draw_grid_legend() if summary.has_map else self._draw_table_legend()
        lines += [
            *self._draw_key_sections(width),
            [],
            [Segment("The grid" if summary.has_map else "The table", palette.title)],
            *wrap_parts(legend, width, Segment("   ")),
            *self._draw_paragraph("The panels", _PANELS_HELP, width),
        ]
        for warning in summary.warnings:
            lines += self.wrap_plain_text(warning, width, palette.warning)
        return lines

    def _draw_first_page(self, summary: WorldSummary, width: int) -> list[Line]:
        keys = BASIC_KEYS if summary.has_map else BASIC_KEYS | _TABLE_KEYS
        exercise_help = _EXERCISE_HELP if summary.has_map else _TABLE_EXERCISE_HELP
        return [
            [Segment("The first ten keys", self.palette.title)],
            *(self._draw_key(key, help_text) for key, help_text in keys.items()),
            *self._draw_paragraph("To work one update by hand", exercise_help, width),
            *self._draw_paragraph(summary.title, summary.description, width),
        ]

    def _draw_key_sections(self, width: int) -> list[Line]:
        view_section = self._draw_key_section("Look")
        view_section.insert(1, self._draw_key("hjkl", "inspect; HJKL move 10 cells"))
        left = [
            line
            for section in ("Learn", "Runs", "Files")
            for line in self._draw_key_section(section)
        ]
        if width < MIN_TWO_COLUMN_WIDTH:
            return left + view_section
        height = max(len(left), len(view_section))
        columns = (left, view_section)
        return join_blocks(*(fit_block(column, width // 2, height) for column in columns))

    def _draw_key_section(self, section: str) -> list[Line]:
        """Return the title of `section`, and its keys that are not on the first page."""
        lines = [[Segment(section, self.palette.title)]]
        for binding in BINDINGS_BY_HELP_SECTION[section]:
            if binding.key_display not in BASIC_KEYS:
                lines.append(self._draw_key(binding.key_display or "", binding.tooltip))
        return lines

    def _draw_grid_legend(self) -> list[Line]:
        palette = self.palette
        arrows = ASCII_ARROWS if palette.ascii_only else ARROWS
        right = MOVE_NAMES.index("right")
        ranked_arrows = [arrows[rank][right] for rank in (ARROW_BEST, ARROW_NEAR_BEST, ARROW_FAIR)]
        entries = (
            ("@", palette.agent, "the agent"),
            ("-4", None, "the cell's V, or best Q"),
            ("→", palette.arrow, "the greedy move"),
            ("━►━", palette.path, "the greedy path from S"),
            ("┄┄", palette.path, "a jump on it"),
            ("-4", palette.updated, "the new value"),
            ("-4", palette.read, "used in the target"),
            ("+", palette.dim, "all moves tie"),
            ("·", palette.dim, "never visited"),
            (" ".join(ranked_arrows), palette.arrow, "best, nearly as good, worse"),
            ("↑1", palette.curve, "the column's wind"),
        )
        return _draw_legend_entries(entries)

    def _draw_table_legend(self) -> list[Line]:
        palette = self.palette
        entries = (
            ("@", palette.agent, "the agent"),
            ("S", palette.dim, "a start state"),
            ("-4", None, "Q of the row's state and the column's action"),
            (GREEDY_MARKER, palette.greedy, "a greedy action"),
            ("-4", palette.updated, "the new value"),
            ("-4", palette.read, "used in the target"),
            (UNAVAILABLE_SYMBOL, palette.dim, "an unavailable action"),
            ("any", palette.greedy, "all actions tie"),
            ("+3", palette.greedy, "3 more actions tie"),
            ("z", palette.key, "switches between every Q, and V with the greedy actions"),
        )
        return _draw_legend_entries(entries)


def _draw_legend_entries(entries: Sequence[tuple[str, Style | None, str]]) -> list[Line]:
    return [[Segment(symbol, style), Segment(f" {label}")] for symbol, style, label in entries]


class HelpPane(ScrollPane):
    """A scrolling container in which space turns the page."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "show_next_page")]

    def action_show_next_page(self) -> None:
        """Scroll by a page after the next layout, so that keys that arrive together all count."""

        def scroll_page() -> None:
            page_height = self.scrollable_content_region.height
            self.scroll_relative(y=page_height, animate=False, immediate=True)

        self.call_after_refresh(scroll_page)


class HelpDialog(Dialog[None]):
    """Shows the help. Any key that does not scroll closes it."""

    WIDGET_KEY_HINTS: ClassVar = [KeyHint("↑ ↓", "scroll")]

    def __init__(self, text: HelpText[Any]) -> None:
        super().__init__("Help")
        self._text = text

    def compose_body(self) -> ComposeResult:
        yield HelpPane(self._text)

    def on_key(self, event: events.Key) -> None:
        active_binding = self.active_bindings.get(event.key)
        if not active_binding or not isinstance(active_binding.node, ScrollPane):
            event.stop()
            self.dismiss()


class LabHelpDialog(HelpDialog):
    """Shows the help of the lab screen, which has several pages."""

    WIDGET_KEY_HINTS: ClassVar = [
        KeyHint("space", "next page: more keys, then the symbols"),
        *HelpDialog.WIDGET_KEY_HINTS,
    ]

    def __init__(self, summary: WorldSummary) -> None:
        super().__init__(LabHelpText(summary))
