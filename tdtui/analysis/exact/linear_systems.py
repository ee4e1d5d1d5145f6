"""Solvers for the matrix I - P of a Markov chain: direct, or iterative where LU factors fill in."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tdtui.agent.types import Floats
from tdtui.analysis.exact.matrices import (
    Indices,
    Matrix,
    build_matrix,
    is_small_model,
    label_strong_components,
    list_entries,
)

LinearSolver = Callable[[Floats], Floats]  # returns x, given b

# LU factors have a dense part about as wide as the graph. A map's width is near √states.
MIN_ITERATIVE_WIDTH = 500
MAX_PLANAR_WIDTH_RATIO = 8  # of the width to √states
HUB_DEGREE_RATIO = 20  # of a hub's number of predecessors to the mean

BACKWARD_TOLERANCE = 1e-12  # of each equation, relative to the size of its terms
GMRES_TOLERANCE = 1e-7
GMRES_RESTART = 30
MAX_GMRES_RESTARTS = 30
MAX_REFINEMENTS = 50  # enough to span the floating-point range


def build_linear_solver(matrix: Matrix) -> LinearSolver:
    """Return a function of b that solves `matrix @ x = b`.

    Inversion and LU factorization both pivot on the diagonal, which keeps tiny values precise.
    """
    size = matrix.shape[0]
    if is_small_model(size):
        return np.linalg.inv(matrix.T).T.dot
    max_width = max(MIN_ITERATIVE_WIDTH, MAX_PLANAR_WIDTH_RATIO * size**0.5)
    # The first test is much quicker, and settles most maps.
    if (
        _compute_bandwidth(matrix, np.arange(size)) > max_width
        and _estimate_width(matrix) > max_width
    ):
        return _IterativeSolver(matrix).solve
    return _factorize_matrix(matrix)


def _factorize_matrix(matrix: Matrix) -> LinearSolver:
    from scipy.sparse.linalg import splu

    factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=1, panel_size=2)
    return factors.solve  # type: ignore[no-any-return]


def _estimate_width(matrix: Matrix) -> int:
    """Estimate how many states must be removed to cut the graph of `matrix` in half.

    Its bandwidth bounds that number, and so does its number of independent cycles.
    """
    from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

    graph = _build_fill_graph(matrix)
    sources, targets, _ = list_entries(graph)
    component_count, _ = connected_components(graph, connection="strong")
    cycle_count = np.count_nonzero(sources < targets) - graph.shape[0] + component_count
    position = reverse_cuthill_mckee(graph, symmetric_mode=True).argsort()
    return min(_compute_bandwidth(graph, position), int(cycle_count))


def _compute_bandwidth(graph: Matrix, position_of_state: Indices) -> int:
    """Return the largest distance between the positions of two states that an edge joins."""
    sources, targets, _ = list_entries(graph)
    return int(abs(position_of_state[sources] - position_of_state[targets]).max(initial=0))


def _build_fill_graph(matrix: Matrix) -> Matrix:
    """Return the undirected graph of `matrix`, without the edges that add width but little fill.

    Those are the edges into a hub, such as the start that all cliffs lead to, and the exits of a
    strong component of several states, such as a layer of a map with coins.
    """
    size = matrix.shape[0]
    sources, targets, _ = list_entries(matrix)
    in_degrees = np.bincount(targets, minlength=size)
    is_hub = in_degrees > HUB_DEGREE_RATIO * in_degrees.mean()
    labels = label_strong_components(matrix)
    is_on_cycle = np.bincount(labels)[labels] > 1
    is_exit = is_on_cycle[sources] & (labels[sources] != labels[targets])
    is_retained = ~(is_hub[targets] | is_exit)
    edges = np.ones(np.count_nonzero(is_retained))
    graph = build_matrix(sources[is_retained], targets[is_retained], edges, matrix.shape, size)
    return graph + graph.T


class _IterativeSolver:
    """Preconditioned GMRES. A chain with a wide graph mixes quickly, so it needs few iterations."""

    def __init__(self, matrix: Matrix) -> None:
        from scipy.sparse.linalg import LinearOperator

        self._matrix = matrix
        self._absolute_matrix = abs(matrix)
        self._has_failed = False
        solve_dominant = _factorize_matrix(_keep_dominant_transitions(matrix))
        self._preconditioner = LinearOperator(matrix.shape, solve_dominant, dtype=np.float64)

    def solve(self, b: Floats) -> Floats:
        """Return x, by LU factorization if GMRES does not converge."""
        if not self._has_failed:
            x = self._solve_iteratively(b)
            if x is not None:
                return x
            self._has_failed = True
        return self._solve_directly(b)

    @cached_property
    def _solve_directly(self) -> LinearSolver:
        return _factorize_matrix(self._matrix)

    def _solve_iteratively(self, b: Floats) -> Floats | None:
        """Refine x until each equation holds to `BACKWARD_TOLERANCE`, however tiny its terms."""
        from scipy.sparse.linalg import gmres

        x = np.zeros_like(b)
        for _ in range(MAX_REFINEMENTS):
            residual = b - self._matrix @ x
            # Otherwise the rounding errors of large values would hide the errors of tiny ones.
            term_sizes = abs(b) + self._absolute_matrix @ abs(x)
            residual[abs(residual) <= BACKWARD_TOLERANCE * term_sizes + 1e-300] = 0
            scale = abs(residual).max()
            if not scale:
                return x
            if not np.isfinite(scale):
                return np.asarray(x + residual)
            correction, status = gmres(
                self._matrix,
                residual / scale,
                rtol=GMRES_TOLERANCE,
                restart=GMRES_RESTART,
                maxiter=MAX_GMRES_RESTARTS,
                M=self._preconditioner,
            )
            if status:
                break
            x += scale * correction
        return None


def _keep_dominant_transitions(matrix: Matrix) -> Matrix:
    """Keep the diagonal, and each state's most probable move to another. This has little fill."""
    size = matrix.shape[0]
    rows, columns, values = list_entries(matrix)
    row_minimum = np.zeros(size)
    np.minimum.at(row_minimum, rows, values)
    candidates = np.flatnonzero((values == row_minimum[rows]) & (rows != columns))
    _, first_of_row = np.unique(rows[candidates], return_index=True)
    kept = np.append(candidates[first_of_row], np.flatnonzero(rows == columns))
    return build_matrix(rows[kept], columns[kept], values[kept], matrix.shape, size)
