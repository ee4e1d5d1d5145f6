"""The lab's key bindings, defined once for the keyboard, key bar, help and command palette.

An action `name` is implemented by `LabScreen.action_name`. A binding's `description` is its label
in the key bar, and its `tooltip` is its line in the help and in the command palette.
"""

from collections.abc import Iterable

from textual.binding import Binding

JUMP_DISTANCE = 10  # in cells


def _create_binding(
    keys: str, action: str, help_text: str, label: str = "", *, required: bool = False
) -> Binding:
    """Bind the comma-separated `keys` to `action`.

    A binding with a `label` is in the key bar if it fits, or always if it is `required`.
    """
    key_display = "," if keys == "comma" else keys.split(",")[0]
    return Binding(keys, action, label, show=required, key_display=key_display, tooltip=help_text)


NAVIGATION_BINDINGS = (
    _create_binding("space", "step", "one update", "step", required=True),
    _create_binding("b", "rewind_step", "one update back", "back", required=True),
    _create_binding("n", "finish_episode", "to the episode's end", "episode"),
    _create_binding("B", "rewind_episode", "one episode back"),
    _create_binding("r", "run_batch", "a batch of episodes", "run", required=True),
    _create_binding("p", "toggle_play", "play or pause", "play", required=True),
)
DEBUG_BINDINGS = (
    _create_binding("u", "run_until", "run until…", "until"),
    _create_binding("enter", "edit_values", "set the cell's values…"),
    _create_binding("d", "toggle_driving", "drive the agent"),
    _create_binding("g", "guess_update", "guess the update"),
    _create_binding("t", "show_update_log", "log of recent updates"),
)
RUN_BINDINGS = (
    _create_binding(
        "a", "toggle_algorithm", "flip between two algorithms", "algorithm", required=True
    ),
    _create_binding("A", "choose_algorithm", "choose an algorithm…"),
    _create_binding("|", "toggle_side_by_side", "two runs side by side", "side by side"),
    _create_binding("s", "edit_settings", "settings…", "settings", required=True),
    _create_binding("x", "reset_runs", "reset this run"),
    _create_binding("X", "undo_reset", "take back a reset"),
    _create_binding("c", "compare_algorithms", "compare over many seeds", "compare"),
)
VIEW_BINDINGS = (
    _create_binding("v", "cycle_view", "view: error, visits, optimal", "view"),
    _create_binding("z", "cycle_zoom", "zoom", "zoom"),
    _create_binding("C", "toggle_cell_panel", "show or hide the cell panel"),
    _create_binding("]", "cycle_layer(1)", "next layer of keys, coins"),
    _create_binding("[", "cycle_layer(-1)", "previous layer"),
    _create_binding("P", "toggle_answers", "hide or show the answers"),
    _create_binding(".", "cycle_backup(1)", "the step's next update"),
    _create_binding("comma", "cycle_backup(-1)", "the step's previous update"),
    _create_binding("+,=", "change_speed(1)", "play faster"),
    _create_binding("-,_", "change_speed(-1)", "play slower"),
    _create_binding(":,ctrl+p", "app.command_palette", "command palette"),
    _create_binding("?,f1", "show_help", "help", "help", required=True),
)
FILE_BINDINGS = (
    _create_binding("o", "choose_world", "open a world…"),
    _create_binding("e", "edit_layout", "edit the world in $EDITOR"),
    _create_binding("E", "edit_rule", "edit your rule"),
    _create_binding("i", "paint_tiles", "paint tiles"),
    _create_binding("w", "save_or_export", "save or export…"),
    _create_binding("q", "app.quit", "quit; the lab saves itself", "quit", required=True),
)

BINDINGS_BY_HELP_SECTION = {
    "Learn": NAVIGATION_BINDINGS + DEBUG_BINDINGS,
    "Runs": RUN_BINDINGS,
    "Look": VIEW_BINDINGS,
    "Files": FILE_BINDINGS,
}
COMMAND_BINDINGS = [binding for section in BINDINGS_BY_HELP_SECTION.values() for binding in section]

# A direction is an index into `tdtui.world.moves.MOVE_NAMES`: up, right, down, left, and so on.
MOVE_CURSOR_BINDINGS = [
    Binding(keys, f"move_cursor({direction})")
    for direction, keys in enumerate(("up,k", "right,l", "down,j", "left,h"))
]
JUMP_CURSOR_BINDINGS = [
    Binding(key, f"jump_cursor({direction})") for direction, key in enumerate("KLJH")
]
CURSOR_BINDINGS = MOVE_CURSOR_BINDINGS + JUMP_CURSOR_BINDINGS
KEYPAD_DIGITS = (8, 6, 2, 4, 9, 3, 1, 7, 5)  # by direction
KEYPAD_BINDINGS = [Binding(str(digit), f"drive_by_digit({digit})") for digit in KEYPAD_DIGITS]


def has_action(bindings: Iterable[Binding], action: str) -> bool:
    """Return whether one of `bindings` runs `action`."""
    return any(binding.action == action for binding in bindings)
