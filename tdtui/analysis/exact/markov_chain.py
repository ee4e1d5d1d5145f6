"""Expected returns of a Markov chain: until it terminates, or over a finite horizon.

A chain is a `MatrixMDP` with one action. P is its transition matrix, and r its rewards.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.types import Booleans, Floats
from tdtui.analysis.exact.linear_systems import build_linear_solver
from tdtui.analysis.exact.matrices import (
    build_matrix,
    find_states_reaching,
    is_small_model,
    list_entries,
)
from tdtui.analysis.exact.model import MatrixMDP
from tdtui.analysis.exact.progress import ProgressMeter

# An extra termination probability, without which rounding can make I - P singular.
REGULARIZATION = 1e-14
MAX_EPISODE_LENGTH = 1e11  # beyond this many steps, the regularization would bias the value

# Work is the number of steps times the number of nonzero transitions.
MIN_KRYLOV_WORK = 1e8
MAX_STEPWISE_WORK = 2e10
STEP_OVERHEAD = 5000  # the fixed cost of one step, in transitions
MAX_KRYLOV_DIMENSION = 60
KRYLOV_TOLERANCE = 1e-10


class ChainValues(NamedTuple):
    """Expected sums from each state until the chain terminates."""

    value: Floats  # of the rewards
    magnitude: Floats  # of the absolute rewards, which is the scale of rounding errors in `value`
    episode_length: Floats  # of the steps

    def find_imprecise_states(self, max_episode_length: float) -> Booleans:
        """Mask the states whose episodes have rewards and last `max_episode_length` or longer."""
        return np.asarray(~(self.episode_length < max_episode_length) & (self.magnitude != 0))


class BellmanSystem:
    """The linear system (I - P) x = b of a chain, prepared once for any number of vectors b."""

    def __init__(self, chain: MatrixMDP) -> None:
        size = chain.state_count
        self._termination_probability = chain.termination_probability[:, 0]
        self._sources, self._targets, self._probabilities = list_entries(chain.transition_matrix)
        # Each 1 of I is computed as a sum: 1 - P(s,s) would round a small termination
        # probability away.
        row_sums = np.bincount(self._sources, self._probabilities, size)
        diagonal = self._termination_probability + row_sums + REGULARIZATION
        states = np.arange(size)
        identity = build_matrix(states, states, diagonal, (size, size), size)
        self._solve_approximately = build_linear_solver(identity - chain.transition_matrix)

    def solve(self, b: Floats, refinement_count: int = 0) -> Floats:
        """Return x, after `refinement_count` rounds of iterative refinement."""
        x = self._solve_approximately(b)
        for _ in range(refinement_count):
            # The residual is computed from differences, which are exact between close values.
            differences = x[self._sources] - x[self._targets]
            mean_difference = np.bincount(self._sources, self._probabilities * differences, len(x))
            x += self._solve_approximately(b - self._termination_probability * x - mean_difference)
        return x


def evaluate_terminating_chain(chain: MatrixMDP) -> ChainValues:
    """Solve v = r + P v directly. The chain must terminate with probability 1."""
    system = BellmanSystem(chain)
    reward = chain.reward[:, 0]
    values = ChainValues(
        value=system.solve(reward, refinement_count=2),
        magnitude=system.solve(abs(reward)),
        episode_length=system.solve(np.ones(chain.state_count)),
    )
    is_imprecise = values.find_imprecise_states(MAX_EPISODE_LENGTH)
    values.episode_length[find_states_reaching(chain.transition_matrix, is_imprecise)] = np.inf
    return values


def find_terminable_states(chain: MatrixMDP) -> Booleans:
    """Mask the states from which the chain terminates with a positive probability."""
    return find_states_reaching(chain.transition_matrix, chain.termination_probability[:, 0] > 0)


def find_improper_states(chain: MatrixMDP) -> Booleans:
    """Mask the states from which the chain terminates with a probability below 1."""
    return find_states_reaching(chain.transition_matrix, ~find_terminable_states(chain))


def compute_finite_horizon_return(
    chain: MatrixMDP, start_distribution: Floats, horizon: int, meter: ProgressMeter
) -> float:
    """Return the expected sum of the first `horizon` rewards, or NaN if that takes too long.

    `horizon` may be huge. A small chain uses repeated squaring. A large one propagates the state
    distribution step by step, unless that is slow and a Krylov method converges.
    """
    if is_small_model(chain.state_count):
        return _compute_return_by_squaring(chain, start_distribution, horizon)
    work_per_step = chain.transition_matrix.nnz + STEP_OVERHEAD
    if horizon * work_per_step > MIN_KRYLOV_WORK:
        estimate = _compute_return_by_krylov(chain, start_distribution, horizon, meter)
        if np.isfinite(estimate):
            return estimate
    step_budget = int(MAX_STEPWISE_WORK / work_per_step)
    return _compute_return_stepwise(chain, start_distribution, horizon, step_budget, meter)


def _compute_return_stepwise(
    chain: MatrixMDP, distribution: Floats, horizon: int, step_budget: int, meter: ProgressMeter
) -> float:
    """Propagate `distribution` until the remaining steps cannot change the sum, or return NaN."""
    transposed_matrix = chain.transition_matrix.T
    max_reward = abs(chain.reward).max()
    total = 0.0
    for step_count in range(1, step_budget):
        meter.advance(1 / horizon)
        total += (distribution @ chain.reward).item()
        distribution = transposed_matrix @ distribution
        remainder_bound = distribution.sum() * max_reward * (horizon - step_count)
        if remainder_bound <= 1e-16 * abs(total):
            return float(total)
    return np.nan


def _compute_return_by_squaring(chain: MatrixMDP, distribution: Floats, horizon: int) -> float:
    """Square the chain to cover 1, 2, 4... steps, and apply it for each set bit of `horizon`."""
    matrix = chain.transition_matrix
    reward = chain.reward
    termination_probability = chain.termination_probability
    total = 0.0
    while horizon and matrix.any():
        if horizon & 1:
            total += (distribution @ reward).item()
            distribution = distribution @ matrix
        reward = reward + matrix @ reward
        termination_probability = termination_probability + matrix @ termination_probability
        matrix = matrix @ matrix
        # Without normalizing, the rounding error in a row's sum would double with each squaring.
        row_sums = matrix.sum(axis=1, keepdims=True) + termination_probability
        matrix = matrix / row_sums
        termination_probability = termination_probability / row_sums
        horizon >>= 1
    if horizon:  # every episode has terminated, so `reward` is the whole remaining return
        total += float(distribution @ reward[:, 0])
    return total


def _compute_return_by_krylov(
    chain: MatrixMDP, distribution: Floats, horizon: int, meter: ProgressMeter
) -> float:
    """Estimate the return from the chain's slowest modes, or return NaN if that does not converge.

    This is shift-and-invert Arnoldi iteration on (I + h (I - P))⁻¹, with h = `horizon` / 10.
    """
    time_scale = horizon / 10
    reward_norm = np.linalg.norm(chain.reward)
    if not reward_norm:
        return 0.0
    shifted_termination = chain.termination_probability + 1 / time_scale
    system = BellmanSystem(replace(chain, termination_probability=shifted_termination))
    basis = chain.reward.T / reward_norm
    hessenberg = np.zeros((MAX_KRYLOV_DIMENSION + 1, MAX_KRYLOV_DIMENSION), np.complex128)
    estimates = []
    for dimension in range(1, MAX_KRYLOV_DIMENSION + 1):
        meter.advance(0.05)
        vector = system.solve(basis[-1] / time_scale, refinement_count=3)
        for _ in range(2):  # one pass of Gram-Schmidt leaves the vector not quite orthogonal
            projections = basis @ vector
            hessenberg[:dimension, dimension - 1] += projections
            vector -= projections @ basis
        residual_norm = np.linalg.norm(vector)
        hessenberg[dimension, dimension - 1] = residual_norm

        coefficients = _sum_modes(hessenberg[:dimension, :dimension], horizon, time_scale)
        estimates.append(float(reward_norm * (basis @ distribution) @ coefficients))
        converged = dimension > 4 and np.ptp(estimates[-4:]) < KRYLOV_TOLERANCE * abs(estimates[-1])
        is_invariant_subspace = residual_norm < 1e-14 * abs(hessenberg).max()
        if converged or is_invariant_subspace:
            return estimates[-1]
        basis = np.vstack([basis, vector / residual_norm])
    return np.nan


def _sum_modes(hessenberg: Any, horizon: int, time_scale: float) -> Any:
    """Sum each eigenmode over `horizon` steps as a geometric series, in the Krylov basis."""
    from scipy.special import expm1, log1p  # NumPy's versions lose tiny complex numbers

    eigenvalues, eigenvectors = np.linalg.eig(hessenberg)
    decay_rates = (1 / eigenvalues - 1) / time_scale
    exponents = horizon * log1p(-decay_rates)
    # A mode that appears to grow is a fast one, which has in fact decayed completely.
    decayed_fractions = np.where(exponents.real < 1, -expm1(exponents), 1)
    series_sums = np.where(decay_rates == 0, horizon, decayed_fractions / decay_rates)
    return (eigenvectors @ (series_sums * np.linalg.pinv(eigenvectors)[:, 0])).real
