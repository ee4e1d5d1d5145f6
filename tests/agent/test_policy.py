"""Action selection: the frequencies of actions, and the schedules of ε."""

import math
from collections import Counter

import pytest
from agent_cases import assert_distribution, build_test_learner
from exact_cases import build_world

import tdtui

SINGLE_STATE_WORLD = build_world("S#G")  # every action stays in the start state


def build_learner_with_fixed_values(action_values, **settings):
    learner = build_test_learner(SINGLE_STATE_WORLD, alpha=0, **settings)
    learner.q[0] = action_values
    return learner


@pytest.mark.parametrize("algo", ["q-learning", "sarsa"])
@pytest.mark.parametrize(
    ("action_values", "settings", "expected_weights"),
    [
        ([0, 1, 0, 0], {"epsilon": 0.2}, [0.05, 0.85, 0.05, 0.05]),
        ([0, 0, 0, 1], {"epsilon": 0}, [0, 0, 0, 1]),
        ([0, 0, 0, 1], {"epsilon": 1}, [1, 1, 1, 1]),
        ([0, 0, 0, 0], {"epsilon": 0}, [1, 1, 1, 1]),
        ([1, 0, 1, 1], {"epsilon": 0}, [1, 0, 1, 1]),
        ([0, 1, 0, 1], {"epsilon": 0.4}, [0.1, 0.4, 0.1, 0.4]),
        ([0, 2, 4, 2], {"temperature": 2}, [1, math.e, math.e**2, math.e]),
        ([1e9, -1e9, 1e9, 0], {"temperature": 1e-9}, [1, 0, 1, 0]),
    ],
)
def test_action_frequencies_follow_policy(algo, action_values, settings, expected_weights):
    learner = build_learner_with_fixed_values(action_values, algo=algo, **settings)
    learner.advance(20_000)
    assert_distribution(learner.visits[0], expected_weights)


def test_step_record_tells_how_action_was_chosen():
    learner = build_learner_with_fixed_values([1, 1, 0, 0], epsilon=0.4)
    updates = (learner.step() for _ in range(3000))
    counts = Counter((update.action in (0, 1), update.how) for update in updates)
    expected = {(True, "tie"): 0.6, (True, "explored, yet greedy"): 0.2, (False, "explored"): 0.2}
    assert set(counts) == set(expected)
    assert_distribution([counts[key] for key in expected], list(expected.values()))
    assert build_learner_with_fixed_values([1, 0, 0, 0], epsilon=0).step().how == "greedy"


def test_epsilon_decays_each_episode_down_to_minimum():
    settings = {"epsilon": 0.8, "epsilon_decay": 0.5, "epsilon_min": 0.15, "max_steps": 2}
    run = tdtui.Run(SINGLE_STATE_WORLD, **settings)
    epsilons = [run.step().transition.epsilon for _ in range(10)]
    assert epsilons == pytest.approx([0.8, 0.8, 0.4, 0.4, 0.2, 0.2, 0.15, 0.15, 0.15, 0.15])


def test_epsilon_min_above_epsilon_does_not_increase_it():
    assert build_test_learner(SINGLE_STATE_WORLD, epsilon=0.05, epsilon_min=0.5).epsilon == 0.05


def test_epsilon_by_visits_is_inverse_square_root_of_visit_count():
    random_action_counts = Counter()
    for seed in range(600):
        learner = build_learner_with_fixed_values(
            [1, 0, 0, 0], epsilon_schedule="visits", seed=seed
        )
        for visit in range(1, 5):
            update = learner.step(with_alternatives=False)
            assert update.next_policy.epsilon == pytest.approx((visit + 1) ** -0.5)
            random_action_counts[visit] += update.how != "greedy"
    assert random_action_counts[1] == 600
    assert_distribution([random_action_counts[4], 600 - random_action_counts[4]], [1, 1])
