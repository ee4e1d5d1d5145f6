"""The choice between LU factorization and GMRES, and the accuracy of GMRES."""

import numpy as np
import pytest
from exact_cases import build_world
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, eye_array

from tdtui.analysis.exact import evaluate, linear_systems

STATE_COUNT = 1500


def build_random_transitions(probabilities):
    """Return a transition matrix in which each state leads to random states."""
    rows = np.arange(STATE_COUNT).repeat(len(probabilities))
    columns = np.random.default_rng(0).integers(STATE_COUNT, size=len(rows))
    entries = np.tile(probabilities, STATE_COUNT)
    return csr_array((entries, (rows, columns)), shape=(STATE_COUNT, STATE_COUNT))


@pytest.mark.parametrize("probabilities", [[0.5, 0.3, 0.2], [0.98, 0.01, 0.01]])
@pytest.mark.parametrize("gamma", [1e-6, 0.9999])
def test_gmres_is_accurate_for_large_and_tiny_values(monkeypatch, probabilities, gamma):
    monkeypatch.delattr(linear_systems._IterativeSolver, "_solve_directly")
    matrix = eye_array(STATE_COUNT, format="csr") - gamma * build_random_transitions(probabilities)
    rewards = np.eye(1, STATE_COUNT)[0]
    solve = linear_systems.build_linear_solver(matrix)
    assert isinstance(solve.__self__, linear_systems._IterativeSolver)
    assert_allclose(solve(rewards), linear_systems._factorize_matrix(matrix)(rewards), rtol=1e-7)


def test_factorization_takes_over_if_gmres_does_not_converge(monkeypatch):
    monkeypatch.setattr(linear_systems, "GMRES_RESTART", 1)
    monkeypatch.setattr(linear_systems, "MAX_GMRES_RESTARTS", 1)
    matrix = eye_array(STATE_COUNT, format="csr") - 0.99 * build_random_transitions([0.5, 0.3, 0.2])
    rewards = np.arange(1.0, STATE_COUNT + 1)
    assert_allclose(matrix @ linear_systems.build_linear_solver(matrix)(rewards), rewards)


@pytest.mark.parametrize(
    ("rows", "rules"),
    [
        (["S" + "." * 59, *["...C" * 15, "." * 60] * 30, "." * 59 + "G"], ""),
        (["S.oo", "o..o", "oooG", "o.o."], "tiles.o.once = true"),
    ],
)
def test_map_with_cliffs_or_coins_is_factorized(monkeypatch, rows, rules):
    """Both make the bandwidth large."""
    monkeypatch.delattr(linear_systems, "_IterativeSolver")
    mdp = build_world(" ".join(rows), rules).model
    values = evaluate(mdp, np.full((mdp.states, 4), 0.25), 0.9)
    assert np.isfinite(values[mdp.active]).all()
