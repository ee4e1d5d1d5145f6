"""Every rule in square worlds, from its first step, in millions of steps per second."""

import time

from rich.table import Table

import tdtui
from benchmarks.learning import compile_loop, create_square_world
from benchmarks.tables import create_table, format_number
from tdtui.agent.rules import RULES
from tdtui.world.model import World

SIDES = (5, 50, 512)
HEADINGS_BY_KIND = {"plain": "plain", "slippery": "slip", "windy": "wind"}
STEP_COUNT = 1_000_000
ROUND_COUNT = 3


def run_benchmark() -> Table:
    cases = [(side, kind) for side in SIDES for kind in HEADINGS_BY_KIND]
    worlds = [create_square_world(side, kind) for side, kind in cases]
    table = create_table("", *(f"{side}²\n{HEADINGS_BY_KIND[kind]}" for side, kind in cases))
    for algo, rule in RULES.items():
        for world in worlds[: len(HEADINGS_BY_KIND)]:
            compile_loop(world, algo=algo)
        rates = [
            max(measure_rate(world, algo, seed) for seed in range(ROUND_COUNT)) for world in worlds
        ]
        table.add_row(rule.label, *map(format_number, rates))
    return table


def measure_rate(world: World, algo: str, seed: int) -> float:
    """Train for at least `STEP_COUNT` steps, and return millions of steps per second."""
    start_time = time.perf_counter()
    run = tdtui.Run(world, algo=algo, seed=seed)
    while run.steps < STEP_COUNT:
        run.train(max(1, run.episodes // 2))
    return run.steps / (time.perf_counter() - start_time) / 1e6
