"""How close a learned table is to the exact solution: its errors, and its policy's returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.policy import Policy, compute_action_probabilities, compute_table_policy
from tdtui.agent.settings import Settings
from tdtui.agent.types import NO_STATE, Booleans, Floats, Integers
from tdtui.analysis.exact import Solution, expected_return
from tdtui.analysis.exact.matrices import is_small_model
from tdtui.analysis.exact.progress import ProgressCallback
from tdtui.analysis.greedy.evaluation import GreedyStatistics, evaluate_greedy_policy
from tdtui.analysis.greedy_path import GreedyPath, find_greedy_path
from tdtui.mdp import MDP


class MeanErrors(NamedTuple):
    """Means of |Q − exact| over the pairs whose exact value is finite, or NaN if there are none."""

    path_error: float  # on the greedy path, which can be tiny while `table_error` is not
    table_error: float  # over all pairs


@dataclass(frozen=True)
class TableMetrics:
    """The `MeanErrors` of a Q table, and the expected discounted returns of its policies."""

    path_error: float
    table_error: float
    greedy_return: float  # without a step limit, like the exact values
    exploring_return: float  # under the step limit, like the episodes of the learning curve
    greedy: GreedyStatistics | None = None


def compute_table_metrics(
    mdp: MDP,
    settings: Settings,
    episodes: int,
    q: Floats,
    visits: Integers,
    exact: Solution,
    progress: ProgressCallback | None = None,
    greedy: GreedyStatistics | None = None,
) -> TableMetrics:
    """Compare `q` with `exact`, and evaluate its greedy and its exploring policy exactly.

    `episodes` and `visits[state, action]` determine the current ε of a schedule. `greedy` is
    computed unless it is given.
    """
    errors = compute_path_and_table_errors(q, exact, find_greedy_path(mdp, q))
    greedy_policy = compute_action_probabilities(q, Policy(0.0))
    exploration = compute_table_policy(settings.exploration_config, visits, episodes)
    exploring_policy = compute_action_probabilities(q, exploration)
    # In a large stochastic world, evaluating a poor policy without a step limit takes minutes.
    greedy_limit = None if mdp.deterministic or is_small_model(mdp.states) else settings.max_steps
    gamma = settings.gamma
    return TableMetrics(
        path_error=errors.path_error,
        table_error=errors.table_error,
        greedy_return=expected_return(mdp, greedy_policy, gamma, greedy_limit, progress=progress),
        exploring_return=expected_return(
            mdp, exploring_policy, gamma, settings.max_steps, progress=progress
        ),
        greedy=greedy or evaluate_greedy_policy(mdp, q, settings, progress),
    )


@np.errstate(all="ignore")
def compute_mean_errors(q: Floats, exact_q: Floats, on_path: Booleans) -> tuple[Any, Any]:
    """Return the path error and the table error (see `MeanErrors`) of one table or of a batch.

    `q` and the mask `on_path` have the shape [..., state, action], and each result the shape [...].
    """
    pair_axes = (-2, -1)
    is_finite = np.isfinite(exact_q)
    errors = abs(q - exact_q)
    errors[..., ~is_finite] = 0
    on_path = on_path & is_finite
    path_error = np.where(on_path, errors, 0).sum(pair_axes) / on_path.sum(pair_axes)
    table_error = errors.sum(pair_axes) / is_finite.sum()
    return path_error, table_error


@np.errstate(all="ignore")
def compute_state_errors(table: Floats, exact_table: Floats) -> Floats:
    """Return each state's mean of |`table` − `exact_table`|, both shaped [state, column].

    Only entries with a finite exact value count, and a state without any has NaN.
    """
    is_finite = np.isfinite(exact_table)
    errors = np.where(is_finite, abs(table - exact_table), 0)
    return np.asarray(errors.sum(axis=1) / is_finite.sum(axis=1))


def compute_path_and_table_errors(q: Floats, exact: Solution, path: GreedyPath) -> MeanErrors:
    """Return the mean errors of the table `q`, whose greedy path is `path`."""
    on_path = np.zeros(q.shape, np.bool_)
    on_path[path.states, path.actions] = True
    path_error, table_error = compute_mean_errors(q, exact.q, on_path)
    return MeanErrors(float(path_error), float(table_error))


@np.errstate(all="ignore")
def compute_rms_error(v: Floats, exact: Solution) -> float:
    """Return the root mean square error of `v`, over the states whose exact value is finite."""
    is_finite = np.isfinite(exact.v)
    squared_errors = np.square(v.ravel()[is_finite] - exact.v[is_finite])
    return float(np.sqrt(squared_errors.sum() / is_finite.sum()))


def find_best_path(mdp: MDP, exact: Solution) -> GreedyPath:
    """Return the shortest path that takes only the actions in `exact.best`."""
    return find_greedy_path(mdp, exact.best, follow_ties=True)


def find_path_to_suboptimal_action(mdp: MDP, q: Floats, best: Booleans) -> Integers | None:
    """Search breadth first for a reachable state with a greedy action that is not in `best`.

    Return the states from that one back to a start, or None if the greedy policy of `q` is optimal
    in every state that it can reach.
    """
    parents = dict.fromkeys(mdp.starts.tolist(), NO_STATE)
    queue = list(parents)
    for state in queue:
        values = q[state].tolist()
        is_best = best[state].tolist()
        max_value = max(values)
        greedy_actions = [action for action, value in enumerate(values) if not value < max_value]
        if not all(is_best[action] for action in greedy_actions):
            path = [state]
            while parents[path[-1]] != NO_STATE:
                path.append(parents[path[-1]])
            return np.array(path)
        for action in greedy_actions:
            for outcome_index in mdp.get_outcome_indices(state, action):
                next_state = int(mdp.next_state[outcome_index])
                if not mdp.terminated[outcome_index] and next_state not in parents:
                    parents[next_state] = state
                    queue.append(next_state)
    return None
