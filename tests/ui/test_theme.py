"""The lab's characters and colors on terminals with limited capabilities."""

import re
from itertools import pairwise, product

import pytest
from commands import TDTUI, TIMEOUT
from lab_driver import LabDriver
from lab_terminal import (
    open_lab_terminal,
    press_and_wait,
    quit_lab,
)
from pty_terminal import Terminal
from rich.color import Color
from rich.style import Style

from tdtui.render.palette import get_palette
from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.terminal.cell_style import to_cell_style

# Pairs of keys and the text that they show.
LAB_SCREEN_STEPS = [
    ("r", "episode 100 ends"),
    ("v", "Error:"),
    ("v", "Visits:"),
    ("v", "Optimal:"),
    ("z", "Zoom: an arrow for each"),
    ("z", "Zoom: every Q"),
    ("z", "Zoom: one character"),
    ("z", "Zoom: one arrow"),
    ("z v left", "max Q"),
]
DIALOG_STEPS = [
    ("? space space", "never visited"),
    ("s", "epsilon_schedule"),
    ("u", "Run until"),
    ("g", "Guess the update"),
    ("t", "Recent updates"),
    ("A", "Q(lambda)"),
    ("o", "Open a world"),
    ("i", "Paint"),
    ("w", "Save or export"),
    (":", "Search for commands"),
    ("c - - - -", "+/-"),
]


def test_ascii_mode_transliterates_every_screen():
    def press_and_check_glyphs(keys, text):
        press_and_wait(terminal, keys, text)
        terminal.read_until_quiet(0.03)
        # Any other question mark stands for a character that has no ASCII form.
        screen_text = re.sub(r"\? help|\? \||them\? Will SARSA\?", "", terminal.text)
        assert "?" not in screen_text, terminal.text

    with open_lab_terminal("--ascii") as terminal:
        for keys, text in LAB_SCREEN_STEPS:
            press_and_check_glyphs(keys, text)
        for keys, text in DIALOG_STEPS:
            press_and_check_glyphs(keys, text)
            terminal.press("escape")
            terminal.wait_until(lambda text=text: text not in terminal.text)
        quit_lab(terminal)
    assert terminal.output.isascii()


def test_linux_console_receives_only_ascii():
    with open_lab_terminal("cliff", env={"TERM": "linux"}) as terminal:
        press_and_wait(terminal, "r r r", "13 moves (optimal")
        quit_lab(terminal)
    assert terminal.output.isascii()


def test_c_locale_receives_ascii_and_no_color_disables_colors():
    with open_lab_terminal("four-rooms", env={"LC_ALL": "C", "NO_COLOR": "1"}) as terminal:
        press_and_wait(terminal, "space", "delta = ")
        press_and_wait(terminal, "n v v", "shown as 0 to 9")
        quit_lab(terminal)
    assert terminal.output.isascii()
    codes = b";".join(re.findall(rb"\x1b\[([\d;]*)m", terminal.output)).split(b";")
    assert {b"1", b"7"} <= set(codes) <= {b"0", b"1", b"4", b"7", b"22", b"24", b"27"}


def test_terminal_with_double_width_arrows_receives_ascii():
    with Terminal([TDTUI], answers=False) as terminal:
        terminal.wait_until(lambda: b"\x1b[6n" in terminal.output, TIMEOUT)
        terminal.send("\x1b[1;3R")
        terminal.wait_for("alpha 0.1")
        press_and_wait(terminal, "r", "greedy path: 6")
        assert terminal.text.isascii()


TEXT_ROLES = ("page", "strong", "label", "greedy", "arrow", "path")


def compute_luminance(color, color_mode):
    """Return the WCAG relative luminance of `color`, as it is sent in `color_mode`."""
    sgr_parameters = to_cell_style(Style(color=color), color_mode).fg.split(";")
    if sgr_parameters[1] == "5":  # an index into the 256-color palette
        color = Color.from_ansi(int(sgr_parameters[2]))
    red, green, blue = (
        channel / 12.92 if channel < 0.04045 else ((channel + 0.055) / 1.055) ** 2.4
        for channel in color.get_truecolor().normalized
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("is_light", [False, True])
@pytest.mark.parametrize("color_mode", ["true", "256"])
def test_shades_are_ordered_by_lightness_and_contrast_with_text(color_mode, is_light):
    palette = get_palette(color_mode, light_background=is_light)
    for shades in (palette.value_shades, palette.error_shades):
        backgrounds = [compute_luminance(shade.bgcolor, color_mode) for shade in shades]
        assert all((first > second) == is_light for first, second in pairwise(backgrounds))
        steps = [
            abs(first ** (1 / 3) - second ** (1 / 3)) for first, second in pairwise(backgrounds)
        ]
        assert len(backgrounds) >= 6
        if color_mode == "true":  # no hue of the 256 colors has six even steps behind legible text
            assert max(steps) < 1.6 * min(steps)
        for style_name, background in product(TEXT_ROLES, backgrounds):
            darker, lighter = sorted(
                (compute_luminance(getattr(palette, style_name).color, color_mode), background)
            )
            assert (lighter + 0.05) / (darker + 0.05) >= 3, (style_name, background)


@pytest.mark.parametrize("is_light", [False, True])
def test_256_color_shades_are_distinct_hues_of_the_palette(is_light):
    palette = get_palette("256", light_background=is_light)
    # The first shade of the errors is neutral, since it stands for no error.
    for shades in (palette.value_shades, palette.error_shades[1:]):
        indices = [int(to_cell_style(shade, "256").bg.split(";")[2]) for shade in shades]
        assert len(set(indices)) == len(shades)
        for shade, index in zip(shades, indices, strict=True):
            color = Color.from_ansi(index).get_truecolor()
            assert color == shade.bgcolor.get_truecolor()
            assert max(color) - min(color) >= 40


def test_switching_theme_repaints_like_starting_in_it():
    light = TerminalCapabilities(light_background=True)
    with LabDriver(capabilities=light) as driver:
        driver.press("n")
        expected = driver.cells
    with LabDriver() as driver:
        driver.press("n :")
        driver.type("theme")
        driver.wait_until(lambda: driver.cells == expected, timeout=10)
