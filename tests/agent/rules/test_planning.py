"""Planning rules: how they replay their model, and how much that speeds up learning."""

import numpy as np
import pytest
from agent_cases import (
    RIGHT,
    UP,
    assert_distribution,
    build_test_learner,
    force_actions,
    get_changed_entries,
    train_seeds,
)
from exact_cases import build_world

import tdtui


@pytest.mark.parametrize(("rows", "target"), [("SG", -1), ("S.G", 0)])
def test_dyna_q_replays_termination_as_terminal_and_truncation_as_nonterminal(rows, target):
    settings = {"alpha": 0.5, "gamma": 0.5, "q0": 2, "planning_steps": 2, "max_steps": 1}
    learner = build_test_learner(build_world(rows), algo="dyna-q", **settings)
    force_actions(learner, [RIGHT, UP])  # the model has one pair, whose error is halved three times
    assert get_changed_entries(learner) == {(0, RIGHT): target + (2 - target) / 8}


def test_dyna_q_samples_modelled_pairs_uniformly_regardless_of_visit_counts():
    settings = {"alpha": 0, "epsilon": 0, "planning_steps": 1000}
    learner = build_test_learner(build_world("S#G"), algo="dyna-q", **settings)
    learner.q[0] = [1, 0, 0, 0]
    for action in (0, 0, 0, 0, 1, 3):
        learner.force_action(action)
        update = learner.step()
    planned_actions = [backup.action for backup in update.backups[1:]]
    assert_distribution(np.bincount(planned_actions), [1, 1, 0, 1])


@pytest.mark.parametrize(("planning_steps", "expected_episodes"), [(0, 25), (5, 5), (50, 3)])
def test_planning_reduces_episodes_needed_in_dyna_maze(planning_steps, expected_episodes):
    optimal_length = 14
    runs = train_seeds("dyna-maze", 150, "dyna-q", planning_steps=planning_steps, episodes=50)
    mean_lengths = np.mean([run.lengths for run in runs], axis=0)
    episodes_needed = 1 + np.flatnonzero(mean_lengths < 2 * optimal_length)[0]
    assert expected_episodes / 1.5 <= episodes_needed <= expected_episodes * 1.5
    assert optimal_length < mean_lengths[-10:].mean() < 20


@pytest.mark.parametrize(
    ("maze", "steps", "references"),
    [
        ("blocking-maze", 3000, [(72, 5), (134.5, 1.6)]),
        ("shortcut-maze", 6000, [(289, 7), (364, 2)]),
    ],
)
def test_total_reward_in_changing_maze_matches_independent_implementation(maze, steps, references):
    algos = ["dyna-q", "dyna-q-plus"]
    results = tdtui.compare(maze, 100, algo=algos, steps=steps, measure="total-reward")
    for result, (reference_total, reference_ci95) in zip(results, references, strict=True):
        combined_ci95 = np.hypot(reference_ci95, result.overall_ci95)
        assert result.overall == pytest.approx(reference_total, abs=1.5 * combined_ci95)
