"""Render one cell of the grid: its tile, its values and arrows, and the marks on top of them."""

from functools import lru_cache
from typing import NamedTuple

from rich.style import Style

from tdtui.render.cell_canvas import CellCanvas, RenderedCell, get_cell_gap, has_cell_gap
from tdtui.render.numbers import format_number
from tdtui.render.palette import Palette
from tdtui.render.zoom import Zoom
from tdtui.world.moves import MOVE_OFFSETS, STAY, THIN_ARROWS
from tdtui.world.tile import Tile

# Arrow sizes rate an action's value against the others in its cell. An unvisited cell has NO_ARROW.
NO_ARROW, ARROW_POOR, ARROW_FAIR, ARROW_NEAR_BEST, ARROW_BEST = range(5)
# Indexed by [arrow size][direction].
ARROWS = (" " * 9, "·" * 9, "▵▹▿◃·····", "▴▸▾◂↗↘↙↖○", "▲►▼◄◥◢◣◤●")
# These avoid the period, which would be read as part of an adjacent number.
ASCII_ARROWS = (" " * 9, " " * 9, "'" * 9, "+" * 9, "^>v</\\/\\o")

STATE_VALUE = -1  # replaces the action in a mark that refers to V

# These replace an index into the palette's shades.
NO_SHADE = -1
SUBOPTIMAL_SHADE = -2  # a greedy action of the cell is not optimal

NAMED_TILE_KINDS = ("goal", "pit", "cliff")  # these are labeled by name, and have their own colors

_MAX_NUMBER_WIDTH = 7


class CellMarks(NamedTuple):
    """The overlays of one cell."""

    path_mask: int = 0  # the directions in which the greedy path enters or leaves, one bit each
    path_action: int | None = None  # None where the path ends, or where wind only carries it past
    jump_mask: int = 0  # like `path_mask`, for the path's jumps
    has_agent: bool = False
    has_cursor: bool = False
    updated_action: int | None = None  # the action whose value changed
    read_actions: tuple[int, ...] = ()  # the actions whose values went into the target
    memory_symbol: str = ""  # one character that stands for the rule's memory, such as a trace

    @property
    def is_on_path(self) -> bool:
        """Whether the greedy path crosses the cell or takes an action in it."""
        return bool(self.path_mask) or self.path_action is not None


class LabelSpan(NamedTuple):
    """A cell's position in a horizontal run of equal tiles that share one label."""

    cell_index: int = 0
    cell_count: int = 1


class CellContent(NamedTuple):
    """Everything that determines how a cell is rendered, as a hashable cache key."""

    tile: Tile
    is_active: bool  # whether the agent takes actions in this cell
    directions: tuple[int, ...] = ()  # by action, an index into MOVE_OFFSETS
    shade: int = NO_SHADE
    arrow_sizes: tuple[int, ...] = ()  # by action
    value_text: str = ""
    action_value_texts: tuple[str, ...] = ()  # by action, if the zoom level shows them
    marks: CellMarks = CellMarks()
    shows_shade_digit: bool = False
    label_span: LabelSpan = LabelSpan()
    is_value_below: bool = False  # whether the value is below the arrow; see `Zoom.is_staggered`

    @property
    def greedy_actions(self) -> list[int]:
        """The actions that have the best value."""
        return [action for action, size in enumerate(self.arrow_sizes) if size == ARROW_BEST]

    @property
    def is_full_tie(self) -> bool:
        """Whether there are more than two actions, and all of them are greedy."""
        return len(self.greedy_actions) == len(self.arrow_sizes) > 2

    def get_offset(self, action: int) -> tuple[int, int]:
        """Return the (dy, dx) of `action`."""
        return MOVE_OFFSETS[self.directions[action]]

    def get_arrow(self, action: int, arrows: str = THIN_ARROWS) -> str:
        """Return the glyph for `action` from `arrows`, which is indexed by direction."""
        return arrows[self.directions[action]]


def compute_number_width(zoom: Zoom, directions: tuple[int, ...]) -> int:
    """Return the maximum length of a number in a cell at `zoom`, for actions in `directions`."""
    content_width = zoom.width - get_cell_gap(zoom).width
    if zoom.level == "numbers":
        has_three_per_row = max(directions) > 3  # there is a diagonal, or the action "stay"
        width = (content_width - 1) // 3 - 1 if has_three_per_row else content_width // 2 - 3
        return min(_MAX_NUMBER_WIDTH, width)
    padding = 6 if zoom.level == "arrows" else 2
    min_width = max(3, min(4, content_width - 1))
    return max(min_width, min(_MAX_NUMBER_WIDTH, content_width - padding))


@lru_cache(maxsize=4096)
def render_cell(
    content: CellContent, zoom: Zoom, palette: Palette, shades: tuple[Style, ...]
) -> RenderedCell:
    """Render `content` at the size of `zoom`. `content.shade` is an index into `shades`."""
    canvas = CellCanvas(zoom, _choose_background(content, palette, shades))
    marks = content.marks
    if content.tile.kind == "wall":
        wall_glyph = "#" if palette.ascii_only else "▒"
        for y in range(canvas.height):
            canvas.draw_text(0, y, wall_glyph * canvas.width)
    if has_cell_gap(zoom) and not palette.has_backgrounds:
        canvas.draw_borders(palette.faint)
    if marks.jump_mask and zoom.width > 2:
        canvas.draw_jump(marks.jump_mask, palette.path)
    canvas.draw_path(marks.path_mask, palette.path)

    if not content.is_active:
        _draw_inactive_tile(canvas, content, palette)
    elif zoom.level in ("arrow", "character"):
        _draw_compact_cell(canvas, content, palette)
    elif content.action_value_texts:
        _draw_action_values(canvas, content, palette)
    elif zoom.level == "value" or content.tile.when == "leave":
        _draw_value_and_arrow(canvas, content, palette)
    else:
        _draw_action_arrows(canvas, content, palette)

    if content.is_active and canvas.width > 2:
        _draw_tile_label(canvas, content, palette)
        _draw_status_symbol(canvas, content, palette)
    if marks.has_cursor:
        _draw_cursor(canvas, palette)
    return canvas.to_segments()


def _choose_background(content: CellContent, palette: Palette, shades: tuple[Style, ...]) -> Style:
    tile = content.tile
    if _is_permanent_wall(tile):
        return palette.wall
    if tile.kind in NAMED_TILE_KINDS and (not content.is_active or tile.when == "leave"):
        return palette.goal if tile.kind == "goal" else palette.pit
    if not content.is_active:
        return palette.portal
    if content.shade == SUBOPTIMAL_SHADE:
        return palette.suboptimal
    if content.shade == NO_SHADE:
        return palette.unvisited
    return shades[content.shade]


def _is_permanent_wall(tile: Tile) -> bool:
    return tile.kind == "wall" and not tile.needs


def _format_tile_reward(tile: Tile, max_width: int) -> str:
    """Return the tile's own rewards, as in "+1/-1", or "" if it has none or they do not fit."""
    texts = []
    for reward in tile.reward or ():
        sign = "+" if reward > 0 else ""
        texts.append(sign + format_number(reward, 5, 3))
    text = "/".join(texts)
    return text if len(text) <= max_width else ""


def _draw_inactive_tile(canvas: CellCanvas, content: CellContent, palette: Palette) -> None:
    """Draw the name and reward of a tile on which no action is taken."""
    tile = content.tile
    if _is_permanent_wall(tile):
        return
    span = content.label_span
    span_width = span.cell_count * canvas.width
    name = tile.label if len(tile.label) <= span_width else tile.symbol
    if canvas.height > 1:
        reward = _format_tile_reward(tile, span_width)
        label_rows = [name, reward]
    else:
        reward = _format_tile_reward(tile, span_width - len(name) - 1)
        label_rows = [f"{name} {reward}".strip()]

    top = canvas.center_y - (len(label_rows) - 1)
    for y, text in enumerate(label_rows, top):
        if span.cell_count > 1:  # the canvas clips the shared label to this cell's part
            x = (span_width - len(text)) // 2 - span.cell_index * canvas.width
            canvas.draw_text(x, y, text)
        elif text:
            canvas.draw_centered(y, text.center(min(span_width, len(text) + 2)))

    if content.marks.path_mask and not reward and canvas.height > 1:
        canvas.draw_at_center("●", palette.path)
    if content.marks.has_agent:
        x = canvas.width - 1 if canvas.height == 2 else canvas.center_x
        y = canvas.center_y + 1 if canvas.height > 2 else canvas.center_y
        canvas.draw_text(x, y, "@", palette.agent)


def _draw_compact_cell(canvas: CellCanvas, content: CellContent, palette: Palette) -> None:
    """Draw a cell at the zoom levels "arrow" and "character", which show no numbers."""
    tile = content.tile
    marks = content.marks
    _draw_greedy_arrow(canvas, content, palette)
    if content.shows_shade_digit and content.shade >= 0:
        canvas.draw_at_center(str(content.shade))
    elif tile.when == "leave" or (tile.kind != "floor" and not content.greedy_actions):
        canvas.draw_at_center(tile.symbol, palette.strong)

    if canvas.width < 3:  # a wider cell gets these from _draw_status_symbol
        if content.shade == SUBOPTIMAL_SHADE:
            canvas.draw_text(canvas.width - 1, 0, "✗", palette.bad)
        elif marks.memory_symbol and canvas.width == 1 and marks.is_on_path:
            canvas.highlight_center(palette.memory)
        elif marks.memory_symbol:
            canvas.draw_text(canvas.width - 1, 0, marks.memory_symbol, palette.memory)

    if marks.updated_action is None:
        if STATE_VALUE in marks.read_actions:
            canvas.highlight_all(palette.read)
    elif marks.updated_action == STATE_VALUE:
        canvas.highlight_all(palette.updated)
    elif marks.is_on_path:
        canvas.highlight_center(palette.updated)
    else:
        canvas.draw_at_center(content.get_arrow(marks.updated_action), palette.updated)

    if marks.has_agent:
        x = canvas.center_x + 1 if canvas.width > 1 else canvas.center_x
        canvas.draw_text(x, canvas.center_y, "@", palette.agent)


def _draw_greedy_arrow(canvas: CellCanvas, content: CellContent, palette: Palette) -> None:
    """Draw the path's arrow at the center, or else the arrows of the greedy actions."""
    marks = content.marks
    greedy_actions = content.greedy_actions
    if content.tile.when == "leave":  # every action has the same outcome
        if marks.path_mask:
            canvas.draw_at_center("●", palette.path)
    elif marks.path_action is not None:
        arrow = content.get_arrow(marks.path_action, ARROWS[ARROW_BEST])
        canvas.draw_at_center(arrow, palette.path)
    elif marks.path_mask:
        if marks.path_mask.bit_count() == 1:  # the path ends here
            canvas.draw_at_center("●", palette.path)
    elif not greedy_actions:
        canvas.draw_at_center("·", palette.dim)
    elif content.is_full_tie:
        canvas.draw_at_center("+", palette.dim)
    elif len(greedy_actions) < canvas.width - 1 or len(greedy_actions) == 1:
        left_to_right = sorted(greedy_actions, key=lambda action: content.get_offset(action)[::-1])
        canvas.draw_at_center("".join(map(content.get_arrow, left_to_right)), palette.arrow)
    else:
        canvas.draw_at_center("+", palette.arrow)


def _draw_cell_value(canvas: CellCanvas, y: int, content: CellContent, palette: Palette) -> int:
    """Draw the value in row `y`, highlighted if updated or read. Return the column after it."""
    marks = content.marks
    source_actions = [*(content.greedy_actions or range(len(content.arrow_sizes))), STATE_VALUE]
    style = None
    if marks.updated_action in source_actions:
        style = palette.updated
    elif any(action in source_actions for action in marks.read_actions):
        style = palette.read
    return canvas.draw_centered(y, content.value_text, style)


def _draw_value_and_arrow(canvas: CellCanvas, content: CellContent, palette: Palette) -> None:
    """Draw a cell at the zoom level "value": its value above its greedy arrow."""
    marks = content.marks
    value_offset = 1 if content.is_value_below else -1
    value_y = canvas.center_y + value_offset
    value_end_x = _draw_cell_value(canvas, value_y, content, palette)
    _draw_greedy_arrow(canvas, content, palette)
    if marks.has_agent and canvas.zoom.is_staggered:
        canvas.draw_centered(canvas.center_y - value_offset, "@", palette.agent)
    elif marks.has_agent:
        x = min(value_end_x, canvas.width - 1) if content.value_text else canvas.center_x
        canvas.draw_text(x, value_y, " @ " if canvas.width - x > 4 else "@", palette.agent)

    # The value is that of the greedy action. Another action that the update used gets an arrow.
    greedy_actions = content.greedy_actions
    used_actions = [marks.updated_action]
    if len(marks.read_actions) == 1:
        used_actions += marks.read_actions
    for action in dict.fromkeys(used_actions):
        if action is not None and greedy_actions and action not in (*greedy_actions, STATE_VALUE):
            _mark_non_greedy_action(canvas, content, action, palette)


def _mark_non_greedy_action(
    canvas: CellCanvas, content: CellContent, action: int, palette: Palette
) -> None:
    """Draw the arrow of `action`, which was updated or read, where it is clear of the path."""
    style = palette.updated if action == content.marks.updated_action else palette.read
    center_x, center_y = canvas.center_x, canvas.center_y
    _, dx = content.get_offset(action)
    distance = min(2, center_x)
    side_x = center_x - distance if dx < 0 else center_x + distance
    positions = [(side_x, center_y), (side_x, canvas.height - 1), (0, center_y), (0, center_y - 1)]
    if content.marks.is_on_path:  # a second arrow in the path's row would be read as part of it
        outside_path_row = [(x, y) for x, y in positions if y != center_y]
        after_value = [(x, center_y - 1) for x in range(center_x + 1, canvas.width)]
        position = canvas.find_blank([*outside_path_row, *after_value])
    else:
        position = canvas.find_blank(positions) or positions[0]
    if position:
        canvas.draw_text(*position, content.get_arrow(action), style)
    else:
        canvas.highlight_center(style)


def _get_action_highlight(marks: CellMarks, action: int, palette: Palette) -> Style | None:
    """Return the style of `action` if it was updated or read or is on the path, or else None."""
    if action == marks.updated_action:
        return palette.updated
    if action in marks.read_actions:
        return palette.read
    if action == marks.path_action:
        return palette.path
    return None


def _get_arrow_style(arrow_size: int, is_full_tie: bool, palette: Palette) -> Style:
    if is_full_tie:
        return palette.dim
    return palette.greedy if arrow_size == ARROW_BEST else palette.arrow


def _compute_action_distance(canvas: CellCanvas) -> tuple[int, int]:
    """Return how many columns and rows from the center each action is drawn."""
    edge_margin = 1 if canvas.width > 12 else 0
    return min(canvas.center_x - edge_margin, 7), max(1, min(2, canvas.center_y - 1))


def _draw_action_arrows(canvas: CellCanvas, content: CellContent, palette: Palette) -> None:
    """Draw a cell at the zoom level "arrows": its value, and around it an arrow for each action."""
    marks = content.marks
    if content.value_text:
        # Clear a column on each side, so that the path's line cannot touch a minus sign.
        canvas.draw_at_center(" " * (len(content.value_text) + 2))
        _draw_cell_value(canvas, canvas.center_y, content, palette)
    elif not marks.path_mask:
        canvas.draw_at_center("·", palette.dim)

    arrows = ASCII_ARROWS if palette.ascii_only else ARROWS
    distance_x, distance_y = _compute_action_distance(canvas)
    is_full_tie = content.is_full_tie
    for action, arrow_size in enumerate(content.arrow_sizes):
        arrow = content.get_arrow(action, arrows[arrow_size])
        highlight = _get_action_highlight(marks, action, palette)
        style = highlight or _get_arrow_style(arrow_size, is_full_tie, palette)
        direction = content.directions[action]
        if direction == STAY:  # the value occupies the center
            canvas.draw_text(canvas.center_x - 2, canvas.center_y - 1, arrow, style)
            continue
        if arrow_size == NO_ARROW:
            continue
        dy, dx = content.get_offset(action)
        x = canvas.center_x + dx * distance_x
        y = canvas.center_y + dy * distance_y
        is_along_path = marks.path_mask & (1 << direction)
        if action == marks.path_action or not is_along_path:
            canvas.draw_text(x, y, arrow, style)
        elif highlight:  # it was updated or read, so it is drawn beside the path's line
            beside_line = [(x + 1, y), (x - 1, y)] if dy else [(x - dx, y + 1)]
            if position := canvas.find_blank(beside_line):
                canvas.draw_text(*position, arrow, highlight)

    if marks.has_agent:
        agent_text = " @ " if distance_x > 4 else "@"
        canvas.draw_text(canvas.center_x + 2, canvas.center_y - 1, agent_text, palette.agent)


def _draw_action_values(canvas: CellCanvas, content: CellContent, palette: Palette) -> None:
    """Draw a cell at the zoom level "numbers": each action's value, on the side it leads to."""
    best_arrows = (ASCII_ARROWS if palette.ascii_only else ARROWS)[ARROW_BEST]
    _, distance_y = _compute_action_distance(canvas)
    is_full_tie = content.is_full_tie
    for action, arrow_size in enumerate(content.arrow_sizes):
        dy, dx = content.get_offset(action)
        text = content.action_value_texts[action]
        if arrow_size == ARROW_BEST and not is_full_tie:
            arrow = content.get_arrow(action, best_arrows)
            text = text + arrow if dx > 0 else arrow + text
        if dx < 0:
            x = 1 if canvas.width > 18 else 0
        elif dx > 0:
            x = canvas.width - 1 - len(text)
        else:
            x = canvas.center_x - len(text) // 2
        y = canvas.center_y + dy * distance_y
        if dy == 0:  # clear a column on each side, so that the path's line cannot touch the number
            canvas.draw_text(x - 1, y, " " * (len(text) + 2))
        style = _get_action_highlight(content.marks, action, palette)
        if not style and not is_full_tie:  # the dim style of a tie is illegible on a light shade
            style = _get_arrow_style(arrow_size, is_full_tie, palette)
        canvas.draw_text(x, y, text, style)
    if content.marks.has_agent:
        canvas.draw_at_center("@", palette.agent)


def _draw_tile_label(canvas: CellCanvas, content: CellContent, palette: Palette) -> None:
    """Draw the name and reward of a special tile in a left corner."""
    tile = content.tile
    if tile.kind == "floor":
        return
    if canvas.zoom.level == "arrow" and not content.greedy_actions:
        return  # its symbol is at the center
    reward = _format_tile_reward(tile, canvas.width)
    names = [tile.name, tile.character] if tile.kind in NAMED_TILE_KINDS else [tile.character]
    candidates = [f"{name} {reward}".strip() for name in names]
    candidates += [tile.character + reward, tile.character]
    needs_whole_row = tile.when == "leave" and 1 < canvas.height < 4
    if needs_whole_row and not content.action_value_texts:  # a label must not hide a Q
        canvas.draw_text(0, canvas.height - 1, " " * canvas.width)
    _draw_in_corner(canvas, candidates, palette.label, align_right=False)


def _draw_status_symbol(canvas: CellCanvas, content: CellContent, palette: Palette) -> None:
    """Draw the rule's memory symbol, or else the cross of a suboptimal cell, in a right corner."""
    if content.marks.memory_symbol and canvas.zoom.is_staggered:  # "+" and "1" would read as +1
        canvas.draw_at_center(content.marks.memory_symbol, palette.memory)
    elif content.marks.memory_symbol:
        _draw_in_corner(canvas, [content.marks.memory_symbol], palette.memory, align_right=True)
    elif content.shade == SUBOPTIMAL_SHADE:
        _draw_in_corner(canvas, ["✗"], palette.bad, align_right=True)


def _draw_in_corner(
    canvas: CellCanvas, candidates: list[str], style: Style, *, align_right: bool
) -> None:
    """Draw the first of `candidates` that fits a blank corner, or else the last at the bottom."""
    bottom = canvas.height - 1
    corner_rows = (bottom, 0) if canvas.height < 4 else (0, bottom)
    if canvas.zoom.is_staggered:  # in the other rows, the text would join a number
        bottom = canvas.center_y
        corner_rows = (bottom, bottom)
    for text in candidates:
        if len(text) > canvas.width:
            continue
        x = canvas.width - len(text) if align_right else 0
        for y in corner_rows:
            # In the value's row, a space must follow the text, or it would join the number.
            needs_space = y == 0 and canvas.height < 3 and not align_right
            if canvas.is_blank(x, y, len(text) + 1 if needs_space else len(text)):
                canvas.draw_text(x, y, text, style)
                return
    canvas.draw_text(canvas.width - 1 if align_right else 0, bottom, candidates[-1], style)


def _draw_cursor(canvas: CellCanvas, palette: Palette) -> None:
    if canvas.height < 3:
        canvas.highlight_all(palette.selected)
        return
    right = canvas.width - 1
    bottom = canvas.height - 1
    for x, y, glyph in (0, 0, "┌"), (right, 0, "┐"), (0, bottom, "└"), (right, bottom, "┘"):
        if canvas.is_blank(x, y):
            canvas.draw_text(x, y, glyph, palette.selected)
