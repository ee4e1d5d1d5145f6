"""Transition tables from a dict like Gymnasium's `P`, and from arrays."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from table_cases import generate_rows, iterate_values

from tdtui import InputError, from_arrays, load, solve


@pytest.mark.parametrize("seed", range(10))
def test_dict_has_values_of_separate_value_iteration(seed):
    rows = generate_rows(seed)
    outcomes = {}
    for state, action, next_state, probability, reward, terminated in rows:
        outcome = probability, next_state, reward, terminated
        outcomes.setdefault(state, {}).setdefault(action, []).append(outcome)
    world = load(outcomes)
    q = solve(world, 0.8).q
    for (state, action), expected in iterate_values(rows, 0.8).items():
        index = world.state_names.index(state), world.model.action_names.index(action)
        assert q[index] == pytest.approx(expected, abs=1e-9)


def test_dict_of_gymnasium_gives_same_mdp_as_its_environment():
    env = gymnasium.make("FrozenLake-v1")
    shuffled = dict(reversed(env.unwrapped.P.items()))
    assert load(shuffled).model.is_equivalent(load(env).model)


@pytest.mark.parametrize("reward_shape", [(5, 3), (5, 3, 5)])
def test_arrays_have_values_of_separate_value_iteration(reward_shape):
    generator = np.random.default_rng(0)
    transitions = generator.dirichlet(np.ones(5), (5, 3))
    transitions[1, 2] = transitions[4] = 0
    rewards = generator.normal(size=reward_shape)
    rows = [
        (*index, transitions[index], rewards[index[: rewards.ndim]], False)
        for index in zip(*transitions.nonzero(), strict=True)
    ]
    expected = np.full((5, 3), -np.inf)
    expected[4] = np.nan
    for pair, value in iterate_values(rows, 0.8).items():
        expected[pair] = value
    solution = solve(from_arrays(transitions, rewards, {"agent.gamma": 0.8, "start": 2}))
    assert_allclose(solution.q, expected, atol=1e-9)
    assert solution.start_value == pytest.approx(expected[2].max())


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ({}, "P has no outcomes"),
        ({0: 3}, r"P\[0\] must be a dict"),
        ({0: {1: [(1.0, 0, 0.0)]}}, r"P\[0\]\[1\] must be a list of \(probability"),
        ({0: {1: [(0.5, 0, 0, False)]}}, "state 0, action 1: .* must sum to 1, not 0.5"),
        ({0: [[(-1, 0, 0, False), (2, 0, 0, False)]]}, "from 0 to 1, not -1"),
        ({0: [[(1, 0, np.nan, False)]]}, "each reward must be from .* not nan"),
    ],
)
def test_invalid_dict_is_refused(outcomes, message):
    with pytest.raises(InputError, match=message):
        load(outcomes)


@pytest.mark.parametrize(
    ("transitions", "rewards", "message"),
    [
        (np.ones((2, 3, 3)) / 3, np.zeros((3, 2)), "swapaxes"),
        (np.ones((1, 2, 1)), np.zeros(2), r"rewards must have the shape \(1, 2\) or"),
        ([[[1]], [1]], [], "transitions must be a rectangular array"),
        (np.zeros((1, 1, 1)), [[0]], "every probability in transitions is 0"),
    ],
)
def test_invalid_arrays_are_refused(transitions, rewards, message):
    with pytest.raises(InputError, match=message):
        from_arrays(transitions, rewards)
