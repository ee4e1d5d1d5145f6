"""Other rules and worlds against Q-learning on the cliff, in millions of updates per second."""

from functools import partial

from rich.table import Table

import tdtui
from benchmarks.learning import CLIFF, LONG_RUN_EPISODES, create_training_workload
from benchmarks.tables import Measurement, build_measurement_table
from benchmarks.timing import measure_rates


def run_benchmark() -> Table:
    create_workload = partial(create_training_workload, episodes=LONG_RUN_EPISODES)
    with_target = {
        "SARSA": create_workload(CLIFF, algo="sarsa"),
        "Expected SARSA": create_workload(CLIFF, algo="expected-sarsa"),
        "Double Q": create_workload(CLIFF, algo="double-q"),
        "ε by episode": create_workload(CLIFF, epsilon_decay=0.9999),
        "ε by visits": create_workload(CLIFF, epsilon_schedule="visits"),
        "α by visits, ω = 1": create_workload(CLIFF, alpha_power=1),
        "α by visits, ω = 0.8": create_workload(CLIFF, alpha_power=0.8),
        "cliff, slip 0.2": create_workload(tdtui.load("cliff", {"slip": 0.2})),
        "frozenlake, slip 2/3": create_workload(tdtui.load("frozenlake")),
    }
    without_target = {
        # The visit counts of this run exceed the precomputed table of powers.
        "ω = 0.8, a run 50 times as long": create_workload(
            CLIFF, episodes=50 * LONG_RUN_EPISODES, alpha_power=0.8
        ),
        "ε = 0: no branch mispredictions": create_workload(CLIFF, epsilon=0),
        "softmax": create_workload(CLIFF, temperature=1),
        "king's moves": create_workload(tdtui.load("cliff", {"moves": 8})),
    }
    workloads = {"baseline": create_workload(CLIFF)} | with_target | without_target
    rates = measure_rates(workloads, round_count=8)
    baseline_rate = rates.pop("baseline")
    return build_measurement_table(
        Measurement(name, rate, baseline_rate, min_ratio=0.5 if name in with_target else None)
        for name, rate in rates.items()
    )
