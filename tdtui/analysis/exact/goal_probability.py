"""The maximum probability of reaching a goal: the optimal value when only goals have reward 1."""

from dataclasses import replace

import numpy as np

from tdtui.agent.types import Floats
from tdtui.analysis.exact.matrices import count_hops
from tdtui.analysis.exact.model import MatrixMDP, build_matrix_mdp, restrict_to_reachable
from tdtui.analysis.exact.progress import ProgressCallback, ProgressMeter
from tdtui.analysis.exact.solution import solve
from tdtui.mdp import GOAL, MDP

MAX_WORK = 3e8  # steps times stored entries of the transition matrix
STEP_OVERHEAD = 10_000  # the fixed cost of one step, in matrix entries
PROBABILITY_TOLERANCE = 1e-12


def goal_chance(
    mdp: MDP, max_steps: int | None, *, progress: ProgressCallback | None = None
) -> float | None:
    """Return the maximum probability of reaching a goal within `max_steps`, which may be None.

    The result is None if computing it would take too long.
    """
    goal_mdp = build_goal_mdp(mdp)
    if max_steps is None:
        probability = solve(goal_mdp, gamma=1, progress=progress).start_value
    else:
        probabilities = compute_goal_probabilities(goal_mdp, max_steps, ProgressMeter(progress))
        probability = mdp.average_over_starts(probabilities)
    if np.isnan(probability):
        return None
    return 1.0 if probability >= 1 - PROBABILITY_TOLERANCE else float(probability)


def build_goal_mdp(mdp: MDP) -> MDP:
    """Return a copy of `mdp` in which a goal terminates with reward 1, and other rewards are 0."""
    is_goal = mdp.events & GOAL > 0
    return replace(mdp, reward=is_goal.astype(np.float64), terminated=mdp.terminated | is_goal)


def count_moves_to_goal(goal_model: MatrixMDP) -> Floats:
    """Return the length of the shortest path from each state to a reward of `goal_model`."""
    return 1 + count_hops(goal_model.build_state_graph(), goal_model.reward.sum(axis=1) > 0)


def compute_goal_probabilities(
    goal_mdp: MDP, horizon: int, meter: ProgressMeter, threshold: float = 1
) -> Floats:
    """Return each start's maximum probability of a goal within `horizon` steps.

    `goal_mdp` comes from `build_goal_mdp`. The algorithm is finite-horizon backward induction. It
    stops early once every probability reaches `threshold`, and returns NaN after `MAX_WORK`.
    """
    model, starts, _ = restrict_to_reachable(goal_mdp, build_matrix_mdp(goal_mdp, gamma=1))
    move_counts = count_moves_to_goal(model)[starts]
    if goal_mdp.deterministic or move_counts.min() > horizon:
        return np.where(move_counts <= horizon, 1.0, 0.0)
    step_budget = int(MAX_WORK / (model.transition_matrix.size + STEP_OVERHEAD))
    if move_counts.min() >= step_budget:
        return np.full(len(starts), np.nan)

    probabilities = np.zeros(model.state_count)
    for step_count in range(1, step_budget):
        meter.advance(1 / step_budget)
        previous_probabilities = probabilities
        probabilities = model.compute_action_values(probabilities).max(axis=1)
        converged = (probabilities - previous_probabilities <= 1e-15 * probabilities).all()
        reached_threshold = probabilities[starts].min() >= threshold - PROBABILITY_TOLERANCE
        if step_count == horizon or converged or reached_threshold:
            return np.asarray(probabilities[starts])
    return np.full(len(starts), np.nan)
