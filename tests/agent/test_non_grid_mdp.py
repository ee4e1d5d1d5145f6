"""The core works on any tabular MDP, including one that is not a grid."""

import numpy as np
import pytest

import tdtui
from tdtui.analysis.exact import expected_return, solve
from tdtui.mdp import MDP
from tdtui.world.model import Environment

# Outcomes are (probability, next state, reward, terminated), and state 2 is terminal.
# In state 0, action k < 11 terminates with reward k. Action 11 is a bet: it either reaches state 1
# or terminates with reward 4. In state 1, action 0 has reward 40 and the others 0.
SAFE_ACTIONS = [[(1.0, 2, float(action), True)] for action in range(11)]
BET_ACTION = [(0.25, 1, 0.0, False), (0.75, 2, 4.0, True)]
PRIZE_ACTIONS = [[(1.0, 2, 40.0 if action == 0 else 0.0, True)] for action in range(12)]
TRANSITION_TABLE = [[*SAFE_ACTIONS, BET_ACTION], PRIZE_ACTIONS, []]
GAME = Environment(
    "game",
    MDP.from_table(TRANSITION_TABLE, {0: 0.9, 1: 0.1}, list("abcdefghijkl")),
    tdtui.Settings(gamma=0.9, epsilon=1.0, alpha=0.02, episodes=20_000),
)
BET_VALUE = 0.25 * 0.9 * 40 + 0.75 * 4
START_VALUE = 0.9 * BET_VALUE + 0.1 * 40


def test_solve_returns_exact_values():
    solution = solve(GAME.model, 0.9)
    assert solution.q[0].tolist() == pytest.approx([*range(11), BET_VALUE])
    assert solution.start_value == pytest.approx(START_VALUE)
    policy = solution.best.astype(float)
    for max_steps, expected in ((None, START_VALUE), (1, 0.9 * 0.75 * 4 + 0.1 * 40)):
        assert expected_return(GAME.model, policy, 0.9, max_steps) == pytest.approx(expected)


def test_run_learns_values_and_samples_starts_by_probability():
    run = tdtui.Run(GAME, alpha_schedule="visits")
    run.train(60_000)
    assert run.q.shape == (3, 12)
    assert run.q[0].tolist() == pytest.approx([*range(11), BET_VALUE], abs=4 * 14 / 4500**0.5)
    assert run.visits[0].sum() / 60_000 == pytest.approx(0.9, abs=4 * 0.3 / 60_000**0.5)


def test_compare_matches_single_run_and_exact_value():
    (result,) = tdtui.compare(GAME, 40, algo="q-learning", threads=1)
    run = tdtui.Run(GAME, seed=result.q_seed)
    run.train()
    assert np.array_equal(result.q, run.q)
    assert result.exact_start_value == pytest.approx(START_VALUE)
    assert result.start_value == pytest.approx(START_VALUE, rel=0.15)
