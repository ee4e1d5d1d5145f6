"""The moves on a grid. A direction is an index into each of these sequences."""

MOVE_NAMES = (
    "up",
    "right",
    "down",
    "left",
    "up-right",
    "down-right",
    "down-left",
    "up-left",
    "stay",
)
# Each offset is (rows down, columns right).
MOVE_OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1), (0, 0))
THIN_ARROWS = "↑→↓←↗↘↙↖○"
STAY = MOVE_NAMES.index("stay")
