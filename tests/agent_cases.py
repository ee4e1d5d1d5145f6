"""Strategies and helpers for the tests of the learning core."""

import itertools
from contextlib import contextmanager
from unittest import mock

import numpy as np
from hypothesis import strategies as st
from scipy.stats import chisquare

import tdtui
from tdtui.agent import kernel
from tdtui.agent.episode_stats import EpisodeList
from tdtui.agent.rules import RULES
from tdtui.analysis.learners import create_learner

UP, RIGHT, DOWN, LEFT = range(4)
Q_RULES = [name for name, rule in RULES.items() if not rule.learns_state_values]

# Values for every setting except `algo`. The step limits are low, so many episodes are truncated.
random_settings = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**62),
        "alpha": st.sampled_from([0.1, 0.5, 1]),
        "alpha_schedule": st.sampled_from(["constant", "visits"]),
        "alpha_power": st.sampled_from([1, 0.7]),
        "gamma": st.sampled_from([0.9, 1, 0.5, 0]),
        "epsilon": st.sampled_from([0.3, 0.1, 0, 1]),
        "epsilon_schedule": st.sampled_from(["constant", "episode", "visits"]),
        "epsilon_decay": st.sampled_from([0.7, 0.99]),
        "epsilon_min": st.sampled_from([0.01, 0.2]),
        "exploration": st.sampled_from(["epsilon-greedy", "epsilon-greedy", "softmax"]),
        "temperature": st.sampled_from([1, 0.01, 20]),
        "q0": st.sampled_from([0, 3.5, -7]),
        "max_steps": st.sampled_from([12, 40, 3, 1]),
        "n": st.sampled_from([3, 1, 2, 20]),
        "lambda": st.sampled_from([0.9, 0.3, 0, 1]),
        "planning_steps": st.sampled_from([2, 0, 5]),
        "kappa": st.sampled_from([0.1, 0]),
        "theta": st.sampled_from([0.5, 1e-4]),
        "policy": st.sampled_from(["random", "optimal"]),
        "in_place": st.booleans(),
        "evaluation_sweeps": st.sampled_from([2, 50]),
    }
)


def build_test_learner(world, **settings):
    """Return a learner in `world` whose episode sink is an `EpisodeList`."""
    return create_learner(world.model, world.settings.with_changes(settings), EpisodeList())


@contextmanager
def force_interpreter():
    """Keep `Learner.advance` interpreted, even if other tests have compiled its kernel."""
    with (
        mock.patch.dict(kernel._compiled, clear=True),
        mock.patch("tdtui.agent.jit.ENABLED", False),
    ):
        yield


def compile_rule(algo):
    """Compile the training loop of `algo` for worlds with four actions."""
    build_test_learner(tdtui.load("pits"), algo=algo).compile()


def capture_learner_state(learner):
    """Return the position, tables and generator state, in a form that compares bit for bit."""
    arrays = [*learner.tables.arrays.values(), learner.rng]
    return learner.position, [array.tobytes() for array in arrays]


def force_actions(learner, actions):
    """Take all `actions` except the last, which is only the final a′. Return the step records."""
    updates = []
    for action, next_action in itertools.pairwise(actions):
        learner.force_action(action)
        updates.append(learner.step(next_action))
    return updates


def get_changed_entries(learner):
    """Return the Q values that differ from `q0`, keyed by (state, action)."""
    changed_pairs = np.argwhere(learner.q != learner.settings.q0).tolist()
    return {(state, action): learner.q[state, action] for state, action in changed_pairs}


def train_seeds(layout, seed_count, algo, **settings):
    """Yield a run for each seed from 0, trained by compiled code."""
    world = tdtui.load(layout)
    build_test_learner(world, algo=algo).compile()
    for seed in range(seed_count):
        run = tdtui.Run(world, algo=algo, seed=seed, **settings)
        run.train()
        yield run


def assert_distribution(counts, weights):
    """Assert that `counts` are proportional to `weights`, by a chi-squared test.

    Correct code fails it for 1 random stream in 10,000.
    """
    counts = np.array(counts)
    weights = np.array(weights, float)
    assert not counts[weights == 0].any()
    is_possible = weights > 0
    if is_possible.sum() > 1:
        expected_counts = counts.sum() * weights[is_possible] / weights.sum()
        assert chisquare(counts[is_possible], expected_counts).pvalue > 1e-4
