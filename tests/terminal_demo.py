"""A small `TerminalApp` for tests. `python terminal_demo.py LOG` appends each save to LOG."""

import locale
import os
import shlex
import sys
import threading
import time
from pathlib import Path

from tdtui.errors import InputError
from tdtui.terminal.capabilities import detect_capabilities
from tdtui.terminal.launch import launch_app

SAVE_LOG_NAME = "saves"
TILE_WIDTH = 8


def format_tile(frame, x, y):
    return f" ▲{(frame + x * y) % 997:4} ·"


def make_demo_app(save_log_path, capabilities):
    # `launch_app` requires that Textual is not imported before this call.
    from rich.segment import Segment
    from rich.style import Style
    from textual.screen import ModalScreen
    from textual.strip import Strip
    from textual.widget import Widget
    from textual.widgets import Label

    from tdtui.terminal.app import TerminalApp

    shades = [Style(color="#ffd700", bgcolor=f"#00{n * 40 + 15:02x}5f") for n in range(6)]

    class Board(Widget):
        """Always repaints in full. A step changes one number, and a frame changes every tile."""

        def render_line(self, y):
            app = self.app
            width, height = self.size
            if y == 0:
                status = f"steps {app.step_count}; {app.status}; {width}x{height}; α → 世界"
                return Strip([Segment(status, Style(bold=True))]).adjust_cell_length(width)
            tiles = [
                Segment(format_tile(app.frame, x, y), shades[(app.frame + x + y) % len(shades)])
                for x in range(width // TILE_WIDTH)
            ]
            return Strip(tiles).adjust_cell_length(width, Style())

    class Dialog(ModalScreen):
        CSS = "Dialog { align: center middle; } Dialog Label { width: 31; }"
        BINDINGS = (("escape", "dismiss"),)

        def compose(self):
            yield Label("your name")

    class DemoApp(TerminalApp):
        BINDINGS = (
            ("space", "step"),
            ("n", "advance_frame"),
            ("p", "toggle_animation"),
            ("r", "repaint"),
            ("d", "open_dialog"),
            ("e", "run_editor"),
            ("c", "crash"),
            ("w", "crash_in_worker"),
            ("t", "start_threads"),
            ("s", "block_event_loop"),
            ("q", "quit"),
        )
        step_count = 0
        frame = 0
        status = "ready"

        def compose(self):
            self.board = Board()
            yield self.board

        def on_mount(self):
            self.animation_timer = self.set_interval(1 / 60, self.action_advance_frame, pause=True)

        def before_exit(self):
            if not save_log_path.parent.exists():
                raise InputError("the save directory does not exist")
            with save_log_path.open("a") as file:
                file.write(f"saved {self.step_count}\n")

        def show_status(self, status):
            self.status = status
            self.board.refresh()

        def action_step(self):
            self.step_count += 1
            self.board.refresh()

        def action_advance_frame(self):
            self.frame += 1
            self.board.refresh()

        def action_toggle_animation(self):
            if self.status == "playing":
                self.animation_timer.pause()
                self.show_status("paused")
            else:
                self.animation_timer.resume()
                self.show_status("playing")

        def action_repaint(self):
            self.refresh(layout=True)

        def action_open_dialog(self):
            self.push_screen(Dialog())

        def action_run_editor(self):
            try:
                exit_status = self.run_external_command(shlex.split(os.environ["EDITOR"]))
            except InputError as error:
                self.show_status(str(error))
            else:
                self.show_status(f"edited {exit_status}")

        def action_crash(self):
            raise RuntimeError("crashed on purpose")

        def action_crash_in_worker(self):
            self.run_worker(self.action_crash, thread=True)

        def action_start_threads(self):
            threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
            self.run_worker(lambda: time.sleep(60), thread=True)
            self.show_status("working")

        def action_block_event_loop(self):
            save_log_path.with_suffix(".blocked").touch()
            time.sleep(60)

    return DemoApp(capabilities)


def build_demo_command(directory):
    """Return the command that runs the demo with its save log in `directory`."""
    return [sys.executable, __file__, str(directory / SAVE_LOG_NAME)]


def start_demo(directory, *, ignore_sighup=False, link_bits_per_second=None, **terminal_options):
    """Start the demo on a pseudo-terminal, and return the `Terminal` after its first frame."""
    from pty_terminal import Terminal

    command = build_demo_command(directory)
    if ignore_sighup:
        command = ["sh", "-c", 'trap "" HUP; exec "$@"', "sh", *command]
    terminal = Terminal(command, **terminal_options)
    if link_bits_per_second:
        terminal.throttle(link_bits_per_second)
    terminal.wait_for("steps 0")
    return terminal


def read_save_log(directory):
    """Return one line for each call of the demo's `before_exit`."""
    return (directory / SAVE_LOG_NAME).read_text().splitlines()


if __name__ == "__main__":
    detected_capabilities = detect_capabilities(ascii_only=locale.getencoding() != "UTF-8")
    sys.exit(launch_app(lambda: make_demo_app(Path(sys.argv[1]), detected_capabilities)))
