"""How keys choose the agent's actions: by direction on a map, and from a list in a table."""

from abc import ABC, abstractmethod
from dataclasses import replace

from tdtui.errors import InputError
from tdtui.lab.commands import Commands
from tdtui.lab.state import Lab
from tdtui.render.presenter import create_presenter
from tdtui.text import pluralize
from tdtui.ui.bindings import KEYPAD_DIGITS
from tdtui.ui.view_state import ViewState
from tdtui.ui.widgets.bars import KeyHint
from tdtui.world.labels import format_action, format_state, list_available_actions
from tdtui.world.moves import MOVE_NAMES, MOVE_OFFSETS, STAY

_DIAGONAL_DIRECTIONS = frozenset(range(MOVE_NAMES.index("up-right"), STAY))


class DrivingKeys(ABC):
    """Interprets the keys that are pressed while the user drives the agent of `lab`."""

    def __init__(self, lab: Lab, view_state: ViewState) -> None:
        self._lab = lab
        self._view_state = view_state

    @abstractmethod
    def build_hints(self) -> list[KeyHint]:
        """Return the key bar's hints for choosing an action."""

    @abstractmethod
    def describe_choice(self) -> str:
        """Return the status line's tip."""

    @abstractmethod
    def handle_arrow(self, commands: Commands, direction: int) -> ViewState:
        """Apply the arrow key for `direction`, and return the new view state."""

    @abstractmethod
    def handle_digit(self, commands: Commands, digit: int) -> None:
        """Take the action of the key `digit`."""

    def handle_enter(self, commands: Commands) -> bool:
        """Take the selected action. Return False if there is no selection."""
        return False


class DirectionKeys(DrivingKeys):
    """The arrows and the keypad move the agent in their directions."""

    @property
    def _directions(self) -> tuple[int, ...]:
        return create_presenter(self._lab.world).directions

    def build_hints(self) -> list[KeyHint]:
        hints = [KeyHint("arrows", "move")]
        if _DIAGONAL_DIRECTIONS.intersection(self._directions):
            hints.append(KeyHint("7 9 1 3", "diagonals"))
        if STAY in self._directions:
            hints.append(KeyHint("5", "stay"))
        return hints

    def describe_choice(self) -> str:
        return "You are driving: the agent learns from the moves that you choose."

    def handle_arrow(self, commands: Commands, direction: int) -> ViewState:
        if direction not in self._directions:
            raise InputError(f"This world has no move {MOVE_NAMES[direction]}.")
        commands.drive_agent(self._directions.index(direction))
        return self._view_state

    def handle_digit(self, commands: Commands, digit: int) -> None:
        self.handle_arrow(commands, KEYPAD_DIGITS.index(digit))


class ActionListKeys(DrivingKeys):
    """The arrows select an available action and enter takes it. A digit takes one by position."""

    def __init__(self, lab: Lab, view_state: ViewState) -> None:
        super().__init__(lab, view_state)
        self._timeline = lab.driven_timeline
        self._world = self._timeline.world
        self._state, self._action = view_state.get_driving_cell(self._timeline)
        self._actions = list_available_actions(self._world.model, self._state)

    def build_hints(self) -> list[KeyHint]:
        digit_count = min(len(self._actions), len(KEYPAD_DIGITS))
        digits = f"1-{digit_count}" if digit_count > 1 else "1"
        return [KeyHint("← →", "select"), KeyHint("enter", "take"), KeyHint(digits, "by number")]

    def describe_choice(self) -> str:
        symbol = "a′" if self._timeline.pending_transition else "a"
        return (
            f"Driving in state {format_state(self._world, self._state)}: enter takes "
            f"{symbol} = {format_action(self._world, self._action)} "
            f"(action {self._actions.index(self._action) + 1} of {len(self._actions)})."
        )

    def handle_arrow(self, commands: Commands, direction: int) -> ViewState:
        offset = sum(MOVE_OFFSETS[direction])  # up acts as left, and down as right
        index = (self._actions.index(self._action) + offset) % len(self._actions)
        return replace(self._view_state, selected_action=self._actions[index])

    def handle_digit(self, commands: Commands, digit: int) -> None:
        if digit > len(self._actions):
            count = pluralize(len(self._actions), "action")
            raise InputError(f"State {format_state(self._world, self._state)} has only {count}.")
        commands.drive_agent(self._actions[digit - 1])

    def handle_enter(self, commands: Commands) -> bool:
        commands.drive_agent(self._action)
        return True


def create_driving_keys(lab: Lab, view_state: ViewState) -> DrivingKeys:
    """Return the keys that suit the actions of the world of `lab`."""
    if create_presenter(lab.world).directions:
        return DirectionKeys(lab, view_state)
    return ActionListKeys(lab, view_state)
