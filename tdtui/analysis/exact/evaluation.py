"""Policy evaluation: the exact values of a given policy."""

import numpy as np

from tdtui.agent.types import Floats
from tdtui.analysis.exact.markov_chain import (
    MAX_EPISODE_LENGTH,
    ChainValues,
    compute_finite_horizon_return,
    evaluate_terminating_chain,
    find_terminable_states,
)
from tdtui.analysis.exact.model import (
    MatrixMDP,
    build_matrix_mdp,
    expand_to_all_states,
    restrict_policy,
    restrict_to_reachable,
)
from tdtui.analysis.exact.progress import ProgressCallback, ProgressMeter
from tdtui.analysis.exact.undiscounted import solve_undiscounted
from tdtui.errors import InputError
from tdtui.mdp import MDP


@np.errstate(all="ignore")
def evaluate(
    mdp: MDP, policy: Floats, gamma: float, *, progress: ProgressCallback | None = None
) -> Floats:
    """Return the value of each state under `policy`, by solving the Bellman equations directly.

    `policy` has a probability for each [state, action]. That of an unavailable action is shared
    among the others in proportion. The value of an inactive state is NaN.
    """
    chain = _build_chain(mdp, policy, gamma)
    values: Floats = expand_to_all_states(mdp, evaluate_chain(chain, ProgressMeter(progress)).value)
    return values


@np.errstate(all="ignore")
def expected_return(
    mdp: MDP,
    policy: Floats,
    gamma: float,
    max_steps: int | None = None,
    *,
    progress: ProgressCallback | None = None,
) -> float:
    """Return the expected discounted return of `policy[state, action]` from the start states.

    With `max_steps`, this is the finite-horizon return of episodes truncated at that length.
    """
    meter = ProgressMeter(progress)
    chain, starts, _ = restrict_to_reachable(mdp, _build_chain(mdp, policy, gamma))
    if max_steps is None:
        return float(mdp.average_over_starts(evaluate_chain(chain, meter).value[starts]))
    distribution = np.bincount(starts, mdp.start_probability, chain.state_count).astype(np.float64)
    return compute_finite_horizon_return(chain, distribution, max_steps, meter)


def evaluate_chain(chain: MatrixMDP, meter: ProgressMeter) -> ChainValues:
    """Evaluate any Markov chain, even one that may never terminate. Imprecise values are NaN."""
    if find_terminable_states(chain).all():
        result = evaluate_terminating_chain(chain)
    else:
        result = solve_undiscounted(chain, meter)
    result.value[result.find_imprecise_states(MAX_EPISODE_LENGTH)] = np.nan
    return result


def _build_chain(mdp: MDP, policy: Floats, gamma: float) -> MatrixMDP:
    """Return the Markov chain of `policy` over the available actions."""
    if mdp.available is not None:
        has_action = np.asarray(policy.any(axis=1))  # a row of zeros terminates
        is_invalid = mdp.active & has_action & ~(policy * mdp.available).any(axis=1)
        if is_invalid.any():
            raise InputError(
                f"policy[{is_invalid.argmax()}] has only unavailable actions. "
                "It must give a positive probability to an available action."
            )
        policy = np.where(has_action[:, None], restrict_policy(policy, mdp.available), 0)
    return build_matrix_mdp(mdp, gamma).build_chain(policy[mdp.active])
