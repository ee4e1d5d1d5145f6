"""An initial policy for the solver, from a shortest-path search. In a plain maze it is optimal.

The solver adds one action to each state: the *stop action*, which terminates with reward 0. Its
index is `action_count`, so a mask of allowed actions has the shape [state, action_count + 1].
"""

from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.types import Booleans, Floats
from tdtui.analysis.exact.matrices import Indices, compute_distances, count_hops
from tdtui.analysis.exact.model import MatrixMDP

# Within these bounds, in units of the median reward, rounding cannot absorb the cost of a step.
MIN_STEP_COST = 1e-6
MAX_STEP_COST = 1e3
MAX_EXIT_COST = 1e8


class InitialPolicy(NamedTuple):
    """A deterministic policy, and the depths by which value iteration orders its updates."""

    actions: Indices  # by state; may be the stop action
    depth: Floats  # by state: the number of moves to the nearest target of the search


def plan_paths_to_termination(
    model: MatrixMDP, exit_probability: Floats, allowed: Booleans
) -> InitialPolicy:
    """Follow cheap paths to well-rewarded exits. If every state has one, the policy terminates.

    `exit_probability[state, action]` is the probability of ending the episode, and `allowed` masks
    the actions that may be used, including the stop action.
    """
    reward_scale = compute_median(abs(model.reward[model.reward != 0])) if model.reward.any() else 1
    costs = -model.reward / reward_scale

    is_exit = allowed & append_stop_column(exit_probability > 0, True)
    exit_costs = append_stop_column(costs, 0)
    exit_costs = exit_costs - exit_costs[is_exit].min(initial=0)
    exit_costs = exit_costs / append_stop_column(exit_probability, 1)
    exit_costs = np.where(is_exit, np.minimum(exit_costs, MAX_EXIT_COST), np.inf)

    step_costs = np.where(allowed[:, :-1], np.clip(costs, MIN_STEP_COST, MAX_STEP_COST), np.inf)
    return _plan_shortest_paths(model, step_costs, exit_costs)


def plan_paths_to_rewards(model: MatrixMDP, gamma: float) -> InitialPolicy:
    """Follow paths to large, near rewards, for a strong discount. Distance is -log(value)."""
    exit_costs = np.where(model.reward > 0, np.log(model.reward.max() / model.reward), np.inf)
    step_costs = np.where(model.reward < 0, MAX_STEP_COST, -np.log(gamma))
    return _plan_shortest_paths(model, model.fill_unavailable(step_costs, np.inf), exit_costs)


def append_stop_column(table: Floats | Booleans, stop_value: Floats | Booleans | float) -> Any:
    """Extend `table[state, action]` with a column of `stop_value` for the stop action."""
    return np.column_stack([table, np.broadcast_to(stop_value, len(table))])


def allow_all_actions(model: MatrixMDP) -> Booleans:
    """Return the mask that allows every available action, and not the stop action."""
    return np.asarray(append_stop_column(model.build_available_mask(), False))


def compute_median(values: Floats) -> float:
    """Return the upper median, which is always one of `values`."""
    middle_index = values.size // 2
    return float(np.partition(values, middle_index, axis=None)[middle_index])


def _plan_shortest_paths(model: MatrixMDP, step_costs: Floats, exit_costs: Floats) -> InitialPolicy:
    """Both costs are by [state, action]: of moving on, and of ending the path with that action."""
    exit_actions = exit_costs.argmin(axis=1)
    min_exit_costs = exit_costs.min(axis=1)
    graph = model.build_state_graph(1 / step_costs)
    distances = compute_distances(graph, min_exit_costs)
    should_exit = (min_exit_costs <= distances) & (min_exit_costs < np.inf)
    depth = np.nan_to_num(count_hops(graph, should_exit), posinf=0)

    # Among the actions that can reduce the distance, choose the lowest expected distance.
    distances = np.minimum(distances, distances[distances < np.inf].max(initial=0) + 1)
    expected_distances = (
        step_costs
        + model.compute_next_values(distances)
        + model.termination_probability * distances[:, None]
    )
    expected_distances[~model.find_pairs_with_transition(distances, np.less)] = np.inf
    can_approach = expected_distances.min(axis=1) < np.inf
    moves = np.where(can_approach, expected_distances.argmin(axis=1), step_costs.argmin(axis=1))
    return InitialPolicy(np.where(should_exit, exit_actions, moves), depth)
