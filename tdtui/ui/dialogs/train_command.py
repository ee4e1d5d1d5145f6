"""The screen that shows the `tdtui train` command that reproduces a run."""

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult
from textual.screen import ModalScreen

from tdtui.lab.export import wrap_shell_command
from tdtui.render.text import Line
from tdtui.ui.widgets.base import LinesWidget


class TrainCommandText(LinesWidget[list[str]]):
    """Shows a command's arguments, quoted and wrapped for a shell."""

    def draw_lines(self, arguments: list[str], width: int, height: int) -> list[Line]:
        return [
            [Segment("This command reproduces the run", self.palette.title)],
            [],
            *([Segment(text)] for text in wrap_shell_command(arguments, width)),
            [],
            [Segment("Any key goes back.", self.palette.muted)],
        ]


class TrainCommandScreen(ModalScreen[None]):
    """Shows a command without a frame, so that a mouse selection copies nothing else."""

    def __init__(self, arguments: list[str]) -> None:
        super().__init__()
        self._arguments = arguments

    def compose(self) -> ComposeResult:
        yield TrainCommandText(self._arguments)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        self.dismiss()
