"""A training loop in plain Python, with a dictionary as the table."""

import random
from collections import defaultdict

from benchmarks.learning import ALPHA, EPSILON, GAMMA, Totals

START, GOAL = (3, 0), (3, 11)
OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))
Cell = tuple[int, int]


def apply_action(cell: Cell, action: int) -> tuple[Cell, int]:
    """Return the next cell and the reward."""
    row_offset, column_offset = OFFSETS[action]
    row = min(max(cell[0] + row_offset, 0), 3)
    column = min(max(cell[1] + column_offset, 0), 11)
    if row == 3 and 0 < column < 11:
        return START, -100
    return (row, column), -1


def train(algo: str, episodes: int, seed: int) -> Totals:
    rng = random.Random(seed)
    is_sarsa = algo == "sarsa"
    q: dict[Cell, list[float]] = defaultdict(lambda: [0.0] * 4)

    def choose_action(values: list[float]) -> int:
        if rng.random() < EPSILON:
            return rng.randrange(4)
        best_value = max(values)
        if values.count(best_value) == 1:
            return values.index(best_value)
        return rng.choice([action for action in range(4) if values[action] == best_value])

    steps = total_reward = 0
    for _ in range(episodes):
        cell, action = START, choose_action(q[START])
        while cell != GOAL:
            next_cell, reward = apply_action(cell, action)
            values, next_values = q[cell], q[next_cell]  # the goal's values stay 0
            if is_sarsa:
                next_action = choose_action(next_values)
                next_value = next_values[next_action]
            else:
                next_value = max(next_values)
            values[action] += ALPHA * (reward + GAMMA * next_value - values[action])
            if not is_sarsa:
                next_action = choose_action(next_values)
            cell, action = next_cell, next_action
            steps += 1
            total_reward += reward
    return Totals(steps, episodes, total_reward)
