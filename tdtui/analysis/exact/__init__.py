"""Exact values by dynamic programming, from the same MDP that the learner samples.

Read `model`, `markov_chain`, `optimization` and `solution` first. Small worlds need only NumPy.
"""

from tdtui.analysis.exact.evaluation import evaluate, expected_return
from tdtui.analysis.exact.goal_probability import goal_chance
from tdtui.analysis.exact.solution import Solution, solve

__all__ = ["Solution", "evaluate", "expected_return", "goal_chance", "solve"]
