"""The palette for a terminal, and the Textual theme that matches it."""

from dataclasses import replace
from typing import cast

from rich.color import Color
from textual.dom import DOMNode
from textual.theme import BUILTIN_THEMES, Theme

from tdtui.render.palette import Palette, get_palette
from tdtui.terminal.app import TerminalApp
from tdtui.terminal.capabilities import TerminalCapabilities

_DEFAULT_COLOR = "ansi_default"


def get_app_palette(node: DOMNode) -> Palette:
    """Return the palette for the terminal of the app that `node` belongs to."""
    return _get_terminal_palette(cast(TerminalApp, node.app).capabilities)


def build_theme(capabilities: TerminalCapabilities) -> Theme:
    """Return the theme that gives Textual's own widgets the colors of the terminal's palette."""
    palette = _get_terminal_palette(capabilities)
    if palette.has_backgrounds:
        return _build_color_theme(palette, is_light=capabilities.light_background)
    return _build_ansi_theme()


def _get_terminal_palette(capabilities: TerminalCapabilities) -> Palette:
    return get_palette(
        capabilities.color_mode,
        ascii_only=capabilities.ascii_only,
        light_background=capabilities.light_background,
    )


def _build_ansi_theme() -> Theme:
    """Return a theme in the terminal's default colors, for an unknown background color."""
    base_theme = BUILTIN_THEMES["ansi-dark"]
    variables = dict(base_theme.variables)
    for name in ("border", "border-blurred", "text-muted", "scrollbar"):
        variables[name] = _DEFAULT_COLOR
    for component in ("block-cursor", "block-cursor-blurred", "input-cursor", "input-selection"):
        variables[f"{component}-foreground"] = _DEFAULT_COLOR
        variables[f"{component}-background"] = _DEFAULT_COLOR
    for component in ("block-cursor", "block-cursor-blurred", "input-cursor"):
        variables[f"{component}-text-style"] = "reverse"
    return replace(base_theme, name="tdtui-ansi", primary=_DEFAULT_COLOR, variables=variables)


def _build_color_theme(palette: Palette, *, is_light: bool) -> Theme:
    variables = {
        "border-blurred": _to_hex(palette.faint.color),
        "text-muted": _to_hex(palette.muted.color),
    }
    for component in ("block-cursor", "block-cursor-blurred", "input-selection"):
        variables[f"{component}-foreground"] = _to_hex(palette.selected.color)
        variables[f"{component}-background"] = _to_hex(palette.selected.bgcolor)
    return Theme(
        "tdtui-light" if is_light else "tdtui-dark",
        primary=_to_hex(palette.title.color),
        foreground=_to_hex(palette.page.color),
        background=_to_hex(palette.page.bgcolor),
        surface=_to_hex(palette.bar.bgcolor),
        panel=_to_hex(palette.bar.bgcolor),
        warning=_to_hex(palette.warning.color),
        error=_to_hex(palette.bad.color),
        dark=not is_light,
        variables=variables,
    )


def _to_hex(color: Color | None) -> str:
    assert color
    return color.get_truecolor().hex
