"""Matrix and graph algorithms: dense with NumPy for a small model, else sparse with SciPy.

A graph is a square matrix whose nonzero entry [source, target] is the weight of a directed edge.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.types import Booleans, Floats

Indices = NDArray[np.integer[Any]]
Matrix = Any  # a NumPy array or a SciPy sparse array

MAX_SMALL_STATES = 400
MAX_DENSE_ENTRIES = 1_500_000  # enough for a small grid with 9 actions


def is_small_model(state_count: int) -> bool:
    """Return whether dense NumPy code solves `state_count` states faster than SciPy imports."""
    return state_count <= MAX_SMALL_STATES


def build_mask(indices: Indices, size: int) -> Booleans:
    """Return a boolean array of length `size` that is True only at `indices`."""
    mask = np.zeros(size, dtype=np.bool_)
    mask[indices] = True
    return mask


def build_matrix(
    rows: Indices, columns: Indices, values: Floats, shape: tuple[int, int], state_count: int
) -> Matrix:
    """Build a matrix from coordinates, summing duplicates.

    It is dense if `state_count` is small, unless many actions make `shape` large.
    """
    if is_small_model(state_count) and shape[0] * shape[1] <= MAX_DENSE_ENTRIES:
        dense = np.zeros(shape)
        np.add.at(dense, (rows, columns), values)
        return dense
    from scipy.sparse import csr_array

    coordinates = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    return csr_array((values, coordinates), shape=shape)


def densify_small_graph(graph: Matrix) -> Matrix:
    """Return `graph` in the form that the graph algorithms expect for its number of states."""
    if is_small_model(graph.shape[0]) and not isinstance(graph, np.ndarray):
        return graph.toarray()
    return graph


def list_entries(matrix: Matrix) -> tuple[Indices, Indices, Floats]:
    """Return the rows, columns and values of the nonzero entries."""
    if isinstance(matrix, np.ndarray):
        rows, columns = matrix.nonzero()
        return rows, columns, matrix[rows, columns]
    coo_matrix = matrix.tocoo(copy=False)
    return coo_matrix.row, coo_matrix.col, coo_matrix.data


def transpose_matrix(matrix: Matrix) -> Matrix:
    """Return the transpose of `matrix`, in a form whose rows are quick to select."""
    return matrix.T if isinstance(matrix, np.ndarray) else matrix.T.tocsr()


def renumber_columns(matrix: Matrix, new_index: Indices) -> Matrix:
    """Return `matrix` with each column moved to `new_index[column]`, which is a permutation."""
    if isinstance(matrix, np.ndarray):
        return matrix[:, new_index.argsort()]
    from scipy.sparse import csr_array

    return csr_array((matrix.data, new_index[matrix.indices], matrix.indptr), shape=matrix.shape)


def compute_distances(graph: Matrix, exit_costs: Floats) -> Floats:
    """Return the cost of the shortest path from each state, by Bellman-Ford or Dijkstra.

    An edge costs 1 / weight. Ending a path in a state costs `exit_costs[state]`, which is infinite
    where no path may end.
    """
    size = len(exit_costs)
    sources, targets, weights = list_entries(graph)
    if is_small_model(size):
        distances = exit_costs.copy()
        while True:
            previous_distances = distances.copy()
            np.minimum.at(distances, sources, 1 / weights + distances[targets])
            if not (distances < previous_distances).any():
                return distances
    from scipy.sparse.csgraph import dijkstra

    # Search the reversed graph from one extra state, which has an edge to every exit.
    exits = np.flatnonzero(exit_costs < np.inf).astype(np.int32)
    reversed_graph = build_matrix(
        rows=np.append(targets, np.full_like(exits, size)),
        columns=np.append(sources, exits),
        values=np.append(1 / weights, exit_costs[exits]),
        shape=(size + 1, size + 1),
        state_count=size,
    )
    return np.asarray(dijkstra(reversed_graph, indices=size)[:size])


def count_hops(graph: Matrix, is_target: Booleans) -> Floats:
    """Return the least number of edges from each state to a target, which may be infinite."""
    exit_costs = np.where(is_target, 0, np.inf)
    if is_target.all() or not is_target.any():
        return exit_costs
    return compute_distances(graph != 0, exit_costs)


def find_states_reaching(graph: Matrix, is_target: Booleans) -> Booleans:
    """Return a mask of the targets and of all states from which a path leads to one."""
    return count_hops(graph, is_target) < np.inf


def label_strong_components(graph: Matrix) -> Indices:
    """Label each state with its strongly connected component.

    The dense version computes the transitive closure by repeated squaring.
    """
    size = graph.shape[0]
    if is_small_model(size):
        closure = (graph != 0) + np.eye(size)
        for _ in range(size.bit_length()):
            closure = np.minimum(closure @ closure, 1)
        return np.asarray((closure * closure.T).argmax(axis=1))
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(graph, connection="strong")
    return np.asarray(labels)
