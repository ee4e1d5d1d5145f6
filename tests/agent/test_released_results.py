"""Every seed gives the same table as in release 0.1.0.

tests/data/released-tables.json holds the digests that this release computed for `CASES`. Never
regenerate it. Softmax is excluded, because its last bit can differ between machines.
"""

import hashlib
import json
from pathlib import Path

import pytest
from agent_cases import compile_rule

import tdtui

# Each is a layout, its overrides, and settings. Its index is its seed.
CASES = [
    ("cliff", {}, {}),
    ("frozenlake", {}, {"q0": 1, "epsilon_decay": 0.98}),
    ("noisy", {}, {}),
    ("teleports", {}, {"max_steps": 30, "lambda": 0.5, "n": 7, "planning_steps": 2}),
    ("pits", {"slip": 0.3, "step_reward": [-2, 0.5, -1], "map": ["S.S.", ".C.S", "P..G"]}, {}),
]
EPISODES = 150
RELEASED_RESULTS = json.loads(
    (Path(__file__).parent.parent / "data" / "released-tables.json").read_text()
)


def compute_digest(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def compute_results(algo):
    """For each case, yield the values that must match exactly and those that may be rounded."""
    for seed, (layout, overrides, case_settings) in enumerate(CASES):
        world = tdtui.load(layout, overrides)
        settings = {"algo": algo, "seed": seed, "episodes": EPISODES, **case_settings}
        run = tdtui.Run(world, **settings)
        run.train()
        (result,) = tdtui.compare(world, 80, threads=2, **settings)
        digests = [compute_digest(run.q, run.returns), compute_digest(result.q)]
        statistics = [
            result.mean_return,
            result.ci95,
            result.greedy_return,
            result.start_value,
            result.path_error,
        ]
        yield [*digests, result.steps, result.greedy, result.q_seed], statistics


@pytest.mark.parametrize(
    "algo", [*RELEASED_RESULTS, pytest.param("sarsa", marks=pytest.mark.specialized_kernels)]
)
def test_run_and_compare_reproduce_released_results(algo):
    compile_rule(algo)
    for actual, expected in zip(compute_results(algo), RELEASED_RESULTS[algo], strict=True):
        exact_values, statistics = actual
        expected_exact_values, expected_statistics = expected
        assert exact_values == expected_exact_values
        assert statistics == pytest.approx(expected_statistics, rel=1e-9, nan_ok=True)
