"""Fixed points of Expected SARSA under softmax: policies that are the softmax of their values."""

from contextlib import suppress

import numpy as np

from tdtui.agent.policy import Policy, compute_action_probabilities
from tdtui.agent.types import Floats
from tdtui.analysis.exact.evaluation import evaluate_chain
from tdtui.analysis.exact.markov_chain import BellmanSystem, ChainValues
from tdtui.analysis.exact.model import MatrixMDP, restrict_policy
from tdtui.analysis.exact.progress import ProgressMeter

MAX_NEWTON_STEPS = 10
MAX_ITERATIONS = 200
CONVERGENCE_TOLERANCE = 1e-11


def find_softmax_fixed_point(
    model: MatrixMDP, values: Floats, temperature: float, meter: ProgressMeter
) -> ChainValues:
    """Search from `values` by Newton's method, and then by damped fixed-point iteration.

    All resulting values are NaN if the search does not converge.
    """
    softmax = Policy(0.0, softmax=True, temperature=temperature)
    if np.isfinite(values).all():
        values = _run_newton_method(model, values, softmax, meter)
    step_size = 1.0
    previous_change = np.zeros(model.state_count)
    for iteration in range(MAX_ITERATIONS):
        q = model.compute_action_values(values)
        if not (q < np.inf).all():
            break
        # Where all values are -inf, they do not tell which actions are unavailable.
        policy = restrict_policy(compute_action_probabilities(q, softmax), model.available)
        result = evaluate_chain(model.build_chain(policy), meter)
        if iteration == 0 and np.isinf(result.episode_length).any():
            # This policy's episodes are too long to evaluate, so start from the uniform policy.
            uniform_policy = restrict_policy(np.ones_like(q), model.available)
            result = evaluate_chain(model.build_chain(uniform_policy), meter)
        meter.advance(0.05)
        change = np.where(result.value == values, 0.0, result.value - values)
        if iteration > 0 and (abs(change) <= CONVERGENCE_TOLERANCE * result.magnitude).all():
            return result
        # A smaller step size damps an oscillation between two policies.
        oscillates = change @ previous_change < -0.5 * (previous_change @ previous_change)
        step_size = step_size / 2 if oscillates else min(1.0, step_size * 1.2)
        values = values + step_size * change
        previous_change = change
    return ChainValues(
        value=np.full(model.state_count, np.nan),
        magnitude=np.zeros(model.state_count),
        episode_length=np.zeros(model.state_count),
    )


def _run_newton_method(
    model: MatrixMDP, initial_values: Floats, softmax: Policy, meter: ProgressMeter
) -> Floats:
    """Return `initial_values` unless Newton's method converges, in which case it is much faster."""
    values = initial_values
    with suppress(np.linalg.LinAlgError, RuntimeError):  # a singular matrix in NumPy or SciPy
        for _ in range(MAX_NEWTON_STEPS):
            meter.advance(0.05)
            q = model.compute_action_values(values)
            policy = compute_action_probabilities(q, softmax)
            q = model.fill_unavailable(q, 0)  # a probability of 0 times -inf would be NaN
            mean_q = (policy * q).sum(axis=1, keepdims=True)
            gradient = policy * (1 + (q - mean_q) / softmax.temperature)
            system = BellmanSystem(model.build_chain(gradient))
            change = system.solve(mean_q[:, 0] - values, refinement_count=2)
            values = values + change
            # Convergence is quadratic: the remaining error is about the square of the change.
            if abs(change).max() <= CONVERGENCE_TOLERANCE**0.5 * softmax.temperature:
                return values
    return initial_values
