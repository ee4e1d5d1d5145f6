"""Compact copies of a run's arrays."""

import numpy as np
import pytest

import tdtui
from tdtui.agent.rules import RULES
from tdtui.agent.tables import Tables


@pytest.mark.parametrize("algo", ["q-learning", "double-q", "td", "policy-iteration"])
def test_save_omits_unavailable_actions_and_restore_recreates_them(algo):
    mdp = tdtui.load("gambler").model
    tables = Tables(RULES[algo], mdp, q0=2)
    tables.q[1, 0] = -np.inf  # a value that has diverged
    expected = {name: array.copy() for name, array in tables.arrays.items()}
    saved = tables.save()
    assert sum(len(array.values) for array in saved.values()) == 1

    for array in tables.arrays.values():
        array.fill(7)
    tables.restore(saved)
    np.testing.assert_equal(tables.arrays, expected)
