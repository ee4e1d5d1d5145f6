"""Convert Rich styles to SGR ("select graphic rendition") codes, and encode changes of style."""

from functools import lru_cache
from typing import NamedTuple

from rich.color import Color, ColorSystem, ColorType
from rich.style import Style

from tdtui.terminal.capabilities import ColorMode

_ATTRIBUTE_CODES = {
    "bold": "1",
    "dim": "2",
    "italic": "3",
    "underline": "4",
    "reverse": "7",
    "strike": "9",
}
_RESET_CODES = {"1": "22", "2": "22", "3": "23", "4": "24", "7": "27", "9": "29"}
_RESET_ALL_CODE = "0"
_MONOCHROME_ATTRIBUTES = ("bold", "underline", "reverse")
_CODES_VISIBLE_ON_SPACES = frozenset(
    _ATTRIBUTE_CODES[name] for name in ("underline", "reverse", "strike")
)

# The 256-color palette has a 6×6×6 RGB cube, and a ramp of 24 grays with the levels 8, 18, … 238.
_CUBE_START = 16
_CUBE_LEVELS = (0, 95, 135, 175, 215, 255)
_GRAY_RAMP_START = 232


class CellStyle(NamedTuple):
    """The SGR parameters of a terminal cell. The defaults are the terminal's own colors."""

    attributes: str = ""  # one digit for each attribute
    fg: str = "39"
    bg: str = "49"

    @property
    def is_visible_on_spaces(self) -> bool:
        """Whether a space in this style shows more than its background color."""
        return not _CODES_VISIBLE_ON_SPACES.isdisjoint(self.attributes)


DEFAULT_STYLE = CellStyle()


@lru_cache(maxsize=4096)
def to_cell_style(style: Style | None, color_mode: ColorMode) -> CellStyle:
    """Convert a Rich `style` to the nearest style that `color_mode` supports."""
    if style is None:
        return DEFAULT_STYLE
    attribute_names = _MONOCHROME_ATTRIBUTES if color_mode == "none" else _ATTRIBUTE_CODES
    return CellStyle(
        "".join(_ATTRIBUTE_CODES[name] for name in attribute_names if getattr(style, name)),
        _encode_color(style.color, color_mode, foreground=True),
        _encode_color(style.bgcolor, color_mode, foreground=False),
    )


@lru_cache(maxsize=4096)
def encode_style_change(old: CellStyle | None, new: CellStyle) -> str:
    """Return the shortest sequence that changes style `old` to `new`. None means unknown."""
    candidates = [[_RESET_ALL_CODE, *_list_changed_codes(DEFAULT_STYLE, new)]]
    if old is not None:
        candidates.append(_list_changed_codes(old, new))
    parameters = min(map(";".join, candidates), key=len)
    return f"\x1b[{parameters}m"


def _list_changed_codes(old: CellStyle, new: CellStyle) -> list[str]:
    resets = sorted({_RESET_CODES[code] for code in old.attributes if code not in new.attributes})
    # One code resets both bold and dim, so the one that remains may have to be set again.
    codes = resets + [
        code
        for code in new.attributes
        if code not in old.attributes or _RESET_CODES[code] in resets
    ]
    if new.fg != old.fg:
        codes.append(new.fg)
    if new.bg != old.bg:
        codes.append(new.bg)
    return codes


@lru_cache(maxsize=4096)
def _encode_color(color: Color | None, color_mode: ColorMode, *, foreground: bool) -> str:
    if color is None or color_mode == "none":
        color = Color.default()
    elif color_mode == "16":
        color = color.downgrade(ColorSystem.STANDARD)
    elif color_mode == "256" and color.type == ColorType.TRUECOLOR:
        color = Color.from_ansi(_find_nearest_palette_index(color.get_truecolor()))
    return ";".join(color.get_ansi_codes(foreground))


def _find_nearest_palette_index(rgb: tuple[int, int, int]) -> int:
    """Return the index of the color nearest to `rgb` in the 256-color palette.

    Rich's own conversion turns dark tints black, and changes grays that are in the palette.
    """
    cube_levels = [min(_CUBE_LEVELS, key=lambda level: abs(level - channel)) for channel in rgb]
    cube_error = sum(
        (level - channel) ** 2 for level, channel in zip(cube_levels, rgb, strict=True)
    )
    gray_index = min(max(round((sum(rgb) / 3 - 8) / 10), 0), 23)
    gray_error = sum((8 + 10 * gray_index - channel) ** 2 for channel in rgb)
    if gray_error < cube_error:
        return _GRAY_RAMP_START + gray_index
    red, green, blue = map(_CUBE_LEVELS.index, cube_levels)
    return _CUBE_START + 36 * red + 6 * green + blue
