"""Layouts and comparisons that several tests of the screens share."""

from pathlib import Path

import tdtui
from tdtui.render.palette import get_palette
from tdtui.terminal.cell_style import to_cell_style

OPEN_LAYOUT = (
    '# Mine\ntitle = "Mine"\nmap = """\nS...\n....\n...G\n"""\n[agent]\nalpha = 0.5  # quick\n'
)
WALLED_LAYOUT = OPEN_LAYOUT.replace("....", "###.")


def write_open_layout(directory):
    """Write `OPEN_LAYOUT` to mine.toml in `directory`, and return its path."""
    path = Path(directory, "mine.toml")
    path.write_text(OPEN_LAYOUT)
    return path


def train_run(layout, episode_count, **settings):
    """Return a run that was trained outside the lab, as a reference."""
    run = tdtui.Run(tdtui.load(layout), **settings)
    run.train(episode_count)
    return run


def has_same_table(timeline, run):
    """Return whether the tables of `timeline` and `run` are equal, bit for bit."""
    return timeline.learner.q.tobytes() == run.q.tobytes()


def find_highlighted_words(cell_rows, style_name):
    """Return the words in `cell_rows` that have the background of the palette's `style_name`."""
    background = to_cell_style(getattr(get_palette(), style_name), "256").bg
    lines = [
        "".join(text if style.bg == background else " " for text, style in row) for row in cell_rows
    ]
    return " ".join(lines).split()
