"""`tdtui compare cliff --seeds 1000` against a JAX program, from start to exit, in seconds."""

import os
import subprocess
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory

from rich.table import Table

from benchmarks.baselines import jax_scan
from benchmarks.learning import BASELINE_ALGORITHMS
from benchmarks.sections.seeds import SEED_COUNT, measure_mean_run_steps
from benchmarks.tables import Measurement, build_measurement_table
from benchmarks.terminals import TDTUI_COMMAND

ROUND_COUNT = 5


def run_benchmark() -> Table:
    step_counts = [str(measure_mean_run_steps(algo)) for algo in BASELINE_ALGORITHMS]
    jax_command = [sys.executable, jax_scan.__file__, str(SEED_COUNT), *step_counts]
    tdtui_command = [*TDTUI_COMMAND, "compare", "cliff", "--seeds", str(SEED_COUNT)]
    jax_times, cold_times, warm_times = [], [], []
    for _ in range(ROUND_COUNT):
        with TemporaryDirectory() as cache_directory:
            jax_times.append(measure_seconds(jax_command, cache_directory))
            cold_times.append(measure_seconds(tdtui_command, cache_directory))
            warm_times.append(measure_seconds(tdtui_command, cache_directory))
    jax_seconds = median(jax_times)
    return build_measurement_table(
        [
            Measurement("first use on a machine", median(cold_times), jax_seconds, max_ratio=1.3),
            Measurement("later uses", median(warm_times), jax_seconds, max_ratio=0.4),
        ]
    )


def measure_seconds(command: list[str], cache_directory: str) -> float:
    """Run `command` with `cache_directory` as Numba's cache, and return its wall-clock time."""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    start_time = time.perf_counter()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time
