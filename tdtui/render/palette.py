"""The style of each display role, for each kind of terminal. No role relies on color alone."""

from dataclasses import dataclass, replace
from functools import cache

from rich.style import Style

from tdtui.text import expand_symbols

_ASCII_SYMBOLS = str.maketrans(
    {"←": "<-", "→": "->", "Σ": "sum", "×": "*", "…": "...", "±": "+/-", "●": "O", "∙": ","}
)

# Each role has one style for each of these variants, in this order. The 16-color variant is shown
# on the terminal's own background, which is seldom known, so it uses only the colors that are
# legible on both dark and light.
_VARIANTS = ("dark", "light", "16", "none")
_STYLES_BY_ROLE = {
    "page": ("#d0d0d0 on #121212", "#262626 on #ffffff", "", ""),
    "bar": ("#d0d0d0 on #262626", "#262626 on #e4e4e4", "", ""),
    "strong": ("bold #ffffff", "bold #000000", "bold", "bold"),
    "muted": ("#949494", "#626262", "", ""),
    "dim": ("#808080", "#808080", "dim", ""),
    "label": ("bold #d0d0d0", "bold #262626", "bold", "bold"),
    "faint": ("#4e4e4e", "#b2b2b2", "dim", ""),
    "title": ("bold #87afff", "bold #005faf", "bold", "bold"),
    "key": ("bold #ffd787", "bold #875f00", "bold", "bold"),
    "selected": ("bold #121212 on #87afff", "bold #ffffff on #005faf", "reverse", "reverse"),
    "greedy": ("bold #afd7ff", "bold #00005f", "bold", "bold"),
    "arrow": ("#afd7ff", "#00005f", "", ""),
    "path": ("bold #ffaf00", "bold #872f00", "yellow", "bold"),
    "agent": ("bold #000000 on #ffffff", "bold #ffffff on #000000", "bold reverse", "bold reverse"),
    "updated": ("bold #000000 on #ffd75f", "bold #000000 on #ffd700", "black on yellow", "reverse"),
    "read": ("#000000 on #5fd7d7", "#000000 on #5fd7d7", "black on cyan", "underline"),
    "memory": ("bold #ff87ff", "bold #870087", "bold red", "bold"),
    "curve": ("#5f87d7", "#5f87d7", "bright_blue", ""),
    "bad": ("bold #ff8787", "bold #d70000", "bold red", "bold"),
    "good": ("bold #87d787", "bold #005f00", "bold", "bold"),
    "warning": ("#ffd75f", "#875f00", "bold", "bold"),
    "wall": ("#8787af on #5f5f87", "#5f5f87 on #8787af", "", ""),
    "unvisited": ("#d0d0d0 on #1c1c1c", "#262626 on #eeeeee", "", ""),
    "goal": ("bold #d7ffd7 on #005f00", "bold #000000 on #87d787", "black on green", "bold"),
    "pit": ("#ffd7d7 on #5f0000", "bold #5f0000 on #ffafaf", "bright_white on red", "bold"),
    "portal": ("bold #ffffff on #5f0087", "bold #000000 on #d7afff", "bold magenta", "bold"),
    "suboptimal": ("#ffffff on #5f005f", "#000000 on #ffd7ff", "", ""),
}

# Backgrounds from low to high, keyed by (color mode, whether the background is light). Lightness is
# monotonic in each ramp, so reading it needs no color vision. The shades for 256 colors are exact
# entries of that palette, since rounding would merge or reorder them.
_VALUE_SHADES = {
    ("true", False): "#1f1c42 #212857 #203469 #1c4079 #174b86 #105691 #08619b #006ca3",
    ("true", True): "#e6e4fa #d8dcfa #c8d4fa #b6ccf8 #a3c4f6 #8fbcf2 #79b3ee #60abe8",
    ("256", False): "#00005f #000087 #0000af #0000d7 #005faf #005fd7",
    ("256", True): "#d7ffff #afffff #afd7ff #87d7ff #87afff #5fafff",
}
_ERROR_SHADES = {
    ("true", False): "#22222b #38263f #4e274c #642854 #7a2958 #8f2b57 #a33053",
    ("true", True): "#ece6ee #eed9ec #f2cbe6 #f6bcdc #f9adcf #fb9ebf #fb8fab",
    ("256", False): "#262626 #5f005f #87005f #af005f #af0087 #af00af",
    ("256", True): "#eeeeee #ffd7ff #ffafff #ffafd7 #ff87d7 #ff87af",
}
_DIGIT_SHADE_COUNT = 10  # without backgrounds, a digit stands for each shade

_COLOR_MODE_BY_RICH_SYSTEM = {"truecolor": "true", "256": "256", "standard": "16"}


@dataclass(frozen=True, eq=False)
class Palette:
    """The styles and character set that suit one terminal. Get one from `get_palette`."""

    ascii_only: bool
    has_backgrounds: bool  # whether grid cells have background colors
    value_shades: tuple[Style, ...]  # from the lowest value to the highest
    error_shades: tuple[Style, ...]

    # Text and interface elements.
    page: Style
    bar: Style
    strong: Style
    muted: Style
    dim: Style
    label: Style
    faint: Style
    title: Style
    key: Style
    selected: Style
    curve: Style
    bad: Style
    good: Style
    warning: Style

    # Marks in the grid.
    greedy: Style
    arrow: Style
    path: Style
    agent: Style
    updated: Style  # a value that the update changed
    read: Style  # a value that went into the target
    memory: Style  # traces, queues and other memory of a rule

    # Backgrounds of grid cells.
    wall: Style
    unvisited: Style
    goal: Style
    pit: Style
    portal: Style
    suboptimal: Style  # a greedy action of the cell is not optimal

    def transliterate(self, text: str) -> str:
        """Replace the symbols in `text` with ASCII (α with alpha) if the palette is ASCII-only."""
        if not self.ascii_only:
            return text
        return expand_symbols(text).translate(_ASCII_SYMBOLS)

    @property
    def series_styles(self) -> tuple[Style, ...]:
        """The styles of the curves that share a plot, in order of use."""
        return self.curve, self.path, self.good, self.memory, self.bad, self.greedy, self.warning


@cache
def get_palette(
    color_mode: str = "256", *, ascii_only: bool = False, light_background: bool = False
) -> Palette:
    """Return the cached palette for `color_mode`, which is "true", "256", "16" or "none"."""
    has_backgrounds = color_mode in ("true", "256")
    if has_backgrounds:
        variant = "light" if light_background else "dark"
    else:
        variant = "16" if color_mode == "16" else "none"
    variant_index = _VARIANTS.index(variant)
    styles = {role: Style.parse(specs[variant_index]) for role, specs in _STYLES_BY_ROLE.items()}
    text_color = styles["page"].color

    def build_shades(ramps: dict[tuple[str, bool], str]) -> tuple[Style, ...]:
        if not has_backgrounds:
            return (Style(color=text_color),) * _DIGIT_SHADE_COUNT
        backgrounds = ramps[color_mode, light_background].split()
        return tuple(Style(color=text_color, bgcolor=background) for background in backgrounds)

    return Palette(
        ascii_only=ascii_only,
        has_backgrounds=has_backgrounds,
        value_shades=build_shades(_VALUE_SHADES),
        error_shades=build_shades(_ERROR_SHADES),
        **styles,
    )


@cache
def get_stdout_palette() -> Palette:
    """Return the palette for standard output, where the background behind text is unknown."""
    from rich.console import Console

    console = Console()
    if console.no_color:
        color_mode = "none"
    else:
        color_mode = _COLOR_MODE_BY_RICH_SYSTEM.get(console.color_system or "", "none")
    palette = get_palette(color_mode, ascii_only=console.options.ascii_only)
    neutral_palette = get_palette("16")  # legible on any background
    text_roles = ("strong", "muted", "dim", "faint", "title", "curve", "bad", "good", "warning")
    return replace(palette, **{role: getattr(neutral_palette, role) for role in text_roles})
