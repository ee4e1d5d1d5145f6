"""Starting from a table, and setting the values of a state."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import tdtui
from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.initial_table import InitialTable
from tdtui.agent.rules import RULES
from tdtui.analysis.learners import create_learner


def create_pits_learner(algo, initial_table=None):
    world = tdtui.load("pits")
    settings = replace(world.settings, algo=algo, q0=3.0, initial_table=initial_table)
    return create_learner(world.model, settings, LearningCurve())


@pytest.mark.parametrize("algo", RULES)
def test_reset_and_pickle_return_to_initial_table(algo):
    has_state_values = RULES[algo].learns_state_values
    values = np.random.default_rng(0).normal(size=(25, 1 if has_state_values else 4))
    values[0] = np.nan
    expected = np.nan_to_num(values, nan=3.0)
    learner = create_pits_learner(algo, InitialTable.from_values(values, has_state_values))
    assert np.array_equal(learner.q, expected)
    for _ in range(30):
        learner.step()
    clone = pickle.loads(pickle.dumps(learner))
    assert np.array_equal(clone.q, learner.q)
    clone.reset(1)
    assert np.array_equal(clone.q, expected)


def test_set_state_values_sets_both_double_q_tables_and_skips_nan():
    learner = create_pits_learner("double-q")
    learner.set_state_values(5, [1.0, np.nan, -2.0, 0.0])
    assert learner.q[5].tolist() == [1, 3, -2, 0]
    assert learner.tables.memory["tables"][5].tolist() == [[1, 3, -2, 0]] * 2


def test_set_state_values_is_read_by_next_synchronous_backup():
    learner = create_pits_learner("value-iteration")
    learner.set_state_values(1, [10.0])
    assert learner.step().new == 9  # state 0 moves right to state 1, with reward -1


def test_forced_next_action_is_used_by_sarsa_alternative():
    for next_action in range(4):
        learner = create_pits_learner("q-learning")
        learner.set_state_values(15, [10.0, 20.0, 30.0, 40.0])
        learner.force_action(0)
        sarsa_backup = learner.step(next_action).alternatives["sarsa"]
        assert sarsa_backup.target.value == -1 + 10 * (next_action + 1)
