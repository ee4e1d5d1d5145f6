"""The dialog that lists recent updates."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import OptionList

from tdtui.agent.step_record import StepRecord, Update
from tdtui.mdp import FELL, GOAL
from tdtui.render.equations import ACTION_CHOICE_LABELS
from tdtui.render.numbers import format_number
from tdtui.render.presenter import create_presenter
from tdtui.ui.dialogs.base import ChoiceList, Dialog
from tdtui.ui.widgets.bars import KeyHint
from tdtui.world.labels import format_action, format_state, pad_label
from tdtui.world.model import Environment

_VALUE_CHANGE_WIDTH = 17
_MAX_LABEL_WIDTH = 10
_CHOICE_WIDTH = max(map(len, ACTION_CHOICE_LABELS.values()))


class UpdateLogDialog(Dialog[StepRecord]):
    """Lists updates, the latest first. Its result is the update to go back to."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,t", "dismiss")]
    WIDGET_KEY_HINTS: ClassVar = [
        KeyHint("↑ ↓", "scroll"),
        KeyHint("enter", "go back to this update"),
    ]

    def __init__(self, updates: Sequence[StepRecord], world: Environment) -> None:
        """Create the dialog for `updates`, which are in chronological order."""
        super().__init__("Recent updates, the latest first: old value → new value")
        self._updates = updates[::-1]
        self._world = world
        self._state_width = _measure_labels(format_state(world, update.state) for update in updates)
        self._action_width = _measure_labels(
            format_action(world, update.action) for update in updates if isinstance(update, Update)
        )

    def compose_body(self) -> ComposeResult:
        rows = [self.palette.transliterate(self._format_row(update)) for update in self._updates]
        yield ChoiceList(*map(Content, rows), compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._updates[event.option_index])

    def _format_row(self, update: StepRecord) -> str:
        world = self._world
        number_width = len(f"{self._updates[0].step_number:,}")
        state = pad_label(format_state(world, update.state), self._state_width)
        prefix = f"{update.step_number:>{number_width},} {state}"
        change = _format_value_change(update)
        if not isinstance(update, Update):
            return f"{prefix} sweep {update.episode:<7,}{change}"

        action = pad_label(format_action(world, update.action), self._action_width)
        choice = ACTION_CHOICE_LABELS[update.transition.choice_kind]
        reward = format_number(update.reward, 5)
        outcome = _describe_outcome(update, world)
        return f"{prefix} {action} {choice:<{_CHOICE_WIDTH}} r = {reward:<5}{change} {outcome}"


def _measure_labels(labels: Iterable[str]) -> int:
    """Return the width of a column for `labels`."""
    return min(_MAX_LABEL_WIDTH, max(map(cell_len, labels), default=0))


def _format_value_change(update: StepRecord) -> str:
    backup = update.main_backup
    if not backup:
        return " " * _VALUE_CHANGE_WIDTH
    return f"{format_number(backup.old):>7} → {format_number(backup.new):<7}"


def _describe_outcome(update: Update, world: Environment) -> str:
    events = update.info["events"]
    landed_tile = create_presenter(world).get_tile(update.info["landed"])
    if landed_tile is None and update.terminated:
        return "end"
    if landed_tile and events & FELL:
        return "end" if landed_tile.kind == "other" else "fell"
    if events & GOAL:
        return "goal"
    return "step limit" if update.truncated else ""
