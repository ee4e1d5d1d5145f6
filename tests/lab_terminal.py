"""The real `tdtui` command on a pseudo-terminal."""

from contextlib import contextmanager

from commands import TDTUI, TIMEOUT
from pty_terminal import Terminal

from tdtui.lab import autosave, serialization


@contextmanager
def open_lab_terminal(*arguments, command=(TDTUI,), ready="q quit", **options):
    """Start the lab with `arguments`, and yield its terminal once `ready` is on the screen."""
    with Terminal([*command, *map(str, arguments)], **options) as terminal:
        press_and_wait(terminal, "", ready)
        yield terminal


def press_and_wait(terminal, keys, text):
    """Press keys, given as space-separated names, and wait until `text` is on the screen."""
    terminal.press(*keys.split())
    terminal.wait_until(
        lambda: text in terminal.text or terminal.process.poll() is not None, TIMEOUT
    )
    assert text in terminal.text, terminal.text


def quit_lab(terminal):
    terminal.press("q")
    assert terminal.wait_for_exit() == 0
    assert terminal.is_restored


def get_exit_output(terminal):
    """Return the output after the lab left the alternate screen."""
    return terminal.output.rpartition(b"\x1b[?1049l")[2].decode()


def load_autosaved_timeline():
    """Return the current timeline of the only autosaved lab."""
    [path] = autosave.list_autosaves()
    return serialization.load_lab(path).timeline
