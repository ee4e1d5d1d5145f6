"""The maximum probability of a goal, with and without a step limit."""

import numpy as np
import pytest
from exact_cases import (
    build_world,
    generate_worlds,
    matrix_backend,  # noqa: F401
)
from hypothesis import given, settings
from hypothesis import strategies as st

from tdtui.analysis.exact import goal_chance, goal_probability
from tdtui.mdp import GOAL, MDP
from tdtui.world.loader import load

pytestmark = pytest.mark.usefixtures("matrix_backend")


@pytest.mark.parametrize(
    ("limit", "expected"), [(5, 0), (100, 0.7442), (10**12, 0.8235), (None, 0.8235)]
)
def test_frozenlake_matches_known_probabilities(limit, expected):
    assert round(goal_chance(load("frozenlake").model, limit), 4) == expected


@settings(derandomize=True, deadline=None, max_examples=60)
@given(generate_worlds(4), st.integers(1, 12))
def test_goal_chance_matches_backward_induction(world, limit):
    mdp = world.model
    probabilities = np.zeros(mdp.states)
    for _ in range(limit):
        next_values = np.where(
            mdp.events & GOAL, 1, ~mdp.terminated * probabilities[mdp.next_state]
        )
        by_pair = np.add.reduceat(
            mdp.probability * next_values, mdp.outcome_offsets[:-1].astype(int)
        )
        probabilities = by_pair.reshape(mdp.states, -1).max(axis=1)
    assert goal_chance(mdp, limit) == pytest.approx(probabilities[mdp.starts].mean(), abs=1e-11)


def test_terminating_outcome_may_have_any_next_state():
    table = [[[(0.25, 0, 0.0, True), (0.75, 0, 0.0, False)]]]
    assert goal_chance(MDP.from_table(table, {0: 1.0}, ["try"]), 2) == 1 - 0.75**2


def test_goal_chance_is_none_beyond_work_limit(monkeypatch):
    monkeypatch.setattr(goal_probability, "MAX_WORK", 1e6)
    mdp = build_world(f"#{'C' * 12}# S{'.' * 12}G #{'C' * 12}#", "slip = 0.5").model
    assert goal_chance(mdp, 10**6) is None
    assert goal_chance(mdp, None) == pytest.approx(1)


def test_certain_goal_has_probability_exactly_one():
    assert goal_chance(load("frozenlake-8x8").model, 10**12) == 1
