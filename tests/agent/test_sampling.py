"""Sampling of start states and outcomes, and the independence of random draws."""

from collections import Counter

import numpy as np
from agent_cases import RIGHT, assert_distribution, build_test_learner
from exact_cases import build_world

import tdtui


def test_slips_and_rewards_are_independent_of_exploration():
    world = build_world("... .S. ..G", "slip = 0.4; step_reward = [1, 2]")
    learner = build_test_learner(world, alpha=0, epsilon=0.5, max_steps=1)
    learner.q[4, RIGHT] = 1
    updates = (learner.step(with_alternatives=False) for _ in range(8000))
    counts = Counter(
        (update.how, update.next_state, update.reward)
        for update in updates
        if update.action == RIGHT
    )
    expected_weights = {
        (how, next_state, reward): choice_probability * state_probability
        for how, choice_probability in (("greedy", 0.5), ("explored, yet greedy", 0.125))
        for next_state, state_probability in ((5, 0.6), (1, 0.2), (7, 0.2))
        for reward in (1, 2)
    }
    assert set(counts) == set(expected_weights)
    assert_distribution([counts[key] for key in expected_weights], list(expected_weights.values()))


def test_start_states_are_sampled_uniformly():
    run = tdtui.Run(build_world("SSSG"), max_steps=1)
    run.train(6000)
    assert_distribution(run.visits[0].sum(axis=1), [1, 1, 1, 0])


def test_consecutive_seeds_are_independent():
    world = build_world("S#G")
    first_actions = np.array(
        [build_test_learner(world, seed=seed).peek_transition().action for seed in range(2000)]
    )
    action_pairs = 4 * first_actions[::2] + first_actions[1::2]
    assert_distribution(np.bincount(action_pairs), [1] * 16)
