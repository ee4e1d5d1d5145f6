"""The learning workloads, and the check that a baseline does the same work as tdtui."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tdtui
from benchmarks.timing import Workload
from tdtui.agent.episode_stats import LearningCurve
from tdtui.analysis.learners import create_learner
from tdtui.world.loader import load_text
from tdtui.world.model import World

CLIFF = tdtui.load("cliff")
ALPHA, GAMMA, EPSILON = CLIFF.settings.alpha, CLIFF.settings.gamma, CLIFF.settings.epsilon
EXAMPLE_RULE_PATH = Path(__file__).parents[1] / "examples" / "hysteretic.py"
BASELINE_ALGORITHMS = ("q-learning", "sarsa")
LONG_RUN_EPISODES = 60_000  # about a million steps on the cliff
REFERENCE_RUN_COUNT = 40


class Totals(NamedTuple):
    """The sums over one run, or over several runs."""

    steps: int
    episodes: int
    reward: float


def compile_loop(world: World, **settings: object) -> None:
    """Compile the training loop for `settings`, so that later timings exclude compilation."""
    create_learner(world.model, world.settings.with_changes(settings), LearningCurve()).compile()


def create_training_workload(world: World, episodes: int, **settings: object) -> Workload:
    """Return a workload that trains a new `tdtui.Run` with an already compiled loop."""
    compile_loop(world, **settings)

    def train(seed: int) -> int:
        run = tdtui.Run(world, seed=seed, **settings)
        run.train(episodes)
        return run.steps

    return train


def create_baseline_workload(
    name: str, algo: str, train: Callable[[int], tuple], run_count: int = 1
) -> Workload:
    """Check that a baseline learns the cliff as tdtui does, and return it as a workload.

    `train` takes a seed and returns the `Totals` of `run_count` runs. Its mean episode length and
    return must be within five standard errors of those of tdtui's runs of the same length.
    """
    totals = Totals(*train(0))
    compile_loop(CLIFF, algo=algo)
    reference_count = REFERENCE_RUN_COUNT if run_count == 1 else 10 * REFERENCE_RUN_COUNT
    reference_means = []
    for seed in range(reference_count):
        run = tdtui.Run(CLIFF, algo=algo, seed=seed)
        run.train(round(totals.episodes / run_count))
        reference_means.append((run.lengths.mean(), run.returns.mean()))
    actual = np.array([totals.steps, totals.reward]) / totals.episodes
    expected = np.mean(reference_means, axis=0)
    deviation = np.std(reference_means, axis=0, ddof=1)
    standard_error = deviation * np.sqrt(1 / run_count + 1 / reference_count)
    if not np.all(abs(actual - expected) <= 5 * standard_error):
        raise SystemExit(f"{name} is not {algo}: mean length and return {actual}, not {expected}")
    return lambda seed: train(seed)[0]


def create_square_world(side: int, kind: str) -> World:
    """Return a world with the start and the goal in opposite corners, among isolated walls.

    `kind` is "plain", "slippery", "windy", "windy-king" or "coins".
    """
    rng = np.random.default_rng(side)
    cells = np.full((side, side), ".")
    wall_candidates = cells[1:-1:2, 1:-1:2]
    wall_candidates[rng.random(wall_candidates.shape) < 0.5] = "#"
    cells[-1, 0], cells[0, -1] = "S", "G"
    if kind == "coins":
        cells[0, :6] = "o"
    wind = f"wind = {rng.integers(0, 3, side).tolist()}"
    rules_by_kind = {
        "plain": "",
        "slippery": "slip = 0.2",
        "windy": wind,
        "windy-king": f"{wind}\nmoves = 8\nslip = 0.2",
        "coins": "[tiles.o]\nonce = true\nreward = 5",
    }
    rows = ["".join(row) for row in cells]
    return load_text(f"map = {rows}\n{rules_by_kind[kind]}", is_toml=True)
