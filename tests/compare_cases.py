"""Helpers that the tests of comparisons share."""

from unittest import mock

import numpy as np
from agent_cases import force_interpreter

from tdtui.analysis.compare import runner


def force_execution_mode(*, compiled):
    """Return a context in which a comparison of any size is compiled, or is interpreted."""
    if compiled:
        return mock.patch.object(runner, "MAX_INTERPRETED_EPISODES", 0)
    return force_interpreter()


def compute_greedy_policy(q):
    """Return action probabilities that are uniform over each state's maximal actions."""
    is_greedy = q == np.max(q, axis=1, keepdims=True)
    return is_greedy / is_greedy.sum(axis=1, keepdims=True)
