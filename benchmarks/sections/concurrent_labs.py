"""Twelve labs that start together on a cold cache, and train long enough to compile."""

import resource
import time
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from rich.table import Table

from benchmarks.tables import Measurement, build_measurement_table
from benchmarks.terminals import TDTUI_COMMAND, read_peak_memory_mb
from tests.pty_terminal import Terminal

LAB_COUNT = 12
EPISODE_COUNT = 300_000


def run_benchmark() -> Table:
    with TemporaryDirectory() as cache_directory:
        cold_results = measure_labs(cache_directory)
        warm_results = measure_labs(cache_directory)
    return build_measurement_table(
        Measurement(f"{name}, against a warm cache", cold_results[name], warm_results[name])
        for name in cold_results
    )


def measure_labs(cache_directory: str) -> dict[str, float]:
    """Train in all labs at once, and return the time, CPU time and memory by their labels."""
    initial_cpu_seconds = get_children_cpu_seconds()
    start_time = time.monotonic()
    peak_memory = 0.0
    with TemporaryDirectory() as state_directory, ExitStack() as stack:
        environment = {"XDG_STATE_HOME": state_directory, "NUMBA_CACHE_DIR": cache_directory}
        command = [*TDTUI_COMMAND, "pits", "--episodes", str(EPISODE_COUNT)]
        labs = [stack.enter_context(Terminal(command, env=environment)) for _ in range(LAB_COUNT)]
        for lab in labs:
            lab.wait_for("q quit", 60)
            lab.press("r")
        while not all(f"episode {EPISODE_COUNT:,} ends" in lab.text for lab in labs):
            peak_memory = max(peak_memory, sum(map(read_peak_memory_mb, labs)))
            for lab in labs:
                lab.read_for(0.02)
        seconds = time.monotonic() - start_time
        for lab in labs:
            lab.press("q")
            lab.wait_for_exit()
    return {
        "seconds until all finish": seconds,
        "CPU seconds": get_children_cpu_seconds() - initial_cpu_seconds,
        "total peak MB": peak_memory,
    }


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
