"""Timing several workloads fairly on a machine with other load."""

import time
from collections.abc import Callable, Mapping

Workload = Callable[[int], int]  # takes a seed, and returns the number of updates that it made


def measure_rates(workloads: Mapping[str, Workload], round_count: int) -> dict[str, float]:
    """Return each workload's best rate, in millions of updates per second of wall-clock time.

    The workloads are interleaved, so that other load slows them equally. A warm-up round comes
    first and is not timed.
    """
    rates = dict.fromkeys(workloads, 0.0)
    for workload in workloads.values():
        workload(0)
    for seed in range(1, round_count + 1):
        for name, workload in workloads.items():
            start_time = time.perf_counter()
            update_count = workload(seed)
            seconds = time.perf_counter() - start_time
            rates[name] = max(rates[name], update_count / seconds / 1e6)
    return rates
