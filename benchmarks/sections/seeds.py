"""1,000 seeds × 500 episodes on two cores, in millions of updates per second."""

from collections.abc import Iterator
from functools import partial

from rich.table import Table

import tdtui
from benchmarks.baselines import jax_scan
from benchmarks.learning import (
    BASELINE_ALGORITHMS,
    CLIFF,
    EXAMPLE_RULE_PATH,
    create_baseline_workload,
)
from benchmarks.tables import Measurement, build_measurement_table
from benchmarks.timing import measure_rates
from tdtui.agent.rules import RULES
from tdtui.agent.user.rule import UserRule
from tdtui.world.model import World

SEED_COUNT = 1000
EPISODE_COUNT = 500
WORLDS = {
    "cliff": CLIFF,
    "cliff, slip 0.2": tdtui.load("cliff", {"slip": 0.2}),
    "frozenlake": tdtui.load("frozenlake"),
}
MIN_RATIOS = {"cliff": 2, "cliff, slip 0.2": 1.2, "frozenlake": 0.9}


def run_benchmark() -> Table:
    jax_scan.configure_xla()
    measurements = []
    for algo in BASELINE_ALGORITHMS:
        measurements += measure_against_jax(algo)
    measurements += measure_variants()
    return build_measurement_table(measurements)


def train_batch(batch_index: int, world: World = CLIFF, **settings: object) -> int:
    """Train one batch of seeds through `tdtui.compare`, and return the number of steps."""
    results = tdtui.compare(
        world,
        seeds=SEED_COUNT,
        threads=jax_scan.CORE_COUNT,
        episodes=EPISODE_COUNT,
        seed=batch_index * SEED_COUNT,
        **settings,
    )
    return results[0].steps


def measure_mean_run_steps(algo: str) -> int:
    """Return the mean number of steps in one seed's run on the cliff.

    Every JAX run makes this many steps, so that none waits for a longer one.
    """
    return train_batch(0, algo=algo) // SEED_COUNT


def measure_against_jax(algo: str) -> Iterator[Measurement]:
    train_in_jax = partial(jax_scan.train_batch, algo, measure_mean_run_steps(algo), SEED_COUNT)
    workloads = {
        name: partial(train_batch, world=world, algo=algo) for name, world in WORLDS.items()
    }
    workloads["JAX"] = create_baseline_workload("JAX vmap", algo, train_in_jax, SEED_COUNT)
    rates = measure_rates(workloads, round_count=12)
    for name in WORLDS:
        label = f"{RULES[algo].label} on {name}, against vmap on cliff"
        yield Measurement(label, rates[name], rates["JAX"], MIN_RATIOS[name])


def measure_variants() -> Iterator[Measurement]:
    """Time other rules and settings against Q-learning on the cliff."""
    # With β = α, the hysteretic example makes the same updates as Q-learning.
    user_rule = UserRule.from_file(str(EXAMPLE_RULE_PATH))
    train = partial(train_batch, algo="q-learning")
    workloads = {
        "baseline": train,
        "a rule file": partial(train, algo=user_rule, beta=CLIFF.settings.alpha),
        "softmax": partial(train, temperature=1),
        "king's moves": partial(train, world=tdtui.load("cliff", {"moves": 8})),
        "α by visits, ω = 0.8": partial(train, alpha_power=0.8),
    }
    for algo in ("double-q", "sarsa-lambda", "q-lambda", "dyna-q"):
        workloads[RULES[algo].label] = partial(train, algo=algo)
    rates = measure_rates(workloads, round_count=4)
    baseline_rate = rates.pop("baseline")
    for name, rate in rates.items():
        yield Measurement(f"{name}, against Q-learning", rate, baseline_rate)
