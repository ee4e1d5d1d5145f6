"""The speed of interpreted learning, and the time that compilation takes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from timeit import repeat

from rich.table import Table

import tdtui
from benchmarks.learning import CLIFF
from benchmarks.tables import Measurement, build_measurement_table
from benchmarks.timing import measure_rates
from tdtui.agent.episode_stats import EpisodeList
from tdtui.agent.rules import RULES
from tdtui.analysis.learners import create_learner
from tdtui.world.model import World

STEP_COUNT = 4000
COMPILATION_SCRIPT = """
import time
from benchmarks.learning import CLIFF, EXAMPLE_RULE_PATH, compile_loop
from tdtui.agent.user.rule import UserRule
for algo in "q-learning", "sarsa", UserRule.from_file(str(EXAMPLE_RULE_PATH)):
    start_time = time.perf_counter()
    compile_loop(CLIFF, algo=algo)
    print(time.perf_counter() - start_time)
"""


def run_benchmark() -> Table:
    return build_measurement_table([*measure_interpreter(), *measure_compilation()])


def measure_interpreter() -> Iterator[Measurement]:
    workloads = {rule.label: partial(interpret_steps, rule.name) for rule in RULES.values()}
    for name, rate in measure_rates(workloads, round_count=5).items():
        yield Measurement(f"{name} interpreted, 1,000 steps/s", rate * 1e3)
    yield Measurement("Run.step(), µs", min(repeat(tdtui.Run(CLIFF).step, number=1000)) * 1e3)
    for name, episodes in ("pits", 100), ("pits", 500), ("cliff", 500):
        seconds = min(repeat(partial(interpret_episodes, tdtui.load(name), episodes), number=1))
        yield Measurement(f"{episodes} episodes on {name}, ms", seconds * 1e3)


# These two use a `Learner`, because `Run.train` would start to compile after a few rounds.
def interpret_steps(algo: str, seed: int) -> int:
    settings = CLIFF.settings.with_changes({"algo": algo, "seed": seed})
    create_learner(CLIFF.model, settings, EpisodeList()).advance(STEP_COUNT)
    return STEP_COUNT


def interpret_episodes(world: World, episodes: int) -> None:
    learner = create_learner(world.model, world.settings, EpisodeList())
    learner.advance(episodes * world.settings.max_steps, episodes)


def measure_compilation() -> Iterator[Measurement]:
    """Prepare three rules in a new process with an empty cache, and again with the filled cache."""
    with TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        command = [sys.executable, "-c", COMPILATION_SCRIPT]
        for action in ("Compiling", "Loading"):
            output = subprocess.check_output(command, env=environment)
            first_seconds, second_seconds, user_rule_seconds = map(float, output.split())
            yield Measurement(f"{action} a rule, with Numba's import, s", first_seconds)
            yield Measurement(f"{action} a further rule, s", second_seconds)
            yield Measurement(f"{action} a rule file after those, s", user_rule_seconds)
