"""Seeded generators of random maps in which the goal is always reachable."""

from random import Random

from tdtui.errors import InputError
from tdtui.world.map_lines import MAX_CELLS

_NEIGHBOR_OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))
_OFFSETS_WITHIN_TWO_MOVES = [
    (down, right) for down in range(-2, 3) for right in range(-2, 3) if abs(down) + abs(right) <= 2
]


def generate_maze(rows: int, columns: int, seed: int) -> list[str]:
    """Return the rows of a maze from the top left to the bottom right, by depth-first search."""
    _check_size(rows, columns)
    rng = Random(seed)
    # Junctions are at even coordinates, with a wall or a passage between them, so sizes are odd.
    height = rows if rows % 2 else rows - 1
    width = columns if columns % 2 else columns - 1
    grid = [["#"] * width for _ in range(height)]
    grid[0][0] = "."
    stack = [(0, 0)]
    while stack:
        row, column = stack[-1]
        unvisited_offsets = [
            (down, right)
            for down, right in _NEIGHBOR_OFFSETS
            if 0 <= row + 2 * down < height
            and 0 <= column + 2 * right < width
            and grid[row + 2 * down][column + 2 * right] == "#"
        ]
        if not unvisited_offsets:
            stack.pop()
            continue
        down, right = rng.choice(unvisited_offsets)
        grid[row + down][column + right] = "."
        grid[row + 2 * down][column + 2 * right] = "."
        stack.append((row + 2 * down, column + 2 * right))
    column_indices = _stretch_indices(width, columns, rng)
    row_indices = _stretch_indices(height, rows, rng)
    return _add_start_and_goal(
        [[grid[row][column] for column in column_indices] for row in row_indices]
    )


def generate_lake(rows: int, columns: int, seed: int) -> list[str]:
    """Return the rows of a FrozenLake map that can be crossed without risk at any slip.

    No cell is adjacent to two holes, so moving directly away from a hole is always safe.
    """
    _check_size(rows, columns)
    grid = [["F"] * columns for _ in range(rows)]
    cells = [divmod(index, columns) for index in range(1, rows * columns - 1)]
    Random(seed).shuffle(cells)
    cells_near_holes: set[tuple[int, int]] = set()
    for row, column in cells:
        if (row, column) not in cells_near_holes:
            grid[row][column] = "H"
            cells_near_holes.update(
                (row + down, column + right) for down, right in _OFFSETS_WITHIN_TWO_MOVES
            )
    return _add_start_and_goal(grid)


def _check_size(rows: int, columns: int) -> None:
    if min(rows, columns) < 2 or rows * columns > MAX_CELLS:
        raise InputError(
            f"a random map has at least 2 rows and 2 columns, and at most {MAX_CELLS:,} cells "
            f"(512x512), not {rows}x{columns}"
        )


def _stretch_indices(length: int, target_length: int, rng: Random) -> list[int]:
    """Return `range(length)`, with a random wall index repeated if `target_length` is larger."""
    indices = list(range(length))
    if target_length > length:
        repeated_index = rng.choice(range(1, length, 2) or [0])
        indices.insert(repeated_index, repeated_index)
    return indices


def _add_start_and_goal(grid: list[list[str]]) -> list[str]:
    grid[0][0] = "S"
    grid[-1][-1] = "G"
    return ["".join(row) for row in grid]
