"""The loops over the tables of a batch that `GreedyEvaluator` runs. Numba compiles them."""

from typing import NamedTuple

from tdtui.agent.types import Array
from tdtui.analysis.greedy.chain import (
    FIRST_STATE,
    ChainBuffers,
    Moments,
    build_greedy_chain,
    propagate_distribution,
)
from tdtui.analysis.greedy.episodes import EpisodeSpec, sample_greedy_episodes
from tdtui.analysis.greedy.reduction import ReductionBuffers, compute_moments_by_reduction
from tdtui.analysis.greedy_path import SearchBuffers, search_greedy_path
from tdtui.mdp import Dynamics

# How the moments of a table are found. Only `SAMPLED` gives estimates.
DETERMINISTIC, PROPAGATED, REDUCED, SQUARED, SAMPLED = range(5)
SQUARING_OVERHEAD = 40_000  # squaring n states takes about as long as this + 2n³ edge updates


class EvaluationLimits(NamedTuple):
    """How much time the evaluation of one table may take. Work is counted in edge updates."""

    max_work: int  # of propagation
    max_squared_states: int  # and of a chain that is solved by state reduction
    prefers_squaring: bool  # whether a chain that may be squared gets no other method first
    max_episodes: int
    step_budget: int  # as in `EpisodeSpec`


class GreedyEvaluations(NamedTuple):
    """The output of `GreedyEvaluator.evaluate_tables`. The first axis of each array is the run."""

    method: Array  # such as `PROPAGATED`
    chain_size: Array  # the numbers of states and of edges in the greedy chain
    moments: Array  # by element of `Moments`
    # These are filled only with `with_paths`.
    path_outcome: Array  # an index into `PATH_OUTCOMES`
    move_count: Array  # of the greedy path
    is_on_path: Array  # by state × actions + action: whether the greedy path takes that pair
    sampled_return: Array  # the mean undiscounted return of sampled episodes, whatever `method` is


def record_greedy_paths(
    mdp: Dynamics,
    tables: Array,
    search: SearchBuffers,
    path_outcomes: Array,
    move_counts: Array,
    is_on_path: Array,
) -> None:
    """Fill the fields of `GreedyEvaluations` that describe each table's greedy path."""
    for run in range(len(tables)):
        path_outcome, move_count, pair, _, _ = search_greedy_path(mdp, tables[run], False, search)
        path_outcomes[run] = path_outcome
        move_counts[run] = move_count
        for _ in range(move_count):
            is_on_path[run, pair] = True
            pair = search.parent_pair[pair // tables.shape[2]]


def analyze_greedy_chains(
    mdp: Dynamics,
    tables: Array,
    runs: Array,
    search: SearchBuffers,
    evaluations: GreedyEvaluations,
    start_probability: Array,
    spec: EpisodeSpec,
    limits: EvaluationLimits,
    chain: ChainBuffers,
    reduction: ReductionBuffers,
    stop_flag: Array,
) -> None:
    """Select the method of each of `runs`. For `PROPAGATED` and `REDUCED`, fill its moments."""
    gamma, max_steps, _, _ = spec
    for run in runs:
        state_count, edge_count = build_greedy_chain(mdp, tables[run], search, chain)
        evaluations.chain_size[run, 0] = state_count
        evaluations.chain_size[run, 1] = edge_count
        is_small = state_count - FIRST_STATE <= limits.max_squared_states
        method = SQUARED if edge_count and is_small else SAMPLED
        has_one_edge_per_state = edge_count == state_count - FIRST_STATE
        if has_one_edge_per_state and len(mdp.starts) == 1 and len(mdp.reward_std) == 0:
            method = DETERMINISTIC
        elif edge_count and not (is_small and limits.prefers_squaring):
            max_work = SQUARING_OVERHEAD + 2 * state_count**3 if is_small else limits.max_work
            step_budget = max_work // edge_count
            if is_small and step_budget < max_steps:
                attempted_method = REDUCED
                is_finished, moments = compute_moments_by_reduction(
                    chain, state_count, edge_count, start_probability, gamma, max_steps, reduction
                )
            else:
                attempted_method = PROPAGATED
                is_finished, moments = propagate_distribution(
                    chain,
                    state_count,
                    edge_count,
                    start_probability,
                    gamma,
                    max_steps,
                    step_budget,
                    stop_flag,
                )
            if is_finished:
                method = attempted_method
                _store_moments(evaluations.moments, run, moments)
        evaluations.method[run] = method


def sample_greedy_policies(
    mdp: Dynamics,
    tables: Array,
    runs: Array,
    search: SearchBuffers,
    moments: Array,
    rngs: Array,
    spec: EpisodeSpec,
    stop_flag: Array,
) -> None:
    """Fill `moments[run]` from sampled episodes, for each of `runs`."""
    for run in runs:
        rng = rngs[run : run + 1]
        sample_moments = sample_greedy_episodes(mdp, tables[run], rng, spec, search, stop_flag)
        _store_moments(moments, run, sample_moments)


def _store_moments(table: Array, run: int, moments: Moments) -> None:
    table[run, 0], table[run, 1], table[run, 2], table[run, 3] = moments
