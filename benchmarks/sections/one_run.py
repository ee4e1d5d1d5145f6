"""One run on the cliff, in millions of updates per second."""

from collections.abc import Iterator
from functools import partial

from rich.table import Table

from benchmarks.baselines import c_loop, gymnasium_numpy, jax_scan, plain_python
from benchmarks.learning import (
    BASELINE_ALGORITHMS,
    CLIFF,
    LONG_RUN_EPISODES,
    create_baseline_workload,
    create_training_workload,
)
from benchmarks.tables import Measurement, build_measurement_table
from benchmarks.timing import measure_rates
from tdtui.agent.rules import RULES

JAX_NAME = "JAX scan"
JAX_STEP_COUNT = 1_000_000


def run_benchmark() -> Table:
    jax_scan.configure_xla()
    measurements = []
    for algo in BASELINE_ALGORITHMS:
        measurements += measure_against_baselines(algo)
    return build_measurement_table(measurements)


def measure_against_baselines(algo: str) -> Iterator[Measurement]:
    baselines = {
        "Gymnasium and NumPy": partial(gymnasium_numpy.train, algo, 500),
        "plain Python": partial(plain_python.train, algo, 2000),
        JAX_NAME: partial(jax_scan.train, algo, JAX_STEP_COUNT),
    }
    if c_loop.COMPILER:
        baselines["a C loop"] = partial(c_loop.train, algo, LONG_RUN_EPISODES)
    workloads = {
        name: create_baseline_workload(name, algo, train) for name, train in baselines.items()
    }
    workloads["tdtui"] = create_training_workload(CLIFF, LONG_RUN_EPISODES, algo=algo)
    rates = measure_rates(workloads, round_count=12)
    for name in baselines:
        min_ratio = 2 if name == JAX_NAME else None
        label = f"{RULES[algo].label} against {name}"
        yield Measurement(label, rates["tdtui"], rates[name], min_ratio)
