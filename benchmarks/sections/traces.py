"""A step of SARSA(λ) in a 512×512 world against one in a 50×50 world, in nanoseconds."""

import time
from collections.abc import Iterator
from statistics import median

from rich.table import Table

from benchmarks.learning import create_square_world
from benchmarks.tables import Measurement, build_measurement_table
from tdtui.agent.episode_stats import EpisodeList
from tdtui.analysis.learners import create_learner
from tdtui.world.model import World

SAMPLE_COUNT = 100
STEPS_PER_SAMPLE = 5000


def run_benchmark() -> Table:
    return build_measurement_table(measure_trace_scaling())


def measure_trace_scaling() -> Iterator[Measurement]:
    small_world = create_square_world(50, "plain")
    large_world = create_square_world(512, "plain")
    for trace_decay in (0.5, 0.9, 0.99):
        large_ns, large_length = measure_random_walk(large_world, trace_decay)
        small_ns, small_length = measure_random_walk(small_world, trace_decay)
        yield Measurement(f"λ = {trace_decay}: a step", large_ns, small_ns)
        yield Measurement("  pairs in the trace", large_length, small_length)
        yield Measurement(
            "  a step, per pair", large_ns / large_length, small_ns / small_length, max_ratio=1.5
        )


def measure_random_walk(world: World, trace_decay: float) -> tuple[float, float]:
    """Return the median nanoseconds per step and the median trace length, with ε = 1."""
    changes = {"algo": "sarsa-lambda", "lambda": trace_decay, "epsilon": 1}
    learner = create_learner(world.model, world.settings.with_changes(changes), EpisodeList())
    learner.compile()
    step_times, trace_lengths = [], []
    for _ in range(SAMPLE_COUNT):
        start_time = time.perf_counter()
        learner.advance(STEPS_PER_SAMPLE)
        step_times.append((time.perf_counter() - start_time) / STEPS_PER_SAMPLE * 1e9)
        trace_lengths.append(int(learner.tables.memory["eligible"].length[0]))
    return median(step_times), median(trace_lengths)
