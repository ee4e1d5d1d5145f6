"""Detect what the terminal can display from its environment variables."""

import os
from dataclasses import dataclass
from typing import Literal

ColorMode = Literal["true", "256", "16", "none"]

# SSH forwards TERM but seldom COLORTERM, so these terminals are recognized by name.
_TRUE_COLOR_TERMS = ("direct", "truecolor", "kitty", "alacritty", "foot", "ghostty", "wezterm")
_MONOCHROME_TERMS = ("vt52", "vt100", "vt102", "vt220", "vt320")
_LIGHT_BACKGROUND_CODES = ("7", "15")  # white and bright white, in COLORFGBG


@dataclass(frozen=True)
class TerminalCapabilities:
    """The colors and characters that a terminal can display."""

    color_mode: ColorMode = "256"
    ascii_only: bool = False
    light_background: bool = False  # whether the terminal's own background is light


def detect_capabilities(*, ascii_only: bool) -> TerminalCapabilities:
    """Read the capabilities from TERM, COLORTERM, NO_COLOR and COLORFGBG.

    `ascii_only` forces ASCII output, whatever the terminal supports.
    """
    background_code = os.environ.get("COLORFGBG", "").rpartition(";")[2]
    # The fonts of the Linux console lack most of the arrows, lines and Greek letters.
    is_linux_console = os.environ.get("TERM", "").startswith("linux")
    return TerminalCapabilities(
        color_mode=_detect_color_mode(),
        ascii_only=ascii_only or is_linux_console,
        light_background=background_code in _LIGHT_BACKGROUND_CODES,
    )


def _detect_color_mode() -> ColorMode:
    term = os.environ.get("TERM", "").lower()
    if os.environ.get("NO_COLOR") or term in _MONOCHROME_TERMS or term.endswith(("-m", "-mono")):
        return "none"
    # GNU screen inherits the COLORTERM of the outer terminal, but garbles 24-bit colors.
    is_gnu_screen = "STY" in os.environ
    if os.environ.get("COLORTERM") in ("truecolor", "24bit") and not is_gnu_screen:
        return "true"
    if any(name in term for name in _TRUE_COLOR_TERMS):
        return "true"
    return "256" if "256" in term else "16"
